//! The Firefox Profiler's processed format, with phases as markers.

use std::io::{self, Write};

use fxprof_processed_profile as fx;
use palpatine_profile::{
    EndingId, EventId, IdVec, Language, ProcessId, Profile, REGION, Sample, StackId, TRUNCATED,
    ThreadId,
};
use rustc_hash::FxHashMap;

use crate::marks::Marks;

/// The sampling interval that is stated for an event that isn't a clock. The format needs one.
const NOMINAL_INTERVAL_NS: u64 = 1_000_000;
const SHORTEST_INTERVAL_NS: u64 = 1000;
/// The most samples that one is split into, which is enough for two terabytes.
const MOST_FULL_WEIGHTS: usize = 1024;

/// Writes the first event, which the profile must have. Weights are in samples at the full rate.
pub fn write(out: &mut dyn Write, profile: &Profile, marks: &Marks) -> io::Result<()> {
    let mut converter = Converter::new(profile);
    let key = |sample: &Sample| (sample.interval, sample.owner(), sample.event);
    for group in profile.data.samples.chunk_by(|a, b| key(a) == key(b)) {
        if group[0].event == EventId::FIRST {
            converter.add_samples(group);
        }
    }
    converter.add_markers(marks);
    Ok(serde_json::to_writer(out, &converter.out)?)
}

/// Whether weights are written as bytes, and not as samples.
fn is_in_bytes(profile: &Profile) -> bool {
    profile.meta.events[0].unit == "bytes"
}

/// The weight of the first event that counts as one sample.
///
/// That is the shortest period, which is that of the full rate. For an event that isn't a clock and
/// whose period varies freely, as under a fixed frequency, it is the mean period.
fn sample_unit(profile: &Profile) -> f64 {
    if is_in_bytes(profile) {
        return 1.0;
    }
    let samples = || profile.data.samples.iter().filter(|sample| sample.event == EventId::FIRST);
    let periods = samples().map(|sample| sample.weight / sample.count.max(1));
    // A wait has no period, and may be as short as a nanosecond.
    let least = if profile.meta.events[0].is_time() { SHORTEST_INTERVAL_NS } else { 1 };
    let shortest = periods.min().unwrap_or(1).max(least);
    if profile.meta.events[0].is_time() || samples().all(|sample| sample.weight % shortest == 0) {
        return shortest as f64;
    }
    let weight: f64 = samples().map(|sample| sample.weight as f64).sum();
    let count: f64 = samples().map(|sample| sample.count as f64).sum();
    weight / count
}

/// Firefox's time for nanoseconds from the profile's time 0.
fn timestamp(nanoseconds: u64) -> fx::Timestamp {
    fx::Timestamp::from_nanos_since_reference(nanoseconds)
}

/// A thread has a track for each of its regions.
type TrackKey<'a> = (ThreadId, Option<&'a String>);

/// Builds Firefox's profile, and remembers the handles that it gave out.
struct Converter<'a> {
    profile: &'a Profile,
    endings: IdVec<StackId, EndingId>,
    /// Whether weights are nanoseconds, which Firefox then also shows as CPU time.
    is_time: bool,
    /// See [`sample_unit`].
    sample_unit: f64,
    out: fx::Profile,
    user_category: fx::CategoryHandle,
    kernel_category: fx::CategoryHandle,
    /// Those of the languages that have come up so far.
    script_categories: FxHashMap<Language, fx::CategoryHandle>,
    processes: FxHashMap<Option<ProcessId>, fx::ProcessHandle>,
    tracks: FxHashMap<TrackKey<'a>, fx::ThreadHandle>,
    /// The track that carries the markers.
    first_track: Option<fx::ThreadHandle>,
    /// Each track has a table of stacks of its own.
    stacks: FxHashMap<(TrackKey<'a>, StackId), Option<fx::StackHandle>>,
}

impl<'a> Converter<'a> {
    fn new(profile: &'a Profile) -> Self {
        let is_time = profile.meta.events[0].is_time();
        let sample_unit = sample_unit(profile);
        let start_ms = profile.meta.start_unix_ns as f64 / 1e6;
        let interval_ns = if is_time { sample_unit as u64 } else { NOMINAL_INTERVAL_NS };
        let mut out = fx::Profile::new(
            &profile.meta.target,
            fx::ReferenceTimestamp::from_millis_since_unix_epoch(start_ms),
            fx::SamplingInterval::from_nanos(interval_ns),
        );
        Self {
            profile,
            endings: profile.code.endings(),
            is_time,
            sample_unit,
            user_category: out.add_category("User", fx::CategoryColor::Yellow),
            kernel_category: out.add_category("Kernel", fx::CategoryColor::Orange),
            script_categories: FxHashMap::default(),
            out,
            processes: FxHashMap::default(),
            tracks: FxHashMap::default(),
            first_track: None,
            stacks: FxHashMap::default(),
        }
    }

    /// Adds the samples of one interval and owner. The format has a time for each sample, so they
    /// are spread evenly over the interval.
    fn add_samples(&mut self, group: &[Sample]) {
        let track = self.track(&group[0]);
        let span = self.profile.data.intervals.get(group[0].interval);
        let spacing = span.length() / group.len() as u64;
        // Weights are whole numbers. Carrying the remainder on keeps their sum right.
        let mut carry = 0.5;
        for (position, sample) in (0..).zip(group) {
            let stack = self.stack(track, sample);
            let time = timestamp(span.start + spacing * position);
            let cpu_time = fx::CpuDelta::from_nanos(if self.is_time { sample.weight } else { 0 });
            carry += sample.weight as f64 / self.sample_unit;
            // A weight has 31 bits.
            let full_weights = (carry / f64::from(i32::MAX)) as usize;
            for _ in 0..full_weights.min(MOST_FULL_WEIGHTS) {
                self.out.add_sample(track, time, stack, fx::CpuDelta::ZERO, i32::MAX);
            }
            carry %= f64::from(i32::MAX);
            self.out.add_sample(track, time, stack, cpu_time, carry as i32);
            carry = carry.fract();
        }
    }

    fn track_key(&self, sample: &Sample) -> TrackKey<'a> {
        let attributes = self.profile.attributes_of(sample.owner());
        (sample.thread, attributes.and_then(|labels| labels.get(REGION)))
    }

    /// The track of a sample's owner, which is added if it is new, as is its process.
    fn track(&mut self, sample: &Sample) -> fx::ThreadHandle {
        *self.tracks.entry(self.track_key(sample)).or_insert_with(|| {
            let thread = &self.profile.threads[sample.thread];
            let process = self.profile.process_of(sample.thread);
            let pid = process.map_or(0, |process| process.pid);
            let name = process.map_or("", |process| &process.name);
            let process = *(self.processes.entry(thread.process))
                .or_insert_with(|| self.out.add_process(name, pid, timestamp(0)));
            let is_main = thread.tid == pid;
            let track = self.out.add_thread(process, thread.tid, timestamp(0), is_main);
            self.out.set_thread_name(track, &thread.name);
            if is_in_bytes(self.profile) {
                self.out.set_thread_samples_weight_type(track, fx::WeightType::Bytes);
            }
            self.first_track.get_or_insert(track);
            track
        })
    }

    /// A sample's stack in the table of its `track`. Each inlined call is a frame of its own.
    fn stack(&mut self, track: fx::ThreadHandle, sample: &Sample) -> Option<fx::StackHandle> {
        *self.stacks.entry((self.track_key(sample), sample.stack)).or_insert_with(|| {
            let code = &self.profile.code;
            let mut frames = Vec::new();
            for line in code.calls(sample.stack) {
                let in_kernel = code.in_kernel(line.function);
                let category = match code.language_of(line.function) {
                    Some(language) => {
                        *self.script_categories.entry(language).or_insert_with(|| {
                            self.out.add_category(language.name(), fx::CategoryColor::Green)
                        })
                    }
                    None if in_kernel => self.kernel_category,
                    None => self.user_category,
                };
                frames.push(label_frame(&mut self.out, &code.names[line.function], category));
            }
            if self.endings[sample.stack] != EndingId::COMPLETE {
                frames.push(label_frame(&mut self.out, TRUNCATED, self.user_category));
            }
            self.out.intern_stack_frames(track, frames.into_iter().rev())
        })
    }

    /// Adds a marker for each stay in a phase. Markers need a track, so without samples there are
    /// none.
    fn add_markers(&mut self, marks: &Marks) {
        let Some(track) = self.first_track else { return };
        for stay in &marks.stays {
            let name = self.out.intern_string(&marks.names[stay.phase]);
            let timing =
                fx::MarkerTiming::Interval(timestamp(stay.span.start), timestamp(stay.span.end));
            self.out.add_marker(track, timing, PhaseMarker { name });
        }
    }
}

/// A frame that has only a name, so that the Firefox Profiler doesn't try to symbolize it.
fn label_frame(out: &mut fx::Profile, name: &str, category: fx::CategoryHandle) -> fx::FrameInfo {
    fx::FrameInfo {
        frame: fx::Frame::Label(out.intern_string(name)),
        category_pair: category.into(),
        flags: fx::FrameFlags::empty(),
    }
}

/// A stay in a phase. It has a name and no fields, so the methods for fields are never called.
struct PhaseMarker {
    name: fx::StringHandle,
}

impl fx::StaticSchemaMarker for PhaseMarker {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "Phase";
    const LOCATIONS: fx::MarkerLocations = fx::MarkerLocations::MARKER_CHART
        .union(fx::MarkerLocations::MARKER_TABLE)
        .union(fx::MarkerLocations::TIMELINE_OVERVIEW);
    const FIELDS: &'static [fx::StaticSchemaMarkerField] = &[];

    fn name(&self, _: &mut fx::Profile) -> fx::StringHandle {
        self.name
    }

    fn category(&self, _: &mut fx::Profile) -> fx::CategoryHandle {
        fx::CategoryHandle::OTHER
    }

    fn string_field_value(&self, _: u32) -> fx::StringHandle {
        self.name
    }

    fn number_field_value(&self, _: u32) -> f64 {
        0.0
    }
}
