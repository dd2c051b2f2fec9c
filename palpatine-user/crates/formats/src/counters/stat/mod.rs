//! Puts the lines of `perf stat` together.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufRead;

use anyhow::{Context, Result, bail, ensure};
use palpatine_profile::{
    Column, Data, Event, IdVec, Interval, Owner, Profile, Reading, Thread, ThreadId,
};
use rustc_hash::FxHashMap;

use super::nanoseconds;
use super::numbers::perf_number;
use super::stat_line::{Count, Line, Style, trailing_share};

/// The PMUs of a hybrid CPU's kinds of core.
const CORE_KINDS: [&str; 3] = ["cpu_core/", "cpu_atom/", "cpu_lowpower/"];
const MOST_EVENTS: usize = 4096;

#[derive(Default)]
struct Trace {
    events: Vec<Event>,
    columns: FxHashMap<String, usize>,
    threads: IdVec<ThreadId, Thread>,
    owners: FxHashMap<String, ThreadId>,
    unsupported: BTreeSet<String>,
    data: Data,
    /// The lines of the interval that is being read.
    open: Vec<Line>,
    end: u64,
    /// From `duration_time` or the closing line.
    elapsed: Option<u64>,
    is_system_wide: bool,
}

pub fn read(input: impl BufRead, style: &Style) -> Result<Profile> {
    let (mut trace, mut target, mut time, mut runs) = (Trace::default(), None, None, 0);
    // A line of the command's own output can look like a count. Text says where the counts start.
    let mut has_begun = !matches!(style, Style::Text);
    let mut unread = None;
    for (number, bytes) in (1..).zip(input.split(b'\n')) {
        let bytes = bytes?;
        for text in String::from_utf8_lossy(&bytes).split('\r').map(|text| text.trim_matches(' ')) {
            let heading = text.strip_prefix("Performance counter stats for ");
            if heading.is_some() && time.is_none()
                || text.starts_with("# started on") && !trace.open.is_empty()
            {
                runs += usize::from(heading.is_some());
                ensure!(
                    runs <= 1 && trace.open.is_empty(),
                    "line {number} starts a second run; put each run in a file of its own"
                );
                target = heading.and_then(|heading| Some(heading.split('\'').nth(1)?.to_owned()));
                (has_begun, trace.is_system_wide) = (true, text.contains("system wide"));
            }
            if text.contains("seconds time elapsed") {
                let seconds = text.split(' ').next().map(|word| word.replace(',', "."));
                trace.elapsed = seconds
                    .and_then(|seconds| seconds.parse().ok().or_else(|| perf_number(&seconds)))
                    .map(nanoseconds);
                has_begun = false;
            }
            // A second metric of an event takes a line of its own, and the event's share goes with it.
            if let Some(last) = trace.open.last_mut().filter(|_| text.starts_with("# ")) {
                last.share = last.share.or(trailing_share(text));
            }
            let Some(line) = style.parse(text).filter(|line| has_begun || line.time.is_some())
            else {
                let is_data = |first: &str| {
                    first.len() >= 11
                        && first.split_once('.').is_some_and(|(_, decimals)| decimals.len() == 9)
                };
                let first = text
                    .split(|c: char| !c.is_ascii_digit() && c != '.')
                    .next()
                    .unwrap_or_default();
                // Lines with only a metric have a time and empty fields.
                if time.is_some()
                    && is_data(first)
                    && text[first.len()..].chars().skip(1).take(1).any(char::is_numeric)
                {
                    unread.get_or_insert(number);
                }
                continue;
            };
            match (time, line.time) {
                // `--summary` repeats the totals.
                (Some(_), None) => continue,
                (Some(before), Some(now)) if now < before => bail!(
                    "the time goes back from {before} to {now} in line {number}; put each run in a file of its own"
                ),
                (Some(before), Some(now)) if now > before => trace
                    .close(nanoseconds(before))
                    .with_context(|| format!("before line {number}"))?,
                (None, Some(_)) => trace.open.clear(),
                _ => {}
            }
            time = line.time;
            trace.open.push(line);
        }
    }
    let stated = trace.open.iter().find(|line| line.event == "duration_time").and_then(|line| {
        match line.count {
            Count::Value(value) => Some(value as u64),
            _ => None,
        }
    });
    trace.close(time.map(nanoseconds).or(trace.elapsed).or(stated).unwrap_or(0))?;
    ensure!(!trace.events.is_empty(), "it is `perf stat` output, but no event was counted");

    let Trace { events, mut data, threads, unsupported, end, .. } = trace;
    data.normalize();
    let mut profile =
        super::profile(target.unwrap_or("perf stat".into()), events, data, time.is_some(), end);
    profile.threads = threads;
    let unsupported = Vec::from_iter(unsupported).join(", ");
    profile.meta.notes.extend(
        (!unsupported.is_empty()).then(|| format!("that machine didn't support {unsupported}")),
    );
    profile.warnings.extend(
        unread.map(|number| format!("line {number} is cut off or is no count, and is left out")),
    );
    Ok(profile)
}

/// The event that a kind of core's event is part of: `cycles:u` for `cpu_atom/cycles/u`.
fn across_cores(event: &str) -> Option<String> {
    let (name, modifiers) =
        CORE_KINDS.iter().find_map(|kind| event.strip_prefix(kind))?.rsplit_once('/')?;
    Some(if modifiers.is_empty() {
        name.to_owned()
    } else {
        format!("{name}:{}", modifiers.trim_start_matches(':'))
    })
}

fn value(line: &Line) -> f64 {
    if let Count::Value(value) = line.count { value } else { 0.0 }
}

/// The share of its enabled time that it counted for. perf's own figure has only two decimals.
fn share(line: &Line, siblings: &[&Line]) -> f64 {
    let enabled = siblings
        .iter()
        .filter(|other| other.share > Some(0.05))
        .filter_map(|other| Some(other.running? / other.share?))
        .reduce(f64::max);
    match line.count {
        Count::Value(_) => line
            .share
            .filter(|share| *share > 0.05)
            .or_else(|| Some(line.running? / enabled?))
            .or(line.share)
            .unwrap_or(1.0),
        _ => 0.0,
    }
}

/// perf has scaled its counts already. One that appears in several groups is the same count seen
/// several times, so they are averaged.
fn reading(lines: &[&Line], length: u64) -> Reading {
    let shares = || {
        lines.iter().map(|line| {
            if line.count == Count::NotCounted { 0.0 } else { line.share.unwrap_or(1.0).max(1e-4) }
        })
    };
    let seen: f64 = shares().sum();
    // A counter of a process that slept throughout is "not counted" for all of no time.
    let was_asleep =
        seen == 0.0 && lines.iter().all(|line| line.share.is_none_or(|share| share == 1.0));
    let mean = lines
        .iter()
        .zip(shares())
        .map(|(line, share)| value(line) * (share / seen.max(1e-9)))
        .sum();
    covering(mean, if was_asleep { 1.0 } else { seen }, length)
}

fn covering(value: f64, share: f64, length: u64) -> Reading {
    let enabled = length.max(10_000);
    Reading { value, enabled, running: (enabled as f64 * share.min(1.0)).ceil() as u64 }
}

impl Trace {
    fn close(&mut self, end: u64) -> Result<()> {
        let span = Interval { start: std::mem::replace(&mut self.end, end), end };
        let interval = self.data.intervals.push(span);
        let open = std::mem::take(&mut self.open);
        self.is_system_wide |=
            open.iter().any(|line| line.event == "cpu-clock" || !line.owner.is_empty());
        let mut by_owner: BTreeMap<Owner, BTreeMap<usize, Vec<&Line>>> = BTreeMap::new();
        let mut sums = BTreeSet::new();
        let is_split = |sum: &String, part: &str| {
            open.iter().any(|other| {
                other.event != part && across_cores(&other.event).as_ref() == Some(sum)
            })
        };
        for line in open.iter().filter(|line| line.event != "duration_time") {
            if line.count == Count::NotSupported {
                self.unsupported.insert(line.event.clone());
                continue;
            }
            let row = by_owner.entry(self.owner(&line.owner)).or_default();
            if let Some(sum) = across_cores(&line.event).filter(|sum| {
                is_split(sum, &line.event) && !open.iter().any(|other| other.event == *sum)
            }) {
                sums.insert(self.column(&sum)?);
                row.entry(self.column(&sum)?).or_default().push(line);
            }
            row.entry(self.column(&line.event)?).or_default().push(line);
        }
        for (owner, columns) in by_owner {
            let row = self.data.push_row(interval, owner);
            for (column, lines) in columns {
                let mut reading = reading(&lines, span.length());
                if sums.contains(&column) {
                    reading = self.sum_of_cores(&lines, span.length());
                } else if across_cores(&lines[0].event).is_some() && reading.running == 0 {
                    // The program was on the other kind of core.
                    reading = covering(0.0, 1.0, span.length());
                }
                self.data.columns[column].set(row, reading);
            }
        }
        Ok(())
    }

    /// perf scales each kind of core's count as if the program had run there all the time, so
    /// adding them would count it twice.
    fn sum_of_cores(&self, lines: &[&Line], length: u64) -> Reading {
        let seen: f64 = lines.iter().map(|line| share(line, lines)).sum();
        if self.is_system_wide || seen > 1.05 {
            return covering(
                lines.iter().map(|line| value(line)).sum(),
                seen / lines.len() as f64,
                length,
            );
        }
        let counted: f64 = lines.iter().map(|line| value(line) * share(line, lines)).sum();
        covering((counted / seen.max(1e-9)).round(), seen, length)
    }

    fn column(&mut self, event: &str) -> Result<usize> {
        if let Some(column) = self.columns.get(event) {
            return Ok(*column);
        }
        ensure!(self.events.len() < MOST_EVENTS, "there are more than {MOST_EVENTS} events");
        self.columns.insert(event.to_owned(), self.events.len());
        self.events.push(Event::new(event));
        self.data.columns.push(Column::default());
        Ok(self.events.len() - 1)
    }

    fn owner(&mut self, name: &str) -> Owner {
        if name.is_empty() {
            return Owner::WHOLE_TARGET;
        }
        let thread = *self.owners.entry(name.to_owned()).or_insert_with(|| {
            let (place, cgroup) = name.split_once(' ').unwrap_or((name, ""));
            let labels =
                [("cpu", place.strip_prefix("CPU").unwrap_or_default()), ("cgroup", cgroup)];
            let labels = labels
                .into_iter()
                .filter(|label| !label.1.is_empty())
                .map(|(key, value)| (key.into(), value.into()))
                .collect();
            let tid = place.rsplit_once('-').and_then(|(_, tid)| tid.parse().ok()).unwrap_or(0);
            self.threads.push(Thread { process: None, tid, name: name.trim().to_owned(), labels })
        });
        thread.into()
    }
}
