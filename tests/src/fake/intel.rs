//! Intel's PMUs. The rules are those of `arch/x86/events/intel/core.c`, and the codes those of perf.

use super::pmu::{CYCLES, Family, INSTRUCTIONS, Pmu, code, generic};

const EDGE: u64 = 1 << 18;
const ANY_THREAD: u64 = 1 << 21;
const LOW_FOUR: u64 = 0xf;

fn core(name: &str, pmu_type: u32, counters: u32, parity: Option<usize>) -> Pmu {
    Pmu::new(name, pmu_type, Family::Intel, counters, parity)
        .file("format/event", "config:0-7")
        .file("format/umask", "config:8-15")
        .file("events/cpu-cycles", "event=0x3c")
        .file("events/instructions", "event=0xc0")
        .generic(generic::CYCLES, 0x3c, CYCLES)
        .generic(generic::INSTRUCTIONS, 0xc0, INSTRUCTIONS)
        .generic(generic::REF_CYCLES, 0x300, 2.5)
        .generic(generic::CACHE_REFERENCES, 0x4f2e, 0.1)
        .generic(generic::CACHE_MISSES, 0x412e, 0.05)
        .generic(generic::BRANCHES, 0xc4, 0.6)
        .generic(generic::BRANCH_MISSES, 0xc5, 0.003)
}

/// The events of `flops` and `cache` that all large cores share. `l1_hit` differs on Lion Cove.
fn with_loads_and_flops(pmu: Pmu, l1_hit: u64, has_avx_512: bool) -> Pmu {
    let widest = if has_avx_512 {
        [(0x40c7, 0.125), (0x80c7, 0.0625), (0x10c7, 0.5)]
    } else {
        [(0, 0.0), (0, 0.0), (0x10c7, 1.0)]
    };
    pmu.rates(&[(0x01c7, 0.4), (0x02c7, 0.2), (0x04c7, 0.1), (0x08c7, 0.3), (0x20c7, 0.25)])
        .rates(&widest)
        .rates(&[
            (l1_hit, 0.9),
            (0x08d1, 0.1),
            (0x02d1, 0.06),
            (0x10d1, 0.02),
            (0x04d1, 0.01),
            (0x20d1, 0.01),
        ])
}

/// Stalls that make 60% of the back end's slots wait for memory, on Skylake and Ice Lake.
fn with_lake_stalls(pmu: Pmu, stores: u64) -> Pmu {
    pmu.rates(&[(code(0xa3, 0x14, 20), 0.25), (stores, 0.05), (code(0xa3, 0x04, 4), 0.3)]).rates(&[
        (0x02a6, 0.09),
        (0x04a6, 0.1),
        (0x0e08, 0.003),
        (0x0e85, 0.0015),
    ])
}

/// With SMT its sibling is busy all the time, so a thread has half of the four slots.
pub fn skylake(smt: bool) -> Pmu {
    let slots = if smt { 2.0 } else { 4.0 } * CYCLES;
    let pmu = core("cpu", 4, if smt { 4 } else { 8 }, None)
        .fixed(&[0xc0, 0x3c, 0x300])
        .limit(LOW_FOUR, &[(0xd0, 0xd2), (0xcd, 0xcd), (0xc6, 0xc6)])
        .rates(&[(0x02c2, 0.6 * slots), (0x010e, 0.65 * slots), (0x019c, 0.2 * slots)])
        .rates(&[(0x010d, 0.0125 * slots), (0x010d | ANY_THREAD, 0.025 * slots)])
        .rates(&[(0x013c, 0.025), (0x023c, if smt { 0.0 } else { 0.025 })]);
    with_lake_stalls(with_loads_and_flops(pmu, 0x01d1, true), 0x40a6)
}

/// Adds `slots` and the fields of the metrics register, with these shares of it.
fn with_fields(mut pmu: Pmu, slots: f64, shares: &[f64]) -> Pmu {
    const NAMES: [&str; 8] = [
        "retiring",
        "bad-spec",
        "fe-bound",
        "be-bound",
        "heavy-ops",
        "br-mispredict",
        "fetch-lat",
        "mem-bound",
    ];
    for ((umask, name), share) in (0x80..).zip(NAMES).zip(shares) {
        pmu = pmu
            .file(&format!("events/topdown-{name}"), format!("event=0x00,umask={umask:#x}"))
            .rates(&[(umask << 8, share * slots)]);
    }
    pmu.file("events/slots", "event=0x00,umask=0x4")
        .rates(&[(0x400, slots)])
        .fixed(&[0xc0, 0x3c, 0x300, 0x400])
}

pub fn ice_lake() -> Pmu {
    let slots = 5.0 * CYCLES;
    let pmu = with_fields(core("cpu", 4, 8, None), slots, &[0.6, 0.09, 0.22, 0.09])
        .limit(0xff, &[(0x04a3, 0x04a3), (0x14a3, 0x14a3)])
        .limit(LOW_FOUR, &[(0x03, 0x0a), (0x1f, 0x28), (0x48, 0x56), (0x60, 0x8b), (0xa3, 0xa3)])
        .limit(LOW_FOUR, &[(0xa8, 0xb0), (0xb7, 0xbd), (0xd0, 0xe6), (0xf0, 0xf4)])
        .rates(&[(0x100d, 0.02 * slots), (code(0x0d, 0x01, 1) | EDGE, 0.002 * slots)]);
    with_lake_stalls(with_loads_and_flops(pmu, 0x01d1, true), code(0xa6, 0x40, 2))
}

/// Golden Cove, with `dropped` of its slots wrongly in the front end's field.
fn cove(pmu: Pmu, dropped: f64) -> Pmu {
    let slots = 6.0 * CYCLES;
    with_fields(pmu, slots, &[0.6, 0.1 - dropped, 0.2 + dropped, 0.1, 0.05, 0.07, 0.12, 0.06])
        .limit(0xff, &[(0x2e, 0x2e), (0x3c, 0x3c)])
        .limit(LOW_FOUR, &[(0x01, 0x8f), (0xd0, 0xdf)])
        .rates(&[(0x10ad, dropped * slots), (0x0e12, 0.003), (0x0e11, 0.0015)])
}

pub fn rapids() -> Pmu {
    with_loads_and_flops(cove(core("cpu", 4, 8, None), 0.02), 0x01d1, true)
}

/// A server core that palpatine has no table for, with what sysfs says of it.
pub fn future_core() -> Pmu {
    cove(core("cpu", 4, 8, None), 0.0)
}

/// The large cores of a hybrid CPU, with this many general counters.
pub fn performance_cores(counters: u32, l1_hit: u64) -> Pmu {
    with_loads_and_flops(cove(core("cpu_core", 4, counters, Some(0)), 0.0), l1_hit, false)
}

/// The small cores, which retire 30% of their five slots and have 40% in the back end. `codes` are
/// those for retiring, bad speculation, the front end and the back end.
pub fn efficiency_cores(counters: u32, codes: [u64; 4]) -> Pmu {
    let mut pmu = core("cpu_atom", 10, counters, Some(1)).fixed(&[0xc0, 0x3c, 0x300]);
    let nodes = [("retiring", 0.3), ("bad-spec", 0.1), ("fe-bound", 0.2), ("be-bound", 0.4)];
    for ((name, share), config) in nodes.into_iter().zip(codes) {
        let terms = format!("event={:#x},umask={:#x}", config & 0xff, config >> 8);
        pmu = pmu
            .file(&format!("events/topdown-{name}"), terms)
            .rates(&[(config, share * 5.0 * CYCLES)]);
    }
    pmu.rates(&[(0x0e08, 0.003), (0x0e85, 0.0015)])
}

/// Four channels, which together read 8 GB/s and write 2 GB/s on each socket. `events` are the
/// suffix of each pair of aliases, with its code.
pub fn memory_controllers(events: &[(&str, u64)]) -> Vec<Pmu> {
    let lines = 1.0 / 64.0 / 4.0 / events.len() as f64;
    let channel = |number: u32| {
        let mut pmu =
            Pmu::new(&format!("uncore_imc_{number}"), 20 + number, Family::Uncore, 4, None)
                .file("format/event", "config:0-7")
                .file("format/umask", "config:8-15");
        for (suffix, event) in events {
            pmu = pmu
                .file(
                    &format!("events/cas_count_read{suffix}"),
                    format!("event={event},umask=0xcf"),
                )
                .file(
                    &format!("events/cas_count_write{suffix}"),
                    format!("event={event},umask=0xf0"),
                )
                .rates(&[(0xcf00 | event, 8.0 * lines), (0xf000 | event, 2.0 * lines)]);
        }
        pmu
    };
    (0..4).map(channel).collect()
}

/// RAPL, at 150 W for each package. AMD's CPUs have the same PMU.
pub fn power() -> Pmu {
    const JOULES: &str = "2.3283064365386962890625e-10";
    Pmu::new("power", 19, Family::Uncore, 8, None)
        .file("format/event", "config:0-7")
        .file("events/energy-pkg", "event=0x02")
        .file("events/energy-pkg.scale", JOULES)
        .file("events/energy-pkg.unit", "Joules")
        .rates(&[(0x02, 150e-9 / JOULES.parse::<f64>().unwrap())])
}
