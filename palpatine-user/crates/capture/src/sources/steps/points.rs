//! Chooses the instruction at which a loop is counted.
//!
//! On some CPUs, such as AMD's Zen 4, all code in the cache line of an execute breakpoint runs about
//! eight times slower. There a breakpoint has to stay out of the lines in which the program spends time.

use std::sync::LazyLock;

use palpatine_loops::CACHE_LINE;

use super::breakpoint::Watch;
use super::survey::Position;

/// A line is busy once it has this many samples, and this share of all.
const BUSY_SAMPLES: u64 = 2;
const BUSY_SHARE: f64 = 0.01;
/// Counts are halved at this many samples, so that a line that turns busy late is soon noticed.
const MOST_SAMPLES: u64 = 1000;

/// It is measured once, and only if some line is busy.
static SLOWS_NEIGHBOURS: LazyLock<bool> = LazyLock::new(|| slows_neighbours().unwrap_or(true));

struct Point {
    address: u64,
    /// The recent samples in its line.
    samples: u64,
}

/// Where one loop can still be counted without harm.
pub struct Points {
    /// The loop's own watch, which serves as it is unless it is on an instruction.
    watch: Watch,
    /// The best first.
    usable: Vec<Point>,
    all_samples: u64,
}

impl Points {
    /// `others` are further instructions that each iteration runs once.
    pub fn new(watch: Watch, others: &[u64]) -> Self {
        let usable = match watch {
            Watch::Execute(head) => [&[head], others].concat(),
            Watch::Access(_) => Vec::new(),
        };
        let usable = usable.into_iter().map(|address| Point { address, samples: 0 }).collect();
        Self { watch, usable, all_samples: 0 }
    }

    /// What to watch, or `None` if every place would slow the program down.
    pub fn best(&self) -> Option<Watch> {
        match self.watch {
            Watch::Execute(_) => Some(Watch::Execute(self.usable.first()?.address)),
            Watch::Access(_) => Some(self.watch),
        }
    }

    /// Takes in new samples, and gives up the points whose lines they show to be busy.
    pub fn update(&mut self, positions: &[Position]) {
        self.count(positions);
        let least = BUSY_SAMPLES.max((BUSY_SHARE * self.all_samples as f64) as u64);
        self.usable.retain(|point| point.samples < least || !*SLOWS_NEIGHBOURS);
    }

    fn count(&mut self, positions: &[Position]) {
        if self.all_samples >= MOST_SAMPLES {
            self.all_samples /= 2;
            self.usable.iter_mut().for_each(|point| point.samples /= 2);
        }
        for Position { leaf, samples, .. } in positions {
            self.all_samples += u64::from(*samples);
            // The samples that a hit holds up are taken at the breakpoint itself.
            let is_beside = |point: &&mut Point| {
                point.address / CACHE_LINE == leaf / CACHE_LINE && point.address != *leaf
            };
            for point in self.usable.iter_mut().filter(is_beside) {
                point.samples += u64::from(*samples);
            }
        }
    }
}

/// Times a loop of palpatine's own with and without a breakpoint in its line.
#[cfg(target_arch = "x86_64")]
fn slows_neighbours() -> Option<bool> {
    use super::breakpoint::Breakpoint;
    use crate::events::perf;
    use crate::host::sys;

    const TRIES: usize = 5;
    let time_once = |_| {
        let start = perf::now();
        sys::run_small_loop();
        perf::now() - start
    };
    let without = (0..TRIES).map(time_once).min()?;
    let this_thread = 0;
    let mut breakpoint =
        Breakpoint::open(this_thread, Watch::Execute(sys::beside_small_loop())).ok()?;
    breakpoint.top_up(1).ok()?;
    let with = (0..TRIES).map(time_once).min()?;
    log::debug!("a loop takes {without} ns, and {with} ns beside a breakpoint");
    Some(2 * with > 3 * without)
}

#[cfg(not(target_arch = "x86_64"))]
fn slows_neighbours() -> Option<bool> {
    None
}
