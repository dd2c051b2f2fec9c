//! The binaries that processes map. Each is opened as soon as it is seen, and kept open, so that
//! it outlives its process, its container and its directory entry.

use std::cell::{Cell, OnceCell, RefCell};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use palpatine_objects::elf::{Elf, Stamp, Variables};
use palpatine_profile::BinaryId;
use palpatine_profile::units::SECOND;
use rustc_hash::FxHashMap;

use super::arenas::Place;
use super::system::{Located, System};
use crate::host::procfs::{self, Region};
use crate::host::sys;
use crate::runtimes::{self, Recognised, Runtime};

/// A file that changed this recently may well be overwritten in place, so it is copied to memory.
const FRESH: Duration = Duration::from_secs(24 * 3600);
/// The bytes of the largest file that is copied, and of all copies together.
const LARGEST_COPY: u64 = 4 << 20;
const ALL_COPIES: u64 = 8 << 20;
/// Files stay open this long after their last process, in case they are run again.
const LINGER: u64 = 60 * SECOND;
/// How many files may linger.
const MOST_LINGERING: usize = 256;
/// Descriptors that mapped files leave free for palpatine's own use.
const SPARE_DESCRIPTORS: u64 = 256;
/// The name that the kernel gives the code which it maps into every process.
pub const VDSO: &str = "[vdso]";

/// How far a file's unwind table has got.
#[derive(Clone, Debug, PartialEq)]
pub enum TableState {
    /// No stack has needed it yet, or it was evicted.
    Unloaded,
    Building,
    Ready(Place),
    /// The file has no unwind information, or can't be read.
    Absent,
    /// It needs this many words, which weren't free.
    NoRoom(u32),
}

/// A file as it was when it was opened.
struct Opened {
    file: File,
    stamp: Stamp,
}

/// One file, which all mappings of its inode share for as long as it stays unchanged.
pub struct MappedFile {
    /// As the process saw it.
    pub path: PathBuf,
    /// That process's root folder, if it isn't ours.
    pub root: Option<Arc<File>>,
    /// `None` if the file couldn't be opened.
    original: Option<Opened>,
    /// A copy in memory, until it is parsed.
    copy: RefCell<Option<File>>,
    copied_bytes: u64,
    elf: OnceCell<Option<Arc<Elf>>>,
    runtime: OnceCell<Option<(&'static dyn Runtime, Recognised)>>,
    variables: OnceCell<Option<Variables>>,
    /// Its entry in the recording, once a stack has run through it.
    pub binary: Cell<Option<BinaryId>>,
    pub table: RefCell<TableState>,
    /// When [`Files::expire`] last found it mapped.
    last_mapped: Cell<u64>,
}

impl MappedFile {
    pub fn new(path: PathBuf, file: Option<File>) -> Self {
        Self {
            path,
            root: None,
            original: file.and_then(|file| Some(Opened { stamp: Stamp::of(&file)?, file })),
            copy: RefCell::new(None),
            copied_bytes: 0,
            elf: OnceCell::new(),
            runtime: OnceCell::new(),
            variables: OnceCell::new(),
            binary: Cell::new(None),
            table: RefCell::new(TableState::Unloaded),
            last_mapped: Cell::new(0),
        }
    }

    /// Its bytes when it was opened, or 0 if it couldn't be.
    pub fn size(&self) -> u64 {
        self.original.as_ref().map_or(0, |original| original.stamp.size)
    }

    /// Parses the file on first use, since most mapped files are never sampled.
    pub fn elf(&self) -> Option<&Arc<Elf>> {
        let parse = || match self.copy.take() {
            Some(copy) => Elf::parse_copy(copy, &self.original.as_ref()?.file),
            None => Elf::parse(self.unchanged()?.try_clone().ok()?),
        };
        self.elf.get_or_init(|| parse().map(Arc::new)).as_ref()
    }

    /// Its static variables, which are read on first use.
    pub fn variables(&self) -> Option<&Variables> {
        self.variables.get_or_init(|| Some(Variables::of(self.elf()?))).as_ref()
    }

    /// The language runtime in it. Unless the file's name suggests one, that is looked for only
    /// once a stack has run through the file.
    pub fn runtime(&self) -> Option<&(&'static dyn Runtime, Recognised)> {
        if self.elf.get().is_none() && runtimes::of_file_name(&self.path).is_none() {
            return None;
        }
        self.runtime.get_or_init(|| runtimes::recognise(&self.path, self.elf()?)).as_ref()
    }

    /// The file itself, whatever has been written to it since.
    pub fn reopen(&self) -> Option<File> {
        self.original.as_ref()?.file.try_clone().ok()
    }

    /// The file, unless it has been written to since it was opened.
    fn unchanged(&self) -> Option<&File> {
        let Opened { file, stamp } = self.original.as_ref()?;
        (Stamp::of(file) == Some(*stamp)).then_some(file)
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Inode {
    device: (u32, u32),
    number: u64,
}

/// All files that are mapped, or lately were.
#[derive(Default)]
pub struct Files {
    by_inode: FxHashMap<Inode, Rc<MappedFile>>,
    /// Files whose inode now holds something else.
    outdated: Vec<Rc<MappedFile>>,
    vdso: OnceCell<Rc<MappedFile>>,
    copied_bytes: u64,
    /// How many files weren't kept open for want of descriptors, since this was last reset.
    pub crowded_out: u64,
    /// The files that were opened since this was last taken. `None` unless someone takes them.
    pub newly_opened: Option<Vec<Rc<MappedFile>>>,
}

impl Files {
    /// The file behind a mapping of process `pid`, or `None` if the mapping is anonymous.
    pub fn open(
        &mut self,
        pid: u32,
        region: &Region,
        system: &mut dyn System,
    ) -> Option<Rc<MappedFile>> {
        // A 32-bit process has another vDSO than ours.
        if region.path == Path::new(VDSO) && region.addresses.start >> 32 != 0 {
            let vdso = self.vdso.get_or_init(|| Rc::new(MappedFile::new(VDSO.into(), own_vdso())));
            return Some(vdso.clone());
        }
        if region.is_anonymous() {
            return None;
        }
        let inode = Inode { device: region.device, number: region.inode };
        if let Some(known) = self.by_inode.get(&inode).filter(|known| known.unchanged().is_some()) {
            return Some(known.clone());
        }

        let path = region.original_path();
        let Located { mut file, root } = system.open(pid, region, path);
        if file.take_if(|file| is_among_last_descriptors(file)).is_some() {
            self.crowded_out += 1;
        }
        let mut file = MappedFile { root, ..MappedFile::new(path.to_owned(), file) };
        if file.original.is_none() {
            log::debug!("can't open {} of process {pid}; its code stays unnamed", path.display());
        }
        self.copy_if_fresh(&mut file);
        let file = Rc::new(file);
        if let Some(new) = &mut self.newly_opened {
            new.push(file.clone());
        }
        if let Some(outdated) = self.by_inode.insert(inode, file.clone()) {
            self.outdated.push(outdated);
        }
        Some(file)
    }

    /// Keeps the contents of a small file that may be rebuilt while the recording runs.
    fn copy_if_fresh(&mut self, mapped: &mut MappedFile) {
        let Some(Opened { file, stamp }) = &mapped.original else { return };
        if stamp.size <= LARGEST_COPY.min(ALL_COPIES - self.copied_bytes) && is_fresh(file) {
            mapped.copied_bytes = stamp.size;
            self.copied_bytes += stamp.size;
            let copy = in_memory(|copy| io::copy(&mut file.take(stamp.size), copy).map(drop));
            mapped.copy = RefCell::new(copy);
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Rc<MappedFile>> {
        self.by_inode.values().chain(&self.outdated).chain(self.vdso.get())
    }

    /// Takes out the files that no process has mapped for a while.
    pub fn expire(&mut self, now: u64) -> Vec<Rc<MappedFile>> {
        // Each mapping holds a reference, so a file with only this list's own has none.
        let is_unmapped = |file: &Rc<MappedFile>| Rc::strong_count(file) == 1;
        let mut lingering_since = Vec::new();
        for file in self.by_inode.values() {
            if is_unmapped(file) {
                lingering_since.push(file.last_mapped.get());
            } else {
                file.last_mapped.set(now);
            }
        }
        lingering_since.sort_unstable();
        let newest_surplus = lingering_since.iter().rev().nth(MOST_LINGERING);
        let oldest_kept = newest_surplus.map_or(0, |time| time + 1).max(now.saturating_sub(LINGER));

        let is_expired =
            |file: &Rc<MappedFile>| is_unmapped(file) && file.last_mapped.get() < oldest_kept;
        let mut expired: Vec<Rc<MappedFile>> =
            self.by_inode.extract_if(|_, file| is_expired(file)).map(|(_, file)| file).collect();
        expired.extend(self.outdated.extract_if(.., |file| is_unmapped(file)));
        self.copied_bytes -= expired.iter().map(|file| file.copied_bytes).sum::<u64>();
        expired
    }
}

/// Whether few descriptors are left. The kernel hands out the lowest free number.
fn is_among_last_descriptors(file: &File) -> bool {
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _hard)| soft);
    file.as_raw_fd() as u64 + SPARE_DESCRIPTORS.min(limit / 4) >= limit
}

fn is_fresh(file: &File) -> bool {
    let modified = file.metadata().and_then(|metadata| metadata.modified());
    modified.is_ok_and(|time| time.elapsed().unwrap_or_default() < FRESH)
}

/// A file without a name, with what `fill` writes to it.
pub fn in_memory(fill: impl FnOnce(&mut File) -> io::Result<()>) -> Option<File> {
    let mut file = palpatine_objects::paths::file_in_memory().ok()?;
    fill(&mut file).ok()?;
    file.rewind().ok()?;
    Some(file)
}

/// A copy of this process's vDSO, which is that of every 64-bit process.
fn own_vdso() -> Option<File> {
    let regions = procfs::regions(Path::new("/proc/self")).ok()?;
    let region = regions.into_iter().find(|region| region.path == Path::new(VDSO))?;
    let bytes = sys::vdso(region.addresses)?;
    in_memory(|file| file.write_all(bytes))
}

pub type Mapping = palpatine_objects::address_space::Mapping<MappedFile>;

/// What turns the own addresses of a mapped file of code into those of the process.
pub fn load_bias(mapping: &Mapping) -> Option<u64> {
    let offset = mapping.offset.0;
    // A mapping starts at a page, which may be before its segment does.
    let overlaps = |start: u64, size: u64| {
        start < offset + mapping.size() && offset < start.saturating_add(size)
    };
    let segments = &mapping.file.as_ref()?.elf()?.code;
    let segment = segments.iter().find(|segment| overlaps(segment.offset, segment.size))?;
    let file_start = mapping.addresses.start.0.wrapping_sub(offset);
    Some(file_start.wrapping_add(segment.offset).wrapping_sub(segment.address))
}
