//! The walkers of language runtimes' stacks, one file for each. The steps out of HotSpot's and V8's
//! frames are in `palpatine-common`, since the collector takes them too.

mod perl;
mod php;
mod progress;
mod python;
mod ruby;

use palpatine_common::maps::Thread;
use palpatine_common::mix;
use palpatine_common::runtimes::generated::{Origin, Outcome};
use palpatine_common::runtimes::{RuntimeKind, hotspot, v8};

pub use self::progress::Progress;
use crate::maps::SPACES;
use crate::successors::walks;
use crate::walk::Walker;

/// Starts the walk of a user stack, and adds the running thread's frames if an interpreter has them.
///
/// Its walker pushes groups of frames with a mark after each, as [`palpatine_common::chain`]
/// describes, and sends a note for each piece of code that it meets. `seed` is mixed into the ids of
/// code, so that the notes are sent again after the collector has forgotten them.
#[inline(always)]
pub fn begin(walker: &mut Walker, thread: &mut Thread, seed: u64) {
    walker.progress.begin(thread.pid, mix(seed ^ thread.image_time, thread.pid.into()));
    if walker.space.runtime.is(RuntimeKind::Python) {
        python::walk(walker, thread);
    } else if runs(walker, RuntimeKind::Ruby) {
        ruby::walk(walker, thread);
    } else if runs(walker, RuntimeKind::Php) {
        php::walk(walker);
    } else if runs(walker, RuntimeKind::Perl) {
        perl::walk(walker, thread);
    }
}

#[inline(always)]
fn runs(walker: &Walker, runtime: RuntimeKind) -> bool {
    walks(runtime) && walker.space.runtime.is(runtime)
}

/// Whether [`step`] can take any frame in this version of the program.
#[inline(always)]
pub fn may_generate_code() -> bool {
    walks(RuntimeKind::HotSpot) || walks(RuntimeKind::V8) || walks(RuntimeKind::Ruby)
}

/// Lets the process's runtime leave and name a frame without an unwind table.
#[inline(always)]
pub fn step(walker: &mut Walker, origin: Origin) -> Outcome {
    let (runtime, outcome) = if runs(walker, RuntimeKind::HotSpot) && origin != Origin::File {
        let Walker { space, cursor, memory, progress: Progress { sighting, .. }, .. } = walker;
        (RuntimeKind::HotSpot, hotspot::step(space.runtime.get(), cursor, memory, sighting))
    } else if runs(walker, RuntimeKind::V8) {
        (RuntimeKind::V8, step_in_v8(walker, origin))
    } else if runs(walker, RuntimeKind::Ruby) && origin == Origin::Generated {
        return ruby::leave_generated_code(walker);
    } else {
        return Outcome::Foreign;
    };
    if matches!(outcome, Outcome::Sighted | Outcome::Stuck) {
        let word = walker.progress.send_sighting(runtime);
        walker.frames.replace_last(word);
    }
    outcome
}

#[inline(never)]
fn step_in_v8(walker: &mut Walker, origin: Origin) -> Outcome {
    let Walker { space, cursor, memory, progress, .. } = walker;
    v8::step(space.runtime.get(), cursor, origin, memory, &mut progress.sighting)
}

/// Whether the running thread's process has a runtime that is tearing itself down before the exit.
#[inline(always)]
pub fn is_shutting_down(thread: &Thread) -> bool {
    // SAFETY: the entry outlasts this program, and is only read.
    let space = unsafe { SPACES.get(thread.pid) };
    let Some(space) = space.filter(|space| space.as_of >= thread.image_time) else { return false };
    if space.runtime.is(RuntimeKind::Python) {
        return python::is_finalizing(space.runtime.get());
    }
    walks(RuntimeKind::Php)
        && space.runtime.is(RuntimeKind::Php)
        && php::is_shutting_down(space.runtime.get())
}
