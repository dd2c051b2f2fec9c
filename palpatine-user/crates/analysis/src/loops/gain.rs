//! How much faster a remedy would make a loop.
//!
//! Each function predicts the floors of the loop as the remedy would leave it. Real loops run
//! somewhat above their floors, so the result is a range.

use palpatine_loops::CACHE_LINE;
use palpatine_loops::instruction::Operation;
use palpatine_loops::routine::Pattern;

use super::diagnosis::{Reordering, has_invariant_divisor, is_strided, obstacle};
use super::study::{Access, Study};

/// A remedy that isn't expected to bring this much to its loop isn't worth the work.
const LEAST_GAIN: f64 = 1.25;
/// A changed loop takes from this many times its floor for the core's work to that many.
const CORE_SLACK: Factor = Factor { low: 1.0, high: 2.6 };
/// The same for the floor that its memory sets. Several streams can be faster than the one that was measured.
const MEMORY_SLACK: Factor = Factor { low: 0.65, high: 1.35 };
/// A loop whose rate wasn't measured is taken to need this many times its highest floor.
const USUAL_SLACK: f64 = 1.4;

/// How many times as fast something would become.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Factor {
    pub low: f64,
    pub high: f64,
}

impl Factor {
    /// The geometric mean.
    pub fn middle(self) -> f64 {
        (self.low * self.high).sqrt()
    }
}

/// The gain if a turn's floors became these, unless it is too small to matter.
fn with_floors(study: &Study, core: f64, memory: f64) -> Option<Factor> {
    let modelled = || USUAL_SLACK * study.core_floor().max(study.memory_floor());
    let now = study.cycles().unwrap_or_else(modelled);
    let after = |slack: fn(Factor) -> f64| (core * slack(CORE_SLACK)).max(memory * slack(MEMORY_SLACK));
    let factor = Factor { low: now / after(|slack| slack.high), high: now / after(|slack| slack.low) };
    (factor.middle() >= LEAST_GAIN && factor.high.is_finite()).then_some(Factor { low: factor.low.max(1.0), ..factor })
}

/// How many times as many values the machine's vectors hold as the loop's do.
pub(crate) fn widening(study: &Study) -> f64 {
    let vector_bytes = study.machine.map_or(16, |machine| machine.vector_bytes);
    (f64::from(vector_bytes) / study.element_bytes() / f64::from(study.lanes())).max(1.0)
}

/// The time for the work of one of today's turns, with vectors this many times as wide.
fn vector_cycles(study: &Study, widening: f64) -> f64 {
    let divider: f64 = study.instructions().map(|instruction| study.core.divider_cycles(instruction)).sum();
    let divided_bytes = study.element_bytes() * f64::from(study.lanes());
    let divider_gain = (f64::from(study.core.divider_bytes) / divided_bytes).clamp(1.0, widening);
    (study.throughput.cycles / widening).max(divider / divider_gain)
}

/// For the widest vectors, with a reduction split among their lanes.
pub(crate) fn of_vectors(study: &Study) -> Option<Factor> {
    let widening = widening(study);
    if !study.chain.is_reduction {
        return with_floors(study, vector_cycles(study, widening), study.memory_floor()).filter(|_| widening > 1.0);
    }
    // With vectors as wide as they get, a reduction is split among several of them.
    let parts = if widening > 1.0 { widening } else { 4.0 };
    let additions = study.chain.instructions(study.routine()).filter(|i| i.operation.is_float()).count().max(1);
    let chain = (study.core.multiply_add * additions as f64).min(study.chain.cycles.max(study.core.multiply_add)) / parts;
    let lanes = if obstacle(study).is_none() { widening } else { 1.0 };
    with_floors(study, vector_cycles(study, lanes).max(0.75 * chain), study.memory_floor())
}

/// For making a strided loop run along memory. Whether the compiler then vectorizes it is left open.
pub(crate) fn of_reordering(study: &Study, reordering: Reordering) -> Option<Factor> {
    let line_use = |access: &Access| if is_strided(study, access) { access.bytes } else { access.line_use() };
    // An array that was walked by columns is then streamed, from wherever all of it lies.
    let whole = study.measured()?.footprint.unwrap_or(0.0);
    let strided = study.accesses.iter().filter(|access| is_strided(study, access) && !access.stores);
    let stream = |access: &Access| match access.outer_strides.iter().skip(1).any(|stride| *stride == 0) {
        true => access.reuse_distance.map_or(whole, |column| whole.min(column * column / CACHE_LINE as f64 / 8.0)),
        false => whole,
    };
    let streaming: f64 = strided.map(|access| study.per_turn * access.bytes / study.caches.bytes_per_cycle(stream(access))).sum();
    let memory = streaming.max(study.memory_floor_with(line_use));

    // After an interchange, a sum that was kept in a register is loaded and stored in each iteration.
    let fixed_stores = study.accesses.iter().filter(|access| access.stores && access.pattern == Pattern::Fixed).count();
    let extra = if study.chain.is_reduction && fixed_stores == 0 { 2.0 } else { 1.0 };
    let work = study.throughput.cycles + extra * study.per_turn / study.core.width;
    match reordering {
        Reordering::Interchange { .. } => {
            let scalar = with_floors(study, work, memory);
            let vectorized = with_floors(study, work / widening(study), memory)?;
            Some(Factor { low: scalar.map_or(1.0, |scalar| scalar.low).max(vectorized.low / 2.0), ..vectorized })
        }
        Reordering::Blocking | Reordering::Layout => with_floors(study, study.core_floor(), memory),
    }
}

/// For multiplying by the reciprocals of the divisors that don't change.
pub(crate) fn of_reciprocals(study: &Study) -> Option<Factor> {
    let routine = study.routine();
    let is_replaced = |at: &&usize| routine.instructions[**at].operation.is_division() && has_invariant_divisor(study, **at);
    let saved_latency = |at: &usize| study.core.latency(&routine.instructions[*at]) - study.core.multiply;
    let chain = study.chain.cycles - study.chain.members.iter().filter(is_replaced).map(saved_latency).sum::<f64>();
    let kept = study.body.iter().filter(|at| !is_replaced(at)).map(|at| &routine.instructions[*at]);
    let is_integer = study.count(|instruction| instruction.operation == Operation::IntegerDivide) != 0;
    // An integer needs a multiplication, a shift and a correction.
    let added = study.body.iter().filter(is_replaced).count() as f64 * if is_integer { 5.0 } else { 1.0 };
    let work = study.core.throughput(kept).cycles + added / study.core.width;
    // A chain runs at its floor, whatever else the core does.
    with_floors(study, work.max(0.75 * chain), study.memory_floor())
}
