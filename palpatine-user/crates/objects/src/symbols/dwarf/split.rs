//! Finds the units that `-gsplit-dwarf` left out of a binary: in a `.dwp` package, or in their own
//! `.dwo` files.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use addr2line::SplitDwarfLoad;
use gimli::{Dwarf, DwarfPackage, Section};

use super::sections::{self, Bytes};
use crate::elf::Elf;
use crate::symbols::budget::DwarfBudget;
use crate::symbols::debug_file::by_build_id;
use crate::symbols::loss::{Absent, Loss};
use crate::symbols::search::{PACKAGE_FOLDER, Search, in_system_folders, with_ending};

/// The split units of one binary. Each is proven by the id that its skeleton in the binary has.
pub struct SplitUnits {
    package_paths: Vec<PathBuf>,
    /// It holds `None` if there is a package, but the budget doesn't allow it.
    packages: OnceCell<Option<Vec<DwarfPackage<Bytes>>>>,
    budget: DwarfBudget,
}

impl SplitUnits {
    /// `elf` has the skeletons, and is the binary or its debug file.
    pub fn new(elf: &Elf, search: &Search, budget: &DwarfBudget) -> Self {
        let beside_binary = with_ending(&search.binary, ".dwp");
        let mut paths = vec![beside_binary.clone()];
        if let Ok(debug_file) = fs::read_link(elf.handle()) {
            paths.extend([with_ending(&debug_file, ".dwp"), debug_file.with_extension("dwp")]);
        }
        paths.extend(in_system_folders(&beside_binary));
        paths.extend(beside_binary.file_name().map(|name| Path::new(PACKAGE_FOLDER).join(name)));
        paths.extend(by_build_id(&elf.build_id, ".dwp"));
        paths.dedup();
        Self { package_paths: paths, packages: OnceCell::new(), budget: budget.clone() }
    }

    /// The unit that a skeleton stands for, or `None` if the budget doesn't allow it.
    pub fn find(
        &self,
        skeleton: &SplitDwarfLoad<Bytes>,
        search: &Search,
    ) -> Result<Option<Dwarf<Bytes>>, Loss> {
        let Some(packages) = self.packages.get_or_init(|| self.load_package(search)) else {
            return Ok(None);
        };
        let in_package =
            |package: &DwarfPackage<_>| package.find_cu(skeleton.dwo_id, &skeleton.parent).ok()?;
        let unit = match packages.iter().find_map(in_package) {
            Some(unit) => Some(unit),
            None => self.find_own_file(skeleton, search)?,
        };
        if unit.as_ref().is_none_or(sections::is_safe) { Ok(unit) } else { Err(Loss::Dwarf) }
    }

    fn load_package(&self, search: &Search) -> Option<Vec<DwarfPackage<Bytes>>> {
        let Some(file) = search.files(&self.package_paths).next() else { return Some(Vec::new()) };
        self.budget.take(file.dwarf_size()).then(|| Vec::from_iter(sections::load_package(&file)))
    }

    /// Looks where the compiler wrote the file, and then beside the binary, in case the two have
    /// moved together.
    fn find_own_file(
        &self,
        skeleton: &SplitDwarfLoad<Bytes>,
        search: &Search,
    ) -> Result<Option<Dwarf<Bytes>>, Loss> {
        let as_path = |bytes: &Option<Bytes>| {
            PathBuf::from(OsStr::from_bytes(bytes.as_ref().map_or(&[], |bytes| bytes.bytes())))
        };
        let name = as_path(&skeleton.path);
        let written = as_path(&skeleton.comp_dir).join(&name);
        let mut paths = vec![search.folder().join(&written), search.folder().join(&name)];
        paths.extend(name.file_name().map(|name| search.folder().join(name)));
        // A build that hides its folder names files from there, which is often above the binary.
        if written.is_relative() || written.starts_with("/proc") {
            paths.extend(search.folder().ancestors().skip(1).map(|folder| folder.join(&name)));
        }

        let mut is_stale = false;
        for file in search.files(&paths) {
            if !self.budget.take(file.dwarf_size()) {
                return Ok(None);
            }
            if let Some(unit) = unit_in(&file, skeleton) {
                return Ok(Some(unit));
            }
            is_stale = true;
        }
        let has_package = !is_stale && search.files(&self.package_paths).next().is_some();
        let path = if has_package { with_ending(&search.binary, ".dwp") } else { written };
        Err(Loss::SplitFile(Absent { path, is_stale: is_stale || has_package }))
    }
}

/// The file's DWARF from the skeleton's unit on, as addr2line takes the first. Units of types may
/// come before it.
fn unit_in(file: &Elf, skeleton: &SplitDwarfLoad<Bytes>) -> Option<Dwarf<Bytes>> {
    let mut dwarf = sections::load_split(file)?;
    dwarf.make_dwo(&skeleton.parent);
    let mut headers = dwarf.units();
    while let Some(header) = headers.next().ok()? {
        let start = header.debug_info_offset()?.0;
        if dwarf.unit(header).is_ok_and(|unit| unit.dwo_id == Some(skeleton.dwo_id)) {
            dwarf.debug_info = dwarf.debug_info.reader().range_from(start..).into();
            return Some(dwarf);
        }
    }
    None
}
