//! The step out of V8's frames, which all keep the chain of frame pointers.
//!
//! The [`Sighting`] of a JavaScript frame has its function's `SharedFunctionInfo` as the subject,
//! or 0 if the frame is still being built or is no function's. The detail is 0 in a caller. In the
//! innermost frame it is [`INNERMOST`], or the address that the code returns to if it has no frame
//! at present. An interpreted frame has its
//! `BytecodeArray` as the hint, and the offset in that object as the position.

use bytemuck::{Pod, Zeroable};

use super::Reader;
use super::generated::{Origin, Outcome, Sighting};
use crate::unwind::{ARM64, Cursor, Rule, register};
use crate::{in_user, low_bits, mix};

/// Where one version of V8 keeps things. Offsets count from an object's tagged pointer less one.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct Layout {
    /// The `SharedFunctionInfo` of a `JSFunction`.
    pub function_shared: u16,
    /// In that: the name or the `ScopeInfo`, and the script, which is the later one.
    pub shared_name: u16,
    pub shared_script: u16,
    /// The instance types of a `SharedFunctionInfo` and of a `BytecodeArray`.
    pub shared_type: u16,
    pub bytecode_type: u16,
    pub reserved: [u16; 3],
}

/// The detail of an innermost frame that has no return address on top of the stack.
pub const INNERMOST: u64 = 1;

/// How far these are below a JavaScript frame's frame pointer.
const CONTEXT: u64 = 8;
const FUNCTION: u64 = 16;
const BYTECODE: u64 = 32;
const BYTECODE_OFFSET: u64 = 40;
/// A map's instance type.
pub const INSTANCE_TYPE: u64 = 12;

/// Whether a word points to an object of the heap. Such a pointer has 1 added.
#[inline(always)]
pub const fn is_object(word: u64) -> bool {
    word & 7 == 1 && in_user(word)
}

/// The instance type that a map gives its objects.
#[inline(always)]
fn type_of_map(map: u64, reader: &mut impl Reader) -> u16 {
    if is_object(map) { reader.word(map - 1 + INSTANCE_TYPE) as u16 } else { 0 }
}

/// A hash of the names that the `SharedFunctionInfo` at `shared` has, or 0 if it is something else.
#[inline(never)]
pub fn check_function(layout: &Layout, shared: u64, reader: &mut impl Reader) -> u64 {
    if !is_object(shared) || !reader.fetch(shared - 1, layout.shared_script + 8) {
        return 0;
    }
    let hash = mix(reader.field(layout.shared_name), reader.field(layout.shared_script));
    let map = reader.field(0);
    if type_of_map(map, reader) == layout.shared_type { hash | 1 } else { 0 }
}

/// A hash of the code around an address.
#[inline(always)]
pub fn check_code(address: u64, reader: &mut impl Reader) -> u64 {
    mix(1, reader.word(address.wrapping_sub(4)))
}

/// Moves to the caller of a frame without an unwind table. Such code is generated, or is one of
/// the built-ins in V8's own file.
#[inline(always)]
pub fn step(
    layout: &Layout,
    cursor: &mut Cursor,
    origin: Origin,
    reader: &mut impl Reader,
    sighting: &mut Sighting,
) -> Outcome {
    let frame = cursor.frame_pointer(&mut |address| Some(reader.stack(address))).unwrap_or(0);
    if frame < cursor.stack_pointer() || frame & 7 != 0 {
        return Outcome::Foreign;
    }
    sight_function(layout, cursor, frame, reader, sighting);
    if cursor.is_innermost() {
        sighting.detail = pending_return(cursor, frame, reader).max(INNERMOST);
    }
    if origin == Origin::Generated || origin == Origin::Unmapped && sighting.subject != 0 {
        sighting.address = cursor.address;
        sighting.check ^= check_code(cursor.address, reader);
    } else if sighting.subject == 0 {
        return Outcome::Foreign;
    } else if sighting.detail > INNERMOST && sighting.hint == 0 {
        // It is a built-in without a frame. In an interpreted frame that would be a bytecode's handler.
        cursor.return_to(sighting.detail, cursor.stack_pointer().wrapping_add(8), frame);
        return Outcome::Passed;
    }
    match cursor.step(&Rule::FRAME_POINTER, &mut |address| Some(reader.stack(address))) {
        Ok(()) => Outcome::Sighted,
        Err(_) => Outcome::Stuck,
    }
}

/// Fills in what the frame at `frame` says of its function.
#[inline(never)]
fn sight_function(
    layout: &Layout,
    cursor: &Cursor,
    frame: u64,
    reader: &mut impl Reader,
    sighting: &mut Sighting,
) {
    *sighting = Sighting::zeroed();
    // What is below the stack pointer was left by an earlier call.
    let size = frame - cursor.stack_pointer();
    let offset = reader.stack(frame.wrapping_sub(BYTECODE_OFFSET));
    let function = reader.stack(frame.wrapping_sub(FUNCTION));
    // Other frames have a small number in the place of the context.
    if size < FUNCTION || !is_object(function) || !is_object(reader.stack(frame - CONTEXT)) {
        return;
    }
    let shared = reader.word(function - 1 + u64::from(layout.function_shared));
    sighting.check = check_function(layout, shared, reader);
    if sighting.check == 0 {
        return;
    }
    sighting.subject = shared;

    // A small integer is in the upper half of its word. Baseline code keeps a pointer there.
    if size < BYTECODE_OFFSET || low_bits(offset, 32) != 0 {
        return;
    }
    let bytecode = reader.stack(frame - BYTECODE);
    let map = if is_object(bytecode) { reader.word(bytecode - 1) } else { 0 };
    if type_of_map(map, reader) == layout.bytecode_type {
        // The interpreter stores its offset in the frame only before a call.
        let is_running = cursor.is_innermost()
            && cursor.registers[usize::from(register::V8_BYTECODE)] == bytecode;
        let in_register = cursor.registers[usize::from(register::V8_OFFSET)];
        sighting.hint = bytecode;
        sighting.position = if is_running { in_register } else { offset >> 32 };
    }
}

/// The return address on top of the stack, or 0 if there is none. It may be an old one that a frame
/// hasn't overwritten yet.
#[inline(never)]
fn pending_return(cursor: &Cursor, frame: u64, reader: &mut impl Reader) -> u64 {
    // arm64's link register keeps its value after a return, and so tells nothing.
    if ARM64 {
        return 0;
    }
    let top = reader.stack(cursor.stack_pointer());
    if top == frame || low_bits(top, 32) == 0 || !in_user(top) {
        return 0;
    }
    let before = reader.word(top.wrapping_sub(8));
    let is_direct_call = before >> 24 & 0xff == 0xe8;
    let is_call_of_register = before >> 48 & 0xf8ff == 0xd0ff;
    if is_direct_call || is_call_of_register { top } else { 0 }
}
