//! Keys and values of the BPF maps.
//!
//! Every type here is plain integers without padding, so both sides can read it from shared memory.

mod buffers;
mod spaces;
mod threads;

pub use buffers::{Attributes, Buffer, Buffers, Control, Count, Cpu, Delta, Tallies};
pub use spaces::{Mapping, Space, TABLE_BLOCK};
pub use threads::{HookStack, Paging, Thread, Wait};
