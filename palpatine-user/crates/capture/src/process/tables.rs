//! Unwind tables: built on demand, away from the draining, and kept under a memory cap.

use std::ops::Range;
use std::rc::{Rc, Weak};
use std::sync::{Arc, mpsc};
use std::{io, thread};

use palpatine_common::maps::Mapping;
use palpatine_common::unwind::{Ending, Rule, table};
use palpatine_objects::elf::Elf;
use palpatine_objects::unwind_info;
use rustc_hash::FxHashMap;
use tokio::sync::Notify;

use crate::host::sys::{self, Shared};
use crate::process::files::MappedFile;
use crate::process::pool::Pool;

/// Files from this size on are built by a thread of their own, so that small ones don't wait.
const LARGE_FILE: u64 = 16 << 20;

pub enum TableState {
    Unloaded,
    Building,
    /// At these words of the memory.
    Ready(Range<u32>),
    /// The file has no unwind information, or can't be read.
    Absent,
    /// It needs this many words.
    NoRoom(u32),
}

impl TableState {
    /// The value of [`Mapping::table`].
    pub fn for_kernel(&self) -> u32 {
        match self {
            Self::Unloaded | Self::Building => Mapping::LOADING,
            Self::Ready(words) => words.start,
            Self::Absent => Mapping::NO_TABLE,
            Self::NoRoom(_) => Mapping::NO_ROOM,
        }
    }
}

/// Where tables live. With BPF, the kernel and the collector read the same copy.
pub enum Memory {
    Kernel(Shared<u32>),
    Own(Vec<u32>),
}

type Job = (u64, Arc<Elf>);

pub struct Tables {
    memory: Memory,
    pool: Pool,
    capacity: u32,
    /// For small files and for large ones.
    builders: [mpsc::Sender<Job>; 2],
    built: mpsc::Receiver<(u64, Option<Vec<u32>>)>,
    building: FxHashMap<u64, Weak<MappedFile>>,
    /// Counts requests, and changes of any table's state.
    pub version: u64,
    pub evictions: u64,
}

impl Tables {
    /// `memory` has `words`. `wake` is notified when [`Tables::finished`] has something.
    pub fn new(memory: Memory, words: u32, wake: &Arc<Notify>) -> io::Result<Self> {
        let (done, built) = mpsc::channel();
        let builder = || {
            let (jobs, queue) = mpsc::channel::<Job>();
            let (done, wake) = (done.clone(), wake.clone());
            thread::Builder::new().name("tables".into()).spawn(move || {
                for (job, elf) in queue {
                    let table =
                        std::panic::catch_unwind(|| unwind_info::table(&elf)).ok().flatten();
                    if done.send((job, table.filter(|_| elf.unchanged()))).is_err() {
                        break;
                    }
                    wake.notify_one();
                    if elf.size() >= LARGE_FILE {
                        sys::trim_heap();
                    }
                }
            })?;
            Ok::<_, io::Error>(jobs)
        };
        let (builders, building) = ([builder()?, builder()?], FxHashMap::default());
        Ok(Self {
            memory,
            pool: Pool::new(words),
            capacity: words,
            builders,
            built,
            building,
            version: 0,
            evictions: 0,
        })
    }

    /// The rule at a file offset. The first call for a file starts building its table.
    pub fn rule(&mut self, file: &Rc<MappedFile>, offset: u64) -> Result<Rule, Ending> {
        let mut state = file.table.borrow_mut();
        if let TableState::Unloaded = *state {
            self.version += 1;
            *state = TableState::Absent;
            if let Some(elf) = file.elf()
                && self.builders[usize::from(elf.size() >= LARGE_FILE)]
                    .send((self.version, elf.clone()))
                    .is_ok()
            {
                self.building.insert(self.version, Rc::downgrade(file));
                *state = TableState::Building;
            }
        }
        match &*state {
            TableState::Ready(place) => {
                let place = place.start as usize..place.end as usize;
                let words = match &self.memory {
                    Memory::Kernel(shared) => shared.idle(place),
                    Memory::Own(own) => &own[place],
                };
                table::find(|index| words.get(index as usize).copied(), offset)
                    .ok_or(Ending::Unsupported)
            }
            TableState::Unloaded | TableState::Building => Err(Ending::Loading),
            TableState::Absent => Ok(Rule::FRAME_POINTER),
            TableState::NoRoom(_) => Err(Ending::NoRoom),
        }
    }

    /// The next table that was built, to be passed to [`Tables::install`].
    pub fn finished(&mut self) -> Option<(Rc<MappedFile>, Option<Vec<u32>>)> {
        self.built
            .try_iter()
            .find_map(|(job, words)| Some((self.building.remove(&job)?.upgrade()?, words)))
    }

    pub fn has_room(&self, words: u32) -> bool {
        self.pool.largest() >= words
    }

    /// Whether a table of this size would fit if it were alone.
    pub fn could_hold(&self, words: u32) -> bool {
        words <= self.capacity
    }

    pub fn install(&mut self, file: &MappedFile, words: Option<Vec<u32>>) {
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
        let range = place.start as usize..place.end as usize;
        match &mut self.memory {
            Memory::Kernel(shared) => shared.idle_mut(range).copy_from_slice(&words),
            Memory::Own(own) => own[range].copy_from_slice(&words),
        }
        log::debug!("unwind table of {}: {} KiB", file.path.display(), words.len() / 256);
        file.table.replace(TableState::Ready(place));
    }

    /// Forgets a file's table. No published mapping may refer to it.
    pub fn evict(&mut self, file: &MappedFile) {
        self.version += 1;
        if let TableState::Ready(place) = file.table.replace(TableState::Unloaded) {
            self.pool.give_back(place);
            self.evictions += 1;
        }
    }
}
