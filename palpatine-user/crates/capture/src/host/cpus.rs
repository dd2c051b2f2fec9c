//! Which CPUs exist, and which the target may use.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

/// Above the kernel's largest `NR_CPUS`. It bounds the memory that a malformed list can take.
const MOST_CPUS: usize = 1 << 16;

/// Parses the kernel's notation for a list of numbers, such as `0-3,8,10-11`.
pub fn parse(list: &str) -> Option<Vec<usize>> {
    let mut cpus = Vec::new();
    for range in list.trim().split(',').filter(|range| !range.is_empty()) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let first: usize = first.parse().ok()?;
        let last: usize = last.parse().ok()?;
        if last >= MOST_CPUS {
            return None;
        }
        cpus.extend(first..=last);
    }
    Some(cpus)
}

/// The list of CPUs in a file, unless the file is missing or the list is empty.
pub fn read(path: impl AsRef<Path>) -> Option<Vec<usize>> {
    parse(&fs::read_to_string(path).ok()?).filter(|cpus| !cpus.is_empty())
}

/// The CPUs that can run tasks. Their numbers may have gaps.
pub fn online() -> Result<Vec<usize>> {
    const LIST: &str = "/sys/devices/system/cpu/online";
    let list = fs::read_to_string(LIST).with_context(|| format!("can't read {LIST}"))?;
    let cpus = parse(&list).filter(|cpus| !cpus.is_empty());
    cpus.with_context(|| format!("{LIST} lists no CPUs; mount sysfs on /sys"))
}

/// How many CPUs are online, or 1 if that can't be read.
pub fn online_count() -> usize {
    online().map_or(1, |cpus| cpus.len())
}

/// The CPUs that are present but offline, and so may come online later.
pub fn offline() -> Vec<usize> {
    let online = online().unwrap_or_default();
    let mut present = read("/sys/devices/system/cpu/present").unwrap_or_default();
    present.retain(|cpu| !online.contains(cpu));
    present
}

/// The online CPUs at one moment. Two states differ if a CPU came or went between them, even if it
/// went and came back, which ends its perf events all the same.
#[derive(Clone, PartialEq)]
pub struct HotplugState(Vec<OnlineCpu>);

#[derive(Clone, PartialEq)]
struct OnlineCpu {
    number: usize,
    /// The inode of its `topology` folder, which the kernel makes anew each time it comes online.
    topology_inode: u64,
}

impl HotplugState {
    pub fn current() -> Self {
        let describe = |number| {
            let topology = fs::metadata(format!("/sys/devices/system/cpu/cpu{number}/topology"));
            OnlineCpu { number, topology_inode: topology.map_or(0, |folder| folder.ino()) }
        };
        Self(online().unwrap_or_default().into_iter().map(describe).collect())
    }
}

/// The CPUs that a thread may run on, or none if it has ended. The id 0 is the calling thread's.
pub fn affinity(tid: u32) -> Vec<usize> {
    let Ok(allowed) = sched_getaffinity(Pid::from_raw(tid as i32)) else { return Vec::new() };
    (0..CpuSet::count()).filter(|cpu| allowed.is_set(*cpu) == Ok(true)).collect()
}

/// Binds the calling thread to these CPUs. It fails if its cpuset has none of them.
pub fn bind_to(cpus: &[usize]) -> nix::Result<()> {
    let mut set = CpuSet::new();
    for cpu in cpus {
        set.set(*cpu)?;
    }
    sched_setaffinity(Pid::from_raw(0), &set)
}

/// The CPUs of this process's cpuset. Its affinity would be too few, since a child can widen that.
pub fn own_cpuset(online: &[usize]) -> Option<Vec<usize>> {
    // The kernel cuts a request for every CPU down to the cpuset, in either cgroup version. A
    // thread of its own makes the request, so that the command doesn't inherit the wider affinity.
    on_own_thread(|| bind_to(online).ok().map(|()| affinity(0))).flatten()
}

/// Does `work` on a new thread, whose affinity and perf events end with it. `None` if there is no
/// such thread to be had.
pub fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> Option<T> {
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, work).ok()?.join().ok()
    })
}

/// Whether any core runs several hardware threads. `None` if the kernel doesn't say.
pub fn has_smt() -> Option<bool> {
    match fs::read_to_string("/sys/devices/system/cpu/smt/active") {
        Ok(state) => Some(state.trim() == "1"),
        Err(_) => {
            Some(read("/sys/devices/system/cpu/cpu0/topology/thread_siblings_list")?.len() > 1)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn a_sparse_list_keeps_its_gaps() {
        assert_eq!(parse("0,2-4,7,254-255\n"), Some(vec![0, 2, 3, 4, 7, 254, 255]));
        assert_eq!(parse("\n"), Some(vec![]));
        assert_eq!(parse("0-x"), None);
        assert_eq!(parse("0-99999999999"), None);
    }
}
