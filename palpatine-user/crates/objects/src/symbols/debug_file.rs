//! Finds a binary's separate debug file, in the places where gdb looks.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use palpatine_profile::units::hex;

use super::{OpenBinary, debuginfod};
use crate::elf::Elf;
use crate::paths;
use crate::privileges::{PASS, READ, is_open_to};

const DEBUG_FOLDER: &str = "usr/lib/debug";

/// A file that is proven, by build id or checksum, to describe `binary`.
pub fn find(binary: &OpenBinary) -> Option<Elf> {
    let elf = &*binary.elf;
    if elf.section(".debug_info").is_some() {
        return None;
    }
    let link = debug_link(elf);
    let matching = |file: File| {
        let debug = Elf::parse(file)?;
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
    // Whoever controls the binary's folder could point us at a file that they can't read.
    let host = paths::place("/".as_ref(), 0).ok()?;
    let open = |(root, place): (&File, &PathBuf)| {
        let reach = |path: &Path, bit| {
            let found = paths::place_inside(root, path, place.starts_with(DEBUG_FOLDER)).ok()?;
            is_open_to(elf.owner, &found.metadata().ok()?, bit).then_some(found)
        };
        // The other folders on the way are the binary's own, or the system's.
        if let Some(folder) = place.parent().filter(|folder| folder.ends_with(".debug")) {
            reach(folder, PASS)?;
        }
        paths::open_place(&reach(place, READ)?).ok()
    };
    let roots = binary.root.as_deref().into_iter().chain([&host]);
    let found = roots
        .flat_map(|root| places.iter().map(move |place| (root, place)))
        .filter_map(open)
        .find_map(matching);
    found.or_else(|| matching(paths::open_regular(&debuginfod::fetch(&elf.build_id)?).ok()?))
}

/// The file name and the checksum in `.gnu_debuglink`.
fn debug_link(elf: &Elf) -> Option<(PathBuf, u32)> {
    let bytes = elf.contents(".gnu_debuglink")?;
    let (name, checksum) = bytes.split_last_chunk()?;
    let name = Path::new(OsStr::from_bytes(name.split(|byte| *byte == 0).next()?)).file_name()?;
    Some((name.into(), u32::from_le_bytes(*checksum)))
}
