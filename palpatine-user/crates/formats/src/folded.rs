//! Folded stacks, the input of flame graph tools: `process;root;...;leaf WEIGHT` on each line.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, BufRead, Write};

use anyhow::{Context, Result};
use palpatine_profile::text::clean;
use palpatine_profile::{
    Code, EndingId, EventId, FunctionId, IdVec, Line, Profile, Sample, StackId, TRUNCATED,
};
use rustc_hash::FxHashMap;

use crate::builder::{Builder, Call, Completeness, KERNEL, RawSample, Task};

/// Ends the name of a kernel function, by the convention of the FlameGraph scripts.
const KERNEL_SUFFIX: &str = "_[k]";
/// A common divisor of all weights is taken for the sampling period from this size on. A smaller
/// one may be chance.
const SMALLEST_PERIOD: u64 = 1000;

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
    if !code.is_script(line.function) {
        return name.into();
    }
    format!("{name} ({}:{})", escape(code.library_of(line.function)), line.number).into()
}

/// One line of a file that is being read.
struct Entry<'a> {
    /// Names between semicolons, outermost first.
    stack: &'a str,
    /// Some tools write fractions.
    weight: f64,
}

impl<'a> Entry<'a> {
    /// `None` unless the line is a stack and a weight. Names may hold spaces, so the weight is the
    /// last word.
    fn parse(line: &'a str) -> Option<Self> {
        let (stack, weight) = line.trim_end().rsplit_once([' ', '\t'])?;
        let stack = stack.trim();
        let weight: f64 = weight.parse().ok()?;
        (!stack.is_empty() && weight.is_finite() && weight >= 0.0).then_some(Self { stack, weight })
    }

    /// Whether it is more likely a row of a table, which also ends in a number.
    fn is_row_of_numbers(&self) -> bool {
        self.stack.starts_with(|c: char| c.is_ascii_digit())
            && !self.stack.contains(char::is_alphabetic)
    }
}

/// Whether the first three lines are folded stacks, and so are most of the others.
pub(crate) fn recognises(lines: &[&str]) -> bool {
    // The last line may be cut off, so it counts only if it is the only one.
    let whole_lines = &lines[..lines.len().saturating_sub(1).max(1)];
    let entries: Vec<Option<Entry>> = (whole_lines.iter())
        .filter(|line| !line.trim().is_empty() && !line.starts_with('#'))
        .map(|line| Entry::parse(line))
        .collect();
    let is_stack = |entry: &Option<Entry>| entry.as_ref().is_some_and(|e| !e.is_row_of_numbers());
    entries.iter().take(3).all(is_stack) && 2 * entries.iter().flatten().count() > entries.len()
}

/// Loads folded stacks. The format doesn't say whether a stack starts with its process, so that is
/// a frame like any other.
pub(crate) fn read(input: &mut dyn BufRead) -> Result<Profile> {
    let mut builder = Builder::default();
    let event = builder.event("samples");
    let thread = builder.thread(Task::default());
    let kernel = builder.binary(KERNEL);
    for (number, bytes) in (1..).zip(input.split(b'\n')) {
        let bytes = bytes?;
        let line = String::from_utf8_lossy(&bytes);
        let entry = Entry::parse(&line);
        // A name may start with `#` too, so only a line that is no entry is a comment.
        if entry.is_none() && (line.trim().is_empty() || line.starts_with('#')) {
            continue;
        }
        let entry = entry.with_context(|| {
            format!("line {number} isn't a folded stack; each line is `a;b;c WEIGHT`")
        })?;
        let mut frames = Vec::new();
        for name in entry.stack.split(';') {
            frames.push(match name.strip_suffix(KERNEL_SUFFIX) {
                Some(name) => builder.frame(kernel, 0, &[Call::named(name)]),
                None => builder.frame(None, 0, &[Call::named(name)]),
            });
        }
        let stack = builder.stack(Completeness::Complete, frames);
        let weight = entry.weight.round() as u64;
        if weight != 0 {
            let attributes = None;
            let count = weight;
            builder.sample(RawSample {
                time: None,
                thread,
                attributes,
                stack,
                event,
                count,
                weight,
            });
        }
    }
    infer_counts(&mut builder.profile().data.samples);
    Ok(builder.finish("folded stacks"))
}

/// Corrects the sample counts, on which error bars rest, if the weights are in another unit. Such
/// weights, nanoseconds for instance, are all multiples of the sampling period.
fn infer_counts(samples: &mut [Sample]) {
    let period = samples.iter().map(|sample| sample.weight).fold(0, greatest_common_divisor);
    if period >= SMALLEST_PERIOD && samples.len() > 1 {
        for sample in samples {
            sample.count = sample.weight / period;
        }
    }
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
