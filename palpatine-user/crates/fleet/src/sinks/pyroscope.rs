//! Pyroscope's push API: pprof profiles in JSON, one for each set of labels.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use palpatine_formats::{Marks, pprof};
use palpatine_profile::{IdVec, Owner, Profile, Sample, Thread, ThreadId};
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
    let labels_of: BTreeMap<Owner, Vec<Label>> =
        profile.owners().into_iter().map(|owner| (owner, series_labels(&profile, owner))).collect();
    let mut samples_of: BTreeMap<&[Label], Vec<Sample>> = BTreeMap::new();
    for sample in std::mem::take(&mut profile.data.samples) {
        let unlabelled = Sample { thread: ThreadId::FIRST, attributes: None, ..sample };
        samples_of.entry(&labels_of[&sample.owner()]).or_default().push(unlabelled);
    }
    strip_for_pprof(&mut profile);

    let mut requests: Vec<PushRequest> = Vec::new();
    // A full request stands in for the one before the first.
    let mut request_bytes = MAX_PART_BYTES;
    let mut part_number = 0;
    for (labels, samples) in samples_of {
        for part in encode_in_parts(&mut profile, &samples, encode_pprof) {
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

/// The labels of an owner's series, within the server's limits.
fn series_labels(profile: &Profile, owner: Owner) -> Vec<Label> {
    let mut labels = profile.meta.labels.clone();
    labels.extend(profile.own_labels(owner));
    labels.retain(|name, value| !value.is_empty() && name != "service_name");
    let service = labels.remove("service").unwrap_or_else(|| "unknown".into());

    // If some labels have to go, it is the facts of the host other than its name.
    let mut optional: Vec<_> = labels.into_iter().collect();
    optional.sort_by_key(|(name, _)| name != "host" && profile.meta.labels.contains_key(name));
    let required = [("__name__".into(), "process_cpu".into()), ("service_name".into(), service)];
    let label = |(name, mut value): (String, String)| {
        value.truncate(value.floor_char_boundary(MAX_VALUE_BYTES));
        Label { name, value }
    };
    required.into_iter().chain(optional).take(MAX_LABELS).map(label).collect()
}

/// Leaves one thread without labels, since each label on a pprof sample would make a series of its
/// own. It also renames the events, since the name of a profile type must have no hyphen.
fn strip_for_pprof(profile: &mut Profile) {
    profile.processes = IdVec::default();
    profile.threads = vec![Thread::default()].into();
    profile.attributes = IdVec::default();
    profile.meta.labels.clear();
    for event in &mut profile.meta.events {
        event.name = "cpu".into();
    }
}

/// The store's id in the upper 64 bits, then the window's number in 40 and the part's in 24.
fn uuid(window: WindowId, part_number: u128) -> String {
    let id = (u128::from(window.store) << 64 | u128::from(window.number) << 24) + part_number;
    let digits = format!("{id:032x}");
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &digits[range]).join("-")
}
