//! Walks CPython's frames. It needs neither the GIL nor any symbol but `_PyRuntime`.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use palpatine_common::maps::Thread;
use palpatine_common::mix;
use palpatine_common::python::{CodeNote, Layout, Text, Word, low};

use crate::maps::config;
use crate::notes;
use crate::task::{Current, Task};
use crate::verifier::{CONTINUE, STOP, load, opaque, repeat, slot, user_word};
use crate::walk::Walker;

/// Thread states that are looked at, and frames that are kept. Each frame may add a mark too.
const MOST_THREADS: u32 = 4096;
const MOST_FRAMES: u64 = 440;
/// The walk goes on beyond the last frame that is kept, to find the mark of its group.
const MOST_STEPS: u32 = 16_384;
const LINE_BYTES: usize = 8192;
/// Bytes of a code object that hold all that we need of it.
const CODE_SIZE: u32 = 144;
/// The same in all versions: a thread state's `next`, and the parts of strings and bytes.
const THREAD_NEXT: u64 = 8;
const LENGTH: u64 = 16;
const CONTENTS: u64 = 32;
/// From this `owner` on, a frame is the interpreter loop's own record.
const OWNED_BY_C: u64 = 3;

/// The state of a walk.
#[repr(C)]
pub struct Script {
    /// The native thread pointer, and what makes this process's ids its own.
    pointer: u64,
    salt: u64,
    interpreter: u64,
    state: u64,
    frame: u64,
    cframe: u64,
    /// How many frames it has passed.
    passed: u64,
    /// How many marks there are, how many of them have their native frame, and where they are.
    marks: u64,
    matched: u64,
    places: [u16; 512],
    object: [u64; 32],
    note: CodeNote,
    lines: [u8; LINE_BYTES],
}

impl Script {
    /// Points `frame` and `cframe` at the innermost of `state`, if that is this thread's.
    #[inline(never)]
    fn enter(&mut self, layout: &Layout) -> bool {
        self.frame = 0;
        // A `pthread_t` is the thread pointer, or on arm64 a little below it.
        if self.pointer.wrapping_sub(user_word(self.state + u64::from(layout.thread_id))) >= 4096 {
            return false;
        }
        self.cframe = user_word(self.state + u64::from(layout.thread_cframe));
        let holder = if layout.version.wrapping_sub(11) < 2 { self.cframe } else { self.state };
        self.frame = user_word(holder + u64::from(layout.current_frame));
        self.frame != 0
    }

    #[inline(always)]
    fn fetch(&mut self, address: u64, bytes: u32) -> bool {
        let bytes = opaque(bytes.into()) as u32 & 0xff;
        // SAFETY: `bytes` is less than the size of `object`; a bad address gives an error.
        unsafe {
            bpf_probe_read_user(self.object.as_mut_ptr().cast(), bytes, address as *const _) == 0
        }
    }

    /// The bytes of the fetched object from `offset` to the end of their word.
    #[inline(always)]
    fn field(&mut self, offset: u32) -> u64 {
        *slot(&mut self.object, u64::from(offset / 8)) >> (offset % 8 * 8)
    }

    /// Sends the names of the fetched code object.
    #[inline(never)]
    fn describe(&mut self, layout: &Layout, id: u64) -> bool {
        (self.note.id, self.note.version) = (id, layout.version);
        self.note.first_line = self.field(layout.code_first_line) as u32;
        let (name, file, lines) = (
            self.field(layout.code_name),
            self.field(layout.code_file),
            self.field(layout.code_lines),
        );
        if !read_text(layout, name, &mut self.note.name)
            || !read_text(layout, file, &mut self.note.file)
        {
            return false;
        }
        let length =
            opaque(user_word(lines + LENGTH).min(LINE_BYTES as u64 - 1)) as usize % LINE_BYTES;
        // SAFETY: `length` is less than the size of `lines`, which follows `note` without padding.
        unsafe {
            bpf_probe_read_user(
                self.lines.as_mut_ptr().cast(),
                length as u32,
                (lines + CONTENTS) as *const _,
            ) == 0
                && notes::send(core::slice::from_raw_parts(
                    (&raw const self.note).cast(),
                    size_of::<CodeNote>() + length,
                ))
        }
    }
}

#[inline(never)]
fn read_text(layout: &Layout, string: u64, into: &mut Text) -> bool {
    let state = user_word(string + CONTENTS);
    let (width, is_ascii) = (state >> 2 & 7, state >> 6 & 1 != 0);
    let whole = user_word(string + LENGTH).wrapping_mul(width);
    let length = opaque(whole.min(252)) & 0xff;
    let start = string + u64::from(if is_ascii { layout.ascii_size } else { layout.compact_size });
    (into.width, into.length) = (width as u32, length as u32);
    // SAFETY: `length` is less than the size of `bytes`; a bad address gives an error.
    width != 0
        && unsafe {
            bpf_probe_read_user(
                into.bytes.as_mut_ptr().cast(),
                length as u32,
                (start + whole - length) as *const _,
            ) == 0
        }
}

impl Walker {
    /// Adds the thread's Python frames, if it has any.
    #[inline(always)]
    pub fn walk_python(&mut self, thread: &mut Thread, seed: u64) {
        let script = &mut self.script;
        (script.passed, script.marks, script.matched) = (0, 0, 0);
        if self.space.python.interpreters == 0 {
            return;
        }
        script.pointer = Current::get().word(config!(offsets.task_thread_pointer));
        script.salt = mix(seed ^ thread.image_time, thread.pid.into());
        script.state = thread.python_state;
        if !script.enter(&self.space.python) {
            (script.interpreter, script.state) = (user_word(self.space.python.interpreters), 0);
            repeat(MOST_THREADS, &mut &mut *self, try_state);
            thread.python_state = self.script.state;
        }
        repeat(MOST_STEPS, &mut &mut *self, step);
    }

    /// Notes that the native frame at `depth` has the stack from `bottom` up to the cursor.
    #[inline(always)]
    pub fn place_python(&mut self, depth: u64, bottom: u64) {
        let script = &mut self.script;
        if load(&script.matched) < load(&script.marks) {
            let mark = self.frames.word((*slot(&mut script.places, script.matched)).into());
            if low(*mark, Word::ADDRESS_BITS).wrapping_sub(bottom)
                < self.cursor.stack_pointer().wrapping_sub(bottom)
            {
                *mark |= (depth + 1) << Word::ADDRESS_BITS;
                script.matched += 1;
            }
        }
    }

    /// Ends a group, and says whether there is room for another.
    #[inline(always)]
    fn mark(&mut self, address: u64) -> u64 {
        *slot(&mut self.script.places, self.script.marks) = self.frames.length as u16;
        self.script.marks += 1;
        self.frames.push(Word::Mark { address, depth: 0 }.pack());
        if self.script.passed.max(self.script.marks) < MOST_FRAMES { CONTINUE } else { STOP }
    }
}

/// Moves on to the next thread state, of this interpreter or the next.
extern "C" fn try_state(_: u64, walker: &mut &mut Walker) -> u64 {
    let (script, layout) = (&mut walker.script, &walker.space.python);
    if script.state != 0 {
        script.state = user_word(script.state + THREAD_NEXT);
    } else if script.interpreter != 0 {
        script.state = user_word(script.interpreter + u64::from(layout.interpreter_threads));
        script.interpreter = user_word(script.interpreter + u64::from(layout.interpreter_next));
    } else {
        return STOP;
    }
    if script.enter(layout) { STOP } else { CONTINUE }
}

extern "C" fn step(_: u64, walker: &mut &mut Walker) -> u64 {
    let (script, layout) = (&mut walker.script, &walker.space.python);
    let frame = script.frame;
    if frame == 0 || !script.fetch(frame, layout.frame_size) {
        return STOP;
    }
    script.frame = script.field(layout.frame_previous);
    // From 3.14 on, the low bits of this pointer are flags.
    let (code, position) =
        (script.field(layout.frame_code) & !3, script.field(layout.frame_instruction));
    let entry = script.field(layout.frame_entry) & 0xff;
    if layout.version >= 12 && entry >= OWNED_BY_C {
        return walker.mark(frame);
    }
    script.passed += 1;
    let passed = load(&script.passed);
    if passed == MOST_FRAMES + 1 {
        walker.frames.push(Word::LEFT_OUT.pack());
    } else if passed <= MOST_FRAMES && !keep(walker, code, position) {
        return STOP;
    }
    let (script, layout) = (&mut walker.script, &walker.space.python);
    if layout.version == 10 || layout.version == 11 && entry != 0 {
        let cframe = script.cframe;
        script.cframe = user_word(cframe + u64::from(layout.cframe_previous));
        return walker.mark(cframe);
    }
    CONTINUE
}

#[inline(always)]
fn keep(walker: &mut Walker, code: u64, position: u64) -> bool {
    let (script, layout) = (&mut walker.script, &walker.space.python);
    if !script.fetch(code, CODE_SIZE) {
        return false;
    }
    // Another code object may have this address later, but hardly these fields too.
    let mut id = mix(script.salt, code);
    for field in [layout.code_name, layout.code_file, layout.code_lines] {
        id = mix(id, script.field(field));
    }
    let id = low(mix(id, low(script.field(layout.code_first_line), 32)), Word::CODE_BITS);
    if let Some(sent) = notes::unsent(id)
        && script.describe(layout, id)
    {
        *sent = id;
    }
    let instruction = if layout.version == 10 {
        i64::from(position as i32)
    } else {
        position.wrapping_sub(code + u64::from(layout.code_start)) as i64 >> 1
    };
    walker.frames.push(Word::Frame { code: id, instruction: instruction.max(0) as u64 }.pack());
    true
}
