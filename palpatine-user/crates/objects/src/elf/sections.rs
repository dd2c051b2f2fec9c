//! The contents of sections, which may be compressed.

use std::io::{self, Read, Write};
use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{CompressionHeader64, ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD};
use palpatine_profile::Segment;

use super::{Compression, Elf, LARGEST_READ, Section};

/// How many times the size of its whole file one section may have once it is decompressed.
const MOST_EXPANSION: u64 = 1000;

/// What a compressed section starts with.
struct Header<'a> {
    /// An `ELFCOMPRESS_` number.
    algorithm: u32,
    /// Of the contents once they are decompressed.
    size: u64,
    rest: &'a [u8],
}

impl<'a> Header<'a> {
    const LONGEST: u64 = size_of::<CompressionHeader64<LE>>() as u64;

    fn parse(bytes: &'a [u8], compression: Compression) -> Option<Self> {
        if compression == Compression::Gnu {
            let (size, rest) = bytes.strip_prefix(b"ZLIB")?.split_first_chunk()?;
            return Some(Self {
                algorithm: ELFCOMPRESS_ZLIB,
                size: u64::from_be_bytes(*size),
                rest,
            });
        }
        let (header, rest) = object::from_bytes::<CompressionHeader64<LE>>(bytes).ok()?;
        Some(Self { algorithm: header.ch_type.get(LE), size: header.ch_size.get(LE), rest })
    }
}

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
        self.contents_of(self.section(name)?)
    }

    /// A section's contents, decompressed. Of a 32-bit file it gives only DWARF and the `.gnu_debug`
    /// sections, since the readers of the others expect 64-bit layouts.
    pub(crate) fn contents_of(&self, section: &Section) -> Option<Vec<u8>> {
        if self.is_32_bit && !section.is_dwarf() && !section.name.starts_with(".gnu_debug") {
            return None;
        }
        if section.compression.is_none() {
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
        let Header { algorithm, size: stated_size, rest: compressed } =
            Header::parse(&bytes, section.compression?)?;
        if stated_size > LARGEST_READ.min(self.size().saturating_mul(MOST_EXPANSION)) {
            return None;
        }
        let decoder: Box<dyn Read> = match algorithm {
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
        let compression = section.compression?;
        let start = self.read(section.extent.offset, Header::LONGEST.min(section.extent.size))?;
        Some(Header::parse(&start, compression)?.size)
    }

    /// The file of symbols that `.gnu_debugdata` holds, which Fedora and its kin call MiniDebugInfo.
    pub(crate) fn embedded_symbols(&self) -> Option<Self> {
        const MOST_DECODER_KB: u32 = 128 << 10;
        const MOST_BYTES: u64 = 128 << 20;
        let compressed = self.contents(".gnu_debugdata")?;
        let decoder = lzma_rust2::XzReader::new_mem_limit(&compressed[..], true, MOST_DECODER_KB);
        let mut file = crate::paths::file_in_memory().ok()?;
        io::copy(&mut decoder.take(MOST_BYTES), &mut file).ok()?;
        Self::parse(file)
    }

    /// The size of `.eh_frame`, or 0 if no section has that name.
    pub fn unwind_bytes(&self) -> u64 {
        self.section(".eh_frame").map_or(0, |section| section.extent.size)
    }

    /// The address and the contents of `.eh_frame`, which is found without section headers too.
    pub(crate) fn eh_frame(&self) -> Option<(u64, Vec<u8>)> {
        let extent = match self.section(".eh_frame") {
            _ if self.is_32_bit => return None,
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
