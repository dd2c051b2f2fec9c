//! Reduces a profile to its time, its workers, and the time that each function adds to it.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use palpatine_profile::{Interval, Profile, Sample, ThreadId};

use crate::balance::{Activity, Efficiencies, ParallelRun, RANK, mpi_call_name, mpi_calls};
use crate::names::stable;
use crate::own::Ownership;
use crate::steps::iterations;
use crate::table::first_event_samples;

/// A run is cut into this many stretches, in which its busy threads are counted.
const STRETCHES: u64 = 20;
/// A thread is busy in a stretch if it has this share of the busiest one's time there.
const BUSY_SHARE: f64 = 0.2;
/// The names of the rows for waiting, where no call is known.
const IN_MPI: &str = "[in MPI]";
const IN_OPENMP: &str = "[in the OpenMP runtime]";

/// One run, reduced to what a comparison needs.
pub struct Run {
    /// What the user calls it.
    pub name: String,
    /// How many ranks it has, or 1 without MPI.
    pub ranks: usize,
    /// How many ranks and threads work in all.
    pub workers: usize,
    /// Its nanoseconds, without `MPI_Init` and `MPI_Finalize`.
    pub time: f64,
    /// The iterations of its main loop, if it has one.
    pub steps: Option<u64>,
    /// Its POP efficiencies.
    pub efficiencies: Efficiencies,
    /// The model of its CPUs, if that is known.
    pub(super) cpu: Option<String>,
    pub(super) functions: BTreeMap<String, FunctionTime>,
}

/// A function's nanoseconds in one run, with the libraries that it calls.
#[derive(Clone, Copy, Default)]
pub(super) struct FunctionTime {
    /// In all workers together.
    sum: f64,
    /// What it adds to the run: the time of the worker that has the most, or for waiting, the least.
    pub critical: f64,
    is_waiting: bool,
}

impl Run {
    /// It fails for a source that doesn't tell how long the program took, or in what. Without
    /// a number of `workers`, they are counted.
    pub fn new(name: String, profile: &Profile, workers: Option<usize>) -> Result<Self> {
        let meta = &profile.meta;
        ensure!(
            meta.interval_ns != 0 && profile.duration() != 0,
            "{name} has no times, so it doesn't tell how long the run took; use `palpatine record`"
        );
        ensure!(
            meta.events.first().is_some_and(|event| event.is_time())
                && first_event_samples(profile).next().is_some(),
            "{name} has no samples of CPU time; record it with the default event"
        );
        ensure!(
            profile.accounts.finished || meta.unwind.is_empty(),
            "{name} is unfinished, so it doesn't tell how long the run took; record it to its end"
        );
        let parallel = ParallelRun::new(profile);
        let span = parallel.as_ref().and_then(ParallelRun::mpi_span).unwrap_or(profile.span);
        let ranks = parallel.as_ref().map_or(1, |run| run.ranks().max(1));
        let workers = workers.unwrap_or_else(|| match &parallel {
            Some(run) => ranks * run.threads(),
            None => busy_threads(profile),
        });
        Ok(Self {
            name,
            ranks,
            workers,
            time: span.length().min(profile.duration()) as f64,
            steps: iterations(profile).first().map(|main| main.count),
            efficiencies: parallel.map(|run| run.efficiencies(&[profile.span])).unwrap_or_default(),
            cpu: meta.labels.get("cpu_model").cloned(),
            functions: function_times(profile, span, ranks, workers),
        })
    }

    /// The share of its computing that is in functions which `other` has too.
    pub(super) fn shared_with(&self, other: &Self) -> f64 {
        let computing = || self.functions.iter().filter(|(_, time)| !time.is_waiting);
        let shared = computing().filter(|(name, _)| other.functions.contains_key(*name));
        shared.map(|(_, time)| time.sum).sum::<f64>()
            / computing().map(|(_, time)| time.sum).sum::<f64>()
    }
}

/// How many threads work at once. The stretch with the most is left out, since threads that follow
/// each other overlap in one. Where ranks have most of the time, the launcher's threads don't count.
fn busy_threads(profile: &Profile) -> usize {
    let stretch = (profile.span.length() / STRETCHES).max(profile.meta.interval_ns);
    let mut stretches: BTreeMap<u64, BTreeMap<ThreadId, f64>> = BTreeMap::new();
    let is_of_rank: Vec<bool> =
        profile.threads.ids().map(|thread| profile.label(thread, RANK).is_some()).collect();
    let time_of = |of_ranks: bool| -> f64 {
        let samples = first_event_samples(profile);
        let own = samples.filter(|sample| is_of_rank[sample.thread.index()] == of_ranks);
        own.map(|sample| sample.weight as f64).sum()
    };
    let is_launched = time_of(true) > time_of(false);
    let may_work = |sample: &&Sample| !is_launched || is_of_rank[sample.thread.index()];
    for sample in first_event_samples(profile).filter(may_work) {
        let threads = stretches
            .entry(profile.data.intervals.get(sample.interval).start / stretch)
            .or_default();
        *threads.entry(sample.thread).or_default() += sample.weight as f64;
    }
    let busy = |threads: &BTreeMap<ThreadId, f64>| {
        let most = threads.values().copied().fold(0.0, f64::max);
        threads.values().filter(|time| **time >= BUSY_SHARE * most).count()
    };
    let mut counts: Vec<usize> = stretches.values().map(busy).collect();
    counts.sort_unstable();
    counts.iter().rev().nth(1).or(counts.last()).copied().unwrap_or(1)
}

fn function_times(
    profile: &Profile,
    span: Interval,
    ranks: usize,
    workers: usize,
) -> BTreeMap<String, FunctionTime> {
    let Profile { code, data, .. } = profile;
    let own_lines = Ownership::new(code).innermost(code);
    let activity_of = Activity::of_stacks(code);
    let calls = mpi_calls(code);
    let mut by_stack: BTreeMap<_, f64> = BTreeMap::new();
    for sample in first_event_samples(profile) {
        if data.intervals.get(sample.interval).intersect(span).length() != 0 {
            *by_stack.entry((sample.stack, sample.thread)).or_default() += sample.weight as f64;
        }
    }

    let mut threads: BTreeMap<String, (Activity, BTreeMap<ThreadId, f64>)> = BTreeMap::new();
    for ((stack, thread), time) in by_stack {
        let activity = activity_of[stack];
        let name = match activity {
            Activity::Mpi => calls[stack]
                .and_then(|call| mpi_call_name(code, call.function?))
                .unwrap_or(IN_MPI.into()),
            Activity::OpenMp => IN_OPENMP.into(),
            Activity::Computing => {
                let in_user_space =
                    || code.calls(stack).find(|line| !code.in_kernel(line.function)).copied();
                let Some(line) = own_lines[stack].or_else(in_user_space) else { continue };
                stable(&code.names[line.function]).into()
            }
        };
        *threads.entry(name).or_insert((activity, BTreeMap::new())).1.entry(thread).or_default() +=
            time;
    }

    let function_time = |(activity, threads): (Activity, BTreeMap<ThreadId, f64>)| {
        let mut times: Vec<f64> = threads.into_values().collect();
        times.sort_by(|a, b| b.total_cmp(a));
        let sum: f64 = times.iter().sum();
        // Waiting for a slower worker is that worker's time, so only what all of them wait counts.
        let critical = match activity {
            Activity::Computing => times[0].max(sum / workers as f64),
            Activity::Mpi => times.get(ranks - 1).copied().unwrap_or(0.0),
            Activity::OpenMp => times.get(workers - 1).copied().unwrap_or(0.0),
        };
        FunctionTime { sum, critical, is_waiting: activity != Activity::Computing }
    };
    let mut functions: BTreeMap<String, FunctionTime> =
        threads.into_iter().map(|(name, times)| (name, function_time(times))).collect();

    // Workers that wait for each other in turn all wait, though one of them computes at any moment.
    let critical = |is_waiting: bool| -> f64 {
        functions
            .values()
            .filter(|time| time.is_waiting == is_waiting)
            .map(|time| time.critical)
            .sum()
    };
    let scale =
        ((span.length() as f64 - critical(false)) / critical(true).max(1.0)).clamp(0.0, 1.0);
    for time in functions.values_mut().filter(|time| time.is_waiting) {
        time.critical *= scale;
    }
    functions
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::labelled;

    #[test]
    fn a_launcher_is_no_worker_and_an_idle_rank_hides_none() {
        let launched = [("", "launch", 300), ("0", "solve", 900), ("1", "solve", 900)];
        assert_eq!(busy_threads(&labelled(RANK, &launched)), 2);

        let beside_a_rank =
            [("", "solve", 900), ("", "solve", 900), ("", "solve", 900), ("0", "idle", 9)];
        let mut profile = labelled(RANK, &beside_a_rank);
        // The three workers' entries are of one thread so far.
        for sample in &mut profile.data.samples[1..3] {
            let twin = profile.threads[sample.thread].clone();
            sample.thread = profile.threads.push(twin);
        }
        assert_eq!(busy_threads(&profile), 3);
    }
}
