//! The dependencies that one turn of a loop carries to the next, through registers or memory.
//!
//! The loop is run for some turns on a core without limits, where each instruction starts as soon
//! as its inputs are ready. Whatever then still takes longer from turn to turn is a chain.

use crate::flow::LoopId;
use crate::instruction::{Instruction, Operation, Register};
use crate::model::{Core, LOAD_LATENCY, WIDE_CORE};
use crate::routine::{Pattern, Routine};

/// How many turns are run. The first half lets a slow chain overtake whatever only feeds it.
const TURNS: usize = 48;

/// The longest cycle of dependencies in a loop.
#[derive(Clone, Debug, Default)]
pub struct Chain {
    /// What it takes in each turn.
    pub cycles: f64,
    /// Its instructions, by their indexes in the function.
    pub members: Vec<usize>,
    /// Whether it only sums, multiplies or takes an extreme. Its terms could then be regrouped.
    pub is_reduction: bool,
    /// Whether each turn's value goes into an array, from which it may be loaded again.
    pub is_stored: bool,
}

/// One run of one instruction.
#[derive(Clone, Copy, Default)]
struct Step {
    /// The cycle in which its result is ready.
    end: f64,
    /// The step that it waited for longest.
    cause: Option<usize>,
    /// The register that the cause's result came in, or `None` if it came through memory.
    input: Option<Register>,
}

/// A store whose value a load takes.
#[derive(Clone, Copy)]
struct Feed {
    /// Its position in the body.
    store: usize,
    turns: usize,
}

impl Chain {
    /// The longest chain through `body`: the instructions that run in a turn, in their order.
    pub fn longest(routine: &Routine, body: &[usize], core: &Core) -> Self {
        if body.is_empty() {
            return Self::default();
        }
        let steps = run(routine, body, core);
        let in_turn = |turn: usize, position: usize| turn * body.len() + position;
        let growth = |position: &usize| {
            steps[in_turn(TURNS - 1, *position)].end - steps[in_turn(TURNS / 2 - 1, *position)].end
        };
        let slowest = (0..body.len()).max_by(|a, b| growth(a).total_cmp(&growth(b))).unwrap_or(0);

        // The last turns may hold instructions that only use the chain's results.
        let middle = in_turn(TURNS / 2, 0)..in_turn(TURNS - 8, 0);
        let path =
            std::iter::successors(Some(in_turn(TURNS - 1, slowest)), |step| steps[*step].cause);
        let mut links: Vec<(usize, Option<Register>)> = path
            .filter(|step| middle.contains(step))
            .map(|step| (body[step % body.len()], steps[step].input))
            .collect();
        links.sort_by_key(|(at, _)| *at);
        links.dedup();
        let members: Vec<usize> = links.iter().map(|(at, _)| *at).collect();

        let is_stored = (0..body.len()).any(|position| {
            let at = body[position];
            routine.instructions[at].stores()
                && routine.pattern(at) == Some(Pattern::Constant)
                && comes_straight_from(
                    &members,
                    in_turn(TURNS - 1, position),
                    &steps,
                    routine,
                    body,
                )
        });
        Self {
            cycles: growth(&slowest) / (TURNS / 2) as f64,
            is_reduction: !is_stored
                && is_reduction(routine, &links)
                && is_used_once(routine, body, &members),
            members,
            is_stored,
        }
    }

    pub fn instructions<'a>(
        &'a self,
        routine: &'a Routine,
    ) -> impl Iterator<Item = &'a Instruction> {
        self.members.iter().map(|at| &routine.instructions[*at])
    }
}

/// The floor of a turn on a wide core. Of its chain only the floating point counts, since some cores
/// pass integers through memory in no time.
pub(crate) fn fewest_cycles(routine: &Routine, id: LoopId) -> f64 {
    let core = WIDE_CORE;
    let always_runs = |at: &usize| routine.graph.always_runs_instruction(id, *at);
    let body: Vec<usize> = routine.graph.own_instructions(id).filter(always_runs).collect();
    let chain = Chain::longest(routine, &body, &core);
    let arithmetic =
        chain.instructions(routine).filter(|i| i.operation.is_float()).map(|i| core.latency(i));
    let throughput = core.throughput(body.iter().map(|at| &routine.instructions[*at]));
    arithmetic.sum::<f64>().min(chain.cycles).max(throughput.cycles)
}

/// Whether a store is one of `members`, or stores a member's result with at most copies between.
fn comes_straight_from(
    members: &[usize],
    store: usize,
    steps: &[Step],
    routine: &Routine,
    body: &[usize],
) -> bool {
    let mut step = store;
    loop {
        let at = body[step % body.len()];
        let instruction = &routine.instructions[at];
        if members.contains(&at) {
            return true;
        }
        let is_copy = matches!(instruction.operation, Operation::Move | Operation::Shuffle);
        match (steps[step].cause, steps[step].input) {
            (Some(cause), Some(input)) if is_copy && instruction.reads.contains(input) => {
                step = cause
            }
            _ => return false,
        }
    }
}

/// Whether each value on a chain goes only into the next one. In Kahan's sum it doesn't.
fn is_used_once(routine: &Routine, body: &[usize], members: &[usize]) -> bool {
    let mut is_on_chain = [false; Register::COUNT];
    // The first turn only finds out what the second starts with.
    for at in body.iter().chain(body) {
        let instruction = &routine.instructions[*at];
        let inputs =
            instruction.reads.iter().filter(|input| is_on_chain[usize::from(input.0)]).count();
        let is_member = members.contains(at);
        if instruction.operation.is_float() && inputs > usize::from(is_member) {
            return false;
        }
        let is_copy = instruction.operation == Operation::Move && inputs != 0;
        for output in instruction.writes.iter() {
            is_on_chain[usize::from(output.0)] = is_member || is_copy;
        }
    }
    true
}

/// Whether all arithmetic on a chain is of one associative kind.
fn is_reduction(routine: &Routine, links: &[(usize, Option<Register>)]) -> bool {
    let mut kinds = links.iter().filter_map(|(at, input)| {
        let instruction = &routine.instructions[*at];
        match instruction.operation {
            Operation::Move | Operation::Shuffle => None,
            Operation::MultiplyAdd if instruction.addend == input.or(Some(Register::MEMORY)) => {
                Some(Operation::FloatAdd)
            }
            other => Some(other),
        }
    });
    let associative = [Operation::FloatAdd, Operation::FloatMultiply, Operation::FloatExtreme];
    kinds
        .next()
        .is_some_and(|first| associative.contains(&first) && kinds.all(|kind| kind == first))
}

/// For each load of the body, the store that it gets its value from.
fn feeds(routine: &Routine, body: &[usize]) -> Vec<Option<Feed>> {
    let stores: Vec<usize> =
        (0..body.len()).filter(|position| routine.instructions[body[*position]].stores()).collect();
    let feed_of = |load: usize| {
        if !routine.instructions[body[load]].loads() {
            return None;
        }
        let candidates = stores.iter().filter_map(|&store| {
            let turns = match routine.turns_between(body[store], body[load])? {
                // Only an address that doesn't move is met again in the next turn.
                0 if store >= load => match routine.pattern(body[load])? {
                    Pattern::Local | Pattern::Fixed => 1,
                    _ => return None,
                },
                turns => turns as usize,
            };
            Some(Feed { store, turns })
        });
        candidates.min_by_key(|feed| (feed.turns, std::cmp::Reverse(feed.store)))
    };
    (0..body.len()).map(feed_of).collect()
}

/// The steps of all turns, one after the other.
fn run(routine: &Routine, body: &[usize], core: &Core) -> Vec<Step> {
    let feeds = feeds(routine, body);
    let mut steps: Vec<Step> = Vec::with_capacity(TURNS * body.len());
    let mut last_writer = [None; Register::COUNT];
    // An indexed load moves its base register without waiting for the data.
    let mut base_ready = [None::<f64>; Register::COUNT];
    for turn in 0..TURNS {
        for (position, at) in body.iter().enumerate() {
            let instruction = &routine.instructions[*at];
            let mut step = Step::default();
            let mut wait_for = |cause: Option<usize>, input: Option<Register>, delay: f64| {
                let Some(cause) = cause else { return };
                let early = input.and_then(|input| base_ready[usize::from(input.0)]);
                let end = early.unwrap_or(steps[cause].end) + delay;
                if end >= step.end {
                    step = Step { end, cause: Some(cause), input };
                }
            };
            let address =
                instruction.access.as_ref().map_or(&[][..], |access| &access.address.terms);
            if instruction.loads() {
                for (register, _) in address {
                    wait_for(last_writer[usize::from(register.0)], Some(*register), LOAD_LATENCY);
                }
            }
            for register in instruction.reads.iter() {
                wait_for(last_writer[usize::from(register.0)], Some(register), 0.0);
            }
            if let Some(Feed { store, turns }) = feeds[position] {
                wait_for(
                    turn.checked_sub(turns).map(|turn| turn * body.len() + store),
                    None,
                    LOAD_LATENCY,
                );
            }
            step.end += core.latency(instruction);

            for register in instruction.writes.iter() {
                let is_moved_base = address.first().is_some_and(|(base, _)| *base == register)
                    && routine.pattern(*at) == Some(Pattern::Constant)
                    && routine.architecture.link_register().is_some();
                last_writer[usize::from(register.0)] = Some(steps.len());
                base_ready[usize::from(register.0)] = is_moved_base.then_some(turn as f64);
            }
            steps.push(step);
        }
    }
    steps
}
