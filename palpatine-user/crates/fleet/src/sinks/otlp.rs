//! OpenTelemetry's profiles over HTTP.

use std::time::Duration;

use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceResponse;
use palpatine_formats::{Marks, otlp};
use palpatine_profile::Profile;
use palpatine_profile::units::plural;
use prost::Message;

use super::push::{Protocol, in_parts};

pub const PROTOCOL: Protocol = Protocol {
    path: "/v1development/profiles",
    content_type: "application/x-protobuf",
    may_retry: |status| matches!(status, 429 | 502..=504),
    rejected,
    oldest: Duration::MAX,
    encode,
};

/// A partial success, which must not be retried.
fn rejected(answer: &[u8]) -> Option<String> {
    let part = ExportProfilesServiceResponse::decode(answer).ok()?.partial_success?;
    let count = usize::try_from(part.rejected_profiles).ok().filter(|count| *count != 0)?;
    let why = part.error_message.lines().next().unwrap_or("it gives no reason");
    Some(format!("{}: {why:.400}", plural(count, "profile")))
}

fn encode(profile: &mut Profile, _: u128) -> Vec<Vec<u8>> {
    let samples = std::mem::take(&mut profile.data.samples);
    if samples.is_empty() {
        return Vec::new();
    }
    in_parts(profile, &samples, &|part| {
        otlp::encode(part, &Marks::default(), otlp::Resources::PerService)
    })
}
