//! The checks that look at a hot function as a whole.

use palpatine_profile::units::percent;

use super::listing::{Blame, Listing};
use crate::advice::finding::{Finding, Gain, Kind, UNBOUNDED};
use crate::advice::spinning::is_known_to_spin;
use crate::instructions::{Class, Instruction};
use crate::loops::Study;
use crate::names::starts_with_any;

/// Every check that finds something counts, so a function can have several findings.
const CHECKS: &[fn(&Listing) -> Option<Finding>] = &[unoptimized, x87, spinning, small];

/// A class of instructions is a finding if it is to blame for this share of its function's time.
const DOMINANT_SHARE: f64 = 0.25;

/// The findings of all [`CHECKS`], in their order.
pub(super) fn findings(listing: &Listing) -> Vec<Finding> {
    CHECKS.iter().filter_map(|check| check(listing)).collect()
}

/// Optimized code spills variables too, but only once it has run out of registers, and it doesn't
/// load each one for each use.
fn unoptimized(listing: &Listing) -> Option<Finding> {
    /// In unoptimized code, at least one instruction in this many loads or stores a local variable.
    const INSTRUCTIONS_PER_LOCAL: usize = 5;
    /// Callee-saved registers, which hardly any code but optimized code has a use for.
    const SAVED_REGISTERS: [&str; 3] = ["%r12", "%r13", "x20"];

    let instructions = &listing.function.instructions;
    let locals = instructions.iter().filter(|instruction| uses_local(instruction)).count();
    let uses_saved_registers =
        instructions.iter().any(|i| SAVED_REGISTERS.iter().any(|name| i.text.contains(name)));
    if listing.function.loops.is_empty()
        || uses_saved_registers
        || INSTRUCTIONS_PER_LOCAL * locals < instructions.len()
    {
        return None;
    }
    let (hottest, _) = instructions
        .iter()
        .enumerate()
        .max_by(|(_, a), (_, b)| a.weight().total_cmp(&b.weight()))?;
    Some(Finding {
        kind: Kind::Unoptimized,
        title: "Hot code was built without optimization",
        evidence: format!(
            "{locals} of its {} instructions load or store a local variable",
            instructions.len()
        ),
        place: Some(listing.place(hottest)),
        remedy: "build it with -O2 or -O3, keep -g, and record again".into(),
        share: listing.share(),
        gain: Gain::AtMost(20.0),
    })
}

/// Local variables lie below the frame pointer on x86-64, and above the stack pointer on arm64.
fn uses_local(instruction: &Instruction) -> bool {
    let text = &instruction.text;
    text.contains("(%rbp)") && text.contains('-') || text.contains("[sp, #")
}

/// By default, compilers for x86-64 use the x87 unit only for `long double`.
fn x87(listing: &Listing) -> Option<Finding> {
    let Blame { weight, worst } = listing.dominant(Class::X87, DOMINANT_SHARE)?;
    Some(Finding {
        kind: Kind::X87,
        title: "Hot code uses the x87 unit, which has no vectors",
        evidence: format!(
            "{} of all samples are on x87 instructions such as {}",
            percent(listing.run.share(weight)),
            listing.function.quoted(worst)
        ),
        place: Some(listing.place(worst)),
        remedy: "drop `long double`; for an exact sum, use Kahan's or a pairwise one in `double`"
            .into(),
        share: listing.share(),
        gain: Gain::AtMost(16.0),
    })
}

/// A division or a square root takes several times as long as any other arithmetic. Those in the
/// loops of `studies` have been looked at with their loops.
pub(super) fn divisions(listing: &Listing, studies: &[Study]) -> Option<Finding> {
    let function = listing.function;
    let is_unstudied = |at: &usize| {
        studies.iter().all(|study| function.routine.graph.loop_of(*at) != Some(study.sampled.id))
    };
    let Blame { weight, worst } =
        listing.blame(Class::Division, (0..function.instructions.len()).filter(is_unstudied))?;
    if weight < DOMINANT_SHARE * function.weight() {
        return None;
    }
    let waiting = listing.run.share(weight);
    Some(Finding {
        kind: Kind::Division,
        title: "Divisions or square roots hold the core up",
        evidence: format!(
            "{} of all samples wait for them, most for {}",
            percent(waiting),
            listing.function.quoted(worst)
        ),
        place: Some(listing.place(worst)),
        remedy: "hoist invariant ones out of the loop and multiply by the reciprocal; split long \
                 dependency chains, or unroll"
            .into(),
        share: waiting,
        gain: Gain::AtMost(UNBOUNDED),
    })
}

/// Finds a spin loop by its `pause` or `yield`, whatever its function is called.
pub(super) fn spinning(listing: &Listing) -> Option<Finding> {
    const MIN_PAUSE_SHARE: f64 = 0.3;

    // The check of overheads reports a well-known function, and names its caller as well.
    if is_known_to_spin(&listing.run.profile.code, listing.function.function) {
        return None;
    }
    let Blame { worst, .. } = listing.dominant(Class::Spin, MIN_PAUSE_SHARE)?;
    let share = listing.share();
    let evidence = format!(
        "{} of all samples are in a loop around {}",
        percent(share),
        listing.function.quoted(worst)
    );
    Some(Finding::spinning(evidence, Some(listing.place(worst)), share))
}

/// A few instructions without a loop can be hot only by being called very often.
fn small(listing: &Listing) -> Option<Finding> {
    /// A function of at most this many instructions is mostly call and return.
    const MAX_INSTRUCTIONS: usize = 16;
    const MIN_SHARE: f64 = 0.1;

    let instructions = &listing.function.instructions;
    let share = listing.share();
    let is_small = instructions.len() <= MAX_INSTRUCTIONS && listing.function.loops.is_empty();
    // Inlining would do nothing for a wrapper of a system call.
    let enters_kernel = instructions.iter().any(|i| starts_with_any(&i.text, &["syscall", "svc"]));
    (is_small && !enters_kernel && share >= MIN_SHARE).then(|| Finding {
        kind: Kind::SmallFunction,
        title: "A small function is called very often",
        evidence: format!(
            "it has {} instructions and no loop, yet {} of all samples",
            instructions.len(),
            percent(share)
        ),
        place: Some(listing.place(0)),
        remedy: "let it be inlined (define it in the header, or use LTO), or batch the work of \
                 many calls into one"
            .into(),
        share,
        gain: Gain::AtMost(UNBOUNDED),
    })
}
