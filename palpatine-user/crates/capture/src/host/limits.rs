//! The limits that cgroups of either version set on CPU time and memory.

use std::fs;
use std::path::{Path, PathBuf};

use crate::host::cgroup::Cgroup;
use crate::host::procfs;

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
