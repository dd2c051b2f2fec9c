//! What the walkers of runtimes share: where a walk is, and the notes that it sends.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use palpatine_common::chain::{Mark, RuntimeFrame};
use palpatine_common::maps::Thread;
use palpatine_common::notes::{NoteHeader, NoteKind};
use palpatine_common::runtimes::RuntimeKind;
use palpatine_common::runtimes::generated::Sighting;
use palpatine_common::runtimes::names::{NAME_BYTES, Name, NamesNote};
use palpatine_common::{in_user, low_bits, mix};

use crate::frames::MAX_RUNTIME_FRAMES;
use crate::maps::config;
use crate::task::{CurrentTask, Task};
use crate::verifier::{CONTINUE, STOP, load, opaque, repeat, user_word};
use crate::walk::Walker;
use crate::{helpers, notes};

/// How many words around the thread pointer are searched for a thread-local variable.
const THREAD_LOCAL_WORDS: u32 = 512;
/// A thread in which none was found is searched again after this many walks.
const WALKS_BETWEEN_SEARCHES: u64 = 16;

/// The runtime's objects for the names of a function. Each is 0 if the function has none.
#[repr(C)]
pub struct Strings {
    pub scope: u64,
    pub function: u64,
    pub file: u64,
}

/// The state of a walk through a runtime's frames.
#[repr(C)]
pub struct Progress {
    /// Mixed into the ids of code, so that those of different processes differ.
    pub salt: u64,
    pid: u64,
    /// How many frames and how many marks have been pushed.
    frames: u64,
    marks: u64,
    /// How many sightings have been made.
    sightings: u64,
    /// When this CPU last woke the collector for a sighting.
    last_wakeup: u64,
    /// Not 0 if it has sent one since.
    owes_wakeup: u64,
    /// The next frame to read.
    pub frame: u64,
    /// Where the frames end.
    pub end: u64,
    /// What the runtime's stack is part of, if it has several.
    pub stack: u64,
    /// The instruction or the statement that the next frame is at, if the frame doesn't tell.
    pub place: u64,
    /// The address of the thread-local variable that is being tried.
    variable: u64,
    pub sighting: Sighting,
    pub strings: Strings,
    pub names: NamesNote,
}

impl Progress {
    #[inline(always)]
    pub fn begin(&mut self, pid: u32, salt: u64) {
        self.salt = salt;
        self.pid = pid.into();
        self.frames = 0;
        self.marks = 0;
        self.sightings = 0;
    }

    /// Whether no frame has been pushed yet.
    #[inline(always)]
    pub fn is_innermost(&self) -> bool {
        load(&self.frames) == 0
    }

    /// Sends `sighting` unless the collector has it, and returns its frame as a word of the chain.
    #[inline(never)]
    pub fn send_sighting(&mut self, runtime: RuntimeKind) -> u64 {
        let frame = self.sighting.identify(runtime, self.pid as u32, self.salt);
        let unsent = notes::unsent(frame.code);
        // One look at the clock for each stack is enough.
        let checks_time = load(&self.owes_wakeup) != 0 && load(&self.sightings) == 0;
        self.sightings += 1;
        if unsent.is_some() || checks_time {
            // The sooner the collector reads the names, the likelier they are still there. A sighting
            // that it has already serves to wake it for those that wait.
            let now = helpers::now();
            let is_due = now.wrapping_sub(self.last_wakeup) > config!(sighting_patience);
            self.owes_wakeup = (!is_due).into();
            if is_due {
                self.last_wakeup = now;
            }
            if (is_due || unsent.is_some())
                && notes::send_with_urgency(bytemuck::bytes_of(&self.sighting), is_due)
                && let Some(sent) = unsent
            {
                *sent = frame.code;
            }
        }
        frame.pack()
    }

    /// The id of a function whose names have this hash.
    #[inline(always)]
    pub fn id_of(&self, hash: u64) -> u64 {
        low_bits(mix(self.salt, hash), RuntimeFrame::CODE_BITS)
    }

    /// Sends `names`. Returns false if there is no room.
    #[inline(always)]
    pub fn send_names(&mut self, runtime: RuntimeKind, id: u64) -> bool {
        self.names.header = NoteHeader::new(NoteKind::Code(runtime), id);
        notes::send(bytemuck::bytes_of(&self.names))
    }
}

/// Copies the end of the `length` bytes at `start`. Returns false if they can't be read.
#[inline(never)]
pub fn copy_name(into: &mut Name, start: u64, length: u64) -> bool {
    let kept = opaque(length.min(NAME_BYTES)) & NAME_BYTES;
    into.length = kept;
    let from = start.wrapping_add(length - kept) as *const _;
    // SAFETY: `kept` is less than the size of `bytes`; a bad address gives an error.
    unsafe { bpf_probe_read_user(into.bytes.as_mut_ptr().cast(), kept as u32, from) == 0 }
}

/// Adds a frame to the present group. If that was the last that has room, it ends the walk.
#[inline(always)]
pub fn push_frame(walker: &mut Walker, runtime: RuntimeKind, word: u64) -> u64 {
    if load(&walker.progress.frames) >= MAX_RUNTIME_FRAMES {
        walker.frames.push(RuntimeFrame::left_out(runtime).pack());
        return STOP;
    }
    walker.progress.frames += 1;
    walker.frames.push(word);
    CONTINUE
}

/// Ends the frames that one call of the interpreter's loop runs.
#[inline(always)]
pub fn end_group(walker: &mut Walker) {
    if load(&walker.progress.marks) < MAX_RUNTIME_FRAMES {
        walker.progress.marks += 1;
        walker.frames.push(Mark::BY_ORDER.pack());
    }
}

/// A runtime's state for one thread, which a thread-local variable points to.
pub trait ThreadState {
    /// Whether there is such a state at `address`.
    fn is_at(walker: &mut Walker, address: u64) -> bool;
}

/// The running thread's state, or 0 if it has none.
///
/// The variables of the libraries that a program starts with lie close to the thread pointer, and so
/// do glibc's first keys. Searching there needs no symbol and no layout of the C library.
#[inline(always)]
pub fn thread_state<State: ThreadState>(mut walker: &mut Walker, thread: &mut Thread) -> u64 {
    // It holds the variable's address, or how many walks are left until the next search.
    let remembered = thread.runtime_state;
    if (1..=WALKS_BETWEEN_SEARCHES).contains(&remembered) {
        thread.runtime_state -= 1;
        return 0;
    }
    walker.progress.variable = remembered;
    if remembered == 0 || !State::is_at(walker, user_word(remembered)) {
        walker.progress.end = CurrentTask::get().word(config!(offsets.task_thread_pointer));
        repeat(THREAD_LOCAL_WORDS, &mut walker, try_variable::<State>);
    }
    let variable = load(&walker.progress.variable);
    thread.runtime_state = variable.max(WALKS_BETWEEN_SEARCHES);
    if variable == 0 { 0 } else { user_word(variable) }
}

/// Tries the words on both sides of the thread pointer in turn, the nearest first.
extern "C" fn try_variable<State: ThreadState>(index: u64, walker: &mut &mut Walker) -> u64 {
    let words = (index >> 1) ^ (index & 1).wrapping_neg();
    let variable = walker.progress.end.wrapping_add(words << 3);
    let value = user_word(variable);
    // A read of an unmapped address costs a page fault, so what can't be a pointer isn't tried.
    let is_found =
        value >> 16 != 0 && in_user(value) && value & 7 == 0 && State::is_at(walker, value);
    walker.progress.variable = if is_found { variable } else { 0 };
    if is_found { STOP } else { CONTINUE }
}
