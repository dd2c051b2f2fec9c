//! Finds the function and the line of the source that a machine loop stands for.

use palpatine_profile::{Code, Line};

use crate::instructions::Annotated;
use crate::place::Place;

/// An inlined function holds a loop if it has this share of the loop's samples. The rest may be
/// instructions that the compiler has moved there.
const HOLDING_SHARE: f64 = 0.97;
/// Folders of code that the user didn't write: the standard libraries of C++ and Rust.
const SYSTEM_FOLDERS: [&str; 5] =
    ["/usr/include/", "/usr/lib/", "/rustc/", "/include/c++/", "/rustlib/src/"];

/// The innermost function of the user's that holds all of a loop, and the line of it that does
/// the loop's work.
pub(super) fn place_of_loop(code: &Code, function: &Annotated, body: &[usize]) -> Place {
    // Each sampled instruction's calls from the outermost in, with its weight.
    let calls_of = |at: &usize| {
        let instruction = &function.instructions[*at];
        let calls: Vec<Line> = code.lines[instruction.frame?].iter().rev().copied().collect();
        Some((calls, instruction.weight()))
    };
    let samples: Vec<(Vec<Line>, f64)> = body.iter().filter_map(calls_of).collect();
    let whole: f64 = samples.iter().map(|(_, weight)| weight).sum();
    let at_depth = |depth: usize| {
        samples.iter().filter_map(move |(calls, weight)| Some((*calls.get(depth)?, *weight)))
    };
    let holder_at = |depth: usize| {
        let (holder, weight) =
            heaviest(at_depth(depth).map(|(line, weight)| (line.function, weight)))?;
        let lines = at_depth(depth).filter(|(line, _)| line.function == holder);
        (weight >= HOLDING_SHARE * whole).then(|| (depth, lines.collect::<Vec<_>>()))
    };
    let is_users = |line: &Line| {
        !code
            .source_path(line.source)
            .is_some_and(|path| SYSTEM_FOLDERS.iter().any(|f| path.contains(f)))
    };
    let holders: Vec<_> = (0..).map_while(holder_at).collect();
    let chosen = holders.iter().rfind(|(_, lines)| lines.iter().all(|(line, _)| is_users(line)));
    let lines = chosen.or(holders.first()).map_or(&[][..], |(_, lines)| lines);

    // Samples land on the counter's line too, though it does no work.
    let does_work = |line: &Line| {
        body.iter().any(|at| {
            let own = &function.instructions[*at];
            let decoded = &function.routine.instructions[*at];
            (own.source, own.line) == (line.source, line.number)
                && (decoded.operation.is_float() || own.access.is_some())
        })
    };
    let known = lines.iter().copied().filter(|(line, _)| line.number != 0);
    let line = heaviest(known.clone().filter(|(line, _)| does_work(line)))
        .or_else(|| heaviest(known))
        .or_else(|| lines.first().copied())
        .map_or(Line { function: function.function, source: None, number: 0 }, |(line, _)| line);
    Place {
        address: body.first().map(|at| function.instructions[*at].address),
        ..Place::at_line(code, line)
    }
}

/// The key with the largest sum of weights, and that sum.
fn heaviest<K: PartialEq>(entries: impl Iterator<Item = (K, f64)>) -> Option<(K, f64)> {
    let mut sums: Vec<(K, f64)> = Vec::new();
    for (key, weight) in entries {
        match sums.iter_mut().find(|(known, _)| *known == key) {
            Some((_, sum)) => *sum += weight,
            None => sums.push((key, weight)),
        }
    }
    sums.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))
}
