//! The built-in metrics. To add one, add a line to [`COUNTERS`] or [`TOP_DOWN`].
//!
//! A formula can name events, the metrics above it, `duration_time`, and the
//! [constants of the CPU](palpatine_profile::pmu::Cpu::constant). A term such as `0 * event` adds
//! nothing, but makes a formula depend on that event.

use super::metric::Style;

/// A metric before it is bound to a source's events.
pub(super) struct Definition {
    pub name: &'static str,
    pub label: &'static str,
    pub style: Style,
    /// Alternatives, mostly one for each vendor. The first whose events are all present is used.
    pub formulas: Formulas,
    /// As in [`Metric::caveat`](super::Metric::caveat).
    pub caveat: Option<&'static str>,
}

impl Definition {
    const fn but(self, caveat: &'static str) -> Self {
        Self { caveat: Some(caveat), ..self }
    }
}

const WHOLE_SOCKETS: &str = "whole sockets, with all that ran on them";

type Formulas = &'static [&'static str];

const fn number(name: &'static str, label: &'static str, formulas: Formulas) -> Definition {
    Definition { name, label, style: Style::Number, formulas, caveat: None }
}

const fn share(name: &'static str, label: &'static str, formulas: Formulas) -> Definition {
    Definition { name, label, style: Style::Share, formulas, caveat: None }
}

const fn slots(
    level: u8,
    name: &'static str,
    label: &'static str,
    formulas: Formulas,
) -> Definition {
    Definition { name, label, style: Style::Slots(level), formulas, caveat: None }
}

/// A step on the way to other metrics. Its name must start with `_`, which hides it.
const fn step(name: &'static str, formulas: Formulas) -> Definition {
    number(name, "", formulas)
}

/// All definitions, each after those that it names.
pub(super) fn built_in() -> impl Iterator<Item = &'static Definition> {
    COUNTERS.iter().chain(TOP_DOWN)
}

/// Rates, miss ratios, misses per thousand instructions (MPKI), and floating point.
#[rustfmt::skip]
const COUNTERS: &[Definition] = &[
    number("cpus_utilized", "CPUs utilized", &["task-clock / duration_time"]),
    number("ghz", "GHz", &["cycles / task-clock"]),
    number("ipc", "IPC", &["instructions / cycles"]),
    share("branch_miss_ratio", "branch miss ratio", &["branch-misses / branches"]),
    share("cache_miss_ratio", "cache miss ratio", &["cache-misses / cache-references"]),
    step("_l1_fills", &["ls_any_fills_from_sys.all", "ls_dmnd_fills_from_sys.all"]),
    share("l1_miss_ratio", "L1 miss ratio", &[
        "mem_load_retired.l1_miss / (mem_load_retired.l1_hit + mem_load_retired.l1_miss)",
        "l1d_cache_refill / l1d_cache", "_l1_fills / ls_dispatch.any", "l1-dcache-load-misses / l1-dcache-loads",
    ]),
    share("l2_miss_ratio", "L2 miss ratio", &[
        "mem_load_retired.l2_miss / (mem_load_retired.l2_hit + mem_load_retired.l2_miss)", "l2d_cache_refill / l2d_cache",
        "l2_cache_req_stat.ls_rd_blk_c / (l2_cache_req_stat.dc_hit_in_l2 + l2_cache_req_stat.ls_rd_blk_c)",
    ]),
    share("l3_miss_ratio", "L3 miss ratio", &[
        "mem_load_retired.l3_miss / (mem_load_retired.l3_hit + mem_load_retired.l3_miss)", "ll_cache_miss_rd / ll_cache_rd",
        "ls_dmnd_fills_from_sys.dram_io_all / (ls_dmnd_fills_from_sys.local_ccx + ls_dmnd_fills_from_sys.dram_io_all)",
        "llc-load-misses / llc-loads",
    ]),
    step("_kilo", &["instructions / 1000"]),
    number("branch_mpki", "branch MPKI", &["branch-misses / _kilo"]),
    number("cache_mpki", "cache MPKI", &["cache-misses / _kilo"]),
    number("l1_mpki", "L1 MPKI", &["mem_load_retired.l1_miss / _kilo", "l1d_cache_refill / _kilo", "_l1_fills / _kilo", "l1-dcache-load-misses / _kilo"]),
    number("l2_mpki", "L2 MPKI", &["mem_load_retired.l2_miss / _kilo", "l2d_cache_refill / _kilo", "l2_cache_req_stat.ls_rd_blk_c / _kilo"]),
    number("l3_mpki", "L3 MPKI", &["mem_load_retired.l3_miss / _kilo", "ll_cache_miss_rd / _kilo", "ls_dmnd_fills_from_sys.dram_io_all / _kilo", "llc-load-misses / _kilo"]),
    number("icache_mpki", "L1i MPKI", &["l1-icache-load-misses / _kilo", "l1i_cache_refill / _kilo"]),
    number("itlb_mpki", "iTLB MPKI", &["itlb_misses.walk_completed / _kilo", "itlb_walk / _kilo", "bp_l1_tlb_miss_l2_tlb_miss.all / _kilo", "itlb-load-misses / _kilo"]),
    number("dtlb_mpki", "dTLB MPKI", &["dtlb_load_misses.walk_completed / _kilo", "dtlb_walk / _kilo", "ls_l1_d_tlb_miss.all_l2_miss / _kilo", "dtlb-load-misses / _kilo"]),
    step("_stalls", &["stalled-cycles-backend", "stall_backend", "cycle_activity.stalls_total", "resource_stalls.any"]),
    share("frontend_stall_ratio", "front-end stalls", &["stalled-cycles-frontend / cycles", "stall_frontend / cycles"]),
    share("backend_stall_ratio", "back-end stalls", &["_stalls / cycles"]),
    // A width that wasn't counted is taken as unused. AMD doesn't tell the precision: it is taken as double.
    step("_scalar", &["fp_arith_inst_retired.scalar_double? + fp_arith_inst_retired.scalar_single?", "fp_arith_inst_retired.scalar", "fp_ops_retired_by_width.scalar_uops_retired"]),
    step("_packed", &[
        "fp_arith_inst_retired.128b_packed_double? + fp_arith_inst_retired.256b_packed_double? + fp_arith_inst_retired.512b_packed_double? \
         + fp_arith_inst_retired.128b_packed_single? + fp_arith_inst_retired.256b_packed_single? + fp_arith_inst_retired.512b_packed_single?",
        "fp_ops_retired_by_width.pack_128_uops_retired? + fp_ops_retired_by_width.pack_256_uops_retired? + fp_ops_retired_by_width.pack_512_uops_retired?",
    ]),
    step("_lanes", &[
        "2 * fp_arith_inst_retired.128b_packed_double? + 4 * fp_arith_inst_retired.256b_packed_double? + 8 * fp_arith_inst_retired.512b_packed_double? \
         + 4 * fp_arith_inst_retired.128b_packed_single? + 8 * fp_arith_inst_retired.256b_packed_single? + 16 * fp_arith_inst_retired.512b_packed_single?",
        "2 * fp_ops_retired_by_width.pack_128_uops_retired? + 4 * fp_ops_retired_by_width.pack_256_uops_retired? + 8 * fp_ops_retired_by_width.pack_512_uops_retired?",
    ]),
    step("_flops", &["fp_ret_sse_avx_ops.all", "_parts * fp_scale_ops_spec + fp_fixed_ops_spec", "_lanes? + _scalar?"]),
    step("_fp_instructions", &["_packed? + _scalar?", "vfp_spec + ase_spec"]),
    step("_traffic", &[
        "64 * longest_lat_cache.miss", "64 * ls_any_fills_from_sys.dram_io_all", "64 * (ls_dmnd_fills_from_sys.dram_io_all + ls_hw_pf_dc_fills.dram_io_all)",
        "64 * ll_cache_miss_rd", "64 * cache-misses", "64 * llc-load-misses",
    ]),
    share("vectorization_ratio", "vectorization", &["_lanes / (_lanes + _scalar)"]),
    number("flops_per_cycle", "FLOPs a cycle", &["_flops / cycles"]),
    share("fp_instruction_ratio", "FP instructions", &["_fp_instructions / instructions"]),
    number("fp_instructions_per_cycle", "FP instructions a cycle", &["_fp_instructions / cycles"]),
    number("gflops", "GFLOP/s", &["_flops / duration_time"]),
    number("memory_gb_per_s", "memory GB/s (at least)", &["(_traffic + 0 * _flops) / duration_time"])
        .but("a lower bound: last-level misses leave out prefetches and write-backs"),
    number("arithmetic_intensity", "FLOPs a byte (at most)", &["_flops / _traffic"])
        .but("an upper bound: its bytes are those of last-level misses"),
    number("dram_gb_per_s", "socket DRAM GB/s", &["(socket-dram-read + socket-dram-write) / duration_time", "socket-dram-traffic / duration_time"])
        .but(WHOLE_SOCKETS),
    number("socket_watts", "socket watts", &["1e9 * socket-energy / duration_time"]).but(WHOLE_SOCKETS),
    number("dram_watts", "socket DRAM watts", &["1e9 * socket-dram-energy / duration_time"]).but(WHOLE_SOCKETS),
];

/// Yasin's Top-down tree, which divides the pipeline's slots by what they were used for.
///
/// Views show the nodes in this order, so each comes before its children.
#[rustfmt::skip]
const TOP_DOWN: &[Definition] = &[
    step("_fields", &["topdown-retiring + topdown-bad-spec + topdown-fe-bound + topdown-be-bound"]),
    // Where the CPU is unknown, AMD's four uses of a slot add up to all slots.
    step("_slots", &[
        "_width * cycles",
        "de_src_op_disp.all + de_no_dispatch_per_slot.no_ops_from_frontend + de_no_dispatch_per_slot.backend_stalls + de_no_dispatch_per_slot.smt_contention",
    ]),
    // Skylake's hardware threads share the core's four slots, so one has only half of the cycles in which both run.
    step("_core_cycles", &[
        "cycles / 2 * (1 + cpu_clk_unhalted.one_thread_active / cpu_clk_unhalted.ref_xclk)",
        "_if_smt * cpu_clk_unhalted.thread_any / 2", "_if_smt * cpu_clk_unhalted.thread_p_any / 2", "_unless_smt * cycles",
    ]),
    // Only a privileged user may count for both threads. A thread's own recoveries are as many if both do the same.
    step("_recovery", &["_if_smt * int_misc.recovery_cycles_any / 2", "int_misc.recovery_cycles"]),
    // Intel's corrections to the metrics register, as shares of the slots. They are left out where they weren't counted.
    step("_dropped", &["int_misc.uop_dropping / _fields", "0"]),
    step("_cleared", &["_clear_slots * int_misc.clears_count / _fields", "0"]),
    // An Arm core that only states its width gets the architecture's formulas, without corrections.
    step("_overcounted", &["_overcount * cycles", "_uncorrected"]),
    step("_refetched", &["_refetch * br_mis_pred / cycles", "_uncorrected"]),
    step("_flushed", &["(4 - _refetch) * br_mis_pred / cycles", "_uncorrected"]),
    step("_issued", &["1 - (stall_slot - _overcounted) / _slots"]),
    slots(1, "retiring", "retiring", &["topdown-retiring / _fields", "uops_retired.retire_slots / (4 * _core_cycles)", "ex_ret_ops / _slots", "_issued * op_retired / op_spec"]),
    slots(2, "heavy_operations", "heavy operations", &[
        "topdown-heavy-ops / _fields",
        "(uops_retired.retire_slots + uops_retired.macro_fused - instructions) / (4 * _core_cycles)",
        "retiring * (idq.ms_uops / uops_issued.any + (uops_decoded.dec0 - uops_decoded.dec0_cycles) / idq.mite_uops)",
        "ex_ret_ucode_ops / _slots",
    ]),
    slots(2, "light_operations", "light operations", &["retiring - heavy_operations"]),
    slots(1, "bad_speculation", "bad speculation", &[
        "topdown-bad-spec / _fields + _dropped - _cleared",
        "(uops_issued.any - uops_retired.retire_slots + 4 * _recovery) / (4 * _core_cycles)",
        "(de_src_op_disp.all - ex_ret_ops) / _slots",
        "_issued * (1 - op_retired / op_spec) + _refetched + _flushed",
    ]),
    step("_clears", &["machine_clears.count", "resyncs_or_nc_redirects", "bp_redirects.resync"]),
    slots(2, "branch_mispredicts", "branch mispredicts", &["topdown-br-mispredict / _fields", "bad_speculation * branch-misses / (branch-misses + _clears)"]),
    slots(2, "machine_clears", "machine clears", &["bad_speculation - branch_mispredicts"]),
    slots(1, "frontend_bound", "frontend bound", &[
        "topdown-fe-bound / _fields - _dropped",
        "idq_uops_not_delivered.core / (4 * _core_cycles)",
        "de_no_dispatch_per_slot.no_ops_from_frontend / _slots",
        "(stall_slot_frontend - _overcounted) / _slots - _refetched",
    ]),
    slots(2, "fetch_latency", "fetch latency", &[
        "topdown-fetch-lat / _fields - _dropped", "5 * idq_uops_not_delivered.cycles_0_uops_deliv.core / _fields - _dropped",
        "idq_uops_not_delivered.cycles_0_uops_deliv.core / _core_cycles", "de_no_dispatch_per_cycle.no_ops_from_frontend / cycles",
    ]),
    slots(2, "fetch_bandwidth", "fetch bandwidth", &["frontend_bound - fetch_latency"]),
    slots(1, "backend_bound", "backend bound", &[
        "topdown-be-bound / _fields + _cleared",
        "de_no_dispatch_per_slot.backend_stalls / _slots",
        "stall_slot_backend / _slots - _flushed",
        "1 - retiring - bad_speculation - frontend_bound + 0 * uops_issued.any",
    ]),
    slots(2, "memory_bound", "memory bound", &[
        "topdown-mem-bound / _fields",
        "backend_bound * (cycle_activity.stalls_mem_any + exe_activity.bound_on_stores) \
         / (cycle_activity.stalls_total + exe_activity.1_ports_util + retiring * exe_activity.2_ports_util + exe_activity.bound_on_stores)",
        "backend_bound * ex_no_retire.load_not_complete / ex_no_retire.not_complete",
        "backend_bound * stall_backend_mem / stall_backend",
    ]),
    step("_past_l1", &["memory_activity.stalls_l1d_miss", "cycle_activity.stalls_l1d_miss"]),
    step("_past_l2", &["memory_activity.stalls_l2_miss", "cycle_activity.stalls_l2_miss"]),
    step("_past_l3", &["memory_activity.stalls_l3_miss", "cycle_activity.stalls_l3_miss"]),
    slots(3, "l1_bound", "L1", &["memory_stalls.l1 / cycles", "(exe_activity.bound_on_loads - _past_l1) / cycles", "(cycle_activity.stalls_mem_any - _past_l1) / cycles"]),
    slots(3, "l2_bound", "L2", &["memory_stalls.l2 / cycles", "(_past_l1 - _past_l2) / cycles"]),
    slots(3, "l3_bound", "L3", &["memory_stalls.l3 / cycles", "(_past_l2 - _past_l3) / cycles"]),
    slots(3, "dram_bound", "DRAM", &["memory_stalls.mem / cycles", "_past_l3 / cycles"]),
    slots(3, "store_bound", "stores", &["exe_activity.bound_on_stores / cycles"]),
    slots(2, "core_bound", "core bound", &["backend_bound - memory_bound"]),
    slots(1, "smt_contention", "used by the sibling thread", &["de_no_dispatch_per_slot.smt_contention / _slots"]),
];

/// A range of shares, from 0 to 1.
#[derive(Clone, Copy)]
pub struct ShareRange {
    /// The lower end.
    pub low: f64,
    /// The upper end.
    pub high: f64,
}

/// The shares that a first-level Top-down node usually has in well-tuned code, after Amadio.
#[derive(Clone, Copy)]
pub struct UsualShares {
    /// In high-performance computing.
    pub hpc: ShareRange,
    /// In servers.
    pub server: ShareRange,
}

impl UsualShares {
    /// The ranges of the node with this name, if it is one of the four of the first level.
    pub fn of(node: &str) -> Option<Self> {
        let range = |low, high| ShareRange { low, high };
        Some(match node {
            "retiring" => Self { hpc: range(0.30, 0.70), server: range(0.10, 0.30) },
            "bad_speculation" => Self { hpc: range(0.01, 0.05), server: range(0.05, 0.10) },
            "frontend_bound" => Self { hpc: range(0.05, 0.10), server: range(0.10, 0.25) },
            "backend_bound" => Self { hpc: range(0.20, 0.40), server: range(0.20, 0.60) },
            _ => return None,
        })
    }
}
