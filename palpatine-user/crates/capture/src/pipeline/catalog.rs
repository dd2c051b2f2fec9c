//! Gives each binary, frame, stack, process and thread its index in the recording.

use std::mem;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use palpatine_common::unwind::Ending;
use palpatine_common::{in_kernel, mix};
use palpatine_objects::symbols::{
    Call, JitFiles, Leaf, OpenBinary, Request, SymbolSource as Source, kernel_base,
};
use palpatine_profile::{
    Binary, BinaryId, BinaryKind, Definitions, EndingId, Frame, FrameId, Node, Process, ProcessId,
    StackId, Thread,
};
use rustc_hash::FxHashMap;

use crate::events::records::Origin;
use crate::pipeline::aging::Aging;
use crate::process::files::MappedFile;
use crate::process::image::{self, Image};
use crate::process::processes::{Processes, UNKNOWN};
use crate::runtimes::python::{self, CodeObject, Step, is_named_python};
use crate::sources::regions::Names;

const ANONYMOUS: &str = "[anonymous code]";

/// How the recording and the reports word each [`Ending`].
pub fn ending_name(ending: Ending) -> &'static str {
    match ending {
        Ending::Complete => palpatine_profile::COMPLETE,
        Ending::TooDeep => "deeper than 1024 frames",
        Ending::Unreadable => "unreadable stack",
        Ending::UnknownCode => "return to unknown code",
        Ending::Loading => "tables still loading",
        Ending::NoFramePointer => "no unwind table and no frame pointer",
        Ending::Unsupported => "unsupported unwind rule",
        Ending::Replaced => "library just replaced",
        Ending::Unwalked => "wait whose stack was not taken",
        Ending::NoRoom => "table memory full",
        Ending::CopyTooShort => "deeper than the 64 KB copy",
    }
}

/// A stack as addresses.
#[derive(Clone, Copy)]
pub struct RawStack<'a> {
    pub leaf: u64,
    /// From the innermost out: return addresses in the kernel, then addresses inside user calls.
    pub callers: &'a [u64],
    /// Identifies the callers.
    pub hash: u64,
    pub ending: Ending,
}

impl<'a> RawStack<'a> {
    /// `addresses` starts with the leaf.
    pub fn new(addresses: &'a [u64], ending: Ending) -> Self {
        let (leaf, callers) =
            addresses.split_first().map_or((0, addresses), |(leaf, callers)| (*leaf, callers));
        Self {
            leaf,
            callers,
            hash: callers.iter().fold(1, |hash, caller| mix(hash, *caller)),
            ending,
        }
    }
}

#[derive(Default)]
pub struct Catalog {
    new: Definitions,
    request: Request,
    /// By content id. Each holds the index and how many open files have these contents.
    binaries: FxHashMap<u64, (u32, u32)>,
    kernel_base: Option<u64>,
    frames: FxHashMap<Frame, u32>,
    nodes: FxHashMap<Node, u32>,
    processes: u32,
    threads: u32,
    /// The binary of each process's generated code.
    generators: FxHashMap<*const Arc<JitFiles>, (Weak<Arc<JitFiles>>, u32)>,
    /// What the kernel programs' ids stand for.
    pub code_objects: Aging<CodeObject>,
    pub regions: Names,
}

impl Catalog {
    /// What was defined since the last call, and what the symbolizer is to do for it.
    pub fn take(&mut self) -> (Definitions, Request) {
        self.request.frames = self.new.frames.clone();
        let gone = self.generators.extract_if(|_, (generator, _)| generator.strong_count() == 0);
        self.request.closed.extend(gone.map(|(_, (_, binary))| BinaryId::new(binary as usize)));
        (mem::take(&mut self.new), mem::take(&mut self.request))
    }

    /// Numbers processes and threads from 0 again, and with `code` everything else too.
    pub fn renew(&mut self, processes: &mut Processes, code: bool) {
        (self.processes, self.threads) = (0, 0);
        processes.images().for_each(Image::reindex);
        if code {
            let (code_objects, regions) =
                (mem::take(&mut self.code_objects), mem::take(&mut self.regions));
            *self = Self { code_objects, regions, ..Self::default() };
            self.request.starts_anew = true;
            processes.images().for_each(|image| (image.chains, image.stacks) = Default::default());
            processes.files.all().for_each(|file| file.binary.set(None));
        }
    }

    /// How many frames and stacks it holds.
    pub fn size(&self) -> usize {
        self.frames.len() + self.nodes.len()
    }

    pub fn thread(&mut self, image: &mut Image, Origin { pid, tid, time, region }: Origin) -> u32 {
        let thread = image.threads.entry(tid).or_insert_with(|| image::Thread {
            name: image.name.clone(),
            end: Some(time),
            indexes: FxHashMap::default(),
        });
        let region = if self.regions.knows(region) { region } else { 0 };
        *thread.indexes.entry(region).or_insert_with(|| {
            let process = *image.index.get_or_insert_with(|| {
                let labels = image.identity.labels();
                self.new.processes.push(Process { pid, name: image.name.clone(), labels });
                self.processes += 1;
                self.processes - 1
            });
            self.new.threads.push(Thread {
                process: Some(ProcessId::new(process as usize)),
                tid,
                name: thread.name.clone(),
                labels: self
                    .regions
                    .path(region)
                    .map(|path| ("region".into(), path))
                    .into_iter()
                    .collect(),
            });
            self.threads += 1;
            self.threads - 1
        })
    }

    /// The index of a stack that `samples` hit in `image` at `time`.
    pub fn stack(&mut self, image: &mut Image, time: u64, stack: RawStack, samples: u32) -> u32 {
        let whole = mix(mix(stack.hash, stack.leaf), stack.ending as u64);
        let (node, frame) =
            image.stacks.get(&whole).copied().filter(|_| image.is_steady()).unwrap_or_else(|| {
                let (node, frame, is_settled) = if python::has_python(stack.callers) {
                    self.resolve_mixed(image, time, stack)
                } else {
                    self.resolve(image, time, stack)
                };
                if is_settled {
                    image.stacks.insert(whole, (node, frame));
                }
                (node, frame)
            });
        self.request.leaves.push(Leaf { frame: FrameId::new(frame as usize), samples });
        node
    }

    /// A stack's index, its leaf's, and whether the same addresses will always come to these.
    fn resolve(&mut self, image: &mut Image, time: u64, stack: RawStack) -> (u32, u32, bool) {
        let (key, mut is_settled) = ((stack.hash, stack.ending as u32), image.is_steady());
        let callers =
            image.chains.get(&key).copied().filter(|_| image.is_steady()).unwrap_or_else(|| {
                let (node, all_mapped) = self.chain(image, time, stack);
                is_settled &= all_mapped;
                if is_settled {
                    image.chains.insert(key, node);
                }
                node
            });
        let frame = self.frame(image, time, stack.leaf).unwrap_or_else(|| {
            is_settled = false;
            self.unknown_frame(UNKNOWN)
        });
        (self.node(callers, frame), frame, is_settled)
    }

    /// Also returns whether every caller was in a mapping. What follows one that isn't is garbage.
    fn chain(&mut self, image: &Image, time: u64, stack: RawStack) -> (u32, bool) {
        let frames: Vec<u32> = stack
            .callers
            .iter()
            .map_while(|at| self.frame(image, time, inside_call(*at)))
            .collect();
        let all_mapped = frames.len() == stack.callers.len();
        (self.path(&frames, stack.ending, all_mapped), all_mapped)
    }

    /// As [`Catalog::resolve`], for a stack with Python's frames. Between those, the interpreter's
    /// own native frames only pass the call on, and are left out.
    fn resolve_mixed(&mut self, image: &Image, time: u64, stack: RawStack) -> (u32, u32, bool) {
        let steps =
            python::interleave([stack.leaf].into_iter().chain(stack.callers.iter().copied()));
        let is_python = |step: &Step| matches!(step, Step::Python { .. });
        let between = steps.iter().position(is_python).unwrap_or(0)
            ..steps.iter().rposition(is_python).unwrap_or(0);
        let is_plumbing = |address| {
            image.lookup(address, time).is_some_and(|mapping| {
                mapping.file.as_ref().is_none_or(|file| is_named_python(&file.path))
            })
        };
        let (mut frames, mut all_mapped, mut all_named) = (Vec::new(), true, true);
        for (index, step) in steps.iter().enumerate() {
            match *step {
                Step::Python { code, instruction } => match self.python_frame(code, instruction) {
                    Some(frame) => frames.extend(frame),
                    None => {
                        all_named = false;
                        frames.push(self.unknown_frame("[python]"));
                    }
                },
                Step::LeftOut => frames.push(self.unknown_frame("[more Python frames]")),
                Step::Native(address)
                    if !all_mapped || between.contains(&index) && is_plumbing(address) => {}
                Step::Native(address) => {
                    let frame = self.frame(
                        image,
                        time,
                        if index == 0 { address } else { inside_call(address) },
                    );
                    all_mapped = frame.is_some();
                    frames.extend(frame);
                }
            }
        }
        let leaf = frames.first().copied().unwrap_or_else(|| self.unknown_frame(UNKNOWN));
        let callers = self.path(frames.get(1..).unwrap_or_default(), stack.ending, all_mapped);
        (self.node(callers, leaf), leaf, all_mapped && all_named && image.is_steady())
    }

    /// `None` if the code is unknown. Inside, `None` for the shim that 3.13 runs under `__init__`.
    fn python_frame(&mut self, code: u64, instruction: u64) -> Option<Option<u32>> {
        let code = self.code_objects.get(code)?;
        if code.file == "__init__" {
            return Some(None);
        }
        let (symbol, file, line) = (code.name.clone(), code.file.clone(), code.line(instruction));
        let frame = Frame {
            binary: id(self.pseudo_binary(&file, BinaryKind::Script)),
            offset: mix(hash_name(1, symbol.as_bytes()), line.into()) >> 16,
        };
        if !self.frames.contains_key(&frame) {
            self.request.named.insert(frame, Call { symbol, source: Some(file), line });
        }
        Some(Some(self.frame_index(frame)))
    }

    fn unknown_frame(&mut self, name: &str) -> u32 {
        let binary = self.pseudo_binary(name, BinaryKind::Anonymous);
        self.frame_index(Frame { binary: id(binary), offset: 0 })
    }

    /// The stack of these frames, which are from the innermost out.
    fn path(&mut self, frames: &[u32], ending: Ending, all_mapped: bool) -> u32 {
        let ending = match ending {
            Ending::Complete | Ending::TooDeep if !all_mapped => Ending::UnknownCode,
            other => other,
        };
        let root = self.node_index(Node::Root(EndingId::new(ending as usize)));
        frames.iter().rev().fold(root, |parent, frame| self.node(parent, *frame))
    }

    fn node(&mut self, parent: u32, frame: u32) -> u32 {
        self.node_index(Node::Call {
            parent: StackId::new(parent as usize),
            frame: FrameId::new(frame as usize),
        })
    }

    fn node_index(&mut self, node: Node) -> u32 {
        let next = self.nodes.len() as u32;
        *self.nodes.entry(node).or_insert_with_key(|node| {
            self.new.nodes.push(*node);
            next
        })
    }

    fn frame_index(&mut self, frame: Frame) -> u32 {
        let next = self.frames.len() as u32;
        *self.frames.entry(frame).or_insert_with(|| {
            self.new.frames.push(frame);
            next
        })
    }

    fn frame(&mut self, image: &Image, time: u64, address: u64) -> Option<u32> {
        let frame = if in_kernel(address) {
            let binary = self.pseudo_binary("[kernel]", BinaryKind::Kernel);
            let base = *self.kernel_base.get_or_insert_with(|| {
                let base = kernel_base();
                self.request.opened.extend(
                    base.map(|base| (BinaryId::new(binary as usize), Source::Kernel { base })),
                );
                base.unwrap_or(0)
            });
            Frame { binary: id(binary), offset: address.wrapping_sub(base) }
        } else {
            let mapping = image.lookup(address, time)?;
            match &mapping.file {
                Some(file) => {
                    Frame { binary: id(self.binary(file)), offset: mapping.offset_of(address) }
                }
                None => Frame { binary: id(self.generated(image)), offset: address },
            }
        };
        Some(self.frame_index(frame))
    }

    /// The entry for `id`, which `describe` defines if it is new.
    fn binary_entry(&mut self, id: u64, describe: impl FnOnce() -> Binary) -> &mut (u32, u32) {
        let next = self.binaries.len() as u32;
        self.binaries.entry(id).or_insert_with(|| {
            self.new.binaries.push(Binary { id, ..describe() });
            (next, 0)
        })
    }

    fn pseudo_binary(&mut self, name: &str, kind: BinaryKind) -> u32 {
        self.binary_entry(
            hash_name(if kind == BinaryKind::Script { 2 } else { 0 }, name.as_bytes()),
            || Binary { path: name.into(), kind: kind.into(), ..Binary::default() },
        )
        .0
    }

    /// The binary of a process's anonymous code.
    fn generated(&mut self, image: &Image) -> u32 {
        let Some(generator) = &image.generator else {
            return self.pseudo_binary(ANONYMOUS, BinaryKind::Anonymous);
        };
        if let Some((_, binary)) = self.generators.get(&Rc::as_ptr(generator)) {
            return *binary;
        }
        let binary = self
            .binary_entry(palpatine_profile::random_id(), || Binary {
                path: ANONYMOUS.into(),
                kind: BinaryKind::Anonymous.into(),
                ..Binary::default()
            })
            .0;
        self.request
            .opened
            .push((BinaryId::new(binary as usize), Source::Jit(Arc::clone(generator))));
        self.generators.insert(Rc::as_ptr(generator), (Rc::downgrade(generator), binary));
        binary
    }

    fn binary(&mut self, file: &Rc<MappedFile>) -> u32 {
        if let Some(index) = file.binary.get() {
            return index;
        }
        let elf = file.elf();
        let entry = self.binary_entry(file_key(file), || Binary {
            path: file.path.to_string_lossy().into_owned(),
            build_id: elf.map(|elf| elf.build_id.clone()).unwrap_or_default(),
            segments: elf.map(|elf| elf.code.clone()).unwrap_or_default(),
            ..Binary::default()
        });
        entry.1 += 1;
        let (index, open_files) = *entry;
        if let Some(elf) = elf.filter(|_| open_files == 1) {
            let source =
                OpenBinary { elf: elf.clone(), path: file.path.clone(), root: file.root.clone() };
            self.request.opened.push((BinaryId::new(index as usize), Source::File(source)));
            self.request.closed.retain(|closed| closed.index() != index as usize);
        }
        file.binary.set(Some(index));
        index
    }

    /// Lets the symbolizer drop what it holds for a file that is no longer mapped.
    pub fn close(&mut self, file: &MappedFile) {
        let entry = self.binaries.values_mut().find(|entry| Some(entry.0) == file.binary.get());
        if let Some((index, open_files)) = entry {
            *open_files -= 1;
            self.request
                .closed
                .extend((*open_files == 0).then_some(BinaryId::new(*index as usize)));
        }
    }
}

fn id(binary: u32) -> Option<BinaryId> {
    Some(BinaryId::new(binary as usize))
}

/// The kernel gives its callers as return addresses.
fn inside_call(address: u64) -> u64 {
    address - u64::from(in_kernel(address))
}

fn hash_name(seed: u64, name: &[u8]) -> u64 {
    name.iter().fold(seed, |hash, byte| mix(hash, u64::from(*byte)))
}

/// Copies of one file are one binary, unless they differ in name or in what was stripped.
fn file_key(file: &MappedFile) -> u64 {
    match file.elf() {
        Some(elf) => hash_name(
            mix(elf.content_id(), elf.size()),
            file.path.file_name().unwrap_or_default().as_encoded_bytes(),
        ),
        None => hash_name(1, file.path.as_os_str().as_encoded_bytes()),
    }
}
