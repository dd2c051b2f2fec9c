//! Opening files under names that another user controls.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

/// A path that opens this very file, even after it was deleted.
pub fn handle(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// A place in the file system, which isn't opened.
pub fn place(path: &Path, flags: i32) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_PATH | flags).open(path)
}

/// Opens a place if it is a regular file. A FIFO or a device is neither opened nor waited for.
pub fn open_place(place: &File) -> io::Result<File> {
    if !place.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    File::open(handle(place))
}

pub fn open_regular(path: &Path) -> io::Result<File> {
    open_place(&place(path, 0)?)
}

/// A place as a process with this `root` sees it. No symbolic link leads out of that, and without
/// `links` none is followed.
pub fn place_inside(root: &File, path: &Path, links: bool) -> io::Result<File> {
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(
        ResolveFlag::RESOLVE_IN_ROOT
            | if links {
                ResolveFlag::RESOLVE_NO_MAGICLINKS
            } else {
                ResolveFlag::RESOLVE_NO_SYMLINKS
            },
    );
    match openat2(root, path, how) {
        // Before Linux 5.6, or under a filter that doesn't know the call: follow no links at all.
        Err(Errno::ENOSYS | Errno::EPERM) => path
            .components()
            .filter(|part| matches!(part, std::path::Component::Normal(_)))
            .try_fold(root.try_clone()?, |folder, part| {
                let inner = place(&handle(&folder).join(part), libc::O_NOFOLLOW)?;
                if inner.metadata()?.is_symlink() { Err(Errno::ELOOP.into()) } else { Ok(inner) }
            }),
        other => Ok(other?.into()),
    }
}
