//! The maps and the load-time settings that several programs share.
//!
//! The collector sets the size of each map that is declared with one entry, here and elsewhere.

use aya_ebpf::bindings::{BPF_F_INNER_MAP, BPF_F_MMAPABLE, BPF_F_NO_PREALLOC};
use aya_ebpf::btf_maps::{self, HashOfMaps};
use aya_ebpf::macros::{btf_map, map};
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

/// An array of any length, which the collector writes tables into in place.
pub type TableArena =
    btf_maps::Array<[u32; TABLE_BLOCK], 1, { (BPF_F_MMAPABLE | BPF_F_INNER_MAP) as usize }>;

/// The flags of a hash map that takes memory only for the entries that it has. The loader clears
/// them for a kernel before 6.1, whose samplers can use only preallocated maps.
///
/// A deleted entry's memory stays valid for as long as a program that has found it is running.
pub const GROWING: u32 = BPF_F_NO_PREALLOC;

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
/// The arenas that hold unwind tables, by [`Mapping::arena`]. The collector adds them as it needs them.
#[btf_map]
pub static TABLES: HashOfMaps<u32, TableArena, 1> = HashOfMaps::new();
/// The published processes, by pid.
#[map]
pub static SPACES: HashMap<u32, Space> = HashMap::with_max_entries(1, GROWING);
/// The target's threads, by the address of their `task_struct`: unlike a tid, that survives `exec`
/// and is not reused while the task can still run.
#[map]
pub static THREADS: HashMap<u64, Thread> = HashMap::with_max_entries(1, GROWING);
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
