//! Names each phase after what sets it apart from the others.

use std::collections::BTreeMap;

use palpatine_profile::units::{count, significant};
use palpatine_profile::{
    Code, EventId, FunctionId, IdVec, Line, Meta, OFF_CPU, OTHER_FUNCTIONS, Profile, Sample,
    find_event,
};
use rustc_hash::FxHashMap;

use super::features::Feature;
use super::ids::{GroupId, PhaseId};
use super::piece::Piece;
use super::segmentation::Segmentation;
use super::signals::is_ipc;
use crate::own::Ownership;
use crate::table::Costs;

/// The name of a phase that nothing sets apart.
const NAMELESS: &str = "steady";
/// About how many of a phase's samples are searched for functions.
const SEARCHED_SAMPLES: usize = 2000;
/// A function's share has to be this much higher than in any other phase to name this one.
const LEAST_LEAD: f64 = 0.1;
/// What the lead of a function counts for if its name would tell the user little.
const POOR_NAME_FACTOR: f64 = 0.6;
/// What the lead of a function counts for if it isn't the user's own. Both factors can apply.
const FOREIGN_FACTOR: f64 = 0.5;
/// A phase without rivals is named after the user's function that has this share of it, with the
/// libraries that it calls.
const LEAST_OWN_SHARE: f64 = 0.2;
/// The functions with at least this part of the best lead are as good, and the outermost wins.
const NEARLY_BEST: f64 = 0.9;
/// The prefixes of functions that only pass calls on.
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
/// The functions that every thread begins with.
const THREAD_ROOTS: [&str; 3] = ["clone", "clone3", "start_thread"];

/// What the selection has of a phase that is to be named.
pub struct Evidence<'a> {
    pub samples: &'a [&'a Sample],
    /// The function with the most self cost.
    pub hottest: Option<&'a str>,
    /// The cost of each sampled event.
    pub events: &'a Costs,
    /// The nanoseconds of its segments.
    pub time: u64,
}

/// Names phases one after the other, so that no two of a group get the same name.
pub struct Namer<'a> {
    profile: &'a Profile,
    segmentation: &'a Segmentation,
    ownership: Ownership,
    taken: IdVec<GroupId, Vec<String>>,
}

/// A function that could name a phase.
struct Candidate<'a> {
    name: &'a str,
    /// By how much its share exceeds that in any other phase, less a penalty for a poor name.
    lead: f64,
    /// Its least number of callers.
    depth: usize,
}

/// The function that the most samples are charged to.
struct Heaviest<'a> {
    name: &'a str,
    share: f64,
    /// The share of the samples that could be charged to any function.
    share_of_all_eligible: f64,
}

impl<'a> Namer<'a> {
    /// Starts with no name taken.
    pub fn new(profile: &'a Profile, segmentation: &'a Segmentation) -> Self {
        let ownership = Ownership::new(&profile.code);
        Self { profile, segmentation, ownership, taken: segmentation.groups.map(|_| Vec::new()) }
    }

    /// Chooses a phase's name, and keeps later phases from having it.
    pub fn name(&mut self, phase: PhaseId, evidence: &Evidence) -> String {
        let prototype = &self.segmentation.prototypes[phase];
        let mut name = if prototype.whole.is_idle() {
            "idle".into()
        } else if prototype.whole.code.is_empty() && self.segmentation.phase_count() > 1 {
            self.name_by_signal(phase).unwrap_or_else(|| NAMELESS.into())
        } else {
            let function = self.distinctive_function(phase, evidence.samples);
            let function = function.or_else(|| self.heaviest_own_function(evidence.samples));
            let function = function.or_else(|| self.heaviest_script_function(evidence.samples));
            let hottest = evidence.hottest.filter(|name| *name != OTHER_FUNCTIONS);
            function.or(hottest).unwrap_or(NAMELESS).to_owned()
        };
        if is_waiting(&self.profile.meta, evidence) {
            name += " (waiting)";
        }
        let taken = &mut self.taken[prototype.group];
        if taken.contains(&name) {
            name = format!("{name} ({phase})");
        }
        taken.push(name.clone());
        name
    }

    /// The level of IPC, or else of the signal that differs most from the other phases.
    fn name_by_signal(&self, phase: PhaseId) -> Option<String> {
        let prototype = &self.segmentation.prototypes[phase];
        let signals = &self.segmentation.groups[prototype.group].signals;
        let measured = signals.iter().enumerate().filter_map(|(index, signal)| {
            let level = prototype.whole.levels[index].mean()?;
            let contrast = if is_ipc(signal) { f64::MAX } else { self.total_change(index, level) };
            Some((signal, level, contrast))
        });
        // Of equals, `max_by` takes the last, and the first signal is wanted.
        let (signal, level, _) = measured.rev().max_by(|(.., a), (.., b)| a.total_cmp(b))?;
        Some(describe_level(&self.profile.meta, signal, level))
    }

    /// The sum of the relative differences between `level` and each phase's level of one signal.
    fn total_change(&self, signal: usize, level: f64) -> f64 {
        let prototypes = self.segmentation.prototypes.iter();
        let others = prototypes.filter_map(|other| other.whole.levels[signal].mean());
        others.map(|other| (other - level).abs() / other.abs().max(level.abs()).max(1e-9)).sum()
    }

    /// The outermost function that is in this phase and not in the group's other busy ones.
    fn distinctive_function(&self, phase: PhaseId, samples: &[&Sample]) -> Option<&'a str> {
        let code = &self.profile.code;
        let prototype = &self.segmentation.prototypes[phase];
        let rivals = self.rivals(phase);
        if rivals.is_empty() {
            return None;
        }

        let mut candidates = Vec::new();
        for (function, (depth, line)) in least_depths(code, samples) {
            let name = &code.names[function];
            let feature = Feature::of_name(name);
            let elsewhere =
                rivals.iter().map(|rival| rival.code.share(feature)).fold(0.0, f64::max);
            let mut lead = prototype.whole.code.share(feature) - elsewhere;
            if lead > LEAST_LEAD && !self.taken[prototype.group].contains(name) {
                if is_poor_name(code, function) {
                    lead *= POOR_NAME_FACTOR;
                }
                if !self.ownership.is_own(&line) {
                    lead *= FOREIGN_FACTOR;
                }
                candidates.push(Candidate { name, lead, depth });
            }
        }
        let best_lead = candidates.iter().map(|candidate| candidate.lead).fold(0.0, f64::max);
        candidates.retain(|candidate| candidate.lead >= NEARLY_BEST * best_lead);
        let outermost = candidates.iter().min_by_key(|candidate| (candidate.depth, candidate.name));
        outermost.map(|candidate| candidate.name)
    }

    /// The user's function that most of the samples are in, or go from into libraries.
    fn heaviest_own_function(&self, samples: &[&Sample]) -> Option<&'a str> {
        let heaviest = self.heaviest(samples, |line| self.ownership.is_own(line))?;
        (heaviest.share >= LEAST_OWN_SHARE).then_some(heaviest.name)
    }

    /// The script function, the user's or not, that most of the samples are in or below, if most
    /// samples have one. The hottest function of such a phase is often one of the runtime's helpers,
    /// which all phases share.
    fn heaviest_script_function(&self, samples: &[&Sample]) -> Option<&'a str> {
        let code = &self.profile.code;
        let is_written = |line: &Line| code.is_script(line.function) && line.source.is_some();
        let heaviest = self.heaviest(samples, is_written)?;
        (heaviest.share_of_all_eligible > 0.5).then_some(heaviest.name)
    }

    /// Charges each sample to its innermost eligible call, and returns who gets the most.
    fn heaviest(
        &self,
        samples: &[&Sample],
        is_eligible: impl Fn(&Line) -> bool,
    ) -> Option<Heaviest<'a>> {
        let code = &self.profile.code;
        let mut weights: BTreeMap<Option<&str>, f64> = BTreeMap::new();
        let running = samples.iter().filter(|sample| sample.event == EventId::FIRST);
        for sample in running.step_by(samples.len() / SEARCHED_SAMPLES + 1) {
            let eligible = code
                .calls(sample.stack)
                .find(|line| is_eligible(line) && !code.is_placeholder(line.function));
            let named = eligible.filter(|line| !code.functions[line.function].symbol.is_empty());
            *weights.entry(named.map(|line| &*code.names[line.function])).or_default() +=
                sample.weight as f64;
        }
        let whole: f64 = weights.values().sum();
        let without = weights.remove(&None).unwrap_or(0.0);
        let (name, weight) = weights.into_iter().max_by(|(_, a), (_, b)| a.total_cmp(b))?;
        Some(Heaviest {
            name: name?,
            share: weight / whole,
            share_of_all_eligible: 1.0 - without / whole,
        })
    }

    /// The other phases of the same group, apart from idle ones.
    fn rivals(&self, phase: PhaseId) -> Vec<&'a Piece> {
        let prototypes = &self.segmentation.prototypes;
        let group = prototypes[phase].group;
        let others =
            prototypes.enumerate().filter(|(id, other)| *id != phase && other.group == group);
        others.map(|(_, other)| &other.whole).filter(|other| !other.is_idle()).collect()
    }
}

/// The functions in some of `samples`, each with the least number of callers that it has there, and
/// one of its lines.
fn least_depths(code: &Code, samples: &[&Sample]) -> FxHashMap<FunctionId, (usize, Line)> {
    let mut depths = FxHashMap::default();
    for sample in samples.iter().step_by(samples.len() / SEARCHED_SAMPLES + 1) {
        let calls: Vec<&Line> = code.calls(sample.stack).collect();
        for (depth, line) in calls.into_iter().rev().enumerate() {
            let (least, _) = depths.entry(line.function).or_insert((depth, *line));
            *least = depth.min(*least);
        }
    }
    depths
}

fn is_poor_name(code: &Code, function: FunctionId) -> bool {
    code.in_kernel(function)
        || code.functions[function].symbol.is_empty()
        || code.is_placeholder(function)
        || code.binary_of(function).is_some_and(|binary| binary.runtime_of().is_some())
        || THREAD_ROOTS.contains(&code.names[function].trim_start_matches('_'))
        || PLUMBING.iter().any(|prefix| code.names[function].starts_with(prefix))
}

/// A signal's level in words. That of a counter is a rate a second.
fn describe_level(meta: &Meta, signal: &str, level: f64) -> String {
    if is_ipc(signal) {
        return format!("IPC {}", significant(level));
    }
    match find_event(&meta.counters, signal).map(|index| &meta.counters[index]) {
        Some(counter) if counter.is_time() => format!("{} CPUs", significant(level / 1e9)),
        Some(counter) if !counter.is_level() => format!("{signal} {}/s", count(level)),
        _ => format!("{signal} {}", count(level)),
    }
}

/// Whether a phase was blocked for more than half of its time, and on a CPU for less than a fifth.
fn is_waiting(meta: &Meta, Evidence { events, time, .. }: &Evidence) -> bool {
    let Some(off_cpu) = meta.event(OFF_CPU) else { return false };
    let samples_cpu_time = off_cpu != EventId::FIRST && meta.events[0].is_time();
    samples_cpu_time
        && events[off_cpu].weight > time / 2
        && events[EventId::FIRST].weight < time / 5
}
