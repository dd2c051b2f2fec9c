//! The iterations of a program's outer loops, as breakpoints counted them.

use prost::Message;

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

    /// The part of it that lies in `span`. Its counts are cut in proportion to the steps that
    /// begin there, or unless it has all of them, to the watched time.
    pub fn within(&self, span: Interval) -> Option<Self> {
        let whole = Interval { start: self.start_ns, end: self.end_ns };
        if span.start <= whole.start && whole.end <= span.end {
            return Some(self.clone());
        }
        let part = Some(whole.intersect(span)).filter(|part| part.length() != 0)?;
        let cut = part.start - whole.start..part.end - whole.start;
        let skipped = self.steps.iter().filter(|step| step.after_ns < cut.start);
        let first_index = skipped.map(|step| step.index.saturating_add(1)).max().unwrap_or(0);
        let keep = |steps: &[Step]| -> Vec<Step> {
            let moved = |step: &Step| Step {
                index: step.index.saturating_sub(first_index),
                after_ns: step.after_ns - cut.start,
                length_ns: step.length_ns,
            };
            steps.iter().filter(|step| cut.contains(&step.after_ns)).map(moved).collect()
        };
        let steps = keep(&self.steps);
        let pauses = Pauses::of(self);
        let unwatched_ns = (pauses.before(cut.end) - pauses.before(cut.start)).round() as u64;
        let watched = whole.length().saturating_sub(self.unwatched_ns).max(1);
        let of_time = (part.length().saturating_sub(unwatched_ns) as f64 / watched as f64).min(1.0);
        let is_complete = self.timed != 0 && self.steps.len() as u64 == self.timed;
        let of_steps = if is_complete { steps.len() as f64 / self.timed as f64 } else { of_time };
        let scaled = |figure: u64| (figure as f64 * of_steps).round() as u64;
        Some(Self {
            start_ns: part.start,
            end_ns: part.end,
            count: scaled(self.count),
            unwatched_ns,
            timed: scaled(self.timed),
            timed_ns: scaled(self.timed_ns),
            slowest: keep(&self.slowest),
            steps,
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
