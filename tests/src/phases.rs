//! Questions to ask of the JSON of `phases`.

use serde_json::Value;

pub struct Phases(pub Value);

/// How well they match a planted schedule.
#[derive(Debug)]
pub struct Score {
    /// The share of the time whose phase has the planted name.
    pub correct: f64,
    /// Seconds from the worst-placed planted boundary to the nearest one found.
    pub worst_boundary: f64,
    pub extra_phases: usize,
}

impl Phases {
    pub fn list(&self, key: &str) -> &[Value] {
        self.0[key].as_array().unwrap()
    }

    pub fn names(&self) -> Vec<&str> {
        self.list("phases").iter().map(|phase| phase["name"].as_str().unwrap()).collect()
    }

    /// Each segment's start, end and phase.
    pub fn segments(&self) -> Vec<(f64, f64, &Value)> {
        let phase =
            |id: &Value| self.list("phases").iter().find(|phase| phase["id"] == *id).unwrap();
        self.list("segments")
            .iter()
            .map(|s| {
                (s["start_s"].as_f64().unwrap(), s["end_s"].as_f64().unwrap(), phase(&s["phase"]))
            })
            .collect()
    }

    /// `planted` is what the `schedule` workload printed.
    pub fn score(&self, planted: &str) -> Score {
        let stays: Vec<(&str, f64)> = planted
            .lines()
            .filter_map(|line| line.split_once(' '))
            .map(|(name, end)| (name, end.parse().unwrap()))
            .collect();
        let segments = self.segments();
        let (mut start, mut correct, mut worst_boundary) = (0.0, 0.0, 0f64);
        for (name, end) in &stays {
            let named = segments.iter().filter(|segment| segment.2["name"] == *name);
            correct += named
                .map(|segment| (segment.1.min(*end) - segment.0.max(start)).max(0.0))
                .sum::<f64>();
            worst_boundary = worst_boundary.max(
                segments.iter().map(|segment| (segment.0 - start).abs()).fold(f64::MAX, f64::min),
            );
            start = *end;
        }
        let extra_phases =
            self.names().iter().filter(|name| !stays.iter().any(|stay| stay.0 == **name)).count();
        Score { correct: correct / start, worst_boundary, extra_phases }
    }

    /// The share of IPC's variance between the intervals of a `perf stat -I -x,` file that lies
    /// between phases.
    pub fn explained(&self, trace: &str) -> f64 {
        let ipc = Self::ipc(trace);
        let segments = self.segments();
        let phase_at = |time: f64| {
            segments[segments.partition_point(|segment| segment.1 < time - 1e-6)].2["id"]
                .as_u64()
                .unwrap()
        };
        Self::explained_by(ipc.iter().map(|(time, ipc)| (phase_at(*time), *ipc)).collect())
    }

    /// Each interval's end and IPC.
    pub fn ipc(trace: &str) -> Vec<(f64, f64)> {
        let rows: Vec<Vec<&str>> =
            trace.lines().map(|line| line.trim().split(',').collect()).collect();
        let interval = |rows: &[Vec<&str>]| {
            let count =
                |event| rows.iter().find(|row| row.get(3) == Some(&event))?[1].parse::<f64>().ok();
            Some((rows[0][0].parse().ok()?, count("instructions")? / count("cycles")?))
        };
        rows.chunk_by(|a, b| a[0] == b[0]).filter_map(interval).collect()
    }

    pub fn explained_by(mut labelled: Vec<(u64, f64)>) -> f64 {
        let squares = |values: &[(u64, f64)]| {
            let mean = values.iter().map(|value| value.1).sum::<f64>() / values.len() as f64;
            values.iter().map(|value| (value.1 - mean).powi(2)).sum::<f64>()
        };
        labelled.sort_by_key(|value| value.0);
        1.0 - labelled.chunk_by(|a, b| a.0 == b.0).map(squares).sum::<f64>() / squares(&labelled)
    }
}
