//! The file that marks a folder as a store. It holds the store's id, and the agent locks it.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::attempts;

/// Files are written under a name that starts with this, and then renamed.
pub const STAGED_PREFIX: &str = ".staged-";
const MARKER: &str = "palpatine-store";
/// A store holds the stacks of every user's processes, so only its owner may enter it.
const FOLDER_MODE: u32 = 0o700;
const MARKER_MODE: u32 = 0o600;

/// Whether an agent has made this folder its store.
pub fn is_store(folder: &Path) -> bool {
    folder.join(MARKER).exists()
}

/// The exclusive right to write a store. Dropping it lets the next agent in.
pub struct Lock {
    marker: File,
    /// The id that the marker holds.
    pub store_id: u64,
}

impl Lock {
    /// Locks a store. An empty or missing folder becomes a store with the id `new_id`.
    pub fn acquire(folder: &Path, new_id: u64) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(folder)?;
        ensure!(
            is_store(folder) || is_empty(folder)?,
            "it holds other files; choose an empty folder"
        );
        let mut writable = open_marker(folder, File::options().append(true).create(true))?;
        // A file that stayed open for writing would keep the file system from becoming read-only.
        let mut marker = open_marker(folder, File::options().read(true))?;
        match marker.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another agent is writing to it; stop that one, or choose another folder")
            }
            other => other?,
        }
        fs::set_permissions(folder, Permissions::from_mode(FOLDER_MODE))?;

        let mut text = String::new();
        marker.read_to_string(&mut text)?;
        if text.is_empty() {
            writeln!(writable, "{new_id:016x}")?;
            writable.sync_all()?;
            return Ok(Self { marker, store_id: new_id });
        }
        let store_id = u64::from_str_radix(text.trim(), 16)
            .with_context(|| format!("its file {MARKER} is damaged; empty that file"))?;
        Ok(Self { marker, store_id })
    }

    /// Whether someone has deleted the marker, which then keeps no other agent out.
    pub fn is_deleted(&self) -> io::Result<bool> {
        Ok(self.marker.metadata()?.nlink() == 0)
    }
}

/// The root of a new volume counts as empty, although it has a `lost+found`. So does a store whose
/// hidden files `rm *` has left.
fn is_empty(folder: &Path) -> io::Result<bool> {
    let is_left_over = |name: &str| {
        name == "lost+found" || name == attempts::FILE || name.starts_with(STAGED_PREFIX)
    };
    Ok(fs::read_dir(folder)?
        .flatten()
        .all(|file| is_left_over(&file.file_name().to_string_lossy())))
}

/// The agent is privileged, so it must not follow a link that someone has put in the marker's
/// place.
fn open_marker(folder: &Path, options: &mut OpenOptions) -> io::Result<File> {
    options.mode(MARKER_MODE).custom_flags(libc::O_NOFOLLOW).open(folder.join(MARKER))
}
