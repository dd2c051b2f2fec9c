//! The kernel's count of a process's resident pages.
//!
//! Each CPU, or before Linux 6.2 each thread, adds to that count only in batches of 32 pages or
//! more. What it holds back can't be read here.

use palpatine_common::maps::{Delta, Paging, Thread};

use crate::buffers::BufferGuard;
use crate::maps::config;
use crate::task::{CurrentTask, Task, field};

/// A process's level is booked again once it has changed by this part of itself.
const NOTABLE_PART: u32 = 128;

/// The resident pages of an address space.
#[inline(never)]
pub fn pages(mm: u64) -> u32 {
    let [files, anonymous, shared] = config!(offsets.mm_resident);
    if anonymous == 0 {
        return 0;
    }
    let sum = field::<i64>(mm, files) + field::<i64>(mm, anonymous) + field::<i64>(mm, shared);
    sum.max(0) as u32
}

/// Those of them that are anonymous.
#[inline(always)]
pub fn anonymous_pages(mm: u64) -> u32 {
    field::<i64>(mm, config!(offsets.mm_resident)[1]).max(0) as u32
}

#[inline(always)]
pub fn in_bytes(pages: u32) -> u64 {
    u64::from(pages) * u64::from(config!(page_size))
}

/// The state of a thread whose process's present memory is not to be sampled.
#[inline(always)]
pub fn paging_from_now(mm: u64) -> Paging {
    let counted = if config!(records_memory) != 0 { pages(mm) } else { 0 };
    Paging {
        changed: 0,
        pending: 0,
        threshold: 0,
        booked: counted,
        counted,
        inherited: counted,
        has_allocated: 0,
        is_shared: 0,
    }
}

/// Books the level of the running thread's process, if that has changed.
#[inline(always)]
pub fn book(buffers: &mut BufferGuard, thread: &mut Thread) {
    if buffers.is_nested || thread.mm == 0 || CurrentTask::get().mm() != thread.mm {
        return;
    }
    let now = pages(thread.mm);
    if now.abs_diff(thread.resident) > thread.resident / NOTABLE_PART
        && buffers.add_level(thread, Delta::RESIDENT, in_bytes(now))
    {
        thread.resident = now;
    }
}
