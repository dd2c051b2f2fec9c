//! Resident memory over time, and the events that are amounts of memory at one moment.
//!
//! Samples and counters add up over time, but these don't, so they are kept apart.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use prost::Message;
use rustc_hash::FxHashMap;

use crate::memory::{KEPT, PEAK};
use crate::units::{SECOND, size};
use crate::{EventId, Interval, ProcessId, Profile, ThreadId};

/// The unit in which an agent stores [`PEAK`] and [`KEPT`]: the bytes of a window, times its seconds.
/// Those can be added up, and [`Profile::average_amounts`] makes bytes of the sums.
pub const BYTE_SECONDS: &str = "byte-seconds";

/// A stretch of time in which a process's resident memory was about steady. Its tags are part of
/// the recording format.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Residence {
    /// The index of the process.
    #[prost(uint32, tag = "1")]
    pub process: u32,
    /// When it began.
    #[prost(uint64, tag = "2")]
    pub start_ns: u64,
    /// When it ended.
    #[prost(uint64, tag = "3")]
    pub end_ns: u64,
    /// The last reading.
    #[prost(uint64, tag = "4")]
    pub bytes: u64,
    /// The highest.
    #[prost(uint64, tag = "5")]
    pub peak_bytes: u64,
}

impl Residence {
    /// The process.
    pub fn process_id(&self) -> ProcessId {
        ProcessId::new(self.process as usize)
    }

    /// Its time.
    pub fn span(&self) -> Interval {
        Interval { start: self.start_ns, end: self.end_ns }
    }

    /// Its part in `span`, if it has one.
    pub fn within(&self, span: Interval) -> Option<Self> {
        let Interval { start, end } = self.span().intersect(span);
        (start < end).then_some(Self { start_ns: start, end_ns: end, ..*self })
    }
}

/// Joins each residence to the one of its process that it follows, if their peaks are equal or if
/// both begin in the same `step` of time. Processes that have lost their pids share one entry, so
/// several may end at once.
pub(crate) fn join_neighbours(residences: &mut Vec<Residence>, step: u64) {
    residences.sort_by_key(|residence| (residence.process, residence.start_ns));
    let mut joined: Vec<Residence> = Vec::new();
    let mut ending_at: FxHashMap<(u32, u64), Vec<usize>> = FxHashMap::default();
    for next in residences.drain(..) {
        let mut before = ending_at.remove(&(next.process, next.start_ns)).unwrap_or_default();
        before.sort_by_key(|index| Reverse(joined[*index].bytes.abs_diff(next.bytes)));
        let is_alike = |index: &mut usize| {
            let old = &joined[*index];
            old.peak_bytes == next.peak_bytes || old.start_ns / step == next.start_ns / step
        };
        let index = before.pop_if(is_alike).unwrap_or_else(|| {
            joined.push(next);
            joined.len() - 1
        });
        let old = joined[index];
        joined[index] = Residence {
            start_ns: old.start_ns,
            peak_bytes: old.peak_bytes.max(next.peak_bytes),
            ..next
        };
        if !before.is_empty() {
            ending_at.insert((next.process, next.start_ns), before);
        }
        ending_at.entry((next.process, next.end_ns)).or_default().push(index);
    }
    *residences = joined;
}

/// The resident memory of some processes together. A page that they share counts once for each.
#[derive(Default)]
pub struct ResidentCurve {
    /// Times with the bytes from then on, in order. The last has 0.
    steps: Vec<(u64, u64)>,
}

impl ResidentCurve {
    /// The sum of the residences' peaks at each moment.
    pub fn new<'a>(residences: impl IntoIterator<Item = &'a Residence>) -> Self {
        let edges = |residence: &Residence| {
            let bytes = i128::from(residence.peak_bytes);
            [(residence.start_ns, bytes), (residence.end_ns, -bytes)]
        };
        let mut changes: Vec<(u64, i128)> = residences.into_iter().flat_map(edges).collect();
        changes.sort_unstable();
        let mut level = 0;
        let steps = changes.chunk_by(|a, b| a.0 == b.0).map(|at_once| {
            level += at_once.iter().map(|(_, change)| change).sum::<i128>();
            (at_once[0].0, level.clamp(0, u64::MAX.into()) as u64)
        });
        Self { steps: steps.collect() }
    }

    /// The most that was resident in `span`, unless nothing is known of that time.
    pub fn peak(&self, span: Interval) -> Option<u64> {
        self.levels(span).max()
    }

    /// The least that was resident in `span` while any of the processes lived.
    pub fn floor(&self, span: Interval) -> Option<u64> {
        self.levels(span).min()
    }

    fn levels(&self, span: Interval) -> impl Iterator<Item = u64> {
        let first = self.steps.partition_point(|(time, _)| *time <= span.start).saturating_sub(1);
        let steps = self.steps[first..].iter().take_while(move |(time, _)| *time < span.end);
        steps.map(|(_, bytes)| *bytes).filter(|bytes| *bytes != 0)
    }
}

/// A process that the kernel killed for want of memory. Its tags are part of the recording format.
#[derive(Clone, PartialEq, Message)]
pub struct Kill {
    /// The process's id.
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    /// Its name.
    #[prost(string, tag = "2")]
    pub name: String,
    /// The most that it had resident.
    #[prost(uint64, tag = "3")]
    pub resident_bytes: u64,
    /// The limit of its cgroup, or 0 if it had none that is known.
    #[prost(uint64, tag = "4")]
    pub limit_bytes: u64,
    /// When it ended, in nanoseconds since 1970.
    #[prost(uint64, tag = "5")]
    pub unix_ns: u64,
}

impl Kill {
    /// What happened, as a sentence without its full stop.
    pub fn describe(&self) -> String {
        let Self { pid, name, .. } = self;
        let resident = size(self.resident_bytes);
        let mut text =
            format!("`{name}` (pid {pid}) was killed for memory with {resident} resident");
        if self.limit_bytes != 0 {
            text += &format!(", at its cgroup's limit of {}", size(self.limit_bytes));
        }
        text
    }
}

impl Profile {
    /// The kills for memory in the profile's time.
    pub fn kills(&self) -> impl Iterator<Item = &Kill> {
        // A kill ends its recording, and time 0 may have been rounded.
        let time = |own: u64| self.meta.start_unix_ns.saturating_add(own);
        let span = time(self.span.start).saturating_sub(SECOND)
            ..time(self.span.end).saturating_add(SECOND);
        self.accounts.kills.iter().filter(move |kill| span.contains(&kill.unix_ns))
    }

    /// The most that all processes had resident at once, if the source knows that.
    pub fn peak_resident(&self) -> Option<u64> {
        ResidentCurve::new(&self.residences).peak(Interval::ALL)
    }

    /// Keeps the residences of the processes that have one of these threads.
    pub fn keep_residences_of(&mut self, threads: impl IntoIterator<Item = ThreadId>) {
        let kept: BTreeSet<ProcessId> =
            threads.into_iter().filter_map(|thread| self.threads[thread].process).collect();
        self.residences.retain(|residence| kept.contains(&residence.process_id()));
    }

    /// Makes a window's amounts of memory into [`BYTE_SECONDS`] that cover all of its time.
    pub fn spread_amounts(&mut self) {
        let events = self.convert_amounts("bytes", BYTE_SECONDS, self.seconds());
        if !events.is_empty() {
            let whole = self.data.intervals.push(self.span);
            for sample in self.data.samples.iter_mut().filter(|s| events.contains(&s.event)) {
                sample.interval = whole;
            }
            self.data.move_entries(|interval, _| interval);
        }
    }

    /// Makes [`BYTE_SECONDS`] into the mean bytes over the profile's time.
    pub fn average_amounts(&mut self) {
        if !self.convert_amounts(BYTE_SECONDS, "bytes", 1.0 / self.seconds()).is_empty() {
            self.meta.notes.push(format!(
                "{PEAK} and {KEPT} are means over the chosen time, and rows by time are parts of \
                 that mean; --from and --to give one moment's"
            ));
        }
    }

    fn seconds(&self) -> f64 {
        self.duration().max(1) as f64 / SECOND as f64
    }

    /// Returns the events that it has given the `new` unit.
    fn convert_amounts(&mut self, old: &str, new: &str, factor: f64) -> Vec<EventId> {
        let mut events = Vec::new();
        for (index, event) in self.meta.events.iter_mut().enumerate() {
            if [PEAK, KEPT].contains(&event.name.as_str()) && event.unit == old {
                event.unit = new.into();
                events.push(EventId::new(index));
            }
        }
        if !events.is_empty() {
            for sample in self.data.samples.iter_mut().filter(|s| events.contains(&s.event)) {
                sample.weight = (sample.weight as f64 * factor).round() as u64;
            }
        }
        events
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processes_add_up_only_while_they_live_together() {
        let residences = [(0, 0, 10, 5), (0, 10, 20, 9), (1, 5, 10, 3), (2, 30, 40, 7)].map(
            |(process, start_ns, end_ns, bytes)| Residence {
                process,
                start_ns,
                end_ns,
                bytes,
                peak_bytes: bytes,
            },
        );
        let curve = ResidentCurve::new(&residences);
        let peaks = [(0, 99), (0, 10), (1, 5), (20, 30), (25, 31)]
            .map(|(start, end)| curve.peak(Interval { start, end }));
        assert_eq!(peaks, [Some(9), Some(8), Some(5), None, Some(7)]);
        assert_eq!(curve.floor(Interval::ALL), Some(5));
    }
}
