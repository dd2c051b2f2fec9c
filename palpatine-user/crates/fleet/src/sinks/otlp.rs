//! OpenTelemetry's profiles over HTTP.

use std::time::Duration;

use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceResponse;
use palpatine_formats::otlp::{self, Period};
use palpatine_profile::units::plural;
use palpatine_profile::{Event, Profile};
use prost::Message;

use super::push::Protocol;
use super::series::{CPU, Series};

pub const PROTOCOL: Protocol = Protocol {
    name: "otlp",
    path: "/v1development/profiles",
    content_type: "application/x-protobuf",
    // OTLP allows a retry after these alone.
    may_retry: |status| matches!(status, 429 | 502..=504),
    rejected_part,
    max_age: Duration::MAX,
    has_thread_names: true,
    encode,
    wrap: |request, _, _| request,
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

/// CPU time and blocked time have the types that OpenTelemetry's own profiler gives them, which are
/// the two that Pyroscope knows. It names any other profile after the type of its period.
fn encode(part: &mut Profile, series: &Series) -> Vec<u8> {
    let Series { family, event, labels, .. } = series;
    part.meta.labels = labels.clone();
    let period = if *family == CPU {
        Some(Period { kind: "cpu", unit: &event.unit, length: count_samples(part) })
    } else if event.name == *family {
        None
    } else {
        Some(Period { kind: family, unit: &event.unit, length: 1 })
    };
    otlp::encode_first_event(part, period)
}

/// Gives each sample its count for a weight, and returns the mean period. A server multiplies the two,
/// and the rate may have changed, so the period that the agent was started with would be wrong.
fn count_samples(part: &mut Profile) -> u64 {
    let mut weight = 0;
    let mut count = 0;
    for sample in &mut part.data.samples {
        weight += sample.weight;
        count += sample.count;
        sample.weight = sample.count;
    }
    part.meta.events = vec![Event::new("samples")];
    (weight + count / 2) / count.max(1)
}
