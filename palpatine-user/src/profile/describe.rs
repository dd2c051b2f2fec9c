//! What was measured, where, and how completely.

use std::collections::BTreeMap;

use prost::Message;

/// The events of `--off-cpu`: time blocked, and time ready to run but without a CPU.
pub const OFF_CPU: &str = "off-cpu";
pub const RUN_QUEUE: &str = "run-queue";
/// Those two and CPU time together. It is made when it is selected.
pub const WALL_CLOCK: &str = "wall-clock";
/// The counter of how often a region began.
pub const VISITS: &str = "region-visits";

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
    #[prost(message, repeated, tag = "4")]
    pub events: Vec<Event>,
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
    pub fn event(&self, name: &str) -> Option<usize> {
        find_event(&self.events, name)
    }
}

/// The event spelled `name`, or else one that means the same.
pub fn find_event(events: &[Event], name: &str) -> Option<usize> {
    let wanted = canonical_event(name);
    (events.iter().position(|event| event.name.eq_ignore_ascii_case(name)))
        .or_else(|| events.iter().position(|event| canonical_event(&event.name) == wanted))
}

/// An event's name in lower case, without its modifiers, and with aliases resolved.
pub fn canonical_event(name: &str) -> String {
    let name = name.trim().to_ascii_lowercase();
    let bare = match name.rsplit_once(':') {
        Some((bare, modifiers)) if modifiers.chars().all(|c| "ukhpgids".contains(c)) => bare,
        _ => &name,
    };
    let on_cores = ["cpu/", "cpu_core/", "cpu_atom/"]
        .iter()
        .find_map(|pmu| bare.strip_prefix(pmu)?.rsplit_once('/'));
    match on_cores.map(|(event, _)| event).filter(|event| !event.contains('=')).unwrap_or(bare) {
        "cpu-cycles"
        | "cpu_cycles"
        | "cpu_clk_unhalted.thread"
        | "cpu_clk_unhalted.thread_p"
        | "cpu_clk_unhalted.core"
        | "ls_not_halted_cyc"
        | "unhalted_core_cycles" => "cycles",
        "inst_retired" | "inst_retired.any" | "inst_retired.any_p" | "ex_ret_instr" => {
            "instructions"
        }
        "branch-instructions" | "br_inst_retired.all_branches" | "ex_ret_brn" | "br_retired" => {
            "branches"
        }
        "br_misp_retired.all_branches" | "ex_ret_brn_misp" | "br_mis_pred_retired" => {
            "branch-misses"
        }
        "faults" | "page_faults" | "page faults" => "page-faults",
        "branch_misses" | "branch misses" => "branch-misses",
        "cache_misses" | "cache misses" => "cache-misses",
        "cache_references" | "cache references" => "cache-references",
        "topdown.slots" => "slots",
        "wall" => WALL_CLOCK,
        "cs" => "context-switches",
        "migrations" => "cpu-migrations",
        "idle-cycles-frontend" => "stalled-cycles-frontend",
        "idle-cycles-backend" => "stalled-cycles-backend",
        other => other,
    }
    .to_owned()
}

/// The events of a list. Commas between slashes or braces don't split it, as in `cpu/event=1,umask=2/`.
pub fn split_events(list: &str) -> impl Iterator<Item = &str> {
    let (mut in_terms, mut in_group) = (false, false);
    let is_separator = move |c| {
        in_terms ^= c == '/';
        in_group = c == '{' || in_group && c != '}';
        c == ',' && !in_terms && !in_group
    };
    list.split(is_separator).map(str::trim)
}

/// A sampled or a counted event.
#[derive(Clone, PartialEq, Message)]
pub struct Event {
    #[prost(string, tag = "1")]
    pub name: String,
    /// `nanoseconds`, `count`, `level` or `calls`.
    #[prost(string, tag = "2")]
    pub unit: String,
    /// The sampling period at the start, if it was a fixed one.
    #[prost(uint64, tag = "3")]
    pub period: u64,
}

impl Event {
    pub fn new(name: &str) -> Self {
        let is_time = matches!(
            canonical_event(name).as_str(),
            "cpu-clock"
                | "task-clock"
                | OFF_CPU
                | RUN_QUEUE
                | WALL_CLOCK
                | "user_time"
                | "system_time"
        );
        let unit = if is_time { "nanoseconds" } else { "count" };
        Self { name: name.to_owned(), unit: unit.to_owned(), period: 0 }
    }

    /// A column that holds a ratio. Its readings are that ratio times their seconds.
    pub fn level(name: &str) -> Self {
        Self { name: name.to_owned(), unit: "level".into(), period: 0 }
    }

    /// The counter of a probe on a function.
    pub fn calls(function: &str, library: &str) -> Self {
        Self { name: format!("{function}@{library}"), unit: "calls".into(), period: 0 }
    }

    /// The function and the library, if it counts calls.
    pub fn probed(&self) -> Option<(&str, &str)> {
        self.name.rsplit_once('@').filter(|_| self.unit == "calls")
    }

    /// Whether its total is shown as it is.
    pub fn is_plain(&self) -> bool {
        !self.is_level() && self.probed().is_none()
    }

    pub fn is_level(&self) -> bool {
        self.unit == "level"
    }

    /// `u` or `k` if it is limited to user or to kernel mode.
    pub fn mode(&self) -> Option<char> {
        let (_, modifiers) = self
            .name
            .rsplit_once([':', '/'])
            .filter(|(_, letters)| letters.chars().all(|c| "ukhpGHDIS".contains(c)))?;
        Some(modifiers.contains('u'))
            .filter(|is_user| *is_user != modifiers.contains('k'))
            .map(|is_user| if is_user { 'u' } else { 'k' })
    }

    pub fn is_time(&self) -> bool {
        self.unit == "nanoseconds"
    }
}

/// A process under one name: `exec` and renaming start a new entry.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Process {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(btree_map = "string, string", tag = "3")]
    pub labels: BTreeMap<String, String>,
}

impl Process {
    pub fn service(&self) -> &str {
        self.labels.get("service").unwrap_or(&self.name)
    }
}

/// A thread under one name.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Thread {
    #[prost(uint32, tag = "1")]
    pub process: u32,
    #[prost(uint32, tag = "2")]
    pub tid: u32,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(btree_map = "string, string", tag = "4")]
    pub labels: BTreeMap<String, String>,
}

/// The collector's books: `reached` is the samples kept plus those `lost`.
#[derive(Clone, PartialEq, Message)]
pub struct Accounts {
    /// When it began to record, which is after time 0 if it was told to wait.
    #[prost(uint64, tag = "7")]
    pub start_ns: u64,
    /// How far it has got.
    #[prost(uint64, tag = "1")]
    pub end_ns: u64,
    /// Whether it ended in good order.
    #[prost(bool, tag = "2")]
    pub finished: bool,
    /// The target's samples that reached the sampler.
    #[prost(uint64, tag = "3")]
    pub reached: u64,
    /// Lost samples by cause.
    #[prost(btree_map = "string, uint64", tag = "4")]
    pub lost: BTreeMap<String, u64>,
    /// Other things that it missed, by cause.
    #[prost(btree_map = "string, uint64", tag = "5")]
    pub missed: BTreeMap<String, u64>,
    /// Figures of its own work, such as `map_entries` and `stack_copies`.
    #[prost(btree_map = "string, uint64", tag = "6")]
    pub work: BTreeMap<String, u64>,
    /// What every reader should be told.
    #[prost(string, repeated, tag = "8")]
    pub warnings: Vec<String>,
}

impl Accounts {
    pub fn lost_samples(&self) -> u64 {
        self.lost.values().fold(0, |sum, count| sum.saturating_add(*count))
    }
}
