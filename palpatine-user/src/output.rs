//! The file that a command writes.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use palpatine_objects::privileges::INVOKER;

/// An output file that is known to be writable. Until [`Output::keep`], dropping it puts back
/// what was there before, so a command that fails to start costs no earlier recording.
pub struct Output {
    file: File,
    path: PathBuf,
    /// Where the file is until it is kept.
    staged: Option<PathBuf>,
}

impl Output {
    pub fn create(path: &Path) -> Result<Self> {
        let advice = || format!("can't write {}; choose another file with -o", path.display());
        let existing = fs::metadata(path).ok();
        ensure!(!existing.as_ref().is_some_and(|old| old.is_dir()), "{}: it is a folder", advice());
        let mut options = OpenOptions::new();
        // Stacks and kernel symbols are not for everyone on the machine.
        options.write(true).mode(0o600);
        if existing.is_some_and(|old| !old.is_file()) {
            let file = options.open(path).with_context(advice)?;
            return Ok(Self { file, path: path.to_owned(), staged: None });
        }
        ensure!(
            !path.as_os_str().as_encoded_bytes().ends_with(b"/"),
            "{}: it names a folder",
            advice()
        );
        let mut attempt = 0;
        loop {
            let staged = with_suffix(path, &format!(".{}-{attempt}", std::process::id()));
            match options.create_new(true).open(&staged) {
                Ok(file) => {
                    // A file system that refuses this leaves it root's.
                    INVOKER.iter().for_each(|invoker| {
                        _ = nix::unistd::fchown(&file, Some(invoker.user), Some(invoker.group))
                    });
                    return Ok(Self { file, path: path.to_owned(), staged: Some(staged) });
                }
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists && attempt < 100 => {
                    attempt += 1
                }
                Err(error) => return Err(error).with_context(advice),
            }
        }
    }

    /// Gives the file its name, and moves an earlier one to `.old`.
    pub fn keep(&mut self) -> Result<()> {
        let Some(staged) = self.staged.take() else { return Ok(()) };
        let old = with_suffix(&self.path, ".old");
        let moved = match fs::rename(&self.path, &old) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => fs::rename(&staged, &self.path),
        };
        if let Err(error) = moved {
            let wanted = std::mem::replace(&mut self.path, staged);
            let (wanted, used) = (wanted.display(), self.path.display());
            return Err(error)
                .context(format!("can't replace {wanted}, so the recording goes to {used}"));
        }
        Ok(())
    }

    /// Whether it is a file, and not a pipe or a device.
    pub fn is_regular(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.is_file())
    }

    pub fn length(&self) -> u64 {
        self.file.metadata().map_or(0, |metadata| metadata.len())
    }

    /// Swaps in a file that holds the first `kept` bytes and then `parts`. A reader sees one or the
    /// other, whole.
    pub fn replace(&mut self, kept: u64, parts: &[&[u8]]) -> io::Result<()> {
        let (old, own) = (File::open(&self.path)?, self.file.metadata()?);
        if old.metadata().map(|found| (found.dev(), found.ino()))? != (own.dev(), own.ino()) {
            return Err(io::Error::other("another file has taken its name"));
        }
        let mut new = Self::create(&self.path)
            .map_err(|error| io::Error::other(error.root_cause().to_string()))?;
        new.file.set_permissions(own.permissions())?;
        std::os::unix::fs::fchown(&new.file, Some(own.uid()), Some(own.gid())).ok();
        io::copy(&mut old.take(kept), &mut new.file)?;
        parts.iter().try_for_each(|part| new.file.write_all(part))?;
        new.file.sync_data()?;
        new.staged.iter().try_for_each(|staged| fs::rename(staged, &self.path))?;
        new.staged = None;
        *self = new;
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if let Some(staged) = &self.staged {
            // Nothing more can be done about a file that won't go.
            let _ = fs::remove_file(staged);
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
