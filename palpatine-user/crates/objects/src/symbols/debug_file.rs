//! Finds a binary's separate debug file, in the places where GDB and elfutils look.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use palpatine_profile::units::hex;

use super::debuginfod;
use super::loss::Absent;
use super::search::{PACKAGE_FOLDER, SYSTEM_FOLDERS, Search, in_system_folders, with_ending};
use crate::elf::{Elf, until_nul};

/// The name by build id that tools give a file within their folders, without any ending:
/// `.build-id/ab/cdef`. It is `None` for an empty id.
pub fn build_id_path(build_id: &[u8]) -> Option<String> {
    let (first, rest) = build_id.split_first()?;
    Some(format!(".build-id/{first:02x}/{}", hex(rest)))
}

/// The paths that packages give the file with this build id and this ending.
pub fn by_build_id(build_id: &[u8], ending: &str) -> Vec<PathBuf> {
    let Some(name) = build_id_path(build_id) else { return Vec::new() };
    SYSTEM_FOLDERS.map(|folder| Path::new(folder).join(name.clone() + ending)).into()
}

/// Whether a file has more names than a stripped binary.
pub fn has_symbols(elf: &Elf) -> bool {
    elf.has_section(".debug_info") || elf.has_section(".symtab")
}

/// A file that is proven, by build id or checksum, to describe `binary`, and has more than it. It
/// fails if there is none, though the binary links to one.
pub fn find(binary: &Elf, search: &Search) -> Result<Option<Elf>, Absent> {
    if binary.has_section(".debug_info") {
        return Ok(None);
    }
    let link = DebugLink::of(binary);
    let paths = candidates(binary, &search.binary, link.as_ref());
    let download = std::iter::once_with(|| Elf::open(&debuginfod::fetch(&binary.build_id)?));
    let mut with_symbols_only = None;
    let mut is_stale = false;
    for file in search.files(&paths).chain(download.flatten()).filter(has_symbols) {
        let has_dwarf = file.has_section(".debug_info");
        if !describes(&file, binary, link.as_ref()) {
            is_stale |= has_dwarf;
        } else if has_dwarf {
            return Ok(Some(file));
        } else if !binary.has_section(".symtab") {
            with_symbols_only.get_or_insert(file);
        }
    }
    match link {
        Some(link) if with_symbols_only.is_none() => Err(Absent { path: link.name, is_stale }),
        _ => Ok(with_symbols_only),
    }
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

/// The paths at which the debug file of the binary at `path` may be.
fn candidates(binary: &Elf, path: &Path, link: Option<&DebugLink>) -> Vec<PathBuf> {
    let mut paths = by_build_id(&binary.build_id, ".debug");
    let (Some(folder), Some(own_name)) = (path.parent(), path.file_name()) else { return paths };
    // Without a link, only a build id can prove that a file with the usual name is right.
    let usual = (!binary.build_id.is_empty()).then(|| with_ending(Path::new(own_name), ".debug"));
    let linked = link.map(|link| link.name.clone());
    for name in linked.iter().chain(usual.iter().filter(|name| Some(*name) != linked.as_ref())) {
        paths.push(folder.join(name));
        paths.push(folder.join(".debug").join(name));
        paths.extend(in_system_folders(&folder.join(name)));
        paths.push(Path::new(PACKAGE_FOLDER).join(name));
    }
    paths
}
