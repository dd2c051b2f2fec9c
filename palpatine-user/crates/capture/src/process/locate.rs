//! Opens the files that another process has mapped, whatever has become of their names.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Weak};

use nix::sys::statfs::{FUSE_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, fstatfs};
use palpatine_objects::paths::{self, Symlinks};
use rustc_hash::FxHashMap;

use crate::host::procfs::Region;

/// The ways to a mapped file, from the surest on.
#[derive(Clone, Copy, PartialEq)]
enum Route {
    /// `/proc/PID/map_files`, which needs privileges but also reaches deleted files.
    MapFiles,
    /// Its path, inside the process's root folder.
    ProcessRoot,
    /// `/proc/PID/exe`, which reaches a deleted program without privileges.
    Executable,
    /// Its path, inside our own root folder. It is all that is left once the process has gone.
    OwnRoot,
}

/// Opens the very file that is mapped, by whichever route is still open. `folder` is the process's
/// in `/proc`, if it is alive.
pub fn mapped_file(folder: Option<&Path>, region: &Region, path: &Path) -> Option<File> {
    let mut by_name_only = None;
    for route in [Route::MapFiles, Route::ProcessRoot, Route::Executable, Route::OwnRoot] {
        let Some(file) = open_by(route, folder, region, path) else { continue };
        if file.metadata().is_ok_and(|found| found.ino() == region.inode) {
            return Some(file);
        }
        let is_deleted = region.path != path;
        if route == Route::ProcessRoot && !is_deleted && is_on_stacked_file_system(&file) {
            by_name_only = Some(file);
        }
    }
    by_name_only
}

fn open_by(route: Route, folder: Option<&Path>, region: &Region, path: &Path) -> Option<File> {
    let in_proc = |name: &str| paths::locate(&folder?.join(name)).ok();
    // The kernel's path has no links in it. One that is there now has been put there since.
    let inside = |root: File| paths::locate_in_root(&root, path, Symlinks::Refuse).ok();
    let place = match route {
        Route::MapFiles => {
            in_proc(&format!("map_files/{:x}-{:x}", region.addresses.start, region.addresses.end))
        }
        Route::ProcessRoot => inside(in_proc("root")?),
        Route::Executable => in_proc("exe"),
        Route::OwnRoot => inside(paths::locate("/".as_ref()).ok()?),
    };
    paths::open_located(&place?).ok()
}

/// Such a file system may show another inode number than the kernel's record of a mapping did.
fn is_on_stacked_file_system(file: &File) -> bool {
    fstatfs(file)
        .is_ok_and(|fs| [OVERLAYFS_SUPER_MAGIC, FUSE_SUPER_MAGIC].contains(&fs.filesystem_type()))
}

/// A mount namespace, as `stat` tells one from another.
#[derive(PartialEq, Eq, Hash)]
struct Namespace {
    device: u64,
    inode: u64,
}

impl Namespace {
    fn of(folder: &Path) -> Option<Self> {
        let found = fs::metadata(folder.join("ns/mnt")).ok()?;
        Some(Self { device: found.dev(), inode: found.ino() })
    }
}

/// The root folders of containers. All files of one share a descriptor for it.
#[derive(Default)]
pub struct Roots(FxHashMap<Namespace, Weak<File>>);

impl Roots {
    /// The root of the process with this folder in `/proc`, unless it has our own mounts.
    pub fn of(&mut self, folder: &Path) -> Option<Arc<File>> {
        let namespace = Namespace::of(folder)?;
        if Namespace::of("/proc/self".as_ref()).as_ref() == Some(&namespace) {
            return None;
        }
        if let Some(root) = self.0.get(&namespace).and_then(Weak::upgrade) {
            return Some(root);
        }
        let root = Arc::new(paths::locate(&folder.join("root")).ok()?);
        self.0.retain(|_, root| root.strong_count() != 0);
        self.0.insert(namespace, Arc::downgrade(&root));
        Some(root)
    }
}
