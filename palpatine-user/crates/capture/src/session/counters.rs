//! Decides which events a session counts through perf, and in which groups.

use anyhow::Result;

use crate::events::names::EventList;
use crate::events::registry::TaskCounters;
use crate::events::spec::EventSpec;
use crate::events::{groups, perf};
use crate::settings::Settings;

/// The counters that a recording has by default where there is a PMU.
const HARDWARE_COUNTERS: &str = "{cycles,instructions},branch-misses";
/// The default counters where they are estimated, as an agent's are. Each then interrupts as often
/// as a sampler, so there are fewer.
const ESTIMATED_COUNTERS: &str = "cycles,instructions";

/// The events to count: those asked for and the default ones, each once, without those that the
/// kernel keeps for each task, and in groups that get time.
///
/// It adapts the `settings` to them, and adds to `notes` what the user should know.
pub fn choose(settings: &mut Settings, notes: &mut Vec<String>) -> Result<Vec<EventSpec>> {
    notes.extend_from_slice(&settings.counters.notes);
    if settings.estimates_counters && !can_be_estimated(&settings.counters) {
        settings.estimates_counters = false;
        notes.push(
            "these events can't be estimated from their overflows, so they are read at each \
             context switch, as with --exact-counters"
                .into(),
        );
    }
    let defaults = if settings.hardware_counters { defaults(settings, notes)? } else { Vec::new() };
    let task_counters = TaskCounters::events()?;
    let mut counters: Vec<EventSpec> = Vec::new();
    for event in settings.counters.events.iter().chain(&defaults) {
        let is_known = |known: &EventSpec| known.same_as(event) || known.is_named(&event.name);
        if !task_counters.iter().chain(&counters).any(is_known) {
            counters.push(event.clone());
        }
    }
    if settings.estimates_counters {
        // Each overflows by itself.
        for counter in &mut counters {
            counter.group = None;
        }
    }
    let pinned = pin_samplers(&mut settings.events, &counters, notes);
    Ok(groups::fit(&counters, &pinned, notes))
}

/// A preset's ratios need its events to be read at the same moments, and some PMUs can't interrupt.
fn can_be_estimated(list: &EventList) -> bool {
    let overflows = |event: &EventSpec| !event.is_tracepoint() && perf::can_sample(event);
    // An event that doesn't open at all is refused in either case.
    let is_refused = |event: &EventSpec| !event.is_slots_field() && !perf::can_count(event);
    !list.has_presets && list.events.iter().all(|event| overflows(event) || is_refused(event))
}

/// The default hardware events, as far as this machine has them.
fn defaults(settings: &Settings, notes: &mut Vec<String>) -> Result<Vec<EventSpec>> {
    let (list, works): (_, fn(&EventSpec) -> bool) = if settings.estimates_counters {
        (ESTIMATED_COUNTERS, perf::can_sample)
    } else {
        (HARDWARE_COUNTERS, perf::can_count)
    };
    let mut defaults = EventList::parse(list)?.events;
    defaults.retain(works);
    if defaults.is_empty() {
        notes.push(String::from(if perf::has_pmu() {
            "this PMU can't interrupt, so cycles and instructions need --exact-counters"
        } else {
            "no hardware PMU here, so cycles, instructions and branch-misses are not counted"
        }));
    }
    Ok(defaults)
}

/// Gives the sampled hardware events their counters for good, if they would otherwise take turns
/// with the counted ones and so get too few samples. Returns those that it has pinned.
fn pin_samplers(
    sampled: &mut [EventSpec],
    counters: &[EventSpec],
    notes: &mut Vec<String>,
) -> Vec<EventSpec> {
    let fit_with = |counted: &[EventSpec]| groups::fit_together(&[counted, sampled].concat(), &[]);
    let on_pmu = || sampled.iter().filter(|event| event.needs_pmu());
    if on_pmu().next().is_none() || !on_pmu().all(perf::can_count) || fit_with(counters) {
        return Vec::new();
    }
    let mut with_counters = counters.iter().filter(|event| !event.is_slots_field());
    if !fit_with(&[]) || !with_counters.all(|event| fit_with(std::slice::from_ref(event))) {
        notes.push(
            "the sampled events take turns on the PMU, so their shares hold but their totals are \
             too low; sample fewer at once"
                .into(),
        );
        return Vec::new();
    }
    let mut pinned = Vec::new();
    for event in sampled.iter_mut().filter(|event| event.needs_pmu()) {
        event.is_pinned = true;
        pinned.push(event.clone());
    }
    pinned
}
