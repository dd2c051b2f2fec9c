//! Finds where a process lists the code that it generates, while the process is still there.

use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use palpatine_objects::paths;
use palpatine_objects::symbols::JitFiles;

use crate::host::procfs;

/// With this set, CPython 3.12 and later call each function through a trampoline, and list those.
pub const TRAMPOLINES: &str = "PYTHONPERFSUPPORT";

/// The images of a process share it. The symbolizer is done with it once they have all gone.
pub type Generator = Rc<Arc<JitFiles>>;

pub fn generator(pid: u32, is_ours: bool) -> Option<Generator> {
    let folder = procfs::live_folder(pid)?;
    let field = |name| procfs::status(&folder, name)?.split_whitespace().last()?.parse().ok();
    // File times come from a coarser clock.
    let started = SystemTime::now() - procfs::age(&folder)? - Duration::from_secs(1);
    let temporary = paths::place(&folder.join("root"), 0)
        .and_then(|root| paths::place_inside(&root, "tmp".as_ref(), true))
        .ok();
    Some(Rc::new(Arc::new(JitFiles {
        tmp_folder: temporary,
        pid: field("NStgid")?,
        uid: field("Uid")?,
        started,
        dump: OnceLock::new(),
        delete_map_at_exit: is_ours,
        proc_folder: folder,
    })))
}
