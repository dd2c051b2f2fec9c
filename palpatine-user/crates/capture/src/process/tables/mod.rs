//! Unwind tables: built on demand, away from the draining, and kept under a memory cap.

use std::rc::{Rc, Weak};
use std::sync::{Arc, mpsc};
use std::{io, thread};

use palpatine_common::unwind::{Ending, Rule, table};
use palpatine_objects::address_space::FileOffset;
use palpatine_objects::elf::Elf;
use palpatine_objects::unwind_info::{self, Index, Table};
use rustc_hash::FxHashMap;
use tokio::sync::Notify;

use crate::host::sys;
use crate::process::arenas::Arenas;
use crate::process::files::{MappedFile, TableState};

/// Files from this size on are built by a thread of their own, so that small ones don't wait.
pub const LARGE_FILE: u64 = 16 << 20;
/// The bytes of unwind information from which a table takes over 20 ms, as a compiler's does.
const SLOW_TO_BUILD: u64 = 3 << 20;

/// The rules that were looked up one by one in a file whose table is being built.
struct SingleRules {
    index: Option<Index>,
    by_offset: FxHashMap<u64, Option<Rule>>,
}

/// A request to a builder's thread. It has a number since a [`MappedFile`] can't leave its thread.
struct Job {
    number: u64,
    elf: Arc<Elf>,
}

/// A builder's answer.
struct Answer {
    number: u64,
    table: Option<Table>,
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
    arenas: Arenas,
    small_files: mpsc::Sender<Job>,
    large_files: mpsc::Sender<Job>,
    answers: mpsc::Receiver<Answer>,
    /// By the number of their job.
    building: FxHashMap<u64, Weak<MappedFile>>,
    /// For those of them that a stack has run through.
    single_rules: FxHashMap<*const MappedFile, SingleRules>,
    /// Rises with each change of any table's state.
    pub version: u64,
    /// How many tables were taken out of memory.
    pub evictions: u64,
    /// How many tables lack the last of their files' rules, since this was last taken.
    pub cut_short: u64,
}

impl Tables {
    /// `wake` is notified when [`Tables::next_built`] has something.
    pub fn new(arenas: Arenas, wake: &Arc<Notify>) -> io::Result<Self> {
        let (sender, answers) = mpsc::channel();
        Ok(Self {
            arenas,
            small_files: start_builder(sender.clone(), wake.clone())?,
            large_files: start_builder(sender, wake.clone())?,
            answers,
            building: FxHashMap::default(),
            single_rules: FxHashMap::default(),
            version: 0,
            evictions: 0,
            cut_short: 0,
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
                let words = self.arenas.table(place);
                let word = |index: u32| words.get(index as usize).copied();
                table::find(word, offset.0).ok_or(Ending::Unsupported)
            }
            TableState::Unloaded | TableState::Building => {
                self.single_rule(file, offset).ok_or(Ending::Loading)
            }
            TableState::Absent => Ok(Rule::FRAME_POINTER),
            TableState::NoRoom(_) => Err(Ending::NoRoom),
        }
    }

    /// A rule straight from the file, so that a stack needn't wait for the whole table.
    fn single_rule(&mut self, file: &Rc<MappedFile>, offset: FileOffset) -> Option<Rule> {
        let elf = file.elf()?;
        let start = || SingleRules { index: Index::of(elf), by_offset: FxHashMap::default() };
        let SingleRules { index, by_offset } =
            self.single_rules.entry(Rc::as_ptr(file)).or_insert_with(start);
        let index = index.as_ref()?;
        *by_offset.entry(offset.0).or_insert_with(|| {
            let rule = std::panic::catch_unwind(|| unwind_info::single_rule(elf, index, offset.0));
            rule.ok()?.filter(|_| elf.unchanged())
        })
    }

    /// Starts building the table of a file that has just been mapped, if that takes so long that the
    /// first stacks through it would outrun it.
    pub fn request_if_slow(&mut self, file: &Rc<MappedFile>) {
        let is_slow = |elf: &Arc<Elf>| elf.unwind_bytes() >= SLOW_TO_BUILD;
        if file.size() >= LARGE_FILE && file.elf().is_some_and(is_slow) {
            self.request(file);
        }
    }

    /// The next table that was built for a file that is still open.
    pub fn next_built(&mut self) -> Option<Built> {
        self.answers.try_iter().find_map(|Answer { number, table }| {
            let file = self.building.remove(&number)?;
            self.single_rules.remove(&file.as_ptr());
            self.cut_short += u64::from(table.as_ref().is_some_and(|table| table.is_cut_short));
            Some(Built { file: file.upgrade()?, words: table.map(|table| table.words) })
        })
    }

    /// Whether the table of a large file is being built.
    pub fn is_building_large(&self) -> bool {
        self.building.values().filter_map(Weak::upgrade).any(|file| file.size() >= LARGE_FILE)
    }

    /// Whether a table of this many words fits now.
    pub fn has_room(&self, words: u32) -> bool {
        self.arenas.has_room(words)
    }

    /// Whether a table of this many words would fit if it were alone.
    pub fn could_hold(&self, words: u32) -> bool {
        words <= self.arenas.capacity
    }

    /// Puts a table into memory, if there is room.
    pub fn install(&mut self, Built { file, words }: Built) {
        self.version += 1;
        let Some(words) = words else {
            file.table.replace(TableState::Absent);
            return;
        };
        let Some(place) = self.arenas.store(&words) else {
            log::debug!("no room for the unwind table of {}", file.path.display());
            file.table.replace(TableState::NoRoom(words.len() as u32));
            return;
        };
        log::debug!("unwind table of {}: {} KiB", file.path.display(), size_of_val(&*words) >> 10);
        file.table.replace(TableState::Ready(place));
    }

    /// Forgets a file's table, so that it is built again when it is next needed. No mapping that
    /// the kernel can still read may refer to it.
    pub fn evict(&mut self, file: &MappedFile) {
        self.version += 1;
        if let TableState::Ready(place) = file.table.replace(TableState::Unloaded) {
            self.arenas.free(place);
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
            let table = std::panic::catch_unwind(|| unwind_info::table(&elf)).ok().flatten();
            // A file that was written to meanwhile may have given any mixture of old and new.
            let table = table.filter(|_| elf.unchanged());
            if answers.send(Answer { number, table }).is_err() {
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
