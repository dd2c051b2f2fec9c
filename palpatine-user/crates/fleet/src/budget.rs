//! Keeps the agent within its share of the machine, by sampling less often.

/// Nanoseconds that a sample takes from the sampled CPU: the interrupt, and the walk with cold caches.
const SAMPLE_COST: f64 = 30_000.0;
/// It aims at this part of the budget, so that it doesn't change its rate at every window.
const AIM: f64 = 0.8;

pub struct Budget {
    /// In CPUs.
    allowed: f64,
    slowest: u32,
    pub slowdown: u32,
}

impl Budget {
    pub fn new(allowed: f64, frequency: u64) -> Self {
        Self { allowed, slowest: frequency as u32, slowdown: 1 }
    }

    /// Takes what the collector used in `time`, both in nanoseconds, and the samples of that time.
    pub fn update(&mut self, time: u64, collector: u64, samples: u64) {
        let used = (collector as f64 + samples as f64 * SAMPLE_COST) / time.max(1) as f64;
        let fitting = ((f64::from(self.slowdown) * used / (AIM * self.allowed)).ceil() as u32)
            .clamp(1, self.slowest);
        if used > self.allowed || fitting < self.slowdown {
            self.slowdown = fitting;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_follows_the_load_down_and_up() {
        let mut budget = Budget::new(0.01, 1000);
        let mut settle = |busy_cpus: u64| {
            for _ in 0..20 {
                budget.update(
                    1_000_000_000,
                    2_000_000,
                    busy_cpus * 1000 / u64::from(budget.slowdown),
                );
            }
            0.002 + (busy_cpus * 1000) as f64 / f64::from(budget.slowdown) * SAMPLE_COST / 1e9
        };
        assert!([64, 4, 16].map(&mut settle).iter().all(|used| (0.007..=0.01).contains(used)));
        settle(0);
        assert_eq!(budget.slowdown, 1);
    }
}
