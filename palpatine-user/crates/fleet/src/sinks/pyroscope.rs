//! Pyroscope's push API: a pprof profile with its labels, in JSON.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use palpatine_formats::{Marks, pprof};
use palpatine_profile::Profile;
use prost::Message;
use serde_json::json;

use super::push::{PartId, Protocol};
use super::series::{MEMORY, Series};
use crate::http::gzip;

pub const PROTOCOL: Protocol = Protocol {
    name: "pyroscope",
    path: "/push.v1.PusherService/Push",
    content_type: "application/json",
    may_retry: |status| matches!(status, 429 | 500 | 502..=504),
    rejected_part: |_| None,
    // The server's limit is an hour.
    max_age: Duration::from_secs(55 * 60),
    has_thread_names: false,
    encode,
    wrap,
};

fn encode(part: &mut Profile, series: &Series) -> Vec<u8> {
    let mut message = pprof::build(part, &Marks::default());
    // The memory events have one period type, so their counts of samples would be one series.
    if series.family == MEMORY {
        message.sample_type.truncate(1);
        for sample in &mut message.sample {
            sample.value.truncate(1);
        }
    }
    message.encode_to_vec()
}

fn wrap(pprof: Vec<u8>, series: &Series, id: PartId) -> Vec<u8> {
    let label = |name: &str, value: &str| json!({"name": name, "value": value});
    let mut labels = vec![label("__name__", series.family)];
    if series.family == MEMORY {
        // Otherwise the server takes `alloc_space` for a running total, and stores differences.
        labels.push(label("__delta__", "false"));
    }
    for (name, value) in &series.labels {
        labels.push(label(if name == "service" { "service_name" } else { name }, value));
    }
    // What Pyroscope calls a sample is a whole profile.
    let sample = json!({"ID": uuid(id), "rawProfile": BASE64_STANDARD.encode(gzip(&pprof))});
    json!({"series": [{"labels": labels, "samples": [sample]}]}).to_string().into_bytes()
}

/// The store's id in the upper 64 bits, then the window's number in 40 and the part's in 24.
fn uuid(part: PartId) -> String {
    let id = (u128::from(part.store) << 64 | u128::from(part.window) << 24) + part.number as u128;
    let digits = format!("{id:032x}");
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &digits[range]).join("-")
}
