//! What Pyroscope and OTLP have in common: a window goes in requests of a limited size.
//!
//! A request has one series. Pyroscope takes or refuses each series of a request by itself, and
//! answers with one status, so a retry of several would repeat those that it took.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use anyhow::anyhow;
use palpatine_profile::{Profile, Sample, dates};
use ureq::http::header;

use super::series::{self, Series};
use super::sink::{Failure, Outage, Sink, Window};
use crate::http::{self, Server};

/// Most bytes of a profile before compression. It is below the servers' limits.
const MAX_PART_BYTES: usize = 1 << 20;
/// Most samples of a profile. It is below the servers' limits.
const MAX_PART_SAMPLES: usize = 15_000;
/// Pyroscope keeps one profile of a series for each millisecond, so the parts of a series start this
/// many nanoseconds apart.
const PART_SPACING: u64 = 1_000_000;
/// Pyroscope's words for the limits that refuse some series for hours, with the status that asks for a
/// retry. Waiting for them would hold up all the other series.
const LASTING_LIMITS: [&str; 2] = ["active series limit", "reached for usage group"];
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
    /// Whether a sample says what its thread is called.
    pub has_thread_names: bool,
    /// Encodes some samples of a series. It may alter the profile's samples, events and labels.
    pub encode: fn(&mut Profile, &Series) -> Vec<u8>,
    /// Makes a request's body of that.
    pub wrap: fn(Vec<u8>, &Series, PartId) -> Vec<u8>,
}

/// What tells a request from all others in a fleet. It is the same when the request is sent again.
#[derive(Clone, Copy)]
pub struct PartId {
    pub store: u64,
    pub window: u64,
    pub number: usize,
}

/// Sends one window at a time, by one of the [`Protocol`]s.
pub struct Pusher {
    server: Server,
    store_id: u64,
    protocol: &'static Protocol,
    /// The number of the window that was last begun.
    current_window: u64,
    /// The requests of that window that are done. The server would count a repeated one twice.
    requests_done: BTreeSet<usize>,
    /// Why the server has refused one of those for good. It is reported once the window's others are done.
    rejection: Option<Failure>,
}

impl Pusher {
    pub fn new(server: Server, store_id: u64, protocol: &'static Protocol) -> Self {
        Self {
            server,
            store_id,
            protocol,
            current_window: 0,
            requests_done: BTreeSet::new(),
            rejection: None,
        }
    }

    /// The bodies of a window's requests, which are the same each time.
    fn requests(&self, mut profile: Profile, window: u64) -> Vec<Vec<u8>> {
        let Protocol { has_thread_names, encode, wrap, .. } = *self.protocol;
        profile.code.complete();
        profile.average_amounts();
        let start_unix_ns = profile.meta.start_unix_ns;
        let mut requests = Vec::new();
        for series in series::cut(&mut profile, has_thread_names) {
            profile.meta.start_unix_ns = start_unix_ns;
            // What is too large is halved, until each part is within the limits.
            let mut unsent: Vec<&[Sample]> = series.samples.chunks(MAX_PART_SAMPLES).collect();
            while let Some(samples) = unsent.pop() {
                profile.meta.events = vec![series.event.clone()];
                profile.data.samples = samples.to_vec();
                let part = encode(&mut profile, &series);
                if part.len() > MAX_PART_BYTES && samples.len() > 1 {
                    unsent.extend(samples.chunks(samples.len().div_ceil(2)));
                    continue;
                }
                let id = PartId { store: self.store_id, window, number: requests.len() };
                requests.push(wrap(part, &series, id));
                profile.meta.start_unix_ns += PART_SPACING;
            }
        }
        requests
    }

    /// Posts these requests, several at a time, since a server may take half a second for each. It
    /// begins no more once one has to be retried. Returns the outcome of each that it has begun.
    fn post_all(&self, requests: Vec<(usize, &Vec<u8>)>) -> Vec<(usize, Result<(), Failure>)> {
        let senders = requests.len().div_ceil(4).min(http::MOST_CONNECTIONS);
        let waiting = Mutex::new(requests);
        let waiting = || waiting.lock().expect("nothing panics with the lock");
        let take = || waiting().pop();
        let send = || {
            let mut outcomes = Vec::new();
            while let Some((number, body)) = take() {
                let outcome = self.post(body);
                if let Err(Failure::RetryLater(_)) = outcome {
                    waiting().clear();
                }
                outcomes.push((number, outcome));
            }
            outcomes
        };
        thread::scope(|scope| {
            // Where no further thread can be had, this one does it all.
            let spawn = |_| thread::Builder::new().spawn_scoped(scope, send).ok();
            let others: Vec<_> = (1..senders).filter_map(spawn).collect();
            let mut outcomes = send();
            for other in others {
                outcomes.extend(other.join().expect("posting doesn't panic"));
            }
            outcomes
        })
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
        let reason = http::error_line(&mut response);
        let error = anyhow!("{server} answers {status}: {reason}");
        if !(protocol.may_retry)(status)
            || LASTING_LIMITS.iter().any(|words| reason.contains(words))
        {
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
        let Some(Window { number, profile }) = windows.next() else { return Ok(()) };
        let age = Duration::from_nanos(dates::now().saturating_sub(profile.meta.start_unix_ns));
        if age > self.protocol.max_age {
            return Err(Failure::Rejected(anyhow!("it is older than the server accepts")));
        }
        if self.current_window != number {
            self.current_window = number;
            self.requests_done.clear();
            self.rejection = None;
        }
        let requests = self.requests(profile, number);
        let due =
            requests.iter().enumerate().filter(|(part, _)| !self.requests_done.contains(part));
        let mut outage = None;
        for (part, outcome) in self.post_all(due.collect()) {
            match outcome {
                Ok(()) => {}
                // The server may still take the window's other requests.
                Err(failure @ Failure::Rejected(_)) => self.rejection = Some(failure),
                Err(failure) => {
                    outage = Some(failure);
                    continue;
                }
            }
            self.requests_done.insert(part);
        }
        outage.or_else(|| self.rejection.take()).map_or(Ok(()), Err)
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

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Read, Write};
    use std::net::TcpListener;

    use palpatine_profile::{
        COMPLETE, Event, EventId, Interval, Labels, Process, ProfileBuilder, Thread,
    };

    use super::*;

    /// A request's body is its number in the window, as one byte.
    const NUMBERED: Protocol =
        Protocol { wrap: |_, _, id| vec![id.number as u8], ..super::super::pyroscope::PROTOCOL };

    /// Answers one request with each of `statuses`, and returns their numbers.
    fn answer(listener: &TcpListener, statuses: &[u16]) -> Vec<u8> {
        let answer_one = |status| {
            let mut stream = BufReader::new(listener.accept().unwrap().0);
            (&mut stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            let mut number = [0];
            stream.read_exact(&mut number).unwrap();
            let head =
                format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
            stream.get_mut().write_all(head.as_bytes()).unwrap();
            number[0]
        };
        statuses.iter().map(answer_one).collect()
    }

    fn window_of_three_services() -> Window {
        let mut builder = ProfileBuilder::default();
        builder.profile.meta.start_unix_ns = dates::now();
        builder.profile.meta.events.push(Event::new("cpu-clock"));
        let interval = builder.profile.data.intervals.push(Interval { start: 0, end: 1 });
        for service in ["a", "b", "c"] {
            let labels = Labels::from([("service".into(), service.into())]);
            let sample = Sample {
                interval,
                thread: builder.thread(Process { labels, ..Process::default() }, Thread::default()),
                attributes: None,
                stack: builder.root(COMPLETE),
                event: EventId::FIRST,
                count: 1,
                weight: 1,
            };
            builder.profile.data.samples.push(sample);
        }
        Window { number: 1, profile: builder.profile }
    }

    #[test]
    fn a_refusal_beside_an_outage_is_reported_after_the_retry_and_nothing_is_sent_twice() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let server = Server::new(&address, Duration::from_secs(10)).unwrap();
        let mut pusher = Pusher::new(server, 1, &NUMBERED);
        let requests = thread::spawn(move || answer(&listener, &[200, 400, 503, 200]));
        let mut send = || pusher.send(&mut std::iter::once(window_of_three_services()));

        assert!(matches!(send(), Err(Failure::RetryLater(_))));
        assert!(
            matches!(send(), Err(Failure::Rejected(error)) if error.to_string().contains("400"))
        );
        assert_eq!(requests.join().unwrap(), [2, 1, 0, 0]);
    }
}
