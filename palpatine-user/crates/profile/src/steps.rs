//! The iterations of a program's outer loops, as breakpoints counted them.

use prost::Message;

use crate::known_steps::{KnownSteps, total_ns};
use crate::{FrameId, Id, Interval, Pauses, ProcessId};

/// What one loop of one thread did in a stretch of time. Its tags are part of the recording format.
#[derive(Clone, PartialEq, Message)]
pub struct StepWindow {
    /// An index of [`Profile::processes`](crate::Profile::processes).
    #[prost(uint32, tag = "1")]
    pub process: u32,
    /// The kernel's id of the thread.
    #[prost(uint32, tag = "2")]
    pub tid: u32,
    /// The index of the frame that was watched, which each iteration passes once. It identifies the loop.
    #[prost(uint32, tag = "3")]
    pub head: u32,
    /// The indexes of the frames at which the loop can end, or else of those that jump back.
    #[prost(uint32, repeated, tag = "4")]
    pub exits: Vec<u32>,
    /// The heads of the loops that were seen around it.
    #[prost(uint32, repeated, tag = "5")]
    pub outer_heads: Vec<u32>,
    /// When the window begins.
    #[prost(uint64, tag = "6")]
    pub start_ns: u64,
    /// When it ends.
    #[prost(uint64, tag = "7")]
    pub end_ns: u64,
    /// The iterations that were counted.
    #[prost(uint64, tag = "8")]
    pub count: u64,
    /// The time in the loop during which nothing counted. Its iterations can only be estimated.
    #[prost(uint64, tag = "9")]
    pub unwatched_ns: u64,
    /// How many iterations were timed. The last one before the loop ends can't be.
    #[prost(uint64, tag = "10")]
    pub timed: u64,
    /// Their lengths together.
    #[prost(uint64, tag = "11")]
    pub timed_ns: u64,
    /// The timed iterations, or a random choice of them if they are many.
    #[prost(message, repeated, tag = "12")]
    pub steps: Vec<Step>,
    /// The longest of the timed iterations, unless `steps` has all.
    #[prost(message, repeated, tag = "13")]
    pub slowest: Vec<Step>,
    /// The samples during the timed iterations, and those of them that were outside the loop. Many of
    /// those show that it is left between its hits, and so is a part of a loop that wasn't watched.
    #[prost(uint64, tag = "14")]
    pub samples: u64,
    /// See `samples`.
    #[prost(uint64, tag = "15")]
    pub samples_outside: u64,
}

/// One timed iteration of a [`StepWindow`].
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Step {
    /// How many of the window's counted iterations began before it.
    #[prost(uint32, tag = "1")]
    pub index: u32,
    /// From the window's start to its own.
    #[prost(uint64, tag = "2")]
    pub after_ns: u64,
    /// From its start to that of the next.
    #[prost(uint64, tag = "3")]
    pub length_ns: u64,
}

impl StepWindow {
    /// The process that `tid` is a thread of.
    pub fn process_id(&self) -> ProcessId {
        ProcessId::new(self.process as usize)
    }

    /// The head, and then the exits.
    pub fn own_frames(&self) -> impl Iterator<Item = FrameId> {
        [&self.head].into_iter().chain(&self.exits).map(|index| FrameId::new(*index as usize))
    }

    /// The part of it that has the steps which begin in `span`. It starts after a known step that
    /// began earlier, whose rest would otherwise look like a pause.
    pub fn within(&self, span: Interval) -> Option<Self> {
        let whole = Interval { start: self.start_ns, end: self.end_ns };
        if span.start <= whole.start && whole.end <= span.end {
            return Some(self.clone());
        }
        let part = Some(whole.intersect(span)).filter(|part| part.length() != 0)?;
        let (from, to) = (part.start - whole.start, part.end - whole.start);
        let known = KnownSteps::of(self);
        let (first_index, end_index) = (known.counted_before(from), known.counted_before(to));
        let (earlier, inside) =
            known.steps[..known.known_before(to)].split_at(known.known_before(from));
        let busy_until = earlier.last().map(|step| step.after_ns.saturating_add(step.length_ns));
        let latest = inside.first().map_or(to, |step| step.after_ns);
        let cut = busy_until.unwrap_or(from).clamp(from, latest)..to;
        let keep = |steps: &[Step]| -> Vec<Step> {
            let moved = |step: &Step| Step {
                index: u64::from(step.index).saturating_sub(first_index) as u32,
                after_ns: step.after_ns - cut.start,
                length_ns: step.length_ns,
            };
            steps.iter().filter(|step| cut.contains(&step.after_ns)).map(moved).collect()
        };
        let count = end_index.saturating_sub(first_index);
        let others = count.saturating_sub(inside.len() as u64) as f64;
        let timed_others = (others * known.timed_share_of_others()).round();
        let pauses = Pauses::between(&known);
        Some(Self {
            start_ns: whole.start + cut.start,
            end_ns: part.end,
            count,
            unwatched_ns: (pauses.before(to) - pauses.before(from)).round() as u64,
            timed: (inside.len() as f64 + timed_others) as u64,
            timed_ns: (total_ns(inside) + timed_others * known.pace_of_others()).round() as u64,
            steps: keep(&self.steps),
            slowest: keep(&self.slowest),
            ..self.clone()
        })
    }

    /// Whether all that it refers to is in tables of these lengths.
    pub(crate) fn fits(&self, processes: usize, frames: usize) -> bool {
        let mut indexes = [&self.head].into_iter().chain(&self.exits).chain(&self.outer_heads);
        ProcessId::below(self.process.into(), processes).is_some()
            && indexes.all(|index| FrameId::below((*index).into(), frames).is_some())
            && self.start_ns <= self.end_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// 50 steps of 1 ms, one of 200 ms, 99 of 1 ms and a pause of 450 ms. Every third step is kept.
    fn with_a_slow_step() -> StepWindow {
        let step = |index: u32| Step {
            index,
            after_ns: u64::from(if index <= 50 { index } else { index + 199 }) * MS,
            length_ns: if index == 50 { 200 * MS } else { MS },
        };
        StepWindow {
            end_ns: 799 * MS,
            count: 150,
            unwatched_ns: 450 * MS,
            timed: 150,
            timed_ns: 349 * MS,
            steps: (0..150).step_by(3).map(step).collect(),
            slowest: vec![step(50)],
            ..StepWindow::default()
        }
    }

    fn cut(start: u64, end: u64) -> StepWindow {
        with_a_slow_step().within(Interval { start: start * MS, end: end * MS }).unwrap()
    }

    #[test]
    fn a_cut_has_the_steps_that_begin_in_it() {
        for (start, end, count, length) in
            [(0, 250, 51, 250), (0, 40, 40, 40), (100, 200, 0, 0), (260, 300, 40, 40)]
        {
            let cut = cut(start, end);
            assert_eq!((cut.count, cut.timed), (count, count), "{start} to {end}");
            assert_eq!((cut.timed_ns, cut.unwatched_ns), (length * MS, 0), "{start} to {end}");
        }
    }

    #[test]
    fn the_rest_of_a_slow_step_is_no_pause() {
        let cut = cut(100, 799);
        assert_eq!((cut.count, cut.unwatched_ns, cut.steps[0].index), (99, 450 * MS, 0));
        assert_eq!(Pauses::of(&cut).before(cut.steps[10].after_ns), 0.0);
    }

    #[test]
    fn the_two_parts_of_any_cut_add_up() {
        let whole = with_a_slow_step();
        for at in 1..799 {
            let (first, second) = (cut(0, at), cut(at, 799));
            assert_eq!(first.count + second.count, whole.count, "at {at}");
            assert_eq!(first.timed_ns + second.timed_ns, whole.timed_ns, "at {at}");
            assert!((first.unwatched_ns + second.unwatched_ns).abs_diff(whole.unwatched_ns) <= 1);
        }
    }
}
