//! Tells the collector what an id stands for, once.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, RingBuf};

use crate::maps::entry;

/// How many ids `SENT` can hold.
const REMEMBERED: u32 = 1 << 14;
/// With this many bytes waiting, the collector is woken.
const URGENT: u64 = 128 << 10;

/// The notes on their way to the collector.
#[map]
static NOTES: RingBuf = RingBuf::with_byte_size(4096, 0);
/// A direct-mapped cache of the ids that were sent. All CPUs write to it. A race or a collision only sends a note again.
#[map]
static SENT: Array<u64> = Array::with_max_entries(REMEMBERED, 0);

/// `None` if the note for `id` was sent. Otherwise the caller sends it, and then stores `id` here.
#[inline(always)]
pub fn unsent(id: u64) -> Option<&'static mut u64> {
    entry(&SENT, id as u32 % REMEMBERED).filter(|known| **known != id)
}

/// Sends a note, which starts with its header. Returns false if there is no room.
#[inline(always)]
pub fn send(bytes: &[u8]) -> bool {
    send_with_urgency(bytes, false)
}

/// The same, and with `is_urgent` the collector is woken for it.
#[inline(always)]
pub fn send_with_urgency(bytes: &[u8], is_urgent: bool) -> bool {
    let is_filling = NOTES.query(BPF_RB_AVAIL_DATA.into()) > URGENT;
    let wakeup = if is_urgent | is_filling { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    NOTES.output::<[u8]>(bytes, wakeup.into()).is_ok()
}
