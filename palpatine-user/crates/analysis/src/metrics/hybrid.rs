//! Which cores of a hybrid CPU a metric covers.
//!
//! A count such as `cpu_core/instructions/` covers one kind of core, and its ratio to the cycles of
//! all cores would mean nothing. So a metric is bound for all cores if each of its events was
//! counted on all, and otherwise for the performance cores alone.

use palpatine_profile::Event;
use palpatine_profile::pmu::{Cpu, EFFICIENCY_CORES, PERFORMANCE_CORES};

use super::metric::Input;
use crate::formula::{Formula, Operator};

/// The cores that the names in a formula are to cover.
pub(super) enum Cores {
    /// All of a CPU that has these kinds. The list is empty unless some event names a kind.
    All(Vec<&'static str>),
    Performance,
}

impl Cores {
    /// All cores of the CPU that `events` were counted on.
    pub fn all(cpu: Cpu, events: &[Event]) -> Self {
        let mut kinds: Vec<&str> = events.iter().filter_map(Event::core_kind).collect();
        let is_hybrid = cpu.core.is_some_and(|core| core.efficiency_events().next().is_some());
        if is_hybrid && !kinds.is_empty() {
            kinds.extend([PERFORMANCE_CORES, EFFICIENCY_CORES]);
        }
        kinds.sort_unstable();
        kinds.dedup();
        Self::All(kinds)
    }

    pub fn is_all(&self) -> bool {
        matches!(self, Self::All(_))
    }

    /// Whether they are of several kinds, so that a metric may exist for only one.
    pub fn are_mixed(&self) -> bool {
        matches!(self, Self::All(kinds) if kinds.len() > 1)
    }

    /// An event's count on these cores. `count_on` gives that on one kind, or for `None` on all.
    pub fn sum(
        &self,
        count_on: impl Fn(Option<&str>) -> Option<Formula<Input>>,
    ) -> Option<Formula<Input>> {
        let Self::All(kinds) = self else { return count_on(Some(PERFORMANCE_CORES)) };
        count_on(None).or_else(|| {
            let parts: Option<Vec<_>> = kinds.iter().map(|kind| count_on(Some(kind))).collect();
            parts?.into_iter().reduce(|sum, part| Formula::apply(Operator::Add, sum, part))
        })
    }
}
