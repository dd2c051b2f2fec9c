//! One process between two `exec`s: its threads, its mappings and what it is known as.

use std::sync::Arc;

use palpatine_objects::address_space::AddressSpace;
use palpatine_objects::symbols::Registrations;
use palpatine_profile::{FrameId, ProcessId, StackId, ThreadId};
use rustc_hash::FxHashMap;

use super::data::DataMappings;
use super::exec::Exec;
use super::files::MappedFile;
pub use super::files::Mapping;
use super::generated::GeneratedCode;
use crate::events::records::TaskAt;
use crate::host::labels::Identity;
use crate::runtimes::{Attachment, Runtime};

/// After this many stack copies in a row that didn't complete a stack, copies are taken not to help.
const MOST_FUTILE_COPIES: u32 = 16;

/// Tells an [`Image`] from all others, those of the same pid included.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ImageId {
    pub pid: u32,
    /// As in [`Image::start`].
    pub start: u64,
}

impl ImageId {
    /// The image's main thread at its start, which is enough to look the image up.
    pub fn at_start(self) -> TaskAt {
        TaskAt { pid: self.pid, tid: self.pid, time: self.start }
    }
}

pub struct Thread {
    pub name: String,
    /// When it exited.
    pub end: Option<u64>,
    /// Its entry in the recording, under its present name.
    pub id: Option<ThreadId>,
}

/// A stack's entry in the recording, and that of its innermost frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ResolvedStack {
    pub stack: StackId,
    pub leaf: FrameId,
}

/// The stacks that earlier samples' addresses came to. They hold only while the mappings are steady.
#[derive(Default)]
pub struct StackCache {
    /// By the hash of a whole stack and its ending.
    pub stacks: FxHashMap<u64, ResolvedStack>,
    /// By the hash of the callers and the ending. Most new stacks differ only in their leaf.
    pub callers: FxHashMap<u64, StackId>,
}

impl StackCache {
    pub fn size(&self) -> usize {
        self.stacks.len() + self.callers.len()
    }
}

#[derive(Default)]
pub struct Image {
    /// When it was forked or began its `exec`, or 0 if that was before the recording.
    pub start: u64,
    /// When its last thread exited, or the next image began.
    pub end: Option<u64>,
    /// `None` if a fork began it, or it was running already.
    pub exec: Option<Exec>,
    /// The `comm` of its main thread.
    pub name: String,
    pub identity: Identity,
    pub space: AddressSpace<MappedFile>,
    /// Its mappings of data, which are followed only while loops are measured.
    pub data: Arc<DataMappings>,
    /// When `/proc` was last asked for the mappings of data that no record told of.
    pub data_read_at: Option<u64>,
    /// Set once it has executable anonymous memory.
    pub generated_code: Option<GeneratedCode>,
    /// Set once it has a library that lists generated code in its memory.
    pub registrations: Option<Registrations>,
    /// The runtime that one of its files is named after.
    pub runtime: Option<&'static dyn Runtime>,
    /// The runtime that it has been found to have, once its stacks have been wanted.
    pub attachment: Option<Attachment>,
    /// Its entry in the recording, under its present name.
    pub id: Option<ProcessId>,
    /// By tid.
    pub threads: FxHashMap<u32, Thread>,
    live_threads: usize,
    pub stack_cache: StackCache,
    /// Whether the kernel's unwinder has ever had no room for it.
    pub was_refused: bool,
    /// Stack copies in a row that didn't complete a stack.
    futile_copies: u32,
}

impl Image {
    pub fn new(start: u64, name: String) -> Self {
        Self { start, name, ..Self::default() }
    }

    /// The image of a child that is forked at `start`. It has no threads yet.
    pub fn fork(&self, start: u64, name: String) -> Self {
        Self {
            space: self.space.fork(),
            data: self.data.clone(),
            identity: self.identity.clone(),
            runtime: self.runtime,
            registrations: self.registrations.as_ref().map(Registrations::fork),
            ..Self::new(start, name)
        }
    }

    /// Makes the process and its threads new entries in the recording when they are next seen.
    pub fn forget_ids(&mut self) {
        self.id = None;
        for thread in self.threads.values_mut() {
            thread.id = None;
        }
    }

    /// Adds a thread, or renames one.
    pub fn add_thread(&mut self, tid: u32, name: String) {
        let old = self.threads.insert(tid, Thread { name, end: None, id: None });
        if old.is_none_or(|old| old.end.is_some()) {
            self.live_threads += 1;
        }
    }

    /// Ends a thread, and with the last one the image.
    pub fn end_thread(&mut self, tid: u32, time: u64) {
        if let Some(thread) = self.threads.get_mut(&tid).filter(|thread| thread.end.is_none()) {
            thread.end = Some(time);
            self.live_threads -= 1;
        }
        if self.live_threads == 0 {
            self.end.get_or_insert(time);
        }
    }

    pub fn has_live_thread(&self, tid: u32) -> bool {
        self.threads.get(&tid).is_some_and(|thread| thread.end.is_none())
    }

    /// Adds a mapping, and returns whether some address has changed its meaning.
    pub fn map(&mut self, mapping: Mapping, time: u64) -> bool {
        // The new code may be what earlier stacks lacked.
        self.futile_copies = 0;
        self.space.map(mapping, time)
    }

    /// Passes on the names of the code that it has listed in its memory since the last call.
    pub fn read_registrations(&mut self) {
        if let Some(list) = &mut self.registrations
            && let Some(generated) = &self.generated_code
        {
            generated.read_registered(list);
        }
    }

    /// Notes whether a stack copy gave a complete stack.
    pub fn count_copy(&mut self, is_complete: bool) {
        self.futile_copies = if is_complete { 0 } else { self.futile_copies.saturating_add(1) };
    }

    /// Whether the kernel should go on sending copies of the stacks that it can't finish.
    pub fn copies_help(&self) -> bool {
        self.futile_copies < MOST_FUTILE_COPIES
    }

    /// Forgets what only samples from before `time` would need.
    pub fn forget_before(&mut self, time: u64) {
        if !self.space.is_steady() {
            // The cache is from before the change, and would be used again once that is forgotten.
            self.stack_cache = StackCache::default();
            self.space.forget_before(time);
        }
        self.threads.retain(|_, thread| thread.end.is_none_or(|end| end >= time));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_ends_with_its_last_thread_and_not_with_its_main_one() {
        let mut image = Image::new(0, "server".into());
        image.add_thread(1, "server".into());
        image.add_thread(2, "server".into());
        image.add_thread(2, "renamed".into());
        image.end_thread(1, 10);
        image.end_thread(1, 11);
        assert_eq!(
            (image.end, image.has_live_thread(1), image.has_live_thread(2)),
            (None, false, true)
        );
        image.end_thread(2, 20);
        assert_eq!(image.end, Some(20));

        image.forget_before(15);
        assert_eq!(image.threads.keys().collect::<Vec<_>>(), [&2]);
    }

    #[test]
    fn copies_are_given_up_on_until_one_helps_or_code_is_mapped() {
        use palpatine_objects::address_space::{Address, FileOffset};

        let mut image = Image::default();
        let exhaust = |image: &mut Image| {
            for _ in 0..MOST_FUTILE_COPIES {
                assert!(image.copies_help());
                image.count_copy(false);
            }
            assert!(!image.copies_help());
        };
        exhaust(&mut image);
        image.count_copy(true);
        exhaust(&mut image);
        image.map(
            Mapping { addresses: Address(1)..Address(2), offset: FileOffset(0), file: None },
            0,
        );
        assert!(image.copies_help());
    }
}
