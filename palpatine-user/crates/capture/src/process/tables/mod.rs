//! Unwind tables: built on demand, away from the draining, and kept under a memory cap.

use std::ops::Range;
use std::rc::{Rc, Weak};
use std::sync::{Arc, mpsc};
use std::{io, thread};

use palpatine_common::unwind::{Ending, Rule, table};
use palpatine_objects::address_space::FileOffset;
use palpatine_objects::elf::Elf;
use palpatine_objects::unwind_info;
use rustc_hash::FxHashMap;
use tokio::sync::Notify;

use crate::host::sys::{self, Shared};
use crate::process::files::{MappedFile, TableState};
use crate::process::pool::Pool;

/// Files from this size on are built by a thread of their own, so that small ones don't wait.
const LARGE_FILE: u64 = 16 << 20;

/// The words that tables live in.
pub enum Memory {
    /// A BPF map, so that the kernel and the collector read the same copy.
    Kernel(Shared<u32>),
    Own(Vec<u32>),
}

impl Memory {
    fn words(&self, place: &Range<u32>) -> &[u32] {
        let range = place.start as usize..place.end as usize;
        match self {
            Self::Kernel(shared) => shared.idle(range),
            Self::Own(words) => &words[range],
        }
    }

    fn words_mut(&mut self, place: &Range<u32>) -> &mut [u32] {
        let range = place.start as usize..place.end as usize;
        match self {
            Self::Kernel(shared) => shared.idle_mut(range),
            Self::Own(words) => &mut words[range],
        }
    }
}

/// A request to a builder's thread. It has a number since a [`MappedFile`] can't leave its thread.
struct Job {
    number: u64,
    elf: Arc<Elf>,
}

/// A builder's answer.
struct Answer {
    number: u64,
    words: Option<Vec<u32>>,
}

/// A table that was built, and still has to be installed.
pub struct Built {
    file: Rc<MappedFile>,
    /// `None` if the file has no usable unwind information.
    words: Option<Vec<u32>>,
}

impl Built {
    /// The words that it needs.
    pub fn size(&self) -> u32 {
        self.words.as_ref().map_or(0, |words| words.len() as u32)
    }
}

pub struct Tables {
    memory: Memory,
    /// The free parts of `memory`.
    pool: Pool,
    /// All the words of `memory`.
    capacity: u32,
    small_files: mpsc::Sender<Job>,
    large_files: mpsc::Sender<Job>,
    answers: mpsc::Receiver<Answer>,
    /// By the number of their job.
    building: FxHashMap<u64, Weak<MappedFile>>,
    /// Rises with each change of any table's state.
    pub version: u64,
    /// How many tables were taken out of memory.
    pub evictions: u64,
}

impl Tables {
    /// `memory` has `capacity` words. `wake` is notified when [`Tables::next_built`] has something.
    pub fn new(memory: Memory, capacity: u32, wake: &Arc<Notify>) -> io::Result<Self> {
        let (sender, answers) = mpsc::channel();
        Ok(Self {
            memory,
            pool: Pool::new(capacity),
            capacity,
            small_files: start_builder(sender.clone(), wake.clone())?,
            large_files: start_builder(sender, wake.clone())?,
            answers,
            building: FxHashMap::default(),
            version: 0,
            evictions: 0,
        })
    }

    /// Starts building a file's table, unless that has been done.
    pub fn request(&mut self, file: &Rc<MappedFile>) {
        if *file.table.borrow() != TableState::Unloaded {
            return;
        }
        self.version += 1;
        file.table.replace(TableState::Absent);
        let Some(elf) = file.elf() else { return };
        let builder = if elf.size() >= LARGE_FILE { &self.large_files } else { &self.small_files };
        if builder.send(Job { number: self.version, elf: elf.clone() }).is_ok() {
            self.building.insert(self.version, Rc::downgrade(file));
            file.table.replace(TableState::Building);
        }
    }

    /// The rule at a file offset. The first call for a file starts building its table.
    pub fn rule(&mut self, file: &Rc<MappedFile>, offset: FileOffset) -> Result<Rule, Ending> {
        self.request(file);
        match &*file.table.borrow() {
            TableState::Ready(place) => {
                let words = self.memory.words(place);
                let word = |index: u32| words.get(index as usize).copied();
                table::find(word, offset.0).ok_or(Ending::Unsupported)
            }
            TableState::Unloaded | TableState::Building => Err(Ending::Loading),
            TableState::Absent => Ok(Rule::FRAME_POINTER),
            TableState::NoRoom(_) => Err(Ending::NoRoom),
        }
    }

    /// The next table that was built for a file that is still open.
    pub fn next_built(&mut self) -> Option<Built> {
        self.answers.try_iter().find_map(|Answer { number, words }| {
            Some(Built { file: self.building.remove(&number)?.upgrade()?, words })
        })
    }

    /// Whether a table of this many words fits now.
    pub fn has_room(&self, words: u32) -> bool {
        self.pool.largest() >= words
    }

    /// Whether a table of this many words would fit if it were alone.
    pub fn could_hold(&self, words: u32) -> bool {
        words <= self.capacity
    }

    /// Puts a table into memory, if there is room.
    pub fn install(&mut self, Built { file, words }: Built) {
        self.version += 1;
        let Some(words) = words else {
            file.table.replace(TableState::Absent);
            return;
        };
        let Some(place) = self.pool.take(words.len() as u32) else {
            log::debug!("no room for the unwind table of {}", file.path.display());
            file.table.replace(TableState::NoRoom(words.len() as u32));
            return;
        };
        self.memory.words_mut(&place).copy_from_slice(&words);
        log::debug!("unwind table of {}: {} KiB", file.path.display(), size_of_val(&*words) >> 10);
        file.table.replace(TableState::Ready(place));
    }

    /// Forgets a file's table, so that it is built again when it is next needed. No mapping that
    /// the kernel can still read may refer to it.
    pub fn evict(&mut self, file: &MappedFile) {
        self.version += 1;
        if let TableState::Ready(place) = file.table.replace(TableState::Unloaded) {
            self.pool.give_back(place);
            self.evictions += 1;
        }
    }
}

/// Starts a thread that builds tables until the returned sender is dropped.
fn start_builder(
    answers: mpsc::Sender<Answer>,
    wake: Arc<Notify>,
) -> io::Result<mpsc::Sender<Job>> {
    let (jobs, queue) = mpsc::channel();
    thread::Builder::new().name("tables".into()).spawn(move || {
        for Job { number, elf } in queue {
            // A damaged file costs only its own table.
            let words = std::panic::catch_unwind(|| unwind_info::table(&elf)).ok().flatten();
            // A file that was written to meanwhile may have given any mixture of old and new.
            let words = words.filter(|_| elf.unchanged());
            if answers.send(Answer { number, words }).is_err() {
                break;
            }
            wake.notify_one();
            if elf.size() >= LARGE_FILE {
                sys::trim_heap();
            }
        }
    })?;
    Ok(jobs)
}

#[cfg(test)]
mod tests;
