//! What each phase is made of, and what to call it.

use palpatine_profile::units::{count, significant};
use palpatine_profile::{FunctionId, Interval, OFF_CPU, Profile, Sample, Total};
use rustc_hash::FxHashMap;

use super::cluster::Labelled;
use super::cycles::{self, Cycle};
use super::features::feature;
use super::piece::{MS, Piece};
use super::reader::Reader;
use super::{GroupId, Kind, PhaseId, Segmentation, Settings};
use crate::metrics::Metrics;
use crate::table::{By, Cost, Row, Table};

const TOP_FUNCTIONS: usize = 5;
/// Stretches of a phase that are tried for the most typical one.
const TRIES: usize = 64;
/// Phases of two recordings match if no function's share differs by more than this.
const MATCH: f64 = 0.5;

/// Functions that only pass calls on, and so make poor names.
const PLUMBING: [&str; 9] = [
    "PyObject_",
    "_PyObject_",
    "_PyFunction_",
    "_PyEval_",
    "PyEval_",
    "PyVectorcall_",
    "GOMP_",
    "std::_Function",
    "core::ops::",
];

pub struct Phase {
    pub id: PhaseId,
    pub name: String,
    pub group: GroupId,
    /// Nanoseconds, and their share of the group's.
    pub time: u64,
    pub share: f64,
    pub visits: usize,
    pub counters: Vec<Total>,
    /// For each sampled event.
    pub events: Vec<Cost>,
    /// By self cost.
    pub top: Vec<Row>,
    pub typical: Interval,
}

pub struct Phases {
    pub segmentation: Segmentation,
    /// Those that have time in the selection.
    pub phases: Vec<Phase>,
    pub cycles: Vec<Cycle>,
    pub metrics: Metrics,
}

/// The phase of another source that is most like one of this source.
pub struct Counterpart<'a> {
    pub phase: &'a Phase,
    /// From 0 to 1, where 1 means that they can't be told apart.
    pub likeness: f64,
}

/// One for each number in `labelled`.
pub(super) fn kinds(reader: &mut Reader, labelled: &Labelled, group: GroupId) -> Vec<Kind> {
    let mut stays = Vec::new();
    for (steps, label) in labelled {
        stays.resize(stays.len().max(*label as usize + 1), Vec::new());
        stays[*label as usize].push(steps.clone());
    }
    let timeline = reader.timeline;
    let kind = |stays: Vec<std::ops::Range<usize>>| {
        let mut whole = Piece::default();
        stays.iter().for_each(|steps| whole.add(&reader.piece(steps.clone())));
        let stride = stays.iter().map(ExactSizeIterator::len).sum::<usize>() / TRIES + 1;
        let starts = stays
            .iter()
            .flat_map(|steps| steps.clone().map(|start| (start, steps.end)))
            .step_by(stride);
        let least = if reader.has_code() { 100.0 * MS } else { 0.0 };
        let tried = starts.map(|(start, limit)| {
            let is_long = |end: &usize| timeline.span_of(&(start..*end)).length() as f64 >= least;
            let piece = reader.piece(start..(start + 1..limit).find(is_long).unwrap_or(limit));
            (piece.time < least, reader.distance(&piece, &whole), timeline.span_of(&piece.steps))
        });
        let typical =
            tried.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))).map(|best| best.2);
        Kind { group, whole, typical: typical.unwrap_or_default() }
    };
    stays.into_iter().map(kind).collect()
}

impl Phases {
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

    pub fn new(profile: &Profile, segmentation: Segmentation) -> Self {
        let Profile { meta, data, .. } = profile;
        let count = segmentation.kinds.len();
        let mut samples: Vec<Vec<&Sample>> = vec![Vec::new(); count];
        let mut counters = vec![vec![Total::default(); data.columns.len()]; count];
        let mut locator = segmentation.locator();
        for sample in &data.samples {
            if let Some(phase) = locator.phase_of(data, sample) {
                samples[phase.index()].push(sample);
            }
        }
        for (index, row) in data.rows().enumerate() {
            if let Some(phase) =
                locator.phase_at(data.intervals.get(row.interval), row.owner.thread)
            {
                for (total, column) in counters[phase.index()].iter_mut().zip(&data.columns) {
                    *total += column.get(index);
                }
            }
        }
        let (mut stays, mut group_times) =
            (vec![(0, 0); count], vec![0; segmentation.groups.len()]);
        for segment in &segmentation.segments {
            let (time, visits) = &mut stays[segment.phase.index()];
            (*time, *visits) = (*time + segment.span.length(), *visits + 1);
            group_times[segment.group.index()] += segment.span.length();
        }

        let mut phases: Vec<Phase> = Vec::new();
        for (index, (kind, counters)) in segmentation
            .kinds
            .iter()
            .zip(counters)
            .enumerate()
            .filter(|(index, _)| stays[*index].1 != 0)
        {
            let (samples, (time, visits)) = (&samples[index], stays[index]);
            let mut events = vec![Cost::default(); meta.events.len()];
            samples.iter().for_each(|sample| events[sample.event.index()] += Cost::of(sample));
            let mut top = Table::of_samples(profile, &By::Function, samples.iter().copied()).rows;
            top.truncate(TOP_FUNCTIONS);
            top.retain(|row| row.self_cost[palpatine_profile::EventId::FIRST].weight != 0);
            let taken = |name: &str| {
                phases.iter().any(|other| other.group == kind.group && other.name == name)
            };
            let mut name = name(profile, &segmentation, index, samples, top.first(), &taken);
            let is_blocked = meta.event(OFF_CPU).is_some_and(|blocked| {
                blocked.index() != 0 && events[blocked.index()].weight > time / 2
            });
            if is_blocked && meta.events[0].is_time() && events[0].weight < time / 5 {
                name += " (waiting)";
            }
            if taken(&name) {
                name = format!("{name} ({})", index + 1);
            }
            let share = time as f64 / group_times[kind.group.index()].max(1) as f64;
            phases.push(Phase {
                id: PhaseId::new(index),
                name,
                group: kind.group,
                time,
                share,
                visits,
                counters,
                events,
                top,
                typical: kind.typical,
            });
        }
        Self {
            cycles: cycles::find(&segmentation.segments),
            segmentation,
            phases,
            metrics: Metrics::new(meta, &meta.counters),
        }
    }

    /// The phase of `other` that is most like `phase`, and their likeness from 0 to 1.
    pub fn counterpart<'a>(&self, phase: &Phase, other: &'a Self) -> Option<Counterpart<'a>> {
        fn parts<'a>(phases: &'a Phases, phase: &Phase) -> (&'a Piece, &'a [String]) {
            let Segmentation { kinds, groups, .. } = &phases.segmentation;
            (&kinds[phase.id].whole, &groups[phase.group].signals)
        }
        let (own, signals) = parts(self, phase);
        let distance = |candidate: &Phase| {
            let (theirs, their_signals) = parts(other, candidate);
            let gaps = signals.iter().zip(own.levels).filter_map(|(name, level)| {
                let (p, q) = (
                    level.mean()?,
                    theirs.levels[their_signals.iter().position(|other| other == name)?].mean()?,
                );
                Some((p - q).abs() / p.abs().max(q.abs()).max(f64::MIN_POSITIVE))
            });
            match [own, theirs].map(|piece| piece.idle_share() > 0.5) {
                [true, true] => 0.0,
                [false, false] if own.code.samples != 0.0 && theirs.code.samples != 0.0 => {
                    own.code.distance(&theirs.code)
                }
                [false, false] => gaps.take(1).map(|gap| 2.0 * gap).next().unwrap_or(1.0),
                _ => 1.0,
            }
        };
        let nearest = other
            .phases
            .iter()
            .map(|candidate| (candidate, distance(candidate)))
            .min_by(|a, b| a.1.total_cmp(&b.1));
        nearest
            .filter(|nearest| nearest.1 <= MATCH)
            .map(|(phase, distance)| Counterpart { phase, likeness: 1.0 - distance })
    }
}

/// The outermost function that is in this phase and not in the group's others.
fn name(
    profile: &Profile,
    segmentation: &Segmentation,
    index: usize,
    samples: &[&Sample],
    hottest: Option<&Row>,
    taken: &dyn Fn(&str) -> bool,
) -> String {
    let (code, kind) = (&profile.code, &segmentation.kinds[PhaseId::new(index)]);
    let own = &kind.whole;
    if own.idle_share() > 0.5 {
        return "idle".into();
    }
    if own.code.samples == 0.0 && segmentation.kinds.len() > 1 {
        // IPC, or else the signal that differs most from the other phases.
        let levels = segmentation.groups[kind.group]
            .signals
            .iter()
            .enumerate()
            .filter_map(|(at, signal)| Some((at, signal, own.levels[at].mean()?)));
        let lead = |(at, signal, level): &(usize, &String, f64)| {
            let others =
                segmentation.kinds.iter().filter_map(|other| other.whole.levels[*at].mean());
            if signal.eq_ignore_ascii_case("ipc") {
                f64::MAX
            } else {
                others
                    .map(|other| (other - level).abs() / other.abs().max(level.abs()).max(1e-9))
                    .sum()
            }
        };
        let level = levels
            .rev()
            .max_by(|a, b| lead(a).total_cmp(&lead(b)))
            .map(|(_, signal, level)| (signal, level));
        return level.map_or(
            "steady".into(),
            |(signal, level)| match palpatine_profile::find_event(&profile.meta.counters, signal) {
                _ if signal.eq_ignore_ascii_case("ipc") => format!("IPC {}", significant(level)),
                Some(counter) if profile.meta.counters[counter].is_time() => {
                    format!("{} CPUs", significant(level / 1e9))
                }
                Some(counter) if !profile.meta.counters[counter].is_level() => {
                    format!("{signal} {}/s", count(level))
                }
                _ => format!("{signal} {}", count(level)),
            },
        );
    }
    let others = segmentation
        .kinds
        .iter()
        .enumerate()
        .filter(|(at, other)| *at != index && other.group == kind.group);
    let others: Vec<&Piece> =
        others.map(|(_, other)| &other.whole).filter(|other| other.idle_share() <= 0.5).collect();

    // Each function's least depth below the root.
    let mut depths: FxHashMap<FunctionId, usize> = FxHashMap::default();
    for sample in samples.iter().step_by(samples.len() / 2000 + 1) {
        let calls: Vec<FunctionId> = code.calls(sample.stack).map(|line| line.function).collect();
        for (depth, function) in calls.into_iter().rev().enumerate() {
            depths.entry(function).and_modify(|least| *least = depth.min(*least)).or_insert(depth);
        }
    }
    let score = |(function, depth): (FunctionId, usize)| {
        let name = &code.names[function];
        let id = feature(name);
        let elsewhere = others.iter().map(|other| other.code.share(id)).reduce(f64::max)?;
        let is_unhelpful = code.in_kernel(function)
            || code.functions[function].symbol.is_empty()
            || PLUMBING.iter().any(|start| name.starts_with(start));
        let lead = own.code.share(id) - elsewhere;
        (lead > 0.1 && !taken(name)).then_some((
            lead * if is_unhelpful { 0.6 } else { 1.0 },
            depth,
            name,
        ))
    };
    let scored: Vec<_> = depths.into_iter().filter_map(score).collect();
    let best = scored.iter().map(|entry| entry.0).fold(0.0, f64::max);
    let outermost =
        scored.iter().filter(|entry| entry.0 >= 0.9 * best).map(|entry| (entry.1, entry.2)).min();
    outermost
        .map(|entry| entry.1)
        .or(hottest.map(|row| &row.name))
        .map_or("steady".into(), String::clone)
}
