//! One file as a source, or several that are merged, such as the recordings of a job's ranks.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{Cursor, ErrorKind, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::request::{Query, WholeRun};
use super::source::{Answer, DataSource};
use crate::dates::Moment;
use crate::merge::READING_BUDGET;
use crate::store::Outline;
use crate::{Event, Interval, Merge, Meta, Profile, Window, store};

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

    /// Merges all the files, with only one of them in memory at a time.
    fn read_merged(&self) -> Result<Profile> {
        let mut merge = Merge::default().with_budget(READING_BUDGET);
        let mut ranks = Vec::new();
        let mut measured = Vec::new();
        let mut dates = Dates::default();
        let mut namesakes: BTreeMap<_, usize> = BTreeMap::new();
        for path in &self.paths {
            *namesakes.entry(path.file_name()).or_default() += 1;
        }
        for path in &self.paths {
            let mut part = self.read(path, Window::default())?;
            if let Some(rank) = Rank::of(path, &part) {
                ranks.push(rank);
            }
            for warning in &mut part.warnings {
                *warning = format!("{}: {warning}", path.display());
            }
            let is_unique = namesakes[&path.file_name()] == 1;
            let name = path
                .file_name()
                .filter(|_| is_unique)
                .unwrap_or(path.as_os_str())
                .to_string_lossy();
            part.meta.labels.insert("source".into(), name.into_owned());
            part.meta.start_unix_ns = dates.start_of(part.meta.start_unix_ns);
            part.give_rows_a_thread();
            merge.add(&part);
            measured.push(Measured {
                path,
                events: part.meta.events,
                counters: part.meta.counters,
            });
        }
        let mut whole = merge.finish();
        if let Some(warning) = mixed_runs_warning(&ranks) {
            whole.warnings.push(warning);
        }
        whole.warnings.extend(lack_warnings(&whole.meta, &measured));
        Ok(whole)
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
        let [path] = self.paths.as_slice() else { return self.answer(self.read_merged()?, query) };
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

/// Lines up the files that have no date, whose start is 0, with the first that has one.
#[derive(Default)]
struct Dates {
    /// The start of the very first file, and that of the first with a date.
    first: Option<u64>,
    first_dated: Option<u64>,
}

impl Dates {
    /// The start to merge the next file at, given its own.
    fn start_of(&mut self, own: u64) -> u64 {
        let first = *self.first.get_or_insert(own);
        match own {
            0 => first,
            _ if first == 0 => own.saturating_sub(*self.first_dated.get_or_insert(own)),
            _ => own,
        }
    }
}

/// What one of several files has measured.
struct Measured<'a> {
    path: &'a Path,
    events: Vec<Event>,
    counters: Vec<Event>,
}

/// Names the first file that lacks a sampled event of the `whole`, and the first that lacks a counter.
fn lack_warnings(whole: &Meta, files: &[Measured]) -> Vec<String> {
    let lacks = |all: &[Event], file: &Measured, own: &[Event]| {
        let lacking = all.iter().filter(|event| !own.iter().any(|own| own.is_same(event)));
        let names: Vec<&str> = lacking.map(|event| event.name.as_str()).collect();
        (!names.is_empty()).then(|| format!("{} has no {}", file.path.display(), names.join(", ")))
    };
    let of_events = files.iter().find_map(|file| lacks(&whole.events, file, &file.events));
    let of_counters = files.iter().find_map(|file| lacks(&whole.counters, file, &file.counters));
    let of_events = of_events.map(|lack| format!("{lack}, so its samples are missing there"));
    let of_counters = of_counters
        .map(|lack| format!("{lack}; ratios use only the sources that have all their counters"));
    of_events.into_iter().chain(of_counters).collect()
}

/// The recording of one rank of a parallel job.
struct Rank<'a> {
    path: &'a Path,
    job: Option<String>,
    /// When it ran, in nanoseconds since 1970.
    span: Interval,
}

impl<'a> Rank<'a> {
    /// `None` unless the file is a rank's. The tasks of a job array don't count, since they need
    /// not run at the same time.
    fn of(path: &'a Path, profile: &Profile) -> Option<Self> {
        let label = |name| profile.threads.ids().find_map(|thread| profile.label(thread, name));
        if label("rank").is_none() || label("task").is_some() {
            return None;
        }
        let start = profile.meta.start_unix_ns;
        let span = Interval { start, end: start.saturating_add(profile.span.end) };
        Some(Self { path, job: label("job").map(String::from), span })
    }
}

/// A pattern such as `*.plp` also matches what an earlier run left behind. Such a rank belongs to
/// another job, or had ended before the newest one began.
fn mixed_runs_warning(ranks: &[Rank]) -> Option<String> {
    let newest = ranks.iter().max_by_key(|rank| rank.span.start)?;
    let stale =
        ranks.iter().find(|rank| rank.job != newest.job || rank.span.end < newest.span.start)?;
    Some(format!(
        "{} and {} are ranks of different runs, and are added up; name the files of one run, or delete the others",
        stale.path.display(),
        newest.path.display()
    ))
}
