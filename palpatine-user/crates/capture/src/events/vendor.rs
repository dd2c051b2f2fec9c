//! The event names of this machine's CPU: built in, or from a vendor's file.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex, MutexGuard};

use anyhow::{Result, bail};
use palpatine_profile::pmu::vendor_file::Entry;
use palpatine_profile::pmu::{Core, Preset};

use crate::events::spec::{self, EventSpec};
use crate::host::facts;

static CORE: LazyLock<Option<Core>> = LazyLock::new(|| Core::of(&facts::labels()));
static EVENTS: LazyLock<Mutex<BTreeMap<String, [u64; 2]>>> = LazyLock::new(|| {
    Mutex::new(
        CORE.iter()
            .flat_map(|core| core.events())
            .map(|(name, config)| (name.into(), [config, 0]))
            .collect(),
    )
});

fn known() -> MutexGuard<'static, BTreeMap<String, [u64; 2]>> {
    EVENTS.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

pub fn add_vendor_events(entries: Vec<Entry>) {
    known().extend(entries);
}

pub fn find(name: &str) -> Option<[u64; 2]> {
    known().get(name).copied()
}

pub fn preset(preset: Preset, name: &str) -> Result<String> {
    match preset.events(*CORE) {
        _ if !facts::has_pmu() => bail!(
            "`{name}` needs a hardware PMU, and this machine has none, like most virtual machines; `palpatine record` gives advice without one"
        ),
        Some(list) => Ok(list),
        None => bail!(
            "palpatine has no `{name}` events for this CPU; name them with -e and --event-file, and define metrics with --metric"
        ),
    }
}

/// Each event that this user can count here, with its kind.
pub fn usable_events() -> Vec<(String, &'static str)> {
    let kind = |name: &String| {
        if EventSpec::parse(name).is_ok_and(|event| event.is_software()) {
            "software"
        } else {
            "hardware"
        }
    };
    let generic = spec::generic_events()
        .map(|(name, ..)| (kind(&name), name))
        .map(|(kind, name)| (name, kind));
    let vendors: Vec<_> = known().keys().map(|name| (name.clone(), "this CPU's")).collect();
    let all = generic
        .chain(spec::sysfs_events().into_iter().map(|name| (name, "kernel PMU")))
        .chain(vendors);
    all.filter(|(name, _)| EventSpec::parse(name).is_ok_and(|event| facts::can_count(&event)))
        .collect()
}
