//! Arm's Neoverse cores. The events and the constants are those of Arm's telemetry specifications,
//! which the tests of palpatine's metrics compare them with.

use super::design::{Design, EventTable, Group};

/// It has no events for slots. It counts floating-point instructions, but not the operations in them.
pub const N1: Design = Design {
    events: &[NEOVERSE],
    topdown: &[&["cycles", "instructions", "stall_frontend", "stall_backend"]],
    cache: &[
        &["instructions", "l1d_cache", "l1d_cache_refill", "l2d_cache", "l2d_cache_refill"],
        &["instructions", "ll_cache_rd", "ll_cache_miss_rd", "l1i_cache_refill"],
    ],
    tlb: &[&["instructions", "dtlb_walk", "itlb_walk"]],
    traffic: &[&["ll_cache_miss_rd"]],
    ..Design::BLANK
};

/// Up to revision r0p2, every cycle counts one stalled slot too many in the front end.
pub const N2: Design = Design {
    constants: &[("_width", 5.0), ("_overcount", 1.0), ("_refetch", 1.0), ("_parts", 1.0)],
    ..WITH_SLOTS
};

pub const N2_R0P3: Design = Design {
    constants: &[("_width", 5.0), ("_overcount", 0.0), ("_refetch", 1.0), ("_parts", 1.0)],
    ..WITH_SLOTS
};

pub const V1: Design = Design {
    constants: &[("_width", 8.0), ("_overcount", 0.0), ("_refetch", 4.0), ("_parts", 2.0)],
    ..WITH_SLOTS
};

pub const V2: Design = Design {
    constants: &[("_width", 8.0), ("_overcount", 0.0), ("_refetch", 1.0), ("_parts", 1.0)],
    ..WITH_SLOTS
};

const WITH_SLOTS: Design = Design {
    events: &[NEOVERSE, NEOVERSE_SLOTS],
    topdown: &[LEVEL_1, LEVEL_2],
    flops: &[&["cycles", "instructions", "fp_scale_ops_spec", "fp_fixed_ops_spec"]],
    ..N1
};

/// These are events of the architecture, which sysfs lists on any core that has them.
pub const LEVEL_1: Group = &[
    "cycles",
    "stall_slot",
    "stall_slot_frontend",
    "stall_slot_backend",
    "op_spec",
    "op_retired",
    "br_mis_pred",
];
pub const LEVEL_2: Group = &["cycles", "instructions", "stall_backend", "stall_backend_mem"];

/// Every Neoverse core. On Arm, `config` is simply the event's number.
const NEOVERSE: EventTable = &[
    ("l1i_cache_refill", 0x01),
    ("l1d_cache_refill", 0x03),
    ("l1d_cache", 0x04),
    ("br_mis_pred", 0x10),
    ("l2d_cache", 0x16),
    ("l2d_cache_refill", 0x17),
    ("stall_frontend", 0x23),
    ("stall_backend", 0x24),
    ("dtlb_walk", 0x34),
    ("itlb_walk", 0x35),
    ("ll_cache_rd", 0x36),
    ("ll_cache_miss_rd", 0x37),
    ("ase_spec", 0x74),
    ("vfp_spec", 0x75),
];

/// Every Neoverse core but the N1.
const NEOVERSE_SLOTS: EventTable = &[
    ("op_retired", 0x3a),
    ("op_spec", 0x3b),
    ("stall_slot_backend", 0x3d),
    ("stall_slot_frontend", 0x3e),
    ("stall_slot", 0x3f),
    ("stall_backend_mem", 0x4005),
    ("fp_scale_ops_spec", 0x80c0),
    ("fp_fixed_ops_spec", 0x80c1),
];
