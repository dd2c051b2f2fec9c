//! Puts a profile together from another tool's samples.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::profile::{
    Binary, BinaryKind, Event, Frame, Function, Interval, Line, NONE, Node, Process, Profile,
    Sample, Thread,
};

/// The length of the intervals that samples with times are put in.
const INTERVAL: u64 = 10_000_000;
pub const KERNEL: &str = "[kernel]";

/// Who took a sample.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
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
    pub profile: Profile,
    binaries: FxHashMap<String, u32>,
    functions: FxHashMap<(u32, String), u32>,
    sources: FxHashMap<String, u32>,
    frames: FxHashMap<(Frame, Vec<Line>), u32>,
    nodes: FxHashMap<Node, u32>,
    processes: FxHashMap<(u32, String), u32>,
    threads: FxHashMap<Owner, u32>,
    /// Each sample's time, if all have one.
    times: Vec<u64>,
}

/// The index of `key`. If it is new, `make` gives the table's entry.
fn intern<K: std::hash::Hash + Eq, T>(
    index: &mut FxHashMap<K, u32>,
    table: &mut Vec<T>,
    key: K,
    make: impl FnOnce(&K) -> T,
) -> u32 {
    *index.entry(key).or_insert_with_key(|key| {
        table.push(make(key));
        table.len() as u32 - 1
    })
}

impl Builder {
    pub fn event(&mut self, name: &str) -> u32 {
        let events = &mut self.profile.meta.events;
        events.iter().position(|event| event.name == name).unwrap_or_else(|| {
            events.push(Event::new(name));
            events.len() - 1
        }) as u32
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
            _ => intern(
                &mut self.binaries,
                &mut self.profile.code.binaries,
                if path.starts_with("[kernel") { KERNEL } else { path }.into(),
                |path| Binary { path: path.clone(), kind: kind.into(), ..Binary::default() },
            ),
        }
    }

    /// `calls` are from the innermost out. Without any, the frame is named by its place.
    pub fn frame(&mut self, binary: u32, offset: u64, calls: &[Call]) -> u32 {
        let code = &mut self.profile.code;
        let line = |call: &Call| Line {
            function: intern(
                &mut self.functions,
                &mut code.functions,
                (binary, call.symbol.into()),
                |key| Function { symbol: key.1.clone(), binary, offset: 0, size: 0 },
            ),
            source: if call.source.is_empty() {
                NONE
            } else {
                intern(&mut self.sources, &mut code.sources, call.source.into(), String::clone)
            },
            number: call.line,
        };
        let lines: Vec<Line> =
            calls.iter().filter(|call| !call.symbol.is_empty()).map(line).collect();
        intern(
            &mut self.frames,
            &mut code.frames,
            (Frame { binary, offset }, lines),
            |(frame, lines)| {
                code.lines.push(lines.clone());
                *frame
            },
        )
    }

    /// `frames` are from the root in.
    pub fn stack(&mut self, is_complete: bool, frames: impl Iterator<Item = u32>) -> u32 {
        let mut frames = frames.peekable();
        let unknown = frames.peek().is_none().then(|| self.frame(NONE, 0, &[]));
        let mut node = |parent, frame| {
            intern(&mut self.nodes, &mut self.profile.code.nodes, Node { parent, frame }, |node| {
                *node
            })
        };
        let root = node(NONE, u32::from(!is_complete));
        frames.chain(unknown).fold(root, node)
    }

    pub fn thread(&mut self, owner: Owner) -> u32 {
        let Profile { processes, threads, .. } = &mut self.profile;
        intern(&mut self.threads, threads, owner, |owner| {
            let process =
                intern(&mut self.processes, processes, (owner.pid, owner.process.clone()), |key| {
                    Process { pid: key.0, name: key.1.clone(), ..Process::default() }
                });
            Thread {
                process,
                tid: owner.tid,
                name: owner.thread.clone(),
                labels: owner.labels.clone(),
            }
        })
    }

    /// The sample's interval is ignored.
    pub fn sample(&mut self, time: Option<u64>, sample: Sample) {
        self.times.extend(time);
        self.profile.data.samples.push(sample);
    }

    /// Time 0 is the first sample's.
    pub fn finish(self, kind: &str) -> Profile {
        let Self { mut profile, times, .. } = self;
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
        meta.endings = vec!["complete".into(), "cut off in the source".into()];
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
