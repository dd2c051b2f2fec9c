//! The walkers of language runtimes' stacks, one file for each.

mod python;

use palpatine_common::maps::Thread;
use palpatine_common::runtimes::{RuntimeKind, RuntimeLayout};

use crate::frames::Frames;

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
