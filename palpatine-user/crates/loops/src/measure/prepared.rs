//! What is kept of a function from one window of snapshots to the next.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::chains;
use crate::flow::LoopId;
use crate::instruction::Register;
use crate::routine::Routine;
use crate::values::{Location, Recipe, Solver, Value};

/// A routine that remembers how to compute each value at each instruction.
pub struct Prepared {
    pub routine: Routine,
    points: RefCell<FxHashMap<usize, Point>>,
    shapes: RefCell<FxHashMap<LoopId, Shape>>,
    /// The fewest cycles that a turn of each loop can take.
    floors: RefCell<FxHashMap<LoopId, f64>>,
    /// For each loop and process, the long pass that was last seen.
    long_passes: RefCell<FxHashMap<(LoopId, u32), LongPass>>,
}

/// What takes a search of the function to find out about a loop.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub is_unconditional: bool,
    pub has_loaded_bounds: bool,
}

struct LongPass {
    /// The most turns that it was seen to have left, and the fewest.
    turns: i64,
    left: i64,
}

/// What is known just before one instruction.
struct Point {
    solver: Solver,
    recipes: FxHashMap<Value, Option<Rc<Recipe>>>,
}

impl Prepared {
    pub fn new(routine: Routine) -> Self {
        Self {
            routine,
            points: RefCell::default(),
            shapes: RefCell::default(),
            floors: RefCell::default(),
            long_passes: RefCell::default(),
        }
    }

    pub(super) fn shape(&self, id: LoopId) -> Shape {
        *self.shapes.borrow_mut().entry(id).or_insert_with(|| Shape {
            is_unconditional: self.routine.is_loop_unconditional(id),
            has_loaded_bounds: self.routine.has_loaded_bounds(id),
        })
    }

    pub(super) fn fewest_cycles(&self, id: LoopId) -> f64 {
        let mut floors = self.floors.borrow_mut();
        *floors.entry(id).or_insert_with(|| chains::fewest_cycles(&self.routine, id))
    }

    /// The turns of a pass that outlasts a window of snapshots, and so may have begun in an earlier
    /// one. `left` is what it had left in this window's snapshots.
    pub(super) fn long_pass(&self, id: LoopId, pid: u32, left: RangeInclusive<i64>) -> i64 {
        /// Processes come and go, so what is known of them is dropped from time to time.
        const MOST_PASSES: usize = 1024;

        let mut passes = self.long_passes.borrow_mut();
        let going_on = passes.get(&(id, pid)).filter(|earlier| earlier.left >= *left.end());
        let turns = going_on.map_or(*left.end(), |earlier| earlier.turns);
        if passes.len() >= MOST_PASSES {
            passes.clear();
        }
        passes.insert((id, pid), LongPass { turns, left: *left.start() });
        turns
    }

    /// How to compute a value from what is held just before an instruction, if that determines it.
    pub(super) fn recipe(&self, at: usize, wanted: Value) -> Option<Rc<Recipe>> {
        let arena = &self.routine.values.arena;
        let mut points = self.points.borrow_mut();
        let Point { solver, recipes } = points
            .entry(at)
            .or_insert_with(|| Point { solver: self.solver(at), recipes: FxHashMap::default() });
        recipes.entry(wanted).or_insert_with(|| solver.recipe(arena, wanted).map(Rc::new)).clone()
    }

    /// Registers come before stack slots, which a snapshot may lack, and simple values before others.
    fn solver(&self, at: usize) -> Solver {
        /// With a larger factor, a value is a hash that has overflowed many times.
        const LARGEST_FACTOR: u64 = 1 << 24;

        let Routine { values, graph, architecture, .. } = &self.routine;
        let state = values.state_before(graph, at).unwrap_or_else(|| values.on_entry.clone());
        let terms = |location: Location| &values.arena.forms[state[location].value].terms;
        let is_slot = |location: Location| values.slot_address(location).is_some();
        let is_register = |location: Location| {
            location.index() < architecture.general_registers().into()
                || Location::of(Register::LOAD_BIAS) == Some(location)
        };
        let mut readable: Vec<Location> = state
            .ids()
            .filter(|location| is_slot(*location) || is_register(*location))
            .filter(|location| {
                terms(*location).iter().all(|(_, f)| f.unsigned_abs() <= LARGEST_FACTOR)
            })
            .collect();
        readable.sort_by_key(|location| (is_slot(*location), terms(*location).len()));
        Solver::new(&values.arena, &state, readable.into_iter())
    }
}
