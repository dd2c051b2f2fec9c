//! Cuts a window into series, as Pyroscope stores them: one for each event and set of labels.
//!
//! OTLP is cut in the same way, since Pyroscope is a common end of that road too.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use palpatine_formats::pprof;
use palpatine_profile::{
    Event, EventId, IdVec, Labels, Owner, Profile, Sample, Thread, ThreadId, io, position_or_push,
    wait,
};

/// Most labels of a series. Pyroscope rejects one with more than 30, and adds up to 5 itself.
const MAX_LABELS: usize = 25;
/// Most bytes of a label's value. Pyroscope rejects a series with a longer one.
const MAX_VALUE_BYTES: usize = 2048;
/// Labels that may have thousands of values in a window. A server allows only so many series, 5,000 by
/// default, so each keeps this many of its heaviest values for each event.
const WIDE_LABELS: [&str; 3] = [io::PATH, wait::LOCK, wait::WAKER];
const MAX_WIDE_VALUES: usize = 10;
const OTHER_VALUES: &str = "[other]";
/// The [`Series::family`] of CPU time.
pub const CPU: &str = "process_cpu";
/// The [`Series::family`] of the events of `--memory`.
pub const MEMORY: &str = "memory";

pub struct Series {
    /// Pyroscope's name for the group of events that it belongs to.
    pub family: &'static str,
    /// It has the name of its sample type, which may have no hyphen.
    pub event: Event,
    /// They always include `service`, and never a process's or a thread's id.
    pub labels: Labels,
    /// They are of the first event, and of a thread that has at most a name.
    pub samples: Vec<Sample>,
}

/// Takes the samples out of `profile`, and leaves the tables that they refer to. Threads keep their
/// names only `with_thread_names`.
pub fn cut(profile: &mut Profile, with_thread_names: bool) -> Vec<Series> {
    let mut samples_of: BTreeMap<(EventId, Owner), Vec<Sample>> = BTreeMap::new();
    for sample in std::mem::take(&mut profile.data.samples) {
        samples_of.entry((sample.event, sample.owner())).or_default().push(sample);
    }
    let heaviest = heaviest_values(profile, &samples_of);
    let mut threads: Vec<Thread> = Vec::new();
    let mut all: BTreeMap<(EventId, Labels), Vec<Sample>> = BTreeMap::new();
    for ((event, owner), samples) in samples_of {
        let name = profile.label(owner, "thread").filter(|_| with_thread_names).unwrap_or_default();
        let named = || Thread { name: name.to_string(), ..Thread::default() };
        let thread =
            ThreadId::new(position_or_push(&mut threads, |known| known.name == name, named));
        let plain = |sample| Sample { thread, attributes: None, event: EventId::FIRST, ..sample };
        let mut labels = labels_of(profile, owner);
        for name in WIDE_LABELS {
            if let Some(value) = labels.get_mut(name)
                && profile.attributes_of(owner).is_some_and(|own| own.contains_key(name))
                && !heaviest[&(event, name)].contains(value)
            {
                *value = OTHER_VALUES.into();
            }
        }
        all.entry((event, labels)).or_default().extend(samples.into_iter().map(plain));
    }
    profile.processes = IdVec::default();
    profile.threads = threads.into();
    profile.attributes = IdVec::default();
    profile.meta.labels.clear();

    let series = |((event, labels), samples): ((EventId, Labels), _)| {
        let event = &profile.meta.events[event.index()];
        let family = match Event::flag(&event.name) {
            Some("--memory") => MEMORY,
            Some("--io") => "io",
            Some(_) => "off_cpu",
            None => CPU,
        };
        let name =
            if family == CPU { "cpu".into() } else { pprof::sample_type(event).replace('-', "_") };
        Series { family, event: Event { name, ..event.clone() }, labels, samples }
    };
    all.into_iter().map(series).collect()
}

/// The values that each of the [`WIDE_LABELS`] keeps for each event.
fn heaviest_values(
    profile: &Profile,
    samples_of: &BTreeMap<(EventId, Owner), Vec<Sample>>,
) -> BTreeMap<(EventId, &'static str), Vec<String>> {
    let mut weights: BTreeMap<_, BTreeMap<&String, u64>> = BTreeMap::new();
    for ((event, owner), samples) in samples_of {
        for name in WIDE_LABELS {
            if let Some(value) = profile.attributes_of(*owner).and_then(|all| all.get(name)) {
                let weight: u64 = samples.iter().map(|sample| sample.weight).sum();
                *weights.entry((*event, name)).or_default().entry(value).or_default() += weight;
            }
        }
    }
    let heaviest = |weights: BTreeMap<&String, u64>| {
        let mut values: Vec<_> = weights.into_iter().collect();
        values.sort_by_key(|(_, weight)| Reverse(*weight));
        values.into_iter().take(MAX_WIDE_VALUES).map(|(value, _)| value.clone()).collect()
    };
    weights.into_iter().map(|(key, weights)| (key, heaviest(weights))).collect()
}

/// The labels of an owner's series, within the server's limits.
fn labels_of(profile: &Profile, owner: Owner) -> Labels {
    let mut labels = profile.meta.labels.clone();
    labels.extend(profile.own_labels(owner));
    labels.retain(|name, value| !value.is_empty() && name != "service_name");
    labels.entry("service".into()).or_insert_with(|| "unknown".into());

    // If some labels have to go, it is the facts of the host other than its name.
    let mut labels: Vec<_> = labels.into_iter().collect();
    labels.sort_by_key(|(name, _)| {
        (name != "service" && name != "host", profile.meta.labels.contains_key(name))
    });
    labels.truncate(MAX_LABELS);
    for (_, value) in &mut labels {
        value.truncate(value.floor_char_boundary(MAX_VALUE_BYTES));
    }
    labels.into_iter().collect()
}
