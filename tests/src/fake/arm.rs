//! Arm's PMU. The rules are those of `drivers/perf/arm_pmuv3.c`, and the codes the architecture's.

use super::pmu::{CYCLES, Family, INSTRUCTIONS, Pmu, generic};

const MISPREDICTS: f64 = 0.01 * CYCLES;

/// A core without events for slots.
pub fn plain() -> Pmu {
    Pmu::new("armv8_pmuv3_0", 8, Family::Arm, 6, None)
        .file("format/event", "config:0-15")
        .fixed(&[0x11])
        .generic(generic::CYCLES, 0x11, CYCLES)
        .generic(generic::INSTRUCTIONS, 0x08, INSTRUCTIONS)
        .generic(generic::BRANCH_MISSES, 0x10, MISPREDICTS)
        .rates(&[(0x04, 1.0), (0x03, 0.1), (0x16, 0.08), (0x17, 0.02), (0x36, 0.1), (0x37, 0.05)])
        .rates(&[(0x34, 0.003), (0x35, 0.0015), (0x23, 0.2), (0x24, 0.5)])
}

/// How a core's counts of stalled slots differ from the truth, by Arm's own formulas.
pub struct Slots {
    pub width: f64,
    /// The slots that each cycle counts too many, in all and in the front end.
    pub overcount: f64,
    /// The cycles of each misprediction that count as stalls of the front end, and of the back end.
    pub misprediction: [f64; 2],
    /// The 128-bit parts of a scalable vector.
    pub parts: f64,
}

pub fn with_slots(Slots { width, overcount, misprediction, parts }: Slots) -> Pmu {
    let slots = width * CYCLES;
    let [front, back] = misprediction.map(|cycles| cycles * MISPREDICTS / CYCLES);
    let stalled = 0.3 + front + back;
    let events = [
        ("stall_slot", 0x3f, stalled * slots + overcount * CYCLES),
        ("stall_slot_frontend", 0x3e, (0.2 + front) * slots + overcount * CYCLES),
        ("stall_slot_backend", 0x3d, (0.1 + back) * slots),
        ("op_spec", 0x3b, (1.0 - stalled) * slots),
        ("op_retired", 0x3a, 0.6 * slots),
        ("stall_backend", 0x24, 0.5),
        ("stall_backend_mem", 0x4005, 0.3),
    ];
    let mut pmu = plain().file("caps/slots", format!("{:#010x}", width as u32));
    for (name, config, rate) in events {
        pmu = pmu
            .file(&format!("events/{name}"), format!("event={config:#06x}"))
            .rates(&[(config, rate)]);
    }
    pmu.rates(&[(0x80c1, 2.0), (0x80c0, 6.0 / parts)])
}
