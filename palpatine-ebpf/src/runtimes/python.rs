//! Walks CPython's frames. It needs neither the GIL nor any symbol but `_PyRuntime`.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use palpatine_common::chain::RuntimeFrame;
use palpatine_common::maps::Thread;
use palpatine_common::notes::{NoteHeader, NoteKind};
use palpatine_common::runtimes::RuntimeKind;
use palpatine_common::runtimes::python::{BYTES_CONTENTS, CodeNote, LENGTH, Layout, Text};
use palpatine_common::{low_bits, mix};

use crate::frames::{Frames, MAX_RUNTIME_FRAMES};
use crate::maps::{config, local};
use crate::notes;
use crate::task::{CurrentTask, Task};
use crate::verifier::{CONTINUE, STOP, load, opaque, repeat, slot, user_word};
use crate::walk::Walker;

/// How many thread states are looked at to find the running thread's.
const MAX_THREADS: u32 = 4096;
/// The bytes of the largest native stack.
const LARGEST_STACK: u64 = 1 << 30;
/// The walk goes on beyond the last frame that is kept, to find the mark of its group.
const MAX_STEPS: u32 = 16_384;
/// The bytes of a line table that a note has room for.
const LINE_BYTES: usize = 8192;
/// The bytes of a code object that hold all that we need of it.
const CODE_SIZE: u32 = 144;
/// The bytes of a name that are kept. Characters of any width fit in it evenly.
const TEXT_BYTES: u64 = 252;

// These offsets are the same in all versions.
/// `PyThreadState.next`.
const THREAD_NEXT: u64 = 8;
/// A string's `state`, which tells how its characters are stored.
const STRING_STATE: u64 = 32;

/// From this `owner` on, a frame is the interpreter loop's own record.
const OWNED_BY_C: u64 = 3;

#[map]
static PYTHON: PerCpuArray<State> = PerCpuArray::with_max_entries(1, 0);

/// The state of a walk. It lives in a map, where the verifier doesn't track it.
#[repr(C)]
struct State {
    /// The running thread's native thread pointer.
    thread_pointer: u64,
    /// Where its native stack ends at present.
    stack_pointer: u64,
    /// Not 0 if the process has subinterpreters. A thread then has a state in each that it has entered.
    has_several: u64,
    /// Mixed into the ids of code objects, so that those of different processes differ.
    salt: u64,
    /// The next interpreter to search for the thread's state.
    interpreter: u64,
    /// The address of a `PyThreadState`.
    thread_state: u64,
    /// The next frame to read, or 0 after the outermost.
    frame: u64,
    /// Up to 3.12: the record of the interpreter's loop that runs `frame`.
    cframe: u64,
    /// How many frames the walk has passed, kept or not.
    depth: u64,
    /// A copy of the frame or the code object that was last fetched.
    object: [u64; 32],
    note: CodeNote,
    /// The line table that is sent with `note`.
    lines: [u8; LINE_BYTES],
}

/// What the steps of a walk get. It holds only pointers, as [`repeat`] demands.
struct Walk<'a> {
    state: &'a mut State,
    layout: &'a Layout,
    frames: &'a mut Frames,
}

/// Adds the running thread's Python frames.
#[inline(always)]
pub fn walk(walker: &mut Walker, thread: &mut Thread) {
    let Walker { space, frames, cursor, progress, .. } = walker;
    let layout: &Layout = space.runtime.get();
    let Some(state) = local(&PYTHON) else { return };
    state.stack_pointer = cursor.stack_pointer();
    state.interpreter = user_word(layout.interpreters);
    state.has_several = user_word(state.interpreter + u64::from(layout.interpreter_next));
    state.depth = 0;
    state.thread_pointer = CurrentTask::get().word(config!(offsets.task_thread_pointer));
    state.salt = progress.salt;
    state.thread_state = thread.runtime_state;
    let is_known = state.has_several == 0 && state.enter_thread(layout);
    let mut walk = Walk { state, layout, frames };
    if !is_known {
        walk.state.thread_state = 0;
        walk.state.frame = 0;
        repeat(MAX_THREADS, &mut walk, try_next_thread_state);
        // A subinterpreter may end, and its states with it.
        let is_lasting = load(&walk.state.has_several) == 0;
        thread.runtime_state = if is_lasting { walk.state.thread_state } else { 0 };
    }
    repeat(MAX_STEPS, &mut walk, step);
}

/// Whether `Py_FinalizeEx` has begun to free the program's objects.
#[inline(always)]
pub fn is_finalizing(layout: &Layout) -> bool {
    user_word(layout.interpreters - u64::from(layout.finalizing_before)) != 0
}

/// Moves on to the next thread state, and stops at one of the running thread.
extern "C" fn try_next_thread_state(_: u64, Walk { state, layout, .. }: &mut Walk) -> u64 {
    if state.next_thread_state(layout) && load(&state.frame) == 0 { CONTINUE } else { STOP }
}

/// Takes one frame, and moves to its caller.
extern "C" fn step(_: u64, walk: &mut Walk) -> u64 {
    let Walk { state, layout, frames } = walk;
    let frame = state.frame;
    if frame == 0 {
        // The newest interpreter is listed first, and was entered from an older one.
        let goes_on = state.has_several != 0 && state.next_thread_state(layout);
        return if goes_on { CONTINUE } else { STOP };
    }
    if !state.fetch(frame, layout.frame_size) {
        return STOP;
    }
    state.frame = state.field(layout.frame_previous);
    // From 3.14 on, the low bits of this pointer are flags.
    let code = state.field(layout.frame_code) & !3;
    let instruction = state.field(layout.frame_instruction);
    let entry = state.field(layout.frame_entry) & 0xff;
    if layout.version >= 12 && entry >= OWNED_BY_C {
        return end_group(state, frames, frame);
    }

    state.depth += 1;
    let depth = load(&state.depth);
    if depth == MAX_RUNTIME_FRAMES + 1 {
        frames.push(RuntimeFrame::left_out(RuntimeKind::Python).pack());
    } else if depth <= MAX_RUNTIME_FRAMES {
        let Some(id) = state.identify_code(layout, code) else { return STOP };
        let position = position_in_code(layout, code, instruction);
        frames.push(RuntimeFrame { runtime: RuntimeKind::Python, code: id, position }.pack());
    }

    // In 3.10 each frame has a call of the interpreter's loop to itself.
    if layout.version == 10 || layout.version == 11 && entry != 0 {
        let cframe = state.cframe;
        state.cframe = user_word(cframe + u64::from(layout.cframe_previous));
        return end_group(state, frames, cframe);
    }
    CONTINUE
}

/// Ends the group of frames whose record is at `address`, and stops unless another has room.
#[inline(always)]
fn end_group(state: &State, frames: &mut Frames, address: u64) -> u64 {
    frames.push_mark(address);
    if state.depth.max(frames.marks) < MAX_RUNTIME_FRAMES { CONTINUE } else { STOP }
}

/// The index of a frame's instruction, in units of two bytes. A frame that hasn't started is
/// before its first instruction, and counts as being at it.
#[inline(always)]
fn position_in_code(layout: &Layout, code: u64, instruction: u64) -> u64 {
    let position = if layout.version == 10 {
        i64::from(instruction as i32)
    } else {
        instruction.wrapping_sub(code + u64::from(layout.code_start)) as i64 >> 1
    };
    position.max(0) as u64
}

impl State {
    /// Moves to the next thread state, of this interpreter or the next, and enters it if it is the
    /// running thread's. Returns false after the last.
    #[inline(always)]
    fn next_thread_state(&mut self, layout: &Layout) -> bool {
        if self.thread_state != 0 {
            self.thread_state = user_word(self.thread_state + THREAD_NEXT);
        } else if self.interpreter != 0 {
            self.thread_state = user_word(self.interpreter + u64::from(layout.interpreter_threads));
            self.interpreter = user_word(self.interpreter + u64::from(layout.interpreter_next));
        } else {
            return false;
        }
        self.enter_thread(layout);
        true
    }

    /// Points `frame` and `cframe` at the innermost of `thread_state`. Returns false if that state
    /// is another thread's, or has no frame.
    #[inline(never)]
    fn enter_thread(&mut self, layout: &Layout) -> bool {
        self.frame = 0;
        self.cframe = user_word(self.thread_state + u64::from(layout.thread_cframe));
        // Up to 3.12, any thread may run in the state that a subinterpreter was made with. But while
        // it does, the state points into its stack, which ends at its thread pointer if that is above.
        let is_own = if self.has_several != 0 && layout.version <= 12 {
            let height = self.cframe.wrapping_sub(self.stack_pointer);
            height < self.thread_pointer.wrapping_sub(self.stack_pointer).min(LARGEST_STACK)
        } else {
            // A `pthread_t` is the thread pointer, or on arm64 a little below it.
            let pthread = user_word(self.thread_state + u64::from(layout.thread_id));
            self.thread_pointer.wrapping_sub(pthread) < 4096
        };
        if !is_own {
            return false;
        }
        let is_11_or_12 = layout.version.wrapping_sub(11) < 2;
        let holder = if is_11_or_12 { self.cframe } else { self.thread_state };
        self.frame = user_word(holder + u64::from(layout.current_frame));
        self.frame != 0
    }

    /// Copies the start of an object from the process, so that its fields take one read together.
    #[inline(always)]
    fn fetch(&mut self, address: u64, bytes: u32) -> bool {
        let bytes = opaque(bytes.into()) as u32 & 0xff;
        let into = self.object.as_mut_ptr().cast();
        // SAFETY: `bytes` is less than the size of `object`; a bad address gives an error.
        unsafe { bpf_probe_read_user(into, bytes, address as *const _) == 0 }
    }

    /// The bytes of the fetched object from `offset` to the end of their word.
    #[inline(always)]
    fn field(&mut self, offset: u32) -> u64 {
        *slot(&mut self.object, u64::from(offset / 8)) >> (offset % 8 * 8)
    }

    /// The id of the code object at `address`. Its names are sent unless the collector has them.
    #[inline(always)]
    fn identify_code(&mut self, layout: &Layout, address: u64) -> Option<u64> {
        if !self.fetch(address, CODE_SIZE) {
            return None;
        }
        // Another code object may have this address later, but hardly these fields too.
        let mut hash = mix(self.salt, address);
        for field in [layout.code_name, layout.code_file, layout.code_lines] {
            hash = mix(hash, self.field(field));
        }
        hash = mix(hash, low_bits(self.field(layout.code_first_line), 32));
        let id = low_bits(hash, RuntimeFrame::CODE_BITS);
        self.note.address = address;
        if let Some(sent) = notes::unsent(id)
            && self.send_note(layout, id)
        {
            *sent = id;
        }
        Some(id)
    }

    /// Sends the names and the line table of the fetched code object.
    #[inline(never)]
    fn send_note(&mut self, layout: &Layout, id: u64) -> bool {
        self.note.header = NoteHeader::new(NoteKind::Code(RuntimeKind::Python), id);
        self.note.version = layout.version;
        self.note.first_line = self.field(layout.code_first_line) as u32;
        let name = self.field(layout.code_name);
        let file = self.field(layout.code_file);
        let table = self.field(layout.code_lines);
        if !read_text(layout, name, &mut self.note.name)
            || !read_text(layout, file, &mut self.note.file)
        {
            return false;
        }
        let wanted = user_word(table + LENGTH).min(LINE_BYTES as u64 - 1);
        let length = opaque(wanted) as usize % LINE_BYTES;
        let into = self.lines.as_mut_ptr().cast();
        // SAFETY: `length` is less than the size of `lines`; a bad address gives an error.
        if unsafe { bpf_probe_read_user(into, length as u32, (table + BYTES_CONTENTS) as *const _) }
            != 0
        {
            return false;
        }
        let start = (&raw const self.note).cast();
        // SAFETY: `lines` follows `note` without padding.
        notes::send(unsafe { core::slice::from_raw_parts(start, size_of::<CodeNote>() + length) })
    }
}

/// Copies the end of the string object at `string`.
#[inline(never)]
fn read_text(layout: &Layout, string: u64, into: &mut Text) -> bool {
    let state = user_word(string + STRING_STATE);
    let width = state >> 2 & 7;
    let is_ascii = state >> 6 & 1 != 0;
    let whole = user_word(string + LENGTH).wrapping_mul(width);
    let length = opaque(whole.min(TEXT_BYTES)) & 0xff;
    let start = string + u64::from(if is_ascii { layout.ascii_size } else { layout.compact_size });
    into.width = width as u32;
    into.length = length as u32;
    let from = (start + whole - length) as *const _;
    // SAFETY: `length` is less than the size of `bytes`; a bad address gives an error.
    width != 0
        && unsafe { bpf_probe_read_user(into.bytes.as_mut_ptr().cast(), length as u32, from) == 0 }
}
