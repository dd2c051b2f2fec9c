//! The BPF program's own time, by the kernel's statistics, beside a plain sampler's.

use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use aya::EbpfLoader;
use aya::maps::HashMap;
use aya::programs::PerfEvent;
use aya::programs::perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent};
use aya::sys::{Stats, enable_stats};
use palpatine_tests::simulations::lammps;

use super::tools::{KERNEL, Rig, Tool};
use super::watch::{bpf_objects, watch};
use super::{header, interleaved, median};

pub fn run(rig: &Rig) -> Result<()> {
    let (object, workload) = (
        crate::ebpf::build("baseline", "x86_64")?,
        format!("taskset -c 0 {}", lammps(&rig.bench, 450)),
    );
    // The statistics are kept only while this descriptor is open.
    let _statistics = enable_stats(Stats::RunTime)?;
    let times = interleaved(5, &[Tool::None, KERNEL], |tool| {
        let script = rig.script(*tool, 999, "cpu-clock", &workload)?;
        if *tool == Tool::None {
            return baseline(rig, &object, &script);
        }
        Ok(watch(rig, &script)?.kernel_ns / rig.bench.report("output").figure("reached"))
    })?;
    let [plain, ours] = [0, 1].map(|tool| median(times[tool].iter().copied()));
    header("Program | ns a sample on LAMMPS | Ratio");
    println!(
        "| `bpf_get_stack`, a hash and a count | {plain:.0} | 1.00 |\n| palpatine | {ours:.0} | {:.2} |",
        ours / plain
    );
    Ok(())
}

/// Nanoseconds for each of the workload's samples.
fn baseline(rig: &Rig, object: &[u8], script: &str) -> Result<f64> {
    let cgroup = rig.cgroup.metadata()?.ino();
    let mut ebpf = EbpfLoader::new().override_global("CGROUP", &cgroup, true).load(object)?;
    let program: &mut PerfEvent =
        ebpf.program_mut("on_sample").context("no program")?.try_into()?;
    program.load()?;
    // Only the workload's CPU, so that samples of the idle task don't add to its time.
    let (event, scope) = (
        PerfEventConfig::Software(SoftwareEvent::CpuClock),
        PerfEventScope::AllProcessesOneCpu { cpu: 0 },
    );
    program.attach(event, scope, SamplePolicy::Frequency(999), false)?;
    watch(rig, script)?;
    let [_, nanoseconds, _] = bpf_objects(std::process::id());
    let counts: HashMap<_, u64, u64> = ebpf.map("COUNTS").context("no map")?.try_into()?;
    Ok(nanoseconds
        / counts.iter().map(|entry| entry.map(|(_, count)| count)).sum::<Result<u64, _>>()? as f64)
}
