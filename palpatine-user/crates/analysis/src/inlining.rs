//! Makes two profiles comparable when only one of them has debug information for some code.

use std::collections::{BTreeMap, BTreeSet};

use palpatine_profile::{Code, Line, Node, Profile};

/// Charges inlined code to the function that holds it where only one side could show it. That side's
/// inlined functions would otherwise all seem new or gone.
///
/// Libraries are paired by name. The two programs are paired whatever they are called.
pub fn level_inlining(before: &mut Profile, after: &mut Profile) {
    let [in_before, in_after] = [&*before, &*after].map(sampled_libraries);
    let is_uneven = |name_before: &str, name_after: &str| matches!((in_before.get(name_before), in_after.get(name_after)), (Some(a), Some(b)) if a != b);
    let mut uneven: BTreeSet<String> =
        in_before.keys().filter(|name| is_uneven(name, name)).map(|name| (*name).into()).collect();
    if is_uneven(&before.meta.target, &after.meta.target) {
        uneven.extend([before.meta.target.clone(), after.meta.target.clone()]);
    }
    drop_inlined(&mut before.code, &uneven);
    drop_inlined(&mut after.code, &uneven);
}

/// The libraries that the samples' stacks run through, and for each whether it could show inlined calls there.
///
/// The samples decide, because a selection leaves all frames in [`Code`], those of other builds too.
fn sampled_libraries(profile: &Profile) -> BTreeMap<&str, bool> {
    let code = &profile.code;
    let mut is_seen = vec![false; code.nodes.len()];
    let mut libraries = BTreeMap::new();
    for sample in &profile.data.samples {
        let mut stack = sample.stack;
        while let Node::Call { parent, frame } = code.nodes[stack]
            && !std::mem::replace(&mut is_seen[stack.index()], true)
        {
            let lines = &code.lines[frame];
            if let Some(library) = library_of(code, lines) {
                *libraries.entry(library).or_default() |=
                    lines.len() > 1 || lines[0].source.is_some();
            }
            stack = parent;
        }
    }
    libraries
}

/// The library of a frame with these lines, if the source tells.
fn library_of<'a>(code: &'a Code, lines: &[Line]) -> Option<&'a str> {
    let holder = lines.last()?.function;
    code.functions[holder].binary.map(|_| code.library_of(holder))
}

fn drop_inlined(code: &mut Code, libraries: &BTreeSet<String>) {
    for frame in code.frames.ids() {
        if library_of(code, &code.lines[frame]).is_some_and(|name| libraries.contains(name)) {
            let lines = &mut code.lines[frame];
            lines.drain(..lines.len() - 1);
        }
    }
}
