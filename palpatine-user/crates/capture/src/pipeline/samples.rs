//! The samples that perf writes whole, as it does without BPF.

use palpatine_common::in_kernel;
use palpatine_common::maps::Attributes;
use palpatine_objects::address_space::{Address, StackCopy, UnwoundStack};
use palpatine_profile::EventId;

use super::batch::{BatchBuilder, Samples};
use super::stacks::RawStack;
use crate::events::records::{Sample, TaskAt};
use crate::process::image::Image;
use crate::process::processes::Processes;

/// The longest time from the moment that `execve` drops the old memory to its record of the new name.
const LONGEST_EXEC: u64 = 100_000_000;

/// What a sample holds besides its user stack.
pub struct SampleHead {
    event: EventId,
    weight: u64,
    ip: u64,
    /// The kernel's frames, from the leaf out.
    kernel: Vec<u64>,
}

impl SampleHead {
    /// Splits a sample into its head, and its user stack if it has one that means anything.
    pub fn split<'a>(
        sample: Sample<'a>,
        at: TaskAt,
        processes: &mut Processes,
    ) -> (Self, Option<StackCopy<'a>>) {
        let Sample { event, weight, ip, kernel, mut user, .. } = sample;
        if in_kernel(ip) {
            user.take_if(|copy| is_left_from_before_exec(copy, at, processes));
        }
        (Self { event, weight, ip, kernel }, user)
    }

    /// Books the sample, once its user stack is unwound.
    pub fn book(self, at: TaskAt, user: UnwoundStack, batch: &mut BatchBuilder) {
        // The leaf is the instruction that the event blames, which need not be the next one.
        let mut words = user.addresses;
        let user_leaf = usize::from(!in_kernel(self.ip)).min(words.len());
        words.splice(..user_leaf, [self.ip].into_iter().chain(self.kernel.into_iter().skip(1)));
        let stack = batch.stack(at, RawStack::new(&words, user.ending), 1);
        let Self { event, weight, .. } = self;
        batch.add_samples(Samples {
            at,
            attributes: Attributes::NONE,
            event,
            stack,
            count: 1,
            weight,
        });
    }
}

/// Whether a sample in the kernel has the user registers of a program that `execve` has dropped.
fn is_left_from_before_exec(copy: &StackCopy, at: TaskAt, processes: &mut Processes) -> bool {
    let address = Address(copy.cursor.address);
    let Image { exec, space, .. } = processes.image_at(at);
    if exec.as_ref().is_some_and(|exec| exec.was_running(address, at.time, space)) {
        return true;
    }
    // Before `execve` reports the new name, the sign is a stack pointer that points at no memory.
    // But so does one on a page that is only now being faulted in, so a second sign is needed.
    if copy.size() != 0 {
        return false;
    }
    let is_in_no_code = space.lookup(address, at.time).is_none();
    is_in_no_code || processes.next_exec(at).is_some_and(|exec| exec - at.time < LONGEST_EXEC)
}
