//! What an instruction computes, by the name that Intel gives it. The names are regular: an
//! operation, then the kind and size of its values, with a `v` in front for AVX.

use iced_x86::Mnemonic;

use crate::decode::starts_with_any;
use crate::instruction::Operation;

/// How the names of floating-point operations start. Each ends in `ss`, `sd`, `ps` or `pd`.
const FLOAT_OPERATIONS: &[(&[&str], Operation)] = &[
    (&["add", "sub", "hadd", "hsub"], Operation::FloatAdd),
    (&["mul"], Operation::FloatMultiply),
    (&["fmadd", "fmsub", "fnmadd", "fnmsub", "dp"], Operation::MultiplyAdd),
    (&["min", "max"], Operation::FloatExtreme),
    (&["div"], Operation::FloatDivide),
    (&["sqrt"], Operation::SquareRoot),
    (&["rcp", "rsqrt", "round", "rndscale", "cmp", "comi", "ucomi"], Operation::FloatOther),
];
const SHUFFLES: &[&str] = &[
    "shuf",
    "unpck",
    "perm",
    "insert",
    "extract",
    "broadcast",
    "align",
    "movhl",
    "movlh",
    "movddup",
    "pshuf",
    "punpck",
    "pinsr",
    "pextr",
    "pbroadcast",
    "palign",
    "pack",
    "pmov",
];
/// Names that start with `p` and have nothing to do with vectors.
const NOT_PACKED: &[&str] = &["push", "pop", "prefetch", "pdep", "pause"];

/// What all instructions with one mnemonic have in common.
#[derive(Clone, Copy)]
pub struct Meaning {
    pub operation: Operation,
    /// 0 if the name doesn't say.
    pub element_bytes: u32,
    pub is_packed: bool,
    /// The operand that a fused multiplication adds.
    pub addend_operand: Option<u32>,
}

impl Meaning {
    pub fn of(mnemonic: Mnemonic) -> Self {
        let full_name = format!("{mnemonic:?}").to_lowercase();
        // The names of x87 start with `f`. So do `fxsave` and `fxrstor`, which only move state.
        if full_name.starts_with('f') && !full_name.starts_with("fx") || full_name == "fxch" {
            return Self::plain(Operation::X87);
        }
        let name = full_name.strip_prefix('v').unwrap_or(&full_name);
        Self::of_float(name).unwrap_or_else(|| Self::of_other(name))
    }

    fn plain(operation: Operation) -> Self {
        Self { operation, element_bytes: 0, is_packed: false, addend_operand: None }
    }

    fn of_float(name: &str) -> Option<Self> {
        // A conversion names its source first, as in `cvtps2pd`.
        if let Some(source) = name.strip_prefix("cvtt").or(name.strip_prefix("cvt")) {
            let element_bytes = if starts_with_any(source, &["pd", "sd", "qq"]) { 8 } else { 4 };
            return Some(Self { element_bytes, ..Self::plain(Operation::FloatOther) });
        }
        let (stem, kind) = name.split_at_checked(name.len().checked_sub(2)?)?;
        let element_bytes = match kind {
            "ss" | "ps" => 4,
            "sd" | "pd" => 8,
            _ => return None,
        };
        let (_, operation) =
            FLOAT_OPERATIONS.iter().find(|(prefixes, _)| starts_with_any(stem, prefixes))?;
        // In `vfmadd231pd`, operands 2 and 3 are multiplied, and operand 1 is added.
        let last_digit = stem.chars().last().and_then(|last| last.to_digit(10));
        Some(Self {
            operation: *operation,
            element_bytes,
            is_packed: kind.starts_with('p'),
            addend_operand: last_digit.filter(|_| stem.starts_with('f')).map(|digit| digit - 1),
        })
    }

    fn of_other(name: &str) -> Self {
        // A widening names its source first, as in `pmovsxdq`.
        if let Some(sizes) = name.strip_prefix("pmovsx").or(name.strip_prefix("pmovzx")) {
            return Self {
                element_bytes: bytes_of_size(sizes.chars().next()),
                ..Self::plain(Operation::Shuffle)
            };
        }
        let operation = match name {
            "pause" => Operation::Pause,
            "div" | "idiv" => Operation::IntegerDivide,
            "mul" | "imul" | "mulx" | "popcnt" | "lzcnt" | "tzcnt" | "crc32" => {
                Operation::IntegerMultiply
            }
            "syscall" | "cpuid" | "rdtsc" | "rdtscp" | "mfence" | "lfence" => Operation::Unknown,
            _ if starts_with_any(name, SHUFFLES) => Operation::Shuffle,
            _ if starts_with_any(name, &["mov", "nop", "push", "pop", "prefetch", "endbr"]) => {
                Operation::Move
            }
            _ if name.contains("gather") || name.contains("scatter") => Operation::Shuffle,
            _ if name.starts_with('p') && !starts_with_any(name, NOT_PACKED) => {
                return Self::of_packed_integers(name);
            }
            _ if name.ends_with("ps") || name.ends_with("pd") => Operation::VectorInteger,
            _ => Operation::Integer,
        };
        Self::plain(operation)
    }

    /// The last letter is the size, except in logic, which works on bits.
    fn of_packed_integers(name: &str) -> Self {
        let is_logic = starts_with_any(name, &["pand", "por", "pxor", "pternlog"]);
        let element_bytes = if is_logic { 0 } else { bytes_of_size(name.chars().last()) };
        Self { element_bytes, is_packed: true, ..Self::plain(Operation::VectorInteger) }
    }
}

/// The bytes of a byte, a word, a doubleword or a quadword by its letter, or else 0.
fn bytes_of_size(letter: Option<char>) -> u32 {
    match letter {
        Some('b') => 1,
        Some('w') => 2,
        Some('d') => 4,
        Some('q') => 8,
        _ => 0,
    }
}
