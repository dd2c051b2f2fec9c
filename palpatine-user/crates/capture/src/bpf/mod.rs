//! The kernel programs, and the maps that all sources with BPF share.

pub mod arenas;
pub mod btf;
pub mod buffers;
mod hazard;
mod object_file;
pub mod programs;
pub mod shared;
pub mod spaces;
mod successors;
mod system_calls;

use crate::host::permissions;

/// Why BPF can't even be tried, if it can't.
pub fn obstacle() -> Option<String> {
    if permissions::may_use_bpf() {
        hazard::kernel_hazard()
    } else {
        Some("no CAP_BPF and CAP_PERFMON".into())
    }
}

/// Why the programs didn't load, in one line: without the verifier's log.
pub fn brief(error: &anyhow::Error) -> String {
    let first_line = |text: String| text.lines().next().unwrap_or_default().to_owned();
    let mut parts = vec![first_line(error.to_string()), first_line(error.root_cause().to_string())];
    parts.dedup();
    parts.join(": ")
}
