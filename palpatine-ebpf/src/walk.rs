//! Walks the current task's kernel and user stacks.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::{bpf_get_stack, bpf_probe_read_user};
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use aya_ebpf::programs::PerfEventContext;
use palpatine_common::maps::{Mapping, Space, TABLE_BLOCK, Thread};
use palpatine_common::unwind::{Cursor, Ending, MAX_FRAMES, Rule, table};
use palpatine_common::{in_kernel, mix};

use crate::arch;
use crate::maps::{MAPPINGS, SPACES, TABLES, config, local};
use crate::python::Script;
use crate::task::{Current, Task};
use crate::verifier::{CONTINUE, STOP, load, opaque, repeat, slot};

/// The kernel's default `perf_event_max_stack`.
const KERNEL_FRAMES: u32 = 127;
const PAGE: u64 = 4096;
/// Bytes of stack read at once. A read costs about as much as copying this much more.
const WINDOW: u64 = 1024;
/// A process's mappings are searched in this many steps.
const MAPPING_BITS: u32 = 17;

#[map]
static WALKER: PerCpuArray<Walker> = PerCpuArray::with_max_entries(1, 0);
#[map]
static RULES: PerCpuArray<[Cached; 512]> = PerCpuArray::with_max_entries(1, 0);

/// A stack's addresses, from the leaf outwards: kernel frames, then user frames. Python's words
/// are among them.
#[repr(C)]
pub struct Frames {
    pub length: u64,
    hash: u64,
    addresses: [u64; 2048],
}

impl Frames {
    #[inline(always)]
    pub fn leaf(&self) -> u64 {
        self.addresses[0]
    }

    #[inline(always)]
    pub fn callers(&self) -> u32 {
        load(&self.length) as u32 - 1
    }

    #[inline(always)]
    pub fn caller(&mut self, index: u64) -> u64 {
        *slot(&mut self.addresses, index + 1)
    }

    #[inline(always)]
    pub fn word(&mut self, index: u64) -> &mut u64 {
        slot(&mut self.addresses, index)
    }

    /// A hash of the callers that is never 0, the mark of an empty slot.
    #[inline(always)]
    pub fn hash(&mut self, seed: u64) -> u64 {
        self.hash = seed;
        repeat(self.callers(), &mut &mut *self, hash_caller);
        mix(load(&self.hash), self.length).max(1)
    }

    #[inline(always)]
    pub fn push(&mut self, address: u64) {
        *slot(&mut self.addresses, self.length) = address;
        self.length += 1;
    }
}

extern "C" fn hash_caller(index: u64, frames: &mut &mut Frames) -> u64 {
    frames.hash = mix(frames.hash, frames.caller(index));
    CONTINUE
}

/// A copy of part of the user stack.
#[repr(C)]
struct Window {
    start: u64,
    length: u64,
    words: [u64; WINDOW as usize / 8],
}

impl Window {
    #[inline(always)]
    fn read(&mut self, address: u64) -> Option<u64> {
        // The rotation sends an unaligned offset out of range.
        let mut index = address.wrapping_sub(self.start).rotate_right(3);
        if index >= self.length {
            if !self.refill(address) {
                return None;
            }
            index = 0;
        }
        Some(*slot(&mut self.words, index))
    }

    /// A read that runs into an unmapped page fails whole, so it stops at the end of the page.
    #[inline(never)]
    fn refill(&mut self, address: u64) -> bool {
        let wanted = (PAGE - address % PAGE).clamp(8, WINDOW);
        let bytes = (opaque(wanted - 1) & (WINDOW - 1)) + 1;
        let into = self.words.as_mut_ptr().cast();
        // SAFETY: `bytes` is at most the size of `words`; a bad address gives an error.
        let failed = unsafe { bpf_probe_read_user(into, bytes as u32, address as *const _) } != 0;
        self.start = address;
        self.length = if failed { 0 } else { bytes / 8 };
        !failed
    }
}

/// A rule that was looked up before. Stacks repeat, so this spares most searches.
#[repr(C)]
struct Cached {
    address: u64,
    generation: u64,
    rule: Rule,
}

/// The state of a walk. It lives in a map, where the verifier doesn't track it.
#[repr(C)]
pub struct Walker {
    /// An [`Ending`].
    pub ending: u32,
    /// Not 0 if the collector might finish this stack from a copy.
    copy: u32,
    taken: u64,
    pub space: Space,
    pub cursor: Cursor,
    window: Window,
    pub script: Script,
    pub frames: Frames,
}

impl Walker {
    #[inline(always)]
    pub fn get() -> Option<&'static mut Self> {
        local(&WALKER)
    }

    #[inline(always)]
    pub fn worth_a_copy(&self) -> bool {
        config!(tables) != 0 && load(&self.copy) != 0
    }

    #[inline(always)]
    pub fn is_taken(&self) -> bool {
        load(&self.taken) != 0
    }

    #[inline(always)]
    pub fn set_taken(&mut self, is_taken: bool) {
        // SAFETY: a reference is valid to write to.
        unsafe { core::ptr::write_volatile(&mut self.taken, is_taken.into()) }
    }

    #[inline(always)]
    fn begin(&mut self, leaf: u64) {
        self.frames.addresses[0] = leaf;
        self.frames.length = 1;
        self.ending = Ending::Complete as u32;
        self.copy = 0;
    }

    /// Walks the user stack of a thread that leaves its CPU.
    #[inline(always)]
    pub fn walk_waiting(&mut self, leaf: u64, thread: &mut Thread, seed: u64) {
        self.begin(leaf);
        self.go_on(false, thread, seed);
    }

    #[inline(always)]
    pub fn walk(&mut self, context: &PerfEventContext, thread: &mut Thread, seed: u64) {
        let leaf = arch::sampled_address(context);
        self.begin(leaf);
        if in_kernel(leaf) {
            let into = self.frames.addresses[1..].as_mut_ptr().cast();
            // SAFETY: there is room for these frames. The flag skips the leaf.
            let bytes = unsafe { bpf_get_stack(context.as_ptr(), into, KERNEL_FRAMES * 8, 1) };
            self.frames.length += bytes.max(0) as u64 / 8;
        }

        self.go_on(in_kernel(leaf), thread, seed);
    }

    #[inline(always)]
    fn go_on(&mut self, from_kernel: bool, thread: &mut Thread, seed: u64) {
        let task = Current::get();
        if thread.mm == 0 || task.mm() != thread.mm {
            return;
        }
        let native = arch::start(&mut self.cursor, task);
        if from_kernel {
            // Workers such as io_uring's share an address space but never run in it.
            if self.cursor.address == 0 {
                return;
            }
            self.frames.push(self.cursor.address);
        }
        if native {
            self.walk_user(thread, seed);
        } else {
            self.ending = Ending::Unsupported as u32;
        }
    }

    #[inline(always)]
    fn walk_user(&mut self, thread: &mut Thread, seed: u64) {
        if config!(tables) != 0 {
            // SAFETY: the entry is preallocated and only copied.
            match unsafe { SPACES.get(thread.pid) } {
                Some(space) if space.as_of >= thread.image_time => self.space = *space,
                _ => return self.stop(Ending::Loading),
            }
        }
        self.walk_python(thread, seed);
        let Some(rules) = local(&RULES) else { return };
        self.window.length = 0;
        self.ending = Ending::TooDeep as u32;
        repeat(MAX_FRAMES, &mut (self, rules), step);
    }

    #[inline(always)]
    fn stop(&mut self, ending: Ending) {
        self.ending = ending as u32;
        self.copy = match ending {
            Ending::Complete | Ending::NoRoom => 0,
            Ending::Loading => 1,
            // The mappings may have changed since they were published.
            _ => self.space.retry,
        };
    }
}

extern "C" fn step(depth: u64, (walker, rules): &mut (&mut Walker, &mut [Cached; 512])) -> u64 {
    let Walker { cursor, window, space, .. } = &mut **walker;
    let (address, generation) = (cursor.address, u64::from(space.generation));
    let cached = slot(rules, mix(generation, address));
    if config!(tables) == 0 {
        cached.rule = Rule::FRAME_POINTER;
    } else if (cached.address ^ address) | (cached.generation ^ generation) != 0 {
        let ending = find_rule(space, address, &mut cached.rule);
        if ending != Ending::Complete {
            walker.stop(ending);
            return STOP;
        }
        (cached.address, cached.generation) = (address, generation);
    }
    let bottom = cursor.stack_pointer();
    if let Err(ending) = cursor.step(&cached.rule, &mut |address| window.read(address)) {
        walker.stop(ending);
        return STOP;
    }
    walker.place_python(depth, bottom);
    if depth as u32 + 1 < MAX_FRAMES {
        walker.frames.push(walker.cursor.address);
    }
    CONTINUE
}

/// Sets `rule` and returns `Complete`, or returns why there is none.
#[inline(never)]
fn find_rule(space: &Space, address: u64, rule: &mut Rule) -> Ending {
    let start = |index| MAPPINGS.get(index).map(|mapping| mapping.start);
    let mapping = table::last_at_most(space.first, space.count, MAPPING_BITS, address, start)
        .and_then(|index| MAPPINGS.get(index))
        .filter(|mapping| (mapping.start..mapping.end).contains(&address));
    let Some(mapping) = mapping else { return Ending::UnknownCode };
    let word = |index: u32| {
        let at = mapping.table.wrapping_add(index);
        let block = TABLES.get(at / TABLE_BLOCK as u32)?;
        Some(block[opaque(u64::from(at)) as usize % TABLE_BLOCK])
    };
    *rule = match mapping.table {
        Mapping::LOADING => return Ending::Loading,
        Mapping::NO_ROOM => return Ending::NoRoom,
        Mapping::NO_TABLE => Rule::FRAME_POINTER,
        _ => {
            table::find(word, address - mapping.start + mapping.offset).unwrap_or(Rule::UNSUPPORTED)
        }
    };
    Ending::Complete
}
