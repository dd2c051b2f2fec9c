//! The arguments that name a source and narrow it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use palpatine_analysis::phases::{Phases, Segmentation};
use palpatine_analysis::table::{By, Table};
use palpatine_fleet::clickhouse::{Grain, Owners, Question};
use palpatine_objects::symbols;
use palpatine_profile::dates::{self, Moment};
use palpatine_profile::{Interval, Profile, split_events};
use regex_lite::Regex;

use super::detection::DetectionArgs;
use super::events::MetricArgs;
use super::load::Origin;

pub const DEFAULT: &str = "palpatine.plp";
/// The default for the ranks of a job, which is read if there is no other.
pub const OF_RANKS: &str = "palpatine-*.plp";

#[derive(clap::Args)]
pub struct SourceArgs {
    /// Recordings to merge, an agent's store, clickhouse://HOST:HTTP_PORT/DATABASE, or another tool's file; - for standard input
    #[arg(value_name = "SOURCE", default_value = DEFAULT)]
    pub sources: Vec<PathBuf>,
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
    /// Only this region of the program, with those inside it
    #[arg(long = "region", value_name = "NAME")]
    regions: Vec<String>,
    /// Only from this time on: 90s after the start, -2h, or a date such as 2026-03-01T14:30
    #[arg(long, value_name = "T", value_parser = Moment::parse, allow_hyphen_values = true)]
    from: Option<Moment>,
    /// Only up to this time
    #[arg(long, value_name = "T", value_parser = Moment::parse, allow_hyphen_values = true)]
    to: Option<Moment>,
    /// Only threads with this label, such as process=lmp or tid=42
    #[arg(long = "where", value_name = "LABEL=VALUE", value_parser = parse_filter)]
    filters: Vec<(String, String)>,
    /// Only stacks that hold a function matching this regular expression
    #[arg(long, value_name = "PATTERN")]
    focus: Vec<Regex>,
    /// Leave out such stacks
    #[arg(long, value_name = "PATTERN")]
    ignore: Vec<Regex>,
    /// Name the frames of stripped binaries from the debug files in this folder
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    #[command(flatten)]
    metrics: MetricArgs,
    #[command(flatten)]
    detection: DetectionArgs,
}

pub fn parse_filter(text: &str) -> Result<(String, String), String> {
    let (label, value) = text.split_once('=').ok_or("write LABEL=VALUE, as in process=lmp")?;
    Ok((label.to_owned(), value.to_owned()))
}

impl SourceArgs {
    pub fn open(&self, need: Need, grain: Grain) -> Result<(Profile, Option<Phases>)> {
        self.selection.open(&self.sources, need, grain)
    }
}

impl Selection {
    /// The same way of finding phases, on all of a source.
    pub fn detection_only(&self) -> Self {
        let (events, phases, regions, filters, focus, ignore) = Default::default();
        Self {
            events,
            phases,
            regions,
            from: None,
            to: None,
            filters,
            focus,
            ignore,
            ..self.clone()
        }
    }

    /// The rest of the selection, and its first event.
    pub fn without_events(&self) -> (Self, Option<String>) {
        let first = self.events.first().and_then(|list| split_events(list).next());
        (Self { events: Vec::new(), ..self.clone() }, first.map(str::to_owned))
    }

    pub fn filters_by(&self, label: &str) -> bool {
        self.filters.iter().any(|filter| filter.0 == label)
    }

    /// Adds one part of a query such as `from=1s&pid=7`.
    pub fn add(&mut self, key: &str, value: &str) -> Result<()> {
        let time = || Moment::parse(value).map(Some).map_err(anyhow::Error::msg);
        match key {
            "from" => self.from = time()?,
            "to" => self.to = time()?,
            // In a store or a fleet, a phase also has a name.
            "phase" if let Ok(id) = value.parse() => self.phases.push(id),
            "event" => self.events.push(value.into()),
            _ => self.filters.push((key.into(), value.into())),
        }
        Ok(())
    }

    /// What the sources are, and this selection with what one such as `run.plp?pid=7` adds to it.
    pub fn resolve(&self, sources: &[PathBuf]) -> Result<(Self, Origin)> {
        let mut own = self.clone();
        own.filters.extend(self.regions.iter().map(|name| ("region".into(), name.clone())));
        let Some((name, query)) = sources
            .iter()
            .filter(|source| !source.exists())
            .find_map(|source| source.to_str()?.split_once('?'))
        else {
            return Ok((own, Origin::of(sources)?));
        };
        ensure!(
            sources.len() == 1,
            "only a single source can carry a selection; use --from, --to and --where"
        );
        let origin = Origin::of(&[name.into()])?;
        for pair in query.split('&') {
            let (key, value) = pair.split_once('=').with_context(|| {
                format!("can't read `{pair}` after the ?; write KEY=VALUE, as in from=1s")
            })?;
            own.add(key, value)?;
        }
        Ok((own, origin))
    }

    /// The selected part of a source. A fleet gives no more than `grain`.
    pub fn open(
        &self,
        sources: &[PathBuf],
        need: Need,
        grain: Grain,
    ) -> Result<(Profile, Option<Phases>)> {
        let (own, origin) = self.resolve(sources)?;
        own.narrow(&origin, need, grain)
    }

    /// The same, with its phases.
    pub fn open_phases(&self, sources: &[PathBuf]) -> Result<(Profile, Phases)> {
        let (profile, phases) = self.open(sources, Need::Yes, Grain::FINEST)?;
        Ok((profile, phases.context("no phases were found")?))
    }

    /// Phases are found after `--where` and before the rest, so their ids hold in any time window.
    pub fn narrow(
        &self,
        origin: &Origin,
        need: Need,
        mut grain: Grain,
    ) -> Result<(Profile, Option<Phases>)> {
        let need = if self.phases.is_empty() { need } else { Need::Yes };
        grain.leaves &= self.focus.is_empty() && self.ignore.is_empty();
        if need == Need::Yes {
            ensure!(
                !matches!((origin, &grain.owners), (Origin::Fleet(_), Owners::Label(_))),
                "in a fleet, --phase doesn't go with --by LABEL; choose the phase by name, with --where phase=NAME"
            );
            grain = Grain::FINEST;
        }
        let question =
            Question { from: self.from, to: self.to, filters: &self.filters, grain: &grain };
        let (mut profile, window) = origin.load(&question, need != Need::No)?;
        if let Some(absent) = self.debug_dir.iter().find(|folder| !Path::is_dir(folder)) {
            anyhow::bail!("--debug-dir {} is not a folder", absent.display());
        }
        if origin.is_live() || !self.debug_dir.is_empty() {
            symbols::name_late(&mut profile.code, &self.debug_dir);
        }
        self.metrics.apply(&mut profile.meta)?;
        if !matches!(origin, Origin::Fleet(_)) {
            profile.keep_labels(&self.filters)?;
        }
        let detects = need == Need::Yes || need == Need::IfTimed && profile.meta.interval_ns != 0;
        let mut segmentation =
            detects.then(|| Segmentation::new(&profile, &self.detection.settings())).transpose()?;
        profile.keep_window(window)?;
        if origin.is_live() {
            let (zero, span) = (profile.meta.start_unix_ns, profile.span);
            profile.meta.notes.insert(
                0,
                dates::range(Interval { start: zero + span.start, end: zero + span.end }),
            );
        }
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
        profile.warnings.iter().for_each(|warning| log::warn!("{origin}: {warning}"));
        Ok((profile, phases))
    }
}

/// Whether a command needs a source's phases.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    No,
    IfTimed,
    Yes,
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
