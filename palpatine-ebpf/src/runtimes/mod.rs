//! The walkers of language runtimes' stacks, one file for each.

mod python;

use palpatine_common::maps::Thread;
use palpatine_common::runtimes::{RuntimeKind, RuntimeLayout};

use crate::frames::Frames;
use crate::maps::SPACES;

/// What a walker is told of a sample.
#[derive(Clone, Copy)]
pub struct Start {
    /// It is mixed into the ids of code, so that the notes are sent again after the collector has
    /// forgotten them.
    pub seed: u64,
    /// Of the thread's native stack.
    pub stack_pointer: u64,
}

/// Adds the running thread's frames in its process's runtime, if it has one.
///
/// A walker pushes groups of frames with a mark after each, as [`palpatine_common::chain`] describes,
/// and sends a note for each piece of code that it meets.
#[inline(always)]
pub fn walk(layout: &RuntimeLayout, frames: &mut Frames, thread: &mut Thread, start: Start) {
    match layout.kind() {
        Some(RuntimeKind::Python) => python::walk(layout.get(), frames, thread, start),
        None => {}
    }
}

/// Whether the running thread's process has a runtime that is tearing itself down before the exit.
#[inline(always)]
pub fn is_shutting_down(thread: &Thread) -> bool {
    // SAFETY: the entry outlasts this program, and is only read.
    let space = unsafe { SPACES.get(thread.pid) };
    let Some(space) = space.filter(|space| space.as_of >= thread.image_time) else { return false };
    match space.runtime.kind() {
        Some(RuntimeKind::Python) => python::is_finalizing(space.runtime.get()),
        None => false,
    }
}
