//! What a profiler's own process costs, seen from outside.

use std::collections::BTreeMap;
use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

use super::tools::Rig;

/// Tables and symbols are loaded by this time after the workload's start.
const WARM: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub struct Cost {
    /// The workload's seconds.
    pub wall: f64,
    /// The profiler's CPU seconds in all, and its CPU milliseconds a second once running.
    pub cpu: f64,
    pub running: f64,
    /// Peak resident megabytes, with BPF maps and programs.
    pub memory: f64,
    /// Nanoseconds in its perf event programs, if the kernel is keeping that statistic.
    pub kernel_ns: f64,
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next())
}

pub fn figure(text: &str, name: &str) -> f64 {
    field(text, name).and_then(|value| value.parse().ok()).unwrap_or(0.0)
}

/// The bytes of a process's BPF objects that its resident size leaves out, and the nanoseconds in
/// its perf event programs and in all others.
pub fn bpf_objects(pid: u32) -> [f64; 3] {
    let files = fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter().flatten().flatten();
    let mut objects = BTreeMap::new();
    for text in files
        .filter_map(|file| fs::read_to_string(file.path()).ok())
        .filter(|text| text.contains("memlock"))
    {
        objects.insert(["map_id", "prog_id"].map(|id| figure(&text, id) as u64), text);
    }
    // A mapped array has no descriptor. Only its touched pages are resident, but the kernel holds all.
    let maps = fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap_or_default();
    let untouched: f64 = maps
        .split("anon_inode:bpf-map")
        .skip(1)
        .map(|rest| 1024.0 * (figure(rest, "Size") - figure(rest, "Rss")))
        .sum();
    let time = |of_samplers: bool| {
        let programs =
            objects.values().filter(|text| (field(text, "prog_type") == Some("7")) == of_samplers);
        programs.map(|text| figure(text, "run_time_ns")).sum()
    };
    [
        objects.values().map(|text| figure(text, "memlock")).sum::<f64>() + untouched,
        time(true),
        time(false),
    ]
}

/// Runs a script from [`Rig::script`].
pub fn watch(rig: &Rig, script: &str) -> Result<Cost> {
    let log = fs::File::create(rig.bench.path("log"))?;
    let mut child = rig.bench.command(script).stdout(Stdio::null()).stderr(log).spawn()?;
    let clock = clock_getcpuclockid(Pid::from_raw(child.id() as i32))?;
    let (mut cost, mut begun, mut warm, mut maps) = (Cost::default(), None, None, 0f64);
    for turn in 0.. {
        std::thread::sleep(Duration::from_millis(20));
        // A zombie still has its clock.
        cost.cpu = clock.now().map_or(cost.cpu, |time| Duration::from(time).as_secs_f64());
        if let Some(status) = child.try_wait()? {
            ensure!(
                status.success(),
                "`{script}` failed: {}",
                fs::read_to_string(rig.bench.path("log"))?
            );
            break;
        }
        if turn % 5 == 0 {
            let [bytes, nanoseconds, _] = bpf_objects(child.id());
            (maps, cost.kernel_ns) = (maps.max(bytes), cost.kernel_ns.max(nanoseconds));
        }
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        cost.memory = cost.memory.max(figure(&status, "VmHWM") * 1024.0);
        if rig.bench.path("begun").exists() && !rig.bench.path("over").exists() {
            let elapsed = begun.get_or_insert_with(Instant::now).elapsed();
            cost.wall = elapsed.as_secs_f64();
            if elapsed > WARM {
                let (since, cpu) = *warm.get_or_insert((cost.wall, cost.cpu));
                cost.running = 1e3 * (cost.cpu - cpu) / (cost.wall - since);
            }
        }
    }
    cost.memory = (cost.memory + maps) / 1e6;
    Ok(cost)
}

/// A command's seconds, and its peak megabytes.
pub fn timed(bench: &palpatine_tests::Bench, command: &str) -> [f64; 2] {
    bench.run(&format!("/usr/bin/time -f 'wall: %e\npeak: %M' -o timed {command} > /dev/null"));
    [figure(&bench.text("timed"), "wall"), figure(&bench.text("timed"), "peak") * 1.024e-3]
}
