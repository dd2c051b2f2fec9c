//! Memory, files and locks: what the samples of `--memory`, `--io` and `--off-cpu` add up to.

mod files;
mod locks;
mod memory;
mod waits;

use std::hash::Hash;

use palpatine_profile::origin::C_LIBRARIES;
use palpatine_profile::{Code, IdVec, Line, Profile, Sample, StackId};
use rustc_hash::FxHashMap;

pub use self::files::{FileUse, Transfers, files};
pub use self::locks::{Contention, Holder, contentions, waits_by_kind};
pub use self::memory::{Holding, holdings};
pub use self::waits::{GIL, name_waits};
use crate::names::starts_with_any;
use crate::own::{Ownership, is_runtime};

/// The line to blame for each stack.
struct Blame<'a> {
    code: &'a Code,
    ownership: Ownership,
    own: IdVec<StackId, Option<Line>>,
}

impl<'a> Blame<'a> {
    fn new(code: &'a Code) -> Self {
        let ownership = Ownership::new(code);
        Self { code, own: ownership.innermost(code), ownership }
    }

    /// The innermost line of the user's. A program from a package has none, and then it is the
    /// innermost outside the system's libraries, or else outside the C library, or the innermost of all.
    fn line(&self, stack: StackId) -> Option<Line> {
        let code = self.code;
        let is_program = |line: &&Line| !is_runtime(code, line.function);
        (self.own.get(stack)?.as_ref())
            .or_else(|| code.calls(stack).find(is_program))
            .or_else(|| code.calls(stack).find(|line| !is_in_libc(code, line)))
            .or_else(|| code.calls(stack).next())
            .copied()
    }
}

/// Whether a line is in the C library, or below it in the kernel.
fn is_in_libc(code: &Code, line: &Line) -> bool {
    code.in_kernel(line.function) || starts_with_any(code.library_of(line.function), C_LIBRARIES)
}

/// The samples of the event with this name.
fn samples_of<'a>(
    profile: &'a Profile,
    name: &str,
) -> impl DoubleEndedIterator<Item = &'a Sample> + use<'a> {
    let event = profile.meta.event(name);
    let samples = if event.is_some() { &profile.data.samples[..] } else { &[] };
    samples.iter().filter(move |sample| Some(sample.event) == event)
}

/// Weights by some key. Each key has its sum, and how many keys came before it.
struct Weights<K>(FxHashMap<K, (u64, usize)>);

impl<K> Default for Weights<K> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Hash + Eq + Clone> Weights<K> {
    fn add(&mut self, key: K, weight: u64) {
        let rank = self.0.len();
        let (sum, _) = self.0.entry(key).or_insert((0, rank));
        *sum = sum.saturating_add(weight);
    }

    /// The keys with their weights, the heaviest first. Of equal ones, that which came first wins.
    fn ranked(&self) -> Vec<(K, u64)> {
        let mut all: Vec<_> = self.0.iter().collect();
        all.sort_by_key(|(_, (weight, rank))| (std::cmp::Reverse(*weight), *rank));
        all.into_iter().map(|(key, (weight, _))| (key.clone(), *weight)).collect()
    }

    fn heaviest(&self) -> Option<(K, u64)> {
        self.ranked().into_iter().next()
    }
}
