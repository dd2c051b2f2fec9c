//! The built-in events of each core.
//!
//! The tests of palpatine's metrics check these encodings against the vendors' own files. Ice
//! Lake's own events and Zen 4's floating-point events are as libpfm4 4.13 encodes them, and
//! Zen 5's floating-point events as Linux lists them.

use super::encoding::{EDGE, x86};

/// Each event's name with its raw `perf_event_attr.config`.
pub type EventTable = &'static [(&'static str, u64)];

/// Every Intel core from Skylake on.
pub const INTEL: EventTable = &[
    ("fp_arith_inst_retired.scalar_double", x86(0xc7, 0x01, 0)),
    ("fp_arith_inst_retired.scalar_single", x86(0xc7, 0x02, 0)),
    ("fp_arith_inst_retired.128b_packed_double", x86(0xc7, 0x04, 0)),
    ("fp_arith_inst_retired.128b_packed_single", x86(0xc7, 0x08, 0)),
    ("fp_arith_inst_retired.256b_packed_double", x86(0xc7, 0x10, 0)),
    ("fp_arith_inst_retired.256b_packed_single", x86(0xc7, 0x20, 0)),
    ("fp_arith_inst_retired.512b_packed_double", x86(0xc7, 0x40, 0)),
    ("fp_arith_inst_retired.512b_packed_single", x86(0xc7, 0x80, 0)),
    ("mem_load_retired.l1_hit", x86(0xd1, 0x01, 0)),
    ("mem_load_retired.l2_hit", x86(0xd1, 0x02, 0)),
    ("mem_load_retired.l3_hit", x86(0xd1, 0x04, 0)),
    ("mem_load_retired.l1_miss", x86(0xd1, 0x08, 0)),
    ("mem_load_retired.l2_miss", x86(0xd1, 0x10, 0)),
    ("mem_load_retired.l3_miss", x86(0xd1, 0x20, 0)),
    ("longest_lat_cache.miss", x86(0x2e, 0x41, 0)),
    ("machine_clears.count", x86(0xc3, 0x01, 1) | EDGE),
    ("cycle_activity.stalls_total", x86(0xa3, 0x04, 4)),
];

/// Skylake and Ice Lake.
pub const LAKES: EventTable = &[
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
pub const SKYLAKE: EventTable = &[
    ("idq_uops_not_delivered.core", x86(0x9c, 0x01, 0)),
    ("idq_uops_not_delivered.cycles_0_uops_deliv.core", x86(0x9c, 0x01, 4)),
    ("uops_retired.retire_slots", x86(0xc2, 0x02, 0)),
    ("uops_retired.macro_fused", x86(0xc2, 0x04, 0)),
    ("int_misc.recovery_cycles", x86(0x0d, 0x01, 0)),
    ("exe_activity.bound_on_stores", x86(0xa6, 0x40, 0)),
];

/// Linux's names for the fields of the metrics register, which Ice Lake introduced. They open
/// only in a group that `slots` leads.
pub const SLOTS: EventTable = &[
    ("slots", x86(0, 0x04, 0)),
    ("topdown-retiring", x86(0, 0x80, 0)),
    ("topdown-bad-spec", x86(0, 0x81, 0)),
    ("topdown-fe-bound", x86(0, 0x82, 0)),
    ("topdown-be-bound", x86(0, 0x83, 0)),
];

/// Ice Lake alone.
pub const ICELAKE: EventTable = &[
    ("idq_uops_not_delivered.cycles_0_uops_deliv.core", x86(0x9c, 0x01, 5)),
    ("exe_activity.bound_on_stores", x86(0xa6, 0x40, 2)),
    ("idq.ms_uops", x86(0x79, 0x30, 0)),
    ("idq.mite_uops", x86(0x79, 0x04, 0)),
    ("uops_decoded.dec0", x86(0x56, 0x01, 0)),
    ("uops_decoded.dec0_cycles", x86(0x56, 0x01, 1)),
];

/// Sapphire Rapids alone. Its metrics register also has the fields of level 2.
pub const SAPPHIRE_RAPIDS: EventTable = &[
    ("topdown-heavy-ops", x86(0, 0x84, 0)),
    ("topdown-br-mispredict", x86(0, 0x85, 0)),
    ("topdown-fetch-lat", x86(0, 0x86, 0)),
    ("topdown-mem-bound", x86(0, 0x87, 0)),
    ("exe_activity.bound_on_loads", x86(0xa6, 0x21, 5)),
    ("exe_activity.bound_on_stores", x86(0xa6, 0x40, 2)),
    ("memory_activity.stalls_l1d_miss", x86(0x47, 0x03, 3)),
    ("memory_activity.stalls_l2_miss", x86(0x47, 0x05, 5)),
    ("memory_activity.stalls_l3_miss", x86(0x47, 0x09, 9)),
    ("dtlb_load_misses.walk_completed", x86(0x12, 0x0e, 0)),
    ("itlb_misses.walk_completed", x86(0x11, 0x0e, 0)),
];

/// Zen 4 and Zen 5.
pub const ZEN: EventTable = &[
    ("de_no_dispatch_per_slot.no_ops_from_frontend", x86(0x1a0, 0x01, 0)),
    ("de_no_dispatch_per_slot.backend_stalls", x86(0x1a0, 0x1e, 0)),
    ("de_no_dispatch_per_slot.smt_contention", x86(0x1a0, 0x60, 0)),
    ("de_src_op_disp.all", x86(0xaa, 0x07, 0)),
    ("ex_ret_ops", x86(0xc1, 0, 0)),
    ("ex_ret_ucode_ops", x86(0x1c2, 0, 0)),
    ("ex_no_retire.not_complete", x86(0xd6, 0x02, 0)),
    ("ex_no_retire.load_not_complete", x86(0xd6, 0xa2, 0)),
    ("ls_dispatch.any", x86(0x29, 0x07, 0)),
    ("ls_any_fills_from_sys.all", x86(0x44, 0x5f, 0)),
    ("ls_any_fills_from_sys.dram_io_all", x86(0x44, 0x48, 0)),
    ("ls_dmnd_fills_from_sys.local_ccx", x86(0x43, 0x02, 0)),
    ("ls_dmnd_fills_from_sys.dram_io_all", x86(0x43, 0x48, 0)),
    ("l2_cache_req_stat.dc_hit_in_l2", x86(0x64, 0xf0, 0)),
    ("l2_cache_req_stat.ls_rd_blk_c", x86(0x64, 0x08, 0)),
    ("ls_l1_d_tlb_miss.all_l2_miss", x86(0x45, 0xf0, 0)),
    ("fp_ops_retired_by_width.scalar_uops_retired", x86(0x08, 0x04, 0)),
    ("fp_ops_retired_by_width.pack_128_uops_retired", x86(0x08, 0x08, 0)),
    ("fp_ops_retired_by_width.pack_256_uops_retired", x86(0x08, 0x10, 0)),
    ("fp_ops_retired_by_width.pack_512_uops_retired", x86(0x08, 0x20, 0)),
];

/// Zen 4 alone.
pub const ZEN_4: EventTable = &[
    ("de_no_dispatch_per_cycle.no_ops_from_frontend", x86(0x1a0, 0x01, 6)),
    ("resyncs_or_nc_redirects", x86(0x96, 0, 0)),
    ("bp_l1_tlb_miss_l2_tlb_miss.all", x86(0x85, 0x07, 0)),
    ("fp_ret_sse_avx_ops.all", x86(0x03, 0x1f, 0)),
];

/// Zen 5 alone.
pub const ZEN_5: EventTable = &[
    ("de_no_dispatch_per_cycle.no_ops_from_frontend", x86(0x1a0, 0x01, 8)),
    ("bp_redirects.resync", x86(0x9f, 0x01, 0)),
    ("bp_l1_tlb_miss_l2_tlb_miss.all", x86(0x85, 0x0f, 0)),
    ("fp_ret_sse_avx_ops.all", x86(0x03, 0x0f, 0)),
];

/// Every Neoverse core. On Arm, `config` is simply the event's number.
pub const NEOVERSE: EventTable = &[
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
pub const NEOVERSE_SLOTS: EventTable = &[
    ("op_retired", 0x3a),
    ("op_spec", 0x3b),
    ("stall_slot_backend", 0x3d),
    ("stall_slot_frontend", 0x3e),
    ("stall_slot", 0x3f),
    ("stall_backend_mem", 0x4005),
    ("fp_scale_ops_spec", 0x80c0),
    ("fp_fixed_ops_spec", 0x80c1),
];
