//! What a blocked thread waits for, and what ends its wait.
//!
//! Both follow from the saved registers of the waiter and of the waker, so no system call is hooked.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::PerCpuArray;
use aya_ebpf::programs::RawTracePointContext;
use palpatine_common::config::walking;
use palpatine_common::maps::{HookStack, Thread};
use palpatine_common::notes::{NoteHeader, NoteKind};
use palpatine_common::subjects::{WaitNote, wait_kind, waker};
use palpatine_common::{calls, mix};

use crate::buffers::BufferGuard;
use crate::files::File;
use crate::hook_stacks::Stacks;
use crate::maps::local;
use crate::task::{CurrentTask, SystemCall, Task};
use crate::verifier::load;
use crate::walk::{User, Walker};
use crate::{arch, helpers, notes, successors, threads};

/// The operations of `futex` that wait, and its flag for a futex that no other process has.
const WAIT: u64 = 0;
const LOCK_PI: u64 = 6;
const WAIT_BITSET: u64 = 9;
const LOCK_PI2: u64 = 13;
const PRIVATE: u64 = 0x80;
/// What the futex of a contended lock holds, in glibc, musl and Rust, and in libgomp.
const CONTENDED: i32 = 2;
const CONTENDED_IN_GOMP: i32 = -1;
/// Keeps a waker's stacks apart from those of its own waits.
const WAKER_SALT: u64 = 1;

/// One CPU's state.
#[repr(C)]
struct Causes {
    /// Not 0 while a timer's function runs.
    is_in_timer: u64,
    /// The note that is being made. The scheduler's hooks run with interrupts off, so only one uses it at a time.
    note: WaitNote,
}

#[map]
static CAUSES: PerCpuArray<Causes> = PerCpuArray::with_max_entries(1, 0);

/// `hrtimer_expire_entry`.
#[raw_tracepoint]
fn on_timer(_: RawTracePointContext) -> u32 {
    if let Some(causes) = local(&CAUSES) {
        causes.is_in_timer = 1;
    }
    0
}

/// `hrtimer_expire_exit`.
#[raw_tracepoint]
fn after_timer(_: RawTracePointContext) -> u32 {
    if let Some(causes) = local(&CAUSES) {
        causes.is_in_timer = 0;
    }
    0
}

/// Notes what the running thread is about to wait for.
#[inline(never)]
pub fn begin(buffers: &mut BufferGuard, thread: &mut Thread) {
    let call = arch::system_call(CurrentTask::get());
    thread.wait.kind = kind_of_wait(&call);
    thread.wait.futex = if is_at_futex(load(&thread.wait.kind)) { call.arguments[0] } else { 0 };
    if let Some(causes) = local(&CAUSES) {
        start_note(&mut causes.note, thread);
        thread.wait.subject = send(&mut causes.note, thread, buffers.seed());
    }
}

#[inline(always)]
fn kind_of_wait(call: &SystemCall) -> u32 {
    let [first, operation, value, ..] = call.arguments;
    match call.kind {
        calls::NONE => wait_kind::PAGE_FAULT,
        calls::FUTEX => kind_of_futex(operation, value as i32),
        calls::SLEEP => wait_kind::TIMER,
        calls::AWAIT_CHILD => wait_kind::CHILD,
        calls::POLL => wait_kind::POLL,
        calls::CONNECT => wait_kind::NETWORK,
        calls::METADATA | calls::SYNC_ALL | calls::SUBMIT => wait_kind::FILE,
        kind if calls::is_transfer(kind) => File::of_descriptor(first).kind_of_wait(),
        _ => wait_kind::OTHER,
    }
}

/// What a futex is, as far as its `operation` and the value that is `expected` of it tell.
#[inline(always)]
fn kind_of_futex(operation: u64, expected: i32) -> u32 {
    match (operation & (PRIVATE - 1), expected) {
        (LOCK_PI | LOCK_PI2, _) | (WAIT, CONTENDED_IN_GOMP) | (_, CONTENDED) => wait_kind::LOCK,
        // glibc joins a thread by waiting while a shared futex holds that thread's id.
        (WAIT_BITSET, 1..) if operation & PRIVATE == 0 => wait_kind::CHILD,
        _ => wait_kind::CONDITION,
    }
}

#[inline(always)]
fn is_at_futex(kind: u32) -> bool {
    kind == wait_kind::LOCK || kind == wait_kind::CONDITION
}

/// `sched_waking`, which runs in the waker or in the interrupt that wakes.
#[raw_tracepoint]
fn on_waking(context: RawTracePointContext) -> u32 {
    successors::hand_over(context.as_ptr(), &successors::LATER_HOOKS, walking::WAKERS);
    if let Some(woken) = threads::get(context.arg(0))
        && woken.wait.since != 0
        && woken.wait.kind != wait_kind::NONE
        && let Some(causes) = local(&CAUSES)
        && let Some(mut buffers) = BufferGuard::acquire()
    {
        start_note(&mut causes.note, woken);
        find_waker(causes, &mut buffers);
        woken.wait.subject = send(&mut causes.note, woken, buffers.seed());
    }
    0
}

#[inline(always)]
fn start_note(note: &mut WaitNote, waiter: &Thread) {
    note.kind = waiter.wait.kind;
    note.futex = waiter.wait.futex;
    note.waker = waker::UNKNOWN;
    note.waker_pid = 0;
    note.waker_tid = 0;
    note.waker_stack = HookStack { chain: 0, leaf: 0, ending: 0, copy: 0 };
}

/// Adds the waker to the note, with its stack if it is one of the target's threads.
#[inline(always)]
fn find_waker(causes: &mut Causes, buffers: &mut BufferGuard) {
    classify_waker(causes);
    let note = &mut causes.note;
    if load(&note.waker) != waker::THREAD {
        return;
    }
    let Some(thread) = threads::get(helpers::current_task()) else {
        note.waker = waker::OUTSIDER;
        return;
    };
    let Some(walker) = Walker::get() else { return };
    // Only an interrupt can have come into another of our programs.
    if buffers.is_nested || !walker.claim(User::OtherHook) {
        note.waker = waker::KERNEL;
        return;
    }
    if let Some(stacks) = Stacks::locate(buffers, thread, WAKER_SALT ^ note.futex) {
        stacks.take(None, buffers, thread);
        note.waker_pid = thread.pid;
        note.waker_tid = thread.tid;
        note.waker_stack = stacks.stack;
    }
    walker.release();
}

/// An interrupt may have come into any thread, so the running one counts as the waker only if its
/// system call can end such a wait.
#[inline(never)]
fn classify_waker(causes: &mut Causes) {
    let task = CurrentTask::get();
    let call = arch::system_call(task);
    let note = &mut causes.note;
    let can_wake = match note.kind {
        wait_kind::LOCK | wait_kind::CONDITION => call.kind == calls::FUTEX,
        wait_kind::PIPE | wait_kind::NETWORK | wait_kind::POLL => {
            calls::is_transfer(call.kind) || call.kind == calls::CONNECT
        }
        wait_kind::OTHER => call.kind != calls::NONE,
        _ => false,
    };
    note.waker = match note.kind {
        _ if causes.is_in_timer != 0 => waker::TIMER,
        wait_kind::CHILD => waker::EXIT,
        _ if can_wake && task.mm() != 0 => waker::THREAD,
        _ => waker::KERNEL,
    };
    if load(&note.kind) == wait_kind::POLL {
        note.kind = match load(&note.waker) {
            waker::TIMER => wait_kind::TIMER,
            waker::THREAD => File::of_descriptor(call.arguments[0]).kind_of_wait(),
            _ => wait_kind::NETWORK,
        };
    }
}

/// Sends the note unless the collector has it, and returns its id.
#[inline(never)]
fn send(note: &mut WaitNote, waiter: &Thread, seed: u64) -> u32 {
    // Addresses mean something only in their own process.
    let owner = if note.futex != 0 { u64::from(waiter.pid) ^ waiter.image_time } else { 0 };
    let kinds = u64::from(note.kind) << 32 | u64::from(note.waker);
    let HookStack { chain, leaf, .. } = note.waker_stack;
    let words = [kinds, owner, note.futex, note.waker_pid.into(), chain, leaf];
    let hash = words.into_iter().fold(seed, mix);
    let id = (hash as u32).max(1);
    note.header = NoteHeader::new(NoteKind::Wait, id.into());
    // SAFETY: a `WaitNote` has no padding.
    let bytes =
        unsafe { core::slice::from_raw_parts((&raw const *note).cast(), size_of::<WaitNote>()) };
    if let Some(sent) = notes::unsent(hash)
        && notes::send(bytes)
    {
        *sent = hash;
    }
    id
}
