//! Calls that make file descriptors, or wait for them.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Takes ownership of the descriptor that a system call has just returned, or gives its error.
///
/// # Safety
/// `result` must be -1, or an open descriptor that nothing else owns.
pub(super) unsafe fn own_descriptor(result: libc::c_long) -> io::Result<OwnedFd> {
    let descriptor = Errno::result(result)? as RawFd;
    // SAFETY: the caller promises that the descriptor is open and has no owner.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}

/// A handle of the process with this id in our PID namespace. Needs Linux 5.3.
pub fn pidfd_open(pid: u32) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointers, and returns a new descriptor.
    unsafe { own_descriptor(libc::syscall(libc::SYS_pidfd_open, pid, 0)) }
}

/// Lets tokio wait until `source` is readable. The result holds a duplicate of the descriptor, so
/// it may outlive `source`.
pub fn watch(source: &impl AsRawFd) -> io::Result<AsyncFd<OwnedFd>> {
    let original = source.as_raw_fd();
    // SAFETY: the call takes no pointers, and returns a new descriptor.
    let copy = unsafe { own_descriptor(libc::fcntl(original, libc::F_DUPFD_CLOEXEC, 0).into()) }?;
    // SAFETY: the result owns the descriptor, which therefore stays open while it is registered.
    Ok(unsafe { AsyncFd::register_with_interest(copy, Interest::READABLE) }?)
}

/// Makes `epoll` wake its own waiter whenever `source` has news.
pub fn add_to_epoll(epoll: &Epoll, source: &impl AsRawFd) -> io::Result<()> {
    // SAFETY: `source` keeps the descriptor open for the length of this call.
    let descriptor = unsafe { BorrowedFd::borrow_raw(source.as_raw_fd()) };
    Ok(epoll.add(descriptor, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0))?)
}
