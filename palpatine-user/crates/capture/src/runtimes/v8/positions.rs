//! V8's compressed tables, which lead from an offset in code to one in a script.

/// A place in a script.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Position(pub u64);

impl Position {
    /// The index of its character, if that is known.
    pub fn offset(self) -> Option<u32> {
        let is_of_builtin = self.0 & 1 != 0;
        ((self.0 >> 1 & 0x3fff_ffff) as u32).checked_sub(1).filter(|_| !is_of_builtin)
    }

    /// The index of the inlined call that it is in, if it is in one.
    pub fn inlining(self) -> Option<usize> {
        ((self.0 >> 31 & 0xffff) as usize).checked_sub(1)
    }
}

/// Takes a number off the front of a table: 7 bits a byte, the lowest first.
pub fn unsigned(table: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = table.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(number);
        }
    }
    None
}

/// The sign is in the lowest bit.
fn signed(table: &mut &[u8]) -> Option<i64> {
    let number = unsigned(table)?;
    Some((number >> 1) as i64 ^ -((number & 1) as i64))
}

/// The entries of a table of positions: each offset in the code, and the position from there on.
/// The function's own position is at offset -1.
pub fn entries(
    mut table: &[u8],
    has_breakable_flag: bool,
) -> impl Iterator<Item = (i64, Position)> {
    let mut offset = -1i64;
    let mut position = 0u64;
    std::iter::from_fn(move || {
        let step = if has_breakable_flag {
            unsigned(&mut table)? >> 2
        } else {
            // The sign says whether a statement begins, and the step is its complement if not.
            unsigned(&mut table)? >> 1
        };
        offset = offset.saturating_add_unsigned(step);
        position = position.wrapping_add_signed(signed(&mut table)?);
        Some((offset, Position(position)))
    })
}

/// The position at an offset in the code.
pub fn at(table: &[u8], has_breakable_flag: bool, offset: u64) -> Option<Position> {
    let before =
        entries(table, has_breakable_flag).take_while(|(start, _)| *start <= offset as i64);
    before.last().map(|(_, position)| position)
}

/// The offset of the bytecode that baseline code runs at `offset`. Its `table` has the bytes of the
/// prologue, and then those of each bytecode's instructions. `sizes` has the three rows of bytecodes' sizes.
pub fn bytecode_at(mut table: &[u8], bytecode: &[u8], sizes: &[u8], offset: u64) -> Option<u64> {
    /// These opcodes are prefixes, of which the even ones double the operands and the odd ones make
    /// them four times as wide.
    const PREFIXES: u8 = 4;

    let rows: Vec<&[u8]> = sizes.chunks_exact((sizes.len() / 3).max(1)).collect();
    let size = |row: u8, opcode: u8| {
        Some(usize::from(*rows.get(usize::from(row))?.get(usize::from(opcode))?))
    };
    let mut end = unsigned(&mut table)?;
    let mut at = 0;
    loop {
        end = end.checked_add(unsigned(&mut table)?)?;
        if offset < end {
            return Some(at as u64);
        }
        at += match *bytecode.get(at)? {
            prefix @ ..PREFIXES => 1 + size(1 + prefix % 2, *bytecode.get(at + 1)?)?,
            opcode => size(0, opcode)?,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The same function's table, as Node 24 and Node 26 have it.
    #[test]
    fn both_encodings_give_the_same_positions() {
        let old = [0x01, 0xf4, 0x0f, 0x03, 0x00, 0x10, 0x2c, 0x05, 0x00];
        let new = [0x02, 0xf4, 0x0f, 0x06, 0x00, 0x23, 0x2c, 0x0a, 0x00];
        for (table, has_breakable_flag) in [(old, false), (new, true)] {
            let found = entries(&table, has_breakable_flag)
                .map(|(start, at)| (start, at.offset().unwrap()));
            assert_eq!(Vec::from_iter(found), [(-1, 508), (0, 508), (8, 519), (10, 519)]);
        }
    }

    #[test]
    fn baseline_code_steps_over_wide_bytecodes() {
        let sizes = [[1, 1, 1, 1, 2], [1, 1, 1, 1, 3], [1, 1, 1, 1, 5]].concat();
        let bytecode = [4, 9, 0, 4, 9, 9, 4, 9];
        let at = |offset| bytecode_at(&[20, 5, 0x85, 1, 7], &bytecode, &sizes, offset);
        assert_eq!(
            [3, 24, 25, 157, 158, 165].map(at),
            [Some(0), Some(0), Some(2), Some(2), Some(6), None]
        );
    }
}
