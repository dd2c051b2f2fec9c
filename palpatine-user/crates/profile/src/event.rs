//! Events, and the names that tools and vendors give them.

use prost::Message;

use crate::pmu::CORE_KINDS;

/// The event of `--off-cpu` for the time that a thread is blocked.
pub const OFF_CPU: &str = "off-cpu";
/// The event of `--off-cpu` for the time that a thread is ready to run but has no CPU.
pub const RUN_QUEUE: &str = "run-queue";
/// The counter of the time that threads were ready to run but had no CPU.
pub const RUN_DELAY: &str = "run-delay";
/// CPU time, blocked time and time on the run queue together. It is made when it is selected.
pub const WALL_CLOCK: &str = "wall-clock";
/// The counter of how often a region began.
pub const VISITS: &str = "region-visits";

/// The events of `--memory`, which are all in bytes.
pub mod memory {
    /// What became resident.
    pub const GROWTH: &str = "memory-growth";
    /// The part of that which was resident at the peak.
    pub const PEAK: &str = "memory-peak";
    /// The part that was still resident at the end.
    pub const KEPT: &str = "memory-kept";
    /// All of them.
    pub const EVENTS: [&str; 3] = [GROWTH, PEAK, KEPT];
}

/// The events of `--io`, with their attributes, and the counters of input and output.
pub mod io {
    /// The bytes that were read. It has a sample for each call.
    pub const READ: &str = "io-read";
    /// The bytes that were written. It has a sample for each call.
    pub const WRITE: &str = "io-write";
    /// The time in those calls and in syncs.
    pub const TIME: &str = "io-time";
    /// All of them.
    pub const EVENTS: [&str; 3] = [READ, WRITE, TIME];
    /// The counter of syncs, whose readings have a [`PATH`].
    pub const SYNCS: &str = "io-syncs";
    /// The counters of the bytes that calls have read and written, which every recording has.
    pub const COUNTERS: [&str; 2] = ["bytes-read", "bytes-written"];

    /// The attribute that names the file.
    pub const PATH: &str = "path";
    /// The attribute that says what the call did: `read`, `write` or [`SYNC`].
    pub const CALL: &str = "io_call";
    /// A value of [`CALL`].
    pub const SYNC: &str = "sync";
}

/// The counters that cover whole sockets, with all that runs on them.
pub mod socket {
    /// Starts the name of each of them.
    pub const PREFIX: &str = "socket-";
    /// The bytes that the memory controllers read.
    pub const DRAM_READ: &str = "socket-dram-read";
    /// The bytes that they wrote.
    pub const DRAM_WRITE: &str = "socket-dram-write";
    /// The bytes that they read and wrote, where the hardware doesn't tell those apart.
    pub const DRAM_TRAFFIC: &str = "socket-dram-traffic";
    /// The joules that the CPU packages took.
    pub const ENERGY: &str = "socket-energy";
    /// The joules that their memory took.
    pub const DRAM_ENERGY: &str = "socket-dram-energy";
}

/// The position of the event spelled `name`, or else of one that means the same.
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
    let is_of_cores =
        |pmu: &str| pmu == "cpu" || CORE_KINDS.contains(&pmu) || pmu.starts_with("armv");
    let on_cores = (bare.split_once('/').filter(|(pmu, _)| is_of_cores(pmu)))
        .and_then(|(_, terms)| terms.rsplit_once('/'));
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
    let mut in_terms = false;
    let mut in_group = false;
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
    /// As the user or the source spelled it.
    #[prost(string, tag = "1")]
    pub name: String,
    /// `nanoseconds`, `count`, `bytes`, `joules`, `level` or `calls`.
    #[prost(string, tag = "2")]
    pub unit: String,
    /// The sampling period at the start, if it was a fixed one.
    #[prost(uint64, tag = "3")]
    pub period: u64,
}

impl Event {
    /// Whether a share of it is a share of the time. A share of cache misses, say, promises no speedup.
    pub fn stands_for_time(&self) -> bool {
        self.is_time() && self.name != io::TIME
            || matches!(canonical_event(&self.name).as_str(), "cycles" | "ref-cycles")
    }

    /// Whether `other` counts the same thing in the same modes and on the same cores, under any name.
    pub fn is_same(&self, other: &Self) -> bool {
        self.unit == other.unit
            && self.mode() == other.mode()
            && self.core_kind() == other.core_kind()
            && self.meaning() == other.meaning()
    }

    /// The one of [`CORE_KINDS`] that it is limited to, if any.
    pub fn core_kind(&self) -> Option<&'static str> {
        let (pmu, _) = self.name.split_once('/')?;
        CORE_KINDS.into_iter().find(|kind| kind.eq_ignore_ascii_case(pmu))
    }

    /// The flag of `record` that gives it, unless that is `-e`.
    pub fn flag(name: &str) -> Option<&'static str> {
        match name {
            OFF_CPU | RUN_QUEUE => Some("--off-cpu"),
            _ if memory::EVENTS.contains(&name) => Some("--memory"),
            _ if io::EVENTS.contains(&name) => Some("--io"),
            _ => None,
        }
    }

    /// Whether its total comes from sampling. Every read and write is counted, and only its stack is sampled.
    pub fn is_estimated(&self) -> bool {
        !io::EVENTS.contains(&self.name.as_str())
    }

    /// Whether it is one of the [`socket`] counters.
    pub fn is_for_sockets(&self) -> bool {
        self.name.starts_with(socket::PREFIX)
    }

    /// Its canonical name, with one name for CPU time, whichever clock or tool measured it.
    fn meaning(&self) -> String {
        // Two functions may differ only by case.
        if self.probed().is_some() {
            return self.name.clone();
        }
        match canonical_event(&self.name) {
            name if self.is_time() && matches!(&*name, "task-clock" | "cpu") => "cpu-clock".into(),
            name => name,
        }
    }

    /// An event whose unit follows from its name, such as nanoseconds for a clock.
    pub fn new(name: &str) -> Self {
        let unit = match canonical_event(name).as_str() {
            "cpu-clock"
            | "task-clock"
            | OFF_CPU
            | RUN_QUEUE
            | RUN_DELAY
            | WALL_CLOCK
            | io::TIME
            | "user_time"
            | "system_time" => "nanoseconds",
            memory::GROWTH | memory::PEAK | memory::KEPT | io::READ | io::WRITE => "bytes",
            name if io::COUNTERS.contains(&name) => "bytes",
            socket::DRAM_READ | socket::DRAM_WRITE | socket::DRAM_TRAFFIC => "bytes",
            socket::ENERGY | socket::DRAM_ENERGY => "joules",
            _ => "count",
        };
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

    /// Whether it holds a ratio, which is averaged over time and not summed.
    pub fn is_level(&self) -> bool {
        self.unit == "level"
    }

    /// `u` or `k` if it is limited to user or to kernel mode.
    pub fn mode(&self) -> Option<char> {
        let (_, modifiers) = self
            .name
            .rsplit_once([':', '/'])
            .filter(|(_, letters)| letters.chars().all(|c| "ukhpPGHDIS".contains(c)))?;
        match (modifiers.contains('u'), modifiers.contains('k')) {
            (true, false) => Some('u'),
            (false, true) => Some('k'),
            _ => None,
        }
    }

    /// Whether it is measured in nanoseconds.
    pub fn is_time(&self) -> bool {
        self.unit == "nanoseconds"
    }
}
