//! Finds the loops in a code object's instructions, as they are in the interpreter's memory.

use palpatine_common::runtimes::python::{BYTES_CONTENTS, LENGTH};

use super::versions::code_start;
use crate::runtimes::{InterpretedLoop, Memory};

/// Where a code object of 3.10 has its `bytes` object of instructions.
const CODE_BYTES_3_10: u64 = 48;
/// No more units than this are read of one function.
const MOST_UNITS: u64 = 1 << 16;

/// The numbers that one version gives to the instructions of loops, with their specialized forms.
struct Opcodes {
    for_iter: &'static [u8],
    /// The units of inline cache after a `FOR_ITER`.
    for_iter_cache: usize,
    jump_back: &'static [u8],
    /// The units of inline cache after a jump back, or `None` if its argument is its very target.
    jump_cache: Option<usize>,
    extended_arg: &'static [u8],
}

impl Opcodes {
    /// They come from each version's `dis` module.
    fn of(minor: u32) -> Option<Self> {
        let (for_iter, jump_back, extended_arg): (&[u8], &[u8], &[u8]) = match minor {
            10 => (&[93], &[113, 114, 115], &[144]),
            11 => (&[93], &[38, 140, 173, 174, 175, 176], &[34, 144]),
            12 => (&[62, 63, 64, 65, 93], &[140], &[144]),
            13 => (&[72, 187, 188, 189, 190], &[77], &[71]),
            14 => (&[70, 171, 172, 173, 174], &[75, 175, 176], &[69]),
            _ => return None,
        };
        let jump_cache = (minor >= 11).then_some(usize::from(minor >= 13));
        let for_iter_cache = usize::from(minor >= 12);
        Some(Self { for_iter, for_iter_cache, jump_back, jump_cache, extended_arg })
    }
}

/// A function's instructions. Positions count in units of an opcode and its argument.
pub struct Bytecode {
    /// Where the first unit is in the process.
    address: u64,
    units: Vec<[u8; 2]>,
    opcodes: Opcodes,
}

impl Bytecode {
    /// Reads the code object at `object` in a process of this minor version.
    pub fn read(memory: &dyn Memory, object: u64, minor: u32) -> Option<Self> {
        let (address, length) = if minor == 10 {
            let bytes = memory.word_at(object, CODE_BYTES_3_10)?;
            (bytes.checked_add(BYTES_CONTENTS)?, memory.word_at(bytes, LENGTH)? / 2)
        } else {
            (object.checked_add(code_start(minor)?.into())?, memory.word_at(object, LENGTH)?)
        };
        let mut units = vec![[0; 2]; length.min(MOST_UNITS) as usize];
        if !memory.read(address, units.as_flattened_mut()) {
            return None;
        }
        Some(Self { address, units, opcodes: Opcodes::of(minor)? })
    }

    /// Its loops, each before those inside it. `line` gives the source line of a position.
    pub fn loops(&self, line: impl Fn(u64) -> u32) -> Vec<InterpretedLoop> {
        let mut loops: Vec<InterpretedLoop> = Vec::new();
        for jump in 0..self.units.len() {
            let Some(target) = self.target_of(jump) else { continue };
            let head = self.body_of_for(target).unwrap_or(target);
            let [jump, target, head] = [jump, target, head].map(|position| position as u64);
            // An inline cache can look like a jump. A real one goes to a `for` or to the start of a
            // line. The exception handlers at a function's end jump back too, but to a later line.
            let starts_line = target == 0 || line(target - 1) != line(target);
            let is_while = starts_line && line(target) <= line(jump) + 1;
            if head == target && !is_while && !self.repeats_test(target, jump, &line) {
                continue;
            }
            // A `continue` jumps to the same place, or to a `while`'s first test just before it.
            let is_same = |old: &InterpretedLoop| {
                old.positions.contains(&target)
                    && (*old.positions.start() == target
                        || head == target && old.head == *old.positions.start())
            };
            loops.retain(|old| !is_same(old));
            let address = self.address + 2 * head;
            loops.push(InterpretedLoop { positions: target..=jump, head, address });
        }
        loops.sort_by_key(|found| *found.positions.start());
        loops
    }

    /// Whether `jump` ends a copy of the test of a `while` that is just before `target`.
    fn repeats_test(&self, target: u64, jump: u64, line: impl Fn(u64) -> u32) -> bool {
        target != 0 && line(target - 1) == line(jump) && line(target) > line(jump)
    }

    /// Where the unit at `position` jumps back to, if it looks like such a jump.
    fn target_of(&self, position: usize) -> Option<usize> {
        let [opcode, low] = self.units[position];
        if !self.opcodes.jump_back.contains(&opcode) {
            return None;
        }
        let before = position.checked_sub(1).map(|before| self.units[before]);
        let high = before.filter(|[opcode, _]| self.opcodes.extended_arg.contains(opcode));
        let argument = usize::from(u16::from_le_bytes([low, high.map_or(0, |[_, high]| high)]));
        let target = match self.opcodes.jump_cache {
            Some(cache) => (position + 1 + cache).checked_sub(argument)?,
            None => argument,
        };
        (target < position).then_some(target)
    }

    /// The instruction after the `FOR_ITER` at `position`, which itself runs once more than the body.
    fn body_of_for(&self, position: usize) -> Option<usize> {
        let Opcodes { for_iter, for_iter_cache, extended_arg, .. } = self.opcodes;
        let at = position + usize::from(extended_arg.contains(&self.units[position][0]));
        for_iter.contains(&self.units.get(at)?[0]).then_some(at + 1 + for_iter_cache)
    }
}
