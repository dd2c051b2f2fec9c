//! Finds the offsets of kernel structure members in the kernel's BTF. aya keeps members private.

use anyhow::{Context, Result, ensure};
use bytes::Buf;
use palpatine_common::config::{Config, FileOffsets, Offsets};

/// Where the kernel describes its own types.
pub const PATH: &str = "/sys/kernel/btf/vmlinux";

const MAGIC: u32 = 0xeb9f;

/// The kinds of types, as `linux/btf.h` numbers them.
mod kind {
    pub const INT: u32 = 1;
    pub const PTR: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const FWD: u32 = 7;
    pub const FUNC: u32 = 12;
    pub const FUNC_PROTO: u32 = 13;
    pub const VAR: u32 = 14;
    pub const DATASEC: u32 = 15;
    pub const FLOAT: u32 = 16;
    pub const DECL_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

/// A `btf_type`.
#[derive(Clone, Copy)]
struct Type<'a> {
    /// An offset in the strings.
    name: u32,
    /// The kind, the number of members, and whether those may be bit fields.
    info: u32,
    /// A structure's bytes.
    size: u32,
    /// What follows the common header, such as a structure's members.
    extra: &'a [u8],
}

impl Type<'_> {
    fn kind(self) -> u32 {
        (self.info >> 24) & 0x1f
    }
}

struct Btf<'a> {
    /// Type `n` is at index `n - 1`.
    types: Vec<Type<'a>>,
    names: &'a [u8],
}

impl<'a> Btf<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut header = bytes;
        ensure!(header.try_get_u32_ne()? & 0xffff == MAGIC, "it has the wrong magic number");
        let body = bytes.get(header.try_get_u32_ne()? as usize..).unwrap_or_default();
        let mut section = || {
            let start = header.try_get_u32_ne()? as usize;
            let length = header.try_get_u32_ne()? as usize;
            body.get(start..start + length).context("it is cut short")
        };
        let mut rest = section()?;
        let names = section()?;
        let mut types = Vec::new();
        while !rest.is_empty() {
            let name = rest.try_get_u32_ne()?;
            let info = rest.try_get_u32_ne()?;
            let size = rest.try_get_u32_ne()?;
            let mut entry = Type { name, info, size, extra: &[] };
            let members = (info & 0xffff) as usize;
            let extra = match entry.kind() {
                kind::INT | kind::VAR | kind::DECL_TAG => 4,
                kind::ARRAY => 12,
                kind::STRUCT | kind::UNION | kind::DATASEC | kind::ENUM64 => 12 * members,
                kind::ENUM | kind::FUNC_PROTO => 8 * members,
                // Between `FWD` and `FUNC` are typedefs and qualifiers.
                kind::PTR | kind::FWD..=kind::FUNC | kind::FLOAT | kind::TYPE_TAG => 0,
                // Its length is unknown, but the structures that we need come early.
                _ => break,
            };
            entry.extra = rest.split_off(..extra).context("it is cut short")?;
            types.push(entry);
        }
        Ok(Self { types, names })
    }

    fn is_named(&self, at: u32, name: &str) -> bool {
        let stored =
            self.names.get(at as usize..).and_then(|rest| rest.strip_prefix(name.as_bytes()));
        stored.is_some_and(|rest| rest.first() == Some(&0))
    }

    /// A member's byte offset and type. It may be inside an anonymous structure or union.
    fn member(&self, of: Type, name: &str) -> Option<(u32, Type<'a>)> {
        let has_bitfields = of.info >> 31 != 0;
        let members = matches!(of.kind(), kind::STRUCT | kind::UNION).then_some(of.extra)?;
        members.chunks_exact(12).find_map(|mut member| {
            let member_name = member.get_u32_ne();
            let id = member.get_u32_ne();
            let bits = member.get_u32_ne();
            let member_type = *self.types.get((id as usize).checked_sub(1)?)?;
            let offset = (if has_bitfields { bits & 0xff_ffff } else { bits }) / 8;
            if member_name == 0 {
                return self
                    .member(member_type, name)
                    .map(|(inner, found)| (offset + inner, found));
            }
            self.is_named(member_name, name).then_some((offset, member_type))
        })
    }

    fn structures(&self, name: &str) -> impl Iterator<Item = Type<'a>> {
        let is_wanted = move |t: &&Type| t.kind() == kind::STRUCT && self.is_named(t.name, name);
        self.types.iter().filter(is_wanted).copied()
    }

    /// The offset of `structure.member.member...`.
    fn offset(&self, path: &str) -> Result<u32> {
        let mut names = path.split('.');
        let structure = names.next().unwrap_or_default();
        let found = self.structures(structure).find_map(|start| {
            names.clone().try_fold((0, start), |(offset, of), name| {
                self.member(of, name).map(|(inner, found)| (offset + inner, found))
            })
        });
        Ok(found.with_context(|| format!("it has no `{path}`"))?.0)
    }
}

/// Fills in the offsets that the kernel programs need, from the contents of [`PATH`].
pub fn add_offsets(config: &mut Config, bytes: &[u8]) -> Result<()> {
    let btf = Btf::parse(bytes)?;
    config.offsets = offsets(&btf)?;
    if config.reads_paths != 0 {
        config.files = file_offsets(&btf)?;
    }
    ensure!(
        config.records_memory == 0 || config.offsets.mm_resident != [0; 3],
        "it keeps the count of resident pages in a way that palpatine doesn't know"
    );
    Ok(())
}

/// Where an `mm_struct` has the counts of the pages of files, of anonymous and of shared memory.
fn resident_offsets(btf: &Btf) -> Option<[u32; 3]> {
    /// The kernel's `MM_FILEPAGES`, `MM_ANONPAGES` and `MM_SHMEMPAGES`.
    const MEMBERS: [u32; 3] = [0, 1, 3];
    // Before Linux 6.2 they are plain numbers.
    if let Ok(first) = btf.offset("mm_struct.rss_stat.count") {
        return Some(MEMBERS.map(|member| first + 8 * member));
    }
    let (array, of_counters) =
        btf.structures("mm_struct").find_map(|mm| btf.member(mm, "rss_stat"))?;
    let element = of_counters.extra.first_chunk().filter(|_| of_counters.kind() == kind::ARRAY)?;
    let counter = *btf.types.get((u32::from_ne_bytes(*element) as usize).checked_sub(1)?)?;
    let (count, _) = btf.member(counter, "count")?;
    Some(MEMBERS.map(|member| array + counter.size * member + count))
}

fn file_offsets(btf: &Btf) -> Result<FileOffsets> {
    // Newer kernels declare these two as constant, which a path of members can't go through.
    let path = btf.offset("file.f_path")?;
    let name = btf.offset("dentry.d_name")?;
    Ok(FileOffsets {
        task_files: btf.offset("task_struct.files")?,
        files_table: btf.offset("files_struct.fdt")?,
        table_length: btf.offset("fdtable.max_fds")?,
        table_entries: btf.offset("fdtable.fd")?,
        file_inode: btf.offset("file.f_inode")?,
        file_dentry: path + btf.offset("path.dentry")?,
        file_mount: path + btf.offset("path.mnt")?,
        inode_mode: btf.offset("inode.i_mode")?,
        dentry_parent: btf.offset("dentry.d_parent")?,
        dentry_hash: name + btf.offset("qstr.hash_len")?,
        dentry_name: name + btf.offset("qstr.name")?,
        mount_public: btf.offset("mount.mnt")?,
        mount_root: btf.offset("mount.mnt.mnt_root")?,
        mount_parent: btf.offset("mount.mnt_parent")?,
        mount_point: btf.offset("mount.mnt_mountpoint")?,
        reserved: 0,
    })
}

fn offsets(btf: &Btf) -> Result<Offsets> {
    // These are missing from a kernel without cgroups, where there is no `-G` to use them.
    let cgroups = |path| btf.offset(path).unwrap_or(0);
    Ok(Offsets {
        task_runtime: btf.offset("task_struct.se.sum_exec_runtime")?,
        task_updated: btf.offset("task_struct.se.exec_start")?,
        task_minor_faults: btf.offset("task_struct.min_flt")?,
        task_major_faults: btf.offset("task_struct.maj_flt")?,
        task_voluntary_switches: btf.offset("task_struct.nvcsw")?,
        task_involuntary_switches: btf.offset("task_struct.nivcsw")?,
        task_mm: btf.offset("task_struct.mm")?,
        task_pid: btf.offset("task_struct.thread_pid")?,
        task_leader: btf.offset("task_struct.group_leader")?,
        task_state: btf.offset("task_struct.__state").or(btf.offset("task_struct.state"))?,
        // A kernel for one CPU has none.
        task_on_cpu: btf.offset("task_struct.on_cpu").unwrap_or(0),
        task_thread_pointer: btf.offset(if cfg!(target_arch = "aarch64") {
            "task_struct.thread.uw.tp_value"
        } else {
            "task_struct.thread.fsbase"
        })?,
        task_cgroups: cgroups("task_struct.cgroups"),
        pid_level: btf.offset("pid.level")?,
        pid_numbers: btf.offset("pid.numbers")?,
        namespace_inode: btf.offset("pid_namespace.ns.inum")?,
        cgroups_default: cgroups("css_set.dfl_cgrp"),
        cgroup_parent: cgroups("cgroup.self.parent"),
        cgroup_node: cgroups("cgroup.kn"),
        node_id: cgroups("kernfs_node.id"),
        task_read: btf.offset("task_struct.ioac.rchar").unwrap_or(0),
        task_written: btf.offset("task_struct.ioac.wchar").unwrap_or(0),
        mm_resident: resident_offsets(btf).unwrap_or_default(),
        reserved: 0,
    })
}
