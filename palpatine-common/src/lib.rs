//! What palpatine's kernel programs and its collector must agree on: the layout of every BPF map,
//! the kinds of frames and notes, and the unwinder that both of them run.

#![cfg_attr(not(test), no_std)]

pub mod calls;
pub mod chain;
pub mod config;
pub mod cpu_time;
pub mod maps;
pub mod notes;
pub mod regions;
pub mod runtimes;
pub mod snapshot;
pub mod subjects;
pub mod unwind;

/// Folds `word` into `hash`. Each step is a bijection of `hash`, so two sequences of one length
/// that differ in a single word never collide.
#[inline(always)]
pub const fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 29)
}

/// Folds `bytes` into `seed`. Recordings and databases store ids that come from it, and compare
/// them across hosts and versions, so its results must never change.
pub fn hash_bytes(seed: u64, bytes: &[u8]) -> u64 {
    bytes.iter().fold(seed, |hash, byte| mix(hash, u64::from(*byte)))
}

/// The lowest `bits` bits of `word`.
#[inline(always)]
pub const fn low_bits(word: u64, bits: u32) -> u64 {
    word & ((1 << bits) - 1)
}

/// Whether `address` is in the kernel's half of the address space.
#[inline(always)]
pub const fn in_kernel(address: u64) -> bool {
    (address as i64) < 0
}

/// Whether a process could have code at `address`. With five levels of page tables, user
/// addresses have 56 bits.
#[inline(always)]
pub const fn in_user(address: u64) -> bool {
    address >> 56 == 0
}

#[cfg(test)]
mod tests {
    #[test]
    fn stored_ids_stay_the_same() {
        assert_eq!(super::hash_bytes(1, b"libc.so.6"), 0x67da_5663_093f_5bd6);
    }
}
