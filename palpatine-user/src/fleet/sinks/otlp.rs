//! OpenTelemetry's profiles over HTTP.

use std::time::Duration;

use super::push::{Protocol, in_parts};
use crate::formats::{Marks, otlp};
use crate::profile::Profile;

pub const PROTOCOL: Protocol = Protocol {
    path: "/v1development/profiles",
    content_type: "application/x-protobuf",
    may_retry: |status| matches!(status, 429 | 502..=504),
    oldest: Duration::MAX,
    encode,
};

fn encode(profile: &mut Profile, _: u128) -> Vec<Vec<u8>> {
    let samples = std::mem::take(&mut profile.data.samples);
    if samples.is_empty() {
        return Vec::new();
    }
    in_parts(profile, &samples, &|part| otlp::encode(part, &Marks::default(), true))
}
