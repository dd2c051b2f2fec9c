//! Pyroscope's push API: pprof profiles in JSON, one for each set of labels.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use palpatine_formats::{Marks, pprof};
use palpatine_profile::{Labels, Owner, Profile, Sample, ThreadId};
use prost::Message;
use serde_json::{Value, json};

use super::push::{LARGEST_PART, Protocol, in_parts};

const MOST_LABELS: usize = 30;
const LONGEST_VALUE: usize = 2048;

pub const PROTOCOL: Protocol = Protocol {
    path: "/push.v1.PusherService/Push",
    content_type: "application/json",
    may_retry: |status| matches!(status, 429 | 500 | 502..=504),
    rejected: |_| None,
    // Its limit is an hour.
    oldest: Duration::from_secs(55 * 60),
    encode,
};

fn series_labels(profile: &Profile, thread: Owner) -> Vec<(String, String)> {
    let mut labels: Labels = profile.meta.labels.clone();
    labels.extend(profile.own_labels(thread));
    let service =
        labels.remove("service").filter(|name| !name.is_empty()).unwrap_or("unknown".into());
    // If some have to go, it is facts of the host.
    let mut labels: Vec<_> = labels
        .into_iter()
        .filter(|(name, value)| !value.is_empty() && name != "service_name")
        .collect();
    labels.sort_by_key(|(name, _)| name != "host" && profile.meta.labels.contains_key(name));
    let fixed = [("__name__".into(), "process_cpu".into()), ("service_name".into(), service)];
    let cut = |(name, value): (String, String)| {
        (name, value[..value.floor_char_boundary(LONGEST_VALUE)].to_owned())
    };
    fixed.into_iter().chain(labels).take(MOST_LABELS).map(cut).collect()
}

fn encode(profile: &mut Profile, mut id: u128) -> Vec<Vec<u8>> {
    let labels: BTreeMap<_, _> =
        profile.owners().into_iter().map(|owner| (owner, series_labels(profile, owner))).collect();
    let mut series: BTreeMap<_, Vec<Sample>> = BTreeMap::new();
    for sample in std::mem::take(&mut profile.data.samples) {
        series.entry(&labels[&sample.owner()]).or_default().push(Sample {
            thread: ThreadId::FIRST,
            attributes: None,
            ..sample
        });
    }
    // A label on a sample would make a series of its own, and a type's name must have no hyphen.
    (profile.processes, profile.threads) = (Default::default(), vec![Default::default()].into());
    profile.attributes = Default::default();
    profile.meta.labels.clear();
    profile.meta.events.iter_mut().for_each(|event| event.name = "cpu".into());

    let (mut requests, mut bytes): (Vec<Vec<Value>>, _) = (Vec::new(), LARGEST_PART);
    for (labels, samples) in series {
        let labels: Value =
            labels.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
        for part in in_parts(profile, &samples, &|part| {
            pprof::build(part, &Marks::default()).encode_to_vec()
        }) {
            bytes += part.len();
            if bytes > LARGEST_PART {
                requests.push(Vec::new());
                bytes = part.len();
            }
            id += 1;
            let digits = format!("{id:032x}");
            let uuid = [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &digits[range]).join("-");
            let raw = base64::engine::general_purpose::STANDARD.encode(crate::http::gzip(&part));
            let last = requests.len() - 1;
            requests[last]
                .push(json!({"labels": labels, "samples": [{"ID": uuid, "rawProfile": raw}]}));
        }
    }
    requests.into_iter().map(|series| json!({"series": series}).to_string().into_bytes()).collect()
}
