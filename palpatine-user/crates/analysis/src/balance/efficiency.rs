//! The efficiencies of the POP centre of excellence, which say where a parallel run loses its time.
//!
//! A member's useful time is that outside the parallel runtime. With `T` the time of the run:
//! load balance is mean(useful) / max(useful), communication efficiency is max(useful) / T, and
//! parallel efficiency is their product.

use std::collections::BTreeMap;

use palpatine_profile::{
    EventId, FunctionId, IdVec, Interval, OFF_CPU, Profile, RUN_DELAY, Sample, StackId, ThreadId,
    find_event,
};

use super::activity::{Activity, HELPER_SHARE, RANK};
use super::mpi_calls::{mpi_call_name, mpi_calls};
use super::regions::in_regions;
use crate::table::first_event_samples;

/// Beside its time in regions, a worker has at most this part in stacks that don't show theirs.
const MOST_SERIAL_OF_WORKER: f64 = 0.05;

/// The efficiencies of one level of parallelism. Each runs from 0 to 1.
#[derive(Clone, Copy)]
pub struct Efficiency {
    /// How many ranks there are, or threads in a process.
    pub members: usize,
    /// The mean useful time over the largest.
    pub load_balance: f64,
    /// The largest useful time over the time of the run.
    pub communication: f64,
    /// For threads: the share of the time in which only the main thread works, outside any region.
    pub serial_share: Option<f64>,
}

impl Efficiency {
    /// The share of all members' time that is useful.
    pub fn parallel(self) -> f64 {
        self.load_balance * self.communication
    }

    fn of(useful: &[f64], time: f64) -> Option<Self> {
        let most = useful.iter().copied().fold(0.0, f64::max);
        (useful.len() >= 2 && most > 0.0 && time > 0.0).then(|| Self {
            members: useful.len(),
            load_balance: useful.iter().sum::<f64>() / useful.len() as f64 / most,
            communication: (most / time).min(1.0),
            serial_share: None,
        })
    }
}

/// A program may have both levels.
#[derive(Clone, Copy, Default)]
pub struct Efficiencies {
    /// Of the MPI ranks.
    pub ranks: Option<Efficiency>,
    /// Of the OpenMP threads, in the time outside MPI. It is the mean over the processes.
    pub threads: Option<Efficiency>,
}

/// A thread's time in each part of the program, in nanoseconds.
#[derive(Clone, Copy, Default)]
struct Times {
    serial: f64,
    parallel: f64,
    mpi: f64,
    openmp: f64,
}

impl Times {
    fn all(self) -> f64 {
        self.serial + self.parallel + self.mpi + self.openmp
    }
}

/// One process of the run.
struct Member {
    pid: u32,
    is_rank: bool,
    /// From its first sample to its last, without `MPI_Init` and `MPI_Finalize`.
    span: Interval,
    /// The tids of its threads that have been in a parallel region.
    team: Vec<u32>,
    running: f64,
}

/// The processes of a run that use MPI or OpenMP.
pub struct ParallelRun<'a> {
    profile: &'a Profile,
    members: Vec<Member>,
    member_of: IdVec<ThreadId, Option<usize>>,
    activity_of: IdVec<StackId, Activity>,
    in_region: IdVec<StackId, bool>,
    /// The wall time that a nanosecond on a CPU stands for, since threads also wait for CPUs.
    stretch: f64,
}

impl<'a> ParallelRun<'a> {
    /// `None` unless the profile has times, and CPU time in MPI or OpenMP.
    pub fn new(profile: &'a Profile) -> Option<Self> {
        let Profile { meta, code, .. } = profile;
        let is_cpu_time = meta
            .events
            .first()
            .is_some_and(|event| event.is_time() && event.name.ends_with("-clock"));
        if meta.interval_ns == 0 || !is_cpu_time {
            return None;
        }
        let activity_of = Activity::of_stacks(code);
        let in_region = in_regions(code);
        if !activity_of.contains(&Activity::Mpi) && !in_region.contains(&true) {
            return None;
        }
        let mut run = Self {
            profile,
            members: Vec::new(),
            member_of: IdVec::default(),
            activity_of,
            in_region,
            stretch: 1.0,
        };
        run.find_members();
        run.leave_out_start_and_end();
        run.stretch = stretch(profile, run.mpi_span().unwrap_or(profile.span));
        (run.ranks() != 0 || run.threads() > 1).then_some(run)
    }

    fn find_members(&mut self) {
        let profile = self.profile;
        let mut indexes: BTreeMap<(Option<String>, u32), usize> = BTreeMap::new();
        for thread in profile.threads.ids() {
            let rank = profile.label(thread, RANK).map(String::from);
            self.member_of.push(profile.process_of(thread).map(|process| {
                let is_rank = rank.is_some();
                *indexes.entry((rank, process.pid)).or_insert_with(|| {
                    let span = Interval { start: u64::MAX, end: 0 };
                    self.members.push(Member {
                        pid: process.pid,
                        is_rank,
                        span,
                        team: Vec::new(),
                        running: 0.0,
                    });
                    self.members.len() - 1
                })
            }));
        }
        let mut has_mpi = false;
        // Each thread's computing outside parallel regions, and its time inside them.
        let mut times: BTreeMap<(usize, u32), Times> = BTreeMap::new();
        for sample in first_event_samples(profile) {
            let Some(index) = self.member_of[sample.thread] else { continue };
            let member = &mut self.members[index];
            member.span = member
                .span
                .hull(profile.data.intervals.get(sample.interval).intersect(profile.span));
            member.running += sample.weight as f64;
            let tid = profile.threads[sample.thread].tid;
            if self.in_region[sample.stack] && !member.team.contains(&tid) {
                member.team.push(tid);
            }
            let times = times.entry((index, tid)).or_default();
            if self.in_region[sample.stack] {
                times.parallel += sample.weight as f64;
            } else if self.activity_of[sample.stack] == Activity::Computing {
                times.serial += sample.weight as f64;
            }
            has_mpi |= member.is_rank && self.activity_of[sample.stack] == Activity::Mpi;
        }
        // A launcher's shells have their rank's label too.
        let busiest = self.members.iter().map(|member| member.running).fold(0.0, f64::max);
        for (index, member) in self.members.iter_mut().enumerate() {
            let works = member.running > 0.0 && member.running >= HELPER_SHARE * busiest;
            member.is_rank &= has_mpi && works;
            // Threads that each open regions of their own, as GROMACS's thread-MPI ranks do, are no team.
            let is_worker = |tid: &u32| {
                let Times { serial, parallel, .. } = times[&(index, *tid)];
                *tid != member.pid && serial < MOST_SERIAL_OF_WORKER * parallel
            };
            if !works || member.team.len() > 1 && !member.team.iter().any(is_worker) {
                member.team.clear();
            }
        }
    }

    /// Narrows each rank's span to what lies between `MPI_Init` and `MPI_Finalize`. Those mostly
    /// sleep, so the span ends at the nearest samples outside them.
    fn leave_out_start_and_end(&mut self) {
        let Profile { code, data, threads, .. } = self.profile;
        let calls = mpi_calls(code);
        let names: IdVec<FunctionId, _> =
            code.functions.ids().map(|id| mpi_call_name(code, id)).collect();
        let name_of = |sample: &Sample| names[calls[sample.stack]?.function?].as_deref();
        let mut inside: Vec<Interval> =
            self.members.iter().map(|_| Interval { start: 0, end: u64::MAX }).collect();
        let of_main_threads = || {
            first_event_samples(self.profile).filter_map(|sample| {
                let index = self.member_of[sample.thread]?;
                let is_main = threads[sample.thread].tid == self.members[index].pid;
                is_main.then(|| (index, sample, data.intervals.get(sample.interval)))
            })
        };
        for (index, sample, time) in of_main_threads() {
            match name_of(sample) {
                Some("MPI_Init" | "MPI_Init_thread") => {
                    inside[index].start = inside[index].start.max(time.start)
                }
                Some("MPI_Finalize") => inside[index].end = inside[index].end.min(time.end),
                _ => {}
            }
        }
        let mut spans: Vec<Option<Interval>> = vec![None; self.members.len()];
        for (index, sample, time) in of_main_threads() {
            let is_edge =
                matches!(name_of(sample), Some("MPI_Init" | "MPI_Init_thread" | "MPI_Finalize"));
            if !is_edge && inside[index].start <= time.start && time.end <= inside[index].end {
                spans[index] = Some(spans[index].map_or(time, |span| span.hull(time)));
            }
        }
        for (member, span) in self.members.iter_mut().zip(spans) {
            if let Some(span) = span.filter(|_| member.is_rank) {
                member.span = member.span.intersect(span);
            }
        }
    }

    /// How many MPI ranks it has, or 0 without MPI.
    pub fn ranks(&self) -> usize {
        self.members.iter().filter(|member| member.is_rank).count()
    }

    /// The most OpenMP threads that one process has, and at least 1.
    pub fn threads(&self) -> usize {
        self.members.iter().map(|member| member.team.len()).max().unwrap_or(0).max(1)
    }

    /// The time from the first rank's return from `MPI_Init` to the last one's call of `MPI_Finalize`.
    pub fn mpi_span(&self) -> Option<Interval> {
        self.members
            .iter()
            .filter(|member| member.is_rank)
            .map(|member| member.span)
            .reduce(Interval::hull)
    }

    /// Whether most of some stretches of time lies between `MPI_Init` and `MPI_Finalize`, if those are called.
    pub fn covers(&self, spans: &[Interval]) -> bool {
        let Some(window) = self.mpi_span() else { return true };
        let inside: u64 = spans.iter().map(|span| span.intersect(window).length()).sum();
        2 * inside > spans.iter().map(|span| span.length()).sum()
    }

    /// The efficiencies in some stretches of time, which are sorted and don't overlap.
    pub fn efficiencies(&self, spans: &[Interval]) -> Efficiencies {
        let time_in = |part: Interval| {
            spans.iter().map(|span| span.intersect(part).length()).sum::<u64>() as f64
        };
        let times = self.times(spans);
        let mut outside_mpi = Vec::new();
        let mut teams = Vec::new();
        for (member, threads) in self.members.iter().zip(&times) {
            let in_mpi = threads.values().map(|times| times.mpi).fold(0.0, f64::max);
            let outside = (time_in(member.span) - in_mpi).max(0.0);
            if member.is_rank {
                outside_mpi.push(outside);
            }
            let of = |tid: &u32| threads.get(tid).copied().unwrap_or_default();
            let useful: Vec<f64> =
                member.team.iter().map(|tid| of(tid).serial + of(tid).parallel).collect();
            // A thread that ran can't have had less time than it used.
            let time =
                member.team.iter().map(|tid| of(tid).all() - of(tid).mpi).fold(outside, f64::max);
            let serial = member.team.iter().map(|tid| of(tid).serial).fold(0.0, f64::max);
            let serial_share = Some(serial / time);
            teams.extend(
                Efficiency::of(&useful, time).map(|team| Efficiency { serial_share, ..team }),
            );
        }
        Efficiencies {
            ranks: self.mpi_span().and_then(|span| Efficiency::of(&outside_mpi, time_in(span))),
            threads: mean_of(&teams),
        }
    }

    /// The times of each member's threads, by tid.
    fn times(&self, spans: &[Interval]) -> Vec<BTreeMap<u32, Times>> {
        let Profile { meta, data, threads, .. } = self.profile;
        let off_cpu = meta.event(OFF_CPU);
        let mut times = vec![BTreeMap::<u32, Times>::new(); self.members.len()];
        for sample in &data.samples {
            let Some(index) = self.member_of[sample.thread] else { continue };
            let member = &self.members[index];
            let time = data.intervals.get(sample.interval);
            let span = spans.get(spans.partition_point(|span| span.end <= time.start));
            if span.is_none_or(|span| span.intersect(member.span).intersect(time).length() == 0) {
                continue;
            }
            let tid = threads[sample.thread].tid;
            let activity = self.activity_of[sample.stack];
            let weight = if sample.event == EventId::FIRST {
                sample.weight as f64 * self.stretch
            } else if Some(sample.event) == off_cpu
                && tid == member.pid
                && activity != Activity::OpenMp
            {
                // A rank's helper threads block in the runtime all the time.
                sample.weight as f64
            } else {
                continue;
            };
            let times = times[index].entry(tid).or_default();
            *match activity {
                Activity::Mpi => &mut times.mpi,
                Activity::OpenMp => &mut times.openmp,
                Activity::Computing if self.in_region[sample.stack] => &mut times.parallel,
                Activity::Computing => &mut times.serial,
            } += weight;
        }
        times
    }

    /// The largest share of its time in which a rank's main thread is unaccounted for. It counts as
    /// useful, which is wrong for an MPI that sleeps while it waits.
    pub fn unseen_share(&self) -> f64 {
        let times = self.times(&[self.profile.span]);
        let ranks = self.members.iter().zip(&times).filter(|(member, _)| member.is_rank);
        let unseen = ranks.map(|(member, threads)| {
            let seen = threads.values().map(|times| times.all()).fold(0.0, f64::max);
            1.0 - seen / member.span.length().max(1) as f64
        });
        unseen.fold(0.0, f64::max)
    }
}

fn mean_of(teams: &[Efficiency]) -> Option<Efficiency> {
    let mean =
        |figure: fn(&Efficiency) -> f64| teams.iter().map(figure).sum::<f64>() / teams.len() as f64;
    Some(Efficiency {
        members: teams.iter().map(|team| team.members).max()?,
        load_balance: mean(|team| team.load_balance),
        communication: mean(|team| team.communication),
        serial_share: Some(mean(|team| team.serial_share.unwrap_or(0.0))),
    })
}

/// The time in which threads wanted a CPU during `span`, over the time in which they had one. It is 1
/// if that wasn't counted.
fn stretch(profile: &Profile, span: Interval) -> f64 {
    let Profile { meta, data, .. } = profile;
    let rows =
        (0..data.row_count()).filter(|row| data.row_interval(*row).intersect(span).length() != 0);
    let total = |name| data.columns[find_event(&meta.counters, name)?].total(rows.clone()).value();
    match (total("task-clock"), total(RUN_DELAY)) {
        (Some(running @ 1.0..), Some(delay)) => 1.0 + delay / running,
        _ => 1.0,
    }
}
