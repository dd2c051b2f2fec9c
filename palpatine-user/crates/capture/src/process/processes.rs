//! The target's processes, followed through perf's side-band records.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::events::records::{Change, Origin};
use crate::host::cgroup::Cgroup;
use crate::host::labels::Places;
use crate::host::procfs::{self, Region};
use crate::process::files::{Files, MappedFile};
use crate::process::image::{Image, Mapping};
use crate::process::jit;
use crate::runtimes::python::is_named_python;

pub const UNKNOWN: &str = "[unknown]";

/// Which processes to follow, beyond the children of those already followed.
pub enum Scope {
    /// No others.
    Tree,
    /// Our own children.
    Command,
    Cgroup(Cgroup),
    All,
}

pub struct Processes {
    scope: Scope,
    /// Whether processes get the labels of their cgroups.
    pub names_services: bool,
    places: Places,
    /// Whether we have asked CPython for its trampolines.
    pub asks_for_trampolines: bool,
    /// For each pid, its images from the oldest on. Pid reuse adds one as `exec` does.
    images: FxHashMap<u32, Vec<Image>>,
    pub files: Files,
    /// Pids whose latest image, or its mappings, changed since this was last emptied.
    pub changed: FxHashSet<u32>,
    /// Whether some address changed its meaning since this was last reset.
    pub replaced: bool,
    /// When the first `exec` was seen.
    pub first_exec: Option<u64>,
}

impl Processes {
    pub fn new(scope: Scope) -> Self {
        let (images, files, changed) = Default::default();
        Self {
            scope,
            names_services: false,
            places: Places::default(),
            asks_for_trampolines: false,
            images,
            files,
            changed,
            replaced: false,
            first_exec: None,
        }
    }

    /// The process's present image.
    pub fn live(&mut self, pid: u32) -> Option<&mut Image> {
        self.images.get_mut(&pid)?.last_mut().filter(|image| image.end.is_none())
    }

    /// Its last image, which may still be running the end of `exit`.
    pub fn latest(&mut self, pid: u32) -> Option<&mut Image> {
        self.images.get_mut(&pid)?.last_mut()
    }

    pub fn live_pids(&self) -> impl Iterator<Item = u32> {
        let is_live = |images: &Vec<Image>| images.last().is_some_and(|image| image.end.is_none());
        self.images.iter().filter(move |(_, images)| is_live(images)).map(|(pid, _)| *pid)
    }

    pub fn any_live(&self) -> bool {
        self.live_pids().next().is_some()
    }

    /// The image that a sample belongs to. A process not seen before is read from `/proc`.
    pub fn at(&mut self, pid: u32, time: u64) -> &mut Image {
        if !self.images.contains_key(&pid) {
            self.scan(pid, time);
        }
        let images = self.images.entry(pid).or_default();
        let after = images.partition_point(|image| image.start <= time);
        if after == 0 {
            let mut unknown = Image::new(0, UNKNOWN.into());
            unknown.end = Some(time);
            images.insert(0, unknown);
        }
        &mut images[after.saturating_sub(1)]
    }

    /// Brings a process in line with `/proc`.
    pub fn scan(&mut self, pid: u32, time: u64) {
        let tasks = procfs::threads(pid);
        if self.live(pid).is_none() {
            let Some(main) = tasks.iter().find(|task| task.tid == pid) else { return };
            let start = if self.images.contains_key(&pid) { time } else { 0 };
            let mut image = Image::new(start, main.name.clone());
            image.identity.read(pid, self.names_services);
            self.begin(pid, image);
        }
        let regions = tasks
            .iter()
            .find(|task| task.alive)
            .and_then(|task| procfs::regions(&task.folder).ok());
        regions.iter().flatten().for_each(|region| self.map(pid, region, time));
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
        gone.into_iter().for_each(|tid| image.end_thread(tid, time));
        self.changed.insert(pid);
    }

    /// Recovers from lost records.
    pub fn rescan(&mut self, time: u64) {
        self.live_pids().collect::<Vec<_>>().into_iter().for_each(|pid| self.scan(pid, time));
    }

    /// Notes the cgroup and the user that the kernel saw a thread with. The main thread's count most.
    pub fn identify(&mut self, Origin { pid, tid, time, .. }: Origin, ids: (u64, u32)) {
        let mut places = std::mem::take(&mut self.places);
        let image = self.at(pid, time);
        if (tid == pid || !image.identity.is_known())
            && places.update(&mut image.identity, pid, ids)
        {
            image.reindex();
        }
        self.places = places;
    }

    pub fn images(&mut self) -> impl Iterator<Item = &mut Image> {
        self.images.values_mut().flatten()
    }

    fn begin(&mut self, pid: u32, image: Image) {
        if let Some(old) = self.live(pid) {
            old.end = Some(image.start);
        }
        self.images.entry(pid).or_default().push(image);
        self.changed.insert(pid);
    }

    fn map(&mut self, pid: u32, region: &Region, time: u64) {
        // The last is the vsyscall page.
        if self.live(pid).is_none()
            || region.addresses.is_empty()
            || palpatine_common::in_kernel(region.addresses.start)
        {
            return;
        }
        let file = self.files.open(pid, region);
        let name = region.path.file_name().unwrap_or_default().to_string_lossy();
        let dump = file.as_ref().filter(|_| name.starts_with("jit-") && name.contains(".dump"));
        let (is_ours, names_services) = (self.asks_for_trampolines, self.names_services);
        if let Some(image) = self.live(pid) {
            image.has_python |= is_named_python(&region.path);
            // The kernel reports an `exec` before the new environment can be read.
            if image.identity.is_stale {
                image.identity.read(pid, names_services);
            }
            if image.generator.is_none() && (file.is_none() || dump.is_some()) {
                image.generator = jit::generator(pid, is_ours);
            }
            if let Some((generator, dump)) =
                image.generator.as_ref().zip(dump.and_then(|dump| dump.reopen()))
            {
                generator.dump.get_or_init(|| dump);
            }
        }
        let mapping = Mapping { addresses: region.addresses.clone(), offset: region.offset, file };
        self.replaced |= self.live(pid).is_some_and(|image| image.map(mapping, time));
        self.changed.insert(pid);
    }

    /// Records must come in the order of their times.
    pub fn apply(&mut self, Origin { pid, tid, time, .. }: Origin, change: Change) {
        // That is how tasks outside our PID namespace appear.
        if pid == 0 {
            return;
        }
        match change {
            Change::Mapped(region) => self.map(pid, &region, time),
            Change::Forked { parent_pid, parent_tid } => {
                self.fork(Origin::new(pid, tid, time), parent_pid, parent_tid)
            }
            Change::Named { name, by_exec: true } => {
                let wanted = self.live(pid).is_some()
                    || match &self.scope {
                        Scope::Tree | Scope::Command => false,
                        Scope::Cgroup(cgroup) => cgroup.holds(pid),
                        Scope::All => true,
                    };
                if wanted {
                    let mut image = Image::new(time, name.clone());
                    image.identity =
                        self.live(pid).map(|old| old.identity.clone()).unwrap_or_default();
                    image.identity.read(pid, self.names_services);
                    image.add_thread(pid, name);
                    self.begin(pid, image);
                    self.first_exec.get_or_insert(time);
                }
            }
            Change::Named { name, by_exec: false } => {
                let Some(image) = self.live(pid) else { return };
                if tid == pid {
                    image.name.clone_from(&name);
                    image.reindex();
                }
                image.add_thread(tid, name);
            }
            Change::Exited => {
                if let Some(image) = self.live(pid) {
                    image.end_thread(tid, time);
                    if image.end.is_some() {
                        self.changed.insert(pid);
                    }
                }
            }
        }
    }

    fn fork(&mut self, Origin { pid, tid, time, .. }: Origin, parent_pid: u32, parent_tid: u32) {
        let is_command = matches!(self.scope, Scope::Command)
            && parent_pid == std::process::id()
            && pid != parent_pid;
        let (mut child, name) = match self.live(parent_pid) {
            Some(parent) => {
                let name = parent
                    .threads
                    .get(&parent_tid)
                    .map_or(&parent.name, |thread| &thread.name)
                    .clone();
                if pid == parent_pid {
                    return parent.add_thread(tid, name);
                }
                let mut child = parent.fork(time, name.clone());
                child.generator = parent
                    .generator
                    .as_ref()
                    .and_then(|own| jit::generator(pid, own.delete_map_at_exit));
                (child, name)
            }
            None if is_command => (Image::new(time, UNKNOWN.into()), UNKNOWN.into()),
            None => return,
        };
        child.add_thread(tid, name);
        self.begin(pid, child);
    }

    /// Drops the mappings that `/proc` no longer shows, and returns the files that remain mapped.
    pub fn prune_mappings(&mut self, time: u64) -> FxHashSet<*const MappedFile> {
        let mut mapped = FxHashSet::default();
        for pid in self.live_pids().collect::<Vec<_>>() {
            let regions = procfs::live_folder(pid).and_then(|folder| procfs::regions(&folder).ok());
            let Some(image) = self.live(pid) else { continue };
            if let Some(regions) = regions.filter(|regions| !regions.is_empty()) {
                let is_gone = |mapping: &&Mapping| {
                    let next = regions
                        .partition_point(|region| region.addresses.end <= mapping.addresses.start);
                    regions
                        .get(next)
                        .is_none_or(|region| region.addresses.start >= mapping.addresses.end)
                };
                let gone: Vec<_> = image
                    .mappings()
                    .filter(is_gone)
                    .map(|mapping| mapping.addresses.clone())
                    .collect();
                gone.iter().for_each(|addresses| image.unmap(addresses, time));
            }
            mapped.extend(
                image.mappings().filter_map(|mapping| mapping.file.as_ref()).map(Rc::as_ptr),
            );
            self.changed.insert(pid);
        }
        mapped
    }

    /// Forgets what only samples from before `time` would need.
    pub fn forget_before(&mut self, time: u64) {
        self.images.retain(|pid, images| {
            images.retain(|image| image.end.is_none_or(|end| end >= time));
            images.iter_mut().for_each(|image| image.forget_before(time));
            if images.is_empty() {
                self.changed.insert(*pid);
            }
            !images.is_empty()
        });
    }
}
