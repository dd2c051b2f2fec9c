//! The core that loops are compared with: its design, its caches and its ceilings.

mod cache;
mod calibration;

use palpatine_profile::Machine;

use crate::host::{caches, facts, sys};

/// What is known without measuring anything. It has ceilings if an earlier run has left them.
pub fn describe() -> Machine {
    let mut machine = Machine {
        cpu_id: facts::labels().remove("cpu_id").unwrap_or_default(),
        vector_bytes: sys::usual_vector_bytes(),
        caches: caches::sizes(0),
        ceilings: None,
    };
    machine.ceilings = cache::load(&machine);
    machine
}

/// Measures one core's ceilings for a third of a second, and keeps them for later runs.
/// Nothing of the user's should be running meanwhile.
pub fn calibrate() -> Machine {
    let mut machine = describe();
    machine.ceilings = Some(calibration::measure());
    if let Err(error) = cache::save(&machine) {
        log::debug!("the core's ceilings will be measured again next time: {error:#}");
    }
    machine
}
