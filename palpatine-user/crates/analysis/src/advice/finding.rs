//! A piece of advice, and how much it could gain.

use serde::Serialize;

use crate::loops::gain::Factor;
use crate::place::Place;

/// The bound of a remedy that could remove its share of the time altogether.
pub(super) const UNBOUNDED: f64 = f64::INFINITY;
/// No remedy is said to save more than this, which keeps the speedup finite.
const MAX_SAVING: f64 = 0.99;
/// The high end of an expected speedup is at most this many times its low end.
const WIDEST_RANGE: f64 = 2.99;
/// A remedy of which only a bound is known ranks as if it saved this part of that.
const LIKELY_PART_OF_BOUND: f64 = 0.5;

/// What a finding is about. JSON has the name in snake case, and scripts depend on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A hot loop jumps through memory, and so uses little of each cache line.
    StridedAccess,
    /// A hot loop streams through more data than the caches hold, as fast as they can deliver it.
    MemoryBandwidth,
    /// A hot loop waits for single cache lines: of indexed or chased loads, or from another core.
    MemoryLatency,
    /// A hot loop computes each element of an array from an earlier one.
    Recurrence,
    /// Threads write different words of one cache line.
    FalseSharing,
    /// A hot loop's passes are so short that starting and ending them is much of its cost.
    ShortTripCount,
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
    /// Much time goes to converting between numbers and text.
    Formatting,
    /// Much time goes to running Python's instructions one by one.
    Interpreter,
    /// Threads are ready to run, but have no CPU.
    Starved,
    /// The main loop's steps get slower.
    Drift,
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
    /// The kernel killed a process for want of memory.
    OutOfMemory,
    /// Resident memory grows with every step.
    MemoryGrowth,
    /// Memory is given back and faulted in again and again.
    MemoryChurn,
    /// A file is read or written in many tiny calls.
    SmallIo,
    /// A file is synced after nearly every write.
    FrequentSync,
    /// One rank writes while the others wait.
    SerialIo,
    /// Threads wait for a lock.
    LockContention,
}

/// By how many times a remedy would speed up the share of the time that it is about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Gain {
    /// There is no simple remedy.
    None,
    /// Only a bound is known.
    AtMost(f64),
    /// It follows from this run's measurements.
    Predicted(Factor),
}

impl Kind {
    /// Whether it is about running out of memory, and so matters whatever time it could save.
    pub fn is_about_room(self) -> bool {
        matches!(self, Self::OutOfMemory | Self::MemoryGrowth)
    }

    /// Whether the user has asked about it, with `--memory` or `--io`.
    pub(super) fn is_asked_for(self) -> bool {
        matches!(self, Self::MemoryChurn | Self::SmallIo | Self::FrequentSync)
    }

    /// The most that the remedy of a loop could bring on any machine.
    pub(super) fn bound(self) -> f64 {
        match self {
            // A cache line of 64 bytes holds 16 floats, and a 512-bit vector 8 doubles.
            Self::StridedAccess => 16.0,
            Self::ScalarFloatingPoint | Self::DependencyChain => 8.0,
            Self::Division => UNBOUNDED,
            _ => 1.0,
        }
    }

    /// What the remedy of a finding that is no loop's usually brings to its share of the time.
    fn usual_gain(self) -> Option<Factor> {
        let (low, high) = match self {
            Self::Unoptimized => (2.0, 6.0),
            Self::X87 => (1.3, 4.0),
            Self::SmallFunction | Self::Libm => (1.2, 3.5),
            Self::PageFaults | Self::Allocation | Self::SystemCalls | Self::Imbalance => {
                (2.0, 20.0)
            }
            Self::Formatting | Self::Interpreter => (3.0, 30.0),
            _ => return None,
        };
        Some(Factor { low, high })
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
    pub remedy: String,
    /// The share of the time that it is about.
    pub share: f64,
    pub(super) gain: Gain,
}

impl Finding {
    /// The largest share of the whole time that the remedy could save.
    pub fn max_saving(&self) -> f64 {
        self.saving(match self.gain {
            Gain::None => 1.0,
            Gain::AtMost(bound) => bound,
            Gain::Predicted(factor) => factor.high.max(self.kind.bound()),
        })
    }

    /// The share of the whole time that is saved if its own share gets this many times as fast.
    fn saving(&self, factor: f64) -> f64 {
        (self.share * (1.0 - 1.0 / factor)).min(MAX_SAVING)
    }

    fn factor(&self) -> Option<Factor> {
        match self.gain {
            Gain::None => None,
            Gain::AtMost(_) => self.kind.usual_gain(),
            Gain::Predicted(factor) => Some(factor),
        }
    }

    /// How many times as fast the remedy should make the whole run, if that can be said.
    pub fn expected_speedup(&self) -> Option<Factor> {
        let factor = self.factor()?;
        let [low, high] = [factor.low, factor.high].map(|factor| 1.0 / (1.0 - self.saving(factor)));
        // A wider range is cut at both ends, since it would say nothing.
        let excess = (high / low / WIDEST_RANGE).max(1.0).sqrt();
        Some(Factor { low: low * excess, high: high / excess })
    }

    /// Whether it has a remedy that is expected to help.
    pub fn promises_gain(&self) -> bool {
        self.gain != Gain::None
    }

    pub(super) fn likely_saving(&self) -> f64 {
        self.factor()
            .map_or(LIKELY_PART_OF_BOUND * self.max_saving(), |factor| self.saving(factor.middle()))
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
                     block instead (OMP_WAIT_POLICY=passive)"
                .into(),
            share,
            gain: Gain::AtMost(UNBOUNDED),
        }
    }
}
