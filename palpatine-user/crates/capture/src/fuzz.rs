//! Entry points for `cargo xtask fuzz`.

use bytemuck::Zeroable;
use palpatine_common::config::Config;
use palpatine_objects::elf::Elf;
use palpatine_profile::EventId;

use crate::events::records::{self, Layout};
use crate::host::{cpus, labels, procfs};
pub use crate::process::files::in_memory;
use crate::runtimes::{self, RUNTIMES};
use crate::{bpf, sources};

/// Reads the bytes as each of the things that the kernel passes on.
pub fn kernel_data(bytes: &[u8]) {
    let [kind, flags, split, body @ ..] = bytes else { return };
    let layout = Layout {
        has_kernel_stack: flags & 2 != 0,
        has_number: flags & 4 != 0,
        ..Layout::plain(EventId::FIRST, u64::from(flags & 1))
    };
    let parts = body.split_at(body.len().min(8 * usize::from(*split)));
    records::parse(u32::from(kind & 15), u16::from(*flags) << 8, parts.into(), |_| Some(layout));
    for code in RUNTIMES.iter().filter_map(|runtime| runtime.parse_note(bytes)) {
        code.calls_at(u64::from(*split) << 4);
    }
    runtimes::interleave(body.as_chunks().0.iter().copied().map(u64::from_le_bytes));
    procfs::region(bytes);
    labels::of_cgroups(&String::from_utf8_lossy(bytes));
    cpus::parse(&String::from_utf8_lossy(&bytes[..bytes.len().min(64)]));
    bpf::btf::add_offsets(&mut Config { reads_paths: 1, ..Config::zeroed() }, bytes).ok();
}

/// Reads the bytes as the memory of a process with each runtime.
pub fn runtime_memory(bytes: &[u8]) {
    runtimes::decode_anything(bytes);
}

/// Looks in a file for runtimes and for probes.
pub fn binary(elf: &Elf) {
    runtimes::recognise("php".as_ref(), elf);
    sources::usdt_edges(elf).ok();
}
