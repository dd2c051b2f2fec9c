//! Reads the running process's memory during a walk.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use palpatine_common::runtimes::{OBJECT_BYTES, Reader};

use crate::verifier::{opaque, slot, user_word};

const PAGE: u64 = 4096;
/// Bytes of stack read at once. A read costs about as much as copying this much more.
const WINDOW: u64 = 1024;
/// How many objects a walk remembers at once, as a power of two.
const MEMO_BITS: u32 = 3;

/// Copies of parts of the process's memory.
#[repr(C)]
pub struct Memory {
    /// The address of `window`, a part of the user stack that lets several frames share one read.
    window_start: u64,
    /// In words.
    window_length: u64,
    window: [u64; WINDOW as usize / 8],
    /// The object that was last fetched.
    object: [u64; OBJECT_BYTES / 8],
    /// The addresses that [`Reader::remember`] was given, each at a place that its hash gives.
    memo_addresses: [u64; 1 << MEMO_BITS],
    memo_values: [u64; 1 << MEMO_BITS],
}

#[inline(always)]
fn memo_place(address: u64) -> u64 {
    address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - MEMO_BITS)
}

impl Memory {
    /// Forgets the stack and the objects of the last walk.
    #[inline(always)]
    pub fn reset(&mut self) {
        self.window_length = 0;
        self.memo_values = [0; 1 << MEMO_BITS];
    }

    /// Sets the object's first words to 0, for a fetch that may not fill them.
    #[inline(always)]
    pub fn clear<const WORDS: usize>(&mut self) {
        self.object[..WORDS].fill(0);
    }

    /// The word at a stack address, unless that can't be read.
    #[inline(always)]
    pub fn read_stack(&mut self, address: u64) -> Option<u64> {
        // The rotation sends an unaligned offset out of range.
        let mut index = address.wrapping_sub(self.window_start).rotate_right(3);
        if index >= self.window_length {
            if !self.refill(address) {
                return None;
            }
            index = 0;
        }
        Some(*slot(&mut self.window, index))
    }

    /// Moves the window to `address`. A read that runs into an unmapped page fails whole, so
    /// the window stops at the end of the page.
    #[inline(never)]
    fn refill(&mut self, address: u64) -> bool {
        self.refill_inline(address)
    }

    #[inline(always)]
    fn refill_inline(&mut self, address: u64) -> bool {
        let wanted = (PAGE - address % PAGE).clamp(8, WINDOW);
        let bytes = (opaque(wanted - 1) & (WINDOW - 1)) + 1;
        let into = self.window.as_mut_ptr().cast();
        // SAFETY: `bytes` is at most the size of `window`; a bad address gives an error.
        let failed = unsafe { bpf_probe_read_user(into, bytes as u32, address as *const _) } != 0;
        self.window_start = address;
        self.window_length = if failed { 0 } else { bytes / 8 };
        !failed
    }
}

impl Reader for Memory {
    #[inline(always)]
    fn word(&mut self, address: u64) -> u64 {
        user_word(address)
    }

    /// It calls no further function, since each level of calls takes 32 bytes of the BPF stack.
    #[inline(never)]
    fn stack(&mut self, address: u64) -> u64 {
        let mut index = address.wrapping_sub(self.window_start).rotate_right(3);
        if index >= self.window_length {
            // A read that fails leaves zeros.
            self.refill_inline(address);
            index = 0;
        }
        *slot(&mut self.window, index)
    }

    #[inline(always)]
    fn fetch(&mut self, address: u64, bytes: u16) -> bool {
        let bytes = opaque(bytes.into()) as usize % OBJECT_BYTES;
        let into = self.object.as_mut_ptr().cast();
        // SAFETY: `bytes` is less than the size of `object`; a bad address gives an error.
        unsafe { bpf_probe_read_user(into, bytes as u32, address as *const _) == 0 }
    }

    #[inline(always)]
    fn field(&mut self, offset: u16) -> u64 {
        *slot(&mut self.object, u64::from(offset / 8)) >> (offset % 8 * 8)
    }

    #[inline(always)]
    fn recall(&mut self, address: u64) -> u64 {
        let place = memo_place(address);
        let is_there = *slot(&mut self.memo_addresses, place) == address;
        if is_there { *slot(&mut self.memo_values, place) } else { 0 }
    }

    #[inline(always)]
    fn remember(&mut self, address: u64, value: u64) {
        *slot(&mut self.memo_addresses, memo_place(address)) = address;
        *slot(&mut self.memo_values, memo_place(address)) = value;
    }
}
