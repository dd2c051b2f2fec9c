//! Loops in machine code, so that what they make the hardware do is known to the instruction.
//! Each takes the number of its turns.

#[cfg_attr(target_arch = "aarch64", path = "arm64.rs")]
#[cfg_attr(not(target_arch = "aarch64"), path = "x86_64.rs")]
mod arch;

pub use arch::{add_integers, additions, divide, jump_far, mispredict, read_strided};

/// The instructions of each turn of [`add_integers`].
pub const INSTRUCTIONS_PER_TURN: u64 = 50;
/// The instructions of each turn of an [`Addition`].
pub const ADDITIONS_PER_TURN: u64 = 8;

/// A loop of floating-point additions of one width and precision.
pub struct Addition {
    /// Such as `256-bit double`.
    pub name: &'static str,
    /// The operations of each instruction.
    pub lanes: u64,
    /// `None` if this CPU lacks those instructions.
    pub run: Option<fn(std::num::NonZeroU64)>,
}
