//! Lists all functions of a binary, whether or not samples fell into them.

use std::env;
use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object::LittleEndian as LE;
use object::elf::{STT_FUNC, STT_GNU_IFUNC, Sym64};
use palpatine_profile::{Binary, BinaryContents, FunctionExtent, demangle};

use super::debug_file::{self, build_id_path};
use super::request::OpenBinary;
use crate::elf::Elf;
use crate::unwind_info;

/// The starts of the names of the sections that hold code.
const CODE_SECTIONS: [&str; 4] = [".text", ".plt", ".init", ".fini"];

/// What a recorded binary holds, or `None` if this machine doesn't have the same build of it.
pub fn contents(binary: &Binary) -> Option<BinaryContents> {
    let elf = Arc::new(find_same_build(binary)?);
    let mut functions = functions(&elf, Path::new(&binary.path));
    // Of several entries for the same code, the first is kept, which has a name if any has.
    functions.dedup_by(|next, kept| next.offset < kept.offset.saturating_add(kept.size));

    let bytes_in_sections: u64 = (elf.sections.iter())
        .filter(|section| CODE_SECTIONS.iter().any(|start| section.name.starts_with(start)))
        .map(|section| section.extent.size.min(elf.size()))
        .sum();
    // A file may have no section headers, or code in sections with other names.
    let bytes_in_functions = functions.iter().map(|function| function.size).sum();
    Some(BinaryContents { code_bytes: bytes_in_sections.max(bytes_in_functions), functions })
}

/// Looks at the recorded path, in the current folder, and under the build id where distributions
/// and perf keep files.
fn find_same_build(binary: &Binary) -> Option<Elf> {
    let mut paths = vec![PathBuf::from(&binary.path), PathBuf::from(binary.name())];
    if let Some(by_id) = build_id_path(&binary.build_id) {
        paths.push(Path::new("/usr/lib").join(&by_id));
        paths.push(Path::new("/usr/lib/debug").join(&by_id));
        if let Some(home) = env::home_dir() {
            paths.push(home.join(".debug").join(&by_id).join("elf"));
        }
    }
    (paths.iter())
        .filter_map(|path| Elf::open(path))
        .find(|elf| elf.build_id == binary.build_id && elf.code == binary.segments)
}

/// The functions in a file's symbol tables and unwind information, sorted by offset.
///
/// One function may have several entries, with those from symbols first. `path` is where the file
/// is, and serves to find its debug file.
pub fn functions(elf: &Arc<Elf>, path: &Path) -> Vec<FunctionExtent> {
    let dynamic = function_symbols(elf, ".dynsym", ".dynstr");
    let full = function_symbols(elf, ".symtab", ".strtab").or_else(|| {
        let binary = OpenBinary { elf: elf.clone(), path: path.into(), root: None };
        function_symbols(&debug_file::find(&binary)?, ".symtab", ".strtab")
    });
    let unwound = unwind_info::functions(elf).into_iter().map(|function| FunctionSymbol {
        address: function.addresses.start,
        size: function.addresses.end.saturating_sub(function.addresses.start),
        name: function.name.into(),
    });

    let mut functions = Vec::new();
    for symbol in dynamic.into_iter().chain(full).flatten().chain(unwound) {
        if let Some(offset) = elf.offset_of(symbol.address) {
            let size = symbol.size.min(elf.size());
            functions.push(FunctionExtent { offset, size, name: demangle(&symbol.name) });
        }
    }
    functions.sort_by_key(|function| function.offset);
    functions
}

/// A function as its file lists it: at one of the file's own addresses, and under its linker name.
struct FunctionSymbol {
    address: u64,
    size: u64,
    name: String,
}

/// The functions with a size in the section `table`, whose names are in the section `strings`.
fn function_symbols(elf: &Elf, table: &str, strings: &str) -> Option<Vec<FunctionSymbol>> {
    let table = elf.contents(table)?;
    let strings = elf.contents(strings)?;
    let mut functions = Vec::new();
    for symbol in object::slice_from_all_bytes::<Sym64<LE>>(&table).ok()? {
        let size = symbol.st_size.get(LE);
        if matches!(symbol.st_type(), STT_FUNC | STT_GNU_IFUNC)
            && size != 0
            && let Some(from_name) = strings.get(symbol.st_name.get(LE) as usize..)
            && let Ok(name) = CStr::from_bytes_until_nul(from_name)
        {
            let name = name.to_string_lossy().into_owned();
            functions.push(FunctionSymbol { address: symbol.st_value.get(LE), size, name });
        }
    }
    Some(functions)
}
