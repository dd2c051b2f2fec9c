//! Time in which CPython runs a program's instructions one by one.

use palpatine_profile::units::percent;
use palpatine_profile::{Binary, Code, FunctionId, Language, Line};
use rustc_hash::FxHashMap;

use super::finding::{Finding, Gain, Kind, UNBOUNDED};
use super::overheads::heaviest;
use super::run::Run;
use crate::own::Ownership;
use crate::place::Place;
use crate::table::{StackCost, by_stack, first_event_samples};

/// The interpreter's time is reported from this share of the run on.
const MIN_SHARE: f64 = 0.1;
/// The interpreter's helpers, such as that for adding two numbers, count for a function if its loop
/// itself has this part of their time together. Otherwise they are a built-in at work, such as a sort.
const MIN_LOOP_SHARE: f64 = 0.1;
/// The loop's own function. Where Python's frames are known, they stand in its place.
const LOOP: &str = "_PyEval_EvalFrameDefault";

/// The interpreter's time below one of the user's functions.
#[derive(Default)]
struct Tally {
    in_loop: f64,
    all: f64,
    lines: FxHashMap<Option<Line>, f64>,
}

fn is_cpython(binary: &Binary) -> bool {
    binary.runtime_of() == Some(Language::Python)
}

/// At most one finding, at the line that has the most.
pub(super) fn findings(run: &Run) -> Vec<Finding> {
    let code = &run.profile.code;
    if !code.binaries.iter().any(is_cpython) {
        return Vec::new();
    }
    let own_lines = Ownership::new(code).innermost(code);
    let mut tallies: FxHashMap<Option<FunctionId>, Tally> = FxHashMap::default();
    for StackCost { stack, cost, .. } in by_stack(first_event_samples(run.profile)) {
        let is_loop = |line: &Line| {
            code.language_of(line.function) == Some(Language::Python)
                || code.names[line.function] == LOOP
        };
        let in_python = |line: &Line| code.binary_of(line.function).is_some_and(is_cpython);
        let Some(helpers) = code.calls(stack).position(is_loop) else { continue };
        if code.calls(stack).take(helpers).all(in_python)
            && !code.calls(stack).any(|line| is_setup(code, line))
        {
            let line = own_lines[stack];
            let weight = cost.weight as f64;
            let tally = tallies.entry(line.map(|line| line.function)).or_default();
            tally.all += weight;
            tally.in_loop += if helpers == 0 { weight } else { 0.0 };
            *tally.lines.entry(line).or_default() += weight;
        }
    }
    tallies.retain(|_, tally| tally.in_loop >= MIN_LOOP_SHARE * tally.all);
    let share = run.share(tallies.values().map(|tally| tally.all).sum());
    if share < MIN_SHARE {
        return Vec::new();
    }

    let by_function =
        tallies.iter().filter_map(|(function, tally)| Some(((*function)?, tally.all))).collect();
    let worst =
        heaviest(&by_function, |function| function).map(|function| &tallies[&Some(function)]);
    let line = worst.and_then(|tally| heaviest(&tally.lines, |line| line.map(|line| line.number))?);
    let place = line.map(|line| Place::at_line(code, line));
    let mut evidence =
        format!("{} of all samples are in the interpreter's loop and its helpers", percent(share));
    if let Some((tally, place)) = worst.zip(place.as_ref()) {
        evidence +=
            &format!(", {} in or below `{}`", percent(run.share(tally.all)), place.function);
    }
    vec![Finding {
        kind: Kind::Interpreter,
        title: "Python's interpreter takes much of the time",
        evidence,
        place,
        remedy:
            "work on whole arrays or columns (NumPy, pandas without `apply`), or compile the loop \
                 (Numba, Cython)"
                .into(),
        share,
        gain: Gain::AtMost(UNBOUNDED),
    }]
}

/// Importing and compiling are done once, and no rewriting of a loop would speed them up.
fn is_setup(code: &Code, line: &Line) -> bool {
    let path = code.source_path(line.source).unwrap_or_default();
    path.starts_with("<frozen importlib") || path.contains("/numba/core/")
}
