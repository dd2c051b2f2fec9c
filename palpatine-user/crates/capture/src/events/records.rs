//! The perf records that the collector asks for, as `perf_event_open(2)` lays them out.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use bytes::Buf;
use palpatine_common::unwind::Cursor;

use crate::host::procfs::Region;

const LOST: u32 = 2;
const COMM: u32 = 3;
const EXIT: u32 = 4;
const THROTTLE: u32 = 5;
const FORK: u32 = 7;
const SAMPLE: u32 = 9;
const MMAP2: u32 = 10;
const SWITCH: u32 = 14;
/// The `misc` bit for a name that `exec` gave, and for a switch away from the task.
const EXEC_OR_OUT: u16 = 1 << 13;
const PREEMPTED: u16 = 1 << 14;
/// Call chain entries from here up mark a context and aren't addresses.
const CONTEXT_MARKS: u64 = -4095_i64 as u64;
const ABI_64: u64 = 2;

/// The registers in a sample: `ax` to `ip`, and `r8` to `r15`.
#[cfg(not(target_arch = "aarch64"))]
pub const REGISTERS: u64 = 0xff_01ff;
/// For each of them in perf's order, its DWARF number. The last number is `ip`'s.
#[cfg(not(target_arch = "aarch64"))]
const DWARF_NUMBERS: [usize; 17] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 8, 9, 10, 11, 12, 13, 14, 15];

/// On arm64: `x29`, which takes the place of `rbp`, then `x30`, `sp` and `pc`.
#[cfg(target_arch = "aarch64")]
pub const REGISTERS: u64 = 0b1111 << 29;
#[cfg(target_arch = "aarch64")]
const DWARF_NUMBERS: [usize; 4] = [6, 0, 7, 16];

/// Who did something, and when.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    /// The id of the thread's region, or 0.
    pub region: u32,
}

impl Origin {
    pub fn new(pid: u32, tid: u32, time: u64) -> Self {
        Self { pid, tid, time, region: 0 }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Switch {
    In,
    Blocked,
    Preempted,
}

/// A change to a process.
#[derive(Debug)]
pub enum Change {
    Mapped(Region),
    Named { name: String, by_exec: bool },
    Forked { parent_pid: u32, parent_tid: u32 },
    Exited,
}

/// What a sampled event puts in its records, beyond what all do.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    pub event: u32,
    /// 0 if each sample states its own.
    pub period: u64,
    pub kernel_stack: bool,
    /// Whether it is the slow twin of an event.
    pub is_slow: bool,
    /// Whether a kernel program writes its samples, each with a number.
    pub has_number: bool,
}

pub struct Sample<'a> {
    pub number: Option<u32>,
    pub event: u32,
    pub is_slow: bool,
    pub weight: u64,
    pub ip: u64,
    /// The kernel's frames, from the leaf out.
    pub kernel: Vec<u64>,
    /// `None` if the task has no user side.
    pub user: Option<UserStack<'a>>,
}

pub struct UserStack<'a> {
    pub cursor: Cursor,
    pub is_64_bit: bool,
    /// From the stack pointer up. It may be in two parts, where the ring wraps.
    pub bytes: [&'a [u8]; 2],
    /// Whether the stack went on past the copy.
    pub cut: bool,
}

pub enum Record<'a> {
    Change(Origin, Change),
    Sample(Origin, Box<Sample<'a>>),
    Switched(Origin, Switch),
    Lost(u64),
    Throttled,
}

/// `parts` is the record's body. `layout` finds a sample's event from its id.
pub fn parse<'a>(
    kind: u32,
    misc: u16,
    parts: [&'a [u8]; 2],
    layout: impl Fn(u64) -> Option<Layout>,
) -> Option<Record<'a>> {
    if kind == SAMPLE {
        return sample(parts, layout);
    }
    let joined;
    let whole = if parts[1].is_empty() {
        parts[0]
    } else {
        joined = parts.concat();
        &joined
    };
    // `sample_id_all` appends the ids, the time and the event's identifier.
    let (mut body, trailer) = whole.split_last_chunk::<24>()?;
    let mut origin = origin(&mut &trailer[..])?;
    let mut word = || body.try_get_u32_ne().ok();
    let change = match kind {
        LOST => return Some(Record::Lost(body.get(8..)?.try_get_u64_ne().ok()?)),
        THROTTLE => return Some(Record::Throttled),
        SWITCH if misc & EXEC_OR_OUT == 0 => return Some(Record::Switched(origin, Switch::In)),
        SWITCH if misc & PREEMPTED == 0 => return Some(Record::Switched(origin, Switch::Blocked)),
        SWITCH => return Some(Record::Switched(origin, Switch::Preempted)),
        FORK | EXIT => {
            let (pid, parent_pid, tid, parent_tid) = (word()?, word()?, word()?, word()?);
            (origin.pid, origin.tid) = (pid, tid);
            if kind == FORK { Change::Forked { parent_pid, parent_tid } } else { Change::Exited }
        }
        COMM => {
            (origin.pid, origin.tid) = (word()?, word()?);
            Change::Named {
                name: String::from_utf8_lossy(text(body)).into(),
                by_exec: misc & EXEC_OR_OUT != 0,
            }
        }
        MMAP2 => {
            let (mut fields, path) = body.split_at_checked(64)?;
            fields.advance(8);
            let (start, length, offset) =
                (fields.get_u64_ne(), fields.get_u64_ne(), fields.get_u64_ne());
            Change::Mapped(Region {
                addresses: start..start.saturating_add(length),
                offset,
                device: (fields.get_u32_ne(), fields.get_u32_ne()),
                inode: fields.get_u64_ne(),
                path: OsStr::from_bytes(text(path)).into(),
            })
        }
        _ => return None,
    };
    Some(Record::Change(origin, change))
}

fn text(bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| *byte == 0).next().unwrap_or_default()
}

fn origin(body: &mut impl Buf) -> Option<Origin> {
    Some(Origin::new(
        body.try_get_u32_ne().ok()?,
        body.try_get_u32_ne().ok()?,
        body.try_get_u64_ne().ok()?,
    ))
}

fn sample(parts: [&[u8]; 2], layout: impl Fn(u64) -> Option<Layout>) -> Option<Record<'_>> {
    let mut body = parts[0].chain(parts[1]);
    let layout = layout(body.try_get_u64_ne().ok()?)?;
    let ip = body.try_get_u64_ne().ok()?;
    let origin = origin(&mut body)?;
    let mut word = || body.try_get_u64_ne().ok();
    let weight = if layout.period == 0 { word()? } else { layout.period };
    let mut kernel = Vec::new();
    for _ in 0..if layout.kernel_stack { word()? } else { 0 } {
        kernel.extend(Some(word()?).filter(|address| *address < CONTEXT_MARKS));
    }
    // Raw data of four bytes fills a word together with its size.
    let number = if layout.has_number { Some((word()? >> 32) as u32) } else { None };
    let mut sample = Box::new(Sample {
        number,
        event: layout.event,
        is_slow: layout.is_slow,
        weight,
        ip,
        kernel,
        user: None,
    });
    let abi = word()?;
    if abi != 0 {
        let mut registers = [0; 17];
        for number in DWARF_NUMBERS {
            registers[number] = word()?;
        }
        let [general @ .., ip] = registers;
        let room = word()? as usize;
        let (first, second) = (*body.first_ref(), *body.last_ref());
        // The room is followed by the number of bytes that the kernel could copy into it.
        let copied = if room == 0 || room > body.remaining() {
            0
        } else {
            body.advance(room);
            room.min(body.try_get_u64_ne().ok()? as usize)
        };
        let in_first = copied.min(first.len());
        sample.user = Some(UserStack {
            cursor: Cursor::new(ip, general),
            is_64_bit: abi == ABI_64,
            bytes: [&first[..in_first], &second[..copied - in_first]],
            cut: copied == room && room != 0,
        });
    }
    Some(Record::Sample(origin, sample))
}
