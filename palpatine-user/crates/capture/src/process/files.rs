//! The binaries that processes map. Each is opened as soon as it is seen, and kept open, so that
//! it outlives its process, its container and its directory entry.

use std::cell::{Cell, OnceCell, RefCell};
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::statfs::{FUSE_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, fstatfs};
use palpatine_objects::elf::{Elf, Stamp};
use palpatine_objects::paths;
use rustc_hash::FxHashMap;

use crate::host::procfs::{self, Region};
use crate::host::sys;
use crate::process::tables::TableState;
use crate::runtimes::python::{Interpreter, is_named_python};

/// A file that changed this recently may well be overwritten in place, so it is copied to memory.
const FRESH: Duration = Duration::from_secs(24 * 3600);
const LARGEST_COPY: u64 = 4 << 20;
const ALL_COPIES: u64 = 8 << 20;
/// Files stay this long after their last process, up to this many, in case they are run again.
const LINGER: u64 = 60_000_000_000;
const SPARE_DESCRIPTORS: u64 = 256;
const MOST_UNMAPPED: usize = 256;

pub struct MappedFile {
    /// As the process saw it.
    pub path: PathBuf,
    /// That process's root folder, if it isn't ours.
    pub root: Option<Arc<File>>,
    /// The file and its state when it was opened. `None` if it couldn't be.
    original: Option<(File, Stamp)>,
    /// A copy in memory, until it is parsed.
    copy: RefCell<Option<File>>,
    copied_bytes: u64,
    elf: OnceCell<Option<Arc<Elf>>>,
    interpreter: OnceCell<Option<Interpreter>>,
    /// Its index in the recording, once a stack has run through it.
    pub binary: Cell<Option<u32>>,
    pub table: RefCell<TableState>,
    last_mapped: Cell<u64>,
}

impl MappedFile {
    fn new(path: PathBuf, file: Option<File>) -> Self {
        Self {
            path,
            root: None,
            original: file.and_then(|file| Stamp::of(&file).map(|stamp| (file, stamp))),
            copy: RefCell::new(None),
            copied_bytes: 0,
            elf: OnceCell::new(),
            interpreter: OnceCell::new(),
            binary: Cell::new(None),
            table: RefCell::new(TableState::Unloaded),
            last_mapped: Cell::new(0),
        }
    }

    /// Most mapped files are never sampled, so this is put off until one is.
    pub fn elf(&self) -> Option<&Arc<Elf>> {
        let parse = || match self.copy.take() {
            Some(copy) => Elf::parse_copy(copy, &self.original.as_ref()?.0),
            None => Elf::parse(self.unchanged()?.try_clone().ok()?),
        };
        self.elf.get_or_init(|| parse().map(Arc::new)).as_ref()
    }

    /// The CPython in it. Unless its name suggests one, that is looked for once a stack has run through it.
    pub fn interpreter(&self) -> Option<&Interpreter> {
        let is_worth_a_look = self.elf.get().is_some() || is_named_python(&self.path);
        is_worth_a_look
            .then(|| self.interpreter.get_or_init(|| Interpreter::find(self.elf()?)).as_ref())?
    }

    /// The file itself, whatever has been written to it since.
    pub fn reopen(&self) -> Option<File> {
        self.original.as_ref()?.0.try_clone().ok()
    }

    fn unchanged(&self) -> Option<&File> {
        let (file, stamp) = self.original.as_ref()?;
        (Stamp::of(file) == Some(*stamp)).then_some(file)
    }
}

#[derive(Default)]
pub struct Files {
    by_inode: FxHashMap<((u32, u32), u64), Rc<MappedFile>>,
    /// Files whose inode now holds something else.
    outdated: Vec<Rc<MappedFile>>,
    vdso: OnceCell<Rc<MappedFile>>,
    roots: FxHashMap<(u64, u64), Weak<File>>,
    copied_bytes: u64,
    /// Files that weren't opened for want of descriptors.
    pub crowded_out: u64,
}

impl Files {
    /// The file behind a mapping of process `pid`, or `None` if it is anonymous.
    pub fn open(&mut self, pid: u32, region: &Region) -> Option<Rc<MappedFile>> {
        // A 32-bit process has another vDSO than ours.
        if region.path == Path::new("[vdso]") && region.addresses.start >> 32 != 0 {
            return Some(
                self.vdso
                    .get_or_init(|| Rc::new(MappedFile::new(region.path.clone(), vdso())))
                    .clone(),
            );
        }
        let bytes = region.path.as_os_str().as_bytes();
        let path = Path::new(std::ffi::OsStr::from_bytes(
            bytes.strip_suffix(b" (deleted)").unwrap_or(bytes),
        ));
        if region.inode == 0
            || path == Path::new("/dev/zero")
            || path == Path::new("/anon_hugepage")
        {
            return None;
        }
        let key = (region.device, region.inode);
        if let Some(known) = self.by_inode.get(&key).filter(|known| known.unchanged().is_some()) {
            return Some(known.clone());
        }

        let folder = procfs::live_folder(pid);
        // Descriptors are numbered from the lowest free one. Some must stay for our own files.
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |limits| limits.0);
        let located = locate(folder.as_deref(), region, path);
        let is_crowded = located.as_ref().is_some_and(|file| {
            file.as_raw_fd() as u64 + SPARE_DESCRIPTORS.min(limit / 4) >= limit
        });
        self.crowded_out += u64::from(is_crowded);
        let mut file = MappedFile::new(path.to_owned(), located.filter(|_| !is_crowded));
        file.root = folder.and_then(|folder| self.root(&folder));
        match &file.original {
            Some((original, stamp))
                if stamp.size <= LARGEST_COPY.min(ALL_COPIES - self.copied_bytes)
                    && is_fresh(original) =>
            {
                file.copied_bytes = stamp.size;
                self.copied_bytes += stamp.size;
                file.copy = RefCell::new(in_memory(|copy| {
                    io::copy(&mut io::Read::take(original, stamp.size), copy).map(drop)
                }));
            }
            Some(_) => {}
            None => log::debug!(
                "can't open {} of process {pid}; its code stays unnamed",
                path.display()
            ),
        }
        let file = Rc::new(file);
        self.outdated.extend(self.by_inode.insert(key, file.clone()));
        Some(file)
    }

    fn root(&mut self, folder: &Path) -> Option<Arc<File>> {
        let identity =
            |path: &Path| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
        let theirs = identity(&folder.join("ns/mnt"))
            .filter(|theirs| Some(*theirs) != identity(Path::new("/proc/self/ns/mnt")))?;
        self.roots.get(&theirs).and_then(Weak::upgrade).or_else(|| {
            let root = Arc::new(paths::place(&folder.join("root"), 0).ok()?);
            self.roots.insert(theirs, Arc::downgrade(&root));
            Some(root)
        })
    }

    pub fn all(&self) -> impl Iterator<Item = &Rc<MappedFile>> {
        self.by_inode.values().chain(&self.outdated).chain(self.vdso.get())
    }

    /// Takes out the files that no process has mapped for a while.
    pub fn expire(&mut self, now: u64) -> Vec<Rc<MappedFile>> {
        let mut unmapped = Vec::new();
        for file in self.by_inode.values() {
            if Rc::strong_count(file) > 1 {
                file.last_mapped.set(now);
            } else {
                unmapped.push(file.last_mapped.get());
            }
        }
        unmapped.sort_unstable();
        let crowded_out = unmapped.iter().rev().nth(MOST_UNMAPPED).map_or(0, |time| time + 1);
        let oldest_kept = crowded_out.max(now.saturating_sub(LINGER));
        let unused = |file: &Rc<MappedFile>| Rc::strong_count(file) == 1;
        let old = self
            .by_inode
            .extract_if(|_, file| unused(file) && file.last_mapped.get() < oldest_kept);
        let mut expired: Vec<_> = old.map(|(_, file)| file).collect();
        expired.extend(self.outdated.extract_if(.., |file| unused(file)));
        self.copied_bytes -= expired.iter().map(|file| file.copied_bytes).sum::<u64>();
        self.roots.retain(|_, root| root.strong_count() != 0);
        expired
    }
}

/// Opens the very file that is mapped, by whichever route is still open to us.
fn locate(folder: Option<&Path>, region: &Region, path: &Path) -> Option<File> {
    let Region { addresses, inode, .. } = region;
    let mapped = format!("map_files/{:x}-{:x}", addresses.start, addresses.end);
    let own = |name: &str| paths::place(&folder?.join(name), 0).ok();
    // The kernel's path has no links in it. One that is there now has been put there since.
    let inside = |root: Option<File>| paths::place_inside(&root?, path, false).ok();
    let routes: [&dyn Fn() -> Option<File>; 4] =
        [&|| own(&mapped), &|| inside(own("root")), &|| own("exe"), &|| {
            inside(paths::place("/".as_ref(), 0).ok())
        }];
    let mut by_name_only = None;
    for (index, route) in routes.iter().enumerate() {
        let Some(file) = route().and_then(|place| paths::open_place(&place).ok()) else { continue };
        if file.metadata().is_ok_and(|found| found.ino() == *inode) {
            return Some(file);
        }
        // Stacked file systems may show another inode number than the kernel's record did.
        let stacked = fstatfs(&file).is_ok_and(|fs| {
            [OVERLAYFS_SUPER_MAGIC, FUSE_SUPER_MAGIC].contains(&fs.filesystem_type())
        });
        if stacked && index == 1 && region.path == path {
            by_name_only = Some(file);
        }
    }
    by_name_only
}

fn is_fresh(file: &File) -> bool {
    let modified = file.metadata().and_then(|metadata| metadata.modified());
    modified.is_ok_and(|time| time.elapsed().unwrap_or_default() < FRESH)
}

pub fn in_memory(fill: impl FnOnce(&mut File) -> io::Result<()>) -> Option<File> {
    let mut file = File::from(crate::host::sys::memfd().ok()?);
    fill(&mut file).and_then(|()| file.rewind()).ok().map(|()| file)
}

fn vdso() -> Option<File> {
    let own = procfs::regions(Path::new("/proc/self")).ok()?;
    let bytes =
        sys::vdso(own.into_iter().find(|region| region.path == Path::new("[vdso]"))?.addresses)?;
    in_memory(|file| file.write_all(bytes))
}
