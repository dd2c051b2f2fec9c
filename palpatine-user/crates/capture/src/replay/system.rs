//! A machine on which the fixtures' files exist, and only the processes that a test makes up.

use std::cell::RefCell;
use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use object::{Object, ObjectSymbol};
use palpatine_common::hash_bytes;
use palpatine_objects::symbols::JitFiles;
use rustc_hash::FxHashMap;

use crate::host::labels::Identity;
use crate::host::procfs::{Region, Task};
use crate::process::system::{Located, System};

/// The path of a file in `replays/`.
pub fn fixture(name: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("replays").join(name)
}

/// A mapping of a fixture from its first byte.
pub fn region(name: &str, addresses: Range<u64>) -> Region {
    let inode = hash_bytes(1, name.as_bytes());
    Region { addresses, offset: 0, device: (1, 1), inode, path: Path::new("/replays").join(name) }
}

/// The address of a fixture's function, as another reader of ELF finds it.
pub fn symbol_address(file: &str, name: &str) -> u64 {
    let bytes = fs::read(fixture(file)).unwrap();
    object::File::parse(&*bytes).unwrap().symbol_by_name(name).unwrap().address()
}

struct Process {
    name: String,
    regions: Vec<Region>,
}

/// Clones share their processes, so a test can change them while the collector holds the system.
#[derive(Clone, Default)]
pub struct FakeSystem(Rc<RefCell<FxHashMap<u32, Process>>>);

impl FakeSystem {
    /// Makes `/proc` show a process with one thread.
    pub fn set_process(&self, pid: u32, name: &str, regions: Vec<Region>) {
        self.0.borrow_mut().insert(pid, Process { name: name.into(), regions });
    }
}

impl System for FakeSystem {
    fn threads(&self, pid: u32) -> Vec<Task> {
        let main_thread = |process: &Process| Task {
            cpu: 0,
            tid: pid,
            name: process.name.clone(),
            alive: true,
            is_blocked: false,
            folder: PathBuf::new(),
        };
        self.0.borrow().get(&pid).map(main_thread).into_iter().collect()
    }

    fn regions(&self, pid: u32) -> Option<Vec<Region>> {
        Some(self.0.borrow().get(&pid)?.regions.clone())
    }

    fn open(&mut self, _: u32, _: &Region, path: &Path) -> Located {
        Located { file: File::open(fixture(path.file_name().unwrap())).ok(), root: None }
    }

    fn read_identity(&self, _: u32, _: &mut Identity, _: bool) {}

    fn jit_files(&self, _: u32, _: bool) -> Option<JitFiles> {
        None
    }
}
