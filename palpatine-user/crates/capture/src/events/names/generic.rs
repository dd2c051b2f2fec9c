//! The events that Linux defines for every machine, from `linux/perf_event.h`.

use std::sync::LazyLock;

use palpatine_profile::canonical_event;

use crate::events::spec::{EventSpec, PmuType};

/// In the order of `enum perf_hw_id`, so each name's index is its `config`.
const HARDWARE_EVENTS: [&str; 10] = [
    "cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend",
    "stalled-cycles-backend",
    "ref-cycles",
];
/// In the order of `enum perf_sw_ids`, so each name's index is its `config`.
const SOFTWARE_EVENTS: [&str; 9] = [
    "cpu-clock",
    "task-clock",
    "page-faults",
    "context-switches",
    "cpu-migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
];
/// In the order of `enum perf_hw_cache_id`.
const CACHES: [&str; 7] = ["l1-dcache", "l1-icache", "llc", "dtlb", "itlb", "branch", "node"];
/// For each `perf_hw_cache_op_id`, the name of its accesses and then that of its misses.
const CACHE_OPERATIONS: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

/// The generic event with this name, or with one that means the same.
pub fn find(name: &str) -> Option<EventSpec> {
    static EVENTS: LazyLock<Vec<EventSpec>> = LazyLock::new(events);
    let canonical = canonical_event(name);
    EVENTS.iter().find(|event| event.name == canonical).cloned()
}

/// Every generic event under its canonical name, whether or not this machine can count it.
pub fn events() -> Vec<EventSpec> {
    let mut events = Vec::new();
    let mut add = |name: String, pmu, config| {
        events.push(EventSpec { name, ..EventSpec::new(pmu, config) });
    };
    for (config, name) in (0..).zip(SOFTWARE_EVENTS) {
        add(name.to_owned(), PmuType::SOFTWARE, config);
    }
    for (config, name) in (0..).zip(HARDWARE_EVENTS) {
        add(name.to_owned(), PmuType::HARDWARE, config);
    }
    for (cache, cache_name) in (0..).zip(CACHES) {
        for (operation, result_names) in (0..).zip(CACHE_OPERATIONS) {
            for (result, result_name) in (0..).zip(result_names) {
                let config = cache | (operation << 8) | (result << 16);
                add(format!("{cache_name}-{result_name}"), PmuType::CACHE, config);
            }
        }
    }
    events
}
