//! Lists the functions of a recorded binary, from the file on this machine.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use object::LittleEndian as LE;
use object::elf::{STT_FUNC, STT_GNU_IFUNC, Sym64};
use palpatine_profile::units::hex;
use palpatine_profile::{Binary, BinaryContents, FunctionExtent, Segment, demangle};

use super::{OpenBinary, debug_file};
use crate::elf::Elf;
use crate::paths::open_regular;
use crate::unwind_info;

/// The file at its recorded path or under its build id, if it is the same build.
fn find(binary: &Binary) -> Option<Elf> {
    let id = hex(&binary.build_id);
    let by_id = id.split_at_checked(2).into_iter().flat_map(|(first, rest)| {
        ["/usr/lib/.build-id", "/usr/lib/debug/.build-id"]
            .map(|folder| format!("{folder}/{first}/{rest}"))
    });
    let cached = std::env::home_dir()
        .zip(id.split_at_checked(2))
        .map(|(home, (first, rest))| home.join(format!(".debug/.build-id/{first}/{rest}/elf")));
    let paths = [binary.path.clone(), binary.name().into()]
        .into_iter()
        .chain(by_id)
        .map(PathBuf::from)
        .chain(cached);
    paths
        .filter_map(|path| Elf::parse(open_regular(&path).ok()?))
        .find(|elf| elf.build_id == binary.build_id && elf.code == binary.segments)
}

/// Each function's address, size and linker name.
fn symbols(elf: &Elf, table: &str, strings: &str) -> Option<Vec<(u64, u64, String)>> {
    let (table, strings) = (elf.contents(table)?, elf.contents(strings)?);
    let functions = object::slice_from_all_bytes::<Sym64<LE>>(&table)
        .ok()?
        .iter()
        .filter(|symbol| [STT_FUNC, STT_GNU_IFUNC].contains(&symbol.st_type()));
    let entry = |symbol: &Sym64<LE>| {
        let name =
            std::ffi::CStr::from_bytes_until_nul(strings.get(symbol.st_name.get(LE) as usize..)?)
                .ok()?;
        Some((symbol.st_value.get(LE), symbol.st_size.get(LE), name.to_string_lossy().into_owned()))
            .filter(|entry| entry.1 != 0)
    };
    Some(functions.filter_map(entry).collect())
}

/// Each function's file offset, size and name, sorted. One function may have several names.
pub fn functions(elf: &Arc<Elf>, path: &Path) -> Vec<FunctionExtent> {
    let separate =
        || debug_file::find(&OpenBinary { elf: elf.clone(), path: path.into(), root: None });
    let full = |elf: &Elf| symbols(elf, ".symtab", ".strtab");
    let named = symbols(elf, ".dynsym", ".dynstr")
        .into_iter()
        .chain(full(elf).or_else(|| full(&separate()?)));
    let unnamed = unwind_info::functions(elf)
        .into_iter()
        .map(|(range, name)| (range.start, range.end.saturating_sub(range.start), name.into()));
    let in_file = |(address, size, name): (u64, u64, String)| {
        let offset = Segment::offset_of(&elf.code, address)?;
        Some(FunctionExtent { offset, size: size.min(elf.size()), name: demangle(&name) })
    };
    let mut functions: Vec<_> = named.flatten().chain(unnamed).filter_map(in_file).collect();
    functions.sort_by_key(|function| function.offset);
    functions
}

pub fn contents(binary: &Binary) -> Option<BinaryContents> {
    let elf = Arc::new(find(binary)?);
    let sections = elf.sections.iter().filter(|section| {
        [".text", ".plt", ".init", ".fini"].iter().any(|start| section.name.starts_with(start))
    });
    let in_sections: u64 = sections.map(|section| section.place.size.min(elf.size())).sum();
    let mut functions = functions(&elf, Path::new(&binary.path));
    functions.dedup_by(|next, kept| next.offset < kept.offset.saturating_add(kept.size));
    Some(BinaryContents {
        code_bytes: in_sections.max(functions.iter().map(|function| function.size).sum()),
        functions,
    })
}
