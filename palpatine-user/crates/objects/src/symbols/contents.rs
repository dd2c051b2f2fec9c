//! Lists all functions of a binary, whether or not samples fell into them.

use std::env;
use std::path::Path;
use std::sync::Arc;

use palpatine_profile::{Binary, BinaryContents, FunctionExtent, demangle};

use super::debug_file::{self, build_id_path};
use super::request::OpenBinary;
use super::search::{PACKAGE_FOLDER, Search};
use crate::elf::{Elf, FunctionSymbol};
use crate::{paths, unwind_info};

/// The starts of the names of the sections that hold code.
const CODE_SECTIONS: [&str; 4] = [".text", ".plt", ".init", ".fini"];

/// What a recorded binary holds, or `None` if this machine doesn't have the same build of it.
pub fn contents(binary: &Binary) -> Option<BinaryContents> {
    let elf = Arc::new(find_same_build(binary)?);
    let mut functions = functions(&elf, &paths::restore(&binary.path));
    // Of several entries for the same code, the first is kept, which has a name if any has.
    functions.dedup_by(|next, kept| next.offset < kept.offset.saturating_add(kept.size));

    let bytes_in_sections: u64 = (elf.sections.iter())
        .filter(|section| CODE_SECTIONS.iter().any(|start| section.name.starts_with(start)))
        .map(|section| section.extent.size.min(elf.size()))
        .sum();
    // A file may have no section headers, or code in sections with other names.
    let bytes_in_functions = functions.iter().map(|function| function.size).sum();
    Some(BinaryContents { code_bytes: bytes_in_sections.max(bytes_in_functions), functions })
}

/// Looks at the recorded path, in the current folder, and under the build id where distributions
/// and perf keep files.
pub(super) fn find_same_build(binary: &Binary) -> Option<Elf> {
    let mut paths = vec![paths::restore(&binary.path), paths::restore(binary.name())];
    if let Some(by_id) = build_id_path(&binary.build_id) {
        paths.push(Path::new("/usr/lib").join(&by_id));
        paths.push(Path::new(PACKAGE_FOLDER).join(&by_id));
        if let Some(home) = env::home_dir() {
            paths.push(home.join(".debug").join(&by_id).join("elf"));
        }
    }
    // Without a build id, a rebuilt file may have the same segments. Other tools' files and a fleet have no `id` to check.
    let has_same_contents = |elf: &Elf| {
        !binary.build_id.is_empty() || binary.id == 0 || elf.binary_id(&paths[0]) == binary.id
    };
    paths.iter().filter_map(|path| Elf::open(path)).find(|elf| {
        elf.build_id == binary.build_id && elf.code == binary.segments && has_same_contents(elf)
    })
}

/// The functions in a file's symbol tables and unwind information, sorted by offset.
///
/// One function may have several entries, with those from symbols first. `path` is where the file
/// is, and serves to find its debug file.
pub fn functions(elf: &Arc<Elf>, path: &Path) -> Vec<FunctionExtent> {
    let mut listed = elf.function_symbols();
    if !elf.has_section(".symtab") {
        let binary = OpenBinary { elf: elf.clone(), path: path.into(), root: None };
        let debug_file = debug_file::find(elf, &Search::new(&binary, &[])).ok().flatten();
        listed.extend(debug_file.iter().flat_map(Elf::function_symbols));
    }
    let unwound = unwind_info::functions(elf).into_iter().map(|function| FunctionSymbol {
        address: function.addresses.start,
        size: function.addresses.end.saturating_sub(function.addresses.start),
        name: function.name.into(),
    });

    let mut functions = Vec::new();
    for symbol in listed.into_iter().chain(unwound) {
        if let Some(offset) = elf.offset_of(symbol.address) {
            let size = symbol.size.min(elf.size());
            functions.push(FunctionExtent { offset, size, name: demangle(&symbol.name) });
        }
    }
    functions.sort_by_key(|function| function.offset);
    functions
}
