//! What aya lacks.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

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

/// Runs `program` at each overflow of `event`, until the returned link is closed.
///
/// The program can read `cookie` to tell which event overflowed. `PERF_EVENT_IOC_SET_BPF` can't set
/// one, hence the link. Needs Linux 5.15.
pub fn attach(program: BorrowedFd, event: &impl AsRawFd, cookie: u64) -> io::Result<OwnedFd> {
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
    unsafe {
        own_descriptor(libc::syscall(libc::SYS_bpf, BPF_LINK_CREATE, &raw const request, size))
    }
}
