//! An event as `perf_event_open` wants it. [`EventSpec::parse`] makes one from its name.

use std::sync::atomic::{AtomicU32, Ordering};

use palpatine_profile::Event;

use crate::events::hybrid::CORE_PMUS;

/// The PMU that provides an event: the value of `perf_event_attr.type`. Beyond the fixed ones
/// below, the kernel numbers PMUs as they register, and sysfs has those numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PmuType(pub u32);

impl PmuType {
    /// Events that most CPUs have, which the kernel translates into the CPU's own.
    pub const HARDWARE: Self = Self(0);
    /// Events that the kernel counts itself.
    pub const SOFTWARE: Self = Self(1);
    /// The kernel's tracepoints, by their ids in tracefs.
    pub const TRACEPOINT: Self = Self(2);
    /// Accesses and misses of caches, which the kernel translates into the CPU's own events.
    pub const CACHE: Self = Self(3);
    /// Events in the CPU's own encoding.
    pub const RAW: Self = Self(4);

    /// Whether its events are hardware events that mean the same on any CPU.
    pub fn is_generic(self) -> bool {
        self == Self::HARDWARE || self == Self::CACHE
    }
}

/// Tells one group of events from another. The kernel counts a group all at once or not at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupId(u32);

impl GroupId {
    /// An id that no other group has, so that lists can be joined without merging their groups.
    pub fn unique() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// An event, ready to be opened.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EventSpec {
    /// As the user wrote it, or as the term `name=` gives it.
    pub name: String,
    /// The sampling period, if the term `period=` fixes one.
    pub period: Option<u64>,
    pub(crate) pmu: PmuType,
    /// `config`, `config1` and `config2`, whose meaning depends on the PMU.
    pub(crate) config: [u64; 3],
    /// Whether the modifiers leave kernel mode out, as `:u` does.
    pub(crate) exclude_kernel: bool,
    /// Whether the modifiers leave user mode out, as `:k` does.
    pub(crate) exclude_user: bool,
    /// `precise_ip`, from 0 to 3: each `p` modifier asks for less skid.
    pub(crate) precision: u8,
    /// The PMU of cores that its name or its encoding belongs to. On a hybrid CPU it then counts on
    /// that kind of core alone.
    pub(crate) core_pmu: Option<PmuType>,
    /// Whether it keeps its counter while others take turns.
    pub(crate) is_pinned: bool,
    /// Neighbours in a list that have the same group are counted together.
    pub(crate) group: Option<GroupId>,
}

impl EventSpec {
    /// An event without a name or modifiers.
    pub(crate) fn new(pmu: PmuType, config: u64) -> Self {
        Self { pmu, config: [config, 0, 0], ..Self::default() }
    }

    /// The event's entry in a profile. Its unit follows from what it counts, whatever its name is.
    pub fn describe(&self) -> Event {
        let with_same_unit = Event::new(if self.is_clock() { "cpu-clock" } else { "" });
        Event { name: self.name.clone(), ..with_same_unit }
    }

    /// Whether it is `cpu-clock` or `task-clock`, which count nanoseconds and sample from a timer.
    pub fn is_clock(&self) -> bool {
        const CPU_CLOCK: u64 = 0;
        const TASK_CLOCK: u64 = 1;
        self.is_software() && matches!(self.config[0], CPU_CLOCK | TASK_CLOCK)
    }

    /// Whether the kernel counts it, so that it takes no hardware counter.
    pub fn is_software(&self) -> bool {
        self.pmu == PmuType::SOFTWARE
    }

    /// Whether it is an event of the CPU's cores, which most virtual machines can't count.
    pub fn needs_pmu(&self) -> bool {
        self.pmu.is_generic() || self.pmu == PmuType::RAW || self.core_pmu.is_some()
    }

    /// Whether it is a field of Intel's metrics register. Such an event needs no counter, can't be
    /// sampled, and opens only in a group that `slots` leads.
    pub fn is_slots_field(&self) -> bool {
        const FIELDS: std::ops::RangeInclusive<u64> = 0x80..=0x87;
        let [config, ..] = self.config;
        // Arm has events with the same numbers.
        self.name.to_ascii_lowercase().contains("topdown-")
            && config & 0xff == 0
            && FIELDS.contains(&(config >> 8))
    }

    /// Whether it is one of the kernel's tracepoints, such as `sched:sched_switch`.
    pub fn is_tracepoint(&self) -> bool {
        self.pmu == PmuType::TRACEPOINT
    }

    /// Whether both count the same thing, under whatever names.
    pub fn same_as(&self, other: &Self) -> bool {
        self.pmu == other.pmu
            && self.config == other.config
            && CORE_PMUS.kind_of(self) == CORE_PMUS.kind_of(other)
            && self.exclude_kernel == other.exclude_kernel
            && self.exclude_user == other.exclude_user
    }

    /// Whether the user has called it `name`, in any letter case.
    pub fn is_named(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }
}

/// Splits a list into its groups, each with its leader first. A lone event is a group of one.
pub fn groups(events: &[EventSpec]) -> impl Iterator<Item = &[EventSpec]> {
    events.chunk_by(|event, next| event.group.is_some() && event.group == next.group)
}

/// Makes one group of these events, apart from all others.
pub fn grouped(events: impl IntoIterator<Item = EventSpec>) -> impl Iterator<Item = EventSpec> {
    let group = Some(GroupId::unique());
    events.into_iter().map(move |event| EventSpec { group, ..event })
}
