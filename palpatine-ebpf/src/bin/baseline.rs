//! The plainest sampler that aggregates in the kernel, which the benchmark compares ours with: it
//! takes the stack from `bpf_get_stack`, hashes it and counts it.

#![no_std]
#![no_main]

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_F_USER_STACK;
use aya_ebpf::helpers::generated::{bpf_get_current_cgroup_id, bpf_get_stack};
use aya_ebpf::macros::{map, perf_event};
use aya_ebpf::maps::{HashMap, PerCpuArray};
use aya_ebpf::programs::PerfEventContext;
use palpatine_common::mix;

const FRAMES: usize = 127;

#[unsafe(no_mangle)]
static CGROUP: u64 = 0;
#[map]
static STACK: PerCpuArray<[u64; FRAMES]> = PerCpuArray::with_max_entries(1, 0);
#[map]
static COUNTS: HashMap<u64, u64> = HashMap::with_max_entries(1 << 14, 0);

#[perf_event]
fn on_sample(context: PerfEventContext) -> u32 {
    // SAFETY: the helper has no preconditions, and the loader has set the global.
    if unsafe { bpf_get_current_cgroup_id() != core::ptr::read_volatile(&raw const CGROUP) } {
        return 0;
    }
    let Some(stack) = STACK.get_ptr_mut(0) else { return 0 };
    let flags = BPF_F_USER_STACK.into();
    // SAFETY: the buffer has that size.
    let bytes = unsafe { bpf_get_stack(context.as_ptr(), stack.cast(), 8 * FRAMES as u32, flags) };
    // SAFETY: the buffer is this CPU's own, and samples don't nest.
    let stack = unsafe { &*stack };
    let hash =
        stack.iter().take(bytes.max(0) as usize / 8).fold(1, |hash, address| mix(hash, *address));
    match COUNTS.get_ptr_mut(hash) {
        // SAFETY: the entry is preallocated, and the workload has one thread.
        Some(count) => unsafe { *count += 1 },
        None => drop(COUNTS.insert(hash, 1, 0)),
    }
    0
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
