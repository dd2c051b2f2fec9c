//! Keeps the unwind tables in memory, and the kernel's unwinder supplied with mappings.

use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{mem, thread};

use palpatine_common::runtimes::RuntimeKind;
use palpatine_common::unwind::Ending;
use rustc_hash::FxHashMap;

use crate::events::perf;
use crate::process::files::{MappedFile, TableState};
use crate::process::image::Image;
use crate::process::processes::Processes;
use crate::process::tables::Tables;
use crate::runtimes;

/// How long the start of a recording waits for the tables of a running language runtime.
const TABLE_PATIENCE: Duration = Duration::from_millis(500);

/// How thoroughly the kernel's view of the changed processes is brought up to date.
#[derive(Clone, Copy, PartialEq)]
pub enum Update {
    /// Only where the old view would give wrong frames. One that merely lacks a new library stays:
    /// a walk that reaches the library fails, and its stack copy then asks for the update.
    WhereWrong,
    /// Everywhere, so that the kernel no longer refers to the tables of unmapped files.
    All,
}

/// The unwinder of the kernel programs, as far as the collector has to feed it.
pub trait KernelUnwinder {
    /// Republishes or withdraws a process that changed. `as_of` is how far its records were read.
    /// When this returns, the kernel no longer reads what was replaced.
    fn update(
        &mut self,
        pid: u32,
        processes: &mut Processes,
        tables: &Tables,
        as_of: u64,
        how: Update,
    );

    /// Publishes an image, unless the kernel already had it in its present state at the time `asked`.
    fn publish(&mut self, pid: u32, image: &mut Image, tables: &Tables, as_of: u64, asked: u64);

    /// Makes it ready to walk a runtime's frames, which takes tens of milliseconds the first time.
    fn prepare_for(&mut self, runtime: RuntimeKind);

    /// What the user is to be told of runtimes that the kernel has no walker for.
    fn take_warnings(&mut self) -> Vec<String>;

    /// Keeps later samples from joining counts that began before `time`, since their addresses may
    /// have changed their meaning.
    fn set_barrier(&mut self, time: u64);

    /// How many processes have found no room since the last call. Their stacks come as copies.
    fn take_refused(&mut self) -> u64;

    /// Whether it uses the tables. Without them it can't walk a runtime's frames either.
    fn uses_tables(&self) -> bool;
}

pub struct Unwinding {
    pub tables: Tables,
    /// `None` without BPF.
    kernel: Option<Box<dyn KernelUnwinder>>,
    /// The processes whose stacks the kernel couldn't finish in this round, each with the last time
    /// at which that happened, or 0 if it was in an earlier round.
    failed_walks: FxHashMap<u32, u64>,
}

impl Unwinding {
    pub fn new(tables: Tables, kernel: Option<Box<dyn KernelUnwinder>>) -> Self {
        Self { tables, kernel, failed_walks: FxHashMap::default() }
    }

    /// Whether the kernel walks stacks with the tables. Only then has it the frames of language runtimes.
    pub fn is_in_kernel(&self) -> bool {
        self.kernel.as_ref().is_some_and(|kernel| kernel.uses_tables())
    }

    /// As [`KernelUnwinder::take_refused`].
    pub fn take_refused(&mut self) -> u64 {
        self.kernel.as_mut().map_or(0, |kernel| kernel.take_refused())
    }

    /// As [`KernelUnwinder::take_warnings`].
    pub fn take_warnings(&mut self) -> Vec<String> {
        self.kernel.as_mut().map_or_else(Vec::new, |kernel| kernel.take_warnings())
    }

    /// As [`KernelUnwinder::prepare_for`].
    pub fn prepare_for(&mut self, runtime: RuntimeKind) {
        if let Some(kernel) = self.kernel.as_mut().filter(|kernel| kernel.uses_tables()) {
            kernel.prepare_for(runtime);
        }
    }

    /// Tells the kernel of the processes that have changed up to `now`.
    pub fn update(&mut self, processes: &mut Processes, now: u64, how: Update) {
        if mem::take(&mut processes.has_replaced_code)
            && let Some(kernel) = &mut self.kernel
        {
            kernel.set_barrier(now);
        }
        for pid in mem::take(&mut processes.changed) {
            if let Some(kernel) = &mut self.kernel {
                kernel.update(pid, processes, &self.tables, now, how);
            } else if let Some(image) = processes.latest(pid) {
                image.space.mark_published(now);
            }
        }
    }

    /// Notes that the kernel sent a copy of a stack that it couldn't finish at `time`.
    pub fn note_copy(&mut self, pid: u32, time: u64) {
        self.failed_walks.insert(pid, time);
    }

    /// Notes how unwinding such a copy ended. The tables that it needed are there by now.
    pub fn note_unwound_copy(&mut self, pid: u32, ending: Ending, processes: &mut Processes) {
        self.failed_walks.entry(pid).or_insert(0);
        // Copies ask for the tables that they need, but a short one can't tell what lies further up.
        if ending.is_end_of_copy()
            && let Some(image) = processes.live(pid).filter(|image| !image.copies_help())
        {
            for file in image.space.mappings().filter_map(|mapping| mapping.file.as_ref()) {
                self.tables.request(file);
            }
        }
    }

    /// Publishes the processes that sent copies. The others cost the kernel no memory.
    pub fn publish_failed(&mut self, processes: &mut Processes, now: u64) {
        let Some(kernel) = &mut self.kernel else { return self.failed_walks.clear() };
        for (pid, asked) in self.failed_walks.drain() {
            let image =
                if kernel.uses_tables() { processes.attached(pid) } else { processes.live(pid) };
            if let Some(image) = image {
                kernel.publish(pid, image, &self.tables, now, asked);
            }
        }
    }

    /// Publishes those of these processes that have a language runtime, with the tables that all
    /// their stacks need. Such stacks are often too deep for a copy.
    pub fn publish_runtimes(&mut self, pids: &[u32], processes: &mut Processes) {
        let is_needed = |file: &&Rc<MappedFile>| {
            let name = file.path.file_name().unwrap_or_default().to_string_lossy();
            runtimes::of_file_name(&file.path).is_some() || name.starts_with("libc.so")
        };
        let mut needed = Vec::new();
        for &pid in pids {
            let Some(image) = processes.live(pid).filter(|image| image.runtime.is_some()) else {
                continue;
            };
            needed.extend(
                image
                    .space
                    .mappings()
                    .filter_map(|mapping| mapping.file.as_ref())
                    .filter(is_needed)
                    .cloned(),
            );
            self.failed_walks.insert(pid, 0);
        }
        for file in &needed {
            self.tables.request(file);
        }
        let deadline = Instant::now() + TABLE_PATIENCE;
        let is_building = |file: &Rc<MappedFile>| *file.table.borrow() == TableState::Building;
        while needed.iter().any(is_building) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(2));
            self.install_built(processes, perf::now());
        }
        self.publish_failed(processes, perf::now());
    }

    /// Puts the tables that have been built into memory, making room where that helps.
    pub fn install_built(&mut self, processes: &mut Processes, now: u64) {
        while let Some(built) = self.tables.next_built() {
            if !self.tables.has_room(built.size()) && self.tables.could_hold(built.size()) {
                self.evict_unmapped(processes, now);
            }
            self.tables.install(built);
        }
    }

    /// Frees the tables of files that are about to be closed.
    pub fn evict(&mut self, files: &[Rc<MappedFile>], processes: &mut Processes, now: u64) {
        if files.is_empty() {
            return;
        }
        self.update(processes, now, Update::All);
        for file in files {
            self.tables.evict(file);
        }
    }

    /// Gives the tables that found no room another chance, if others can now make way for them.
    pub fn retry_refused(&mut self, processes: &mut Processes, now: u64) {
        let mut refused = Vec::new();
        for file in processes.files.all() {
            if let TableState::NoRoom(words) = *file.table.borrow()
                && self.tables.could_hold(words)
            {
                refused.push((file.clone(), words));
            }
        }
        if !refused.is_empty() {
            self.evict_unmapped(processes, now);
        }
        for (file, words) in refused {
            if self.tables.has_room(words) {
                // That makes the next stack through the file build it again.
                self.tables.evict(&file);
            }
        }
    }

    /// Frees the tables of all files that no live process maps.
    fn evict_unmapped(&mut self, processes: &mut Processes, now: u64) {
        let still_mapped = processes.prune_mappings(now);
        self.update(processes, now, Update::All);
        for file in processes.files.all() {
            let is_loaded = matches!(*file.table.borrow(), TableState::Ready(_));
            if is_loaded && !still_mapped.contains(&Rc::as_ptr(file)) {
                self.tables.evict(file);
            }
        }
    }
}
