//! Keeps the sampler out of step with the program.
//!
//! If a program's cycle is a multiple of the sampling period, every sample finds it at the same few
//! points, and no number of samples mends that. A rate that is a little off sweeps through the cycle.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

/// The sweeps in a second through a cycle that is as long as the period that was asked for.
const SWEEPS: Range<f64> = 7.0..12.0;
/// The bounds on how far a rate is from the one that was asked for, at the fewest sweeps.
const LEAST_DEVIATION: f64 = 0.007;
const MOST_DEVIATION: f64 = 0.04;

/// Draws the factors that rates are multiplied by. They are above and below 1 in turn.
pub struct Dither {
    random: RandomState,
    draws: u64,
    is_above: bool,
}

impl Default for Dither {
    fn default() -> Self {
        let random = RandomState::new();
        Self { is_above: random.hash_one(0).is_multiple_of(2), random, draws: 0 }
    }
}

impl Dither {
    /// The next factor for a rate of about `frequency` samples a second.
    pub fn next(&mut self, frequency: u64) -> f64 {
        self.draws += 1;
        self.is_above = !self.is_above;
        let uniform = self.random.hash_one(self.draws) as f64 / u64::MAX as f64;
        let least = (SWEEPS.start / frequency as f64).clamp(LEAST_DEVIATION, MOST_DEVIATION);
        let deviation = least * (1.0 + uniform * (SWEEPS.end / SWEEPS.start - 1.0));
        if self.is_above { 1.0 + deviation } else { 1.0 - deviation }
    }
}
