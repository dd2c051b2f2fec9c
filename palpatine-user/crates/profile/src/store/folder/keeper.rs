//! The one writer of a store.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail, ensure};

use super::{Entry, MARK, list, thinning};
use crate::Profile;
use crate::units::SECOND;

/// Files are written under a name that starts with this, and then renamed.
const STAGED: &str = ".staged-";

/// Times are in nanoseconds.
#[derive(Clone, Copy)]
pub struct Limits {
    pub age: u64,
    pub bytes: u64,
    pub thin_after: u64,
}

pub struct Keeper {
    folder: PathBuf,
    /// Random. With a window's number, it tells that window from all others in a fleet.
    pub id: u64,
    limits: Limits,
    state: Mutex<State>,
}

struct State {
    /// The locked mark.
    lock: File,
    entries: Vec<Entry>,
    /// The number of the newest window there has been.
    newest: u64,
}

/// Makes the folder a store if it is empty, and locks it. Returns its id, or gives it `id`.
fn claim(folder: &Path, id: u64) -> Result<(File, u64)> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mark = folder.join(MARK);
    let is_foreign = |file: fs::DirEntry| file.file_name() != "lost+found";
    ensure!(
        mark.exists() || !fs::read_dir(folder)?.flatten().any(is_foreign),
        "it holds other files; choose an empty folder"
    );
    let open = |options: &mut fs::OpenOptions| {
        options.mode(0o600).custom_flags(libc::O_NOFOLLOW).open(&mark)
    };
    let mut writable = open(File::options().append(true).create(true))?;
    // A file that stayed open for writing would keep the file system from becoming read-only.
    let mut lock = open(File::options().read(true))?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("another agent is writing to it; stop that one, or choose another folder")
        }
        other => other?,
    }
    fs::set_permissions(folder, Permissions::from_mode(0o700))?;
    let mut text = String::new();
    lock.read_to_string(&mut text)?;
    if text.is_empty() {
        writeln!(writable, "{id:016x}").and_then(|()| writable.sync_all())?;
        return Ok((lock, id));
    }
    let id = u64::from_str_radix(text.trim(), 16)
        .with_context(|| format!("its file {MARK} is damaged; empty that file"))?;
    Ok((lock, id))
}

impl Keeper {
    pub fn open(folder: &Path, limits: Limits) -> Result<Self> {
        let open = || {
            let (lock, id) = claim(folder, crate::random_id())?;
            let (entries, replaced) = list(folder)?;
            // What `kill -9` left half done.
            let staged = fs::read_dir(folder)?
                .flatten()
                .filter(|file| file.file_name().as_encoded_bytes().starts_with(STAGED.as_bytes()));
            staged
                .map(|file| file.path())
                .chain(replaced.iter().map(|entry| folder.join(entry.name())))
                .try_for_each(fs::remove_file)?;
            let newest = entries.last().map_or(0, |entry| entry.last);
            anyhow::Ok(Self {
                folder: folder.into(),
                id,
                limits,
                state: Mutex::new(State { lock, entries, newest }),
            })
        };
        open().with_context(|| format!("can't use {} as the store (--store)", folder.display()))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn entries(&self) -> Vec<Entry> {
        self.state().entries.clone()
    }

    /// `None` if the file has gone meanwhile.
    pub fn load(&self, entry: &Entry) -> Result<Option<Profile>> {
        match entry.load(&self.folder) {
            Err(_) if !self.folder.join(entry.name()).exists() => Ok(None),
            other => other.map(Some),
        }
    }

    /// The number of the last window that a sink has, or 0.
    pub fn position(&self, sink: &str) -> u64 {
        let text = fs::read_to_string(self.folder.join(sink)).unwrap_or_default();
        let (position, mut state) = (text.trim().parse().unwrap_or(0), self.state());
        state.newest = state.newest.max(position);
        position
    }

    pub fn set_position(&self, sink: &str, window: u64) -> io::Result<()> {
        self.write(sink, format!("{window}\n").as_bytes())
    }

    /// The file appears whole or not at all, after a power cut too.
    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let mut staged = tempfile::Builder::new().prefix(STAGED).tempfile_in(&self.folder)?;
        staged.as_file_mut().write_all(bytes)?;
        staged.as_file().sync_data()?;
        staged.persist(self.folder.join(name))?;
        File::open(&self.folder)?.sync_all()
    }

    fn save(&self, entry: Entry, profile: &Profile) -> io::Result<Entry> {
        let mut bytes = Vec::new();
        crate::store::write_whole(&mut bytes, profile)?;
        self.write(&entry.name(), &bytes)?;
        Ok(Entry { bytes: bytes.len() as u64, ..entry })
    }

    pub fn add(&self, window: &Profile) -> Result<()> {
        self.restore()?;
        let start = window.meta.start_unix_ns / SECOND;
        let end = (window.meta.start_unix_ns + window.span.end).div_ceil(SECOND);
        let number = {
            let mut state = self.state();
            state.newest = start.max(state.newest + 1);
            state.newest
        };
        let entry = self
            .save(Entry { first: number, last: number, start, end, level: 0, bytes: 0 }, window)?;
        self.state().entries.push(entry);
        Ok(())
    }

    /// Makes the store again if someone has deleted it.
    fn restore(&self) -> Result<()> {
        let mut state = self.state();
        if state.lock.metadata()?.nlink() == 0 {
            state.lock = claim(&self.folder, self.id)?.0;
            state.entries = list(&self.folder)?.0;
            log::warn!("{} had been deleted, and is a new store now", self.folder.display());
        }
        Ok(())
    }

    /// Deletes the oldest files that are over the limits, and returns them. `now` is in seconds.
    pub fn expire(&self, now: u64) -> Vec<Entry> {
        let mut state = self.state();
        let mut bytes: u64 = state.entries.iter().map(|entry| entry.bytes).sum();
        let newest = state.newest;
        let is_over = |entry: &mut Entry| {
            let is_over = entry.last != newest
                && (bytes > self.limits.bytes || entry.end + self.limits.age / SECOND < now);
            bytes -= if is_over { entry.bytes } else { 0 };
            is_over
        };
        let expired: Vec<Entry> = state.entries.extract_if(.., is_over).collect();
        drop(state);
        self.delete(&expired);
        expired
    }

    /// Thins the oldest files that are due, except windows after `settled`. Returns those files.
    pub fn thin(&self, now: u64, settled: u64) -> Result<Vec<Entry>> {
        let job =
            thinning::next(&self.state().entries, now, self.limits.thin_after / SECOND, settled);
        let Some(job) = job else { return Ok(Vec::new()) };
        let thinned = job
            .run(&self.folder)?
            .map(|(entry, profile)| self.save(entry, &profile))
            .transpose()?;
        let mut state = self.state();
        let at = state.entries.partition_point(|entry| entry.first < job.inputs[0].first);
        state.entries.splice(at..at + job.inputs.len(), thinned);
        drop(state);
        self.delete(&job.inputs);
        Ok(job.inputs)
    }

    fn delete(&self, entries: &[Entry]) {
        for entry in entries {
            match fs::remove_file(self.folder.join(entry.name())) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    log::warn!("can't delete {} from the store: {error}", entry.name())
                }
                _ => {}
            }
        }
    }
}
