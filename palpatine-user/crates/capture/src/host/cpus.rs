//! Which CPUs exist, and which the target may use.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

/// Above the kernel's largest `NR_CPUS`.
const MOST_CPUS: usize = 1 << 16;

/// Parses a list such as `0-3,8,10-11`.
pub fn parse(list: &str) -> Option<Vec<usize>> {
    let mut cpus = Vec::new();
    for part in list.trim().split(',').filter(|part| !part.is_empty()) {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        cpus.extend(
            first.parse::<usize>().ok()?..=last.parse().ok().filter(|last| *last < MOST_CPUS)?,
        );
    }
    Some(cpus)
}

/// The list in a file, if that exists and isn't empty.
pub fn read(path: impl AsRef<Path>) -> Option<Vec<usize>> {
    parse(&fs::read_to_string(path).ok()?).filter(|cpus| !cpus.is_empty())
}

pub fn online() -> Result<Vec<usize>> {
    const LIST: &str = "/sys/devices/system/cpu/online";
    read(LIST).with_context(|| format!("can't read {LIST}; mount sysfs on /sys"))
}

/// The CPUs that are there but offline.
pub fn offline() -> Vec<usize> {
    let online = online().unwrap_or_default();
    read("/sys/devices/system/cpu/present")
        .into_iter()
        .flatten()
        .filter(|cpu| !online.contains(cpu))
        .collect()
}

/// It differs once a CPU has come or gone, or both: a CPU's `topology` is made anew each time.
pub fn incarnation() -> Vec<(usize, u64)> {
    let folder = |cpu| fs::metadata(format!("/sys/devices/system/cpu/cpu{cpu}/topology"));
    online()
        .unwrap_or_default()
        .into_iter()
        .map(|cpu| {
            (cpu, folder(cpu).map_or(0, |found| std::os::unix::fs::MetadataExt::ino(&found)))
        })
        .collect()
}

/// The CPUs of this process's cpuset. Its affinity would be too few: a child can widen that.
pub fn own_cpuset(online: &[usize]) -> Option<Vec<usize>> {
    let mut wanted = CpuSet::new();
    online.iter().try_for_each(|cpu| wanted.set(*cpu)).ok()?;
    // The kernel cuts a wish for every CPU down to the cpuset, in either cgroup version. Ask in a
    // thread, so that the command doesn't inherit the answer.
    let ask = move || {
        sched_setaffinity(Pid::from_raw(0), &wanted)
            .and_then(|()| sched_getaffinity(Pid::from_raw(0)))
    };
    let granted = std::thread::Builder::new().spawn(ask).ok()?.join().ok()?.ok()?;
    Some(online.iter().copied().filter(|cpu| granted.is_set(*cpu) == Ok(true)).collect())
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
