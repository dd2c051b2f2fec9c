//! The CPUs that can be faked.
//!
//! All are planted with the same program: an IPC of 1.5, 4 FLOPs a cycle, and slots that retire 60%,
//! lose 10% to bad speculation, 20% in the front end and 10% in the back end. Each model's raw counts
//! are what its hardware would show for that, errata and all.

use super::arm::Slots;
use super::pmu::Pmu;
use super::{amd, arm, intel};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Model {
    Skylake,
    IceLake,
    SapphireRapids,
    EmeraldRapids,
    GraniteRapids,
    AlderLake,
    LunarLake,
    UnknownIntel,
    Zen2,
    Zen3,
    Zen4,
    Zen5,
    NeoverseN1,
    NeoverseN2R0p2,
    NeoverseN2R0p3,
    NeoverseV1,
    NeoverseV2,
    UnknownArm,
}

use Model::*;

/// A metric with the value that the planted program has.
pub type Truth = (&'static str, f64);

impl Model {
    pub const ALL: [Self; 18] = [
        Skylake,
        IceLake,
        SapphireRapids,
        EmeraldRapids,
        GraniteRapids,
        AlderLake,
        LunarLake,
        UnknownIntel,
        Zen2,
        Zen3,
        Zen4,
        Zen5,
        NeoverseN1,
        NeoverseN2R0p2,
        NeoverseN2R0p3,
        NeoverseV1,
        NeoverseV2,
        UnknownArm,
    ];

    /// Its entry in `/proc/cpuinfo`.
    pub(super) fn cpuinfo(self) -> String {
        let x86 = |vendor, family, model: u32| {
            format!(
                "vendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: {model}\nmodel name\t: {self:?}\nstepping\t: 1\n"
            )
        };
        let intel = |model| x86("GenuineIntel", 6, model);
        let amd = |family, model| x86("AuthenticAMD", family, model);
        let arm = |part: u32, revision: u32| {
            format!(
                "CPU implementer\t: 0x41\nCPU variant\t: 0x0\nCPU part\t: {part:#x}\nCPU revision\t: {revision}\n"
            )
        };
        match self {
            Skylake => intel(0x55),
            IceLake => intel(0x6a),
            SapphireRapids => intel(0x8f),
            EmeraldRapids => intel(0xcf),
            GraniteRapids => intel(0xad),
            AlderLake => intel(0x97),
            LunarLake => intel(0xbd),
            UnknownIntel => x86("GenuineIntel", 19, 1),
            Zen2 => amd(23, 0x31),
            Zen3 => amd(25, 0x01),
            Zen4 => amd(25, 0x11),
            Zen5 => amd(26, 0x02),
            NeoverseN1 => arm(0xd0c, 1),
            NeoverseN2R0p2 => arm(0xd49, 2),
            NeoverseN2R0p3 => arm(0xd49, 3),
            NeoverseV1 => arm(0xd40, 1),
            NeoverseV2 => arm(0xd4f, 1),
            UnknownArm => arm(0xdff, 0),
        }
    }

    /// The PMUs of its cores.
    pub(super) fn cores(self, smt: bool) -> Vec<Pmu> {
        let arm = |width, overcount, misprediction, parts| {
            vec![arm::with_slots(Slots { width, overcount, misprediction, parts })]
        };
        match self {
            Skylake => vec![intel::skylake(smt)],
            IceLake => vec![intel::ice_lake()],
            SapphireRapids | EmeraldRapids | GraniteRapids => vec![intel::rapids()],
            AlderLake => vec![
                intel::performance_cores(8, 0x01d1),
                intel::efficiency_cores(6, [0xc2, 0x73, 0x71, 0x74]),
            ],
            LunarLake => vec![
                intel::performance_cores(10, 0x100_0000_01d1),
                intel::efficiency_cores(8, [0x02c2, 0x73, 0x019c, 0x02a4]),
            ],
            UnknownIntel => vec![intel::future_core()],
            Zen2 => vec![amd::zen(2)],
            Zen3 => vec![amd::zen(3)],
            Zen4 => vec![amd::zen(4)],
            Zen5 => vec![amd::zen(5)],
            NeoverseN1 => vec![arm::plain()],
            NeoverseN2R0p2 => arm(5.0, 1.0, [1.0, 3.0], 1.0),
            NeoverseN2R0p3 => arm(5.0, 0.0, [1.0, 3.0], 1.0),
            NeoverseV1 => arm(8.0, 0.0, [4.0, 0.0], 2.0),
            NeoverseV2 => arm(8.0, 0.0, [1.0, 3.0], 1.0),
            UnknownArm => arm(10.0, 0.0, [0.0, 0.0], 1.0),
        }
    }

    /// The PMUs of its sockets. Each socket moves 10 GB/s, and takes 150 W.
    pub(super) fn uncore(self) -> Vec<Pmu> {
        let mut pmus = match self {
            Skylake | IceLake | SapphireRapids | EmeraldRapids => {
                intel::memory_controllers(&[("", 5)])
            }
            GraniteRapids => intel::memory_controllers(&[("_sch0", 5), ("_sch1", 6)]),
            Zen2 | Zen3 => vec![amd::data_fabric()],
            Zen4 | Zen5 => amd::memory_controllers(),
            _ => return Vec::new(),
        };
        pmus.push(intel::power());
        pmus
    }

    pub fn has_uncore(self) -> bool {
        !self.uncore().is_empty()
    }

    /// What a preset must give on it, or on a hybrid CPU's large cores.
    pub fn truths(self, preset: &str) -> &'static [Truth] {
        match (preset, self) {
            ("topdown", Zen2 | Zen3 | NeoverseN1) => &[("ipc", 1.5), ("frontend_stall_ratio", 0.1)],
            ("topdown", _) => &[
                ("ipc", 1.5),
                ("retiring", 0.6),
                ("bad_speculation", 0.1),
                ("frontend_bound", 0.2),
                ("backend_bound", 0.1),
                ("memory_bound", 0.06),
            ],
            ("flops" | "roofline", NeoverseN1 | UnknownIntel | UnknownArm) => &[("ipc", 1.5)],
            ("flops", _) => &[("flops_per_cycle", 4.0)],
            ("roofline", _) => &[("arithmetic_intensity", 2.5)],
            ("cache", UnknownIntel) => &[("cache_miss_ratio", 0.5)],
            ("cache" | "tlb", UnknownIntel | UnknownArm) => &[],
            ("cache", _) => {
                &[("l1_miss_ratio", 0.1), ("l2_miss_ratio", 0.25), ("l3_miss_ratio", 0.5)]
            }
            ("tlb", _) => &[("dtlb_mpki", 1.0), ("itlb_mpki", 0.5)],
            _ => panic!("there is no preset {preset}"),
        }
    }
}
