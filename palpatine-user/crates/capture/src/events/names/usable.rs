//! Lists the events that work here.

use std::path::Path;

use super::{generic, vendor};
use crate::events::perf;
use crate::events::spec::EventSpec;
use crate::events::sysfs::{DEVICES, Pmu};

/// An event that this user can count on this machine.
pub struct UsableEvent {
    /// What to give to `-e`.
    pub name: String,
    /// Where the name comes from.
    pub origin: EventOrigin,
}

/// Where an event's name comes from.
#[derive(Clone, Copy)]
pub enum EventOrigin {
    /// One of Linux's software events.
    Software,
    /// One of Linux's generic hardware or cache events.
    Hardware,
    /// An alias of a PMU in sysfs.
    Sysfs,
    /// The CPU's built-in table, or a vendor's file.
    Vendor,
}

/// Each event that this user can count here. Every known name is tried, so this takes a while.
pub fn usable_events() -> Vec<UsableEvent> {
    let mut events = Vec::new();
    for event in generic::events() {
        let origin =
            if event.is_software() { EventOrigin::Software } else { EventOrigin::Hardware };
        events.push(UsableEvent { name: event.name, origin });
    }
    for name in sysfs_names() {
        events.push(UsableEvent { name, origin: EventOrigin::Sysfs });
    }
    for name in vendor::names() {
        events.push(UsableEvent { name, origin: EventOrigin::Vendor });
    }
    events.retain(|event| EventSpec::parse(&event.name).is_ok_and(|spec| perf::can_count(&spec)));
    events
}

/// The aliases of all PMUs, as `pmu/alias/`, in order.
fn sysfs_names() -> Vec<String> {
    let mut names = Vec::new();
    for pmu in Pmu::all(Path::new(DEVICES)) {
        names.extend(pmu.alias_names().map(|alias| format!("{}/{alias}/", pmu.name().display())));
    }
    names.sort();
    names
}
