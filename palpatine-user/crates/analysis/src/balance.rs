//! How evenly ranks or threads share the work, and what they wait in.

use std::collections::BTreeMap;

use palpatine_profile::{Code, FunctionId, IdVec, Node, OFF_CPU, Profile, StackId, ThreadId};
use rustc_hash::FxHashMap;

use super::phases::Phases;
use super::table::By;

/// A member with less than this share of the busiest one's time is a helper, and isn't compared.
const HELPER: f64 = 0.05;
const MPI_LIBRARIES: [&str; 9] = [
    "libmpi",
    "libopen-pal",
    "libopen-rte",
    "mca_",
    "libpmi",
    "libucp",
    "libuct",
    "libfabric",
    "libpsm",
];
const MPI_FUNCTIONS: [&str; 2] = ["MPI_", "PMPI_"];
const OPENMP_LIBRARIES: [&str; 4] = ["libgomp", "libomp", "libiomp", "libnvomp"];
const OPENMP_FUNCTIONS: [&str; 4] = ["GOMP_", "gomp_", "__kmp", "kmp_"];

#[derive(Clone, Copy, PartialEq)]
enum Activity {
    Computing,
    Mpi,
    OpenMp,
    /// The kernel and libc work for whoever calls them.
    Serving,
}

/// The titles of [`Member::times`].
pub const ACTIVITIES: [&str; 3] = ["computing", "mpi", "openmp"];

pub struct Member {
    pub name: String,
    pub times: [f64; 3],
}

/// One quantity over the members.
pub struct Spread {
    pub name: String,
    pub min: f64,
    pub mean: f64,
    pub max: f64,
    /// The member that has the most.
    pub most: usize,
}

impl Spread {
    fn of(name: &str, values: &[f64]) -> Self {
        let most =
            (0..values.len()).max_by(|a, b| values[*a].total_cmp(&values[*b])).unwrap_or_default();
        let (min, mean) = (
            values.iter().copied().fold(f64::MAX, f64::min),
            values.iter().sum::<f64>() / values.len() as f64,
        );
        Self { name: name.into(), min, mean, max: values[most], most }
    }

    /// The share of the slowest member's time that an even split would save.
    pub fn imbalance(&self) -> f64 {
        if self.max == 0.0 { 0.0 } else { 1.0 - self.mean / self.max }
    }
}

pub struct Balance {
    pub members: Vec<Member>,
    /// For each thread, its member.
    member_of: IdVec<ThreadId, Option<usize>>,
    /// For each stack, whether it computes.
    computes: IdVec<StackId, bool>,
}

fn activities(code: &Code) -> IdVec<StackId, Activity> {
    let own = |function: palpatine_profile::FunctionId| {
        let (name, library) = (&code.names[function], code.library_of(function));
        let is = |functions: &[&str], libraries: &[&str]| {
            libraries.iter().any(|start| library.starts_with(start))
                || functions.iter().any(|start| name.starts_with(start))
                    && !code.is_script(function)
        };
        match () {
            () if is(&MPI_FUNCTIONS, &MPI_LIBRARIES) => Activity::Mpi,
            () if is(&OPENMP_FUNCTIONS, &OPENMP_LIBRARIES) => Activity::OpenMp,
            () if code.in_kernel(function)
                || is(&[], &["libc.so", "libc-2", "libpthread", "[vdso]"]) =>
            {
                Activity::Serving
            }
            () => Activity::Computing,
        }
    };
    let functions: IdVec<FunctionId, Activity> = code.functions.ids().map(own).collect();
    // OpenMP's runtime calls the program's own code, and MPI's hardly does.
    let mut stacks: IdVec<StackId, Activity> = IdVec::default();
    for node in &code.nodes {
        let inner = |outer, line: &palpatine_profile::Line| match (outer, functions[line.function])
        {
            (Activity::Mpi, _) | (_, Activity::Serving) => outer,
            (_, own) => own,
        };
        stacks.push(match *node {
            Node::Root(_) => Activity::Computing,
            Node::Call { parent, frame } => {
                code.lines[frame].iter().rev().fold(stacks[parent], inner)
            }
        });
    }
    stacks
}

impl Balance {
    /// `None` unless `by` is ranks or threads, and at least two of them work.
    pub fn new(profile: &Profile, by: &By) -> Option<Self> {
        let Profile { meta, code, data, .. } = profile;
        let name = |thread: palpatine_profile::ThreadId| match by {
            By::Thread => {
                let rank = profile
                    .label(thread, "rank")
                    .map_or(String::new(), |rank| format!(" of rank {rank}"));
                Some(format!("{}{rank}", profile.threads[thread].tid))
            }
            By::Label(label) if label == "rank" => profile.label(thread, label).map(Into::into),
            _ => None,
        };
        let names: IdVec<ThreadId, Option<String>> = profile.threads.ids().map(name).collect();
        names.iter().flatten().nth(1)?;
        // A rank's helper threads block in the runtime all the time, so only the main one's waits count.
        let blocked = meta.event(OFF_CPU).filter(|_| meta.events[0].is_time());
        let is_compared = |thread: palpatine_profile::ThreadId| {
            *by == By::Thread
                || profile
                    .process_of(thread)
                    .is_some_and(|process| process.pid == profile.threads[thread].tid)
        };
        let (activities, mut all) = (activities(code), BTreeMap::<_, ([f64; 3], f64)>::new());
        for sample in &data.samples {
            let (activity, Some(name)) = (activities[sample.stack], &names[sample.thread]) else {
                continue;
            };
            if sample.event == palpatine_profile::EventId::FIRST
                || Some(sample.event) == blocked
                    && activity != Activity::Computing
                    && is_compared(sample.thread)
            {
                let (times, running) = all.entry((name.len(), name)).or_default();
                times[activity as usize] += sample.weight as f64;
                *running += if sample.event == palpatine_profile::EventId::FIRST {
                    sample.weight as f64
                } else {
                    0.0
                };
            }
        }
        let busiest = all.values().map(|(_, running)| *running).fold(0.0, f64::max);
        all.retain(|_, (_, running)| *running >= HELPER * busiest);
        let members: Vec<Member> = all
            .into_iter()
            .map(|((_, name), (times, _))| Member { name: name.clone(), times })
            .collect();
        let index: FxHashMap<&String, usize> =
            members.iter().map(|member| &member.name).zip(0..).collect();
        let member_of = names.iter().map(|name| index.get(name.as_ref()?).copied()).collect();
        let computes = activities.iter().map(|activity| *activity == Activity::Computing).collect();
        (members.len() >= 2).then_some(Self { members, member_of, computes })
    }

    /// One for each of [`ACTIVITIES`].
    pub fn activities(&self) -> Vec<Spread> {
        let spread = |(index, name): (usize, &&str)| {
            Spread::of(
                name,
                &self.members.iter().map(|member| member.times[index]).collect::<Vec<_>>(),
            )
        };
        ACTIVITIES.iter().enumerate().map(spread).collect()
    }

    /// The first event's samples that are a member's, with that member.
    fn samples<'a>(
        &'a self,
        profile: &'a Profile,
    ) -> impl Iterator<Item = (usize, &'a palpatine_profile::Sample)> {
        let samples = profile
            .data
            .samples
            .iter()
            .filter(|sample| sample.event == palpatine_profile::EventId::FIRST);
        samples.filter_map(|sample| Some((self.member_of[sample.thread]?, sample)))
    }

    /// Of self cost, or with `inclusive` of total cost. The largest come first.
    pub fn functions(&self, profile: &Profile, inclusive: bool) -> Vec<Spread> {
        let (code, mut costs) = (&profile.code, FxHashMap::<&str, Vec<f64>>::default());
        let mut stacks: FxHashMap<(usize, StackId), f64> = FxHashMap::default();
        self.samples(profile).for_each(|(member, sample)| {
            *stacks.entry((member, sample.stack)).or_default() += sample.weight as f64
        });
        for ((member, stack), weight) in stacks {
            let mut names: Vec<&str> = code
                .calls(stack)
                .take(if inclusive { usize::MAX } else { 1 })
                .map(|line| &*code.names[line.function])
                .collect();
            names.sort_unstable();
            names.dedup();
            names.into_iter().for_each(|name| {
                costs.entry(name).or_insert_with(|| vec![0.0; self.members.len()])[member] += weight
            });
        }
        let mut spreads: Vec<Spread> =
            costs.iter().map(|(name, costs)| Spread::of(name, costs)).collect();
        spreads.sort_by(|a, b| b.max.total_cmp(&a.max).then(a.name.cmp(&b.name)));
        spreads
    }

    /// Of the computing in each phase.
    pub fn phases(
        &self,
        profile: &Profile,
        Phases { segmentation, phases, .. }: &Phases,
    ) -> Vec<Spread> {
        let (mut locate, mut costs) = (
            segmentation.locator(),
            vec![vec![0.0; self.members.len()]; segmentation.phase_count()],
        );
        for (member, sample) in
            self.samples(profile).filter(|(_, sample)| self.computes[sample.stack])
        {
            if let Some(phase) = locate.phase_of(&profile.data, sample) {
                costs[phase.index()][member] += sample.weight as f64;
            }
        }
        phases
            .iter()
            .map(|phase| {
                Spread::of(
                    &format!("{} {}", phase.id.number(), phase.name),
                    &costs[phase.id.index()],
                )
            })
            .collect()
    }
}
