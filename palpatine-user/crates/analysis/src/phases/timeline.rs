//! One group's data as an unbroken series of steps.
//!
//! A profile has intervals only where something happened, and merged ones may overlap. The methods
//! need time that runs on evenly, in which an idle stretch is something to see as well. Time in which
//! nothing recorded is not, so the steps are on a clock that [stands still](Gaps::close) then.

use std::ops::Range;

use palpatine_profile::{Data, Gaps, IdVec, Interval, IntervalId, Overlaps, Sample, Total};

use super::groups::Groups;
use super::ids::GroupId;

/// A view of one group's samples and rows by step. A step is an interval that has data, or the idle time
/// between two such. Each starts where the one before it ends.
pub struct Timeline<'a> {
    data: &'a Data,
    /// In a trace, step `i` is interval `i` and row `i`. It may have 10^8 of them, so the lists
    /// below stay empty.
    is_trace: bool,
    /// When the first step starts.
    start: u64,
    steps: Vec<Step>,
    /// The indexes of the group's samples in `data`, in the order of time.
    samples: Vec<u32>,
    /// The indexes of the group's rows in `data`, in the order of time.
    rows: Vec<u32>,
}

/// Where a step ends, in time and in the timeline's lists. The step before it says where it starts.
struct Step {
    end: u64,
    samples_end: u32,
    rows_end: u32,
}

/// A run of steps that a method has given to one phase.
pub(super) struct Stay {
    pub steps: Range<usize>,
    /// Counts from 0 within the timeline, in the order in which its phases first appear.
    pub phase: usize,
}

impl<'a> Timeline<'a> {
    /// The timeline of all threads together. `data` must be normalized, and cover `span`.
    pub fn whole(data: &'a Data, span: Interval, gaps: &Gaps) -> Self {
        let mut timeline = Self::empty(data, span, gaps);
        if !timeline.is_trace {
            timeline.samples = (0..data.samples.len() as u32).collect();
            timeline.rows = (0..data.row_count() as u32).collect();
            timeline.lay_out(span, gaps);
        }
        timeline
    }

    /// A timeline for each group. `data` must be normalized, and cover `span`. A trace has no
    /// threads to tell apart, so it gives only one.
    pub(super) fn by_group(
        data: &'a Data,
        groups: &impl Groups,
        span: Interval,
        gaps: &Gaps,
    ) -> IdVec<GroupId, Self> {
        if data.is_trace() {
            return vec![Self::whole(data, span, gaps)].into();
        }
        let mut timelines: IdVec<GroupId, _> =
            (0..groups.count()).map(|_| Self::empty(data, span, gaps)).collect();
        for (index, sample) in (0..).zip(&data.samples) {
            timelines[groups.of(Some(sample.thread))].samples.push(index);
        }
        for (index, row) in (0..).zip(data.rows()) {
            timelines[groups.of(row.owner.thread)].rows.push(index);
        }
        for timeline in &mut timelines {
            timeline.lay_out(span, gaps);
        }
        timelines
    }

    fn empty(data: &'a Data, span: Interval, gaps: &Gaps) -> Self {
        Self {
            data,
            is_trace: data.is_trace() && gaps.iter().len() == 0,
            start: span.start,
            steps: Vec::new(),
            samples: Vec::new(),
            rows: Vec::new(),
        }
    }

    /// Makes the steps by walking through the samples and the rows side by side.
    fn lay_out(&mut self, span: Interval, gaps: &Gaps) {
        let span = gaps.close(span);
        let mut samples_end = 0;
        let mut rows_end = 0;
        loop {
            let of_sample = self.interval_of_sample(samples_end);
            let of_row = self.interval_of_row(rows_end);
            let Some(next) = of_sample.into_iter().chain(of_row).min() else { break };
            let interval = gaps.close(self.data.intervals.get(next)).intersect(span);
            let is_outside = interval.length() == 0;

            let reached = self.steps.last().map_or(span.start, |step| step.end);
            if interval.start > reached && !is_outside {
                // Nothing happened in between, so this step has no entries.
                self.steps.push(Step { end: interval.start, samples_end, rows_end });
            }
            samples_end += u32::from(of_sample == Some(next));
            rows_end += u32::from(of_row == Some(next));

            let end = interval.end.min(span.end);
            match self.steps.last_mut() {
                // This is more of the same interval, or late data inside a merged one.
                Some(last) if interval.start < last.end || is_outside => {
                    *last = Step { end: end.max(last.end), samples_end, rows_end };
                }
                _ => self.steps.push(Step { end, samples_end, rows_end }),
            }
        }
        if self.steps.last().is_some_and(|last| last.end < span.end) {
            self.steps.push(Step { end: span.end, samples_end, rows_end });
        }
    }

    fn interval_of_sample(&self, position: u32) -> Option<IntervalId> {
        let index = *self.samples.get(position as usize)?;
        Some(self.data.samples[index as usize].interval)
    }

    fn interval_of_row(&self, position: u32) -> Option<IntervalId> {
        let index = *self.rows.get(position as usize)?;
        Some(self.data.row(index as usize).interval)
    }

    /// How many steps it has.
    pub fn len(&self) -> usize {
        if self.is_trace { self.data.row_count() } else { self.steps.len() }
    }

    /// Whether the group has no data at all. It then has no idle step either.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The time of one step.
    pub fn span(&self, step: usize) -> Interval {
        if self.is_trace {
            return self.data.intervals.get(IntervalId::new(step));
        }
        let start = if step == 0 { self.start } else { self.steps[step - 1].end };
        Interval { start, end: self.steps[step].end }
    }

    /// The time of one step or more.
    pub(super) fn span_of(&self, steps: &Range<usize>) -> Interval {
        Interval { start: self.span(steps.start).start, end: self.span(steps.end - 1).end }
    }

    /// The nanoseconds of one step or more.
    pub(super) fn duration(&self, steps: &Range<usize>) -> f64 {
        self.span_of(steps).length() as f64
    }

    /// A step's samples of all events.
    pub fn samples(&self, step: usize) -> impl Iterator<Item = &'a Sample> {
        let indexes = &self.samples[self.entries(step, |step| step.samples_end)];
        indexes.iter().map(|index| &self.data.samples[*index as usize])
    }

    /// What a counter advanced by in a step, or `None` if it waited for the PMU throughout.
    pub fn count(&self, step: usize, counter: usize) -> Option<f64> {
        let total = self.total(step, counter);
        total.value().filter(|_| total.coverage() > 0.0)
    }

    /// The sums that ratios need, if a step has several rows and some have gaps.
    pub fn overlaps(&self, step: usize) -> Overlaps {
        let rows = &self.rows[self.entries(step, |step| step.rows_end)];
        Overlaps::of_rows(self.data, rows.iter().map(|row| *row as usize))
    }

    /// The sum of a counter's readings in a step.
    pub fn total(&self, step: usize, counter: usize) -> Total {
        let column = &self.data.columns[counter];
        let mut total = Total::default();
        if self.is_trace {
            total += column.get(step);
        } else {
            for row in &self.rows[self.entries(step, |step| step.rows_end)] {
                total += column.get(*row as usize);
            }
        }
        total
    }

    /// A step's part of the list whose ends `end_of` gives.
    fn entries(&self, step: usize, end_of: impl Fn(&Step) -> u32) -> Range<usize> {
        if self.is_trace {
            return 0..0;
        }
        let start = if step == 0 { 0 } else { end_of(&self.steps[step - 1]) };
        start as usize..end_of(&self.steps[step]) as usize
    }
}
