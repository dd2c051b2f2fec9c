//! What all formats of an annotation share.

use palpatine_analysis::instructions::{Annotated, Instruction, Loop};
use palpatine_profile::Profile;

/// A loop is pointed out if it has this share of its function's samples.
const HOT_LOOP_SHARE: f64 = 0.05;

/// Annotated functions, ready to be written in any format.
pub struct View<'a> {
    pub(super) profile: &'a Profile,
    pub(super) functions: &'a [Annotated],
}

impl<'a> View<'a> {
    /// `functions` must be of `profile`, and are shown in the order given.
    pub fn new(profile: &'a Profile, functions: &'a [Annotated]) -> Self {
        Self { profile, functions }
    }

    /// The path of the source file that an instruction was compiled from.
    pub(super) fn file(&self, instruction: &Instruction) -> Option<&'a str> {
        self.profile.code.source_path(instruction.source)
    }
}

/// The innermost loops that are worth pointing out, the hottest first.
pub(super) fn hot_loops(function: &Annotated) -> impl Iterator<Item = &Loop> {
    function.loops.iter().filter(|hot_loop| {
        hot_loop.is_innermost && function.share(hot_loop.weight) >= HOT_LOOP_SHARE
    })
}
