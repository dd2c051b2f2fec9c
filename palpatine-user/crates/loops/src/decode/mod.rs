//! Turns bytes into [`Instruction`]s. All that comes after is independent of the architecture.

mod arm64;
mod x86_64;

use crate::instruction::{Instruction, Register};

/// An instruction set, with its calling convention on Linux.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    X86_64,
    Arm64,
}

impl Architecture {
    /// By its name in Rust, which recordings use too. It need not be this machine's.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "x86_64" => Some(Self::X86_64),
            "aarch64" => Some(Self::Arm64),
            _ => None,
        }
    }

    /// Decodes all of `bytes`, which start at `address`.
    pub fn decode(self, address: u64, bytes: &[u8]) -> Vec<Instruction> {
        match self {
            Self::X86_64 => x86_64::decode(address, bytes),
            Self::Arm64 => arm64::decode(address, bytes),
        }
    }

    /// The text of each instruction that [`Self::decode`] gives, as objdump would write it.
    pub fn disassemble(self, address: u64, bytes: &[u8]) -> Vec<String> {
        match self {
            Self::X86_64 => x86_64::disassemble(address, bytes),
            Self::Arm64 => arm64::disassemble(address, bytes),
        }
    }

    pub fn stack_pointer(self) -> Register {
        match self {
            Self::X86_64 => x86_64::STACK_POINTER,
            Self::Arm64 => arm64::STACK_POINTER,
        }
    }

    /// The register that holds a function's return address at its entry. Without one, the call has
    /// pushed that address.
    pub(crate) fn link_register(self) -> Option<Register> {
        match self {
            Self::X86_64 => None,
            Self::Arm64 => Some(arm64::LINK),
        }
    }

    /// The general registers that a call leaves as they were, besides the stack pointer.
    pub(crate) fn callee_saved(self) -> &'static [u8] {
        match self {
            Self::X86_64 => &[3, 6, 12, 13, 14, 15],
            Self::Arm64 => &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29],
        }
    }

    /// The general registers that a call may change, and the flags.
    fn clobbered_by_call(self) -> impl Iterator<Item = Register> {
        let is_kept = move |register: &Register| {
            *register == self.stack_pointer() || self.callee_saved().contains(&register.0)
        };
        (0..self.general_registers())
            .map(Register)
            .filter(move |r| !is_kept(r))
            .chain([Register::FLAGS])
    }

    pub(crate) fn general_registers(self) -> u8 {
        match self {
            Self::X86_64 => 16,
            Self::Arm64 => 32,
        }
    }
}

fn starts_with_any(text: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix))
}
