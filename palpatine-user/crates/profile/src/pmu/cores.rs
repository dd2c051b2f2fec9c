//! The CPU cores that palpatine knows, and how it recognises them.

use super::design::Design;
use super::{amd, arm, intel};
use crate::Labels;

/// The cores that have built-in events and Top-down formulas.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Core {
    /// Intel Skylake, and also Kaby Lake to Comet Lake, Cascade Lake and Cooper Lake.
    Skylake,
    /// Intel Ice Lake, and also Tiger Lake and Rocket Lake.
    Icelake,
    /// Intel Sapphire Rapids.
    Sapphirerapids,
    /// Intel Emerald Rapids.
    Emeraldrapids,
    /// Intel Granite Rapids.
    Graniterapids,
    /// Intel's hybrid Alder Lake, and also Raptor Lake and Meteor Lake.
    Alderlake,
    /// Intel's hybrid Lunar Lake, and also Arrow Lake.
    Lunarlake,
    /// AMD Zen 2.
    Zen2,
    /// AMD Zen 3.
    Zen3,
    /// AMD Zen 4.
    Zen4,
    /// AMD Zen 5.
    Zen5,
    /// Arm Neoverse N1.
    NeoverseN1,
    /// Arm Neoverse N2 up to revision r0p2, whose count of stalled slots needs a correction.
    NeoverseN2,
    /// Arm Neoverse N2 from revision r0p3 on.
    NeoverseN2R0p3,
    /// Arm Neoverse V1.
    NeoverseV1,
    /// Arm Neoverse V2.
    NeoverseV2,
}

impl Core {
    /// Every core.
    pub const ALL: [Self; 16] = [
        Self::Skylake,
        Self::Icelake,
        Self::Sapphirerapids,
        Self::Emeraldrapids,
        Self::Graniterapids,
        Self::Alderlake,
        Self::Lunarlake,
        Self::Zen2,
        Self::Zen3,
        Self::Zen4,
        Self::Zen5,
        Self::NeoverseN1,
        Self::NeoverseN2,
        Self::NeoverseN2R0p3,
        Self::NeoverseV1,
        Self::NeoverseV2,
    ];

    /// The core with this [`name`](Self::name), in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|core| core.name().eq_ignore_ascii_case(name))
    }

    /// The core that a host's labels describe: by the label `core` if the user has named one, and
    /// otherwise by `cpu_id` and `cpu_revision`.
    pub fn of(labels: &Labels) -> Option<Self> {
        match labels.get("core") {
            Some(name) => Self::named(name),
            None => Self::identify(labels.get("cpu_id")?, labels.get("cpu_revision")),
        }
    }

    /// The id is `VENDOR-FAMILY-MODEL-STEPPING` on x86, with decimal numbers, and
    /// `IMPLEMENTER-PART` on Arm. Both are spelled as in `/proc/cpuinfo`.
    fn identify(id: &str, revision: Option<&String>) -> Option<Self> {
        const INTEL: &str = "GenuineIntel";
        const AMD: &str = "AuthenticAMD";
        const ARM: &str = "0x41";
        const MICROSOFT: &str = "0x6d";

        let mut fields = id.split('-');
        let vendor = fields.next()?;
        let family = fields.next()?;
        let model: u32 = fields.next().and_then(|model| model.parse().ok()).unwrap_or(0);
        Some(match (vendor, family, model) {
            (INTEL, "6", 0x4e | 0x5e | 0x8e | 0x9e | 0xa5 | 0xa6 | 0x55) => Self::Skylake,
            (INTEL, "6", 0x6a | 0x6c | 0x7d | 0x7e | 0x8c | 0x8d | 0xa7) => Self::Icelake,
            (INTEL, "6", 0x8f) => Self::Sapphirerapids,
            (INTEL, "6", 0xcf) => Self::Emeraldrapids,
            (INTEL, "6", 0xad | 0xae) => Self::Graniterapids,
            (INTEL, "6", 0x97 | 0x9a | 0xb7 | 0xba | 0xbf | 0xaa | 0xac | 0xb5) => Self::Alderlake,
            (INTEL, "6", 0xbd | 0xc5 | 0xc6) => Self::Lunarlake,
            (AMD, "23", 0x30..=0x4f | 0x60..=0x7f | 0x90..=0x91 | 0xa0..=0xaf) => Self::Zen2,
            (AMD, "25", 0..=0x0f | 0x20..=0x5f) => Self::Zen3,
            (AMD, "25", 0x10..=0x1f | 0x60..=0xaf) => Self::Zen4,
            (AMD, "26", 0..=0x4f | 0x60..=0x7f | 0xd0..=0xd7) => Self::Zen5,
            (ARM, "0xd0c", _) => Self::NeoverseN1,
            // Without the revision, two shares of Top-down could be 20 points off.
            (ARM, "0xd49", _) => match revision?.as_str() {
                "r0p0" | "r0p1" | "r0p2" => Self::NeoverseN2,
                _ => Self::NeoverseN2R0p3,
            },
            // The Cobalt 100 is an N2 of revision r0p0.
            (MICROSOFT, "0xd49", _) => Self::NeoverseN2,
            (ARM, "0xd40", _) => Self::NeoverseV1,
            (ARM, "0xd4f", _) => Self::NeoverseV2,
            _ => return None,
        })
    }

    /// The core's name in the `core` label and on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Skylake => "skylake",
            Self::Icelake => "icelake",
            Self::Sapphirerapids => "sapphirerapids",
            Self::Emeraldrapids => "emeraldrapids",
            Self::Graniterapids => "graniterapids",
            Self::Alderlake => "alderlake",
            Self::Lunarlake => "lunarlake",
            Self::Zen2 => "zen2",
            Self::Zen3 => "zen3",
            Self::Zen4 => "zen4",
            Self::Zen5 => "zen5",
            Self::NeoverseN1 => "neoverse-n1",
            Self::NeoverseN2 => "neoverse-n2",
            Self::NeoverseN2R0p3 => "neoverse-n2-r0p3",
            Self::NeoverseV1 => "neoverse-v1",
            Self::NeoverseV2 => "neoverse-v2",
        }
    }

    pub(super) fn design(self) -> &'static Design {
        match self {
            Self::Sapphirerapids | Self::Emeraldrapids | Self::Graniterapids => &intel::RAPIDS,
            Self::Skylake => &intel::SKYLAKE,
            Self::Icelake => &intel::ICE_LAKE,
            Self::Alderlake => &intel::ALDER_LAKE,
            Self::Lunarlake => &intel::LUNAR_LAKE,
            Self::Zen2 => &amd::ZEN_2,
            Self::Zen3 => &amd::ZEN_3,
            Self::Zen4 => &amd::ZEN_4,
            Self::Zen5 => &amd::ZEN_5,
            Self::NeoverseN1 => &arm::N1,
            Self::NeoverseN2 => &arm::N2,
            Self::NeoverseN2R0p3 => &arm::N2_R0P3,
            Self::NeoverseV1 => &arm::V1,
            Self::NeoverseV2 => &arm::V2,
        }
    }

    /// The name of each built-in event, in lower case, with its raw `perf_event_attr.config`. On a
    /// hybrid CPU they are those of the performance cores.
    pub fn events(self) -> impl Iterator<Item = (&'static str, u64)> {
        self.design().events.iter().copied().flatten().copied()
    }

    /// Like [`Self::events`], for the efficiency cores of a hybrid CPU.
    pub fn efficiency_events(self) -> impl Iterator<Item = (&'static str, u64)> {
        self.design().efficiency_events.iter().copied()
    }

    /// The raw `perf_event_attr.config` of the built-in event with this lower-case name.
    pub fn event_config(self, name: &str) -> Option<u64> {
        self.events().find(|(known, _)| *known == name).map(|(_, config)| config)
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

    #[test]
    fn an_n2_is_known_only_with_its_revision() {
        let id = ("cpu_id", "0x41-0xd49");
        assert_eq!(core(&[id]), None);
        assert_eq!(core(&[id, ("cpu_revision", "r0p2")]), Some(Core::NeoverseN2));
        assert_eq!(core(&[id, ("cpu_revision", "r1p0")]), Some(Core::NeoverseN2R0p3));
    }
}
