//! The BPF program's own time, by the kernel's statistics, beside a plain sampler's.

use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use aya::EbpfLoader;
use aya::maps::HashMap;
use aya::programs::PerfEvent;
use aya::programs::perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent};
use aya::sys::{Stats, enable_stats};
use palpatine_tests::simulations::lammps;

use super::procfs::BpfUsage;
use super::profilers::{PALPATINE, Profiler};
use super::{Testbed, cost, median, print_header};

const ROUNDS: usize = 5;
const HERTZ: u32 = 999;

pub fn run(testbed: &Testbed) -> Result<()> {
    let object = crate::ebpf::build("baseline", "x86_64")?;
    let workload = format!("taskset -c 0 {}", lammps(&testbed.dir, 450));
    // The statistics are kept only while this descriptor is open.
    let _statistics = enable_stats(Stats::RunTime)?;
    let mut baseline_times = Vec::new();
    let mut palpatine_times = Vec::new();
    for _ in 0..ROUNDS {
        baseline_times.push(baseline_ns_per_sample(testbed, &object, &workload)?);
        palpatine_times.push(palpatine_ns_per_sample(testbed, &workload)?);
    }
    let baseline = median(baseline_times);
    let palpatine = median(palpatine_times);
    print_header("Program | ns a sample on LAMMPS | Ratio");
    println!("| `bpf_get_stack`, a hash and a count | {baseline:.0} | 1.00 |");
    println!("| palpatine | {palpatine:.0} | {:.2} |", palpatine / baseline);
    Ok(())
}

fn palpatine_ns_per_sample(testbed: &Testbed, workload: &str) -> Result<f64> {
    let cost = cost::measure(&testbed.dir, &testbed.script(PALPATINE, HERTZ, workload))?;
    Ok(cost.sampler_ns / testbed.dir.report("output").figure("reached"))
}

/// Loads the kernel crate's `baseline` into this process, and runs the workload under it.
fn baseline_ns_per_sample(testbed: &Testbed, object: &[u8], workload: &str) -> Result<f64> {
    let script = testbed.script(Profiler::None, HERTZ, workload);
    let cgroup_id = testbed.cgroup.metadata()?.ino();
    let mut ebpf = EbpfLoader::new().override_global("CGROUP", &cgroup_id, true).load(object)?;
    let program: &mut PerfEvent =
        ebpf.program_mut("on_sample").context("no program")?.try_into()?;
    program.load()?;
    let event = PerfEventConfig::Software(SoftwareEvent::CpuClock);
    // Only the workload's CPU is sampled, so that samples of the idle task don't add to the time.
    let scope = PerfEventScope::AllProcessesOneCpu { cpu: 0 };
    program.attach(event, scope, SamplePolicy::Frequency(HERTZ.into()), false)?;
    cost::measure(&testbed.dir, &script)?;

    let nanoseconds = BpfUsage::of(std::process::id()).sampler_ns;
    let counts: HashMap<_, u64, u64> = ebpf.map("COUNTS").context("no map")?.try_into()?;
    let mut samples = 0;
    for entry in counts.iter() {
        let (_stack, count) = entry?;
        samples += count;
    }
    Ok(nanoseconds / samples as f64)
}
