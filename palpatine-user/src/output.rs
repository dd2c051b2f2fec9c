//! The file that a command writes.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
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
/// fails to start costs no earlier recording. A pipe, a device or a name such as `/dev/stdout` is
/// written directly.
pub struct Output {
    file: File,
    path: PathBuf,
    /// Where the file is until it is kept.
    staged: Option<PathBuf>,
    /// Whether the file was made here, and isn't something that is written directly.
    is_replaceable: bool,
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
            return Ok(Self { file, path: path.to_owned(), staged: None, is_replaceable: false });
        }
        // `/dev/stdout` leads to a regular file after a shell's `>`. Staging would replace the link itself.
        let stdout = io::stdout();
        let stderr = io::stderr();
        if (path.starts_with("/dev") || path.starts_with("/proc"))
            && let Some(file) = linked_stream(path, &[stdout.as_fd(), stderr.as_fd()])
        {
            return Ok(Self { file, path: path.to_owned(), staged: None, is_replaceable: false });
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
        Ok(Self { file, path: path.to_owned(), staged: Some(staged), is_replaceable: true })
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

    /// Whether [`Output::replace`] may be called, which it may not on what is written directly.
    pub fn is_replaceable(&self) -> bool {
        self.is_replaceable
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
        if !is_same_file(&reader.metadata()?, &old) {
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

/// A new descriptor for that one of `streams` which `path` is a symbolic link to.
fn linked_stream(path: &Path, streams: &[BorrowedFd]) -> Option<File> {
    if !path.is_symlink() {
        return None;
    }
    let target = fs::metadata(path).ok()?;
    let copies = streams.iter().filter_map(|stream| stream.try_clone_to_owned().ok());
    copies.map(File::from).find(|copy| copy.metadata().is_ok_and(|own| is_same_file(&own, &target)))
}

fn is_same_file(a: &Metadata, b: &Metadata) -> bool {
    a.dev() == b.dev() && a.ino() == b.ino()
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn only_a_link_to_a_stream_is_written_through_that_stream() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        let stream = File::create(path("redirected")).unwrap();
        File::create(path("other")).unwrap();
        symlink("redirected", path("stdout")).unwrap();
        symlink("other", path("link")).unwrap();
        let streams = [stream.as_fd()];

        linked_stream(&path("stdout"), &streams).unwrap().write_all(b"text").unwrap();
        assert_eq!(fs::read(path("redirected")).unwrap(), b"text");
        assert!(linked_stream(&path("link"), &streams).is_none());
        assert!(linked_stream(&path("redirected"), &streams).is_none());
    }
}
