//! Everything that talks to the kernel. A [`Session`] turns a target into batches of profile data.

pub mod doctor;
mod events;
mod host;
mod pipeline;
mod process;
mod runtimes;
mod sources;
pub mod stat;

use std::ffi::OsString;
use std::os::fd::RawFd;

use anyhow::Result;

pub use self::events::spec::EventSpec;
pub use self::events::names::{EventOrigin, UsableEvent, add_vendor_events, usable_events};
pub use self::host::cgroup::Cgroup;
pub use self::host::command::{StartError, Supervisor, exit_like};
pub use self::host::labels::{local_ranks, own_job};
pub use self::host::procfs::{own_cpu_time, own_usage};
pub use self::host::sys::{drop_capabilities, survive_truncation, trim_heap};
pub use self::host::target::Target;
pub use self::pipeline::session::{Pace, Session, describe};
use self::pipeline::tracker::Tracker;
use palpatine_objects::symbols::Request;
use palpatine_profile::Batch;

/// The counters that every recording starts with. The kernel keeps them for each task.
const TASK_COUNTERS: [&str; 3] = ["task-clock", "page-faults", "context-switches"];
const THROTTLED: &str = "spells in which the kernel throttled sampling (lower -F)";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unwind {
    /// In the kernel if BPF is allowed, and otherwise in the collector
    Auto,
    /// In the kernel, with unwind tables
    Kernel,
    /// In the collector, from copies of the stack; needs no privileges
    User,
    /// By frame pointers only
    FramePointers,
}

/// All times are in nanoseconds.
pub struct Settings {
    pub target: Target,
    pub events: Vec<EventSpec>,
    /// Counters beyond the default ones.
    pub counters: Vec<EventSpec>,
    /// Patterns of functions whose calls are counted.
    pub calls: Vec<String>,
    /// Patterns of functions that are regions, and `@FILE` for files with USDT probes. With `None`,
    /// not even the program's own probes are used.
    pub regions: Option<Vec<String>>,
    pub off_cpu: bool,
    /// Whether to count cycles, instructions and branch misses where there is a PMU.
    pub hardware_counters: bool,
    /// Whether counters go to threads by their overflows, which needs no hook on context switches.
    pub estimates_counters: bool,
    pub frequency: u64,
    /// Whether the rate may fall below `frequency` in a phase that is well measured.
    pub adaptive: bool,
    pub interval: u64,
    /// Intervals between two readings of the counters, without BPF. They share a reading evenly.
    pub intervals_per_reading: u64,
    pub delay: u64,
    pub duration: Option<u64>,
    /// If set, there is one batch in this time, and each numbers its processes and threads from 0.
    pub window: Option<u64>,
    pub unwind: Unwind,
    /// In bytes.
    pub table_memory: u64,
}

impl Settings {
    /// The least that can be recorded.
    pub fn plain(target: Target) -> Result<Self> {
        Ok(Self {
            target,
            events: vec![EventSpec::parse("cpu-clock")?],
            counters: Vec::new(),
            calls: Vec::new(),
            regions: None,
            off_cpu: false,
            hardware_counters: false,
            estimates_counters: false,
            window: None,
            frequency: 19,
            adaptive: false,
            interval: 1_000_000_000,
            intervals_per_reading: 1,
            delay: 0,
            duration: None,
            unwind: Unwind::Kernel,
            table_memory: 4096,
        })
    }
}

/// A way of capturing: with BPF or without.
trait Backend {
    fn tracker(&mut self) -> &mut Tracker;
    /// When one of these becomes readable, [`Backend::poll`] is due.
    fn descriptors(&self) -> Vec<RawFd>;
    /// Sets time 0, for a target that isn't a command.
    fn set_origin(&mut self, now: u64);
    /// Time 0, once it is known.
    fn origin(&mut self) -> Option<u64>;
    /// Starts the command.
    fn launch(&mut self, supervisor: &mut Supervisor, words: &[OsString]) -> Result<()>;
    fn enable(&mut self) -> Result<()>;
    fn poll(&mut self);
    /// Opens its events anew if CPUs have come or gone. Returns whether it has.
    fn follow_cpus(&mut self, _: &Settings) -> Result<bool> {
        Ok(false)
    }

    /// Samples up to `times` slower than at the start.
    fn slow_down(&mut self, times: u32) -> Result<()>;
    /// Whether [`Backend::tick`] is due at the end of each interval.
    fn needs_ticks(&self) -> bool {
        false
    }
    fn tick(&mut self) -> Result<()> {
        Ok(())
    }
    fn disable(&mut self) -> Result<()>;
    /// Whether some stacks still wait for their tables.
    fn is_waiting(&self) -> bool;
    fn batch(&mut self, last: bool) -> (Batch, Request);
}

#[cfg(feature = "fuzz")]
pub use self::process::files::in_memory;

/// Reads the bytes as each of the things that the kernel passes on.
#[cfg(feature = "fuzz")]
pub fn fuzz(bytes: &[u8]) {
    let [kind, flags, split, body @ ..] = bytes else { return };
    let layout = records::Layout {
        period: u64::from(flags & 1),
        kernel_stack: flags & 2 != 0,
        has_number: flags & 4 != 0,
        ..Default::default()
    };
    records::parse(
        u32::from(kind & 15),
        u16::from(*flags) << 8,
        body.split_at(body.len().min(8 * usize::from(*split))).into(),
        |_| Some(layout),
    );
    python::CodeObject::parse(bytes).map(|(id, code)| code.line(id & 0xfff));
    python::interleave(body.as_chunks().0.iter().copied().map(u64::from_le_bytes));
    procfs::region(bytes);
    labels::of_cgroups(&String::from_utf8_lossy(bytes));
    cpus::parse(&String::from_utf8_lossy(&bytes[..bytes.len().min(64)]));
    bpf::fuzz_types(bytes).ok();
}

#[cfg(feature = "fuzz")]
pub fn fuzz_binary(elf: &palpatine_objects::elf::Elf) {
    python::Interpreter::find(elf);
    regions::usdt_edges(elf).ok();
}
