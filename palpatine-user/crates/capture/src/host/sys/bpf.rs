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
    const BPF_MAP_TYPE_PERF_EVENT_ARRAY: u32 = 4;
    replace_array(placeholder, BPF_MAP_TYPE_PERF_EVENT_ARRAY, entries, 0)
}

/// The start of `union bpf_attr` for the commands on one entry of a map.
#[repr(C)]
struct MapEntry {
    map: i32,
    padding: u32,
    key: *const u32,
    value: *const u32,
}

/// Puts a new constant in the place of the map behind `placeholder`, which holds one of 4 bytes.
/// Programs that are loaded afterwards use the new one, and the verifier knows its value.
pub fn replace_constant(placeholder: BorrowedFd, value: u32) -> io::Result<()> {
    const BPF_MAP_TYPE_ARRAY: u32 = 2;
    const BPF_F_RDONLY_PROG: u32 = 1 << 7;
    const BPF_MAP_UPDATE_ELEM: libc::c_int = 2;
    const BPF_MAP_FREEZE: libc::c_int = 22;
    let array = replace_array(placeholder, BPF_MAP_TYPE_ARRAY, 1, BPF_F_RDONLY_PROG)?;
    let map = array.as_raw_fd();
    let entry = MapEntry { map, padding: 0, key: &0, value: &value };
    // SAFETY: the kernel reads each request, and the key and the value, which have the map's sizes.
    // It takes the rest of `bpf_attr` as zeros.
    unsafe {
        Errno::result(libc::syscall(
            libc::SYS_bpf,
            BPF_MAP_UPDATE_ELEM,
            &raw const entry,
            size_of_val(&entry),
        ))?;
        Errno::result(libc::syscall(
            libc::SYS_bpf,
            BPF_MAP_FREEZE,
            &raw const map,
            size_of_val(&map),
        ))?;
    }
    Ok(())
}

/// Makes an array with values of 4 bytes, and gives it the number of `placeholder` too.
fn replace_array(
    placeholder: BorrowedFd,
    kind: u32,
    entries: u32,
    flags: u32,
) -> io::Result<OwnedFd> {
    const BPF_MAP_CREATE: libc::c_int = 0;
    const KEY_SIZE: u32 = 4;
    const VALUE_SIZE: u32 = 4;
    let request = [kind, KEY_SIZE, VALUE_SIZE, entries, flags];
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
