//! What `/proc` says of a profiler's process. A process that is gone has nothing, so this gives
//! zeros.

use std::collections::BTreeSet;
use std::fs;

/// The number on a line of the form `NAME: NUMBER [UNIT]`, or 0 if there is no such line.
pub fn field(text: &str, name: &str) -> f64 {
    let number = |line: &str| {
        let value = line.strip_prefix(name)?.strip_prefix(':')?;
        value.split_whitespace().next()?.parse().ok()
    };
    text.lines().find_map(number).unwrap_or(0.0)
}

/// A size from a process's `status`, such as `VmRSS`, in bytes.
pub fn status_bytes(pid: u32, name: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    1024.0 * field(&status, name)
}

/// What a process's BPF maps and programs cost. The times stay 0 unless the kernel keeps
/// statistics.
#[derive(Default)]
pub struct BpfUsage {
    /// The memory that the process's resident size leaves out.
    pub bytes: f64,
    /// Nanoseconds in its perf event programs.
    pub sampler_ns: f64,
    /// Nanoseconds in all its other programs.
    pub hook_ns: f64,
}

impl BpfUsage {
    pub fn of(pid: u32) -> Self {
        const BPF_PROG_TYPE_PERF_EVENT: f64 = 7.0;
        let mut usage = Self::default();
        let mut seen = BTreeSet::new();
        for descriptor in
            fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter().flatten().flatten()
        {
            let info = fs::read_to_string(descriptor.path()).unwrap_or_default();
            // Only maps and programs have `memlock`, and one of them may have several descriptors.
            let id = ["map_id", "prog_id"].map(|name| field(&info, name) as u64);
            if !info.contains("memlock") || !seen.insert(id) {
                continue;
            }
            usage.bytes += field(&info, "memlock");
            if field(&info, "prog_type") == BPF_PROG_TYPE_PERF_EVENT {
                usage.sampler_ns += field(&info, "run_time_ns");
            } else {
                usage.hook_ns += field(&info, "run_time_ns");
            }
        }
        let smaps = fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap_or_default();
        for (at, _) in smaps.match_indices("anon_inode:bpf-map") {
            let (before, fields) = smaps.split_at(at);
            // A ring is mapped twice over, read-only, and its descriptor has counted it already. A mapped
            // array has no descriptor. Only its touched pages are resident, but the kernel holds all.
            let is_ring = before.lines().next_back().is_some_and(|line| line.contains(" r--s "));
            let held = if is_ring { 0.0 } else { field(fields, "Size") };
            usage.bytes += 1024.0 * (held - field(fields, "Rss"));
        }
        usage
    }
}
