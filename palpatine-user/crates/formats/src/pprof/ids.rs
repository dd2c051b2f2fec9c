//! Checks the ids by which a pprof file's tables refer to each other.

use anyhow::{Result, ensure};
use palpatine_profile::units::plural;
use rustc_hash::FxHashMap;

use super::schema;

/// A table's entries by id. Ids needn't be dense or sorted, but one that stands for two different
/// entries leaves it open which is meant.
pub fn index<'a, T: PartialEq>(
    entries: &'a [T],
    noun: &str,
    id_of: impl Fn(&T) -> u64,
) -> Result<FxHashMap<u64, &'a T>> {
    let mut by_id = FxHashMap::default();
    for entry in entries {
        let id = id_of(entry);
        let earlier = by_id.insert(id, entry);
        ensure!(
            earlier.is_none_or(|earlier| earlier == entry),
            "two of its {noun}s have the id {id}; the tool that wrote it must give each its own"
        );
    }
    Ok(by_id)
}

/// Warnings about the references that lead nowhere, and so cost names.
pub fn dangling(
    file: &schema::Profile,
    functions: &FxHashMap<u64, &schema::Function>,
    mappings: &FxHashMap<u64, &schema::Mapping>,
) -> Vec<String> {
    let lines = file.location.iter().flat_map(|location| &location.line);
    let function_ids = lines.map(|line| line.function_id).filter(|id| !functions.contains_key(id));
    // 0 stands for no mapping.
    let mapping_ids = (file.location.iter().map(|location| location.mapping_id))
        .filter(|id| *id != 0 && !mappings.contains_key(id));
    let of_functions = file.function.iter().flat_map(|f| [f.name, f.system_name, f.filename]);
    let of_types = file.sample_type.iter().flat_map(|column| [column.kind, column.unit]);
    let string_ids = (of_functions.chain(of_types).map(|index| index as u64))
        .filter(|index| *index >= file.string_table.len() as u64);

    let warnings = [
        warning("function", function_ids),
        warning("mapping", mapping_ids),
        warning("string", string_ids),
    ];
    warnings.into_iter().flatten().collect()
}

fn warning(noun: &str, mut missing_ids: impl Iterator<Item = u64>) -> Option<String> {
    let first = missing_ids.next()?;
    let references = plural(1 + missing_ids.count(), "reference");
    Some(format!(
        "passed over {references} to a {noun} that isn't in the file, first to id {first}; the tool \
         that wrote it lost those names"
    ))
}
