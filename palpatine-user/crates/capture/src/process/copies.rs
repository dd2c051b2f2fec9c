//! Unwinds copies of user stacks, holding back those whose tables are still being built.

use std::collections::VecDeque;

use palpatine_common::mix;
use palpatine_common::unwind::{Cursor, Ending, MAX_FRAMES, Rule};

use crate::events::perf::STACK_COPY;
use crate::events::records::{Origin, UserStack};
use crate::process::processes::Processes;
use crate::process::tables::Tables;

/// Bytes of stack that may wait for tables, and for how long.
const MOST_WAITING: usize = 16 << 20;
pub const LONGEST_WAIT: u64 = 3_000_000_000;
/// After this many copies in a row that didn't help, the kernel stops sending them for failed walks.
pub const FUTILE: u32 = 16;

/// CPython maps the memory for its trampolines in pieces of this size.
const TRAMPOLINE_ARENA: u64 = 64 << 10;
const CACHED_RULES: usize = 2048;

/// A user stack from the innermost frame out.
pub struct Unwound<T> {
    pub ticket: T,
    pub origin: Origin,
    pub addresses: Vec<u64>,
    /// Where each of those frames ends in the stack.
    pub tops: Vec<u64>,
    pub ending: Ending,
}

struct Waiting<T> {
    ticket: T,
    origin: Origin,
    cursor: Cursor,
    bytes: Vec<u8>,
    cut: bool,
}

/// `T` is whatever the caller needs to recognise a copy by.
pub struct Copies<T> {
    waiting: VecDeque<Waiting<T>>,
    waiting_bytes: usize,
    /// The version of the tables when the waiting copies were last tried.
    tried: u64,
    pub done: Vec<Unwound<T>>,
    /// Whether to follow frame pointers only.
    frame_pointers: bool,
    /// Rules that were looked up before, each with a hash of its address and its mappings.
    rules: Vec<(u64, Rule)>,
}

impl<T> Copies<T> {
    pub fn new(frame_pointers: bool) -> Self {
        Self {
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            tried: 0,
            done: Vec::new(),
            frame_pointers,
            rules: vec![(0, Rule::ENTRY); CACHED_RULES],
        }
    }

    pub fn any_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn add(
        &mut self,
        ticket: T,
        origin: Origin,
        stack: Option<&UserStack>,
        processes: &mut Processes,
        tables: &mut Tables,
    ) {
        let Some(stack) = stack else {
            return self.done.push(Unwound {
                ticket,
                origin,
                addresses: Vec::new(),
                tops: Vec::new(),
                ending: Ending::Complete,
            });
        };
        let (addresses, tops, ending) = self.unwind(origin, stack, processes, tables);
        let size = stack.bytes[0].len() + stack.bytes[1].len() + size_of::<Waiting<T>>();
        if ending == Ending::Loading && self.waiting_bytes + size <= MOST_WAITING {
            self.waiting_bytes += size;
            let (cursor, bytes, cut) = (stack.cursor, stack.bytes.concat(), stack.cut);
            self.waiting.push_back(Waiting { ticket, origin, cursor, bytes, cut });
        } else {
            self.done.push(Unwound { ticket, origin, addresses, tops, ending });
        }
    }

    /// Tries the waiting copies again if a table has arrived, and gives up on those too old.
    pub fn retry(&mut self, now: u64, processes: &mut Processes, tables: &mut Tables) {
        let is_overdue = |copy: &Waiting<T>| now.saturating_sub(copy.origin.time) > LONGEST_WAIT;
        if std::mem::replace(&mut self.tried, tables.version) == tables.version
            && !self.waiting.front().is_some_and(is_overdue)
        {
            return;
        }
        for copy in std::mem::take(&mut self.waiting) {
            let stack = UserStack {
                cursor: copy.cursor,
                is_64_bit: true,
                bytes: [&copy.bytes, &[]],
                cut: copy.cut,
            };
            let (addresses, tops, ending) = self.unwind(copy.origin, &stack, processes, tables);
            if ending == Ending::Loading && !is_overdue(&copy) {
                self.waiting.push_back(copy);
            } else {
                self.waiting_bytes -= copy.bytes.len() + size_of::<Waiting<T>>();
                self.done.push(Unwound {
                    ticket: copy.ticket,
                    origin: copy.origin,
                    addresses,
                    tops,
                    ending,
                });
            }
        }
    }

    fn unwind(
        &mut self,
        origin: Origin,
        stack: &UserStack,
        processes: &mut Processes,
        tables: &mut Tables,
    ) -> (Vec<u64>, Vec<u64>, Ending) {
        let image = processes.at(origin.pid, origin.time);
        let mut cursor = stack.cursor;
        let (bottom, length) =
            (cursor.stack_pointer(), stack.bytes[0].len() + stack.bytes[1].len());
        let mut past_the_end = false;
        let mut read = |address: u64| {
            let at = usize::try_from(address.checked_sub(bottom)?).ok()?;
            let is_outside = at.saturating_add(8) > length;
            // A copy also ends at a page that was never touched, as in a large frame.
            past_the_end = is_outside && (stack.cut || at >= STACK_COPY as usize);
            let [first, second] = stack.bytes;
            if let Some(word) = first.get(at..).and_then(<[u8]>::first_chunk) {
                return Some(u64::from_le_bytes(*word));
            }
            let mut bytes = first.iter().chain(second).skip(at);
            (!is_outside).then(|| {
                u64::from_le_bytes(std::array::from_fn(|_| bytes.next().copied().unwrap_or(0)))
            })
        };
        let space = mix(mix(origin.pid.into(), image.start), image.version);
        let (mut addresses, mut tops) = (Vec::with_capacity(32), Vec::with_capacity(32));
        let ending = loop {
            if addresses.len() == MAX_FRAMES as usize {
                break Ending::TooDeep;
            }
            addresses.push(cursor.address);
            let key = mix(space, cursor.address);
            let cached = &mut self.rules[key as usize % CACHED_RULES];
            let rule = match cached {
                _ if !stack.is_64_bit => Err(Ending::Unsupported),
                (known, rule) if *known == key && image.is_steady() => Ok(*rule),
                _ => image.lookup(cursor.address, origin.time).ok_or(Ending::UnknownCode).and_then(
                    |mapping| match &mapping.file {
                        Some(file) if !self.frame_pointers => {
                            tables.rule(file, mapping.offset_of(cursor.address))
                        }
                        None if image.has_python
                            && (mapping.addresses.end - mapping.addresses.start)
                                .is_multiple_of(TRAMPOLINE_ARENA) =>
                        {
                            Ok(cursor.trampoline_rule(&mut read))
                        }
                        _ => Ok(Rule::FRAME_POINTER),
                    },
                ),
            };
            if let Ok(rule) = rule
                && image.is_steady()
            {
                *cached = (key, rule);
            }
            if let Err(ending) = rule.and_then(|rule| cursor.step(&rule, &mut read)) {
                break ending;
            }
            tops.push(cursor.stack_pointer());
        };
        match ending {
            Ending::Complete => image.futile_copies = 0,
            Ending::Loading => {}
            _ => image.futile_copies = image.futile_copies.saturating_add(1),
        }
        let too_short = ending == Ending::Unreadable && past_the_end;
        (addresses, tops, if too_short { Ending::CopyTooShort } else { ending })
    }
}
