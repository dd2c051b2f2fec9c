//! What palpatine's kernel programs and its collector must agree on: the layout of every BPF map,
//! and the unwinder that both of them run.

#![cfg_attr(not(test), no_std)]

pub mod config;
pub mod maps;
pub mod python;
pub mod regions;
pub mod runtime;
pub mod unwind;

/// Folds `word` into `hash`. Each step is a bijection of `hash`, so two sequences of one length
/// that differ in a single word never collide.
#[inline(always)]
pub const fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 29)
}

/// Whether `address` is in the kernel's half of the address space.
#[inline(always)]
pub const fn in_kernel(address: u64) -> bool {
    (address as i64) < 0
}

/// Whether a process could have code at `address`.
#[inline(always)]
pub const fn in_user(address: u64) -> bool {
    address >> 56 == 0
}
