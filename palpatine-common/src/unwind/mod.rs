//! The unwinder. It is pure: every memory read is passed in, so the kernel runs it on a live
//! stack, and the collector and the tests on a copy.

mod step;
pub mod table;

pub(crate) use step::{ARM64, stripped};
pub use step::{Cursor, Kind, Rule, register};

/// User frames kept of one stack.
pub const MAX_FRAMES: u32 = 1024;

/// Why a walk stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
pub enum Ending {
    /// It reached the thread's first frame, or the task has no user stack.
    Complete,
    /// There were more than [`MAX_FRAMES`].
    TooDeep,
    /// The stack memory could not be read.
    Unreadable,
    /// A return address lies in no executable mapping.
    UnknownCode,
    /// The process's mappings or a file's table had not been loaded yet.
    Loading,
    /// Code without a table did not keep the frame pointer chain.
    NoFramePointer,
    /// The table has a rule that the unwinder can't follow, or the process is a 32-bit one.
    Unsupported,
    /// The walk used the table of a library that another had just replaced.
    Replaced,
    /// A table did not fit under the memory cap.
    NoRoom,
    /// The stack goes on past the end of its copy.
    CopyTooShort,
    /// The stack of a wait was not taken: there were too many, or it had begun before.
    Unwalked,
    /// The caller is on another stack, which couldn't be found or isn't in the copy.
    StackSwitch,
}

impl Ending {
    /// Every ending, in the order of their numbers.
    pub const ALL: [Self; 12] = [
        Self::Complete,
        Self::TooDeep,
        Self::Unreadable,
        Self::UnknownCode,
        Self::Loading,
        Self::NoFramePointer,
        Self::Unsupported,
        Self::Replaced,
        Self::NoRoom,
        Self::CopyTooShort,
        Self::Unwalked,
        Self::StackSwitch,
    ];

    /// Whether a walk of a copy ends so because the copy lacks what the live memory has.
    pub fn is_end_of_copy(self) -> bool {
        matches!(self, Self::CopyTooShort | Self::StackSwitch)
    }
}
