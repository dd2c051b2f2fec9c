//! Finds a binary's separate debug file, in the places where gdb looks.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use palpatine_profile::units::hex;

use super::debuginfod;
use super::request::OpenBinary;
use crate::elf::{Elf, until_nul};
use crate::paths::{self, Symlinks};
use crate::privileges::Access;

/// Where distributions install debug files, from a root folder.
const SYSTEM_FOLDER: &str = "usr/lib/debug";

/// The name by build id that tools give a file within their folders, without any ending:
/// `.build-id/ab/cdef`. It is `None` for an empty id.
pub fn build_id_path(build_id: &[u8]) -> Option<String> {
    let (first, rest) = build_id.split_first()?;
    Some(format!(".build-id/{first:02x}/{}", hex(rest)))
}

/// Whether a file has more names than a stripped binary.
pub fn has_symbols(elf: &Elf) -> bool {
    elf.has_section(".debug_info") || elf.has_section(".symtab")
}

/// A file that is proven, by build id or checksum, to describe `binary`. It is `None` too if the
/// binary has DWARF of its own.
///
/// The process's root folder is searched first, then palpatine's, and last debuginfod's servers.
pub fn find(binary: &OpenBinary) -> Option<Elf> {
    let elf = &*binary.elf;
    if elf.has_section(".debug_info") {
        return None;
    }
    let link = DebugLink::of(elf);
    let is_match = |debug: &Elf| describes(debug, elf, link.as_ref()) && has_symbols(debug);
    let candidates = candidates(binary, link.as_ref());
    let own_root = paths::locate(Path::new("/")).ok()?;
    for root in binary.root.as_deref().into_iter().chain([&own_root]) {
        for path in &candidates {
            if let Some(debug) = open_as(elf.owner, root, path).and_then(Elf::parse)
                && is_match(&debug)
            {
                return Some(debug);
            }
        }
    }
    Elf::open(&debuginfod::fetch(&elf.build_id)?).filter(is_match)
}

/// The section `.gnu_debuglink`, which `objcopy --add-gnu-debuglink` writes.
struct DebugLink {
    /// The debug file's name, without any folders.
    name: PathBuf,
    /// The CRC-32 of the debug file.
    checksum: u32,
}

impl DebugLink {
    /// The file's link, if it has one. Only the last part of the name is used, so that a link can't
    /// lead out of the folders that are searched.
    fn of(elf: &Elf) -> Option<Self> {
        let bytes = elf.contents(".gnu_debuglink")?;
        let (name, checksum) = bytes.split_last_chunk()?;
        let name = Path::new(OsStr::from_bytes(until_nul(name))).file_name()?;
        Some(Self { name: name.into(), checksum: u32::from_le_bytes(*checksum) })
    }
}

/// Whether `debug` is of the same build as `binary`. A build id spares reading all of the file.
fn describes(debug: &Elf, binary: &Elf, link: Option<&DebugLink>) -> bool {
    if !binary.build_id.is_empty() {
        return debug.build_id == binary.build_id;
    }
    link.is_some_and(|link| debug.checksum() == Some(link.checksum))
}

/// The paths at which the debug file may be, from a root folder.
fn candidates(binary: &OpenBinary, link: Option<&DebugLink>) -> Vec<PathBuf> {
    let system = Path::new(SYSTEM_FOLDER);
    let mut paths = Vec::new();
    if let Some(by_id) = build_id_path(&binary.elf.build_id) {
        paths.push(system.join(by_id + ".debug"));
    }
    if let Some(link) = link
        && let Some(folder) = binary.path.parent()
        && let Ok(folder) = folder.strip_prefix("/")
    {
        paths.push(folder.join(&link.name));
        paths.push(folder.join(".debug").join(&link.name));
        paths.push(system.join(folder).join(&link.name));
    }
    paths
}

/// Opens `path` in `root` if the binary's `owner` could read it. Whoever controls the binary's
/// folder could otherwise point palpatine at a file that they have no right to.
fn open_as(owner: u32, root: &File, path: &Path) -> Option<File> {
    // Packages link the names by build id to their files. Elsewhere a link could be anyone's.
    let symlinks =
        if path.starts_with(SYSTEM_FOLDER) { Symlinks::Follow } else { Symlinks::Refuse };
    let locate = |path: &Path, access: Access| {
        let located = paths::locate_in_root(root, path, symlinks).ok()?;
        access.is_open_to(owner, &located.metadata().ok()?).then_some(located)
    };
    // The other folders on the way are the binary's own, or the system's.
    if let Some(folder) = path.parent()
        && folder.ends_with(".debug")
    {
        locate(folder, Access::Search)?;
    }
    paths::open_located(&locate(path, Access::Read)?).ok()
}
