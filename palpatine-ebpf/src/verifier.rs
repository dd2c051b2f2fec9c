//! Operations written so that LLVM emits what the verifier accepts.

use core::ffi::c_void;
use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::helpers::bpf_probe_read_kernel;
use aya_ebpf::helpers::generated::{bpf_loop, bpf_probe_read_user};

/// Reads memory that the loader, the collector or a callback writes, so LLVM must not reuse an
/// earlier value.
#[inline(always)]
pub fn load<T: Copy>(place: &T) -> T {
    // SAFETY: a reference is valid to read.
    unsafe { core::ptr::read_volatile(place) }
}

/// Writes memory that an interrupting program reads, so LLVM must neither move nor drop the write.
#[inline(always)]
pub fn store<T: Copy>(place: &mut T, value: T) {
    // SAFETY: a reference is valid to write to.
    unsafe { core::ptr::write_volatile(place, value) }
}

/// Hides what LLVM knows of a value, so that it keeps the bounds check or mask that follows.
#[inline(always)]
pub fn opaque(value: u64) -> u64 {
    #[cfg(target_arch = "bpf")]
    {
        let mut value = value;
        // SAFETY: moves a register to itself. An empty template would not load.
        unsafe { core::arch::asm!("{0} = {0}", inout(reg) value, options(nomem, nostack)) };
        value
    }
    #[cfg(not(target_arch = "bpf"))]
    value
}

/// Whether either of two map lookups found something. LLVM would `or` the two pointers, which
/// Linux 6.1 refuses.
#[inline(always)]
pub fn is_either_found<T>(first: &Option<&mut T>, second: &Option<&mut T>) -> bool {
    opaque(first.is_some().into()) != 0 || second.is_some()
}

/// A kernel pointer as a plain number, on which the verifier allows any arithmetic.
#[inline(always)]
pub fn untyped(pointer: u64) -> u64 {
    // SAFETY: reads a local variable.
    unsafe { bpf_probe_read_kernel(&raw const pointer) }.unwrap_or(0)
}

/// A word of the running process's memory, or 0 if it can't be read.
///
/// A read that fails costs a page fault, which takes as long as a whole walk. So a field of a null
/// pointer, such as those of an interpreter that is linked in and never started, is read with a size of 0.
#[inline(always)]
pub fn user_word(address: u64) -> u64 {
    /// No program has memory below this address.
    const LOWEST: u64 = 1 << 15;
    let mut word = 0u64;
    // A branch, here or on the helper's result, would double the verifier's paths.
    let is_low = opaque((address.wrapping_sub(LOWEST) as i64 >> 63) as u64);
    let size = !is_low as u32 & 8;
    // SAFETY: it writes at most `word`, and writes zeros for a bad address.
    unsafe { bpf_probe_read_user((&raw mut word).cast(), size, address as *const _) };
    word
}

/// The entry at `index` modulo `N`, a power of two. The mask proves the bound to the verifier.
#[inline(always)]
pub fn slot<T, const N: usize>(array: &mut [T; N], index: u64) -> &mut T {
    const { assert!(N.is_power_of_two()) };
    &mut array[opaque(index) as usize & (N - 1)]
}

/// Adds atomically, with a full barrier, and returns the old value.
#[inline(always)]
pub fn fetch_add(place: &mut u64, amount: u64) -> u64 {
    // SAFETY: a reference is valid and aligned.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::SeqCst }>(place, amount) }
}

/// What the body of [`repeat`] returns to be called again.
pub const CONTINUE: u64 = 0;
/// What the body of [`repeat`] returns to end the loop.
pub const STOP: u64 = 1;

/// Calls `body` up to `times` times, until it returns [`STOP`].
///
/// `context` must hold only pointers and values that `body` doesn't change. With changing state on
/// the BPF stack, Linux 6.12 verifies each round anew and gives up.
#[inline(always)]
pub fn repeat<C>(times: u32, context: &mut C, body: extern "C" fn(u64, &mut C) -> u64) {
    // SAFETY: the kernel passes `context` back to `body`, whose type says that it expects it.
    unsafe { bpf_loop(times, body as *mut c_void, (&raw mut *context).cast(), 0) };
}
