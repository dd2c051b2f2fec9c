//! The findings of hot loops: each [`Diagnosis`] in words, with its evidence and its remedy.

mod arithmetic;
mod build;
mod memory;
mod words;

use self::words::Words;
use super::finding::{Finding, Kind};
use super::run::Run;
use crate::loops::{Diagnosis, Figures, Study};
use crate::place::Place;

/// Top-down overrules a wait for memory below the first share of the slots, and a busy core above the second.
const LITTLE_MEMORY: f64 = 0.1;
const MUCH_MEMORY: f64 = 0.5;
/// The counters are for the whole run, so they speak only for a loop with this share of it.
const DOMINANT_SHARE: f64 = 0.6;

/// A loop with a large share of the time.
pub struct HotLoop {
    /// The innermost function that holds it, inlined or not, and the line that does its work.
    pub place: Place,
    /// Its share of the first event.
    pub share: f64,
    /// `None` if the evidence doesn't tell.
    pub limit: Option<Kind>,
    pub figures: Figures,
}

/// A loop, with a finding if its limit is known.
pub(super) fn examine(run: &Run, study: &Study) -> (HotLoop, Option<Finding>) {
    let diagnosis = Diagnosis::of(study);
    let words = Words::new(run, study, diagnosis.as_ref().and_then(Diagnosis::access));
    let finding =
        diagnosis.and_then(|diagnosis| check_with_counters(run, describe(&words, diagnosis)));
    let Words { place, share, figures, .. } = words;
    (
        HotLoop { place, share, limit: finding.as_ref().map(|finding| finding.kind), figures },
        finding,
    )
}

fn describe(words: &Words, diagnosis: Diagnosis) -> Finding {
    match diagnosis {
        Diagnosis::Strided { access, reordering } => memory::strided(words, access, reordering),
        Diagnosis::Bandwidth => memory::bandwidth(words),
        Diagnosis::Latency { access, waiting } => memory::latency(words, access, waiting),
        Diagnosis::Recurrence => arithmetic::recurrence(words),
        Diagnosis::Chain => arithmetic::chain(words),
        Diagnosis::Division { at, is_on_chain, invariant } => {
            arithmetic::division(words, at, is_on_chain, invariant)
        }
        Diagnosis::ShortPasses => arithmetic::short_passes(words),
        Diagnosis::Narrow { obstacle } => arithmetic::narrow(words, obstacle),
        Diagnosis::Busy => arithmetic::busy(words),
    }
}

/// Adds Top-down's verdict to the evidence, or drops the finding if the two disagree. The counters'
/// own finding then stands alone.
fn check_with_counters(run: &Run, mut finding: Finding) -> Option<Finding> {
    let metrics = run.summary.values(run.profile.duration());
    let Some(memory) = metrics.get("memory_bound").filter(|_| finding.share >= DOMINANT_SHARE)
    else {
        return Some(finding);
    };
    let is_overruled = match finding.kind {
        Kind::MemoryBandwidth | Kind::MemoryLatency => memory < LITTLE_MEMORY,
        // An interchange pays even where the caches cope.
        Kind::StridedAccess => false,
        _ => memory > MUCH_MEMORY,
    };
    finding.evidence +=
        &format!("; the counters show {:.0}% of the slots waiting for memory", 100.0 * memory);
    (!is_overruled).then_some(finding)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::advice::finding::Gain;
    use crate::summary::Summary;
    use crate::testing::counted;
    use crate::written::WrittenNames;

    /// The evidence of a finding about `share` of a run in which `memory` of 100 slots wait for memory.
    fn checked(kind: Kind, share: f64, memory: f64) -> Option<String> {
        let profile = counted(&[
            ("topdown-retiring", 20.0),
            ("topdown-bad-spec", 5.0),
            ("topdown-fe-bound", 5.0),
            ("topdown-be-bound", 70.0),
            ("topdown-mem-bound", memory),
        ]);
        let (summary, names) = (&Summary::new(&profile), &WrittenNames::new(&profile.code));
        let run = Run { profile: &profile, summary, hot: &[], main_loop: None, names };
        let finding = Finding {
            kind,
            title: "",
            evidence: String::new(),
            place: None,
            remedy: String::new(),
            share,
            gain: Gain::None,
        };
        check_with_counters(&run, finding).map(|finding| finding.evidence)
    }

    #[test]
    fn top_down_confirms_or_overrules_a_loop_that_is_most_of_the_run() {
        assert!(checked(Kind::MemoryBandwidth, 0.9, 60.0).unwrap().contains("60% of the slots"));
        assert_eq!(checked(Kind::MemoryBandwidth, 0.9, 5.0), None);
        assert_eq!(checked(Kind::ScalarFloatingPoint, 0.9, 60.0), None);
        assert_eq!(checked(Kind::ScalarFloatingPoint, 0.2, 60.0), Some(String::new()));
    }
}
