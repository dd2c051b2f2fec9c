//! Names the frames of stripped binaries when a source is read, from debug files found by build id.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use palpatine_profile::{
    Binary, BinaryId, Code, FrameId, FunctionId, IdVec, Line, Profile, SourceId, Symbols,
};
use rustc_hash::FxHashMap;

use super::budget::DwarfBudget;
use super::contents::find_same_build;
use super::debug_file::{build_id_path, has_symbols};
use super::debuginfod;
use super::native::Native;
use super::request::OpenBinary;
use super::search::{SYSTEM_FOLDERS, files_below};
use super::tables::SymbolTables;
use crate::elf::Elf;
use crate::paths;

/// Names the frames that were recorded without a name.
///
/// Debug files are looked for in `folders`, which may have any layout, in the system's debug folders
/// and with debuginfod. If there are any `folders`, frames that have only a name get their lines
/// too, and the binaries that lacked a file are named anew.
pub fn name_late(profile: &mut Profile, folders: &[PathBuf]) {
    let code = &mut profile.code;
    let warnings = &mut profile.accounts.warnings;
    let debug_files = DebugFiles { folders, index: OnceCell::new() };
    let mut tables = SymbolTables::default();
    let mut new = Symbols::default();
    let wants_lines = !folders.is_empty();
    let lacked_file = code
        .binaries
        .map(|binary| wants_lines && warnings.iter().any(|warning| is_about(warning, binary)));
    for (id, frames) in frames_to_name(code, wants_lines, &lacked_file) {
        let binary = &code.binaries[id];
        let itself = || find_same_build(binary).filter(|_| lacked_file[id]);
        let Some(mut elf) = debug_files.find(&binary.build_id).or_else(itself) else { continue };
        // A debug file has the addresses of its binary, but not the file offsets.
        elf.code.clone_from(&binary.segments);
        let file =
            OpenBinary { elf: Arc::new(elf), path: paths::restore(&binary.path), root: None };
        let mut resolver = Native::new(file, DwarfBudget::default(), folders);
        for frame in frames {
            if let Some(symbol) = resolver.find(code.frames[frame].offset)
                && !symbol.calls[0].symbol.is_empty()
            {
                tables.define(frame, Some(id), symbol, &mut new);
            }
        }
        warnings.retain(|warning| !is_about(warning, binary));
        warnings.extend(resolver.take_warning());
    }
    apply(code, new);
}

/// Whether a warning is one of [`Symbols::warnings`] for this binary.
fn is_about(warning: &str, binary: &Binary) -> bool {
    warning.strip_prefix(&binary.path).is_some_and(|rest| rest.starts_with(' '))
}

/// The frames that a debug file could tell more about, by binary.
fn frames_to_name(
    code: &Code,
    wants_lines: bool,
    lacked_file: &IdVec<BinaryId, bool>,
) -> BTreeMap<BinaryId, Vec<FrameId>> {
    let mut by_binary: BTreeMap<BinaryId, Vec<FrameId>> = BTreeMap::new();
    for ((id, frame), lines) in code.frames.enumerate().zip(&code.lines) {
        let Some(binary) = frame.binary else { continue };
        // The path of a debug file takes one byte of the id for its folder, and the rest for its
        // name.
        let has_build_id = code.binaries.get(binary).is_some_and(|found| found.build_id.len() > 1);
        let lacks_name = |line: &Line| code.functions[line.function].symbol.is_empty();
        // A fleet's database keeps no offset for a frame that has a name.
        let lacks_line = |line: &Line| wants_lines && line.source.is_none() && frame.offset != 0;
        let is_bare = has_build_id && lines.iter().all(|line| lacks_name(line) || lacks_line(line));
        if is_bare || (lacked_file.get(binary) == Some(&true) && frame.offset != 0) {
            by_binary.entry(binary).or_default().push(id);
        }
    }
    by_binary
}

/// Replaces the lines of frames with those in `new`, whose functions and sources count from 0.
fn apply(code: &mut Code, new: Symbols) {
    let first_function = code.functions.len();
    let first_source = code.sources.len();
    code.functions.extend(new.functions);
    code.sources.extend(new.sources);
    for (frame, mut lines) in new.lines {
        for line in &mut lines {
            line.function = FunctionId::new(first_function + line.function.index());
            line.source = line.source.map(|source| SourceId::new(first_source + source.index()));
        }
        // Machine code that was kept under the nameless function belongs to the named one.
        let before = code.lines[frame].last().map_or(FunctionId::FIRST, |line| line.function);
        let after = lines[lines.len() - 1].function;
        if code.functions[before].offset == code.functions[after].offset
            && let Some(body) = code.bodies.remove(&before)
        {
            code.bodies.insert(after, body);
            if let Some(measurements) = code.measurements.remove(&before) {
                code.measurements.insert(after, measurements);
            }
        }
        code.lines[frame] = lines;
    }
    code.complete();
}

/// Finds debug files by build id alone.
struct DebugFiles<'a> {
    folders: &'a [PathBuf],
    /// The files in `folders` by build id. It is made only when a file isn't in its usual place,
    /// since it opens every file.
    index: OnceCell<FxHashMap<Vec<u8>, PathBuf>>,
}

impl DebugFiles<'_> {
    /// Tries the cheapest place first: the usual name, then any file in the folders, then the
    /// network.
    fn find(&self, build_id: &[u8]) -> Option<Elf> {
        let matching = |path: &Path| open_with_symbols(path).filter(|elf| elf.build_id == build_id);
        let usual_place = build_id_path(build_id)? + ".debug";
        (self.folders.iter().map(PathBuf::as_path))
            .chain(SYSTEM_FOLDERS.map(Path::new))
            .find_map(|folder| matching(&folder.join(&usual_place)))
            .or_else(|| matching(self.index.get_or_init(|| index(self.folders)).get(build_id)?))
            .or_else(|| matching(&debuginfod::fetch(build_id)?))
    }
}

/// The files with symbols in `folders` and below them, by build id. One with DWARF is preferred.
fn index(folders: &[PathBuf]) -> FxHashMap<Vec<u8>, PathBuf> {
    let mut by_build_id = FxHashMap::default();
    for path in files_below(folders) {
        if let Some(elf) = open_with_symbols(&path)
            && (elf.has_section(".debug_info") || !by_build_id.contains_key(&elf.build_id))
        {
            by_build_id.insert(elf.build_id, path);
        }
    }
    by_build_id
}

/// Opens an ELF file unless it is stripped. A stripped copy has the right build id, but no names.
fn open_with_symbols(path: &Path) -> Option<Elf> {
    Elf::open(path).filter(has_symbols)
}
