//! The Firefox Profiler's processed format, with phases as markers.

use std::io::{self, Write};

use fxprof_processed_profile as fx;
use palpatine_profile::{Profile, TRUNCATED};
use rustc_hash::FxHashMap;

use super::Marks;

struct PhaseMarker(fx::StringHandle);

impl fx::StaticSchemaMarker for PhaseMarker {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "Phase";
    const LOCATIONS: fx::MarkerLocations = fx::MarkerLocations::MARKER_CHART
        .union(fx::MarkerLocations::MARKER_TABLE)
        .union(fx::MarkerLocations::TIMELINE_OVERVIEW);
    const FIELDS: &'static [fx::StaticSchemaMarkerField] = &[];

    fn name(&self, _: &mut fx::Profile) -> fx::StringHandle {
        self.0
    }

    fn category(&self, _: &mut fx::Profile) -> fx::CategoryHandle {
        fx::CategoryHandle::OTHER
    }

    fn string_field_value(&self, _: u32) -> fx::StringHandle {
        self.0
    }

    fn number_field_value(&self, _: u32) -> f64 {
        0.0
    }
}

/// Writes the first event. Weights are in samples at the full rate.
pub fn write(out: &mut dyn Write, profile: &Profile, marks: &Marks) -> io::Result<()> {
    let Profile { meta, code, data, .. } = profile;
    let samples = || data.samples.iter().filter(|sample| sample.event == 0);
    let unit =
        samples().map(|sample| sample.weight / sample.count.max(1)).min().unwrap_or(1).max(1);
    let unit = if meta.events[0].is_time() || samples().all(|sample| sample.weight % unit == 0) {
        unit as f64
    } else {
        samples().map(|s| s.weight as f64).sum::<f64>()
            / samples().map(|s| s.count as f64).sum::<f64>()
    };
    let start =
        fx::ReferenceTimestamp::from_millis_since_unix_epoch(meta.start_unix_ns as f64 / 1e6);
    let mut target = fx::Profile::new(
        &meta.target,
        start,
        fx::SamplingInterval::from_nanos(if meta.events[0].is_time() {
            unit as u64
        } else {
            1_000_000
        }),
    );
    let categories = [("User", fx::CategoryColor::Yellow), ("Kernel", fx::CategoryColor::Orange)]
        .map(|(name, colour)| target.add_category(name, colour));
    let (at, endings) = (fx::Timestamp::from_nanos_since_reference, code.endings());
    let (mut processes, mut threads, mut stacks) =
        (FxHashMap::default(), FxHashMap::default(), FxHashMap::default());
    let mut first_thread = None;
    // The format has a time for each sample, so an interval's are spread over it.
    for group in data
        .samples
        .chunk_by(|a, b| (a.interval, a.thread, a.event) == (b.interval, b.thread, b.event))
        .filter(|group| group[0].event == 0)
    {
        let own = &profile.threads[group[0].thread as usize];
        let thread = *threads.entry(group[0].thread).or_insert_with(|| {
            let (name, pid) = profile
                .process_of(group[0].thread)
                .map_or(("", 0), |process| (&process.name, process.pid));
            let process = *processes
                .entry(own.process)
                .or_insert_with(|| target.add_process(name, pid, at(0)));
            let thread = target.add_thread(process, own.tid, at(0), own.tid == pid);
            target.set_thread_name(thread, &own.name);
            first_thread.get_or_insert(thread);
            thread
        });
        let (span, mut carry) = (data.intervals.get(group[0].interval), 0.5);
        for (place, sample) in (0..).zip(group) {
            let stack = *stacks.entry((sample.thread, sample.stack)).or_insert_with(|| {
                let calls = code.calls(sample.stack).map(|line| {
                    (code.names[line.function as usize].as_str(), code.in_kernel(line.function))
                });
                let frame = |(name, in_kernel): (&str, bool)| fx::FrameInfo {
                    frame: fx::Frame::Label(target.intern_string(name)),
                    category_pair: categories[usize::from(in_kernel)].into(),
                    flags: fx::FrameFlags::empty(),
                };
                let frames: Vec<_> = calls
                    .chain((endings[sample.stack as usize] != 0).then_some((TRUNCATED, false)))
                    .map(frame)
                    .collect();
                target.intern_stack_frames(thread, frames.into_iter().rev())
            });
            carry += sample.weight as f64 / unit;
            let cpu =
                fx::CpuDelta::from_nanos(if meta.events[0].is_time() { sample.weight } else { 0 });
            target.add_sample(
                thread,
                at(span.start + span.length() / group.len() as u64 * place),
                stack,
                cpu,
                carry as i32,
            );
            carry = carry.fract();
        }
    }
    for (thread, (span, phase)) in
        first_thread.iter().flat_map(|thread| marks.stays.iter().map(move |stay| (*thread, stay)))
    {
        let name = target.intern_string(&marks.names[*phase as usize]);
        target.add_marker(
            thread,
            fx::MarkerTiming::Interval(at(span.start), at(span.end)),
            PhaseMarker(name),
        );
    }
    Ok(serde_json::to_writer(out, &target)?)
}
