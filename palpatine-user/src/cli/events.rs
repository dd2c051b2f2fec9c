//! The arguments that name events.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use palpatine_capture::{EventList, EventSpec, add_vendor_events};
use palpatine_profile::pmu::vendor_file;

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
