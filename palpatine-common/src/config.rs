//! Settings that are fixed when the kernel programs load. They live in a frozen map, so the
//! verifier treats them as constants and removes the branches that they rule out.

use bytemuck::{Pod, Zeroable};

use crate::calls;

/// Most events that can be sampled at once.
pub const MAX_EVENTS: usize = 16;
/// Most perf counters that can be read at once, besides those kept in `task_struct`.
pub const MAX_COUNTERS: usize = 64;

/// Set in a sampler's cookie, beside its event's index, if perf takes the call chain of its samples.
/// The kernel demands that of precise events, and then hands out that chain, which starts with a mark.
pub const HAS_CALL_CHAIN: u64 = 1 << 32;

/// Most functions whose calls can be counted at once.
pub const MAX_PROBES: usize = 64;

/// The programs that walk stacks, each with its index in the array of successors for its type.
///
/// They start without the walkers of most runtimes. When a process turns out to need one, each is
/// loaded again with that walker, and the first version passes all its events on to this successor.
pub mod walking {
    pub const SAMPLES: u32 = 0;
    pub const FAULTS: u32 = 1;
    pub const WAITS: u32 = 2;
    pub const WAKERS: u32 = 3;
    pub const TRANSFERS: u32 = 4;
    pub const MAPPINGS: u32 = 5;
    pub const COUNT: u32 = 6;
}

/// Values of [`Config::target`].
pub mod target {
    /// The children of the process in `ROOTS`, each from its `exec` on, and their descendants.
    pub const COMMAND: u32 = 0;
    /// The processes in `ROOTS` and the descendants that they start.
    pub const PROCESSES: u32 = 1;
    /// The tasks in or below [`super::Config::cgroup`].
    pub const CGROUP: u32 = 2;
    /// Every task that has a pid in the collector's namespace.
    pub const ALL: u32 = 3;
}

/// The settings. A feature that is off here costs neither run time nor the verifier's time.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Config {
    /// Length of an interval in nanoseconds.
    pub interval: u64,
    /// Id of the target's version 2 cgroup.
    pub cgroup: u64,
    /// One of [`target`].
    pub target: u32,
    /// Inode number of the collector's PID namespace.
    pub pid_namespace: u32,
    /// How many entries each CPU has in `COUNTERS`.
    pub counters: u32,
    /// 0 on kernels that refuse `bpf_perf_event_read_value`, which alone gives enabled times.
    pub has_counter_times: u32,
    /// 0 to follow frame pointers only.
    pub uses_tables: u32,
    /// Not 0 if waits are recorded.
    pub records_waits: u32,
    /// The index of the event for the time that a thread is blocked.
    pub blocked_event: u32,
    /// The index of the event for the time that a thread is on the run queue.
    pub run_queue_event: u32,
    /// Not 0 if there are probes at the edges of regions.
    pub has_regions: u32,
    /// Not 0 if some samples get a snapshot of their registers.
    pub takes_snapshots: u32,
    /// Not 0 if the pages that become resident are sampled.
    pub records_memory: u32,
    /// The index of the event for those pages.
    pub growth_event: u32,
    /// Not 0 if a program reads the paths of open files, and so needs [`Self::files`].
    pub reads_paths: u32,
    /// The indexes of the events for the bytes that are read and written, and for the calls' time.
    pub read_event: u32,
    pub write_event: u32,
    pub io_time_event: u32,
    /// The bytes of a page.
    pub page_size: u32,
    /// Not 0 if a program that walks stacks hands over to its successor, once it has one.
    pub has_successors: u32,
    /// The nanoseconds between two wake-ups for notes that point into a process's memory.
    pub sighting_patience: u64,
    pub offsets: Offsets,
    pub files: FileOffsets,
    /// The kind of each system call.
    pub calls: [u8; calls::NUMBERS],
}

/// Byte offsets in kernel structures. aya-ebpf has no CO-RE, so the collector reads them from BTF,
/// where it also names the member that each one stands for.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Offsets {
    pub task_runtime: u32,
    pub task_updated: u32,
    pub task_minor_faults: u32,
    pub task_major_faults: u32,
    pub task_voluntary_switches: u32,
    pub task_involuntary_switches: u32,
    pub task_mm: u32,
    pub task_pid: u32,
    pub task_leader: u32,
    pub task_cgroups: u32,
    pub task_state: u32,
    pub task_on_cpu: u32,
    pub task_thread_pointer: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub namespace_inode: u32,
    pub cgroups_default: u32,
    pub cgroup_parent: u32,
    pub cgroup_node: u32,
    pub node_id: u32,
    /// These two are 0 in a kernel without I/O accounting.
    pub task_read: u32,
    pub task_written: u32,
    /// The counts of the pages of files, of anonymous and of shared memory. They are 0 if the kernel
    /// keeps them in a way that we don't know.
    pub mm_resident: [u32; 3],
    pub reserved: u32,
}

/// The offsets that lead from a descriptor to its path.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FileOffsets {
    pub task_files: u32,
    pub files_table: u32,
    pub table_length: u32,
    pub table_entries: u32,
    pub file_inode: u32,
    pub file_dentry: u32,
    pub file_mount: u32,
    pub inode_mode: u32,
    pub dentry_parent: u32,
    /// The hash and the length of its name, in one word.
    pub dentry_hash: u32,
    pub dentry_name: u32,
    /// Where the `vfsmount` that files point at is in its `mount`.
    pub mount_public: u32,
    pub mount_root: u32,
    pub mount_parent: u32,
    pub mount_point: u32,
    pub reserved: u32,
}
