//! Puts a profile's samples together from the heaviest stacks and an exact remainder.
//!
//! A fleet has more distinct stacks than a reader can hold. Those beyond the heaviest keep only their
//! innermost function, below [`RARE_STACKS`], and what is left of each total goes to [`OTHER_FUNCTIONS`].
//! So all totals are exact, and so is the self cost of each of the heaviest functions.

use std::collections::BTreeSet;

use anyhow::Result;
use palpatine_profile::query::{INSTANCE_LABELS, Owners};
use palpatine_profile::{
    COMPLETE, EventId, Frame, Function, FunctionId, Labels, Line, OTHER_FUNCTIONS, Process,
    ProfileBuilder, Query, RARE_STACKS, Sample, StackId, Thread, ThreadId,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::database::Database;
use super::dictionaries::missing_stack;
use super::plan::{Key, Keys, LabelSets, Plan};
use super::schema::ContentId;
use super::sums::{Detail, SampleSum, Sums};

/// How many of each event's stacks are read whole, unless the query says.
const USUAL_STACKS: usize = 10_000;
/// Unless the query says how many stacks it wants, those and the leaves each get about so many sums.
const USUAL_SUMS: u64 = 400_000;

/// The samples of one interval and thread.
type Cell = (u64, ThreadId);

/// What is left of some samples once those that have been placed are taken off.
#[derive(Clone, Copy, Default)]
struct Rest {
    count: i128,
    weight: i128,
}

impl Rest {
    fn add(&mut self, sign: i128, count: u64, weight: u64) {
        self.count += sign * i128::from(count);
        self.weight += sign * i128::from(weight);
    }

    /// Its count and its weight. Windows that arrive between two statements can make it negative.
    fn left(self) -> Option<(u64, u64)> {
        let left = (self.count.try_into().ok()?, self.weight.try_into().ok()?);
        (left != (0, 0)).then_some(left)
    }
}

/// A profile in the making.
pub struct Assembly<'a> {
    database: &'a Database,
    plan: &'a Plan,
    query: &'a Query,
    pub builder: ProfileBuilder,
    threads: FxHashMap<LabelSets, ThreadId>,
    /// For the event at hand, what no sample has yet.
    unplaced: FxHashMap<Cell, Rest>,
    /// How many samples have lost their callers.
    pub folded: u64,
}

impl<'a> Assembly<'a> {
    pub fn new(database: &'a Database, plan: &'a Plan, query: &'a Query) -> Self {
        Self {
            database,
            plan,
            query,
            builder: ProfileBuilder::default(),
            threads: FxHashMap::default(),
            unplaced: FxHashMap::default(),
            folded: 0,
        }
    }

    /// Makes up a process with one thread for each owner, since the database has only their labels.
    /// Owners that are equal in the labels that the query keeps apart share their thread.
    pub fn add_owners(&mut self, keys: impl Iterator<Item = Key>) -> Result<()> {
        let is_new = |owner: &LabelSets| !self.threads.contains_key(owner);
        let owners: BTreeSet<LabelSets> = keys.map(|key| key.owner).filter(is_new).collect();
        let ids = owners.iter().flat_map(|owner| [owner.host, owner.process]);
        let sets = self.database.label_sets(ids.filter(|id| *id != ContentId::NONE))?;
        for owner in owners {
            let mut labels = Labels::new();
            for id in [owner.host, owner.process] {
                labels.extend(sets.get(&id).cloned().unwrap_or_default());
            }
            match &self.query.grouping.owners {
                Owners::ByLabel(wanted) => labels.retain(|name, _| name == wanted),
                Owners::ByService => {
                    labels.retain(|name, _| !INSTANCE_LABELS.contains(&name.as_str()))
                }
                Owners::Merged | Owners::ByProcess | Owners::ByHost => {}
            }
            let name = labels.remove("process").unwrap_or_default();
            let thread = Thread { name: name.clone(), ..Thread::default() };
            self.threads
                .insert(owner, self.builder.thread(Process { pid: 0, name, labels }, thread));
        }
        Ok(())
    }

    /// The key's owner must have been [added](Self::add_owners).
    pub fn cell(&self, key: Key) -> Cell {
        (key.bucket, self.threads[&key.owner])
    }

    /// Adds the samples of one of the profile's events, whose `totals` have known owners.
    pub fn add_event(&mut self, sums: &Sums, event: EventId, totals: &[&SampleSum]) -> Result<()> {
        for total in totals {
            self.unplaced.entry(self.cell(total.key)).or_default().add(
                1,
                total.count,
                total.weight,
            );
        }
        let name = self.builder.profile.meta.events[event.index()].name.clone();
        let mut callers = self.builder.root(COMPLETE);
        if !self.query.grouping.leaves_only {
            if self.add_stacks(sums, event, &name)? {
                self.unplaced.clear();
            }
            callers = self.named_call(callers, RARE_STACKS);
        } else if self.query.most_stacks != Some(0) {
            let leaves =
                sums.heaviest(&name, Detail::NotableLeaves, &self.plan.keys, USUAL_SUMS as usize)?;
            self.add_leaves(event, callers, &leaves, FxHashMap::default())?;
        }
        let mut rests: Vec<_> = self.unplaced.drain().collect();
        rests.sort_unstable_by_key(|(cell, _)| *cell);
        for (cell, rest) in rests {
            if let Some((count, weight)) = rest.left() {
                let stack = self.named_call(callers, OTHER_FUNCTIONS);
                self.push(cell, event, stack, count, weight);
                self.folded += count;
            }
        }
        self.unplaced.clear();
        Ok(())
    }

    /// Adds the heaviest stacks, and the leaves of the others. Returns whether there were no others.
    fn add_stacks(&mut self, sums: &Sums, event: EventId, name: &str) -> Result<bool> {
        let (whole, are_all) = self.heaviest_by_key(sums, name, Detail::Stacks)?;
        self.add_owners(whole.iter().map(|sum| sum.key))?;
        let stacks = self.database.stacks(whole.iter().map(|sum| sum.code), &mut self.builder)?;
        let mut by_leaf: FxHashMap<(Cell, ContentId), Rest> = FxHashMap::default();
        for SampleSum { key, code, count, weight } in whole {
            let cell = self.cell(key);
            let found = stacks.get(&code);
            let stack = found.map_or_else(|| missing_stack(&mut self.builder), |found| found.stack);
            self.push(cell, event, stack, count, weight);
            if let Some(found) = found.filter(|_| !are_all) {
                by_leaf.entry((cell, found.leaf)).or_default().add(-1, count, weight);
            }
        }
        if !are_all {
            let (leaves, _) = self.heaviest_by_key(sums, name, Detail::Leaves)?;
            let root = self.builder.root(COMPLETE);
            let callers = self.named_call(root, RARE_STACKS);
            self.add_leaves(event, callers, &leaves, by_leaf)?;
        }
        Ok(are_all)
    }

    /// The sums by key of the code that is heaviest overall, and whether that is all code. So a stack is
    /// whole either in every interval and thread, or in none.
    fn heaviest_by_key(
        &self,
        sums: &Sums,
        event: &str,
        detail: Detail,
    ) -> Result<(Vec<SampleSum>, bool)> {
        let most = self.query.most_stacks.unwrap_or(USUAL_STACKS);
        let mut heaviest =
            sums.heaviest(event, detail, &Keys::default(), most.saturating_add(1))?;
        let kept = most.min(self.affordable(&heaviest, detail));
        let are_all = heaviest.len() <= kept;
        heaviest.truncate(kept);
        if self.plan.keys.is_empty() {
            return Ok((heaviest, are_all));
        }
        let ids: Vec<ContentId> = heaviest.iter().map(|sum| sum.code).collect();
        Ok((sums.by_key(event, detail, (!are_all).then_some(&ids))?, are_all))
    }

    /// How many of the `heaviest` give no more than [`USUAL_SUMS`] once they are divided by key.
    fn affordable(&self, heaviest: &[SampleSum], detail: Detail) -> usize {
        if self.query.most_stacks.is_some() {
            return heaviest.len();
        }
        // Different services share leaves, but seldom a stack. The copies of one service share both.
        let cells = match &self.query.grouping.owners {
            Owners::ByService if detail == Detail::Stacks => {
                self.unplaced.keys().map(|(bucket, _)| bucket).collect::<FxHashSet<_>>().len()
            }
            _ => self.unplaced.len(),
        };
        let mut sums = 0;
        let is_affordable = |sum: &&SampleSum| {
            sums += sum.count.min(cells as u64);
            sums <= USUAL_SUMS
        };
        heaviest.iter().take_while(is_affordable).count()
    }

    /// Adds a call from `callers` for each of `leaves`, with what is left of it after `by_leaf`.
    fn add_leaves(
        &mut self,
        event: EventId,
        callers: StackId,
        leaves: &[SampleSum],
        mut by_leaf: FxHashMap<(Cell, ContentId), Rest>,
    ) -> Result<()> {
        self.add_owners(leaves.iter().map(|sum| sum.key))?;
        for sum in leaves {
            by_leaf
                .entry((self.cell(sum.key), sum.code))
                .or_default()
                .add(1, sum.count, sum.weight);
        }
        by_leaf.retain(|_, rest| rest.left().is_some());
        let functions =
            self.database.functions(by_leaf.keys().map(|(_, leaf)| *leaf), &mut self.builder)?;
        for ((cell, leaf), rest) in by_leaf {
            if let Some(function) = functions.get(&leaf)
                && let Some((count, weight)) = rest.left()
            {
                let stack = self.call(callers, *function);
                self.push(cell, event, stack, count, weight);
                self.folded += count;
            }
        }
        Ok(())
    }

    fn named_call(&mut self, callers: StackId, name: &str) -> StackId {
        let function =
            self.builder.function(Function { symbol: name.into(), ..Function::default() });
        self.call(callers, function)
    }

    fn call(&mut self, callers: StackId, function: FunctionId) -> StackId {
        let Function { binary, offset, .. } = self.builder.profile.code.functions[function];
        let frame = self
            .builder
            .frame(Frame { binary, offset }, vec![Line { function, source: None, number: 0 }]);
        self.builder.node(callers, frame)
    }

    fn push(&mut self, cell: Cell, event: EventId, stack: StackId, count: u64, weight: u64) {
        let (bucket, thread) = cell;
        let data = &mut self.builder.profile.data;
        let interval = data.intervals.push(self.plan.interval(bucket));
        data.samples.push(Sample {
            interval,
            thread,
            attributes: None,
            stack,
            event,
            count,
            weight,
        });
        self.unplaced.entry(cell).or_default().add(-1, count, weight);
    }
}
