//! What the name of a source stands for.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use palpatine_fleet::clickhouse::{self, Database, Fleet};
use palpatine_profile::query::{DataSource, Files, StoreFolder};
use palpatine_profile::store::folder::is_store;
use palpatine_profile::{Profile, Query};
use wildmatch::WildMatch;

/// The recording that commands write and read if they are given no name.
pub const DEFAULT_RECORDING: &str = "palpatine.plp";
/// The default for the ranks of a job, which is read if there is no [`DEFAULT_RECORDING`].
pub const RANK_RECORDINGS: &str = "palpatine-*.plp";

/// How long a statement may take whose query has no limit of its own.
const QUERY_TIMEOUT: Duration = Duration::from_secs(600);

/// The name and the query of a source such as `run.plp?pid=7`, if one of `names` has that form.
/// A file whose name has a `?` is only a file.
pub fn split_query(names: &[PathBuf]) -> Result<Option<(PathBuf, &str)>> {
    let mut absent = names.iter().filter(|name| !name.exists());
    let Some((name, query)) = absent.find_map(|name| name.to_str()?.split_once('?')) else {
        return Ok(None);
    };
    ensure!(
        names.len() == 1,
        "only a single source can carry a selection; use --from, --to and --where"
    );
    Ok(Some((name.into(), query)))
}

/// The source that one or more names stand for. Nothing is loaded yet.
pub fn locate(names: &[PathBuf]) -> Result<Box<dyn DataSource>> {
    for name in names {
        if let Some(source) = live_source(name)? {
            ensure!(
                names.len() == 1,
                "{source} can't be merged with other sources; save a part of it with `palpatine export --format plp`"
            );
            return Ok(source);
        }
    }
    let mut paths: Vec<PathBuf> = names.iter().flat_map(|name| expand(name)).collect();
    // A file that is named twice, as by a pattern and by itself, must count once.
    let mut seen = HashSet::new();
    paths.retain(|path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())));
    Ok(Box::new(in_any_format(paths)))
}

/// Loads all of one file. Its name is taken literally.
pub fn file(path: &Path) -> Result<Profile> {
    let mut profile = in_any_format(vec![path.into()]).select(&Query::default())?;
    palpatine_analysis::resources::name_waits(&mut profile);
    Ok(profile)
}

fn in_any_format(paths: Vec<PathBuf>) -> Files {
    Files::new(paths, |input, window| palpatine_formats::read(input, window))
}

/// The fleet or the store with this name, or `None` if the name is for files.
fn live_source(name: &Path) -> Result<Option<Box<dyn DataSource>>> {
    let text = name.to_string_lossy();
    if clickhouse::is_url(&text) {
        return Ok(Some(Box::new(Fleet::new(Database::new(&text, QUERY_TIMEOUT)?))));
    }
    if is_store(name) {
        return Ok(Some(Box::new(StoreFolder::new(name.into()))));
    }
    // The message about a missing file would repeat the address, which may hold a password.
    ensure!(
        !text.contains("://") || name.exists(),
        "the only addresses that can be read start with clickhouse:// or clickhouses://"
    );
    Ok(None)
}

/// The files that a name stands for: the recordings in a folder, or those that match a pattern.
/// If that gives none, it is the name itself, so that opening it says what is wrong.
fn expand(name: &Path) -> Vec<PathBuf> {
    let found = if name.is_dir() {
        matching_files(name, "*.plp")
    } else if name.exists() {
        Vec::new()
    } else if name == Path::new(DEFAULT_RECORDING) {
        let ranks = matching_files(Path::new(""), RANK_RECORDINGS);
        if ranks.first().is_some_and(|first| first.exists()) { ranks } else { Vec::new() }
    } else if let Some(folder) = name.parent()
        && let Some(pattern) = name.file_name().and_then(|name| name.to_str())
        && pattern.contains('*')
    {
        matching_files(folder, pattern)
    } else {
        Vec::new()
    };
    if found.is_empty() { vec![name.into()] } else { found }
}

/// The paths in a folder whose last part matches, sorted. An empty `folder` is the current one.
fn matching_files(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(Path::new(".").join(folder)) else { return Vec::new() };
    let pattern = WildMatch::new(pattern);
    let names = entries.flatten().map(|entry| entry.file_name());
    let mut found: Vec<PathBuf> = names
        .filter(|name| pattern.matches(&name.to_string_lossy()))
        .map(|name| folder.join(name))
        .collect();
    found.sort();
    found
}
