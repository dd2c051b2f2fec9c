//! What was measured, where, and how completely.
//!
//! The types that derive [`Message`] are stored as they are, so their tags are part of the
//! recording format.

use std::collections::BTreeMap;

use prost::Message;

use crate::{Event, EventId, Kill, ProcessId, Unrecorded, find_event};

/// The values of labels, by name.
pub type Labels = BTreeMap<String, String>;

/// The first of [`Meta::endings`]: the stack reached its outermost frame.
pub const COMPLETE: &str = "complete";

/// Facts that hold for a whole source. An empty or zero field is unknown.
#[derive(Clone, PartialEq, Message)]
pub struct Meta {
    /// The program and version that wrote the source.
    #[prost(string, tag = "1")]
    pub producer: String,
    /// The wall-clock time of time 0, in nanoseconds since 1970.
    #[prost(uint64, tag = "2")]
    pub start_unix_ns: u64,
    /// The length of an unmerged interval; 0 if the source has no times.
    #[prost(uint64, tag = "3")]
    pub interval_ns: u64,
    /// The sampled events, which [`EventId`] refers to.
    #[prost(message, repeated, tag = "4")]
    pub events: Vec<Event>,
    /// The counted events, one for each of [`Data::columns`](crate::Data::columns).
    #[prost(message, repeated, tag = "5")]
    pub counters: Vec<Event>,
    /// `command`, `process`, `cgroup` or `machine`.
    #[prost(string, tag = "6")]
    pub scope: String,
    /// The target in a few words. It holds no command-line arguments.
    #[prost(string, tag = "7")]
    pub target: String,
    /// How stacks were unwound: `kernel`, `user` or `fp`. Empty if it is unknown whether they are complete.
    #[prost(string, tag = "8")]
    pub unwind: String,
    /// Facts of the host and its CPUs. They are labels of every thread.
    #[prost(btree_map = "string, string", tag = "9")]
    pub labels: BTreeMap<String, String>,
    /// Why a stack can end. A stack's root refers to one; the first means complete.
    #[prost(string, repeated, tag = "10")]
    pub endings: Vec<String>,
    /// What this source lacks, and why.
    #[prost(string, repeated, tag = "11")]
    pub notes: Vec<String>,
    /// The user's own metrics, as `NAME=FORMULA`.
    #[prost(string, repeated, tag = "12")]
    pub formulas: Vec<String>,
}

impl Meta {
    /// The sampled event with this name, or with one that means the same.
    pub fn event(&self, name: &str) -> Option<EventId> {
        find_event(&self.events, name).map(EventId::new)
    }
}

/// A process under one name: `exec` and renaming start a new entry.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Process {
    /// The kernel's process id, or 0 if it is unknown.
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    /// The `comm` of its main thread.
    #[prost(string, tag = "2")]
    pub name: String,
    /// Labels that hold for all of its threads, such as its container.
    #[prost(btree_map = "string, string", tag = "3")]
    pub labels: BTreeMap<String, String>,
}

impl Process {
    /// Its container, systemd unit or job, or else its name.
    pub fn service(&self) -> &str {
        self.labels.get("service").unwrap_or(&self.name)
    }
}

/// A thread under one name: renaming starts a new entry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Thread {
    /// `None` if the source doesn't tell, as for a CPU's counters in `perf stat -A`.
    pub process: Option<ProcessId>,
    /// The kernel's thread id, or 0 if it is unknown.
    pub tid: u32,
    /// The thread's `comm`.
    pub name: String,
    /// Labels that hold for all of the thread's samples.
    pub labels: Labels,
}

/// What a collector kept and lost. The samples that it kept, plus those `lost`, make `reached`.
#[derive(Clone, PartialEq, Message)]
pub struct Accounts {
    /// When recording began, which is after time 0 with `--delay`.
    #[prost(uint64, tag = "7")]
    pub start_ns: u64,
    /// The time up to which the collector has delivered data.
    #[prost(uint64, tag = "1")]
    pub end_ns: u64,
    /// Whether the collector ended in good order, rather than being killed or still running.
    #[prost(bool, tag = "2")]
    pub finished: bool,
    /// The target's samples that reached the sampler.
    #[prost(uint64, tag = "3")]
    pub reached: u64,
    /// Lost samples by cause.
    #[prost(btree_map = "string, uint64", tag = "4")]
    pub lost: BTreeMap<String, u64>,
    /// Things other than samples that the collector missed, by cause.
    #[prost(btree_map = "string, uint64", tag = "5")]
    pub missed: BTreeMap<String, u64>,
    /// Figures of the collector's own work, such as `map_entries` and `stack_copies`.
    #[prost(btree_map = "string, uint64", tag = "6")]
    pub work: BTreeMap<String, u64>,
    /// What every reader should be told.
    #[prost(string, repeated, tag = "8")]
    pub warnings: Vec<String>,
    /// Why a loop that was found couldn't be counted with a breakpoint, or an empty string.
    #[prost(string, tag = "9")]
    pub uncounted_steps: String,
    /// `None` unless threads waited long for a CPU.
    #[prost(message, optional, tag = "10")]
    pub scheduling: Option<Scheduling>,
    /// The target's processes that were killed for memory.
    #[prost(message, repeated, tag = "11")]
    pub kills: Vec<Kill>,
    /// The bytes that the target may have resident, by its cgroup or by the machine's memory, or 0.
    #[prost(uint64, tag = "12")]
    pub memory_limit: u64,
    /// When no collector ran, in the order of time. [`Profile::gaps`](crate::Profile::gaps) reads it.
    #[prost(message, repeated, tag = "13")]
    pub gaps: Vec<Unrecorded>,
}

/// What limited the threads that waited long for a CPU. Its tags are part of the recording format.
#[derive(Clone, PartialEq, Message)]
pub struct Scheduling {
    /// The most such threads that were seen at once with the same `allowed_cpus`.
    #[prost(uint32, tag = "1")]
    pub threads: u32,
    /// The CPUs that those may run on, as in `0-3,8`.
    #[prost(string, tag = "2")]
    pub allowed_cpus: String,
    /// How many CPUs that is.
    #[prost(uint32, tag = "3")]
    pub allowed_count: u32,
    /// The CPUs' worth of time that their cgroup may use, if it was throttled for using more. Else 0.
    #[prost(double, tag = "4")]
    pub quota_cpus: f64,
}

impl Accounts {
    /// The samples lost for any cause.
    pub fn lost_samples(&self) -> u64 {
        self.lost.values().fold(0, |sum, count| sum.saturating_add(*count))
    }
}
