//! The visits of a program's own regions, taken as steps.

use std::collections::BTreeMap;

use palpatine_profile::{Interval, Profile, REGION, ThreadId, VISITS, find_event};

use super::series::{Method, Series, Timed};

/// At most this many steps of one series are kept with their times.
const MOST_TIMED: usize = 1 << 16;

/// A region's visits in one thread.
pub(super) struct Visited {
    /// It is named by the region's path.
    pub series: Series,
    /// The thread's CPU time in the region and in those inside it.
    pub cpu_time: f64,
}

/// Each region that some thread has begun several times.
pub(super) fn visited_regions(profile: &Profile) -> Vec<Visited> {
    let Profile { meta, data, .. } = profile;
    let Some((visits, clock)) =
        find_event(&meta.counters, VISITS).zip(find_event(&meta.counters, "task-clock"))
    else {
        return Vec::new();
    };
    let mut tallies: BTreeMap<(ThreadId, &str), Tally> = BTreeMap::new();
    for (index, row) in data.rows().enumerate() {
        let region = profile.attributes_of(row.owner).and_then(|labels| labels.get(REGION));
        let Some((thread, path)) = row.owner.thread.zip(region) else { continue };
        let time = data.intervals.get(row.interval);
        let outer_paths = path.match_indices('/').map(|(at, _)| &path[..at]);
        for enclosing in outer_paths.chain([path.as_str()]) {
            let tally = tallies.entry((thread, enclosing)).or_default();
            tally.cpu_time += data.columns[clock].get(index).value;
            tally.end = tally.end.max(time.end);
        }
        let begun = data.columns[visits].get(index).value.round() as u64;
        if begun != 0 {
            tallies.entry((thread, path)).or_default().visits.push((time, begun));
        }
    }
    let visited = tallies.into_iter().filter_map(|((thread, path), tally)| {
        Some(Visited {
            cpu_time: tally.cpu_time,
            series: tally.series(path, thread, profile.span)?,
        })
    });
    visited.collect()
}

#[derive(Default)]
struct Tally {
    /// The intervals in which it began, and how often.
    visits: Vec<(Interval, u64)>,
    cpu_time: f64,
    end: u64,
}

impl Tally {
    /// A visit's start is only known to an interval. So steps are timed in runs that last some
    /// intervals, and those of one run get the same length.
    fn series(&self, path: &str, thread: ThreadId, whole: Interval) -> Option<Series> {
        const INTERVALS_IN_RUN: u64 = 8;
        let first_start =
            |(time, begun): &(Interval, u64)| time.start + time.length() / begun.saturating_mul(2);
        let mut steps = Vec::new();
        let mut count: u64 = 0;
        let mut run = (first_start(self.visits.first()?), 0);
        for visit in &self.visits {
            let (start, before) = run;
            let length = first_start(visit).saturating_sub(start);
            if length >= INTERVALS_IN_RUN * visit.0.length() && count > before {
                let weight = (count - before) as f64;
                steps.push(Timed {
                    number: before + 1,
                    start,
                    length: length as f64 / weight,
                    weight,
                });
                run = (first_start(visit), count);
            }
            count = count.saturating_add(visit.1);
        }
        let timed: f64 = steps.iter().map(|step| step.weight).sum();
        let mean = steps.iter().map(|step| step.length * step.weight).sum::<f64>() / timed;
        let span = Interval { start: steps.first()?.start, end: self.end }.intersect(whole);
        let steps = steps.iter().copied().step_by(steps.len().div_ceil(MOST_TIMED)).collect();
        let function = path.to_owned();
        Some(Series {
            method: Method::Region,
            function,
            place: None,
            threads: vec![thread],
            span,
            count,
            estimated: 0,
            mean,
            steps,
        })
    }
}
