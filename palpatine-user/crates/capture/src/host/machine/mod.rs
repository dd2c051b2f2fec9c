//! The core that loops are compared with: its design, its caches and its ceilings.

mod cache;
mod calibration;

use std::fs;
use std::path::Path;

use palpatine_profile::Machine;
use palpatine_profile::units::parse_size;

use crate::host::{facts, sys};

/// What is known without measuring anything. It has ceilings if an earlier run has left them.
pub fn describe() -> Machine {
    let mut machine = Machine {
        cpu_id: facts::labels().remove("cpu_id").unwrap_or_default(),
        vector_bytes: sys::usual_vector_bytes(),
        caches: data_caches(),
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

/// The sizes of the first CPU's data caches, from the first level on.
fn data_caches() -> Vec<u64> {
    let folder = Path::new("/sys/devices/system/cpu/cpu0/cache");
    let read = |index: u32, name: &str| {
        fs::read_to_string(folder.join(format!("index{index}/{name}"))).ok()
    };
    let kinds = (0..).map_while(|index| Some((index, read(index, "type")?)));
    let of_data = kinds.filter(|(_, kind)| kind.trim() != "Instruction");
    of_data.filter_map(|(index, _)| parse_size(read(index, "size")?.trim()).ok()).collect()
}
