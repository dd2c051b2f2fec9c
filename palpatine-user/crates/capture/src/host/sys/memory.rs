//! Memory that Rust doesn't own: mapped BPF arrays, the vDSO, and the allocator's free lists.

use std::io;
use std::marker::PhantomData;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;

use bytemuck::Pod;
use nix::sys::mman::{self, MapFlags, ProtFlags};

/// The entries of a BPF array, mapped into this process, so that using them takes no system call.
///
/// Kernel programs use the same memory meanwhile. [`read`](Self::read) and [`write`](Self::write)
/// are for single fields that they may touch at any time, and [`idle`](Self::idle) and
/// [`idle_mut`](Self::idle_mut) for entries that they are known to leave alone.
pub struct Shared<T> {
    start: NonNull<libc::c_void>,
    /// The number of entries.
    length: usize,
    entries: PhantomData<T>,
}

impl<T: Pod> Shared<T> {
    /// Maps the first `length` entries. The kernel refuses more than the map has.
    pub fn map(map: BorrowedFd, length: usize) -> io::Result<Self> {
        let bytes =
            NonZeroUsize::new(length * size_of::<T>()).ok_or(io::ErrorKind::InvalidInput)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
        let start = unsafe { mman::mmap(None, bytes, access, MapFlags::MAP_SHARED, map, 0) }?;
        Ok(Self { start, length, entries: PhantomData })
    }

    /// Reads the field that is `offset` bytes into the entry at `index`.
    pub fn read<F: Pod>(&self, index: usize, offset: usize) -> F {
        // SAFETY: `field` checks bounds and alignment, and any bits are a valid `F`.
        unsafe { self.field::<F>(index, offset).read_volatile() }
    }

    /// Writes the field that is `offset` bytes into the entry at `index`.
    pub fn write<F: Pod>(&mut self, index: usize, offset: usize, value: F) {
        // SAFETY: `field` checks bounds and alignment, and the mapping is writable.
        unsafe { self.field::<F>(index, offset).write_volatile(value) }
    }

    /// Entries that the kernel doesn't write to at present.
    pub fn idle(&self, range: Range<usize>) -> &[T] {
        // SAFETY: `first_of` checks the bounds, and any bits are a valid `T`.
        unsafe { std::slice::from_raw_parts(self.first_of(&range), range.len()) }
    }

    /// Entries that the kernel neither reads nor writes at present.
    pub fn idle_mut(&mut self, range: Range<usize>) -> &mut [T] {
        // SAFETY: `first_of` checks the bounds, any bits are a valid `T`, and `&mut self` rules out
        // other references.
        unsafe { std::slice::from_raw_parts_mut(self.first_of(&range), range.len()) }
    }

    /// Panics unless the whole range is inside the mapping.
    fn first_of(&self, range: &Range<usize>) -> *mut T {
        assert!(range.start <= range.end && range.end <= self.length);
        self.start.as_ptr().cast::<T>().wrapping_add(range.start)
    }

    /// Panics unless the field is aligned, and inside an entry of the mapping.
    fn field<F: Pod>(&self, index: usize, offset: usize) -> *mut F {
        assert!(offset + size_of::<F>() <= size_of::<T>());
        assert!(offset.is_multiple_of(align_of::<F>()));
        self.first_of(&(index..index + 1)).wrapping_byte_add(offset).cast()
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        // SAFETY: this is our own mapping, and no reference into it outlives `self`.
        unsafe { mman::munmap(self.start, self.length * size_of::<T>()) }.ok();
    }
}

/// The bytes of this process's vDSO, given its range in `/proc/self/maps`. `None` if the vDSO
/// doesn't start there.
pub fn vdso(range: Range<u64>) -> Option<&'static [u8]> {
    // SAFETY: the call takes no pointers.
    let start = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) };
    if start == 0 || start != range.start {
        return None;
    }
    // SAFETY: the kernel maps the whole range readable, for the life of the process.
    Some(unsafe { std::slice::from_raw_parts(start as *const u8, (range.end - start) as usize) })
}

/// Hands freed memory back to the kernel. glibc would keep it after a short peak, such as the
/// building of a large unwind table.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointers and is thread-safe.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Makes large blocks of memory go back to the kernel when they are freed. glibc would stop that at
/// the first one, and each thread would then hold on to its own peak. Small ones stay for a while,
/// since faulting them in again costs more.
pub fn return_large_blocks() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the calls take no pointers and are thread-safe.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
    }
}
