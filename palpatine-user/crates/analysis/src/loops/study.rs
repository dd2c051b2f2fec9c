//! All that is known of one hot loop, beside what the core could do with it.
//!
//! Times are in cycles for a *turn* of the machine code, which may do several iterations.

use palpatine_loops::CACHE_LINE;
use palpatine_loops::chains::Chain;
use palpatine_loops::instruction::{Flow, Instruction, Operation};
use palpatine_loops::model::{Core, Throughput};
use palpatine_loops::routine::{Pattern, Routine};
use palpatine_profile::{Machine, MeasuredLoop, Profile};

use super::copies::Copies;
use super::place::place_of_loop;
use super::{Caches, Figures};
use crate::instructions::{Annotated, Loop};
use crate::place::Place;

/// A block that some iterations skip counts as run if its samples are at least this dense, against
/// the whole loop's.
const WARM_DENSITY: f64 = 0.25;
/// A pass of at most this many turns is short.
const SHORT_PASS: f64 = 6.0;
/// About this many instructions are in flight on a core that runs them out of order.
const REORDER_WINDOW: f64 = 224.0;
/// The wait for a load shows on up to this many instructions, until the next access.
const WAIT_WINDOW: usize = 3;
/// What a store costs against a load. Its line is read, and then written back while others are read.
const STORE_TRAFFIC: f64 = 1.25;

/// One load or store, other than of a local variable.
pub(crate) struct Access<'a> {
    /// The index of its instruction.
    pub at: usize,
    pub pattern: Pattern,
    /// In bytes an iteration: as measured, or else as written in the code.
    pub stride: Option<i64>,
    /// As in [`MeasuredAccess`](palpatine_profile::MeasuredAccess), and empty if they weren't measured.
    pub outer_strides: &'a [i64],
    pub reuse_distance: Option<f64>,
    pub object: Option<&'a str>,
    stream: Option<u32>,
    /// The bytes of one iteration's value.
    pub bytes: f64,
    pub stores: bool,
    /// The share of the loop's samples that come just after it.
    pub waiting: f64,
}

/// What a stream asks of the caches.
#[derive(Clone, Copy)]
pub(crate) struct Demand {
    /// The bytes of new cache lines in an iteration.
    pub bytes: f64,
    /// Their reuse distance.
    pub distance: f64,
}

pub(crate) struct Study<'a> {
    pub profile: &'a Profile,
    pub function: &'a Annotated,
    /// The hottest of its copies, which stands for all.
    pub sampled: &'a Loop,
    /// The weight of all copies, and their iterations in a second of that time.
    copies_weight: f64,
    rate: Option<f64>,
    pub machine: Option<&'a Machine>,
    pub core: Core,
    pub caches: Caches,
    /// The instructions that run in a usual turn, in their order.
    pub body: Vec<usize>,
    /// Whether some of those are skipped in other turns.
    pub has_branches: bool,
    /// The iterations in a turn. If that wasn't measured, it is the lanes of its vectors.
    pub per_turn: f64,
    pub accesses: Vec<Access<'a>>,
    pub throughput: Throughput,
    pub chain: Chain,
}

impl<'a> Study<'a> {
    pub(super) fn new(profile: &'a Profile, function: &'a Annotated, copies: &Copies<'a>) -> Self {
        let sampled = copies.hottest();
        let routine = &function.routine;
        let machine = profile.code.machine.as_ref();
        let cpu_id = profile.meta.labels.get("cpu_id").map_or("", String::as_str);
        let core = machine.map_or_else(|| Core::named(cpu_id), Core::of);
        let body = usual_path(function, sampled);
        let is_certain = |at: &usize| routine.graph.always_runs_instruction(sampled.id, *at);
        let lanes = body.iter().map(|at| routine.instructions[*at].lanes).max().unwrap_or(1);
        let measured_per_turn =
            sampled.measured.as_ref().map(|m| m.iterations_per_turn).filter(|n| *n != 0);
        let mut study = Self {
            profile,
            function,
            sampled,
            copies_weight: copies.weight(),
            rate: copies.rate(),
            machine,
            core,
            caches: Caches::of(machine),
            has_branches: !body.iter().all(is_certain),
            per_turn: measured_per_turn.unwrap_or(lanes).into(),
            accesses: Vec::new(),
            throughput: core.throughput(body.iter().map(|at| &routine.instructions[*at])),
            chain: Chain::longest(routine, &body, &core),
            body,
        };
        study.accesses =
            (0..study.body.len()).filter_map(|position| study.access(position)).collect();
        study
    }

    fn access(&self, position: usize) -> Option<Access<'a>> {
        let at = self.body[position];
        let routine = self.routine();
        let note = self.function.instructions[at].access.as_ref()?;
        let decoded = routine.instructions[at].access.as_ref()?;
        let measured = self
            .measured()
            .and_then(|m| m.accesses.iter().find(|a| a.offset == routine.offset_of(at)));
        // An unrolled loop takes long steps, but uses all that lies between.
        let written = routine.written_stride(at).map(|stride| {
            let copies =
                self.body.iter().filter(|other| routine.written_stride(**other) == Some(stride));
            stride / copies.count().max(self.per_turn as usize) as i64
        });
        let following =
            self.body.iter().cycle().skip(position + 1).take(WAIT_WINDOW.min(self.body.len()));
        let mut waiting = 0.0;
        for next in following {
            waiting += self.function.instructions[*next].weight();
            if self.function.instructions[*next].access.is_some() {
                break;
            }
        }
        let lanes = if decoded.bytes > 8 { self.lanes().max(1) } else { 1 };
        Some(Access {
            at,
            pattern: note.pattern,
            stride: if measured.is_some() { note.stride } else { written },
            outer_strides: measured.map_or(&[], |access| &access.outer_strides),
            reuse_distance: measured.and_then(|access| access.reuse_distance),
            object: note.object.as_deref(),
            stream: measured.map(|access| access.stream),
            bytes: f64::from(decoded.bytes) / f64::from(lanes),
            stores: decoded.stores,
            waiting: waiting / self.sampled.weight,
        })
    }

    pub fn routine(&self) -> &'a Routine {
        &self.function.routine
    }

    pub fn measured(&self) -> Option<&'a MeasuredLoop> {
        self.sampled.measured.as_ref()
    }

    /// The decoded instructions of [`Self::body`].
    pub fn instructions(&self) -> impl Iterator<Item = &'a Instruction> + Clone {
        let routine = self.routine();
        self.body.iter().map(|at| &routine.instructions[*at])
    }

    pub fn count(&self, is_counted: impl Fn(&Instruction) -> bool) -> usize {
        self.instructions().filter(|instruction| is_counted(instruction)).count()
    }

    pub fn has_calls(&self) -> bool {
        self.count(|instruction| instruction.flow == Flow::Call) != 0
    }

    /// The lanes of most of its arithmetic.
    pub fn lanes(&self) -> u32 {
        let computes = |i: &&Instruction| {
            i.operation.is_float() || i.operation == Operation::VectorInteger && i.lanes > 1
        };
        let mut lanes: Vec<u32> = self.instructions().filter(computes).map(|i| i.lanes).collect();
        lanes.sort_unstable();
        lanes.get(lanes.len() / 2).copied().unwrap_or(1)
    }

    /// The size of the values that it works on.
    pub fn element_bytes(&self) -> f64 {
        let stated = self
            .instructions()
            .map(|instruction| instruction.element_bytes)
            .max()
            .filter(|bytes| *bytes != 0);
        stated.map_or_else(
            || self.accesses.iter().map(|access| access.bytes).fold(1.0, f64::max),
            f64::from,
        )
    }

    /// The core's clock, if it was measured.
    pub fn ghz(&self) -> Option<f64> {
        Some(self.machine?.ceilings.as_ref()?.ghz)
    }

    /// The time that a turn takes, if that was measured. Without the clock, a usual one is assumed.
    pub fn cycles(&self) -> Option<f64> {
        const USUAL_GHZ: f64 = 3.0;
        Some(self.ghz().unwrap_or(USUAL_GHZ) * 1e9 * self.per_turn / self.rate?)
    }

    /// The least time of a turn with all data in the first cache.
    pub fn core_floor(&self) -> f64 {
        self.throughput.cycles.max(self.chain_floor())
    }

    /// The higher of [`Self::core_floor`] and [`Self::memory_floor`].
    pub fn highest_floor(&self) -> f64 {
        self.core_floor().max(self.memory_floor())
    }

    /// The time for which a turn keeps the divider busy.
    pub fn divider_cycles(&self) -> f64 {
        self.instructions().map(|instruction| self.core.divider_cycles(instruction)).sum()
    }

    /// Whether its longest chain has floating-point arithmetic in it.
    pub fn has_float_chain(&self) -> bool {
        self.chain.instructions(self.routine()).any(|i| i.operation.is_float())
    }

    /// The least time of a turn for its chain. Where each pass starts a sum of its own and fits in
    /// the core's window, as a row of a sparse matrix does, the chains of several passes overlap.
    pub fn chain_floor(&self) -> f64 {
        let trips = self.measured().and_then(|measured| measured.trip_count);
        let pass = trips.map(|trips| trips / self.per_turn * self.body.len() as f64);
        match pass {
            Some(pass) if pass <= REORDER_WINDOW && self.restarts_reduction() => {
                self.chain.cycles / (1.0 + REORDER_WINDOW / pass)
            }
            _ => self.chain.cycles,
        }
    }

    /// Whether the loop around it gives the reduction's register a new value for each pass.
    fn restarts_reduction(&self) -> bool {
        let routine = self.routine();
        let Some(parent) = routine.graph.loops[self.sampled.id].parent else { return false };
        let mut sums = self.chain.instructions(routine).flat_map(|member| member.writes.iter());
        self.chain.is_reduction
            && sums.any(|sum| {
                let mut around =
                    routine.graph.own_instructions(parent).map(|at| &routine.instructions[at]);
                sum.is_vector() && around.any(|i| i.writes.contains(sum) && !i.reads.contains(sum))
            })
    }

    /// Whether some of its work depends on a condition. Arithmetic that is hardly ever reached
    /// counts too, since it keeps a compiler from vectorizing the loop all the same.
    pub fn has_conditional_work(&self) -> bool {
        let routine = self.routine();
        let own = routine.graph.own_instructions(self.sampled.id);
        let mut rare = own.filter(|at| !self.body.contains(at));
        self.has_branches || rare.any(|at| routine.instructions[at].flops() != 0)
    }

    /// The least time of a turn for the cache lines that it streams. `demand` gives each stream's.
    pub fn memory_floor_with(&self, demand: impl Fn(&Access) -> Option<Demand>) -> f64 {
        let streams = self.far_streams();
        let cycles_of = |access: &Access| {
            let Demand { bytes, distance } =
                demand(access).filter(|own| self.caches.level_of(own.distance) != 0)?;
            Some(
                self.per_turn * bytes * self.traffic_factor(access)
                    / self.caches.bytes_per_cycle(distance, streams),
            )
        };
        self.streams().filter_map(cycles_of).fold(0.0, |sum, cycles| sum + cycles)
    }

    pub fn memory_floor(&self) -> f64 {
        self.memory_floor_with(|access| access.demand())
    }

    /// The bytes that an iteration takes from beyond the core's own caches.
    pub fn far_traffic(&self) -> f64 {
        self.far_demands().map(|demand| demand.bytes).sum()
    }

    /// How many arrays it streams from beyond the core's own caches.
    pub fn far_streams(&self) -> usize {
        self.far_demands().count()
    }

    fn far_demands(&self) -> impl Iterator<Item = Demand> {
        self.streams()
            .filter_map(Access::demand)
            .filter(|demand| self.caches.is_far(demand.distance))
    }

    /// One access for each array that it goes through with a constant stride.
    fn streams(&self) -> impl Iterator<Item = &Access<'a>> {
        let moving = self.accesses.iter().filter(|access| access.has_stride());
        moving.clone().filter(move |access| {
            moving
                .clone()
                .find(|first| first.stream == access.stream)
                .is_some_and(|first| first.at == access.at)
        })
    }

    fn traffic_factor(&self, access: &Access) -> f64 {
        let is_written =
            self.accesses.iter().any(|other| other.stores && other.stream == access.stream);
        if is_written { STORE_TRAFFIC } else { 1.0 }
    }

    /// The loop around it, if all that that one does is to start and end this one's passes.
    pub fn overhead(&self) -> Option<&'a Loop> {
        /// The code that starts and ends a pass has at most this many instructions more than a turn.
        const MOST_SETUP: usize = 48;

        let graph = &self.routine().graph;
        let parent = graph.loops[self.sampled.id].parent?;
        let is_only_setup = graph.own_instructions(parent).count() <= self.body.len() + MOST_SETUP;
        let mut children =
            self.function.loops.iter().filter(|other| graph.loops[other.id].parent == Some(parent));
        let is_hottest = children.next().is_some_and(|hottest| hottest.id == self.sampled.id)
            && (self.is_short() || children.next().is_none());
        self.function
            .loops
            .iter()
            .find(|other| other.id == parent)
            .filter(|_| is_only_setup && is_hottest)
    }

    /// Whether a pass ends after a few turns.
    pub fn is_short(&self) -> bool {
        self.measured()
            .and_then(|m| m.trip_count)
            .is_some_and(|trips| trips / self.per_turn <= SHORT_PASS)
    }

    /// Its weight, with that of any [`overhead`](Self::overhead).
    pub fn weight(&self) -> f64 {
        self.copies_weight + self.overhead().map_or(0.0, |around| around.weight)
    }

    pub fn place(&self) -> Place {
        let all: Vec<usize> = self.routine().graph.own_instructions(self.sampled.id).collect();
        place_of_loop(&self.profile.code, self.function, &all)
    }

    /// `blamed` is the access that its limit is about, if it is about one.
    pub fn figures(&self, blamed: Option<&Access>) -> Figures {
        let Some(measured) = self.measured() else { return Figures::default() };
        let graph = &self.routine().graph;
        let is_certain = |at: &usize| graph.always_runs_instruction(self.sampled.id, *at);
        let in_iteration = |amount: &dyn Fn(usize) -> u32| {
            let is_steady = self.body.iter().all(|at| amount(*at) == 0 || is_certain(at));
            let sum: u32 = self.body.iter().map(|at| amount(*at)).sum();
            (is_steady && measured.iterations_per_turn != 0).then(|| f64::from(sum) / self.per_turn)
        };
        let bytes_of = |at: usize| {
            let access = self.routine().instructions[at]
                .access
                .as_ref()
                .filter(|_| self.function.instructions[at].access.is_some());
            access.map_or(0, |access| {
                access.bytes * (u32::from(access.loads) + u32::from(access.stores))
            })
        };
        let moving = self.accesses.iter().filter(|access| access.pattern != Pattern::Fixed);
        let waited = blamed.or_else(|| moving.max_by(|a, b| a.waiting.total_cmp(&b.waiting)));
        // The time of a loop's callees isn't its own, so its rate would flatter it.
        let rate = self.rate.filter(|_| !self.has_calls() && self.sampled.is_innermost);
        let own_share = self.copies_weight / self.weight();
        Figures {
            trip_count: measured.trip_count,
            stride: waited
                .and_then(|access| access.stride)
                .filter(|stride| *stride != 0 && measured.iterations_per_turn != 0),
            footprint: measured.footprint,
            iterations_per_second: rate.map(|rate| rate * own_share),
            flops: in_iteration(&|at| self.routine().instructions[at].flops()),
            bytes: in_iteration(&bytes_of),
        }
    }
}

impl Access<'_> {
    /// Whether it moves, and by the same number of bytes in each iteration.
    pub fn has_stride(&self) -> bool {
        self.stride.is_some_and(|stride| stride != 0)
    }

    /// `None` unless it has a constant stride, and was measured.
    pub fn demand(&self) -> Option<Demand> {
        Some(Demand {
            bytes: self.stride?.unsigned_abs().min(CACHE_LINE) as f64,
            distance: self.reuse_distance?,
        })
    }
}

/// The instructions of the blocks that always run, and of those that the samples show to run often.
fn usual_path(function: &Annotated, sampled: &Loop) -> Vec<usize> {
    let graph = &function.routine.graph;
    let least_density =
        WARM_DENSITY * sampled.weight / graph.own_instructions(sampled.id).count() as f64;
    let own = graph.loops[sampled.id]
        .blocks
        .iter()
        .filter(|block| graph.blocks[**block].in_loop == Some(sampled.id));
    let usual = own.filter(|block| {
        let instructions = &function.instructions[graph.blocks[**block].instructions.clone()];
        let weight: f64 = instructions.iter().map(|instruction| instruction.weight()).sum();
        graph.always_runs(sampled.id, **block)
            || weight >= least_density * instructions.len() as f64
    });
    usual.flat_map(|block| graph.blocks[*block].instructions.clone()).collect()
}
