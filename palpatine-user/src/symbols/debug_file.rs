//! Finds a binary's separate debug file, in the places where gdb looks.

use std::ffi::OsStr;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{OpenBinary, debuginfod};
use crate::elf::Elf;
use crate::paths::open_regular;
use crate::units::hex;

const DEBUG_FOLDER: &str = "usr/lib/debug";

/// A file that is proven, by build id or checksum, to describe `binary`.
pub fn find(binary: &OpenBinary) -> Option<Elf> {
    let elf = &*binary.elf;
    if elf.section(".debug_info").is_some() {
        return None;
    }
    let link = debug_link(elf);
    let matching = |path: PathBuf| {
        let debug = Elf::parse(open_regular(&path).ok()?)?;
        let same = match &link {
            _ if !elf.build_id.is_empty() => debug.build_id == elf.build_id,
            Some((_, checksum)) => debug.checksum() == Some(*checksum),
            None => false,
        };
        let useful = debug.section(".debug_info").or(debug.section(".symtab")).is_some();
        (same && useful).then_some(debug)
    };

    let mut places = Vec::new();
    if let [first, rest @ ..] = &elf.build_id[..] {
        places.push(
            Path::new(DEBUG_FOLDER).join(format!(".build-id/{first:02x}/{}.debug", hex(rest))),
        );
    }
    if let Some((name, _)) = &link
        && let Some(folder) = binary.path.parent().and_then(|folder| folder.strip_prefix("/").ok())
    {
        let folders =
            [folder.to_owned(), folder.join(".debug"), Path::new(DEBUG_FOLDER).join(folder)];
        places.extend(folders.map(|folder| folder.join(name)));
    }
    let own_root = binary.root.as_ref().map(|root| format!("/proc/self/fd/{}", root.as_raw_fd()));
    let roots = own_root.into_iter().chain(["/".to_owned()]).map(PathBuf::from);
    (roots.flat_map(|root| places.iter().map(move |place| root.join(place))))
        .find_map(matching)
        .or_else(|| matching(debuginfod::fetch(&elf.build_id)?))
}

/// The file name and the checksum in `.gnu_debuglink`.
fn debug_link(elf: &Elf) -> Option<(PathBuf, u32)> {
    let bytes = elf.contents(".gnu_debuglink")?;
    let (name, checksum) = bytes.split_last_chunk()?;
    let name = Path::new(OsStr::from_bytes(name.split(|byte| *byte == 0).next()?)).file_name()?;
    Some((name.into(), u32::from_le_bytes(*checksum)))
}
