//! What tells one build of a file from another.

use std::path::Path;

use palpatine_common::hash_bytes;
use palpatine_common::mix;

use super::Elf;

/// The size of the largest file that gets a checksum. A sparse file can be of any size at no cost.
const LARGEST_SUMMED: u64 = 8 << 30;

impl Elf {
    /// An id that is the same on every host, and is stored. Without a build id it covers the file's
    /// size and up to 4 MiB of it, in pieces that are spread evenly.
    pub fn content_id(&self) -> u64 {
        const PIECES: u64 = 64;
        const LARGEST_PIECE: u64 = 64 << 10;
        if !self.build_id.is_empty() {
            return hash_bytes(1, &self.build_id);
        }
        let stride = self.size().div_ceil(PIECES).max(1);
        let mut id = self.size();
        for offset in (0..self.size()).step_by(stride as usize) {
            let size = stride.min(LARGEST_PIECE).min(self.size() - offset);
            let piece = self.read(offset, size).unwrap_or_default();
            id = mix(id, crc32fast::hash(&piece).into());
        }
        id
    }

    /// The [`Binary::id`](palpatine_profile::Binary::id) of the file at `path`. Copies of one file share it,
    /// unless they differ in name or in what was stripped.
    pub fn binary_id(&self, path: &Path) -> u64 {
        let name = path.file_name().unwrap_or_default();
        hash_bytes(mix(self.content_id(), self.size()), name.as_encoded_bytes())
    }

    /// The CRC-32 of the whole file, as a debug link states it.
    pub(crate) fn checksum(&self) -> Option<u32> {
        const CHUNK: u64 = 1 << 20;
        if self.size() > LARGEST_SUMMED {
            return None;
        }
        let mut hasher = crc32fast::Hasher::new();
        for offset in (0..self.size()).step_by(CHUNK as usize) {
            hasher.update(&self.read(offset, CHUNK.min(self.size() - offset))?);
        }
        Some(hasher.finalize())
    }
}
