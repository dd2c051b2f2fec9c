//! Finds processes and threads, and translates between their ids and their folders.

use std::fs;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use procfs::FromRead;
use procfs::process::Stat;

use super::files::{OWN_FOLDER, field, parsed_status, status};
use crate::host::sys;

/// How many levels our PID namespace is below that of `/proc`: more than 0 after `unshare --pid`
/// without a new mount. `NSpid` lists a task's id at each level, from that of `/proc` inwards.
static NAMESPACE_DEPTH: LazyLock<usize> = LazyLock::new(|| {
    let ids = parsed_status(Path::new(OWN_FOLDER)).and_then(|status| status.nspid);
    ids.map_or(0, |ids| ids.len().saturating_sub(1))
});

/// A task that a folder of `/proc` lists.
struct Entry {
    /// Its id at the depth of our namespace.
    id: u32,
    /// `/proc/ID`, with the id that `/proc` knows. Threads have one too, though it isn't listed.
    folder: PathBuf,
}

/// The tasks in `/proc` itself or in a `task` folder. Those of outer namespaces are left out, but
/// those of another namespace at our depth are not.
fn entries(list: &Path) -> impl Iterator<Item = Entry> + use<> {
    fs::read_dir(list)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| Entry::of(entry.file_name().to_str()?.parse().ok()?))
}

impl Entry {
    /// The task that `/proc` knows by this id, unless it is in an outer namespace.
    fn of(outer_id: u32) -> Option<Self> {
        let folder = PathBuf::from(format!("/proc/{outer_id}"));
        let id = match *NAMESPACE_DEPTH {
            0 => outer_id,
            depth => status(&folder, "NSpid")?.split_whitespace().nth(depth)?.parse().ok()?,
        };
        Some(Self { id, folder })
    }
}

/// A process's folder. The process may be gone all the same.
pub fn folder(pid: u32) -> Option<PathBuf> {
    if *NAMESPACE_DEPTH == 0 {
        return Some(format!("/proc/{pid}").into());
    }
    match sys::pidfd_open(pid) {
        Ok(pidfd) => {
            // A pidfd's `fdinfo` gives the pid in the namespace of the `/proc` that it is read
            // from.
            let info = format!("{OWN_FOLDER}/fdinfo/{}", pidfd.as_raw_fd());
            Some(Path::new("/proc").join(field(Path::new(&info), "Pid")?))
        }
        Err(error) if error.raw_os_error() == Some(libc::ENOSYS) => search_for_folder(pid),
        Err(_) => None,
    }
}

/// Looks through all processes for one of our namespace, for kernels without pidfds.
fn search_for_folder(pid: u32) -> Option<PathBuf> {
    let namespace_of = |folder: &Path| fs::read_link(folder.join("ns/pid")).ok();
    let our_namespace = namespace_of(Path::new(OWN_FOLDER));
    entries(Path::new("/proc"))
        .find(|entry| entry.id == pid && namespace_of(&entry.folder) == our_namespace)
        .map(|entry| entry.folder)
}

/// The processes of our PID namespace, and of those below it.
pub fn processes() -> impl Iterator<Item = u32> {
    // An id from a sibling namespace leads to another folder, or to none.
    entries(Path::new("/proc"))
        .filter(|entry| folder(entry.id).as_ref() == Some(&entry.folder))
        .map(|entry| entry.id)
}

/// A thread, at the moment when it was listed.
pub struct Task {
    /// Its id in our namespace.
    pub tid: u32,
    /// Its `comm`.
    pub name: String,
    /// False for a zombie, such as a main thread that called `pthread_exit`.
    pub alive: bool,
    /// Whether it is alive, but neither running nor ready to run.
    pub is_blocked: bool,
    /// The CPU that it last ran on.
    pub cpu: usize,
    /// Its folder in `/proc`.
    pub folder: PathBuf,
}

impl Task {
    fn read(Entry { id, folder }: Entry) -> Option<Self> {
        // The `stat` at the top of a folder sums over all threads, which takes time in a large
        // process. The one under `task` is the thread's own.
        let own_stat = folder.join("task").join(folder.file_name()?).join("stat");
        let stat = Stat::from_file(own_stat).ok()?;
        let alive = !matches!(stat.state, 'Z' | 'X');
        let is_blocked = alive && stat.state != 'R';
        let cpu = stat.processor.unwrap_or(0) as usize;
        Some(Self { tid: id, name: stat.comm, alive, is_blocked, cpu, folder })
    }
}

/// A process's threads, or none if it is gone.
pub fn threads(pid: u32) -> Vec<Task> {
    let Some(folder) = folder(pid) else { return Vec::new() };
    entries(&folder.join("task")).filter_map(Task::read).collect()
}

/// The processes that any thread of a process has started, and that haven't been waited for.
pub fn children(pid: u32) -> Vec<u32> {
    let Some(process) = folder(pid) else { return Vec::new() };
    let mut children = Vec::new();
    for thread in fs::read_dir(process.join("task")).into_iter().flatten().flatten() {
        let list = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        let listed = list.split_whitespace().filter_map(|id| Entry::of(id.parse().ok()?));
        children.extend(listed.map(|child| child.id));
    }
    children
}

/// The one of these processes that `pid` is a child of.
pub fn parent_of(pid: u32, candidates: impl IntoIterator<Item = u32>) -> Option<u32> {
    // Both numbers are those of `/proc`'s namespace, which need not be ours.
    let parent = status(&folder(pid)?, "PPid")?;
    let is_parent = |pid: &u32| folder(*pid).is_some_and(|folder| folder.ends_with(&parent));
    candidates.into_iter().find(is_parent)
}

/// The folder of one thread of a process.
pub fn thread_folder(pid: u32, tid: u32) -> Option<PathBuf> {
    if *NAMESPACE_DEPTH == 0 {
        return Some(format!("/proc/{pid}/task/{tid}").into());
    }
    entries(&folder(pid)?.join("task")).find(|entry| entry.id == tid).map(|entry| entry.folder)
}

/// The folder of a live thread of the process. A main thread that has ended before the others
/// keeps its folder, but that shows no mappings and no root.
pub fn live_folder(pid: u32) -> Option<PathBuf> {
    if let Some(main) = folder(pid)
        && fs::read_link(main.join("root")).is_ok()
    {
        return Some(main);
    }
    threads(pid).into_iter().find(|task| task.alive).map(|task| task.folder)
}

/// Calls `attach` with the id of each live thread, and ignores its failure if the thread has ended.
///
/// The threads are listed only once: those that start meanwhile inherit their events, and must not
/// get a second set.
pub fn each_thread(pid: u32, mut attach: impl FnMut(u32) -> Result<()>) -> Result<()> {
    let live_tids = || threads(pid).into_iter().filter(|task| task.alive).map(|task| task.tid);
    for tid in live_tids() {
        if let Err(error) = attach(tid)
            && live_tids().any(|live| live == tid)
        {
            return Err(error.context(format!("can't attach to process {pid}")));
        }
    }
    Ok(())
}
