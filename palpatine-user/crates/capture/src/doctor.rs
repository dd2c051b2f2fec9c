//! Tries each thing that a recording needs, and says how to get what is missing.

use std::path::Path;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use crate::Settings;
use crate::Target;
use crate::events::perf;
use crate::host::cgroup;
use crate::host::cpus;
use crate::host::facts;
use crate::host::procfs;
use crate::pipeline::session::bpf_obstacle;
use crate::sources::bpf;

pub struct Check {
    pub name: &'static str,
    pub ok: bool,
    pub detail: String,
    /// What to do about a lack.
    pub remedy: Option<String>,
}

/// `Ok` holds what was found; `Err` what is lacking, and the remedy.
type Outcome = Result<String, (String, String)>;

type Probe = fn() -> Outcome;

pub fn checks() -> Vec<Check> {
    let checks: [(&str, Probe); 10] = [
        ("machine", machine),
        ("perf events", perf_events),
        ("kernel samples", kernel_samples),
        ("BTF", btf),
        ("BPF", bpf_programs),
        ("hardware PMU", pmu),
        ("kernel names", kernel_names),
        ("cgroups", cgroups),
        ("locked memory", locked_memory),
        ("events", usable_events),
    ];
    let run = |(name, check): (&'static str, Probe)| match check() {
        Ok(detail) => Check { name, ok: true, detail, remedy: None },
        Err((detail, remedy)) => Check { name, ok: false, detail, remedy: Some(remedy) },
    };
    checks.map(run).into()
}

/// Takes about a second of every CPU, and 1 GiB.
pub fn roofline() -> Check {
    let [gflops, bandwidth] = crate::host::ceilings::measure();
    let detail = format!(
        "all CPUs together do {gflops:.1} GFLOP/s in double precision, and read {bandwidth:.1} GB/s"
    );
    Check {
        name: "roofline",
        ok: true,
        detail,
        remedy: Some(format!(
            "palpatine export --format html --peak-gflops {gflops:.1} --peak-bandwidth {bandwidth:.1}"
        )),
    }
}

fn privileges() -> String {
    format!("use sudo, or run: {}", facts::setcap_line())
}

fn machine() -> Outcome {
    let labels = facts::labels();
    let label = |name: &str| labels.get(name).map_or("unknown", String::as_str);
    Ok(format!(
        "Linux {} on {}, {} CPUs ({})",
        label("kernel"),
        label("arch"),
        label("cpus"),
        label("cpu_model")
    ))
}

fn perf_events() -> Outcome {
    let level =
        procfs::setting("perf_event_paranoid").map_or("absent".into(), |level| level.to_string());
    match perf::dummy().build() {
        Ok(_) => Ok(format!("your own processes can be recorded (perf_event_paranoid is {level})")),
        Err(error) => Err((
            format!("nothing can be recorded (perf_event_paranoid is {level})"),
            perf::explain(error, "open an event", None).to_string(),
        )),
    }
}

fn kernel_samples() -> Outcome {
    if perf::may_observe_kernel() {
        return Ok("time in the kernel is sampled".into());
    }
    Err((
        "time in the kernel is not sampled".into(),
        format!("run `sudo sysctl kernel.perf_event_paranoid=1`, or {}", privileges()),
    ))
}

fn btf() -> Outcome {
    if Path::new(bpf::BTF_PATH).exists() {
        return Ok(format!("{} is present", bpf::BTF_PATH));
    }
    Err((
        format!("{} is missing, so BPF can't be used", bpf::BTF_PATH),
        "boot a kernel built with CONFIG_DEBUG_INFO_BTF=y".into(),
    ))
}

fn bpf_programs() -> Outcome {
    let lack = |why: String| format!("{why}; `record` runs without BPF, and -a and -G are refused");
    if let Some(obstacle) = bpf_obstacle() {
        return Err((
            lack(obstacle),
            if facts::may_use_bpf() { "upgrade the kernel".into() } else { privileges() },
        ));
    }
    match Settings::plain(Target::Command(Vec::new()))
        .and_then(|settings| bpf::Loaded::new(&settings, 1, &bpf::Wanted::default()))
    {
        Ok(_) => {
            Ok("the kernel accepts palpatine's programs, so it unwinds and aggregates stacks"
                .into())
        }
        Err(error) => {
            log::debug!("{error:#}");
            let remedy = "use Linux 5.17 or later, outside any user namespace or seccomp filter; -v shows the verifier's log";
            Err((lack(bpf::brief(&error)), remedy.into()))
        }
    }
}

fn pmu() -> Outcome {
    if facts::has_pmu() {
        return Ok("cycles, instructions and branch-misses are counted".into());
    }
    let remedy = "use bare metal, or a virtual machine with a virtual PMU (QEMU: -cpu host,pmu=on); the rest works without one";
    Err(("cycles and instructions can't be counted".into(), remedy.into()))
}

fn kernel_names() -> Outcome {
    if palpatine_objects::symbols::kernel_base().is_some() {
        return Ok("/proc/kallsyms gives addresses".into());
    }
    Err((
        "/proc/kallsyms hides its addresses, so kernel frames have no names".into(),
        format!("set kernel.kptr_restrict to 0 or 1, and {}", privileges()),
    ))
}

fn cgroups() -> Outcome {
    let found = cgroup::mount().map(|mount| format!("version 2 is mounted on {}", mount.display()));
    found.ok_or((
        "version 2 is not mounted, so -G is refused".into(),
        "run: sudo mount -t cgroup2 none /sys/fs/cgroup/unified".into(),
    ))
}

fn locked_memory() -> Outcome {
    /// Half a mebibyte for a CPU holds 8 samples: 8 ms of slack at 999 Hz.
    const ENOUGH: u64 = 576 << 10;
    let cpus = cpus::online().map_or(1, |cpus| cpus.len() as u64);
    let own = getrlimit(Resource::RLIMIT_MEMLOCK).map_or(0, |limits| limits.0);
    if own == RLIM_INFINITY || nix::unistd::geteuid().is_root() {
        return Ok("perf's buffers are not limited".into());
    }
    let each = procfs::setting("perf_event_mlock_kb").map_or(0, |kb| kb as u64 * 1024) + own / cpus;
    let detail = format!("{} KiB of perf buffers for each CPU", each >> 10);
    if each >= ENOUGH {
        return Ok(detail);
    }
    Err((
        format!("only {detail}; samples may be lost without BPF"),
        format!("run `ulimit -l {}`, or lower -F", 2048 * cpus),
    ))
}

fn usable_events() -> Outcome {
    let usable: Vec<String> = crate::usable_events().into_iter().map(|event| event.0).collect();
    if usable.is_empty() {
        Err(("none can be opened".into(), "see `perf events` above".into()))
    } else {
        Ok(usable.join(", "))
    }
}
