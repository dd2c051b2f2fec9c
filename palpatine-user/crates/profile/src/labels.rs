//! The labels of a sample or a row, which come from its attributes, thread, process and host.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use crate::{Labels, Owner, Process, Profile, Thread, io};

/// The sample attribute that names the regions that a thread was in, outermost first, between slashes.
pub const REGION: &str = "region";
/// The label of a runtime's own threads, such as its compiler's.
pub const THREAD_ROLE: &str = "thread-role";
/// The label that tells which of several merged files a thread is from.
pub(crate) const SOURCE: &str = "source";
/// The labels that a recording stores as sample attributes.
pub const ATTRIBUTES: [&str; 8] = [
    REGION,
    io::PATH,
    io::CALL,
    wait::KIND,
    wait::FUTEX,
    wait::WAKER_STACK,
    wait::WAKER,
    wait::LOCK,
];

/// The attributes of [`OFF_CPU`](crate::OFF_CPU)'s samples.
///
/// The collector knows no names, so it gives [`FUTEX`](wait::FUTEX) and
/// [`WAKER_STACK`](wait::WAKER_STACK). Readers make the others of those.
pub mod wait {
    use crate::{Labels, StackId};

    /// What was waited for: one of the kinds below.
    pub const KIND: &str = "wait";
    /// The variable that holds the futex, or else its address in hexadecimal.
    pub const FUTEX: &str = "futex";
    /// The number of the stack that ended the wait, which is one of the same profile.
    pub const WAKER_STACK: &str = "waker_stack";
    /// The function that ended the wait, or a remark in square brackets.
    pub const WAKER: &str = "waker";
    /// The lock. This is also the kind of a wait for one.
    pub const LOCK: &str = "lock";

    /// The kind of a wait at a futex that is no lock's: for work, for an event or at a barrier.
    pub const CONDITION: &str = "condition";
    /// The kind of a wait for the end of a process or a thread.
    pub const CHILD: &str = "child";
    /// The [`WAKER`] of a wait that timed out, or that was for a time.
    pub const BY_TIMER: &str = "[timer]";

    /// The stack that [`WAKER_STACK`] names. It may lie outside the table of a damaged file.
    pub fn waker_stack(labels: &Labels) -> Option<StackId> {
        let number: u32 = labels.get(WAKER_STACK)?.parse().ok()?;
        (number < u32::MAX - 1).then(|| StackId::new(number as usize))
    }
}

/// How many values of one label [`Profile::label_values`] lists.
pub const MOST_VALUES: usize = 200;
/// Labels that every thread has.
const BUILT_IN: [&str; 5] = ["process", "pid", "thread", "tid", "service"];

impl Profile {
    /// The value of a label. The narrowest place that has it decides: the attributes, the thread,
    /// its process, or the host. `process`, `pid`, `thread`, `tid` and `service` need no entry.
    pub fn label(&self, owner: impl Into<Owner>, name: &str) -> Option<Cow<'_, str>> {
        let owner = owner.into();
        let thread = self.thread_of(owner);
        let process = self.process_of_owner(owner);
        let narrowest_first = [
            self.attributes_of(owner),
            thread.map(|thread| &thread.labels),
            process.map(|process| &process.labels),
            Some(&self.meta.labels),
        ];
        if let Some(value) = narrowest_first.into_iter().find_map(|labels| labels?.get(name)) {
            return Some(value.into());
        }
        match name {
            "process" | "service" => Some(process?.name.as_str().into()),
            "pid" => Some(process?.pid.to_string().into()),
            "thread" => Some(thread?.name.as_str().into()),
            "tid" => Some(thread?.tid.to_string().into()),
            _ => None,
        }
    }

    /// The owner's sample attributes, if it has any.
    pub fn attributes_of(&self, owner: Owner) -> Option<&Labels> {
        self.attributes.get(owner.attributes?)
    }

    fn thread_of(&self, owner: Owner) -> Option<&Thread> {
        self.threads.get(owner.thread?)
    }

    fn process_of_owner(&self, owner: Owner) -> Option<&Process> {
        self.process_of(owner.thread?)
    }

    /// All labels of an owner, other than its host's, its ids and its thread's name.
    pub fn own_labels(&self, owner: impl Into<Owner>) -> Labels {
        let owner = owner.into();
        let widest_first = [
            self.process_of_owner(owner).map(|process| &process.labels),
            self.thread_of(owner).map(|thread| &thread.labels),
            self.attributes_of(owner),
        ];
        let mut labels: Labels =
            widest_first.into_iter().flatten().flat_map(Labels::clone).collect();
        for name in ["process", "service"] {
            if !self.meta.labels.contains_key(name)
                && let Some(value) = self.label(owner, name)
            {
                labels.insert(name.into(), value.into_owned());
            }
        }
        labels
    }

    /// Up to [`MOST_VALUES`] values of each label, to offer as choices.
    pub fn label_values(&self) -> BTreeMap<String, BTreeSet<String>> {
        let of_threads = self.threads.ids().flat_map(|thread| self.own_labels(thread));
        let of_attributes = self.attributes.iter().flat_map(Labels::clone);
        let mut all: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for (name, value) in of_threads.chain(of_attributes).chain(self.meta.labels.clone()) {
            let values = all.entry(name).or_default();
            if values.len() < MOST_VALUES {
                values.insert(value);
            }
        }
        all
    }

    /// Whether a label is on some thread or sample, rather than only on whole processes or hosts.
    pub fn has_thread_label(&self, name: &str) -> bool {
        let of_threads = self.threads.iter().map(|thread| &thread.labels);
        of_threads.chain(&self.attributes).any(|labels| labels.contains_key(name))
    }

    /// Fails, with the names that exist, unless something in the profile has this label.
    pub fn require_label(&self, name: &str) -> Result<()> {
        let maps = (self.threads.iter().map(|thread| &thread.labels))
            .chain(self.processes.iter().map(|process| &process.labels))
            .chain(&self.attributes)
            .chain([&self.meta.labels]);
        let names: BTreeSet<&str> =
            maps.flat_map(|map| map.keys().map(String::as_str)).chain(BUILT_IN).collect();
        let list = || names.iter().copied().collect::<Vec<_>>().join(", ");
        ensure!(names.contains(name), "this source has no label `{name}`; it has {}", list());
        Ok(())
    }

    /// Every thread by itself, and with each set of attributes that its
    /// samples and rows have. The list is sorted, so a binary search finds an owner's place in it.
    pub fn owners(&self) -> Vec<Owner> {
        let mut owners: BTreeSet<Owner> = self.threads.ids().map(Owner::from).collect();
        if !self.attributes.is_empty() {
            let of_samples = self.data.samples.iter().map(|sample| sample.owner());
            let of_rows = self.data.rows().map(|row| row.owner);
            owners.extend(of_samples.chain(of_rows).filter(|owner| owner.attributes.is_some()));
        }
        owners.into_iter().collect()
    }
}
