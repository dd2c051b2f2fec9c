//! The arguments that name a source and narrow it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use palpatine_analysis::phases::Phases;
use palpatine_profile::dates::Moment;
use palpatine_profile::query::{self, DataSource, Grouping};
use palpatine_profile::{Profile, Query, REGION, split_events};
use regex_lite::Regex;

use super::detection::DetectionArgs;
use super::interruption;
use super::metrics::MetricArgs;
use super::values::{parse_filter, parse_span};
use crate::load::{self, Need, Request};

const USUAL_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct SourceArgs {
    /// Recordings to merge, an agent's store, clickhouse://HOST:HTTP_PORT/DATABASE, or another tool's file; - for standard input
    #[arg(value_name = "SOURCE", default_value = load::DEFAULT_RECORDING)]
    sources: Vec<PathBuf>,
    /// A source, named as perf names it
    #[arg(short, long, value_name = "FILE", conflicts_with = "sources")]
    input: Vec<PathBuf>,
    /// Has no effect, since palpatine's output is always text
    #[arg(long, hide = true)]
    stdio: bool,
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
    /// Leave OpenMP's workers below the runtime, and not below the callers of their regions
    #[arg(long)]
    pub raw_stacks: bool,
    /// Of a fleet, fetch this many of each event's stacks whole; the rest keep their innermost function [default: up to 10000]
    #[arg(long, value_name = "N")]
    max_stacks: Option<usize>,
    /// Give up on a fleet after this long [default: 10m, and 30s for each page of `serve`]
    #[arg(long, value_name = "DURATION", value_parser = parse_span)]
    timeout: Option<u64>,
    #[command(flatten)]
    metrics: MetricArgs,
    #[command(flatten)]
    detection: DetectionArgs,
}

impl SourceArgs {
    /// The sources, however they were given.
    pub fn names(&self) -> &[PathBuf] {
        if self.input.is_empty() { &self.sources } else { &self.input }
    }

    /// Loads the selected part of the sources; see [`Request::load`].
    pub fn open(&self, need: Need, grouping: Grouping) -> Result<(Profile, Option<Phases>)> {
        self.selection.open(self.names(), need, grouping)
    }
}

impl Selection {
    /// Loads the selected part of these sources; see [`Request::load`].
    pub fn open(
        &self,
        names: &[PathBuf],
        need: Need,
        grouping: Grouping,
    ) -> Result<(Profile, Option<Phases>)> {
        let (source, request) = self.resolve(names)?;
        request.load(&*source, need, grouping)
    }

    /// Loads the selected part of these sources, which must have times, with its phases.
    pub fn open_phases(&self, names: &[PathBuf]) -> Result<(Profile, Phases)> {
        let (profile, phases) = self.open(names, Need::Yes, Grouping::BY_SERVICE)?;
        Ok((profile, phases.context("no phases were found")?))
    }

    /// The source that the names stand for, and what is asked of it. A name such as `run.plp?pid=7`
    /// adds its parameters to the flags.
    pub fn resolve(&self, names: &[PathBuf]) -> Result<(Box<dyn DataSource>, Request)> {
        let mut request = self.request();
        let source = match load::split_query(names)? {
            None => load::locate(names)?,
            Some((name, parameters)) => {
                let source = load::locate(&[name])?;
                for parameter in query::parameters(parameters) {
                    let (key, value) = parameter?;
                    request.add(key, value)?;
                }
                source
            }
        };
        if source.aggregates() {
            request.query.patience =
                interruption::patience(self.timeout().unwrap_or(USUAL_TIMEOUT));
        }
        Ok((source, request))
    }

    /// How long the user wants to wait for a fleet.
    pub fn timeout(&self) -> Option<Duration> {
        self.timeout.map(Duration::from_nanos)
    }

    fn request(&self) -> Request {
        let regions = self.regions.iter().map(|name| (REGION.to_owned(), name.clone()));
        let query = Query {
            from: self.from,
            to: self.to,
            labels: self.filters.iter().cloned().chain(regions).collect(),
            events: self.event_names().collect(),
            most_stacks: self.max_stacks,
            ..Query::default()
        };
        let metrics = self.metrics.clone();
        Request {
            query,
            phases: self.phases.clone(),
            detection: self.detection.settings(),
            focus: self.focus.clone(),
            ignore: self.ignore.clone(),
            debug_dirs: self.debug_dir.clone(),
            joins_workers: !self.raw_stacks,
            add_metrics: Arc::new(move |meta| metrics.apply(meta)),
        }
    }

    /// Each `-e` may hold a list.
    fn event_names(&self) -> impl Iterator<Item = String> {
        self.events.iter().flat_map(|list| split_events(list)).map(str::to_owned)
    }

    /// A selection of all of a source, which finds phases in the same way as this one.
    pub fn detection_only(&self) -> Self {
        Self {
            events: Vec::new(),
            phases: Vec::new(),
            regions: Vec::new(),
            from: None,
            to: None,
            filters: Vec::new(),
            focus: Vec::new(),
            ignore: Vec::new(),
            ..self.clone()
        }
    }

    pub fn chooses_phases(&self) -> bool {
        !self.phases.is_empty()
    }

    /// This selection with all phases.
    pub fn without_phases(&self) -> Self {
        Self { phases: Vec::new(), ..self.clone() }
    }

    /// This selection with all events, and the first event that it named.
    pub fn without_events(&self) -> (Self, Option<String>) {
        (Self { events: Vec::new(), ..self.clone() }, self.event_names().next())
    }
}
