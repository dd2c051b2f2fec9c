//! What a region's probes are told, and what they report.

use bytemuck::{Pod, Zeroable};

/// A probe at the beginning or the end of a region, as its cookie.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Edge(pub u64);

impl Edge {
    const BEGINS: u64 = 1;
    const FUNCTION: u64 = 2;
    const IN_MEMORY: u64 = 4;
    pub const END: Self = Self(0);
    pub const RETURN: Self = Self(Self::FUNCTION);

    /// The entry of a function. They are numbered from 1.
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

    pub const fn begins(self) -> bool {
        self.0 & Self::BEGINS != 0
    }

    pub const fn is_function(self) -> bool {
        self.0 & Self::FUNCTION != 0
    }

    pub const fn is_in_memory(self) -> bool {
        self.0 & Self::IN_MEMORY != 0
    }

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
    pub id: u32,
    /// The region around it, or 0.
    pub outer: u32,
    /// If 0, `name` holds its bytes, up to a zero.
    pub function: u32,
    pub reserved: u32,
    pub name: [u64; 8],
}
