//! What a process has resident, and what it has read and written.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use procfs::FromRead;
use procfs::process::Io;

use super::tasks;

/// A process's resident memory, in bytes.
#[derive(Clone, Copy)]
pub struct Resident {
    pub bytes: u64,
    /// The most since its `exec`.
    pub peak: u64,
}

/// `None` for a kernel thread, and for a process that is ending.
pub fn resident(pid: u32) -> Option<Resident> {
    let in_folder = |folder: &Path| {
        let bytes = fs::read(folder.join("status")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let field = |name: &str| {
            let (_, rest) = text.split_once(name)?;
            Some(1024 * rest.split_whitespace().next()?.parse::<u64>().ok()?)
        };
        Some(Resident { bytes: field("\nVmRSS:")?, peak: field("\nVmHWM:")? })
    };
    // A main thread that has ended before the others shows no memory.
    in_folder(&tasks::folder(pid)?).or_else(|| in_folder(&tasks::live_folder(pid)?))
}

/// A process's open `/proc/PID/io`.
pub struct TransferFile(File);

impl TransferFile {
    pub fn open(pid: u32) -> Option<Self> {
        File::open(tasks::folder(pid)?.join("io")).ok().map(Self)
    }

    /// The bytes that it has read and written, with the children that it has waited for.
    pub fn read(&self) -> Option<[u64; 2]> {
        let mut text = [0; 512];
        let length = self.0.read_at(&mut text, 0).ok()?;
        let Io { rchar, wchar, .. } = Io::from_read(&text[..length]).ok()?;
        Some([rchar, wchar])
    }
}
