//! Recognises CPython, and makes frames of what the kernel programs find in it.

mod code;
mod stacks;

use bytemuck::Zeroable;
use palpatine_common::python::Layout;

pub use self::code::CodeObject;
pub use self::stacks::{Step, has_python, interleave, replace_native};
use palpatine_objects::elf::Elf;
use palpatine_profile::Segment;

const SUPPORTED: std::ops::RangeInclusive<u32> = 10..=14;
/// From this version on, CPython can make a trampoline for each function and list those for perf.
const TRAMPOLINES: u32 = 12;
/// The last byte of the version of a final release.
const FINAL: u64 = 0xf0;

pub enum Interpreter {
    /// Its `interpreters` is an address in the file.
    Known(Layout),
    /// What it is, such as `CPython 3.15`.
    Unknown(String),
}

/// Whether a file's name says that it is the interpreter and nothing else.
pub fn is_named_python(path: &std::path::Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.strip_prefix(b"lib").unwrap_or(name).starts_with(b"python")
}

impl Interpreter {
    /// It needs only symbols that are exported, and so survive stripping.
    pub fn find(elf: &Elf) -> Option<Self> {
        let [any, runtime, version, since_3_10, free_threaded] = elf.addresses_of([
            "Py_GetVersion",
            "_PyRuntime",
            "Py_Version",
            "Py_NewRef",
            "_Py_MergeZeroLocalRefcount",
        ]);
        any?;
        let word = |address: u64| {
            let bytes = elf.read(Segment::offset_of(&elf.segments, address)?, 8)?;
            Some(u64::from_le_bytes(bytes.try_into().ok()?))
        };
        let Some((runtime, version)) =
            runtime.zip(version.and_then(word).or(since_3_10.map(|_| 0x030a_0000 | FINAL)))
        else {
            return Some(Self::Unknown("a CPython older than 3.10".into()));
        };
        let (major, minor) = (version >> 24, (version >> 16 & 0xff) as u32);
        let unknown = |kind: &str| Some(Self::Unknown(format!("{kind}CPython {major}.{minor}")));
        if major != 3 || !SUPPORTED.contains(&minor) {
            return unknown("");
        } else if version & 0xff != FINAL {
            return unknown("a pre-release of ");
        } else if free_threaded.is_some() {
            return unknown("a free-threaded ");
        }
        // From 3.13 on, `_PyRuntime` starts with offsets for debuggers. These three vary between builds.
        let given = |index: u64| word(runtime.wrapping_add(8 * index));
        let (head, next, threads) = match minor {
            10 => (32, 0, 8),
            11 => (40, 0, 16),
            12 => (40, 0, 72),
            _ => (given(5)?, given(8)? as u32, given(9)? as u32),
        };
        Some(Self::Known(Layout {
            interpreters: runtime.wrapping_add(head),
            interpreter_next: next,
            interpreter_threads: threads,
            ..layout(minor)
        }))
    }

    /// What a recording lacks of its frames, if anything.
    pub fn shortfall(&self, walks_python: bool) -> Option<String> {
        match self {
            Self::Unknown(what) => Some(format!("{what} shows its native frames only; Python's own are read from 3.{} to 3.{}", SUPPORTED.start(), SUPPORTED.end())),
            Self::Known(_) if walks_python => None,
            Self::Known(Layout { version: TRAMPOLINES.., .. }) => {
                Some("Python's functions come from its perf trampolines, without lines, and only in a command that palpatine starts or one run with `-X perf`; BPF with unwind tables gives all".into())
            }
            Self::Known(Layout { version, .. }) => Some(format!("CPython 3.{version} shows its native frames only; its own need BPF with unwind tables, or 3.{TRAMPOLINES}'s perf trampolines")),
        }
    }
}

/// From `offsetof` on each version's headers, for 64-bit CPUs.
fn layout(version: u32) -> Layout {
    let pick = |by_version: [u32; 5]| by_version[(version - SUPPORTED.start()) as usize];
    Layout {
        version,
        thread_id: pick([176, 152, 136, 152, 152]),
        current_frame: pick([24, 8, 0, 72, 72]),
        thread_cframe: pick([48, 56, 56, 0, 0]),
        cframe_previous: pick([8, 16, 0, 0, 0]),
        frame_size: pick([100, 72, 72, 72, 76]),
        frame_previous: pick([24, 48, 8, 8, 8]),
        frame_code: pick([32, 32, 0, 0, 0]),
        frame_instruction: pick([96, 56, 56, 56, 56]),
        frame_entry: pick([0, 68, 70, 70, 74]),
        code_name: pick([112, 128, 128, 128, 128]),
        code_file: pick([104, 112, 112, 112, 112]),
        code_first_line: pick([40, 72, 68, 68, 68]),
        code_lines: pick([120, 136, 136, 136, 136]),
        code_start: pick([0, 184, 192, 200, 208]),
        ascii_size: pick([48, 48, 40, 40, 40]),
        compact_size: pick([72, 72, 56, 56, 56]),
        ..Layout::zeroed()
    }
}
