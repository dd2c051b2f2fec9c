//! The contents of sections, which may be compressed.

use std::io::{self, Read, Write};
use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{CompressionHeader64, ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD};
use palpatine_profile::Segment;

use super::{Elf, LARGEST_READ, Section};

/// How many times the size of its whole file one section may have once it is decompressed.
const MOST_EXPANSION: u64 = 1000;

impl Section {
    pub(crate) fn is_dwarf(&self) -> bool {
        self.name.starts_with(".debug_")
    }

    /// The addresses that it has once it is loaded.
    pub(crate) fn addresses(&self) -> Range<u64> {
        self.extent.address..self.extent.address.saturating_add(self.extent.size)
    }
}

impl Elf {
    /// The first section with this name.
    pub(crate) fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.name == name)
    }

    pub(crate) fn has_section(&self, name: &str) -> bool {
        self.section(name).is_some()
    }

    /// A section's contents, decompressed.
    pub fn contents(&self, name: &str) -> Option<Vec<u8>> {
        let section = self.section(name)?;
        if !section.is_compressed {
            return self.read(section.extent.offset, section.extent.size);
        }
        let mut contents = Vec::new();
        self.decompress(section, &mut contents)?;
        Some(contents)
    }

    /// Writes a compressed section's contents to `out`. It fails unless they have the size that
    /// the section states, and that size is within bounds.
    pub(crate) fn decompress(&self, section: &Section, out: &mut impl Write) -> Option<()> {
        let bytes = self.read(section.extent.offset, section.extent.size)?;
        let (header, compressed) = object::from_bytes::<CompressionHeader64<LE>>(&bytes).ok()?;
        let stated_size = header.ch_size.get(LE);
        if stated_size > LARGEST_READ.min(self.size().saturating_mul(MOST_EXPANSION)) {
            return None;
        }
        let decoder: Box<dyn Read> = match header.ch_type.get(LE) {
            ELFCOMPRESS_ZLIB => Box::new(flate2::bufread::ZlibDecoder::new(compressed)),
            ELFCOMPRESS_ZSTD => Box::new(zstd::Decoder::with_buffer(compressed).ok()?),
            _ => return None,
        };
        // One byte more is enough to show that there is too much.
        let size = io::copy(&mut decoder.take(stated_size + 1), out).ok()?;
        (size == stated_size).then_some(())
    }

    /// The bytes that its DWARF sections claim to have once they are decompressed.
    pub(crate) fn dwarf_size(&self) -> u64 {
        let dwarf = self.sections.iter().filter(|section| section.is_dwarf());
        dwarf
            .map(|section| self.decompressed_size(section).unwrap_or(section.extent.size))
            .fold(0, u64::saturating_add)
    }

    /// The size that a section's compression header states, if it has one.
    fn decompressed_size(&self, section: &Section) -> Option<u64> {
        /// The header has the algorithm in 4 bytes, then 4 that are unused, then the size in 8.
        const UP_TO_SIZE: u64 = 16;
        if !section.is_compressed {
            return None;
        }
        let header = self.read(section.extent.offset, UP_TO_SIZE)?;
        Some(u64::from_le_bytes(*header.last_chunk()?))
    }

    /// The address and the contents of `.eh_frame`, which is found without section headers too.
    pub(crate) fn eh_frame(&self) -> Option<(u64, Vec<u8>)> {
        let extent = match self.section(".eh_frame") {
            Some(section) => section.extent,
            None => self.eh_frame_from_segment()?,
        };
        Some((extent.address, self.read(extent.offset, extent.size)?))
    }

    /// Follows the pointer in `.eh_frame_hdr`. That gives no size, so the result reaches to the end
    /// of the segment.
    fn eh_frame_from_segment(&self) -> Option<Segment> {
        const POINTER_BYTES: u8 = 8;
        let header = self.eh_frame_hdr?;
        let bytes = self.read(header.offset, header.size)?;
        let bases = gimli::BaseAddresses::default().set_eh_frame_hdr(header.address);
        let header = gimli::EhFrameHdr::new(&bytes, gimli::LittleEndian);
        let address = header.parse(&bases, POINTER_BYTES).ok()?.eh_frame_ptr().direct().ok()?;
        let distance_in = |segment: &Segment| address.wrapping_sub(segment.address);
        let segment = self.segments.iter().find(|segment| distance_in(segment) < segment.size)?;
        Some(Segment {
            offset: segment.offset.checked_add(distance_in(segment))?,
            address,
            size: segment.size - distance_in(segment),
        })
    }
}
