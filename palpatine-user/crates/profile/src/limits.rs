//! The causes that a collector's [`Accounts`](crate::Accounts) give when one of its fixed limits was
//! reached. Recordings store these words, so they never change.

/// Causes in [`Accounts::lost`](crate::Accounts::lost), which count samples.
pub mod lost {
    /// A CPU's buffer of counts was full.
    pub const COUNTS: &str = "count map full";
    /// A CPU's buffer of call chains was full.
    pub const CHAINS: &str = "stack map full";
    /// The sample's thread couldn't be followed.
    pub const THREADS: &str = "thread map full";
    /// One of perf's rings was full.
    pub const RING: &str = "ring buffer full";
}

/// Causes in [`Accounts::missed`](crate::Accounts::missed), which name what they count.
pub mod missed {
    /// The target had more threads than could be followed.
    pub const THREADS: &str = "threads (thread map full)";
    /// A CPU's buffer of counter readings was full.
    pub const READINGS: &str = "counter readings (counter map full)";
    /// So many threads ended at once that their last counts went to their main thread.
    pub const ENDINGS: &str = "own readings of ending threads (counter map nearly full)";
    /// A ring for forks, exits and mappings was full.
    pub const RECORDS: &str = "records of processes and mappings";
    /// The collector couldn't open a binary.
    pub const FILES: &str = "mapped files, for want of descriptors (raise `ulimit -n`)";
    /// The kernel stopped a sampler that took too much time.
    pub const THROTTLED: &str = "spells in which the kernel throttled sampling (lower -F)";
    /// Without BPF, the target ran on CPUs that had no ring for its samples.
    pub const UNCOVERED: &str = "milliseconds of CPU time (no ring on that CPU)";
    /// The kernel's unwinder had no room for a process, or for its mappings.
    pub const SPACES: &str = "processes in the kernel's unwinder (mapping table full)";
    /// A file had more unwind information than a table can hold.
    pub const UNWIND_ROWS: &str = "ends of unwind tables (too many rows)";
    /// A stack had more frames in the kernel than are taken.
    pub const KERNEL_FRAMES: &str = "outer kernel frames of stacks (too deep)";
    /// A region began inside too many others, or its thread had no room for regions.
    pub const REGIONS: &str = "visits of regions (nested too deep)";
    /// A CPU's buffer had no room for a change of resident memory.
    pub const MEMORY_CHANGES: &str = "changes of resident memory (counter map full)";
    /// There were more distinct files, or causes of waits, than get a name.
    pub const SUBJECTS: &str = "names of files or of causes of waits (too many)";
    /// The ring that carries the names of an interpreter's functions was full.
    pub const RUNTIME_NAMES: &str = "names of interpreted frames (ring full)";
}

/// Those of [`Meta::endings`](crate::Meta::endings) that a limit causes.
pub mod ending {
    /// The stack had more frames than are walked.
    pub const TOO_DEEP: &str = "deeper than 1024 frames";
    /// The stack was longer than the copy that perf takes.
    pub const COPY_TOO_SHORT: &str = "deeper than the 64 KB copy";
    /// A file's unwind table didn't fit under the cap.
    pub const NO_ROOM: &str = "table memory full";
    /// The kernel's unwinder lacked a table, and had used up its copies.
    pub const LOADING: &str = "tables still loading";
    /// Threads began to wait faster than their stacks are walked.
    pub const UNWALKED: &str = "wait whose stack was not taken";
}
