//! What Pyroscope and OTLP have in common: a window goes in requests of a limited size.

use std::time::Duration;

use anyhow::anyhow;
use palpatine_profile::{Profile, Sample};

use super::{Failure, Sink, Window};
use crate::http::{self, Server};

/// Most bytes of a profile before compression, and most samples. Both are below the servers' limits.
pub const LARGEST_PART: usize = 1 << 20;
const MOST_SAMPLES: usize = 15_000;

pub struct Protocol {
    pub path: &'static str,
    pub content_type: &'static str,
    pub may_retry: fn(u16) -> bool,
    /// What the body of a successful answer says was turned down all the same.
    pub rejected: fn(&[u8]) -> Option<String>,
    /// The server refuses data that is older.
    pub oldest: Duration,
    /// A window's requests, given an id for it. They are the same each time.
    pub encode: fn(&mut Profile, u128) -> Vec<Vec<u8>>,
}

pub struct Pusher {
    server: Server,
    store: u64,
    protocol: &'static Protocol,
    /// A window, and how many of its requests are done. These servers would count them twice.
    done: (u64, usize),
}

impl Pusher {
    pub fn new(server: Server, store: u64, protocol: &'static Protocol) -> Self {
        Self { server, store, protocol, done: (0, 0) }
    }

    fn post(&self, body: &[u8]) -> Result<(), Failure> {
        let Self { server, protocol, .. } = self;
        let path = format!("{}{}", server.path.trim_end_matches(protocol.path), protocol.path);
        let headers = [("Content-Type", protocol.content_type)];
        let mut response =
            server.post(&path, &headers, body).map_err(|error| Failure::Passing(error, None))?;
        let status = response.status();
        if status.is_success() {
            return (protocol.rejected)(&http::start_of_body(&mut response, 1 << 16))
                .map_or(Ok(()), |what| Err(Failure::Final(anyhow!("{server} rejects {what}"))));
        }
        let said = http::complaint(&mut response);
        let error = anyhow!("{server} answers {}: {said}", status.as_u16());
        let wait = response
            .headers()
            .get("retry-after")
            .and_then(|value| retry_after(value.to_str().ok()?));
        Err(if (protocol.may_retry)(status.as_u16()) {
            Failure::Passing(error, wait)
        } else {
            Failure::Final(error)
        })
    }
}

/// The header has seconds or a date.
fn retry_after(text: &str) -> Option<Duration> {
    let date = || {
        let time = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
        Some(time.duration_since(jiff::Timestamp::now()).as_secs().max(0) as u64)
    };
    Some(Duration::from_secs(text.trim().parse().ok().or_else(date)?.min(3600)))
}

impl Sink for Pusher {
    fn send(&mut self, windows: &mut dyn Iterator<Item = Window>) -> Result<(), Failure> {
        let Some(Window { number, mut profile }) = windows.next() else { return Ok(()) };
        if Duration::from_nanos(
            palpatine_profile::dates::now().saturating_sub(profile.meta.start_unix_ns),
        ) > self.protocol.oldest
        {
            return Err(Failure::Final(anyhow!("it is older than the server accepts")));
        }
        if self.done.0 != number {
            self.done = (number, 0);
        }
        profile.code.complete();
        let mut outcome = Ok(());
        for body in &(self.protocol.encode)(
            &mut profile,
            u128::from(self.store) << 64 | u128::from(number) << 24,
        )[self.done.1..]
        {
            match self.post(body) {
                Err(Failure::Final(error)) => outcome = Err(Failure::Final(error)),
                other => other?,
            }
            self.done.1 += 1;
        }
        outcome
    }
}

/// Encodes `samples`, in as many parts as the limits need.
pub fn in_parts(
    profile: &mut Profile,
    samples: &[Sample],
    encode: &impl Fn(&Profile) -> Vec<u8>,
) -> Vec<Vec<u8>> {
    if samples.len() <= MOST_SAMPLES {
        profile.data.samples = samples.to_vec();
        let whole = encode(profile);
        if whole.len() <= LARGEST_PART || samples.len() == 1 {
            return vec![whole];
        }
    }
    samples
        .chunks(samples.len().div_ceil(2))
        .flat_map(|half| in_parts(profile, half, encode))
        .collect()
}
