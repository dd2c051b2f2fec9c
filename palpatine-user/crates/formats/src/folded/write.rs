//! Writes folded stacks.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};

use palpatine_profile::text::clean;
use palpatine_profile::{
    Code, EndingId, EventId, FunctionId, IdVec, Line, Profile, StackId, TRUNCATED,
};
use rustc_hash::FxHashMap;

use super::KERNEL_SUFFIX;

/// Writes the first event, with the lines sorted by process and stack.
pub fn write(out: &mut dyn Write, profile: &Profile) -> io::Result<()> {
    let code = &profile.code;
    let names = function_names(code);
    let endings = code.endings();
    // Stacks that differ only in their offsets have the same names, and so share a line.
    let mut lines: BTreeMap<(&str, Vec<Cow<str>>), u64> = BTreeMap::new();
    for ((process, stack), weight) in weights_by_process_and_stack(profile) {
        let mut path: Vec<_> =
            code.calls(stack).map(|line| call_name(code, &names, line)).collect();
        if endings[stack] != EndingId::COMPLETE {
            path.push(TRUNCATED.into());
        }
        path.reverse();
        let sum = lines.entry((process, path)).or_default();
        *sum = sum.saturating_add(weight);
    }
    for ((process, path), weight) in lines {
        let process = if process.is_empty() { String::new() } else { escape(process) + ";" };
        writeln!(out, "{process}{} {weight}", path.join(";"))?;
    }
    Ok(())
}

/// The first event's weights, by process name and stack.
fn weights_by_process_and_stack(profile: &Profile) -> FxHashMap<(&str, StackId), u64> {
    let mut weights: FxHashMap<(&str, StackId), u64> = FxHashMap::default();
    for sample in profile.data.samples.iter().filter(|sample| sample.event == EventId::FIRST) {
        let process = profile.process_of(sample.thread).map_or("", |process| &process.name);
        let weight = weights.entry((process, sample.stack)).or_default();
        *weight = weight.saturating_add(sample.weight);
    }
    weights
}

/// Makes a name one field. A semicolon would split it, as in Rust's `[u8; 4]`.
fn escape(name: &str) -> String {
    clean(name).replace(';', ":")
}

/// Each function's name as a field, with [`KERNEL_SUFFIX`] if it is the kernel's.
fn function_names(code: &Code) -> IdVec<FunctionId, String> {
    let suffix = |function| if code.in_kernel(function) { KERNEL_SUFFIX } else { "" };
    code.names.enumerate().map(|(function, name)| escape(name) + suffix(function)).collect()
}

/// A call's field. That of an interpreted function has its file and line, as in `run (main.py:7)`.
fn call_name<'a>(code: &Code, names: &'a IdVec<FunctionId, String>, line: &Line) -> Cow<'a, str> {
    let name = &names[line.function];
    if !code.is_script(line.function) || line.source.is_none() {
        return name.into();
    }
    format!("{name} ({}:{})", escape(code.library_of(line.function)), line.number).into()
}
