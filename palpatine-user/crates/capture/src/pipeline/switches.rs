//! Waits without BPF, from perf's records of context switches.
//!
//! These records have no stacks. A blocked thread's is read through `/proc` if the collector catches
//! it waiting, and serves its shorter waits too. A preempted thread gets that of its last sample.

use palpatine_common::maps::Attributes;
use palpatine_common::unwind::Ending;
use palpatine_profile::StackId;
use rustc_hash::FxHashMap;

use super::batch::{BatchBuilder, Samples};
use super::stacks::RawStack;
use crate::events::records::{Switch, TaskAt};
use crate::events::registry::WaitEvents;

/// How many stacks are read in one round, which keeps a round short.
const MOST_PEEKS: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum Reason {
    Blocked,
    Preempted,
}

/// A wait that hasn't ended.
#[derive(Clone, Copy)]
struct OpenWait {
    start: u64,
    reason: Reason,
}

/// A wait that has ended, or several short ones that began within one interval's length.
struct ClosedWaits {
    start: u64,
    reason: Reason,
    length: u64,
    count: u32,
}

#[derive(Default)]
struct Thread {
    pid: u32,
    open: Option<OpenWait>,
    /// Whether reading the stack of its open wait has been tried.
    is_peeked: bool,
    /// Whether a stack that was read is still being unwound.
    is_unwinding: bool,
    /// Where it was last caught blocked.
    blocked_stack: Option<StackId>,
    /// Where it was last sampled in user mode.
    running_stack: Option<StackId>,
    unbooked: Vec<ClosedWaits>,
}

impl Thread {
    /// Closes the open wait at `time`, and returns its reason. It joins an earlier wait that began
    /// at most `merge_within` before.
    fn close(&mut self, time: u64, merge_within: u64) -> Option<Reason> {
        let OpenWait { start, reason } = self.open.take()?;
        let length = time.saturating_sub(start);
        // The two reasons alternate, so the last of each is among the last two.
        let recent = self.unbooked.iter_mut().rev().take(2).find(|earlier| {
            earlier.reason == reason && time.saturating_sub(earlier.start) <= merge_within
        });
        match recent {
            Some(earlier) => {
                earlier.length += length;
                earlier.count += 1;
            }
            None => self.unbooked.push(ClosedWaits { start, reason, length, count: 1 }),
        }
        Some(reason)
    }

    /// Books the closed waits with the stacks that are known now.
    fn book(&mut self, tid: u32, events: WaitEvents, batch: &mut BatchBuilder) {
        for waits in self.unbooked.drain(..).filter(|waits| waits.length != 0) {
            let at = TaskAt { pid: self.pid, tid, time: waits.start };
            let (event, stack) = match waits.reason {
                Reason::Blocked => (events.blocked, self.blocked_stack),
                Reason::Preempted => (events.run_queue, self.running_stack),
            };
            let stack =
                stack.unwrap_or_else(|| batch.stack(at, RawStack::new(&[], Ending::Unwalked), 0));
            batch.accounts.reached += u64::from(waits.count);
            batch.add_samples(Samples {
                at,
                attributes: Attributes::NONE,
                event,
                stack,
                count: waits.count,
                weight: waits.length,
            });
        }
    }
}

pub struct SwitchWaits {
    events: WaitEvents,
    /// By tid.
    threads: FxHashMap<u32, Thread>,
}

impl SwitchWaits {
    pub fn new(events: WaitEvents) -> Self {
        Self { events, threads: FxHashMap::default() }
    }

    /// Takes in a switch. They must come in the order of their times.
    pub fn apply(&mut self, at: TaskAt, switch: Switch, interval: u64) {
        let thread = self.threads.entry(at.tid).or_default();
        thread.pid = at.pid;
        let reason = match switch {
            Switch::In => {
                thread.close(at.time, interval);
                return;
            }
            Switch::Blocked => Reason::Blocked,
            Switch::Preempted => Reason::Preempted,
        };
        thread.open = Some(OpenWait { start: at.time, reason });
        thread.is_peeked = false;
    }

    /// Some of the threads that have blocked since their stacks were last read. Each is named once.
    pub fn threads_to_peek(&mut self, now: u64) -> Vec<TaskAt> {
        let is_due = |thread: &Thread| {
            let is_blocked = thread.open.is_some_and(|open| open.reason == Reason::Blocked);
            is_blocked && !thread.is_peeked && !thread.is_unwinding
        };
        let mut due = Vec::new();
        for (tid, thread) in
            self.threads.iter_mut().filter(|(_, thread)| is_due(thread)).take(MOST_PEEKS)
        {
            thread.is_peeked = true;
            due.push(TaskAt { pid: thread.pid, tid: *tid, time: now });
        }
        due
    }

    /// Notes that a blocked thread's stack was read, and is on its way through the unwinder.
    pub fn expect_blocked_stack(&mut self, tid: u32, batch: &mut BatchBuilder) {
        let thread = self.threads.entry(tid).or_default();
        // The waits so far keep the old stack. If there is none, the new one is the best guess.
        if thread.blocked_stack.is_some() {
            thread.book(tid, self.events, batch);
        }
        thread.is_unwinding = true;
    }

    pub fn set_blocked_stack(&mut self, tid: u32, stack: StackId) {
        let thread = self.threads.entry(tid).or_default();
        thread.blocked_stack = Some(stack);
        thread.is_unwinding = false;
    }

    /// Notes the user stack of a sample, which the thread's time on the run queue then goes to.
    pub fn set_running_stack(&mut self, tid: u32, stack: StackId, batch: &mut BatchBuilder) {
        let thread = self.threads.entry(tid).or_default();
        // The waits so far keep the old stack. If there is none, the new one is the best guess.
        if thread.running_stack.is_some() {
            let is_blocked = |waits: &mut ClosedWaits| waits.reason == Reason::Blocked;
            let blocked = thread.unbooked.extract_if(.., is_blocked).collect();
            thread.book(tid, self.events, batch);
            thread.unbooked = blocked;
        }
        thread.running_stack = Some(stack);
    }

    /// Forgets the threads' stacks, whose ids have become invalid. Those of blocked threads are
    /// read again.
    pub fn forget_stacks(&mut self) {
        for thread in self.threads.values_mut() {
            thread.blocked_stack = None;
            thread.running_stack = None;
            thread.is_peeked = false;
        }
    }

    /// Books all waits up to `now`, open ones too, and forgets the threads that have ended.
    pub fn book(&mut self, now: u64, batch: &mut BatchBuilder) {
        batch.waiting_threads =
            self.threads.values().filter(|thread| thread.open.is_some()).count();
        self.threads.retain(|tid, thread| {
            if thread.is_unwinding {
                return true;
            }
            thread.open = thread.close(now, 0).map(|reason| OpenWait { start: now, reason });
            thread.book(*tid, self.events, batch);
            batch.processes.live(thread.pid).is_some_and(|image| image.has_live_thread(*tid))
        });
    }
}
