//! AMD's cores. An event that several of them have goes by its name on Zen 4. The encodings are
//! those of Linux's `pmu-events`, and on Zen 4 and 5 the tests of palpatine's metrics compare them
//! with AMD's own lists.

use super::design::{Design, EventTable, Group};
use super::encoding::x86;

/// It can't count all fills of the first cache at once, but only by what has asked for them.
pub const ZEN_2: Design = Design {
    events: &[ALL_CORES, BEFORE_ZEN_4, ZEN_2_EVENTS],
    cache: &[
        &[
            "instructions",
            "ls_dispatch.any",
            "ls_dmnd_fills_from_sys.all",
            "l2_cache_req_stat.dc_hit_in_l2",
            "l2_cache_req_stat.ls_rd_blk_c",
        ],
        LAST_LEVEL,
    ],
    traffic: &[&["ls_dmnd_fills_from_sys.dram_io_all", "ls_hw_pf_dc_fills.dram_io_all"]],
    ..ZEN_3
};

/// It has no events for pipeline slots, and none for the widths of vectors.
pub const ZEN_3: Design = Design {
    events: &[ALL_CORES, BEFORE_ZEN_4, FROM_ZEN_3],
    topdown: &[&["cycles", "instructions", "stalled-cycles-frontend", "branches", "branch-misses"]],
    flops: &[OPERATIONS],
    cache: &[
        &[
            "instructions",
            "ls_dispatch.any",
            "ls_any_fills_from_sys.all",
            "l2_cache_req_stat.dc_hit_in_l2",
            "l2_cache_req_stat.ls_rd_blk_c",
        ],
        LAST_LEVEL,
    ],
    tlb: &[&["instructions", "ls_l1_d_tlb_miss.all_l2_miss", "bp_l1_tlb_miss_l2_tlb_miss.all"]],
    traffic: &[&["ls_any_fills_from_sys.dram_io_all"]],
    ..Design::BLANK
};

pub const ZEN_4: Design = Design {
    events: &[ALL_CORES, FROM_ZEN_3, FROM_ZEN_4, ZEN_4_EVENTS],
    constants: &[("_width", 6.0)],
    topdown: &[
        LEVEL_1,
        LEVEL_2,
        &[
            "ex_no_retire.not_complete",
            "ex_no_retire.load_not_complete",
            "branch-misses",
            "resyncs_or_nc_redirects",
        ],
    ],
    flops: &[OPERATIONS, WIDTHS],
    ..ZEN_3
};

pub const ZEN_5: Design = Design {
    events: &[ALL_CORES, FROM_ZEN_3, FROM_ZEN_4, ZEN_5_EVENTS],
    constants: &[("_width", 8.0)],
    topdown: &[
        LEVEL_1,
        LEVEL_2,
        &[
            "ex_no_retire.not_complete",
            "ex_no_retire.load_not_complete",
            "branch-misses",
            "bp_redirects.resync",
        ],
    ],
    ..ZEN_4
};

const LEVEL_1: Group = &[
    "cycles",
    "de_no_dispatch_per_slot.no_ops_from_frontend",
    "de_no_dispatch_per_slot.backend_stalls",
    "de_src_op_disp.all",
    "ex_ret_ops",
];

const LEVEL_2: Group = &[
    "cycles",
    "instructions",
    "de_no_dispatch_per_cycle.no_ops_from_frontend",
    "de_no_dispatch_per_slot.smt_contention",
    "ex_ret_ucode_ops",
];

/// The count of operations takes a pair of counters, so the widths need another group.
const OPERATIONS: Group = &["cycles", "instructions", "fp_ret_sse_avx_ops.all"];

const WIDTHS: Group = &[
    "fp_ops_retired_by_width.scalar_uops_retired",
    "fp_ops_retired_by_width.pack_128_uops_retired",
    "fp_ops_retired_by_width.pack_256_uops_retired",
    "fp_ops_retired_by_width.pack_512_uops_retired",
];

const LAST_LEVEL: Group =
    &["ls_dmnd_fills_from_sys.local_ccx", "ls_dmnd_fills_from_sys.dram_io_all"];

const ALL_CORES: EventTable = &[
    ("ls_dispatch.any", x86(0x29, 0x07, 0)),
    ("ls_dmnd_fills_from_sys.local_ccx", x86(0x43, 0x02, 0)),
    ("ls_dmnd_fills_from_sys.dram_io_all", x86(0x43, 0x48, 0)),
    ("l2_cache_req_stat.dc_hit_in_l2", x86(0x64, 0xf0, 0)),
    ("l2_cache_req_stat.ls_rd_blk_c", x86(0x64, 0x08, 0)),
    ("ls_l1_d_tlb_miss.all_l2_miss", x86(0x45, 0xf0, 0)),
];

const BEFORE_ZEN_4: EventTable = &[
    ("bp_l1_tlb_miss_l2_tlb_miss.all", x86(0x85, 0xff, 0)),
    ("fp_ret_sse_avx_ops.all", x86(0x03, 0xff, 0)),
];

const ZEN_2_EVENTS: EventTable = &[
    ("ls_dmnd_fills_from_sys.all", x86(0x43, 0x5b, 0)),
    ("ls_hw_pf_dc_fills.dram_io_all", x86(0x5a, 0x48, 0)),
];

const FROM_ZEN_3: EventTable = &[
    ("ls_any_fills_from_sys.all", x86(0x44, 0x5f, 0)),
    ("ls_any_fills_from_sys.dram_io_all", x86(0x44, 0x48, 0)),
];

const FROM_ZEN_4: EventTable = &[
    ("de_no_dispatch_per_slot.no_ops_from_frontend", x86(0x1a0, 0x01, 0)),
    ("de_no_dispatch_per_slot.backend_stalls", x86(0x1a0, 0x1e, 0)),
    ("de_no_dispatch_per_slot.smt_contention", x86(0x1a0, 0x60, 0)),
    ("de_src_op_disp.all", x86(0xaa, 0x07, 0)),
    ("ex_ret_ops", x86(0xc1, 0, 0)),
    ("ex_ret_ucode_ops", x86(0x1c2, 0, 0)),
    ("ex_no_retire.not_complete", x86(0xd6, 0x02, 0)),
    ("ex_no_retire.load_not_complete", x86(0xd6, 0xa2, 0)),
    ("fp_ops_retired_by_width.scalar_uops_retired", x86(0x08, 0x04, 0)),
    ("fp_ops_retired_by_width.pack_128_uops_retired", x86(0x08, 0x08, 0)),
    ("fp_ops_retired_by_width.pack_256_uops_retired", x86(0x08, 0x10, 0)),
    ("fp_ops_retired_by_width.pack_512_uops_retired", x86(0x08, 0x20, 0)),
];

const ZEN_4_EVENTS: EventTable = &[
    ("de_no_dispatch_per_cycle.no_ops_from_frontend", x86(0x1a0, 0x01, 6)),
    ("resyncs_or_nc_redirects", x86(0x96, 0, 0)),
    ("bp_l1_tlb_miss_l2_tlb_miss.all", x86(0x85, 0x07, 0)),
    ("fp_ret_sse_avx_ops.all", x86(0x03, 0x1f, 0)),
];

const ZEN_5_EVENTS: EventTable = &[
    ("de_no_dispatch_per_cycle.no_ops_from_frontend", x86(0x1a0, 0x01, 8)),
    ("bp_redirects.resync", x86(0x9f, 0x01, 0)),
    ("bp_l1_tlb_miss_l2_tlb_miss.all", x86(0x85, 0x0f, 0)),
    ("fp_ret_sse_avx_ops.all", x86(0x03, 0x0f, 0)),
];
