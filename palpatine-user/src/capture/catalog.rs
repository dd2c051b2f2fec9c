//! Gives each binary, frame, stack, process and thread its index in the recording.

use std::mem;
use std::rc::Rc;

use palpatine_common::unwind::Ending;
use palpatine_common::{in_kernel, mix};
use rustc_hash::FxHashMap;

use super::files::MappedFile;
use super::image::{self, Image};
use super::processes::{Processes, UNKNOWN};
use super::records::Origin;
use crate::profile::{Binary, BinaryKind, Definitions, Frame, NONE, Node, Process, Thread};
use crate::symbols::{OpenBinary, Request, Source, kernel_base};

const ANONYMOUS: &str = "[anonymous code]";

/// How the recording and the reports word each [`Ending`].
pub fn ending_name(ending: Ending) -> &'static str {
    match ending {
        Ending::Complete => crate::profile::COMPLETE,
        Ending::TooDeep => "deeper than 1024 frames",
        Ending::Unreadable => "unreadable stack",
        Ending::UnknownCode => "return to unknown code",
        Ending::Loading => "tables still loading",
        Ending::NoFramePointer => "no unwind table and no frame pointer",
        Ending::Unsupported => "unsupported unwind rule",
        Ending::Replaced => "library just replaced",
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
}

impl Catalog {
    /// What was defined since the last call, and what the symbolizer is to do for it.
    pub fn take(&mut self) -> (Definitions, Request) {
        self.request.frames = self.new.frames.clone();
        (mem::take(&mut self.new), mem::take(&mut self.request))
    }

    /// Numbers processes and threads from 0 again, and with `code` everything else too.
    pub fn renew(&mut self, processes: &mut Processes, code: bool) {
        (self.processes, self.threads) = (0, 0);
        processes.images().for_each(Image::reindex);
        if code {
            *self = Self::default();
            self.request.starts_anew = true;
            processes.images().for_each(|image| (image.chains, image.stacks) = Default::default());
            processes.files.all().for_each(|file| file.binary.set(None));
        }
    }

    /// How many frames and stacks it holds.
    pub fn size(&self) -> usize {
        self.frames.len() + self.nodes.len()
    }

    pub fn thread(&mut self, image: &mut Image, Origin { pid, tid, time }: Origin) -> u32 {
        let thread = image.threads.entry(tid).or_insert_with(|| image::Thread {
            name: image.name.clone(),
            end: Some(time),
            index: None,
        });
        *thread.index.get_or_insert_with(|| {
            let process = *image.index.get_or_insert_with(|| {
                let labels = image.identity.labels();
                self.new.processes.push(Process { pid, name: image.name.clone(), labels });
                self.processes += 1;
                self.processes - 1
            });
            self.new.threads.push(Thread {
                process,
                tid,
                name: thread.name.clone(),
                ..Thread::default()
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
                let (node, frame, is_settled) = self.resolve(image, time, stack);
                if is_settled {
                    image.stacks.insert(whole, (node, frame));
                }
                (node, frame)
            });
        self.request.leaves.push((frame, samples));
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
            let binary = self.pseudo_binary(UNKNOWN, BinaryKind::Anonymous);
            self.frame_index(Frame { binary, offset: 0 })
        });
        (self.node(callers, frame), frame, is_settled)
    }

    /// Also returns whether every caller was in a mapping. What follows one that isn't is garbage.
    fn chain(&mut self, image: &Image, time: u64, stack: RawStack) -> (u32, bool) {
        let inside_call = |address: u64| address - u64::from(in_kernel(address));
        let frames: Vec<u32> = stack
            .callers
            .iter()
            .map_while(|at| self.frame(image, time, inside_call(*at)))
            .collect();
        let all_mapped = frames.len() == stack.callers.len();
        let ending = match stack.ending {
            Ending::Complete | Ending::TooDeep if !all_mapped => Ending::UnknownCode,
            other => other,
        };
        let root = self.node(NONE, ending as u32);
        (frames.iter().rev().fold(root, |parent, frame| self.node(parent, *frame)), all_mapped)
    }

    fn node(&mut self, parent: u32, frame: u32) -> u32 {
        let next = self.nodes.len() as u32;
        *self.nodes.entry(Node { parent, frame }).or_insert_with_key(|node| {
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
                self.request.opened.extend(base.map(|base| (binary, Source::Kernel { base })));
                base.unwrap_or(0)
            });
            Frame { binary, offset: address.wrapping_sub(base) }
        } else {
            let mapping = image.lookup(address, time)?;
            match &mapping.file {
                Some(file) => {
                    Frame { binary: self.binary(file), offset: mapping.offset_of(address) }
                }
                None => Frame {
                    binary: self.pseudo_binary(ANONYMOUS, BinaryKind::Anonymous),
                    offset: address,
                },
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
        self.binary_entry(hash_name(0, name.as_bytes()), || Binary {
            path: name.into(),
            kind: kind.into(),
            ..Binary::default()
        })
        .0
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
            self.request.opened.push((index, Source::File(source)));
            self.request.closed.retain(|closed| *closed != index);
        }
        file.binary.set(Some(index));
        index
    }

    /// Lets the symbolizer drop what it holds for a file that is no longer mapped.
    pub fn close(&mut self, file: &MappedFile) {
        let entry = self.binaries.values_mut().find(|entry| Some(entry.0) == file.binary.get());
        if let Some((index, open_files)) = entry {
            *open_files -= 1;
            self.request.closed.extend((*open_files == 0).then_some(*index));
        }
    }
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
