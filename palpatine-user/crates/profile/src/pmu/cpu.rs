//! What a source's labels say of its CPU, as far as events and formulas depend on that.

use super::Core;
use crate::Labels;

/// The PMU of the large cores of Intel's hybrid CPUs.
pub const PERFORMANCE_CORES: &str = "cpu_core";
/// The PMU of their small cores.
pub const EFFICIENCY_CORES: &str = "cpu_atom";
/// The PMUs of all their kinds of core.
pub const CORE_KINDS: [&str; 3] = [PERFORMANCE_CORES, EFFICIENCY_CORES, "cpu_lowpower"];

/// A machine's CPU. Each fact is `None` if it is unknown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cpu {
    /// Its design of core.
    pub core: Option<Core>,
    /// Whether a core runs several hardware threads.
    pub smt: Option<bool>,
    /// The pipeline slots in a cycle, as an Arm CPU states them.
    pub width: Option<f64>,
}

impl Cpu {
    /// The CPU that a host's labels describe.
    pub fn of(labels: &Labels) -> Self {
        Self {
            core: Core::of(labels),
            smt: labels.get("smt").map(|state| state == "on"),
            width: labels.get("cpu_slots").and_then(|slots| slots.parse().ok()),
        }
    }

    /// A figure of the CPU that formulas can name, if this CPU has it.
    ///
    /// | Name | Meaning |
    /// |---|---|
    /// | `_width` | Pipeline slots in a cycle |
    /// | `_overcount` | Arm: the stalled slots that each cycle counts too many |
    /// | `_refetch` | Arm: the front-end stall cycles that belong to each mispredicted branch |
    /// | `_parts` | Arm: the 128-bit parts of a scalable vector |
    /// | `_uncorrected` | 0, on an Arm core of which only the width is known |
    /// | `_clear_slots` | Ice Lake: the slots of each pipeline clear that belong to the back end |
    /// | `_if_smt` | 1, unless SMT is known to be off |
    /// | `_unless_smt` | 1, unless SMT is known to be on |
    pub fn constant(self, name: &str) -> Option<f64> {
        let constants = self.core.map_or(&[][..], |core| core.design().constants);
        let of_core = constants.iter().find(|(known, _)| *known == name).map(|(_, value)| *value);
        match name {
            "_if_smt" => (self.smt != Some(false)).then_some(1.0),
            "_unless_smt" => (self.smt != Some(true)).then_some(1.0),
            "_uncorrected" => (self.core.is_none() && self.width.is_some()).then_some(0.0),
            "_width" => of_core.or(self.width),
            _ => of_core,
        }
    }
}
