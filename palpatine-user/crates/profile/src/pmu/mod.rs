//! What is known of each CPU's performance counters. It does no I/O.

mod tables;
pub mod vendor_file;

use std::collections::BTreeMap;

/// The cores that have built-in events and Top-down formulas.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Core {
    /// Intel Skylake, and also Kaby Lake to Comet Lake, Cascade Lake and Cooper Lake.
    Skylake,
    /// Intel Ice Lake, and also Tiger Lake and Rocket Lake.
    Icelake,
    /// Intel Sapphire Rapids, and also Emerald Rapids.
    Sapphirerapids,
    /// AMD Zen 4.
    Zen4,
    /// AMD Zen 5.
    Zen5,
    /// Arm Neoverse N1.
    NeoverseN1,
    /// Arm Neoverse N2.
    NeoverseN2,
    /// Arm Neoverse V1.
    NeoverseV1,
    /// Arm Neoverse V2.
    NeoverseV2,
}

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

impl Core {
    /// Every core.
    pub const ALL: [Self; 9] = [
        Self::Skylake,
        Self::Icelake,
        Self::Sapphirerapids,
        Self::Zen4,
        Self::Zen5,
        Self::NeoverseN1,
        Self::NeoverseN2,
        Self::NeoverseV1,
        Self::NeoverseV2,
    ];

    /// The core with this [`name`](Self::name), in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|core| core.name().eq_ignore_ascii_case(name))
    }

    /// From a host's labels: `core` if the user has named it, and otherwise `cpu_id`.
    pub fn of(labels: &BTreeMap<String, String>) -> Option<Self> {
        if let Some(name) = labels.get("core") {
            return Self::named(name);
        }
        let fields: Vec<&str> = labels.get("cpu_id")?.split('-').collect();
        let number = |at: usize| fields.get(at)?.parse::<u32>().ok();
        Some(match (fields[0], *fields.get(1)?, number(2).unwrap_or(0)) {
            ("GenuineIntel", "6", 0x4e | 0x5e | 0x8e | 0x9e | 0xa5 | 0xa6 | 0x55) => Self::Skylake,
            ("GenuineIntel", "6", 0x6a | 0x6c | 0x7d | 0x7e | 0x8c | 0x8d | 0xa7) => Self::Icelake,
            ("GenuineIntel", "6", 0x8f | 0xcf) => Self::Sapphirerapids,
            ("AuthenticAMD", "25", 0x10..=0x1f | 0x60..=0xaf) => Self::Zen4,
            ("AuthenticAMD", "26", 0..=0x4f | 0x60..=0x7f) => Self::Zen5,
            ("0x41", "0xd0c", _) => Self::NeoverseN1,
            ("0x41", "0xd49", _) => Self::NeoverseN2,
            ("0x41", "0xd40", _) => Self::NeoverseV1,
            ("0x41", "0xd4f", _) => Self::NeoverseV2,
            _ => return None,
        })
    }

    /// Its name in the `core` label and on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Skylake => "skylake",
            Self::Icelake => "icelake",
            Self::Sapphirerapids => "sapphirerapids",
            Self::Zen4 => "zen4",
            Self::Zen5 => "zen5",
            Self::NeoverseN1 => "neoverse-n1",
            Self::NeoverseN2 => "neoverse-n2",
            Self::NeoverseV1 => "neoverse-v1",
            Self::NeoverseV2 => "neoverse-v2",
        }
    }

    /// Each event's name and raw `config`.
    pub fn events(self) -> impl Iterator<Item = (&'static str, u64)> {
        tables::events(self).into_iter().flatten().copied()
    }

    /// Figures that formulas can name.
    pub fn constant(self, name: &str) -> Option<f64> {
        tables::constants(self)
            .iter()
            .find(|constant| constant.0 == name)
            .map(|constant| constant.1)
    }
}

impl Preset {
    /// Every preset.
    pub const ALL: [Self; 5] = [Self::Topdown, Self::Flops, Self::Cache, Self::Tlb, Self::Roofline];

    /// The preset with this [`name`](Self::name), in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|preset| preset.name().eq_ignore_ascii_case(name))
    }

    /// Its name in a list of events.
    pub fn name(self) -> &'static str {
        match self {
            Self::Topdown => "topdown",
            Self::Flops => "flops",
            Self::Cache => "cache",
            Self::Tlb => "tlb",
            Self::Roofline => "roofline",
        }
    }

    /// A list of events as users write it. Those that form a ratio share a group.
    pub fn events(self, core: Option<Core>) -> Option<String> {
        tables::preset(self, core)
    }
}

/// The `config` of an x86 core event, as Intel and AMD both lay it out.
pub const fn x86(event: u64, umask: u64, cmask: u64) -> u64 {
    (event & 0xff) | (event >> 8 << 32) | (umask << 8) | (cmask << 24)
}

/// The bit of an x86 `config` that counts the starts of a condition and not its cycles.
pub const EDGE: u64 = 1 << 18;
