//! How much faster a remedy would make a loop.
//!
//! Each function predicts the floors of the loop as the remedy would leave it. Real loops run
//! somewhat above their floors, so the result is a range.

use palpatine_loops::instruction::Operation;
use palpatine_loops::routine::Pattern;

use super::diagnosis::{Reordering, has_invariant_divisor, is_strided, obstacle};
use super::study::{Access, Demand, Study};

/// A remedy that isn't expected to bring this much to its loop isn't worth the work.
const LEAST_GAIN: f64 = 1.25;
/// A changed loop takes from this many times its floor for the core's work to that many.
const CORE_SLACK: Factor = Factor { low: 0.9, high: 2.8 };
/// A changed loop takes from this many times its floor for memory to that many. That floor varies
/// with whatever else the machine does.
const MEMORY_SLACK: Factor = Factor { low: 0.7, high: 1.7 };
/// Other cores may leave this one no more than a part of the last cache.
const CROWDING: f64 = 4.0;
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

/// The gain if a turn's work took `core` cycles, and its streams made this `demand`, unless it is
/// too small to matter.
fn with_floors(
    study: &Study,
    core: f64,
    demand: impl Fn(&Access) -> Option<Demand>,
) -> Option<Factor> {
    let modelled = || USUAL_SLACK * study.highest_floor();
    let now = study.cycles().unwrap_or_else(modelled);
    let crowded = |demand: Demand| match study.caches.is_far(demand.distance) {
        true => Demand { distance: CROWDING * demand.distance, ..demand },
        false => demand,
    };
    let least_memory = MEMORY_SLACK.low * study.memory_floor_with(&demand);
    let most_memory =
        MEMORY_SLACK.high * study.memory_floor_with(|access| demand(access).map(crowded));
    let factor = Factor {
        low: now / most_memory.max(CORE_SLACK.high * core),
        high: now / least_memory.max(CORE_SLACK.low * core),
    };
    (factor.middle() >= LEAST_GAIN && factor.high.is_finite())
        .then_some(Factor { low: factor.low.max(1.0), ..factor })
}

/// How many times as many values the machine's vectors hold as the loop's do.
pub(crate) fn widening(study: &Study) -> f64 {
    let vector_bytes = study.machine.map_or(16, |machine| machine.vector_bytes);
    (f64::from(vector_bytes) / study.element_bytes() / f64::from(study.lanes())).max(1.0)
}

/// The time for the work of one of today's turns, with vectors this many times as wide.
fn vector_cycles(study: &Study, widening: f64) -> f64 {
    let divider = study.divider_cycles();
    let divided_bytes = study.element_bytes() * f64::from(study.lanes());
    let divider_gain = (f64::from(study.core.divider_bytes) / divided_bytes).clamp(1.0, widening);
    (study.throughput.cycles / widening).max(divider / divider_gain)
}

/// For the widest vectors, with a reduction split among their lanes.
pub(crate) fn of_vectors(study: &Study) -> Option<Factor> {
    let widening = widening(study);
    if !study.chain.is_reduction {
        return with_floors(study, vector_cycles(study, widening), |access| access.demand())
            .filter(|_| widening > 1.0);
    }
    // With vectors as wide as they get, a reduction is split among several of them.
    let parts = if widening > 1.0 { widening } else { 4.0 };
    let additions =
        study.chain.instructions(study.routine()).filter(|i| i.operation.is_float()).count().max(1);
    let chain = (study.core.multiply_add * additions as f64)
        .min(study.chain.cycles.max(study.core.multiply_add))
        / parts;
    let lanes = if obstacle(study).is_none() { widening } else { 1.0 };
    with_floors(study, vector_cycles(study, lanes).max(0.75 * chain), |access| access.demand())
}

/// For making a strided loop run along memory. Whether the compiler then vectorizes it is left open.
pub(crate) fn of_reordering(study: &Study, reordering: Reordering) -> Option<Factor> {
    // An array that was walked by columns is then streamed, from wherever all of it lies.
    let mut objects: Vec<_> = study.accesses.iter().map(|access| access.object).collect();
    objects.sort_unstable();
    objects.dedup();
    let array_bytes = study.measured()?.footprint.unwrap_or(0.0) / objects.len() as f64;
    let memory = |access: &Access| match reordering {
        Reordering::Interchange { depth } if access.outer_strides.get(depth - 1) == Some(&0) => {
            None
        }
        _ if is_strided(study, access) => {
            Some(Demand { bytes: access.bytes, distance: array_bytes })
        }
        _ => access.demand(),
    };

    // After an interchange, a sum that was kept in a register is loaded and stored in each iteration.
    let fixed_stores = study
        .accesses
        .iter()
        .filter(|access| access.stores && access.pattern == Pattern::Fixed)
        .count();
    let extra = if study.chain.is_reduction && fixed_stores == 0 { 2.0 } else { 1.0 };
    let work = study.throughput.cycles + extra * study.per_turn / study.core.width;
    match reordering {
        Reordering::Interchange { .. } => {
            let scalar = with_floors(study, work, memory);
            let vectorized = with_floors(study, work / widening(study), memory)?;
            Some(Factor {
                low: scalar.map_or(1.0, |scalar| scalar.low).max(vectorized.low / 2.0),
                ..vectorized
            })
        }
        Reordering::Blocking | Reordering::Layout => with_floors(study, study.core_floor(), memory),
    }
}

/// For multiplying by the reciprocals of the divisors that don't change.
pub(crate) fn of_reciprocals(study: &Study) -> Option<Factor> {
    let routine = study.routine();
    let is_replaced = |at: &&usize| {
        routine.instructions[**at].operation.is_division() && has_invariant_divisor(study, **at)
    };
    let saved_latency =
        |at: &usize| study.core.latency(&routine.instructions[*at]) - study.core.multiply;
    let chain = study.chain.cycles
        - study.chain.members.iter().filter(is_replaced).map(saved_latency).sum::<f64>();
    let kept = study.body.iter().filter(|at| !is_replaced(at)).map(|at| &routine.instructions[*at]);
    let is_integer =
        study.count(|instruction| instruction.operation == Operation::IntegerDivide) != 0;
    // An integer needs a multiplication, a shift and a correction.
    let added =
        study.body.iter().filter(is_replaced).count() as f64 * if is_integer { 5.0 } else { 1.0 };
    let work = study.core.throughput(kept).cycles + added / study.core.width;
    // A chain runs at its floor, whatever else the core does, so the usual slack is taken back.
    with_floors(study, work.max(chain / CORE_SLACK.middle()), |access| access.demand())
}
