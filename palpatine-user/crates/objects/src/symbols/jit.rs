//! Names for generated code, from `/tmp/perf-PID.map` and jitdump files. Both grow while the process
//! runs, and some runtimes write them only at their end.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use bytes::Buf;
use palpatine_profile::FrameId;

use super::{Call, Found};
use crate::paths;

/// Bytes that are kept of a name, and that are read of a file.
const LONGEST_NAME: usize = 1024;
const LARGEST_FILE: u64 = 1 << 30;
/// What an entry takes in memory besides its name.
const ENTRY_BYTES: usize = 64;
const DUMP_MAGIC: u32 = 0x4a69_5444;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;

/// Where a process lists its generated code.
pub struct JitFiles {
    /// Its own `/tmp`, and its pid in its own namespace.
    pub tmp_folder: Option<File>,
    pub pid: u32,
    pub uid: u32,
    pub started: SystemTime,
    /// The jitdump that it has mapped.
    pub dump: OnceLock<File>,
    /// Whether a list of CPython's trampolines is there because we asked, and so is ours to delete.
    pub delete_map_at_exit: bool,
    /// Its folder in `/proc`. After an `exec`, the next interpreter goes on with the same list.
    pub proc_folder: std::path::PathBuf,
}

impl JitFiles {
    fn map_path(&self) -> Option<std::path::PathBuf> {
        Some(paths::handle(self.tmp_folder.as_ref()?).join(format!("perf-{}.map", self.pid)))
    }

    /// Anyone can put something under that name, and an earlier process may have left it.
    fn open_map(&self) -> Option<File> {
        let file =
            paths::open_place(&paths::place(&self.map_path()?, libc::O_NOFOLLOW).ok()?).ok()?;
        let found = file.metadata().ok()?;
        // A process may have given up root since it made the file.
        let is_own = found.uid() == self.uid || found.uid() == 0 && found.mode() & 0o004 != 0;
        (is_own && found.nlink() == 1 && found.modified().ok()? >= self.started).then_some(file)
    }
}

impl Drop for JitFiles {
    fn drop(&mut self) {
        let mut start = [0; 64];
        if self.delete_map_at_exit
            && !self.proc_folder.join("root").exists()
            && self.open_map().is_some_and(|mut file| file.read(&mut start).is_ok())
            && start.windows(5).any(|part| part == b" py::")
        {
            // It is only litter if this fails.
            self.map_path().into_iter().for_each(|path| _ = std::fs::remove_file(path));
        }
    }
}

/// By start address: the end and the name. Newer code replaces what it overlaps.
#[derive(Default)]
struct Listing(BTreeMap<u64, (u64, Box<str>)>);

impl Listing {
    /// `room` is how many more bytes all listings may take.
    fn add(&mut self, start: u64, size: u64, name: &[u8], room: &mut usize) {
        let end = start.saturating_add(size);
        while let Some((&old, _)) = self.0.range(..end).next_back().filter(|(_, old)| old.0 > start)
        {
            *room += self.0.remove(&old).map_or(0, |(_, name)| ENTRY_BYTES + name.len());
        }
        let name = String::from_utf8_lossy(&name[..name.len().min(LONGEST_NAME)]);
        if let Some(left) = room.checked_sub(ENTRY_BYTES + name.len()).filter(|_| start < end) {
            *room = left;
            self.0.insert(start, (end, name.into()));
        }
    }

    /// Reads whole lines of `START SIZE NAME`, and returns their bytes and the last one.
    fn read_map(&mut self, mut input: impl BufRead, room: &mut usize) -> (u64, Vec<u8>) {
        let (mut read, mut line, mut last) = (0, Vec::new(), Vec::new());
        loop {
            line.clear();
            input.by_ref().take(1 << 16).read_until(b'\n', &mut line).ok();
            if !line.ends_with(b"\n") && line.len() < 1 << 16 {
                return (read, last);
            }
            read += line.len() as u64;
            let mut fields = line.trim_ascii().splitn(3, |byte| *byte == b' ');
            let mut number = || {
                u64::from_str_radix(
                    str::from_utf8(fields.next()?).ok()?.trim_start_matches("0x"),
                    16,
                )
                .ok()
            };
            if let (Some(start), Some(size), Some(name)) = (number(), number(), fields.next()) {
                self.add(start, size, name, room);
            }
            std::mem::swap(&mut last, &mut line);
        }
    }

    /// Reads the whole records from `at` on, and returns where it got to.
    fn read_dump(&mut self, file: &File, mut at: u64, room: &mut usize) -> u64 {
        let (size, mut buffer) = (
            file.metadata().map_or(0, |found| found.len().min(LARGEST_FILE)),
            [0; 64 + LONGEST_NAME],
        );
        while let Ok(length @ 16..) = file.read_at(&mut buffer, at) {
            let mut head = &buffer[..];
            let (kind, second, third) = (head.get_u32_le(), head.get_u32_le(), head.get_u32_le());
            // The file's header has its size in the third word, and a record in the second.
            let whole = if at == 0 { third } else { second } as usize;
            if at == 0 && kind != DUMP_MAGIC || whole < 16 || at + whole as u64 > size {
                break;
            }
            at += whole as u64;
            // What follows the time, the pid, the tid and the mapping's address.
            let Some(mut body) =
                buffer[..length.min(whole)].get(32..).filter(|body| body.len() >= 24)
            else {
                continue;
            };
            let (start, second, third) = (body.get_u64_le(), body.get_u64_le(), body.get_u64_le());
            if kind == CODE_LOAD {
                self.add(
                    start,
                    second,
                    body.split(|byte| *byte == 0).next().unwrap_or_default(),
                    room,
                );
            } else if kind == CODE_MOVE
                && let Some((_, name)) = self.0.get(&start).cloned()
            {
                self.add(second, third, name.as_bytes(), room);
            }
        }
        at
    }
}

pub struct Jit {
    files: Arc<JitFiles>,
    listing: Listing,
    /// How far each file has been read, and the map's last line.
    map_read: (u64, Vec<u8>),
    dump_read: u64,
    /// Frames without a name so far, with their addresses.
    pub unnamed: Vec<(FrameId, u64)>,
}

impl Jit {
    pub fn new(files: Arc<JitFiles>) -> Self {
        Self {
            files,
            listing: Listing::default(),
            map_read: Default::default(),
            dump_read: 0,
            unnamed: Vec::new(),
        }
    }

    /// What it takes of the room that it was given.
    pub fn bytes(&self) -> usize {
        self.listing.0.values().map(|(_, name)| ENTRY_BYTES + name.len()).sum()
    }

    /// Reads what the files have gained, and takes out the frames that have a name now.
    pub(super) fn resolve(&mut self, room: &mut usize) -> Vec<(FrameId, Found)> {
        if self.unnamed.is_empty() {
            return Vec::new();
        }
        if let Some(mut file) = self.files.open_map() {
            // A JVM writes its map anew each time that it is asked.
            let (read, last) = &self.map_read;
            let mut there = vec![0; last.len()];
            let from = if file.read_exact_at(&mut there, read - last.len() as u64).is_ok()
                && there == *last
            {
                *read
            } else {
                0
            };
            if file.seek(SeekFrom::Start(from)).is_ok()
                && let (gained @ 1.., last) =
                    self.listing.read_map(BufReader::new(file.take(LARGEST_FILE - from)), room)
            {
                self.map_read = (from + gained, last);
            }
        }
        if let Some(dump) = self.files.dump.get() {
            self.dump_read = self.listing.read_dump(dump, self.dump_read, room);
        }
        let mut named = Vec::new();
        self.unnamed.retain(|(frame, address)| {
            let entry =
                self.listing.0.range(..=address).next_back().filter(|(_, (end, _))| address < end);
            named.extend(entry.map(|(start, (_, name))| {
                (*frame, Found { start: *start, size: 0, calls: vec![call(name)] })
            }));
            entry.is_none()
        });
        named
    }
}

/// CPython's trampolines are named `py::FUNCTION:FILE`.
fn call(name: &str) -> Call {
    match name.strip_prefix("py::").and_then(|rest| rest.split_once(':')) {
        Some((function, file)) => {
            Call { symbol: function.into(), source: Some(file.into()), line: 0 }
        }
        None => Call::named(name),
    }
}

#[cfg(feature = "fuzz")]
pub fn fuzz_lists(map: &[u8], dump: &File) {
    let (mut listing, mut room) = (Listing::default(), 4096);
    listing.read_map(map, &mut room);
    listing.read_dump(dump, 0, &mut room);
    listing.0.values().for_each(|(_, name)| drop(call(name)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn newer_code_replaces_older_and_a_half_line_waits() {
        let (mut listing, mut room) = (Listing::default(), 2 * ENTRY_BYTES + 12);
        let text = "10 10 old\n0x20 0x10 has space\r\nnonsense\n18 4 new\n40 4 no room\n50 4 hal";
        assert_eq!(listing.read_map(text.as_bytes(), &mut room).0, text.len() as u64 - 8);
        assert_eq!(
            listing.0.iter().map(|(start, (_, name))| (*start, &**name)).collect::<Vec<_>>(),
            [(0x18, "new"), (0x20, "has space")]
        );
    }
}
