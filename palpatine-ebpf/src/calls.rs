//! The program that runs at the entry of each function that `--calls` names.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::{
    bpf_get_attach_cookie, bpf_get_current_task, bpf_get_smp_processor_id,
};
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use palpatine_common::config::MAX_PROBES;

use crate::maps::{CALLS, CONTROL, entry};
use crate::threads;
use crate::verifier::{fetch_add, load};

/// It can be preempted, so it keeps away from the sheets and only adds atomically.
#[uprobe]
fn on_call(context: ProbeContext) -> u32 {
    // SAFETY: these helpers have no preconditions.
    let (task, cpu, probe) = unsafe {
        (
            bpf_get_current_task(),
            bpf_get_smp_processor_id(),
            bpf_get_attach_cookie(context.as_ptr()),
        )
    };
    if threads::get(task).is_some_and(|thread| thread.waiting == 0)
        && entry(&CONTROL, 0).is_some_and(|control| load(&control.enabled) != 0)
        && let Some(hits) = entry(&CALLS, cpu * MAX_PROBES as u32 + probe as u32)
    {
        fetch_add(hits, 1);
    }
    0
}
