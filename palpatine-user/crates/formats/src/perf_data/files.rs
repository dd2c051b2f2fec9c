//! The files that a `perf.data` names, as far as this machine has them, and the names in them.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use palpatine_objects::elf::Elf;
use palpatine_objects::paths::{open_regular, restore};
use palpatine_objects::symbols::{self, Leaf, OpenBinary, Request, SymbolSource, Symbolizer};
use palpatine_objects::unwind_info;
use palpatine_profile::units::hex;
use palpatine_profile::{BinaryId, Code, FunctionId, Profile, Symbols};

use crate::builder::KERNEL;

/// A file that was mapped in the recording. It is looked for only when a sample needs it.
pub struct RecordedFile {
    pub path: String,
    /// `None` if perf didn't record one. Any file at that path is then taken to be the right one.
    build_id: Option<Vec<u8>>,
    elf: OnceCell<Option<Arc<Elf>>>,
    table: OnceCell<Option<Vec<u32>>>,
}

impl RecordedFile {
    pub fn new(path: String, build_id: Option<Vec<u8>>) -> Self {
        Self { path, build_id, elf: OnceCell::new(), table: OnceCell::new() }
    }

    /// The file at its path or in perf's cache, if it is the recorded build.
    fn elf(&self) -> Option<&Arc<Elf>> {
        let find = || {
            let paths = [restore(&self.path)].into_iter().chain(self.cached_paths());
            let mut candidates = paths.filter_map(|path| Elf::parse(open_regular(&path).ok()?));
            candidates.find(|elf| self.is_recorded_build(elf)).map(Arc::new)
        };
        self.elf.get_or_init(find).as_ref()
    }

    /// Where `perf record` and `perf archive` keep a copy.
    fn cached_paths(&self) -> Vec<PathBuf> {
        let id = hex(self.build_id.as_deref().unwrap_or_default());
        let Some((home, (first, rest))) = std::env::home_dir().zip(id.split_at_checked(2)) else {
            return Vec::new();
        };
        let folder = home.join(format!(".debug/.build-id/{first}/{rest}"));
        vec![folder.join("elf"), folder.join("vdso")]
    }

    fn is_recorded_build(&self, elf: &Elf) -> bool {
        // Old versions of perf pad every id to 20 bytes.
        let matches = |id: &Vec<u8>| !elf.build_id.is_empty() && id.starts_with(&elf.build_id);
        self.build_id.as_ref().is_none_or(matches)
    }

    /// Its unwind table, which is built on first use.
    pub fn unwind_table(&self) -> Option<&[u32]> {
        self.table.get_or_init(|| Some(unwind_info::table(self.elf()?)?.words)).as_deref()
    }

    /// False for `[vdso]`, `//anon` and the like.
    fn is_on_disk(&self) -> bool {
        self.path.starts_with('/') && !self.path.starts_with("//")
    }
}

/// Gives the frames in `files` their functions and lines, and hot functions their code. Kernel
/// frames get names only if the file `is_own_kernel`, recorded on the kernel that runs here.
pub fn name_frames(
    profile: &mut Profile,
    files: &BTreeMap<BinaryId, Rc<RecordedFile>>,
    is_own_kernel: bool,
) {
    let code = &mut profile.code;
    let mut request = Request { frames: code.frames.to_vec(), ..Request::default() };
    let mut missing = Vec::new();
    for (id, file) in files {
        if file.path == KERNEL {
            if is_own_kernel && let Some(base) = symbols::kernel_base() {
                request.opened.push((*id, SymbolSource::Kernel { base }));
            }
        } else if let Some(elf) = file.elf() {
            code.binaries[*id].build_id = elf.build_id.clone();
            code.binaries[*id].segments = elf.code.clone();
            let open = OpenBinary { elf: elf.clone(), path: restore(&file.path), root: None };
            request.opened.push((*id, SymbolSource::File(open)));
        } else if file.is_on_disk() {
            missing.push(file.path.as_str());
        }
    }
    let leaves = profile.data.samples.iter().filter_map(|sample| code.nodes[sample.stack].frame());
    request.leaves = leaves.map(|frame| Leaf { frame, samples: 1 }).collect();

    let mut symbolizer = Symbolizer::default();
    let mut symbols = symbolizer.resolve(request);
    symbols.append(symbolizer.finish());
    profile.accounts.warnings.append(&mut symbols.warnings);
    add_symbols(code, symbols);
    if let Some(first) = missing.first() {
        profile.meta.notes.push(format!(
            "{} of the recorded files, such as {first}, are missing here or are other builds, so \
             their code has no names; `perf archive` brings them",
            missing.len()
        ));
    }
}

/// `code` has no source files yet, and no function but `[unknown]`.
fn add_symbols(code: &mut Code, symbols: Symbols) {
    let earlier = code.functions.len();
    let moved = |function: FunctionId| FunctionId::new(earlier + function.index());
    code.functions.extend(symbols.functions);
    code.sources = symbols.sources.into();
    for (frame, mut lines) in symbols.lines {
        for line in &mut lines {
            line.function = moved(line.function);
        }
        code.lines[frame] = lines;
    }
    code.bodies =
        symbols.bodies.into_iter().map(|(function, body)| (moved(function), body)).collect();
}
