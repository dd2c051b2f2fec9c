//! The timeline's lanes, which show when each of the busiest threads ran or waited.

use std::hash::BuildHasher;

use palpatine_analysis::own::Ownership;
use palpatine_analysis::table::PHASE;
use palpatine_profile::{EventId, IdVec, Interner, Labels, Line, Profile, Sample, ThreadId};
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Serialize;

use crate::view::text::file_name;

/// The threads with the most of any one event each get a lane. All others share one more.
const LANES_PER_EVENT: usize = 12;

/// Who a lane stands for. A store that has been thinned tells threads apart only by their labels.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Identity {
    pid: u32,
    tid: u32,
    name: String,
    labels: Labels,
}

impl Identity {
    fn of(profile: &Profile, thread: ThreadId) -> Self {
        let mut labels = profile.own_labels(thread);
        labels.remove(PHASE);
        let own = &profile.threads[thread];
        let pid = profile.process_of(thread).map_or(0, |process| process.pid);
        Self { pid, tid: own.tid, name: own.name.clone(), labels }
    }

    fn key(&self) -> String {
        format!("{:012x}", FxBuildHasher.hash_one(self) >> 16)
    }

    /// Its name and tid, and what tells it from the `others` that have the same.
    fn title(&self, others: &[&Self]) -> String {
        let namesakes =
            || others.iter().filter(|other| other.name == self.name && other.tid == self.tid);
        let mut words = vec![self.name.clone()];
        if self.tid != 0 {
            words.push(self.tid.to_string());
        }
        if namesakes().any(|other| other.pid != self.pid) {
            words.push(format!("pid={}", self.pid));
        }
        for (name, value) in &self.labels {
            if namesakes().any(|other| other.labels.get(name) != Some(value)) {
                words.push(format!("{name}={value}"));
            }
        }
        words.join(" ")
    }
}

/// For each thread, whether it is in the lane with this key.
pub fn threads_of(profile: &Profile, key: &str) -> IdVec<ThreadId, bool> {
    profile.threads.ids().map(|thread| Identity::of(profile, thread).key() == key).collect()
}

/// Sorts samples into lanes. Each list has an entry for each lane, and the last lane may be the one
/// that all other threads share.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Lanes {
    /// A thread's name and tid.
    #[serde(rename = "lanes")]
    names: Vec<String>,
    /// What stands for it in an address, whatever else is loaded. The shared lane has an empty one.
    pub lane_keys: Vec<String>,
    /// By event, the function and the line where it has the most, or an empty string.
    lane_places: Vec<Vec<String>>,
    #[serde(skip)]
    of_threads: IdVec<ThreadId, u32>,
}

impl Lanes {
    /// Ranks by the samples of the whole profile, so that lanes stay in place when the page zooms.
    pub fn new(profile: &Profile) -> Self {
        let mut identities = Vec::new();
        let mut interner: Interner<Identity, usize> = Interner::default();
        let identity_of: IdVec<ThreadId, usize> = (profile.threads.ids())
            .map(|thread| {
                interner.intern(Identity::of(profile, thread), |new| identities.push(new.clone()))
            })
            .collect();
        let mut weights = vec![vec![0.0; identities.len()]; profile.meta.events.len()];
        for sample in &profile.data.samples {
            weights[sample.event.index()][identity_of[sample.thread]] += sample.weight as f64;
        }

        let mut chosen: Vec<usize> = Vec::new();
        for of_event in &weights {
            let mut ranked: Vec<usize> =
                (0..identities.len()).filter(|index| of_event[*index] > 0.0).collect();
            ranked.sort_by(|a, b| of_event[*b].total_cmp(&of_event[*a]));
            ranked.truncate(LANES_PER_EVENT);
            ranked.retain(|index| !chosen.contains(index));
            chosen.extend(ranked);
        }
        let lane_of = |index: &usize| {
            chosen.iter().position(|own| own == index).unwrap_or(chosen.len()) as u32
        };
        let owners: Vec<&Identity> = chosen.iter().map(|index| &identities[*index]).collect();
        let mut lanes = Self {
            names: owners.iter().map(|owner| owner.title(&owners)).collect(),
            lane_keys: owners.iter().map(|owner| owner.key()).collect(),
            lane_places: Vec::new(),
            of_threads: identity_of.map(lane_of),
        };
        if profile.data.samples.iter().any(|sample| lanes.lane_of(sample) as usize == chosen.len())
        {
            lanes.names.push("other threads".into());
            lanes.lane_keys.push(String::new());
        }
        lanes.lane_places = lanes.places(profile);
        lanes
    }

    /// The position of a sample's lane in the lists.
    pub fn lane_of(&self, sample: &Sample) -> u32 {
        self.of_threads[sample.thread]
    }

    /// A sample counts for its innermost line of the user's own, or else for its innermost outside the kernel.
    fn places(&self, profile: &Profile) -> Vec<Vec<String>> {
        let code = &profile.code;
        let own_lines = Ownership::new(code).innermost(code);
        let mut weights: FxHashMap<(u32, EventId, Line), f64> = FxHashMap::default();
        for sample in &profile.data.samples {
            let outside_kernel =
                || code.calls(sample.stack).find(|line| !code.in_kernel(line.function)).copied();
            if let Some(line) = own_lines[sample.stack].or_else(outside_kernel)
                && !code.is_placeholder(line.function)
            {
                *weights.entry((self.lane_of(sample), sample.event, line)).or_default() +=
                    sample.weight as f64;
            }
        }
        let mut heaviest = vec![vec![(0.0, None); profile.meta.events.len()]; self.names.len()];
        for ((lane, event, line), weight) in weights {
            let best = &mut heaviest[lane as usize][event.index()];
            if weight > best.0 {
                *best = (weight, Some(line));
            }
        }
        let text = |line: Line| match code.source_path(line.source) {
            Some(path) if line.number != 0 => {
                format!("{}, {}:{}", code.names[line.function], file_name(path), line.number)
            }
            _ => code.names[line.function].clone(),
        };
        let texts = |lane: Vec<(f64, Option<Line>)>| {
            lane.into_iter().map(|(_, line)| line.map(text).unwrap_or_default()).collect()
        };
        heaviest.into_iter().map(texts).collect()
    }
}
