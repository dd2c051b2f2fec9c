//! Intel's cores. The encodings are those of Intel's `perfmon` files, which the tests of
//! palpatine's metrics compare them with.

use super::design::{Design, EventTable, Group};
use super::encoding::{ANY_THREAD, EDGE, UMASK_EXTENSION_SHIFT, x86};

pub const SKYLAKE: Design = Design {
    events: &[ALL_CORES, L1_HITS, AVX_512, LAKES, SKYLAKE_EVENTS],
    topdown: &[
        &[
            "cycles",
            "instructions",
            "idq_uops_not_delivered.core",
            "uops_issued.any",
            "uops_retired.retire_slots",
            "int_misc.recovery_cycles",
        ],
        &[
            "cycles",
            "idq_uops_not_delivered.cycles_0_uops_deliv.core",
            "branch-misses",
            "machine_clears.count",
            "uops_retired.macro_fused",
        ],
        LAKE_MEMORY_STALLS,
        LAKE_EXECUTION_STALLS,
    ],
    // A thread has half of the slots while its sibling runs, and the first two tell how long that is.
    topdown_with_smt: &[&[
        "cpu_clk_unhalted.ref_xclk",
        "cpu_clk_unhalted.one_thread_active",
        "int_misc.recovery_cycles_any",
    ]],
    ..WITH_AVX_512
};

pub const ICE_LAKE: Design = Design {
    events: &[ALL_CORES, L1_HITS, AVX_512, LAKES, SLOTS, ICE_LAKE_EVENTS],
    constants: &[("_clear_slots", 5.0)],
    topdown: &[
        &[
            "slots",
            "topdown-retiring",
            "topdown-bad-spec",
            "topdown-fe-bound",
            "topdown-be-bound",
            "int_misc.uop_dropping",
            "int_misc.clears_count",
            "idq_uops_not_delivered.cycles_0_uops_deliv.core",
        ],
        &["cycles", "instructions", "branch-misses", "machine_clears.count"],
        &["uops_issued.any", "idq.ms_uops"],
        &["idq.mite_uops", "uops_decoded.dec0", "uops_decoded.dec0_cycles"],
        LAKE_MEMORY_STALLS,
        LAKE_EXECUTION_STALLS,
    ],
    ..WITH_AVX_512
};

/// The server cores from Sapphire Rapids to Granite Rapids.
pub const RAPIDS: Design = Design {
    events: &[ALL_CORES, L1_HITS, AVX_512, SLOTS, COVES, GOLDEN_COVE_EVENTS],
    topdown: &[
        COVE_SLOTS,
        &["cycles", "instructions", "exe_activity.bound_on_stores", "int_misc.uop_dropping"],
        GOLDEN_COVE_MEMORY_STALLS,
    ],
    ..WITH_AVX_512
};

/// The hybrid CPUs whose large cores are Golden, Raptor or Redwood Cove.
pub const ALDER_LAKE: Design = Design {
    events: &[ALL_CORES, L1_HITS, SLOTS, COVES, GOLDEN_COVE_EVENTS],
    topdown: &[
        COVE_SLOTS,
        &["cycles", "instructions", "exe_activity.bound_on_stores"],
        GOLDEN_COVE_MEMORY_STALLS,
    ],
    ..HYBRID
};

/// The hybrid CPUs whose large cores are Lion Cove.
pub const LUNAR_LAKE: Design = Design {
    events: &[ALL_CORES, SLOTS, COVES, LION_COVE_EVENTS],
    topdown: &[
        COVE_SLOTS,
        &["cycles", "instructions", "exe_activity.bound_on_stores"],
        &[
            "cycles",
            "memory_stalls.l1",
            "memory_stalls.l2",
            "memory_stalls.l3",
            "memory_stalls.mem",
        ],
    ],
    ..HYBRID
};

/// The presets that all cores have in common, as far as they have AVX-512.
const WITH_AVX_512: Design = Design {
    flops: &[
        &[
            "cycles",
            "instructions",
            "fp_arith_inst_retired.scalar_double",
            "fp_arith_inst_retired.128b_packed_double",
            "fp_arith_inst_retired.256b_packed_double",
            "fp_arith_inst_retired.512b_packed_double",
        ],
        &[
            "fp_arith_inst_retired.scalar_single",
            "fp_arith_inst_retired.128b_packed_single",
            "fp_arith_inst_retired.256b_packed_single",
            "fp_arith_inst_retired.512b_packed_single",
        ],
    ],
    cache: &[
        &[
            "instructions",
            "mem_load_retired.l1_hit",
            "mem_load_retired.l1_miss",
            "mem_load_retired.l2_hit",
            "mem_load_retired.l2_miss",
        ],
        &[
            "mem_load_retired.l3_hit",
            "mem_load_retired.l3_miss",
            "cache-references",
            "cache-misses",
        ],
    ],
    tlb: &[&["instructions", "dtlb_load_misses.walk_completed", "itlb_misses.walk_completed"]],
    traffic: &[&["longest_lat_cache.miss"]],
    ..Design::BLANK
};

const HYBRID: Design = Design {
    efficiency_events: ATOM_EVENTS,
    flops: &[
        &[
            "cycles",
            "instructions",
            "fp_arith_inst_retired.scalar_double",
            "fp_arith_inst_retired.128b_packed_double",
            "fp_arith_inst_retired.256b_packed_double",
        ],
        &[
            "fp_arith_inst_retired.scalar_single",
            "fp_arith_inst_retired.128b_packed_single",
            "fp_arith_inst_retired.256b_packed_single",
        ],
    ],
    ..WITH_AVX_512
};

/// Splits memory-bound stalls by cache level, on Skylake and Ice Lake.
const LAKE_MEMORY_STALLS: Group = &[
    "cycles",
    "cycle_activity.stalls_mem_any",
    "cycle_activity.stalls_l1d_miss",
    "cycle_activity.stalls_l2_miss",
    "cycle_activity.stalls_l3_miss",
];

/// Tells core-bound stalls from memory-bound ones, on Skylake and Ice Lake.
const LAKE_EXECUTION_STALLS: Group = &[
    "cycles",
    "cycle_activity.stalls_total",
    "exe_activity.1_ports_util",
    "exe_activity.2_ports_util",
    "exe_activity.bound_on_stores",
];

/// Levels 1 and 2 of Top-down, from the metrics register.
pub const COVE_SLOTS: Group = &[
    "slots",
    "topdown-retiring",
    "topdown-bad-spec",
    "topdown-fe-bound",
    "topdown-be-bound",
    "topdown-heavy-ops",
    "topdown-br-mispredict",
    "topdown-fetch-lat",
    "topdown-mem-bound",
];

const GOLDEN_COVE_MEMORY_STALLS: Group = &[
    "cycles",
    "exe_activity.bound_on_loads",
    "memory_activity.stalls_l1d_miss",
    "memory_activity.stalls_l2_miss",
    "memory_activity.stalls_l3_miss",
];

/// Every large core from Skylake on.
const ALL_CORES: EventTable = &[
    ("fp_arith_inst_retired.scalar_double", x86(0xc7, 0x01, 0)),
    ("fp_arith_inst_retired.scalar_single", x86(0xc7, 0x02, 0)),
    ("fp_arith_inst_retired.128b_packed_double", x86(0xc7, 0x04, 0)),
    ("fp_arith_inst_retired.128b_packed_single", x86(0xc7, 0x08, 0)),
    ("fp_arith_inst_retired.256b_packed_double", x86(0xc7, 0x10, 0)),
    ("fp_arith_inst_retired.256b_packed_single", x86(0xc7, 0x20, 0)),
    ("mem_load_retired.l2_hit", x86(0xd1, 0x02, 0)),
    ("mem_load_retired.l3_hit", x86(0xd1, 0x04, 0)),
    ("mem_load_retired.l1_miss", x86(0xd1, 0x08, 0)),
    ("mem_load_retired.l2_miss", x86(0xd1, 0x10, 0)),
    ("mem_load_retired.l3_miss", x86(0xd1, 0x20, 0)),
    ("longest_lat_cache.miss", x86(0x2e, 0x41, 0)),
    ("machine_clears.count", x86(0xc3, 0x01, 1) | EDGE),
    ("cycle_activity.stalls_total", x86(0xa3, 0x04, 4)),
];

/// The cores before Lion Cove, whose first cache has two levels.
const L1_HITS: EventTable = &[("mem_load_retired.l1_hit", x86(0xd1, 0x01, 0))];

const AVX_512: EventTable = &[
    ("fp_arith_inst_retired.512b_packed_double", x86(0xc7, 0x40, 0)),
    ("fp_arith_inst_retired.512b_packed_single", x86(0xc7, 0x80, 0)),
];

/// Skylake and Ice Lake.
const LAKES: EventTable = &[
    ("cycle_activity.stalls_l2_miss", x86(0xa3, 0x05, 5)),
    ("cycle_activity.stalls_l3_miss", x86(0xa3, 0x06, 6)),
    ("cycle_activity.stalls_l1d_miss", x86(0xa3, 0x0c, 12)),
    ("cycle_activity.stalls_mem_any", x86(0xa3, 0x14, 20)),
    ("exe_activity.1_ports_util", x86(0xa6, 0x02, 0)),
    ("exe_activity.2_ports_util", x86(0xa6, 0x04, 0)),
    ("uops_issued.any", x86(0x0e, 0x01, 0)),
    ("dtlb_load_misses.walk_completed", x86(0x08, 0x0e, 0)),
    ("itlb_misses.walk_completed", x86(0x85, 0x0e, 0)),
];

/// Skylake alone. It has no metrics register, so Top-down takes general counters.
const SKYLAKE_EVENTS: EventTable = &[
    ("idq_uops_not_delivered.core", x86(0x9c, 0x01, 0)),
    ("idq_uops_not_delivered.cycles_0_uops_deliv.core", x86(0x9c, 0x01, 4)),
    ("uops_retired.retire_slots", x86(0xc2, 0x02, 0)),
    ("uops_retired.macro_fused", x86(0xc2, 0x04, 0)),
    ("int_misc.recovery_cycles", x86(0x0d, 0x01, 0)),
    ("exe_activity.bound_on_stores", x86(0xa6, 0x40, 0)),
    ("int_misc.recovery_cycles_any", x86(0x0d, 0x01, 0) | ANY_THREAD),
    ("cpu_clk_unhalted.ref_xclk", x86(0x3c, 0x01, 0)),
    ("cpu_clk_unhalted.one_thread_active", x86(0x3c, 0x02, 0)),
];

/// Linux's names for the fields of the metrics register, which Ice Lake introduced. They open
/// only in a group that `slots` leads.
const SLOTS: EventTable = &[
    ("slots", x86(0, 0x04, 0)),
    ("topdown-retiring", x86(0, 0x80, 0)),
    ("topdown-bad-spec", x86(0, 0x81, 0)),
    ("topdown-fe-bound", x86(0, 0x82, 0)),
    ("topdown-be-bound", x86(0, 0x83, 0)),
];

/// Ice Lake alone.
const ICE_LAKE_EVENTS: EventTable = &[
    ("idq_uops_not_delivered.cycles_0_uops_deliv.core", x86(0x9c, 0x01, 5)),
    ("exe_activity.bound_on_stores", x86(0xa6, 0x40, 2)),
    ("idq.ms_uops", x86(0x79, 0x30, 0)),
    ("idq.mite_uops", x86(0x79, 0x04, 0)),
    ("uops_decoded.dec0", x86(0x56, 0x01, 0)),
    ("uops_decoded.dec0_cycles", x86(0x56, 0x01, 1)),
    ("int_misc.uop_dropping", x86(0x0d, 0x10, 0)),
    ("int_misc.clears_count", x86(0x0d, 0x01, 1) | EDGE),
];

/// Every large core from Golden Cove on. The metrics register also has the fields of level 2.
const COVES: EventTable = &[
    ("topdown-heavy-ops", x86(0, 0x84, 0)),
    ("topdown-br-mispredict", x86(0, 0x85, 0)),
    ("topdown-fetch-lat", x86(0, 0x86, 0)),
    ("topdown-mem-bound", x86(0, 0x87, 0)),
    ("exe_activity.bound_on_loads", x86(0xa6, 0x21, 5)),
    ("exe_activity.bound_on_stores", x86(0xa6, 0x40, 2)),
    ("dtlb_load_misses.walk_completed", x86(0x12, 0x0e, 0)),
    ("itlb_misses.walk_completed", x86(0x11, 0x0e, 0)),
];

/// Golden, Raptor and Redwood Cove.
const GOLDEN_COVE_EVENTS: EventTable = &[
    ("int_misc.uop_dropping", x86(0xad, 0x10, 0)),
    ("memory_activity.stalls_l1d_miss", x86(0x47, 0x03, 3)),
    ("memory_activity.stalls_l2_miss", x86(0x47, 0x05, 5)),
    ("memory_activity.stalls_l3_miss", x86(0x47, 0x09, 9)),
];

const LION_COVE_EVENTS: EventTable = &[
    ("mem_load_retired.l1_hit", x86(0xd1, 0x01, 0) | 1 << UMASK_EXTENSION_SHIFT),
    ("memory_stalls.l1", x86(0x46, 0x01, 0)),
    ("memory_stalls.l2", x86(0x46, 0x02, 0)),
    ("memory_stalls.l3", x86(0x46, 0x04, 0)),
    ("memory_stalls.mem", x86(0x46, 0x08, 0)),
];

/// The small cores from Gracemont to Skymont. Their Top-down events differ, and sysfs has those.
const ATOM_EVENTS: EventTable = &[
    ("dtlb_load_misses.walk_completed", x86(0x08, 0x0e, 0)),
    ("itlb_misses.walk_completed", x86(0x85, 0x0e, 0)),
    ("longest_lat_cache.miss", x86(0x2e, 0x41, 0)),
];
