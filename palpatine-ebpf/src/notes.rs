//! Tells the collector what an id stands for, once.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, RingBuf};

use crate::maps::entry;

const REMEMBERED: u32 = 1 << 14;
/// With this many bytes waiting, the collector is woken.
const URGENT: u64 = 128 << 10;

#[map]
static NOTES: RingBuf = RingBuf::with_byte_size(4096, 0);
/// All CPUs write to it. A race or a collision only sends a note again.
#[map]
static SENT: Array<u64> = Array::with_max_entries(REMEMBERED, 0);

/// The place to note `id` in once it is sent, or `None` if it has been.
#[inline(always)]
pub fn unsent(id: u64) -> Option<&'static mut u64> {
    entry(&SENT, id as u32 % REMEMBERED).filter(|known| **known != id)
}

/// Returns false if there is no room.
#[inline(always)]
pub fn send(bytes: &[u8]) -> bool {
    let is_urgent = NOTES.query(BPF_RB_AVAIL_DATA.into()) > URGENT;
    NOTES
        .output::<[u8]>(
            bytes,
            if is_urgent { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }.into(),
        )
        .is_ok()
}
