//! The kinds of data that the kernel delivers.

pub mod bpf;
pub mod calls;
pub mod regions;
pub mod switches;
pub mod user;
pub mod waits;
