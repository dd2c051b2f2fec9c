//! The CPU cores that palpatine knows, and how it recognises them.

use std::collections::BTreeMap;

use super::tables::{self, EventTable};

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

    /// The core that a host's labels describe: by the label `core` if the user has named one, and
    /// otherwise by `cpu_id`.
    pub fn of(labels: &BTreeMap<String, String>) -> Option<Self> {
        match labels.get("core") {
            Some(name) => Self::named(name),
            None => Self::with_cpu_id(labels.get("cpu_id")?),
        }
    }

    /// The id is `VENDOR-FAMILY-MODEL-STEPPING` on x86, with decimal numbers, and
    /// `IMPLEMENTER-PART` on Arm. Both are spelled as in `/proc/cpuinfo`.
    fn with_cpu_id(id: &str) -> Option<Self> {
        let mut fields = id.split('-');
        let vendor = fields.next()?;
        let family = fields.next()?;
        let model: u32 = fields.next().and_then(|model| model.parse().ok()).unwrap_or(0);
        Some(match (vendor, family, model) {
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

    /// The core's name in the `core` label and on the command line.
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

    /// The name of each built-in event, in lower case, with its raw `perf_event_attr.config`.
    pub fn events(self) -> impl Iterator<Item = (&'static str, u64)> {
        self.event_tables().iter().copied().flatten().copied()
    }

    /// The raw `perf_event_attr.config` of the built-in event with this lower-case name.
    pub fn event_config(self, name: &str) -> Option<u64> {
        self.events().find(|(known, _)| *known == name).map(|(_, config)| config)
    }

    fn event_tables(self) -> &'static [EventTable] {
        use tables::*;
        match self {
            Self::Skylake => &[INTEL, LAKES, SKYLAKE],
            Self::Icelake => &[INTEL, LAKES, SLOTS, ICELAKE],
            Self::Sapphirerapids => &[INTEL, SLOTS, SAPPHIRE_RAPIDS],
            Self::Zen4 => &[ZEN, ZEN_4],
            Self::Zen5 => &[ZEN, ZEN_5],
            Self::NeoverseN1 => &[NEOVERSE],
            Self::NeoverseN2 | Self::NeoverseV1 | Self::NeoverseV2 => &[NEOVERSE, NEOVERSE_SLOTS],
        }
    }

    /// A figure of the core's design that formulas can name, if this core needs it.
    ///
    /// | Name | Meaning |
    /// |---|---|
    /// | `_width` | Pipeline slots in a cycle |
    /// | `_overcount` | Arm: the stalled slots that each cycle counts too many |
    /// | `_refetch` | Arm: the front-end stall cycles that belong to each mispredicted branch |
    /// | `_parts` | Arm: the 128-bit parts of a scalable vector |
    pub fn constant(self, name: &str) -> Option<f64> {
        let constants: &[(&str, f64)] = match self {
            Self::Zen4 => &[("_width", 6.0)],
            Self::Zen5 => &[("_width", 8.0)],
            Self::NeoverseN2 => {
                &[("_width", 5.0), ("_overcount", 1.0), ("_refetch", 1.0), ("_parts", 1.0)]
            }
            Self::NeoverseV1 => {
                &[("_width", 8.0), ("_overcount", 0.0), ("_refetch", 4.0), ("_parts", 2.0)]
            }
            Self::NeoverseV2 => {
                &[("_width", 8.0), ("_overcount", 0.0), ("_refetch", 1.0), ("_parts", 1.0)]
            }
            Self::Skylake | Self::Icelake | Self::Sapphirerapids | Self::NeoverseN1 => &[],
        };
        constants.iter().find(|(known, _)| *known == name).map(|(_, value)| *value)
    }
}

#[cfg(test)]
mod tests {
    use super::Core;

    fn core(labels: &[(&str, &str)]) -> Option<Core> {
        Core::of(
            &labels.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect(),
        )
    }

    #[test]
    fn the_users_word_overrides_the_cpu_id() {
        let id = ("cpu_id", "GenuineIntel-6-85-7");
        assert_eq!(core(&[id]), Some(Core::Skylake));
        assert_eq!(core(&[id, ("core", "ZEN4")]), Some(Core::Zen4));
        assert_eq!(core(&[("cpu_id", "0x41-0xd4f")]), Some(Core::NeoverseV2));
        assert_eq!(core(&[("cpu_id", "GenuineIntel")]), None);
    }
}
