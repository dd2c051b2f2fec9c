//! The kinds of system calls that the kernel programs tell apart.
//!
//! Their numbers differ between architectures, so the collector puts a kind for each number into
//! [`Config::calls`](crate::config::Config::calls). Arguments count from 0.

/// How many numbers have a kind.
pub const NUMBERS: usize = 512;

/// A call of no interest.
pub const OTHER: u8 = 0;
/// The thread is in no call, but in an interrupt or a fault.
pub const NONE: u8 = 1;

/// Reads from the descriptor in argument 0, and returns the bytes.
pub const READ: u8 = 2;
/// Writes to the descriptor in argument 0, and returns the bytes.
pub const WRITE: u8 = 3;
/// `recvmmsg`, which returns a number of messages.
pub const READ_MESSAGES: u8 = 4;
/// `sendmmsg`, which returns a number of messages.
pub const WRITE_MESSAGES: u8 = 5;
/// Copies from the descriptor in argument 0 to that in argument 2.
pub const COPY: u8 = 6;
/// Copies from the descriptor in argument 1 to that in argument 0.
pub const SEND_FILE: u8 = 7;
/// Waits until the file in argument 0 is on its device.
pub const SYNC: u8 = 8;
/// The same without a descriptor.
pub const SYNC_ALL: u8 = 9;
/// Hands transfers to the kernel in a batch, as io_uring does.
pub const SUBMIT: u8 = 10;

pub const MAP: u8 = 11;
pub const UNMAP: u8 = 12;
pub const REMAP: u8 = 13;
pub const ADVISE: u8 = 14;
pub const BREAK: u8 = 15;
/// `mlock`, which makes a range resident.
pub const LOCK_MEMORY: u8 = 16;

pub const FUTEX: u8 = 17;
pub const SLEEP: u8 = 18;
pub const AWAIT_CHILD: u8 = 19;
/// Waits for any of several descriptors.
pub const POLL: u8 = 20;
/// Makes or accepts a connection.
pub const CONNECT: u8 = 21;
/// Works on a file system without moving data, as `openat` does.
pub const METADATA: u8 = 22;

/// Whether a call reads, writes or syncs.
#[inline(always)]
pub const fn is_transfer(kind: u8) -> bool {
    kind.wrapping_sub(READ) <= SYNC_ALL - READ
}
