//! The code that a profile's samples run through.
//!
//! A selection drops samples and leaves all of [`Code`](palpatine_profile::Code), so that alone doesn't
//! tell what the selected processes ran.

use std::mem;

use palpatine_profile::{FrameId, Node, Profile};

/// The frames of the samples' stacks, each once.
pub fn sampled_frames(profile: &Profile) -> Vec<FrameId> {
    let code = &profile.code;
    let mut is_walked = vec![false; code.nodes.len()];
    let mut is_sampled = vec![false; code.frames.len()];
    for sample in &profile.data.samples {
        let mut stack = sample.stack;
        while let Node::Call { parent, frame } = code.nodes[stack]
            && !mem::replace(&mut is_walked[stack.index()], true)
        {
            is_sampled[frame.index()] = true;
            stack = parent;
        }
    }
    code.frames.ids().filter(|frame| is_sampled[frame.index()]).collect()
}
