//! A task's mappings.
//!
//! The `procfs` crate isn't used here. It fails on a path that isn't UTF-8, and parses every line,
//! where most are of data and can be dropped at their second field.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// A mapping, from `/proc` or from a perf record.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(test, derive(serde::Serialize, serde::Deserialize))]
pub struct Region {
    /// Where it is in the process's address space.
    pub addresses: Range<u64>,
    /// The position in the file of its first byte.
    pub offset: u64,
    /// The major and minor number of the file's device.
    pub device: (u32, u32),
    /// The file's number on its device, or 0 for anonymous memory.
    pub inode: u64,
    /// The file's path, which ends in ` (deleted)` once it is unlinked, or a name such as `[vdso]`.
    pub path: PathBuf,
}

impl Region {
    /// The [`path`](Self::path) without the ` (deleted)` of an unlinked file.
    pub fn original_path(&self) -> &Path {
        let bytes = self.path.as_os_str().as_bytes();
        Path::new(OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)))
    }

    /// Whether no file is behind it. Shared and huge-page memory has an inode all the same.
    pub fn is_anonymous(&self) -> bool {
        let path = self.original_path();
        self.inode == 0 || path == Path::new("/dev/zero") || path == Path::new("/anon_hugepage")
    }
}

/// The executable mappings of the task with this folder.
pub fn regions(folder: &Path) -> io::Result<Vec<Region>> {
    let maps = fs::read(folder.join("maps"))?;
    Ok(maps.split(|byte| *byte == b'\n').filter_map(region).collect())
}

/// The mappings of the task with this folder that can hold its data.
pub fn data_regions(folder: &Path) -> io::Result<Vec<Region>> {
    let maps = fs::read(folder.join("maps"))?;
    Ok(maps.split(|byte| *byte == b'\n').filter_map(|line| region_with('r', line)).collect())
}

/// Parses a line, if its mapping is executable.
pub fn region(line: &[u8]) -> Option<Region> {
    region_with('x', line)
}

/// Parses `START-END ACCESS OFFSET MAJOR:MINOR INODE PATH`, if `ACCESS` has this letter.
fn region_with(right: char, line: &[u8]) -> Option<Region> {
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    // The path comes last, after padding, and may have spaces of its own.
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    let mut next_field = || str::from_utf8(fields.next()?).ok();
    let (start, end) = next_field()?.split_once('-')?;
    let access = next_field()?;
    if !access.contains(right) {
        return None;
    }
    let offset = hex(next_field()?)?;
    let (major, minor) = next_field()?.split_once(':')?;
    let inode = next_field()?.parse().ok()?;
    let path = fields.next().unwrap_or_default().trim_ascii_start();
    Some(Region {
        addresses: hex(start)?..hex(end)?,
        offset,
        device: (hex(major)? as u32, hex(minor)? as u32),
        inode,
        path: OsStr::from_bytes(path).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces() {
        let line = b"7f00-7f80 r-xp 00026000 fe:01 77     /opt/my app/lib.so (deleted)";
        let path = "/opt/my app/lib.so (deleted)".into();
        assert_eq!(
            region(line),
            Some(Region {
                addresses: 0x7f00..0x7f80,
                offset: 0x26000,
                device: (254, 1),
                inode: 77,
                path
            })
        );
        assert_eq!(region(b"7f00-7f80 rw-p 00000000 00:00 0 "), None);
    }
}
