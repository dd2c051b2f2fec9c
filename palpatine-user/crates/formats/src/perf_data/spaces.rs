//! The address spaces in a `perf.data` file, and the files behind them.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use linux_perf_data::PerfFile;
use linux_perf_data::linux_perf_event_reader::SampleRecord;
use palpatine_common::unwind::{Cursor, Ending, MAX_FRAMES, Rule, table};
use palpatine_objects::elf::Elf;
use palpatine_objects::paths::open_regular;
use palpatine_objects::symbols::{Leaf, OpenBinary, Request, SymbolSource, Symbolizer};
use palpatine_profile::units::hex;
use palpatine_profile::{BinaryId, FrameId, FunctionId, Profile};
use rustc_hash::FxHashMap;

use crate::builder::{Builder, Call, KERNEL};

/// perf's numbers for x86-64's registers, in DWARF's order; and for `ip`.
const REGISTERS: [u64; 16] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23];
const IP: u64 = 8;

struct File {
    path: String,
    build_id: Option<Vec<u8>>,
    elf: OnceCell<Option<Arc<Elf>>>,
    table: OnceCell<Option<Vec<u32>>>,
}

#[derive(Clone)]
struct Mapping {
    end: u64,
    /// The file offset less the address.
    shift: u64,
    file: Rc<File>,
}

pub struct Spaces {
    /// By pid, and by start address. The kernel's pid is -1.
    spaces: FxHashMap<i32, Rc<BTreeMap<u64, Mapping>>>,
    files: FxHashMap<String, Rc<File>>,
    build_ids: FxHashMap<Vec<u8>, Vec<u8>>,
    /// By the index of their binaries.
    used: BTreeMap<BinaryId, Rc<File>>,
    is_x86_64: bool,
    /// Whether it was recorded on this very kernel, whose names we can look up.
    is_own_kernel: bool,
}

impl File {
    /// The file at its path or in perf's cache, if it is the recorded build.
    fn elf(&self) -> Option<&Arc<Elf>> {
        let find = || {
            let id = hex(self.build_id.as_deref().unwrap_or_default());
            let cached = std::env::home_dir()
                .zip(id.split_at_checked(2))
                .map(|(home, (first, rest))| home.join(format!(".debug/.build-id/{first}/{rest}")));
            let paths = [PathBuf::from(&self.path)].into_iter().chain(
                cached.into_iter().flat_map(|folder| ["elf", "vdso"].map(|name| folder.join(name))),
            );
            // Old files pad every id to 20 bytes.
            let is_it = |elf: &Elf| {
                self.build_id
                    .as_ref()
                    .is_none_or(|id| !elf.build_id.is_empty() && id.starts_with(&elf.build_id))
            };
            paths.filter_map(|path| Elf::parse(open_regular(&path).ok()?)).find(is_it).map(Arc::new)
        };
        self.elf.get_or_init(find).as_ref()
    }
}

impl Spaces {
    pub fn new(header: &PerfFile) -> Self {
        let build_ids: FxHashMap<_, _> = header
            .build_ids()
            .unwrap_or_default()
            .into_values()
            .map(|info| (info.path, info.build_id))
            .collect();
        let own = nix::sys::utsname::uname().ok();
        let is_own =
            |theirs: Option<&str>, name: fn(&nix::sys::utsname::UtsName) -> &std::ffi::OsStr| {
                own.as_ref().is_some_and(|own| name(own).to_str() == theirs)
            };
        let is_own_kernel = is_own(header.os_release().ok().flatten(), |own| own.release());
        let (spaces, files, used) = Default::default();
        Self {
            spaces,
            files,
            build_ids,
            used,
            is_x86_64: cfg!(target_arch = "x86_64")
                && header.arch().ok().flatten().is_none_or(|arch| arch == "x86_64"),
            is_own_kernel,
        }
    }

    pub fn clear(&mut self, pid: i32) {
        self.spaces.remove(&pid);
    }

    pub fn fork(&mut self, parent: i32, child: i32) {
        self.spaces.extend(self.spaces.get(&parent).cloned().map(|space| (child, space)));
    }

    pub fn map(
        &mut self,
        pid: i32,
        addresses: Range<u64>,
        offset: u64,
        path: String,
        build_id: Option<Vec<u8>>,
    ) {
        // The kernel's mapping gives the address of `_text` for its offset, so its offsets count from there.
        let (path, shift) = if path.starts_with("[kernel") {
            (KERNEL.into(), offset.wrapping_neg())
        } else {
            (path, offset.wrapping_sub(addresses.start))
        };
        let build_id = build_id.or_else(|| self.build_ids.get(path.as_bytes()).cloned());
        let file = self
            .files
            .entry(path.clone())
            .or_insert_with(|| {
                Rc::new(File { path, build_id, elf: OnceCell::new(), table: OnceCell::new() })
            })
            .clone();
        let space = Rc::make_mut(self.spaces.entry(pid).or_default());
        let covered: Vec<u64> = space.range(addresses.clone()).map(|(start, _)| *start).collect();
        let rest = space
            .range(..addresses.end)
            .next_back()
            .map(|(_, last)| last.clone())
            .filter(|last| last.end > addresses.end);
        covered.iter().for_each(|start| drop(space.remove(start)));
        space.extend(rest.map(|rest| (addresses.end, rest)));
        space.insert(addresses.start, Mapping { end: addresses.end, shift, file });
    }

    fn find(&self, pid: i32, address: u64) -> Option<(&Rc<File>, u64)> {
        let (_, mapping) = self
            .spaces
            .get(&pid)?
            .range(..=address)
            .next_back()
            .filter(|(_, mapping)| address < mapping.end)?;
        Some((&mapping.file, address.wrapping_add(mapping.shift)))
    }

    /// The user stack of a sample that has a copy of it, and whether it is complete.
    pub fn unwind(&self, pid: i32, sample: &SampleRecord) -> Option<(Vec<u64>, bool)> {
        let (registers, (copy, length)) =
            (sample.user_regs.as_ref().filter(|_| self.is_x86_64)?, sample.user_stack?);
        let (mut cursor, copy) = (
            Cursor::new(
                registers.get(IP)?,
                REGISTERS.map(|number| registers.get(number).unwrap_or(0)),
            ),
            copy.as_slice(),
        );
        let (bottom, copy) = (cursor.stack_pointer(), &copy[..copy.len().min(length as usize)]);
        let mut read = |address: u64| {
            Some(u64::from_le_bytes(
                *copy.get(usize::try_from(address.checked_sub(bottom)?).ok()?..)?.first_chunk()?,
            ))
        };
        let mut addresses = Vec::new();
        while let Some((file, offset)) =
            self.find(pid, cursor.address).filter(|_| addresses.len() < MAX_FRAMES as usize)
        {
            addresses.push(cursor.address);
            let words =
                file.table.get_or_init(|| palpatine_objects::unwind_info::table(file.elf()?));
            let rule = words
                .as_ref()
                .and_then(|words| table::find(|index| words.get(index as usize).copied(), offset));
            if let Err(ending) = cursor.step(&rule.unwrap_or(Rule::FRAME_POINTER), &mut read) {
                return Some((addresses, ending == Ending::Complete));
            }
        }
        Some((addresses, false))
    }

    pub fn frame(
        &mut self,
        pid: i32,
        address: u64,
        in_kernel: bool,
        builder: &mut Builder,
    ) -> FrameId {
        let Some((file, offset)) = self
            .find(if in_kernel { -1 } else { pid }, address)
            .map(|(file, offset)| (file.clone(), offset))
        else {
            let binary = if in_kernel { builder.binary(KERNEL) } else { None };
            return builder.frame(
                binary,
                0,
                &[Call { symbol: "[unknown]", ..Call::default() }][..usize::from(!in_kernel)],
            );
        };
        let binary = builder.binary(&file.path);
        if let Some(binary) = binary {
            self.used.entry(binary).or_insert(file);
        }
        builder.frame(binary, offset, &[])
    }

    /// Gives the frames their functions and lines, and hot functions their code.
    pub fn name_frames(&self, profile: &mut Profile) {
        let code = &mut profile.code;
        let (mut opened, mut missing) = (Vec::new(), Vec::new());
        for (index, file) in &self.used {
            if file.path == KERNEL {
                opened.extend(
                    palpatine_objects::symbols::kernel_base()
                        .filter(|_| self.is_own_kernel)
                        .map(|base| (*index, SymbolSource::Kernel { base })),
                );
            } else if let Some(elf) = file.elf() {
                let binary = &mut code.binaries[*index];
                (binary.build_id, binary.segments) = (elf.build_id.clone(), elf.code.clone());
                opened.push((
                    *index,
                    SymbolSource::File(OpenBinary {
                        elf: elf.clone(),
                        path: file.path.clone().into(),
                        root: None,
                    }),
                ));
            } else if file.path.starts_with('/') && !file.path.starts_with("//") {
                missing.push(file.path.as_str());
            }
        }
        let leaves = profile
            .data
            .samples
            .iter()
            .filter_map(|sample| {
                Some(Leaf { frame: code.nodes[sample.stack].frame()?, samples: 1 })
            })
            .collect();
        let mut symbolizer = Symbolizer::default();
        let mut symbols = symbolizer.resolve(Request {
            opened,
            frames: code.frames.to_vec(),
            leaves,
            ..Request::default()
        });
        symbols.append(symbolizer.finish());
        // Only `[unknown]` was named before.
        let first = code.functions.len();
        let moved = |function: FunctionId| FunctionId::new(first + function.index());
        code.functions.extend(symbols.functions);
        code.sources = symbols.sources.into();
        for (frame, mut lines) in symbols.lines {
            lines.iter_mut().for_each(|line| line.function = moved(line.function));
            code.lines[frame] = lines;
        }
        code.bodies =
            symbols.bodies.into_iter().map(|(function, body)| (moved(function), body)).collect();
        let count = missing.len();
        profile.meta.notes.extend(missing.first().map(|first| format!("{count} of the recorded files, such as {first}, are missing here or are other builds, so their code has no names; `perf archive` brings them")));
    }
}
