//! The jitdump format: a header, and then a record for each piece of code that is made or moved.
//!
//! Only the start of each record is read. The rest is the machine code, which isn't needed.

use std::fs::File;
use std::os::unix::fs::FileExt;

use bytes::Buf;

use super::listing::{LARGEST_FILE, LONGEST_NAME, Listing};
use crate::elf::until_nul;

/// `JiTD`.
const MAGIC: u32 = 0x4a69_5444;
/// The kinds of record `JIT_CODE_LOAD` and `JIT_CODE_MOVE`.
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;

/// Every record starts with its kind, its size and a time.
const PREFIX_BYTES: usize = 16;
/// Where a load or a move has its three numbers: after the prefix, the pid, the tid and the
/// address of the mapping.
const NUMBERS_AT: usize = 32;
const NUMBERS_BYTES: usize = 3 * 8;
/// The bytes that are read of a record, which are enough for its fields and its name.
const READ_BYTES: usize = 64 + LONGEST_NAME;

/// Adds the whole records from `position` on, and returns the position after the last of them.
pub fn read(file: &File, mut position: u64, listing: &mut Listing, room: &mut usize) -> u64 {
    let file_size = file.metadata().map_or(0, |metadata| metadata.len().min(LARGEST_FILE));
    let mut buffer = [0; READ_BYTES];
    while let Ok(length @ PREFIX_BYTES..) = file.read_at(&mut buffer, position) {
        let mut prefix = &buffer[..];
        let kind = prefix.get_u32_le();
        if position == 0 {
            // The file's header passes as a record of an unknown kind, but has a version before its
            // size.
            if kind != MAGIC {
                break;
            }
            prefix.advance(size_of::<u32>());
        }
        let size = prefix.get_u32_le() as usize;
        if size < PREFIX_BYTES || position + size as u64 > file_size {
            break;
        }
        add_record(kind, &buffer[..length.min(size)], listing, room);
        position += size as u64;
    }
    position
}

/// Applies a load or a move, of which `record` is the start. Other kinds of record name no code.
fn add_record(kind: u32, record: &[u8], listing: &mut Listing, room: &mut usize) {
    if record.len() < NUMBERS_AT + NUMBERS_BYTES {
        return;
    }
    let (mut numbers, rest) = record[NUMBERS_AT..].split_at(NUMBERS_BYTES);
    match kind {
        CODE_LOAD => {
            let address = numbers.get_u64_le();
            let size = numbers.get_u64_le();
            listing.add(address, size, until_nul(rest), room);
        }
        CODE_MOVE => {
            let old_address = numbers.get_u64_le();
            let new_address = numbers.get_u64_le();
            let size = numbers.get_u64_le();
            // The old place keeps its name, for the frames that were sampled before the move.
            if let Some(name) = listing.name_at(old_address).map(str::to_owned) {
                listing.add(new_address, size, name.as_bytes(), room);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use bytes::BufMut;

    use super::*;

    fn record(kind: u32, numbers: [u64; 3], rest: &[u8]) -> Vec<u8> {
        let mut record = Vec::new();
        record.put_u32_le(kind);
        record.put_u32_le((NUMBERS_AT + NUMBERS_BYTES + rest.len()) as u32);
        record.resize(NUMBERS_AT, 0);
        for number in numbers {
            record.put_u64_le(number);
        }
        record.put_slice(rest);
        record
    }

    #[test]
    fn moved_code_keeps_its_name_and_a_half_record_waits() {
        let mut dump = [MAGIC, 1, 40].map(u32::to_le_bytes).concat();
        dump.resize(40, 0);
        dump.extend(record(CODE_LOAD, [0x100, 4, 0], b"hot\0code"));
        dump.extend(record(CODE_MOVE, [0x100, 0x200, 4], &[0; 8]));
        let whole = dump.len() as u64;
        dump.extend(&record(CODE_LOAD, [0x300, 4, 1], b"late\0code")[..60]);
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&dump).unwrap();

        let mut listing = Listing::default();
        assert_eq!(read(&file, 0, &mut listing, &mut 4096), whole);
        assert_eq!(Vec::from_iter(listing.entries()), [(0x100, "hot"), (0x200, "hot")]);
    }
}
