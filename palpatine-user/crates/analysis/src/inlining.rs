//! Makes two profiles comparable when only one of them has debug information for some code.

use std::collections::{BTreeMap, BTreeSet};

use palpatine_profile::{FunctionId, Profile};

use crate::names;
use crate::sampled::sampled_frames;

/// Charges inlined code to the function that holds it, if only one side has debug information for that
/// function. That side's inlined functions would otherwise all seem new or gone.
///
/// Functions are paired by name, as the rows of a comparison are, whatever their binaries are called.
pub fn level_inlining(before: &mut Profile, after: &mut Profile) {
    let [in_before, in_after] = [&*before, &*after].map(debug_information);
    let uneven: BTreeSet<String> = in_before
        .iter()
        .filter(|(name, known)| in_after.get(*name).is_some_and(|other| other != *known))
        .map(|(name, _)| (*name).into())
        .collect();
    for side in [before, after] {
        side.code.drop_inlined_into(|name| uneven.contains(names::stable(name)));
    }
}

/// For the name of each sampled function, whether it has debug information. A name that is in several
/// binaries may have both answers.
fn debug_information(profile: &Profile) -> BTreeMap<&str, BTreeSet<bool>> {
    let code = &profile.code;
    let mut functions: BTreeMap<FunctionId, bool> = BTreeMap::new();
    for frame in sampled_frames(profile) {
        let lines = &code.lines[frame];
        *functions.entry(code.holder(frame).function).or_default() |=
            lines.len() > 1 || lines[0].source.is_some();
    }
    // A source that has only names, such as folded stacks, may well show inlined calls as frames.
    functions.retain(|function, _| code.functions[*function].binary.is_some());
    let mut by_name: BTreeMap<&str, BTreeSet<bool>> = BTreeMap::new();
    for (function, has_lines) in functions {
        by_name.entry(names::stable(&code.names[function])).or_default().insert(has_lines);
    }
    by_name
}
