//! What a test needs of the machine, and how it says that it was skipped.
//!
//! No need is probed by running palpatine. If one were, a fault in palpatine would look like a lack
//! of the machine, and would turn off the very tests that should find it.

use std::io::Write;
use std::path::Path;
use std::{env, fmt};

use crate::probes::{self, exists, require};
use crate::{paths, real_or_emulated};

/// Starts the line of a test, or a part of one, that didn't run. `cargo xtask test` looks for it.
pub const SKIPPED: &str = "SKIPPED ";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    Root,
    /// The right to make PID, mount and network namespaces, and so root.
    Namespaces,
    /// Sampling the user-space time of one's own processes.
    PerfEvents,
    /// A `perf_event_paranoid` that allows perf events to users without privileges.
    UnprivilegedPerfEvents,
    /// Sampling one's own processes while they are in the kernel.
    KernelSamples,
    /// Real addresses in `/proc/kallsyms`.
    KernelAddresses,
    /// A kernel with BTF and `bpf_loop`, and the right to run programs on every CPU.
    Bpf,
    /// This version of Linux, or a later one.
    Linux([u32; 2]),
    HardwarePmu,
    /// A kernel that lets this process use io_uring.
    IoUring,
    /// A debug register for an execute breakpoint.
    Breakpoints,
    /// A writable version 2 hierarchy.
    Cgroups,
    /// A cgroup of either version below which one with a CPU quota can be made.
    CpuQuotas,
    /// A folder in `/sys/bus/event_source/devices`.
    EventSource(&'static str),
    /// A `vm.max_map_count` with room for 100,000 mappings.
    ManyMappings,
    /// Instructions that take their real time, which they don't in an emulator.
    RealCpu,
    /// Two CPUs that this process may run on.
    TwoCpus,
    /// A program on the path or in [`paths::tools`].
    Program(&'static str),
    /// A path that is absolute, or relative to the workspace.
    File(&'static str),
    /// The packages in [`paths::virtual_env`].
    PythonPackages,
    /// A name for [`paths::outside_data`].
    OutsideData(&'static str),
    /// Permission to run for minutes, which `cargo xtask test --all` gives.
    SlowTests,
}

impl Need {
    /// Tries the need. The error says why this machine doesn't meet it.
    pub fn probe(self) -> Result<(), String> {
        match self {
            Self::Root => require(nix::unistd::geteuid().is_root(), "this is another user"),
            Self::Namespaces => Self::Root.probe().and_then(|()| probes::namespaces()),
            Self::TwoCpus => require(
                std::thread::available_parallelism().is_ok_and(|cpus| cpus.get() > 1),
                "there is only one",
            ),
            Self::PerfEvents => probes::perf_events(),
            Self::UnprivilegedPerfEvents => probes::unprivileged_perf_events(),
            Self::KernelSamples => probes::kernel_samples(),
            Self::KernelAddresses => probes::kernel_addresses(),
            Self::Bpf => probes::bpf(),
            Self::HardwarePmu => probes::hardware_pmu(),
            Self::Linux([major, minor]) => {
                let release =
                    std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
                let numbers = release.split(['.', '-']).map_while(|part| part.parse::<u32>().ok());
                require(numbers.ge([major, minor]), &format!("this is {}", release.trim()))
            }
            Self::IoUring => probes::io_uring(),
            Self::Breakpoints => probes::breakpoints(),
            Self::Cgroups => probes::cgroups(),
            Self::CpuQuotas => probes::cpu_cgroup().map(drop),
            Self::EventSource(name) => exists(&Path::new(probes::EVENT_SOURCES).join(name)),
            Self::ManyMappings => {
                let room = probes::room_for_mappings();
                require(room >= 100_000, &format!("vm.max_map_count has room for {room}"))
            }
            Self::RealCpu => require(real_or_emulated(true, false), "this one is emulated"),
            Self::Program(name) => {
                let path = env::var_os("PATH").unwrap_or_default();
                let mut folders = env::split_paths(&path).chain([paths::tools()]);
                require(folders.any(|folder| folder.join(name).exists()), "it is not installed")
            }
            Self::File(path) => exists(&paths::root().join(path)),
            Self::PythonPackages => exists(&paths::virtual_env().join("bin/python")),
            Self::OutsideData(name) => exists(paths::outside_data(name).as_ref()),
            Self::SlowTests => require(
                env::var_os("PALPATINE_SLOW_TESTS").is_some(),
                "run `cargo xtask test --all`",
            ),
        }
    }

    /// Whether the need is met. If it isn't, this says that the running test skips something.
    pub fn is_met_or_skip(self) -> bool {
        let Err(why) = self.probe() else { return true };
        let thread = std::thread::current();
        let test = thread.name().unwrap_or_default();
        let line = format!("{SKIPPED}{test}{}{why}\n", self.skip_marker());
        // The test harness would hide what `eprintln` writes. One write keeps the line whole.
        std::io::stderr().write_all(line.as_bytes()).unwrap();
        false
    }

    /// The words by which a [`SKIPPED`] line names this need.
    pub fn skip_marker(self) -> String {
        format!(" needs {self}: ")
    }
}

impl fmt::Display for Need {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Root => write!(out, "root"),
            Self::Namespaces => write!(out, "namespaces"),
            Self::PerfEvents => write!(out, "perf events"),
            Self::UnprivilegedPerfEvents => write!(out, "perf events for every user"),
            Self::KernelSamples => write!(out, "kernel samples"),
            Self::KernelAddresses => write!(out, "kernel addresses"),
            Self::Bpf => write!(out, "BPF"),
            Self::HardwarePmu => write!(out, "a hardware PMU"),
            Self::Breakpoints => write!(out, "hardware breakpoints"),
            Self::Cgroups => write!(out, "cgroups"),
            Self::CpuQuotas => write!(out, "CPU quotas"),
            Self::EventSource(name) => write!(out, "{name} events"),
            Self::ManyMappings => write!(out, "100,000 mappings"),
            Self::TwoCpus => write!(out, "two CPUs"),
            Self::RealCpu => write!(out, "a real CPU"),
            Self::Program(name) | Self::File(name) => write!(out, "`{name}`"),
            Self::PythonPackages => write!(out, "Python packages"),
            Self::OutsideData(name) => write!(out, "`{name}` in PALPATINE_DATA"),
            Self::Linux([major, minor]) => write!(out, "Linux {major}.{minor}"),
            Self::IoUring => write!(out, "io_uring"),
            Self::SlowTests => write!(out, "minutes"),
        }
    }
}

/// Returns from a test that can't run here, and says why. It takes variants of [`Need`].
#[macro_export]
macro_rules! needs {
    ($($variant:ident $(($argument:expr))?),+ $(,)?) => {
        $(if !$crate::Need::$variant $(($argument))?.is_met_or_skip() {
            return;
        })+
    };
}
