//! Folded stacks: `process;root;...;leaf WEIGHT`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::FxHashMap;

use crate::profile::{Profile, TRUNCATED};
use crate::view::text::clean;

/// Writes the first event.
pub fn write(out: &mut dyn Write, profile: &Profile) -> io::Result<()> {
    let code = &profile.code;
    // A semicolon would split the name, as in Rust's `[u8; 4]`.
    let field = |name: &str| clean(name).replace(';', ":");
    let name =
        |(id, name): (u32, &String)| field(name) + if code.in_kernel(id) { "_[k]" } else { "" };
    let names: Vec<String> = (0..).zip(&code.names).map(name).collect();
    let endings = code.endings();

    let mut weights: FxHashMap<(&str, u32), u64> = FxHashMap::default();
    for sample in profile.data.samples.iter().filter(|sample| sample.event == 0) {
        let process = profile.process_of(sample.thread).map_or("", |process| &process.name);
        let weight = weights.entry((process, sample.stack)).or_default();
        *weight = weight.saturating_add(sample.weight);
    }
    let mut lines: BTreeMap<(&str, Vec<&str>), u64> = BTreeMap::new();
    for ((process, stack), weight) in weights {
        let mut path: Vec<&str> =
            code.calls(stack).map(|line| names[line.function as usize].as_str()).collect();
        path.extend((endings[stack as usize] != 0).then_some(TRUNCATED));
        path.reverse();
        let sum = lines.entry((process, path)).or_default();
        *sum = sum.saturating_add(weight);
    }
    for ((process, path), weight) in lines {
        let process = if process.is_empty() { "[unknown]".into() } else { field(process) };
        writeln!(out, "{process};{} {weight}", path.join(";"))?;
    }
    Ok(())
}
