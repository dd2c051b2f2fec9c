//! Palpatine's kernel programs. They need Linux 5.17 (`bpf_loop`) and BTF.
//!
//! Nearly every line here touches kernel or map memory through raw pointers. The verifier checks
//! each such access before the program may run; the `SAFETY` comments give what it doesn't check.

#![no_std]
#![no_main]
#![feature(core_intrinsics, asm_experimental_arch)]
#![allow(internal_features, reason = "BPF has no stable atomic read-modify-write")]

#[cfg_attr(bpf_target_arch = "aarch64", path = "arm64.rs")]
#[cfg_attr(not(bpf_target_arch = "aarch64"), path = "x86_64.rs")]
mod arch;
mod calls;
mod counters;
mod hooks;
mod maps;
mod notes;
mod python;
mod regions;
mod sample;
mod sheets;
mod task;
mod threads;
mod verifier;
mod waits;
mod walk;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can reach this.
    loop {}
}
