//! Folded stacks: `process;root;...;leaf WEIGHT`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, BufRead, Write};

use anyhow::{Context, Result};
use palpatine_profile::text::clean;
use palpatine_profile::{Line, NONE, Profile, Sample, TRUNCATED};
use rustc_hash::FxHashMap;

use super::builder::{Builder, Call, KERNEL, Owner};

/// Writes the first event.
pub fn write(out: &mut dyn Write, profile: &Profile) -> io::Result<()> {
    let code = &profile.code;
    // A semicolon would split the name, as in Rust's `[u8; 4]`.
    let field = |name: &str| clean(name).replace(';', ":");
    let name =
        |(id, name): (u32, &String)| field(name) + if code.in_kernel(id) { "_[k]" } else { "" };
    let names: Vec<String> = (0..).zip(&code.names).map(name).collect();
    let call = |line: &Line| match &names[line.function as usize] {
        name if code.is_script(line.function) => {
            format!("{name} ({}:{})", field(code.library_of(line.function)), line.number).into()
        }
        name => Cow::from(name),
    };
    let endings = code.endings();

    let mut weights: FxHashMap<(&str, u32), u64> = FxHashMap::default();
    for sample in profile.data.samples.iter().filter(|sample| sample.event == 0) {
        let process = profile.process_of(sample.thread).map_or("", |process| &process.name);
        let weight = weights.entry((process, sample.stack)).or_default();
        *weight = weight.saturating_add(sample.weight);
    }
    let mut lines: BTreeMap<(&str, Vec<Cow<str>>), u64> = BTreeMap::new();
    for ((process, stack), weight) in weights {
        let mut path: Vec<Cow<str>> = code.calls(stack).map(call).collect();
        path.extend((endings[stack as usize] != 0).then_some(TRUNCATED.into()));
        path.reverse();
        let sum = lines.entry((process, path)).or_default();
        *sum = sum.saturating_add(weight);
    }
    for ((process, path), weight) in lines {
        let process = if process.is_empty() { String::new() } else { field(process) + ";" };
        writeln!(out, "{process}{} {weight}", path.join(";"))?;
    }
    Ok(())
}

/// A line's stack and its weight.
fn entry(line: &str) -> Option<(&str, f64)> {
    let (stack, weight) = line.trim_end().rsplit_once([' ', '\t'])?;
    Some((
        stack.trim(),
        weight.parse().ok().filter(|weight: &f64| weight.is_finite() && *weight >= 0.0)?,
    ))
    .filter(|entry| !entry.0.is_empty())
}

pub fn is_folded(lines: &[&str]) -> bool {
    // The last line may be cut off.
    let filled = || {
        lines[..lines.len().saturating_sub(1).max(1)]
            .iter()
            .filter(|line| !line.trim().is_empty() && !line.starts_with('#'))
    };
    let is_table = |stack: &str| {
        stack.starts_with(|c: char| c.is_ascii_digit() || c == ' ')
            && !stack.contains(char::is_alphabetic)
    };
    filled().take(3).all(|line| entry(line).is_some_and(|(stack, _)| !is_table(stack)))
        && 2 * filled().filter_map(|line| entry(line)).count() > filled().count()
}

/// The format doesn't say whether a stack starts with its process, so that is a frame like any other.
pub fn read(input: impl BufRead) -> Result<Profile> {
    let mut builder = Builder::default();
    let (event, thread, kernel) =
        (builder.event("samples"), builder.thread(Owner::default()), builder.binary(KERNEL));
    for (number, bytes) in (1..).zip(input.split(b'\n')) {
        let bytes = bytes?;
        let line = String::from_utf8_lossy(&bytes);
        if line.trim().is_empty() || line.starts_with('#') && entry(&line).is_none() {
            continue;
        }
        let (stack, weight) = entry(&line).with_context(|| {
            format!("line {number} isn't a folded stack; each line is `a;b;c WEIGHT`")
        })?;
        let frame = |name: &str| {
            let (symbol, binary) =
                name.strip_suffix("_[k]").map_or((name, NONE), |bare| (bare, kernel));
            builder.frame(binary, 0, &[Call { symbol, ..Call::default() }])
        };
        let frames: Vec<u32> = stack.split(';').map(frame).collect();
        let stack = builder.stack(true, frames.into_iter());
        builder.sample(
            None,
            Sample { interval: 0, thread, stack, event, count: 0, weight: weight.round() as u64 },
        );
    }
    // Weights in another unit are multiples of the sampling period.
    let samples = &mut builder.profile().data.samples;
    samples.retain(|sample| sample.weight != 0);
    let period = samples.iter().fold(0, |divisor, sample| common_divisor(divisor, sample.weight));
    let period = if period >= 1000 && samples.len() > 1 { period } else { 1 };
    samples.iter_mut().for_each(|sample| sample.count = sample.weight / period);
    Ok(builder.finish("folded stacks"))
}

fn common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { common_divisor(b, a % b) }
}
