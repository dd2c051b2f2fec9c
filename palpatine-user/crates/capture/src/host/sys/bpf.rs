//! What aya lacks.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use perf_event::Counter;

use super::descriptors::own_descriptor;

/// Lets a [`bytemuck::Pod`] value pass through aya, which has a `Pod` trait of its own.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

// SAFETY: `aya::Pod` asks for a type without padding for which any bits are valid. `bytemuck::Pod`
// promises both of `T`, and `Plain<T>` has the layout of `T`.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

/// The start of `union bpf_attr` for `BPF_LINK_CREATE` on a perf event.
#[repr(C)]
struct LinkCreate {
    program: i32,
    target: i32,
    attach_type: u32,
    flags: u32,
    cookie: u64,
}

/// Runs `program` at each overflow of `event`, until the event or the returned link is closed.
///
/// The program can read `cookie` to tell which event overflowed. Only a link can set one, which
/// needs Linux 5.15. The cookie 0 does without, and so spares a descriptor on each CPU.
pub fn attach(
    program: BorrowedFd,
    event: &mut Counter,
    cookie: u64,
) -> io::Result<Option<OwnedFd>> {
    if cookie == 0 {
        return event.set_bpf(program.as_raw_fd()).map(|()| None);
    }
    const BPF_LINK_CREATE: libc::c_int = 28;
    const BPF_PERF_EVENT: u32 = 41;
    let request = LinkCreate {
        program: program.as_raw_fd(),
        target: event.as_raw_fd(),
        attach_type: BPF_PERF_EVENT,
        flags: 0,
        cookie,
    };
    let size = size_of_val(&request);
    // SAFETY: the kernel reads `size` bytes of `request`, and takes the rest of `bpf_attr` as
    // zeros. The call returns a new descriptor.
    let link = unsafe {
        own_descriptor(libc::syscall(libc::SYS_bpf, BPF_LINK_CREATE, &raw const request, size))
    };
    link.map(Some)
}

/// Puts a new array with room for `entries` perf events in the place of the map behind
/// `placeholder`, and returns it. Programs that are loaded afterwards use the new one.
///
/// aya gives such an array at most one entry for each CPU.
pub fn replace_event_array(placeholder: BorrowedFd, entries: u32) -> io::Result<OwnedFd> {
    const BPF_MAP_CREATE: libc::c_int = 0;
    const BPF_MAP_TYPE_PERF_EVENT_ARRAY: u32 = 4;
    const KEY_SIZE: u32 = 4;
    const VALUE_SIZE: u32 = 4;
    let request = [BPF_MAP_TYPE_PERF_EVENT_ARRAY, KEY_SIZE, VALUE_SIZE, entries];
    let size = size_of_val(&request);
    // SAFETY: the kernel reads `size` bytes of `request`, and takes the rest of `bpf_attr` as
    // zeros. The call returns a new descriptor.
    let array = unsafe {
        own_descriptor(libc::syscall(libc::SYS_bpf, BPF_MAP_CREATE, &raw const request, size))
    }?;
    // SAFETY: the placeholder's number stays open, and stays a map of the same type.
    Errno::result(unsafe {
        libc::dup3(array.as_raw_fd(), placeholder.as_raw_fd(), libc::O_CLOEXEC)
    })?;
    Ok(array)
}
