//! Finds the generated code around an instruction, and the functions that are inlined there.

use palpatine_common::runtimes::v8::is_object;

use super::checkpoints;
use super::heap::Heap;
use super::positions::{self, Position};

/// The start of an instruction's object is looked for `PIECE` bytes at a time, up to `LARGEST_CODE` back.
const PIECE: u64 = 4096;
const LARGEST_CODE: u64 = 1 << 20;
/// Instructions start at multiples of this.
const ALIGNMENT: u64 = 16;
/// The `Code` of an `InstructionStream`, and the way back.
const STREAM_CODE: u64 = 8;
const CODE_STREAM: u64 = 32;
/// The first field of an object: the code of a `SharedFunctionInfo`, or what a wrapper holds.
const FIRST_FIELD: u64 = 8;
/// An inlined call has the position of the call, and the index of its function among the literals.
const INLINING_BYTES: usize = 16;
/// The most functions that are inlined into each other.
const MOST_INLINED: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Tier {
    /// Maglev's or TurboFan's code for this `SharedFunctionInfo`.
    Optimized { function: u64 },
    /// Sparkplug's code for this `BytecodeArray`.
    Baseline { bytecode: u64 },
    /// A regular expression, or a copy of the interpreter's entry.
    Other,
}

/// A `Code` object.
#[derive(Clone, Copy)]
pub struct Generated {
    code: u64,
    /// The address of its first instruction.
    start: u64,
    pub tier: Tier,
}

impl Generated {
    /// The code that holds an address. A frame doesn't tell: its function may have other code by
    /// now, and has no pointer to code that was entered in the middle of a loop.
    pub fn around(address: u64, heap: &Heap) -> Option<Self> {
        let engine = heap.engine;
        let holder = holder_of(address, heap)?;
        let start = holder.checked_add(engine.version.code_header - 1)?;
        let mut code = holder;
        if engine.version.has_streams {
            code = heap.typed(heap.field(holder, STREAM_CODE)?, engine.types.code)?;
            heap.field(code, CODE_STREAM).filter(|stream| *stream == holder)?;
        }
        let size = heap.field(code, engine.version.code_size)? as u32;
        address.checked_sub(start).filter(|offset| *offset < size.into())?;
        let data = heap.field(code, engine.version.code_data)?;
        Some(Self { code, start, tier: tier_of(data, heap) })
    }

    /// Whether it is code of the function with this `SharedFunctionInfo`.
    pub fn is_of(&self, function: u64, heap: &Heap) -> bool {
        match self.tier {
            Tier::Optimized { function: own } => own == function,
            Tier::Baseline { .. } => heap.field(function, FIRST_FIELD) == Some(self.code),
            Tier::Other => false,
        }
    }

    /// The functions at an address from the innermost out, each with the offset in its script.
    /// `function` is the code's own.
    pub fn places(
        &self,
        address: u64,
        function: u64,
        heap: &Heap,
    ) -> Option<Vec<(u64, Option<u32>)>> {
        let engine = heap.engine;
        let version = &engine.version;
        let table = heap.bytes(heap.field(self.code, version.code_data + 8)?)?;
        let offset = address - self.start;
        if let Tier::Baseline { bytecode } = self.tier {
            let bytes = heap.bytes_from(bytecode, engine.bytecode_start)?;
            let position = positions::bytecode_at(&table, &bytes, &engine.bytecode_sizes, offset)
                .and_then(|at| {
                    let table = heap.bytes(heap.field(bytecode, version.bytecode_positions)?)?;
                    positions::at(&table, version.has_breakable_flag, at)
                });
            return Some(vec![(function, position.and_then(Position::offset))]);
        }

        if table.is_empty() && version.needs_checkpoints {
            let places = checkpoints::places(self.code, self.start, offset, heap);
            return places.or_else(|| Some(vec![(function, None)]));
        }
        let Some(mut position) = positions::at(&table, version.has_breakable_flag, offset) else {
            return Some(vec![(function, None)]);
        };
        let mut places = Vec::new();
        if position.inlining().is_some() {
            let data = heap.field(self.code, version.code_data)?;
            let literals = heap.element(data, version.literals_index)?;
            let calls = heap.bytes(heap.element(data, version.function_index + 1)?)?;
            while let Some(index) = position.inlining() {
                let call = calls
                    .as_chunks::<INLINING_BYTES>()
                    .0
                    .get(index)
                    .filter(|_| places.len() < MOST_INLINED)?;
                let [caller, literal]: [u64; 2] = bytemuck::cast(*call);
                // A function that is inlined into itself is no literal.
                let inlined = match u64::try_from(literal as i32) {
                    Ok(index) => heap.element(literals, index)?,
                    Err(_) => function,
                };
                places.push((inlined, position.offset()));
                position = Position(caller);
            }
        }
        places.push((function, position.offset()));
        Some(places)
    }
}

/// The nearest object with instructions that starts before an address.
fn holder_of(address: u64, heap: &Heap) -> Option<u64> {
    let engine = heap.engine;
    // Instructions hold pointers too, but none to this map.
    let is_map =
        |word: u64| is_object(word) && heap.type_given_by(word) == Some(engine.types.instructions);
    let mut end = address & !(ALIGNMENT - 1);
    while address - end < LARGEST_CODE {
        let start = end.checked_sub(1)? & !(PIECE - 1);
        let piece = heap.memory.bytes(start, (end - start) as usize)?;
        let (lines, _) = piece.as_chunks::<{ ALIGNMENT as usize }>();
        let found = lines.iter().rposition(|line| is_map(bytemuck::cast::<_, [u64; 2]>(*line)[0]));
        if let Some(index) = found {
            return Some(start + index as u64 * ALIGNMENT + 1);
        }
        end = start;
    }
    None
}

/// What a `Code` is, by the field that has its data for deoptimizing or its bytecode.
fn tier_of(data: u64, heap: &Heap) -> Tier {
    let layout = &heap.engine.layout;
    // With some flags and in some versions, they are wrapped in another object.
    let unwrapped = |object: u64, wanted: u16| {
        heap.typed(object, wanted).or_else(|| heap.typed(heap.field(object, FIRST_FIELD)?, wanted))
    };
    if let Some(bytecode) = unwrapped(data, layout.bytecode_type) {
        return Tier::Baseline { bytecode };
    }
    let function = heap.element(data, heap.engine.version.function_index);
    match function.and_then(|function| unwrapped(function, layout.shared_type)) {
        Some(function) => Tier::Optimized { function },
        None => Tier::Other,
    }
}
