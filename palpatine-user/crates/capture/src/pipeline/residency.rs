//! Makes stretches of steady resident memory out of single readings.

use palpatine_common::maps::Attributes;
use palpatine_profile::{Interval, Residence};
use rustc_hash::FxHashMap;

use super::batch::BatchBuilder;
use crate::events::records::TaskAt;
use crate::host::procfs::Resident;
use crate::process::image::ImageId;

/// A stretch ends when the level has moved by this part of itself.
const NOTABLE_PART: u64 = 128;
/// In a recording, a stretch lasts at least this part of the time so far, so that there are few.
const SHORTEST_PART: u64 = 1024;
/// A steady stretch is written once it has lasted this part of the time so far.
const UNWRITTEN_PART: u64 = 16;
/// A window leaves out smaller processes that it has no samples of.
const LEAST_IDLE_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy)]
struct Reading {
    time: u64,
    bytes: u64,
    peak: u64,
}

/// The stretch that a process is in. Its start counts from time 0.
struct Stretch {
    start: u64,
    /// The level at its start.
    anchor: u64,
    bytes: u64,
    peak: u64,
}

impl Stretch {
    fn at_level(start: u64, bytes: u64, peak: u64) -> Self {
        Self { start, anchor: bytes, bytes, peak }
    }

    fn is_left_by(&self, reading: Reading) -> bool {
        let has_moved = |level: u64| level.abs_diff(self.anchor) > self.anchor / NOTABLE_PART;
        has_moved(reading.bytes) || has_moved(reading.peak) || has_moved(self.peak)
    }
}

/// One image of a process.
#[derive(Default)]
struct Track {
    /// Those of this batch, in any order.
    readings: Vec<Reading>,
    stretch: Option<Stretch>,
    /// The highest reading.
    peak: u64,
    /// The kernel's own peak as of the last reading of `/proc`, and that reading's time.
    kernel_peak: Option<(u64, u64)>,
}

impl Track {
    /// Gives a peak that no reading has caught to the highest one after `since`, or else to the last.
    fn raise(&mut self, peak: u64, since: u64) {
        let recent = self.readings.iter_mut().filter(|reading| reading.time > since);
        if let Some(highest) = recent.max_by_key(|reading| (reading.peak, reading.time)) {
            highest.peak = highest.peak.max(peak);
        } else if let Some(last) = self.readings.iter_mut().max_by_key(|reading| reading.time) {
            last.peak = last.peak.max(peak);
        } else if let Some(stretch) = &mut self.stretch {
            stretch.peak = stretch.peak.max(peak);
        }
        self.peak = self.peak.max(peak);
    }
}

/// A process that has ended.
pub struct Ended {
    pub pid: u32,
    pub name: String,
    pub end: u64,
    /// The most that it had resident.
    pub peak: u64,
}

#[derive(Default)]
pub struct Residency {
    tracks: FxHashMap<ImageId, Track>,
    /// The highest reading of any process so far.
    highest: u64,
    /// The highest stretch that a batch has been given.
    highest_stretch: Option<Residence>,
    /// What [`Self::add_last_peak`] was told, until the last readings have come.
    last_peak: Option<(u32, u64)>,
}

impl Residency {
    /// Takes in the last and the highest of some readings.
    pub fn add(&mut self, at: TaskAt, bytes: u64, peak: u64, batch: &mut BatchBuilder) {
        self.highest = self.highest.max(peak);
        let track = self.track(at, batch);
        track.peak = track.peak.max(peak);
        track.readings.push(Reading { time: at.time, bytes, peak });
    }

    /// Takes in a reading of `/proc`. If the process `is_older` than the recording, its first peak may be too.
    pub fn add_exact(
        &mut self,
        at: TaskAt,
        now: Resident,
        is_older: bool,
        batch: &mut BatchBuilder,
    ) {
        self.add(at, now.bytes, now.bytes, batch);
        let track = self.track(at, batch);
        let before = track.kernel_peak.replace((now.peak, at.time));
        if let Some((peak, time)) = before.or((!is_older).then_some((0, 0)))
            && now.peak > peak
        {
            track.raise(now.peak, time);
            self.highest = self.highest.max(now.peak);
        }
    }

    /// Takes in the kernel's figure for the largest process, at the end of the command with this pid.
    pub fn add_last_peak(&mut self, pid: u32, bytes: u64) {
        self.last_peak = Some((pid, bytes));
    }

    /// If no reading has caught that peak, it is taken for that of the largest process that is left.
    fn place_last_peak(&mut self, batch: &mut BatchBuilder) {
        let Some((pid, bytes)) = self.last_peak.take() else { return };
        if self.tracks.is_empty() {
            self.place_peak_of_ended(pid, bytes, batch);
            return;
        }
        let has_old_peak = |track: &Track| track.kernel_peak.is_some_and(|(peak, _)| peak >= bytes);
        if bytes > self.highest
            && !self.tracks.values().any(has_old_peak)
            && let Some(track) = self.tracks.values_mut().max_by_key(|track| track.peak)
        {
            track.raise(bytes, track.kernel_peak.map_or(0, |(_, time)| time));
        }
    }

    /// Books the peak of a command that had no reading, or whose end an earlier batch has seen. Stretches
    /// of the same time add up, so beside that batch's highest one goes only what it lacks of the peak.
    fn place_peak_of_ended(&mut self, pid: u32, bytes: u64, batch: &mut BatchBuilder) {
        let Some(start) = batch.processes.latest(pid).map(|image| image.start) else { return };
        let at = TaskAt { pid, tid: pid, time: start };
        match self.highest_stretch {
            None => self.add(at, bytes, bytes, batch),
            Some(highest) if highest.peak_bytes < bytes => {
                let rest =
                    Residence { bytes: 0, peak_bytes: bytes - highest.peak_bytes, ..highest };
                hand_over([rest], at, batch);
            }
            Some(_) => {}
        }
    }

    fn track(&mut self, at: TaskAt, batch: &mut BatchBuilder) -> &mut Track {
        self.tracks.entry(batch.processes.image_id(at)).or_default()
    }

    /// The processes that have ended after `time`, and not by an `exec`.
    pub fn ended_since(&mut self, time: u64, batch: &mut BatchBuilder) -> Vec<Ended> {
        self.place_last_peak(batch);
        let ended = |(key, track): (&ImageId, &Track)| {
            let is_replaced = batch.processes.next_exec(key.at_start()).is_some();
            let image = batch.processes.image_at(key.at_start());
            let end = image.end.filter(|end| *end > time && !is_replaced)?;
            Some(Ended { pid: key.pid, name: image.name.clone(), end, peak: track.peak })
        };
        self.tracks.iter().filter_map(ended).collect()
    }

    /// Gives the batch the stretches that are over, or that have lasted long. With `is_final`, as at the
    /// end of a window, it gets all.
    pub fn end_batch(&mut self, now: u64, is_final: bool, batch: &mut BatchBuilder) {
        self.place_last_peak(batch);
        let age = now.saturating_sub(batch.origin);
        self.tracks.retain(|key, track| {
            let image = batch.processes.image_at(key.at_start());
            let end = image.end.map(|end| end.saturating_sub(batch.origin));
            let is_wanted =
                image.id.is_some() || !batch.has_windows || track.peak >= LEAST_IDLE_BYTES;
            let mut done = follow_readings(track, batch);
            if let Some(stretch) = &mut track.stretch
                && (end.is_some()
                    || is_final
                    || age - stretch.start.min(age) >= age / UNWRITTEN_PART)
            {
                // An agent's window ends at a whole interval, a moment before this.
                let present = if batch.has_windows {
                    Interval::around(age, batch.interval).start
                } else {
                    age
                };
                let end = end.unwrap_or(present);
                if end > stretch.start || stretch.peak > stretch.anchor || done.is_empty() {
                    done.push(residence(stretch, end.max(stretch.start + 1)));
                }
                *stretch = Stretch::at_level(end.max(stretch.start), stretch.bytes, stretch.bytes);
            }
            if is_wanted && !done.is_empty() {
                let candidates = done.iter().copied().chain(self.highest_stretch);
                self.highest_stretch = candidates.max_by_key(|stretch| stretch.peak_bytes);
                hand_over(done, key.at_start(), batch);
            }
            end.is_none()
        });
    }
}

/// Gives the batch some stretches of the process that has started `at` this time.
fn hand_over(stretches: impl IntoIterator<Item = Residence>, at: TaskAt, batch: &mut BatchBuilder) {
    // A process is known by its threads.
    let at = TaskAt { time: at.time.max(1), ..at };
    batch.owner(at, Attributes::NONE);
    let process = batch.process(at).index() as u32;
    batch.residences.extend(stretches.into_iter().map(|stretch| Residence { process, ..stretch }));
}

fn residence(stretch: &Stretch, end_ns: u64) -> Residence {
    let Stretch { start, bytes, peak, .. } = *stretch;
    Residence { process: 0, start_ns: start, end_ns, bytes, peak_bytes: peak }
}

/// Uses up a track's readings, and returns the stretches that they have ended.
fn follow_readings(track: &mut Track, batch: &BatchBuilder) -> Vec<Residence> {
    let mut done = Vec::new();
    track.readings.sort_by_key(|reading| reading.time);
    for reading in track.readings.drain(..) {
        let start = batch.interval_at(reading.time).start;
        let shortest = if batch.has_windows { 0 } else { start / SHORTEST_PART };
        let new = Stretch::at_level(start, reading.bytes, reading.peak);
        match &mut track.stretch {
            Some(old) if start > old.start + shortest && old.is_left_by(reading) => {
                done.push(residence(old, start));
                *old = new;
            }
            Some(old) => {
                old.bytes = reading.bytes;
                old.peak = old.peak.max(reading.peak);
            }
            None => track.stretch = Some(new),
        }
    }
    done
}
