//! Decides which events are counted, and in which run.

use anyhow::{Result, bail};
use palpatine_profile::Event;

use super::packing::pack;
use crate::events::names::EventList;
use crate::events::sockets::{self, SocketCounters, SocketPreset};
use crate::events::spec::{self, EventSpec};
use crate::events::{groups, perf};

/// What to do when there are more events than the PMU has counters.
#[derive(Clone, Copy)]
pub enum Overflow {
    /// The kernel gives the groups turns, and their counts are scaled up.
    Multiplex,
    /// The command is run several times, each time with events that all fit.
    Rerun,
}

/// The events that `stat` counts.
pub struct Plan {
    /// The events of each run that it takes to cover them all.
    pub passes: Vec<Vec<EventSpec>>,
    /// What every run counts for whole sockets.
    pub sockets: Vec<SocketPreset>,
    /// The columns of the result: each event once, though it may be in several groups.
    pub counters: Vec<Event>,
    /// What the user should know of the counts, such as which events are left out.
    pub notes: Vec<String>,
}

impl Plan {
    /// Plans for the events that this machine can count, and notes the others. Fails if none is
    /// left.
    pub fn new(wanted: &EventList, overflow: Overflow) -> Result<Self> {
        // If nothing opens at all, the cause is of more use than a list of every event.
        perf::dummy().build().map_err(|error| perf::explain(error, "open perf events", None))?;
        let Availability { usable, lacking } = Availability::of(&wanted.events);
        let mut notes = wanted.notes.clone();
        if !lacking.is_empty() {
            notes.push(lack_note(&lacking));
        }
        let for_sockets = SocketCounters::open(&wanted.sockets).map(|open| open.counters);
        let for_sockets = for_sockets.unwrap_or_else(|error| {
            notes.push(format!("DRAM traffic and energy are not counted: {error:#}"));
            Vec::new()
        });
        if usable.is_empty() && wanted.sockets.is_empty() {
            bail!("{}; `palpatine stat --list` shows what can be", notes.join("; "));
        }
        if !perf::may_observe_kernel() {
            notes.push("without privileges, only events in user mode are counted".into());
        }

        let mut counters: Vec<Event> = Vec::new();
        for event in &usable {
            if !counters.iter().any(|counter| event.is_named(&counter.name)) {
                counters.push(event.describe());
            }
        }
        let sockets = if for_sockets.is_empty() { Vec::new() } else { wanted.sockets.clone() };
        if !sockets.is_empty() {
            notes.push(sockets::NOTE.into());
        }
        counters.extend(for_sockets);
        let usable = groups::fit(&usable, &[], &mut notes);
        let passes = match overflow {
            Overflow::Rerun if usable.is_empty() => vec![usable],
            Overflow::Multiplex => vec![usable],
            Overflow::Rerun => split_into_passes(&usable),
        };
        Ok(Self { passes, sockets, counters, notes })
    }
}

/// Events, sorted by whether they can be counted here.
#[derive(Default)]
struct Availability<'a> {
    usable: Vec<EventSpec>,
    /// The names of the others, each once.
    lacking: Vec<&'a str>,
}

impl<'a> Availability<'a> {
    fn of(events: &'a [EventSpec]) -> Self {
        let mut sorted = Self::default();
        for group in spec::groups(events) {
            let leader = &group[0];
            for event in group {
                if groups::can_count_in(Some(leader), event) {
                    sorted.usable.push(event.clone());
                } else if !sorted.lacking.contains(&event.name.as_str()) {
                    sorted.lacking.push(&event.name);
                }
            }
        }
        sorted
    }
}

fn lack_note(names: &[&str]) -> String {
    let names = names.join(", ");
    if perf::has_pmu() {
        format!("this CPU, kernel or user can't count {names}")
    } else {
        format!("no hardware PMU here, so these are not counted: {names}")
    }
}

/// Splits events into few passes that need no multiplexing. Groups stay whole.
fn split_into_passes(events: &[EventSpec]) -> Vec<Vec<EventSpec>> {
    let all_groups: Vec<&[EventSpec]> = spec::groups(events).collect();
    let passes = pack(&all_groups, |pass| groups::fit_together(&pass.concat(), &[]));
    passes.iter().map(|pass| pass.concat()).collect()
}
