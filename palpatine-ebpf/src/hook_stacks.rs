//! The user stacks of hooks, which may run far more often than samples do.
//!
//! A CPU walks only so many a second. Beyond that, a thread that is at the same instruction and stack
//! pointer as before is taken to have the same stack. The caller must have claimed the [`Walker`].

use core::ffi::c_void;

use aya_ebpf::bindings::BPF_F_CURRENT_CPU;
use aya_ebpf::helpers::generated::bpf_perf_event_output;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{PerCpuArray, PerfEventArray};
use palpatine_common::maps::{Attributes, Count, HookStack, Thread};
use palpatine_common::mix;
use palpatine_common::unwind::Ending;

use crate::buffers::BufferGuard;
use crate::maps::local;
use crate::task::{CurrentTask, UserPosition};
use crate::verifier::{load, slot};
use crate::walk::Walker;
use crate::{arch, helpers};

/// Each walk runs up this many nanoseconds of debt, so a CPU makes 2,000 a second.
const WALK_DEBT: u64 = 500_000;
/// Above this debt, earlier stacks are used again. Above twice this, no stack is walked.
const MOST_DEBT: u64 = 100_000_000;

/// A stack that was walked before.
#[repr(C)]
struct CachedStack {
    /// As [`Stacks::place`].
    place: u64,
    stack: HookStack,
}

/// The entries that a place may use. With one entry each, two places of a loop could push each other
/// out at every call, and use up the walks and the copies.
#[repr(C)]
struct CacheSet {
    entries: [CachedStack; 4],
    /// Which entry the next new place takes.
    next: u64,
}

impl CacheSet {
    /// The entry that has `place`, or else the one that it would take.
    #[inline(always)]
    fn entry(&mut self, place: u64) -> &mut CachedStack {
        let found = self.entries.iter().position(|cached| cached.place == place);
        slot(&mut self.entries, found.map_or(self.next, |index| index as u64))
    }
}

/// One CPU's stacks, and its limit on walks.
#[repr(C)]
pub struct Stacks {
    /// The time at which the debt is paid off.
    paid_off: u64,
    /// A hash of the present thread, its instruction and its stack pointer. After a walk it is 0 if
    /// the stack isn't worth using again.
    pub place: u64,
    /// The present thread's stack.
    pub stack: HookStack,
    /// Room for a count, which would take much of the BPF stack.
    count: Count,
    cache: [CacheSet; 128],
}

#[map]
static HOOK_STACKS: PerCpuArray<Stacks> = PerCpuArray::with_max_entries(1, 0);
/// Events whose samples hold a copy of the user stack.
#[map]
static HOOK_COPIES: PerfEventArray<u32> = PerfEventArray::new(0);

impl Stacks {
    /// This CPU's, with a stack of only the running thread's instruction. Calls with different
    /// `salt` never share a stack.
    #[inline(always)]
    pub fn locate(
        buffers: &mut BufferGuard,
        thread: &Thread,
        salt: u64,
    ) -> Option<&'static mut Self> {
        let stacks = local(&HOOK_STACKS)?;
        let UserPosition { instruction, stack_pointer } = arch::user_position(CurrentTask::get());
        let image = mix(buffers.seed() ^ thread.image_time, salt);
        stacks.place = mix(mix(image, instruction), stack_pointer ^ u64::from(thread.tid) << 40);
        stacks.stack =
            HookStack { chain: 0, leaf: instruction, ending: Ending::Unwalked as u32, copy: 0 };
        Some(stacks)
    }

    /// Whether so many stacks have lately been walked that earlier ones have to do.
    #[inline(always)]
    pub fn is_over_limit(&self, now: u64) -> bool {
        self.paid_off.saturating_sub(now) > MOST_DEBT
    }

    /// Lets the next [`Self::take`] walk, whatever the limit.
    #[inline(always)]
    pub fn allow_walk(&mut self, now: u64) {
        self.paid_off = self.paid_off.min(now + MOST_DEBT);
    }

    /// Completes the stack, as well as the limit allows. With a program's `context`, the collector
    /// may get a copy to finish it from.
    #[inline(always)]
    pub fn take(
        &mut self,
        context: Option<*mut c_void>,
        buffers: &mut BufferGuard,
        thread: &mut Thread,
    ) {
        let debt = self.paid_off.saturating_sub(buffers.now);
        if debt > MOST_DEBT && self.recall() {
            return;
        }
        if debt > 2 * MOST_DEBT {
            self.place = 0;
            return;
        }
        self.paid_off = buffers.now + debt + WALK_DEBT;
        self.walk(context, buffers, thread);
    }

    /// Takes the stack that was last walked at this place, if there is one.
    #[inline(always)]
    fn recall(&mut self) -> bool {
        let CachedStack { place, stack } = *slot(&mut self.cache, self.place).entry(self.place);
        let is_known = place == self.place;
        if is_known {
            self.stack = stack;
        }
        is_known
    }

    /// Keeps the present stack for [`Self::recall`].
    #[inline(always)]
    fn remember(&mut self) {
        let cached = CachedStack { place: self.place, stack: self.stack };
        let set = slot(&mut self.cache, self.place);
        let old = core::mem::replace(set.entry(self.place), cached);
        set.next += u64::from(old.place != self.place);
    }

    /// Like [`Self::take`], whatever the limit.
    #[inline(always)]
    pub fn walk(
        &mut self,
        context: Option<*mut c_void>,
        buffers: &mut BufferGuard,
        thread: &mut Thread,
    ) {
        let Some(walker) = Walker::get() else { return };
        walker.walk_hook(self.stack.leaf, thread, buffers.seed());
        // While tables load or mappings are new, one copy serves all that come to the same place.
        let is_loading = load(&walker.ending) == Ending::Loading as u32;
        let is_unmapped = load(&walker.ending) == Ending::UnknownCode as u32;
        if (is_loading || is_unmapped && walker.worth_a_copy()) && self.recall() {
            return;
        }
        let chain = walker.frames.hash(buffers.seed());
        if !buffers.add_chain(chain, &mut walker.frames) {
            self.place = 0;
            return;
        }
        self.stack.chain = chain;
        self.stack.leaf = walker.frames.leaf();
        self.stack.ending = walker.ending;
        if let Some(context) = context
            && walker.worth_a_copy()
            && buffers.cpu.copies < buffers.cpu.copy_limit
        {
            // The CPU makes the number unique, and keeps it from being 0, which means no copy.
            let number = (helpers::current_cpu() + 1) << 16 | buffers.cpu.copies as u32 & 0xffff;
            if send_copy(context, number) {
                self.stack.copy = number;
                buffers.cpu.copies += 1;
            }
        }
        // A stack that only lacked its table or its mapping will be whole when it is next walked.
        if walker.worth_a_copy() && load(&self.stack.copy) == 0 {
            self.place = 0;
        } else {
            self.remember();
        }
    }

    /// A count of one sample with the present stack. The caller gives it its event and its weight.
    #[inline(always)]
    pub fn count(&mut self, thread: &Thread, time: u64) -> &mut Count {
        let HookStack { chain, leaf, ending, copy } = self.stack;
        let Thread { pid, tid, attributes: Attributes { region, .. }, .. } = *thread;
        let attributes = Attributes { region, subject: 0 };
        self.count = Count {
            time,
            chain,
            leaf,
            weight: 0,
            pid,
            tid,
            samples: 1,
            copy,
            event: 0,
            ending,
            attributes,
        };
        &mut self.count
    }
}

/// Makes the kernel write a sample with `number` and a copy of the running thread's user stack.
#[inline(always)]
fn send_copy(context: *mut c_void, mut number: u32) -> bool {
    let events = (&raw const HOOK_COPIES).cast_mut().cast();
    let data = (&raw mut number).cast();
    // SAFETY: the helper only reads `number`, which has the size that it is given.
    unsafe { bpf_perf_event_output(context, events, BPF_F_CURRENT_CPU, data, 4) == 0 }
}
