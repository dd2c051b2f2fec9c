//! The user's choices of how phases are found.

/// How to find phases. The default is the automatic method with its own choice of signals.
#[derive(Clone, Default)]
pub struct Settings {
    /// One of the published methods, or `None` for the automatic one.
    pub rule: Option<Rule>,
    /// Counters, metrics, formulas or `code`. If it is empty, the method chooses.
    pub signals: Vec<String>,
    /// Only the published methods use these.
    pub limits: Limits,
}

/// What a published method compares each interval's value with.
#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    /// The value of the interval before.
    Naive,
    /// The median of the recent values.
    Median,
    /// The median of the recent values, with limits that follow the signal's spread.
    Adaptive,
}

/// The variation rates at which a published method starts a segment.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The limit for IPC, as an absolute difference.
    pub ipc: f64,
    /// The limit for any other signal, as a share of the value that it is compared with.
    pub relative: f64,
    /// How many intervals a median runs over. It must be at least 1.
    pub buffer: usize,
}

/// The talk's values, which were tuned for intervals of 1 ms.
impl Default for Limits {
    fn default() -> Self {
        Self { ipc: 0.6, relative: 0.5, buffer: 128 }
    }
}
