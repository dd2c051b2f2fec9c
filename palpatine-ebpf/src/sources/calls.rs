//! The program that runs at the entry of each function that `--calls` names.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::{map, uprobe};
use aya_ebpf::maps::Array;
use aya_ebpf::programs::ProbeContext;
use palpatine_common::config::MAX_PROBES;

use crate::maps::{CONTROL, entry};
use crate::verifier::{fetch_add, load};
use crate::{helpers, threads};

/// For each CPU, the hits of each probe.
#[map]
static CALLS: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// Counts a hit of the probe whose index is the cookie. A uprobe's program can be preempted, so
/// this one keeps away from the buffers and only adds atomically.
#[uprobe]
fn on_call(context: ProbeContext) -> u32 {
    let task = helpers::current_task();
    let cpu = helpers::current_cpu();
    let probe = helpers::attach_cookie(&context);
    if threads::get(task).is_some_and(|thread| thread.before_exec == 0)
        && entry(&CONTROL, 0).is_some_and(|control| load(&control.enabled) != 0)
        && let Some(hits) = entry(&CALLS, cpu * MAX_PROBES as u32 + probe as u32)
    {
        fetch_add(hits, 1);
    }
    0
}
