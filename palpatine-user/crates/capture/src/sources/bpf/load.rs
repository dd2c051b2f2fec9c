//! Loads the kernel programs.

use std::fs;
use std::io::Read;
use std::num::NonZeroU32;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, anyhow, bail};
use aya::maps::{Array, HashMap, Map, MapData};
use aya::programs::uprobe::{UProbeAttachPoint, UProbeScope};
use aya::programs::{Iter, PerfEvent, Program, RawTracePoint, UProbe};
use aya::{Btf, Ebpf, EbpfLoader, VerifierLogLevel};
use aya_log::EbpfLogger;
use bytemuck::Pod;
use palpatine_common::config::Config;
use perf_event::Counter;

use super::btf;
use crate::host::sys::{Plain, Shared};
use crate::sources::calls::Probe;

#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../../bpf/aarch64.o");
#[cfg(not(target_arch = "aarch64"))]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../../bpf/x86_64.o");

const SAMPLER: &str = "on_sample";
const ESTIMATOR: &str = "on_overflow";
pub const CALL_PROBE: &str = "on_call";
pub const EDGE_PROBE: &str = "on_edge";
const SWEEP: &str = "sweep";
/// Each hook's program and its tracepoint. Ends come first, so that no task is followed for ever.
const HOOKS: [(&str, &str); 4] = [
    ("on_free", "sched_process_free"),
    ("on_exit", "sched_process_exit"),
    ("on_exec", "sched_process_exec"),
    ("on_fork", "sched_process_fork"),
];
const WAIT_HOOKS: [(&str, &str); 2] = [("on_wakeup", "sched_wakeup"), ("on_wait", "sched_switch")];
const SWITCH_HOOK: (&str, &str) = ("on_switch", "sched_switch");

pub struct Attachment {
    pub probe: Probe,
    pub program: &'static str,
    pub cookie: u64,
    pub is_optional: bool,
}

pub struct Programs {
    ebpf: Ebpf,
    hooks: Vec<(&'static str, &'static str)>,
    /// The kernel forgets a map's events when it is closed.
    events: std::collections::HashMap<String, Array<MapData, i32>>,
    /// Carries the kernel side's diagnostics, under `-v`.
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
}

impl Programs {
    /// `config` needs no offsets and no PID namespace yet. `sizes` gives maps their entries.
    pub fn load(mut config: Config, sizes: &[(&str, u32)]) -> Result<Self> {
        if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
            bail!("the kernel programs are built for x86-64 and arm64 only");
        }
        let types = fs::read(btf::PATH).with_context(|| {
            format!("can't read {}; the kernel needs CONFIG_DEBUG_INFO_BTF", btf::PATH)
        })?;
        config.offsets = btf::offsets(&types).context("can't use the kernel's BTF")?;
        config.pid_namespace =
            fs::metadata("/proc/self/ns/pid").context("can't read /proc; mount it")?.ino() as u32;
        drop(types);

        config.counter_times = 1;
        Self::load_with(config, sizes).or_else(|error| {
            if config.counters == 0 {
                return Err(error);
            }
            log::debug!("trying again without bpf_perf_event_read_value: {error:#}");
            Self::load_with(Config { counter_times: 0, ..config }, sizes)
        })
    }

    fn load_with(config: Config, sizes: &[(&str, u32)]) -> Result<Self> {
        let verbose = log::log_enabled!(log::Level::Debug);
        let (plain, level) = (Plain(config), if verbose { u8::MAX } else { 0 });
        let mut loader = EbpfLoader::new();
        loader.btf(None).verifier_log_level(if verbose {
            VerifierLogLevel::default()
        } else {
            VerifierLogLevel::STATS
        });
        loader.override_global("CONFIG", &plain, true).override_global(
            aya_log::LEVEL,
            &level,
            true,
        );
        for (name, entries) in sizes {
            loader.map_max_entries(name, *entries);
        }
        let mut ebpf = loader.load(OBJECT)?;
        let logger = verbose.then(|| EbpfLogger::init(&mut ebpf)).transpose()?;
        let hooks = HOOKS
            .into_iter()
            .chain((config.counters != 0).then_some(SWITCH_HOOK))
            .chain(WAIT_HOOKS.into_iter().filter(|_| config.wait_event != 0))
            .collect();
        let mut programs = Self { ebpf, hooks, events: Default::default(), logger };

        <&mut PerfEvent>::try_from(programs.program(SAMPLER)?)?
            .load()
            .context("the kernel refused the sampler")?;
        <&mut Iter>::try_from(programs.program(SWEEP)?)?
            .load("task", &Btf::from_sys_fs()?)
            .context("the kernel refused the task iterator")?;
        for (name, _) in programs.hooks.clone() {
            <&mut RawTracePoint>::try_from(programs.program(name)?)?
                .load()
                .with_context(|| format!("the kernel refused `{name}`"))?;
        }
        Ok(programs)
    }

    fn program(&mut self, name: &str) -> Result<&mut Program> {
        self.ebpf.program_mut(name).ok_or_else(|| anyhow!("the BPF object has no program `{name}`"))
    }

    pub fn take_map(&mut self, name: &str) -> Result<Map> {
        self.ebpf.take_map(name).ok_or_else(|| anyhow!("the BPF object has no map `{name}`"))
    }

    /// Maps the first `length` entries of an array into memory.
    pub fn share<T: Pod>(&mut self, name: &str, length: u32) -> Result<Shared<T>> {
        let Map::Array(data) = self.take_map(name)? else { bail!("`{name}` is not an array") };
        Shared::map(data.fd().as_fd(), length as usize)
            .with_context(|| format!("can't map `{name}`"))
    }

    pub fn set_roots(&mut self, pids: &[u32]) -> Result<()> {
        let mut roots = HashMap::<_, u32, u32>::try_from(self.take_map("ROOTS")?)?;
        Ok(pids.iter().try_for_each(|pid| roots.insert(pid, 1, 0))?)
    }

    /// Hands the programs an event on each CPU.
    pub fn set_events<'a>(
        &mut self,
        name: &str,
        mut events: impl Iterator<Item = (usize, &'a Counter)>,
    ) -> Result<()> {
        if let Some(Map::PerfEventArray(data)) = self.ebpf.take_map(name) {
            // aya's own type for these maps only opens events for output.
            self.events.insert(name.into(), Array::try_from(Map::Array(data))?);
        }
        let map = self
            .events
            .get_mut(name)
            .with_context(|| format!("`{name}` is not an array of events"))?;
        Ok(events.try_for_each(|(cpu, event)| map.set(cpu as u32, event.as_raw_fd(), 0))?)
    }

    pub fn sampler(&mut self) -> Result<BorrowedFd<'_>> {
        Ok(self.program(SAMPLER)?.fd()?.as_fd())
    }

    pub fn load_estimator(&mut self) -> Result<()> {
        <&mut PerfEvent>::try_from(self.program(ESTIMATOR)?)?
            .load()
            .context("the kernel refused the program for counters")
    }

    pub fn estimator(&mut self) -> Result<BorrowedFd<'_>> {
        Ok(self.program(ESTIMATOR)?.fd()?.as_fd())
    }

    pub fn load_probe(&mut self, name: &str) -> Result<()> {
        <&mut UProbe>::try_from(self.program(name)?)?
            .load()
            .with_context(|| format!("the kernel refused `{name}`"))
    }

    /// Without a `pid`, the probe is in every process that maps the file.
    pub fn attach_probe(
        &mut self,
        Attachment { probe, program, cookie, .. }: &Attachment,
        pid: Option<u32>,
    ) -> Result<()> {
        let point = UProbeAttachPoint { location: probe.offset.into(), cookie: Some(*cookie) };
        let scope = pid
            .and_then(NonZeroU32::new)
            .map_or(UProbeScope::AllProcesses, UProbeScope::OneProcess);
        let attached = <&mut UProbe>::try_from(self.program(program)?)?.attach(
            point,
            probe.elf.handle(),
            scope,
        );
        attached.map(drop).with_context(|| {
            format!(
                "can't put a probe on `{}`; that needs CAP_SYS_ADMIN and CONFIG_UPROBE_EVENTS",
                probe.name
            )
        })
    }

    pub fn attach_hooks(&mut self) -> Result<()> {
        for (name, tracepoint) in self.hooks.clone() {
            <&mut RawTracePoint>::try_from(self.program(name)?)?
                .attach(tracepoint)
                .with_context(|| format!("can't attach to {tracepoint}"))?;
        }
        Ok(())
    }

    /// Runs the task iterator over our PID namespace.
    pub fn sweep(&mut self) -> Result<()> {
        let program = <&mut Iter>::try_from(self.program(SWEEP)?)?;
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

    pub fn flush_log(&mut self) {
        self.logger.iter_mut().for_each(EbpfLogger::flush);
    }
}
