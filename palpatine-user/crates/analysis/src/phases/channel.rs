//! A signal's noise in one timeline, which decides what counts as a change in it.
//!
//! The noise is measured from the jumps between neighbouring readings. Nearly all neighbours are in
//! the same phase, so the jumps hardly depend on the phases that are still to be found.

use super::piece::{Level, MOST_SIGNALS};
use super::signals::{Signal, Signals};
use super::timeline::Timeline;

/// About how many pairs of neighbours are read, spread evenly over the timeline.
const MOST_PAIRS: usize = 20_000;
/// It takes this many rising pairs to say that a signal only ever rises.
const FEWEST_RISES: usize = 10;
/// The most noise that is put down to a signal's level, as a share of it.
const MOST_RELATIVE_NOISE: f64 = 0.5;
/// A signal's floor is at least this share of its mean.
const LEAST_FLOOR: f64 = 0.05;
/// The median jump of normal noise, in standard deviations.
const MEDIAN_JUMP: f64 = 0.954;
/// The 90th percentile of the jumps of normal noise, in standard deviations.
const LARGE_JUMP: f64 = 2.33;

/// A signal, calibrated for one timeline.
pub struct Channel<'a> {
    pub signal: &'a Signal,
    /// The signal's typical size, which makes differences in several signals comparable.
    pub scale: f64,
    /// The standard deviation of one reading.
    noise: f64,
    /// The standard deviation of one reading as a share of its level, for noise that grows with
    /// the level as a count's does.
    relative_noise: f64,
    /// A change is measured against the level plus this.
    floor: f64,
    /// The spread of all readings over the noise. Phases make it large.
    signal_to_noise: f64,
    /// Whether it only ever rises, as a row number or a running total does.
    is_monotonic: bool,
}

/// The difference between two levels of a signal.
pub struct Change {
    /// As a share of the larger level plus the floor.
    pub relative: f64,
    /// As a squared number of standard errors.
    pub evidence: f64,
}

/// The levels of two neighbouring steps.
struct Pair {
    before: f64,
    after: f64,
}

/// The channels to watch in `timeline`: at most [`MOST_SIGNALS`], and only those with readings.
pub fn calibrate<'a>(timeline: &Timeline, signals: &'a Signals) -> Vec<Channel<'a>> {
    let mut channels: Vec<Channel> =
        signals.list.iter().filter_map(|signal| Channel::new(timeline, signal)).collect();
    if signals.is_default && channels.len() > 1 {
        channels.retain(|channel| !channel.is_monotonic);
    }
    if channels.len() > MOST_SIGNALS {
        channels.sort_by(|a, b| b.signal_to_noise.total_cmp(&a.signal_to_noise));
        channels.truncate(MOST_SIGNALS);
    }
    channels
}

impl<'a> Channel<'a> {
    /// `None` if no two neighbouring steps have a reading.
    fn new(timeline: &Timeline, signal: &'a Signal) -> Option<Self> {
        let pair_at = |step| {
            let before = signal.level(timeline, step - 1)?;
            Some(Pair { before, after: signal.level(timeline, step)? })
        };
        let steps = (1..timeline.len()).step_by(timeline.len() / MOST_PAIRS + 1);
        let pairs: Vec<Pair> = steps.filter_map(pair_at).collect();
        if pairs.is_empty() {
            return None;
        }

        let count = pairs.len() as f64;
        let mean = pairs.iter().map(|pair| pair.before).sum::<f64>() / count;
        let squares: f64 = pairs.iter().map(|pair| (pair.before - mean).powi(2)).sum();
        let spread = (squares / count).sqrt();
        let scale = (mean.abs() + signal.floor).max(spread).max(f64::MIN_POSITIVE);
        let noise = noise_of(pairs.iter().map(Pair::jump));
        let always_rises = pairs.iter().all(|pair| pair.after > pair.before);
        Some(Self {
            signal,
            scale,
            noise,
            relative_noise: noise_of(pairs.iter().map(Pair::relative_jump))
                .min(MOST_RELATIVE_NOISE),
            floor: signal.floor.max(LEAST_FLOOR * mean.abs()),
            // The added hundredth keeps a nearly constant signal from looking perfect.
            signal_to_noise: spread / (noise + 0.01 * scale),
            is_monotonic: pairs.len() >= FEWEST_RISES && always_rises,
        })
    }

    /// How far two pieces' levels differ, if both have readings.
    pub fn change(&self, a: Level, b: Level) -> Option<Change> {
        let mean_a = a.mean()?;
        let mean_b = b.mean()?;
        let difference = mean_a - mean_b;
        let reference = mean_a.abs().max(mean_b.abs()) + self.floor;
        let noise = self.noise.max(self.relative_noise * a.plus(b).mean()?.abs());
        let variance = noise * noise * (1.0 / a.count + 1.0 / b.count);
        Some(Change {
            relative: difference.abs() / reference.max(f64::MIN_POSITIVE),
            evidence: difference.powi(2) / variance.max(f64::MIN_POSITIVE),
        })
    }
}

impl Pair {
    fn jump(&self) -> f64 {
        (self.after - self.before).abs()
    }

    fn relative_jump(&self) -> f64 {
        self.jump() / self.before.abs().midpoint(self.after.abs()).max(f64::MIN_POSITIVE)
    }
}

/// The standard deviation of the noise that one jump or more suggest.
///
/// It is the larger of two estimates. That from the 90th percentile sees the long tails of
/// multiplexed counts, which the median misses. Neither sees a few changes of phase.
fn noise_of(jumps: impl Iterator<Item = f64>) -> f64 {
    let mut jumps: Vec<f64> = jumps.collect();
    let mut percentile = |rank: usize| {
        let index = (jumps.len() - 1) * rank / 100;
        let (_, jump, _) = jumps.select_nth_unstable_by(index, f64::total_cmp);
        *jump
    };
    // If phases change at more than a tenth of the steps, the 90th percentile is no noise. It then
    // lies far above the 75th.
    let large = percentile(90).min(6.0 * percentile(75));
    (percentile(50) / MEDIAN_JUMP).max(large / LARGE_JUMP)
}
