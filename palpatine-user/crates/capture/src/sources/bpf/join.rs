//! Turns the kernel's counts into samples, joining each with its chain and its stack copy.
//!
//! Every sample is counted in the kernel, copy or not. A copy only replaces the unfinished user
//! part of a stack, so a copy that is late or lost costs completeness and never a sample.

use palpatine_common::in_kernel;
use palpatine_common::maps::{Count, Delta};
use palpatine_common::unwind::Ending;
use palpatine_profile::Reading;
use rustc_hash::FxHashMap;

use super::sheets::Drained;
use super::waits::Waits;
use crate::TASK_COUNTERS;
use crate::events::records::Origin;
use crate::pipeline::aging::Aging;
use crate::pipeline::catalog::RawStack;
use crate::pipeline::tracker::Tracker;
use crate::process::copies::{LONGEST_WAIT, Unwound};
use crate::runtimes::python::{self, CodeObject};

/// Words of chains and code objects that are taken in before the kernel is asked to send them anew.
const MOST_WORDS: usize = 1 << 18;

/// What a count knows its copy by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Ticket {
    /// The CPU, the event, and the copy's number among theirs.
    Sample(usize, u32, u32),
    /// The thread, and the number in the copy. Many waits may share one.
    Wait(u32, u32),
}

/// A count whose copy hasn't been unwound yet.
struct Held {
    ticket: Ticket,
    count: Count,
    callers: Box<[u64]>,
    since: u64,
}

#[derive(Default)]
pub struct Join {
    chains: Aging<Box<[u64]>>,
    words: usize,
    seed: u64,
    held: Vec<Held>,
    /// Each with the time at which it was last needed.
    pub unwound: FxHashMap<Ticket, (Unwound<Ticket>, u64)>,
    pub entries: u64,
    pub waits: Option<Waits>,
    /// The counter of regions' visits.
    visits: usize,
}

impl Join {
    pub fn new(waits: Option<Waits>, visits: usize) -> Self {
        Self { waits, visits, ..Self::default() }
    }

    /// The seed for the next side, and whether it is new, so that [`Join::forget_unused`] is due
    /// once the present side is drained.
    pub fn next_seed(&mut self) -> (u64, bool) {
        let full = self.words > MOST_WORDS;
        self.seed += u64::from(full);
        (palpatine_common::mix(self.seed, 0), full)
    }

    /// A wait that is still open goes on using a chain of an old seed.
    pub fn forget_unused(&mut self, tracker: &mut Tracker) {
        self.chains.age();
        tracker.catalog.code_objects.age();
        self.words = 0;
    }

    pub fn note_code(&mut self, id: u64, code: CodeObject, tracker: &mut Tracker) {
        let words = code.size() / 8;
        self.words += if tracker.catalog.code_objects.insert(id, code) { words } else { 0 };
    }

    pub fn add(&mut self, drained: &Drained, now: u64, tracker: &mut Tracker) {
        for (hash, callers) in drained.chains() {
            if self.chains.insert(hash, callers.into()) {
                self.words += callers.len() + 4;
            }
        }
        // Deltas go first: they say which cgroup and user the samples belong to.
        for Delta { time, values, pid, tid, source, user, cgroup, region, .. } in
            drained.deltas.iter().copied()
        {
            let origin = Origin { pid, tid, time, region };
            if cgroup != 0 {
                tracker.processes.identify(origin, (cgroup, user));
            }
            let (thread, exact) =
                (Some(tracker.thread(origin)), values.map(|value| Reading::exact(value as f64)));
            match source {
                Delta::TASK => tracker.readings(time, thread, exact.into_iter().enumerate()),
                Delta::VISIT => tracker.readings(time, thread, [(self.visits, exact[0])]),
                _ => tracker.readings(
                    time,
                    thread,
                    [(
                        TASK_COUNTERS.len() + source as usize,
                        Reading::scaled(values[0], values[1], values[2]),
                    )],
                ),
            }
        }
        self.entries += drained.counts.len() as u64;
        for mut count in drained.counts.iter().copied() {
            if self.waits.as_ref().is_none_or(|waits| waits.clip(&mut count)) {
                self.take(count, drained.cpu, now, tracker);
            } else {
                tracker.further_samples -= i64::from(count.samples);
            }
        }
    }

    /// Books what has passed of the waits that have been open for longer than `least`.
    pub fn add_open_waits(&mut self, now: u64, least: u64, tracker: &mut Tracker) {
        let Some(waits) = &mut self.waits else { return };
        let counts = waits.open(now, least);
        tracker.waiting = waits.crowd();
        tracker.further_samples += counts.len() as i64;
        counts.into_iter().for_each(|count| self.take(count, 0, now, tracker));
        self.settle(now, tracker);
    }

    fn take(&mut self, count: Count, cpu: usize, now: u64, tracker: &mut Tracker) {
        let is_wait = self.waits.as_ref().is_some_and(|waits| count.event >= waits.event);
        let callers = self.chains.get(count.chain).map_or(&[][..], |callers| callers);
        if count.copy == 0 {
            return book(
                &count,
                is_wait,
                own_stack(&count, callers, &mut Vec::new(), tracker),
                tracker,
            );
        }
        let ticket = if is_wait {
            Ticket::Wait(count.tid, count.copy)
        } else {
            Ticket::Sample(cpu, count.event, count.copy)
        };
        self.held.push(Held { ticket, count, callers: callers.into(), since: now });
    }

    /// Books the counts whose copies are ready, or overdue at `now`.
    pub fn settle(&mut self, now: u64, tracker: &mut Tracker) {
        self.held.retain(|Held { ticket, count, callers, since }| {
            let (is_wait, mut addresses) = (matches!(ticket, Ticket::Wait(..)), Vec::new());
            let found =
                self.unwound.get_mut(ticket).filter(|(copy, _)| copy.origin.tid == count.tid);
            let stack = match found {
                Some((copy, used)) if improves(copy, count) => {
                    *used = if is_wait { now } else { 0 };
                    // A sample's leaf is the instruction that its event blames.
                    let kernel = callers.iter().copied().take_while(|address| in_kernel(*address));
                    addresses.extend([count.leaf].into_iter().chain(kernel).filter(|_| !is_wait));
                    addresses
                        .extend(&copy.addresses[usize::from(!is_wait && !in_kernel(count.leaf))..]);
                    addresses.extend(python::replace_native(callers, &copy.tops));
                    RawStack::new(&addresses, copy.ending)
                }
                None if now.saturating_sub(*since) <= LONGEST_WAIT => return true,
                _ => own_stack(count, callers, &mut addresses, tracker),
            };
            book(count, is_wait, stack, tracker);
            false
        });
        self.unwound.retain(|_, (_, used)| now.saturating_sub(*used) <= 2 * LONGEST_WAIT);
    }
}

/// A copy has only 64 KB, so it may not get as far as the kernel did.
fn improves(copy: &Unwound<Ticket>, count: &Count) -> bool {
    let had_nothing =
        [Ending::Loading, Ending::Unwalked].iter().any(|ending| *ending as u32 == count.ending);
    !copy.addresses.is_empty() && (copy.ending != Ending::CopyTooShort || had_nothing)
}

/// The stack that the kernel found. `addresses` is room for it.
fn own_stack<'a>(
    count: &Count,
    callers: &'a [u64],
    addresses: &'a mut Vec<u64>,
    tracker: &mut Tracker,
) -> RawStack<'a> {
    let image = tracker.processes.at(count.pid, count.time);
    if !image.is_steady() {
        // A frame in a library that had just replaced another is right, but not its callers.
        *addresses = [&[count.leaf], callers].concat();
        if let Some(last) =
            addresses.iter().position(|address| image.was_stale(*address, count.time))
        {
            return RawStack::new(&addresses[..=last], Ending::Replaced);
        }
    }
    let ending = Ending::ALL.get(count.ending as usize).copied().unwrap_or(Ending::Unsupported);
    RawStack { leaf: count.leaf, callers, hash: count.chain, ending }
}

fn book(count: &Count, is_wait: bool, stack: RawStack, tracker: &mut Tracker) {
    let origin = Origin { pid: count.pid, tid: count.tid, time: count.time, region: count.region };
    let stack = tracker.stack(origin, stack, if is_wait { 0 } else { count.samples });
    let book = if is_wait { Tracker::wait } else { Tracker::sample };
    book(tracker, origin, count.event, stack, count.samples, count.weight);
}
