//! The built-in metrics. A name that starts with `_` is a step on the way, and isn't shown.

use super::Style::{self, Number, Share, Slots};

/// A name, a label, a style, and formulas. The first whose events are all present is used.
pub type Definition = (&'static str, &'static str, Style, &'static [&'static str]);

#[rustfmt::skip]
pub const COUNTERS: &[Definition] = &[
    ("cpus_utilized", "CPUs utilized", Number, &["task-clock / duration_time"]),
    ("ghz", "GHz", Number, &["cycles / task-clock"]),
    ("ipc", "IPC", Number, &["instructions / cycles"]),
    ("branch_miss_ratio", "branch miss ratio", Share, &["branch-misses / branches"]),
    ("cache_miss_ratio", "cache miss ratio", Share, &["cache-misses / cache-references"]),
    ("l1_miss_ratio", "L1 miss ratio", Share, &[
        "mem_load_retired.l1_miss / (mem_load_retired.l1_hit + mem_load_retired.l1_miss)",
        "l1d_cache_refill / l1d_cache", "ls_any_fills_from_sys.all / ls_dispatch.any", "l1-dcache-load-misses / l1-dcache-loads",
    ]),
    ("l2_miss_ratio", "L2 miss ratio", Share, &[
        "mem_load_retired.l2_miss / (mem_load_retired.l2_hit + mem_load_retired.l2_miss)", "l2d_cache_refill / l2d_cache",
        "l2_cache_req_stat.ls_rd_blk_c / (l2_cache_req_stat.dc_hit_in_l2 + l2_cache_req_stat.ls_rd_blk_c)",
    ]),
    ("l3_miss_ratio", "L3 miss ratio", Share, &[
        "mem_load_retired.l3_miss / (mem_load_retired.l3_hit + mem_load_retired.l3_miss)", "ll_cache_miss_rd / ll_cache_rd",
        "ls_dmnd_fills_from_sys.dram_io_all / (ls_dmnd_fills_from_sys.local_ccx + ls_dmnd_fills_from_sys.dram_io_all)",
        "llc-load-misses / llc-loads",
    ]),
    ("_kilo", "", Number, &["instructions / 1000"]),
    ("branch_mpki", "branch MPKI", Number, &["branch-misses / _kilo"]),
    ("cache_mpki", "cache MPKI", Number, &["cache-misses / _kilo"]),
    ("l1_mpki", "L1 MPKI", Number, &["mem_load_retired.l1_miss / _kilo", "l1d_cache_refill / _kilo", "ls_any_fills_from_sys.all / _kilo", "l1-dcache-load-misses / _kilo"]),
    ("l2_mpki", "L2 MPKI", Number, &["mem_load_retired.l2_miss / _kilo", "l2d_cache_refill / _kilo", "l2_cache_req_stat.ls_rd_blk_c / _kilo"]),
    ("l3_mpki", "L3 MPKI", Number, &["mem_load_retired.l3_miss / _kilo", "ll_cache_miss_rd / _kilo", "ls_dmnd_fills_from_sys.dram_io_all / _kilo", "llc-load-misses / _kilo"]),
    ("icache_mpki", "L1i MPKI", Number, &["l1-icache-load-misses / _kilo", "l1i_cache_refill / _kilo"]),
    ("itlb_mpki", "iTLB MPKI", Number, &["itlb_misses.walk_completed / _kilo", "itlb_walk / _kilo", "bp_l1_tlb_miss_l2_tlb_miss.all / _kilo", "itlb-load-misses / _kilo"]),
    ("dtlb_mpki", "dTLB MPKI", Number, &["dtlb_load_misses.walk_completed / _kilo", "dtlb_walk / _kilo", "ls_l1_d_tlb_miss.all_l2_miss / _kilo", "dtlb-load-misses / _kilo"]),
    ("_stalls", "", Number, &["stalled-cycles-backend", "stall_backend", "cycle_activity.stalls_total", "resource_stalls.any"]),
    ("frontend_stall_ratio", "front-end stalls", Share, &["stalled-cycles-frontend / cycles", "stall_frontend / cycles"]),
    ("backend_stall_ratio", "back-end stalls", Share, &["_stalls / cycles"]),
    // A width that wasn't counted is taken as unused. AMD doesn't tell the precision: it is taken as double.
    ("_scalar", "", Number, &["fp_arith_inst_retired.scalar_double? + fp_arith_inst_retired.scalar_single?", "fp_arith_inst_retired.scalar", "fp_ops_retired_by_width.scalar_uops_retired"]),
    ("_packed", "", Number, &[
        "fp_arith_inst_retired.128b_packed_double? + fp_arith_inst_retired.256b_packed_double? + fp_arith_inst_retired.512b_packed_double? \
         + fp_arith_inst_retired.128b_packed_single? + fp_arith_inst_retired.256b_packed_single? + fp_arith_inst_retired.512b_packed_single?",
        "fp_ops_retired_by_width.pack_128_uops_retired? + fp_ops_retired_by_width.pack_256_uops_retired? + fp_ops_retired_by_width.pack_512_uops_retired?",
    ]),
    ("_lanes", "", Number, &[
        "2 * fp_arith_inst_retired.128b_packed_double? + 4 * fp_arith_inst_retired.256b_packed_double? + 8 * fp_arith_inst_retired.512b_packed_double? \
         + 4 * fp_arith_inst_retired.128b_packed_single? + 8 * fp_arith_inst_retired.256b_packed_single? + 16 * fp_arith_inst_retired.512b_packed_single?",
        "2 * fp_ops_retired_by_width.pack_128_uops_retired? + 4 * fp_ops_retired_by_width.pack_256_uops_retired? + 8 * fp_ops_retired_by_width.pack_512_uops_retired?",
    ]),
    ("_flops", "", Number, &["fp_ret_sse_avx_ops.all", "_parts * fp_scale_ops_spec + fp_fixed_ops_spec", "_lanes? + _scalar?"]),
    ("_fp_instructions", "", Number, &["_packed? + _scalar?", "vfp_spec + ase_spec"]),
    ("_traffic", "", Number, &["64 * longest_lat_cache.miss", "64 * ls_any_fills_from_sys.dram_io_all", "64 * ll_cache_miss_rd", "64 * cache-misses", "64 * llc-load-misses"]),
    ("vectorization_ratio", "vectorization", Share, &["_lanes / (_lanes + _scalar)"]),
    ("flops_per_cycle", "FLOPs a cycle", Number, &["_flops / cycles"]),
    ("fp_instruction_ratio", "FP instructions", Share, &["_fp_instructions / instructions"]),
    ("fp_instructions_per_cycle", "FP instructions a cycle", Number, &["_fp_instructions / cycles"]),
    ("gflops", "GFLOP/s", Number, &["_flops / duration_time"]),
    ("memory_gb_per_s", "memory GB/s", Number, &["(_traffic + 0 * _flops) / duration_time"]),
    ("arithmetic_intensity", "FLOPs a byte", Number, &["_flops / _traffic"]),
];

/// Each node comes before its children, except that a formula must come after those that it names.
#[rustfmt::skip]
pub const TOP_DOWN: &[Definition] = &[
    ("_fields", "", Number, &["topdown-retiring + topdown-bad-spec + topdown-fe-bound + topdown-be-bound"]),
    // Where the CPU is unknown, AMD's four uses of a slot add up to all slots.
    ("_slots", "", Number, &[
        "_width * cycles",
        "de_src_op_disp.all + de_no_dispatch_per_slot.no_ops_from_frontend + de_no_dispatch_per_slot.backend_stalls + de_no_dispatch_per_slot.smt_contention",
    ]),
    ("_issued", "", Number, &["1 - (stall_slot - _overcount * cycles) / _slots"]),
    ("retiring", "retiring", Slots(1), &["topdown-retiring / _fields", "uops_retired.retire_slots / (4 * cycles)", "ex_ret_ops / _slots", "_issued * op_retired / op_spec"]),
    ("heavy_operations", "heavy operations", Slots(2), &[
        "topdown-heavy-ops / _fields",
        "(uops_retired.retire_slots + uops_retired.macro_fused - instructions) / (4 * cycles)",
        "retiring * (idq.ms_uops / uops_issued.any + (uops_decoded.dec0 - uops_decoded.dec0_cycles) / idq.mite_uops)",
        "ex_ret_ucode_ops / _slots",
    ]),
    ("light_operations", "light operations", Slots(2), &["retiring - heavy_operations"]),
    ("bad_speculation", "bad speculation", Slots(1), &[
        "topdown-bad-spec / _fields",
        "(uops_issued.any - uops_retired.retire_slots + 4 * int_misc.recovery_cycles) / (4 * cycles)",
        "(de_src_op_disp.all - ex_ret_ops) / _slots",
        "_issued * (1 - op_retired / op_spec) + 4 * br_mis_pred / cycles",
    ]),
    ("_clears", "", Number, &["machine_clears.count", "resyncs_or_nc_redirects", "bp_redirects.resync"]),
    ("branch_mispredicts", "branch mispredicts", Slots(2), &["topdown-br-mispredict / _fields", "bad_speculation * branch-misses / (branch-misses + _clears)"]),
    ("machine_clears", "machine clears", Slots(2), &["bad_speculation - branch_mispredicts"]),
    ("frontend_bound", "frontend bound", Slots(1), &[
        "topdown-fe-bound / _fields",
        "idq_uops_not_delivered.core / (4 * cycles)",
        "de_no_dispatch_per_slot.no_ops_from_frontend / _slots",
        "(stall_slot_frontend - _overcount * cycles) / _slots - _refetch * br_mis_pred / cycles",
    ]),
    ("fetch_latency", "fetch latency", Slots(2), &[
        "topdown-fetch-lat / _fields", "idq_uops_not_delivered.cycles_0_uops_deliv.core / cycles", "de_no_dispatch_per_cycle.no_ops_from_frontend / cycles",
    ]),
    ("fetch_bandwidth", "fetch bandwidth", Slots(2), &["frontend_bound - fetch_latency"]),
    ("backend_bound", "backend bound", Slots(1), &[
        "topdown-be-bound / _fields",
        "de_no_dispatch_per_slot.backend_stalls / _slots",
        "stall_slot_backend / _slots - (4 - _refetch) * br_mis_pred / cycles",
        "1 - retiring - bad_speculation - frontend_bound + 0 * uops_issued.any",
    ]),
    ("memory_bound", "memory bound", Slots(2), &[
        "topdown-mem-bound / _fields",
        "backend_bound * (cycle_activity.stalls_mem_any + exe_activity.bound_on_stores) \
         / (cycle_activity.stalls_total + exe_activity.1_ports_util + retiring * exe_activity.2_ports_util + exe_activity.bound_on_stores)",
        "backend_bound * ex_no_retire.load_not_complete / ex_no_retire.not_complete",
        "backend_bound * stall_backend_mem / stall_backend",
    ]),
    ("_past_l1", "", Number, &["memory_activity.stalls_l1d_miss", "cycle_activity.stalls_l1d_miss"]),
    ("_past_l2", "", Number, &["memory_activity.stalls_l2_miss", "cycle_activity.stalls_l2_miss"]),
    ("_past_l3", "", Number, &["memory_activity.stalls_l3_miss", "cycle_activity.stalls_l3_miss"]),
    ("l1_bound", "L1", Slots(3), &["(exe_activity.bound_on_loads - _past_l1) / cycles", "(cycle_activity.stalls_mem_any - _past_l1) / cycles"]),
    ("l2_bound", "L2", Slots(3), &["(_past_l1 - _past_l2) / cycles"]),
    ("l3_bound", "L3", Slots(3), &["(_past_l2 - _past_l3) / cycles"]),
    ("dram_bound", "DRAM", Slots(3), &["_past_l3 / cycles"]),
    ("store_bound", "stores", Slots(3), &["exe_activity.bound_on_stores / cycles"]),
    ("core_bound", "core bound", Slots(2), &["backend_bound - memory_bound"]),
    ("smt_contention", "used by the sibling thread", Slots(1), &["de_no_dispatch_per_slot.smt_contention / _slots"]),
];

/// The usual ranges of well-tuned code (Amadio): for HPC, and for servers.
pub const USUAL: [(&str, [[f64; 2]; 2]); 4] = [
    ("retiring", [[0.30, 0.70], [0.10, 0.30]]),
    ("bad_speculation", [[0.01, 0.05], [0.05, 0.10]]),
    ("frontend_bound", [[0.05, 0.10], [0.10, 0.25]]),
    ("backend_bound", [[0.20, 0.40], [0.20, 0.60]]),
];
