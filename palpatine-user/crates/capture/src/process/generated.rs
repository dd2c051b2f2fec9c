//! Finds where a process lists the code that it generates, while the process is still there.

use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use palpatine_objects::paths::{self, Symlinks};
use palpatine_objects::symbols::JitFiles;

use crate::host::procfs;

/// A process's lists of generated code.
///
/// The `Arc` is shared with the symbolizer's thread. The `Rc` counts only the collector's own users,
/// which tells when the symbolizer can be told to close the lists.
pub type GeneratedCode = Rc<Arc<JitFiles>>;

/// `None` if the process has gone.
pub fn jit_files(pid: u32, delete_map_at_exit: bool) -> Option<JitFiles> {
    let folder = procfs::live_folder(pid)?;
    // The last entry is the pid in the innermost namespace, or the uid for file access.
    let last_entry = |name| procfs::status(&folder, name)?.split_whitespace().last()?.parse().ok();
    // File times come from a coarser clock.
    let started = SystemTime::now() - procfs::age(&folder)? - Duration::from_secs(1);
    let tmp_folder = paths::locate(&folder.join("root"))
        .and_then(|root| paths::locate_in_root(&root, "tmp".as_ref(), Symlinks::Follow))
        .ok();
    Some(JitFiles {
        tmp_folder,
        pid: last_entry("NStgid")?,
        uid: last_entry("Uid")?,
        started,
        dump: OnceLock::new(),
        delete_map_at_exit,
        proc_folder: folder,
    })
}
