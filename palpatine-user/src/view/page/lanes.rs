//! The timeline's lanes, which show when each of the busiest threads ran.

use palpatine_profile::{Owner, Profile, Sample};
use rustc_hash::FxHashMap;

/// How many lanes stand for one thread each. All other threads share one more.
const MOST_LANES: usize = 12;

/// Sorts samples into lanes. A thread has a lane for each set of attributes, such as each region.
pub struct Lanes {
    /// The busiest first, each as a thread's name and tid. The last may be the shared one.
    pub names: Vec<String>,
    /// The owners of the lanes that aren't shared.
    owners: Vec<Owner>,
}

impl Lanes {
    /// Ranks by the samples of the whole profile, so that lanes stay in place when the page zooms.
    pub fn new(profile: &Profile) -> Self {
        let mut counts: FxHashMap<Owner, f64> = FxHashMap::default();
        for sample in profile.data.samples.iter().filter(|sample| sample.count != 0) {
            *counts.entry(sample.owner()).or_default() += sample.count as f64;
        }
        let mut owners: Vec<Owner> = counts.keys().copied().collect();
        owners.sort_by(|a, b| counts[b].total_cmp(&counts[a]).then(a.cmp(b)));
        owners.truncate(MOST_LANES);

        let threads = owners.iter().filter_map(|owner| profile.threads.get(owner.thread?));
        let mut names: Vec<String> =
            threads.map(|thread| format!("{} {}", thread.name, thread.tid)).collect();
        if counts.len() > owners.len() {
            names.push(format!("{} more", counts.len() - owners.len()));
        }
        Self { names, owners }
    }

    /// The position of a sample's lane in `names`.
    pub fn lane_of(&self, sample: &Sample) -> u32 {
        let lane = self.owners.iter().position(|owner| *owner == sample.owner());
        lane.unwrap_or(self.owners.len()) as u32
    }
}
