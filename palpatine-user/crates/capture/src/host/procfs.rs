//! Reads `/proc`, which may belong to an outer PID namespace.

use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::host::sys;

/// How many PID namespaces ours is below that of `/proc`.
static DEPTH: LazyLock<usize> = LazyLock::new(|| {
    status(Path::new("/proc/self"), "NSpid")
        .map_or(0, |ids| ids.split_whitespace().count().saturating_sub(1))
});

/// An executable mapping, from `/proc` or from a perf record.
#[derive(Clone, Debug, PartialEq)]
pub struct Region {
    pub addresses: Range<u64>,
    pub offset: u64,
    /// Major and minor number.
    pub device: (u32, u32),
    pub inode: u64,
    pub path: PathBuf,
}

/// A field of a `status` or `fdinfo` file.
fn field(file: &Path, name: &str) -> Option<String> {
    let bytes = fs::read(file).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    text.lines()
        .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
}

pub fn status(folder: &Path, name: &str) -> Option<String> {
    field(&folder.join("status"), name)
}

pub fn is_main_thread(folder: &Path) -> bool {
    status(folder, "Tgid") == status(folder, "Pid")
}

/// A process's folder.
pub fn folder(pid: u32) -> Option<PathBuf> {
    if *DEPTH == 0 {
        return Some(format!("/proc/{pid}").into());
    }
    let handle = match sys::pidfd_open(pid) {
        // Before Linux 5.3.
        Err(error) if error.raw_os_error() == Some(libc::ENOSYS) => {
            let namespace = |folder: &Path| fs::read_link(folder.join("ns/pid")).ok();
            let ours = namespace("/proc/self".as_ref());
            let is_it = |(own, folder): &(u32, PathBuf)| *own == pid && namespace(folder) == ours;
            return tasks("/proc".as_ref()).find(is_it).map(|task| task.1);
        }
        other => other.ok()?,
    };
    let outer = field(format!("/proc/self/fdinfo/{}", handle.as_raw_fd()).as_ref(), "Pid")?;
    Some(Path::new("/proc").join(outer))
}

/// The tasks listed in a folder: each one's id in our namespace, and its own folder.
fn tasks(list: &Path) -> impl Iterator<Item = (u32, PathBuf)> + use<> {
    fs::read_dir(list).into_iter().flatten().flatten().filter_map(|entry| {
        let outer: u32 = entry.file_name().to_str()?.parse().ok()?;
        let folder = PathBuf::from(format!("/proc/{outer}"));
        let id = match *DEPTH {
            0 => outer,
            depth => status(&folder, "NSpid")?.split_whitespace().nth(depth)?.parse().ok()?,
        };
        Some((id, folder))
    })
}

/// The processes of our PID namespace.
pub fn processes() -> impl Iterator<Item = u32> {
    tasks(Path::new("/proc"))
        .filter(|(pid, path)| folder(*pid).as_ref() == Some(path))
        .map(|(pid, _)| pid)
}

pub struct Task {
    pub tid: u32,
    pub name: String,
    /// False for a zombie, such as a main thread that called `pthread_exit`.
    pub alive: bool,
    pub is_blocked: bool,
    pub folder: PathBuf,
}

/// A process's threads.
pub fn threads(pid: u32) -> Vec<Task> {
    let describe = |(tid, folder): (u32, PathBuf)| {
        let own = folder.join("task").join(folder.file_name()?).join("stat");
        let stat = String::from_utf8_lossy(&fs::read(own).ok()?).into_owned();
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        Some(Task {
            tid,
            name: name.to_owned(),
            alive: !rest.starts_with(['Z', 'X']),
            is_blocked: !rest.starts_with(['Z', 'X', 'R']),
            folder,
        })
    };
    folder(pid)
        .into_iter()
        .flat_map(|folder| tasks(&folder.join("task")))
        .filter_map(describe)
        .collect()
}

pub fn thread_folder(pid: u32, tid: u32) -> Option<PathBuf> {
    if *DEPTH == 0 {
        return Some(format!("/proc/{pid}/task/{tid}").into());
    }
    tasks(&folder(pid)?.join("task")).find(|task| task.0 == tid).map(|task| task.1)
}

/// How long ago the task started.
pub fn age(folder: &Path) -> Option<std::time::Duration> {
    let stat = String::from_utf8_lossy(&fs::read(folder.join("stat")).ok()?).into_owned();
    let hundredths: u64 = stat.rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()?;
    let now = std::time::Duration::from(
        nix::time::clock_gettime(nix::time::ClockId::CLOCK_BOOTTIME).ok()?,
    );
    Some(now.saturating_sub(std::time::Duration::from_millis(10 * hundredths)))
}

/// The folder of a live thread of the process. That of a dead main thread shows no files.
pub fn live_folder(pid: u32) -> Option<PathBuf> {
    let main = folder(pid).filter(|main| fs::read_link(main.join("root")).is_ok());
    main.or_else(|| threads(pid).into_iter().find(|task| task.alive).map(|task| task.folder))
}

/// The executable mappings of the task with this folder.
pub fn regions(folder: &Path) -> std::io::Result<Vec<Region>> {
    Ok(fs::read(folder.join("maps"))?.split(|byte| *byte == b'\n').filter_map(region).collect())
}

pub fn region(line: &[u8]) -> Option<Region> {
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = next()?.split_once('-')?;
    next().filter(|access| access.contains('x'))?;
    let (offset, (major, minor), inode) =
        (hex(next()?)?, next()?.split_once(':')?, next()?.parse().ok()?);
    Some(Region {
        addresses: hex(start)?..hex(end)?,
        offset,
        device: (hex(major)? as u32, hex(minor)? as u32),
        inode,
        path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
    })
}

/// The start of a live process's environment, as it was at its `exec`.
pub fn environment(folder: &Path) -> Option<Vec<u8>> {
    const LARGEST: u64 = 256 << 10;
    let mut bytes = Vec::with_capacity(8 << 10);
    fs::File::open(folder.join("environ")).ok()?.take(LARGEST).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// How many threads the machine has.
pub fn thread_count() -> usize {
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    load.split(['/', ' ']).nth(4).and_then(|count| count.parse().ok()).unwrap_or(0)
}

pub struct Usage {
    pub cpu_ns: u64,
    pub resident_bytes: u64,
    pub descriptors: usize,
}

/// What this process takes.
pub fn own_usage() -> Usage {
    let resident = status(Path::new("/proc/self"), "VmRSS");
    Usage {
        cpu_ns: own_cpu_time(),
        resident_bytes: resident
            .and_then(|text| text.split(' ').next()?.parse::<u64>().ok())
            .unwrap_or(0)
            << 10,
        descriptors: fs::read_dir("/proc/self/fd").map_or(0, Iterator::count),
    }
}

/// In nanoseconds.
pub fn own_cpu_time() -> u64 {
    let time = nix::time::clock_gettime(nix::time::ClockId::CLOCK_PROCESS_CPUTIME_ID);
    time.map_or(0, |time| std::time::Duration::from(time).as_nanos() as u64)
}

pub fn setting(name: &str) -> Option<i64> {
    fs::read_to_string(Path::new("/proc/sys/kernel").join(name)).ok()?.trim().parse().ok()
}

/// Calls `attach` for each live thread. Threads that start meanwhile inherit their events, and must
/// not get a second set, so the list is read once. A thread that has ended is no failure.
pub fn each_thread(
    pid: u32,
    mut attach: impl FnMut(u32) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let live = || threads(pid).into_iter().filter(|task| task.alive).map(|task| task.tid);
    live().try_for_each(|tid| match attach(tid) {
        Err(error) if live().any(|other| other == tid) => {
            Err(error.context(format!("can't attach to process {pid}")))
        }
        _ => Ok(()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces() {
        let line = b"7f00-7f80 r-xp 00026000 fe:01 77     /opt/my app/lib.so (deleted)";
        let path = "/opt/my app/lib.so (deleted)".into();
        assert_eq!(
            region(line),
            Some(Region {
                addresses: 0x7f00..0x7f80,
                offset: 0x26000,
                device: (254, 1),
                inode: 77,
                path
            })
        );
        assert_eq!(region(b"7f00-7f80 rw-p 00000000 00:00 0 "), None);
    }
}
