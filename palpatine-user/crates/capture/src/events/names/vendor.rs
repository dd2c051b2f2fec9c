//! The events of this machine's CPU: built in, or from a vendor's file.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use palpatine_profile::pmu::{Core, Encoding};

use crate::host::facts;

/// This machine's core, if palpatine knows it.
pub static CORE: LazyLock<Option<Core>> = LazyLock::new(|| Core::of(&facts::labels()));

/// The known events by their lower-case names. It starts with the core's built-in ones.
fn table() -> MutexGuard<'static, BTreeMap<String, Encoding>> {
    static TABLE: LazyLock<Mutex<BTreeMap<String, Encoding>>> = LazyLock::new(|| {
        let built_in = CORE.iter().flat_map(|core| core.events());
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

/// The names of all known events, in order.
pub fn names() -> Vec<String> {
    table().keys().cloned().collect()
}
