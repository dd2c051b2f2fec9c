//! Where in a window of steps its unwatched time lies. A recording has only the sum of that time.

use std::ops::Range;

use crate::StepWindow;
use crate::known_steps::{KnownSteps, Stretch};

/// A stretch between two known steps. Times are nanoseconds from the window's start.
struct Pause {
    time: Range<u64>,
    /// The unwatched time in it.
    unwatched: f64,
    /// The unwatched time before it.
    earlier: f64,
}

/// The unwatched time of a [`StepWindow`], placed where its counted steps don't fill the time.
pub struct Pauses(Vec<Pause>);

impl Pauses {
    /// Places the window's unwatched time before its first step, as far as there is room. The rest
    /// goes between the later steps, in proportion to the room there.
    pub fn of(window: &StepWindow) -> Self {
        Self::between(&KnownSteps::of(window))
    }

    /// Like [`Self::of`], for a window whose known steps are at hand.
    pub(crate) fn between(known: &KnownSteps) -> Self {
        let KnownSteps { window, stretches, .. } = known;
        let pace = known.pace_of_others();
        let room =
            |stretch: &Stretch| (stretch.length() as f64 - stretch.steps() as f64 * pace).max(0.0);
        let unwatched = window.unwatched_ns as f64;
        let later_room: f64 = stretches[1..].iter().map(room).sum();
        let at_start =
            if later_room == 0.0 { unwatched } else { unwatched.min(room(&stretches[0])) };
        let filled = (unwatched - at_start) / later_room.max(1.0);
        let mut pauses = Vec::new();
        let mut earlier = 0.0;
        for stretch in stretches {
            let unwatched = if pauses.is_empty() { at_start } else { filled * room(stretch) };
            pauses.push(Pause { time: stretch.time.clone(), unwatched, earlier });
            earlier += unwatched;
        }
        Self(pauses)
    }

    /// The unwatched nanoseconds in the first `after_ns` of the window.
    pub fn before(&self, after_ns: u64) -> f64 {
        let begun = self.0.partition_point(|pause| pause.time.start < after_ns);
        self.0[..begun].last().map_or(0.0, |Pause { time, unwatched, earlier }| {
            let left = time.end.saturating_sub(after_ns) as f64;
            earlier + unwatched * (1.0 - left / (time.end - time.start).max(1) as f64)
        })
    }

    /// The mean time from the window's start to an unwatched moment, if there is one.
    pub fn middle(&self) -> Option<f64> {
        let whole: f64 = self.0.iter().map(|pause| pause.unwatched).sum();
        let middle = |time: &Range<u64>| f64::midpoint(time.start as f64, time.end as f64);
        let weighted = self.0.iter().map(|pause| pause.unwatched * middle(&pause.time));
        (whole > 0.0).then(|| weighted.sum::<f64>() / whole)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Interval, Step};

    const MS: u64 = 1_000_000;

    /// Two turns of 80 steps of 1 ms, from 40 and from 420 ms. Every other step is kept.
    fn two_turns() -> StepWindow {
        let start = |index: u32| u64::from(if index < 80 { 40 + index } else { 340 + index }) * MS;
        let step = |index| Step { index, after_ns: start(index), length_ns: MS };
        StepWindow {
            end_ns: 1000 * MS,
            count: 160,
            unwatched_ns: 840 * MS,
            timed: 160,
            timed_ns: 160 * MS,
            steps: (0..160).step_by(2).map(step).collect(),
            ..StepWindow::default()
        }
    }

    #[test]
    fn unwatched_time_lies_between_the_turns() {
        let pauses = Pauses::of(&two_turns());
        for (after, truth) in [(0, 0), (20, 20), (100, 40), (270, 190), (450, 340), (1000, 840)] {
            let found = pauses.before(after * MS) / MS as f64;
            assert!((found - f64::from(truth)).abs() < 1.0, "{found} at {after}");
        }
    }

    #[test]
    fn a_cut_window_keeps_only_its_own_pauses() {
        for (start, end, count, unwatched) in [(40, 120, 80, 0), (120, 1000, 80, 800)] {
            let cut = two_turns().within(Interval { start: start * MS, end: end * MS }).unwrap();
            assert!(cut.count.abs_diff(count) <= 1, "{}", cut.count);
            assert!(cut.unwatched_ns.abs_diff(unwatched * MS) <= MS, "{}", cut.unwatched_ns);
        }
    }
}
