//! Pyroscope's push API: pprof profiles in JSON, one for each set of labels.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use palpatine_formats::{Marks, pprof};
use palpatine_profile::{Event, EventId, IdVec, Owner, Profile, Sample, Thread, ThreadId};
use prost::Message;
use serde::Serialize;

use super::push::{MAX_PART_BYTES, Protocol, WindowId, encode_in_parts};
use crate::http::gzip;

/// Most labels of a series. The server rejects a series with more.
const MAX_LABELS: usize = 30;
/// Most bytes of a label's value. The server rejects a series with a longer one.
const MAX_VALUE_BYTES: usize = 2048;

pub const PROTOCOL: Protocol = Protocol {
    name: "pyroscope",
    path: "/push.v1.PusherService/Push",
    content_type: "application/json",
    may_retry: |status| matches!(status, 429 | 500 | 502..=504),
    rejected_part: |_| None,
    // The server's limit is an hour.
    max_age: Duration::from_secs(55 * 60),
    encode,
};

/// The body of one request.
#[derive(Default, Serialize)]
struct PushRequest<'a> {
    series: Vec<Series<'a>>,
}

/// A profile with its labels.
#[derive(Serialize)]
struct Series<'a> {
    labels: &'a [Label],
    samples: [RawSample; 1],
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Label {
    name: String,
    value: String,
}

/// What Pyroscope calls a sample, which is a whole profile.
#[derive(Serialize)]
struct RawSample {
    /// A UUID, which is the same when the profile is sent again.
    #[serde(rename = "ID")]
    id: String,
    /// Gzipped pprof, in base64.
    #[serde(rename = "rawProfile")]
    raw_profile: String,
}

fn encode(mut profile: Profile, window: WindowId) -> Vec<Vec<u8>> {
    let mut samples_of: BTreeMap<(EventId, Owner), Vec<Sample>> = BTreeMap::new();
    for sample in std::mem::take(&mut profile.data.samples) {
        let alone =
            Sample { thread: ThreadId::FIRST, attributes: None, event: EventId::FIRST, ..sample };
        samples_of.entry((sample.event, sample.owner())).or_default().push(alone);
    }
    let events = std::mem::take(&mut profile.meta.events);
    let mut all_series: BTreeMap<(EventId, Vec<Label>), Vec<Sample>> = BTreeMap::new();
    for ((event, owner), samples) in samples_of {
        let (name, _) = profile_type(&events[event.index()]);
        all_series
            .entry((event, series_labels(&profile, name, owner)))
            .or_default()
            .extend(samples);
    }
    strip_for_pprof(&mut profile);

    let mut requests: Vec<PushRequest> = Vec::new();
    // A full request stands in for the one before the first.
    let mut request_bytes = MAX_PART_BYTES;
    let mut part_number = 0;
    for ((event, labels), samples) in &all_series {
        let event = &events[event.index()];
        profile.meta.events = vec![Event { name: profile_type(event).1, ..event.clone() }];
        for part in encode_in_parts(&mut profile, samples, encode_pprof) {
            if request_bytes + part.len() > MAX_PART_BYTES {
                requests.push(PushRequest::default());
                request_bytes = 0;
            }
            request_bytes += part.len();
            part_number += 1;
            let raw_profile = BASE64_STANDARD.encode(gzip(&part));
            let sample = RawSample { id: uuid(window, part_number), raw_profile };
            let request = requests.last_mut().expect("the first part begins a request");
            request.series.push(Series { labels, samples: [sample] });
        }
    }
    let to_json = |request| serde_json::to_vec(&request).expect("it holds only strings and lists");
    requests.into_iter().map(to_json).collect()
}

fn encode_pprof(part: &Profile) -> Vec<u8> {
    pprof::build(part, &Marks::default()).encode_to_vec()
}

/// The name of an event's series, and that of its sample type. Neither may have a hyphen.
fn profile_type(event: &Event) -> (&'static str, String) {
    let name = match Event::flag(&event.name) {
        Some("--memory") => "memory",
        Some("--io") => "io",
        Some(_) => "off_cpu",
        None => return ("process_cpu", "cpu".into()),
    };
    (name, pprof::sample_type(event).replace('-', "_"))
}

/// The labels of an owner's series with this `name`, within the server's limits.
fn series_labels(profile: &Profile, name: &str, owner: Owner) -> Vec<Label> {
    let mut labels = profile.meta.labels.clone();
    labels.extend(profile.own_labels(owner));
    labels.retain(|name, value| !value.is_empty() && name != "service_name");
    let service = labels.remove("service").unwrap_or_else(|| "unknown".into());

    // If some labels have to go, it is the facts of the host other than its name.
    let mut optional: Vec<_> = labels.into_iter().collect();
    optional.sort_by_key(|(name, _)| name != "host" && profile.meta.labels.contains_key(name));
    let required = [("__name__".into(), name.into()), ("service_name".into(), service)];
    let label = |(name, mut value): (String, String)| {
        value.truncate(value.floor_char_boundary(MAX_VALUE_BYTES));
        Label { name, value }
    };
    required.into_iter().chain(optional).take(MAX_LABELS).map(label).collect()
}

/// Leaves one thread without labels, since each label on a pprof sample would make a series of its
/// own.
fn strip_for_pprof(profile: &mut Profile) {
    profile.processes = IdVec::default();
    profile.threads = vec![Thread::default()].into();
    profile.attributes = IdVec::default();
    profile.meta.labels.clear();
}

/// The store's id in the upper 64 bits, then the window's number in 40 and the part's in 24.
fn uuid(window: WindowId, part_number: u128) -> String {
    let id = (u128::from(window.store) << 64 | u128::from(window.number) << 24) + part_number;
    let digits = format!("{id:032x}");
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &digits[range]).join("-")
}
