//! How much memory the rings of a recording without BPF may lock, and how it is divided.
//!
//! The kernel grants each user `perf_event_mlock_kb` for each CPU, for all of the user's processes
//! together. It charges the rest to each process's own `RLIMIT_MEMLOCK`.

use std::ops::RangeInclusive;

use nix::sys::resource::{Resource, getrlimit};

use crate::host::labels::local_ranks;
use crate::host::{cpus, permissions, procfs};

/// What the rings of all ranks on a machine take together if nothing limits them.
const FOR_MACHINE: usize = 288 << 20;
/// What a rank may take even where its share of [`FOR_MACHINE`] is less.
const LEAST_FOR_RANK: usize = 8 << 20;
/// This much is left for the rings of breakpoints.
const RESERVE: usize = 64 << 10;

/// The bounds of a CPU's ring for samples. A sample takes 64 KiB.
pub const SAMPLES: RangeInclusive<usize> = (128 << 10)..=(8 << 20);
/// The least ring for samples that is planned with. A smaller one has room for only one.
const PLANNED_SAMPLES: usize = 256 << 10;
/// The bounds of a CPU's ring for forks, exits and mappings of code.
pub const SIDE_BAND: RangeInclusive<usize> = (16 << 10)..=(512 << 10);
/// The bounds of a CPU's ring for mappings of data. A record takes about a hundred bytes.
pub const DATA_MAPPINGS: RangeInclusive<usize> = (8 << 10)..=(64 << 10);

/// The bytes that this process's rings may take together.
#[derive(Clone, Copy)]
pub struct RingBudget {
    pub bytes: usize,
}

/// The bytes of each CPU's rings.
#[derive(Clone, Copy)]
pub struct RingSizes {
    pub samples: usize,
    pub side_band: usize,
    pub data_mappings: usize,
}

impl RingBudget {
    /// This process's budget.
    pub fn own() -> Self {
        Self::of_rank(local_ranks().unwrap_or(1))
    }

    /// The share of one of so many `ranks`, which all have this process's user and limit.
    pub fn of_rank(ranks: u32) -> Self {
        let ranks = ranks.max(1) as usize;
        let fair = (FOR_MACHINE / ranks).max(LEAST_FOR_RANK);
        if permissions::may_lock_any_memory() {
            return Self { bytes: fair };
        }
        let own = getrlimit(Resource::RLIMIT_MEMLOCK).map_or(0, |(soft, _)| soft as usize);
        let per_cpu = procfs::setting("perf_event_mlock_kb").unwrap_or(0).max(0) as usize * 1024;
        let shared = per_cpu * cpus::online_count();
        Self { bytes: fair.min(own.saturating_add(shared / ranks)) }
    }

    /// How many CPUs can have rings that are of use. It may be 0.
    pub fn most_cpus(self) -> usize {
        let others = 2 * power_of_two(0, SIDE_BAND) + power_of_two(0, DATA_MAPPINGS);
        let least = PLANNED_SAMPLES + others + headers();
        self.bytes.saturating_sub(RESERVE) / least
    }

    /// The largest rings that so many CPUs can have.
    pub fn sizes(self, cpus: usize) -> RingSizes {
        let per_cpu = self.bytes.saturating_sub(RESERVE) / cpus.max(1);
        let side_band = power_of_two(per_cpu / 8, SIDE_BAND);
        let data_mappings = power_of_two(per_cpu / 32, DATA_MAPPINGS);
        let rest = per_cpu.saturating_sub(side_band + data_mappings + headers());
        RingSizes { samples: power_of_two(rest, SAMPLES), side_band, data_mappings }
    }
}

/// Each of a CPU's three rings has a page before its data.
fn headers() -> usize {
    3 * ::procfs::page_size() as usize
}

/// The largest power of two up to `most`, within `bounds`. No ring is smaller than a page.
fn power_of_two(most: usize, bounds: RangeInclusive<usize>) -> usize {
    let bytes = most.clamp(*bounds.start(), *bounds.end()).max(::procfs::page_size() as usize);
    1 << bytes.ilog2()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rings_of_the_most_cpus_stay_within_the_budget() {
        for bytes in (1..600).map(|step| step * 517_000) {
            let budget = RingBudget { bytes };
            for cpus in 1..=budget.most_cpus().min(512) {
                let RingSizes { samples, side_band, data_mappings } = budget.sizes(cpus);
                assert!(cpus * (samples + side_band + data_mappings + headers()) <= bytes);
                assert!(samples >= PLANNED_SAMPLES, "{cpus} CPUs in {bytes} bytes");
            }
        }
    }
}
