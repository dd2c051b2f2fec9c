//! Keeps a merge within a budget, by folding the stacks with the fewest samples into their callers.
//!
//! A folded stack keeps the calls that enough samples share, then has
//! [`RARE_STACKS`](crate::RARE_STACKS), and then its own innermost frame. So all totals stay exact, and
//! so do the self costs of all but the rarest functions.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Code, FrameId, FunctionId, IdVec, Node, Profile, StackId};

/// About what a stack takes in a merge, with its index and a sample.
const STACK_BYTES: usize = 80;
/// About what a frame takes in a merge, with its lines and its share of a function.
const FRAME_BYTES: usize = 400;
/// A function keeps its self cost with this many times fewer samples than a stack needs to stay whole.
const FUNCTION_ADVANTAGE: u32 = 64;

/// About how many bytes a merge needs for these stacks.
pub fn bytes_of(code: &Code) -> usize {
    code.nodes.len() * STACK_BYTES + code.frames.len() * FRAME_BYTES
}

/// What a folded stack keeps of its innermost frame.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Leaf {
    Frame(FrameId),
    /// This frame's function and those inlined into it, without its address and its lines.
    Functions(FrameId),
    Nothing,
}

/// A stack after folding.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Folded {
    /// The outer calls that stay.
    pub callers: StackId,
    pub leaf: Leaf,
}

/// Which of a profile's stacks are folded.
pub struct Folding {
    /// The samples in each stack and in those on top of it.
    in_stack: IdVec<StackId, u32>,
    /// The samples whose innermost frame or function it is.
    in_frame: IdVec<FrameId, u32>,
    in_function: IdVec<FunctionId, u32>,
    /// The first frame that has the same functions.
    first_alike: IdVec<FrameId, FrameId>,
    /// The samples that a stack or a frame needs to stay.
    least: u32,
}

impl Folding {
    /// Folds about as little as leaves the stacks of the profile's samples no more than `bytes`.
    pub fn to_fit(profile: &Profile, bytes: usize) -> Self {
        let code = &profile.code;
        let mut by_functions = FxHashMap::default();
        let first_alike = code.lines.enumerate().map(|(frame, lines)| {
            let functions: Vec<FunctionId> = lines.iter().map(|line| line.function).collect();
            *by_functions.entry(functions).or_insert(frame)
        });
        let mut folding = Self {
            first_alike: first_alike.collect(),
            in_stack: code.nodes.map(|_| 0),
            in_frame: code.frames.map(|_| 0),
            in_function: code.functions.map(|_| 0),
            least: 1,
        };
        let add = |sum: &mut u32, count: u32| *sum = sum.saturating_add(count);
        for sample in &profile.data.samples {
            let count = sample.count.clamp(1, u32::MAX.into()) as u32;
            add(&mut folding.in_stack[sample.stack], count);
            if let Some(frame) = code.nodes[sample.stack].frame() {
                add(&mut folding.in_frame[frame], count);
                add(&mut folding.in_function[code.lines[frame][0].function], count);
            }
        }
        for (stack, node) in code.nodes.enumerate().rev() {
            if let Some(parent) = node.parent() {
                let count = folding.in_stack[stack];
                add(&mut folding.in_stack[parent], count);
            }
        }
        while folding.least < u32::MAX && !folding.fits(profile, bytes) {
            folding.least = folding.least.saturating_mul(2);
        }
        folding
    }

    /// What becomes of a sample's stack. `None` if it stays whole.
    pub fn fold(&self, code: &Code, stack: StackId) -> Option<Folded> {
        let Node::Call { parent, frame } = code.nodes[stack] else { return None };
        let mut callers = parent;
        while self.in_stack[callers] < self.least
            && let Some(outer) = code.nodes[callers].parent()
        {
            callers = outer;
        }
        let function = code.lines[frame][0].function;
        let leaf = if code.is_rare_stacks(frame) && callers != parent {
            Leaf::Nothing
        } else if self.in_frame[frame] >= self.least || code.is_rare_stacks(frame) {
            Leaf::Frame(frame)
        } else if self.in_function[function] >= self.least / FUNCTION_ADVANTAGE {
            Leaf::Functions(self.first_alike[frame])
        } else {
            Leaf::Nothing
        };
        (callers != parent || leaf != Leaf::Frame(frame)).then_some(Folded { callers, leaf })
    }

    fn fits(&self, profile: &Profile, bytes: usize) -> bool {
        let code = &profile.code;
        let mut stacks = 0;
        let mut frames = FxHashSet::default();
        for (node, _) in
            code.nodes.iter().zip(&self.in_stack).filter(|(_, count)| **count >= self.least)
        {
            stacks += 1;
            frames.extend(node.frame().map(Leaf::Frame));
        }
        let mut ends = FxHashSet::default();
        let mut markers = FxHashSet::default();
        for sample in &profile.data.samples {
            if (stacks + ends.len() + markers.len()) * STACK_BYTES + frames.len() * FRAME_BYTES
                > bytes
            {
                return false;
            }
            let Node::Call { parent, frame } = code.nodes[sample.stack] else { continue };
            if self.in_stack[sample.stack] < self.least {
                let folded = self.fold(code, sample.stack);
                let end = folded.unwrap_or(Folded { callers: parent, leaf: Leaf::Frame(frame) });
                ends.insert(end);
                frames.insert(end.leaf);
                markers.extend(folded.map(|folded| folded.callers));
            }
        }
        true
    }
}
