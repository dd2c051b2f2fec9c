//! Gives each binary its id in the recording, and tells the symbolizer when to open and close it.

use std::rc::{Rc, Weak};
use std::sync::Arc;

use palpatine_common::hash_bytes;
use palpatine_objects::symbols::{JitFiles, OpenBinary, SymbolSource, kernel_base};
use palpatine_profile::{Binary, BinaryId, BinaryKind, Frame, Interner, Language, random_id};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::process::files::MappedFile;
use crate::process::generated::GeneratedCode;

const KERNEL: &str = "[kernel]";
const ANONYMOUS: &str = "[anonymous code]";

/// The seeds of [`Binary::id`] for binaries that have only a name. Stores and ClickHouse keep those
/// ids, so the seeds must never change.
mod seed {
    pub const PSEUDO: u64 = 0;
    pub const UNREADABLE_FILE: u64 = 1;
    pub const SCRIPT: u64 = 2;
}

/// What has happened to binaries since it was last taken.
#[derive(Default)]
pub struct BinaryChanges {
    pub defined: Vec<Binary>,
    pub opened: Vec<(BinaryId, SymbolSource)>,
    pub closed: Vec<BinaryId>,
}

#[derive(Default)]
pub struct Binaries {
    changes: BinaryChanges,
    /// By [`Binary::id`], which comes from a file's contents.
    ids: Interner<u64, BinaryId>,
    /// How many open files each binary has. Each container may have its own copy of a library.
    open_files: FxHashMap<BinaryId, u32>,
    /// The address that kernel offsets count from, once a stack has run through the kernel.
    kernel_base: Option<u64>,
    /// The binary of each process's generated code. The `Weak` keeps the key's address from being reused.
    generated: FxHashMap<*const Arc<JitFiles>, (Weak<Arc<JitFiles>>, BinaryId)>,
}

impl Binaries {
    pub fn take_changes(&mut self) -> BinaryChanges {
        for (_, (_, binary)) in self.generated.extract_if(|_, (lists, _)| lists.strong_count() == 0)
        {
            self.changes.closed.push(binary);
        }
        std::mem::take(&mut self.changes)
    }

    /// Forgets the binaries that no process maps any more. One that comes again is defined anew.
    pub fn forget_closed(&mut self) {
        self.open_files.retain(|_, count| *count != 0);
        let mut open: FxHashSet<BinaryId> = self.open_files.keys().copied().collect();
        open.extend(self.generated.values().map(|(_, binary)| *binary));
        open.extend(self.ids.get(&hash_bytes(seed::PSEUDO, KERNEL.as_bytes())));
        self.ids.retain(|binary| open.contains(&binary));
    }

    /// The binary with this content id, which `describe` defines if it is new.
    fn intern(&mut self, id: u64, describe: impl FnOnce() -> Binary) -> BinaryId {
        self.ids.intern(id, |_| self.changes.defined.push(Binary { id, ..describe() }))
    }

    /// A binary that is only a name, such as `[unknown]`.
    pub fn named(&mut self, name: &str, kind: BinaryKind) -> BinaryId {
        self.intern(hash_bytes(seed::PSEUDO, name.as_bytes()), || described_as(name, kind))
    }

    /// A source file.
    pub fn script(&mut self, path: &str, language: Language) -> BinaryId {
        let script = Binary::script(path, language);
        let id = hash_bytes(hash_bytes(seed::SCRIPT, &script.build_id), path.as_bytes());
        self.intern(id, || script)
    }

    /// The frame at an address in the kernel.
    pub fn kernel_frame(&mut self, address: u64) -> Frame {
        let binary = self.named(KERNEL, BinaryKind::Kernel);
        let base = *self.kernel_base.get_or_insert_with(|| {
            // Without the right to see kernel addresses, offsets stay addresses and get no names.
            let Some(base) = kernel_base() else { return 0 };
            self.changes.opened.push((binary, SymbolSource::Kernel { base }));
            base
        });
        Frame { binary: Some(binary), offset: address.wrapping_sub(base) }
    }

    /// The binary of a process's anonymous code. A process that may list that code gets its own.
    pub fn anonymous(&mut self, lists: Option<&GeneratedCode>) -> BinaryId {
        let Some(lists) = lists else { return self.named(ANONYMOUS, BinaryKind::Anonymous) };
        if let Some((_, binary)) = self.generated.get(&Rc::as_ptr(lists)) {
            return *binary;
        }
        let binary = self.intern(random_id(), || described_as(ANONYMOUS, BinaryKind::Anonymous));
        self.changes.opened.push((binary, SymbolSource::Jit(Arc::clone(lists))));
        self.generated.insert(Rc::as_ptr(lists), (Rc::downgrade(lists), binary));
        binary
    }

    /// The frames whose addresses a process has since listed under another name.
    pub fn take_reused(&self) -> Vec<Frame> {
        let mut frames = Vec::new();
        for (lists, binary) in self.generated.values() {
            let addresses = lists.upgrade().map(|lists| lists.take_reused()).unwrap_or_default();
            frames.extend(
                addresses.into_iter().map(|offset| Frame { binary: Some(*binary), offset }),
            );
        }
        frames
    }

    /// The binary of a mapped file.
    pub fn of_file(&mut self, file: &MappedFile) -> BinaryId {
        if let Some(binary) = file.binary.get() {
            return binary;
        }
        let elf = file.elf();
        let binary = self.intern(content_id(file), || Binary {
            path: file.path.to_string_lossy().into_owned(),
            build_id: elf.map(|elf| elf.build_id.clone()).unwrap_or_default(),
            segments: elf.map(|elf| elf.code.clone()).unwrap_or_default(),
            ..Binary::default()
        });
        let open_files = self.open_files.entry(binary).or_default();
        *open_files += 1;
        if *open_files == 1
            && let Some(elf) = elf
        {
            let open =
                OpenBinary { elf: elf.clone(), path: file.path.clone(), root: file.root.clone() };
            self.changes.opened.push((binary, SymbolSource::File(open)));
            // The symbolizer closes after it opens, so an earlier close would undo this.
            self.changes.closed.retain(|closed| *closed != binary);
        }
        file.binary.set(Some(binary));
        binary
    }

    /// Lets the symbolizer drop what it holds for a file that is no longer mapped.
    pub fn close(&mut self, file: &MappedFile) {
        let Some(binary) = file.binary.get() else { return };
        let Some(open_files) = self.open_files.get_mut(&binary) else { return };
        *open_files -= 1;
        if *open_files == 0 {
            self.changes.closed.push(binary);
        }
    }
}

fn described_as(name: &str, kind: BinaryKind) -> Binary {
    Binary { path: name.into(), kind: kind.into(), ..Binary::default() }
}

fn content_id(file: &MappedFile) -> u64 {
    match file.elf() {
        Some(elf) => elf.binary_id(&file.path),
        None => hash_bytes(seed::UNREADABLE_FILE, file.path.as_os_str().as_encoded_bytes()),
    }
}
