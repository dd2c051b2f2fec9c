//! The collector's side of the double buffers (see [`palpatine_common::maps::Buffers`]).

use anyhow::Result;
use palpatine_common::maps::{Buffer, Buffers, Count, Delta};

use super::programs::Programs;
use super::shared::SharedState;
use crate::host::sys::Shared;
use crate::pipeline::Drained;

/// The bytes that the counts, the chains and the deltas may each have on all CPUs together, while
/// that leaves each CPU what it needs.
const SHARED_BYTES: usize = 8 << 20;
/// The most bytes that a CPU gets where its part of [`SHARED_BYTES`] is less than it needs. The
/// three come to 1 MiB.
const MOST_COUNT_BYTES: usize = 512 << 10;
const MOST_CHAIN_BYTES: usize = 64 << 10;
const MOST_DELTA_BYTES: usize = 448 << 10;
/// The deltas of a CPU that has no sampler. They come from exits and sweeps only.
const FEW_DELTAS: u32 = 256;

/// Entries in each buffer of one side.
#[derive(Clone, Copy, Default)]
pub struct Capacity {
    counts: u32,
    chains: u32,
    deltas: u32,
}

impl Capacity {
    /// This capacity, with room for this many more deltas.
    pub fn with_deltas(self, more: u32) -> Self {
        Self { deltas: self.deltas + more, ..self }
    }

    /// With few CPUs there is room for more than two drains, and for bursts. With many, there is
    /// enough for one. A buffer that fills faster wakes the collector when it is half full.
    pub fn new(cpus: usize, rate: u64, intervals_per_second: u64, perf_counters: usize) -> Self {
        let per_row = 1 + perf_counters as u64;
        let counts =
            Demand { needed: (rate * 3 / 4).max(256), wanted: (rate * 3 / 2).clamp(256, 32 << 10) };
        // Half a second of new stacks with 30 frames, since the collector may be kept from a CPU for 100 ms.
        let chains = Demand { needed: 4 << 10, wanted: (rate * 16).max(64 << 10) };
        let deltas = Demand {
            needed: (intervals_per_second * 3 / 2).max(128) * per_row,
            wanted: 2048 * per_row,
        };
        Self {
            counts: counts.entries::<Count>(cpus, MOST_COUNT_BYTES),
            chains: chains.entries::<u64>(cpus, MOST_CHAIN_BYTES),
            deltas: deltas.entries::<Delta>(cpus, MOST_DELTA_BYTES),
        }
    }
}

/// The entries that one side of a CPU's buffer should have.
struct Demand {
    /// To last from one drain to the next.
    needed: u64,
    /// Where there is memory to spare.
    wanted: u64,
}

impl Demand {
    fn entries<T>(&self, cpus: usize, most_bytes: usize) -> u32 {
        let entries_in = |bytes: usize| (bytes / (2 * size_of::<T>())) as u64;
        let granted = entries_in(SHARED_BYTES / cpus).max(self.needed.min(entries_in(most_bytes)));
        granted.min(self.wanted) as u32
    }
}

/// Where each CPU's buffers lie in the three arrays.
pub struct BufferLayout {
    /// By CPU number, which is how the kernel finds them.
    cpus: Vec<[Buffers; 2]>,
    total: Capacity,
}

impl BufferLayout {
    /// Each of the `sampled` CPUs gets this capacity on each side, and the others very little.
    pub fn new(possible_cpus: usize, sampled: &[usize], each: Capacity) -> Self {
        let mut total = Capacity::default();
        let allocate = |total: &mut u32, capacity| {
            let start = *total;
            *total += capacity;
            Buffer { start, capacity, used: 0 }
        };
        let idle = Capacity { counts: 0, chains: 0, deltas: FEW_DELTAS };
        let mut cpus = Vec::with_capacity(possible_cpus);
        for cpu in 0..possible_cpus {
            let capacity = if sampled.contains(&cpu) { each } else { idle };
            cpus.push(std::array::from_fn(|_side| Buffers {
                counts: allocate(&mut total.counts, capacity.counts),
                chains: allocate(&mut total.chains, capacity.chains),
                deltas: allocate(&mut total.deltas, capacity.deltas),
            }));
        }
        Self { cpus, total }
    }

    /// The entries that the maps need.
    pub fn map_sizes(&self) -> [(&'static str, u32); 4] {
        let Capacity { counts, chains, deltas } = self.total;
        [
            ("CPUS", self.cpus.len() as u32),
            ("COUNTS", counts),
            ("CHAINS", chains),
            ("DELTAS", deltas),
        ]
    }
}

pub struct DoubleBuffers {
    pub state: SharedState,
    counts: Shared<Count>,
    chains: Shared<u64>,
    deltas: Shared<Delta>,
    /// The side that the kernel writes to.
    active_side: usize,
}

impl DoubleBuffers {
    /// Tells each CPU where its buffers are.
    pub fn new(programs: &Programs, layout: &BufferLayout) -> Result<Self> {
        let mut state = SharedState::new(programs, layout.cpus.len())?;
        for (cpu, sides) in layout.cpus.iter().enumerate() {
            for (side, buffers) in sides.iter().enumerate() {
                state.set_buffers(cpu, side, *buffers);
            }
        }
        Ok(Self {
            state,
            counts: programs.share("COUNTS", layout.total.counts)?,
            chains: programs.share("CHAINS", layout.total.chains)?,
            deltas: programs.share("DELTAS", layout.total.deltas)?,
            active_side: 0,
        })
    }

    /// Sends the kernel to the other side, where it hashes chains with `seed`, and waits until it
    /// has left this one.
    pub fn flip(&mut self, seed: u64) {
        self.active_side ^= 1;
        self.state.set_side(self.active_side, seed);
        self.state.quiesce();
    }

    /// Hands over and empties the side that [`Self::flip`] made idle before `time`.
    pub fn drain(&mut self, time: u64, mut take: impl FnMut(Drained)) {
        let side = self.active_side ^ 1;
        let used = |buffer: Buffer| buffer.start as usize..(buffer.start + buffer.used) as usize;
        for cpu in 0..self.state.cpu_count {
            let mut buffers = self.state.buffers(cpu, side);
            take(Drained {
                cpu,
                time,
                counts: self.counts.idle(used(buffers.counts)),
                chain_words: self.chains.idle(used(buffers.chains)),
                deltas: self.deltas.idle(used(buffers.deltas)),
            });
            buffers.counts.used = 0;
            buffers.chains.used = 0;
            buffers.deltas.used = 0;
            self.state.set_buffers(cpu, side, buffers);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_flags_take_more_than_the_cap() {
        for cpus in [1, 2, 24, 64, 256, 1024] {
            let Capacity { counts, chains, deltas } =
                Capacity::new(cpus, u32::MAX.into(), 1000, 64);
            let side = counts as usize * size_of::<Count>()
                + chains as usize * size_of::<u64>()
                + deltas as usize * size_of::<Delta>();
            assert!(2 * side * cpus <= (24 << 20) + (cpus << 20), "{cpus}");
        }
    }

    #[test]
    fn sparse_cpus_get_their_own_buffers_by_number() {
        let sampled = crate::host::cpus::parse("0,3-4,200").unwrap();
        let layout = BufferLayout::new(256, &sampled, Capacity::new(sampled.len(), 999, 100, 0));
        let with_room: Vec<_> =
            (0..256).filter(|cpu| layout.cpus[*cpu][1].counts.capacity != 0).collect();
        assert_eq!(with_room, [0, 3, 4, 200]);
        assert_eq!(layout.total.counts, 4 * 2 * 1498);
        let deltas: Vec<Buffer> =
            layout.cpus.iter().flatten().map(|buffers| buffers.deltas).collect();
        assert!(deltas.windows(2).all(|pair| pair[0].start + pair[0].capacity == pair[1].start));
    }
}
