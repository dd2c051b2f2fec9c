//! Decides which events are counted, and in which run.

use std::time::Duration;

use anyhow::{Result, bail};
use palpatine_profile::Event;

use super::packing::pack;
use crate::events::perf;
use crate::events::spec::{self, EventSpec, GroupId};
use crate::events::totals::{Totals, TreeRoot};

/// How long a trial group is left open before it is asked whether it has run.
const TRIAL_TIME: Duration = Duration::from_micros(200);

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
    /// The columns of the result: each event once, though it may be in several groups.
    pub counters: Vec<Event>,
    /// What the user should know of the counts, such as which events are left out.
    pub notes: Vec<String>,
}

impl Plan {
    /// Plans for the events that this machine can count, and notes the others. Fails if none is
    /// left.
    pub fn new(wanted: &[EventSpec], overflow: Overflow) -> Result<Self> {
        // If nothing opens at all, the cause is of more use than a list of every event.
        perf::dummy().build().map_err(|error| perf::explain(error, "open perf events", None))?;
        let Availability { usable, lacking } = Availability::of(wanted);
        let mut notes = Vec::new();
        if !lacking.is_empty() {
            notes.push(lack_note(&lacking));
        }
        if usable.is_empty() {
            bail!("{}; `palpatine stat --list` shows what can be", notes.concat());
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
        let passes = match overflow {
            Overflow::Multiplex => vec![usable],
            Overflow::Rerun => split_into_passes(&usable),
        };
        Ok(Self { passes, counters, notes })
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
                // Some members, such as Top-down's, can't be opened without their leader.
                if perf::can_count(event) || fit_together([leader, event]) {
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
    let groups: Vec<&[EventSpec]> = spec::groups(events).collect();
    let passes = pack(&groups, |pass| fit_together(pass.iter().copied().flatten()));
    passes.iter().map(|pass| pass.concat()).collect()
}

/// Whether the PMU can count all of these events all the time.
///
/// They are tried as one group on this thread. That it opens isn't enough: the kernel checks a
/// group against an empty PMU, while others, such as the NMI watchdog, may hold counters for good.
fn fit_together<'a>(events: impl IntoIterator<Item = &'a EventSpec>) -> bool {
    let group = Some(GroupId::unique());
    let on_pmu = events.into_iter().filter(|event| !event.is_software());
    let mut trial = Totals::new(on_pmu.map(|event| EventSpec { group, ..event.clone() }).collect());
    let this_thread = nix::unistd::gettid().as_raw() as u32;
    if trial.add_tree(TreeRoot::Thread(this_thread)).is_err() {
        return false;
    }
    std::thread::sleep(TRIAL_TIME);
    trial.read_deltas().is_ok_and(|deltas| deltas.iter().all(|delta| delta.running != 0))
}
