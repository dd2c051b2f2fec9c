//! Names the frames of stripped binaries when a source is read, from debug files found by build id.

use std::cell::OnceCell;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use palpatine_profile::units::hex;
use palpatine_profile::{Binary, Code, Function, Line, NONE, Symbols};
use rustc_hash::FxHashMap;

use super::native::Native;
use super::{OpenBinary, Symbolizer, debuginfod};
use crate::elf::Elf;
use crate::paths::open_regular;

fn open(path: &Path) -> Option<Elf> {
    Elf::parse(open_regular(path).ok()?)
        .filter(|elf| elf.section(".debug_info").or(elf.section(".symtab")).is_some())
}

/// The files with symbols in some folders and below them, by build id.
fn index(folders: &[PathBuf]) -> FxHashMap<Vec<u8>, PathBuf> {
    let (mut found, mut pending) = (FxHashMap::default(), folders.to_vec());
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push(entry.path());
            } else if let Some(elf) = open(&entry.path())
                && (elf.section(".debug_info").is_some() || !found.contains_key(&elf.build_id))
            {
                found.insert(elf.build_id, entry.path());
            }
        }
    }
    found
}

/// `folders` may have any layout. The system's debug folder and debuginfod come after them.
/// If there are any, frames that have only a name get their lines too.
pub fn name_late(code: &mut Code, folders: &[PathBuf]) {
    let mut nameless: FxHashMap<u32, Vec<usize>> = FxHashMap::default();
    for (index, (frame, lines)) in code.frames.iter().zip(&code.lines).enumerate() {
        let has_id = code
            .binaries
            .get(frame.binary as usize)
            .is_some_and(|binary| binary.build_id.len() > 1);
        let lacks_name = |line: &Line| code.functions[line.function as usize].symbol.is_empty();
        // A fleet keeps no offset for a frame that has a name.
        let lacks_line =
            |line: &Line| line.source == NONE && frame.offset != 0 && !folders.is_empty();
        if has_id && lines.iter().all(|line| lacks_name(line) || lacks_line(line)) {
            nameless.entry(frame.binary).or_default().push(index);
        }
    }
    let indexed = OnceCell::new();
    let find = |Binary { build_id, .. }: &Binary| {
        let matching = |path: &Path| open(path).filter(|elf| elf.build_id == *build_id);
        let place = format!(".build-id/{}/{}.debug", hex(&build_id[..1]), hex(&build_id[1..]));
        let by_id = folders
            .iter()
            .map(PathBuf::as_path)
            .chain([Path::new("/usr/lib/debug")])
            .find_map(|folder| matching(&folder.join(&place)));
        by_id
            .or_else(|| matching(indexed.get_or_init(|| index(folders)).get(build_id)?))
            .or_else(|| matching(&debuginfod::fetch(build_id)?))
    };
    let (mut symbolizer, mut new) = (Symbolizer::default(), Symbols::default());
    for (index, frames) in nameless {
        let binary = &code.binaries[index as usize];
        let Some(mut elf) = find(binary) else { continue };
        // A debug file has the addresses of its binary, but not the offsets.
        elf.code.clone_from(&binary.segments);
        let mut native = Native::new(
            OpenBinary { elf: Arc::new(elf), path: binary.path.clone().into(), root: None },
            None,
        );
        for frame in frames {
            if let Some(found) = native
                .find(code.frames[frame].offset)
                .filter(|found| !found.calls[0].symbol.is_empty())
            {
                symbolizer.define(frame as u32, index, found, &mut new);
            }
        }
    }
    let (functions, sources) = (code.functions.len() as u32, code.sources.len() as u32);
    for (frame, lines) in new.lines {
        let moved = |line: Line| Line {
            function: functions + line.function,
            source: if line.source == NONE { NONE } else { sources + line.source },
            ..line
        };
        let lines: Vec<Line> = lines.into_iter().map(moved).collect();
        let (old, owner) =
            (code.lines[frame as usize][0].function, lines[lines.len() - 1].function);
        let start = |function: &Function| function.offset;
        if start(&code.functions[old as usize])
            == start(&new.functions[(owner - functions) as usize])
        {
            code.bodies
                .remove(&old)
                .into_iter()
                .for_each(|body| _ = code.bodies.insert(owner, body));
        }
        code.lines[frame as usize] = lines;
    }
    code.functions.extend(new.functions);
    code.sources.extend(new.sources);
    code.complete();
}
