//! Turns the kernel's counts into samples, joining each with its chain and its stack copy.
//!
//! Every sample is counted in the kernel, copy or not. A copy only replaces the unfinished user
//! part of a stack, so a copy that is late or lost costs completeness and never a sample.

use palpatine_common::in_kernel;
use palpatine_common::maps::{Count, Delta};
use palpatine_common::unwind::Ending;
use rustc_hash::FxHashMap;

use super::sheets::Drained;
use crate::capture::TASK_COUNTERS;
use crate::capture::catalog::RawStack;
use crate::capture::copies::{LONGEST_WAIT, Unwound};
use crate::capture::records::Origin;
use crate::capture::tracker::Tracker;
use crate::profile::Reading;

/// Words of chains that are kept before the kernel is asked to send them anew.
const MOST_CHAIN_WORDS: usize = 1 << 19;

/// A copy's CPU, event and number.
pub type Ticket = (usize, u32, u32);

#[derive(Default)]
pub struct Join {
    chains: FxHashMap<u64, Box<[u64]>>,
    chain_words: usize,
    seed: u64,
    /// Counts whose copies haven't been unwound yet, with their callers.
    waiting: Vec<(Ticket, Count, Box<[u64]>)>,
    pub unwound: FxHashMap<Ticket, Unwound<Ticket>>,
    pub entries: u64,
}

impl Join {
    /// The seed for the next side, and whether it is new, so that [`Join::forget_chains`] is due
    /// once the present side is drained.
    pub fn next_seed(&mut self) -> (u64, bool) {
        let full = self.chain_words > MOST_CHAIN_WORDS;
        self.seed += u64::from(full);
        (palpatine_common::mix(self.seed, 0), full)
    }

    pub fn forget_chains(&mut self) {
        self.chains.clear();
        self.chain_words = 0;
    }

    pub fn add(&mut self, drained: &Drained, tracker: &mut Tracker) {
        for (hash, callers) in drained.chains() {
            if self.chains.insert(hash, callers.into()).is_none() {
                self.chain_words += callers.len() + 4;
            }
        }
        // Deltas go first: they say which cgroup and user the samples belong to.
        for Delta { time, values, pid, tid, source, user, cgroup } in drained.deltas.iter().copied()
        {
            let origin = Origin { pid, tid, time };
            if cgroup != 0 {
                tracker.processes.identify(origin, (cgroup, user));
            }
            let thread = tracker.thread(origin);
            if source == Delta::TASK {
                tracker.readings(
                    time,
                    thread,
                    values.map(|value| Reading::exact(value as f64)).into_iter().enumerate(),
                );
            } else {
                let reading = Reading::scaled(values[0], values[1], values[2]);
                tracker.readings(time, thread, [(TASK_COUNTERS.len() + source as usize, reading)]);
            }
        }
        self.entries += drained.counts.len() as u64;
        for count in drained.counts {
            let callers = self.chains.get(&count.chain).map_or(&[][..], |callers| callers);
            if count.copy == 0 {
                book(count, callers, tracker);
            } else {
                self.waiting.push(((drained.cpu, count.event, count.copy), *count, callers.into()));
            }
        }
    }

    /// Books the counts whose copies are ready, or overdue at `now`.
    pub fn settle(&mut self, now: u64, tracker: &mut Tracker) {
        self.waiting.retain(|(ticket, count, callers)| {
            match self.unwound.remove(ticket).filter(|copy| copy.origin.tid == count.tid) {
                Some(copy) if improves(&copy, count) => {
                    let kernel = callers.iter().copied().take_while(|address| in_kernel(*address));
                    let user =
                        copy.addresses.iter().copied().skip(usize::from(!in_kernel(count.leaf)));
                    let addresses: Vec<u64> =
                        [count.leaf].into_iter().chain(kernel).chain(user).collect();
                    tracker.sample(
                        origin(count),
                        count.event,
                        RawStack::new(&addresses, copy.ending),
                        1,
                        count.weight,
                    );
                }
                None if now.saturating_sub(count.time) <= LONGEST_WAIT => return true,
                _ => book(count, callers, tracker),
            }
            false
        });
        self.unwound.retain(|_, copy| now.saturating_sub(copy.origin.time) <= 2 * LONGEST_WAIT);
    }
}

/// A copy has only 64 KB, so it may not get as far as the kernel did.
fn improves(copy: &Unwound<Ticket>, count: &Count) -> bool {
    !copy.addresses.is_empty()
        && (copy.ending != Ending::CopyTooShort || count.ending == Ending::Loading as u32)
}

fn origin(count: &Count) -> Origin {
    Origin { pid: count.pid, tid: count.tid, time: count.time }
}

/// Books a count with the stack that the kernel found.
fn book(count: &Count, callers: &[u64], tracker: &mut Tracker) {
    let ending = Ending::ALL.get(count.ending as usize).copied().unwrap_or(Ending::Unsupported);
    let mut addresses: Vec<u64>;
    let mut stack = RawStack { leaf: count.leaf, callers, hash: count.chain, ending };
    let image = tracker.processes.at(count.pid, count.time);
    if !image.is_steady() {
        // A frame in a library that had just replaced another is right, but not its callers.
        addresses = [&[count.leaf], callers].concat();
        if let Some(last) =
            addresses.iter().position(|address| image.was_stale(*address, count.time))
        {
            addresses.truncate(last + 1);
            stack = RawStack::new(&addresses, Ending::Replaced);
        }
    }
    tracker.sample(origin(count), count.event, stack, count.samples, count.weight);
}
