//! What Pyroscope and OTLP have in common: a window goes in requests of a limited size.

use std::time::Duration;

use anyhow::anyhow;
use palpatine_profile::{Profile, Sample, dates};
use ureq::http::header;

use super::sink::{Failure, Outage, Sink, Window};
use crate::http::{self, Server};

/// Most bytes of a profile before compression. It is below the servers' limits.
pub const MAX_PART_BYTES: usize = 1 << 20;
/// Most samples of a profile. It is below the servers' limits.
const MAX_PART_SAMPLES: usize = 15_000;
/// How much of a successful answer is read, to see whether it turns something down.
const MAX_ANSWER_BYTES: u64 = 1 << 16;
/// A longer `Retry-After` is cut to this many seconds.
const MAX_RETRY_AFTER_S: u64 = 3600;

/// How one kind of server takes profiles.
pub struct Protocol {
    /// See [`Sink::name`].
    pub name: &'static str,
    /// It is added to the path of the server's address, unless that ends with it already.
    pub path: &'static str,
    pub content_type: &'static str,
    /// Whether a request that got this HTTP status may succeed later.
    pub may_retry: fn(u16) -> bool,
    /// What the body of a successful answer says was turned down all the same.
    pub rejected_part: fn(&[u8]) -> Option<String>,
    /// The server refuses data that is older.
    pub max_age: Duration,
    /// The bodies of a window's requests. They must be the same each time, since a retry goes on
    /// from the request that failed.
    pub encode: fn(Profile, WindowId) -> Vec<Vec<u8>>,
}

/// What tells a window from all others in a fleet.
#[derive(Clone, Copy)]
pub struct WindowId {
    pub store: u64,
    pub number: u64,
}

/// Sends one window at a time, by one of the [`Protocol`]s.
pub struct Pusher {
    server: Server,
    store_id: u64,
    protocol: &'static Protocol,
    /// The number of the window that was last begun.
    current_window: u64,
    /// How many requests of that window are done. The server would count a repeated one twice.
    requests_done: usize,
}

impl Pusher {
    pub fn new(server: Server, store_id: u64, protocol: &'static Protocol) -> Self {
        Self { server, store_id, protocol, current_window: 0, requests_done: 0 }
    }

    fn post(&self, body: &[u8]) -> Result<(), Failure> {
        let Self { server, protocol, .. } = self;
        let path = format!("{}{}", server.path().trim_end_matches(protocol.path), protocol.path);
        let mut response = server
            .post(&path, &[(header::CONTENT_TYPE, protocol.content_type)], body)
            .map_err(|error| Failure::RetryLater(error.into()))?;
        if response.status().is_success() {
            let answer = http::start_of_body(&mut response, MAX_ANSWER_BYTES);
            return match (protocol.rejected_part)(&answer) {
                Some(part) => Err(Failure::Rejected(anyhow!("{server} rejects {part}"))),
                None => Ok(()),
            };
        }
        let status = response.status().as_u16();
        let error = anyhow!("{server} answers {status}: {}", http::error_line(&mut response));
        if !(protocol.may_retry)(status) {
            return Err(Failure::Rejected(error));
        }
        let retry_after = response.headers().get(header::RETRY_AFTER);
        let retry_after = retry_after.and_then(|value| parse_retry_after(value.to_str().ok()?));
        Err(Failure::RetryLater(Outage { error, retry_after }))
    }
}

impl Sink for Pusher {
    fn name(&self) -> &'static str {
        self.protocol.name
    }

    fn address(&self) -> String {
        self.server.to_string()
    }

    fn send(&mut self, windows: &mut dyn Iterator<Item = Window>) -> Result<(), Failure> {
        let Some(Window { number, mut profile }) = windows.next() else { return Ok(()) };
        let age = Duration::from_nanos(dates::now().saturating_sub(profile.meta.start_unix_ns));
        if age > self.protocol.max_age {
            return Err(Failure::Rejected(anyhow!("it is older than the server accepts")));
        }
        if self.current_window != number {
            self.current_window = number;
            self.requests_done = 0;
        }
        profile.code.complete();
        profile.average_amounts();
        let requests = (self.protocol.encode)(profile, WindowId { store: self.store_id, number });
        let mut outcome = Ok(());
        for body in requests.iter().skip(self.requests_done) {
            match self.post(body) {
                Ok(()) => {}
                // The server may still take the window's other requests.
                Err(rejection @ Failure::Rejected(_)) => outcome = Err(rejection),
                Err(failure) => return Err(failure),
            }
            self.requests_done += 1;
        }
        outcome
    }
}

/// The value of `Retry-After`, which is either seconds or a date.
fn parse_retry_after(text: &str) -> Option<Duration> {
    let seconds = match text.trim().parse() {
        Ok(seconds) => seconds,
        Err(_) => {
            let time = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
            time.duration_since(jiff::Timestamp::now()).as_secs().max(0) as u64
        }
    };
    Some(Duration::from_secs(seconds.min(MAX_RETRY_AFTER_S)))
}

/// Encodes `samples`, and halves them until each part is within the limits. `profile` gives the
/// tables that they refer to, and its own samples are overwritten.
pub fn encode_in_parts(
    profile: &mut Profile,
    samples: &[Sample],
    encode: fn(&Profile) -> Vec<u8>,
) -> Vec<Vec<u8>> {
    if samples.len() <= MAX_PART_SAMPLES {
        profile.data.samples = samples.to_vec();
        let whole = encode(profile);
        if whole.len() <= MAX_PART_BYTES || samples.len() == 1 {
            return vec![whole];
        }
    }
    let halves = samples.chunks(samples.len().div_ceil(2));
    halves.flat_map(|half| encode_in_parts(profile, half, encode)).collect()
}
