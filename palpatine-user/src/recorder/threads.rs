//! Each of a session's threads has a process, which the pacer watches, and a group, which the merger
//! segments.

use palpatine_analysis::phases::{GroupId, Groups, has_services};
use palpatine_profile::recent::{MOST_ENTRIES, Recent};
use palpatine_profile::{Definitions, Interner, Meta, ProcessId, ThreadId};

/// Data that waits to be merged may be from before the session last forgot its threads.
const KEPT: usize = 2 * MOST_ENTRIES;

#[derive(Default)]
pub struct Threads {
    /// Whether each service is a group. Otherwise all threads are in one.
    has_services: bool,
    services: Interner<String, GroupId>,
    group_of_process: Recent<ProcessId, GroupId>,
    process_of: Recent<ThreadId, Option<ProcessId>>,
}

impl Threads {
    pub fn new(meta: &Meta) -> Self {
        Self { has_services: has_services(&meta.scope), ..Self::default() }
    }

    pub fn extend(&mut self, definitions: &Definitions) {
        self.group_of_process.keep_last(KEPT);
        self.process_of.keep_last(KEPT);
        for process in &definitions.processes {
            let service = if self.has_services { process.service() } else { "" };
            self.group_of_process.push(self.services.intern(service.to_owned(), |_| {}));
        }
        for thread in &definitions.threads {
            self.process_of.push(thread.process);
        }
    }

    pub fn process_of(&self, thread: ThreadId) -> Option<ProcessId> {
        *self.process_of.get(thread)?
    }
}

impl Groups for Threads {
    fn count(&self) -> usize {
        self.services.count().max(1)
    }

    fn of(&self, thread: Option<ThreadId>) -> GroupId {
        let process = thread.and_then(|thread| self.process_of(thread));
        let group = process.and_then(|process| self.group_of_process.get(process));
        group.copied().unwrap_or(GroupId::FIRST)
    }
}
