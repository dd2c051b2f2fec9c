//! The address spaces in a `perf.data` file.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use linux_perf_data::PerfFile;
use linux_perf_data::linux_perf_event_reader::SampleRecord;
use palpatine_common::unwind::{Cursor, Ending, Rule, table};
use palpatine_objects::address_space::{
    Address, AddressSpace, FileOffset, Frame, Mapping, Rules, StackCopy, Unwinder,
};
use palpatine_profile::{BinaryId, FrameId, Profile};
use rustc_hash::FxHashMap;

use super::files::{self, RecordedFile};
use crate::builder::{Builder, Call, KERNEL};

/// perf's numbers for x86-64's general registers, in DWARF's order.
const REGISTERS: [u64; 16] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23];
/// perf's number for x86-64's `ip`.
const IP: u64 = 8;
/// The pid of the kernel's own mappings.
const KERNEL_PID: i32 = -1;
/// Records are read in the order of their times, so only the present mappings are ever asked for.
const PRESENT: u64 = 0;

/// The rules in recorded files' tables. Where there is none, the frame pointer is followed.
struct FileRules;

impl Rules<RecordedFile> for FileRules {
    fn rule(&mut self, mapping: &Mapping<RecordedFile>, frame: Frame) -> Result<Rule, Ending> {
        let offset = mapping.offset_of(frame.address());
        let words = mapping.file.as_ref().and_then(|file| file.unwind_table());
        let rule = words
            .and_then(|words| table::find(|index| words.get(index as usize).copied(), offset.0));
        Ok(rule.unwrap_or(Rule::FRAME_POINTER))
    }
}

pub struct Spaces {
    /// By pid.
    spaces: FxHashMap<i32, AddressSpace<RecordedFile>>,
    unwinder: Unwinder,
    /// By path.
    files: FxHashMap<String, Rc<RecordedFile>>,
    /// The build ids in the file's header, by path.
    build_ids: FxHashMap<Vec<u8>, Vec<u8>>,
    /// The files that frames lie in.
    used: BTreeMap<BinaryId, Rc<RecordedFile>>,
    /// Whether both the recording and this machine are x86-64, without which no copy is unwound.
    is_x86_64: bool,
    /// Whether it was recorded on this very kernel, whose names we can look up.
    is_own_kernel: bool,
}

impl Spaces {
    pub fn new(header: &PerfFile) -> Self {
        let build_ids = header.build_ids().unwrap_or_default().into_values();
        let release = header.os_release().ok().flatten();
        let arch = header.arch().ok().flatten();
        Self {
            spaces: FxHashMap::default(),
            unwinder: Unwinder::default(),
            files: FxHashMap::default(),
            build_ids: build_ids.map(|info| (info.path, info.build_id)).collect(),
            used: BTreeMap::new(),
            is_x86_64: cfg!(target_arch = "x86_64") && arch.is_none_or(|arch| arch == "x86_64"),
            is_own_kernel: nix::sys::utsname::uname()
                .is_ok_and(|own| own.release().to_str() == release),
        }
    }

    /// Drops a process's mappings, at its `exec`.
    pub fn clear(&mut self, pid: i32) {
        self.spaces.remove(&pid);
    }

    /// Gives a new process its parent's mappings.
    pub fn fork(&mut self, parent: i32, child: i32) {
        if let Some(space) = self.spaces.get(&parent).map(AddressSpace::fork) {
            self.spaces.insert(child, space);
        }
    }

    /// Takes in the record of an executable mapping.
    pub fn map(
        &mut self,
        pid: i32,
        addresses: Range<u64>,
        mut offset: u64,
        mut path: String,
        build_id: Option<Vec<u8>>,
    ) {
        if path.starts_with("[kernel") {
            // This record has the address of `_text` for its offset, and offsets count from there.
            offset = addresses.start.wrapping_sub(offset);
            path = KERNEL.into();
        }
        let build_id = build_id.or_else(|| self.build_ids.get(path.as_bytes()).cloned());
        let file = self
            .files
            .entry(path.clone())
            .or_insert_with(|| Rc::new(RecordedFile::new(path, build_id)));
        let addresses = Address(addresses.start)..Address(addresses.end);
        let space = self.spaces.entry(pid).or_default();
        space.map(
            Mapping { addresses, offset: FileOffset(offset), file: Some(file.clone()) },
            PRESENT,
        );
        space.forget_history();
    }

    /// The user stack of a sample that has a copy of it, and whether it is complete.
    pub fn unwind(&mut self, pid: i32, sample: &SampleRecord) -> Option<(Vec<u64>, bool)> {
        let registers = sample.user_regs.as_ref().filter(|_| self.is_x86_64)?;
        let (room, copied) = sample.user_stack?;
        let general = REGISTERS.map(|number| registers.get(number).unwrap_or(0));
        let cursor = Cursor::new(registers.get(IP)?, general);
        let room = room.as_slice();
        let bytes = &room[..room.len().min(copied as usize)];
        let copy = StackCopy { cursor, is_64_bit: true, bytes: [bytes, &[]], is_cut: false };

        let Some(space) = self.spaces.get(&pid) else { return Some((Vec::new(), false)) };
        let mut stack = self.unwinder.unwind(space, PRESENT, &copy, &mut FileRules);
        // An address in no mapping is where the walk went astray, and no frame.
        stack.addresses.pop_if(|last| space.lookup(Address(*last), PRESENT).is_none());
        Some((stack.addresses, stack.ending == Ending::Complete))
    }

    /// The frame at an address. It gets its name from [`Self::name_frames`].
    pub fn frame(
        &mut self,
        pid: i32,
        address: u64,
        in_kernel: bool,
        builder: &mut Builder,
    ) -> FrameId {
        let space = self.spaces.get(if in_kernel { &KERNEL_PID } else { &pid });
        match space.and_then(|space| space.lookup(Address(address), PRESENT)) {
            Some(mapping @ Mapping { file: Some(file), .. }) => {
                let binary = builder.binary(&file.path);
                if let Some(binary) = binary {
                    self.used.entry(binary).or_insert_with(|| file.clone());
                }
                builder.frame(binary, mapping.offset_of(Address(address)).0, &[])
            }
            _ if in_kernel => {
                let kernel = builder.binary(KERNEL);
                builder.frame(kernel, 0, &[])
            }
            _ => builder.frame(None, 0, &[Call::named("[unknown]")]),
        }
    }

    /// Names all frames, with the files that this machine has.
    pub fn name_frames(&self, profile: &mut Profile) {
        files::name_frames(profile, &self.used, self.is_own_kernel);
    }
}
