//! The moments at which a service's cost moved, and the functions that explain them.
//!
//! 1. `history` gives each service a series for its whole cost, and one for each function's share of
//!    it. More load moves the first, and dearer work the others. `spikes` takes short excursions out.
//! 2. `jumps` tells a step in a series from noise and from a smooth rhythm. `sign` times such a step,
//!    and tells whether it passes.
//! 3. `moments` gathers the steps that happen together, and `stairs` joins those of a deployment.
//! 4. `culprits` names each moment's functions, from the stacks in its `scene`.
//! 5. `members` finds the labels and the hosts that go with a change.

mod culprits;
mod history;
mod jumps;
mod members;
mod moments;
mod regression;
mod scene;
mod sign;
mod spikes;
mod stairs;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use palpatine_profile::units::{DAY, SECOND};
use palpatine_profile::{Interval, Labels, Profile};

use self::history::{Bins, Functions, History};
pub use self::members::Members;
use crate::diff::Sides;

/// What happens this close to the same time on another day happens daily.
const DAILY_SLACK: u64 = 900 * SECOND;
/// Further hosts that change within this time belong to the same deployment.
const LONGEST_PAUSE: u64 = 2 * 3600 * SECOND;

/// What has moved.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// One function's cost, beside that of the others.
    Work,
    /// The cost of nearly all functions in proportion.
    Load,
    /// The cost of most of a service but not all, or of one that has only one function to speak of. The two
    /// then look the same.
    LoadOrWork,
    Started,
    Stopped,
}

/// How a change has spread.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pattern {
    AtOnce,
    /// Over some time, in one host or in a source without hosts.
    Gradual,
    /// From host to host, as a deployment does.
    Rolling,
    /// To one of several hosts.
    OneHost,
    /// To some of the hosts, at once.
    SomeHosts,
}

/// Why a step is no change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Passing {
    /// It happens at the same time on other days.
    Daily,
    /// It comes and goes.
    Recurring,
    /// It is undone soon, or undoes one that was just made.
    Brief,
}

/// One step in a service's cost. Costs are the first event's weight in a nanosecond, which for CPU
/// time makes them CPUs.
#[derive(Clone, Debug)]
pub struct Change {
    /// From its beginning until it was complete. That has no length if it came at once.
    pub time: Interval,
    pub service: String,
    pub kind: Kind,
    /// The function that explains it. More load has none.
    pub function: Option<String>,
    /// That function's cost with all that it calls, or else the service's.
    pub cost: Sides<f64>,
    pub service_cost: Sides<f64>,
    /// The times that those were measured in.
    pub windows: Sides<Interval>,
    pub passing: Option<Passing>,
    pub pattern: Pattern,
    /// The labels that the changed processes have and the others lack.
    pub labels: Labels,
    /// The hosts that changed, unless all did.
    pub hosts: Vec<String>,
}

impl Change {
    /// By how much its cost rose.
    pub fn rise(&self) -> f64 {
        self.cost.after - self.cost.before
    }

    /// Whether `other` is a step of the same thing in the same direction.
    fn is_like(&self, other: &Self) -> bool {
        self.service == other.service
            && self.function == other.function
            && self.kind == other.kind
            && self.rise() * other.rise() > 0.0
    }

    /// Marks it as daily if one of `yesterday`'s is like it. Those count from a time 0 that is
    /// `lead` nanoseconds before this one's.
    pub fn compare_with_yesterday(&mut self, yesterday: &[Self], lead: u64) {
        let is_echo = |other: &Self| {
            (other.time.start + DAY).abs_diff(self.time.start + lead) <= DAILY_SLACK
                && self.is_like(other)
                && (other.cost.before - self.cost.before).abs() < self.rise().abs() / 2.0
        };
        if yesterday.iter().any(is_echo) {
            self.passing = Some(Passing::Daily);
        }
    }
}

/// The steps in the first event, by service and then by time. They have neither labels nor hosts
/// until [`Change::attribute`].
pub fn find(profile: &Profile) -> Result<Vec<Change>> {
    ensure!(
        !profile.meta.events.is_empty(),
        "this source has no samples; `palpatine phases` finds changes in counters"
    );
    ensure!(
        profile.meta.interval_ns != 0,
        "this source has no times, so nothing changes in it; `palpatine diff` compares it with another"
    );
    let bins = Bins::new(profile);
    let functions = Functions::new(profile);
    let mut changes = Vec::new();
    for (service, samples) in history::samples_by_service(profile) {
        let Some(history) = History::new(profile, &bins, &functions, samples) else { continue };
        let mut moments = moments::find(&history);
        stairs::widen(&history, &mut moments);
        for index in 0..moments.len() {
            changes.extend(culprits::explain(&history, &service, &moments, index));
        }
    }
    Ok(changes)
}

/// Each service that dearer work has cost more, with that as a part of what it cost at first. That is
/// the most that its changes have added up to at any time, or the largest one.
pub fn rises(changes: &[Change]) -> BTreeMap<&str, f64> {
    let mut in_time: Vec<&Change> = changes
        .iter()
        .filter(|change| matches!(change.kind, Kind::Work | Kind::LoadOrWork))
        .collect();
    in_time.sort_by_key(|change| change.time);
    let mut rises: BTreeMap<&str, f64> = BTreeMap::new();
    let mut factors: BTreeMap<&str, f64> = BTreeMap::new();
    for change in in_time {
        let part = change.rise() / change.service_cost.before;
        let factor = factors.entry(&change.service).or_insert(1.0);
        *factor *= 1.0 + part;
        let rise = rises.entry(&change.service).or_default();
        *rise = rise.max(part).max(*factor - 1.0);
    }
    rises
}

/// Whether a source has enough intervals for [`find`] to see anything. A long recording has few, however
/// short they were at first, since those of its steady stretches are merged.
pub fn is_long_enough(profile: &Profile) -> bool {
    let bins = Bins::new(profile);
    let recorded = bins.recorded.iter().filter(|time| **time != 0);
    let coarsest_allowed = profile.duration() / jumps::FEWEST_BLOCKS as u64;
    let lengths = profile.data.intervals.iter().map(|time| time.intersect(profile.span).length());
    let too_coarse: u64 = lengths.filter(|length| *length > coarsest_allowed).sum();
    recorded.count() >= jumps::FEWEST_BLOCKS && too_coarse <= profile.duration() / 2
}

/// Joins the steps of a deployment that were seen host by host, and puts the costliest first.
/// `changes` are in the order of [`find`], and have been attributed.
pub fn rank(changes: Vec<Change>) -> Vec<Change> {
    let mut joined: Vec<Change> = Vec::new();
    for next in changes {
        match joined.iter_mut().rfind(|earlier| earlier.is_like(&next)) {
            Some(earlier) if goes_on_in(earlier, &next) => {
                earlier.time.end = next.time.end;
                earlier.cost.after = next.cost.after;
                earlier.service_cost.after = next.service_cost.after;
                earlier.windows.after = next.windows.after;
                if earlier.pattern != Pattern::Gradual {
                    earlier.pattern = Pattern::Rolling;
                }
                earlier.labels.retain(|name, value| {
                    name != members::HOST
                        && next.labels.get(name).is_none_or(|other| other == value)
                });
                earlier.hosts.extend(next.hosts);
                earlier.hosts.sort();
            }
            _ => joined.push(next),
        }
    }
    joined.sort_by(|a, b| b.rise().abs().total_cmp(&a.rise().abs()));
    joined
}

/// Whether `next` takes a change further: to other hosts, with the same labels, up the same slope,
/// or as the first or the last stair of a deployment.
fn goes_on_in(earlier: &Change, next: &Change) -> bool {
    let pause = next.time.start.saturating_sub(earlier.time.end);
    let has_other_hosts = !earlier.hosts.is_empty()
        && !next.hosts.is_empty()
        && !next.hosts.iter().any(|host| earlier.hosts.contains(host));
    let has_same_labels =
        !next.labels.is_empty() && next.labels == earlier.labels && next.hosts.len() != 1;
    let is_same_slope = pause < 3 * earlier.time.length().min(next.time.length());
    let is_its_stair =
        |flight: &Change| flight.pattern == Pattern::Rolling && pause <= flight.time.length();
    earlier.passing.is_none()
        && next.passing.is_none()
        && pause <= LONGEST_PAUSE
        && (has_other_hosts
            || has_same_labels
            || is_same_slope
            || is_its_stair(earlier)
            || is_its_stair(next))
}
