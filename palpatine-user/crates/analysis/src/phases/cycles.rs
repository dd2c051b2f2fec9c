//! Short series of phases that repeat, as in a time-step loop.

use std::ops::Range;

use palpatine_profile::Interval;

use super::{GroupId, PhaseId, Segment};

const LONGEST: usize = 12;
const FEWEST_REPEATS: usize = 3;

#[derive(Debug)]
pub struct Cycle {
    pub phases: Vec<PhaseId>,
    pub group: GroupId,
    pub span: Interval,
    /// Indexes of its segments.
    pub segments: Range<usize>,
    pub repeats: usize,
    /// Nanoseconds: the mean, and a fitted line's first and last if the drift is beyond doubt.
    pub period: f64,
    pub drift: Option<[f64; 2]>,
}

pub fn find(segments: &[Segment]) -> Vec<Cycle> {
    let mut cycles: Vec<(Cycle, Vec<f64>)> = Vec::new();
    let mut at = 0;
    while at < segments.len() {
        let rest = &segments[at..];
        let run = |length: usize| {
            length
                + rest
                    .iter()
                    .zip(rest.iter().skip(length))
                    .take_while(|(a, b)| a.phase == b.phase)
                    .count()
        };
        let is_cycle = |length: &usize| {
            run(*length) >= FEWEST_REPEATS * length && rest[0].phase != rest[1].phase
        };
        let Some(length) = (2..=LONGEST).find(is_cycle).map(|shortest| {
            // A longer series, such as A B A B A B C, wins if it holds on for much longer.
            (shortest + 1..=LONGEST)
                .filter(|longer| longer % shortest != 0)
                .find(|longer| is_cycle(longer))
                .unwrap_or(shortest)
        }) else {
            at += 1;
            continue;
        };
        let members = &rest[..run(length)];
        let phases: Vec<PhaseId> = members[..length].iter().map(|segment| segment.phase).collect();
        let span =
            Interval { start: members[0].span.start, end: members[members.len() - 1].span.end };
        let periods = members
            .chunks_exact(length)
            .map(|turn| (turn[length - 1].span.end - turn[0].span.start) as f64);
        let end = at + members.len();
        match cycles.last_mut() {
            // A checkpoint or a stall may interrupt a loop.
            Some((last, known))
                if at - last.segments.end <= length && is_rotation(&last.phases, &phases) =>
            {
                (last.span.end, last.segments.end) = (span.end, end);
                known.extend(periods);
            }
            _ => {
                let cycle = Cycle {
                    phases,
                    group: members[0].group,
                    span,
                    segments: at..end,
                    repeats: 0,
                    period: 0.0,
                    drift: None,
                };
                cycles.push((cycle, periods.collect()));
            }
        }
        at = end;
    }
    cycles.into_iter().filter_map(|(cycle, periods)| measure(cycle, &periods)).collect()
}

fn is_rotation(a: &[PhaseId], b: &[PhaseId]) -> bool {
    a.len() == b.len()
        && (0..a.len()).any(|by| a.iter().cycle().skip(by).zip(b).all(|(x, y)| x == y))
}

/// `None` if the turns have no common length, so that two phases merely take turns.
fn measure(cycle: Cycle, periods: &[f64]) -> Option<Cycle> {
    let regular =
        periods.windows(2).filter(|pair| (0.6..1.67).contains(&(pair[0] / pair[1]))).count();
    if 3 * regular < 2 * (periods.len() - 1) {
        return None;
    }
    // The first turn may hold the set-up too.
    let fitted = &periods[usize::from(periods.len() > FEWEST_REPEATS)..];
    let count = fitted.len() as f64;
    let (period, middle) = (fitted.iter().sum::<f64>() / count, (count - 1.0) / 2.0);
    let points = || {
        (0..).map(|turn| f64::from(turn) - middle).zip(fitted.iter().map(|value| value - period))
    };
    let squares: f64 = points().map(|(x, _)| x * x).sum();
    let slope = points().map(|(x, y)| x * y).sum::<f64>() / squares;
    let error =
        (points().map(|(x, y)| (y - slope * x).powi(2)).sum::<f64>() / (count - 2.0) / squares)
            .sqrt();
    let drifts =
        count >= 6.0 && slope.abs() > 4.0 * error && (2.0 * slope * middle).abs() > 0.05 * period;
    Some(Cycle {
        repeats: periods.len(),
        period,
        drift: drifts.then_some([period - slope * middle, period + slope * middle]),
        ..cycle
    })
}
