//! The CPUs' data caches, as sysfs describes them.

use std::collections::BTreeMap;
use std::fs;

use palpatine_profile::units::parse_size;

struct Cache {
    bytes: u64,
    /// The list of the CPUs that share it, which tells it from the others of its level.
    shared_by: String,
}

/// A CPU's data caches, from the first level on.
fn of_cpu(cpu: usize) -> impl Iterator<Item = Cache> {
    let read = move |index: u32, name: &str| {
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/cache/index{index}/{name}");
        Some(fs::read_to_string(path).ok()?.trim().to_owned())
    };
    let kinds = (0..).map_while(move |index| Some((index, read(index, "type")?)));
    kinds.filter(|(_, kind)| kind != "Instruction").filter_map(move |(index, _)| {
        let shared_by = read(index, "shared_cpu_list").unwrap_or_else(|| cpu.to_string());
        Some(Cache { bytes: parse_size(&read(index, "size")?).ok()?, shared_by })
    })
}

/// The bytes of a CPU's data caches, from the first level on.
pub fn sizes(cpu: usize) -> Vec<u64> {
    of_cpu(cpu).map(|cache| cache.bytes).collect()
}

/// The bytes of all caches that these CPUs have between them. Every level counts, since a last one
/// may hold only what the others have evicted.
pub fn total_bytes(cpus: &[usize]) -> u64 {
    let mut distinct = BTreeMap::new();
    for cpu in cpus {
        for (level, cache) in of_cpu(*cpu).enumerate() {
            distinct.insert((level, cache.shared_by), cache.bytes);
        }
    }
    distinct.values().sum()
}
