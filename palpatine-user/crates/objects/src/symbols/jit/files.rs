//! Where a process lists the code that it generates.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};
use std::time::SystemTime;

use super::registered::{RegisteredFunction, Registrations};
use crate::paths;
use crate::privileges::Access;

/// The way to a process's lists of generated code. It stays usable after the process has ended.
pub struct JitFiles {
    /// An `O_PATH` descriptor of the process's own `/tmp`, which may be a container's.
    pub tmp_folder: Option<File>,
    /// The pid in the process's own namespace, which is the one in the map's name.
    pub pid: u32,
    /// The user that the process runs as.
    pub uid: u32,
    /// A map that is older than this was left by an earlier process with the same pid.
    pub started: SystemTime,
    /// The jitdump, once the process has mapped it, which is how runtimes announce one.
    pub dump: OnceLock<File>,
    /// Functions from the process's memory that the symbolizer hasn't taken yet.
    pub registered: Mutex<Vec<RegisteredFunction>>,
    /// The addresses that have got another name since a frame was named after them, until the
    /// collector takes them.
    pub reused: Mutex<Vec<u64>>,
    /// Whether palpatine asked CPython to list its trampolines, and so has to delete that map.
    pub delete_map_at_exit: bool,
    /// The process's folder in `/proc`, which tells whether it still runs.
    pub proc_folder: PathBuf,
}

impl JitFiles {
    /// Reads what is new in the process's own list of objects. That needs the right to trace it.
    pub fn read_registered(&self, list: &mut Registrations) {
        if let Ok(memory) = File::open(self.proc_folder.join("mem"))
            && let Ok(mut registered) = self.registered.lock()
        {
            registered.extend(list.read_new(&memory));
        }
    }

    pub(super) fn take_registered(&self) -> Vec<RegisteredFunction> {
        self.registered.lock().map(|mut all| std::mem::take(&mut *all)).unwrap_or_default()
    }

    /// Empties [`Self::reused`].
    pub fn take_reused(&self) -> Vec<u64> {
        self.reused.lock().map(|mut all| std::mem::take(&mut *all)).unwrap_or_default()
    }

    /// A path to the map that goes through the descriptor of `/tmp`, and so needs no live process.
    fn map_path(&self) -> Option<PathBuf> {
        Some(paths::fd_path(self.tmp_folder.as_ref()?).join(format!("perf-{}.map", self.pid)))
    }

    /// Opens the map if it is this process's. Anyone can put something under its name, such as a
    /// link to a file that only root may read.
    pub(super) fn open_map(&self) -> Option<File> {
        let located = paths::locate_no_follow(&self.map_path()?).ok()?;
        let file = paths::open_located(&located).ok()?;
        let metadata = file.metadata().ok()?;
        // A process may have given up root since it made the file.
        let is_public_of_root = metadata.uid() == 0 && Access::Read.is_public(&metadata);
        let has_right_owner = metadata.uid() == self.uid || is_public_of_root;
        let is_hard_link = metadata.nlink() != 1;
        let is_stale = metadata.modified().ok()? < self.started;
        (has_right_owner && !is_hard_link && !is_stale).then_some(file)
    }

    /// Whether the map starts with one of CPython's trampolines, and so isn't another runtime's.
    fn map_is_of_python(&self) -> bool {
        const MARK: &[u8] = b" py::";
        let mut start = [0; 64];
        self.open_map().is_some_and(|mut map| map.read(&mut start).is_ok())
            && start.windows(MARK.len()).any(|part| part == MARK)
    }
}

impl Drop for JitFiles {
    /// Deletes a map that CPython wrote only because palpatine asked for it.
    fn drop(&mut self) {
        // After an `exec` the process runs on, and the next interpreter goes on with the same map.
        let has_exited = || !self.proc_folder.join("root").exists();
        if self.delete_map_at_exit
            && has_exited()
            && self.map_is_of_python()
            && let Some(path) = self.map_path()
        {
            // It is only litter if this fails.
            fs::remove_file(path).ok();
        }
    }
}
