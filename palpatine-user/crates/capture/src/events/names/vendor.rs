//! The events of this machine's CPU: built in, or from a vendor's file.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use palpatine_profile::pmu::{CORE_KINDS, Cpu, Encoding, PERFORMANCE_CORES};

use crate::host::facts;

/// This machine's CPU.
pub static CPU: LazyLock<Cpu> = LazyLock::new(|| Cpu::of(&facts::labels()));

/// The known events by their lower-case names. It starts with the core's built-in ones.
fn table() -> MutexGuard<'static, BTreeMap<String, Encoding>> {
    static TABLE: LazyLock<Mutex<BTreeMap<String, Encoding>>> = LazyLock::new(|| {
        let built_in = CPU.core.iter().flat_map(|core| core.events());
        Mutex::new(built_in.map(|(name, config)| (name.to_owned(), config.into())).collect())
    });
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes the events of a vendor's file known to this whole process. They replace earlier events of
/// the same names, built-in ones included.
pub fn add_vendor_events(events: BTreeMap<String, Encoding>) {
    table().extend(events);
}

/// The event with this name, in any letter case.
pub fn find(name: &str) -> Option<Encoding> {
    table().get(&name.to_ascii_lowercase()).copied()
}

/// Like [`find`], on the PMU with this name. The efficiency cores of a hybrid CPU encode the same
/// events in other ways.
pub fn find_on(pmu: &str, name: &str) -> Option<Encoding> {
    if pmu == PERFORMANCE_CORES || !CORE_KINDS.contains(&pmu) {
        return find(name);
    }
    let mut events = CPU.core?.efficiency_events();
    events.find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, config)| config.into())
}

/// The names of all known events, in order.
pub fn names() -> Vec<String> {
    table().keys().cloned().collect()
}
