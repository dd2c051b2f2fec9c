//! Recognises the time of Fortran's `read` and `write` statements.
//!
//! Distributions strip the runtime, and its entry points jump to functions without names. So most
//! stacks of a statement show nothing of what it is. The few that do speak for all of its line.

use palpatine_profile::{Code, FrameId, FunctionId, IdVec, Line, StackId};
use rustc_hash::FxHashMap;

use crate::services::{Direction, Service};

/// What is known of one statement.
#[derive(Clone, Copy)]
pub(crate) struct Statement {
    pub direction: Direction,
    /// Whether it was seen to convert between numbers and text. The runtime converts integers
    /// itself, so a statement may be formatted without this.
    pub is_formatted: bool,
}

impl Statement {
    /// What a call of a function with this service shows of the statement that it is in.
    fn shown_by(service: Service) -> Option<Self> {
        match service {
            Service::Text(direction) => Some(Self { direction, is_formatted: true }),
            Service::FortranTransfer(direction) => Some(Self { direction, is_formatted: false }),
            _ => None,
        }
    }

    /// Any sign of output decides: a `write` parses the exponent that it has just printed, but a
    /// `read` prints nothing.
    fn learn(&mut self, seen: Self) {
        self.is_formatted |= seen.is_formatted;
        if seen.direction == Direction::Output {
            self.direction = Direction::Output;
        }
    }
}

/// A statement's line, or without debug information, one of its calls.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Site {
    Line(Line),
    Call(FrameId),
}

/// Whether a function is known to be a part of a transfer, or is nameless and may be one.
pub(crate) fn may_transfer(code: &Code, function: FunctionId, service: Option<Service>) -> bool {
    matches!(service, Some(Service::FortranTransfer(_)))
        || code.functions[function].symbol.is_empty()
            && code.library_of(function).starts_with("libgfortran")
}

/// The statements of a profile that transfer data.
pub(crate) struct Statements<'a> {
    code: &'a Code,
    /// For each function, whether it [`may_transfer`].
    may_transfer: IdVec<FunctionId, bool>,
    by_site: FxHashMap<Site, Statement>,
}

impl<'a> Statements<'a> {
    /// Learns from these stacks. `services` has the service of each function.
    pub fn new(
        code: &'a Code,
        services: &IdVec<FunctionId, Option<Service>>,
        stacks: impl Iterator<Item = StackId>,
    ) -> Self {
        let may_transfer =
            services.enumerate().map(|(id, service)| may_transfer(code, id, *service));
        let mut statements =
            Self { code, may_transfer: may_transfer.collect(), by_site: FxHashMap::default() };
        if !statements.may_transfer.contains(&true) {
            return statements;
        }
        for stack in stacks {
            let Some((entry, site)) = statements.entry(stack) else { continue };
            for call in code.calls(stack).take(entry + 1) {
                if let Some(seen) = services[call.function].and_then(Statement::shown_by) {
                    statements.by_site.entry(site).or_insert(seen).learn(seen);
                }
            }
        }
        statements
    }

    /// The statement that a stack is in, with the index among its calls of the one into the runtime.
    pub fn of(&self, stack: StackId) -> Option<(usize, Statement)> {
        if self.by_site.is_empty() {
            return None;
        }
        let (entry, site) = self.entry(stack)?;
        Some((entry, *self.by_site.get(&site)?))
    }

    /// The outermost call that may be a transfer, and the place that made it.
    fn entry(&self, stack: StackId) -> Option<(usize, Site)> {
        let code = self.code;
        let calls: Vec<(FrameId, &Line)> = code
            .stack(stack)
            .flat_map(|frame| code.lines[frame].iter().map(move |line| (frame, line)))
            .collect();
        let entry = calls.iter().rposition(|(_, line)| self.may_transfer[line.function])?;
        let (frame, caller) = *calls.get(entry + 1)?;
        Some((entry, if caller.number == 0 { Site::Call(frame) } else { Site::Line(*caller) }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_that_also_parses_is_output_whichever_is_seen_first() {
        let shown = |name| Service::of_library(name, "").and_then(Statement::shown_by).unwrap();
        for [first, second] in [["snprintf", "strtol"], ["strtol", "snprintf"]] {
            let mut statement = shown(first);
            statement.learn(shown(second));
            assert_eq!(statement.direction, Direction::Output);
        }
    }
}
