//! Turns one process's snapshots into [`Measurement`]s.
//!
//! | Module | What it derives |
//! |---|---|
//! | `prepared` | How to compute each value of a function, which is kept between windows |
//! | `frame` | Any value of a function, and its caller's, from one snapshot |
//! | `trips` | How far a pass has got, and how long it is |
//! | `strides` | How each address moves in each loop of its nest |
//! | `unrolling` | How many of the source's iterations one turn of the machine code does |
//! | `footprint` | The memory that a nest touches, and how soon it comes back to it |
//! | `position`, `rate` | Where a sample is in its nest and its callers', and so iterations a second |
//! | `one_loop` | All of the above for one loop, as it is stored |
//! | `sharing` | The cache lines that several threads write |

mod footprint;
mod frame;
mod one_loop;
mod position;
mod prepared;
mod rate;
mod sharing;
mod strides;
mod trips;
mod unrolling;

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use palpatine_common::snapshot::Snapshot;
use palpatine_profile::{Measurement, Wait, position_or_push};

use self::frame::Frame;
pub use self::prepared::Prepared;
use crate::flow::LoopId;
use crate::routine::Pattern;

/// The fewest snapshots that anything is derived from.
const MIN_SNAPSHOTS: usize = 8;
/// A function or a loop with a smaller share of a window's snapshots isn't worth its analysis.
const LEAST_SHARE: f64 = 0.01;
/// The name of the object that local variables are in.
pub const STACK: &str = "stack";

/// A sample with its registers.
pub struct Observation {
    pub snapshot: Box<Snapshot>,
    /// The nanoseconds of CPU time that the sample stands for, if that is known.
    pub period: Option<u64>,
    /// Between two observations of a thread with the same number, none was left out.
    pub burst: u32,
}

/// A function as a process has it loaded.
#[derive(Clone)]
pub struct Loaded {
    pub code: Rc<Prepared>,
    /// What to add to the binary's own addresses.
    pub bias: u64,
}

/// A variable, or a mapping of memory.
#[derive(Clone)]
pub struct Object {
    pub name: Rc<str>,
    pub addresses: Range<u64>,
    /// Whether it holds one array, and not all of a heap.
    pub is_single: bool,
}

/// What the measurements need to know of the process. Times are those of snapshots.
pub trait Process {
    /// Where the function that holds an address starts, if it is hot enough to be measured.
    fn hot_function_start(&mut self, address: u64, time: u64) -> Option<u64>;

    /// The function that holds an address, if it is hot. This takes far longer than finding its start.
    fn hot_function_at(&mut self, address: u64, time: u64) -> Option<Loaded>;

    /// The function that holds an address, hot or not.
    fn function_at(&mut self, address: u64, time: u64) -> Option<Loaded>;

    fn object_at(&mut self, address: u64, time: u64) -> Option<Object>;

    /// A number for the line and column that an instruction was compiled from.
    fn source_position(&mut self, address: u64, time: u64) -> Option<u64>;
}

/// An observation in a hot function.
struct Sample<'a> {
    frame: Frame<'a>,
    observation: &'a Observation,
    /// How many observations of its thread came before it, in any code.
    sequence: usize,
}

/// Measures each hot function that `observations` are in. They must be in the order of their times.
///
/// A measurement's end is in the snapshots' clock.
pub fn measure(
    observations: &[&Observation],
    process: &mut dyn Process,
) -> Vec<(Loaded, Measurement)> {
    let fewest = MIN_SNAPSHOTS.max((LEAST_SHARE * observations.len() as f64) as usize);
    let functions = samples_by_function(observations, fewest, process);
    let mut shared_stores = sharing::find(functions.values().flatten(), process);
    let measure_function = |(start, samples): (&u64, &Vec<Sample>)| {
        let last = &samples[samples.len() - 1];
        let mut measurement = Measurement {
            pid: last.observation.snapshot.pid,
            end_ns: last.observation.snapshot.time,
            shared_stores: shared_stores.remove(start).unwrap_or_default(),
            ..Measurement::default()
        };
        add_waits(&mut measurement, samples, process);
        let mut by_loop: BTreeMap<LoopId, Vec<&Sample>> = BTreeMap::new();
        for sample in samples {
            if let Some(id) = sample.frame.innermost_loop() {
                by_loop.entry(id).or_default().push(sample);
            }
        }
        for (id, own) in by_loop.into_iter().filter(|(_, own)| own.len() >= fewest) {
            measurement.loops.extend(one_loop::measure(id, &own, samples, process));
        }
        (last.frame.function.clone(), measurement)
    };
    functions.iter().map(measure_function).collect()
}

/// The samples of each function that has at least the `fewest`, by the address of its first instruction.
fn samples_by_function<'a>(
    observations: &[&'a Observation],
    fewest: usize,
    process: &mut dyn Process,
) -> BTreeMap<u64, Vec<Sample<'a>>> {
    let mut by_start: BTreeMap<u64, Vec<(&Observation, usize)>> = BTreeMap::new();
    let mut counts: BTreeMap<u32, usize> = BTreeMap::new();
    for observation in observations {
        let snapshot = &observation.snapshot;
        let count = counts.entry(snapshot.tid).or_default();
        *count += 1;
        if let Some(start) = process.hot_function_start(snapshot.address, snapshot.time) {
            by_start.entry(start).or_default().push((observation, *count));
        }
    }
    let mut sample = |(observation, sequence): (&'a Observation, usize)| {
        let snapshot = &observation.snapshot;
        let function = process.hot_function_at(snapshot.address, snapshot.time)?;
        Some(Sample { frame: Frame::sampled(function, snapshot)?, observation, sequence })
    };
    let mut functions = BTreeMap::new();
    for (start, own) in by_start.into_iter().filter(|(_, own)| own.len() >= fewest) {
        let mut samples: Vec<Sample> = own.into_iter().filter_map(&mut sample).collect();
        let Some(first) = samples.first().map(|first| first.frame.function.code.clone()) else {
            continue;
        };
        // Another library may have taken the place of the first.
        samples.retain(|sample| Rc::ptr_eq(&sample.frame.function.code, &first));
        functions.insert(start, samples);
    }
    functions
}

/// Counts a function's samples by their instruction and the object that they waited for.
fn add_waits(measurement: &mut Measurement, samples: &[Sample], process: &mut dyn Process) {
    let mut counts: BTreeMap<(u32, Option<u32>), u32> = BTreeMap::new();
    for Sample { frame, .. } in samples {
        let routine = frame.routine();
        let name = routine.waited_access(frame.at).and_then(|at| match routine.pattern(at)? {
            Pattern::Local => Some(STACK.into()),
            _ => Some(frame.object_of(at, process)?.name),
        });
        let object = name.map(|name| {
            position_or_push(&mut measurement.objects, |known| *known == *name, || name.to_string())
                as u32
        });
        *counts.entry((routine.offset_of(frame.at), object)).or_default() += 1;
    }
    let waits =
        counts.into_iter().map(|((offset, object), snapshots)| Wait { offset, object, snapshots });
    measurement.waits = waits.collect();
}
