//! Cgroups: those of version 2 as targets, and the limits of either version on CPU time and memory.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};

use crate::host::{cpus, procfs};

/// Where the version 2 hierarchy is mounted. On hybrid systems that is beside the version 1 mounts,
/// and not on `/sys/fs/cgroup` itself.
pub fn mount() -> Option<&'static Path> {
    static MOUNT: LazyLock<Option<PathBuf>> = LazyLock::new(|| procfs::mount_point("cgroup2"));
    MOUNT.as_deref()
}

/// The path below the mount of the cgroup with this [id](Cgroup::id). It searches the whole
/// hierarchy, so remember the answer.
pub fn path_of(id: u64) -> Option<PathBuf> {
    let mount = mount()?;
    let has_id = |folder: &PathBuf| fs::metadata(folder).is_ok_and(|found| found.ino() == id);
    let folder = subtree(mount).find(has_id)?;
    Some(folder.strip_prefix(mount).ok()?.to_owned())
}

/// A cgroup of the version 2 hierarchy.
#[derive(Clone)]
pub struct Cgroup {
    /// The cgroup's absolute path in the file system.
    pub folder: PathBuf,
}

impl Cgroup {
    /// The cgroup that a user names: by its folder, or by its path in the hierarchy, as
    /// `/proc/PID/cgroup` gives it.
    pub fn find(name: &Path) -> Result<Self> {
        let mount = mount()
            .context("no cgroup2 file system is mounted; mount one, or choose processes with -p")?;
        let below_mount = mount.join(name.strip_prefix("/").unwrap_or(name));
        let folder = if is_cgroup(name) { name } else { &below_mount };
        ensure!(
            is_cgroup(folder),
            "there is no cgroup {} under {}; `grep ^0:: /proc/PID/cgroup` shows a process's \
             (version 1 cgroups can't be used)",
            name.display(),
            mount.display(),
        );
        Ok(Self { folder: folder.canonicalize()? })
    }

    /// The cgroup that a process is in.
    pub fn of(pid: u32) -> Option<Self> {
        Self::listed_in(&procfs::cgroups(&procfs::folder(pid)?)?)
    }

    /// The version 2 cgroup in the text of `/proc/PID/cgroup`. Its line has hierarchy 0 and no
    /// controllers.
    pub fn listed_in(cgroups: &str) -> Option<Self> {
        let path = cgroups.lines().find_map(|line| line.strip_prefix("0::/"))?;
        Some(Self { folder: mount()?.join(path) })
    }

    /// The id that kernel programs know the cgroup by, which is the inode number of its folder.
    pub fn id(&self) -> Result<u64> {
        Ok(fs::metadata(&self.folder)?.ino())
    }

    /// Whether the process is in this cgroup or in one below it.
    pub fn holds(&self, pid: u32) -> bool {
        Self::of(pid).is_some_and(|cgroup| cgroup.folder.starts_with(&self.folder))
    }

    /// The processes in this cgroup and in those below it.
    pub fn processes(&self) -> Vec<u32> {
        let mut pids = Vec::new();
        for folder in subtree(&self.folder) {
            let list = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
            let listed = list.lines().filter_map(|pid| pid.parse::<u32>().ok());
            // Processes outside our PID namespace are listed as 0.
            pids.extend(listed.filter(|pid| *pid != 0));
        }
        pids
    }

    /// The cgroup's CPUs, or those of the nearest one above it that has the cpuset controller.
    pub fn cpus(&self) -> Option<Vec<usize>> {
        self.folder.ancestors().find_map(|folder| cpus::read(folder.join("cpuset.cpus.effective")))
    }
}

/// A limit on the CPU time of a cgroup of either version.
pub struct Quota {
    /// The time that it may use, as a number of CPUs.
    pub cpus: f64,
}

impl Quota {
    /// The lowest quota among a process's cgroups that is used up in a tenth of its periods or more.
    pub fn that_throttles(pid: u32) -> Option<Self> {
        let own = folder_for(pid, "cpu")?;
        own.ancestors().filter_map(Self::throttling_in).min_by(|a, b| a.cpus.total_cmp(&b.cpus))
    }

    fn throttling_in(folder: &Path) -> Option<Self> {
        let read = |name: &str| fs::read_to_string(folder.join(name)).ok();
        let statistics = read("cpu.stat")?;
        let figure = |name: &str| -> Option<u64> {
            statistics.lines().find_map(|line| line.strip_prefix(name))?.trim().parse().ok()
        };
        let throttled = figure("nr_throttled ")?;
        if throttled == 0 || throttled.saturating_mul(10) < figure("nr_periods ")? {
            return None;
        }
        let limit = read("cpu.max")
            .or_else(|| Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?))?;
        let mut numbers = limit.split_whitespace().map(|number| number.parse::<u32>().ok());
        Some(Self { cpus: f64::from(numbers.next()??) / f64::from(numbers.next()??.max(1)) })
    }
}

/// A process's cgroup for memory, of either version.
pub struct MemoryCgroup {
    folder: PathBuf,
}

impl MemoryCgroup {
    pub fn of(pid: u32) -> Option<Self> {
        Some(Self { folder: folder_for(pid, "memory")? })
    }

    /// The bytes that it or a cgroup above it is limited to. Version 1 has a huge number for none.
    pub fn limit(&self) -> Option<u64> {
        let limit_in = |folder: &Path| {
            let read = |name: &str| fs::read_to_string(folder.join(name)).ok();
            read("memory.max").or_else(|| read("memory.limit_in_bytes"))?.trim().parse().ok()
        };
        self.folder.ancestors().filter_map(limit_in).min()
    }

    /// How many of its processes have been killed for memory. The root doesn't tell.
    pub fn kills(&self) -> Option<u64> {
        let read = |name: &str| fs::read_to_string(self.folder.join(name)).ok();
        let events = read("memory.events").or_else(|| read("memory.oom_control"))?;
        events.lines().find_map(|line| line.strip_prefix("oom_kill "))?.parse().ok()
    }
}

/// The bytes that this process's cgroups limit it to, if they do.
pub fn own_memory_limit() -> Option<u64> {
    MemoryCgroup::of(std::process::id())?.limit()
}

/// The folder of a process's cgroup in the hierarchy that has this controller.
fn folder_for(pid: u32, controller: &str) -> Option<PathBuf> {
    let listed = procfs::cgroups(&procfs::folder(pid)?)?;
    let of_version_1 = listed.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let has_controller = controllers.split(',').any(|name| name == controller);
        has_controller.then(|| Path::new("/sys/fs/cgroup").join(controllers).join(path))
    });
    of_version_1.or_else(|| Some(Cgroup::listed_in(&listed)?.folder))
}

fn is_cgroup(path: &Path) -> bool {
    path.is_dir() && statfs(path).is_ok_and(|mount| mount.filesystem_type() == CGROUP2_SUPER_MAGIC)
}

/// A folder and all those below it. Cgroups come and go, so one that can't be read counts as empty.
fn subtree(top: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let mut pending = vec![top.to_owned()];
    std::iter::from_fn(move || {
        let folder = pending.pop()?;
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push(entry.path());
            }
        }
        Some(folder)
    })
}
