//! From (file, offset) to functions, inlined calls and lines.

mod bounds;
mod contents;
mod debug_file;
mod debuginfod;
mod jit;
mod kernel;
mod late;
mod native;
mod stubs;
mod vetting;

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::FxHashMap;

pub use self::contents::{contents, functions};
use self::jit::Jit;
pub use self::jit::JitFiles;
#[cfg(feature = "fuzz")]
pub use self::jit::fuzz_lists;
use self::kernel::Kernel;
pub use self::kernel::kernel_base;
pub use self::late::name_late;
use self::native::{Allowance, Native};
use crate::elf::Elf;
use palpatine_profile::{self as profile, Frame, Function, Line, NONE, Symbols};

/// A function's machine code is kept once it has this share of the samples...
const HOT_SHARE: f64 = 0.005;
/// ...and this many, so that the first few samples of a run don't all qualify.
const HOT_SAMPLES: u64 = 10;
/// Memory for the names of all processes' generated code.
const MOST_JIT_BYTES: usize = 128 << 20;
const FRUGAL_DWARF: u64 = 8 << 20;
/// Bytes that are kept of a symbol or a path.
const LONGEST_NAME: usize = 16 << 10;
const LARGEST_BODY: u64 = 256 << 10;

/// Where a binary's names come from.
#[derive(Clone)]
pub enum Source {
    File(OpenBinary),
    /// Offsets are addresses.
    Jit(Arc<JitFiles>),
    /// Offsets count from `base`.
    Kernel {
        base: u64,
    },
}

/// A binary that was opened while its process had it mapped.
#[derive(Clone)]
pub struct OpenBinary {
    pub elf: Arc<Elf>,
    /// Its path as the process saw it, and that process's root folder if it isn't ours.
    pub path: PathBuf,
    pub root: Option<Arc<File>>,
}

/// What the collector has met since its last request.
#[derive(Default)]
pub struct Request {
    /// Whether binaries, frames and stacks are numbered from 0 again. It takes a new symbolizer.
    pub starts_anew: bool,
    /// Binaries that are open from now on.
    pub opened: Vec<(u32, Source)>,
    /// They continue the table of frames.
    pub frames: Vec<Frame>,
    /// Those of them that come with their name.
    pub named: FxHashMap<Frame, Call>,
    /// Sampled frames with their sample counts.
    pub leaves: Vec<(u32, u32)>,
    /// Binaries that no process maps any more.
    pub closed: Vec<u32>,
}

/// What is known of one offset.
#[derive(Default)]
struct Found {
    /// The bounds of the function that holds it, as offsets. The size is 0 if unknown.
    start: u64,
    size: u64,
    /// That function first, then the calls inlined into it.
    calls: Vec<Call>,
}

#[derive(Default)]
pub struct Call {
    pub symbol: String,
    /// The place in this call's own source: the next call's site, or the instruction's line.
    pub source: Option<String>,
    pub line: u32,
}

enum Resolver {
    Native(Box<Native>),
    Kernel(Box<Kernel>),
    Jit(Box<Jit>),
}

/// A function that has code of its own.
struct Body {
    binary: u32,
    offset: u64,
    size: u64,
    samples: u64,
    kept: bool,
}

#[derive(Default)]
pub struct Symbolizer {
    resolvers: FxHashMap<u32, Resolver>,
    functions: FxHashMap<(u32, u64, String), u32>,
    sources: FxHashMap<String, u32>,
    /// For each frame, the function whose code it is in.
    owners: Vec<u32>,
    bodies: FxHashMap<u32, Body>,
    samples: u64,
    jit_bytes: usize,
    has_failed: bool,
    allowance: Allowance,
}

impl Symbolizer {
    /// One that loads little DWARF. Larger files give it their functions, without inlining or lines.
    pub fn frugal() -> Self {
        Self { allowance: Some(std::rc::Rc::new(FRUGAL_DWARF.into())), ..Self::default() }
    }

    /// A parser that panics on some file costs the names from then on, and not the recording.
    pub fn resolve(&mut self, request: Request) -> Symbols {
        self.guarded(|own| own.answer(request))
    }

    fn guarded(&mut self, work: impl FnOnce(&mut Self) -> Symbols) -> Symbols {
        if self.has_failed {
            return Symbols::default();
        }
        catch_unwind(AssertUnwindSafe(|| work(self))).unwrap_or_else(|_| {
            log::warn!("the symbolizer failed; code that is first seen from now on stays unnamed");
            *self = Self { has_failed: true, ..Self::default() };
            Symbols::default()
        })
    }

    fn answer(&mut self, mut request: Request) -> Symbols {
        for (binary, source) in request.opened {
            let resolver = match source {
                Source::File(file) => {
                    Resolver::Native(Box::new(Native::new(file, self.allowance.clone())))
                }
                Source::Jit(files) => Resolver::Jit(Box::new(Jit::new(files))),
                Source::Kernel { base } => Resolver::Kernel(Box::new(Kernel::new(base))),
            };
            self.resolvers.insert(binary, resolver);
        }
        for resolver in self.resolvers.values_mut() {
            if let Resolver::Native(native) = resolver {
                native.recheck();
            }
        }
        let mut new = Symbols::default();
        for frame in request.frames {
            let found = match self.resolvers.get_mut(&frame.binary) {
                Some(Resolver::Native(native)) => native.find(frame.offset),
                Some(Resolver::Kernel(kernel)) => kernel.find(frame.offset),
                Some(Resolver::Jit(jit)) => {
                    jit.unnamed.push((self.owners.len() as u32, frame.offset));
                    None
                }
                None => request
                    .named
                    .remove(&frame)
                    .map(|call| Found { calls: vec![call], ..Found::default() }),
            };
            let owner = found.map_or(NONE, |found| {
                self.define(self.owners.len() as u32, frame.binary, found, &mut new)
            });
            self.owners.push(owner);
        }

        self.name_generated(&mut new);
        self.samples += request.leaves.iter().map(|(_, samples)| u64::from(*samples)).sum::<u64>();
        for (frame, samples) in request.leaves {
            let function = self.owners[frame as usize];
            if let Some(body) = self.bodies.get_mut(&function) {
                body.samples += u64::from(samples);
                self.keep_if_hot(function, HOT_SAMPLES, &mut new);
            }
        }
        for binary in request.closed {
            if let Some(Resolver::Jit(jit)) = self.resolvers.remove(&binary) {
                self.jit_bytes -= jit.bytes();
            }
        }
        new
    }

    /// Names the generated code that its process has listed by now.
    fn name_generated(&mut self, new: &mut Symbols) {
        let (mut room, mut named) = (MOST_JIT_BYTES - self.jit_bytes, Vec::new());
        for (binary, resolver) in &mut self.resolvers {
            if let Resolver::Jit(jit) = resolver {
                named.extend(
                    jit.resolve(&mut room)
                        .into_iter()
                        .map(|(frame, found)| (frame, *binary, found)),
                );
            }
        }
        self.jit_bytes = MOST_JIT_BYTES - room;
        named
            .into_iter()
            .for_each(|(frame, binary, found)| _ = self.define(frame, binary, found, new));
    }

    /// The code of functions that are hot in a run too short for [`HOT_SAMPLES`].
    pub fn finish(mut self) -> Symbols {
        self.guarded(|own| {
            let mut new = Symbols::default();
            own.name_generated(&mut new);
            let functions: Vec<u32> = own.bodies.keys().copied().collect();
            functions.into_iter().for_each(|function| own.keep_if_hot(function, 2, &mut new));
            new
        })
    }

    fn keep_if_hot(&mut self, function: u32, least: u64, new: &mut Symbols) {
        let Some(body) = self.bodies.get_mut(&function) else { return };
        if body.kept
            || body.samples < least
            || (body.samples as f64) < self.samples as f64 * HOT_SHARE
        {
            return;
        }
        body.kept = true;
        let Some(Resolver::Native(native)) = self.resolvers.get_mut(&body.binary) else { return };
        let Some(bytes) = native.code(body.offset, body.size) else { return };
        let mut lines: Vec<(u32, u32, u32)> = Vec::new();
        let mut place = |into: u64| {
            native
                .find(body.offset + into)
                .and_then(|mut found| found.calls.pop())
                .unwrap_or_default()
        };
        if place(0).source.is_some() {
            for into in instruction_starts(&bytes) {
                let Call { source, line, .. } = place(into);
                lines.push((into as u32, source_index(&mut self.sources, source, new), line));
            }
        }
        lines.dedup_by_key(|line| (line.1, line.2));
        new.bodies.push((function, profile::Body { bytes, lines }));
    }

    /// Adds a frame's lines to `new`, and returns the function whose code it is in.
    fn define(&mut self, frame: u32, binary: u32, found: Found, new: &mut Symbols) -> u32 {
        let mut lines = Vec::with_capacity(found.calls.len());
        for (depth, mut call) in found.calls.into_iter().enumerate() {
            for text in [&mut call.symbol].into_iter().chain(&mut call.source) {
                text.truncate(text.floor_char_boundary(LONGEST_NAME));
                text.shrink_to_fit();
            }
            let (offset, size) = if depth == 0 { (found.start, found.size) } else { (0, 0) };
            let next = self.functions.len() as u32;
            let function =
                *self.functions.entry((binary, offset, call.symbol)).or_insert_with_key(|key| {
                    new.functions.push(Function { symbol: key.2.clone(), binary, offset, size });
                    if (1..=LARGEST_BODY).contains(&size) {
                        self.bodies
                            .insert(next, Body { binary, offset, size, samples: 0, kept: false });
                    }
                    next
                });
            let source = source_index(&mut self.sources, call.source, new);
            lines.push(Line { function, source, number: call.line });
        }
        let owner = lines.first().map_or(NONE, |line| line.function);
        lines.reverse();
        new.lines.push((frame, lines));
        owner
    }
}

fn source_index(
    known: &mut FxHashMap<String, u32>,
    path: Option<String>,
    new: &mut Symbols,
) -> u32 {
    let next = known.len() as u32;
    path.map_or(NONE, |path| {
        *known.entry(path).or_insert_with_key(|path| {
            new.sources.push(path.clone());
            next
        })
    })
}

fn instruction_starts(code: &[u8]) -> Vec<u64> {
    if cfg!(target_arch = "x86_64") {
        iced_x86::Decoder::new(64, code, 0)
            .into_iter()
            .map(|instruction| instruction.ip())
            .collect()
    } else {
        (0..code.len() as u64).step_by(4).collect()
    }
}
