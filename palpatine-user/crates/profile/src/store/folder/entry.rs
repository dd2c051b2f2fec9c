//! The recordings of a store. Their names describe them, so the folder's listing is the index.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::store::read::read_unnamed;
use crate::units::SECOND;
use crate::{Interval, Profile};

/// One recording of a store. Its file is named `FIRST-LAST-START-END-LEVEL.plp`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    /// The number of its first window. These numbers rise, whatever the wall clock does.
    pub first_window: u64,
    /// The number of its last window, which is the first one unless the file was thinned.
    pub last_window: u64,
    /// When it starts, in seconds since 1970.
    pub start_s: u64,
    /// When it ends, in seconds since 1970.
    pub end_s: u64,
    /// How often its data has been thinned.
    pub level: u64,
    /// The size of the file.
    pub bytes: u64,
}

impl Entry {
    pub(super) fn name(&self) -> String {
        let Self { first_window, last_window, start_s, end_s, level, .. } = self;
        format!("{first_window}-{last_window}-{start_s}-{end_s}-{level}.plp")
    }

    pub(super) fn path(&self, folder: &Path) -> PathBuf {
        folder.join(self.name())
    }

    /// `None` for a file that is not one of the store's recordings.
    fn of_file(file: &fs::DirEntry) -> Option<Self> {
        let name = file.file_name().into_string().ok()?;
        let numbers: Option<Vec<u64>> =
            name.strip_suffix(".plp")?.split('-').map(|number| number.parse().ok()).collect();
        let [first_window, last_window, start_s, end_s, level] = numbers?.try_into().ok()?;
        let bytes = file.metadata().map_or(0, |metadata| metadata.len());
        let entry = Self { first_window, last_window, start_s, end_s, level, bytes };
        // A name with `+1` or `01` parses too, but the entry would then stand for another file.
        (entry.name() == name).then_some(entry)
    }

    /// The time that it covers, in nanoseconds since 1970.
    pub(super) fn span(&self) -> Interval {
        Interval {
            start: self.start_s.saturating_mul(SECOND),
            end: self.end_s.saturating_mul(SECOND),
        }
    }

    /// Reads the file. Its functions are not demangled, since most callers only merge it.
    pub(super) fn load(&self, folder: &Path) -> Result<Profile> {
        read_unnamed(File::open(self.path(folder))?, Interval::ALL)
    }
}

/// The recordings in a store's folder.
///
/// A thinned file appears before its inputs are deleted. Setting those apart means that a reader
/// counts each window exactly once, after a crash in between too.
#[derive(Default)]
pub struct Listing {
    /// The files that hold the store's data, in the order of their windows.
    pub current: Vec<Entry>,
    /// The files whose windows are also in a thinned file.
    pub superseded: Vec<Entry>,
}

impl Listing {
    pub fn of(folder: &Path) -> io::Result<Self> {
        let files = fs::read_dir(folder)?.flatten();
        let mut entries: Vec<Entry> = files.filter_map(|file| Entry::of_file(&file)).collect();
        // A thinned file sorts before each of its inputs.
        entries
            .sort_by_key(|entry| (entry.first_window, Reverse((entry.last_window, entry.level))));
        let mut listing = Self::default();
        for entry in entries {
            if listing.current.last().is_some_and(|last| entry.last_window <= last.last_window) {
                listing.superseded.push(entry);
            } else {
                listing.current.push(entry);
            }
        }
        Ok(listing)
    }
}

/// Whether loading a store's file may succeed later, as when the process is out of descriptors.
/// That is not so for a file that is damaged, gone or on a bad block.
pub fn is_transient(error: &anyhow::Error) -> bool {
    let errno = error.downcast_ref::<io::Error>().and_then(io::Error::raw_os_error);
    errno.is_some_and(|errno| errno != libc::ENOENT && errno != libc::EIO)
}
