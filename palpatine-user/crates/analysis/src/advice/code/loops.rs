//! The checks that look at one hot loop.

use palpatine_profile::units::{grouped, percent};

use super::listing::{Blame, Listing};
use crate::advice::finding::{Finding, Kind};
use crate::instructions::{Class, Loop, Stride, StridedAccess};

/// Only the first check that finds something counts for a loop. One that waits for memory would
/// gain nothing from vectors.
const CHECKS: &[fn(&Listing, &Loop) -> Option<Finding>] = &[strided_access, scalar_arithmetic];

/// From this many bytes on, each iteration takes a new cache line and skips the next.
const LARGE_STRIDE: u64 = 128;
/// A large stride is also this many times the bytes that an iteration uses.
const STRIDE_PER_USED_BYTE: u64 = 4;
/// An access of more bytes than this is a wide vector, which uses much of its cache line.
const NARROW_ACCESS: u32 = 16;
/// The wait for a load shows on this many instructions after it, where its value is used.
const WAIT_WINDOW: usize = 3;
/// Large strides are a finding if this share of the loop's samples waits for them.
const MIN_WAITING: f64 = 0.3;
/// A loop is about floating point if one instruction in this many is scalar arithmetic.
const INSTRUCTIONS_PER_SCALAR: usize = 5;

/// One finding of each kind, for all of a function's loops together: a compiler may have made
/// several loops of one. The hottest loop gives the evidence.
pub(super) fn findings(listing: &Listing) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    for hot_loop in &listing.function.loops {
        let Some(found) = CHECKS.iter().find_map(|check| check(listing, hot_loop)) else {
            continue;
        };
        match findings.iter_mut().find(|earlier| earlier.kind == found.kind) {
            Some(earlier) => earlier.share += found.share,
            None => findings.push(found),
        }
    }
    findings
}

/// The code shows the stride, and the samples show whether it hurts.
fn strided_access(listing: &Listing, hot_loop: &Loop) -> Option<Finding> {
    let function = listing.function;
    let mut strided = hot_loop.accesses.clone();
    strided.retain(|access| access.bytes <= NARROW_ACCESS && is_large(access.stride, hot_loop));
    let worst =
        strided.iter().max_by(|a, b| function.blame(a.at).total_cmp(&function.blame(b.at)))?;

    let waiting = weight_just_after(listing, hot_loop, &strided);
    // Several loads that fill one vector wait for each other, wherever the samples land.
    let is_gather = worst.stride != Stride::Indirect
        && strided.len() >= 2
        && count(listing, hot_loop, Class::PackedFloat) != 0;
    if !is_gather && waiting < MIN_WAITING * hot_loop.weight {
        return None;
    }

    let step = match worst.stride {
        Stride::Bytes(bytes) => format!("moves by {} bytes", grouped(bytes.unsigned_abs())),
        Stride::Indirect => "follows a new pointer, such as a row's,".into(),
        _ => "moves by a distance held in a register, such as a row's length,".into(),
    };
    Some(Finding {
        kind: Kind::StridedAccess,
        title: "A hot loop walks through memory with a large stride",
        evidence: format!(
            "{} {step} in each turn, and {} of the loop's samples come just after it",
            listing.quoted(worst.at),
            percent(waiting / hot_loop.weight)
        ),
        place: Some(listing.place(worst.at)),
        remedy: "interchange the loops so that the innermost one runs along memory, or block them \
                 to fit the cache; keep a matrix in one flat array",
        share: listing.run.share(hot_loop.weight),
        // A cache line of 64 bytes holds 16 floats, and the loop may use just one of them.
        max_factor: 16.0,
    })
}

/// Whether a stride in this loop is likely to waste most of each cache line.
fn is_large(stride: Stride, hot_loop: &Loop) -> bool {
    match stride {
        // An unrolled loop takes long steps, but uses all that lies between.
        Stride::Bytes(bytes) => {
            let alike = hot_loop.accesses.iter().filter(|access| access.stride == stride);
            let used: u32 = alike.map(|access| access.bytes).sum();
            bytes.unsigned_abs() >= LARGE_STRIDE.max(STRIDE_PER_USED_BYTE * u64::from(used))
        }
        // A lone loop that takes its strides as arguments, as in BLAS, mostly gets 1. Inside
        // another loop, or beside an access with a fixed stride, it likely walks down a column.
        Stride::Variable => {
            let has_fixed_stride = |access: &StridedAccess| matches!(access.stride, Stride::Bytes(bytes) if bytes != 0);
            hot_loop.is_nested || hot_loop.accesses.iter().any(has_fixed_stride)
        }
        Stride::Indirect => true,
        Stride::Unknown => false,
    }
}

/// The weight of the instructions that closely follow one of `accesses`, also round the loop's end.
fn weight_just_after(listing: &Listing, hot_loop: &Loop, accesses: &[StridedAccess]) -> f64 {
    let length = hot_loop.body.len();
    let follows_access = |at: &usize| {
        let mut distances = accesses.iter().map(|access| (at + length - access.at) % length);
        distances.any(|distance| (1..=WAIT_WINDOW).contains(&distance))
    };
    let waiting = hot_loop.body.clone().filter(follows_access);
    waiting.map(|at| listing.function.instructions[at].weight()).sum()
}

/// A loop of scalar arithmetic can be vectorized if it walks through an array. If it doesn't, each
/// iteration can only be working on the result of the last.
fn scalar_arithmetic(listing: &Listing, hot_loop: &Loop) -> Option<Finding> {
    let Blame { worst, .. } = listing.blame(Class::ScalarFloat, hot_loop.body.clone())?;
    let scalar = count(listing, hot_loop, Class::ScalarFloat);
    let packed = count(listing, hot_loop, Class::PackedFloat);
    let length = hot_loop.body.len();
    let is_mostly_scalar = 2 * packed <= scalar && INSTRUCTIONS_PER_SCALAR * scalar >= length;
    if !is_mostly_scalar || count(listing, hot_loop, Class::Call) != 0 {
        return None;
    }

    let mnemonic = listing.function.instructions[worst].text.split(' ').next()?;
    let vectorize = Finding {
        kind: Kind::ScalarFloatingPoint,
        title: "A hot loop computes one floating-point value at a time",
        evidence: format!(
            "{scalar} of its {length} instructions are scalar arithmetic, such as {}, and {packed} \
             are packed",
            listing.quoted(worst)
        ),
        place: Some(listing.place(worst)),
        remedy: "vectorize it, with FMA: -O3 -march=native, and `restrict` or `#pragma omp simd` \
                 (with `reduction` for a sum); then parallelize",
        share: listing.run.share(hot_loop.weight),
        // A 512-bit vector holds 16 values of single precision, or 8 of double.
        max_factor: if mnemonic.ends_with("ss") { 16.0 } else { 8.0 },
    };
    if hot_loop.accesses.iter().any(|access| access.stride != Stride::INVARIANT) {
        return Some(vectorize);
    }
    Some(Finding {
        kind: Kind::DependencyChain,
        title: "A hot loop reads no array, so each turn waits for the last one's result",
        remedy: "split the dependency chain: unroll with several accumulators, or run independent \
                 problems side by side and vectorize across them",
        ..vectorize
    })
}

/// How many of a loop's instructions are of one class.
fn count(listing: &Listing, hot_loop: &Loop, class: Class) -> usize {
    let body = &listing.function.instructions[hot_loop.body.clone()];
    body.iter().filter(|instruction| instruction.class == class).count()
}
