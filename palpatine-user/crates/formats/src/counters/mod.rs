//! Counter traces from other machines: `perf stat` output, and plain tables.

mod numbers;
mod stat;
mod stat_line;
mod table;
#[cfg(test)]
mod tests;

use std::io::{BufRead, Cursor, Read};

use anyhow::{Result, bail};
use palpatine_profile::{Data, Event, Interval, Meta, Profile};

/// Lines that a file's kind and its number format are told from.
const HEAD: usize = 2000;
const LONGEST_LINE: u64 = 1 << 20;

/// `input` is UTF-8.
pub fn read(mut input: impl BufRead) -> Result<Profile> {
    let mut head = Vec::new();
    for _ in 0..HEAD {
        if input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut head)? as u64 == LONGEST_LINE {
            break;
        }
    }
    let text = String::from_utf8_lossy(&head).into_owned();
    let lines: Vec<&str> = text.split(['\n', '\r']).collect();
    let input = Cursor::new(head).chain(input);
    if let Some(style) = stat_line::Style::detect(&lines) {
        return stat::read(input, &style);
    }
    match table::Layout::detect(&text) {
        Some(layout) => table::read(input, layout),
        None => bail!(
            "its format is unknown; palpatine reads its own recordings, perf.data, pprof, folded stacks, the output of `perf script` and `perf stat`, and CSV with a header row above rows of numbers"
        ),
    }
}

/// Completes a profile that has only counters.
fn profile(target: String, counters: Vec<Event>, data: Data, has_times: bool, end: u64) -> Profile {
    let mut lengths: Vec<u64> = data.intervals.iter().take(HEAD).map(Interval::length).collect();
    lengths.sort_unstable();
    let interval_ns =
        lengths.get(lengths.len() / 2).filter(|_| has_times).map_or(0, |length| *length.max(&1));
    let start = data.intervals.iter().next().map_or(0, |first| first.start);
    let mut profile = Profile {
        meta: Meta { target, counters, interval_ns, ..Meta::default() },
        data,
        span: Interval { start, end },
        ..Profile::default()
    };
    profile.accounts.finished = true;
    profile
}

fn nanoseconds(seconds: f64) -> u64 {
    (seconds * 1e9).round() as u64
}
