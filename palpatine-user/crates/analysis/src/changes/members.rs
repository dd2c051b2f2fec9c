//! The labels and the hosts that go with a change.

use std::collections::{BTreeMap, BTreeSet};

use palpatine_profile::{Interval, Labels, Owner, Profile};

use super::{Change, Kind, Pattern};
use crate::diff::Sides;
use crate::names::stable;
use crate::phases::service_of_threads;
use crate::table::first_event_samples;

pub const HOST: &str = "host";
/// Labels that are new after any restart, or that follow from the change itself.
const UNTELLING: [&str; 4] = ["cgroup", "container_id", "phase", "service"];
/// A value of a label has changed if that is this many times its sampling error.
const LEAST_STANDARD_ERRORS: f64 = 3.5;
/// The changed values must have this part of the change.
const MOST_OF_IT: f64 = 0.7;
/// The changed values tell nothing if they have more than this part of the service on both sides.
const MOST_COMMON: f64 = 0.6;

/// Costs as in a [`Change`].
#[derive(Clone, Copy, Default)]
struct Part {
    /// That of the change's function, or all if it has none.
    changed: f64,
    whole: f64,
    /// The sampling variance of `changed`.
    variance: f64,
}

impl Part {
    fn add(&mut self, other: Self) {
        self.changed += other.changed;
        self.whole += other.whole;
        self.variance += other.variance;
    }
}

/// The processes of a change's service, on one side of it.
#[derive(Default)]
pub struct Members {
    parts: Vec<(Labels, Part)>,
    /// The hosts that recorded anything, of any service.
    recorded: BTreeSet<String>,
}

impl Members {
    /// The processes of `change`'s service that have samples in `span`.
    pub fn new(profile: &Profile, span: Interval, change: &Change) -> Self {
        let Profile { code, data, meta, .. } = profile;
        let services = service_of_threads(profile);
        let function = change.function.as_deref().filter(|_| change.kind == Kind::Work).map(stable);
        let has_changed =
            code.stacks_with(|line| Some(stable(&code.names[line.function])) == function);
        let time = profile.gaps().recorded_time(span).max(1) as f64;
        let share_of = |interval: Interval| {
            interval.intersect(span).length() as f64 / interval.length().max(1) as f64
        };

        let mut parts: BTreeMap<Owner, Part> = BTreeMap::new();
        let mut active: BTreeSet<Owner> = BTreeSet::new();
        for sample in first_event_samples(profile) {
            let share = share_of(data.intervals.get(sample.interval));
            if share > 0.0 {
                active.insert(sample.owner());
            }
            if share > 0.0 && services[sample.thread] == change.service {
                let whole = share * sample.weight as f64 / time;
                let changed =
                    if function.is_none() || has_changed[sample.stack] { whole } else { 0.0 };
                let variance = changed * changed / (share * sample.count.max(1) as f64);
                parts.entry(sample.owner()).or_default().add(Part { changed, whole, variance });
            }
        }
        active.extend(
            data.rows()
                .filter(|row| share_of(data.intervals.get(row.interval)) > 0.0)
                .map(|row| row.owner),
        );
        let labelled = parts.into_iter().map(|(owner, part)| {
            let mut labels = meta.labels.clone();
            labels.extend(profile.own_labels(owner));
            (labels, part)
        });
        let hosts = active.into_iter().filter_map(|owner| profile.label(owner, HOST));
        Self { parts: labelled.collect(), recorded: hosts.map(String::from).collect() }
    }

    /// The members that lack the label have an empty value.
    fn by_value(&self, label: &str) -> BTreeMap<&str, Part> {
        let mut sums: BTreeMap<&str, Part> = BTreeMap::new();
        for (labels, part) in &self.parts {
            sums.entry(labels.get(label).map_or("", String::as_str)).or_default().add(*part);
        }
        sums
    }
}

impl Change {
    /// Finds its labels, its hosts and its pattern. It is `None` if the cost moved only because some
    /// hosts' agents began or ceased to record.
    pub fn attribute(mut self, members: Sides<&Members>) -> Option<Self> {
        let hosts = Comparison::new(members, HOST);
        if self.is_agents_doing(&hosts, members) {
            return None;
        }

        let all_labels =
            members.before.parts.iter().chain(&members.after.parts).map(|(labels, _)| labels);
        let names: BTreeSet<&String> = all_labels.flat_map(Labels::keys).collect();
        for name in names.into_iter().filter(|name| !UNTELLING.contains(&name.as_str())) {
            if let [value] = Comparison::new(members, name).changed_values(self.kind)[..] {
                self.labels.insert(name.clone(), value.into());
            }
        }
        self.hosts = hosts.changed_values(self.kind).into_iter().map(String::from).collect();
        let is_gradual = self.pattern == Pattern::Gradual;
        self.pattern = match self.hosts.len() {
            1 => Pattern::OneHost,
            _ if is_gradual && hosts.values.len() > 1 => Pattern::Rolling,
            0 => self.pattern,
            _ => Pattern::SomeHosts,
        };
        Some(self)
    }

    /// Whether the hosts that recorded on one side only make up the change.
    fn is_agents_doing(&self, hosts: &Comparison, members: Sides<&Members>) -> bool {
        let mut steady = Sides { before: Part::default(), after: Part::default() };
        let mut is_missing = Sides { before: false, after: false };
        for (host, part) in &hosts.values {
            let lacks = |side: &Members| !host.is_empty() && !side.recorded.contains(*host);
            is_missing.before |= lacks(members.before);
            is_missing.after |= lacks(members.after);
            if !lacks(members.before) && !lacks(members.after) {
                steady.before.add(part.before);
                steady.after.add(part.after);
            }
        }
        if self.kind != Kind::Work {
            let rise = |part: Sides<Part>| part.after.whole - part.before.whole;
            return (rise(hosts.all) - rise(steady)) / self.rise() > 0.5;
        }
        let shift = |part: Sides<Part>| {
            part.after.changed / part.after.whole - part.before.changed / part.before.whole
        };
        // Hosts that replace others may well bring another version.
        is_missing.before != is_missing.after && shift(steady) / shift(hosts.all) < 0.3
    }
}

/// The values of one label on both sides of a change.
struct Comparison<'a> {
    values: BTreeMap<&'a str, Sides<Part>>,
    all: Sides<Part>,
}

impl<'a> Comparison<'a> {
    fn new(members: Sides<&'a Members>, label: &str) -> Self {
        let zero = Sides { before: Part::default(), after: Part::default() };
        let mut comparison = Self { values: BTreeMap::new(), all: zero };
        for (value, part) in members.before.by_value(label) {
            comparison.values.entry(value).or_insert(zero).before = part;
            comparison.all.before.add(part);
        }
        for (value, part) in members.after.by_value(label) {
            comparison.values.entry(value).or_insert(zero).after = part;
            comparison.all.after.add(part);
        }
        comparison
    }

    /// The values that have the change, if the others don't.
    fn changed_values(&self, kind: Kind) -> Vec<&'a str> {
        if kind != Kind::Work {
            return self.standing_out(|part| part.before.whole, 1.5);
        }
        let usual_share = self.all.before.changed / self.all.before.whole;
        let own_share = |before: Part| {
            if before.whole > 0.0 { before.changed / before.whole } else { usual_share }
        };
        let by_own_past = |part: &Sides<Part>| own_share(part.before) * part.after.whole;
        let explained: f64 =
            self.values.values().map(|part| part.after.changed - by_own_past(part)).sum();
        if explained / (self.all.after.changed - usual_share * self.all.after.whole) >= 0.5 {
            return self.standing_out(by_own_past, f64::MAX);
        }
        // No value has changed in itself, but one that differs has become more common, as a version does.
        self.standing_out(|part| usual_share * part.after.whole, f64::MAX)
    }

    /// The values whose cost after the change is surely not the `expected` one, if they make up most of
    /// the change and no more than `most` times it.
    fn standing_out(&self, expected: impl Fn(&Sides<Part>) -> f64, most: f64) -> Vec<&'a str> {
        let change = self.all.after.changed - expected(&self.all);
        let mut values = Vec::new();
        let mut explained = 0.0;
        let mut presence = Sides { before: 0.0, after: 0.0 };
        for (value, part) in &self.values {
            let excess = (part.after.changed - expected(part)) * change.signum();
            // A cost that has fallen to nothing has the variance of the one that was expected.
            let of_expected = self.all.before.variance * expected(part) / self.all.before.changed;
            let noise = (part.after.variance + part.before.variance.max(of_expected)).sqrt();
            let has_its_part = excess / part.after.whole.max(part.before.whole)
                >= 0.5 * change.abs() / self.all.after.whole.max(self.all.before.whole);
            if excess >= LEAST_STANDARD_ERRORS * noise && has_its_part {
                values.push(*value);
                explained += excess / change.abs();
                presence.before += part.before.whole / self.all.before.whole;
                presence.after += part.after.whole / self.all.after.whole;
            }
        }
        let is_telling = (MOST_OF_IT..most).contains(&explained)
            && f64::min(presence.before, presence.after) <= MOST_COMMON
            && values.len() < self.values.len()
            && !values.contains(&"");
        if is_telling { values } else { Vec::new() }
    }
}
