//! The files in the folder of one task.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use procfs::FromRead;
use procfs::process::{Schedstat, Stat, Status};

/// This process's own folder, whatever its pid is in the namespace of `/proc`.
pub const OWN_FOLDER: &str = "/proc/self";

/// The whole `status` file. A task's name needn't be UTF-8, which would fail the crate's parser.
pub(super) fn parsed_status(folder: &Path) -> Option<Status> {
    let bytes = fs::read(folder.join("status")).ok()?;
    Status::from_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()
}

/// One field of the `status` file, as text. This serves code that runs for every task, where the
/// crate's parser would allocate for each of some sixty fields.
pub fn status(folder: &Path, name: &str) -> Option<String> {
    field(&folder.join("status"), name)
}

/// One value from a file of `Name: value` lines.
pub(super) fn field(file: &Path, name: &str) -> Option<String> {
    let bytes = fs::read(file).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    Some(value.trim().to_owned())
}

/// Whether the task leads its process. One that has gone isn't known not to, and counts as well.
pub fn is_main_thread(folder: &Path) -> bool {
    parsed_status(folder).is_none_or(|status| status.tgid == status.pid)
}

/// How often the task has left a CPU, by its own will or not.
pub fn context_switches(folder: &Path) -> Option<u64> {
    let count = |name| status(folder, name)?.parse::<u64>().ok();
    Some(count("voluntary_ctxt_switches")? + count("nonvoluntary_ctxt_switches")?)
}

/// The scheduler's sums for one thread, in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Scheduled {
    pub running: u64,
    /// The waits for a CPU that have ended.
    pub delay: u64,
}

/// `None` also on a kernel that was built without `CONFIG_SCHED_INFO`.
pub fn scheduled(folder: &Path) -> Option<Scheduled> {
    let figures = Schedstat::from_file(folder.join("schedstat")).ok()?;
    Some(Scheduled { running: figures.sum_exec_runtime, delay: figures.run_delay })
}

/// Whether the thread is running, or ready to.
pub fn is_runnable(folder: &Path) -> bool {
    status(folder, "State").is_some_and(|state| state.starts_with('R'))
}

/// Whether a debugger or the process itself may be using its debug registers: it is traced, or has
/// perf events of its own.
pub fn may_use_debug_registers(folder: &Path) -> bool {
    const MOST_DESCRIPTORS: usize = 256;
    let descriptors = fs::read_dir(folder.join("fd")).into_iter().flatten().flatten();
    let mut files =
        descriptors.take(MOST_DESCRIPTORS).flat_map(|entry| fs::read_link(entry.path()));
    status(folder, "TracerPid").is_some_and(|tracer| tracer != "0")
        || files.any(|file| file == Path::new("anon_inode:[perf_event]"))
}

/// How long ago the task started.
pub fn age(folder: &Path) -> Option<Duration> {
    let ticks_since_boot = Stat::from_file(folder.join("stat")).ok()?.starttime;
    let started = Duration::from_millis(ticks_since_boot * 1000 / procfs::ticks_per_second());
    let now = Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?);
    Some(now.saturating_sub(started))
}

/// The text of the `cgroup` file: a line `ID:CONTROLLERS:PATH` for each hierarchy. It is read for
/// every new process, so callers borrow from the text and allocate nothing for its fields.
pub fn cgroups(folder: &Path) -> Option<String> {
    fs::read_to_string(folder.join("cgroup")).ok()
}

/// The start of a live process's environment as it was at its `exec`: `NAME=VALUE` entries, each
/// ended by a zero byte. The crate's reader has no bound, and any user can make this file large.
pub fn environment(folder: &Path) -> Option<Vec<u8>> {
    const USUAL_SIZE: usize = 8 << 10;
    const LARGEST_SIZE: u64 = 256 << 10;
    let mut bytes = Vec::with_capacity(USUAL_SIZE);
    File::open(folder.join("environ")).ok()?.take(LARGEST_SIZE).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_is_not_utf8_hides_no_field() {
        let read = || {
            nix::sys::prctl::set_name(c"a) \xff:b").unwrap();
            let folder = Path::new("/proc/thread-self");
            assert!(context_switches(folder).is_some());
            assert!(!is_main_thread(folder));
            assert!(age(folder).is_some());
        };
        std::thread::spawn(read).join().unwrap();
    }
}
