//! What sources say of themselves before anything is opened.

use std::path::PathBuf;

use anyhow::Result;
use bytemuck::Zeroable;
use palpatine_common::config::Config;

use super::source::Source;
use crate::bpf::programs::{LoadPlan, Program, SharedPrograms};
use crate::events::registry::Registry;
use crate::events::spec::EventSpec;
use crate::events::trees::Trees;
use crate::host::target::Target;
use crate::pipeline::Collector;
use crate::settings::Settings;

/// What a source is opened with.
pub struct Opening<'a> {
    pub settings: &'a Settings,
    /// The CPUs to open events on. With BPF they are all that the target may run on.
    pub cpus: &'a [usize],
    /// What inherited events are to observe.
    pub trees: &'a Trees,
    pub collector: &'a mut Collector,
}

/// The loaded kernel programs, for a source that works with them.
pub struct Kernel {
    pub programs: SharedPrograms,
    /// How many CPUs the machine could have, which is the length of the maps that go by CPU.
    pub possible_cpus: usize,
}

/// Opens a source, once the plan has been accepted.
pub enum Opener {
    WithBpf(Box<OpenWithBpf>),
    WithoutBpf(Box<OpenWithoutBpf>),
}

type OpenWithBpf = dyn FnOnce(&Kernel, &mut Opening) -> Result<Box<dyn Source>>;
type OpenWithoutBpf = dyn FnOnce(&mut Opening) -> Result<Box<dyn Source>>;

/// A map whose size depends on the machine, which is only looked at when the programs are loaded.
pub enum MapSize {
    /// This many entries for each possible CPU.
    PerCpu(u32),
    /// An entry for each thread that can be followed.
    PerThread,
}

/// The sources of one way to record, with BPF or without. Planning needs no privileges.
pub struct Plan<'a> {
    pub settings: &'a Settings,
    /// The events to count through perf, besides those that the kernel keeps for each task.
    pub perf_counters: &'a [EventSpec],
    pub registry: Registry,
    /// The programs that the sources need, and their settings.
    pub load: LoadPlan,
    pub map_sizes: Vec<(&'static str, MapSize)>,
    /// The most counts a second that one CPU's buffers have to take.
    pub counts_per_second: u64,
    /// The deltas that one CPU's buffers need room for, besides those of counters.
    pub extra_deltas: u32,
    /// The first flag that can't do without BPF.
    pub needed_by: Option<&'static str>,
    /// What the user is to be told if this plan is carried out.
    pub notes: Vec<String>,
    /// What the user is to be told if BPF turns out to be unavailable.
    pub notes_without_bpf: Vec<String>,
    /// The first file with probes that other processes use too.
    pub shared_file: Option<PathBuf>,
    pub(super) openers: Vec<Opener>,
}

impl<'a> Plan<'a> {
    pub(super) fn new(settings: &'a Settings, perf_counters: &'a [EventSpec]) -> Self {
        Self {
            settings,
            perf_counters,
            registry: Registry::default(),
            load: LoadPlan {
                config: Config::zeroed(),
                programs: Vec::new(),
                map_sizes: Vec::new(),
            },
            map_sizes: Vec::new(),
            counts_per_second: 0,
            extra_deltas: 0,
            needed_by: None,
            notes: Vec::new(),
            notes_without_bpf: Vec::new(),
            shared_file: None,
            openers: Vec::new(),
        }
    }

    /// Whether the recording begins with the target, so that all it has ever done is recorded.
    pub(super) fn sees_target_start(&self) -> bool {
        matches!(self.settings.target, Target::Command(_)) && self.settings.delay == 0
    }

    /// Adds a source that needs these kernel programs.
    pub(super) fn add_with_bpf<S: Source + 'static>(
        &mut self,
        programs: &[Program],
        open: impl FnOnce(&Kernel, &mut Opening) -> Result<S> + 'static,
    ) {
        self.load.programs.extend(programs);
        let open: Box<OpenWithBpf> =
            Box::new(|kernel, opening| Ok(Box::new(open(kernel, opening)?)));
        self.openers.push(Opener::WithBpf(open));
    }

    /// Adds a source that needs no kernel program.
    pub(super) fn add<S: Source + 'static>(
        &mut self,
        open: impl FnOnce(&mut Opening) -> Result<S> + 'static,
    ) {
        let open: Box<OpenWithoutBpf> = Box::new(|opening| Ok(Box::new(open(opening)?)));
        self.openers.push(Opener::WithoutBpf(open));
    }
}
