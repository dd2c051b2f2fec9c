//! Counting without sampling.

use std::os::fd::AsFd;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::resource::{UsageWho, getrusage};
use palpatine_profile::{Data, Event, Interval, Owner, Reading};

use crate::Supervisor;
use crate::Target;
use crate::events::perf;
use crate::events::spec::{self, EventSpec};
use crate::events::totals::Totals;
use crate::host::facts;
use crate::host::procfs;

/// How often running processes are checked for their end.
const GLANCE: u64 = 50_000_000;

pub struct Plan {
    /// For each run that it takes to cover the events, its share of them.
    pub passes: Vec<Vec<EventSpec>>,
    /// Each distinct event once.
    pub counters: Vec<Event>,
    pub notes: Vec<String>,
}

impl Plan {
    /// Leaves out what this machine can't count, and says so. With `in_passes`, nothing is multiplexed.
    pub fn new(mut events: Vec<EventSpec>, in_passes: bool) -> Result<Self> {
        let refused = perf::dummy().build().err();
        refused.map_or(Ok(()), |error| Err(perf::explain(error, "open perf events", None)))?;
        let mut lacking: Vec<String> = Vec::new();
        // Some members of a group, such as Top-down's, can't be opened without their leader.
        let tried: Vec<bool> = spec::groups(&events)
            .flat_map(|group| {
                group.iter().map(|event| {
                    facts::can_count(event) || fits(&[&[group[0].clone(), event.clone()]])
                })
            })
            .collect();
        let mut usable = tried.into_iter();
        for event in events.extract_if(.., |_| usable.next() == Some(false)) {
            lacking.extend((!lacking.contains(&event.name)).then_some(event.name));
        }
        let cause = if facts::has_pmu() {
            "this CPU, kernel or user can't count"
        } else {
            "no hardware PMU here, so these are not counted:"
        };
        let mut notes: Vec<String> = (!lacking.is_empty())
            .then(|| format!("{cause} {}", lacking.join(", ")))
            .into_iter()
            .collect();
        anyhow::ensure!(
            !events.is_empty(),
            "{}; `palpatine stat --list` shows what can be",
            notes.join("")
        );
        notes.extend(
            (!perf::may_observe_kernel())
                .then(|| "without privileges, only events in user mode are counted".into()),
        );

        let mut counters: Vec<Event> = Vec::new();
        for event in &events {
            counters.extend(
                counters
                    .iter()
                    .all(|known| !known.name.eq_ignore_ascii_case(&event.name))
                    .then(|| event.describe()),
            );
        }
        let groups: Vec<&[EventSpec]> = spec::groups(&events).collect();
        let passes =
            if in_passes { pack(&groups, &mut |chosen| fits(chosen)) } else { vec![groups] };
        Ok(Self { passes: passes.iter().map(|groups| groups.concat()).collect(), counters, notes })
    }
}

/// Whether the PMU can count all of these all the time: as one group, they get to run.
fn fits(groups: &[&[EventSpec]]) -> bool {
    let mut together: Vec<EventSpec> = Vec::new();
    for event in groups.iter().copied().flatten().filter(|event| !event.is_software()) {
        together.push(EventSpec { group: 1, ..event.clone() });
    }
    let mut totals = Totals::new(together);
    let has_run = |totals: &mut Totals| {
        std::thread::sleep(Duration::from_micros(200));
        totals.read().is_ok_and(|gains| gains.iter().all(|[_, _, running]| *running != 0))
    };
    totals.attach(Some(nix::unistd::gettid().as_raw() as u32)).is_ok() && has_run(&mut totals)
}

/// Sorts items into the fewest bins that each `fit`. An item that fits nowhere gets its own.
fn pack<T: Copy>(items: &[T], fit: &mut impl FnMut(&[T]) -> bool) -> Vec<Vec<T>> {
    fn place<T: Copy>(
        rest: &[T],
        bins: &mut Vec<Vec<T>>,
        most: usize,
        budget: &mut u32,
        fit: &mut impl FnMut(&[T]) -> bool,
    ) -> bool {
        let Some((item, rest)) = rest.split_first() else { return true };
        for bin in 0..most.min(bins.len() + 1) {
            if *budget == 0 {
                return false;
            }
            *budget -= 1;
            bins.resize(bins.len().max(bin + 1), Vec::new());
            bins[bin].push(*item);
            if (bins[bin].len() == 1 || fit(&bins[bin])) && place(rest, bins, most, budget, fit) {
                return true;
            }
            bins[bin].pop();
            bins.retain(|bin| !bin.is_empty());
        }
        false
    }
    /// Tries for each number of bins. Each opens events, so the search can't go on for ever.
    const TRIES: u32 = 2000;
    let attempt = |most| {
        let mut bins = Vec::new();
        place(items, &mut bins, most, &mut { TRIES }, fit).then_some(bins)
    };
    (1..items.len())
        .find_map(attempt)
        .unwrap_or_else(|| items.iter().map(|item| vec![*item]).collect())
}

/// One run's options. Times are in nanoseconds.
pub struct Run<'a> {
    pub target: &'a Target,
    pub interval: Option<u64>,
    pub duration: Option<u64>,
}

impl Run<'_> {
    /// Gives `tick` each interval as it ends, with a reading for each of `plan`'s counters.
    pub fn count(
        &self,
        plan: &Plan,
        pass: usize,
        supervisor: &mut Supervisor,
        tick: &mut dyn FnMut(Data),
    ) -> Result<Option<ExitStatus>> {
        let events = &plan.passes[pass];
        let mut totals = Totals::new(events.clone());
        let pids = self.target.running();
        for pid in &pids {
            procfs::each_thread(*pid, |tid| totals.attach(Some(tid)))?;
        }
        // The kernel counts a switch as its own work, so most users would read 0.
        let switches = EventSpec::parse("context-switches")?;
        let is_hidden = |event: &EventSpec| event.same_as(&switches) && !perf::may_observe_kernel();
        let hidden: Vec<bool> = events.iter().map(is_hidden).collect();
        let mut switched = count_switches(&pids);
        if matches!(self.target, Target::Command(_)) {
            totals.attach(None)?;
        }
        let origin = perf::now();
        if let Target::Command(words) = self.target {
            supervisor.start(words, None)?;
        }

        let (mut start, limit) = (0, self.duration.unwrap_or(u64::MAX));
        loop {
            let due = self
                .interval
                .map_or(u64::MAX, |length| Interval::around(start, length).end)
                .min(limit);
            let wait = due.saturating_sub(perf::now() - origin).min(if pids.is_empty() {
                1 << 40
            } else {
                GLANCE
            });
            // An interrupted wait only comes round again.
            let signals = ppoll(
                &mut [PollFd::new(supervisor.signals.as_fd(), PollFlags::POLLIN)],
                Some(Duration::from_nanos(wait).into()),
                None,
            );
            let end = perf::now() - origin;
            let are_gone =
                || !pids.is_empty() && pids.iter().all(|pid| procfs::live_folder(*pid).is_none());
            let is_over = (signals != Ok(0) && supervisor.poll()?) || end >= limit || are_gone();
            if end < due && !is_over {
                continue;
            }
            let gains = totals.read()?;
            let mut data = Data::new(plan.counters.len());
            let interval = data.intervals.push(Interval { start, end });
            data.push_row(interval, Owner::WHOLE_TARGET);
            for (counter, column) in plan.counters.iter().zip(&mut data.columns) {
                let own: Vec<usize> = (0..events.len())
                    .filter(|at| events[*at].name.eq_ignore_ascii_case(&counter.name))
                    .collect();
                let mut reading = once(own.iter().map(|at| totals.reading(*at, gains[*at])));
                if own.iter().any(|at| hidden[*at]) {
                    let before = switched;
                    switched = count_switches(&pids).max(before);
                    reading = Reading::exact((switched - before) as f64);
                }
                column.set(0, reading);
            }
            tick(data);
            if is_over {
                return supervisor.wait();
            }
            start = end;
        }
    }
}

/// The switches of these processes' live threads; or, without any, of the commands that have ended.
fn count_switches(pids: &[u32]) -> u64 {
    if pids.is_empty() {
        return getrusage(UsageWho::RUSAGE_CHILDREN).map_or(0, |usage| {
            (usage.voluntary_context_switches() + usage.involuntary_context_switches()) as u64
        });
    }
    let of_thread = |task: procfs::Task| {
        ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"]
            .map(|name| procfs::status(&task.folder, name)?.parse::<u64>().ok())
    };
    pids.iter().flat_map(|pid| procfs::threads(*pid)).flat_map(of_thread).flatten().sum()
}

/// An event in several groups is the same count seen several times: each sighting counts for as
/// long as it ran.
fn once(sightings: impl Iterator<Item = Reading> + Clone) -> Reading {
    let running: u64 = sightings.clone().map(|sighting| sighting.running).sum();
    let Some(first) = sightings.clone().next() else { return Reading::UNKNOWN };
    if running == 0 {
        return first;
    }
    let value = sightings
        .map(|sighting| sighting.value * (sighting.running as f64 / running as f64))
        .sum::<f64>()
        .round();
    Reading { value, enabled: first.enabled, running: running.min(first.enabled) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passes_are_the_fewest() {
        // Taking them in turn would need three.
        let bins = pack(&[2, 2, 3, 3, 1, 1], &mut |bin: &[u32]| bin.iter().sum::<u32>() <= 6);
        assert_eq!(bins.iter().map(|bin| bin.iter().sum::<u32>()).collect::<Vec<_>>(), [6, 6]);
        assert_eq!(
            pack(&[9, 1, 1], &mut |bin: &[u32]| bin.iter().sum::<u32>() <= 6),
            [vec![9], vec![1, 1]]
        );
    }

    #[test]
    fn an_event_in_two_groups_counts_once() {
        assert_eq!(
            once([Reading::scaled(30, 100, 25), Reading::scaled(50, 100, 50)].into_iter()),
            Reading { value: 107.0, enabled: 100, running: 75 }
        );
    }
}
