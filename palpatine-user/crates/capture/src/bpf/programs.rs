//! Loads the kernel programs, and attaches them.

use std::collections::HashMap;
use std::fs;
use std::io::Read;
use std::num::NonZeroU32;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, anyhow, bail};
use aya::maps::{Array, Map, MapData};
use aya::programs::raw_trace_point::RawTracePointLink;
use aya::programs::uprobe::{UProbeAttachPoint, UProbeScope};
use aya::programs::{Iter, PerfEvent, RawTracePoint, UProbe};
use aya::util::KernelVersion;
use aya::{Btf, Ebpf, EbpfLoader, VerifierLogLevel};
use aya_log::EbpfLogger;
use bytemuck::Pod;
use palpatine_common::config::Config;
use palpatine_common::runtimes::RuntimeKind;
use perf_event::Counter;

use super::object_file::{self, OBJECT};
use super::successors::Successors;
use super::{btf, system_calls};
use crate::host::sys::{self, Plain, Shared};

/// The task iterator, which visits every thread.
const SWEEP: &str = "sweep";

/// The programs that follow the target's threads, which every recording needs. The hooks for their
/// ends are attached first, so that no thread is followed for ever.
const LIFECYCLE: [Program; 5] = [
    Program::TaskIterator { name: SWEEP },
    Program::Hook { name: "on_free", tracepoint: "sched_process_free" },
    Program::Hook { name: "on_exit", tracepoint: "sched_process_exit" },
    Program::Hook { name: "on_exec", tracepoint: "sched_process_exec" },
    Program::Hook { name: "on_fork", tracepoint: "sched_process_fork" },
];

/// A program of the BPF object, by the name of its function.
#[derive(Clone, Copy)]
pub enum Program {
    /// It runs when a perf event overflows. `title` stands for it in messages.
    Overflow {
        name: &'static str,
        title: &'static str,
    },
    TaskIterator {
        name: &'static str,
    },
    /// It runs at a raw tracepoint, from [`Programs::attach_hooks`] on.
    Hook {
        name: &'static str,
        tracepoint: &'static str,
    },
    Uprobe {
        name: &'static str,
    },
}

/// What to load. Programs that aren't listed cost no verifier time, and maps have one entry.
pub struct LoadPlan {
    /// What it says of the machine is filled in when it is loaded.
    pub config: Config,
    pub programs: Vec<Program>,
    /// Maps by name, with their numbers of entries.
    pub map_sizes: Vec<(&'static str, u32)>,
}

/// The loaded object. Its programs refer to their maps by the numbers of descriptors, so all maps
/// stay open for as long as successors may be loaded.
pub struct Programs {
    ebpf: Ebpf,
    loaded: Vec<Program>,
    /// Arrays of perf events. The kernel empties such a map when it is closed.
    event_arrays: HashMap<String, Array<MapData, i32>>,
    successors: Successors,
    /// The hooks stay attached until these are dropped.
    links: Vec<RawTracePointLink>,
    /// Whether the programs get the enabled and running times of the counters that they read.
    pub has_counter_times: bool,
    /// Carries the kernel side's diagnostics, under `-v`.
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
}

/// The programs, for several sources at once. Uprobes are attached from the thread that starts the
/// command, so this takes a lock.
#[derive(Clone)]
pub struct SharedPrograms(Arc<Mutex<Programs>>);

impl SharedPrograms {
    pub fn new(programs: Programs) -> Self {
        Self(Arc::new(Mutex::new(programs)))
    }

    pub fn lock(&self) -> MutexGuard<'_, Programs> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Programs {
    /// Has the kernel verify the programs. Nothing is attached yet.
    pub fn load(plan: &LoadPlan) -> Result<Self> {
        if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
            bail!("the kernel programs are built for x86-64 and arm64 only");
        }
        let types = fs::read(btf::PATH).with_context(|| {
            format!("can't read {}; the kernel needs CONFIG_DEBUG_INFO_BTF", btf::PATH)
        })?;
        let mut config = plan.config;
        btf::add_offsets(&mut config, &types).context("can't use the kernel's BTF")?;
        // It has several megabytes, and aya reads it again.
        drop(types);
        let namespace = fs::metadata("/proc/self/ns/pid").context("can't read /proc; mount it")?;
        config.pid_namespace = namespace.ino() as u32;
        config.page_size = ::procfs::page_size() as u32;
        config.calls = system_calls::kinds();
        let is_before = |major, minor| {
            KernelVersion::current().is_ok_and(|is| is < KernelVersion::new(major, minor, 0))
        };
        // On arm64, a program that calls functions couldn't hand over to another before that.
        config.has_successors = (!(cfg!(target_arch = "aarch64") && is_before(6, 0))).into();

        match Self::load_object(OBJECT, config, plan) {
            Err(error) if is_before(6, 1) => {
                log::debug!("trying again with preallocated maps: {error:#}");
                Self::load_object(&object_file::preallocated()?, config, plan)
            }
            other => other,
        }
    }

    fn load_object(object: &[u8], config: Config, plan: &LoadPlan) -> Result<Self> {
        match Self::load_with(object, Config { has_counter_times: 1, ..config }, plan) {
            Err(error) if config.counters != 0 => {
                log::debug!("trying again without bpf_perf_event_read_value: {error:#}");
                Self::load_with(object, Config { has_counter_times: 0, ..config }, plan)
            }
            other => other,
        }
    }

    fn load_with(object: &[u8], config: Config, plan: &LoadPlan) -> Result<Self> {
        let is_verbose = log::log_enabled!(log::Level::Debug);
        let config = Plain(config);
        let log_level = if is_verbose { u8::MAX } else { 0 };
        let verifier_log =
            if is_verbose { VerifierLogLevel::default() } else { VerifierLogLevel::STATS };
        let mut loader = EbpfLoader::new();
        loader.btf(None).verifier_log_level(verifier_log);
        loader.override_global("CONFIG", &config, true);
        loader.override_global(aya_log::LEVEL, &log_level, true);
        for (name, entries) in &plan.map_sizes {
            loader.map_max_entries(name, *entries);
        }
        let mut ebpf = loader.load(object)?;
        let logger = is_verbose.then(|| EbpfLogger::init(&mut ebpf)).transpose()?;

        let mut wanted = [&LIFECYCLE[..], &plan.programs].concat();
        // The sampler needs the most of a kernel, so on an old one its refusal is the one to report.
        wanted.sort_by_key(|program| !matches!(program, Program::Overflow { .. }));
        let mut programs = Self {
            ebpf,
            loaded: Vec::new(),
            event_arrays: HashMap::new(),
            successors: Successors::new(config.0.has_successors != 0),
            links: Vec::new(),
            has_counter_times: config.0.has_counter_times != 0,
            logger,
        };
        if config.0.counters != 0 {
            let cpus = aya::util::nr_cpus().map_err(|(_, error)| error)?;
            programs.widen_event_array("COUNTERS", cpus as u32 * config.0.counters)?;
        }
        for program in wanted {
            programs.verify(program)?;
        }
        Ok(programs)
    }

    /// Gives an array of perf events this many entries. It must come before any program is loaded.
    fn widen_event_array(&mut self, name: &str, entries: u32) -> Result<()> {
        let Some(Map::PerfEventArray(placeholder)) = self.ebpf.map(name) else {
            bail!("`{name}` is not an array of events")
        };
        let array = MapData::from_fd(sys::replace_event_array(placeholder.fd().as_fd(), entries)?)?;
        self.event_arrays.insert(name.into(), Array::try_from(Map::Array(array))?);
        Ok(())
    }

    fn verify(&mut self, program: Program) -> Result<()> {
        let refused = |what: &str| format!("the kernel refused {what}");
        match program {
            Program::Overflow { name, title } => {
                self.program::<PerfEvent>(name)?.load().with_context(|| refused(title))?;
            }
            Program::TaskIterator { name } => {
                let loaded = self.program::<Iter>(name)?.load("task", &Btf::from_sys_fs()?);
                loaded.with_context(|| refused("the task iterator"))?;
            }
            Program::Hook { name, .. } => {
                let loaded = self.program::<RawTracePoint>(name)?.load();
                loaded.with_context(|| refused(&format!("`{name}`")))?;
            }
            Program::Uprobe { name } => {
                let loaded = self.program::<UProbe>(name)?.load();
                loaded.with_context(|| refused(&format!("`{name}`")))?;
            }
        }
        self.loaded.push(program);
        Ok(())
    }

    fn program<'a, P>(&'a mut self, name: &str) -> Result<&'a mut P>
    where
        &'a mut P: TryFrom<&'a mut aya::programs::Program, Error = aya::programs::ProgramError>,
    {
        let program = self.ebpf.program_mut(name);
        Ok(program.ok_or_else(|| anyhow!("the BPF object has no program `{name}`"))?.try_into()?)
    }

    /// The descriptor of a [`Program::Overflow`], to attach it to perf events.
    pub fn overflow_program(&mut self, name: &str) -> Result<BorrowedFd<'_>> {
        if self.successors.first_version(name).is_none() {
            return Ok(self.program::<PerfEvent>(name)?.fd()?.as_fd());
        }
        self.successors.first_version(name).context("the program has gone")
    }

    /// Makes the programs that walk stacks walk this runtime's frames too. The hooks must be attached.
    pub fn add_walker(&mut self, runtime: RuntimeKind) -> Result<()> {
        self.successors.add_walker(runtime, &mut self.ebpf)
    }

    /// Takes a map out of the object, for its one user, who keeps it for the whole session.
    pub fn take_map(&mut self, name: &str) -> Result<Map> {
        self.ebpf.take_map(name).ok_or_else(|| anyhow!("the BPF object has no map `{name}`"))
    }

    /// Maps the first `length` entries of an array into memory. Each user may map it for itself.
    pub fn share<T: Pod>(&self, name: &str, length: u32) -> Result<Shared<T>> {
        let Some(Map::Array(data)) = self.ebpf.map(name) else { bail!("`{name}` is not an array") };
        Shared::map(data.fd().as_fd(), length as usize)
            .with_context(|| format!("can't map `{name}`"))
    }

    /// Tells the programs which processes the target grows from.
    pub fn set_roots(&mut self, pids: &[u32]) -> Result<()> {
        let map = self.ebpf.map_mut("ROOTS").context("the BPF object has no map `ROOTS`")?;
        let mut roots = aya::maps::HashMap::<_, u32, u32>::try_from(map)?;
        for pid in pids {
            roots.insert(pid, 1, 0)?;
        }
        Ok(())
    }

    /// Puts perf events into an array, each at its index. The array keeps them open.
    pub fn set_events<'a>(
        &mut self,
        name: &str,
        events: impl Iterator<Item = (usize, &'a Counter)>,
    ) -> Result<()> {
        if !self.event_arrays.contains_key(name)
            && let Some(Map::PerfEventArray(data)) = self.ebpf.take_map(name)
        {
            // aya's own type for these maps only opens events for output.
            self.event_arrays.insert(name.into(), Array::try_from(Map::Array(data))?);
        }
        let array = self.event_arrays.get_mut(name);
        let array = array.with_context(|| format!("`{name}` is not an array of events"))?;
        for (index, event) in events {
            array.set(index as u32, event.as_raw_fd(), 0)?;
        }
        Ok(())
    }

    /// Attaches a [`Program::Uprobe`] at an offset of a file. Without a `pid`, the probe is in every
    /// process that maps the file.
    pub fn attach_uprobe(
        &mut self,
        program: &str,
        file: &Path,
        offset: u64,
        cookie: u64,
        pid: Option<u32>,
    ) -> Result<()> {
        let point = UProbeAttachPoint { location: offset.into(), cookie: Some(cookie) };
        let scope = pid
            .and_then(NonZeroU32::new)
            .map_or(UProbeScope::AllProcesses, UProbeScope::OneProcess);
        self.program::<UProbe>(program)?.attach(point, file, scope)?;
        Ok(())
    }

    /// Attaches every [`Program::Hook`], in the order in which they were listed.
    pub fn attach_hooks(&mut self) -> Result<()> {
        for program in self.loaded.clone() {
            if let Program::Hook { name, tracepoint } = program {
                let hook = self.program::<RawTracePoint>(name)?;
                let id = hook
                    .attach(tracepoint)
                    .with_context(|| format!("can't attach to {tracepoint}"))?;
                let link = hook.take_link(id)?;
                self.links.push(link);
            }
        }
        Ok(())
    }

    /// Runs the task iterator over our PID namespace. It finds the target's running threads, and
    /// books what the known ones have used since their last samples.
    pub fn sweep(&mut self) -> Result<()> {
        let program = self.program::<Iter>(SWEEP)?;
        let link = program.attach()?;
        let mut output = program.take_link(link)?.into_file()?;
        loop {
            match output.read(&mut [0; 8]) {
                // The kernel pauses after a million tasks without output.
                Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EINTR)) => {}
                other => return Ok(other.map(drop)?),
            }
        }
    }

    /// Passes on the kernel side's diagnostics.
    pub fn flush_log(&mut self) {
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
    }
}
