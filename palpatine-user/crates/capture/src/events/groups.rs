//! Fits groups of events to the counters that are really free.
//!
//! That a group opens proves little. The kernel checks it against an empty PMU, while the NMI
//! watchdog, a hypervisor or another tool may hold counters for good. Such a group never counts. So
//! each group is tried, and split if it gets no time.

use std::time::Duration;

use anyhow::Result;
use perf_event::{Counter, ReadFormat};

use crate::events::hybrid::{self, CORE_PMUS, CorePmu};
use crate::events::perf;
use crate::events::spec::{self, EventSpec};
use crate::events::trees::TreeRoot;
use crate::host::cpus;

/// How long a trial group is left open before it is asked whether it has run.
const TRIAL_TIME: Duration = Duration::from_micros(200);

/// Opens a group on a tree, and on one `kind` of core if that is given. The leader comes first, and
/// reading it reads them all.
pub fn open(group: &[EventSpec], root: TreeRoot, kind: Option<&CorePmu>) -> Result<Vec<Counter>> {
    let mut counters: Vec<Counter> = Vec::new();
    for event in group {
        let mut builder = root.follow(event.counter(perf::permitted_modes()));
        if let Some(kind) = kind {
            hybrid::select(&mut builder, kind.pmu_type);
        }
        builder.read_format(
            ReadFormat::GROUP
                | ReadFormat::ID
                | ReadFormat::TOTAL_TIME_ENABLED
                | ReadFormat::TOTAL_TIME_RUNNING,
        );
        let has_leader = !counters.is_empty();
        let opened = match counters.first_mut() {
            // An enabled member counts exactly when its leader does.
            Some(leader) => builder.enabled(true).build_with_group(leader),
            None => builder.enabled(false).build(),
        };
        counters.push(opened.map_err(|error| perf::explain_member(error, event, has_leader))?);
    }
    // A leader that ran before its members joined would hide that the whole group gets no time.
    if let (TreeRoot::Thread(_), Some(leader)) = (root, counters.first_mut()) {
        leader.enable()?;
    }
    Ok(counters)
}

/// Whether an event opens by itself, or else behind this leader, as Top-down's fields need to.
pub fn can_count_in(leader: Option<&EventSpec>, event: &EventSpec) -> bool {
    let opens_behind = |leader: &EventSpec| {
        open(&[leader.clone(), event.clone()], TreeRoot::own_thread(), None).is_ok()
    };
    perf::can_count(event) || leader.is_some_and(opens_behind)
}

/// Whether the PMU can count all of these events all the time, beside the `pinned` ones.
pub fn fit_together(events: &[EventSpec], pinned: &[EventSpec]) -> bool {
    let fits_on = |kind: Option<&CorePmu>| {
        let on_kind = |events: &[EventSpec]| -> Vec<EventSpec> {
            let is_here =
                |event: &&EventSpec| CORE_PMUS.kind_of(event).is_none_or(|own| Some(own) == kind);
            events.iter().filter(|event| event.needs_pmu()).filter(is_here).cloned().collect()
        };
        let mut group = on_kind(events);
        // Only `slots` can lead the fields of Top-down, and it stands right before the first.
        let first_field = group.iter().position(EventSpec::is_slots_field);
        if let Some(slots) = first_field.and_then(|field| field.checked_sub(1)) {
            group.swap(0, slots);
        }
        let pinned = on_kind(pinned);
        group.is_empty() || cpus::on_own_thread(|| gets_time(&group, &pinned, kind)).unwrap_or(true)
    };
    match CORE_PMUS.all() {
        [] => fits_on(None),
        kinds => kinds.iter().all(|kind| fits_on(Some(kind))),
    }
}

/// Tries a group on the calling thread, which it binds to the `kind` of core.
fn gets_time(group: &[EventSpec], pinned: &[EventSpec], kind: Option<&CorePmu>) -> bool {
    let can_run_there = kind.is_none_or(|kind| cpus::bind_to(&kind.cpus).is_ok());
    let open_here = |group: &[EventSpec]| open(group, TreeRoot::own_thread(), kind);
    let _pinned: Vec<_> = pinned.chunks(1).map(open_here).collect();
    let Ok(mut counters) = open_here(group) else { return false };
    std::thread::sleep(TRIAL_TIME);
    let running = counters[0].read_group().ok().and_then(|values| values.time_running());
    // A target in our cpuset can't get to that kind of core either.
    !can_run_there || running.is_some_and(|time| !time.is_zero())
}

/// The events in groups that each get time on the PMU, beside the `pinned` ones. Adds to `notes`
/// if some get none even alone. A group with an event that doesn't open is left for its opener to
/// explain.
pub fn fit(events: &[EventSpec], pinned: &[EventSpec], notes: &mut Vec<String>) -> Vec<EventSpec> {
    let mut fitted = Vec::new();
    let mut starved = Vec::new();
    for group in spec::groups(events) {
        let opens = |event| can_count_in(group.first(), event);
        if fit_together(group, pinned) || !group.iter().all(opens) {
            fitted.extend_from_slice(group);
            continue;
        }
        for part in split(group, |part| fit_together(part, pinned)) {
            if !fit_together(&part, pinned) {
                starved.extend(part.iter().map(|event| event.name.clone()));
            }
            fitted.extend(spec::grouped(part));
        }
        log::debug!("the group of `{}` doesn't fit the free counters, and is split", group[0].name);
    }
    if !starved.is_empty() {
        notes.push(format!(
            "the NMI watchdog or another program holds the counters that {} would need",
            starved.join(", ")
        ));
    }
    fitted
}

/// Splits a group into the first parts that each of its members `fits` into. What takes no counter
/// stays with the leader.
pub fn split(group: &[EventSpec], fits: impl Fn(&[EventSpec]) -> bool) -> Vec<Vec<EventSpec>> {
    let Some((leader, members)) = group.split_first() else { return Vec::new() };
    let stays = |event: &&EventSpec| event.is_slots_field() || !event.needs_pmu();
    let first: Vec<EventSpec> =
        [leader].into_iter().chain(members.iter().filter(stays)).cloned().collect();
    let mut parts = vec![first];
    for event in members.iter().filter(|event| !stays(event)) {
        let has_room =
            |part: &&mut Vec<EventSpec>| fits(&[&part[..], std::slice::from_ref(event)].concat());
        match parts.iter_mut().find(has_room) {
            Some(part) => part.push(event.clone()),
            None => parts.push(vec![event.clone()]),
        }
    }
    parts
}

/// The positions of a group's members, in the smallest groups that they can be counted in.
pub fn smallest_parts(group: &[EventSpec]) -> Vec<Vec<usize>> {
    let (with_leader, alone): (Vec<usize>, Vec<usize>) =
        (0..group.len()).partition(|member| *member == 0 || group[*member].is_slots_field());
    [with_leader].into_iter().chain(alone.into_iter().map(|member| vec![member])).collect()
}

/// Tells a group that gets no time any more from one that only waits for its turn.
#[derive(Default)]
pub struct Starvation {
    /// When it was last seen to have run, or else first seen.
    last_ran: Option<u64>,
    /// The nanoseconds in which it has been wanted since.
    wanted: u64,
}

impl Starvation {
    /// The kernel rotates groups every 1 to 10 ms, and there are fewer than twenty.
    const LONGEST_WAIT: u64 = 400_000_000;

    /// Takes in how long the group was enabled and running since the last call.
    pub fn note(&mut self, now: u64, enabled: u64, running: u64) {
        if running != 0 {
            *self = Self { last_ran: Some(now), wanted: 0 };
        } else {
            self.last_ran.get_or_insert(now.saturating_sub(enabled));
            self.wanted += enabled;
        }
    }

    /// The enabled times of many threads add up quickly, so the clock has to agree.
    pub fn is_starved(&self, now: u64) -> bool {
        self.wanted >= Self::LONGEST_WAIT
            && self.last_ran.is_some_and(|time| now - time >= Self::LONGEST_WAIT)
    }
}

/// What the user is told when a group has been split in the middle of a run.
pub fn split_warning(leader: &EventSpec) -> String {
    format!(
        "another program took counters that the group of `{}` needed, so its events were then \
         counted in turns",
        leader.name
    )
}
