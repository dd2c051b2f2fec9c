//! A piece of advice, and how much it could gain.

use palpatine_profile::{Code, Line};
use serde::Serialize;

/// The `max_factor` of a remedy that could remove its share of the time altogether.
pub(super) const UNBOUNDED: f64 = f64::INFINITY;
/// No remedy is said to save more than this, which keeps the speedup finite.
const MAX_SAVING: f64 = 0.99;

/// What a finding is about. JSON has the name in snake case, and scripts depend on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A hot loop jumps through memory, and so uses little of each cache line.
    StridedAccess,
    /// Floating-point arithmetic is done one value at a time.
    ScalarFloatingPoint,
    /// Each iteration of a hot loop waits for the result of the last.
    DependencyChain,
    /// Hot code was built without optimization.
    Unoptimized,
    /// Divisions or square roots take much of a function's time.
    Division,
    /// Hot code uses the x87 unit.
    X87,
    /// A function is so small that calling it is much of its cost.
    SmallFunction,
    /// Threads burn CPU time while they wait.
    Spinning,
    /// Much time goes to the kernel's fault handler.
    PageFaults,
    /// Much time goes to system calls.
    SystemCalls,
    /// Much time goes to the memory allocator.
    Allocation,
    /// Much time goes to the maths library.
    Libm,
    /// Ranks or OpenMP threads wait for a slower one.
    Imbalance,
    /// The core waits for memory.
    MemoryBound,
    /// The execution units are the limit.
    CoreBound,
    /// The core waits for memory or for its execution units, and the counters don't tell which.
    BackendBound,
    /// Work is thrown away after mispredicted branches.
    BadSpeculation,
    /// The core waits for instructions.
    FrontendBound,
    /// A function is hot, does much floating point, and stalls.
    FpInefficiency,
}

/// Where to make a change, as exactly as it is known.
#[derive(Clone)]
pub struct Place {
    /// The function's name for people.
    pub function: String,
    /// The path of the source file.
    pub file: Option<String>,
    /// The line in `file`. It is never given without the file.
    pub line: Option<u32>,
    /// The instruction's address, as `annotate` shows it.
    pub address: Option<u64>,
}

impl Place {
    /// Somewhere in the function with this name.
    pub(super) fn in_function(function: String) -> Self {
        Self { function, file: None, line: None, address: None }
    }

    pub(super) fn at_line(code: &Code, line: Line) -> Self {
        let file = code.source_path(line.source);
        Self {
            function: code.names[line.function].clone(),
            file: file.map(str::to_owned),
            line: (file.is_some() && line.number != 0).then_some(line.number),
            address: None,
        }
    }
}

/// Something that is worth trying, with the evidence for it.
pub struct Finding {
    /// What it is about.
    pub kind: Kind,
    /// What is wrong, as a sentence without its full stop.
    pub title: &'static str,
    /// What was measured in this run, with the figures.
    pub evidence: String,
    /// `None` if the source has no stacks, or none that holds code of the user's.
    pub place: Option<Place>,
    /// What to try, in the imperative.
    pub remedy: &'static str,
    /// The share of the time that it is about.
    pub share: f64,
    /// By how many times the remedy could speed that share up, at best.
    pub(super) max_factor: f64,
}

impl Finding {
    /// The largest share of the whole time that the remedy could save.
    pub fn max_saving(&self) -> f64 {
        (self.share * (1.0 - 1.0 / self.max_factor)).min(MAX_SAVING)
    }

    /// Amdahl's bound on how many times as fast the whole run could become.
    pub fn max_speedup(&self) -> f64 {
        1.0 / (1.0 - self.max_saving())
    }

    /// Threads spin. This shows in a function's name or in its instructions, so two checks report it.
    pub(super) fn spinning(evidence: String, place: Option<Place>, share: f64) -> Self {
        Self {
            kind: Kind::Spinning,
            title: "Threads spin while they wait",
            evidence,
            place,
            remedy: "shorten the locked section, balance the work between threads or ranks, or \
                     block instead (OMP_WAIT_POLICY=passive)",
            share,
            max_factor: UNBOUNDED,
        }
    }
}
