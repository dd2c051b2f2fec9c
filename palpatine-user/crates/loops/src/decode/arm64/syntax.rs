//! The parts of an A64 instruction's text.

use super::STACK_POINTER;
use crate::decode::starts_with_any;
use crate::instruction::Register;

/// The text of an instruction such as `ldp x0, x1, [x2], #16`.
pub struct Syntax<'a> {
    pub mnemonic: &'a str,
    /// The operands before any memory operand. There is at least one, though it may be empty.
    pub operands: Vec<&'a str>,
    pub memory: Option<MemoryOperand<'a>>,
}

/// An operand such as `[x1, x2, lsl #3]` or `[x0], #8`.
pub struct MemoryOperand<'a> {
    /// What is between the brackets, with the base register first.
    pub parts: Vec<&'a str>,
    /// What follows the brackets: `!` for pre-indexing, a step for post-indexing, or nothing.
    pub indexing: &'a str,
}

impl<'a> Syntax<'a> {
    pub fn of(text: &'a str) -> Self {
        let (mnemonic, rest) = text.split_once(' ').unwrap_or((text, ""));
        let (operands, memory) = rest.split_once(", [").unwrap_or((rest, ""));
        let memory = memory.split_once(']').map(|(inside, indexing)| MemoryOperand {
            parts: inside.split(", ").collect(),
            indexing,
        });
        Self { mnemonic, operands: operands.split(", ").collect(), memory }
    }

    /// The first operand, without the brace of a list of registers.
    pub fn first(&self) -> &'a str {
        self.operands[0].trim_start_matches('{')
    }

    /// The address that its last operand is, if it is one.
    pub fn referenced_address(&self) -> Option<u64> {
        u64::from_str_radix(self.operands.last()?.strip_prefix("0x")?, 16).ok()
    }

    /// The lanes of its first operand, and the bytes of each: `v0.2d` has 2 of 8, and `s0` 1 of 4.
    pub fn arrangement(&self) -> (u32, u32) {
        let first = self.first();
        let Some((_, arrangement)) = first.split_once('.') else {
            let is_float = first.starts_with(['s', 'd']) && first != "sp";
            return (1, if is_float { self.register_bytes() } else { 0 });
        };
        let size = arrangement.trim_start_matches(|c: char| c.is_ascii_digit());
        let lanes = arrangement[..arrangement.len() - size.len()].parse().unwrap_or(1);
        // Logic is always written as if on bytes, whatever the values are.
        let is_logic = starts_with_any(self.mnemonic, &["and", "orr", "eor", "bi", "bsl", "ext"]);
        (lanes, if is_logic { 0 } else { size.chars().next().map_or(0, bytes_of_size) })
    }

    /// The bytes of its first operand.
    pub fn register_bytes(&self) -> u32 {
        match self.first().chars().next() {
            Some('v') => {
                let (lanes, bytes) = self.arrangement();
                lanes * bytes
            }
            letter => letter.map_or(0, bytes_of_size),
        }
    }

    /// What a load or a store moves. That follows from the registers, unless the mnemonic has a size.
    pub fn transferred_bytes(&self) -> u32 {
        let each = match self.mnemonic {
            mnemonic if mnemonic.ends_with('b') => 1,
            mnemonic if mnemonic.ends_with('h') => 2,
            mnemonic if mnemonic.ends_with("sw") => 4,
            // It loads one value into all lanes.
            "ld1r" => self.arrangement().1,
            _ => self.register_bytes(),
        };
        each * (self.operands.len() - usize::from(self.is_exclusive_store())) as u32
    }

    /// Whether it is a store that may fail, and says so in its first operand.
    pub fn is_exclusive_store(&self) -> bool {
        starts_with_any(self.mnemonic, &["stx", "stlx"])
    }
}

fn bytes_of_size(letter: char) -> u32 {
    match letter {
        'b' => 1,
        'h' => 2,
        's' | 'w' => 4,
        'd' | 'x' => 8,
        'q' => 16,
        _ => 0,
    }
}

/// The register that an operand such as `x3`, `w3`, `sp`, `d0` or `{v1.2d}` names.
pub fn register(operand: &str) -> Option<Register> {
    if operand == "sp" {
        return Some(STACK_POINTER);
    }
    let name = operand.trim_start_matches('{').split(['.', '}']).next()?;
    let (kind, digits) = name.split_at_checked(1)?;
    let number: u8 = digits.parse().ok().filter(|number| *number < Register::GENERAL)?;
    match kind {
        "x" | "w" => Some(Register(number)),
        "v" | "q" | "d" | "s" | "h" | "b" => Some(Register::vector(number)),
        _ => None,
    }
}

/// The number in an operand such as `#8` or `#-0x10`.
pub fn immediate(operand: &str) -> Option<i64> {
    let number = operand.strip_prefix('#')?;
    let digits = number.strip_prefix('-').unwrap_or(number);
    let magnitude = match digits.strip_prefix("0x") {
        Some(hexadecimal) => u64::from_str_radix(hexadecimal, 16).ok()? as i64,
        None => digits.parse().ok()?,
    };
    Some(if number.starts_with('-') { magnitude.wrapping_neg() } else { magnitude })
}
