//! OpenTelemetry's profiles over HTTP.

use std::time::Duration;

use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceResponse;
use palpatine_formats::{Marks, otlp};
use palpatine_profile::Profile;
use palpatine_profile::units::plural;
use prost::Message;

use super::push::{Protocol, WindowId, encode_in_parts};

pub const PROTOCOL: Protocol = Protocol {
    name: "otlp",
    path: "/v1development/profiles",
    content_type: "application/x-protobuf",
    // OTLP allows a retry after these alone.
    may_retry: |status| matches!(status, 429 | 502..=504),
    rejected_part,
    max_age: Duration::MAX,
    encode,
};

/// Describes a partial success, which must not be retried.
fn rejected_part(answer: &[u8]) -> Option<String> {
    let partial = ExportProfilesServiceResponse::decode(answer).ok()?.partial_success?;
    let count = usize::try_from(partial.rejected_profiles).ok()?;
    // With a count of 0, the message is only a warning.
    if count == 0 {
        return None;
    }
    let reason = partial.error_message.lines().next().unwrap_or("it gives no reason");
    Some(format!("{}: {reason:.400}", plural(count, "profile")))
}

fn encode(mut profile: Profile, _: WindowId) -> Vec<Vec<u8>> {
    let samples = std::mem::take(&mut profile.data.samples);
    if samples.is_empty() {
        return Vec::new();
    }
    encode_in_parts(&mut profile, &samples, |part| {
        otlp::encode(part, &Marks::default(), otlp::Resources::PerService)
    })
}
