//! The arguments that name events and metrics.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use palpatine_analysis::metrics::parse_definition;
use palpatine_capture::{EventSpec, add_vendor_events};
use palpatine_profile::Meta;
use palpatine_profile::pmu::{Core, vendor_file};

#[derive(clap::Args)]
pub struct EventFileArgs {
    /// More event names, from Intel's or Arm's JSON
    #[arg(long, value_name = "FILE")]
    event_file: Vec<PathBuf>,
}

impl EventFileArgs {
    /// Makes their names known.
    pub fn load(&self) -> Result<()> {
        let read = |path: &PathBuf| vendor_file::parse(&fs::read_to_string(path)?);
        self.event_file.iter().try_for_each(|path| {
            read(path)
                .map(add_vendor_events)
                .with_context(|| format!("can't read {}", path.display()))
        })
    }
}

/// The events of a flag that may be repeated.
pub fn parse(lists: &[String]) -> Result<Vec<EventSpec>> {
    if lists.is_empty() { Ok(Vec::new()) } else { EventSpec::parse_list(&lists.join(",")) }
}

/// The same, each once.
pub fn distinct(lists: &[String]) -> Result<Vec<EventSpec>> {
    let mut events: Vec<EventSpec> = Vec::new();
    for event in parse(lists)? {
        events.extend(
            events
                .iter()
                .all(|known| !known.name.eq_ignore_ascii_case(&event.name))
                .then_some(event),
        );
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
    cpu: Option<Core>,
}

fn parse_metric(text: &str) -> Result<String, String> {
    parse_definition(text).map(|_| text.to_owned()).map_err(|error| format!("{error:#}"))
}

impl MetricArgs {
    pub fn apply(&self, meta: &mut Meta) -> Result<()> {
        meta.labels.extend(self.cpu.map(|core| ("core".into(), core.name())));
        meta.formulas.extend(self.formulas.iter().cloned());
        if self.formulas.is_empty() {
            Ok(())
        } else {
            palpatine_analysis::metrics::Metrics::check_formulas(meta)
        }
    }
}
