//! How evenly ranks or threads share the work, and what they wait in.

mod activity;
mod efficiency;
mod mpi_calls;
mod regions;

use std::collections::BTreeMap;

use palpatine_profile::{EventId, IdVec, OFF_CPU, Profile, Sample, StackId, ThreadId, ids};
use rustc_hash::FxHashMap;

use self::activity::HELPER_SHARE;
pub use self::activity::{Activity, RANK};
pub use self::efficiency::{Efficiencies, Efficiency, ParallelRun};
pub use self::mpi_calls::{NOT_IN_MPI, label_mpi_calls};
pub(crate) use self::mpi_calls::{mpi_call_name, mpi_calls};
pub use self::regions::join_workers;
pub(crate) use self::regions::region_holders;
use crate::own::Ownership;
use crate::phases::{PhaseId, Phases};
use crate::table::{By, CostKind, first_event_samples};

/// With less [imbalance](Spread::imbalance) than this, nobody is said to be late.
const LEAST_IMBALANCE: f64 = 0.05;

ids! {
    /// An entry of [`Balance::members`].
    MemberId,
}

/// A member's cost in each [`Activity`], in the first event's unit.
#[derive(Clone, Copy, Default)]
pub struct Times {
    /// Running the program's own code.
    pub computing: f64,
    /// Running or blocked inside MPI.
    pub mpi: f64,
    /// Running or blocked inside the OpenMP runtime.
    pub openmp: f64,
}

impl Times {
    /// The cost of all activities together.
    pub fn total(self) -> f64 {
        self.computing + self.mpi + self.openmp
    }

    fn get(self, activity: Activity) -> f64 {
        match activity {
            Activity::Computing => self.computing,
            Activity::Mpi => self.mpi,
            Activity::OpenMp => self.openmp,
        }
    }

    fn add(&mut self, activity: Activity, weight: f64) {
        match activity {
            Activity::Computing => self.computing += weight,
            Activity::Mpi => self.mpi += weight,
            Activity::OpenMp => self.openmp += weight,
        }
    }
}

/// One of the ranks or threads that share the work.
pub struct Member {
    /// The rank, or else the tid together with its rank, if it has one.
    pub name: String,
    /// What it spent its time on.
    pub times: Times,
}

/// How the cost of one activity, phase or function is spread over the members.
pub struct Spread {
    /// What the cost is of.
    pub name: String,
    /// The least cost that a member has.
    pub min: f64,
    /// The cost that each member would have after an even split.
    pub mean: f64,
    /// The highest cost that a member has.
    pub max: f64,
    /// The member that has the highest.
    pub most: MemberId,
}

impl Spread {
    fn of(name: impl Into<String>, costs: &IdVec<MemberId, f64>) -> Self {
        let (most, &max) =
            costs.enumerate().max_by(|(_, a), (_, b)| a.total_cmp(b)).expect("there are members");
        Self {
            name: name.into(),
            min: costs.iter().copied().fold(f64::MAX, f64::min),
            mean: costs.iter().sum::<f64>() / costs.len() as f64,
            max,
            most,
        }
    }

    /// The share of the slowest member's time that an even split would save.
    pub fn imbalance(&self) -> f64 {
        if self.max == 0.0 { 0.0 } else { 1.0 - self.mean / self.max }
    }
}

/// The member that the others wait for.
pub struct Late {
    /// The one that computes most.
    pub member: MemberId,
    /// The function in which it is furthest above the mean, with the libraries that this calls.
    pub function: String,
    /// By how much it is, in the first event's unit.
    pub excess: f64,
}

/// The ranks or threads of a parallel program, side by side.
pub struct Balance {
    /// Two or more, in the order of their numbers.
    pub members: IdVec<MemberId, Member>,
    member_of: IdVec<ThreadId, Option<MemberId>>,
    activity_of: IdVec<StackId, Activity>,
}

impl Balance {
    /// `None` unless `by` is ranks or threads, and at least two of them work.
    pub fn new(profile: &Profile, by: &By) -> Option<Self> {
        let names: IdVec<ThreadId, Option<String>> =
            profile.threads.ids().map(|thread| member_name(profile, by, thread)).collect();
        // This spares most profiles the passes over their stacks and samples.
        if names.iter().flatten().count() < 2 {
            return None;
        }
        let activity_of = Activity::of_stacks(&profile.code);
        let members = working_members(profile, by, &names, &activity_of);
        if members.len() < 2 {
            return None;
        }
        let ids: FxHashMap<&String, MemberId> =
            members.enumerate().map(|(id, member)| (&member.name, id)).collect();
        let member_of = names.map(|name| ids.get(name.as_ref()?).copied());
        Some(Self { members, member_of, activity_of })
    }

    /// The spread of one activity.
    pub fn activity(&self, activity: Activity) -> Spread {
        Spread::of(activity.name(), &self.members.map(|member| member.times.get(activity)))
    }

    /// Who keeps the others waiting, if any wait in a runtime and the work is uneven.
    pub fn late(&self, profile: &Profile) -> Option<Late> {
        let computing = self.activity(Activity::Computing);
        let waiting = self.activity(Activity::Mpi).max + self.activity(Activity::OpenMp).max;
        if waiting == 0.0 || computing.imbalance() < LEAST_IMBALANCE {
            return None;
        }
        let code = &profile.code;
        let own_lines = Ownership::new(code).innermost(code);
        let mut costs: BTreeMap<&str, IdVec<MemberId, f64>> = BTreeMap::new();
        for (member, sample) in self.samples(profile) {
            if self.activity_of[sample.stack] == Activity::Computing
                && let Some(line) =
                    own_lines[sample.stack].or(code.calls(sample.stack).next().copied())
            {
                let of_function =
                    costs.entry(&code.names[line.function]).or_insert_with(|| self.zeros());
                of_function[member] += sample.weight as f64;
            }
        }
        let member = computing.most;
        let excesses =
            costs.iter().map(|(name, costs)| (name, costs[member] - Spread::of("", costs).mean));
        let (function, excess) = excesses.max_by(|(_, a), (_, b)| a.total_cmp(b))?;
        Some(Late { member, function: (*function).into(), excess })
    }

    /// The spread of each function, by falling maximum.
    pub fn functions(&self, profile: &Profile, kind: CostKind) -> Vec<Spread> {
        let code = &profile.code;
        let mut by_stack: FxHashMap<(MemberId, StackId), f64> = FxHashMap::default();
        for (member, sample) in self.samples(profile) {
            *by_stack.entry((member, sample.stack)).or_default() += sample.weight as f64;
        }

        let depth = match kind {
            CostKind::SelfCost => 1,
            CostKind::TotalCost => usize::MAX,
        };
        let mut by_function: FxHashMap<&str, IdVec<MemberId, f64>> = FxHashMap::default();
        for ((member, stack), weight) in by_stack {
            let calls = code.calls(stack).take(depth);
            let mut names: Vec<&str> = calls.map(|line| &*code.names[line.function]).collect();
            // A recursive function is charged once.
            names.sort_unstable();
            names.dedup();
            for name in names {
                by_function.entry(name).or_insert_with(|| self.zeros())[member] += weight;
            }
        }

        let mut spreads: Vec<Spread> =
            by_function.iter().map(|(name, costs)| Spread::of(*name, costs)).collect();
        spreads.sort_by(|a, b| b.max.total_cmp(&a.max).then(a.name.cmp(&b.name)));
        spreads
    }

    /// The spread of the computing in each phase. The time in a runtime is left out, since waiting
    /// for the slowest member evens the totals out.
    pub fn phases(&self, profile: &Profile, phases: &Phases) -> Vec<Spread> {
        let mut locator = phases.segmentation.locator();
        let mut costs: IdVec<PhaseId, _> =
            vec![self.zeros(); phases.segmentation.phase_count()].into();
        for (member, sample) in self.samples(profile) {
            if self.activity_of[sample.stack] == Activity::Computing
                && let Some(phase) = locator.phase_of(&profile.data, sample)
            {
                costs[phase][member] += sample.weight as f64;
            }
        }
        let spreads = phases.phases.iter().map(|phase| Spread::of(phase.title(), &costs[phase.id]));
        spreads.collect()
    }

    /// The first event's samples that belong to a member, each with that member.
    fn samples<'a>(&self, profile: &'a Profile) -> impl Iterator<Item = (MemberId, &'a Sample)> {
        first_event_samples(profile)
            .filter_map(|sample| Some((self.member_of[sample.thread]?, sample)))
    }

    fn zeros(&self) -> IdVec<MemberId, f64> {
        self.members.map(|_| 0.0)
    }
}

/// The name of the member that a thread belongs to, if `by` divides threads into members.
fn member_name(profile: &Profile, by: &By, thread: ThreadId) -> Option<String> {
    if by.is_label(RANK) {
        return profile.label(thread, RANK).map(String::from);
    }
    if *by != By::Thread {
        return None;
    }
    // Ranks on different hosts can have threads with the same tid.
    let tid = profile.threads[thread].tid;
    Some(match profile.label(thread, RANK) {
        Some(rank) => format!("{tid} of rank {rank}"),
        None => tid.to_string(),
    })
}

/// Adds up each member's times, and leaves out the helpers.
fn working_members(
    profile: &Profile,
    by: &By,
    names: &IdVec<ThreadId, Option<String>>,
    activity_of: &IdVec<StackId, Activity>,
) -> IdVec<MemberId, Member> {
    #[derive(Default)]
    struct Tally {
        times: Times,
        /// The part of `times` that was spent on a CPU.
        running: f64,
    }

    // Blocked time can be added to the first event only if that is a time too.
    let meta = &profile.meta;
    let off_cpu = meta.event(OFF_CPU).filter(|_| meta.events[0].is_time());
    // A rank's helper threads block in the runtime all the time, so only its main thread's waits count.
    let waits_count = |thread: ThreadId| {
        let tid = profile.threads[thread].tid;
        *by == By::Thread || profile.process_of(thread).is_some_and(|process| process.pid == tid)
    };

    // With the length first, names sort as the numbers that they hold.
    let mut tallies: BTreeMap<(usize, &String), Tally> = BTreeMap::new();
    for sample in &profile.data.samples {
        let Some(name) = &names[sample.thread] else { continue };
        let activity = activity_of[sample.stack];
        let is_running = sample.event == EventId::FIRST;
        let is_waiting = Some(sample.event) == off_cpu
            && activity != Activity::Computing
            && waits_count(sample.thread);
        if is_running || is_waiting {
            let tally = tallies.entry((name.len(), name)).or_default();
            tally.times.add(activity, sample.weight as f64);
            if is_running {
                tally.running += sample.weight as f64;
            }
        }
    }

    let busiest = tallies.values().map(|tally| tally.running).fold(0.0, f64::max);
    tallies.retain(|_, tally| tally.running >= HELPER_SHARE * busiest);
    let members = tallies.into_iter();
    members.map(|((_, name), Tally { times, .. })| Member { name: name.clone(), times }).collect()
}
