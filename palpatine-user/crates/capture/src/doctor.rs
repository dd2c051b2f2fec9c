//! Tries each thing that a recording needs, and says how to get what is missing.

use std::path::Path;

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit};
use palpatine_profile::units::size;
use serde::Serialize;

use crate::events::names::{CPU, usable_events};
use crate::events::perf;
use crate::events::ring_budget::RingBudget;
use crate::events::sockets::SocketPreset;
use crate::host::ceilings::Ceilings;
use crate::host::target::Target;
use crate::host::{cgroup, cpus, facts, machine, permissions, procfs};
use crate::process::processes::{Processes, Scope};
use crate::process::system::LiveSystem;
use crate::runtimes::{Attachment, RUNTIMES, Status};
use crate::{bpf, session};

/// The name of the check of the kernel programs.
pub const BPF: &str = "BPF";
/// The name of the check of a process.
const RUNTIME: &str = "runtime";

/// One thing that was tried. It is an entry of `checks` in the JSON of `palpatine doctor`.
#[derive(Default, Serialize)]
pub struct Check {
    /// What was tried, such as `BPF`.
    pub name: &'static str,
    /// Whether it works.
    pub ok: bool,
    /// What was found, or what the lack means for a recording.
    pub detail: String,
    /// What to do about a lack, or with a measurement. `null` if there is nothing to do.
    pub remedy: Option<String>,
}

/// What a probe found.
enum Outcome {
    Works(String),
    Lacks { detail: String, remedy: String },
}

impl Outcome {
    fn works(detail: impl Into<String>) -> Self {
        Self::Works(detail.into())
    }

    fn lacks(detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Lacks { detail: detail.into(), remedy: remedy.into() }
    }
}

impl Check {
    fn new(name: &'static str, outcome: Outcome) -> Self {
        match outcome {
            Outcome::Works(detail) => Self { name, ok: true, detail, remedy: None },
            Outcome::Lacks { detail, remedy } => {
                Self { name, ok: false, detail, remedy: Some(remedy) }
            }
        }
    }
}

/// Runs every check but the [`roofline`] and that of a [`process`], in the order in which they are shown.
pub fn checks() -> Vec<Check> {
    vec![
        Check::new("machine", machine()),
        Check::new("perf events", perf_events()),
        Check::new("kernel samples", kernel_samples()),
        Check::new("BTF", btf()),
        Check::new(BPF, bpf_programs()),
        Check::new("hardware PMU", pmu()),
        Check::new("CPU events", core()),
        Check::new("DRAM traffic", socket_counters(SocketPreset::Dram)),
        Check::new("energy", socket_counters(SocketPreset::Energy)),
        Check::new("kernel names", kernel_names()),
        Check::new("other processes", other_processes()),
        Check::new("cgroups", cgroups()),
        Check::new("locked memory", locked_memory()),
        Check::new("descriptors", descriptors()),
        Check::new("events", events()),
    ]
}

/// Says which language runtime a process has, and whether its frames can be named.
pub fn process(pid: u32) -> Result<Check> {
    Target::processes(vec![pid])?;
    let mut processes = Processes::new(Scope::Tree, Box::<LiveSystem>::default());
    processes.scan(pid, perf::now());
    // A recording looks into a file once it has sampled it, whatever its name.
    for file in processes.files.all() {
        file.elf();
    }
    let attachment = processes.attached(pid).and_then(|image| image.attachment.as_ref());
    let Some(Attachment { runtime, status, .. }) = attachment else {
        let known: Vec<&str> = RUNTIMES.iter().map(|runtime| runtime.language().name()).collect();
        let detail = format!(
            "process {pid} has no runtime of {}, so its frames are named by their symbols",
            known.join(", ")
        );
        return Ok(Check::new(RUNTIME, Outcome::works(detail)));
    };
    let language = runtime.language().name();
    let outcome = match status {
        Status::Starting => Outcome::lacks(
            format!("process {pid} is still starting {language}"),
            "try again in a moment",
        ),
        Status::Refused(warning) => {
            let (lack, remedy) =
                warning.split_once("; ").unwrap_or((warning, "use another build, or a perf map"));
            Outcome::lacks(format!("in process {pid}, {lack}"), remedy)
        }
        Status::Attached(instance) => match bpf::obstacle() {
            Some(obstacle) => Outcome::lacks(
                format!(
                    "process {pid} runs {}, whose frames need BPF; {obstacle}",
                    instance.title()
                ),
                get_privileges(),
            ),
            None => Outcome::works(format!(
                "process {pid} runs {}, and its {language} frames are named",
                instance.title()
            )),
        },
    };
    Ok(Check::new(RUNTIME, outcome))
}

/// Measures the roofline's ceilings, which takes about a second of every CPU, and 1 GiB or more.
/// It also renews those of one core, which loops are compared with.
pub fn roofline() -> Check {
    machine::calibrate();
    let ceilings = Ceilings::measure();
    let Ceilings { cpus, gflops, bandwidth, working_set, caches } = ceilings;
    let detail = format!(
        "{cpus} CPUs together do {gflops:.1} GFLOP/s in double precision, and read \
         {bandwidth:.1} GB/s from {}, past {} of caches",
        size(working_set),
        size(caches)
    );
    if !ceilings.outgrows_caches() {
        let remedy =
            "there is too little free memory to outgrow the caches, so that bandwidth is too high";
        return Check::new("roofline", Outcome::lacks(detail, remedy));
    }
    let command = format!(
        "palpatine export --format html --peak-gflops {gflops:.1} --peak-bandwidth {bandwidth:.1}"
    );
    Check { name: "roofline", ok: true, detail, remedy: Some(command) }
}

/// The remedy for whatever needs privileges.
fn get_privileges() -> String {
    format!("use sudo, or run: {}", permissions::setcap_line())
}

fn machine() -> Outcome {
    let labels = facts::labels();
    let label = |name: &str| labels.get(name).map_or("unknown", String::as_str);
    Outcome::works(format!(
        "Linux {} on {}, {} CPUs ({})",
        label("kernel"),
        label("arch"),
        label("cpus"),
        label("cpu_model")
    ))
}

fn perf_events() -> Outcome {
    let level = match procfs::setting("perf_event_paranoid") {
        Some(level) => format!("perf_event_paranoid is {level}"),
        None => "perf_event_paranoid is absent".to_owned(),
    };
    match perf::dummy().build() {
        Ok(_) => Outcome::works(format!("your own processes can be recorded ({level})")),
        Err(error) => Outcome::lacks(
            format!("nothing can be recorded ({level})"),
            perf::explain(error, "open an event", None).to_string(),
        ),
    }
}

fn kernel_samples() -> Outcome {
    if perf::may_observe_kernel() {
        return Outcome::works("time in the kernel is sampled");
    }
    Outcome::lacks(
        "time in the kernel is not sampled",
        format!("run `sudo sysctl kernel.perf_event_paranoid=1`, or {}", get_privileges()),
    )
}

fn btf() -> Outcome {
    let path = bpf::btf::PATH;
    if Path::new(path).exists() {
        return Outcome::works(format!("{path} is present"));
    }
    Outcome::lacks(
        format!("{path} is missing, so BPF can't be used"),
        "boot a kernel built with CONFIG_DEBUG_INFO_BTF=y",
    )
}

fn bpf_programs() -> Outcome {
    const CONSEQUENCE: &str = "`record` runs without BPF, and -a and -G are refused";
    if let Some(obstacle) = bpf::obstacle() {
        // With the capabilities, only a hazard of this kernel's version can be in the way.
        let remedy =
            if permissions::may_use_bpf() { "upgrade the kernel".into() } else { get_privileges() };
        return Outcome::lacks(format!("{obstacle}; {CONSEQUENCE}"), remedy);
    }
    match session::try_bpf() {
        Ok(()) => Outcome::works(
            "the kernel accepts palpatine's programs, so it unwinds and aggregates stacks",
        ),
        Err(error) => {
            log::debug!("{error:#}");
            Outcome::lacks(
                format!("{}; {CONSEQUENCE}", bpf::brief(&error)),
                "use Linux 5.17 or later, outside any user namespace or seccomp filter; \
                 -v shows the verifier's log",
            )
        }
    }
}

fn pmu() -> Outcome {
    if perf::has_pmu() {
        return Outcome::works("cycles, instructions and branch-misses are counted");
    }
    Outcome::lacks(
        "cycles and instructions can't be counted",
        "use bare metal, or a virtual machine with a virtual PMU (QEMU: -cpu host,pmu=on); \
         the rest works without one",
    )
}

/// Which presets there are, and what decides their groups and formulas.
fn core() -> Outcome {
    let labels = facts::labels();
    let mut facts: Vec<String> =
        ["cpu_id", "cpu_revision"].iter().filter_map(|name| labels.get(*name).cloned()).collect();
    facts.extend(labels.get("smt").map(|state| format!("SMT {state}")));
    if let Some(watchdog) = procfs::setting("nmi_watchdog") {
        facts.push(format!("NMI watchdog {}", if watchdog == 0 { "off" } else { "on" }));
    }
    let facts = facts.join(", ");
    match CPU.core {
        Some(core) => Outcome::works(format!("those of {} are built in ({facts})", core.name())),
        None => Outcome::lacks(
            format!(
                "this CPU is unknown, so presets have only the events that Linux names ({facts})"
            ),
            "add its vendor's events with --event-file, and define metrics with --metric",
        ),
    }
}

fn socket_counters(preset: SocketPreset) -> Outcome {
    match preset.check() {
        Ok(()) => Outcome::works("it is counted for whole sockets"),
        Err(error) => {
            let message = error.to_string();
            let (lack, remedy) =
                message.split_once("; ").unwrap_or((&message, "see `perf events` above"));
            Outcome::lacks(lack, remedy)
        }
    }
}

fn kernel_names() -> Outcome {
    if palpatine_objects::symbols::kernel_base().is_some() {
        return Outcome::works("/proc/kallsyms gives addresses");
    }
    Outcome::lacks(
        "/proc/kallsyms hides its addresses, so kernel frames have no names",
        format!("set kernel.kptr_restrict to 0 or 1, and {}", get_privileges()),
    )
}

fn other_processes() -> Outcome {
    let lacks = permissions::lacks_for_other_processes();
    if lacks.is_empty() {
        return Outcome::works("their mappings, files and memory can be read");
    }
    Outcome::lacks(lacks.join("; "), get_privileges())
}

fn cgroups() -> Outcome {
    match cgroup::mount() {
        Some(mount) => Outcome::works(format!("version 2 is mounted on {}", mount.display())),
        None => Outcome::lacks(
            "version 2 is not mounted, so -G is refused",
            "run: sudo mount -t cgroup2 none /sys/fs/cgroup/unified",
        ),
    }
}

/// What a recording without BPF gets: by itself, and as one of a job's ranks on each CPU.
fn locked_memory() -> Outcome {
    /// It holds 8 stack copies: 8 ms of slack at 999 Hz.
    const ENOUGH_RING: usize = 512 << 10;
    let cpus = cpus::online_count();
    let alone = RingBudget::of_rank(1);
    let of_rank = RingBudget::of_rank(cpus as u32);
    let ring = |budget: RingBudget, cpus| budget.sizes(cpus).samples;
    let raise = format!("run `ulimit -l {}`, or lower -F", (2 * ENOUGH_RING * cpus.max(8)) >> 10);
    if alone.most_cpus() < cpus || of_rank.most_cpus() == 0 {
        let detail = format!(
            "without BPF, only {} of {cpus} CPUs can have rings, and {} for a rank on each CPU",
            alone.most_cpus(),
            of_rank.most_cpus().min(cpus)
        );
        return Outcome::lacks(detail, raise);
    }
    let detail = format!(
        "without BPF, rings of {} KiB on all {cpus} CPUs, or of {} KiB for a rank bound to each",
        ring(alone, cpus) >> 10,
        ring(of_rank, 1) >> 10
    );
    if ring(alone, cpus).min(ring(of_rank, 1)) < ENOUGH_RING {
        return Outcome::lacks(format!("{detail}; samples may be lost"), raise);
    }
    Outcome::works(detail)
}

fn descriptors() -> Outcome {
    /// What a recording without BPF takes, which is more than with it.
    const PER_CPU: u64 = 8;
    /// For the target's binaries and the collector itself.
    const OTHERS: u64 = 512;
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(_, hard)| hard);
    let wanted = OTHERS + PER_CPU * cpus::online_count() as u64;
    if limit >= wanted {
        return Outcome::works(format!("the hard limit is {limit}, and all CPUs need {wanted}"));
    }
    Outcome::lacks(
        format!("the hard limit is {limit}, so a recording may cover only some CPUs or binaries"),
        format!("raise the hard limit of `ulimit -n` to {wanted}"),
    )
}

fn events() -> Outcome {
    let names: Vec<String> = usable_events().into_iter().map(|event| event.name).collect();
    if names.is_empty() {
        return Outcome::lacks("none can be opened", "see `perf events` above");
    }
    Outcome::works(names.join(", "))
}
