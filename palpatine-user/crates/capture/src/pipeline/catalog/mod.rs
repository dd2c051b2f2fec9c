//! Gives each frame, stack, process, thread and set of attributes its id in the recording.

use std::mem;

use palpatine_common::maps::Attributes;
use palpatine_objects::symbols::{Call, Leaf, Request};
use palpatine_profile::recent::{MOST_ENTRIES, MOST_STACKS};
use palpatine_profile::{
    AttributesId, Definitions, Frame, FrameId, Interner, Labels, Node, Process, ProcessId, StackId,
    THREAD_ROLE, Thread, ThreadId,
};
use rustc_hash::FxHashMap;

use crate::events::records::TaskAt;
use crate::pipeline::binaries::{Binaries, BinaryChanges};
use crate::process::image::{self, Image};

/// Beyond this many sets of attributes, further files and locks share one.
const MOST_ATTRIBUTE_SETS: usize = 1 << 15;

#[derive(Clone, Copy, PartialEq)]
pub enum Forgotten {
    Nothing,
    Stacks,
    StacksAndFrames,
}

/// The ids of code. They outlive an agent's window, since most stacks come again.
#[derive(Default)]
pub struct CodeCatalog {
    pub binaries: Binaries,
    frames: Interner<Frame, FrameId>,
    stacks: Interner<Node, StackId>,
    new_nodes: Vec<Node>,
    /// The frames that are new, and what else the symbolizer is to know.
    request: Request,
    /// How often a language runtime's frame had no note to name it, since this was last taken.
    pub unnamed_runtime_frames: u64,
}

impl CodeCatalog {
    /// A catalog that takes the place of another, and so numbers everything from the start again.
    pub fn starting_anew() -> Self {
        Self { request: Request { starts_anew: true, ..Request::default() }, ..Self::default() }
    }

    /// How many frames and stacks it holds.
    pub fn size(&self) -> usize {
        self.frames.count() + self.stacks.count()
    }

    /// Forgets its stacks if it has too many, and its frames likewise. Ids count on, so those that
    /// were handed out stay right.
    pub fn forget_if_full(&mut self) -> Forgotten {
        if self.frames.known() >= MOST_ENTRIES {
            self.stacks.forget();
            self.frames.forget();
            self.binaries.forget_closed();
            self.request.forgets_earlier = true;
            Forgotten::StacksAndFrames
        } else if self.stacks.known() >= MOST_STACKS {
            self.stacks.forget();
            Forgotten::Stacks
        } else {
            Forgotten::Nothing
        }
    }

    /// Whether so many stacks have been defined that their ids may run out.
    pub fn is_short_of_ids(&self) -> bool {
        self.stacks.count() > i32::MAX as usize
    }

    pub fn frame(&mut self, frame: Frame) -> FrameId {
        self.frames.intern(frame, |frame| self.request.frames.push(*frame))
    }

    /// Forgets the frames of generated code whose addresses have got other names, so that they are
    /// defined anew. Returns whether there were any.
    pub fn forget_reused(&mut self) -> bool {
        let reused = self.binaries.take_reused();
        for frame in &reused {
            self.frames.remove(frame);
        }
        !reused.is_empty()
    }

    /// A frame whose name a language runtime has given, so that the symbolizer needn't look for it.
    pub fn named_frame(&mut self, frame: Frame, call: Call) -> FrameId {
        self.frames.intern(frame, |frame| {
            self.request.frames.push(*frame);
            self.request.named.insert(*frame, call);
        })
    }

    pub fn stack(&mut self, node: Node) -> StackId {
        self.stacks.intern(node, |node| self.new_nodes.push(*node))
    }

    /// Tells the symbolizer where samples fell, so that it keeps the code of hot functions.
    pub fn count_leaf(&mut self, frame: FrameId, samples: u32) {
        self.request.leaves.push(Leaf { frame, samples });
    }

    /// Moves what is new into `definitions`, and returns what the symbolizer is to do for it.
    pub fn take_new(&mut self, definitions: &mut Definitions) -> Request {
        let BinaryChanges { defined, opened, closed } = self.binaries.take_changes();
        // A request may have to wait, and so should be small.
        self.request.leaves.sort_unstable_by_key(|leaf| leaf.frame);
        self.request.leaves.dedup_by(|next, kept| {
            let is_same = next.frame == kept.frame;
            if is_same {
                kept.samples = kept.samples.saturating_add(next.samples);
            }
            is_same
        });
        self.request.leaves.shrink_to_fit();
        definitions.binaries = defined;
        definitions.frames = self.request.frames.clone();
        definitions.nodes = mem::take(&mut self.new_nodes);
        Request { opened, closed, ..mem::take(&mut self.request) }
    }
}

/// The ids of processes, threads and attributes. Each of an agent's windows has its own.
#[derive(Default)]
pub struct OwnerCatalog {
    /// Only its processes, threads and attributes are used.
    new: Definitions,
    process_count: usize,
    thread_count: usize,
    /// How many of the threads have been forgotten.
    forgotten_threads: usize,
    attribute_sets: Interner<Labels, AttributesId>,
    /// Spares making the labels of attributes that came before.
    known_attributes: FxHashMap<Attributes, AttributesId>,
}

impl OwnerCatalog {
    /// The thread's entry under its present name. `image` is its process's at that time.
    pub fn thread(&mut self, image: &mut Image, at: TaskAt) -> ThreadId {
        // A thread whose fork record was lost is remembered only as long as an ended one.
        let unseen = || image::Thread { name: image.name.clone(), end: Some(at.time), id: None };
        let thread = image.threads.entry(at.tid).or_insert_with(unseen);
        if let Some(id) = thread.id {
            return id;
        }
        let name = thread.name.clone();
        let id = *thread.id.insert(ThreadId::new(self.thread_count));
        self.thread_count += 1;
        let process = Some(self.process(image, at.pid));
        let role = image.runtime.and_then(|runtime| runtime.role_of_thread(&name));
        let labels = Labels::from_iter(role.map(|role| (THREAD_ROLE.into(), role.into())));
        self.new.threads.push(Thread { process, tid: at.tid, name, labels });
        id
    }

    /// The process's entry under its present name.
    pub fn process(&mut self, image: &mut Image, pid: u32) -> ProcessId {
        *image.id.get_or_insert_with(|| {
            let labels = image.identity.labels();
            self.new.processes.push(Process { pid, name: image.name.clone(), labels });
            self.process_count += 1;
            ProcessId::new(self.process_count - 1)
        })
    }

    /// The entry that [`Self::add_attributes`] has given these.
    pub fn known_attributes(&self, raw: Attributes) -> Option<AttributesId> {
        self.known_attributes.get(&raw).copied()
    }

    /// Whether these labels would be one set too many.
    pub fn is_short_of_attributes(&self, labels: &Labels) -> bool {
        self.attribute_sets.count() >= MOST_ATTRIBUTE_SETS
            && self.attribute_sets.get(labels).is_none()
    }

    /// The entry for the `labels` that the kernel programs' attributes stand for, unless there are none.
    pub fn add_attributes(&mut self, raw: Attributes, labels: Labels) -> Option<AttributesId> {
        if labels.is_empty() {
            return None;
        }
        let id =
            self.attribute_sets.intern(labels, |labels| self.new.attributes.push(labels.clone()));
        // The kernel's ids change with its seed, so they have no bound.
        if self.known_attributes.len() >= 4 * MOST_ATTRIBUTE_SETS {
            self.known_attributes.clear();
        }
        self.known_attributes.insert(raw, id);
        Some(id)
    }

    /// Whether it is time for the images to forget their threads' ids. Each true answer starts a new count.
    pub fn take_fullness(&mut self) -> bool {
        let is_full = self.thread_count - self.forgotten_threads >= MOST_ENTRIES;
        if is_full {
            self.forgotten_threads = self.thread_count;
        }
        is_full
    }

    /// The processes, threads and attributes that are new.
    pub fn take_new(&mut self) -> Definitions {
        mem::take(&mut self.new)
    }
}

#[cfg(test)]
mod tests;
