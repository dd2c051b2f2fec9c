//! The index in `.eh_frame_hdr`, which finds one function's entry without reading the others.

use palpatine_profile::Segment;

use crate::elf::Elf;

/// The start of the header as all linkers write it: version 1, and the encodings of a relative
/// pointer, a 32-bit count, and an index of 32-bit distances from the header.
const USUAL_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
/// The header goes on with the address of `.eh_frame` and the count.
const COUNT_AT: u64 = 8;
const INDEX_AT: u64 = 12;
/// Each has a function's address, and then that of its entry.
const INDEX_ENTRY_BYTES: usize = 8;
/// Entries are a few hundred bytes at most, and this bounds the time that a crafted one takes.
const LONGEST_RECORD: u32 = 64 << 10;
/// Most are no longer than this, and so take only one read.
const USUAL_RECORD: u64 = 256;
/// A record starts with its length. A function's goes on with the distance back to its common part.
const LENGTH_BYTES: usize = 4;

/// An `.eh_frame` of two records: a function's entry (FDE), after its common part (CIE).
pub struct Excerpt {
    /// The address that `bytes` must be taken to have for the entry's relative addresses to be right.
    pub address: u64,
    pub bytes: Vec<u8>,
}

/// The functions that have an entry, sorted by address.
pub struct Index {
    /// The address that its entries count from.
    base: u64,
    entries: Vec<u8>,
}

impl Index {
    /// `None` if the file has no index, or an unusual one.
    pub fn of(elf: &Elf) -> Option<Self> {
        let header = elf.eh_frame_hdr.filter(|_| !elf.is_32_bit)?;
        if word_at(elf, header.offset)? != USUAL_HEADER {
            return None;
        }
        let count = u32::from_le_bytes(word_at(elf, header.offset + COUNT_AT)?);
        let entries =
            elf.read(header.offset + INDEX_AT, u64::from(count) * INDEX_ENTRY_BYTES as u64)?;
        Some(Self { base: header.address, entries })
    }

    /// The entry of the last function that starts at or before `address`. It may have ended before that.
    pub(super) fn excerpt(&self, elf: &Elf, address: u64) -> Option<Excerpt> {
        let entry_address = self.search(address)?;
        let mut entry = record(elf, entry_address)?;
        let back: &mut [u8; 4] = entry.get_mut(LENGTH_BYTES..)?.first_chunk_mut()?;
        let back_address = entry_address.checked_add(LENGTH_BYTES as u64)?;
        let mut bytes = record(elf, back_address.checked_sub(u32::from_le_bytes(*back).into())?)?;
        *back = ((bytes.len() + LENGTH_BYTES) as u32).to_le_bytes();

        let address = entry_address.checked_sub(bytes.len() as u64)?;
        bytes.extend(entry);
        Some(Excerpt { address, bytes })
    }

    /// The starts of the two successive functions that are furthest apart.
    pub(super) fn furthest_apart(&self) -> Option<[u64; 2]> {
        let start = |[function, _]: &[[u8; 4]; 2]| self.address(function);
        let pairs = self.entries().windows(2).map(|pair| [start(&pair[0]), start(&pair[1])]);
        pairs.max_by_key(|[first, second]| second.saturating_sub(*first))
    }

    /// The address of the entry that it has for `address`.
    fn search(&self, address: u64) -> Option<u64> {
        let entries = self.entries();
        let started = entries.partition_point(|[function, _]| self.address(function) <= address);
        entries[..started].last().map(|[_, entry]| self.address(entry))
    }

    /// For each function, the distances from `base` to its code and to its FDE.
    fn entries(&self) -> &[[[u8; 4]; 2]] {
        self.entries.as_chunks().0.as_chunks().0
    }

    /// The address at a signed distance from `base`.
    fn address(&self, distance: &[u8; 4]) -> u64 {
        self.base.wrapping_add_signed(i32::from_le_bytes(*distance).into())
    }
}

/// The record at one of the file's addresses, with its length.
fn record(elf: &Elf, address: u64) -> Option<Vec<u8>> {
    let offset = Segment::offset_of(&elf.segments, address)?;
    let mut bytes = elf.read(offset, USUAL_RECORD.min(elf.size().saturating_sub(offset)))?;
    let length = u32::from_le_bytes(*bytes.first_chunk()?);
    let size = Some(length).filter(|length| *length <= LONGEST_RECORD)? as usize + LENGTH_BYTES;
    if size > bytes.len() {
        return elf.read(offset, size as u64);
    }
    bytes.truncate(size);
    Some(bytes)
}

fn word_at(elf: &Elf, offset: u64) -> Option<[u8; 4]> {
    elf.read(offset, 4)?.try_into().ok()
}
