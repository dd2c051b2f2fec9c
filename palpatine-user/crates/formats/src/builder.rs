//! Puts a profile together from another tool's samples.

use std::collections::BTreeMap;

use palpatine_profile::{
    Binary, BinaryKind, COMPLETE, Event, Frame, Function, Interner, Interval, Line, NONE, Process,
    Profile, Sample, Thread, position_or_push,
};

/// The length of the intervals that samples with times are put in.
const INTERVAL: u64 = 10_000_000;
pub const KERNEL: &str = "[kernel]";

/// Who took a sample.
#[derive(Default)]
pub struct Owner {
    pub pid: u32,
    pub tid: u32,
    pub process: String,
    pub thread: String,
    pub labels: BTreeMap<String, String>,
}

/// A call that is known by its name.
#[derive(Clone, Copy, Default)]
pub struct Call<'a> {
    pub symbol: &'a str,
    pub source: &'a str,
    pub line: u32,
}

#[derive(Default)]
pub struct Builder {
    tables: Interner,
    /// Each sample's time, if all have one.
    times: Vec<u64>,
}

impl Builder {
    pub fn profile(&mut self) -> &mut Profile {
        &mut self.tables.profile
    }

    pub fn event(&mut self, name: &str) -> u32 {
        position_or_push(
            &mut self.profile().meta.events,
            |event| event.name == name,
            || Event::new(name),
        ) as u32
    }

    /// [`NONE`] for an empty path.
    pub fn binary(&mut self, path: &str) -> u32 {
        let is_kernel = path.starts_with("[kernel")
            || path.contains("vmlinux")
            || path.ends_with(".ko")
            || path.contains(".ko.");
        let kind = if is_kernel { BinaryKind::Kernel } else { BinaryKind::File };
        match path {
            "" | "[unknown]" | "unknown" => NONE,
            _ => self.tables.binary(Binary {
                path: if path.starts_with("[kernel") { KERNEL } else { path }.into(),
                kind: kind.into(),
                ..Binary::default()
            }),
        }
    }

    /// `calls` are from the innermost out. Without any, the frame is named by its place.
    pub fn frame(&mut self, binary: u32, offset: u64, calls: &[Call]) -> u32 {
        let line = |call: &Call| Line {
            function: self.tables.function(Function {
                symbol: call.symbol.into(),
                binary,
                offset: 0,
                size: 0,
            }),
            source: self.tables.source(call.source),
            number: call.line,
        };
        let lines = calls.iter().filter(|call| !call.symbol.is_empty()).map(line).collect();
        self.tables.frame(Frame { binary, offset }, lines)
    }

    /// `frames` are from the root in.
    pub fn stack(&mut self, is_complete: bool, frames: impl Iterator<Item = u32>) -> u32 {
        let mut frames = frames.peekable();
        let unknown = frames.peek().is_none().then(|| self.frame(NONE, 0, &[]));
        let root = self.tables.root(if is_complete { COMPLETE } else { "cut off in the source" });
        frames.chain(unknown).fold(root, |parent, frame| self.tables.node(parent, frame))
    }

    pub fn thread(&mut self, Owner { pid, tid, process, thread, labels }: Owner) -> u32 {
        self.tables.thread(
            Process { pid, name: process, ..Process::default() },
            Thread { process: 0, tid, name: thread, labels },
        )
    }

    /// The sample's interval is ignored.
    pub fn sample(&mut self, time: Option<u64>, sample: Sample) {
        self.times.extend(time);
        self.profile().data.samples.push(sample);
    }

    /// Time 0 is the first sample's.
    pub fn finish(self, kind: &str) -> Profile {
        let (mut profile, times) = (self.tables.profile, self.times);
        let Profile { meta, data, span, .. } = &mut profile;
        match times
            .iter()
            .min()
            .zip(times.iter().max())
            .filter(|_| times.len() == data.samples.len())
        {
            Some((first, last)) => {
                (meta.interval_ns, *span) =
                    (INTERVAL, Interval { start: 0, end: (last - first).min(u64::MAX / 2) + 1 });
                for (sample, time) in data.samples.iter_mut().zip(&times) {
                    sample.interval = data
                        .intervals
                        .push(Interval::around((time - first).min(span.end - 1), INTERVAL));
                }
            }
            None => _ = data.intervals.push(*span),
        }
        data.normalize();
        if meta.target.is_empty() {
            meta.target = kind.into();
        }
        let sampled =
            data.samples.iter().fold(0u64, |sum, sample| sum.saturating_add(sample.count));
        let end = span.end;
        profile.accounts.reached = sampled.saturating_add(profile.accounts.lost_samples());
        (profile.accounts.end_ns, profile.accounts.finished) = (end, true);
        profile.code.complete();
        profile
    }
}
