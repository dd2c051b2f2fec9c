//! Safe wrappers of the system calls and the shared memory that no crate offers safely. All of the
//! collector's `unsafe` is in this folder.

#![allow(unsafe_code, reason = "this module fences it")]

mod bpf;
mod child;
mod descriptors;
pub mod kernels;
mod memory;
#[cfg(target_arch = "x86_64")]
mod neighbour;
mod perf;
mod process;
mod vectors;

pub use bpf::{Plain, attach, replace_constant, replace_event_array};
pub use child::{DescriptorLimit, hold_before_exec, peak_of_ended, restore_in_child, run_as};
pub use descriptors::{add_to_epoll, pidfd_open, watch};
pub use memory::{Shared, return_large_blocks, trim_heap, vdso};
#[cfg(target_arch = "x86_64")]
pub use neighbour::{beside_small_loop, small_loop, start_of_small_loop};
pub use perf::{allow_overflows, set_rate, share_ring};
pub use process::{drop_capabilities, is_ignored, reset_action, survive_truncation};
pub use vectors::{evict, read_all, usual_vector_bytes, widest_multiply_adds};
