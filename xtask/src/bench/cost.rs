//! What a profiler's own process costs, seen from outside.

use std::fs::File;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use palpatine_tests::Workdir;

use super::procfs::{BpfUsage, field, status_bytes};

/// Tables and symbols are loaded by this time after the workload's start.
const WARM_UP: Duration = Duration::from_millis(1500);
const POLL_PERIOD: Duration = Duration::from_millis(20);
/// Reading every descriptor's details is slow, so only one poll in this many does it.
const POLLS_A_BPF_READING: usize = 5;

#[derive(Default)]
pub struct Cost {
    /// How long the workload ran.
    pub wall_seconds: f64,
    /// The profiler's CPU time, from its start to its end.
    pub cpu_seconds: f64,
    /// The profiler's CPU milliseconds a second, after the warm-up and until the workload ends.
    pub steady_ms_per_second: f64,
    /// Peak resident megabytes, with BPF maps and programs.
    pub peak_mb: f64,
    /// Nanoseconds in its perf event programs, if the kernel is keeping that statistic.
    pub sampler_ns: f64,
}

/// The clocks at the end of the warm-up.
struct Warm {
    wall_seconds: f64,
    cpu_seconds: f64,
}

/// Runs a script that becomes the profiler, as those of [`super::Testbed::script`] do, and polls
/// it.
pub fn measure(dir: &Workdir, script: &str) -> Result<Cost> {
    let log = File::create(dir.path("log"))?;
    let mut child = dir.command(script).stdout(Stdio::null()).stderr(log).spawn()?;
    let cpu_clock = clock_getcpuclockid(Pid::from_raw(child.id() as i32))?;
    let mut cost = Cost::default();
    let mut peak_bytes = 0f64;
    let mut last_bpf_bytes = 0.0;
    let mut begun = None;
    let mut warm = None;
    for poll in 0.. {
        std::thread::sleep(POLL_PERIOD);
        // A zombie still has its clock, so this is read before the child is waited for.
        if let Ok(time) = cpu_clock.now() {
            cost.cpu_seconds = Duration::from(time).as_secs_f64();
        }
        if let Some(status) = child.try_wait()? {
            ensure!(status.success(), "`{script}` failed: {}", dir.read("log"));
            break;
        }
        if poll % POLLS_A_BPF_READING == 0 {
            let bpf = BpfUsage::of(child.id());
            if bpf.bytes != 0.0 {
                last_bpf_bytes = bpf.bytes;
            }
            cost.sampler_ns = cost.sampler_ns.max(bpf.sampler_ns);
        }
        // A map's pages join the resident size as they are touched, so both are taken as of one moment.
        peak_bytes = peak_bytes.max(status_bytes(child.id(), "VmHWM") + last_bpf_bytes);

        let is_workload_running = dir.path("begun").exists() && !dir.path("over").exists();
        if !is_workload_running {
            continue;
        }
        let elapsed = begun.get_or_insert_with(Instant::now).elapsed();
        cost.wall_seconds = elapsed.as_secs_f64();
        if elapsed > WARM_UP {
            let Cost { wall_seconds, cpu_seconds, .. } = cost;
            let warm = warm.get_or_insert(Warm { wall_seconds, cpu_seconds });
            cost.steady_ms_per_second =
                1e3 * (cpu_seconds - warm.cpu_seconds) / (wall_seconds - warm.wall_seconds);
        }
    }
    cost.peak_mb = peak_bytes / 1e6;
    Ok(cost)
}

/// What GNU time says of a command.
pub struct Timed {
    pub seconds: f64,
    pub peak_mb: f64,
}

pub fn time(dir: &Workdir, command: &str) -> Timed {
    dir.run(&format!("/usr/bin/time -f 'wall: %e\npeak: %M' -o timed {command} > /dev/null"));
    let text = dir.read("timed");
    Timed { seconds: field(&text, "wall"), peak_mb: field(&text, "peak") * 1024.0 / 1e6 }
}
