//! The form in which each vendor's file describes a core.

/// Each event's name with its raw `perf_event_attr.config`.
pub type EventTable = &'static [(&'static str, u64)];

/// The names of events that form a ratio, and so should count at the same times. The leader is
/// first. A group that doesn't fit the counters which are free on a machine is split there.
pub type Group = &'static [&'static str];

/// The events of one design of core, and what each preset stands for on it.
pub struct Design {
    pub events: &'static [EventTable],
    /// Those of the smaller cores that share a hybrid CPU with it.
    pub efficiency_events: EventTable,
    /// See [`Cpu::constant`](super::Cpu::constant).
    pub constants: &'static [(&'static str, f64)],
    /// The first group gives level 1 of Top-down, and the others the levels below it.
    pub topdown: &'static [Group],
    /// What Top-down also needs while cores run two hardware threads.
    pub topdown_with_smt: &'static [Group],
    pub flops: &'static [Group],
    pub cache: &'static [Group],
    pub tlb: &'static [Group],
    /// The cache lines that come from memory.
    pub traffic: &'static [Group],
}

impl Design {
    /// A core that has no events at all, for the others to start from.
    pub const BLANK: Self = Self {
        events: &[],
        efficiency_events: &[],
        constants: &[],
        topdown: &[],
        topdown_with_smt: &[],
        flops: &[],
        cache: &[],
        tlb: &[],
        traffic: &[],
    };
}
