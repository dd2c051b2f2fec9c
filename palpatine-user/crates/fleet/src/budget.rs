//! Keeps the agent within its share of the machine, by sampling less often.

/// Nanoseconds that a sample takes from the sampled CPU: the interrupt, and the walk with cold
/// caches. That happens in the interrupted program, so the agent's own CPU time lacks it.
const SAMPLE_COST_NS: f64 = 30_000.0;
/// The part of the budget to aim at. The rest is slack, so that the rate doesn't change at every
/// window.
const AIM: f64 = 0.8;

/// What profiling has taken in one window.
pub struct Cost {
    /// The window's length.
    pub length_ns: u64,
    /// The agent's own CPU time.
    pub collector_ns: u64,
    pub samples: u64,
}

/// Chooses the whole number that the sampling rate is divided by.
pub struct Budget {
    allowed_cpus: f64,
    /// The rate that the user asked for, in hertz.
    full_frequency: u64,
    slowdown: u32,
}

impl Budget {
    pub fn new(allowed_cpus: f64, full_frequency: u64) -> Self {
        Self { allowed_cpus, full_frequency, slowdown: 1 }
    }

    /// The divisor of the rate. It is 1 at the full rate, and never takes the rate below 1 Hz.
    pub fn slowdown(&self) -> u32 {
        self.slowdown
    }

    /// The rate that results, in hertz.
    pub fn frequency(&self) -> f64 {
        self.full_frequency as f64 / f64::from(self.slowdown)
    }

    /// Slows down if a window was over the budget, and speeds up if a higher rate would meet the
    /// aim.
    pub fn update(&mut self, cost: Cost) {
        let used_ns = cost.collector_ns as f64 + cost.samples as f64 * SAMPLE_COST_NS;
        let used_cpus = used_ns / cost.length_ns.max(1) as f64;
        // This takes all of the cost to grow with the rate. The next windows correct the error.
        let fitting = f64::from(self.slowdown) * used_cpus / (AIM * self.allowed_cpus);
        let fitting = (fitting.ceil() as u32).clamp(1, self.full_frequency as u32);
        if used_cpus > self.allowed_cpus || fitting < self.slowdown {
            self.slowdown = fitting;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs windows of a second under a steady load, and returns the CPUs that profiling then
    /// takes.
    fn settle(budget: &mut Budget, busy_cpus: f64) -> f64 {
        for _ in 0..20 {
            let samples = (busy_cpus * budget.frequency()) as u64;
            budget.update(Cost { length_ns: 1_000_000_000, collector_ns: 2_000_000, samples });
        }
        0.002 + busy_cpus * budget.frequency() * SAMPLE_COST_NS / 1e9
    }

    #[test]
    fn the_rate_follows_the_load_down_and_up() {
        let mut budget = Budget::new(0.01, 1000);
        for busy_cpus in [64.0, 4.0, 16.0] {
            let used = settle(&mut budget, busy_cpus);
            assert!((0.007..=0.01).contains(&used), "{used} with {busy_cpus} busy CPUs");
        }
        settle(&mut budget, 0.0);
        assert_eq!(budget.slowdown(), 1);
    }
}
