//! Where threads were seen since the last look for their main loops.
//!
//! These are not the sightings of `runtime_code.rs`, which are of places in generated code.

use palpatine_common::unwind::Ending;
use rustc_hash::FxHashMap;

use super::stacks::RawStack;
use crate::events::records::TaskAt;

/// Some samples with one stack.
#[derive(Clone, Copy)]
pub struct Sighting {
    /// The monotonic time of the first.
    pub time: u64,
    pub samples: u32,
    pub leaf: u64,
    /// A key of [`ThreadSightings::callers`].
    pub callers: u64,
    /// Whether the stack reaches its root. If not, it may lack a loop that the thread was in.
    pub is_complete: bool,
}

#[derive(Default)]
pub struct ThreadSightings {
    pub all: Vec<Sighting>,
    /// As in [`RawStack::callers`], by their hash.
    pub callers: FxHashMap<u64, Box<[u64]>>,
}

impl ThreadSightings {
    pub fn samples(&self) -> u64 {
        self.all.iter().map(|sighting| u64::from(sighting.samples)).sum()
    }
}

#[derive(Default)]
pub struct Sightings {
    /// By pid, and then by tid.
    pub processes: FxHashMap<u32, FxHashMap<u32, ThreadSightings>>,
    /// By pid, the only thread that is still of interest.
    pub chosen: FxHashMap<u32, u32>,
}

impl Sightings {
    pub fn add(&mut self, at: TaskAt, stack: RawStack, samples: u32) {
        if self.chosen.get(&at.pid).is_some_and(|tid| *tid != at.tid) {
            return;
        }
        let thread = self.processes.entry(at.pid).or_default().entry(at.tid).or_default();
        thread.callers.entry(stack.hash).or_insert_with(|| stack.callers.into());
        thread.all.push(Sighting {
            time: at.time,
            samples,
            leaf: stack.leaf,
            callers: stack.hash,
            is_complete: stack.ending == Ending::Complete,
        });
    }
}
