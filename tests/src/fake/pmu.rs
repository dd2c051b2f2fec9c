//! One PMU of a faked machine: its rules, its planted rates and its folder in sysfs.

use std::fmt::Write;

/// The rates that every core is planted with, as events in a nanosecond.
pub const CYCLES: f64 = 2.0;
pub const INSTRUCTIONS: f64 = 3.0;

/// Its order is that of the enum in `machine.h`.
#[derive(Clone, Copy)]
pub enum Family {
    Intel,
    Amd,
    Arm,
    Uncore,
}

/// The ids of Linux's generic events.
pub mod generic {
    pub const CYCLES: u64 = 0;
    pub const INSTRUCTIONS: u64 = 1;
    pub const CACHE_REFERENCES: u64 = 2;
    pub const CACHE_MISSES: u64 = 3;
    pub const BRANCHES: u64 = 4;
    pub const BRANCH_MISSES: u64 = 5;
    pub const STALLED_FRONTEND: u64 = 7;
    pub const REF_CYCLES: u64 = 9;
}

pub struct Pmu {
    pub name: String,
    rules: String,
    /// The files of its folder, with their text.
    pub files: Vec<(String, String)>,
    /// Of a hybrid CPU, it has the even CPUs (0) or the odd ones (1).
    pub parity: Option<usize>,
}

impl Pmu {
    pub fn new(
        name: &str,
        pmu_type: u32,
        family: Family,
        counters: u32,
        parity: Option<usize>,
    ) -> Self {
        let side = parity.map_or(-1, |parity| parity as i32);
        let rules = format!("pmu {pmu_type} {} {counters} {side}\n", family as u32);
        Self { name: name.into(), rules, files: Vec::new(), parity }.file("type", pmu_type)
    }

    pub fn rules(&self) -> &str {
        &self.rules
    }

    pub fn file(mut self, path: &str, text: impl ToString) -> Self {
        self.files.push((path.into(), text.to_string()));
        self
    }

    /// Makes a generic event stand for a raw one, which occurs this often in a nanosecond.
    pub fn generic(mut self, id: u64, config: u64, rate: f64) -> Self {
        writeln!(self.rules, "generic {id} {config}").unwrap();
        self.rates(&[(config, rate)])
    }

    /// Raw events that aren't planted count nothing, as a wrong code would on a real CPU.
    pub fn rates(mut self, rates: &[(u64, f64)]) -> Self {
        for (config, rate) in rates {
            writeln!(self.rules, "rate {config} {rate}").unwrap();
        }
        self
    }

    /// Gives each of these events a fixed counter that it may use.
    pub fn fixed(mut self, configs: &[u64]) -> Self {
        for (counter, config) in configs.iter().enumerate() {
            writeln!(self.rules, "fixed {config} {counter}").unwrap();
        }
        self
    }

    /// Limits the events of these ranges of codes to some general counters. The first match counts.
    pub fn limit(mut self, counters: u64, codes: &[(u64, u64)]) -> Self {
        for (low, high) in codes {
            writeln!(self.rules, "limit {low} {high} {counters}").unwrap();
        }
        self
    }
}

/// The config of an x86 event with a code of 8 bits.
pub const fn code(event: u64, umask: u64, cmask: u64) -> u64 {
    event | umask << 8 | cmask << 24
}
