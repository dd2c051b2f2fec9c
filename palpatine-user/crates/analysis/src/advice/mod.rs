//! What to try next. Each finding rests on something that was measured in this run, and says what.
//!
//! A check is a function that looks at one scale and may return a [`Finding`]. To add one, give it a
//! [`Kind`], write the function, and list it in the table of its scale:
//!
//! | It looks at | Table |
//! |---|---|
//! | One hot loop's instructions | `CHECKS` in `code/loops.rs` |
//! | One hot function's instructions | `CHECKS` in `code/functions.rs` |
//! | The metrics of hardware counters | `CHECKS` in `counters.rs` |
//! | Anything else in a profile of time | `TIME_CHECKS` here, with a file of its own |
//!
//! A check needn't ask whether its finding matters. [`findings`] drops those that could save little
//! or that rest on few samples, and ranks the rest.

mod code;
mod counters;
mod finding;
mod imbalance;
mod overheads;
mod run;
mod runtime;
#[cfg(test)]
mod tests;

use palpatine_profile::{EventId, Profile, canonical_event};

pub use self::finding::{Finding, Kind, Place};
use self::run::Run;
pub(crate) use self::runtime::is_runtime;
use crate::instructions::Annotated;
use crate::summary::Summary;

/// The checks that take shares of the first sampled event for shares of the time.
const TIME_CHECKS: &[fn(&Run) -> Vec<Finding>] =
    &[code::findings, overheads::findings, imbalance::findings];

const MAX_FINDINGS: usize = 5;
/// A finding must be able to save this share of the time.
const MIN_SAVING: f64 = 0.05;
/// A finding from samples must be about this many of them.
const MIN_SAMPLES: f64 = 20.0;

/// The best few findings, the one that could save the most first. `hot` are the hottest functions.
pub fn findings(profile: &Profile, summary: &Summary, hot: &[Annotated]) -> Vec<Finding> {
    let run = Run { profile, summary, hot };
    let mut findings = if samples_time(profile) { time_findings(&run) } else { Vec::new() };
    findings.extend(counters::findings(&run));
    findings.retain(is_worthwhile);
    findings.sort_by(|a, b| b.max_saving().total_cmp(&a.max_saving()));
    findings.truncate(MAX_FINDINGS);
    findings
}

/// The findings of all [`TIME_CHECKS`] that rest on enough samples.
fn time_findings(run: &Run) -> Vec<Finding> {
    let mut findings: Vec<Finding> = TIME_CHECKS.iter().flat_map(|check| check(run)).collect();
    // Threads spin because they wait for the slowest, so only the cause is reported.
    if findings.iter().any(|finding| finding.kind == Kind::Imbalance && is_worthwhile(finding)) {
        findings.retain(|finding| finding.kind != Kind::Spinning);
    }
    let samples = run.summary.events[EventId::FIRST].samples as f64;
    findings.retain(|finding| finding.share * samples >= MIN_SAMPLES);
    findings
}

fn is_worthwhile(finding: &Finding) -> bool {
    finding.max_saving() >= MIN_SAVING
}

/// Whether the first sampled event stands for time. A share of cache misses, say, promises no speedup.
fn samples_time(profile: &Profile) -> bool {
    profile.meta.events.first().is_some_and(|event| {
        event.is_time() || matches!(canonical_event(&event.name).as_str(), "cycles" | "ref-cycles")
    })
}
