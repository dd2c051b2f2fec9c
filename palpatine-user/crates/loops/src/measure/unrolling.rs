//! How many of the source's iterations one turn of a machine loop does.
//!
//! An unrolled loop has several copies of each access, evenly spaced within its stride, and a
//! vectorized one has several lanes in each. The fields of a struct look like copies too, but they
//! come from different places in the source. In vectors they can't be told from iterations, so there
//! the way in which the loop's bound was rounded decides, if the bound isn't a constant.

use crate::flow::LoopId;
use crate::instruction::{Instruction, Operation, Register};
use crate::origins::Granularity;
use crate::routine::{Pattern, Routine};

/// An access that moves by a constant stride, as one snapshot has it.
#[derive(Clone, Copy)]
pub struct Moving {
    pub at: usize,
    pub address: u64,
    /// In a turn of the machine code. It isn't 0.
    pub stride: i64,
}

/// `None` if nothing tells, as with vectors that are only copied, or only gathered.
///
/// `position` gives an instruction's place in the source.
pub fn iterations_per_turn(
    routine: &Routine,
    id: LoopId,
    moving: &[Moving],
    position: &mut dyn FnMut(usize) -> Option<u64>,
) -> Option<u32> {
    let body: Vec<usize> = routine.graph.own_instructions(id).collect();
    let is_scalar = body.iter().all(|at| routine.instructions[*at].lanes == 1);
    match routine.granularity(id) {
        Granularity::Exact if !is_scalar => return Some(1),
        Granularity::Rounded(multiple)
            if !is_scalar
                && moving.iter().all(|access| access.stride % i64::from(multiple) == 0) =>
        {
            return Some(multiple);
        }
        _ => {}
    }
    if is_scalar {
        return if moving.is_empty() {
            Some(without_arrays(routine, id, &body))
        } else {
            from_arrays(routine, &body, moving, position)
        };
    }
    // Integers that are widened and packed again leave too few clues.
    let mut sizes = body
        .iter()
        .map(|at| &routine.instructions[*at])
        .filter(|i| i.operation == Operation::VectorInteger);
    if sizes.any(|instruction| instruction.element_bytes == 2)
        && moving.iter().any(|a| a.stride != moving[0].stride)
    {
        return None;
    }
    // Beside a scatter, whole vectors may be loaded for only some of their lanes.
    if body
        .iter()
        .filter_map(|at| routine.instructions[*at].access.as_ref())
        .any(|a| a.is_gather && a.stores)
    {
        return None;
    }
    // Compilers join a power of two of iterations. Any other factor is the fields of a struct.
    from_arrays(routine, &body, moving, position).map(|factor| 1 << factor.trailing_zeros())
}

/// The iterations that a loop's accesses stand for.
fn from_arrays(
    routine: &Routine,
    body: &[usize],
    moving: &[Moving],
    position: &mut dyn FnMut(usize) -> Option<u64>,
) -> Option<u32> {
    // Copies can share a load, but each has its own store.
    let has_stores = moving.iter().any(|access| routine.instructions[access.at].stores());
    let mut accesses: Vec<Moving> = moving.to_vec();
    accesses.retain(|access| !has_stores || routine.instructions[access.at].stores());
    accesses.sort_by_key(|access| (access.stride, access.address));

    let is_same_array = |a: &Moving, b: &Moving| {
        a.stride == b.stride && b.address - a.address < a.stride.unsigned_abs()
    };
    let factors =
        accesses.chunk_by(is_same_array).map(|array| factor_of(routine, body, array, position));
    let mut factor = factors.flatten().reduce(gcd)?;
    // A short inner loop that was unrolled whole leaves copies too. But then some other array moves
    // by fewer values, as no array can in a loop that was itself unrolled.
    for access in moving {
        let bytes = routine.instructions[access.at].access.as_ref()?.bytes;
        let element = element_bytes(routine, body, access.at)
            .unwrap_or(if bytes <= 8 { bytes } else { 1 })
            .min(bytes);
        let values = access.stride.unsigned_abs() / u64::from(element.max(1));
        factor = gcd(factor, (values % u64::from(factor)) as u32);
    }
    // Each copy has all of the arithmetic, unless the compiler has shared some between them.
    let flops: u32 = body.iter().map(|at| routine.instructions[*at].flops()).sum();
    Some(if flops != 0 && flops < factor { gcd(flops, factor) } else { factor })
}

/// The iterations that the accesses to one array stand for.
fn factor_of(
    routine: &Routine,
    body: &[usize],
    array: &[Moving],
    position: &mut dyn FnMut(usize) -> Option<u64>,
) -> Option<u32> {
    let first = array[0];
    let stride = first.stride.unsigned_abs();
    let mut offsets: Vec<u64> =
        array.iter().map(|access| (access.address - first.address) % stride).collect();
    offsets.sort_unstable();
    offsets.dedup();
    let repeats = |copies: &u64| {
        stride.is_multiple_of(*copies)
            && offsets.iter().all(|offset| offsets.contains(&((offset + stride / copies) % stride)))
    };
    let mut copies = (1..=offsets.len() as u64).rev().find(repeats).unwrap_or(1) as u32;

    let bytes = routine.instructions[first.at].access.as_ref()?.bytes;
    let element = element_bytes(routine, body, first.at);
    if bytes <= 8 && element.is_none_or(|element| element >= bytes) {
        if copies > 1 {
            let positions: Option<Vec<u64>> =
                array.iter().map(|access| position(access.at)).collect();
            let most_alike = positions.and_then(|all| {
                all.iter().map(|one| all.iter().filter(|other| *other == one).count() as u32).max()
            });
            if most_alike == Some(1) {
                copies = 1;
            }
        }
        return Some(copies);
    }
    // Vectors that leave gaps have their lanes across the loop, and not along it.
    if u64::from(bytes) * (offsets.len() as u64) < stride {
        return Some(copies);
    }
    u32::try_from(stride / u64::from(element?)).ok().filter(|factor| *factor != 0)
}

/// The size of the values in an access, from the nearest instruction that computes with them.
fn element_bytes(routine: &Routine, body: &[usize], at: usize) -> Option<u32> {
    let own = &routine.instructions[at];
    let stated =
        |instruction: &Instruction| Some(instruction.element_bytes).filter(|bytes| *bytes != 0);
    let mut vector =
        own.reads.iter().chain(own.writes.iter()).find(|register| register.is_vector())?;
    if let Some(bytes) = stated(own) {
        return Some(bytes);
    }
    let position = body.iter().position(|other| *other == at)?;
    let instructions = |range: &[usize]| -> Vec<&Instruction> {
        range.iter().map(|at| &routine.instructions[*at]).collect()
    };
    let is_vector = |register: &Register| register.is_vector();
    if own.stores() {
        for earlier in instructions(&body[..position]).into_iter().rev() {
            if earlier.writes.contains(vector) {
                match (stated(earlier), earlier.reads.iter().find(is_vector)) {
                    (Some(bytes), _) => return Some(bytes),
                    (None, Some(source)) => vector = source,
                    (None, None) => break,
                }
            }
        }
    } else {
        for later in instructions(&body[position + 1..]) {
            if later.reads.contains(vector) {
                let gather = later.access.as_ref().filter(|access| access.is_gather);
                match gather.map(|access| access.index_bytes).or(stated(later)) {
                    Some(bytes) => return Some(bytes),
                    None => vector = later.writes.iter().find(is_vector).unwrap_or(vector),
                }
            }
        }
    }
    // A copy goes with the rest of its loop, if that has one size only.
    let mut sizes = instructions(body).into_iter().filter_map(stated);
    sizes.next().filter(|first| sizes.all(|other| other == *first))
}

/// Without an array, a loop is unrolled if its counter takes steps of as many as its work has copies.
fn without_arrays(routine: &Routine, id: LoopId, body: &[usize]) -> u32 {
    let steps = routine.facts[id]
        .exits
        .iter()
        .filter_map(|exit| routine.values.arena.constant(exit.difference.step));
    let step =
        steps.filter_map(|step| u32::try_from(step.unsigned_abs()).ok()).reduce(gcd).unwrap_or(1);
    let flops: u32 = body.iter().map(|at| routine.instructions[*at].flops()).sum();
    let is_irregular =
        |at: &&usize| matches!(routine.pattern(**at), Some(Pattern::Indexed | Pattern::Chased));
    match gcd(flops, body.iter().filter(is_irregular).count() as u32) {
        0 => 1,
        copies => gcd(step, copies),
    }
}

fn gcd(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { gcd(b, a % b) }
}
