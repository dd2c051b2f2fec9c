//! The file that a command writes.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::process;

use anyhow::{Context, Result, ensure};
use palpatine_objects::privileges::INVOKER;

/// Stacks and kernel symbols are not for everyone on the machine.
const MODE: u32 = 0o600;
/// How many staging names may turn out to be taken. A killed process with this pid leaves one, and
/// so does a process in another PID namespace or on another host.
const MAX_TAKEN_NAMES: u32 = 100;

/// An output file that is known to be writable.
///
/// Until [`Output::keep`] it has a staging name, and dropping it deletes it. So a command that
/// fails to start costs no earlier recording. A pipe or a device is written directly.
pub struct Output {
    file: File,
    path: PathBuf,
    /// Where the file is until it is kept.
    staged: Option<PathBuf>,
}

impl Output {
    /// Opens the file that is to become `path`. Under `sudo`, it belongs to the user who ran that.
    pub fn create(path: &Path) -> Result<Self> {
        let advice = || format!("can't write {}; choose another file with -o", path.display());
        if let Ok(existing) = fs::metadata(path)
            && !existing.is_file()
        {
            ensure!(!existing.is_dir(), "{}: it is a folder", advice());
            let file = File::options().write(true).open(path).with_context(advice)?;
            return Ok(Self { file, path: path.to_owned(), staged: None });
        }
        let ends_in_slash = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        ensure!(!ends_in_slash, "{}: it names a folder", advice());
        Self::stage(path).with_context(advice)
    }

    /// Makes a new file beside `path`, since a rename can't leave the file system.
    fn stage(path: &Path) -> io::Result<Self> {
        let mut attempt = 0;
        let (file, staged) = loop {
            let staged = with_suffix(path, &format!(".{}-{attempt}", process::id()));
            match File::options().write(true).create_new(true).mode(MODE).open(&staged) {
                Ok(file) => break (file, staged),
                Err(error)
                    if error.kind() == io::ErrorKind::AlreadyExists
                        && attempt < MAX_TAKEN_NAMES =>
                {
                    attempt += 1
                }
                Err(error) => return Err(error),
            }
        };
        if let Some(invoker) = &*INVOKER {
            // A file system that refuses this leaves the file to root.
            nix::unistd::fchown(&file, Some(invoker.user), Some(invoker.group)).ok();
        }
        Ok(Self { file, path: path.to_owned(), staged: Some(staged) })
    }

    /// Gives the file its name, and moves an earlier one to `.old`. If that fails, the file stays
    /// under its staging name, which [`Output::path`] then gives.
    pub fn keep(&mut self) -> Result<()> {
        let Some(staged) = self.staged.take() else { return Ok(()) };
        let renamed = match fs::rename(&self.path, with_suffix(&self.path, ".old")) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => fs::rename(&staged, &self.path),
        };
        let Err(error) = renamed else { return Ok(()) };
        let message = format!(
            "can't replace {}, so the recording goes to {}",
            self.path.display(),
            staged.display()
        );
        self.path = staged;
        Err(error).context(message)
    }

    /// The name that the file has once it is kept.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it is a file, and not a pipe or a device.
    pub fn is_regular(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.is_file())
    }

    /// The file's size in bytes, or 0 if that is unknown.
    pub fn length(&self) -> u64 {
        self.file.metadata().map_or(0, |metadata| metadata.len())
    }

    /// Swaps in a file that holds the first `kept_bytes` of this one and then `parts`. A reader
    /// sees one or the other, whole. Further writes go to the new file.
    pub fn replace(&mut self, kept_bytes: u64, parts: &[&[u8]]) -> io::Result<()> {
        // The open file is write-only, so it has to be opened again by its name.
        let reader = File::open(&self.path)?;
        let old = self.file.metadata()?;
        let named = reader.metadata()?;
        if named.dev() != old.dev() || named.ino() != old.ino() {
            return Err(io::Error::other("another file has taken its name"));
        }
        let mut new = Self::stage(&self.path)?;
        new.file.set_permissions(old.permissions())?;
        // Only root may give a file away, and without root it has the right owner already.
        fchown(&new.file, Some(old.uid()), Some(old.gid())).ok();
        io::copy(&mut reader.take(kept_bytes), &mut new.file)?;
        for part in parts {
            new.file.write_all(part)?;
        }
        new.file.sync_data()?;
        if let Some(staged) = &new.staged {
            fs::rename(staged, &self.path)?;
        }
        new.staged = None;
        *self = new;
        Ok(())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if let Some(staged) = &self.staged {
            // Nothing more can be done about a file that won't go.
            fs::remove_file(staged).ok();
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
