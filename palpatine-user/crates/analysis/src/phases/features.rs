//! A stack as the set of functions in it.
//!
//! Phases are told apart by inclusive shares, for which neither the order of a stack's calls nor
//! their addresses matter, and a recursive function counts once.

use std::mem;
use std::rc::Rc;

use palpatine_common::mix;
use palpatine_profile::recent::{MOST_ENTRIES, MOST_STACKS, Recent};
use palpatine_profile::{Code, Definitions, FrameId, FunctionId, Line, Node, StackId, Symbols};
use rustc_hash::FxHashMap;

/// The cache of sets is emptied when it has this many stacks, so that its memory is bounded.
const MOST_CACHED: usize = 1 << 14;

/// A function, known by a hash of its name. Unlike an id, that is the same in every recording.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Feature(u64);

impl Feature {
    pub fn of_name(name: &str) -> Self {
        Self(name.bytes().fold(1, |hash, byte| mix(hash, byte.into())))
    }
}

/// A frame's function, and those that are inlined into it. Most have none of those, and so need no
/// further memory to be read.
#[derive(Default)]
enum FrameFeatures {
    /// A session's frame whose symbols haven't come.
    #[default]
    Unknown,
    One(Feature),
    Several(Box<[Feature]>),
}

impl FrameFeatures {
    fn of(lines: &[Line], functions: &Recent<FunctionId, Feature>) -> Self {
        let features: Vec<Feature> =
            lines.iter().filter_map(|line| functions.get(line.function).copied()).collect();
        match features[..] {
            [feature] => Self::One(feature),
            _ => Self::Several(features.into()),
        }
    }
}

/// Turns stacks into sets of functions. It has its own copy of the tables that this takes, so that
/// it also serves a running session, which keeps no profile.
#[derive(Default)]
pub struct Features {
    nodes: Recent<StackId, Node>,
    frames: Recent<FrameId, FrameFeatures>,
    functions: Recent<FunctionId, Feature>,
    sets_by_stack: FxHashMap<StackId, Rc<[Feature]>>,
    /// Lets the stacks that differ only in addresses share one set.
    sets_by_hash: FxHashMap<u64, Rc<[Feature]>>,
    /// The functions of the last stack that was walked.
    walked: Vec<Feature>,
}

impl Features {
    /// The features of a whole profile's stacks.
    pub(super) fn of(code: &Code) -> Self {
        let functions = code.names.iter().map(|name| Feature::of_name(name)).collect();
        Self {
            nodes: code.nodes.iter().copied().collect(),
            frames: code.lines.iter().map(|lines| FrameFeatures::of(lines, &functions)).collect(),
            functions,
            ..Self::default()
        }
    }

    /// Takes in a session's new stacks and frames. A frame has no functions until its symbols come.
    pub fn define(&mut self, definitions: &Definitions) {
        for node in &definitions.nodes {
            self.nodes.push(*node);
        }
        for _ in &definitions.frames {
            self.frames.push(FrameFeatures::Unknown);
        }
    }

    /// Drops what a session's last `new_stacks` stacks, and the samples since those, can't refer to.
    pub fn keep_recent(&mut self, new_stacks: usize) {
        self.nodes.keep_last(MOST_STACKS + new_stacks);
        // The session may just have forgotten its frames, while those samples need the old ones.
        self.frames.keep_last(2 * MOST_ENTRIES);
        self.functions.keep_last(4 * MOST_ENTRIES);
    }

    /// Takes in the symbols of frames that have been defined.
    pub fn name(&mut self, symbols: &Symbols) {
        for function in &symbols.functions {
            // A stripped function has no symbol, and only its offset tells it from the others.
            let Feature(hash) = Feature::of_name(&function.symbol);
            self.functions.push(Feature(mix(hash, function.offset)));
        }
        for (frame, lines) in &symbols.lines {
            if let Some(features) = self.frames.get_mut(*frame) {
                *features = FrameFeatures::of(lines, &self.functions);
            }
        }
    }

    /// A stack's functions, sorted. Equal sets are the same allocation, unless the cache was
    /// emptied in between.
    pub(super) fn of_stack(&mut self, stack: StackId) -> Rc<[Feature]> {
        if let Some(set) = self.sets_by_stack.get(&stack) {
            return Rc::clone(set);
        }
        if self.sets_by_stack.len() >= MOST_CACHED {
            self.sets_by_stack.clear();
            self.sets_by_hash.clear();
        }
        self.walk(stack);
        let hash = self.walked.iter().fold(1, |hash, Feature(feature)| mix(hash, *feature));
        let set = self.sets_by_hash.entry(hash).or_insert_with(|| self.walked[..].into());
        self.sets_by_stack.insert(stack, Rc::clone(set));
        Rc::clone(set)
    }

    /// Puts a stack's functions into `walked`.
    fn walk(&mut self, mut stack: StackId) {
        self.walked.clear();
        // A recursion repeats a few functions, and passing over most repeats leaves little to sort.
        let mut latest = [Feature(0); 32];
        let mut add = |feature: Feature| {
            if mem::replace(&mut latest[feature.0 as usize % latest.len()], feature) != feature {
                self.walked.push(feature);
            }
        };
        while let Some(&Node::Call { parent, frame }) = self.nodes.get(stack) {
            match self.frames.get(frame) {
                Some(FrameFeatures::One(feature)) => add(*feature),
                Some(FrameFeatures::Several(features)) => {
                    features.iter().copied().for_each(&mut add)
                }
                Some(FrameFeatures::Unknown) | None => {}
            }
            stack = parent;
        }
        self.walked.sort_unstable();
        self.walked.dedup();
    }
}
