//! Records programs whose profile is known, through the command line as a user would.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use palpatine_capture::known::{DEPTH, HEAVY_SHARE, STRIDE_BYTES, TRIPS, Truth};
use palpatine_capture::{EventSpec, can_sample};
use serde_json::Value;

use super::{Comparison, Measured, NoValue, near};

/// How far a share may be from the truth. It is over three standard errors of 1,500 samples.
const SHARE_TOLERANCE: f64 = 0.04;
/// The counter that is compared with the program's own count.
const INSTRUCTIONS: &str = "instructions:u";

/// Runs all checks of recordings, in the order in which they are shown.
pub fn run(has_bpf: bool) -> Vec<Comparison> {
    let mut all = Vec::new();
    let can = |event| EventSpec::parse(event).is_ok_and(|event| can_sample(&event));
    let needs =
        |event| lack_unless(can(event), &format!("this machine or user can't sample {event}"));
    let counts = can(INSTRUCTIONS);
    let modes = [
        ("with BPF", "kernel", lack_unless(has_bpf, "BPF can't be used")),
        ("without BPF", "user", needs("cpu-clock")),
    ];
    for (name, mode, need) in modes {
        let mut flags = vec!["--unwind", mode];
        if counts {
            flags.extend(["--count", INSTRUCTIONS]);
        }
        let split = Subject::new(name, need, "split", &flags);
        all.extend([
            split.share(),
            split.compare("sampling", "sampled / known CPU time", 0.9..=1.05, sampled_time),
            split.compare("unwinding", "stacks with all their callers", 0.97..=1.0, whole_stacks),
        ]);
        let instructions =
            split.requiring(lack_unless(counts, "there is no PMU to count instructions"));
        let figure = "counted / known instructions";
        all.push(instructions.compare("counting", figure, near(1.0, 0.03), counted_instructions));
    }
    for (name, event) in [("cycles", "cycles"), ("precise cycles", "cycles:p")] {
        all.push(Subject::new(name, needs(event), "split", &["-e", event]).share());
    }
    let strided = Subject::new("a strided loop", needs("cpu-clock"), "loop", &[]);
    for (field, truth) in [("trip_count", TRIPS), ("stride_bytes", STRIDE_BYTES)] {
        let of_first_loop = |recording: &Recording| recording.report["loops"][0][field].as_f64();
        all.push(strided.compare("loops", field, near(truth as f64, 0.02), of_first_loop));
    }
    all
}

fn lack_unless(is_met: bool, lack: &str) -> Result<(), NoValue> {
    if is_met { Ok(()) } else { Err(NoValue::Lack(lack.to_owned())) }
}

/// What palpatine makes of one of the known programs.
struct Recording {
    /// What the program printed.
    truth: Truth,
    report: Value,
    folded: String,
}

impl Recording {
    fn make(program: &str, flags: &[&str]) -> Result<Self> {
        let own_binary = std::env::current_exe()?;
        let folder = tempfile::tempdir().context("can't make a temporary folder")?;
        let run = |command: &mut Command| {
            let output = command.current_dir(&folder).stdin(Stdio::null()).output()?;
            let messages = String::from_utf8_lossy(&output.stderr);
            ensure!(output.status.success(), "{}", messages.trim());
            Ok(String::from_utf8_lossy(&output.stdout).into_owned())
        };
        let palpatine = |arguments: &[&str]| {
            let mut command = Command::new(&own_binary);
            command.args(arguments);
            command
        };
        let mut record = palpatine(&[
            "record",
            "-q",
            "-o",
            "palpatine.plp",
            "-F",
            "999",
            "--no-steps",
            "--as-root",
        ]);
        record.args(flags).arg("--").arg(&own_binary).args(["doctor", "--be", program]);
        Ok(Self {
            truth: serde_json::from_str(&run(&mut record)?)?,
            report: serde_json::from_str(&run(&mut palpatine(&["report", "--format", "json"]))?)?,
            folded: run(&mut palpatine(&["export", "--format", "folded"]))?,
        })
    }

    /// The weight of each leaf with its caller, the heaviest first.
    fn leaves(&self) -> Vec<(Vec<&str>, f64)> {
        let mut weights: BTreeMap<Vec<&str>, f64> = BTreeMap::new();
        for (mut frames, weight) in stacks(&self.folded) {
            *weights.entry(frames.split_off(frames.len().saturating_sub(2))).or_default() += weight;
        }
        let mut leaves: Vec<_> = weights.into_iter().collect();
        leaves.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        leaves
    }
}

/// Each folded stack's frames in user space, from the root on, with its weight. Frames are only
/// compared with each other, since a stripped binary has no names.
fn stacks(folded: &str) -> impl Iterator<Item = (Vec<&str>, f64)> {
    folded.lines().filter_map(|line| {
        let (frames, weight) = line.rsplit_once(' ')?;
        let in_user_space = frames.split(';').filter(|frame| !frame.ends_with("_[k]"));
        Some((in_user_space.collect(), weight.parse().ok()?))
    })
}

/// A recording under its name in the checks, or why there is none.
struct Subject {
    name: &'static str,
    recording: Result<Recording, NoValue>,
}

impl Subject {
    fn new(name: &'static str, need: Result<(), NoValue>, program: &str, flags: &[&str]) -> Self {
        let fault = |error| NoValue::Fault(format!("{error:#}"));
        Self { name, recording: need.and_then(|()| Recording::make(program, flags).map_err(fault)) }
    }

    fn requiring(self, need: Result<(), NoValue>) -> Self {
        Self { recording: need.and(self.recording), ..self }
    }

    fn compare(
        &self,
        area: &'static str,
        figure: &str,
        expected: RangeInclusive<f64>,
        measure: impl Fn(&Recording) -> Option<f64>,
    ) -> Comparison {
        let measured: Measured =
            self.recording.as_ref().map_err(NoValue::clone).and_then(|recording| {
                measure(recording).ok_or_else(|| NoValue::Fault("the recording lacks it".into()))
            });
        Comparison::new(area, format!("{}: {figure}", self.name), expected, measured)
    }

    fn share(&self) -> Comparison {
        let expected = HEAVY_SHARE - SHARE_TOLERANCE..=HEAVY_SHARE + SHARE_TOLERANCE;
        self.compare("sampling", "the heavier function's share", expected, |recording| {
            let [(_, heavy), (_, light), ..] = recording.leaves()[..] else { return None };
            Some(heavy / (heavy + light))
        })
    }
}

/// Nearly all of the program's time is in its heaviest leaf.
fn sampled_time(recording: &Recording) -> Option<f64> {
    let leaf = *recording.leaves().first()?.0.last()?;
    let in_leaf = stacks(&recording.folded).filter(|(frames, _)| frames.last() == Some(&leaf));
    Some(in_leaf.map(|(_, weight)| weight).sum::<f64>() / recording.truth.cpu_time as f64)
}

/// The share of the heaviest leaf whose stacks have the planted recursion, and go on above it.
fn whole_stacks(recording: &Recording) -> Option<f64> {
    let leaf = *recording.leaves().first()?.0.last()?;
    let mut all = 0.0;
    let mut whole = 0.0;
    for (frames, weight) in
        stacks(&recording.folded).filter(|(frames, _)| frames.last() == Some(&leaf))
    {
        let has_recursion = frames.chunk_by(|a, b| a == b).any(|same| same.len() == DEPTH);
        all += weight;
        if has_recursion && !frames.contains(&"[truncated]") {
            whole += weight;
        }
    }
    Some(whole / all)
}

fn counted_instructions(recording: &Recording) -> Option<f64> {
    let known = recording.truth.instructions as f64;
    Some(recording.report["summary"]["counters"][INSTRUCTIONS].as_f64()? / known)
}
