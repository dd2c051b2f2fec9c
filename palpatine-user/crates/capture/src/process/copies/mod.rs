//! Unwinds copies of user stacks, holding back those whose tables are still being built.

mod outer_stacks;

use std::collections::VecDeque;

use palpatine_common::chain::RuntimeFrame;
use palpatine_common::mix;
use palpatine_common::runtimes::generated::Sighting;
use palpatine_common::unwind::{Cursor, Ending, Rule};
use palpatine_objects::address_space::{Address, Frame, Rules, StackCopy, Unwinder, UnwoundStack};
use palpatine_profile::units::SECOND;

use self::outer_stacks::{OuterStacks, Reading};
use crate::events::perf;
use crate::events::records::TaskAt;
use crate::process::files::MappedFile;
use crate::process::image::Mapping;
use crate::process::processes::Processes;
use crate::process::tables::{LARGE_FILE, Tables};
use crate::runtimes::{Attachment, Runtime};

/// The bytes of all copies that may wait for tables.
const MOST_WAITING: usize = 16 << 20;
/// A runtime's frames in a copy are named by what its heap holds when the copy is unwound. In a
/// longer time than this, it could have freed their code and put other code there.
const FRESH: u64 = SECOND / 100;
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
    attachment: Option<&'a Attachment>,
    pid: u32,
    /// Mixed into the ids of the runtime's frames.
    salt: u64,
    /// `None` if the copy is too old for its frames to be named.
    sightings: Option<&'a mut Vec<Sighting>>,
}

impl Rules<MappedFile> for ImageRules<'_> {
    fn rule(&mut self, mapping: &Mapping, frame: Frame) -> Result<Rule, Ending> {
        match (&mapping.file, &mut self.tables) {
            (Some(file), Some(tables)) => tables.rule(file, mapping.offset_of(frame.address())),
            (Some(_), None) => Ok(Rule::FRAME_POINTER),
            (None, _) => {
                let rule = self.runtime.and_then(|r| r.generated_code_rule(mapping.size(), frame));
                Ok(rule.unwrap_or(Rule::GENERATED))
            }
        }
    }

    fn step_in_runtime(
        &mut self,
        frame: Frame,
        rule: &Rule,
        word: &mut u64,
    ) -> Option<Result<(), Ending>> {
        let attachment = self.attachment?;
        let (stepped, sighting) = attachment.step(frame, rule)?;
        let runtime = attachment.runtime.kind();
        match (sighting, &mut self.sightings) {
            (Some(mut sighting), Some(sightings)) => {
                *word = sighting.identify(runtime, self.pid, self.salt).pack();
                sightings.push(sighting);
            }
            (Some(_), None) => *word = RuntimeFrame::unknown(runtime).pack(),
            (None, _) => {}
        }
        Some(stepped)
    }
}

/// The copies on their way from the kernel to a stack. The caller gives each a tag to know it by.
pub struct Copies<T> {
    unwinder: Unwinder,
    uses_tables: bool,
    /// `None` if all samples are copies, which come too late and too often for it.
    outer_stacks: Option<OuterStacks>,
    /// From the oldest on.
    waiting: VecDeque<Waiting<T>>,
    waiting_bytes: usize,
    /// The version of the tables when the waiting copies were last tried.
    tried_version: u64,
    /// The results, for the caller to take.
    pub done: Vec<Unwound<T>>,
    /// What the runtime frames in them stand for, for the caller to take likewise.
    pub sightings: Vec<Sighting>,
}

impl<T> Copies<T> {
    /// Without `uses_tables`, only frame pointers are followed.
    pub fn new(uses_tables: bool) -> Self {
        Self {
            unwinder: Unwinder::default(),
            uses_tables,
            outer_stacks: None,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            tried_version: 0,
            done: Vec::new(),
            sightings: Vec::new(),
        }
    }

    /// Lets it finish a stack from the process's own memory, and step through the code that a runtime
    /// has generated. That is for copies which come only until the kernel can walk the stacks itself.
    pub fn read_beyond_copies(&mut self) {
        self.outer_stacks = Some(OuterStacks::default());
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
        let (image, system) = processes.image_and_system(at);
        if self.outer_stacks.is_some()
            && image.end.is_none()
            && image.runtime.is_some_and(|runtime| runtime.kind().generates_code())
        {
            Attachment::refresh(&mut image.attachment, at.pid, &image.space, system);
        }
        let is_fresh = image.attachment.as_ref().is_some_and(|runtime| {
            perf::now().saturating_sub(at.time) <= FRESH || runtime.has_freed_nothing()
        });
        let mut rules = ImageRules {
            tables: self.uses_tables.then_some(tables),
            runtime: image.runtime,
            attachment: image.attachment.as_ref(),
            pid: at.pid,
            salt: mix(image.start, at.pid.into()),
            sightings: is_fresh.then_some(&mut self.sightings),
        };
        let mut stack = self.unwinder.unwind(&image.space, at.time, copy, &mut rules);

        // Other files' tables come within milliseconds, and then the kernel reads the whole stack.
        let is_in_large_file = |address: &u64| {
            let mapping = image.space.lookup(Address(*address), at.time);
            mapping
                .and_then(|mapping| mapping.file.as_ref())
                .is_some_and(|file| file.size() >= LARGE_FILE)
        };
        if let Some(outer_stacks) = &mut self.outer_stacks
            && stack.ending == Ending::CopyTooShort
            && stack.addresses.iter().any(is_in_large_file)
        {
            let read = |address: u64, length: usize| {
                let started = perf::now();
                let bytes = system.memory(at.pid, address, length)?;
                Some(Reading { bytes, started, ended: perf::now() })
            };
            // The walk goes on past a word that isn't confirmed, so that the next sample finds its pages.
            let mut is_confirmed = true;
            let mut beyond = |address: u64| {
                let word = outer_stacks.word(at, address, read)?;
                is_confirmed &= word.is_confirmed;
                Some(word.value)
            };
            let whole =
                self.unwinder.unwind_beyond(&image.space, at.time, copy, &mut rules, &mut beyond);
            if is_confirmed && whole.ending == Ending::Complete {
                stack = whole;
            }
        }
        if stack.ending != Ending::Loading {
            image.count_copy(stack.ending == Ending::Complete);
        }
        stack
    }
}

#[cfg(test)]
mod tests;
