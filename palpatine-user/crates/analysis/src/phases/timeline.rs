//! One group's data as an unbroken series of steps.

use std::ops::Range;

use palpatine_profile::{Data, Interval, IntervalId, Sample, ThreadId, Total};

use super::GroupId;

/// An interval that has data, or the gap between two such.
struct Step {
    end: u64,
    /// Where its entries end in the timeline's lists.
    samples: u32,
    rows: u32,
}

pub struct Timeline<'a> {
    pub data: &'a Data,
    start: u64,
    /// Empty for a trace, whose step `i` is interval `i` and row `i`: it may have tens of millions.
    steps: Vec<Step>,
    is_trace: bool,
    samples: Vec<u32>,
    rows: Vec<u32>,
}

impl<'a> Timeline<'a> {
    /// A timeline for each group. `data` must be normalized, and `span` is the time that it covers.
    pub fn split(data: &'a Data, group_of: &[GroupId], span: Interval) -> Vec<Self> {
        let empty = |is_trace| Self {
            data,
            start: span.start,
            steps: Vec::new(),
            is_trace,
            samples: Vec::new(),
            rows: Vec::new(),
        };
        if data.is_trace() {
            return vec![empty(true)];
        }
        let count = group_of.iter().max().map_or(1, |last| last.index() + 1);
        let mut timelines: Vec<Self> = (0..count).map(|_| empty(false)).collect();
        let group =
            |thread: Option<ThreadId>| thread.map_or(0, |thread| group_of[thread.index()].index());
        (0..)
            .zip(&data.samples)
            .for_each(|(at, sample)| timelines[group(Some(sample.thread))].samples.push(at));
        (0..data.row_count())
            .for_each(|row| timelines[group(data.row(row).owner.thread)].rows.push(row as u32));
        timelines.iter_mut().for_each(|timeline| timeline.lay_out(span));
        timelines
    }

    fn lay_out(&mut self, span: Interval) {
        let (mut samples, mut rows) = (0, 0);
        loop {
            let of_sample = self
                .samples
                .get(samples as usize)
                .map(|at| self.data.samples[*at as usize].interval);
            let of_row =
                self.rows.get(rows as usize).map(|row| self.data.row(*row as usize).interval);
            let Some(next) = of_sample.into_iter().chain(of_row).min() else { break };
            let Interval { start, end } = self.data.intervals.get(next).intersect(span);
            let reached = self.steps.last().map_or(span.start, |step| step.end);
            if start > reached && start < end {
                self.steps.push(Step { end: start, samples, rows });
            }
            samples += u32::from(of_sample == Some(next));
            rows += u32::from(of_row == Some(next));
            match self.steps.last_mut() {
                // More of the same interval, or late data inside a merged one.
                Some(last) if start < last.end || start == end => {
                    *last = Step { end: end.min(span.end).max(last.end), samples, rows }
                }
                _ => self.steps.push(Step { end: end.min(span.end), samples, rows }),
            }
        }
        if self.steps.last().is_some_and(|last| last.end < span.end) {
            self.steps.push(Step { end: span.end, samples, rows });
        }
    }

    pub fn len(&self) -> usize {
        if self.is_trace { self.data.row_count() } else { self.steps.len() }
    }

    pub fn span(&self, step: usize) -> Interval {
        if self.is_trace {
            return self.data.intervals.get(IntervalId::new(step));
        }
        Interval {
            start: step.checked_sub(1).map_or(self.start, |before| self.steps[before].end),
            end: self.steps[step].end,
        }
    }

    pub fn span_of(&self, steps: &Range<usize>) -> Interval {
        Interval { start: self.span(steps.start).start, end: self.span(steps.end - 1).end }
    }

    fn entries(&self, step: usize, end: fn(&Step) -> u32) -> Range<usize> {
        let end_of = |step: usize| self.steps.get(step).map_or(0, end) as usize;
        end_of(step.wrapping_sub(1))..end_of(step)
    }

    pub fn samples(&self, step: usize) -> impl Iterator<Item = &'a Sample> {
        self.samples[self.entries(step, |step| step.samples)]
            .iter()
            .map(|at| &self.data.samples[*at as usize])
    }

    /// `None` if the counter was waiting for its turn throughout.
    pub fn count(&self, step: usize, counter: usize) -> Option<f64> {
        let (column, mut total) = (&self.data.columns[counter], Total::default());
        if self.is_trace {
            total += column.get(step);
        }
        self.rows[self.entries(step, |step| step.rows)]
            .iter()
            .for_each(|row| total += column.get(*row as usize));
        total.value()
    }
}
