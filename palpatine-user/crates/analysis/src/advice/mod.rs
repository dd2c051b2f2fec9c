//! What to try next. Each finding rests on something that was measured in this run, and says what.
//!
//! A check is a function that looks at one scale and may return a [`Finding`]. To add one, give it a
//! [`Kind`], write the function, and list it in the table of its scale:
//!
//! | It looks at | Table |
//! |---|---|
//! | One hot loop | `Diagnosis::of` in `../loops/diagnosis.rs`, with its words in `loops/` |
//! | One hot function's instructions | `CHECKS` in `code/functions.rs` |
//! | The metrics of hardware counters | `CHECKS` in `counters.rs` |
//! | Memory, files or locks | `RESOURCE_CHECKS` here |
//! | Anything else in a profile of time | `TIME_CHECKS` here, with a file of its own |
//!
//! A check needn't ask whether its finding matters. [`Advice::new`] drops those that could save
//! little or that rest on few samples, and ranks the rest.

mod code;
mod counters;
mod drift;
mod files;
mod finding;
mod imbalance;
mod interpreter;
mod locks;
mod loops;
mod memory;
mod overheads;
mod run;
mod spinning;
mod starved;
#[cfg(test)]
mod tests;

use palpatine_profile::{Event, EventId};

use self::finding::Gain;
pub use self::finding::{Finding, Kind};
pub use self::loops::HotLoop;
pub use self::run::Run;
use crate::limits::Doubt;
pub use crate::loops::gain::Factor;
pub use crate::place::Place;

/// The checks that take shares of the first sampled event for shares of the time.
const TIME_CHECKS: &[fn(&Run) -> Vec<Finding>] =
    &[overheads::findings, imbalance::findings, interpreter::findings, drift::findings];

/// The checks that don't depend on the first event.
const RESOURCE_CHECKS: &[fn(&Run) -> Vec<Finding>] =
    &[memory::findings, files::findings, locks::findings];

/// A finding that the user has asked about, with `--memory` or `--io`, must be able to save this
/// share of the time.
const MIN_SAVING_IF_ASKED: f64 = 0.01;
/// Most other findings must be able to save this share. A hot loop's is kept whatever it saves, and
/// so is one about running out of memory.
const MIN_SAVING: f64 = 0.05;
/// A finding from samples must be about this many of them.
const MIN_SAMPLES: f64 = 20.0;
/// A finding that promises nothing ranks as if it saved this part of its share.
const WEIGHT_WITHOUT_GAIN: f64 = 0.25;

/// Why a profile is slow.
#[derive(Default)]
pub struct Advice {
    /// The hottest first.
    pub loops: Vec<HotLoop>,
    /// The one to act on first comes first.
    pub findings: Vec<Finding>,
    /// How many more there would be, but for a limit of the collector that could have falsified them.
    pub held_back: usize,
}

impl Advice {
    /// Runs all checks that the profile's events allow.
    pub fn new(run: &Run) -> Self {
        let samples_time = run.profile.meta.events.first().is_some_and(Event::stands_for_time);
        let Self { mut loops, mut findings, .. } =
            if samples_time { of_time(run) } else { Self::default() };
        findings.extend(counters::findings(run));
        findings.extend(starved::finding(run));
        findings.extend(RESOURCE_CHECKS.iter().flat_map(|check| check(run)));
        drop_symptoms(&mut findings);
        let is_of_loop = |finding: &Finding| {
            loops.iter().any(|hot_loop| {
                hot_loop.limit == Some(finding.kind) && hot_loop.share == finding.share
            })
        };
        findings.retain(|finding| is_worthwhile(finding) || is_of_loop(finding));
        let held_back = findings.extract_if(.., |finding| is_in_doubt(finding.kind, run)).count();
        for hot_loop in &mut loops {
            hot_loop.limit.take_if(|kind| is_in_doubt(*kind, run));
        }
        rank(&mut findings);
        loops.sort_by(|a, b| b.share.total_cmp(&a.share));
        Self { loops, findings, held_back }
    }
}

/// The hot loops, and the findings of their code and of all [`TIME_CHECKS`] that rest on enough samples.
fn of_time(run: &Run) -> Advice {
    let Advice { loops, mut findings, .. } = code::examine(run);
    findings.extend(TIME_CHECKS.iter().flat_map(|check| check(run)));
    // Threads spin because they wait for the slowest, so only the cause is reported.
    if findings.iter().any(|finding| finding.kind == Kind::Imbalance && is_worthwhile(finding)) {
        findings.retain(|finding| finding.kind != Kind::Spinning);
    }
    let samples = run.summary.events[EventId::FIRST].samples as f64;
    findings.retain(|finding| finding.share * samples >= MIN_SAMPLES);
    Advice { loops, findings, held_back: 0 }
}

/// Drops the findings of overheads that another one explains.
fn drop_symptoms(findings: &mut Vec<Finding>) {
    for (cause, symptom) in [
        (Kind::MemoryChurn, Kind::PageFaults),
        (Kind::SmallIo, Kind::SystemCalls),
        (Kind::FrequentSync, Kind::SystemCalls),
    ] {
        let place_of =
            |finding: &Finding| finding.place.as_ref().map(|place| place.function.clone());
        let causes =
            findings.iter().filter(|finding| finding.kind == cause && is_worthwhile(finding));
        let explained: Vec<_> = causes.map(place_of).collect();
        findings
            .retain(|finding| finding.kind != symptom || !explained.contains(&place_of(finding)));
    }
}

/// Whether a limit that the collector reached could have falsified a finding of this kind.
fn is_in_doubt(kind: Kind, run: &Run) -> bool {
    use Kind::*;
    run.summary.limits.iter().filter_map(|limit| limit.doubt).any(|doubt| match doubt {
        Doubt::Shares => !kind.is_about_room(),
        Doubt::Counters => matches!(
            kind,
            Starved
                | Imbalance
                | MemoryBound
                | CoreBound
                | BackendBound
                | BadSpeculation
                | FrontendBound
        ),
        Doubt::Calls => matches!(
            kind,
            Spinning
                | PageFaults
                | SystemCalls
                | Allocation
                | Libm
                | Formatting
                | Interpreter
                | Drift
                | Imbalance
        ),
        Doubt::OuterCalls => kind == Drift,
    })
}

fn is_worthwhile(finding: &Finding) -> bool {
    let least = if finding.kind.is_asked_for() { MIN_SAVING_IF_ASKED } else { MIN_SAVING };
    finding.kind.is_about_room() || finding.max_saving() >= least
}

/// Sorts by the time that each remedy is likely to save. That a large loop can't be helped is worth
/// knowing before small change, but not before any loop that can.
fn rank(findings: &mut [Finding]) {
    let predicted = findings.iter().filter(|finding| matches!(finding.gain, Gain::Predicted(_)));
    let least_predicted = predicted
        .map(Finding::likely_saving)
        .filter(|saving| *saving >= MIN_SAVING)
        .fold(1.0, f64::min);
    let worth = |finding: &Finding| match finding.gain {
        _ if finding.kind == Kind::OutOfMemory => f64::INFINITY,
        _ if finding.kind == Kind::MemoryGrowth => MIN_SAVING,
        Gain::None => (WEIGHT_WITHOUT_GAIN * finding.share).min(least_predicted.next_down()),
        _ => finding.likely_saving(),
    };
    findings.sort_by(|a, b| worth(b).total_cmp(&worth(a)).then(b.share.total_cmp(&a.share)));
}
