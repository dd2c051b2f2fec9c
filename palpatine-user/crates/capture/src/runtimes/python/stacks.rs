//! Puts a chain's Python frames in their places among the native ones.

use palpatine_common::in_kernel;
use palpatine_common::python::Word;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Native(u64),
    Python {
        code: u64,
        instruction: u64,
    },
    /// Python frames that there was no room for.
    LeftOut,
}

pub fn has_python(words: &[u64]) -> bool {
    words.iter().any(|word| Word::unpack(*word).is_some())
}

/// From the leaf out. Each group of Python frames takes the place of the interpreter's loop that
/// runs it. Those that the native walk didn't get to come last.
pub fn interleave(words: impl Iterator<Item = u64> + Clone) -> Vec<Step> {
    let mut python = words.clone().filter_map(Word::unpack).peekable();
    let mut groups = std::iter::from_fn(|| {
        python.peek()?;
        let mut frames = Vec::new();
        loop {
            match python.next() {
                Some(Word::LEFT_OUT) => frames.push(Step::LeftOut),
                Some(Word::Frame { code, instruction }) => {
                    frames.push(Step::Python { code, instruction })
                }
                Some(Word::Mark { depth, .. }) => return Some((depth, frames)),
                // So deep that its place among the native frames is unknown.
                None if frames.last() == Some(&Step::LeftOut) => return None,
                None => return Some((0, frames)),
            }
        }
    })
    .peekable();
    let (mut steps, mut depth) = (Vec::new(), 0);
    for address in words.filter(|word| Word::unpack(*word).is_none()) {
        depth += u64::from(!in_kernel(address));
        match groups.next_if(|group| group.0 == depth && depth != 0) {
            Some((_, frames)) if !frames.is_empty() => steps.extend(frames),
            _ => steps.push(Step::Native(address)),
        }
    }
    steps.extend(groups.flat_map(|group| group.1));
    steps
}

/// The Python words of a chain, for another walk of the same stack whose frames end at `tops`.
pub fn replace_native(words: &[u64], tops: &[u64]) -> impl Iterator<Item = u64> {
    words.iter().filter_map(|word| match Word::unpack(*word)? {
        Word::Mark { address, .. } => {
            let depth =
                tops.iter().position(|top| address < *top).map_or(0, |index| index as u64 + 1);
            Some(Word::Mark { address, depth }.pack())
        }
        Word::Frame { .. } => Some(*word),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_replace_their_loops_or_come_last() {
        let frame = |code| Word::Frame { code, instruction: 1 }.pack();
        let mark = |address, depth| Word::Mark { address, depth }.pack();
        let python = |code| Step::Python { code, instruction: 1 };
        let words =
            [u64::MAX, 10, frame(1), frame(2), mark(150, 2), frame(3), mark(350, 0), 20, 30];
        let start =
            [Step::Native(u64::MAX), Step::Native(10), python(1), python(2), Step::Native(30)];
        assert_eq!(interleave(words.into_iter()), [&start[..], &[python(3)]].concat());
        let further: Vec<u64> = [u64::MAX, 10, 20, 30, 40, 50]
            .into_iter()
            .chain(replace_native(&words, &[100, 200, 300, 400]))
            .collect();
        assert_eq!(
            interleave(further.into_iter()),
            [&start[..], &[python(3), Step::Native(50)]].concat()
        );
    }
}
