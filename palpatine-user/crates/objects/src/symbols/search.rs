//! Opens the files that a binary's debug information names or suggests.

use std::cell::OnceCell;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::unistd::geteuid;

use super::request::OpenBinary;
use crate::elf::Elf;
use crate::paths::{self, Symlinks};
use crate::privileges::Access;

/// Where a distribution's packages put debug files.
pub const PACKAGE_FOLDER: &str = "/usr/lib/debug";
/// Where packages and `make install` put debug files.
pub const SYSTEM_FOLDERS: [&str; 2] = [PACKAGE_FOLDER, "/usr/local/lib/debug"];

/// Where the files of one binary are looked for.
pub struct Search {
    /// The binary's path, as its process saw it.
    pub binary: PathBuf,
    /// The user that the binary belongs to.
    owner: u32,
    /// The process's root folder, if that differs from palpatine's.
    root: Option<Arc<File>>,
    /// The folders that the user has named.
    folders: Vec<PathBuf>,
    files_in_folders: OnceCell<Vec<PathBuf>>,
}

impl Search {
    pub fn new(binary: &OpenBinary, folders: &[PathBuf]) -> Self {
        Self {
            binary: binary.path.clone(),
            owner: binary.elf.owner,
            root: binary.root.clone(),
            folders: folders.to_vec(),
            files_in_folders: OnceCell::new(),
        }
    }

    /// The binary's folder.
    pub fn folder(&self) -> &Path {
        self.binary.parent().unwrap_or(Path::new("/"))
    }

    /// The ELF files at `paths` in the process's root folder, then in palpatine's, and last those
    /// with one of their names in the user's folders. The caller has to prove that one is right.
    pub fn files<'a>(&'a self, paths: &'a [PathBuf]) -> impl Iterator<Item = Elf> + 'a {
        let own_root = paths::locate(Path::new("/")).ok().map(Arc::new);
        let in_roots = self.root.clone().into_iter().chain(own_root).flat_map(move |root| {
            paths.iter().filter_map(move |path| Elf::parse(self.open(&root, path)?))
        });
        let has_name =
            |file: &&PathBuf| paths.iter().any(|path| path.file_name() == file.file_name());
        let in_folders = self.files_in_folders.get_or_init(|| files_below(&self.folders));
        in_roots.chain(in_folders.iter().filter(has_name).filter_map(|path| Elf::open(path)))
    }

    /// Opens `path` in `root` if the binary's owner could read it. Whoever controls the binary or its
    /// folder could otherwise point palpatine at a file that they have no right to.
    fn open(&self, root: &File, path: &Path) -> Option<File> {
        let locate = |path, symlinks| paths::locate_in_root(root, path, symlinks).ok();
        if self.owner == geteuid().as_raw() {
            return paths::open_located(&locate(path, Symlinks::Follow)?).ok();
        }
        // Packages link the names by build id to their files. Elsewhere a link could be anyone's.
        let is_packaged = SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
            && !path.iter().any(|part| part == "..");
        let located = if is_packaged {
            locate(path, Symlinks::Follow)?
        } else {
            let folder = locate(path.parent()?, Symlinks::Follow)?;
            self.may_reach(&folder, root).filter(|may| *may)?;
            paths::locate_in_root(&folder, Path::new(path.file_name()?), Symlinks::Refuse).ok()?
        };
        let may_read = Access::Read.is_open_to(self.owner, &located.metadata().ok()?);
        paths::open_located(&located).ok().filter(|_| may_read)
    }

    /// Whether the owner may pass through `folder`, and through each above it up to `root`.
    fn may_reach(&self, folder: &File, root: &File) -> Option<bool> {
        let identity = |file: &File| file.metadata().ok().map(|found| (found.dev(), found.ino()));
        let mut folder = folder.try_clone().ok()?;
        loop {
            if !Access::Search.is_open_to(self.owner, &folder.metadata().ok()?) {
                return Some(false);
            }
            let above = paths::locate(&paths::fd_path(&folder).join("..")).ok()?;
            if [root, &above].iter().any(|end| identity(end) == identity(&folder)) {
                return Some(true);
            }
            folder = above;
        }
    }
}

/// All that isn't a folder in `folders` and below them.
pub fn files_below(folders: &[PathBuf]) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let mut pending = folders.to_vec();
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if is_folder { &mut pending } else { &mut files }.push(entry.path());
        }
    }
    files
}

/// `path` with `ending` after its whole name.
pub fn with_ending(path: &Path, ending: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(ending);
    name.into()
}

/// `path` below each of the system's folders for debug files. It may have been packaged with or
/// without `/usr` before it, whichever way the process reached it.
pub fn in_system_folders(path: &Path) -> Vec<PathBuf> {
    let relative = path.strip_prefix("/").unwrap_or(path);
    let merged = relative.strip_prefix("usr").map_or(Path::new("usr").join(relative), Into::into);
    let below = |folder| [relative, &merged].map(|path| Path::new(folder).join(path));
    SYSTEM_FOLDERS.into_iter().flat_map(below).collect()
}
