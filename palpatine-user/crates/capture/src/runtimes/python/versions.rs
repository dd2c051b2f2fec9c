//! Tells which CPython a file holds, and where that version keeps its threads and frames.

use std::ops::RangeInclusive;

use palpatine_common::runtimes::python::Layout;
use palpatine_common::runtimes::{RuntimeKind, RuntimeLayout};
use palpatine_objects::elf::Elf;

use crate::runtimes::named::SelfDescribing;
use crate::runtimes::{Build, Candidate, Instance, Memory, Obstacle};

/// The minor versions whose frames the kernel programs walk.
const SUPPORTED: RangeInclusive<u32> = 10..=14;
/// From this minor version on, CPython can make a trampoline for each function and list those for perf.
const FIRST_WITH_TRAMPOLINES: u32 = 12;
/// The last byte of `PY_VERSION_HEX` in a final release.
const FINAL: u64 = 0xf0;

/// The CPython in one file. Its [`Layout::interpreters`] is one of the file's own addresses.
pub struct Interpreter(Layout);

impl Interpreter {
    /// `None` if the file holds no CPython. An error is the warning for one that can't be read.
    pub fn find(Candidate { elf, exports, .. }: &Candidate) -> Option<Result<Self, String>> {
        let unsupported = |what: &str| {
            Err(format!(
                "{what} shows its native frames only; Python's own are read from 3.{} to 3.{}",
                SUPPORTED.start(),
                SUPPORTED.end()
            ))
        };
        // Every version has this function.
        exports.address_of("Py_GetVersion")?;
        // `Py_Version` came with 3.11, and `Py_NewRef` with 3.10.
        let version = exports.address_of("Py_Version").and_then(|address| read_word(elf, address));
        let version = version.or(exports.address_of("Py_NewRef").map(|_| 0x030a_0000 | FINAL));
        let Some((runtime, version)) = exports.address_of("_PyRuntime").zip(version) else {
            return Some(unsupported("a CPython older than 3.10"));
        };

        let major = version >> 24;
        let minor = (version >> 16 & 0xff) as u32;
        let title = format!("CPython {major}.{minor}");
        Some(if major != 3 || !SUPPORTED.contains(&minor) {
            unsupported(&title)
        } else if version & 0xff != FINAL {
            unsupported(&format!("a pre-release of {title}"))
        } else if exports.address_of("_Py_MergeZeroLocalRefcount").is_some() {
            unsupported(&format!("a free-threaded {title}"))
        } else {
            Ok(Self(layout(elf, runtime, minor)?))
        })
    }
}

impl Build for Interpreter {
    fn attach(&self, load_bias: u64, _: &dyn Memory) -> Result<Box<dyn Instance>, Obstacle> {
        let Self(layout) = *self;
        let interpreters = layout.interpreters.wrapping_add(load_bias);
        Ok(Box::new(SelfDescribing {
            title: format!("CPython 3.{}", layout.version),
            layout: RuntimeLayout::new(RuntimeKind::Python, &Layout { interpreters, ..layout }),
        }))
    }

    fn shortfall(&self) -> String {
        match self.0.version {
            FIRST_WITH_TRAMPOLINES.. => {
                "Python's functions come from its perf trampolines, without lines, and only in a \
                 command that palpatine starts or one run with `-X perf`; BPF with unwind tables \
                 gives all"
                    .into()
            }
            version => format!(
                "CPython 3.{version} shows its native frames only; its own need BPF with unwind \
                 tables, or 3.{FIRST_WITH_TRAMPOLINES}'s perf trampolines"
            ),
        }
    }
}

/// Where a code object of this minor version has its first instruction. In 3.10 it has none.
pub fn code_start(minor: u32) -> Option<u32> {
    [0, 184, 192, 200, 208].get(minor.checked_sub(*SUPPORTED.start())? as usize).copied()
}

/// The 8 bytes at one of the file's own addresses.
fn read_word(elf: &Elf, address: u64) -> Option<u64> {
    elf.bytes_at(address).map(u64::from_le_bytes)
}

/// The layout of a supported version whose `_PyRuntime` is at `runtime`.
fn layout(elf: &Elf, runtime: u64, minor: u32) -> Option<Layout> {
    // From 3.13 on, `_PyRuntime` starts with offsets for debuggers. These four vary between builds.
    let debug_offset = |index: u64| read_word(elf, runtime.wrapping_add(8 * index));
    let (interpreters, interpreter_next, interpreter_threads) = match minor {
        10 => (32, 0, 8),
        11 => (40, 0, 16),
        12 => (40, 0, 72),
        _ => (debug_offset(5)?, debug_offset(8)? as u32, debug_offset(9)? as u32),
    };
    let finalizing = if minor <= 12 { interpreters - 16 } else { debug_offset(4)? };
    // The rest comes from `offsetof` on each version's headers, for 64-bit CPUs.
    let pick = |by_version: [u32; 5]| by_version[(minor - SUPPORTED.start()) as usize];
    Some(Layout {
        interpreters: runtime.wrapping_add(interpreters),
        version: minor,
        interpreter_next,
        interpreter_threads,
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
        code_start: code_start(minor)?,
        ascii_size: pick([48, 48, 40, 40, 40]),
        compact_size: pick([72, 72, 56, 56, 56]),
        finalizing_before: interpreters.wrapping_sub(finalizing) as u32,
    })
}
