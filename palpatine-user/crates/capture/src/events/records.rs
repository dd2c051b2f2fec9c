//! The perf records that the collector asks for, as `perf_event_open(2)` lays them out.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use bytes::Buf;
use bytes::buf::Chain;
use palpatine_common::snapshot;
use palpatine_common::unwind::{Cursor, register};
use palpatine_objects::address_space::StackCopy;
use palpatine_profile::EventId;

use crate::host::procfs::Region;

/// The values of `perf_event_header.type`.
mod kind {
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const THROTTLE: u32 = 5;
    pub const FORK: u32 = 7;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const SWITCH: u32 = 14;
}

/// The bits of `perf_event_header.misc`. Their meaning depends on the record's kind.
mod misc {
    pub const COMM_EXEC: u16 = 1 << 13;
    pub const SWITCH_OUT: u16 = 1 << 13;
    pub const SWITCH_OUT_PREEMPT: u16 = 1 << 14;
}

/// Call chain entries from here up mark a context and aren't addresses.
const CONTEXT_MARKS: u64 = -4095_i64 as u64;
/// The values of `perf_sample_regs_abi` for a task without user registers, and for a 64-bit one.
const ABI_NONE: u64 = 0;
const ABI_64: u64 = 2;

/// The registers in a sample: `ax` to `ip`, and `r8` to `r15`.
#[cfg(not(target_arch = "aarch64"))]
pub const REGISTERS: u64 = 0xff_01ff;
/// The DWARF number of each of [`REGISTERS`], in perf's order.
#[cfg(not(target_arch = "aarch64"))]
const DWARF_NUMBERS: [usize; 17] = [0, 3, 2, 1, 4, 5, 6, 7, IP, 8, 9, 10, 11, 12, 13, 14, 15];

/// The registers in a sample: `x0` to `x30`, `sp` and `pc`.
#[cfg(target_arch = "aarch64")]
pub const REGISTERS: u64 = (1 << 33) - 1;
#[cfg(target_arch = "aarch64")]
const DWARF_NUMBERS: std::ops::RangeInclusive<usize> = 0..=IP;

/// Stands for the instruction pointer among the DWARF numbers.
const IP: usize = snapshot::REGISTERS;

/// The general registers by DWARF number.
pub type Registers = [u64; snapshot::REGISTERS];

/// A thread at a moment. The ids are those of the collector's PID namespace, and 0 outside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(test, derive(serde::Serialize, serde::Deserialize))]
pub struct TaskAt {
    pub pid: u32,
    pub tid: u32,
    /// Nanoseconds of `CLOCK_MONOTONIC`.
    pub time: u64,
}

/// A context switch, as the thread that it concerns sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    /// The thread got a CPU.
    In,
    /// It left its CPU to wait for something.
    Blocked,
    /// It lost its CPU while it could still run.
    Preempted,
}

/// A change to a process, which perf reports in a side-band record.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(test, derive(serde::Serialize, serde::Deserialize))]
pub enum Change {
    /// It mapped executable memory, or made memory executable.
    Mapped(Region),
    /// The thread has a new `comm`.
    Named { name: String, by_exec: bool },
    /// The thread has just been made. It is a new process unless `parent_pid` is its own pid.
    Forked { parent_pid: u32, parent_tid: u32 },
    /// The thread has ended.
    Exited,
}

/// What a sampled event is, and so what its records hold beyond what all do.
#[derive(Clone, Copy)]
pub struct Layout {
    pub event: EventId,
    /// 0 if each sample states its own.
    pub period: u64,
    pub has_kernel_stack: bool,
    /// Whether it is the twin that takes over when sampling slows down.
    pub is_slow: bool,
    /// Whether a kernel program writes its samples, each with a number.
    pub has_number: bool,
}

impl Layout {
    /// The layout of an event whose samples hold only the user registers and stack.
    pub fn plain(event: EventId, period: u64) -> Self {
        Self { event, period, has_kernel_stack: false, is_slow: false, has_number: false }
    }
}

/// A `PERF_RECORD_SAMPLE`. Its stack copy is still in the ring buffer.
pub struct Sample<'a> {
    /// What the kernel program that wrote it knows it by, if one did.
    pub number: Option<u32>,
    pub event: EventId,
    /// As in [`Layout::is_slow`].
    pub is_slow: bool,
    /// The event's period.
    pub weight: u64,
    /// The instruction that the event blames, in the kernel or not.
    pub ip: u64,
    /// The kernel's frames, from the leaf out.
    pub kernel: Vec<u64>,
    /// `None` if the task has no user side.
    pub user: Option<StackCopy<'a>>,
    /// Those of the user side, or zeros.
    pub registers: Registers,
}

pub enum Record<'a> {
    Change(TaskAt, Change),
    Sample(TaskAt, Box<Sample<'a>>),
    Switched(TaskAt, Switch),
    /// The ring had no room for this many records.
    Lost(u64),
    /// The kernel has paused an event whose interrupts take too much of a CPU.
    Throttled,
}

impl Record<'_> {
    /// When it happened, if its order among other records matters.
    pub fn time(&self) -> Option<u64> {
        match self {
            Self::Change(at, _) | Self::Sample(at, _) | Self::Switched(at, _) => Some(at.time),
            Self::Lost(_) | Self::Throttled => None,
        }
    }
}

/// Parses a record's body, which is in two `parts` where it wraps round the end of its ring.
/// `layout` finds a sample's event from its id. The result is `None` for a kind that isn't needed.
pub fn parse<'a>(
    kind: u32,
    misc: u16,
    parts: [&'a [u8]; 2],
    layout: impl Fn(u64) -> Option<Layout>,
) -> Option<Record<'a>> {
    if kind == kind::SAMPLE {
        parse_sample(parts[0].chain(parts[1]), layout)
    } else if parts[1].is_empty() {
        parse_other(kind, misc, parts[0])
    } else {
        parse_other(kind, misc, &parts.concat())
    }
}

fn parse_other(kind: u32, misc: u16, record: &[u8]) -> Option<Record<'static>> {
    // `sample_id_all` appends the running task's ids, the time and the event's identifier.
    let (mut body, trailer) = record.split_last_chunk::<24>()?;
    let mut at = parse_task_at(&mut &trailer[..])?;
    let change = match kind {
        kind::LOST => return Some(Record::Lost(body.get(8..)?.try_get_u64_ne().ok()?)),
        kind::THROTTLE => return Some(Record::Throttled),
        kind::SWITCH => return Some(Record::Switched(at, switch(misc))),
        // These name their task themselves, since it need not be the running one.
        kind::FORK | kind::EXIT => {
            at.pid = body.try_get_u32_ne().ok()?;
            let parent_pid = body.try_get_u32_ne().ok()?;
            at.tid = body.try_get_u32_ne().ok()?;
            let parent_tid = body.try_get_u32_ne().ok()?;
            if kind == kind::FORK {
                Change::Forked { parent_pid, parent_tid }
            } else {
                Change::Exited
            }
        }
        kind::COMM => {
            at.pid = body.try_get_u32_ne().ok()?;
            at.tid = body.try_get_u32_ne().ok()?;
            let name = String::from_utf8_lossy(until_zero(body)).into();
            Change::Named { name, by_exec: misc & misc::COMM_EXEC != 0 }
        }
        kind::MMAP2 => Change::Mapped(parse_mapping(body)?),
        _ => return None,
    };
    Some(Record::Change(at, change))
}

fn switch(misc: u16) -> Switch {
    if misc & misc::SWITCH_OUT == 0 {
        Switch::In
    } else if misc & misc::SWITCH_OUT_PREEMPT == 0 {
        Switch::Blocked
    } else {
        Switch::Preempted
    }
}

fn parse_mapping(body: &[u8]) -> Option<Region> {
    let (mut fields, path) = body.split_at_checked(64)?;
    // The pid and the tid are the trailer's too.
    fields.advance(8);
    let start = fields.get_u64_ne();
    let length = fields.get_u64_ne();
    Some(Region {
        addresses: start..start.saturating_add(length),
        offset: fields.get_u64_ne(),
        device: (fields.get_u32_ne(), fields.get_u32_ne()),
        inode: fields.get_u64_ne(),
        path: OsStr::from_bytes(until_zero(path)).into(),
    })
}

fn until_zero(bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| *byte == 0).next().unwrap_or_default()
}

fn parse_task_at(body: &mut impl Buf) -> Option<TaskAt> {
    Some(TaskAt {
        pid: body.try_get_u32_ne().ok()?,
        tid: body.try_get_u32_ne().ok()?,
        time: body.try_get_u64_ne().ok()?,
    })
}

/// The unread rest of a sample. It isn't joined like other records, since it has up to 64 KiB.
type SampleBody<'a> = Chain<&'a [u8], &'a [u8]>;

fn word(body: &mut SampleBody) -> Option<u64> {
    body.try_get_u64_ne().ok()
}

fn parse_sample<'a>(
    mut body: SampleBody<'a>,
    layout: impl Fn(u64) -> Option<Layout>,
) -> Option<Record<'a>> {
    let body = &mut body;
    let Layout { event, period, has_kernel_stack, is_slow, has_number } = layout(word(body)?)?;
    let ip = word(body)?;
    let at = parse_task_at(body)?;
    let weight = if period == 0 { word(body)? } else { period };
    let mut kernel = Vec::new();
    if has_kernel_stack {
        for _ in 0..word(body)? {
            let address = word(body)?;
            if address < CONTEXT_MARKS {
                kernel.push(address);
            }
        }
    }
    // Raw data of four bytes fills a word together with its size.
    let number = if has_number { Some((word(body)? >> 32) as u32) } else { None };
    let mut words = [0; IP + 1];
    let abi = word(body)?;
    if abi != ABI_NONE {
        for number in DWARF_NUMBERS {
            words[number] = word(body)?;
        }
    }
    let [registers @ .., user_ip] = words;
    let user = match abi {
        ABI_NONE => None,
        _ => Some(parse_stack_copy(body, cursor_at(user_ip, &registers), abi == ABI_64)?),
    };
    Some(Record::Sample(
        at,
        Box::new(Sample { number, event, is_slow, weight, ip, kernel, user, registers }),
    ))
}

/// The unwinder keeps the first registers. On arm64 it has `x29` in the place of `rbp`.
fn cursor_at(ip: u64, registers: &Registers) -> Cursor {
    let mut kept = std::array::from_fn(|number| registers[number]);
    if cfg!(target_arch = "aarch64") {
        kept[register::BP as usize] = registers[29];
        kept[register::LINK as usize] = registers[30];
        kept[register::SP as usize] = registers[31];
    }
    Cursor::new(ip, kept)
}

fn parse_stack_copy<'a>(
    body: &mut SampleBody<'a>,
    cursor: Cursor,
    is_64_bit: bool,
) -> Option<StackCopy<'a>> {
    let room = word(body)? as usize;
    let first = *body.first_ref();
    let second = *body.last_ref();
    // The room is followed by the number of bytes that the kernel could copy into it.
    let copied = if room == 0 || room > body.remaining() {
        0
    } else {
        body.advance(room);
        room.min(word(body)? as usize)
    };
    let in_first = copied.min(first.len());
    Some(StackCopy {
        cursor,
        is_64_bit,
        bytes: [&first[..in_first], &second[..copied - in_first]],
        is_cut: copied == room && room != 0,
    })
}
