//! The target's processes, followed through perf's side-band records.

use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use palpatine_common::in_kernel;
use palpatine_objects::address_space::{Address, FileOffset};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::events::records::{Change, TaskAt};
use crate::host::cgroup::Cgroup;
use crate::host::labels::{CgroupLabelCache, TaskIds};
use crate::host::procfs::Region;
use crate::process::exec::Exec;
use crate::process::files::{Files, MappedFile, VDSO};
use crate::process::generated::{GeneratedCode, registrations_of};
use crate::process::image::{Image, ImageId, Mapping};
use crate::process::moved_text;
use crate::process::system::System;
use crate::runtimes::{self, Attachment};

/// The name of a process that had gone before anything was known of it.
pub const UNKNOWN: &str = "[unknown]";

/// The nanoseconds after which a process's mappings of data are looked up in `/proc` again.
const DATA_MAPPINGS_LIFE: u64 = 10_000_000_000;

/// Which processes to follow, beyond the children of those already followed.
pub enum Scope {
    /// No others.
    Tree,
    /// The children of this process, which isn't followed itself.
    ChildrenOf(u32),
    /// Those that call `exec` inside this cgroup.
    Cgroup(Cgroup),
    /// All that call `exec`.
    All,
}

pub struct Processes {
    system: Box<dyn System>,
    scope: Scope,
    /// Whether processes get the labels of their cgroups.
    pub names_services: bool,
    /// Whether palpatine asked runtimes for perf maps, which it then has to delete.
    pub owns_perf_maps: bool,
    cgroup_labels: CgroupLabelCache,
    /// For each pid, its images from the oldest on. Pid reuse adds one as `exec` does.
    images: FxHashMap<u32, Vec<Image>>,
    pub files: Files,
    /// Pids whose latest image, or its mappings, changed since this was last emptied.
    pub changed: FxHashSet<u32>,
    /// Whether some address changed its meaning since this was last reset.
    pub has_replaced_code: bool,
    /// When the first `exec` was seen.
    pub first_exec: Option<u64>,
}

impl Processes {
    pub fn new(scope: Scope, system: Box<dyn System>) -> Self {
        Self {
            system,
            scope,
            names_services: false,
            owns_perf_maps: false,
            cgroup_labels: CgroupLabelCache::default(),
            images: FxHashMap::default(),
            files: Files::default(),
            changed: FxHashSet::default(),
            has_replaced_code: false,
            first_exec: None,
        }
    }

    /// The process's present image, unless it has ended.
    pub fn live(&mut self, pid: u32) -> Option<&mut Image> {
        live_in(&mut self.images, pid)
    }

    /// Like [`Self::live`], with the language runtime brought up to date.
    pub fn attached(&mut self, pid: u32) -> Option<&mut Image> {
        let image = live_in(&mut self.images, pid)?;
        Attachment::refresh(&mut image.attachment, pid, &image.space, &*self.system);
        Some(image)
    }

    /// The process's last image, which may have ended and still be running the end of `exit`.
    pub fn latest(&mut self, pid: u32) -> Option<&mut Image> {
        self.images.get_mut(&pid)?.last_mut()
    }

    pub fn live_pids(&self) -> impl Iterator<Item = u32> {
        let is_live = |images: &Vec<Image>| images.last().is_some_and(|image| image.end.is_none());
        self.images.iter().filter(move |(_, images)| is_live(images)).map(|(pid, _)| *pid)
    }

    /// Every image that is remembered.
    pub fn images(&mut self) -> impl Iterator<Item = &mut Image> {
        self.images.values_mut().flatten()
    }

    /// The image that a sample belongs to. A process not seen before is read from `/proc`.
    pub fn image_at(&mut self, at: TaskAt) -> &mut Image {
        self.image_and_system(at).0
    }

    /// The id of the image that [`Self::image_at`] finds.
    pub fn image_id(&mut self, at: TaskAt) -> ImageId {
        ImageId { pid: at.pid, start: self.image_at(at).start }
    }

    /// Like [`Self::image_at`], for a caller that also has to ask the machine about the process.
    pub fn image_and_system(&mut self, at: TaskAt) -> (&mut Image, &dyn System) {
        if !self.images.contains_key(&at.pid) {
            self.scan(at.pid, at.time);
        }
        let images = self.images.entry(at.pid).or_default();
        let begun = images.partition_point(|image| image.start <= at.time);
        if begun == 0 {
            let mut unknown = Image::new(0, UNKNOWN.into());
            unknown.end = Some(at.time);
            images.insert(0, unknown);
        }
        (&mut images[begun.saturating_sub(1)], &*self.system)
    }

    /// The start of the process's next image after `at`, if an `exec` began that one.
    pub fn next_exec(&self, at: TaskAt) -> Option<u64> {
        let next = self.images.get(&at.pid)?.iter().find(|image| image.start > at.time)?;
        next.exec.is_some().then_some(next.start)
    }

    /// Brings a process in line with `/proc`.
    pub fn scan(&mut self, pid: u32, time: u64) {
        let tasks = self.system.threads(pid);
        if self.live(pid).is_none() {
            let Some(main) = tasks.iter().find(|task| task.tid == pid) else { return };
            // With no earlier image of this pid, all its samples so far are this one's.
            let start = if self.images.contains_key(&pid) { time } else { 0 };
            let mut image = Image::new(start, main.name.clone());
            self.system.read_identity(pid, &mut image.identity, self.names_services);
            self.begin(pid, image);
        }
        let regions = self.system.regions(pid).unwrap_or_default();
        for original in moved_text::originals(pid, &regions, &mut self.files, &mut *self.system) {
            self.has_replaced_code |= self.live(pid).is_some_and(|image| image.map(original, time));
        }
        for region in regions {
            self.map(pid, &region, time);
        }

        let Some(image) = self.live(pid) else { return };
        let alive: FxHashSet<u32> =
            tasks.iter().filter(|task| task.alive).map(|task| task.tid).collect();
        for task in tasks {
            if !image.threads.contains_key(&task.tid) {
                image.add_thread(task.tid, task.name);
            }
        }
        let gone: Vec<u32> =
            image.threads.keys().copied().filter(|tid| !alive.contains(tid)).collect();
        for tid in gone {
            image.end_thread(tid, time);
        }
        self.changed.insert(pid);
    }

    /// Brings all live processes in line with `/proc`, to make up for lost records.
    pub fn rescan(&mut self, time: u64) {
        for pid in self.live_pids().collect::<Vec<_>>() {
            self.scan(pid, time);
        }
    }

    /// Like [`Self::rescan`], after a time without records in which these processes may have been
    /// forked, or have called `exec`. A new name is taken for the latter.
    pub fn catch_up(&mut self, pids: &[u32], time: u64) {
        for &pid in pids {
            let main = self.system.threads(pid).into_iter().find(|task| task.tid == pid);
            if let Some(main) = main
                && self.live(pid).is_some_and(|image| image.name != main.name)
            {
                self.exec(TaskAt { pid, tid: pid, time }, main.name);
                if let Some(image) = self.live(pid) {
                    // That `exec` is over, and no records of its mappings will come.
                    image.exec = None;
                }
            } else if self.live(pid).is_none() {
                self.scan(pid, time);
            }
        }
        self.rescan(time);
    }

    /// Notes the cgroup and the user that the kernel saw a thread with. Those of another thread
    /// than the main one count only until the main thread's are known.
    pub fn identify(&mut self, at: TaskAt, ids: TaskIds) {
        let mut cache = std::mem::take(&mut self.cgroup_labels);
        let image = self.image_at(at);
        if (at.tid == at.pid || !image.identity.is_known())
            && image.identity.observe(at.pid, ids, &mut cache)
        {
            image.forget_ids();
        }
        self.cgroup_labels = cache;
    }

    /// Takes in a side-band record. Records must come in the order of their times.
    pub fn apply(&mut self, at: TaskAt, change: Change) {
        // That is how tasks outside our PID namespace appear.
        if at.pid == 0 {
            return;
        }
        match change {
            Change::Mapped(region) => {
                if let Some(Image { exec: Some(exec), space, .. }) = self.live(at.pid) {
                    exec.note_mapping(region.path == Path::new(VDSO), at.time, space);
                }
                self.map(at.pid, &region, at.time);
            }
            Change::Forked { parent_pid, parent_tid } => self.fork(at, parent_pid, parent_tid),
            Change::Named { name, by_exec: true } => self.exec(at, name),
            Change::Named { name, by_exec: false } => self.rename(at, name),
            Change::Exited => self.exit(at),
        }
    }

    /// Takes in the record of a mapping of data, if its process is followed.
    pub fn map_data(&mut self, at: TaskAt, region: &Region) {
        let mut newest_first = self.images.get_mut(&at.pid).into_iter().flatten().rev();
        if let Some(image) = newest_first.find(|image| image.start <= at.time) {
            Arc::make_mut(&mut image.data).add_record(region);
        }
    }

    /// Adds the mappings of data that no record has told of.
    pub fn complete_data_mappings(&mut self, at: TaskAt) {
        let Some(image) = live_in(&mut self.images, at.pid) else { return };
        let is_due = |last: u64| at.time.saturating_sub(last) >= DATA_MAPPINGS_LIFE;
        if image.start <= at.time && image.data_read_at.is_none_or(is_due) {
            image.data_read_at = Some(at.time);
            for region in self.system.data_regions(at.pid).unwrap_or_default() {
                Arc::make_mut(&mut image.data).fill_gaps(&region);
            }
        }
    }

    /// Makes `image` the process's present one.
    fn begin(&mut self, pid: u32, image: Image) {
        if let Some(old) = self.live(pid) {
            old.end = Some(image.start);
        }
        self.images.entry(pid).or_default().push(image);
        self.changed.insert(pid);
    }

    fn map(&mut self, pid: u32, region: &Region, time: u64) {
        let Some(image) = live_in(&mut self.images, pid) else { return };
        // A process's only mapping at a kernel address is the vsyscall page.
        if region.addresses.is_empty() || in_kernel(region.addresses.start) {
            return;
        }
        for part in moved_text::new_parts(pid, region, &image.space, &*self.system) {
            self.map_new_code(pid, &part, time);
        }
    }

    fn map_new_code(&mut self, pid: u32, region: &Region, time: u64) {
        let Some(image) = live_in(&mut self.images, pid) else { return };
        let file = self.files.open(pid, region, &mut *self.system);
        image.runtime = image.runtime.or_else(|| runtimes::of_file_name(&region.path));
        // The kernel reports an `exec` before the new environment can be read.
        if image.identity.is_stale {
            self.system.read_identity(pid, &mut image.identity, self.names_services);
            if !image.identity.is_stale {
                // A sample inside the `exec` may have entered the process without its job's labels.
                image.forget_ids();
            }
        }

        // A JIT maps its jitdump as code, only so that profilers get a record with the name.
        let jitdump = file.as_ref().filter(|_| is_jitdump(&region.path));
        if image.generated_code.is_none() && (file.is_none() || jitdump.is_some()) {
            image.generated_code = generated_code(&*self.system, pid, self.owns_perf_maps);
        }
        if let Some(lists) = &image.generated_code
            && let Some(jitdump) = jitdump.and_then(|jitdump| jitdump.reopen())
        {
            lists.dump.get_or_init(|| jitdump);
        }

        let mapping =
            Mapping { addresses: addresses_of(region), offset: FileOffset(region.offset), file };
        if mapping.file.is_none() {
            // LLVM lists an object before it makes its code executable.
            image.read_registrations();
        } else if image.registrations.is_none() {
            image.registrations = registrations_of(&mapping);
        }
        self.has_replaced_code |= image.map(mapping, time);
        self.changed.insert(pid);
    }

    fn fork(&mut self, at: TaskAt, parent_pid: u32, parent_tid: u32) {
        let is_thread = at.pid == parent_pid;
        let mut child = match live_in(&mut self.images, parent_pid) {
            Some(parent) => {
                let thread = parent.threads.get(&parent_tid);
                let name = thread.map_or(&parent.name, |thread| &thread.name).clone();
                if is_thread {
                    return parent.add_thread(at.tid, name);
                }
                let mut child = parent.fork(at.time, name);
                if let Some(lists) = &parent.generated_code {
                    child.generated_code =
                        generated_code(&*self.system, at.pid, lists.delete_map_at_exit);
                    child.read_registrations();
                }
                child
            }
            None if !is_thread
                && matches!(self.scope, Scope::ChildrenOf(pid) if pid == parent_pid) =>
            {
                Image::new(at.time, UNKNOWN.into())
            }
            None => return,
        };
        child.add_thread(at.tid, child.name.clone());
        self.begin(at.pid, child);
    }

    fn exec(&mut self, TaskAt { pid, time, .. }: TaskAt, name: String) {
        let old_identity = self.live(pid).map(|old| old.identity.clone());
        let is_wanted = old_identity.is_some()
            || match &self.scope {
                Scope::Tree | Scope::ChildrenOf(_) => false,
                Scope::Cgroup(cgroup) => cgroup.holds(pid),
                Scope::All => true,
            };
        if !is_wanted {
            return;
        }
        let mut image = Image::new(time, name.clone());
        image.exec = Some(Exec::default());
        image.identity = old_identity.unwrap_or_default();
        self.system.read_identity(pid, &mut image.identity, self.names_services);
        // Whichever thread called `exec`, it is now the main one and the only one.
        image.add_thread(pid, name);
        self.begin(pid, image);
        self.first_exec.get_or_insert(time);
    }

    fn rename(&mut self, at: TaskAt, name: String) {
        let Some(image) = self.live(at.pid) else { return };
        if at.tid == at.pid {
            image.name.clone_from(&name);
            image.forget_ids();
        }
        image.add_thread(at.tid, name);
    }

    fn exit(&mut self, at: TaskAt) {
        let Some(image) = self.live(at.pid) else { return };
        image.end_thread(at.tid, at.time);
        if image.end.is_some() {
            self.changed.insert(at.pid);
        }
    }

    /// Drops the mappings that `/proc` no longer shows, and returns the files that remain mapped.
    pub fn prune_mappings(&mut self, time: u64) -> FxHashSet<*const MappedFile> {
        let mut still_mapped = FxHashSet::default();
        for pid in self.live_pids().collect::<Vec<_>>() {
            let regions = self.system.regions(pid).unwrap_or_default();
            let Some(Image { space, .. }) = self.live(pid) else { continue };
            // An empty list says only that the process is ending or can't be read.
            if !regions.is_empty() {
                let ranges = space.mappings().map(|mapping| mapping.addresses.clone());
                let gone: Vec<_> = ranges.filter(|range| !overlaps_any(&regions, range)).collect();
                for range in gone {
                    space.unmap(&range, time);
                }
            }
            let files = space.mappings().filter_map(|mapping| mapping.file.as_ref());
            still_mapped.extend(files.map(Rc::as_ptr));
            self.changed.insert(pid);
        }
        still_mapped
    }

    /// Forgets what only samples from before `time` would need.
    pub fn forget_before(&mut self, time: u64) {
        self.images.retain(|pid, images| {
            images.retain(|image| image.end.is_none_or(|end| end >= time));
            for image in images.iter_mut() {
                image.forget_before(time);
            }
            if images.is_empty() {
                self.changed.insert(*pid);
            }
            !images.is_empty()
        });
    }
}

/// [`Processes::live`], for callers that need the other fields at the same time.
fn live_in(images: &mut FxHashMap<u32, Vec<Image>>, pid: u32) -> Option<&mut Image> {
    images.get_mut(&pid)?.last_mut().filter(|image| image.end.is_none())
}

fn generated_code(system: &dyn System, pid: u32, owns_map: bool) -> Option<GeneratedCode> {
    Some(Rc::new(Arc::new(system.jit_files(pid, owns_map)?)))
}

fn is_jitdump(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("jit-") && name.contains(".dump")
}

fn addresses_of(region: &Region) -> Range<Address> {
    Address(region.addresses.start)..Address(region.addresses.end)
}

/// `regions` is sorted by address.
fn overlaps_any(regions: &[Region], range: &Range<Address>) -> bool {
    let next = regions.partition_point(|region| addresses_of(region).end <= range.start);
    regions.get(next).is_some_and(|region| addresses_of(region).start < range.end)
}

#[cfg(test)]
mod tests;
