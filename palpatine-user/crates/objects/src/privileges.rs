//! Whose rights palpatine uses, and for what.
//!
//! Root can read any file, and any user's program can name one: as its debug file, or as a source
//! file in its DWARF. These checks keep root's rights from being lent to that user.

use std::env;
use std::ffi::CString;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::LazyLock;

use nix::unistd::{Gid, Uid, User, geteuid, getgrouplist};

use crate::paths::fd_path;

/// The user who ran `sudo`. Commands run as that user, and new files belong to them.
pub struct Invoker {
    /// From `SUDO_UID`. It is never root.
    pub user: Uid,
    /// From `SUDO_GID`.
    pub group: Gid,
    /// `None` for an id without an entry in the user database.
    pub entry: Option<User>,
}

/// `None` unless palpatine is root, and another user made it so with `sudo`.
pub static INVOKER: LazyLock<Option<Invoker>> = LazyLock::new(Invoker::from_environment);

impl Invoker {
    /// Reads what `sudo` sets. Anyone can set those variables, so they count only if palpatine is
    /// root.
    fn from_environment() -> Option<Self> {
        let id = |name| env::var(name).ok()?.parse().ok();
        let user = Uid::from_raw(id("SUDO_UID")?);
        if !geteuid().is_root() || user.is_root() {
            return None;
        }
        let group = Gid::from_raw(id("SUDO_GID")?);
        Some(Self { user, group, entry: User::from_uid(user).ok().flatten() })
    }

    /// All groups of the user, or only the primary one if the user database doesn't tell.
    pub fn groups(&self) -> Vec<Gid> {
        self.listed_groups().unwrap_or_else(|| vec![self.group])
    }

    fn listed_groups(&self) -> Option<Vec<Gid>> {
        let name = CString::new(self.entry.as_ref()?.name.as_str()).ok()?;
        getgrouplist(&name, self.group).ok()
    }
}

/// Something that a user may be allowed to do with a file or folder.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    Read,
    /// To pass through a folder.
    Search,
}

impl Access {
    /// Whether the file's mode grants it to all users.
    pub(crate) fn is_public(self, file: &Metadata) -> bool {
        let bit = match self {
            Self::Read => libc::S_IROTH,
            Self::Search => libc::S_IXOTH,
        };
        file.mode() & bit != 0
    }

    /// Whether the user `uid` owns the file or everyone has this access. Groups don't count.
    pub(crate) fn is_open_to(self, uid: u32, file: &Metadata) -> bool {
        file.uid() == uid || self.is_public(file)
    }
}

/// Whether a file that a profile names may be shown.
///
/// Under `sudo`, the invoker has to be able to reach and read it. Root by itself shows only what
/// everyone may read. Any other user opened the file with their own rights.
pub fn may_show(file: &File) -> bool {
    let Ok(metadata) = file.metadata() else { return false };
    match &*INVOKER {
        Some(invoker) => {
            let uid = invoker.user.as_raw();
            Access::Read.is_open_to(uid, &metadata) && can_reach(uid, file)
        }
        None if geteuid().is_root() => Access::Read.is_public(&metadata),
        None => true,
    }
}

/// Whether the user `uid` may pass through each folder above an open file.
fn can_reach(uid: u32, file: &File) -> bool {
    let Ok(path) = fd_path(file).read_link() else { return false };
    let can_search = |folder: &Path| {
        folder.metadata().is_ok_and(|metadata| Access::Search.is_open_to(uid, &metadata))
    };
    path.ancestors().skip(1).all(can_search)
}
