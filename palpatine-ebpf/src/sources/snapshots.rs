//! Sends the registers of some samples to the collector, which measures loops with them.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::helpers::generated::bpf_probe_read_user;
use aya_ebpf::macros::map;
use aya_ebpf::maps::RingBuf;
use palpatine_common::maps::Thread;
use palpatine_common::snapshot::{STACK_BYTES, Snapshot};

use crate::task::CurrentTask;
use crate::{arch, helpers};

#[map]
static SNAPSHOTS: RingBuf = RingBuf::with_byte_size(4096, 0);

/// Takes a snapshot of the current thread, which a sample has interrupted in user mode.
///
/// A full ring loses it, and only the measurements of loops get fewer for that.
#[inline(never)]
pub fn take(thread: &Thread, time: u64, weight: u64) {
    let Some(mut entry) = SNAPSHOTS.reserve::<Snapshot>(0) else { return };
    // SAFETY: the entry is ours until it is submitted, and any bits are valid for its integers.
    let snapshot = unsafe { &mut *entry.as_mut_ptr() };
    snapshot.time = time;
    snapshot.weight = weight;
    snapshot.pid = thread.pid;
    snapshot.tid = thread.tid;
    snapshot.cpu = helpers::current_cpu();
    let is_64_bit = arch::fill_snapshot(snapshot, CurrentTask::get());

    let into = snapshot.stack.as_mut_ptr().cast();
    // SAFETY: the size is that of `stack`; a bad address gives an error.
    let failed =
        unsafe { bpf_probe_read_user(into, STACK_BYTES as u32, snapshot.stack_start as *const _) };
    snapshot.stack_length = if failed == 0 { STACK_BYTES as u32 } else { 0 };
    if is_64_bit {
        entry.submit(BPF_RB_NO_WAKEUP.into());
    } else {
        entry.discard(BPF_RB_NO_WAKEUP.into());
    }
}
