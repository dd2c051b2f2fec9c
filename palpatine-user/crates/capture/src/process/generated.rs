//! Finds where a process lists the code that it generates, while the process is still there.

use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use palpatine_objects::elf::Variables;
use palpatine_objects::paths::{self, Symlinks};
use palpatine_objects::symbols::{JIT_DESCRIPTOR, JitFiles, Registrations};

use super::files::{Mapping, load_bias};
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
        registered: Default::default(),
        reused: Default::default(),
        delete_map_at_exit,
        proc_folder: folder,
    })
}

/// The list of generated objects that a newly mapped file keeps, if that file is Numba's LLVM.
pub fn registrations_of(mapping: &Mapping) -> Option<Registrations> {
    let file = mapping.file.as_ref().filter(|file| file.path.ends_with("libllvmlite.so"))?;
    let descriptor = Variables::of(file.elf()?).address_of(JIT_DESCRIPTOR)?;
    Some(Registrations::new(descriptor.wrapping_add(load_bias(mapping)?)))
}
