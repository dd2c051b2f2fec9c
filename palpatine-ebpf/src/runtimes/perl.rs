//! Walks Perl's contexts. It copies their names at once, since Perl frees a file's code once it has run.
//!
//! A context holds the subroutine that was called, and the statement that called it. So a frame
//! is the subroutine of one context with the statement of the next one further in.

use aya_ebpf::helpers::generated::bpf_probe_read_user_str;
use palpatine_common::chain::RuntimeFrame;
use palpatine_common::maps::Thread;
use palpatine_common::runtimes::names::Name;
use palpatine_common::runtimes::perl::{Layout, role};
use palpatine_common::runtimes::{Reader, RuntimeKind};
use palpatine_common::{low_bits, mix};

use super::progress::{self, ThreadState, copy_name};
use crate::notes;
use crate::reader::Memory;
use crate::verifier::{CONTINUE, STOP, load, repeat, user_word};
use crate::walk::Walker;

// These offsets are the same in all versions.
/// A stack's array of values, its contexts, the stack before it, and the index of its last context.
const VALUES: u64 = 0;
const CONTEXTS: u16 = 8;
const OUTER_STACK: u16 = 16;
const LAST_CONTEXT: u16 = 32;
/// A context's type, the statement that entered it, what it returns to, its subroutine, and its size.
const TYPE: u16 = 0;
const CALLING_STATEMENT: u16 = 16;
const RETURNS_TO: u16 = 48;
const SUBROUTINE: u16 = 72;
const CONTEXT_BYTES: u64 = 104;
/// The function that runs a statement, its line, its file, and its number among all that were compiled.
const OPERATION: u16 = 16;
const LINE: u16 = 36;
const FILE: u16 = 48;
const SERIAL: u16 = 60;
/// In the body of a subroutine: its package, its glob or its name, and its flags.
const PACKAGE: u16 = 32;
const GLOB: u16 = 56;
const FLAGS: u16 = 92;
/// In the body of a glob: its name and its package.
const GLOB_NAME: u16 = 32;
const GLOB_PACKAGE: u16 = 40;
/// A hash's buckets, the index of the last in its body, and what follows that body.
const BUCKETS: u64 = 16;
const LAST_BUCKET: u64 = 24;
const EXTRAS: u64 = 32;
/// In those extras: how many names the hash has, if it has several.
const NAME_COUNT: u16 = 28;
/// The type of any value.
const VALUE_TYPE: u64 = 12;
/// A name starts with its hash and its length, of 4 bytes each.
const NAME_BYTES: u64 = 8;

/// The type of an array.
const ARRAY: u64 = 11;
/// The types of contexts.
const SORT_BLOCK: u64 = 0;
const CALL: u64 = 9;
const FORMAT: u64 = 10;
const EVAL: u64 = 11;
/// The flag of `eval { }` and `try { }`, which run no other code than their subroutine's.
const IS_BLOCK: u64 = 0xc0;
/// The flag of a subroutine that has a name and no glob.
const IS_NAMED: u64 = 0x8000;

/// Loops and blocks have contexts too, so there are more of them than frames.
const MOST_CONTEXTS: u32 = 4096;
/// This much of the end of a file's name goes into a frame's id.
const HASHED_BYTES: u64 = 32;

/// A `PerlInterpreter`, of which each of Perl's threads has one.
struct Interpreter;

impl ThreadState for Interpreter {
    #[inline(always)]
    fn is_at(walker: &mut Walker, address: u64) -> bool {
        let Walker { memory, space, .. } = walker;
        let statement = space.runtime.get::<Layout>().statement;
        memory.fetch(address.wrapping_add(statement.into()), 24)
            && memory.field(8) != 0
            && user_word(memory.field(16).wrapping_add(VALUES)) == memory.field(8)
            && low_bits(user_word(memory.field(8).wrapping_add(VALUE_TYPE)), 8) == ARRAY
    }
}

/// Adds the running thread's Perl frames.
#[inline(always)]
pub fn walk(mut walker: &mut Walker, thread: &mut Thread) {
    let mut interpreter = progress::thread_state::<Interpreter>(walker, thread);
    // A library that was loaded later has its thread-local variables elsewhere.
    if interpreter == 0 && thread.tid == thread.pid {
        interpreter = user_word(walker.space.runtime.get::<Layout>().first_interpreter);
    }
    if interpreter != 0 && Interpreter::is_at(walker, interpreter) {
        let Walker { memory, progress, .. } = walker;
        progress.place = memory.field(0);
        progress.stack = memory.field(16);
        progress.frame = 0;
        progress.end = 0;
        repeat(MOST_CONTEXTS, &mut walker, step);
    }
}

/// Takes one context, or moves on to the next stack. Sorts, signals and overloading each get their own.
extern "C" fn step(_: u64, walker: &mut &mut Walker) -> u64 {
    let Walker { memory, progress, .. } = &mut **walker;
    if progress.frame == progress.end {
        if progress.stack == 0 {
            push_frame(walker, role::MAIN, 0);
            progress::end_group(walker);
            return STOP;
        }
        if !memory.fetch(progress.stack, LAST_CONTEXT + 4) {
            return STOP;
        }
        let count = u64::from((memory.field(LAST_CONTEXT) as u32).wrapping_add(1));
        progress.stack = memory.field(OUTER_STACK);
        progress.end = memory.field(CONTEXTS);
        progress.frame = progress.end.wrapping_add(count * CONTEXT_BYTES);
        return CONTINUE;
    }
    progress.frame -= CONTEXT_BYTES;
    if !memory.fetch(progress.frame, SUBROUTINE + 8) {
        return STOP;
    }
    let flags = memory.field(TYPE);
    let (role, subroutine) = match low_bits(flags, 4) {
        CALL | FORMAT => (role::SUBROUTINE, memory.field(SUBROUTINE)),
        EVAL if flags & IS_BLOCK == 0 => (role::EVALUATED, 0),
        SORT_BLOCK => {
            progress::end_group(walker);
            return CONTINUE;
        }
        _ => return CONTINUE,
    };
    let caller = memory.field(CALLING_STATEMENT);
    // The interpreter's loop ends when there is nothing to return to.
    let ends_loop = memory.field(RETURNS_TO) == 0;
    // Until its first statement has begun, a call is still at its caller's.
    let has_begun = caller != load(&progress.place) || !progress.is_innermost();
    let next = if has_begun { push_frame(walker, role, subroutine) } else { CONTINUE };
    walker.progress.place = caller;
    if ends_loop {
        progress::end_group(walker);
    }
    next
}

/// Adds the frame of the present statement. `subroutine` is 0 unless the role is that of one.
#[inline(never)]
fn push_frame(walker: &mut Walker, role: u64, subroutine: u64) -> u64 {
    let Walker { memory, progress, .. } = walker;
    progress.names.role = role;
    // A read that fails leaves zeros.
    memory.fetch(progress.place, SERIAL + 4);
    let position = low_bits(memory.field(LINE), 32);
    progress.strings.file = memory.field(FILE);
    // While Perl compiles, one statement without an operation stands for all files.
    let statement = if memory.field(OPERATION) == 0 {
        hash_file(memory, &mut progress.names.file, progress.strings.file)
    } else {
        mix(mix(progress.place, progress.strings.file), low_bits(memory.field(SERIAL), 32))
    };
    let code = identify(walker, statement, subroutine);
    let frame = RuntimeFrame { runtime: RuntimeKind::Perl, code, position };
    progress::push_frame(walker, RuntimeKind::Perl, frame.pack())
}

/// The id of a statement in a subroutine. Its names are sent unless the collector has them.
#[inline(never)]
fn identify(walker: &mut Walker, statement: u64, subroutine: u64) -> u64 {
    let Walker { memory, progress, space, .. } = walker;
    progress.strings.scope = 0;
    progress.strings.function = 0;
    // Each of Perl's values starts with the address of its body.
    let has_body = subroutine != 0 && memory.fetch(user_word(subroutine), FLAGS + 4);
    if has_body {
        progress.strings.scope = memory.field(PACKAGE);
        progress.strings.function = memory.field(GLOB);
    }
    let names = mix(progress.strings.scope ^ progress.names.role, progress.strings.function);
    let id = progress.id_of(mix(statement, names));
    let Some(sent) = notes::unsent(id) else { return id };
    if has_body && memory.field(FLAGS) & IS_NAMED == 0 {
        memory.fetch(user_word(progress.strings.function), GLOB_PACKAGE + 8);
        progress.strings.scope = memory.field(GLOB_PACKAGE);
        progress.strings.function = memory.field(GLOB_NAME);
    }
    copy_file(&mut progress.names.file, progress.strings.file);
    let package = name_of_package(space.runtime.get(), memory, progress.strings.scope);
    if copy_key(&mut progress.names.scope, package)
        && copy_key(&mut progress.names.function, progress.strings.function)
        && progress.send_names(RuntimeKind::Perl, id)
    {
        *sent = id;
    }
    id
}

#[inline(always)]
fn copy_file(into: &mut Name, file: u64) {
    const LONGEST: u32 = size_of::<Name>() as u32 - 8;
    let bytes = into.bytes.as_mut_ptr().cast();
    // SAFETY: `bytes` has room for `LONGEST`; a bad address gives an error.
    let with_end = unsafe { bpf_probe_read_user_str(bytes, LONGEST, file as *const _) };
    into.length = with_end.max(1) as u64 - 1;
}

/// Copies a file's name and returns a hash of it. Its address won't do: the next file may get the same.
#[inline(never)]
fn hash_file(memory: &mut Memory, into: &mut Name, file: u64) -> u64 {
    copy_file(into, file);
    let hashed = into.length.min(HASHED_BYTES);
    memory.clear::<{ HASHED_BYTES as usize / 8 }>();
    memory.fetch(file.wrapping_add(into.length - hashed), hashed as u16);
    [0, 8, 16, 24].into_iter().fold(into.length, |hash, offset| mix(hash, memory.field(offset)))
}

/// The name of the package whose hash is at `package`, or 0.
#[inline(never)]
fn name_of_package(layout: &Layout, memory: &mut Memory, package: u64) -> u64 {
    if package == 0 {
        return 0;
    }
    let body = user_word(package);
    let extras = if layout.has_name_behind_buckets == 0 {
        body.wrapping_add(EXTRAS)
    } else {
        let buckets = user_word(body.wrapping_add(LAST_BUCKET)).wrapping_add(1);
        user_word(package.wrapping_add(BUCKETS)).wrapping_add(buckets << 3)
    };
    memory.fetch(extras, NAME_COUNT + 4);
    let name = memory.field(0);
    if low_bits(memory.field(NAME_COUNT), 32) == 0 { name } else { user_word(name) }
}

/// Copies a name, which Perl keeps as the key of a hash.
#[inline(always)]
fn copy_key(into: &mut Name, key: u64) -> bool {
    let length = if key == 0 { 0 } else { user_word(key) >> 32 };
    copy_name(into, key.wrapping_add(NAME_BYTES), length)
}
