//! One file as a source, or several that are merged, such as the recordings of a job's ranks.

use std::fmt;
use std::fs::File;
use std::io::{Cursor, ErrorKind, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::merged::read_merged;
use super::request::{Query, WholeRun};
use super::source::{Answer, DataSource};
use crate::dates::Moment;
use crate::store::Outline;
use crate::{Profile, Window, store};

/// With more stacks than this, a query that only prefers the whole run gets the time that it selects.
const MOST_STACKS_OF_WHOLE_RUN: u64 = 1 << 19;
const ONLY_CHOSEN_TIME: &str = "this recording has many stacks, so phases were found in the chosen time \
    alone; `palpatine phases` has the numbers for --phase";

/// The bytes of a file, whether they are on disk or came through a pipe.
pub trait Input: Read + Seek {}

impl<T: Read + Seek> Input for T {}

/// Turns a file's bytes into a profile. It may leave out the data outside the window.
pub type Decoder = fn(&mut dyn Input, Window) -> Result<Profile>;

/// Files that are read as one profile. The path `-` stands for standard input.
///
/// Several files are lined up by wall-clock time, and each one's data gets the label `source`,
/// which holds the file's name, or its path if another has the same name.
pub struct Files {
    paths: Vec<PathBuf>,
    decode: Decoder,
}

impl Files {
    /// Files in any format that `decode` knows.
    ///
    /// # Panics
    /// If there are no `paths`.
    pub fn new(paths: Vec<PathBuf>, decode: Decoder) -> Self {
        assert!(!paths.is_empty(), "a source needs a file");
        Self { paths, decode }
    }

    /// Palpatine's own recordings.
    ///
    /// # Panics
    /// If there are no `paths`.
    pub fn recordings(paths: Vec<PathBuf>) -> Self {
        Self::new(paths, |input, window| store::read(input, window.interval()))
    }

    fn read(&self, path: &Path, window: Window) -> Result<Profile> {
        let profile = open_input(path).and_then(|mut input| (self.decode)(&mut *input, window));
        profile.with_context(|| format!("can't read {}", path.display()))
    }

    fn answer(&self, profile: Profile, query: &Query) -> Result<Answer> {
        let zero = profile.meta.start_unix_ns;
        let selected = query.window(zero, zero.saturating_add(profile.span.end));
        Answer::unfiltered(self, profile, query, selected)
    }
}

impl fmt::Display for Files {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let first = self.paths[0].display();
        match self.paths.len() - 1 {
            0 => first.fmt(out),
            others => write!(out, "{first} and {others} more"),
        }
    }
}

impl DataSource for Files {
    fn load(&self, query: &Query) -> Result<Answer> {
        let [path] = self.paths.as_slice() else {
            let merged = read_merged(&self.paths, |path| self.read(path, Window::default()))?;
            return self.answer(merged, query);
        };
        let Some(window) = window_to_decode(path, query) else {
            return self.answer(self.read(path, Window::default())?, query);
        };
        let mut answer = self.answer(self.read(path, window)?, query)?;
        if query.whole_run == WholeRun::Preferred {
            answer.profile.keep_window(std::mem::take(&mut answer.window))?;
            answer.profile.meta.notes.push(ONLY_CHOSEN_TIME.into());
        }
        Ok(answer)
    }

    fn can_reload(&self) -> bool {
        match self.paths.as_slice() {
            [path] => path.is_file(),
            _ => true,
        }
    }
}

/// The time of a single file that has to be decoded, counted from its start. `None` is all of it.
fn window_to_decode(path: &Path, query: &Query) -> Option<Window> {
    if query.bounds().next().is_none() || query.whole_run == WholeRun::Needed {
        return None;
    }
    // A pipe can be read only once, and other tools' files have no outline.
    let file = path.is_file().then(|| File::open(path).ok()).flatten();
    let outline = file.and_then(Outline::of);
    let is_large =
        outline.as_ref().is_some_and(|outline| outline.stacks > MOST_STACKS_OF_WHOLE_RUN);
    if query.whole_run == WholeRun::Preferred && !is_large {
        return None;
    }
    let Some(Outline { start_unix_ns: zero, end_ns, .. }) = outline else {
        let has_only_offsets = query.bounds().all(|moment| matches!(moment, Moment::After(_)));
        return has_only_offsets.then(|| query.window(0, 0));
    };
    let selected = query.window(zero, zero.saturating_add(end_ns));
    // A recording that is still growing may end later by the time that it is read.
    let to = selected.to.filter(|_| !matches!(query.to, Some(Moment::Ago(_))));
    let from_start = |time: u64| time.saturating_sub(zero);
    Some(Window { from: selected.from.map(from_start), to: to.map(from_start) })
}

/// Opens a file for a decoder. Decoders seek, so what comes through a pipe is read into memory.
fn open_input(path: &Path) -> Result<Box<dyn Input>> {
    let path = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
    let mut file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => bail!(
            "there is no such file; name another, or make one with `palpatine record -- PROGRAM`"
        ),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => bail!(
            "permission denied; a recording or a store belongs to the user who made it, so use sudo or chown"
        ),
        other => other?,
    };
    ensure!(
        !file.metadata()?.is_dir(),
        "it is a folder, and neither an agent's store nor one with recordings"
    );
    if file.stream_position().is_ok() {
        return Ok(Box::new(file));
    }
    let mut piped = Vec::new();
    file.read_to_end(&mut piped)?;
    Ok(Box::new(Cursor::new(piped)))
}
