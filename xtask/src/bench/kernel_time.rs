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
use super::profilers::{PALPATINE, PALPATINE_NO_LOOPS, Profiler};
use super::{Testbed, cost, interleaved, median, print_header};
use crate::released;

const ROUNDS: usize = 5;
const HERTZ: u32 = 999;

pub fn run(testbed: &Testbed) -> Result<()> {
    released::build()?;
    let object = crate::ebpf::build("baseline", "x86_64")?;
    let workload = format!("taskset -c 0 {}", lammps(&testbed.dir, 450));
    // The statistics are kept only while this descriptor is open.
    let _statistics = enable_stats(Stats::RunTime)?;
    // `None` stands for the plain sampler.
    let profilers = [Profiler::None, Profiler::Released, PALPATINE_NO_LOOPS, PALPATINE];
    let results = interleaved(ROUNDS, &profilers, |profiler| match profiler {
        Profiler::None => baseline_ns_per_sample(testbed, &object, &workload),
        _ => palpatine_ns_per_sample(testbed, profiler, &workload),
    })?;
    let times: Vec<f64> = results.into_iter().map(median).collect();
    print_header("Program | ns a sample on LAMMPS | Ratio");
    println!("| `bpf_get_stack`, a hash and a count | {:.0} | 1.00 |", times[0]);
    for (profiler, time) in profilers.iter().zip(&times).skip(1) {
        println!("| {} | {time:.0} | {:.2} |", profiler.name(), time / times[0]);
    }
    Ok(())
}

fn palpatine_ns_per_sample(testbed: &Testbed, profiler: Profiler, workload: &str) -> Result<f64> {
    let cost = cost::measure(&testbed.dir, &testbed.script(profiler, HERTZ, workload))?;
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
