//! The one writer of a store.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};

use super::attempts::{self, Attempts};
use super::entry::{Entry, Listing};
use super::marker::{Lock, STAGED_PREFIX};
use super::thinning::Job;
use crate::Profile;
use crate::store::write_whole;
use crate::units::SECOND;

/// How much a store keeps.
#[derive(Clone, Copy)]
pub struct Limits {
    /// Files are deleted this many nanoseconds after their end.
    pub age: u64,
    /// The oldest files are deleted while the recordings together are larger than this.
    pub bytes: u64,
    /// The age in nanoseconds at which thinning starts.
    pub thin_after: u64,
}

/// A store that is locked for writing.
///
/// One thread is to [`add`](Self::add) and [`expire`](Self::expire), and one to [`thin`](Self::thin).
/// Others may load its windows meanwhile, and note how far they have come.
pub struct Store {
    folder: PathBuf,
    id: u64,
    limits: Limits,
    state: Mutex<State>,
}

struct State {
    lock: Lock,
    /// The files in the order of their windows.
    entries: Vec<Entry>,
    /// The highest window number that has been given out.
    newest_window: u64,
    attempts: Attempts,
}

impl Store {
    /// Locks the store in `folder`, and makes one if the folder is empty or missing.
    ///
    /// # Errors
    /// If the folder holds other files, or if another process has locked it.
    pub fn open(folder: &Path, limits: Limits) -> Result<Self> {
        let state = State::recover(folder)
            .with_context(|| format!("can't use {} as the store (--store)", folder.display()))?;
        Ok(Self {
            folder: folder.into(),
            id: state.lock.store_id,
            limits,
            state: Mutex::new(state),
        })
    }

    /// A random number that lasts as long as the store. Together with a window's number, it tells
    /// that window from all others in a fleet.
    pub fn id(&self) -> u64 {
        self.id
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The recordings that it has now, in the order of their windows.
    pub fn entries(&self) -> Vec<Entry> {
        self.state().entries.clone()
    }

    /// Reads one recording, or returns `None` if it has been deleted meanwhile. Its functions get
    /// their names from [`Code::complete`](crate::Code::complete).
    pub fn load(&self, entry: &Entry) -> Result<Option<Profile>> {
        match entry.load(&self.folder) {
            Ok(profile) => Ok(Some(profile)),
            Err(_) if !entry.path(&self.folder).exists() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The window number that was last saved under this name, or 0.
    pub fn position(&self, name: &str) -> u64 {
        let text = fs::read_to_string(self.folder.join(name)).unwrap_or_default();
        let position = text.trim().parse().unwrap_or(0);
        // That window's file may be gone. A new window with a lower number would never be sent.
        let mut state = self.state();
        state.newest_window = state.newest_window.max(position);
        position
    }

    /// Saves the number of the last window that a consumer is done with, in a file of this name.
    pub fn set_position(&self, name: &str, window: u64) -> io::Result<()> {
        self.write_atomically(name, format!("{window}\n").as_bytes())
    }

    /// Adds a window as a recording of its own. Its number is its start in seconds, or the next
    /// free number if the clock has gone back.
    pub fn add(&self, window: &Profile) -> Result<()> {
        self.recreate_if_deleted()?;
        let start_s = window.meta.start_unix_ns / SECOND;
        let end_s = (window.meta.start_unix_ns + window.span.end).div_ceil(SECOND);
        let number = {
            let mut state = self.state();
            state.newest_window = start_s.max(state.newest_window + 1);
            state.newest_window
        };
        let entry =
            Entry { first_window: number, last_window: number, start_s, end_s, level: 0, bytes: 0 };
        let entry = self.save(entry, window)?;
        self.state().entries.push(entry);
        Ok(())
    }

    fn recreate_if_deleted(&self) -> Result<()> {
        let mut state = self.state();
        if state.lock.is_deleted()? {
            state.lock = Lock::acquire(&self.folder, self.id)?;
            state.entries = Listing::of(&self.folder)?.current;
            log::warn!("{} had been deleted, and is a new store now", self.folder.display());
        }
        Ok(())
    }

    /// Deletes the oldest files that are over the limits, and returns them. The newest window
    /// always stays. `now_s` is in seconds since 1970.
    pub fn expire(&self, now_s: u64) -> Vec<Entry> {
        let mut state = self.state();
        let newest_window = state.newest_window;
        let mut total_bytes: u64 = state.entries.iter().map(|entry| entry.bytes).sum();
        let expires = |entry: &mut Entry| {
            let is_too_old = entry.end_s + self.limits.age / SECOND < now_s;
            let is_over = is_too_old || total_bytes > self.limits.bytes;
            if !is_over || entry.last_window == newest_window {
                return false;
            }
            total_bytes -= entry.bytes;
            true
        };
        let expired: Vec<Entry> = state.entries.extract_if(.., expires).collect();
        drop(state);
        self.delete(&expired);
        expired
    }

    /// Merges one group of old files into a thinner one, and returns the files that it replaced.
    /// Windows with numbers above `last_thinnable` stay as they are. `now_s` is in seconds since
    /// 1970.
    ///
    /// # Errors
    /// If it fails, the files stay as they are, and that group isn't tried again for a while. The
    /// same holds if the process ends meanwhile.
    pub fn thin(&self, now_s: u64, last_thinnable: u64) -> Result<Vec<Entry>> {
        let thin_after_s = self.limits.thin_after / SECOND;
        let mut state = self.state();
        let job = Job::due(&state.entries, now_s, thin_after_s, last_thinnable)
            .find(|job| state.attempts.may_try(&job.inputs[0], now_s));
        let Some(job) = job else { return Ok(Vec::new()) };
        let crashes = state.attempts.begin(&job.inputs[0], now_s, thin_after_s);
        drop(state);

        let replaced =
            self.save_attempts().map_err(Into::into).and_then(|()| self.replace(&job, crashes));
        let mut state = self.state();
        let State { entries, attempts, .. } = &mut *state;
        match replaced {
            Ok(_) => attempts.succeed(&job.inputs[0], entries),
            Err(_) => attempts.fail(&job.inputs[0]),
        }
        drop(state);
        if let Err(error) = self.save_attempts() {
            log::debug!("the store counts a job that has ended as crashed: {error}");
        }
        replaced
    }

    /// Puts a job's output in the place of its inputs, and returns those.
    fn replace(&self, job: &Job, crashes: u32) -> Result<Vec<Entry>> {
        let merged = job.run(&self.folder, crashes)?;
        // A file in a folder that has lost its marker would keep it from becoming a store again.
        ensure!(!self.state().lock.is_deleted()?, "the store has been deleted");
        let output = merged.map(|(entry, profile)| self.save(entry, &profile)).transpose()?;

        let mut state = self.state();
        // Some of the inputs may have expired meanwhile.
        let replaced: Vec<Entry> =
            state.entries.extract_if(.., |entry| job.inputs.contains(entry)).collect();
        if let Some(output) = output {
            let at =
                state.entries.partition_point(|entry| entry.first_window < output.first_window);
            state.entries.insert(at, output);
        }
        drop(state);
        self.delete(&replaced);
        Ok(replaced)
    }

    fn save_attempts(&self) -> io::Result<()> {
        let text = self.state().attempts.text();
        if text.is_empty() {
            fs::remove_file(self.folder.join(attempts::FILE))
        } else {
            self.write_atomically(attempts::FILE, text.as_bytes())
        }
    }

    /// Writes an entry's file, and returns the entry with its size.
    fn save(&self, entry: Entry, profile: &Profile) -> io::Result<Entry> {
        let mut bytes = Vec::new();
        write_whole(&mut bytes, profile)?;
        self.write_atomically(&entry.name(), &bytes)?;
        Ok(Entry { bytes: bytes.len() as u64, ..entry })
    }

    /// The file appears whole or not at all, after a power cut too.
    fn write_atomically(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let mut staged =
            tempfile::Builder::new().prefix(STAGED_PREFIX).tempfile_in(&self.folder)?;
        staged.as_file_mut().write_all(bytes)?;
        staged.as_file().sync_data()?;
        staged.persist(self.folder.join(name))?;
        // A rename lasts only once the folder is on disk.
        File::open(&self.folder)?.sync_all()
    }

    fn delete(&self, entries: &[Entry]) {
        for entry in entries {
            if let Err(error) = fs::remove_file(entry.path(&self.folder))
                && error.kind() != io::ErrorKind::NotFound
            {
                log::warn!("can't delete {} from the store: {error}", entry.name());
            }
        }
    }
}

impl State {
    /// Locks the folder, and deletes what an agent that was killed has left half done.
    fn recover(folder: &Path) -> Result<Self> {
        let lock = Lock::acquire(folder, crate::random_id())?;
        let Listing { current, superseded } = Listing::of(folder)?;
        for file in fs::read_dir(folder)?.flatten() {
            if file.file_name().as_encoded_bytes().starts_with(STAGED_PREFIX.as_bytes()) {
                fs::remove_file(file.path())?;
            }
        }
        for entry in superseded {
            fs::remove_file(entry.path(folder))?;
        }
        let newest_window = current.last().map_or(0, |entry| entry.last_window);
        let attempts =
            Attempts::parse(&fs::read_to_string(folder.join(attempts::FILE)).unwrap_or_default());
        Ok(Self { lock, entries: current, newest_window, attempts })
    }
}
