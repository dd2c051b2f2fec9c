//! Walks the current task's kernel and user stacks.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::bpf_get_stack;
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use aya_ebpf::programs::PerfEventContext;
use palpatine_common::config::HAS_CALL_CHAIN;
use palpatine_common::maps::{Mapping, Space, TABLE_BLOCK, Thread};
use palpatine_common::runtimes::generated::{Origin, Outcome};
use palpatine_common::unwind::{Cursor, Ending, Kind, MAX_FRAMES, Rule, table};
use palpatine_common::{in_kernel, mix};

use crate::frames::Frames;
use crate::maps::{MAPPINGS, SPACES, TABLES, config, local};
use crate::reader::Memory;
use crate::runtimes::Progress;
use crate::task::{CurrentTask, Task};
use crate::verifier::{CONTINUE, STOP, load, opaque, repeat, slot, store};
use crate::{arch, helpers, runtimes};

/// The kernel's default `perf_event_max_stack`.
const KERNEL_FRAMES: u32 = 127;
/// A process's mappings are searched in this many steps.
const MAPPING_BITS: u32 = 17;

#[map]
static WALKER: PerCpuArray<Walker> = PerCpuArray::with_max_entries(1, 0);
#[map]
static RULES: PerCpuArray<[CachedRule; 512]> = PerCpuArray::with_max_entries(1, 0);

/// A rule that was looked up before. Stacks repeat, so this spares most searches.
#[repr(C)]
struct CachedRule {
    address: u64,
    generation: u64,
    rule: Rule,
}

/// The hook that is using a [`Walker`]. Samples can't be interrupted, and need no claim.
pub enum User {
    Nobody,
    /// That on context switches.
    Switch,
    OtherHook,
}

/// The state of a walk. It lives in a map, where the verifier doesn't track it.
#[repr(C)]
pub struct Walker {
    /// An [`Ending`].
    pub ending: u32,
    /// Not 0 if the collector might finish this stack from a copy.
    wants_copy: u32,
    /// 1 if the last sample had as many kernel frames as are taken, and so probably more. Otherwise 0.
    pub is_kernel_cut: u64,
    /// A [`User`]. Whatever interrupts one must keep away from the walker and the buffers.
    user: u64,
    /// A copy of the process's entry, which the collector may replace during the walk.
    pub space: Space,
    pub cursor: Cursor,
    pub memory: Memory,
    /// What the walker of the process's runtime has to remember.
    pub progress: Progress,
    pub frames: Frames,
}

impl Walker {
    /// This CPU's walker.
    #[inline(always)]
    pub fn get() -> Option<&'static mut Self> {
        local(&WALKER)
    }

    /// Whether the last walk failed in a way that a copy of the stack might mend.
    #[inline(always)]
    pub fn worth_a_copy(&self) -> bool {
        config!(uses_tables) != 0 && load(&self.wants_copy) != 0
    }

    /// The [`User`] that has it.
    #[inline(always)]
    pub fn user(&self) -> u64 {
        load(&self.user)
    }

    /// Takes it until [`Self::release`], unless a program that was interrupted has it.
    #[inline(always)]
    pub fn claim(&mut self, user: User) -> bool {
        let is_free = self.user() == User::Nobody as u64;
        if is_free {
            store(&mut self.user, user as u64);
        }
        is_free
    }

    #[inline(always)]
    pub fn release(&mut self) {
        store(&mut self.user, User::Nobody as u64);
    }

    #[inline(always)]
    fn begin(&mut self, leaf: u64) {
        self.frames.begin(leaf);
        self.ending = Ending::Complete as u32;
        self.wants_copy = 0;
    }

    /// Walks the user stack of a thread that is in the kernel.
    #[inline(always)]
    pub fn walk_hook(&mut self, leaf: u64, thread: &mut Thread, seed: u64) {
        self.begin(leaf);
        self.enter_user_stack(false, thread, seed);
    }

    /// Walks the kernel and user stacks that a sample interrupted.
    #[inline(always)]
    pub fn walk_sample(&mut self, context: &PerfEventContext, thread: &mut Thread, seed: u64) {
        let leaf = arch::sampled_address(context);
        self.begin(leaf);
        self.is_kernel_cut = 0;
        if in_kernel(leaf) {
            let into = self.frames.words[1..].as_mut_ptr().cast();
            // The leaf is skipped, and so is the mark before it if the chain is perf's own.
            let skipped = 1 + ((helpers::attach_cookie(context) / HAS_CALL_CHAIN) & 1);
            // SAFETY: there is room for these frames.
            let bytes =
                unsafe { bpf_get_stack(context.as_ptr(), into, KERNEL_FRAMES * 8, skipped) };
            self.frames.length += bytes.max(0) as u64 / 8;
            self.is_kernel_cut = self.frames.length / u64::from(KERNEL_FRAMES);
        }
        self.enter_user_stack(in_kernel(leaf), thread, seed);
    }

    /// Goes on with the user stack, if the task has one at present.
    #[inline(always)]
    fn enter_user_stack(&mut self, from_kernel: bool, thread: &mut Thread, seed: u64) {
        let task = CurrentTask::get();
        if thread.mm == 0 || task.mm() != thread.mm {
            return;
        }
        let is_64_bit = arch::start(&mut self.cursor, task);
        if from_kernel {
            // Workers such as io_uring's share an address space but never run in it.
            if self.cursor.address == 0 {
                return;
            }
            self.frames.push(self.cursor.address);
        }
        if is_64_bit {
            self.walk_user(thread, seed);
        } else {
            self.ending = Ending::Unsupported as u32;
        }
    }

    #[inline(always)]
    fn walk_user(&mut self, thread: &mut Thread, seed: u64) {
        if config!(uses_tables) != 0 {
            // SAFETY: the entry outlasts this program, and is only copied.
            match unsafe { SPACES.get(thread.pid) } {
                Some(space) if space.as_of >= thread.image_time => self.space = *space,
                _ => return self.stop(Ending::Loading),
            }
        }
        self.memory.reset();
        runtimes::begin(self, thread, seed);
        let Some(rules) = local(&RULES) else { return };
        // This stays unless a step finds another reason to stop.
        self.ending = Ending::TooDeep as u32;
        repeat(MAX_FRAMES, &mut (self, rules), step);
    }

    /// Ends the walk, and decides whether the collector should try it again on a copy.
    #[inline(always)]
    fn stop(&mut self, ending: Ending) {
        self.ending = ending as u32;
        self.wants_copy = match ending {
            Ending::Complete | Ending::NoRoom | Ending::StackSwitch => 0,
            Ending::Loading => 1,
            // The mappings may have changed since they were published.
            _ => self.space.wants_copies,
        };
    }
}

/// Moves from the user frame at `depth` to its caller.
extern "C" fn step(depth: u64, (walker, rules): &mut (&mut Walker, &mut [CachedRule; 512])) -> u64 {
    let address = walker.cursor.address;
    let generation = u64::from(walker.space.generation);
    let cached = slot(rules, mix(generation, address));
    if config!(uses_tables) == 0 {
        cached.rule = Rule::FRAME_POINTER;
    } else if (cached.address ^ address) | (cached.generation ^ generation) != 0 {
        let ending = find_rule(&walker.space, address, &mut cached.rule);
        // A runtime knows its own code even in memory that it has mapped a moment ago.
        if ending == Ending::UnknownCode
            && let Some(next) = step_in_runtime(depth, walker, Origin::Unmapped)
        {
            return next;
        }
        if ending != Ending::Complete {
            walker.stop(ending);
            return STOP;
        }
        cached.address = address;
        cached.generation = generation;
    }
    if runtimes::may_generate_code()
        && cached.rule.kind == Kind::FRAME_POINTER
        && let Some(next) = step_in_runtime(depth, walker, cached.rule.origin())
    {
        return next;
    }
    let Walker { cursor, memory, .. } = &mut **walker;
    let bottom = cursor.stack_pointer();
    if let Err(ending) = cursor.step(&cached.rule, &mut |address| memory.read_stack(address)) {
        walker.stop(ending);
        return STOP;
    }
    walker.frames.place_mark(depth, bottom, walker.cursor.stack_pointer());
    push_caller(depth, walker)
}

/// Offers the process's runtime a frame without an unwind table. If it takes it, this returns what
/// [`step`] is to.
#[inline(always)]
fn step_in_runtime(depth: u64, walker: &mut Walker, origin: Origin) -> Option<u64> {
    if !runtimes::may_generate_code() {
        return None;
    }
    let ending = match runtimes::step(walker, origin) {
        Outcome::Foreign => return None,
        Outcome::Passed | Outcome::Sighted => return Some(push_caller(depth, walker)),
        Outcome::Stuck => Ending::NoFramePointer,
        Outcome::TooEarly => Ending::Loading,
    };
    walker.stop(ending);
    // The collector would take the same step on a copy.
    walker.wants_copy = u32::from(ending == Ending::Loading);
    Some(STOP)
}

#[inline(always)]
fn push_caller(depth: u64, walker: &mut Walker) -> u64 {
    if depth as u32 + 1 < MAX_FRAMES {
        walker.frames.push(walker.cursor.address);
    }
    CONTINUE
}

/// Looks up the rule for `address` in the published tables. It sets `rule` and
/// returns `Complete`, or returns why there is none.
#[inline(never)]
fn find_rule(space: &Space, address: u64, rule: &mut Rule) -> Ending {
    let start = |index| MAPPINGS.get(index).map(|mapping| mapping.start);
    let mapping = table::last_at_most(space.first, space.count, MAPPING_BITS, address, start)
        .and_then(|index| MAPPINGS.get(index))
        .filter(|mapping| (mapping.start..mapping.end).contains(&address));
    let Some(mapping) = mapping else { return Ending::UnknownCode };
    *rule = match mapping.table {
        Mapping::LOADING => return Ending::Loading,
        Mapping::NO_ROOM => return Ending::NoRoom,
        Mapping::NO_TABLE => Rule::FRAME_POINTER,
        Mapping::GENERATED => Rule::GENERATED,
        table => {
            // SAFETY: an arena outlasts the programs that have found it.
            let arena = unsafe { TABLES.get(&mapping.arena) };
            // A new arena may still be on its way into the map.
            let Some(arena) = arena else { return Ending::Loading };
            let word = |index: u32| {
                let at = table.wrapping_add(index);
                let block = arena.get(at / TABLE_BLOCK as u32)?;
                Some(block[opaque(u64::from(at)) as usize % TABLE_BLOCK])
            };
            table::find(word, address - mapping.start + mapping.offset).unwrap_or(Rule::UNSUPPORTED)
        }
    };
    Ending::Complete
}
