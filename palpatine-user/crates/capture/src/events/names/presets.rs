//! Turns a preset into those of its events that this machine can count.

use anyhow::{Result, ensure};
use palpatine_profile::pmu::{CORE_KINDS, Group, PERFORMANCE_CORES, Preset};

use super::list::EventList;
use super::vendor::CPU;
use crate::events::hybrid::CORE_PMUS;
use crate::events::spec::{self, EventSpec};
use crate::events::{groups, perf};

/// An event that needs privileges, and whose formula does nearly as well without it.
const DISPENSABLE: &str = "int_misc.recovery_cycles_any";

/// Adds a preset's events to a list, with a note on those that are missing.
pub fn add(preset: Preset, list: &mut EventList) -> Result<()> {
    let name = preset.name();
    ensure!(
        perf::has_pmu(),
        "`{name}` needs a hardware PMU, and this machine has none, like most virtual machines; \
         `palpatine record` gives advice without one"
    );
    let mut found = Found::default();
    for kind in kinds_of_core() {
        for group in preset.groups(*CPU) {
            found.add_group(group, kind);
        }
    }
    list.notes.extend(found.note(preset));
    list.events.append(&mut found.events);
    list.has_presets = true;
    Ok(())
}

/// The PMUs that a preset's events are named with. Only Intel's hybrid CPUs have such.
fn kinds_of_core() -> Vec<Option<&'static str>> {
    let names = CORE_PMUS.all().iter().map(|pmu| pmu.name.as_str());
    let kinds: Vec<_> = names.filter(|name| CORE_KINDS.contains(name)).map(Some).collect();
    if kinds.is_empty() { vec![None] } else { kinds }
}

#[derive(Default)]
struct Found {
    events: Vec<EventSpec>,
    /// The events that the main kind of core lacks.
    missing: Vec<&'static str>,
}

impl Found {
    fn add_group(&mut self, group: Group, kind: Option<&str>) {
        let mut members: Vec<EventSpec> = Vec::new();
        for &name in group {
            let text = kind.map_or(name.to_owned(), |kind| format!("{kind}/{name}/"));
            // Of several kinds of Arm core, a name from sysfs would cover only one.
            let covers_all =
                |event: &EventSpec| kind.is_some() || CORE_PMUS.kind_of(event).is_none();
            let event = EventSpec::parse(&text).ok().filter(covers_all);
            match event.filter(|event| groups::can_count_in(members.first(), event)) {
                Some(event) => members.push(event),
                None if kind.is_some_and(|kind| kind != PERFORMANCE_CORES) => {}
                None if name == DISPENSABLE || self.missing.contains(&name) => {}
                None => self.missing.push(name),
            }
        }
        // What is left of a group may be only the cycles that its other events were to be divided by.
        let is_known = |event: &EventSpec| self.events.iter().any(|known| known.same_as(event));
        if !members.iter().all(is_known) {
            self.events.extend(spec::grouped(members));
        }
    }

    fn note(&self, preset: Preset) -> Option<String> {
        let name = preset.name();
        let Some(core) = CPU.core else {
            return Some(format!(
                "palpatine doesn't know this CPU, so `{name}` has only the events that Linux names \
                 for it; add its vendor's with --event-file, and define metrics with --metric"
            ));
        };
        if self.missing.is_empty() {
            return preset.shortfall(core).map(str::to_owned);
        }
        Some(format!(
            "this kernel or hypervisor doesn't offer {}, so `{name}` lacks the metrics that need them",
            self.missing.join(", ")
        ))
    }
}
