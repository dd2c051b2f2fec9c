//! Carries out a plan: loads the kernel programs if it has any, and opens its sources.

use std::sync::Arc;

use anyhow::{Result, bail};
use palpatine_common::config::target;
use palpatine_profile::units::SECOND;
use tokio::sync::Notify;

use super::aggregates::Aggregates;
use super::plan::{Kernel, MapSize, Opener, Opening, Plan};
use super::rounds::Sources;
use super::side_band::SideBandSource;
use super::source::Source;
use crate::bpf::arenas::TableArenas;
use crate::bpf::buffers::{BufferLayout, Capacity};
use crate::bpf::programs::{Programs, SharedPrograms};
use crate::bpf::spaces::{self, Spaces};
use crate::events::perf;
use crate::events::trees::Trees;
use crate::host::cpus;
use crate::host::target::Target;
use crate::pipeline::{Collector, Unwinding};
use crate::process::arenas::{Arenas, most_arenas};
use crate::process::processes::{Processes, Scope};
use crate::process::system::LiveSystem;
use crate::process::tables::Tables;
use crate::settings::Settings;

/// How long after one wake-up for the names of a runtime's new code the next may come. A process that
/// ends takes the names with it that haven't been read by then. An agent has to be frugal.
const PATIENCE: u64 = SECOND / 200;
const AGENT_PATIENCE: u64 = SECOND;

/// The kernel programs, accepted by the kernel but not yet attached.
pub struct Loaded {
    kernel: Kernel,
    layout: BufferLayout,
    /// The CPUs that have buffers: the target's, and those that may yet come online.
    pub buffered_cpus: Vec<usize>,
}

impl Loaded {
    /// Sizes the maps for this machine and loads the programs. If that fails, recording without BPF
    /// may still work.
    pub fn new(plan: &mut Plan) -> Result<Self> {
        let settings = plan.settings;
        let buffered_cpus = [settings.target.cpus()?, cpus::offline()].concat();
        let cpu_count = buffered_cpus.len();
        let possible_cpus = aya::util::nr_cpus().map_err(|(_, error)| error)?;
        let intervals_per_second = SECOND / settings.interval;
        let capacity = Capacity::new(
            cpu_count,
            plan.counts_per_second,
            intervals_per_second,
            plan.perf_counters.len(),
        )
        .with_deltas(plan.extra_deltas);
        let layout = BufferLayout::new(possible_cpus, &buffered_cpus, capacity);

        let config = &mut plan.load.config;
        config.interval = settings.interval;
        config.uses_tables = settings.uses_tables().into();
        config.sighting_patience =
            if settings.window.is_some() { AGENT_PATIENCE } else { PATIENCE };
        config.target = match &settings.target {
            Target::Command(_) => target::COMMAND,
            Target::Processes(_) => target::PROCESSES,
            Target::Cgroup(_) => target::CGROUP,
            Target::All => target::ALL,
        };
        if let Target::Cgroup(cgroup) = &settings.target {
            config.cgroup = cgroup.id()?;
        }

        let threads = settings.most_threads;
        let sizes = &mut plan.load.map_sizes;
        sizes.extend(layout.map_sizes());
        sizes.extend([
            ("THREADS", threads),
            ("SPACES", spaces::PROCESSES),
            ("ROOTS", settings.target.roots().len().max(1) as u32),
            ("MAPPINGS", spaces::MAPPINGS),
            ("TABLES", most_arenas(table_words(settings))),
            // A ring's size is in bytes, and a power of two: 256 KiB for each of 2 to 16 CPUs.
            ("NOTES", (cpu_count.clamp(2, 16).next_power_of_two() as u32) << 18),
        ]);
        sizes.extend(plan.map_sizes.iter().map(|(name, size)| match size {
            MapSize::PerCpu(entries) => (*name, possible_cpus as u32 * entries),
            MapSize::PerThread => (*name, threads),
        }));

        let kernel =
            Kernel { programs: SharedPrograms::new(Programs::load(&plan.load)?), possible_cpus };
        Ok(Self { kernel, layout, buffered_cpus })
    }

    /// Opens the sources of the plan that it was loaded for. `wake` is notified when a round is due.
    pub fn open(self, plan: Plan, wake: &Arc<Notify>) -> Result<Sources> {
        let Self { kernel, layout, .. } = self;
        let Plan { settings, registry, openers, .. } = plan;
        let in_kernel = TableArenas::new(&mut kernel.programs.lock())?;
        let arenas = Arenas::new(table_words(settings), Some(Box::new(in_kernel)));
        let spaces = Spaces::new(&kernel.programs, kernel.possible_cpus, settings.uses_tables())?;
        let unwinding = Unwinding::new(Tables::new(arenas, wake)?, Some(Box::new(spaces)));
        let mut processes =
            Processes::new(scope_of(&settings.target), Box::<LiveSystem>::default());
        processes.names_services = matches!(settings.target, Target::Cgroup(_) | Target::All);
        // On a whole machine, most large libraries belong to processes that are never sampled.
        if settings.uses_tables() && !processes.names_services {
            processes.files.newly_opened = Some(Vec::new());
        }
        // The kernel sends copies only where it uses tables, but the stacks of adopted waits need them.
        let mut collector = Collector::new(registry, processes, unwinding, settings.interval, true);

        collector.batch.has_windows = settings.separates_batches;

        let mut all: Vec<Box<dyn Source>> = vec![Box::new(Aggregates::open(&kernel, &layout)?)];
        let cpus = &settings.target.cpus()?;
        let trees = &Trees::of(&settings.target);
        let mut opening = Opening { settings, cpus, trees, collector: &mut collector };
        all.extend(open_each(openers, Some(&kernel), &mut opening)?);
        // It is opened last, so that the rings of stack copies get the locked memory first.
        all.insert(0, Box::new(SideBandSource::of_machine(settings)?));

        let mut programs = kernel.programs.lock();
        programs.set_roots(&settings.target.roots())?;
        programs.attach_hooks()?;
        drop(programs);
        let mut sources = with_running_processes(all, collector, settings);
        sources.collector.prepare_for_runtimes(&settings.target);
        Ok(sources)
    }
}

/// Opens the sources of a plan that needs no kernel programs, with rings on these `cpus`. `wake`
/// is notified when a round is due.
pub fn open_without_bpf(plan: Plan, cpus: &[usize], wake: &Arc<Notify>) -> Result<Sources> {
    let Plan { settings, registry, openers, .. } = plan;
    let tables = Tables::new(Arenas::new(table_words(settings), None), wake)?;
    // Inherited events report only the target's own processes.
    let processes = Processes::new(Scope::All, Box::<LiveSystem>::default());
    let unwinding = Unwinding::new(tables, None);
    let mut collector =
        Collector::new(registry, processes, unwinding, settings.interval, settings.uses_tables());
    collector.batch.has_windows = settings.separates_batches;
    let trees = &Trees::of(&settings.target);
    let mut opening = Opening { settings, cpus, trees, collector: &mut collector };
    // The side band goes first: it is small, and the samples take all the memory that is left.
    let mut all: Vec<Box<dyn Source>> = vec![Box::new(SideBandSource::of_target(&opening)?)];
    all.extend(open_each(openers, None, &mut opening)?);
    Ok(with_running_processes(all, collector, settings))
}

fn open_each(
    openers: Vec<Opener>,
    kernel: Option<&Kernel>,
    opening: &mut Opening,
) -> Result<Vec<Box<dyn Source>>> {
    let open = |opener| match (opener, kernel) {
        (Opener::WithoutBpf(open), _) => open(opening),
        (Opener::WithBpf(open), Some(kernel)) => open(kernel, opening),
        (Opener::WithBpf(_), None) => {
            bail!("a source needs the kernel programs, which aren't loaded")
        }
    };
    openers.into_iter().map(open).collect()
}

/// Reads the processes that are running already. The side band is open, so no change is missed.
fn with_running_processes(
    all: Vec<Box<dyn Source>>,
    mut collector: Collector,
    settings: &Settings,
) -> Sources {
    for pid in settings.target.running() {
        collector.batch.processes.scan(pid, perf::now());
    }
    Sources { all, collector, clock: Box::new(perf::now) }
}

/// The cap on unwind tables, in their own unit.
fn table_words(settings: &Settings) -> u32 {
    (settings.table_memory / size_of::<u32>() as u64) as u32
}

/// Which of the whole machine's side-band records concern the target.
fn scope_of(target: &Target) -> Scope {
    match target {
        Target::Command(_) => Scope::ChildrenOf(std::process::id()),
        Target::Processes(_) => Scope::Tree,
        Target::Cgroup(cgroup) => Scope::Cgroup(cgroup.clone()),
        Target::All => Scope::All,
    }
}
