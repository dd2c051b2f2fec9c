//! Names what limits a loop.
//!
//! A cause has to explain the time: its floor must come near what a turn was measured to take.
//! Where the rate wasn't measured, it must be the highest of the floors. A loop that no cause
//! explains gets no limit.

use palpatine_loops::CACHE_LINE;
use palpatine_loops::instruction::{Operation, Register};
use palpatine_loops::model::Unit;
use palpatine_loops::routine::Pattern;

use super::gain;
use super::study::{Access, Study};

/// The floors explain a loop's time if they are this share of it. Hardware threads that share a core, and
/// all that the model leaves out, make up the rest.
const EXPLAINING_SHARE: f64 = 0.45;
/// Some accesses are waited for if they have this share of the loop's samples.
const MIN_WAITING: f64 = 0.3;
/// A chain is a limit only if it takes this many times as long as the loop's instructions need.
const CHAIN_MARGIN: f64 = 1.25;

/// What would bring a strided access into line.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reordering {
    /// The loop this many levels further out runs along memory, and no other access suffers from
    /// making it the innermost.
    Interchange { depth: usize },
    /// Such a loop exists, but another access would then be strided, as in a transposition.
    Blocking,
    /// No loop around it runs along memory, so the data's layout has to change.
    Layout,
}

/// Why scalar code can't simply be vectorized.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Obstacle {
    /// Its values are picked by index, or lie apart.
    Scattered,
    Branches,
    EarlyExit,
    Calls,
    /// It has loops inside it, or goes through no array.
    Shape,
}

pub(crate) enum Diagnosis<'s, 'a> {
    Strided {
        access: &'s Access<'a>,
        reordering: Reordering,
    },
    Bandwidth,
    /// `waiting` is the share of the samples that wait for this access and others like it.
    Latency {
        access: &'s Access<'a>,
        waiting: f64,
    },
    /// The chain's value goes through an array.
    Recurrence,
    /// A chain that is a reduction, or else one that can't be split.
    Chain,
    /// `at` is the division that is waited for most. `invariant` counts those by a constant.
    Division {
        at: usize,
        is_on_chain: bool,
        invariant: usize,
    },
    ShortPasses,
    /// The core is busy with instructions that each do little.
    Narrow {
        obstacle: Option<Obstacle>,
    },
    /// The core is busy, with the widest vectors or with work that has none.
    Busy,
}

impl<'s, 'a> Diagnosis<'s, 'a> {
    pub fn of(study: &'s Study<'a>) -> Option<Self> {
        let is_modelled = study.count(|i| {
            matches!(i.operation, Operation::Unknown | Operation::X87 | Operation::Pause)
        }) == 0;
        if !is_modelled {
            return None;
        }
        // Without measurements, nothing tells a busy core from one that waits for memory.
        if study.measured().is_none() {
            return strided(study).or_else(|| division(study)).or_else(|| recurrence(study));
        }
        // A callee can hold any chain, and can change what the caches hold.
        if study.has_calls() {
            return latency(study).or_else(|| division(study)).or_else(|| narrow(study));
        }
        let checks =
            [strided, latency, division, recurrence, short_passes, bandwidth, chain, narrow, busy];
        checks.into_iter().find_map(|check| check(study))
    }

    /// The access that it is about, if it is about one.
    pub fn access(&self) -> Option<&'s Access<'a>> {
        match self {
            Self::Strided { access, .. } | Self::Latency { access, .. } => Some(access),
            _ => None,
        }
    }
}

/// Whether a floor is the loop's limit.
fn explains(study: &Study, floor: f64) -> bool {
    let highest = study.highest_floor();
    // The core's work and the waits for memory overlap only in part.
    let both = study.core_floor() + study.memory_floor();
    match study.cycles() {
        Some(cycles) => both >= EXPLAINING_SHARE * cycles && floor >= 0.6 * highest,
        None => floor >= 0.9 * highest,
    }
}

fn most_waited<'s, 'a>(accesses: impl Iterator<Item = &'s Access<'a>>) -> Option<&'s Access<'a>> {
    accesses.max_by(|a, b| a.waiting.total_cmp(&b.waiting))
}

/// The depth of the nearest loop around an access's own in which it runs along memory.
fn depth_along_memory(access: &Access) -> Option<usize> {
    let is_short = |stride: &i64| (1..CACHE_LINE).contains(&stride.unsigned_abs());
    access.outer_strides.iter().position(is_short).map(|index| index + 1)
}

/// Whether each iteration takes a new cache line, and uses little of it.
pub(crate) fn is_strided(study: &Study, access: &Access) -> bool {
    let Some(stride) = access.stride else {
        // A matrix of pointers to rows, walked down a column.
        return access.pattern == Pattern::Indexed
            && access
                .outer_strides
                .first()
                .is_some_and(|s| s.unsigned_abs() as f64 == access.bytes);
    };
    let alike = study
        .accesses
        .iter()
        .filter(|other| other.stride == access.stride && other.object == access.object);
    let used =
        alike.filter(|other| other.stores == access.stores).map(|other| other.bytes).sum::<f64>()
            / study.per_turn;
    stride.unsigned_abs() >= CACHE_LINE
        && (2.0 * used <= CACHE_LINE as f64 || depth_along_memory(access).is_some())
}

fn strided<'s, 'a>(study: &'s Study<'a>) -> Option<Diagnosis<'s, 'a>> {
    let all = study.accesses.iter().filter(|access| is_strided(study, access));
    let waiting: f64 = all.clone().map(|access| access.waiting).sum();
    let access = most_waited(all.clone())?;
    let reordering = match depth_along_memory(access) {
        None if access.outer_strides.len() + 1
            < study.routine().graph.nest(Some(study.sampled.id)).count() =>
        {
            Reordering::Blocking
        }
        None => Reordering::Layout,
        Some(depth) => {
            let suffers = |other: &&Access| {
                other.outer_strides.get(depth - 1).is_some_and(|s| s.unsigned_abs() >= CACHE_LINE)
            };
            match study.accesses.iter().filter(suffers).count() {
                0 => Reordering::Interchange { depth },
                _ => Reordering::Blocking,
            }
        }
    };
    let is_limit = match reordering {
        _ if study.measured().is_none() => {
            waiting >= MIN_WAITING && access.stride?.unsigned_abs() >= 2 * CACHE_LINE
        }
        // It also stands in the way of vectors, even where the caches cope with it.
        Reordering::Interchange { .. } => !study.is_short(),
        Reordering::Blocking | Reordering::Layout => {
            let misses =
                access.reuse_distance.is_some_and(|distance| study.caches.level_of(distance) != 0);
            match study.cycles() {
                Some(cycles) => {
                    cycles >= 2.0 * study.core_floor() && (misses || waiting >= MIN_WAITING)
                        || misses && explains(study, study.memory_floor())
                }
                None => misses && waiting >= MIN_WAITING,
            }
        }
    };
    is_limit.then_some(Diagnosis::Strided { access, reordering })
}

fn latency<'s, 'a>(study: &'s Study<'a>) -> Option<Diagnosis<'s, 'a>> {
    let is_irregular = |access: &&Access| match access.pattern {
        _ if !study.routine().instructions[access.at].loads() => false,
        Pattern::Chased => true,
        Pattern::Indexed if study.routine().is_cursor(access.at) => false,
        Pattern::Indexed => {
            access.reuse_distance.is_none_or(|distance| study.caches.level_of(distance) != 0)
        }
        _ => false,
    };
    let all = study.accesses.iter().filter(is_irregular);
    let waiting: f64 = all.clone().map(|access| access.waiting).sum();
    let access = most_waited(all)?;
    let is_far = access.reuse_distance.is_some_and(|distance| study.caches.is_far(distance));
    // The streams of a sparse product can take all the time by themselves.
    let floor = study.highest_floor();
    let is_limit = match study.cycles().filter(|_| !study.has_calls()) {
        _ if access.pattern == Pattern::Chased => waiting >= MIN_WAITING,
        Some(cycles) => cycles >= 2.5 * floor && waiting >= MIN_WAITING,
        None => is_far && waiting >= 0.5 && study.memory_floor() < study.core_floor(),
    };
    is_limit.then_some(Diagnosis::Latency { access, waiting })
}

fn division<'s, 'a>(study: &'s Study<'a>) -> Option<Diagnosis<'s, 'a>> {
    /// Divisions have at least this share of the samples of a loop that they hold up.
    const MIN_BLAME: f64 = 0.25;

    let routine = study.routine();
    let divisions =
        study.body.iter().copied().filter(|at| routine.instructions[*at].operation.is_division());
    let at = divisions
        .clone()
        .max_by(|a, b| study.function.blame(*a).total_cmp(&study.function.blame(*b)))?;
    let blame =
        divisions.clone().map(|at| study.function.blame(at)).sum::<f64>() / study.sampled.weight;
    let on_chain = study.chain.instructions(routine).filter(|i| i.operation.is_division());
    let is_on_chain =
        on_chain.map(|i| study.core.latency(i)).sum::<f64>() >= 0.35 * study.core_floor();
    let invariant = divisions.filter(|at| has_invariant_divisor(study, *at)).count();
    // A recurrence that divides by its own value can't do without.
    if is_on_chain && study.chain.is_stored && invariant == 0 {
        return None;
    }
    let is_limit = match study.measured().filter(|_| !study.has_calls()) {
        Some(_) if is_on_chain => explains(study, study.chain.cycles),
        Some(_) => {
            study.throughput.unit == Unit::Divider && explains(study, study.throughput.cycles)
                || blame >= 2.0 * MIN_BLAME && study.memory_floor() < study.core_floor()
        }
        None => blame >= MIN_BLAME,
    };
    is_limit.then_some(Diagnosis::Division { at, is_on_chain, invariant })
}

/// Whether a division's divisor is the same in every iteration.
pub(crate) fn has_invariant_divisor(study: &Study, at: usize) -> bool {
    let routine = study.routine();
    let is_fixed = |at: usize| {
        let is_unchanged = !study.body.iter().any(|store| {
            routine.instructions[*store].stores() && routine.turns_between(*store, at) == Some(0)
        });
        matches!(routine.pattern(at), Some(Pattern::Fixed | Pattern::Local)) && is_unchanged
    };
    let Some(divisor) = routine.instructions[at].divisor else { return false };
    let mut writers =
        study.body.iter().filter(|other| routine.instructions[**other].writes.contains(divisor));
    match divisor {
        Register::MEMORY => is_fixed(at),
        _ => writers.all(|writer| {
            routine.instructions[*writer].operation == Operation::Move && is_fixed(*writer)
        }),
    }
}

/// Whether the chain is long, and does more than count.
fn is_chain_limit(study: &Study) -> bool {
    let is_float = study.has_float_chain();
    let has_arrays = study.accesses.iter().any(|access| access.pattern != Pattern::Fixed);
    (is_float || has_arrays)
        && study.chain_floor() >= CHAIN_MARGIN * study.throughput.cycles
        && explains(study, study.chain_floor())
}

fn recurrence<'s, 'a>(study: &'s Study<'a>) -> Option<Diagnosis<'s, 'a>> {
    let is_long = study.chain.cycles >= 2.0 || study.has_float_chain();
    // However short it is, it rules out vectors, and so holds a loop to the speed of scalar code.
    let is_limit = is_long && study.chain.is_stored && explains(study, study.core_floor());
    is_limit.then_some(Diagnosis::Recurrence)
}

fn short_passes<'s, 'a>(study: &'s Study<'a>) -> Option<Diagnosis<'s, 'a>> {
    /// In a longer turn, the loop's own counting and branching are a small part.
    const LONGEST_TURN: usize = 24;

    let waits_for_memory = study.far_traffic() != 0.0 && explains(study, study.memory_floor());
    let is_limit = study.is_short()
        && study.sampled.is_innermost
        && study.body.len() <= LONGEST_TURN
        && !waits_for_memory;
    is_limit.then_some(Diagnosis::ShortPasses)
}

fn bandwidth<'s, 'a>(study: &'s Study<'a>) -> Option<Diagnosis<'s, 'a>> {
    let floor = study.memory_floor();
    let is_hopeless = gain::of_vectors(study).is_none() || obstacle(study).is_some();
    let is_limit = floor >= 0.7 * study.core_floor() && explains(study, floor) && is_hopeless;
    is_limit.then_some(Diagnosis::Bandwidth)
}

fn chain<'s, 'a>(study: &'s Study<'a>) -> Option<Diagnosis<'s, 'a>> {
    // A compiler won't vectorize a sum by itself, even where its additions aren't the slowest part.
    let blocks_vectors = study.chain.is_reduction
        && study.lanes() == 1
        && obstacle(study).is_none()
        && is_busy(study);
    (is_chain_limit(study) || blocks_vectors).then_some(Diagnosis::Chain)
}

/// What stands in the way of vectorizing a loop as it is.
pub(crate) fn obstacle(study: &Study) -> Option<Obstacle> {
    let moving = || study.accesses.iter().filter(|access| access.pattern != Pattern::Fixed);
    let is_dense = |access: &&Access| {
        access.stride.is_some_and(|stride| {
            stride.unsigned_abs() as f64 <= access.bytes.max(study.element_bytes())
        })
    };
    if study.has_calls() {
        Some(Obstacle::Calls)
    } else if !study.sampled.is_innermost || moving().count() == 0 {
        Some(Obstacle::Shape)
    } else if study.has_conditional_work() {
        Some(Obstacle::Branches)
    } else if !moving().all(|access| is_dense(&access)) {
        Some(Obstacle::Scattered)
    } else if study.routine().may_break(study.sampled.id) {
        Some(Obstacle::EarlyExit)
    } else {
        None
    }
}

/// Whether the core's own work explains the time. A long turn has waits within it that the floor lacks.
fn is_busy(study: &Study) -> bool {
    const LEAST_SHARE: f64 = 0.28;
    /// A straight loop whose data is all in the first cache has nothing else to wait for. What slows it
    /// further is another thread on its core.
    const LEAST_SHARE_IN_CACHE: f64 = 0.16;

    let is_near = |access: &Access| {
        access.pattern == Pattern::Fixed
            || access.demand().is_some_and(|demand| study.caches.level_of(demand.distance) == 0)
    };
    let is_self_contained =
        !study.has_branches && !study.has_calls() && study.accesses.iter().all(is_near);
    let least_share = if is_self_contained { LEAST_SHARE_IN_CACHE } else { LEAST_SHARE };
    let floor = study.core_floor();
    study.cycles().map_or(study.memory_floor() <= floor, |cycles| {
        floor.max(study.memory_floor()) >= least_share * cycles
    })
}

fn narrow<'s, 'a>(study: &'s Study<'a>) -> Option<Diagnosis<'s, 'a>> {
    /// A loop is about floating point if one instruction in this many is arithmetic.
    const INSTRUCTIONS_PER_FLOAT: usize = 8;

    let is_float =
        INSTRUCTIONS_PER_FLOAT * study.count(|i| i.operation.is_float()) >= study.body.len();
    let is_independent = !study.has_float_chain();
    // Vectors lack the wide multiplications that compilers divide integers with.
    let is_simple = study.chain.cycles <= 1.0
        && study.count(|i| {
            matches!(i.operation, Operation::IntegerMultiply | Operation::IntegerDivide)
        }) == 0;
    let obstacle = obstacle(study);
    let is_limit = match obstacle {
        None => gain::of_vectors(study).is_some() && is_independent && (is_float || is_simple),
        Some(_) => is_float && study.lanes() == 1,
    };
    (is_limit && is_busy(study)).then_some(Diagnosis::Narrow { obstacle })
}

fn busy<'s, 'a>(study: &'s Study<'a>) -> Option<Diagnosis<'s, 'a>> {
    let does_work = study.count(|i| i.operation.is_float()) != 0
        || study.accesses.iter().any(|access| access.pattern != Pattern::Fixed);
    // What a gather's indexes are isn't known, so it may be a strided access.
    let has_gather = study.count(|i| i.access.as_ref().is_some_and(|access| access.is_gather)) != 0;
    let is_limit = does_work
        && !has_gather
        && is_busy(study)
        && (study.cycles().is_some() || !study.has_branches);
    is_limit.then_some(Diagnosis::Busy)
}
