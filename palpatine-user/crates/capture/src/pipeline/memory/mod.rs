//! Follows the sampled pages of `--memory`, to tell what was resident at the peak and at the end.

mod ledger;

use std::cell::OnceCell;
use std::mem;
use std::rc::Rc;

use palpatine_common::maps::{Attributes, Delta};
use palpatine_common::unwind::Ending;
use palpatine_profile::{EventId, Owner, StackId};
use rustc_hash::FxHashMap;

use self::ledger::{Block, Change, Ledger};
use super::batch::BatchBuilder;
use super::stacks::RawStack;
use crate::events::records::TaskAt;
use crate::host::cpus;
use crate::process::image::ImageId;

/// Who made a block resident.
struct Toucher {
    at: TaskAt,
    owner: Owner,
    stack: StackId,
    /// What a later window makes its own ids of. A recording keeps its ids, and has none.
    raw: Option<Box<RawSample>>,
}

/// A sample's attributes and stack as the kernel programs gave them.
struct RawSample {
    attributes: Attributes,
    /// The leaf, and then its callers.
    words: Vec<u64>,
    ending: Ending,
}

/// A sample's stack may wait for its unwind table, so this is filled in after its block is made.
type Holder = Rc<OnceCell<Toucher>>;

pub struct MemorySamples {
    ledger: Ledger<Holder>,
    /// The changes that earlier ones may still come for, with their times.
    pending: Vec<(u64, ImageId, Change<Holder>)>,
    /// The holders that lack their stacks, by tid and time.
    awaited: FxHashMap<(u32, u64), Holder>,
    /// The blocks of processes that have ended, until they are booked.
    left: Vec<Block<Holder>>,
}

impl MemorySamples {
    pub fn new() -> Self {
        // Each CPU may hold back a batch of the kernel's count.
        let cpus = cpus::online_count() as u64;
        let lag = cpus * (2 * cpus).max(32) * ::procfs::page_size();
        let ledger = Ledger::new(lag.max(1 << 20));
        Self { ledger, pending: Vec::new(), awaited: FxHashMap::default(), left: Vec::new() }
    }

    /// Takes in a change. That of a sample comes before [`Self::add_stack`] for it.
    pub fn add_change(&mut self, delta: &Delta, batch: &mut BatchBuilder) {
        let [first, second, third] = delta.values;
        let change = match delta.source {
            Delta::GROWTH => {
                let holder = self.awaited.entry((delta.tid, delta.time)).or_default().clone();
                Change::Growth { address: first, bytes: second, extent: third, holder }
            }
            Delta::RELEASE => Change::Release { start: first, length: second, before: third },
            Delta::MOVE => Change::Move { start: first, length: second, to: third },
            Delta::BREAK => Change::Break { end: first },
            _ => Change::Fall { resident: first, anonymous: second },
        };
        let at = TaskAt { pid: delta.pid, tid: delta.tid, time: delta.time };
        self.pending.push((delta.time, batch.processes.image_id(at), change));
    }

    /// Takes in the stack of the sample at `at`.
    pub fn add_stack(
        &mut self,
        at: TaskAt,
        attributes: Attributes,
        raw: RawStack,
        stack: StackId,
        batch: &mut BatchBuilder,
    ) {
        if let Some(holder) = self.awaited.remove(&(at.tid, at.time)) {
            let raw = batch.has_windows.then(|| {
                let words = [&[raw.leaf], raw.callers].concat();
                Box::new(RawSample { attributes, words, ending: raw.ending })
            });
            holder.get_or_init(|| Toucher { at, owner: batch.owner(at, attributes), stack, raw });
        }
    }

    /// Applies the changes and the ends of processes up to `time`, by which all have come.
    pub fn settle(&mut self, time: u64, batch: &mut BatchBuilder) {
        let mut spaces: Vec<ImageId> = self.ledger.spaces().collect();
        spaces.extend(self.pending.iter().map(|(_, space, _)| *space));
        spaces.sort_unstable();
        spaces.dedup();
        for space in spaces {
            let at = space.at_start();
            if let Some(end) = batch.processes.image_at(at).end.filter(|end| *end <= time) {
                let is_exit = batch.processes.next_exec(at).is_none();
                self.pending.push((end, space, Change::End { is_exit }));
            }
        }
        self.pending.sort_by_key(|(time, ..)| *time);
        let due = self.pending.partition_point(|(own, ..)| *own <= time);
        for (time, space, change) in self.pending.drain(..due) {
            self.left.extend(self.ledger.apply(space, time, change));
        }
    }

    /// Books what has become known. A recording learns its peak only at its end, while each window
    /// has its own peak, and keeps what is resident at its own end.
    pub fn end_batch(&mut self, now: u64, is_last: bool, batch: &mut BatchBuilder) {
        let Some(events) = batch.registry.memory else { return };
        if batch.has_windows {
            self.left.clear();
        }
        let (known, unknown) = mem::take(&mut self.left)
            .into_iter()
            .partition(|block: &Block<Holder>| block.holder.get().is_some());
        self.left = unknown;
        book(&known, events.kept, now, batch);
        if is_last || batch.has_windows {
            book(self.ledger.at_peak(), events.peak, now, batch);
            book(self.ledger.resident(), events.kept, now, batch);
            self.ledger.forget_peak();
        }
    }
}

/// Books blocks as samples. In a recording each is at the time when it became resident.
fn book<'a>(
    blocks: impl IntoIterator<Item = &'a Block<Holder>>,
    event: EventId,
    now: u64,
    batch: &mut BatchBuilder,
) {
    for block in blocks {
        let Some(Toucher { at, owner, stack, raw }) = block.holder.get() else { continue };
        let (time, owner, stack) = match raw.as_deref() {
            None => (at.time, *owner, *stack),
            Some(RawSample { attributes, words, ending }) => {
                // Its thread may be long gone, and so may mappings of that time.
                let end = batch.processes.image_at(*at).end.map_or(now, |end| end - 1);
                let main = TaskAt { tid: at.pid, time: end.max(at.time), ..*at };
                let stack = batch.stack(main, RawStack::new(words, *ending), 0);
                (now, batch.owner(main, *attributes), stack)
            }
        };
        batch.push_sample(time, owner, event, stack, block.bytes);
    }
}
