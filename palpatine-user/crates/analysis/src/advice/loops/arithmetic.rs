//! The findings of loops that the core itself holds up.

use palpatine_loops::instruction::Operation;
use palpatine_loops::model::Unit;
use palpatine_profile::units::{percent, plural};

use super::words::Words;
use crate::advice::finding::{Finding, Gain, Kind};
use crate::loops::Obstacle;
use crate::loops::gain::{self, Factor};

/// What unrolling a short loop completely has brought in the cases that were tried.
const UNROLLING: Factor = Factor { low: 1.2, high: 3.5 };

/// The chain's slowest instruction, and what the whole of it takes.
fn chain_clause(words: &Words) -> Option<String> {
    let Words { study, .. } = words;
    let latency = |at: &&usize| study.core.latency(&study.routine().instructions[**at]);
    let slowest = study.chain.members.iter().max_by(|a, b| latency(a).total_cmp(&latency(b)))?;
    Some(format!(
        "each iteration waits {} for the last one's result, through {}",
        words.cycles(study.chain.cycles),
        study.function.quoted(*slowest)
    ))
}

pub(super) fn recurrence(words: &Words) -> Finding {
    let stored = words.study.accesses.iter().find(|access| access.stores && access.has_stride());
    let into = stored.map(|access| format!("that value is stored by {}", words.access(access)));
    let remedy = "there is no simple remedy: vectorizing, unrolling and compiler flags won't help. Only another order of the work would, such as running several independent rows or signals side by side";
    let title = "Each element of an array is computed from the one before";
    words.finding(Kind::Recurrence, title, [chain_clause(words), into, words.pace()], remedy)
}

pub(super) fn chain(words: &Words) -> Finding {
    let Words { study, build, .. } = words;
    let clauses = [chain_clause(words), words.pace(), build.description()];
    let title = "Each iteration of a hot loop waits for the last one's result";
    let factor = gain::of_vectors(study)
        .filter(|_| study.chain.is_reduction && !study.routine().may_break(study.sampled.id));
    let operations: Vec<_> =
        study.chain.instructions(study.routine()).filter(|i| i.operation.is_float()).collect();
    let is_minimum =
        study.chain.members.iter().any(|at| study.function.instructions[*at].text.contains("min"));
    let remedy = match operations.first().map(|first| first.operation) {
        _ if !study.chain.is_reduction => "there is no simple remedy, since the steps can't be regrouped: vectorizing and unrolling won't help. Run several independent problems side by side".into(),
        _ if factor.is_none() => "there is no simple remedy: several partial results would be hard to keep here, or would leave the loop nearly as slow".into(),
        Some(Operation::FloatExtreme) => build.split_reduction(if is_minimum { "min" } else { "max" }),
        _ if gain::widening(study) <= 1.0 => "keep 4 vectors of partial results in place of one, and combine them at the end. This changes the rounding".into(),
        Some(Operation::FloatMultiply) => build.split_reduction("*") + ". This changes the rounding",
        _ => build.split_reduction("+") + ". This changes the rounding",
    };
    words.finding(Kind::DependencyChain, title, clauses, remedy).gaining(factor)
}

/// `at` is the division that is waited for most, and `invariant` counts those by a constant.
pub(super) fn division(words: &Words, at: usize, is_on_chain: bool, invariant: usize) -> Finding {
    let Words { study, build, .. } = words;
    let count = study.count(|instruction| instruction.operation.is_division());
    let divider = study.divider_cycles();
    let cost = if is_on_chain {
        chain_clause(words)
    } else {
        let others = if count > 1 { format!(" and {} like it", count - 1) } else { String::new() };
        Some(format!(
            "the divider is busy for {} of each iteration, with {}{others}",
            words.cycles(divider),
            study.function.quoted(at)
        ))
    };
    let blame = format!(
        "{} of the loop's samples wait for it",
        percent(study.function.blame(at) / study.sampled.weight)
    );
    let constant = match (invariant, count) {
        (0, _) => None,
        (_, 1) => Some("the divisor stays the same in the loop".into()),
        _ => {
            Some(format!("{invariant} of those divide by a value that stays the same in the loop"))
        }
    };
    let clauses = [cost, constant, words.pace().or(Some(blame))];

    let is_integer = study.routine().instructions[at].operation == Operation::IntegerDivide;
    let reciprocal = gain::of_reciprocals(study).filter(|_| invariant != 0);
    let can_widen =
        !is_on_chain && !is_integer && !study.has_conditional_work() && !study.has_calls();
    let vectors = gain::of_vectors(study)
        .filter(|_| can_widen && study.accesses.iter().all(|access| access.stride.is_some()));
    let remedy = match (reciprocal, vectors) {
        (Some(_), _) if is_integer => format!("make the divisor {}, or a power of two, so that the compiler can multiply or shift", build.constant()),
        (Some(_), _) => "compute the reciprocal once, before the loop, and multiply by it. This changes the rounding in the last bit".into(),
        (None, Some(_)) => format!("divide several values at once: {}. A square root also needs `-fno-math-errno`", build.vectorize()),
        (None, None) => "there is no simple remedy, and unrolling won't help. Look for divisions by the same value that one reciprocal could serve, or for a formula with fewer".into(),
    };
    let finding =
        words.finding(Kind::Division, "Divisions or square roots hold a loop up", clauses, remedy);
    match reciprocal.or(vectors) {
        Some(_) if study.measured().is_none() => {
            Finding { gain: Gain::AtMost(finding.kind.bound()), ..finding }
        }
        factor => finding.gaining(factor),
    }
}

pub(super) fn short_passes(words: &Words) -> Finding {
    let Words { study, build, figures, .. } = words;
    let trips = figures.trip_count.map(|trips| format!("a pass has {trips:.0} iterations"));
    let around = study.overhead().map(|around| {
        format!(
            "{} of its time goes to starting and ending them",
            percent(around.weight / study.weight())
        )
    });
    let remedy = format!(
        "make the count {}, so that the compiler unrolls the loop, or interchange it with a longer loop; vectorizing it won't help",
        build.constant()
    );
    let title = "A hot loop ends after a few iterations";
    words
        .finding(Kind::ShortTripCount, title, [trips, around, words.pace()], remedy)
        .gaining(Some(UNROLLING))
}

pub(super) fn narrow(words: &Words, obstacle: Option<Obstacle>) -> Finding {
    let Words { study, build, .. } = words;
    let arithmetic = study.count(|instruction| instruction.operation.is_float());
    let lanes = study.lanes();
    let (kind, title) = match (arithmetic, lanes) {
        (1.., 1) => {
            (Kind::ScalarFloatingPoint, "A hot loop computes one floating-point value at a time")
        }
        (0, 1) => (Kind::CoreBound, "A hot loop handles one value at a time"),
        _ => (Kind::CoreBound, "A hot loop uses narrower vectors than this CPU has"),
    };
    let possible = f64::from(lanes) * gain::widening(study);
    let mut width = format!(
        "its instructions work on {} each, where this CPU's vectors hold {possible}",
        plural(lanes as usize, "value")
    );
    if arithmetic != 0 && lanes == 1 {
        width = format!(
            "{arithmetic} of its {} instructions are scalar arithmetic, where this CPU's vectors hold {possible} values",
            study.body.len()
        );
    }
    let clauses = [Some(width), words.pace_against_floor(), build.description()];
    let fused = if build.is_for_older_cpu && arithmetic != 0 {
        ". Fused multiply-adds change the rounding"
    } else {
        ""
    };
    let remedy = match obstacle {
        None => format!("vectorize it: {}{fused}", build.vectorize()),
        Some(Obstacle::Scattered) => "there is no simple remedy: its values lie apart, so compiler flags and pragmas may bring little. Vectors need each field or component in an array of its own".into(),
        Some(Obstacle::Branches) => "there is no simple remedy: some of its work depends on a condition, so compiler flags will bring little. Vectors need both sides computed, or the cases in loops of their own".into(),
        Some(Obstacle::Calls) => "there is no simple remedy: it calls functions, so compiler flags will bring little. Vectors need those inlined, or moved to a loop of their own".into(),
        Some(Obstacle::EarlyExit) => "there is no simple remedy: it can end early, and most compilers don't vectorize such a loop. Test a block of values at a time, and look closer only at the block that has a hit".into(),
        Some(Obstacle::Shape) => "there is no simple remedy: compilers vectorize only innermost loops over arrays, so flags will bring little. Vectors need several items worked on side by side".into(),
    };
    words
        .finding(kind, title, clauses, remedy)
        .gaining(gain::of_vectors(study).filter(|_| obstacle.is_none()))
}

pub(super) fn busy(words: &Words) -> Finding {
    let Words { study, .. } = words;
    let unit = match study.throughput.unit {
        Unit::FrontEnd => "issuing them",
        Unit::Loads => "their loads",
        Unit::Stores => "their stores",
        Unit::FloatingPoint => "their arithmetic",
        Unit::Divider => "their divisions",
    };
    let work = format!(
        "it has {} instructions, and the core needs {} an iteration for {unit}",
        study.body.len(),
        words.cycles(study.throughput.cycles)
    );
    let remedy = match words.build.missing_flags().filter(|_| study.lanes() == 1) {
        Some(flags) => format!("there is no simple remedy. `{flags}` is worth a try, though the code doesn't show that it can be vectorized; otherwise do less work, or share it among more threads"),
        None => "there is no simple remedy, and unrolling won't help. Do less work, or share it among more threads".into(),
    };
    words.finding(
        Kind::CoreBound,
        "A hot loop keeps the core busy",
        [Some(work), words.pace()],
        remedy,
    )
}
