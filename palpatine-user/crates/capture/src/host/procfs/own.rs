//! What this process has, and what it takes.

use std::fs;
use std::path::Path;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use super::files::{OWN_FOLDER, parsed_status};

/// The resources that this process takes.
pub struct Usage {
    /// The CPU time of all its threads so far.
    pub cpu_ns: u64,
    /// Its resident set.
    pub resident_bytes: u64,
    /// Its open file descriptors.
    pub descriptors: usize,
}

/// What this process takes at the moment. A figure that can't be read is 0.
pub fn own_usage() -> Usage {
    let folder = Path::new(OWN_FOLDER);
    let resident_kib = parsed_status(folder).and_then(|status| status.vmrss);
    Usage {
        cpu_ns: own_cpu_time(),
        resident_bytes: resident_kib.unwrap_or(0) * 1024,
        descriptors: fs::read_dir(folder.join("fd")).map_or(0, Iterator::count),
    }
}

/// The CPU time of all of this process's threads so far, in nanoseconds.
pub fn own_cpu_time() -> u64 {
    let time = clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID);
    time.map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

/// This process's effective capabilities, one bit each.
pub fn own_capabilities() -> u64 {
    parsed_status(Path::new(OWN_FOLDER)).map_or(0, |status| status.capeff)
}
