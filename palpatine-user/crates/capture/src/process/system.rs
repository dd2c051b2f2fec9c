//! What the collector asks the machine about a process, besides what the kernel delivers.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use palpatine_objects::symbols::JitFiles;

use super::generated;
use super::locate::{self, Roots};
use crate::host::labels::Identity;
use crate::host::procfs::{self, Region, Task};

/// The file behind a mapping.
#[derive(Default)]
pub struct Located {
    /// `None` if it can't be opened.
    pub file: Option<File>,
    /// The process's root folder, if that isn't the collector's.
    pub root: Option<Arc<File>>,
}

/// `/proc` and the file system. A replay has its own, since its processes are long gone.
///
/// A process may end at any moment, so every answer may be empty.
pub trait System {
    /// A process's threads, dead ones too.
    fn threads(&self, pid: u32) -> Vec<Task>;

    /// A process's executable mappings, by address.
    fn regions(&self, pid: u32) -> Option<Vec<Region>>;

    /// A process's mappings that can hold its data.
    fn data_regions(&self, _pid: u32) -> Option<Vec<Region>> {
        None
    }

    /// A file in which a process's addresses are offsets.
    fn open_memory(&self, _pid: u32) -> io::Result<File> {
        Err(io::ErrorKind::NotFound.into())
    }

    /// Some bytes of a process's memory.
    fn memory(&self, pid: u32, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.open_memory(pid).ok()?.read_exact_at(&mut bytes, address).ok()?;
        Some(bytes)
    }

    /// Opens the very file that a process has mapped. `path` is the region's without ` (deleted)`.
    fn open(&mut self, pid: u32, region: &Region, path: &Path) -> Located;

    /// Brings a process's job up to date, and `with_cgroups` its container and unit too.
    fn read_identity(&self, pid: u32, identity: &mut Identity, with_cgroups: bool);

    /// Where a process lists the code that it generates.
    fn jit_files(&self, pid: u32, delete_map_at_exit: bool) -> Option<JitFiles>;
}

/// The machine that palpatine runs on.
#[derive(Default)]
pub struct LiveSystem {
    roots: Roots,
}

impl System for LiveSystem {
    fn threads(&self, pid: u32) -> Vec<Task> {
        procfs::threads(pid)
    }

    fn regions(&self, pid: u32) -> Option<Vec<Region>> {
        procfs::regions(&procfs::live_folder(pid)?).ok()
    }

    fn data_regions(&self, pid: u32) -> Option<Vec<Region>> {
        procfs::data_regions(&procfs::live_folder(pid)?).ok()
    }

    fn open_memory(&self, pid: u32) -> io::Result<File> {
        File::open(procfs::live_folder(pid).ok_or(io::ErrorKind::NotFound)?.join("mem"))
    }

    fn open(&mut self, pid: u32, region: &Region, path: &Path) -> Located {
        let folder = procfs::live_folder(pid);
        Located {
            file: locate::mapped_file(folder.as_deref(), region, path),
            root: folder.and_then(|folder| self.roots.of(&folder)),
        }
    }

    fn read_identity(&self, pid: u32, identity: &mut Identity, with_cgroups: bool) {
        identity.read(pid, with_cgroups);
    }

    fn jit_files(&self, pid: u32, delete_map_at_exit: bool) -> Option<JitFiles> {
        generated::jit_files(pid, delete_map_at_exit)
    }
}
