//! Short series of phases that repeat, as in a time-step loop.

use std::ops::Range;

use palpatine_profile::Interval;

use super::ids::{GroupId, PhaseId};
use super::segmentation::Segment;

/// The most segments of one iteration.
const LONGEST_SERIES: usize = 12;
/// How often a series has to occur in a row to be a cycle.
const FEWEST_REPEATS: usize = 3;
/// The ratios of one period to the next that count as a regular pace.
const REGULAR_RATIOS: Range<f64> = 0.6..1.67;
/// The fewest periods that a drift is fitted to.
const FEWEST_FOR_DRIFT: usize = 6;
/// How many standard errors a drift's slope must be away from 0.
const LEAST_DRIFT_ERRORS: f64 = 4.0;
/// The least drift over a whole cycle that is worth telling, as a share of the period.
const LEAST_DRIFT: f64 = 0.05;

/// A series of phases that repeats at a regular pace.
#[derive(Debug)]
pub struct Cycle {
    /// The phases of one iteration, in order.
    pub phases: Vec<PhaseId>,
    /// The group that those phases belong to.
    pub group: GroupId,
    /// From the start of its first segment to the end of its last.
    pub span: Interval,
    /// Where its segments are in [`Segmentation::segments`](super::Segmentation::segments).
    pub segments: Range<usize>,
    /// How many whole iterations it has.
    pub repeats: usize,
    /// The mean nanoseconds of an iteration.
    pub period: f64,
    /// `None` unless the period's trend is beyond doubt.
    pub drift: Option<Drift>,
}

/// The ends of a straight line that is fitted to a cycle's periods.
#[derive(Clone, Copy, Debug)]
pub struct Drift {
    /// The nanoseconds of an iteration at the start.
    pub first: f64,
    /// The nanoseconds of an iteration at the end.
    pub last: f64,
}

/// Segments in which a series of phases repeats, at whatever pace.
struct Repetition {
    phases: Vec<PhaseId>,
    segments: Range<usize>,
    /// The nanoseconds of each whole iteration.
    periods: Vec<f64>,
}

/// The cycles in `segments`, in the same order. Groups share no phase, so no cycle spans two.
pub fn find(segments: &[Segment]) -> Vec<Cycle> {
    let mut repetitions: Vec<Repetition> = Vec::new();
    let mut start = 0;
    while start < segments.len() {
        let Some(next) = Repetition::starting_at(segments, start) else {
            start += 1;
            continue;
        };
        start = next.segments.end;
        match repetitions.last_mut() {
            Some(last) if last.is_resumed_by(&next) => {
                last.segments.end = next.segments.end;
                last.periods.extend(next.periods);
            }
            _ => repetitions.push(next),
        }
    }
    let regular = repetitions.into_iter().filter(Repetition::is_regular);
    regular.map(|repetition| repetition.into_cycle(segments)).collect()
}

impl Repetition {
    fn starting_at(segments: &[Segment], start: usize) -> Option<Self> {
        let rest = &segments[start..];
        let length = series_length(rest)?;
        let members = &rest[..periodic_prefix(rest, length)];
        let period = |iteration: &[Segment]| {
            (iteration[length - 1].span.end - iteration[0].span.start) as f64
        };
        Some(Self {
            phases: members[..length].iter().map(|segment| segment.phase).collect(),
            segments: start..start + members.len(),
            periods: members.chunks_exact(length).map(period).collect(),
        })
    }

    /// Whether `next` is the same loop after a short break, such as a checkpoint or a stall.
    fn is_resumed_by(&self, next: &Self) -> bool {
        let interruption = next.segments.start - self.segments.end;
        interruption <= next.phases.len() && is_rotation(&self.phases, &next.phases)
    }

    /// Whether two in three iterations take about as long as the next. If not, the phases merely
    /// take turns.
    fn is_regular(&self) -> bool {
        let ratios = self.periods.windows(2).map(|pair| pair[0] / pair[1]);
        let regular = ratios.filter(|ratio| REGULAR_RATIOS.contains(ratio)).count();
        3 * regular >= 2 * (self.periods.len() - 1)
    }

    fn into_cycle(self, segments: &[Segment]) -> Cycle {
        let repeats = self.periods.len();
        // The first iteration may hold the set-up too, so it is left out if there are enough.
        let periods = if repeats > FEWEST_REPEATS { &self.periods[1..] } else { &self.periods };
        let period = periods.iter().sum::<f64>() / periods.len() as f64;
        let first = &segments[self.segments.start];
        let last = &segments[self.segments.end - 1];
        Cycle {
            phases: self.phases,
            group: first.group,
            span: Interval { start: first.span.start, end: last.span.end },
            segments: self.segments,
            repeats,
            period,
            drift: fit_drift(periods, period),
        }
    }
}

/// The length of the series that repeats from the start of `segments`, if one does.
fn series_length(segments: &[Segment]) -> Option<usize> {
    let repeats = |length: &usize| {
        periodic_prefix(segments, *length) >= FEWEST_REPEATS * length
            && segments[0].phase != segments[1].phase
    };
    let shortest = (2..=LONGEST_SERIES).find(repeats)?;
    // A B A B A B C starts like A B, so a longer series that also repeats is the real one. A multiple
    // of the shortest is only the same series again.
    let mut longer = (shortest + 1..=LONGEST_SERIES).filter(|length| length % shortest != 0);
    Some(longer.find(repeats).unwrap_or(shortest))
}

/// For how many segments the phases go on repeating the first `length`, those included.
fn periodic_prefix(segments: &[Segment], length: usize) -> usize {
    let pairs = segments.iter().zip(segments.iter().skip(length));
    length + pairs.take_while(|(earlier, later)| earlier.phase == later.phase).count()
}

/// Whether both are the same series, entered at different points.
fn is_rotation(a: &[PhaseId], b: &[PhaseId]) -> bool {
    a.len() == b.len() && (0..a.len()).any(|by| a[by..].iter().chain(&a[..by]).eq(b))
}

/// The least-squares line through `periods`, if its slope is both certain and large.
fn fit_drift(periods: &[f64], mean: f64) -> Option<Drift> {
    if periods.len() < FEWEST_FOR_DRIFT {
        return None;
    }
    let count = periods.len() as f64;
    let middle = (count - 1.0) / 2.0;
    // With both coordinates centred, the line goes through the origin.
    let centred = |(index, period): (usize, &f64)| (index as f64 - middle, period - mean);
    let points = || periods.iter().enumerate().map(centred);
    let squares: f64 = points().map(|(x, _)| x * x).sum();
    let slope = points().map(|(x, y)| x * y).sum::<f64>() / squares;
    let residuals: f64 = points().map(|(x, y)| (y - slope * x).powi(2)).sum();
    let standard_error = (residuals / (count - 2.0) / squares).sqrt();

    let is_certain = slope.abs() > LEAST_DRIFT_ERRORS * standard_error;
    let is_large = (2.0 * slope * middle).abs() > LEAST_DRIFT * mean;
    let drift = Drift { first: mean - slope * middle, last: mean + slope * middle };
    (is_certain && is_large).then_some(drift)
}
