//! Whose rights palpatine uses, and for what.

use std::ffi::CString;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::LazyLock;

use nix::unistd::{Gid, Uid, User, geteuid, getgrouplist};

pub const READ: u32 = 0o004;
pub const PASS: u32 = 0o001;

/// The user who ran `sudo`.
pub struct Invoker {
    pub user: Uid,
    pub group: Gid,
    /// `None` for an id without an entry in the user database.
    pub entry: Option<User>,
}

pub static INVOKER: LazyLock<Option<Invoker>> = LazyLock::new(|| {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    let user = Some(Uid::from_raw(id("SUDO_UID")?))
        .filter(|user| geteuid().is_root() && !user.is_root())?;
    Some(Invoker {
        user,
        group: Gid::from_raw(id("SUDO_GID")?),
        entry: User::from_uid(user).ok().flatten(),
    })
});

impl Invoker {
    pub fn groups(&self) -> Vec<Gid> {
        let listed = || {
            getgrouplist(&CString::new(self.entry.as_ref()?.name.as_str()).ok()?, self.group).ok()
        };
        listed().unwrap_or(vec![self.group])
    }
}

/// Whether `user` owns a file or folder, or everyone has the right `bit` to it.
pub fn is_open_to(user: u32, file: &Metadata, bit: u32) -> bool {
    file.uid() == user || file.mode() & bit != 0
}

/// Whether a file that a source names may be shown. Any user's program can name any file, and root
/// could read it.
pub fn may_show(file: &File) -> bool {
    let Ok(found) = file.metadata() else { return false };
    let Some(invoker) = &*INVOKER else { return !geteuid().is_root() || found.mode() & READ != 0 };
    let user = invoker.user.as_raw();
    let is_passable =
        |folder: &Path| folder.metadata().is_ok_and(|found| is_open_to(user, &found, PASS));
    is_open_to(user, &found, READ)
        && crate::paths::handle(file)
            .read_link()
            .is_ok_and(|path| path.ancestors().skip(1).all(is_passable))
}
