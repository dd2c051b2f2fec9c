//! `palpatine doctor --self-test`: measures work whose truth is known, and compares.
//!
//! `counters` checks each preset on loops in machine code. `recordings` runs this very binary
//! under `palpatine record`, and so checks sampling, unwinding and the measurement of loops.

mod counters;
mod recordings;

use std::ops::RangeInclusive;

use serde::Serialize;

/// What became of one check.
#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Passed,
    Failed,
    /// The machine or the user lacks something. It says nothing about whether the figure is right.
    #[default]
    NotRun,
}

/// One figure of one piece of known work. It is an entry of `self_test` in the JSON of `doctor`.
#[derive(Default, Serialize)]
pub struct Comparison {
    /// The preset or the part of palpatine that it checks, such as `flops` or `unwinding`.
    pub area: &'static str,
    /// The work, and the figure of it.
    pub check: String,
    pub verdict: Verdict,
    /// The least value that passes.
    pub low: f64,
    /// The greatest value that passes.
    pub high: f64,
    /// `null` if there is no value.
    pub measured: Option<f64>,
    /// Why there is none, or else `null`.
    pub reason: Option<String>,
}

/// Why a check has no value.
#[derive(Clone)]
enum NoValue {
    /// The machine or the user lacks something.
    Lack(String),
    /// It should have had one.
    Fault(String),
}

type Measured = Result<f64, NoValue>;

impl Comparison {
    fn new(
        area: &'static str,
        check: String,
        expected: RangeInclusive<f64>,
        measured: Measured,
    ) -> Self {
        let verdict = match &measured {
            Ok(value) if expected.contains(value) => Verdict::Passed,
            Ok(_) | Err(NoValue::Fault(_)) => Verdict::Failed,
            Err(NoValue::Lack(_)) => Verdict::NotRun,
        };
        let (low, high) = expected.into_inner();
        let reason = measured.clone().err().map(|(NoValue::Lack(why) | NoValue::Fault(why))| why);
        Self { area, check, verdict, low, high, measured: measured.ok(), reason }
    }
}

/// The values within a relative `tolerance` of the truth.
fn near(truth: f64, tolerance: f64) -> RangeInclusive<f64> {
    truth * (1.0 - tolerance)..=truth * (1.0 + tolerance)
}

/// Runs every check. `has_bpf` says whether recordings can use BPF.
pub fn run(has_bpf: bool) -> Vec<Comparison> {
    let mut all = counters::run();
    all.extend(recordings::run(has_bpf));
    all
}
