//! Puts a chain's runtime frames in their places among the native ones.

use palpatine_common::chain::{Mark, RuntimeFrame, Word};
use palpatine_common::in_kernel;

/// One frame of a stack in which native and runtime frames are in the order of their calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Native(u64),
    Runtime(RuntimeFrame),
}

/// The frames that one call of an interpreter's loop runs.
struct Group {
    /// As in [`Mark::depth`].
    depth: u64,
    frames: Vec<RuntimeFrame>,
}

/// Whether a chain has anything but native addresses.
pub fn has_runtime_frames(words: &[u64]) -> bool {
    words.iter().any(|word| !matches!(Word::unpack(*word), Word::Native(_)))
}

/// Whether a word is a runtime's frame in the place of a native address.
pub fn is_generated_frame(word: u64) -> bool {
    matches!(Word::unpack(word), Word::Frame(frame) if frame.runtime.generates_code())
}

/// A stack's frames from the leaf out. Each group of runtime frames takes the place of the
/// interpreter's loop that runs it. Groups that the native walk didn't get to come last.
pub fn interleave(words: impl Iterator<Item = u64>) -> Vec<Step> {
    let mut on_stack = Vec::new();
    let mut groups = Vec::new();
    let mut frames = Vec::new();
    for word in words {
        match Word::unpack(word) {
            Word::Native(address) => on_stack.push(Step::Native(address)),
            Word::Frame(frame) if frame.runtime.generates_code() => {
                on_stack.push(Step::Runtime(frame))
            }
            Word::Frame(frame) => frames.push(frame),
            Word::Mark(Mark { depth, .. }) => {
                groups.push(Group { depth, frames: std::mem::take(&mut frames) });
            }
        }
    }
    // A group that was cut off before its mark is so deep that its place is unknown, and is dropped.
    if frames.last().is_some_and(|last| !last.is_left_out()) {
        groups.push(Group { depth: 0, frames });
    }

    let mut groups = groups.into_iter().peekable();
    let mut steps = Vec::new();
    let mut depth = 0;
    for step in on_stack {
        depth += u64::from(!matches!(step, Step::Native(address) if in_kernel(address)));
        let before = steps.len();
        while let Some(group) = groups.next_if(|group| group.depth == depth && depth != 0) {
            steps.extend(group.frames.into_iter().map(Step::Runtime));
        }
        if steps.len() == before {
            steps.push(step);
        }
    }
    steps.extend(groups.flat_map(|group| group.frames).map(Step::Runtime));
    steps
}

/// Gives the groups of an interpreter that has no records on the native stack to the native frames
/// of its loop, from the innermost out.
///
/// A group has no such frame while its loop is about to begin or has just ended. Those that are left
/// over share the last one, and without any they take the innermost frame that `is_own` to the runtime.
/// The innermost loop in turn has no group once it has left its last function. Unless the native walk
/// `is_complete`, the loops of the groups that are left over lie beyond its end.
pub fn place_by_order(
    words: &mut Vec<u64>,
    is_complete: bool,
    is_loop: impl Fn(u64) -> bool,
    is_own: impl Fn(u64) -> bool,
) {
    let user_frames = words.iter().filter_map(|word| match Word::unpack(*word) {
        Word::Native(address) if !in_kernel(address) => Some(address),
        _ => None,
    });
    let frames: Vec<(u64, u64)> = (1..).zip(user_frames).collect();
    let loops: Vec<_> = frames.iter().filter(|(_, address)| is_loop(*address)).collect();
    let mut depth =
        frames.iter().find(|(_, address)| is_own(*address)).map_or(0, |(depth, _)| *depth);
    // The outermost frames have no mark if the walk has ended early.
    let last = words
        .iter()
        .rev()
        .map(|word| Word::unpack(*word))
        .find(|word| !matches!(word, Word::Native(_)));
    let has_all_groups = !matches!(last, Some(Word::Frame(_)));
    if !has_all_groups {
        words.push(Mark::BY_ORDER.pack());
    }
    let groups = words.iter().filter(|word| **word == Mark::BY_ORDER.pack()).count();
    let is_innermost_empty = has_all_groups && loops.len() > groups;
    let mut loops = loops.into_iter().skip(is_innermost_empty.into());
    for word in words.iter_mut().filter(|word| **word == Mark::BY_ORDER.pack()) {
        depth = loops.next().map_or(depth, |(depth, _)| *depth);
        *word = Mark { depth, ..Mark::BY_ORDER }.pack();
        if !is_complete {
            depth = 0;
        }
    }
}

/// The groups of a chain, with their marks placed anew for another walk of the same native
/// stack, whose frames end at the stack addresses `frame_ends`.
pub fn runtime_words_for(words: &[u64], frame_ends: &[u64]) -> impl Iterator<Item = u64> {
    words.iter().filter_map(|word| match Word::unpack(*word) {
        Word::Native(_) => None,
        Word::Frame(frame) => Some(*word).filter(|_| !frame.runtime.generates_code()),
        Word::Mark(Mark::BY_ORDER) => Some(*word),
        Word::Mark(Mark { address, .. }) => {
            let holder = frame_ends.iter().position(|end| address < *end);
            Some(Mark { address, depth: holder.map_or(0, |index| index as u64 + 1) }.pack())
        }
    })
}

#[cfg(test)]
mod tests {
    use palpatine_common::runtimes::RuntimeKind;

    use super::*;

    #[test]
    fn groups_replace_their_loops_or_come_last() {
        let frame = |code| RuntimeFrame { runtime: RuntimeKind::Python, code, position: 1 };
        let word = |code| frame(code).pack();
        let mark = |address, depth| Mark { address, depth }.pack();
        let step = |code| Step::Runtime(frame(code));
        let words = [u64::MAX, 10, word(1), word(2), mark(150, 2), word(3), mark(350, 0), 20, 30];
        let start = [Step::Native(u64::MAX), Step::Native(10), step(1), step(2), Step::Native(30)];
        assert_eq!(interleave(words.into_iter()), [&start[..], &[step(3)]].concat());

        let further = [u64::MAX, 10, 20, 30, 40, 50]
            .into_iter()
            .chain(runtime_words_for(&words, &[100, 200, 300, 400]));
        assert_eq!(interleave(further), [&start[..], &[step(3), Step::Native(50)]].concat());
    }

    #[test]
    fn groups_without_records_go_to_the_loops_in_their_order() {
        let frame = |code| RuntimeFrame { runtime: RuntimeKind::Perl, code, position: 1 };
        let step = |code| Step::Runtime(frame(code));
        let mark = Mark::BY_ORDER.pack();
        let placed = |native: &[u64]| {
            let groups = [frame(1).pack(), mark, frame(2).pack(), mark, frame(3).pack()];
            let mut words = [&native[..1], &groups, &native[1..]].concat();
            place_by_order(&mut words, true, |address| address == 10, |address| address < 20);
            interleave(words.into_iter())
        };
        let [own, extension] = [Step::Native(11), Step::Native(30)];
        assert_eq!(placed(&[11, 10, 30, 10, 11]), [own, step(1), extension, step(2), step(3), own]);
        assert_eq!(placed(&[30, 11, 11]), [extension, step(1), step(2), step(3), own]);
        assert_eq!(placed(&[30]), [extension, step(1), step(2), step(3)]);

        let mut ending = vec![10, frame(1).pack(), mark, frame(2).pack(), mark, 10, 30, 10];
        place_by_order(&mut ending, true, |address| address == 10, |address| address < 20);
        assert_eq!(interleave(ending.into_iter()), [Step::Native(10), step(1), extension, step(2)]);

        let mut cut = vec![10, frame(1).pack(), mark, frame(2).pack(), mark, 30];
        place_by_order(&mut cut, false, |address| address == 10, |address| address < 20);
        assert_eq!(interleave(cut.into_iter()), [step(1), extension, step(2)]);
    }
}
