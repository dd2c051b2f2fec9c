//! A stack as the set of functions in it.
//!
//! Phases are told apart by inclusive shares, for which neither the order of a stack's calls nor
//! their addresses matter, and a recursive function counts once.

use std::iter;
use std::rc::Rc;

use palpatine_common::mix;
use palpatine_profile::recent::{MOST_ENTRIES, MOST_STACKS, Recent};
use palpatine_profile::{
    Definitions, FrameId, FunctionId, Line, Node, Profile, StackId, Symbols, ids,
};
use rustc_hash::FxHashMap;

use super::slight::slight_functions;

/// The cache of sets is emptied when it has this many paths, so that its memory is bounded.
const MOST_CACHED: usize = 1 << 14;
const CACHED_OUTCOMES: usize = 1 << 14;
/// How many functions further out a call is compared with, to tell whether it repeats one.
const LONGEST_RECURSION: usize = 12;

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
enum FrameFeatures {
    /// A session's frame whose symbols haven't come.
    Unknown,
    /// Its functions are all too slight to make a phase.
    Nothing,
    One(Feature),
    Several(Box<[Feature]>),
}

impl FrameFeatures {
    fn of<'a>(
        lines: impl IntoIterator<Item = &'a Line>,
        functions: &Recent<FunctionId, Feature>,
    ) -> Self {
        let features: Vec<Feature> =
            lines.into_iter().filter_map(|line| functions.get(line.function).copied()).collect();
        match features[..] {
            [] => Self::Nothing,
            [feature] => Self::One(feature),
            _ => Self::Several(features.into()),
        }
    }
}

ids! {
    /// The functions of a stack in some order, without most of those that repeat.
    PathId,
}

/// The innermost call of a path.
#[derive(Clone, Copy)]
struct Link {
    outer: Option<PathId>,
    frame: FrameId,
    /// The sum of a hash of each of the path's calls, and so the same for any order of them.
    sum: u64,
}

/// What a further call made of a path.
#[derive(Clone, Copy, Default)]
struct Outcome {
    /// A hash of the frame and of the path's [`Link::sum`].
    key: u64,
    path: Option<PathId>,
}

/// Turns stacks into sets of functions. It has its own copy of the tables that this takes, so that
/// it also serves a running session, which keeps no profile.
///
/// Stacks are first reduced to paths. A recursion has millions of stacks and only a few paths.
#[derive(Default)]
pub struct Features {
    /// `None` for a stack without frames.
    path_of: Recent<StackId, Option<PathId>>,
    paths: Recent<PathId, Link>,
    /// A direct-mapped cache. A miss only costs a second path with the same functions.
    outcomes: Vec<Outcome>,
    frames: Recent<FrameId, FrameFeatures>,
    functions: Recent<FunctionId, Feature>,
    sets_by_path: FxHashMap<Option<PathId>, Rc<[Feature]>>,
    /// Lets the paths that differ only in addresses share one set.
    sets_by_hash: FxHashMap<u64, Rc<[Feature]>>,
    /// The functions of the last path that was walked.
    walked: Vec<Feature>,
}

impl Features {
    /// The features of a whole profile's stacks.
    pub(super) fn of(profile: &Profile) -> Self {
        let code = &profile.code;
        let functions = code.names.iter().map(|name| Feature::of_name(name)).collect();
        let is_slight = slight_functions(profile);
        let of_frame = |lines: &Vec<Line>| {
            FrameFeatures::of(lines.iter().filter(|line| !is_slight[line.function]), &functions)
        };
        let frames = code.lines.iter().map(of_frame).collect();
        let mut features = Self { frames, functions, ..Self::default() };
        features.add_stacks(&code.nodes);
        features
    }

    /// Takes in a session's new stacks and frames, with the symbols that have come for them.
    pub fn extend(&mut self, definitions: &Definitions, symbols: &Symbols) {
        // The sets that were made before a frame's name came lack its functions.
        if symbols.lines.iter().any(|(frame, _)| *frame < self.frames.next_id()) {
            self.sets_by_path.clear();
        }
        for _ in &definitions.frames {
            self.frames.push(FrameFeatures::Unknown);
        }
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
        self.add_stacks(&definitions.nodes);
    }

    fn add_stacks(&mut self, nodes: &[Node]) {
        self.outcomes.resize(CACHED_OUTCOMES, Outcome::default());
        for node in nodes {
            let path = match *node {
                Node::Root(_) => None,
                Node::Call { parent, frame } => {
                    self.follow(self.path_of.get(parent).copied().flatten(), frame)
                }
            };
            self.path_of.push(path);
        }
    }

    /// The path that a further call makes of another.
    fn follow(&mut self, outer: Option<PathId>, frame: FrameId) -> Option<PathId> {
        if let Some(FrameFeatures::Nothing) = self.frames.get(frame) {
            return outer;
        }
        let outer_sum = outer.and_then(|path| self.paths.get(path)).map_or(0, |link| link.sum);
        let key = mix(outer_sum, frame.index() as u64 + 1);
        let slot = key as usize % CACHED_OUTCOMES;
        if self.outcomes[slot].key == key {
            return self.outcomes[slot].path;
        }
        let hash_of = |frame: FrameId| match self.frames.get(frame) {
            Some(FrameFeatures::One(Feature(hash))) => *hash,
            _ => mix(0, frame.index() as u64 + 1),
        };
        let hash = hash_of(frame);
        let is_repeat = frames_of(&self.paths, outer)
            .take(LONGEST_RECURSION)
            .any(|other| hash_of(other) == hash);
        let path = if is_repeat { outer } else { Some(self.paths.next_id()) };
        if !is_repeat {
            self.paths.push(Link { outer, frame, sum: outer_sum.wrapping_add(hash) });
        }
        self.outcomes[slot] = Outcome { key, path };
        path
    }

    /// Drops what a session's last `new_stacks` stacks, and the samples since those, can't refer to.
    pub fn keep_recent(&mut self, new_stacks: usize) {
        self.path_of.keep_last(MOST_STACKS + new_stacks);
        // A stack may have a path that was made before it, but not before the cache was last emptied.
        self.paths.keep_last(2 * (MOST_STACKS + new_stacks));
        self.outcomes.clear();
        // The session may just have forgotten its frames, while those samples need the old ones.
        self.frames.keep_last(2 * MOST_ENTRIES);
        self.functions.keep_last(4 * MOST_ENTRIES);
    }

    /// A stack's functions, sorted. Equal sets are the same allocation, unless the cache was
    /// emptied in between.
    pub(super) fn of_stack(&mut self, stack: StackId) -> Rc<[Feature]> {
        let path = self.path_of.get(stack).copied().flatten();
        if let Some(set) = self.sets_by_path.get(&path) {
            return Rc::clone(set);
        }
        if self.sets_by_path.len() >= MOST_CACHED {
            self.sets_by_path.clear();
            self.sets_by_hash.clear();
        }
        self.walk(path);
        let hash = self.walked.iter().fold(1, |hash, Feature(feature)| mix(hash, *feature));
        let set = self.sets_by_hash.entry(hash).or_insert_with(|| self.walked[..].into());
        self.sets_by_path.insert(path, Rc::clone(set));
        Rc::clone(set)
    }

    /// Puts a path's functions into `walked`.
    fn walk(&mut self, path: Option<PathId>) {
        self.walked.clear();
        for frame in frames_of(&self.paths, path) {
            match self.frames.get(frame) {
                Some(FrameFeatures::One(feature)) => self.walked.push(*feature),
                Some(FrameFeatures::Several(features)) => self.walked.extend(features),
                Some(FrameFeatures::Unknown | FrameFeatures::Nothing) | None => {}
            }
        }
        self.walked.sort_unstable();
        self.walked.dedup();
    }
}

/// A path's frames from the innermost out.
fn frames_of(paths: &Recent<PathId, Link>, path: Option<PathId>) -> impl Iterator<Item = FrameId> {
    let link = |path: Option<PathId>| paths.get(path?);
    iter::successors(link(path), move |inner| link(inner.outer)).map(|link| link.frame)
}
