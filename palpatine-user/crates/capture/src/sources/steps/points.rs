//! Chooses the instruction at which a loop is counted.
//!
//! On some CPUs, such as AMD's Zen 4, all code in the cache line of an execute breakpoint runs about
//! eight times slower. There a breakpoint has to stay out of the lines in which the program spends time.

use palpatine_loops::CACHE_LINE;

use super::breakpoint::Watch;
use super::costs::COSTS;
use super::survey::Position;

/// A line is busy once it has this many samples, and this share of all.
const BUSY_SAMPLES: f64 = 2.0;
const BUSY_SHARE: f64 = 0.01;
/// Counts are halved at this many samples, so that a line that turns busy late is soon noticed.
const MOST_SAMPLES: f64 = 1000.0;
/// Hits may account for this many times the samples that their usual cost would, up to this share.
const HIT_MARGIN: f64 = 3.0;
const MOST_HIT_SHARE: f64 = 0.1;

struct Point {
    address: u64,
    /// The recent samples in its line.
    samples: f64,
}

/// Where one loop can still be counted without harm.
pub struct Points {
    /// The loop's own watch, which serves as it is unless it is on an instruction.
    watch: Watch,
    /// The best first.
    usable: Vec<Point>,
    all_samples: f64,
}

impl Points {
    /// `others` are further instructions that each iteration runs once.
    pub fn new(watch: Watch, others: &[u64]) -> Self {
        let usable = match watch {
            Watch::Execute(head) => [&[head], others].concat(),
            Watch::Access(_) => Vec::new(),
        };
        let usable = usable.into_iter().map(|address| Point { address, samples: 0.0 }).collect();
        Self { watch, usable, all_samples: 0.0 }
    }

    /// What to watch, or `None` if every place would slow the program down.
    pub fn best(&self) -> Option<Watch> {
        match self.watch {
            Watch::Execute(_) => Some(Watch::Execute(self.usable.first()?.address)),
            Watch::Access(_) => Some(self.watch),
        }
    }

    /// Takes in the samples and the number of hits since the last call, and gives up the points whose
    /// lines they show to be busy.
    pub fn update(&mut self, positions: &[Position], hits: usize) {
        if self.all_samples >= MOST_SAMPLES {
            self.all_samples /= 2.0;
            self.usable.iter_mut().for_each(|point| point.samples /= 2.0);
        }
        let samples_where = |is_wanted: &dyn Fn(u64) -> bool| {
            positions
                .iter()
                .filter(|at| is_wanted(at.leaf))
                .map(|at| f64::from(at.samples))
                .sum::<f64>()
        };
        let new_samples = samples_where(&|_| true);
        self.all_samples += new_samples;
        for point in &mut self.usable {
            point.samples += samples_where(&|leaf| leaf / CACHE_LINE == point.address / CACHE_LINE);
        }
        // The samples that hits hold up are taken in the breakpoint's line too.
        if let ([first, .., last], Some(armed), 1..) = (positions, self.usable.first_mut(), hits) {
            let share =
                (hits as u64 * COSTS.hit_ns) as f64 / (last.time - first.time).max(1) as f64;
            armed.samples -= new_samples * (HIT_MARGIN * share).min(MOST_HIT_SHARE);
        }
        let least = BUSY_SAMPLES.max(BUSY_SHARE * self.all_samples);
        self.usable.retain(|point| point.samples < least || !COSTS.slows_neighbours);
    }
}
