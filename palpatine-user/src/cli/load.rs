//! What a source's name stands for, and loading it.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, Cursor, Read, Seek};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use palpatine_fleet::clickhouse::{self, Database, Question};
use palpatine_formats as formats;
use palpatine_profile::dates::{self, Moment};
use palpatine_profile::store::folder;
use palpatine_profile::{Interval, Merge, Profile, Window};
use wildmatch::WildMatch;

use super::source::{DEFAULT, OF_RANKS};

/// How long a query may take.
const PATIENCE: Duration = Duration::from_secs(600);

pub enum Origin {
    File(PathBuf),
    /// Such as the recordings of a job's ranks.
    Files(Vec<PathBuf>),
    Store(PathBuf),
    Fleet(Box<Database>),
}

impl std::fmt::Display for Origin {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::File(path) | Self::Store(path) => path.display().fmt(out),
            Self::Files(paths) => {
                write!(out, "{} and {} more", paths[0].display(), paths.len() - 1)
            }
            Self::Fleet(database) => write!(out, "ClickHouse at {database}"),
        }
    }
}

/// The files that a name stands for: the recordings in a folder, those that match a pattern, or itself.
fn expand(name: &Path) -> Vec<PathBuf> {
    if name == Path::new(DEFAULT) && !name.exists() {
        return Some(expand(OF_RANKS.as_ref()))
            .filter(|found| found[0].exists())
            .unwrap_or(vec![name.into()]);
    }
    let (folder, pattern) = match name.parent().zip(name.file_name().and_then(|name| name.to_str()))
    {
        _ if name.is_dir() => (name, "*.plp"),
        Some(parts) if parts.1.contains('*') && !name.exists() => parts,
        _ => return vec![name.into()],
    };
    let listed = fs::read_dir(Path::new(".").join(folder))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name());
    let mut found: Vec<PathBuf> = listed
        .filter(|own| WildMatch::new(pattern).matches(&own.to_string_lossy()))
        .map(|own| folder.join(own))
        .collect();
    found.sort();
    if found.is_empty() { vec![name.into()] } else { found }
}

impl Origin {
    pub fn of(names: &[PathBuf]) -> Result<Self> {
        for name in names {
            let text = name.to_string_lossy();
            let alone = if clickhouse::is_url(&text) {
                Self::Fleet(Box::new(Database::new(&text, PATIENCE)?))
            } else if folder::is_store(name) {
                Self::Store(name.clone())
            } else {
                // The address may hold a password.
                ensure!(
                    !text.contains("://") || name.exists(),
                    "the only addresses that can be read start with clickhouse:// or clickhouses://"
                );
                continue;
            };
            ensure!(
                names.len() == 1,
                "{alone} can't be merged with other sources; save a part of it with `palpatine export --format plp`"
            );
            return Ok(alone);
        }
        let mut files: Vec<PathBuf> = names.iter().flat_map(|name| expand(name)).collect();
        let mut seen = std::collections::HashSet::new();
        files.retain(|file| seen.insert(file.canonicalize().unwrap_or(file.clone())));
        Ok(if files.len() == 1 { Self::File(files.remove(0)) } else { Self::Files(files) })
    }

    /// Whether it keeps changing, and tells time by the wall clock.
    pub fn is_live(&self) -> bool {
        matches!(self, Self::Store(_) | Self::Fleet(_))
    }

    /// Returns the profile, and the part of its time that was asked for. A fleet's has been filtered.
    /// Unless it `needs_all`, a recording may lack the rest of its time.
    pub fn load(&self, question: &Question, needs_all: bool) -> Result<(Profile, Window)> {
        let window = |zero: u64, end: u64| {
            let resolve = |moment: Option<Moment>| moment.map(|moment| moment.resolve(zero, end));
            Window { from: resolve(question.from), to: resolve(question.to) }
        };
        let is_offset = [question.from, question.to]
            .iter()
            .flatten()
            .all(|moment| matches!(moment, Moment::After(_)));
        let unreadable = || format!("can't read {self}");
        let asked = Cell::new(None);
        let profile = match self {
            Self::Fleet(database) => {
                return Ok((database.read(question).with_context(unreadable)?, Window::default()));
            }
            Self::File(path) => {
                file(path, if is_offset && !needs_all { window(0, 0) } else { Window::default() })?
            }
            Self::Files(paths) => merged(paths)?,
            Self::Store(path) => folder::read(path, |whole| {
                let own = window(whole.start, dates::now());
                asked.set(Some(own));
                own.interval()
            })
            .with_context(unreadable)?,
        };
        let zero = profile.meta.start_unix_ns;
        let has_date =
            [question.from, question.to].iter().any(|moment| matches!(moment, Some(Moment::At(_))));
        ensure!(
            zero != 0 || !has_date,
            "{self} doesn't say when it was made; count --from and --to from its start, as in 5s"
        );
        let Window { from, to } =
            asked.get().unwrap_or_else(|| window(zero, zero.saturating_add(profile.span.end)));
        if has_date && to.is_some_and(|to| to <= zero) {
            let whole = Interval { start: zero, end: zero.saturating_add(profile.span.end) };
            bail!("nothing was recorded in that time: the source runs {}", dates::range(whole));
        }
        let [from, to] = [from, to].map(|time| time.map(|time| time.saturating_sub(zero)));
        Ok((profile, Window { from, to }))
    }
}

/// One file is in memory at a time.
fn merged(paths: &[PathBuf]) -> Result<Profile> {
    let (mut merge, mut ranks) = (Merge::default(), Vec::new());
    for path in paths {
        let mut part = file(path, Window::default())?;
        let label = |name| part.threads.ids().find_map(|own| part.label(own, name));
        if label("rank").is_some() && label("task").is_none() {
            let (start, job) = (part.meta.start_unix_ns, label("job").map(String::from));
            ranks.push((path, job, Interval { start, end: start.saturating_add(part.span.end) }));
        }
        part.warnings
            .iter_mut()
            .for_each(|warning| *warning = format!("{}: {warning}", path.display()));
        part.meta.labels.insert(
            "source".into(),
            path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        );
        part.give_rows_a_thread();
        merge.add(&part);
    }
    let mut whole = merge.finish();
    if let Some(newest) = ranks.iter().max_by_key(|rank| rank.2.start)
        && let Some(old) = ranks.iter().find(|own| own.1 != newest.1 || own.2.end < newest.2.start)
    {
        whole.warnings.push(format!(
            "{} and {} are ranks of different runs, and are added up; name the files of one run, or delete the others",
            old.0.display(),
            newest.0.display()
        ));
    }
    Ok(whole)
}

/// Loads a file of any format. What lies outside `window` may be left out.
pub fn file(source: &Path, window: Window) -> Result<Profile> {
    let load = || {
        let mut file = match File::open(if source == Path::new("-") {
            Path::new("/dev/stdin")
        } else {
            source
        }) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                bail!(
                    "there is no such file; name another, or make one with `palpatine record -- PROGRAM`"
                )
            }
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                bail!(
                    "permission denied; a recording or a store belongs to the user who made it, so use sudo or chown"
                )
            }
            other => other?,
        };
        if file.metadata()?.is_dir() {
            bail!("it is a folder, and neither an agent's store nor one with recordings");
        }
        if file.stream_position().is_ok() {
            return formats::read(file, window);
        }
        let mut piped = Vec::new();
        file.read_to_end(&mut piped)?;
        formats::read(Cursor::new(piped), window)
    };
    load().with_context(|| format!("can't read {}", source.display()))
}
