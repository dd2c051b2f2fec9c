//! Named sets of events, and what each stands for on each CPU.

use super::design::{Design, Group};
use super::{Core, Cpu, arm, intel};

/// What is tried on a core that has no design here: Linux's generic events, and the names that
/// the kernel gives to Intel's and to Arm's in sysfs.
const UNKNOWN_CORE: Design = Design {
    topdown: &[
        intel::COVE_SLOTS,
        arm::LEVEL_1,
        arm::LEVEL_2,
        &["cycles", "instructions", "stalled-cycles-frontend", "stalled-cycles-backend"],
        &["branches", "branch-misses"],
    ],
    flops: &[&["cycles", "instructions"]],
    cache: &[
        &["instructions", "cache-references", "cache-misses"],
        &["l1-dcache-loads", "l1-dcache-load-misses"],
        &["llc-loads", "llc-load-misses"],
    ],
    tlb: &[&["instructions", "dtlb-load-misses", "itlb-load-misses"]],
    traffic: &[&["llc-load-misses"]],
    ..Design::BLANK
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

    /// The preset's groups of events. A machine may lack any of them, and may get none for a figure
    /// that its core can't give.
    pub fn groups(self, cpu: Cpu) -> Vec<Group> {
        let design = cpu.core.map_or(&UNKNOWN_CORE, |core| core.design());
        let flops = if design.flops.is_empty() { UNKNOWN_CORE.flops } else { design.flops };
        match self {
            Self::Topdown if cpu.smt == Some(false) => design.topdown.to_vec(),
            Self::Topdown => [design.topdown, design.topdown_with_smt].concat(),
            Self::Flops => flops.to_vec(),
            Self::Cache => design.cache.to_vec(),
            Self::Tlb => design.tlb.to_vec(),
            Self::Roofline => [flops, design.traffic].concat(),
        }
    }

    /// What a core that palpatine knows can't give for this preset, as a sentence for the user.
    pub fn shortfall(self, core: Core) -> Option<&'static str> {
        use Core::{NeoverseN1, Zen2, Zen3};
        match (self, core) {
            (Self::Topdown, Zen2 | Zen3 | NeoverseN1) => Some(
                "this core has no events for pipeline slots, so `topdown` gives only shares of \
                 stalled cycles",
            ),
            (Self::Flops | Self::Roofline, NeoverseN1) => {
                Some("this core can't count floating-point operations")
            }
            (Self::Flops | Self::Roofline, Zen2 | Zen3) => {
                Some("this core doesn't count vectors by width, so there is no vectorization ratio")
            }
            _ => None,
        }
    }
}
