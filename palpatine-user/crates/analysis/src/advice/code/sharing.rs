//! Threads that write to one cache line.

use palpatine_profile::units::percent;
use palpatine_profile::{SharedStore, Sharing};

use super::listing::Listing;
use crate::advice::finding::{Finding, Gain, Kind};
use crate::loops::Study;
use crate::loops::gain::Factor;
use crate::source_language::Language;

/// What giving each thread its own line has brought, where the loop's rate isn't known.
const USUAL_GAIN: Factor = Factor { low: 1.5, high: 8.0 };
/// The cycles of an atomic operation on a line that the core has to itself.
const ATOMIC_CYCLES: f64 = 18.0;
/// A loop that takes less than this many times its floor isn't held up by the line that it shares.
const LEAST_SLOWDOWN: f64 = 1.3;

/// The finding for the shared store that is waited for most, of those in a loop or else in no loop.
pub(super) fn finding(listing: &Listing, study: Option<&Study>) -> Option<Finding> {
    let function = listing.function;
    let routine = &function.routine;
    let start = routine.instructions.first()?.address;
    let locate =
        |store: &'_ SharedStore| routine.instruction_at(start.checked_add(store.offset.into())?);
    let all = function.shared_stores.iter().filter_map(|store| Some((store, locate(store)?)));
    let own =
        all.filter(|(_, at)| routine.graph.loop_of(*at) == study.map(|study| study.sampled.id));
    let (store, at) = own.max_by(|a, b| function.blame(a.1).total_cmp(&function.blame(b.1)))?;

    let outside_loops =
        function.weight() - function.loops.iter().map(|inside| inside.weight).sum::<f64>();
    let weight = study.map_or(outside_loops, Study::weight);
    let slowdown = study.and_then(|study| {
        let atomics = study.count(|i| i.access.as_ref().is_some_and(|access| access.is_atomic));
        let alone = (study.core_floor() + ATOMIC_CYCLES * atomics as f64).max(study.memory_floor());
        Some(study.cycles()? / alone)
    });
    if slowdown.is_some_and(|slowdown| slowdown < LEAST_SLOWDOWN) {
        return None;
    }

    let object = match store.object.as_str() {
        "" => String::new(),
        name if name.contains(", ") => format!(" (in {name})"),
        name => format!(" of `{name}`"),
    };
    let cost = match slowdown {
        Some(slowdown) => {
            format!("the loop takes {slowdown:.1} times as long as its instructions need")
        }
        None => format!(
            "{} of the samples here wait for it",
            percent(function.blame(at) / weight.max(1.0))
        ),
    };
    let SharedStore { threads, distance, .. } = store;
    let quoted = function.quoted(at);
    let place = study.map_or_else(|| listing.place(at), Study::place);
    let predicted =
        slowdown.map(|slowdown| Factor { low: (slowdown / 2.5).max(1.0), high: 1.2 * slowdown });
    let padded = Finding {
        kind: Kind::FalseSharing,
        title: "Threads write different words of one cache line",
        evidence: format!(
            "{threads} threads write one line{object} at the same time with {quoted}, {distance} bytes apart; {cost}"
        ),
        remedy: format!(
            "give each thread's data a cache line of its own{}, or work in a local variable and store it once",
            alignment(place.file.as_deref())
        ),
        place: Some(place),
        share: listing.run.share(weight),
        gain: Gain::Predicted(predicted.unwrap_or(USUAL_GAIN)),
    };
    Some(match store.sharing() {
        Sharing::False => padded,
        Sharing::Contention => Finding {
            kind: Kind::MemoryLatency,
            title: "Threads contend for one word",
            evidence: format!("{threads} threads write the same word{object} at the same time with {quoted}, so its cache line moves from core to core; {cost}"),
            remedy: "let each thread work on a copy of its own, and combine the copies at the end; padding won't help".into(),
            ..padded
        },
    })
}

/// The words of a remedy that say how to align data to a cache line, in a source file's language.
fn alignment(file: Option<&str>) -> &'static str {
    match Language::of(file, "", "") {
        Language::C => " with `_Alignas(64)`",
        Language::Cpp => " with `alignas(64)`",
        Language::Rust => " with `#[repr(align(64))]`",
        Language::Fortran | Language::Other => " by padding it to 64 bytes",
    }
}
