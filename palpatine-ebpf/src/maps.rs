//! The maps and the load-time settings that several programs share.
//!
//! The collector sets the size of each map that is declared with one entry, here and elsewhere.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, PerCpuArray, RingBuf};
use palpatine_common::config::Config;
use palpatine_common::maps::{Control, Count, Cpu, Delta, Mapping, Space, TABLE_BLOCK, Thread};

/// The loader overwrites this before the verifier sees it.
#[unsafe(no_mangle)]
// SAFETY: `Config` is plain integers.
pub static CONFIG: Config = unsafe { core::mem::zeroed() };

/// Reads one field of [`CONFIG`], in a way that the compiler can't fold to 0.
macro_rules! config {
    ($($field:ident).+) => {
        $crate::verifier::load(&$crate::maps::CONFIG.$($field).+)
    };
}
pub(crate) use config;

/// What the collector changes while the programs run.
#[map]
pub static CONTROL: Array<Control> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// By CPU number. Each entry says which slices of `COUNTS`, `CHAINS` and `DELTAS` are that CPU's.
#[map]
pub static CPUS: Array<Cpu> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static COUNTS: Array<Count> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static CHAINS: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static DELTAS: Array<Delta> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// The mappings of all published processes. Each [`Space`] has a slice.
#[map]
pub static MAPPINGS: Array<Mapping> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// The unwind tables of all files, which the collector writes in place.
#[map]
pub static TABLES: Array<[u32; TABLE_BLOCK]> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// The published processes, by pid.
#[map]
pub static SPACES: HashMap<u32, Space> = HashMap::with_max_entries(1, 0);
/// The target's threads, by the address of their `task_struct`: unlike a tid, that survives `exec`
/// and is not reused while the task can still run.
#[map]
pub static THREADS: HashMap<u64, Thread> = HashMap::with_max_entries(1, 0);
/// The pids that the target grows from.
#[map]
pub static ROOTS: HashMap<u32, u32> = HashMap::with_max_entries(1, 0);
/// Wakes the collector when a buffer is half full.
#[map]
pub static DOORBELL: RingBuf = RingBuf::with_byte_size(4096, 0);

/// An entry that the caller may change.
#[inline(always)]
pub fn entry<T>(array: &Array<T>, index: u32) -> Option<&'static mut T> {
    // SAFETY: array entries live as long as the program. Each has one writer at a time: its CPU
    // while the entry is on the active side, and the collector otherwise.
    array.get_ptr_mut(index).map(|entry| unsafe { &mut *entry })
}

/// This CPU's copy of a one-entry map.
#[inline(always)]
pub fn local<T>(array: &PerCpuArray<T>) -> Option<&'static mut T> {
    // SAFETY: programs don't migrate. Samples don't nest, and they leave the hooks' fields alone
    // when they interrupt one (see `BufferGuard::is_nested`).
    array.get_ptr_mut(0).map(|entry| unsafe { &mut *entry })
}
