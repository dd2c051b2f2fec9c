//! Finds the file in which `dwz` has put the entries and strings that several binaries share.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::elf::{Elf, until_nul};
use crate::symbols::debug_file::by_build_id;
use crate::symbols::debuginfod;
use crate::symbols::loss::Absent;
use crate::symbols::search::Search;

/// The section `.gnu_debugaltlink`, or DWARF 5's `.debug_sup`. The shared file has the latter too,
/// with an empty path.
struct Link {
    path: PathBuf,
    /// The shared file's build id, or its checksum.
    id: Vec<u8>,
}

impl Link {
    fn of(elf: &Elf) -> Option<Self> {
        if let Some(bytes) = elf.contents(".gnu_debugaltlink") {
            let (path, id) = split_path(&bytes)?;
            return Some(Self { path, id: id.to_vec() });
        }
        // It starts with a version and a flag, and has the checksum's length before the checksum.
        let bytes = elf.contents(".debug_sup")?;
        let (path, mut id) = split_path(bytes.get(3..)?)?;
        prost::encoding::decode_varint(&mut id).ok()?;
        Some(Self { path, id: id.to_vec() })
    }

    fn is_to(&self, file: &Elf) -> bool {
        let has_checksum = |own: Self| own.path.as_os_str().is_empty() && own.id == self.id;
        (!self.id.is_empty() && file.build_id == self.id)
            || Self::of(file).is_some_and(has_checksum)
    }
}

/// A path that ends in a zero byte, and what follows it.
fn split_path(bytes: &[u8]) -> Option<(PathBuf, &[u8])> {
    let path = until_nul(bytes);
    Some((OsStr::from_bytes(path).into(), bytes.get(path.len() + 1..)?))
}

/// The shared file of `elf`, which is a binary or its debug file, if it has one.
pub fn find(elf: &Elf, search: &Search) -> Result<Option<Elf>, Absent> {
    let Some(link) = Link::of(elf) else { return Ok(None) };
    // A relative path counts from where the file really is, and not from a link to it.
    let real_path = fs::read_link(elf.handle()).unwrap_or_default();
    let mut paths = Vec::new();
    for folder in real_path.parent().into_iter().chain([search.folder()]) {
        paths.push(folder.join(&link.path));
        for nearby in ["", ".dwz", ".debug"] {
            paths.extend(
                link.path.file_name().map(|name| folder.join(Path::new(nearby).join(name))),
            );
        }
    }
    paths.extend(by_build_id(&link.id, ".debug"));

    let download = std::iter::once_with(|| Elf::open(&debuginfod::fetch(&link.id)?));
    let mut is_stale = false;
    for file in search.files(&paths).chain(download.flatten()) {
        if link.is_to(&file) {
            return Ok(Some(file));
        }
        is_stale = true;
    }
    Err(Absent { path: link.path, is_stale })
}
