//! Turns one loop's hits into windows of counted and timed iterations.

use palpatine_common::mix;
use palpatine_profile::{Step, StepWindow};

use super::breakpoint::Hit;

/// A window lasts this many nanoseconds, or this part of the recording's age if that is longer. So
/// the windows of a run grow with the logarithm of its length.
const SHORTEST_WINDOW: u64 = 600_000_000;
const WINDOWS_IN_AGE: u64 = 64;
/// How many of a window's iterations are kept at random, and how many of its longest.
const PICKED_STEPS: usize = 96;
const SLOWEST_STEPS: usize = 3;

/// Some samples of the loop's thread.
#[derive(Clone, Copy)]
pub struct Sampled {
    pub time: u64,
    pub samples: u32,
    pub is_inside: bool,
}

/// A time in which the loop isn't watched.
struct Gap {
    start: u64,
    /// The thread's samples since then, and those of them that were in the loop.
    samples: u64,
    inside: u64,
    /// The samples that came after the last one in the loop.
    since_inside: u64,
}

impl Gap {
    fn new(start: u64) -> Self {
        Self { start, samples: 0, inside: 0, since_inside: 0 }
    }

    /// The part of the time up to `end` that was spent in the loop, going by these samples.
    fn time_inside(&self, end: u64, samples: u64) -> u64 {
        let share = if samples == 0 { 1.0 } else { self.inside as f64 / samples as f64 };
        (end.saturating_sub(self.start) as f64 * share) as u64
    }
}

enum State {
    /// The loop hasn't been seen.
    Unseen,
    Unwatched(Gap),
    /// An iteration began at this time. It is interrupted if a loop around it has come round since.
    Running {
        since: u64,
        is_interrupted: bool,
    },
}

/// Times count from the recording's time 0. The windows lack what identifies the loop.
pub struct Tally {
    state: State,
    window: StepWindow,
    /// The last time at which the thread is known to have been in the loop.
    last_inside: u64,
    /// The samples since the last hit, and those of them that were outside the loop.
    samples: u64,
    samples_outside: u64,
    /// What a hit adds to its step. It is taken off, or the unwatched steps would seem fewer.
    pub hit_ns: u64,
    pub closed: Vec<StepWindow>,
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            state: State::Unseen,
            window: StepWindow::default(),
            last_inside: 0,
            samples: 0,
            samples_outside: 0,
            hit_ns: 0,
            closed: Vec::new(),
        }
    }
}

impl Tally {
    /// Takes the samples and hits of one look, and the times of the hits of the loops around this
    /// one. Each list is in the order of time.
    pub fn add(&mut self, samples: &[Sampled], hits: &[Hit], outer_hits: &[u64]) {
        let mut samples = samples.iter().copied().peekable();
        let mut outer_hits = outer_hits.iter().copied().peekable();
        for hit in hits.iter().map(Some).chain([None]) {
            let until = hit.map_or(u64::MAX, |hit| hit.time);
            while let Some(sampled) = samples.next_if(|sampled| sampled.time < until) {
                self.add_samples(sampled);
            }
            while let Some(time) = outer_hits.next_if(|time| *time < until) {
                if let State::Running { since, is_interrupted } = &mut self.state {
                    *is_interrupted |= time > *since;
                }
            }
            if let Some(hit) = hit {
                self.add_hit(*hit);
            }
        }
    }

    fn add_samples(&mut self, Sampled { time, samples, is_inside }: Sampled) {
        if is_inside {
            self.last_inside = self.last_inside.max(time);
            self.note_inside(time);
        }
        if let State::Running { .. } = self.state {
            self.samples += u64::from(samples);
            self.samples_outside += if is_inside { 0 } else { samples.into() };
        }
        if let State::Unwatched(gap) = &mut self.state
            && time >= gap.start
        {
            let samples = u64::from(samples);
            gap.samples += samples;
            gap.inside += if is_inside { samples } else { 0 };
            gap.since_inside = if is_inside { 0 } else { gap.since_inside + samples };
        }
    }

    /// Moves the loop's start back to `time` if that is earlier. A stack that had to wait for its
    /// unwind table comes later than those after it.
    fn note_inside(&mut self, time: u64) {
        let is_first_window =
            self.closed.is_empty() && self.window.count == 0 && self.window.unwatched_ns == 0;
        match &mut self.state {
            State::Unseen => self.state = State::Unwatched(Gap::new(time)),
            State::Unwatched(gap) if is_first_window && time < self.window.start_ns => {
                gap.start = time
            }
            _ => return,
        }
        self.window.start_ns = time;
    }

    fn add_hit(&mut self, hit: Hit) {
        match self.state {
            State::Unseen => self.window.start_ns = hit.time,
            State::Unwatched(ref gap) => {
                self.window.unwatched_ns += gap.time_inside(hit.time, gap.samples);
            }
            State::Running { since, is_interrupted } => {
                if !is_interrupted {
                    self.add_step(since, hit.time);
                }
                let length = SHORTEST_WINDOW.max(hit.time / WINDOWS_IN_AGE);
                if hit.time.saturating_sub(self.window.start_ns) >= length {
                    self.close_window(hit.time);
                }
            }
        }
        self.last_inside = self.last_inside.max(hit.time);
        self.samples = 0;
        self.samples_outside = 0;
        if hit.is_last {
            // The iteration that begins here is estimated together with those that follow it.
            self.state = State::Unwatched(Gap::new(hit.time));
        } else {
            self.window.count += 1;
            self.state = State::Running { since: hit.time, is_interrupted: false };
        }
    }

    fn add_step(&mut self, start: u64, end: u64) {
        let window = &mut self.window;
        let step = Step {
            index: window.count.saturating_sub(1) as u32,
            after_ns: start.saturating_sub(window.start_ns),
            length_ns: end.saturating_sub(start).saturating_sub(self.hit_ns).max(1),
        };
        window.samples += self.samples;
        window.samples_outside += self.samples_outside;
        window.timed += 1;
        window.timed_ns += step.length_ns;
        // Reservoir sampling: every step is equally likely to be kept, whatever rhythm they have.
        if window.steps.len() < PICKED_STEPS {
            window.steps.push(step);
        } else if let Some(old) = window.steps.get_mut((mix(start, end) % window.timed) as usize) {
            *old = step;
        }
        let rank = window.slowest.partition_point(|slow| slow.length_ns >= step.length_ns);
        window.slowest.insert(rank, step);
        window.slowest.truncate(SLOWEST_STEPS);
    }

    fn close_window(&mut self, end: u64) {
        let next = StepWindow { start_ns: end, ..StepWindow::default() };
        let mut window = std::mem::replace(&mut self.window, next);
        window.end_ns = end.max(window.start_ns);
        window.steps.sort_by_key(|step| step.index);
        if window.steps.len() as u64 == window.timed {
            window.slowest.clear();
        }
        self.closed.push(window);
    }

    /// The breakpoint is taken away. The present iteration is estimated with those that follow it.
    pub fn stop_watching(&mut self) {
        if let State::Running { since, .. } = self.state {
            self.window.count -= 1;
            self.state = State::Unwatched(Gap::new(since));
        }
    }

    /// The thread or the recording has ended.
    pub fn finish(&mut self) {
        if let State::Unwatched(gap) = &self.state {
            let samples = gap.samples - gap.since_inside;
            self.window.unwatched_ns += gap.time_inside(self.last_inside, samples);
        }
        self.close_window(self.last_inside);
        self.state = State::Unseen;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn inside(milliseconds: std::ops::Range<u64>) -> Vec<Sampled> {
        milliseconds.map(|time| Sampled { time: time * MS, samples: 1, is_inside: true }).collect()
    }

    fn hits(milliseconds: impl Iterator<Item = u64>) -> Vec<Hit> {
        milliseconds.map(|time| Hit { time: time * MS, is_last: false }).collect()
    }

    fn sum(tally: &Tally, figure: fn(&StepWindow) -> u64) -> u64 {
        tally.closed.iter().map(figure).sum()
    }

    #[test]
    fn counted_and_unwatched_time_add_up_to_the_loop() {
        // Steps of 10 ms run from 100 ms to 2100 ms. The credit runs out at 500 ms, until 800 ms.
        let mut tally = Tally::default();
        tally.add(&inside(120..150), &[], &[]);
        tally.add(&inside(100..120), &[], &[]);
        let mut first = hits((160..=500).step_by(10));
        first.last_mut().unwrap().is_last = true;
        tally.add(&inside(150..790), &first, &[]);
        tally.add(&inside(790..2100), &hits((800..2100).step_by(10)), &[]);
        tally.finish();

        assert_eq!(sum(&tally, |window| window.unwatched_ns), 360 * MS);
        assert_eq!(sum(&tally, |window| window.count), 200 - 36);
        assert!(tally.closed.iter().flat_map(|w| &w.steps).all(|step| step.length_ns == 10 * MS));
        assert!(tally.closed.windows(2).all(|pair| pair[0].end_ns == pair[1].start_ns));
    }

    #[test]
    fn an_inner_loops_last_iteration_is_not_timed() {
        let mut tally = Tally::default();
        tally.add(&[], &hits([1, 2, 3].into_iter()), &[50 * MS]);
        tally.add(&[], &hits([51, 52].into_iter()), &[]);
        tally.finish();
        assert_eq!(sum(&tally, |window| window.count), 5);
        assert_eq!(sum(&tally, |window| window.timed_ns), 3 * MS);
    }
}
