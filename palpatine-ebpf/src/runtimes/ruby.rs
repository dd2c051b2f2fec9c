//! Walks CRuby's control frames. The collector reads their names, as
//! [`palpatine_common::runtimes::ruby`] describes.

use bytemuck::Zeroable;
use palpatine_common::low_bits;
use palpatine_common::maps::Thread;
use palpatine_common::runtimes::generated::{Outcome, Sighting};
use palpatine_common::runtimes::ruby::{self, Layout};
use palpatine_common::runtimes::{Reader, RuntimeKind};

use super::progress::{self, ThreadState};
use crate::frames::MAX_RUNTIME_FRAMES;
use crate::reader::Memory;
use crate::verifier::{CONTINUE, STOP, load, repeat, user_word};
use crate::walk::Walker;

// These offsets are the same in all versions.
/// An execution context's stack, its length in words, its innermost frame, and its thread.
const STACK: u16 = 0;
const STACK_WORDS: u16 = 8;
const INNERMOST: u16 = 16;
const THREAD: u64 = 48;
/// A control frame's next instruction, its instruction sequence, and its environment.
const INSTRUCTION: u64 = 0;
const SEQUENCE: u64 = 16;
const ENVIRONMENT: u64 = 32;
/// An environment points to the last of these three words: its method, the environment around it,
/// and its flags.
const METHOD: u16 = 0;
const OUTER: u16 = 8;
const FLAGS: u16 = 16;
/// A method entry's definition and its class or module, and the name in a definition.
const DEFINITION: u16 = 16;
const OWNER: u16 = 32;
const NAME: u64 = 32;
/// The method entry of the object for `$~` and `$_`, which takes the entry's place once it is needed.
const WRAPPED: u16 = 8;

/// The flags of an environment.
const MAGIC: u64 = 0x7fff_0001;
const MAGIC_OF_C_METHOD: u64 = 0x5555_0001;
const MAGIC_OF_DUMMY: u64 = 0x7999_0001;
const IS_LOCAL: u64 = 0x02;
const ENDS_LOOP: u64 = 0x20;
const IS_IN_C: u64 = 0x80;
/// The bits of an object's flags that give its type, and their values for the two internal objects.
const TYPE: u64 = 0xf01f;
const METHOD_ENTRY: u64 = 0x601a;
const SPECIAL_VARIABLES: u64 = 0x201a;

/// How many blocks may lie between a block and its method.
const MOST_NESTING: u32 = 8;

/// An `rb_execution_context_t`, of which each fiber has one.
struct Context;

impl ThreadState for Context {
    #[inline(always)]
    fn is_at(walker: &mut Walker, address: u64) -> bool {
        let layout: &Layout = walker.space.runtime.get();
        let thread = user_word(address.wrapping_add(THREAD));
        thread != 0 && user_word(thread.wrapping_add(layout.thread_context.into())) == address
    }
}

/// Adds the running thread's Ruby frames.
#[inline(always)]
pub fn walk(mut walker: &mut Walker, thread: &mut Thread) {
    let context = progress::thread_state::<Context>(walker, thread);
    let Walker { memory, progress, .. } = walker;
    if context != 0 && memory.fetch(context, INNERMOST + 8) {
        progress.frame = memory.field(INNERMOST);
        progress.end = memory.field(STACK).wrapping_add(memory.field(STACK_WORDS) << 3);
        repeat(4 * MAX_RUNTIME_FRAMES as u32, &mut walker, step);
    }
}

/// Takes one frame, and moves to its caller. The frames are an array that grows downwards.
extern "C" fn step(_: u64, walker: &mut &mut Walker) -> u64 {
    let Walker { memory, progress, space, .. } = &mut **walker;
    let frame = progress.frame;
    progress.frame += u64::from(space.runtime.get::<Layout>().frame_size);
    // The outermost frame only holds the top level's variables.
    if progress.frame >= progress.end {
        return STOP;
    }
    progress.sighting = Sighting::zeroed();
    progress.place = memory.stack(frame.wrapping_add(INSTRUCTION));
    progress.sighting.subject = memory.stack(frame.wrapping_add(SEQUENCE));
    let environment = memory.stack(frame.wrapping_add(ENVIRONMENT));
    if !fetch_environment(memory, environment) {
        return STOP;
    }
    let flags = memory.field(FLAGS);
    let is_c_method = flags & MAGIC == MAGIC_OF_C_METHOD;
    if flags & MAGIC == MAGIC_OF_DUMMY || flags & IS_IN_C != 0 && !is_c_method {
        return CONTINUE;
    }
    if fetch_method(memory) {
        progress.sighting.detail = memory.field(OWNER);
    }
    let sighting = &mut progress.sighting;
    if is_c_method {
        sighting.subject = user_word(memory.field(DEFINITION).wrapping_add(NAME));
    } else {
        sighting.check = ruby::fetch_body(sighting.subject, memory);
        let index = load(&progress.place).wrapping_sub(memory.field(ruby::START)) >> 3;
        let is_inside = index <= low_bits(memory.field(ruby::LENGTH), 32);
        sighting.position = if is_inside { index } else { ruby::NO_POSITION };
    }
    let word = progress.send_sighting(RuntimeKind::Ruby);
    let next = progress::push_frame(walker, RuntimeKind::Ruby, word);
    if flags & (ENDS_LOOP | IS_IN_C) == ENDS_LOOP {
        progress::end_group(walker);
    }
    next
}

#[inline(always)]
fn fetch_environment(memory: &mut Memory, environment: u64) -> bool {
    memory.fetch(environment.wrapping_sub(FLAGS.into()), FLAGS + 8)
}

/// Fetches the entry of the method that the fetched environment is in. Returns false if it is in none.
#[inline(never)]
fn fetch_method(memory: &mut Memory) -> bool {
    let mut nesting = 0;
    while memory.field(FLAGS) & IS_LOCAL == 0 {
        let outer = memory.field(OUTER) & !3;
        nesting += 1;
        if nesting > MOST_NESTING || !fetch_environment(memory, outer) {
            return false;
        }
    }
    let mut entry = memory.field(METHOD);
    for _ in 0..2 {
        if entry == 0 || !memory.fetch(entry, OWNER + 8) {
            break;
        }
        match memory.field(0) & TYPE {
            METHOD_ENTRY => return true,
            SPECIAL_VARIABLES => entry = memory.field(WRAPPED),
            _ => break,
        }
    }
    false
}

/// Leaves YJIT's code, which runs all its methods in one native frame.
#[inline(never)]
pub fn leave_generated_code(walker: &mut Walker) -> Outcome {
    let Walker { memory, cursor, space, .. } = walker;
    let size = space.runtime.get::<Layout>().generated_frame_size;
    if size == 0 {
        return Outcome::Foreign;
    }
    let frame = cursor.frame_pointer(&mut |address| Some(memory.stack(address))).unwrap_or(0);
    let end = cursor.stack_pointer().wrapping_add(size);
    cursor.return_to(memory.stack(end - 8), end, frame);
    Outcome::Passed
}
