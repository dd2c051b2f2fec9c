//! Named sets of events, and what each stands for on each core.
//!
//! Events that form a ratio share a group, so that they count at the same times. A group counts
//! only if it fits the PMU as a whole, so none needs more than four general counters on Intel,
//! five on AMD or six on Arm.

use super::Core::{
    self, Icelake, NeoverseN1, NeoverseN2, NeoverseV1, NeoverseV2, Sapphirerapids, Skylake, Zen4,
    Zen5,
};

/// A named set of events.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Preset {
    /// Where the pipeline's slots go.
    Topdown,
    /// Floating-point operations.
    Flops,
    /// Accesses and misses at each level of the cache.
    Cache,
    /// Misses of the data and instruction TLBs.
    Tlb,
    /// Floating-point operations and traffic to memory.
    Roofline,
}

impl Preset {
    /// Every preset.
    pub const ALL: [Self; 5] = [Self::Topdown, Self::Flops, Self::Cache, Self::Tlb, Self::Roofline];

    /// The preset with this [`name`](Self::name), in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|preset| preset.name().eq_ignore_ascii_case(name))
    }

    /// The preset's name in a list of events.
    pub fn name(self) -> &'static str {
        match self {
            Self::Topdown => "topdown",
            Self::Flops => "flops",
            Self::Cache => "cache",
            Self::Tlb => "tlb",
            Self::Roofline => "roofline",
        }
    }

    /// The preset's events as a user would write them, such as `{cycles,instructions},{a,b}`.
    /// `None` if the core has no events for it. An unknown core has only Linux's generic events.
    pub fn events(self, core: Option<Core>) -> Option<String> {
        let groups = match self {
            Self::Topdown => topdown(core?),
            Self::Flops => flops(core?)?,
            Self::Cache => cache(core),
            Self::Tlb => tlb(core),
            Self::Roofline => {
                return Some(format!("{},{}", Self::Flops.events(core)?, memory_traffic(core?)));
            }
        };
        let groups: Vec<String> =
            groups.iter().map(|group| format!("{{{}}}", group.join(","))).collect();
        Some(groups.join(","))
    }
}

/// Events that are counted together, the leader first.
type Group = &'static [&'static str];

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

const ZEN_LEVEL_1: Group = &[
    "cycles",
    "de_no_dispatch_per_slot.no_ops_from_frontend",
    "de_no_dispatch_per_slot.backend_stalls",
    "de_src_op_disp.all",
    "ex_ret_ops",
];
const ZEN_LEVEL_2: Group = &[
    "cycles",
    "instructions",
    "de_no_dispatch_per_cycle.no_ops_from_frontend",
    "de_no_dispatch_per_slot.smt_contention",
    "ex_ret_ucode_ops",
];

/// The first group gives level 1 of Top-down, and the others the levels below it.
fn topdown(core: Core) -> &'static [Group] {
    match core {
        Skylake => &[
            &[
                "cycles",
                "idq_uops_not_delivered.core",
                "uops_issued.any",
                "uops_retired.retire_slots",
                "int_misc.recovery_cycles",
            ],
            &[
                "cycles",
                "instructions",
                "idq_uops_not_delivered.cycles_0_uops_deliv.core",
                "branch-misses",
                "machine_clears.count",
                "uops_retired.macro_fused",
            ],
            LAKE_MEMORY_STALLS,
            LAKE_EXECUTION_STALLS,
        ],
        Icelake => &[
            &[
                "slots",
                "topdown-retiring",
                "topdown-bad-spec",
                "topdown-fe-bound",
                "topdown-be-bound",
                "uops_issued.any",
                "idq.ms_uops",
            ],
            &["idq.mite_uops", "uops_decoded.dec0", "uops_decoded.dec0_cycles"],
            &[
                "cycles",
                "instructions",
                "idq_uops_not_delivered.cycles_0_uops_deliv.core",
                "branch-misses",
                "machine_clears.count",
            ],
            LAKE_MEMORY_STALLS,
            LAKE_EXECUTION_STALLS,
        ],
        Sapphirerapids => &[
            &[
                "slots",
                "topdown-retiring",
                "topdown-bad-spec",
                "topdown-fe-bound",
                "topdown-be-bound",
                "topdown-heavy-ops",
                "topdown-br-mispredict",
                "topdown-fetch-lat",
                "topdown-mem-bound",
            ],
            &["cycles", "instructions", "exe_activity.bound_on_stores"],
            &[
                "cycles",
                "exe_activity.bound_on_loads",
                "memory_activity.stalls_l1d_miss",
                "memory_activity.stalls_l2_miss",
                "memory_activity.stalls_l3_miss",
            ],
        ],
        Zen4 => &[
            ZEN_LEVEL_1,
            ZEN_LEVEL_2,
            &[
                "ex_no_retire.not_complete",
                "ex_no_retire.load_not_complete",
                "branch-misses",
                "resyncs_or_nc_redirects",
            ],
        ],
        Zen5 => &[
            ZEN_LEVEL_1,
            ZEN_LEVEL_2,
            &[
                "ex_no_retire.not_complete",
                "ex_no_retire.load_not_complete",
                "branch-misses",
                "bp_redirects.resync",
            ],
        ],
        NeoverseN1 => &[&["cycles", "instructions", "stall_frontend", "stall_backend"]],
        NeoverseN2 | NeoverseV1 | NeoverseV2 => &[
            &[
                "cycles",
                "stall_slot",
                "stall_slot_frontend",
                "stall_slot_backend",
                "op_spec",
                "op_retired",
                "br_mis_pred",
            ],
            &["cycles", "instructions", "stall_backend", "stall_backend_mem"],
        ],
    }
}

fn flops(core: Core) -> Option<&'static [Group]> {
    Some(match core {
        Skylake | Icelake | Sapphirerapids => &[
            &[
                "cycles",
                "instructions",
                "fp_arith_inst_retired.scalar_double",
                "fp_arith_inst_retired.128b_packed_double",
                "fp_arith_inst_retired.256b_packed_double",
                "fp_arith_inst_retired.512b_packed_double",
            ],
            &[
                "cycles",
                "instructions",
                "fp_arith_inst_retired.scalar_single",
                "fp_arith_inst_retired.128b_packed_single",
                "fp_arith_inst_retired.256b_packed_single",
                "fp_arith_inst_retired.512b_packed_single",
            ],
        ],
        // The count of operations takes a pair of counters, so the widths need another group.
        Zen4 | Zen5 => &[
            &["cycles", "instructions", "fp_ret_sse_avx_ops.all"],
            &[
                "fp_ops_retired_by_width.scalar_uops_retired",
                "fp_ops_retired_by_width.pack_128_uops_retired",
                "fp_ops_retired_by_width.pack_256_uops_retired",
                "fp_ops_retired_by_width.pack_512_uops_retired",
            ],
        ],
        NeoverseN2 | NeoverseV1 | NeoverseV2 => {
            &[&["cycles", "instructions", "fp_scale_ops_spec", "fp_fixed_ops_spec"]]
        }
        // The N1 counts floating-point instructions, but not the operations in them.
        NeoverseN1 => return None,
    })
}

fn cache(core: Option<Core>) -> &'static [Group] {
    match core {
        Some(Skylake | Icelake | Sapphirerapids) => &[
            &[
                "instructions",
                "mem_load_retired.l1_hit",
                "mem_load_retired.l1_miss",
                "mem_load_retired.l2_hit",
                "mem_load_retired.l2_miss",
            ],
            &[
                "instructions",
                "mem_load_retired.l3_hit",
                "mem_load_retired.l3_miss",
                "cache-references",
                "cache-misses",
            ],
        ],
        Some(Zen4 | Zen5) => &[
            &[
                "instructions",
                "ls_dispatch.any",
                "ls_any_fills_from_sys.all",
                "l2_cache_req_stat.dc_hit_in_l2",
                "l2_cache_req_stat.ls_rd_blk_c",
            ],
            &["ls_dmnd_fills_from_sys.local_ccx", "ls_dmnd_fills_from_sys.dram_io_all"],
        ],
        Some(NeoverseN1 | NeoverseN2 | NeoverseV1 | NeoverseV2) => &[
            &["instructions", "l1d_cache", "l1d_cache_refill", "l2d_cache", "l2d_cache_refill"],
            &["instructions", "ll_cache_rd", "ll_cache_miss_rd", "l1i_cache_refill"],
        ],
        None => &[
            &["instructions", "cache-references", "cache-misses"],
            &["l1-dcache-loads", "l1-dcache-load-misses"],
        ],
    }
}

fn tlb(core: Option<Core>) -> &'static [Group] {
    match core {
        Some(Skylake | Icelake | Sapphirerapids) => {
            &[&["instructions", "dtlb_load_misses.walk_completed", "itlb_misses.walk_completed"]]
        }
        Some(Zen4 | Zen5) => {
            &[&["instructions", "ls_l1_d_tlb_miss.all_l2_miss", "bp_l1_tlb_miss_l2_tlb_miss.all"]]
        }
        Some(NeoverseN1 | NeoverseN2 | NeoverseV1 | NeoverseV2) => {
            &[&["instructions", "dtlb_walk", "itlb_walk"]]
        }
        None => &[&["instructions", "dtlb-load-misses", "itlb-load-misses"]],
    }
}

/// The event that counts the cache lines that come from memory.
fn memory_traffic(core: Core) -> &'static str {
    match core {
        Skylake | Icelake | Sapphirerapids => "longest_lat_cache.miss",
        Zen4 | Zen5 => "ls_any_fills_from_sys.dram_io_all",
        NeoverseN1 | NeoverseN2 | NeoverseV1 | NeoverseV2 => "ll_cache_miss_rd",
    }
}
