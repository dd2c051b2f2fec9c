//! The running thread's open files, and their paths.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use palpatine_common::mix;
use palpatine_common::notes::{NoteHeader, NoteKind};
use palpatine_common::subjects::{
    FileHead, FileNote, LONGEST_NAME, LONGEST_PATH, file_kind, wait_kind,
};

use crate::maps::{config, local};
use crate::task::field;
use crate::verifier::{CONTINUE, STOP, load, opaque, repeat};
use crate::{helpers, notes};

/// The bits of an inode's mode that give its type, and some of their values.
const TYPE_BITS: u16 = 0o170_000;
const SOCKET: u16 = 0o140_000;
const REGULAR: u16 = 0o100_000;
const BLOCK_DEVICE: u16 = 0o060_000;
const CHARACTER_DEVICE: u16 = 0o020_000;
/// The most folders and mounts that a path is followed through.
const MOST_STEPS: u32 = 96;

/// A walk from a file up to the root. It belongs to whoever has claimed the walker of stacks.
#[repr(C)]
struct PathWalk {
    dentry: u64,
    /// The address of a `struct mount`.
    mount: u64,
    note: FileNote,
}

#[map]
static PATH_WALK: PerCpuArray<PathWalk> = PerCpuArray::with_max_entries(1, 0);

/// The address of a `struct file`, or 0 for none. Reading the fields of none gives zeros.
#[derive(Clone, Copy)]
pub struct File(u64);

impl File {
    pub const NONE: Self = Self(0);

    #[inline(never)]
    pub fn of_descriptor(descriptor: u64) -> Self {
        let files: u64 = field(helpers::current_task(), config!(files.task_files));
        let table: u64 = field(files, config!(files.files_table));
        let descriptor = descriptor as u32;
        if descriptor >= field::<u32>(table, config!(files.table_length)) {
            return Self::NONE;
        }
        let entries: u64 = field(table, config!(files.table_entries));
        Self(field(entries + 8 * u64::from(descriptor), 0))
    }

    #[inline(always)]
    fn file_type(self) -> u16 {
        let inode: u64 = field(self.0, config!(files.file_inode));
        field::<u16>(inode, config!(files.inode_mode)) & TYPE_BITS
    }

    #[inline(always)]
    pub fn is_regular(self) -> bool {
        self.file_type() == REGULAR
    }

    /// The one of [`wait_kind`] for a transfer that blocks.
    #[inline(never)]
    pub fn kind_of_wait(self) -> u32 {
        match self.file_type() {
            SOCKET => wait_kind::NETWORK,
            REGULAR | BLOCK_DEVICE => wait_kind::FILE,
            CHARACTER_DEVICE => wait_kind::OTHER,
            // An `eventfd` serves as a pipe does.
            _ => wait_kind::PIPE,
        }
    }

    /// The id of the file under its present name, for this one of the `calls`. The collector is told
    /// what it stands for.
    #[inline(never)]
    pub fn subject(self, call: u8, seed: u64) -> u32 {
        let Some(walk) = local(&PATH_WALK) else { return 0 };
        let public_mount: u64 = field(self.0, config!(files.file_mount));
        walk.mount = public_mount.wrapping_sub(config!(files.mount_public).into());
        walk.dentry = field(self.0, config!(files.file_dentry));
        let parent: u64 = field(walk.dentry, config!(files.dentry_parent));
        let is_mounted = parent != walk.dentry
            || walk.dentry == field::<u64>(walk.mount, config!(files.mount_root));
        let identity = if is_mounted {
            // Entries and inodes are used again at once, but the hash of the name tells them apart.
            mix(mix(walk.dentry, walk.mount), field(walk.dentry, config!(files.dentry_hash)))
        } else {
            // All sockets of a protocol have one name, and all pipes another.
            let name: u64 = field(walk.dentry, config!(files.dentry_name));
            let length = field::<u64>(walk.dentry, config!(files.dentry_hash)) >> 32;
            // A short name lies in its entry, among stale bytes. A memfd's may go on further.
            let start = field::<u64>(name, 0) & !(u64::MAX << (8 * length.min(7)));
            let end: u64 = if length >= 8 { field(name + length - 8, 0) } else { 0 };
            let middle: u64 = if length > 16 { field(name, 7) } else { 0 };
            mix(mix(mix(start, middle), end), length)
        };
        let hash = mix(mix(seed, call.into()), identity);
        let id = (hash as u32).max(1);
        let Some(sent) = notes::unsent(hash) else { return id };

        let kind = match self.file_type() {
            _ if self.0 == 0 => file_kind::UNKNOWN,
            _ if is_mounted => file_kind::CUT_SHORT,
            SOCKET => file_kind::SOCKET,
            _ => file_kind::UNMOUNTED,
        };
        let header = NoteHeader::new(NoteKind::File, id.into());
        walk.note.head = FileHead { header, kind, call: call.into(), length: 0 };
        repeat(MOST_STEPS, &mut &mut *walk, step);
        let length = load(&walk.note.head.length).min(size_of_val(&walk.note.names) as u64);
        let size = size_of::<FileHead>() + length as usize;
        // SAFETY: a `FileNote` has no padding, and `size` is within it.
        if notes::send(unsafe { core::slice::from_raw_parts((&raw const walk.note).cast(), size) })
        {
            *sent = hash;
        }
        id
    }
}

/// Goes up by one folder, or from a file system's root to where that is mounted.
extern "C" fn step(_: u64, walk: &mut &mut PathWalk) -> u64 {
    if walk.dentry == field::<u64>(walk.mount, config!(files.mount_root)) {
        let outer: u64 = field(walk.mount, config!(files.mount_parent));
        if outer == walk.mount {
            return finish(walk);
        }
        walk.dentry = field(walk.mount, config!(files.mount_point));
        walk.mount = outer;
        return CONTINUE;
    }
    let at = load(&walk.note.head.length);
    if at >= LONGEST_PATH as u64 {
        return STOP;
    }
    let name: u64 = field(walk.dentry, config!(files.dentry_name));
    let into = walk.note.names.as_mut_ptr().wrapping_add(opaque(at) as usize & (LONGEST_PATH - 1));
    // SAFETY: `names` has room for the longest name after the longest path.
    let length =
        unsafe { bpf_probe_read_kernel_str(into.cast(), LONGEST_NAME as u32, name as *const _) };
    walk.note.head.length = at + length.max(0) as u64;
    let parent: u64 = field(walk.dentry, config!(files.dentry_parent));
    if parent == walk.dentry {
        return finish(walk);
    }
    walk.dentry = parent;
    CONTINUE
}

/// Ends a walk that has reached the root.
#[inline(always)]
fn finish(walk: &mut PathWalk) -> u64 {
    if walk.note.head.kind == file_kind::CUT_SHORT {
        walk.note.head.kind = file_kind::NAMED;
    }
    STOP
}
