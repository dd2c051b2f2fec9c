//! The built-in events. `tests.rs` checks them against the vendors' files. Ice Lake's own and Zen 4's
//! floating-point events are as libpfm4 4.13 encodes them, and Zen 5's as Linux lists them.

use super::{Core, EDGE, Preset, x86};

type Events = &'static [(&'static str, u64)];

const INTEL: Events = &[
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
const LAKES: Events = &[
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
const SKYLAKE: Events = &[
    ("idq_uops_not_delivered.core", x86(0x9c, 0x01, 0)),
    ("idq_uops_not_delivered.cycles_0_uops_deliv.core", x86(0x9c, 0x01, 4)),
    ("uops_retired.retire_slots", x86(0xc2, 0x02, 0)),
    ("uops_retired.macro_fused", x86(0xc2, 0x04, 0)),
    ("int_misc.recovery_cycles", x86(0x0d, 0x01, 0)),
    ("exe_activity.bound_on_stores", x86(0xa6, 0x40, 0)),
];
/// Linux's names for the fields of the metrics register, which `slots` must lead.
const SLOTS: Events = &[
    ("slots", x86(0, 0x04, 0)),
    ("topdown-retiring", x86(0, 0x80, 0)),
    ("topdown-bad-spec", x86(0, 0x81, 0)),
    ("topdown-fe-bound", x86(0, 0x82, 0)),
    ("topdown-be-bound", x86(0, 0x83, 0)),
];
const ICELAKE: Events = &[
    ("idq_uops_not_delivered.cycles_0_uops_deliv.core", x86(0x9c, 0x01, 5)),
    ("exe_activity.bound_on_stores", x86(0xa6, 0x40, 2)),
    ("idq.ms_uops", x86(0x79, 0x30, 0)),
    ("idq.mite_uops", x86(0x79, 0x04, 0)),
    ("uops_decoded.dec0", x86(0x56, 0x01, 0)),
    ("uops_decoded.dec0_cycles", x86(0x56, 0x01, 1)),
];
const SAPPHIRE_RAPIDS: Events = &[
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
const ZEN: Events = &[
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
const ZEN_4: Events = &[
    ("de_no_dispatch_per_cycle.no_ops_from_frontend", x86(0x1a0, 0x01, 6)),
    ("resyncs_or_nc_redirects", x86(0x96, 0, 0)),
    ("bp_l1_tlb_miss_l2_tlb_miss.all", x86(0x85, 0x07, 0)),
    ("fp_ret_sse_avx_ops.all", x86(0x03, 0x1f, 0)),
];
const ZEN_5: Events = &[
    ("de_no_dispatch_per_cycle.no_ops_from_frontend", x86(0x1a0, 0x01, 8)),
    ("bp_redirects.resync", x86(0x9f, 0x01, 0)),
    ("bp_l1_tlb_miss_l2_tlb_miss.all", x86(0x85, 0x0f, 0)),
    ("fp_ret_sse_avx_ops.all", x86(0x03, 0x0f, 0)),
];
#[rustfmt::skip]
const NEOVERSE: Events = &[
    ("l1i_cache_refill", 0x01), ("l1d_cache_refill", 0x03), ("l1d_cache", 0x04), ("br_mis_pred", 0x10), ("l2d_cache", 0x16),
    ("l2d_cache_refill", 0x17), ("stall_frontend", 0x23), ("stall_backend", 0x24), ("dtlb_walk", 0x34), ("itlb_walk", 0x35),
    ("ll_cache_rd", 0x36), ("ll_cache_miss_rd", 0x37), ("ase_spec", 0x74), ("vfp_spec", 0x75),
];
/// All but the N1.
#[rustfmt::skip]
const NEOVERSE_SLOTS: Events = &[
    ("op_retired", 0x3a), ("op_spec", 0x3b), ("stall_slot_backend", 0x3d), ("stall_slot_frontend", 0x3e), ("stall_slot", 0x3f),
    ("stall_backend_mem", 0x4005), ("fp_scale_ops_spec", 0x80c0), ("fp_fixed_ops_spec", 0x80c1),
];

pub fn events(core: Core) -> [Events; 4] {
    match core {
        Core::Skylake => [INTEL, LAKES, SKYLAKE, &[]],
        Core::Icelake => [INTEL, LAKES, SLOTS, ICELAKE],
        Core::Sapphirerapids => [INTEL, SLOTS, SAPPHIRE_RAPIDS, &[]],
        Core::Zen4 => [ZEN, ZEN_4, &[], &[]],
        Core::Zen5 => [ZEN, ZEN_5, &[], &[]],
        Core::NeoverseN1 => [NEOVERSE, &[], &[], &[]],
        Core::NeoverseN2 | Core::NeoverseV1 | Core::NeoverseV2 => {
            [NEOVERSE, NEOVERSE_SLOTS, &[], &[]]
        }
    }
}

/// Slots in a cycle; and on Arm, the slots that each cycle overcounts, the cycles of a mispredicted
/// branch that the front end is relieved of, and the 128-bit parts of a scalable vector.
pub fn constants(core: Core) -> &'static [(&'static str, f64)] {
    match core {
        Core::Zen4 => &[("_width", 6.0)],
        Core::Zen5 => &[("_width", 8.0)],
        Core::NeoverseN2 => {
            &[("_width", 5.0), ("_overcount", 1.0), ("_refetch", 1.0), ("_parts", 1.0)]
        }
        Core::NeoverseV1 => {
            &[("_width", 8.0), ("_overcount", 0.0), ("_refetch", 4.0), ("_parts", 2.0)]
        }
        Core::NeoverseV2 => {
            &[("_width", 8.0), ("_overcount", 0.0), ("_refetch", 1.0), ("_parts", 1.0)]
        }
        _ => &[],
    }
}

/// No group needs more than four general counters on Intel, five on AMD or six on Arm.
pub fn preset(preset: Preset, core: Option<Core>) -> Option<String> {
    use Core::{
        Icelake, NeoverseN1, NeoverseN2, NeoverseV1, NeoverseV2, Sapphirerapids, Skylake, Zen4,
        Zen5,
    };
    const LAKE_MEMORY: &str = "{cycles,cycle_activity.stalls_mem_any,cycle_activity.stalls_l1d_miss,cycle_activity.stalls_l2_miss,cycle_activity.stalls_l3_miss},\
        {cycles,cycle_activity.stalls_total,exe_activity.1_ports_util,exe_activity.2_ports_util,exe_activity.bound_on_stores}";
    const LEVEL_1: &str =
        "slots,topdown-retiring,topdown-bad-spec,topdown-fe-bound,topdown-be-bound";
    const FETCH_AND_CLEARS: &str = "cycles,instructions,idq_uops_not_delivered.cycles_0_uops_deliv.core,branch-misses,machine_clears.count";
    Some(match (preset, core) {
        (Preset::Topdown, Some(Skylake)) => format!(
            "{{cycles,idq_uops_not_delivered.core,uops_issued.any,uops_retired.retire_slots,int_misc.recovery_cycles}},{{{FETCH_AND_CLEARS},uops_retired.macro_fused}},{LAKE_MEMORY}"
        ),
        (Preset::Topdown, Some(Icelake)) => format!(
            "{{{LEVEL_1},uops_issued.any,idq.ms_uops}},{{idq.mite_uops,uops_decoded.dec0,uops_decoded.dec0_cycles}},{{{FETCH_AND_CLEARS}}},{LAKE_MEMORY}"
        ),
        (Preset::Topdown, Some(Sapphirerapids)) => format!(
            "{{{LEVEL_1},topdown-heavy-ops,topdown-br-mispredict,topdown-fetch-lat,topdown-mem-bound}},{{cycles,instructions,exe_activity.bound_on_stores}},\
            {{cycles,exe_activity.bound_on_loads,memory_activity.stalls_l1d_miss,memory_activity.stalls_l2_miss,memory_activity.stalls_l3_miss}}"
        ),
        (Preset::Topdown, Some(zen @ (Zen4 | Zen5))) => format!(
            "{{cycles,de_no_dispatch_per_slot.no_ops_from_frontend,de_no_dispatch_per_slot.backend_stalls,de_src_op_disp.all,ex_ret_ops}},\
            {{cycles,instructions,de_no_dispatch_per_cycle.no_ops_from_frontend,de_no_dispatch_per_slot.smt_contention,ex_ret_ucode_ops}},\
            {{ex_no_retire.not_complete,ex_no_retire.load_not_complete,branch-misses,{}}}",
            if zen == Zen4 { "resyncs_or_nc_redirects" } else { "bp_redirects.resync" }
        ),
        (Preset::Topdown, Some(NeoverseN1)) => "{cycles,instructions,stall_frontend,stall_backend}".into(),
        (Preset::Topdown, Some(NeoverseN2 | NeoverseV1 | NeoverseV2)) => {
            "{cycles,stall_slot,stall_slot_frontend,stall_slot_backend,op_spec,op_retired,br_mis_pred},{cycles,instructions,stall_backend,stall_backend_mem}".into()
        }
        (Preset::Flops, Some(Skylake | Icelake | Sapphirerapids)) => {
            let group = |precision| ["scalar", "128b_packed", "256b_packed", "512b_packed"].map(|width| format!("fp_arith_inst_retired.{width}_{precision}")).join(",");
            format!("{{cycles,instructions,{}}},{{cycles,instructions,{}}}", group("double"), group("single"))
        }
        // The count of operations takes a pair of counters.
        (Preset::Flops, Some(Zen4 | Zen5)) => {
            let widths = ["scalar", "pack_128", "pack_256", "pack_512"].map(|width| format!("fp_ops_retired_by_width.{width}_uops_retired"));
            format!("{{cycles,instructions,fp_ret_sse_avx_ops.all}},{{{}}}", widths.join(","))
        }
        (Preset::Flops, Some(NeoverseN2 | NeoverseV1 | NeoverseV2)) => "{cycles,instructions,fp_scale_ops_spec,fp_fixed_ops_spec}".into(),
        (Preset::Cache, Some(Skylake | Icelake | Sapphirerapids)) => {
            let pair = |level| format!("mem_load_retired.l{level}_hit,mem_load_retired.l{level}_miss");
            format!("{{instructions,{},{}}},{{instructions,{},cache-references,cache-misses}}", pair(1), pair(2), pair(3))
        }
        (Preset::Cache, Some(Zen4 | Zen5)) => "{instructions,ls_dispatch.any,ls_any_fills_from_sys.all,l2_cache_req_stat.dc_hit_in_l2,l2_cache_req_stat.ls_rd_blk_c},\
            {ls_dmnd_fills_from_sys.local_ccx,ls_dmnd_fills_from_sys.dram_io_all}".into(),
        (Preset::Cache, Some(_)) => "{instructions,l1d_cache,l1d_cache_refill,l2d_cache,l2d_cache_refill},{instructions,ll_cache_rd,ll_cache_miss_rd,l1i_cache_refill}".into(),
        (Preset::Cache, None) => "{instructions,cache-references,cache-misses},{l1-dcache-loads,l1-dcache-load-misses}".into(),
        (Preset::Tlb, Some(Skylake | Icelake | Sapphirerapids)) => "{instructions,dtlb_load_misses.walk_completed,itlb_misses.walk_completed}".into(),
        (Preset::Tlb, Some(Zen4 | Zen5)) => "{instructions,ls_l1_d_tlb_miss.all_l2_miss,bp_l1_tlb_miss_l2_tlb_miss.all}".into(),
        (Preset::Tlb, Some(_)) => "{instructions,dtlb_walk,itlb_walk}".into(),
        (Preset::Tlb, None) => "{instructions,dtlb-load-misses,itlb-load-misses}".into(),
        (Preset::Roofline, Some(core)) => {
            let misses = ["longest_lat_cache.miss", "ls_any_fills_from_sys.dram_io_all", "ll_cache_miss_rd"];
            format!("{},{}", self::preset(Preset::Flops, Some(core))?, core.events().find(|event| misses.contains(&event.0))?.0)
        }
        _ => return None,
    })
}
