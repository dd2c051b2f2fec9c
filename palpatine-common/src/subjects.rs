//! The notes that explain [`Attributes::subject`](crate::maps::Attributes::subject): the file of a
//! transfer, or the cause of a wait.

use bytemuck::{Pod, Zeroable};

use crate::maps::HookStack;
use crate::notes::NoteHeader;

/// The bytes of a path that are kept. A longer one loses its outer folders.
pub const LONGEST_PATH: usize = 1024;
/// The bytes of the longest name in a path, with its zero byte.
pub const LONGEST_NAME: usize = 256;

/// Values of [`FileNote::kind`].
pub mod file_kind {
    /// It is in a file system that is mounted.
    pub const NAMED: u32 = 0;
    /// Its one name is its protocol.
    pub const SOCKET: u32 = 1;
    /// It has no path: a pipe, an `eventfd` or the like.
    pub const UNMOUNTED: u32 = 2;
    /// The call has no descriptor, or that has been closed.
    pub const UNKNOWN: u32 = 3;
    /// Like [`NAMED`], but the path has lost its outer folders.
    pub const CUT_SHORT: u32 = 4;
}

/// A file, and what was done with it. Only the first `length` bytes of `names` are sent.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FileNote {
    pub head: FileHead,
    /// The names of the path from the innermost out, each ended by a zero byte.
    pub names: [u8; LONGEST_PATH + LONGEST_NAME],
}

/// The part of a [`FileNote`] that has a fixed length.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FileHead {
    pub header: NoteHeader,
    /// One of [`file_kind`].
    pub kind: u32,
    /// `READ`, `WRITE`, `SYNC` or `MAP` of [`calls`](crate::calls).
    pub call: u32,
    pub length: u64,
}

/// Values of [`WaitNote::kind`]: what a thread waits for.
pub mod wait_kind {
    /// It isn't blocked.
    pub const NONE: u32 = 0;
    pub const OTHER: u32 = 1;
    /// A futex whose value is unlike a lock's. The stack may know better.
    pub const CONDITION: u32 = 2;
    pub const PIPE: u32 = 3;
    pub const NETWORK: u32 = 4;
    /// Any of several descriptors. What ends the wait tells more.
    pub const POLL: u32 = 5;
    pub const FILE: u32 = 6;
    pub const PAGE_FAULT: u32 = 7;
    pub const TIMER: u32 = 8;
    /// The end of a process or a thread.
    pub const CHILD: u32 = 9;
    /// A futex whose value is like a lock's.
    pub const LOCK: u32 = 10;
}

/// Values of [`WaitNote::waker`]: what ended a wait.
pub mod waker {
    /// The wait is still open, or its end wasn't seen.
    pub const UNKNOWN: u32 = 0;
    /// A thread of the target, whose stack is in the note.
    pub const THREAD: u32 = 1;
    pub const TIMER: u32 = 2;
    /// A device's interrupt, or a kernel thread.
    pub const KERNEL: u32 = 3;
    pub const EXIT: u32 = 4;
    /// A process outside the target.
    pub const OUTSIDER: u32 = 5;
}

/// The cause of a wait.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct WaitNote {
    pub header: NoteHeader,
    /// One of [`wait_kind`].
    pub kind: u32,
    /// One of [`waker`].
    pub waker: u32,
    /// The address of the futex, or 0.
    pub futex: u64,
    pub waker_pid: u32,
    pub waker_tid: u32,
    pub waker_stack: HookStack,
}
