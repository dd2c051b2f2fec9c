//! Judges the phases of a counter trace, which has no planted truth, by how much of IPC's variance
//! they explain.

use std::collections::BTreeMap;

use crate::{Json, Phases};

/// One interval of a trace.
pub struct Interval {
    /// In seconds.
    pub end: f64,
    pub ipc: f64,
}

/// Reads the output of `perf stat -I -x,`, whose lines are `time,count,unit,event,...`.
pub fn intervals(trace: &str) -> Vec<Interval> {
    let lines: Vec<Vec<&str>> =
        trace.lines().map(|line| line.trim().split(',').collect()).collect();
    let interval = |lines: &[Vec<&str>]| {
        let count = |event| {
            let fields = lines.iter().find(|fields| fields.get(3) == Some(&event))?;
            fields[1].parse::<f64>().ok()
        };
        let end = lines[0][0].parse().ok()?;
        Some(Interval { end, ipc: count("instructions")? / count("cycles")? })
    };
    lines.chunk_by(|a, b| a[0] == b[0]).filter_map(interval).collect()
}

/// The share of IPC's variance that lies between phases.
pub fn explained_by_phases(intervals: &[Interval], phases: &Phases) -> f64 {
    let segments = phases.segments();
    explained_by(intervals, |index| {
        let end = intervals[index].end;
        let segment = segments.partition_point(|segment| segment.end < end - 1e-6);
        segments[segment].phase["id"].number() as usize
    })
}

/// The share of IPC's variance that lies between groups. `group_of` takes an interval's index.
pub fn explained_by(intervals: &[Interval], group_of: impl Fn(usize) -> usize) -> f64 {
    let all: Vec<f64> = intervals.iter().map(|interval| interval.ipc).collect();
    let mut groups: BTreeMap<usize, Vec<f64>> = BTreeMap::new();
    for (index, ipc) in all.iter().enumerate() {
        groups.entry(group_of(index)).or_default().push(*ipc);
    }
    let within_groups: f64 = groups.values().map(|group| sum_of_squares(group)).sum();
    1.0 - within_groups / sum_of_squares(&all)
}

/// The sum of the squared distances from the mean.
pub fn sum_of_squares(values: &[f64]) -> f64 {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    values.iter().map(|value| (value - mean).powi(2)).sum()
}
