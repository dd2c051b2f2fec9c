//! The registers and the top of the stack at one sample, from which loops are measured.
//!
//! A snapshot may hold the program's secrets. It stays in the collector's memory, and only what is
//! derived from it is stored.

use bytemuck::{Pod, Zeroable};

/// Room for the general registers of any architecture.
pub const REGISTERS: usize = 32;
/// The bytes of stack in a snapshot. They hold spilled counters, and the nearest callers' frames.
pub const STACK_BYTES: usize = 1024;

/// A thread that a sample interrupted in its own code.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Snapshot {
    /// Nanoseconds of `CLOCK_MONOTONIC`.
    pub time: u64,
    /// The sample's period, in its event's unit.
    pub weight: u64,
    /// The next instruction to run.
    pub address: u64,
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    /// How many bytes of `stack` are filled.
    pub stack_length: u32,
    /// The address of the first byte of `stack`.
    pub stack_start: u64,
    /// By DWARF number.
    pub registers: [u64; REGISTERS],
    pub stack: [u8; STACK_BYTES],
}

impl Snapshot {
    /// The `N` bytes at a stack address, if the snapshot has them.
    pub fn stack_bytes<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let filled = self.stack.get(..self.stack_length as usize)?;
        let offset = usize::try_from(address.checked_sub(self.stack_start)?).ok()?;
        filled.get(offset..)?.first_chunk().copied()
    }
}
