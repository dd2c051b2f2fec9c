//! What the agent costs on a busy host.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use aya::sys::{Stats, enable_stats};
use nix::sys::signal::Signal;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use palpatine_tests::simulations::{hpcc, lammps};
use palpatine_tests::{Agent, Cluster, Workdir};

use super::procfs::{BpfUsage, status_bytes};
use super::{median, print_header};

/// Starts an agent beside 200 live processes, 20 new ones a second and two simulations. One in
/// `new_binary_every` of the new processes runs a binary that the agent hasn't seen.
pub fn start_busy_host(
    dir: &Workdir,
    cluster: &Cluster,
    new_binary_every: u32,
    flags: &str,
) -> Agent {
    dir.compile("crowd");
    let workload = format!(
        "./crowd 200 20 {new_binary_every} &
        while {} > /dev/null; do :; done &
        while {} > /dev/null; do :; done",
        lammps(dir, 2000),
        hpcc(dir, 2000)
    );
    dir.start_agent("store", &format!("{flags} --clickhouse {}", cluster.url(0)), &workload)
}

/// What the agent's process has used so far. Its memory includes the BPF maps.
struct Usage {
    cpu_seconds: f64,
    resident_mb: f64,
    peak_mb: f64,
    descriptors: usize,
    bpf: BpfUsage,
}

impl Usage {
    fn of(agent: &Agent) -> Result<Self> {
        let pid = agent.pid();
        let bpf = BpfUsage::of(pid);
        let cpu_time = clock_getcpuclockid(Pid::from_raw(pid as i32))?.now()?;
        Ok(Self {
            cpu_seconds: Duration::from(cpu_time).as_secs_f64(),
            resident_mb: (status_bytes(pid, "VmRSS") + bpf.bytes) / 1e6,
            peak_mb: (status_bytes(pid, "VmHWM") + bpf.bytes) / 1e6,
            descriptors: fs::read_dir(format!("/proc/{pid}/fd"))?.count(),
            bpf,
        })
    }
}

/// The nanoseconds of a sample's bare interrupt, which don't show in the kernel's BPF statistics.
fn interrupt_ns(dir: &Workdir) -> Result<f64> {
    dir.compile("stall");
    let output = dir.run("perf record -F 9999 -e cpu-clock -o output -- taskset -c 0 ./stall");
    Ok(output.stdout.trim().parse()?)
}

pub fn cost(dir: &Workdir) -> Result<()> {
    const SECONDS: f64 = 120.0;
    const DEFAULT_HERTZ: f64 = 19.0;
    const NEVER: u32 = u32::MAX / 2;
    /// Three windows, by when the tables of the long-lived processes are loaded.
    const WARM_UP: Duration = Duration::from_secs(31);
    let cluster = Cluster::new(dir, 1);
    dir.run(&format!("palpatine migrate {}", cluster.url(0)));
    let interrupt_ns = interrupt_ns(dir)?;
    let agent = start_busy_host(dir, &cluster, NEVER, "");
    sleep(WARM_UP);
    let _statistics = enable_stats(Stats::RunTime)?;
    let before = Usage::of(&agent)?;
    sleep(Duration::from_secs_f64(SECONDS));
    let after = Usage::of(&agent)?;
    agent.stop(Signal::SIGTERM);

    let report = dir.report("store");
    let cpus = std::thread::available_parallelism()?.get() as f64;
    let percent_of_each_cpu = |nanoseconds: f64| 100.0 * nanoseconds / 1e9 / SECONDS / cpus;
    let samples = DEFAULT_HERTZ * SECONDS * cpus;
    print_header(
        "Collector, of one core | Sampling, of each busy CPU | \
        Hooks on fork and exit, of each CPU | Peak MB | Complete stacks | Lost",
    );
    println!(
        "| {:.2}% | {:.3}% | {:.3}% | {:.0} | {:.2}% | {} |",
        100.0 * (after.cpu_seconds - before.cpu_seconds) / SECONDS,
        percent_of_each_cpu(after.bpf.sampler_ns + samples * interrupt_ns),
        percent_of_each_cpu(after.bpf.hook_ns),
        after.peak_mb,
        100.0 * report.figure("complete_stacks"),
        report.figure("lost")
    );
    Ok(())
}

/// Prints what an agent uses in each part of half an hour.
pub fn watch(agent: &Agent) -> Result<()> {
    const MINUTES: usize = 30;
    const MINUTES_A_ROW: usize = 5;
    const READINGS_A_ROW: usize = 60;
    const PAUSE: Duration = Duration::from_secs(5);
    print_header("Minutes | Median MB | Most MB | Most descriptors | Collector, of one core");
    for minute in (0..MINUTES).step_by(MINUTES_A_ROW) {
        let mut readings = Vec::new();
        for _ in 0..READINGS_A_ROW {
            sleep(PAUSE);
            readings.push(Usage::of(agent)?);
        }
        let megabytes = readings.iter().map(|usage| usage.resident_mb);
        let descriptors = readings.iter().map(|usage| usage.descriptors);
        let last = READINGS_A_ROW - 1;
        let cpu_seconds = readings[last].cpu_seconds - readings[0].cpu_seconds;
        println!(
            "| {minute} to {} | {:.1} | {:.1} | {} | {:.2}% |",
            minute + MINUTES_A_ROW,
            median(megabytes.clone()),
            megabytes.fold(0.0, f64::max),
            descriptors.max().unwrap_or(0),
            100.0 * cpu_seconds / (last as f64 * PAUSE.as_secs_f64())
        );
    }
    Ok(())
}

pub fn long_run(dir: &Workdir) -> Result<()> {
    let cluster = Cluster::new(dir, 2);
    cluster.migrate(dir);
    let agent = start_busy_host(dir, &cluster, 20, "--thin-after 15m");
    watch(&agent)?;
    agent.stop(Signal::SIGTERM);
    println!(
        "\nThe local store: {:.0} KB a window, and {:.0} KB for each 15 windows once thinned.",
        mean_file_kb(dir, "-0.plp")?,
        mean_file_kb(dir, "-1.plp")?
    );
    Ok(())
}

/// The mean size of the store's files whose names end so. The ending gives a file's level of
/// thinning.
fn mean_file_kb(dir: &Workdir, ending: &str) -> Result<f64> {
    let mut sizes = Vec::new();
    for entry in fs::read_dir(dir.path("store"))? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().ends_with(ending) {
            sizes.push(entry.metadata()?.len() as f64 / 1e3);
        }
    }
    Ok(sizes.iter().sum::<f64>() / sizes.len() as f64)
}
