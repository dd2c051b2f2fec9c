//! What each phase of a selection is made of.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use palpatine_profile::{
    Event, EventId, IdVec, Interval, Overlaps, Profile, ResidentCurve, Sample, Total,
};
use rustc_hash::FxHashMap;

use super::cycles::{self, Cycle};
use super::ids::{GroupId, PhaseId};
use super::naming::{self, Namer};
use super::segmentation::Segmentation;
use super::settings::Settings;
use crate::metrics::{Metrics, Values};
use crate::table::{Cost, Costs, by_leaf};

/// How many of a phase's hottest functions are listed.
const TOP_FUNCTIONS: usize = 5;

/// A kind of behaviour, summed over its segments in the selection.
pub struct Phase {
    /// It holds in any selection of the same source.
    pub id: PhaseId,
    /// The function or the signal level that sets it apart from the group's other phases.
    pub name: String,
    /// The group that it is a phase of.
    pub group: GroupId,
    /// The nanoseconds of its segments.
    pub time: u64,
    /// Its part of the time of all the group's segments, from 0 to 1.
    pub share: f64,
    /// How many segments it has.
    pub visits: usize,
    /// The most bytes that its group had resident in any of them, if the source knows that.
    pub peak_resident: Option<u64>,
    /// The total of each counter.
    pub counters: Vec<Total>,
    /// The same readings, as ratios need them.
    pub overlaps: Overlaps,
    /// The cost of each sampled event.
    pub events: Vec<Cost>,
    /// By falling self cost.
    pub top_functions: Vec<TopFunction>,
    /// The short stretch of the whole source that is most like the phase.
    pub typical: Interval,
}

impl Phase {
    /// Its number and its name, as in `2 solve`.
    pub fn title(&self) -> String {
        format!("{} {}", self.id, self.name)
    }

    /// The weight of the first sampled event, or 0 if the source has none.
    pub fn weight(&self) -> u64 {
        self.events.first().map_or(0, |cost| cost.weight)
    }
}

/// One of a phase's hottest functions.
pub struct TopFunction {
    /// Its name for people.
    pub name: String,
    /// Its self cost as a part of the phase's, in the first sampled event.
    pub share: f64,
}

/// The phases, segments and cycles of a selection.
pub struct Phases {
    /// The segments that lie in the selection.
    pub segmentation: Segmentation,
    /// The phases that have such a segment, sorted by id.
    pub phases: Vec<Phase>,
    /// Sorted by group, and then by time.
    pub cycles: Vec<Cycle>,
    /// What each phase's [`Phase::events`] are the costs of.
    pub events: Vec<Event>,
    metrics: Metrics,
}

impl Phases {
    /// Describes the phases of `segmentation` by what is left in `profile`. Both must have been
    /// narrowed alike.
    pub fn new(profile: &Profile, segmentation: Segmentation) -> Self {
        let mut group_times = segmentation.groups.map(|_| 0);
        for segment in &segmentation.segments {
            group_times[segment.group] += segment.span.length();
        }
        let tallies = tally(profile, &segmentation);
        let peaks = peaks_of_memory(profile, &segmentation);
        let mut namer = Namer::new(profile, &segmentation);
        let mut phases = Vec::new();
        for ((id, prototype), tally) in segmentation.prototypes.enumerate().zip(tallies) {
            if tally.visits == 0 {
                continue;
            }
            let events = event_costs(profile, &tally.samples);
            let top_functions = top_functions(profile, &tally.samples, &events);
            let evidence = naming::Evidence {
                samples: &tally.samples,
                hottest: top_functions.first().map(|function| function.name.as_str()),
                events: &events,
                time: tally.time,
            };
            phases.push(Phase {
                id,
                name: namer.name(id, &evidence),
                group: prototype.group,
                time: tally.time,
                share: tally.time as f64 / group_times[prototype.group].max(1) as f64,
                visits: tally.visits,
                peak_resident: peaks[id],
                counters: tally.counters,
                overlaps: tally.overlaps,
                events: events.to_vec(),
                top_functions,
                typical: prototype.typical,
            });
        }
        let cycles = cycles::find(&segmentation.segments);
        let metrics = Metrics::new(&profile.meta, &profile.meta.counters);
        Self { segmentation, phases, cycles, events: profile.meta.events.clone(), metrics }
    }

    /// The phases that the automatic method finds, unless the source lacks what that takes.
    pub fn automatic(profile: &Profile) -> Option<Self> {
        let segmentation = Segmentation::new(profile, &Settings::default()).ok()?;
        Some(Self::new(profile, segmentation))
    }

    /// The phase with this id, if it has time in the selection.
    pub fn get(&self, id: PhaseId) -> Option<&Phase> {
        let index = self.phases.binary_search_by_key(&id, |phase| phase.id).ok()?;
        Some(&self.phases[index])
    }

    /// One group's phases, by id.
    pub fn of_group(&self, group: GroupId) -> impl Iterator<Item = &Phase> {
        self.phases.iter().filter(move |phase| phase.group == group)
    }

    /// The groups that have time in the selection, by falling weight of the first sampled event.
    pub fn busiest_groups(&self) -> Vec<GroupId> {
        let mut weights: BTreeMap<GroupId, u128> = BTreeMap::new();
        for phase in &self.phases {
            *weights.entry(phase.group).or_default() += u128::from(phase.weight());
        }
        let mut groups: Vec<GroupId> = weights.keys().copied().collect();
        groups.sort_by_key(|group| Reverse(weights[group]));
        groups
    }

    /// The metrics that follow from a phase's counters.
    pub fn metrics_of(&self, phase: &Phase) -> Values<'_> {
        self.metrics.of_totals(&phase.counters, &phase.overlaps, phase.time)
    }
}

/// What a selection has of one phase.
struct Tally<'a> {
    samples: Vec<&'a Sample>,
    counters: Vec<Total>,
    overlaps: Overlaps,
    time: u64,
    visits: usize,
}

/// Sorts the segments, the samples and the counter readings into their phases.
fn tally<'a>(profile: &'a Profile, segmentation: &Segmentation) -> IdVec<PhaseId, Tally<'a>> {
    let data = &profile.data;
    let mut tallies = segmentation.prototypes.map(|_| Tally {
        samples: Vec::new(),
        counters: vec![Total::default(); data.columns.len()],
        overlaps: Overlaps::default(),
        time: 0,
        visits: 0,
    });
    for segment in &segmentation.segments {
        tallies[segment.phase].time += segment.span.length();
        tallies[segment.phase].visits += 1;
    }
    let mut locator = segmentation.locator();
    for sample in &data.samples {
        if let Some(phase) = locator.phase_of(data, sample) {
            tallies[phase].samples.push(sample);
        }
    }
    for (index, row) in data.rows().enumerate() {
        if let Some(phase) = locator.phase_at(data.intervals.get(row.interval), row.owner.thread) {
            for (total, column) in tallies[phase].counters.iter_mut().zip(&data.columns) {
                *total += column.get(index);
            }
            tallies[phase].overlaps.add(data, index, 1.0);
        }
    }
    tallies
}

fn peaks_of_memory(profile: &Profile, segmentation: &Segmentation) -> IdVec<PhaseId, Option<u64>> {
    let residences = segmentation.residences_by_group(profile);
    let curves = residences.map(ResidentCurve::new);
    let mut peaks = segmentation.prototypes.map(|_| None);
    for segment in &segmentation.segments {
        peaks[segment.phase] = curves[segment.group].peak(segment.span).max(peaks[segment.phase]);
    }
    peaks
}

fn event_costs(profile: &Profile, samples: &[&Sample]) -> Costs {
    let mut costs = Cost::zeros(profile.meta.events.len());
    for sample in samples {
        costs[sample.event] += Cost::of(sample);
    }
    costs
}

/// `events` are the costs of all of `samples`.
fn top_functions(profile: &Profile, samples: &[&Sample], events: &Costs) -> Vec<TopFunction> {
    let code = &profile.code;
    let running = samples.iter().copied().filter(|sample| sample.event == EventId::FIRST);
    // As in a table, the functions of one name and library are one.
    let mut costs: FxHashMap<(&str, &str), Cost> = FxHashMap::default();
    for ((leaf, _), cost) in by_leaf(code, running) {
        let function = code.lines[leaf][0].function;
        *costs.entry((&code.names[function], code.library_of(function))).or_default() += cost;
    }
    let mut costs: Vec<_> = costs.into_iter().filter(|(_, cost)| cost.weight != 0).collect();
    costs.sort_unstable_by_key(|(function, cost)| (Reverse(cost.weight), *function));
    let top = |((name, _), cost): ((&str, _), Cost)| TopFunction {
        name: name.into(),
        share: cost.share_of(events[EventId::FIRST]),
    };
    costs.into_iter().take(TOP_FUNCTIONS).map(top).collect()
}
