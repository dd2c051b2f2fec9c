//! AMD's PMUs. The rules are those of `arch/x86/events/amd`, and the codes those of perf.

use super::pmu::{CYCLES, Family, INSTRUCTIONS, Pmu, generic};

/// The core of one generation of Zen.
pub fn zen(generation: u32) -> Pmu {
    let (operations, itlb) = match generation {
        2 | 3 => (0xff03, 0xff85),
        4 => (0x1f03, 0x0785),
        _ => (0x0f03, 0x0f85),
    };
    let fills = match generation {
        2 => [(0x5b43, 0.1), (0x485a, 0.04)],
        _ => [(0x5f44, 0.1), (0x4844, 0.05)],
    };
    let pmu = Pmu::new("cpu", 4, Family::Amd, 6, None)
        .file("format/event", "config:0-7,32-35")
        .file("format/umask", "config:8-15")
        .generic(generic::CYCLES, 0x76, CYCLES)
        .generic(generic::INSTRUCTIONS, 0xc0, INSTRUCTIONS)
        .generic(generic::BRANCHES, 0xc2, 0.6)
        .generic(generic::BRANCH_MISSES, 0xc3, 0.003)
        .generic(generic::STALLED_FRONTEND, 0xa9, 0.2)
        .rates(&[(operations, 8.0), (itlb, 0.0015), (0xf045, 0.003)])
        .rates(&[(0x0729, 1.0), (0xf064, 0.06), (0x0864, 0.02), (0x0243, 0.01), (0x4843, 0.01)])
        .rates(&fills);
    if generation < 4 {
        return pmu;
    }
    let slots = if generation == 4 { 6.0 } else { 8.0 } * CYCLES;
    pmu.rates(&[(0xc1, 0.6 * slots), (0x07aa, 0.7 * slots), (0x02d6, 0.5), (0xa2d6, 0.3)])
        .rates(&[(0x1_0000_01a0, 0.2 * slots), (0x1_0000_1ea0, 0.1 * slots)])
}

/// The data fabric of Zen 2 and 3: eight channels on four counters, with 10 GB/s on each socket.
pub fn data_fabric() -> Pmu {
    let config = |channel: u64| {
        let event = 0x07 + 0x40 * channel;
        (event & 0xff) | 0x3800 | (event >> 8) << 32
    };
    let rates: Vec<(u64, f64)> =
        (0..8).map(|channel| (config(channel), 10.0 / 64.0 / 8.0)).collect();
    Pmu::new("amd_df", 12, Family::Uncore, 4, None)
        .file("format/event", "config:0-7,32-35,59-60")
        .file("format/umask", "config:8-15")
        .rates(&rates)
}

/// Two channels, which together read 8 GB/s and write 2 GB/s on each socket.
pub fn memory_controllers() -> Vec<Pmu> {
    let channel = |number: u32| {
        Pmu::new(&format!("amd_umc_{number}"), 20 + number, Family::Uncore, 4, None)
            .file("format/event", "config:0-7")
            .file("format/rdwrmask", "config:8-9")
            .rates(&[(0x10a, 4.0 / 64.0), (0x20a, 1.0 / 64.0)])
    };
    (0..2).map(channel).collect()
}
