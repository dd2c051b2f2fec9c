//! The findings of loops that wait for memory.

use palpatine_loops::routine::Pattern;
use palpatine_profile::units::{grouped, percent, significant, size};

use super::words::Words;
use crate::advice::finding::{Finding, Gain, Kind};
use crate::loops::{Access, Reordering, gain};

pub(super) fn strided(words: &Words, access: &Access, reordering: Reordering) -> Finding {
    let Words { study, build, .. } = words;
    let step = match access.stride {
        Some(stride) => format!("moves by {} bytes", grouped(stride.unsigned_abs())),
        None => "goes to another row".into(),
    };
    let outer = match reordering {
        Reordering::Interchange { depth } => format!(
            ", but moves by only {} in {}",
            access.outer_strides[depth - 1].unsigned_abs(),
            loop_around(depth)
        ),
        _ => String::new(),
    };
    let waiting = format!("{} of the loop's samples come just after it", percent(access.waiting));
    let clauses = [
        Some(format!("{} {step} in each iteration{outer}", words.access(access))),
        words.figures.footprint.map(|bytes| format!("the nest touches {}", words.extent(bytes))),
        words.pace_against_floor().or(Some(waiting)),
    ];
    let remedy = match reordering {
        _ if study.measured().is_none() => format!("interchange or block the loops, so that the innermost one runs over {}", build.fastest_index()),
        Reordering::Interchange { depth } => interchange(words, access, depth),
        Reordering::Blocking => "block the two inner loops in tiles of about 32 by 32, or work on a transposed copy; an interchange alone would only make another array the strided one".into(),
        Reordering::Layout => "keep the values that this loop uses next to each other, in an array of their own; vectorizing won't help while each takes a cache line".into(),
    };
    let finding = words.finding(
        Kind::StridedAccess,
        "A hot loop walks through memory with a large stride",
        clauses,
        remedy,
    );
    Finding { gain: Gain::AtMost(finding.kind.bound()), ..finding }
        .gaining(gain::of_reordering(study, reordering))
}

/// The remedy for an access that the loop `depth` levels out would move along memory.
fn interchange(Words { study, build, .. }: &Words, access: &Access, depth: usize) -> String {
    let stores = || study.accesses.iter().filter(|other| other.stores);
    let mut remedy = format!(
        "interchange it with {}, so that the innermost loop runs over {}",
        loop_around(depth),
        build.fastest_index()
    );
    // A store that the outer loop doesn't move becomes a chain once that loop is the inner one.
    if stores().any(|store| store.outer_strides.get(depth - 1) == Some(&0)) {
        remedy += &format!(
            ". That makes it a sum, which has to be split too: {}. This changes the rounding",
            build.split_reduction("+")
        );
    } else if let Some(flags) = build.missing_flags() {
        remedy += &format!(", and build with `{flags}` so that it is vectorized");
    }
    remedy += ". Vectorizing it as it is won't help";
    if stores().any(|store| store.object == access.object) {
        remedy += ". If its dependences forbid the interchange, read a transposed copy";
    }
    remedy
}

fn loop_around(depth: usize) -> String {
    if depth == 1 { "the loop around it".into() } else { format!("the loop {depth} levels out") }
}

pub(super) fn bandwidth(words: &Words) -> Finding {
    let Words { study, figures, .. } = words;
    let distances = study.accesses.iter().filter(|access| access.has_stride());
    let distance = distances.filter_map(|access| access.reuse_distance).fold(0.0, f64::max);
    let traffic = Some(study.far_traffic()).filter(|bytes| *bytes != 0.0).or(figures.bytes);
    let speed = traffic.zip(figures.iterations_per_second).map(|(bytes, rate)| {
        let ceiling = study.ghz().map(|ghz| {
            format!(
                ", where one core's ceiling is about {} GB/s",
                significant(ghz * study.caches.bytes_per_cycle(distance, study.far_streams()))
            )
        });
        format!("it reads {} GB/s{}", significant(bytes * rate / 1e9), ceiling.unwrap_or_default())
    });
    let unmeasured = || {
        traffic.map(|bytes| {
            format!(
                "an iteration moves {bytes:.0} bytes, for work that needs {}",
                words.cycles(study.core_floor())
            )
        })
    };
    let clauses = [
        Some(format!("before it comes back to a value it goes through {}", words.extent(distance))),
        speed.or_else(unmeasured),
    ];
    let remedy = "there is no simple remedy, and vectorizing or unrolling won't help. Only moving fewer bytes would: use smaller types, or fuse it with other loops over the same data";
    words.finding(
        Kind::MemoryBandwidth,
        "A hot loop runs as fast as memory can feed it",
        clauses,
        remedy,
    )
}

/// `waiting` is the share of the samples that wait for `access` and others like it.
pub(super) fn latency(words: &Words, access: &Access, waiting: f64) -> Finding {
    let is_chased = access.pattern == Pattern::Chased;
    let way = if is_chased {
        "needs the last iteration's load for its address"
    } else {
        "goes wherever its index says"
    };
    let range = access
        .reuse_distance
        .map(|bytes| format!(", within {}", size(bytes as u64)))
        .unwrap_or_default();
    let clauses = [
        Some(format!("{} {way}{range}", words.access(access))),
        Some(format!("{} of the loop's samples wait for such loads", percent(waiting.min(1.0)))),
        words.pace_against_floor(),
    ];
    let remedy = if is_chased {
        "there is no simple remedy, and vectorizing or unrolling won't help. Do several such walks side by side, so that their waits overlap, or choose a structure with fewer dependent steps: an array for a list, a hash table or a B-tree for a search".to_owned()
    } else {
        format!(
            "there is no simple remedy, and vectorizing won't help. Order the work so that successive iterations use nearby data, make the data smaller, or fetch it some iterations ahead{}",
            words.build.prefetch()
        )
    };
    words.finding(
        Kind::MemoryLatency,
        "A hot loop waits for loads that the core can't foresee",
        clauses,
        remedy,
    )
}
