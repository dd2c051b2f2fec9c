//! Which cache holds some data, and how fast one core can stream it from there.

use palpatine_profile::{Bandwidth, Machine};

/// Stand in for what a recording doesn't say. They steer decisions, and are never shown.
const USUAL_CACHES: [u64; 3] = [32 << 10, 1 << 20, 32 << 20];
const USUAL_BYTES_PER_CYCLE: [f64; 4] = [48.0, 20.0, 8.0, 4.0];
/// The share of memory's ceiling that one stream reaches, and two, and more.
const SHARE_BY_STREAMS: [f64; 3] = [0.65, 0.8, 0.9];

/// The memory of a recording's machine, as one core sees it.
pub(crate) struct Caches {
    /// From the first level on. There is at least one.
    sizes: Vec<u64>,
    /// In bytes a cycle, by rising size.
    ladder: Vec<(f64, f64)>,
    /// Whether `sizes` are the machine's own.
    pub are_known: bool,
}

impl Caches {
    pub fn of(machine: Option<&Machine>) -> Self {
        let own = machine.map(|machine| machine.caches.clone()).filter(|sizes| !sizes.is_empty());
        let are_known = own.is_some();
        let sizes = own.unwrap_or(USUAL_CACHES.to_vec());
        let ladder = match machine.and_then(|machine| machine.ceilings.as_ref()) {
            Some(ceilings) => {
                let step = |level: &Bandwidth| (level.bytes as f64, level.gb_per_s / ceilings.ghz);
                ceilings.bandwidths.iter().map(step).collect()
            }
            None => {
                let held = sizes.iter().take(3).map(|size| *size as f64 / 2.0);
                let mut ladder: Vec<_> = held.zip(USUAL_BYTES_PER_CYCLE).collect();
                ladder.push((ladder[ladder.len() - 1].0 * 4.0, USUAL_BYTES_PER_CYCLE[3]));
                ladder
            }
        };
        Self { sizes, ladder, are_known }
    }

    /// The first cache that holds this many bytes, from 0, or the number of caches if none does.
    pub fn level_of(&self, bytes: f64) -> usize {
        self.sizes.iter().take_while(|size| bytes > **size as f64).count()
    }

    /// Whether this many bytes are more than the core's own caches hold, which are the first two.
    pub fn is_far(&self, bytes: f64) -> bool {
        self.level_of(bytes) >= self.sizes.len().min(2)
    }

    /// The largest cache that is too small for this many bytes: its level from 1, and its size.
    pub fn outgrown_by(&self, bytes: f64) -> Option<(usize, u64)> {
        let level = self.level_of(bytes);
        Some((level, self.sizes[level.checked_sub(1)?])).filter(|_| self.are_known)
    }

    /// The bytes a cycle for data that is used again after `distance` bytes, in a loop with this many
    /// `streams`. Between two measured sizes, the time of a byte is interpolated on a logarithmic scale.
    pub fn bytes_per_cycle(&self, distance: f64, streams: usize) -> f64 {
        let next = self.ladder.partition_point(|(size, _)| *size < distance);
        let (small, fast) = self.ladder[next.saturating_sub(1)];
        let (large, slow) = self.ladder[next.min(self.ladder.len() - 1)];
        let position =
            if large > small { (distance / small).ln() / (large / small).ln() } else { 0.0 };
        let is_memory = self.ladder.last().is_some_and(|(largest, _)| distance > largest / 2.0);
        let reached = if is_memory {
            SHARE_BY_STREAMS[streams.clamp(1, SHARE_BY_STREAMS.len()) - 1]
        } else {
            1.0
        };
        reached / ((1.0 - position) / fast + position / slow)
    }
}
