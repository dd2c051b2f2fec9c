//! Walks PHP's frames. It copies their names at once, since a server frees them with each request.

use palpatine_common::chain::RuntimeFrame;
use palpatine_common::runtimes::names::Name;
use palpatine_common::runtimes::php::Layout;
use palpatine_common::runtimes::{Reader, RuntimeKind};
use palpatine_common::unwind::register;
use palpatine_common::{low_bits, mix};

use super::progress::{self, Strings, copy_name};
use crate::frames::MAX_RUNTIME_FRAMES;
use crate::notes;
use crate::reader::Memory;
use crate::verifier::{CONTINUE, STOP, load, repeat, user_word};
use crate::walk::Walker;

// These offsets are the same in all versions.
/// A frame's instruction, its function, its flags and its caller.
const INSTRUCTION: u16 = 0;
const FUNCTION: u16 = 24;
const CALL_INFO: u16 = 40;
const CALLER: u16 = 48;
/// A function's type, its name and its class, and the name of that.
const TYPE: u16 = 0;
const NAME: u16 = 8;
const CLASS: u16 = 16;
const CLASS_NAME: u64 = 8;
/// A string's hash, its length and its first byte.
const HASH: u16 = 8;
const LENGTH: u16 = 16;
const BYTES: u16 = 24;
/// An instruction's line, and its size.
const LINE: u64 = 24;
const INSTRUCTION_BYTES: u64 = 32;

/// The type of a function that is written in C.
const INTERNAL: u64 = 1;
/// The flag of the frame that a call of the interpreter's loop began with.
const ENDS_LOOP: u64 = 1 << 17;
/// The bit of `EG(flags)` for the end of a request.
const IN_SHUTDOWN: u64 = 1;

/// Adds the process's PHP frames.
#[inline(always)]
pub fn walk(mut walker: &mut Walker) {
    walker.progress.frame = user_word(walker.space.runtime.get::<Layout>().current_frame);
    repeat(2 * MAX_RUNTIME_FRAMES as u32, &mut walker, step);
}

/// Whether PHP has begun to free the script's objects.
#[inline(always)]
pub fn is_shutting_down(layout: &Layout) -> bool {
    layout.flags != 0 && user_word(layout.flags) & IN_SHUTDOWN != 0
}

/// Takes one frame, and moves to its caller.
extern "C" fn step(_: u64, walker: &mut &mut Walker) -> u64 {
    let Walker { memory, progress, space, .. } = &mut **walker;
    if progress.frame == 0 || !memory.fetch(progress.frame, CALLER + 8) {
        return STOP;
    }
    progress.frame = memory.field(CALLER);
    progress.place = memory.field(INSTRUCTION);
    let ends_loop = memory.field(CALL_INFO) & ENDS_LOOP != 0;
    let function = memory.field(FUNCTION);
    // PHP puts frames without a function before generators and before calls from C.
    if function == 0 {
        return CONTINUE;
    }
    // A function in C is smaller, and may end where its mapping does.
    let whole = space.runtime.get::<Layout>().function_file + 8;
    if !memory.fetch(function, whole) && !memory.fetch(function, CLASS + 8) {
        return CONTINUE;
    }
    let is_internal = low_bits(memory.field(TYPE), 8) == INTERNAL;
    progress.strings =
        Strings { scope: memory.field(CLASS), function: memory.field(NAME), file: 0 };
    if is_internal && progress.strings.function == 0 {
        return CONTINUE;
    }
    let position = if is_internal { 0 } else { find_line(walker) };
    let frame = RuntimeFrame { runtime: RuntimeKind::Php, code: identify(walker), position };
    let next = progress::push_frame(walker, RuntimeKind::Php, frame.pack());
    if ends_loop && !is_internal {
        progress::end_group(walker);
    }
    next
}

/// Notes the file of the fetched function in PHP, and returns the line that its frame is at, or 0.
#[inline(never)]
fn find_line(walker: &mut Walker) -> u64 {
    let Walker { memory, progress, space, cursor, .. } = walker;
    let layout: &Layout = space.runtime.get();
    progress.strings.file = memory.field(layout.function_file);
    let start = memory.field(layout.function_start);
    let size = low_bits(memory.field(layout.function_length), 32) * INSTRUCTION_BYTES;
    let is_instruction = |address: u64| {
        address.wrapping_sub(start) < size && address.wrapping_sub(start) % INSTRUCTION_BYTES == 0
    };
    // The interpreter stores its register in the frame only before it may call something.
    let running = cursor.registers[usize::from(register::PHP_INSTRUCTION)];
    let is_running = progress.is_innermost() && is_instruction(running);
    let instruction = if is_running { running } else { load(&progress.place) };
    if is_instruction(instruction) { low_bits(user_word(instruction + LINE), 32) } else { 0 }
}

/// The id of the function that has the present strings. They are sent unless the collector has them.
#[inline(never)]
fn identify(walker: &mut Walker) -> u64 {
    let Walker { memory, progress, .. } = walker;
    // Another request may have other strings at the same addresses, so the id is of their contents.
    let mut hash = memory.recall(progress.strings.scope);
    if hash == 0 {
        hash = hash_string(memory, name_of_class(progress.strings.scope));
        memory.remember(progress.strings.scope, hash);
    }
    hash = mix(hash, hash_string(memory, progress.strings.function));
    hash = mix(mix(hash, 0), hash_string(memory, progress.strings.file));
    let id = progress.id_of(hash);
    if let Some(sent) = notes::unsent(id)
        && copy_string(&mut progress.names.scope, name_of_class(progress.strings.scope))
        && copy_string(&mut progress.names.function, progress.strings.function)
        && copy_string(&mut progress.names.file, progress.strings.file)
        && progress.send_names(RuntimeKind::Php, id)
    {
        *sent = id;
    }
    id
}

#[inline(always)]
fn name_of_class(class: u64) -> u64 {
    if class == 0 { 0 } else { user_word(class.wrapping_add(CLASS_NAME)) }
}

/// PHP keeps the hash of each name that it has compiled. The first bytes serve for any other.
#[inline(never)]
fn hash_string(memory: &mut Memory, string: u64) -> u64 {
    let known = memory.recall(string);
    if known != 0 || string == 0 || !memory.fetch(string, BYTES + 8) {
        return known;
    }
    let length = memory.field(LENGTH);
    let unused_bits = 64 - 8 * length.clamp(1, 8);
    let hash = mix(mix(memory.field(HASH), length), memory.field(BYTES) << unused_bits);
    memory.remember(string, hash);
    hash
}

#[inline(always)]
fn copy_string(into: &mut Name, string: u64) -> bool {
    let length = if string == 0 { 0 } else { user_word(string.wrapping_add(LENGTH.into())) };
    copy_name(into, string.wrapping_add(BYTES.into()), length)
}
