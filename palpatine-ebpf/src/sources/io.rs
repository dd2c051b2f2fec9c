//! Reads, writes and syncs. Every call is counted and timed, but stack walks are rate-limited.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::PerCpuArray;
use aya_ebpf::programs::RawTracePointContext;
use palpatine_common::config::walking;
use palpatine_common::maps::{Count, Delta, Thread};
use palpatine_common::{calls, mix};

use crate::buffers::BufferGuard;
use crate::files::File;
use crate::hook_stacks::Stacks;
use crate::maps::{config, local};
use crate::task::{self, CurrentTask, SystemCall};
use crate::verifier::{CONTINUE, load, repeat, user_word};
use crate::walk::{User, Walker};
use crate::{arch, helpers, region_stack, successors, threads};

/// A call with so many bytes takes longer than a walk, and so always gets its own stack.
const LARGE_CALL: u64 = 32 << 10;

/// The flags of `mmap` for memory that is no file's, and for what the dynamic linker maps.
const NO_DATA_FILE: u64 = 0x20 | 0x800;
const EXECUTABLE: u64 = 4;
/// The size of an `mmsghdr`, and where it has the bytes that were moved.
const MESSAGE_SIZE: u64 = 64;
const MESSAGE_LENGTH: u64 = 56;
/// The kernel's `UIO_MAXIOV`.
const MOST_MESSAGES: u64 = 1024;

/// The call that is being booked. It belongs to whoever has claimed the [`Walker`].
#[repr(C)]
struct Transfer {
    bytes: u64,
    /// The ids of the files that it has read, written and synced, or 0.
    read: u32,
    written: u32,
    synced: u32,
}

#[map]
static TRANSFER: PerCpuArray<Transfer> = PerCpuArray::with_max_entries(1, 0);

/// `sys_enter`, for every system call of the machine.
#[raw_tracepoint]
fn on_call_entry(context: RawTracePointContext) -> u32 {
    if calls::is_transfer(task::kind_of_call(context.arg::<u64>(1) as i64))
        && let Some(thread) = threads::get(helpers::current_task())
    {
        thread.call_start = helpers::now();
    }
    0
}

/// Notes whether a thread that a sweep has just found is in a call that began unseen.
#[inline(always)]
pub fn adopt(thread: &mut Thread, task: CurrentTask) {
    if thread.call_start == 0 && !calls::is_transfer(arch::kind_of_call(task)) {
        thread.call_start = Thread::IN_NO_CALL;
    }
}

/// `sys_exit`, for every system call of the machine.
#[raw_tracepoint]
fn on_transfer(context: RawTracePointContext) -> u32 {
    successors::hand_over(context.as_ptr(), &successors::LATER_HOOKS, walking::TRANSFERS);
    let kind = arch::kind_of_call(CurrentTask::get());
    if (calls::READ..=calls::MAP).contains(&kind)
        && let Some(thread) = threads::get(helpers::current_task())
        && thread.before_exec == 0
        && let Some(transfer) = local(&TRANSFER)
        && let Some(mut buffers) = BufferGuard::acquire()
        && buffers.is_enabled()
        && let Some(walker) = Walker::get()
        && walker.claim(User::OtherHook)
    {
        describe(transfer, &mut buffers, context.arg::<u64>(1) as i64);
        let subjects = load(&transfer.read) ^ load(&transfer.written) ^ load(&transfer.synced);
        // An interpreter or a wrapper makes all its calls from one place, so their sizes help to tell
        // them apart.
        let magnitude = u64::from(load(&transfer.bytes).leading_zeros());
        let salt = mix(u64::from(subjects) << 8 | magnitude, arch::leaf_return(CurrentTask::get()));
        if subjects != 0
            && let Some(stacks) = Stacks::locate(&mut buffers, thread, salt)
        {
            region_stack::update(thread);
            if load(&transfer.bytes) >= LARGE_CALL {
                stacks.allow_walk(buffers.now);
            }
            stacks.take(Some(context.as_ptr()), &mut buffers, thread);
            let count = stacks.count(thread, buffers.now);
            book(transfer, &mut buffers, thread, count);
        }
        walker.release();
    }
    0
}

/// Finds the files and the bytes of the call that returns this `result`.
#[inline(never)]
fn describe(transfer: &mut Transfer, buffers: &mut BufferGuard, result: i64) {
    let SystemCall { kind, arguments } = arch::system_call(CurrentTask::get());
    let seed = buffers.seed();
    let subject = |argument: u64, call| File::of_descriptor(argument).subject(call, seed);
    *transfer = Transfer { bytes: result.max(0) as u64, read: 0, written: 0, synced: 0 };
    let (from, to) = match kind {
        calls::READ | calls::READ_MESSAGES => (Some(arguments[0]), None),
        calls::WRITE | calls::WRITE_MESSAGES => (None, Some(arguments[0])),
        calls::COPY => (Some(arguments[0]), Some(arguments[2])),
        calls::SEND_FILE => (Some(arguments[1]), Some(arguments[0])),
        calls::SYNC | calls::SYNC_ALL => {
            let descriptor = if kind == calls::SYNC { arguments[0] } else { u64::MAX };
            transfer.synced = subject(descriptor, calls::SYNC);
            return;
        }
        calls::SUBMIT => return buffers.cpu.tallies.submissions += 1,
        _ => {
            // The collector only says that such a file's transfers aren't recorded.
            let [_, _, protection, flags, descriptor] = arguments;
            let is_data = (protection & EXECUTABLE) | (flags & NO_DATA_FILE) == 0 && result > 0;
            if is_data && File::of_descriptor(descriptor).is_regular() {
                subject(descriptor, calls::MAP);
            }
            return;
        }
    };
    if let Some(descriptor) = from {
        transfer.read = subject(descriptor, calls::READ);
    }
    if let Some(descriptor) = to {
        transfer.written = subject(descriptor, calls::WRITE);
    }
    if kind == calls::READ_MESSAGES || kind == calls::WRITE_MESSAGES {
        let messages = core::mem::take(&mut transfer.bytes).min(MOST_MESSAGES);
        repeat(messages as u32, &mut (transfer, arguments[1]), add_message);
    }
}

extern "C" fn add_message(index: u64, (transfer, messages): &mut (&mut Transfer, u64)) -> u64 {
    let length = user_word(*messages + index * MESSAGE_SIZE + MESSAGE_LENGTH) as u32;
    transfer.bytes += u64::from(length);
    CONTINUE
}

/// Books the call's bytes and its time, with the stack that `count` has.
#[inline(always)]
fn book(transfer: &Transfer, buffers: &mut BufferGuard, thread: &mut Thread, count: &mut Count) {
    count.weight = transfer.bytes;
    for (event, subject) in
        [(config!(read_event), &transfer.read), (config!(write_event), &transfer.written)]
    {
        if load(subject) != 0 {
            count.event = event;
            count.attributes.subject = load(subject);
            buffers.book(thread, count, true);
        }
    }
    if load(&transfer.synced) != 0 {
        count.attributes.subject = transfer.synced;
        thread.attributes.subject = transfer.synced;
        let is_booked = buffers.add_delta(thread, buffers.now, Delta::SYNCS, &[1, 0, 0]);
        buffers.cpu.tallies.readings_lost += u64::from(!is_booked);
        thread.attributes.subject = 0;
    }
    // A copy's time goes to the file that it writes. A call may have begun before the hooks did, and one that
    // seccomp answers never passes `sys_enter`.
    let start = core::mem::replace(&mut thread.call_start, Thread::IN_NO_CALL);
    let start = start.max(buffers.control.origin).min(buffers.now);
    count.event = config!(io_time_event);
    count.time = start;
    count.weight = buffers.now.saturating_sub(start).max(1);
    buffers.book(thread, count, count.weight <= config!(interval));
}
