//! What is known of each CPU's performance counters. It does no I/O.

mod tables;
#[cfg(test)]
mod tests;
pub mod vendor_file;

use std::collections::BTreeMap;

use clap::ValueEnum;

/// The cores that have built-in events and Top-down formulas.
#[derive(Clone, Copy, PartialEq, Debug, ValueEnum)]
pub enum Core {
    /// Also Kaby Lake to Comet Lake, Cascade Lake and Cooper Lake
    Skylake,
    /// Also Tiger Lake and Rocket Lake
    Icelake,
    /// Also Emerald Rapids
    Sapphirerapids,
    Zen4,
    Zen5,
    NeoverseN1,
    NeoverseN2,
    NeoverseV1,
    NeoverseV2,
}

/// A named set of events.
#[derive(Clone, Copy, PartialEq, Debug, ValueEnum)]
pub enum Preset {
    Topdown,
    Flops,
    Cache,
    Tlb,
    Roofline,
}

impl Core {
    /// From a host's labels: `core` if the user has named it, and otherwise `cpu_id`.
    pub fn of(labels: &BTreeMap<String, String>) -> Option<Self> {
        if let Some(name) = labels.get("core") {
            return Self::from_str(name, true).ok();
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

    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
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
    /// A list of events as users write it. Those that form a ratio share a group.
    pub fn events(self, core: Option<Core>) -> Option<String> {
        tables::preset(self, core)
    }
}

/// The `config` of an x86 core event, as Intel and AMD both lay it out.
pub const fn x86(event: u64, umask: u64, cmask: u64) -> u64 {
    (event & 0xff) | (event >> 8 << 32) | (umask << 8) | (cmask << 24)
}

pub const EDGE: u64 = 1 << 18;
