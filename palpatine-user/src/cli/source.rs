//! The arguments that name a source and narrow it.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use regex_lite::Regex;

use super::detection::DetectionArgs;
use super::events::MetricArgs;
use crate::analysis::phases::{Phases, Segmentation};
use crate::analysis::table::{By, Table};
use crate::formats;
use crate::profile::{Profile, Window, split_events};
use crate::units::parse_duration;

pub const DEFAULT: &str = "palpatine.plp";

#[derive(clap::Args)]
pub struct SourceArgs {
    /// A recording, perf.data, pprof, folded stacks, `perf script` or `perf stat` output, or CSV; - for standard input
    #[arg(default_value = DEFAULT)]
    pub source: PathBuf,
    #[command(flatten)]
    pub selection: Selection,
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Selection")]
pub struct Selection {
    /// Only these sampled events; the first one sorts
    #[arg(short, long = "event", value_name = "EVENT")]
    events: Vec<String>,
    /// Only these phases, by the ids that `palpatine phases` gives
    #[arg(long = "phase", value_name = "N", value_delimiter = ',')]
    phases: Vec<u32>,
    /// Only from this time on, counted from the start
    #[arg(long, value_name = "T", value_parser = parse_duration)]
    from: Option<u64>,
    /// Only up to this time
    #[arg(long, value_name = "T", value_parser = parse_duration)]
    to: Option<u64>,
    /// Only threads with this label, such as process=lmp or tid=42
    #[arg(long = "where", value_name = "LABEL=VALUE", value_parser = parse_filter)]
    filters: Vec<(String, String)>,
    /// Only stacks that hold a function matching this regular expression
    #[arg(long, value_name = "PATTERN")]
    focus: Vec<Regex>,
    /// Leave out such stacks
    #[arg(long, value_name = "PATTERN")]
    ignore: Vec<Regex>,
    #[command(flatten)]
    metrics: MetricArgs,
    #[command(flatten)]
    detection: DetectionArgs,
}

fn parse_filter(text: &str) -> Result<(String, String), String> {
    let (label, value) = text.split_once('=').ok_or("write LABEL=VALUE, as in process=lmp")?;
    Ok((label.to_owned(), value.to_owned()))
}

impl Selection {
    /// The same way of finding phases, on all of a source.
    pub fn detection_only(&self) -> Self {
        let (events, phases, filters, focus, ignore) = Default::default();
        Self { events, phases, from: None, to: None, filters, focus, ignore, ..self.clone() }
    }

    /// The rest of the selection, and its first event.
    pub fn without_events(&self) -> (Self, Option<String>) {
        let first = self.events.first().and_then(|list| split_events(list).next());
        (Self { events: Vec::new(), ..self.clone() }, first.map(str::to_owned))
    }

    /// Adds what a source such as `run.plp?from=1s&pid=7` selects, and returns its file.
    fn with_query<'a>(&self, source: &'a Path) -> Result<(Self, &'a Path)> {
        let mut own = self.clone();
        let Some((file, query)) =
            source.to_str().and_then(|text| text.split_once('?')).filter(|_| !source.exists())
        else {
            return Ok((own, source));
        };
        for pair in query.split('&') {
            let (key, value) = pair.split_once('=').with_context(|| {
                format!("can't read `{pair}` after the ?; write KEY=VALUE, as in from=1s")
            })?;
            let time = || parse_duration(value).map(Some).map_err(anyhow::Error::msg);
            match key {
                "from" => own.from = time()?,
                "to" => own.to = time()?,
                "phase" => own
                    .phases
                    .push(value.parse().with_context(|| format!("`{value}` is not a phase's id"))?),
                "event" => own.events.push(value.into()),
                _ => own.filters.push((key.into(), value.into())),
            }
        }
        Ok((own, Path::new(file)))
    }

    /// The selected part of a source.
    pub fn open(&self, source: &Path) -> Result<Profile> {
        Ok(self.narrow(source, Need::No)?.0)
    }

    /// The same, with its phases.
    pub fn open_phases(&self, source: &Path) -> Result<(Profile, Phases)> {
        let (profile, phases) = self.narrow(source, Need::Yes)?;
        Ok((profile, phases.context("no phases were found")?))
    }

    /// The same, with phases if the source has times.
    pub fn open_any(&self, source: &Path) -> Result<(Profile, Option<Phases>)> {
        self.narrow(source, Need::IfTimed)
    }

    fn narrow(&self, source: &Path, need: Need) -> Result<(Profile, Option<Phases>)> {
        let (own, file) = self.with_query(source)?;
        own.narrow_file(file, need)
    }

    /// Phases are found after `--where` and before the rest, so their ids hold in any time window.
    fn narrow_file(&self, source: &Path, need: Need) -> Result<(Profile, Option<Phases>)> {
        let window = Window { from: self.from, to: self.to };
        let need = if self.phases.is_empty() { need } else { Need::Yes };
        let mut profile = load(source, if need == Need::No { window } else { Window::default() })?;
        self.metrics.apply(&mut profile.meta)?;
        profile.keep_labels(&self.filters)?;
        let detects = need == Need::Yes || need == Need::IfTimed && profile.meta.interval_ns != 0;
        let mut segmentation =
            detects.then(|| Segmentation::new(&profile, &self.detection.settings())).transpose()?;
        profile.keep_window(window)?;
        if let Some(segmentation) = &mut segmentation {
            segmentation.clip(profile.span);
            if !self.phases.is_empty() {
                segmentation.keep(&mut profile, &self.phases)?;
            }
        }
        let names = self.events.iter().flat_map(|list| split_events(list));
        profile.keep_events(&names.map(str::to_owned).collect::<Vec<_>>())?;
        let phases = segmentation.map(|segmentation| Phases::new(&profile, segmentation));
        for (patterns, wanted) in [(&self.focus, true), (&self.ignore, false)]
            .into_iter()
            .filter(|side| !side.0.is_empty())
        {
            profile.keep_stacks(
                |name| {
                    patterns
                        .iter()
                        .any(|pattern| pattern.is_match(name) || pattern.as_str() == name)
                },
                wanted,
            );
            ensure!(
                !profile.data.samples.is_empty(),
                "--focus and --ignore leave no samples; `palpatine report -n 0` lists the functions"
            );
        }
        if !(self.focus.is_empty() && self.ignore.is_empty()) {
            profile.meta.notes.push(
                "--focus and --ignore choose samples; counters and phases are of all code".into(),
            );
        }
        profile.warnings.iter().for_each(|warning| log::warn!("{}: {warning}", source.display()));
        Ok((profile, phases))
    }
}

/// Whether a command needs a source's phases.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    No,
    IfTimed,
    Yes,
}

/// Loads any source. What lies outside `window` may be left out.
pub fn load(source: &Path, window: Window) -> Result<Profile> {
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
                    "permission denied; a recording belongs to the user who made it, so use sudo or chown"
                )
            }
            other => other?,
        };
        if file.metadata()?.is_dir() {
            bail!("it is a folder; name a recording in it");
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

/// The function with this name, or else the costliest whose name holds it.
pub fn function_named<'a>(profile: &'a Profile, wanted: &str) -> Result<&'a str> {
    let mut table = Table::new(profile, &By::Function)?;
    table.sort_by_total();
    let names = || table.rows.iter().map(|row| row.name.as_str());
    let found =
        names().find(|name| *name == wanted).or_else(|| names().find(|name| name.contains(wanted)));
    let found = found.and_then(|found| profile.code.names.iter().find(|name| *name == found));
    Ok(found.with_context(|| {
        format!("no sampled function is named like `{wanted}`; `palpatine report -n 0` lists them")
    })?)
}
