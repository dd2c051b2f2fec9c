//! Waits without BPF, from perf's records of context switches.
//!
//! These have no stacks. A blocked thread's is read through `/proc` if the collector catches it
//! waiting, and serves its shorter waits too. A preempted thread gets that of its last sample.

use palpatine_common::unwind::Ending;
use rustc_hash::FxHashMap;

use crate::events::records::{Origin, Switch};
use crate::host::procfs;
use crate::pipeline::catalog::RawStack;
use crate::pipeline::tracker::Tracker;
use crate::sources::waits::Peeked;

/// Stacks that are read at one look.
const MOST_PEEKS: usize = 64;

/// A wait, or several short ones in one interval.
#[derive(Clone, Copy)]
struct Wait {
    start: u64,
    length: u64,
    count: u32,
    is_ready: bool,
}

#[derive(Default)]
struct Watched {
    pid: u32,
    /// The start of its present wait, and whether that is for a CPU.
    open: Option<(u64, bool)>,
    is_peeked: bool,
    /// Whether a stack that was read is still being unwound.
    is_unwinding: bool,
    /// The stacks of its blocked time and of its time without a CPU.
    stacks: [Option<u32>; 2],
    unbooked: Vec<Wait>,
}

pub struct Switches {
    /// The index of `off-cpu`.
    pub event: u32,
    threads: FxHashMap<u32, Watched>,
}

impl Watched {
    /// Closes the open wait at `time`, and returns its kind.
    fn close(&mut self, time: u64, interval: u64) -> Option<bool> {
        let (start, is_ready) = self.open.take()?;
        let length = time.saturating_sub(start);
        let is_near = |last: &&mut Wait| {
            last.is_ready == is_ready && time.saturating_sub(last.start) <= interval
        };
        match self.unbooked.iter_mut().rev().take(2).find(is_near) {
            Some(last) => (last.length, last.count) = (last.length + length, last.count + 1),
            None => self.unbooked.push(Wait { start, length, count: 1, is_ready }),
        }
        Some(is_ready)
    }

    fn book(&mut self, tid: u32, event: u32, tracker: &mut Tracker) {
        for Wait { start, length, count, is_ready } in
            self.unbooked.drain(..).filter(|wait| wait.length != 0)
        {
            let origin = Origin::new(self.pid, tid, start);
            let stack = self.stacks[usize::from(is_ready)]
                .unwrap_or_else(|| tracker.stack(origin, RawStack::new(&[], Ending::Unwalked), 0));
            tracker.accounts.reached += u64::from(count);
            tracker.wait(origin, event + u32::from(is_ready), stack, count, length);
        }
    }
}

impl Switches {
    pub fn new(event: u32) -> Self {
        Self { event, threads: FxHashMap::default() }
    }

    /// They must come in the order of their times.
    pub fn apply(&mut self, Origin { pid, tid, time, .. }: Origin, switch: Switch, interval: u64) {
        let thread = self.threads.entry(tid).or_default();
        thread.pid = pid;
        match switch {
            Switch::In => _ = thread.close(time, interval),
            _ => {
                (thread.open, thread.is_peeked) = (Some((time, switch == Switch::Preempted)), false)
            }
        }
    }

    /// Reads the stacks of the threads that have blocked since the last look.
    pub fn peek(&mut self, now: u64, tracker: &mut Tracker) -> Vec<(Origin, Peeked)> {
        let is_due = |thread: &Watched| {
            matches!(thread.open, Some((_, false))) && !thread.is_peeked && !thread.is_unwinding
        };
        let peek = |(tid, thread): (&u32, &mut Watched)| {
            thread.is_peeked = true;
            let peeked = Peeked::take(&procfs::thread_folder(thread.pid, *tid)?)?;
            if thread.stacks[0].is_some() {
                thread.book(*tid, self.event, tracker);
            }
            thread.is_unwinding = true;
            Some((Origin::new(thread.pid, *tid, now), peeked))
        };
        self.threads
            .iter_mut()
            .filter(|(_, thread)| is_due(thread))
            .take(MOST_PEEKS)
            .filter_map(peek)
            .collect()
    }

    /// Notes a stack that [`Switches::peek`] read, or that of a sample.
    pub fn note_stack(&mut self, tid: u32, stack: u32, is_peeked: bool) {
        let thread = self.threads.entry(tid).or_default();
        thread.stacks[usize::from(!is_peeked)] = Some(stack);
        thread.is_unwinding &= !is_peeked;
    }

    /// Books all waits up to `now`, open ones too.
    pub fn book(&mut self, now: u64, tracker: &mut Tracker) {
        tracker.waiting = self.threads.values().filter(|thread| thread.open.is_some()).count();
        self.threads.retain(|tid, thread| {
            if thread.is_unwinding {
                return true;
            }
            thread.open = thread.close(now, 0).map(|is_ready| (now, is_ready));
            thread.book(*tid, self.event, tracker);
            tracker
                .processes
                .live(thread.pid)
                .is_some_and(|image| image.threads.get(tid).is_some_and(|own| own.end.is_none()))
        });
    }
}
