//! Whose rights palpatine uses, and for what.

use std::ffi::CString;
use std::sync::LazyLock;

use nix::unistd::{Gid, Uid, User, geteuid, getgrouplist};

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

/// Whether a file that a source names may be shown. Any user's program can name any file, and root
/// could read it.
pub fn may_show(file: &std::fs::Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    !geteuid().is_root()
        || file.mode() & 0o004 != 0
        || INVOKER.as_ref().is_some_and(|invoker| invoker.user.as_raw() == file.uid())
}
