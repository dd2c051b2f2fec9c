//! Opening files under names that another user controls.
//!
//! Such a name may lead to a FIFO, whose opening blocks, or to a device, whose opening has effects.
//! So a file is first only located, with `O_PATH`, and opened for reading once it is known to be a
//! regular one. Going through the descriptor leaves no moment in which the name could be swapped.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

/// What [`locate_in_root`] does at a symbolic link.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Symlinks {
    /// It follows the link, but never out of the root. Without `openat2` it refuses all the same.
    Follow,
    /// It fails.
    Refuse,
}

/// A path that opens this very file, even after it was deleted. It is valid while `file` is open.
pub fn fd_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// An `O_PATH` descriptor, which pins a file or folder without opening it. It follows symbolic
/// links.
pub fn locate(path: &Path) -> io::Result<File> {
    locate_with_flags(path, 0)
}

/// An `O_PATH` descriptor for `path` itself, even if its last part is a symbolic link.
pub(crate) fn locate_no_follow(path: &Path) -> io::Result<File> {
    locate_with_flags(path, libc::O_NOFOLLOW)
}

fn locate_with_flags(path: &Path, flags: i32) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_PATH | flags).open(path)
}

/// An `O_PATH` descriptor for `path` as a process with this `root` folder sees it.
pub fn locate_in_root(root: &File, path: &Path, symlinks: Symlinks) -> io::Result<File> {
    let links = match symlinks {
        // Magic links, such as those in `/proc`, can lead anywhere.
        Symlinks::Follow => ResolveFlag::RESOLVE_NO_MAGICLINKS,
        Symlinks::Refuse => ResolveFlag::RESOLVE_NO_SYMLINKS,
    };
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_IN_ROOT | links);
    match openat2(root, path, how) {
        // Before Linux 5.6, or under a seccomp filter that doesn't know the call.
        Err(Errno::ENOSYS | Errno::EPERM) => walk_without_symlinks(root, path),
        located => Ok(located?.into()),
    }
}

/// Goes down from `root` one name at a time. It skips `..` and fails at a link, so it can't get
/// out.
fn walk_without_symlinks(root: &File, path: &Path) -> io::Result<File> {
    let mut current = root.try_clone()?;
    for component in path.components() {
        let Component::Normal(name) = component else { continue };
        current = locate_no_follow(&fd_path(&current).join(name))?;
        if current.metadata()?.is_symlink() {
            return Err(Errno::ELOOP.into());
        }
    }
    Ok(current)
}

/// Opens what an `O_PATH` descriptor stands for, if that is a regular file.
pub fn open_located(located: &File) -> io::Result<File> {
    if !located.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    File::open(fd_path(located))
}

/// Opens `path` for reading, if it leads to a regular file.
pub fn open_regular(path: &Path) -> io::Result<File> {
    open_located(&locate(path)?)
}

/// The path that a profile has as text. Bytes that weren't UTF-8 are lost there, so a part with a
/// replacement character stands for the entry of its folder that reads the same.
pub fn restore(text: &str) -> PathBuf {
    let mut path = PathBuf::new();
    for part in Path::new(text) {
        let part_text = part.to_string_lossy();
        let original = || {
            let entries = Path::new(".").join(&path).read_dir().ok()?.flatten();
            entries.map(|entry| entry.file_name()).find(|name| name.to_string_lossy() == part_text)
        };
        let original = part_text.contains(char::REPLACEMENT_CHARACTER).then(original).flatten();
        path.push(original.as_deref().unwrap_or(part));
    }
    path
}

/// An empty file without a path. rustix makes the raw call, which glibc wraps only from 2.27 on.
pub fn file_in_memory() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("palpatine", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_name_leads_out_of_a_root() {
        let folder = tempfile::tempdir().unwrap();
        let inside = folder.path().join("root");
        fs::create_dir(&inside).unwrap();
        fs::write(inside.join("file"), "").unwrap();
        fs::write(folder.path().join("outside"), "").unwrap();
        symlink(folder.path().join("outside"), inside.join("link")).unwrap();
        let root = locate(&inside).unwrap();
        for (name, is_reachable) in [("/file", true), ("../outside", false), ("link", false)] {
            let name = Path::new(name);
            assert_eq!(locate_in_root(&root, name, Symlinks::Follow).is_ok(), is_reachable);
            assert_eq!(walk_without_symlinks(&root, name).is_ok(), is_reachable);
        }
    }

    #[test]
    fn a_fifo_is_refused_without_waiting_for_a_writer() {
        let folder = tempfile::tempdir().unwrap();
        let fifo = folder.path().join("fifo");
        nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
        assert!(open_regular(&fifo).is_err());
    }
}
