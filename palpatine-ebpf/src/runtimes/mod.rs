//! The walkers of language runtimes' stacks, one file for each.

mod python;

use palpatine_common::maps::Thread;
use palpatine_common::runtimes::{RuntimeKind, RuntimeLayout};

use crate::frames::Frames;

/// Adds the running thread's frames in its process's runtime, if it has one.
///
/// A walker pushes groups of frames with a mark after each, as [`palpatine_common::chain`] describes,
/// and sends a note for each piece of code that it meets. It mixes `seed` into the ids of code, so
/// that the notes are sent again after the collector has forgotten them.
#[inline(always)]
pub fn walk(layout: &RuntimeLayout, frames: &mut Frames, thread: &mut Thread, seed: u64) {
    match layout.kind() {
        Some(RuntimeKind::Python) => python::walk(layout.get(), frames, thread, seed),
        None => {}
    }
}
