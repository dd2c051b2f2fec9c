//! The inlined functions and the lines of Maglev's code in V8 13.6, which has no table of positions.
//!
//! At each call, and at each check that may fail, the code has a *checkpoint* from which the
//! interpreter could go on. Its *translation* lists the interpreter's frames there. An instruction
//! gets those of the nearest checkpoint in its loop, so callers are exact and the innermost frame is close.

use std::ops::Range;

use super::heap::Heap;
use super::positions::{self, Position, unsigned};
use crate::runtimes::jumps::jumps;

/// The indexes in the data for deoptimizing: of the translations, of the bytecode arrays, of the
/// number of checks, and of the first checkpoint. Those of the checks come before those of the calls.
const TRANSLATIONS: u64 = 0;
const BYTECODES: u64 = 2;
const CHECK_COUNT: u64 = 10;
const FIRST_CHECKPOINT: u64 = 12;
/// A checkpoint has the offset of a bytecode, that of its translation, and that of its exit.
const CHECKPOINT_FIELDS: u64 = 3;
const TRANSLATION: u64 = 1;
const EXIT: u64 = 2;
/// The bytes of the exit of a check. The exits lie side by side.
const EXIT_BYTES: u64 = 4;

/// How many operands each opcode of a translation has.
const OPERANDS: [u8; 45] = [
    6, 4, 3, 3, 2, 1, 3, 4, 3, 3, 3, 1, 0, 0, 3, 3, 1, 1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
    1, 1, 1, 1, 1, 0, 1, 1, 1, 1, 1, 2, 1,
];
/// The opcodes below this one are interpreted frames.
const OTHER_FRAMES: u8 = 2;
/// These begin a translation. Their first operand says how far back the one is that it repeats parts of.
const BEGIN: [u8; 2] = [14, 15];
/// It repeats some of that one's operations. A higher opcode does too, and holds their number.
const REPEAT: u8 = 44;

/// One operation of a translation, with its first operands.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Operation {
    opcode: u8,
    operands: [u64; 3],
}

/// The functions at an offset of some code from the innermost out, each with the offset in its script.
pub fn places(code: u64, start: u64, offset: u64, heap: &Heap) -> Option<Vec<(u64, Option<u32>)>> {
    let version = &heap.engine.version;
    let data = heap.field(code, version.code_data)?;
    let number = |index: u64| Some(heap.element(data, index)? >> 32);
    // The table of safepoints follows the instructions.
    let sizes = heap.field(code, version.code_size)?;
    let bytes = heap.memory.bytes(start, (sizes as u32 as usize) + (sizes >> 32) as usize)?;
    let (instructions, safepoints) = bytes.split_at(sizes as u32 as usize);

    let first_exit = number(FIRST_CHECKPOINT + EXIT)?;
    let check_count = number(CHECK_COUNT)?;
    let jumps = jumps(instructions, 0);
    let checks = jumps.iter().filter_map(|jump| {
        let index = jump.target.checked_sub(first_exit)? / EXIT_BYTES;
        (index < check_count).then_some((jump.end, index))
    });
    let all: Vec<(u64, u64)> =
        calls(safepoints).unwrap_or_default().into_iter().chain(checks).collect();
    let loops =
        jumps.iter().map(|jump| jump.target..jump.end).filter(|body| body.contains(&offset));
    let holds = |body: &Range<u64>, end: u64| body.contains(&end.wrapping_sub(1));
    let with_checkpoints = loops.filter(|body| all.iter().any(|(end, _)| holds(body, *end)));
    let body = with_checkpoints.min_by_key(|body| body.end - body.start).unwrap_or(0..u64::MAX);
    let inside = all.iter().filter(|(end, _)| holds(&body, *end));
    let (_, nearest) = inside.min_by_key(|(end, _)| end.abs_diff(offset + 1))?;

    let translations = heap.bytes(heap.element(data, TRANSLATIONS)?)?;
    let at = number(FIRST_CHECKPOINT + CHECKPOINT_FIELDS * nearest + TRANSLATION)? as usize;
    let literals = heap.element(data, version.literals_index)?;
    let bytecodes = heap.element(data, BYTECODES)?;
    let place = |frame: Operation| {
        // The lowest bit is the sign, which only the offset of a function's entry has.
        let [at, function, bytecode] =
            frame.operands.map(|operand| if operand & 1 == 0 { operand >> 1 } else { 0 });
        let table = heap.field(heap.element(bytecodes, bytecode)?, version.bytecode_positions)?;
        let position = heap.bytes(table).and_then(|table| positions::at(&table, false, at));
        Some((heap.element(literals, function)?, position.and_then(Position::offset)))
    };
    let operations = translation(&translations, at)?.into_iter().rev();
    let frames = operations.filter(|operation| operation.opcode < OTHER_FRAMES);
    frames.map(place).collect::<Option<Vec<_>>>().filter(|places| !places.is_empty())
}

/// The end of each call that has a checkpoint, with the index of that.
fn calls(safepoints: &[u8]) -> Option<Vec<(u64, u64)>> {
    let number =
        |bytes: &[u8]| bytes.iter().rfold(0, |number, byte| number << 8 | u64::from(*byte));
    let (header, entries) = safepoints.split_at_checked(16)?;
    let count = number(&header[4..8]) as usize;
    // After a bit that says whether any has a checkpoint come the sizes of an entry's fields.
    let format = number(&header[8..12]) as usize;
    let [registers, offset, index] = [1, 4, 7].map(|shift| format >> shift & 7);
    if format & 1 == 0 {
        return None;
    }
    let entries = entries.chunks_exact(2 * offset + index + 1 + registers).take(count);
    let call = |entry: &[u8]| {
        Some((number(&entry[..offset]), number(&entry[offset..][..index]).checked_sub(1)?))
    };
    Some(entries.filter_map(call).collect())
}

/// The operations of the translation at an offset, with those that it repeats filled in.
fn translation(all: &[u8], at: usize) -> Option<Vec<Operation>> {
    let own = as_written(all.get(at..)?)?;
    let distance = own.first()?.operands[0] as usize;
    let earlier = as_written(all.get(at.checked_sub(distance)?..)?)?;
    let mut whole = Vec::new();
    for operation in own {
        if operation.opcode == REPEAT {
            whole.extend(earlier.get(whole.len()..)?.get(..operation.operands[0] as usize)?);
        } else {
            whole.push(operation);
        }
    }
    Some(whole)
}

/// The operations up to the next translation.
fn as_written(mut bytes: &[u8]) -> Option<Vec<Operation>> {
    let mut operations = Vec::new();
    while let Some(&opcode) = bytes.split_off_first() {
        if BEGIN.contains(&opcode) && !operations.is_empty() {
            break;
        }
        let mut operation = Operation { opcode: opcode.min(REPEAT), operands: [0; 3] };
        let Some(count) = OPERANDS.get(usize::from(opcode)) else {
            operation.operands[0] = u64::from(opcode) - OPERANDS.len() as u64;
            operations.push(operation);
            continue;
        };
        for index in 0..usize::from(*count) {
            let operand = unsigned(&mut bytes)?;
            if let Some(kept) = operation.operands.get_mut(index) {
                *kept = operand;
            }
        }
        operations.push(operation);
    }
    Some(operations)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_translation_repeats_parts_of_the_one_before() {
        // One frame with two values, and then the same with another second value.
        let bytes = [14, 0, 2, 2, 1, 18, 4, 0, 4, 38, 6, 37, 14, 12, 2, 2, 45 + 2, 39, 7];
        let opcodes =
            |at| Vec::from_iter(translation(&bytes, at).unwrap().iter().map(|found| found.opcode));
        assert_eq!([opcodes(0), opcodes(12)], [[14, 1, 38, 37], [14, 1, 38, 39]]);
        assert_eq!(translation(&bytes, 12).unwrap()[1].operands, [18, 4, 0]);
    }

    /// This table of Node 24's has calls that end at 0x20 and 0x5a, with checkpoints 16 and 17.
    #[test]
    fn safepoints_give_their_checkpoints() {
        let header = [10, 0, 0, 0, 3, 0, 0, 0, 0xa1, 0, 0, 0, 0, 0, 0, 0];
        let entries = [0x20, 0, 0x11, 0xb3, 4, 0, 0x5a, 0, 0x12, 0xb7, 4, 0, 0x66, 4, 0, 0, 0, 1];
        assert_eq!(calls(&[&header[..], &entries].concat()).unwrap(), [(0x20, 16), (0x5a, 17)]);
    }
}
