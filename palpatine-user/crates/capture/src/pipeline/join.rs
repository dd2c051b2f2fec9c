//! Turns the kernel programs' counts into samples, joining each with its chain and its stack copy.
//!
//! Every sample is counted in the kernel, copy or not. A copy only replaces the unfinished user
//! part of a stack, so a copy that is late or lost costs completeness and never a sample.

use palpatine_common::maps::{Count, HookStack, Thread};
use palpatine_common::subjects::waker;
use palpatine_common::unwind::Ending;
use palpatine_common::{in_kernel, mix};
use palpatine_objects::address_space::{Address, UnwoundStack};
use palpatine_profile::EventId;
use rustc_hash::FxHashMap;

use super::aging::Aging;
use super::batch::{BatchBuilder, Samples};
use super::delivery::{CopyId, Drained};
use super::deltas::Deltas;
use super::memory::MemorySamples;
use super::open_waits::OpenWaits;
use super::stacks::RawStack;
use super::subjects::Subject;
use crate::events::records::TaskAt;
use crate::process::copies::LONGEST_WAIT;
use crate::runtimes::{self, Code};

/// Words of chains and of runtimes' code that are taken in before the kernel is asked to send them anew.
const MOST_WORDS: usize = 1 << 18;
/// About how many words a chain takes in memory besides its callers.
const CHAIN_OVERHEAD: usize = 4;
/// A wait's copy is known by its thread, so its CPU doesn't matter.
const ANY_CPU: usize = 0;

/// A count whose copy hasn't been unwound yet.
struct HeldCount {
    copy: CopyId,
    count: Count,
    /// Its own copy of the chain, which may age out meanwhile.
    callers: Box<[u64]>,
    since: u64,
}

/// A stack copy that has been unwound.
struct ReadyCopy {
    tid: u32,
    stack: UnwoundStack,
    /// When it arrived, or a wait last used it. It is 0 once no count can need it any more.
    last_needed: u64,
}

#[derive(Default)]
pub struct Join {
    /// The callers of each chain, by its hash.
    chains: Aging<Box<[u64]>>,
    /// The size of what came since the seed last changed.
    words: usize,
    /// Counts the changes of the seed.
    generation: u64,
    /// Whether the seed has changed, so that the next drain is the last with the old one.
    must_age: bool,
    /// Whether buffers were drained since the held counts were last looked at.
    has_drained: bool,
    /// This round's waits whose chains haven't come. A wait's chain is in the buffers of the CPU on
    /// which it began, and its count in those of the CPU on which it ended, which may be drained first.
    before_their_chains: Vec<Count>,
    held: Vec<HeldCount>,
    ready: FxHashMap<CopyId, ReadyCopy>,
    open_waits: OpenWaits,
    pub deltas: Deltas,
    /// How many counts the kernel has delivered.
    pub entries: u64,
}

impl Join {
    /// The seed for the side that the kernel writes to next. A new one makes it send every chain
    /// and note again, so that the old ones can be forgotten.
    pub fn next_seed(&mut self) -> u64 {
        if self.words > MOST_WORDS {
            self.generation += 1;
            self.must_age = true;
        }
        mix(self.generation, 0)
    }

    /// Remembers what the id in a runtime's frames stands for.
    pub fn add_runtime_code(&mut self, id: u64, code: Box<dyn Code>, batch: &mut BatchBuilder) {
        let words = code.size() / 8;
        if batch.runtime_code.insert(id, code) {
            self.words += words;
        }
    }

    /// Counts a note that the collector has to remember, by its bytes.
    pub fn count_note(&mut self, bytes: usize) {
        self.words += bytes / 8 + CHAIN_OVERHEAD;
    }

    pub fn add_copy(&mut self, id: CopyId, tid: u32, stack: UnwoundStack, now: u64) {
        self.ready.insert(id, ReadyCopy { tid, stack, last_needed: now });
    }

    pub fn add_buffers(&mut self, drained: Drained, batch: &mut BatchBuilder) {
        self.has_drained = true;
        for (hash, callers) in drained.chains() {
            if self.chains.insert(hash, callers.into()) {
                self.words += callers.len() + CHAIN_OVERHEAD;
            }
        }
        // Deltas go first: they say which cgroup and user the samples belong to.
        for delta in drained.deltas {
            self.deltas.book(delta, drained.cpu, batch);
        }
        self.entries += drained.counts.len() as u64;
        for mut count in drained.counts.iter().copied() {
            if is_wait(&count, batch) {
                self.open_waits.clip(&mut count);
                if count.weight == 0 {
                    batch.extra_samples -= i64::from(count.samples);
                    continue;
                }
                let waker = batch.subjects.waker_chain(count.attributes.subject);
                if self.lacks_chain(count.chain) || self.lacks_chain(waker) {
                    self.before_their_chains.push(count);
                    continue;
                }
            }
            self.book_or_hold(count, drained.cpu, drained.time, batch);
        }
    }

    /// Books what has passed of the waits that have been open for longer than `shortest`.
    pub fn add_open_waits(
        &mut self,
        threads: &[Thread],
        now: u64,
        shortest: u64,
        batch: &mut BatchBuilder,
    ) {
        let Some(events) = batch.registry.waits else { return };
        let counts = self.open_waits.look(threads, events, now, shortest);
        batch.waiting_threads = self.open_waits.thread_count();
        batch.extra_samples += counts.len() as i64;
        for count in counts {
            self.book_or_hold(count, ANY_CPU, now, batch);
        }
        self.release_held(now, batch);
    }

    fn lacks_chain(&mut self, chain: u64) -> bool {
        chain != 0 && self.chains.get(chain).is_none()
    }

    /// Makes the attributes of a wait, while the chain of its waker is at hand.
    fn define_waker(&mut self, count: &Count, batch: &mut BatchBuilder) {
        let Some(&Subject::Wait(note)) = batch.subjects.by_id.get(count.attributes.subject.into())
        else {
            return;
        };
        if note.waker != waker::THREAD || batch.knows_attributes(count.attributes) {
            return;
        }
        let HookStack { chain, leaf, ending, .. } = note.waker_stack;
        let callers = self.chains.get(chain).map_or(&[][..], |callers| callers);
        let ending = ending_of(ending);
        let hash = if callers.is_empty() { 0 } else { chain };
        let at =
            TaskAt { pid: note.waker_pid, tid: note.waker_tid, time: count.time + count.weight };
        let stack = batch.stack(at, RawStack { leaf, callers, hash, ending }, 0);
        batch.attributes(task_of(count), count.attributes, Some(stack));
    }

    fn book_or_hold(&mut self, mut count: Count, cpu: usize, now: u64, batch: &mut BatchBuilder) {
        if count.attributes.subject != 0 {
            self.define_waker(&count, batch);
        }
        if self.lacks_chain(count.chain) {
            // Under its own hash, the empty stack would be remembered for all later counts of the chain.
            count.chain = 0;
            count.ending = Ending::Unwalked as u32;
        }
        let callers = self.chains.get(count.chain).map_or(&[][..], |callers| callers);
        let number = count.copy;
        if number == 0 {
            return book_as_walked(&count, callers, &mut self.deltas.memory, batch);
        }
        let copy = if is_from_hook(&count, batch) {
            CopyId::Hook { tid: count.tid, number }
        } else {
            CopyId::Sample { cpu, event: event_of(&count), number }
        };
        self.held.push(HeldCount { copy, count, callers: callers.into(), since: now });
    }

    /// Finishes a round. Looking at the held counts can wait for the next one that drains buffers.
    pub fn end_round(&mut self, now: u64, batch: &mut BatchBuilder) {
        if !std::mem::take(&mut self.has_drained) {
            return;
        }
        for count in std::mem::take(&mut self.before_their_chains) {
            self.book_or_hold(count, ANY_CPU, now, batch);
        }
        if std::mem::take(&mut self.must_age) {
            // They age and aren't dropped, since an open wait goes on using a chain of an old seed.
            self.chains.age();
            batch.runtime_code.age();
            batch.subjects.by_id.age();
            self.words = 0;
        }
        self.release_held(now, batch);
    }

    /// Books the counts whose copies are ready, or overdue at `now`.
    pub fn release_held(&mut self, now: u64, batch: &mut BatchBuilder) {
        let memory = &mut self.deltas.memory;
        self.held.retain(|HeldCount { copy, count, callers, since }| {
            // After a lost record, the nth copy to arrive may be another thread's.
            match self.ready.get_mut(copy).filter(|ready| ready.tid == count.tid) {
                Some(ready) if is_improvement(&ready.stack, count) => {
                    ready.last_needed = if is_from_hook(count, batch) { now } else { 0 };
                    book_from_copy(count, callers, &ready.stack, memory, batch);
                }
                None if now.saturating_sub(*since) <= LONGEST_WAIT => return true,
                _ => book_as_walked(count, callers, memory, batch),
            }
            false
        });
        self.ready.retain(|_, ready| now.saturating_sub(ready.last_needed) <= 2 * LONGEST_WAIT);
    }
}

fn event_of(count: &Count) -> EventId {
    EventId::new(count.event as usize)
}

fn task_of(count: &Count) -> TaskAt {
    TaskAt { pid: count.pid, tid: count.tid, time: count.time }
}

fn is_wait(count: &Count, batch: &BatchBuilder) -> bool {
    batch.registry.is_wait(event_of(count))
}

fn is_from_hook(count: &Count, batch: &BatchBuilder) -> bool {
    batch.registry.is_from_hook(event_of(count))
}

fn ending_of(number: u32) -> Ending {
    Ending::ALL.get(number as usize).copied().unwrap_or(Ending::Unsupported)
}

/// A copy has only 64 KB of one stack, so it may not get as far as the kernel did.
fn is_improvement(copy: &UnwoundStack, count: &Count) -> bool {
    let had_nothing = [Ending::Loading as u32, Ending::Unwalked as u32].contains(&count.ending);
    !copy.addresses.is_empty() && (!copy.ending.is_end_of_copy() || had_nothing)
}

/// Books a count with the native user frames of its copy, and all others from its chain.
fn book_from_copy(
    count: &Count,
    callers: &[u64],
    copy: &UnwoundStack,
    memory: &mut Option<MemorySamples>,
    batch: &mut BatchBuilder,
) {
    let walked = [&[count.leaf], callers].concat();
    let kernel_frames = walked.iter().take_while(|address| in_kernel(**address)).count();
    let mut words = [&walked[..kernel_frames], &copy.addresses].concat();
    // A sample's leaf is the instruction that its event blames, which need not be the next one.
    if !is_from_hook(count, batch) && !runtimes::is_generated_frame(words[0]) {
        words[0] = count.leaf;
    }
    // The kernel has seen the frames of generated code when they ran, and the collector only later.
    for (word, seen) in words.iter_mut().zip(&walked) {
        if runtimes::is_generated_frame(*seen) && runtimes::is_generated_frame(*word) {
            *word = *seen;
        }
    }
    words.extend(runtimes::runtime_words_for(callers, &copy.frame_ends));
    book(count, RawStack::new(&words, copy.ending), memory, batch);
}

/// Books a count with the stack that the kernel found.
fn book_as_walked(
    count: &Count,
    callers: &[u64],
    memory: &mut Option<MemorySamples>,
    batch: &mut BatchBuilder,
) {
    let space = &batch.processes.image_at(task_of(count)).space;
    if !space.is_steady() {
        // A frame in a library that had just replaced another is right, but the kernel found its
        // callers with the other's table.
        let words = [&[count.leaf], callers].concat();
        if let Some(last) =
            words.iter().position(|word| space.was_stale(Address(*word), count.time))
        {
            return book(count, RawStack::new(&words[..=last], Ending::Replaced), memory, batch);
        }
    }
    let ending = ending_of(count.ending);
    book(count, RawStack { leaf: count.leaf, callers, hash: count.chain, ending }, memory, batch);
}

fn book(
    count: &Count,
    raw: RawStack,
    memory: &mut Option<MemorySamples>,
    batch: &mut BatchBuilder,
) {
    let at = task_of(count);
    let hits = if is_from_hook(count, batch) { 0 } else { count.samples };
    let stack = batch.stack(at, raw, hits);
    if let Some(memory) = memory
        && batch.registry.memory.is_some_and(|events| events.growth == event_of(count))
    {
        memory.add_stack(at, count.attributes, raw, stack, batch);
    }
    batch.add_samples(Samples {
        at,
        attributes: count.attributes,
        event: event_of(count),
        stack,
        count: count.samples,
        weight: count.weight,
    });
}
