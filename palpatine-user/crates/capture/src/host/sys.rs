//! The system calls and the shared memory that no crate wraps. All of the collector's `unsafe`
//! is here.

#![allow(unsafe_code, reason = "this module fences it")]

use std::io::{self, Read, Write};
use std::marker::PhantomData;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::NonNull;

use bytemuck::Pod;
use nix::sys::mman::{self, MapFlags, ProtFlags};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use palpatine_common::config::Config;
use palpatine_common::maps::{Space, Thread};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::host::ceilings::multiply_adds;
use palpatine_objects::privileges::Invoker;

/// A plain value on its way through aya, which has a `Pod` trait of its own.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

// SAFETY: `bytemuck::Pod`, which both derive, promises all that `aya::Pod` does.
unsafe impl aya::Pod for Plain<Config> {}
// SAFETY: as above.
unsafe impl aya::Pod for Plain<Space> {}
// SAFETY: as above.
unsafe impl aya::Pod for Plain<Thread> {}

/// The entries of a BPF array, mapped into this process.
pub struct Shared<T> {
    start: NonNull<libc::c_void>,
    length: usize,
    entries: PhantomData<T>,
}

impl<T: Pod> Shared<T> {
    /// The kernel refuses a `length` beyond the map's.
    pub fn map(map: BorrowedFd, length: usize) -> io::Result<Self> {
        let bytes =
            NonZeroUsize::new(length * size_of::<T>()).ok_or(io::ErrorKind::InvalidInput)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
        let start = unsafe { mman::mmap(None, bytes, access, MapFlags::MAP_SHARED, map, 0) }?;
        Ok(Self { start, length, entries: PhantomData })
    }

    fn pointer(&self, range: &Range<usize>) -> *mut T {
        assert!(range.start <= range.end && range.end <= self.length);
        self.start.as_ptr().cast::<T>().wrapping_add(range.start)
    }

    /// A field, `offset` bytes into an entry that the kernel may be writing to.
    fn field<F: Pod>(&self, index: usize, offset: usize) -> *mut F {
        assert!(
            offset + size_of::<F>() <= size_of::<T>() && offset.is_multiple_of(align_of::<F>())
        );
        self.pointer(&(index..index + 1)).wrapping_byte_add(offset).cast()
    }

    pub fn read<F: Pod>(&self, index: usize, offset: usize) -> F {
        // SAFETY: the field is in bounds and aligned, and any bits are a valid `F`.
        unsafe { self.field::<F>(index, offset).read_volatile() }
    }

    pub fn write<F: Pod>(&mut self, index: usize, offset: usize, value: F) {
        // SAFETY: the field is in bounds and aligned.
        unsafe { self.field::<F>(index, offset).write_volatile(value) }
    }

    /// Entries that the kernel doesn't write to at present.
    pub fn idle(&self, range: Range<usize>) -> &[T] {
        // SAFETY: the range is in bounds, and any bits are a valid `T`.
        unsafe { std::slice::from_raw_parts(self.pointer(&range), range.len()) }
    }

    /// Entries that the kernel doesn't use at present.
    pub fn idle_mut(&mut self, range: Range<usize>) -> &mut [T] {
        // SAFETY: as for `idle`; `&mut self` rules out other references.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(&range), range.len()) }
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        // SAFETY: this is our own mapping, and no reference into it outlives `self`.
        let _ = unsafe { mman::munmap(self.start, self.length * size_of::<T>()) };
    }
}

fn new_descriptor(result: libc::c_long) -> io::Result<OwnedFd> {
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the callers pass the result of a call that returns a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(result as i32) })
}

/// Runs `program` at each overflow of `event`, with a cookie that tells it which event that is.
/// `PERF_EVENT_IOC_SET_BPF` can't set one. Needs Linux 5.15.
pub fn attach(program: BorrowedFd, event: &impl AsRawFd, cookie: u64) -> io::Result<OwnedFd> {
    const BPF_LINK_CREATE: libc::c_int = 28;
    const BPF_PERF_EVENT: u32 = 41;
    #[repr(C)]
    struct LinkCreate {
        program: i32,
        target: i32,
        attach_type: u32,
        flags: u32,
        cookie: u64,
    }
    let (program, target) = (program.as_raw_fd(), event.as_raw_fd());
    let request = LinkCreate { program, target, attach_type: BPF_PERF_EVENT, flags: 0, cookie };
    // SAFETY: `request` is the start of `union bpf_attr`; the kernel takes the rest as zeros.
    new_descriptor(unsafe {
        libc::syscall(libc::SYS_bpf, BPF_LINK_CREATE, &raw const request, size_of_val(&request))
    })
}

/// Sends `event`'s records to the ring of `owner`, which must be on the same CPU and clock.
pub fn share_ring(event: &impl AsRawFd, owner: &impl AsRawFd) -> io::Result<()> {
    const PERF_EVENT_IOC_SET_OUTPUT: libc::Ioctl = 0x2405;
    // SAFETY: this request takes a descriptor by value and touches none of our memory.
    match unsafe { libc::ioctl(event.as_raw_fd(), PERF_EVENT_IOC_SET_OUTPUT, owner.as_raw_fd()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Changes an event's period, or its frequency if it has one. It doesn't reach inherited events.
pub fn set_rate(event: &impl AsRawFd, rate: u64) -> io::Result<()> {
    const PERF_EVENT_IOC_PERIOD: libc::Ioctl = 0x4008_2404;
    // SAFETY: this request reads one `u64`.
    match unsafe { libc::ioctl(event.as_raw_fd(), PERF_EVENT_IOC_PERIOD, &raw const rate) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub fn pidfd_open(pid: u32) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointers.
    new_descriptor(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) })
}

/// A file in memory. glibc has a function for it only from 2.27.
pub fn memfd() -> io::Result<OwnedFd> {
    // SAFETY: the name is a C string that outlives the call.
    new_descriptor(unsafe {
        libc::syscall(libc::SYS_memfd_create, c"palpatine".as_ptr(), libc::MFD_CLOEXEC)
    })
}

/// Lets tokio wait until `source` is readable.
pub fn watch(source: &impl AsRawFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the call takes no pointers.
    let copy = new_descriptor(
        unsafe { libc::fcntl(source.as_raw_fd(), libc::F_DUPFD_CLOEXEC, 0) }.into(),
    )?;
    // SAFETY: the result owns the descriptor, which therefore stays open while it is registered.
    Ok(unsafe { AsyncFd::register_with_interest(copy, Interest::READABLE) }?)
}

/// This process's vDSO, given its range in `/proc/self/maps`.
pub fn vdso(range: Range<u64>) -> Option<&'static [u8]> {
    // SAFETY: the call takes no pointers.
    let start = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) };
    // SAFETY: the kernel maps the whole range readable, for the life of the process.
    (start == range.start && start != 0).then(|| unsafe {
        std::slice::from_raw_parts(start as *const u8, (range.end - start) as usize)
    })
}

/// Gives the command the signal mask and the descriptor limits that palpatine was started with.
pub fn restore_in_child(command: &mut Command, mask: SigSet, descriptors: (u64, u64)) {
    let restore = move || {
        setrlimit(Resource::RLIMIT_NOFILE, descriptors.0, descriptors.1)?;
        Ok(mask.thread_set_mask()?)
    };
    // SAFETY: both calls are async-signal-safe and allocate nothing.
    unsafe { command.pre_exec(restore) };
}

/// Makes the command run as another user.
pub fn run_as(command: &mut Command, invoker: &Invoker) {
    let (user, group, groups) = (invoker.user, invoker.group, invoker.groups());
    let change = move || {
        Ok(nix::unistd::setgroups(&groups)
            .and_then(|()| nix::unistd::setgid(group))
            .and_then(|()| nix::unistd::setuid(user))?)
    };
    // SAFETY: in the child's one thread, these are plain system calls that allocate nothing.
    unsafe { command.pre_exec(change) };
}

/// Gives up the capabilities of a binary that has had `setcap`. It must come before any thread.
pub fn drop_capabilities() -> io::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    let (header, none) = ([VERSION_3, 0], [0u32; 6]);
    // SAFETY: the call reads a header of two words, and two sets of three.
    match unsafe { libc::syscall(libc::SYS_capset, header.as_ptr(), none.as_ptr()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Makes the lost pages of a mapped file read as zeros. blazesym maps the files that it reads, so
/// anyone could otherwise end the collector by truncating one.
pub fn survive_truncation() {
    extern "C" fn mend(_: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
        // SAFETY: the kernel passes a valid `info`. The page belongs to a file that is mapped for
        // reading, so what is put there breaks nothing that the file's writer couldn't.
        unsafe {
            let size = libc::getauxval(libc::AT_PAGESZ) as usize;
            let page = (*info).si_addr().map_addr(|address| address & !(size - 1));
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
            if (*info).si_code != libc::BUS_ADRERR
                || libc::mmap(page, size, libc::PROT_READ, flags, -1, 0) == libc::MAP_FAILED
            {
                default_action(Signal::SIGBUS);
                libc::raise(libc::SIGBUS);
            }
        }
    }
    let action = signal::SigAction::new(
        SigHandler::SigAction(mend),
        signal::SaFlags::SA_SIGINFO,
        SigSet::empty(),
    );
    // SAFETY: the handler makes only plain system calls. The call fails only for other signals.
    let _ = unsafe { signal::sigaction(Signal::SIGBUS, &action) };
}

/// Makes the child send its pid, and wait for a byte. It goes on to `exec` unless that is 0.
pub fn hold_before_exec(command: &mut Command, mut channel: UnixStream) {
    let wait = move || {
        let mut answer = [0];
        channel
            .write_all(&std::process::id().to_ne_bytes())
            .and_then(|()| channel.read_exact(&mut answer))?;
        if answer == [0] { Err(io::Error::from_raw_os_error(libc::ECANCELED)) } else { Ok(()) }
    };
    // SAFETY: these calls are async-signal-safe and allocate nothing.
    unsafe { command.pre_exec(wait) };
}

/// Undoes an inherited "ignore" of a signal.
pub fn default_action(signal: Signal) {
    // SAFETY: the default action runs none of our code. It fails only for SIGKILL and SIGSTOP.
    let _ = unsafe { signal::signal(signal, SigHandler::SigDfl) };
}

/// Whether a signal is ignored, as SIGHUP is under `nohup`.
pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Hands freed memory back to the kernel. glibc keeps it otherwise, after large passing needs.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointers and is thread-safe.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// [`multiply_adds`] with the widest vectors that this CPU has.
pub fn widest_multiply_adds() -> f64 {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f")]
        fn avx512() -> f64 {
            multiply_adds::<96>(true)
        }
        #[target_feature(enable = "avx2,fma")]
        fn avx2() -> f64 {
            multiply_adds::<48>(true)
        }
        if is_x86_feature_detected!("avx512f") {
            // SAFETY: the CPU has that feature.
            return unsafe { avx512() };
        }
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            // SAFETY: the CPU has those features.
            return unsafe { avx2() };
        }
    }
    multiply_adds::<24>(cfg!(target_arch = "aarch64"))
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    #[test]
    fn a_truncated_mapping_reads_as_zeros() {
        let file =
            crate::process::files::in_memory(|file| std::io::Write::write_all(file, &[7; 1 << 17]))
                .unwrap();
        let mapped = super::Shared::<u8>::map(file.as_fd(), 1 << 17).unwrap();
        super::survive_truncation();
        file.set_len(1).unwrap();
        assert_eq!([mapped.read::<u8>(0, 0), mapped.read(100_000, 0)], [7, 0]);
    }
}
