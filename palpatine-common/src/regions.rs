//! What a region's probes are told, and what they report.

use bytemuck::{Pod, Zeroable};

use crate::notes::NoteHeader;

/// A probe at the beginning or the end of a region, as its cookie.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Edge(pub u64);

impl Edge {
    const BEGINS: u64 = 1;
    const FUNCTION: u64 = 2;
    const IN_MEMORY: u64 = 4;
    /// A USDT probe that ends the innermost named region.
    pub const END: Self = Self(0);
    /// A return instruction of a function that is a region.
    pub const RETURN: Self = Self(Self::FUNCTION);

    /// The entry of a function. Functions are numbered from 1.
    pub const fn entry(function: u32) -> Self {
        Self(Self::BEGINS | Self::FUNCTION | (function as u64) << 32)
    }

    /// A USDT probe. The name's address is in the register at this offset of `pt_regs`, or with a
    /// `displacement` in the memory that the register points to.
    pub const fn begin(register: u16, displacement: Option<i32>) -> Self {
        let memory = match displacement {
            Some(bytes) => Self::IN_MEMORY | (bytes as u32 as u64) << 32,
            None => 0,
        };
        Self(Self::BEGINS | (register as u64) << 16 | memory)
    }

    /// Whether a region begins here, rather than ends.
    pub const fn begins(self) -> bool {
        self.0 & Self::BEGINS != 0
    }

    /// Whether the region is a function, rather than one that USDT probes mark.
    pub const fn is_function(self) -> bool {
        self.0 & Self::FUNCTION != 0
    }

    /// Whether the name's address is in memory, rather than in the register itself.
    pub const fn is_in_memory(self) -> bool {
        self.0 & Self::IN_MEMORY != 0
    }

    /// The register's offset in `pt_regs`.
    pub const fn register(self) -> u32 {
        (self.0 >> 16) as u16 as u32
    }

    /// The function's number, or the displacement.
    pub const fn operand(self) -> i32 {
        (self.0 >> 32) as i32
    }
}

/// What a region's id stands for.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RegionNote {
    pub header: NoteHeader,
    /// The region around it, or 0.
    pub outer: u32,
    /// The number of the function that is the region, or 0 if a USDT probe named it.
    pub function: u32,
    /// The bytes of the name that a USDT probe gave, up to a zero.
    pub name: [u64; 8],
}
