//! Questions to ask of the JSON of `phases`.

use serde_json::Value;

use crate::Json;

pub struct Phases {
    pub json: Value,
}

/// One stay in a phase. Times are in seconds.
pub struct Segment<'a> {
    pub start: f64,
    pub end: f64,
    /// Its entry in `phases`.
    pub phase: &'a Value,
}

/// How well the phases that were found match a planted schedule.
#[derive(Debug)]
pub struct Score {
    /// The share of the time whose phase has the planted name.
    pub correct: f64,
    /// Seconds from the worst-placed planted boundary to the nearest one found.
    pub worst_boundary: f64,
    /// Phases whose names were not planted.
    pub extra_phases: usize,
}

impl Phases {
    pub fn phases(&self) -> &[Value] {
        self.json["phases"].list()
    }

    pub fn names(&self) -> Vec<&str> {
        self.phases().iter().map(|phase| phase["name"].text()).collect()
    }

    pub fn segments(&self) -> Vec<Segment<'_>> {
        let mut segments = Vec::new();
        for segment in self.json["segments"].list() {
            segments.push(Segment {
                start: segment["start_s"].number(),
                end: segment["end_s"].number(),
                phase: self.phases().iter().find(|phase| phase["id"] == segment["phase"]).unwrap(),
            });
        }
        segments
    }

    /// `planted` is what the `schedule` workload printed: a line for each stay, with its phase's
    /// name and its end.
    pub fn score(&self, planted: &str) -> Score {
        let segments = self.segments();
        let mut planted_names = Vec::new();
        let mut correct_seconds = 0.0;
        let mut worst_boundary = 0f64;
        let mut start = 0.0;
        for (name, end) in planted.lines().filter_map(|line| line.split_once(' ')) {
            let end: f64 = end.parse().unwrap();
            for segment in segments.iter().filter(|segment| segment.phase["name"] == name) {
                let overlap = segment.end.min(end) - segment.start.max(start);
                correct_seconds += overlap.max(0.0);
            }
            let distances = segments.iter().map(|segment| (segment.start - start).abs());
            worst_boundary = worst_boundary.max(distances.fold(f64::MAX, f64::min));
            planted_names.push(name);
            start = end;
        }
        let duration = start;
        let extra_phases = self.names().iter().filter(|name| !planted_names.contains(name)).count();
        Score { correct: correct_seconds / duration, worst_boundary, extra_phases }
    }
}
