//! Puts a profile together from another tool's samples.

use palpatine_profile::{
    AttributesId, Binary, BinaryId, BinaryKind, COMPLETE, Event, EventId, Frame, FrameId, Function,
    Interval, IntervalId, Labels, Line, Process, Profile, ProfileBuilder, REGION, Sample, StackId,
    Thread, ThreadId, position_or_push,
};

/// The length of the intervals that samples with times are put in.
const INTERVAL_NS: u64 = 10_000_000;
/// The longest span of time. It leaves room to round a damaged file's times up to whole intervals.
const LONGEST_SPAN_NS: u64 = u64::MAX / 2;
/// The path of the kernel's binary, which perf spells `[kernel.kallsyms]` with various endings.
pub const KERNEL: &str = "[kernel]";
/// The cause under which the samples are counted that perf says it lost.
pub const LOST_BY_PERF: &str = "lost by perf";

/// The thread that a sample was taken in. What a format doesn't tell is 0 or empty.
#[derive(Default)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
    pub process_name: String,
    pub thread_name: String,
    pub labels: Labels,
}

/// A call that is known by its name.
#[derive(Clone, Copy, Default)]
pub struct Call<'a> {
    pub symbol: &'a str,
    /// The path of the source file, or empty if it is unknown.
    pub source: &'a str,
    /// Counts from 1, and is 0 if it is unknown.
    pub line: u32,
    /// The line of the function's declaration.
    pub start_line: u32,
}

impl<'a> Call<'a> {
    /// A call without a place in the source.
    pub fn named(symbol: &'a str) -> Self {
        Self { symbol, ..Self::default() }
    }
}

/// Whether a stack reaches its outermost frame. A format that doesn't tell counts as complete.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Completeness {
    Complete,
    Truncated,
}

/// A [`Sample`] that has no interval yet, since intervals count from the earliest sample of all.
pub struct RawSample {
    /// Nanoseconds on any clock, if the format has times.
    pub time: Option<u64>,
    pub thread: ThreadId,
    pub attributes: Option<AttributesId>,
    pub stack: StackId,
    pub event: EventId,
    /// How many samples the entry stands for.
    pub count: u64,
    /// The sum of their periods, in the event's unit.
    pub weight: u64,
}

/// A profile under construction. Each method returns the id of an equal entry if there is one.
#[derive(Default)]
pub struct Builder {
    tables: ProfileBuilder,
    /// The times of the samples that have one. They are used only if all do.
    times: Vec<u64>,
}

impl Builder {
    /// The profile so far, for its metadata and warnings.
    pub fn profile(&mut self) -> &mut Profile {
        &mut self.tables.profile
    }

    /// Adds a sampled event, whose unit follows from its name.
    pub fn event(&mut self, name: &str) -> EventId {
        let events = &mut self.profile().meta.events;
        EventId::new(position_or_push(events, |event| event.name == name, || Event::new(name)))
    }

    /// Adds the binary at `path`, unless that is a tool's way to say that it doesn't know.
    pub fn binary(&mut self, path: &str) -> Option<BinaryId> {
        if matches!(path, "" | "[unknown]" | "unknown") {
            return None;
        }
        let path = if path.starts_with("[kernel") { KERNEL } else { path };
        // A module may be compressed, as in `ext4.ko.zst`.
        let is_module = path.ends_with(".ko") || path.contains(".ko.");
        let is_kernel = path == KERNEL || path.contains("vmlinux") || is_module;
        let kind = if is_kernel { BinaryKind::Kernel } else { BinaryKind::File };
        Some(self.tables.binary(Binary {
            path: path.into(),
            kind: kind.into(),
            ..Binary::default()
        }))
    }

    /// Adds a frame with its `calls`, innermost first. If none has a name, the frame will be named
    /// by its binary and offset.
    pub fn frame(&mut self, binary: Option<BinaryId>, offset: u64, calls: &[Call]) -> FrameId {
        let mut lines = Vec::new();
        for call in calls.iter().filter(|call| !call.symbol.is_empty()) {
            let function = Function {
                symbol: call.symbol.into(),
                binary,
                start_line: call.start_line,
                ..Function::default()
            };
            lines.push(Line {
                function: self.tables.function(function),
                source: self.tables.source(call.source),
                number: call.line,
            });
        }
        self.tables.frame(Frame { binary, offset }, lines)
    }

    /// Adds the stack of `frames`, outermost first. A stack without any gets one unknown frame, so
    /// that every sample has a leaf.
    pub fn stack(
        &mut self,
        completeness: Completeness,
        frames: impl IntoIterator<Item = FrameId>,
    ) -> StackId {
        let root = self.tables.root(match completeness {
            Completeness::Complete => COMPLETE,
            Completeness::Truncated => "cut off in the source",
        });
        let stack = frames.into_iter().fold(root, |parent, frame| self.tables.node(parent, frame));
        if stack != root {
            return stack;
        }
        let unknown = self.frame(None, 0, &[]);
        self.tables.node(root, unknown)
    }

    /// Adds a thread and its process.
    pub fn thread(&mut self, task: Task) -> ThreadId {
        self.tables.thread(
            Process { pid: task.pid, name: task.process_name, ..Process::default() },
            Thread { process: None, tid: task.tid, name: task.thread_name, labels: task.labels },
        )
    }

    /// Adds a thread whose labels are those of one sample. A region among them, as in palpatine's
    /// own exports, becomes the sample's attribute.
    pub fn thread_with_attributes(&mut self, mut task: Task) -> (ThreadId, Option<AttributesId>) {
        let attributes = Labels::from_iter(task.labels.remove_entry(REGION));
        (self.thread(task), self.tables.attributes(attributes))
    }

    /// Adds a sample. Samples may come in any order.
    pub fn sample(&mut self, sample: RawSample) {
        let RawSample { time, thread, attributes, stack, event, count, weight } = sample;
        if let Some(time) = time {
            self.times.push(time);
        }
        let interval = IntervalId::FIRST;
        let sample = Sample { interval, thread, attributes, stack, event, count, weight };
        self.profile().data.samples.push(sample);
    }

    /// Drops the samples' times if so many go back that they can't be a clock's, and returns whether
    /// it has.
    pub fn drop_unordered_times(&mut self) -> bool {
        const LEAST_BACKWARDS: usize = 10;
        let backwards = self.times.windows(2).filter(|pair| pair[1] < pair[0]).count();
        let is_unordered = backwards >= LEAST_BACKWARDS.max(self.times.len() / 10);
        if is_unordered {
            self.times.clear();
        }
        is_unordered
    }

    /// Completes the profile. `format` names its target if the file didn't.
    pub fn finish(self, format: &str) -> Profile {
        let mut profile = self.tables.profile;
        if self.times.is_empty() || self.times.len() != profile.data.samples.len() {
            profile.data.intervals.push(profile.span);
        } else {
            place_in_intervals(&mut profile, &self.times);
        }
        profile.data.normalize();
        if profile.meta.target.is_empty() {
            profile.meta.target = format.into();
        }
        let counts = profile.data.samples.iter().map(|sample| sample.count);
        profile.accounts.reached =
            counts.fold(profile.accounts.lost_samples(), u64::saturating_add);
        profile.accounts.end_ns = profile.span.end;
        profile.accounts.finished = true;
        profile.code.complete();
        profile
    }
}

/// Gives each sample the interval that holds its entry of `times`. Time 0 is the earliest sample's.
fn place_in_intervals(profile: &mut Profile, times: &[u64]) {
    let (Some(first), Some(last)) = (times.iter().min(), times.iter().max()) else { return };
    let latest = (last - first).min(LONGEST_SPAN_NS);
    profile.meta.interval_ns = INTERVAL_NS;
    profile.span = Interval { start: 0, end: latest + 1 };
    let data = &mut profile.data;
    for (sample, time) in data.samples.iter_mut().zip(times) {
        let interval = Interval::around((time - first).min(latest), INTERVAL_NS);
        sample.interval = data.intervals.push(interval);
    }
}
