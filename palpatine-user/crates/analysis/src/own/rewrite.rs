//! Rewrites a profile so that its stacks hold only the user's code.

use palpatine_profile::{Code, Frame, FrameId, Function, IdVec, Line, Node, Profile, StackId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::ownership::Ownership;
use super::spent_in::describe_stacks;
use crate::table::{NO_OWN_CODE, SPENT_IN};

/// Takes all foreign calls out of the stacks, so that their time goes to the innermost own call.
/// Those samples get the attribute [`SPENT_IN`]. Returns whether any stack has own code.
///
/// A call instruction then seems to take its callee's time, so the machine code is dropped too.
pub fn keep_own(profile: &mut Profile, ownership: &Ownership) -> bool {
    let used: FxHashSet<StackId> = profile.data.samples.iter().map(|sample| sample.stack).collect();
    let spent_in = describe_stacks(&profile.code, ownership, &used);
    profile.label_samples(SPENT_IN, |sample| spent_in.get(&sample.stack));

    let code = &mut profile.code;
    let own_stacks = own_stacks(code, ownership);
    let is_bare = |code: &Code, stack: StackId| matches!(code.nodes[stack], Node::Root(_));
    let has_own_code = used.iter().any(|stack| !is_bare(code, own_stacks[*stack]));
    let function =
        code.functions.push(Function { symbol: NO_OWN_CODE.into(), ..Function::default() });
    let frame = code.frames.push(Frame { binary: None, offset: 0 });
    code.lines.push(vec![Line { function, source: None, number: 0 }]);
    let mut stand_ins: FxHashMap<StackId, StackId> = FxHashMap::default();
    for sample in &mut profile.data.samples {
        sample.stack = own_stacks[sample.stack];
        if is_bare(code, sample.stack) {
            let parent = sample.stack;
            sample.stack = *stand_ins
                .entry(parent)
                .or_insert_with(|| code.nodes.push(Node::Call { parent, frame }));
        }
    }
    code.bodies.clear();
    code.measurements.clear();
    code.complete();
    profile.data.normalize();
    has_own_code
}

/// Adds the stacks that are left without foreign calls, and returns that of each old stack.
fn own_stacks(code: &mut Code, ownership: &Ownership) -> IdVec<StackId, StackId> {
    let mut own_frames: IdVec<FrameId, Option<FrameId>> = IdVec::default();
    for id in code.frames.ids() {
        let mut lines = code.lines[id].clone();
        lines.retain(|line| ownership.is_own(line));
        own_frames.push(match lines.len() {
            0 => None,
            kept if kept == code.lines[id].len() => Some(id),
            _ => {
                code.lines.push(lines);
                Some(code.frames.push(code.frames[id]))
            }
        });
    }

    let mut made: FxHashMap<Node, StackId> = FxHashMap::default();
    let mut own_stacks: IdVec<StackId, StackId> = IdVec::default();
    for id in code.nodes.ids() {
        own_stacks.push(match code.nodes[id] {
            Node::Root(_) => id,
            Node::Call { parent, frame } => match own_frames[frame] {
                None => own_stacks[parent],
                Some(frame) => {
                    let node = Node::Call { parent: own_stacks[parent], frame };
                    *made.entry(node).or_insert_with(|| code.nodes.push(node))
                }
            },
        });
    }
    own_stacks
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::{By, Table};
    use crate::testing::{sampled, samples};

    #[test]
    fn foreign_time_goes_to_the_innermost_own_call() {
        let mut profile = sampled(&[
            ("_start;main;dump;fprintf;convert", 5),
            ("_start;main;qsort;compare", 3),
            ("_start;main;qsort", 2),
            ("_start", 1),
        ]);
        let is_own = |name: &str| ["main", "dump", "compare"].contains(&name);
        let ownership = Ownership::matching(&profile.code, is_own);
        assert!(keep_own(&mut profile, &ownership));

        let rows = Table::new(&profile, &By::Function).unwrap().rows;
        assert_eq!(
            samples(&rows),
            [("dump", 5, 5), ("compare", 3, 3), ("main", 2, 10), (NO_OWN_CODE, 1, 1)]
        );
        let rows = Table::new(&profile, &By::Label(SPENT_IN.into())).unwrap().rows;
        assert_eq!(samples(&rows)[0], ("formatted output", 5, 5));
    }
}
