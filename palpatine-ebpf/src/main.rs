//! Palpatine's kernel programs. They need Linux 5.17 (`bpf_loop`) and BTF.
//!
//! The entry points are in `sources`, one file for each kind of data, and in `lifecycle`, which
//! follows the target's threads. `runtimes` has a walker for each language.
//!
//! Nearly every line here touches kernel or map memory through raw pointers. The verifier checks
//! each such access before the program may run; the `SAFETY` comments give what it doesn't check.

#![no_std]
#![no_main]
#![feature(core_intrinsics, asm_experimental_arch)]
#![allow(internal_features, reason = "BPF has no stable atomic read-modify-write")]

#[cfg_attr(bpf_target_arch = "aarch64", path = "arch/arm64.rs")]
#[cfg_attr(not(bpf_target_arch = "aarch64"), path = "arch/x86_64.rs")]
mod arch;
mod buffers;
mod counters;
mod files;
mod frames;
mod helpers;
mod hook_stacks;
mod lifecycle;
mod maps;
mod notes;
mod reader;
mod region_stack;
mod resident;
mod runtimes;
mod sources;
mod successors;
mod task;
mod threads;
mod verifier;
mod walk;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can reach this.
    loop {}
}
