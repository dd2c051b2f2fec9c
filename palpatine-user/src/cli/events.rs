//! The arguments that name events and metrics.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use clap::builder::PossibleValue;
use palpatine_analysis::metrics::{Metrics, parse_definition};
use palpatine_capture::{EventList, EventSpec, add_vendor_events};
use palpatine_profile::Meta;
use palpatine_profile::pmu::{Core, vendor_file};

#[derive(clap::Args)]
pub struct EventFileArgs {
    /// More event names, from Intel's or Arm's JSON
    #[arg(long, value_name = "FILE")]
    event_file: Vec<PathBuf>,
}

impl EventFileArgs {
    /// Makes the events of the files known. It must come before any event is parsed.
    pub fn load(&self) -> Result<()> {
        for path in &self.event_file {
            load_event_file(path).with_context(|| format!("can't read {}", path.display()))?;
        }
        Ok(())
    }
}

fn load_event_file(path: &Path) -> Result<()> {
    add_vendor_events(vendor_file::parse(&fs::read_to_string(path)?)?);
    Ok(())
}

/// The events of a flag that takes a list and may be repeated.
pub fn parse(lists: &[String]) -> Result<EventList> {
    if lists.is_empty() { Ok(EventList::default()) } else { EventList::parse(&lists.join(",")) }
}

/// Like [`parse`], for the events to sample. Of each name only the first is kept.
pub fn to_sample(lists: &[String]) -> Result<Vec<EventSpec>> {
    for name in lists.iter().flat_map(|list| palpatine_profile::split_events(list)) {
        if let Some(flag) = palpatine_profile::Event::flag(name) {
            bail!("`{name}` isn't sampled by itself; record with {flag}");
        }
    }
    let list = parse(lists)?;
    if let Some(preset) = list.sockets.first() {
        let name = preset.name();
        bail!("`{name}` counts for whole sockets, and can't be sampled; use `--count {name}`");
    }
    if let Some(field) = list.events.iter().find(|event| event.is_slots_field()) {
        bail!("`{}` can only be counted, and not sampled; use `--count topdown`", field.name);
    }
    for note in &list.notes {
        log::info!("{note}");
    }
    let mut events: Vec<EventSpec> = Vec::new();
    for event in list.events {
        if !events.iter().any(|earlier| earlier.is_named(&event.name)) {
            events.push(event);
        }
    }
    Ok(events)
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Metrics")]
pub struct MetricArgs {
    /// A metric of your own, as in 'cpi=cycles / instructions'; may be repeated
    #[arg(long = "metric", value_name = "NAME=FORMULA", value_parser = parse_metric)]
    formulas: Vec<String>,
    /// The core that the counts are from, where the source doesn't say
    #[arg(long, value_name = "CORE")]
    cpu: Option<CoreArg>,
}

impl MetricArgs {
    /// Adds the user's core and metrics to a source's description. Fails if a formula can't be
    /// computed from the source's events.
    pub fn apply(&self, meta: &mut Meta) -> Result<()> {
        if let Some(CoreArg(core)) = self.cpu {
            meta.labels.insert("core".into(), core.name().into());
        }
        if self.formulas.is_empty() {
            return Ok(());
        }
        meta.formulas.extend_from_slice(&self.formulas);
        Metrics::check_formulas(meta)
    }
}

/// Checks a definition's syntax. It stays text, since that is how a recording keeps it.
fn parse_metric(text: &str) -> Result<String, String> {
    match parse_definition(text) {
        Ok(_) => Ok(text.to_owned()),
        Err(error) => Err(format!("{error:#}")),
    }
}

/// A value of `--cpu`. [`Core`] is in the public library, which doesn't link clap.
#[derive(Clone, Copy)]
struct CoreArg(Core);

impl clap::ValueEnum for CoreArg {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<CoreArg>> = LazyLock::new(|| Core::ALL.map(CoreArg).into());
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let value = PossibleValue::new(self.0.name());
        Some(match self.0 {
            Core::Skylake => {
                value.help("Also Kaby Lake to Comet Lake, Cascade Lake and Cooper Lake")
            }
            Core::Icelake => value.help("Also Tiger Lake and Rocket Lake"),
            Core::Alderlake => value.help("Also Raptor Lake and Meteor Lake"),
            Core::Lunarlake => value.help("Also Arrow Lake"),
            Core::NeoverseN2 => value.help("Up to revision r0p2"),
            _ => value,
        })
    }
}
