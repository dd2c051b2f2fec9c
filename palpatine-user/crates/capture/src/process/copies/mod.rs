//! Unwinds copies of user stacks, holding back those whose tables are still being built.

use std::collections::VecDeque;

use palpatine_common::unwind::{Cursor, Ending, Rule};
use palpatine_objects::address_space::{Frame, Rules, StackCopy, Unwinder, UnwoundStack};
use palpatine_profile::units::SECOND;

use crate::events::records::TaskAt;
use crate::process::files::MappedFile;
use crate::process::image::Mapping;
use crate::process::processes::Processes;
use crate::process::tables::Tables;
use crate::runtimes::Runtime;

/// The bytes of all copies that may wait for tables.
const MOST_WAITING: usize = 16 << 20;
/// How long a copy may wait for a table.
pub const LONGEST_WAIT: u64 = 3 * SECOND;

/// A stack copy that owns its bytes, and so outlives the ring buffer's record.
#[derive(Clone)]
pub struct OwnedCopy {
    pub cursor: Cursor,
    pub bytes: Vec<u8>,
    pub is_cut: bool,
}

impl OwnedCopy {
    /// Copies the stack of a 64-bit task.
    pub fn new(copy: &StackCopy) -> Self {
        Self { cursor: copy.cursor, bytes: copy.bytes.concat(), is_cut: copy.is_cut }
    }

    pub fn borrow(&self) -> StackCopy<'_> {
        let Self { cursor, bytes, is_cut } = self;
        StackCopy { cursor: *cursor, is_64_bit: true, bytes: [bytes, &[]], is_cut: *is_cut }
    }
}

/// A copy that is unwound as far as it ever will be.
pub struct Unwound<T> {
    pub tag: T,
    pub at: TaskAt,
    pub stack: UnwoundStack,
}

struct Waiting<T> {
    tag: T,
    at: TaskAt,
    copy: OwnedCopy,
}

impl<T> Waiting<T> {
    /// The memory that a waiting copy of this many bytes takes.
    fn cost(bytes: usize) -> usize {
        bytes + size_of::<Self>()
    }
}

/// The unwind rules of one image.
struct ImageRules<'a> {
    /// `None` to follow frame pointers only.
    tables: Option<&'a mut Tables>,
    runtime: Option<&'static dyn Runtime>,
}

impl Rules<MappedFile> for ImageRules<'_> {
    fn rule(&mut self, mapping: &Mapping, frame: Frame) -> Result<Rule, Ending> {
        match (&mapping.file, &mut self.tables) {
            (Some(file), Some(tables)) => tables.rule(file, mapping.offset_of(frame.address())),
            (Some(_), None) => Ok(Rule::FRAME_POINTER),
            (None, _) => {
                let rule = self.runtime.and_then(|r| r.generated_code_rule(mapping.size(), frame));
                Ok(rule.unwrap_or(Rule::FRAME_POINTER))
            }
        }
    }
}

/// The copies on their way from the kernel to a stack. The caller gives each a tag to know it by.
pub struct Copies<T> {
    unwinder: Unwinder,
    uses_tables: bool,
    /// From the oldest on.
    waiting: VecDeque<Waiting<T>>,
    waiting_bytes: usize,
    /// The version of the tables when the waiting copies were last tried.
    tried_version: u64,
    /// The results, for the caller to take.
    pub done: Vec<Unwound<T>>,
}

impl<T> Copies<T> {
    /// Without `uses_tables`, only frame pointers are followed.
    pub fn new(uses_tables: bool) -> Self {
        Self {
            unwinder: Unwinder::default(),
            uses_tables,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            tried_version: 0,
            done: Vec::new(),
        }
    }

    pub fn any_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Unwinds a copy, now or once its tables are there. `None` is for a task without a user stack.
    pub fn add(
        &mut self,
        tag: T,
        at: TaskAt,
        copy: Option<&StackCopy>,
        processes: &mut Processes,
        tables: &mut Tables,
    ) {
        let Some(copy) = copy else {
            return self.done.push(Unwound { tag, at, stack: UnwoundStack::absent() });
        };
        let stack = self.unwind(at, copy, processes, tables);
        let cost = Waiting::<T>::cost(copy.size());
        if stack.ending == Ending::Loading && self.waiting_bytes + cost <= MOST_WAITING {
            self.waiting_bytes += cost;
            self.waiting.push_back(Waiting { tag, at, copy: OwnedCopy::new(copy) });
        } else {
            self.done.push(Unwound { tag, at, stack });
        }
    }

    /// Tries the waiting copies again if a table has arrived, and gives up on those too old.
    pub fn retry(&mut self, now: u64, processes: &mut Processes, tables: &mut Tables) {
        let is_overdue = |waiting: &Waiting<T>| now.saturating_sub(waiting.at.time) > LONGEST_WAIT;
        if self.tried_version == tables.version && !self.waiting.front().is_some_and(is_overdue) {
            return;
        }
        self.tried_version = tables.version;
        for waiting in std::mem::take(&mut self.waiting) {
            let stack = self.unwind(waiting.at, &waiting.copy.borrow(), processes, tables);
            if stack.ending == Ending::Loading && !is_overdue(&waiting) {
                self.waiting.push_back(waiting);
            } else {
                self.waiting_bytes -= Waiting::<T>::cost(waiting.copy.bytes.len());
                self.done.push(Unwound { tag: waiting.tag, at: waiting.at, stack });
            }
        }
    }

    fn unwind(
        &mut self,
        at: TaskAt,
        copy: &StackCopy,
        processes: &mut Processes,
        tables: &mut Tables,
    ) -> UnwoundStack {
        let image = processes.image_at(at);
        let mut rules =
            ImageRules { tables: self.uses_tables.then_some(tables), runtime: image.runtime };
        let stack = self.unwinder.unwind(&image.space, at.time, copy, &mut rules);
        if stack.ending != Ending::Loading {
            image.count_copy(stack.ending == Ending::Complete);
        }
        stack
    }
}

#[cfg(test)]
mod tests;
