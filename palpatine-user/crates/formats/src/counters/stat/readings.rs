//! Turns the lines that one event has in one interval into a reading.
//!
//! perf has scaled its counts already. What is left to do is to combine the lines without counting
//! anything twice, and to keep the share of the time that the count rests on.

use palpatine_profile::Reading;
use palpatine_profile::pmu::CORE_KINDS;

use super::line::{Count, Line};

/// perf prints a share as a percentage with two decimals, so a count with `0.00` had less than
/// this.
const SMALLEST_SHARE: f64 = 1e-4;
/// Up to this share, those two decimals are too coarse to weigh a count with.
const COARSE_SHARE: f64 = 0.05;
/// Kinds of core whose shares add up to more than this were counting at the same time.
const MOST_EXCLUSIVE_SHARES: f64 = 1.05;
/// Stands in for a sum of shares that is 0, in a division whose dividend is then 0 too.
const NEARLY_ZERO: f64 = 1e-9;
/// The enabled time of a run of unknown length. It is long enough to hold [`SMALLEST_SHARE`].
const SHORTEST_ENABLED_NS: u64 = 10_000;
/// An event that got no turn on the PMU for this long wasn't just waiting for one. The kernel rotates
/// events every few milliseconds.
const LONGEST_WAIT_NS: u64 = 50_000_000;

/// The event that a kind of core's event is a part of: `cycles:u` for `cpu_atom/cycles/u`.
pub fn across_cores(event: &str) -> Option<String> {
    let terms = CORE_KINDS.iter().find_map(|kind| event.strip_prefix(kind)?.strip_prefix('/'))?;
    Some(match terms.rsplit_once('/')? {
        (name, "") => name.to_owned(),
        (name, modifiers) => format!("{name}:{}", modifiers.trim_start_matches(':')),
    })
}

/// A reading that rests on this `share` of an interval of `length_ns`.
fn covering(value: f64, share: f64, length_ns: u64) -> Reading {
    let enabled = length_ns.max(SHORTEST_ENABLED_NS);
    Reading::new(value, enabled, (enabled as f64 * share.min(1.0)).ceil() as u64)
}

/// The reading for an interval of `length_ns` whose line is missing.
pub fn missed(length_ns: u64) -> Reading {
    Reading::UNKNOWN.timed(length_ns.max(SHORTEST_ENABLED_NS))
}

/// A line's count, which adds nothing to a sum if the event wasn't counted.
fn value(line: &Line) -> f64 {
    line.count.value().unwrap_or(0.0)
}

/// The reading of one event from its `lines`, of which there is at least one.
///
/// An event in several groups has a line for each. They estimate the same count, so they are
/// averaged, weighted by their shares.
pub fn of_event(lines: &[&Line], length_ns: u64) -> Reading {
    let share = |line: &Line| match line.count {
        Count::NotCounted => 0.0,
        _ => line.share.unwrap_or(1.0).max(SMALLEST_SHARE),
    };
    let covered: f64 = lines.iter().map(|line| share(line)).sum();
    let weighted = |line: &&Line| value(line) * (share(line) / covered.max(NEARLY_ZERO));
    let mean = lines.iter().map(weighted).sum();
    // A counter of a process that slept throughout is "not counted" for all of no time.
    let was_asleep =
        covered == 0.0 && lines.iter().all(|line| line.share.is_none_or(|share| share == 1.0));
    let reading = covering(mean, if was_asleep { 1.0 } else { covered }, length_ns);
    if reading.running == 0 && across_cores(&lines[0].event).is_some() {
        // The program was on the other kind of core, so this is a true 0 and no missed reading.
        return covering(0.0, 1.0, length_ns);
    }
    if reading.running == 0 && length_ns >= LONGEST_WAIT_NS { missed(length_ns) } else { reading }
}

/// The reading of a hybrid CPU as a whole, from a line for each kind of core.
///
/// For a program, perf scales each kind's count as if the program had run there all the time, so
/// adding them would count it twice. When whole CPUs are counted, the counts do add up.
pub fn of_all_cores(lines: &[&Line], length_ns: u64, is_system_wide: bool) -> Reading {
    let covered: f64 = lines.iter().map(|line| precise_share(line, lines)).sum();
    if is_system_wide || covered > MOST_EXCLUSIVE_SHARES {
        let sum = lines.iter().map(|line| value(line)).sum();
        return covering(sum, covered / lines.len() as f64, length_ns);
    }
    let unscaled: f64 = lines.iter().map(|line| value(line) * precise_share(line, lines)).sum();
    covering((unscaled / covered.max(NEARLY_ZERO)).round(), covered, length_ns)
}

/// The share of its enabled time in which a line's event counted. A small one is computed from the
/// running time, with the enabled time that the other kinds of core, its `siblings`, reveal.
fn precise_share(line: &Line, siblings: &[&Line]) -> f64 {
    if line.count.value().is_none() {
        return 0.0;
    }
    let fine_share = |line: &Line| line.share.filter(|share| *share > COARSE_SHARE);
    let enabled = (siblings.iter())
        .filter_map(|sibling| Some(sibling.running? / fine_share(sibling)?))
        .reduce(f64::max);
    fine_share(line).or_else(|| Some(line.running? / enabled?)).or(line.share).unwrap_or(1.0)
}
