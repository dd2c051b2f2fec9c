//! The parts of an ELF file that unwinding and symbolization need.
//!
//! Everything is read with `pread`: a mapped file that shrinks would kill the collector.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, ReadCache};
use palpatine_common::mix;
use palpatine_profile::Segment;

/// Most bytes read of one section.
const SECTION_LIMIT: u64 = 512 << 20;

const LARGEST_SUMMED: u64 = 8 << 30;

const MOST_SEGMENTS: usize = 512;
const MOST_SECTIONS: usize = 8192;

/// Enough to notice that a file was rewritten in place.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Stamp {
    pub size: u64,
    pub modified: (i64, i64),
}

impl Stamp {
    pub fn of(file: &File) -> Option<Self> {
        let metadata = file.metadata().ok()?;
        Some(Self { size: metadata.len(), modified: (metadata.mtime(), metadata.mtime_nsec()) })
    }
}

pub struct Section {
    pub name: String,
    pub place: Segment,
    pub compressed: bool,
    /// Whether it may hold the names of sections or symbols, whatever its own name is.
    pub is_table: bool,
}

pub struct Elf {
    file: File,
    stamp: Stamp,
    /// The user that the file belongs to; for a copy, that of the original.
    pub owner: u32,
    pub is_arm64: bool,
    pub entry: u64,
    pub build_id: Vec<u8>,
    /// Loaded segments: all of them, and the executable ones.
    pub segments: Vec<Segment>,
    pub code: Vec<Segment>,
    /// Sections that have contents in this file.
    pub sections: Vec<Section>,
    pub eh_frame_hdr: Option<Segment>,
}

impl Elf {
    /// `None` unless it is a 64-bit little-endian ELF file.
    pub fn parse(file: File) -> Option<Self> {
        let stamp = Stamp::of(&file)?;
        let data = &ReadCache::new(Cursor { file: &file, position: 0, size: stamp.size });
        let header = FileHeader64::<LE>::parse(data).ok().filter(|h| h.is_little_endian())?;
        let counts = (header.phnum(LE, data).ok()?, header.shnum(LE, data).unwrap_or(0));
        if counts.0 > MOST_SEGMENTS || counts.1 > MOST_SECTIONS {
            return None;
        }
        let (mut segments, mut code, mut build_id, mut eh_frame_hdr) =
            (vec![], vec![], vec![], None);
        for program in header.program_headers(LE, data).ok()? {
            let (offset, size) = program.file_range(LE);
            let segment = Segment { offset, address: program.p_vaddr(LE), size };
            match program.p_type(LE) {
                elf::PT_LOAD => {
                    segments.push(segment);
                    code.extend((program.p_flags(LE) & elf::PF_X != 0).then_some(segment));
                }
                elf::PT_GNU_EH_FRAME => eh_frame_hdr = Some(segment),
                elf::PT_NOTE if size < 64 << 10 => {
                    let notes = program.notes(LE, data).ok().flatten().into_iter().flatten();
                    for note in notes.map_while(Result::ok) {
                        if note.name() == elf::ELF_NOTE_GNU
                            && note.n_type(LE) == elf::NT_GNU_BUILD_ID
                        {
                            build_id = note.desc().iter().copied().take(64).collect();
                        }
                    }
                }
                _ => {}
            }
        }
        let mut sections = Vec::new();
        if let Ok(table) = header.sections(LE, data) {
            let names = header.shstrndx(LE, data).unwrap_or(0);
            let linked: Vec<u32> = table.iter().map(|section| section.sh_link(LE)).collect();
            for (index, section) in (0..).zip(table.iter()) {
                let Some((offset, size)) = section.file_range(LE) else { continue };
                let name = table.section_name(LE, section).unwrap_or_default();
                sections.push(Section {
                    name: String::from_utf8_lossy(&name[..name.len().min(256)]).into(),
                    place: Segment { offset, address: section.sh_addr(LE), size },
                    compressed: section.sh_flags(LE) & u64::from(elf::SHF_COMPRESSED) != 0,
                    is_table: section.sh_type(LE) != elf::SHT_PROGBITS
                        || index == names
                        || linked.contains(&index),
                });
            }
        }
        let (entry, is_arm64) = (header.e_entry(LE), header.e_machine(LE) == elf::EM_AARCH64);
        Some(Self {
            owner: file.metadata().ok()?.uid(),
            file,
            stamp,
            is_arm64,
            entry,
            build_id,
            segments,
            code,
            sections,
            eh_frame_hdr,
        })
    }

    /// The same for a copy of `original`.
    pub fn parse_copy(copy: File, original: &File) -> Option<Self> {
        Some(Self { owner: original.metadata().ok()?.uid(), ..Self::parse(copy)? })
    }

    pub fn size(&self) -> u64 {
        self.stamp.size
    }

    /// False once the file has been rewritten in place, after which it must not be read.
    pub fn unchanged(&self) -> bool {
        Stamp::of(&self.file) == Some(self.stamp)
    }

    /// A path that opens this very file, even after it was deleted.
    pub fn handle(&self) -> PathBuf {
        crate::paths::handle(&self.file)
    }

    pub fn read(&self, offset: u64, size: u64) -> Option<Vec<u8>> {
        if size > SECTION_LIMIT || offset.checked_add(size)? > self.stamp.size {
            return None;
        }
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    }

    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.name == name)
    }

    /// The addresses of symbols that it defines. All are `None` unless it knows the first name.
    pub fn addresses_of<const N: usize>(&self, names: [&str; N]) -> [Option<u64>; N] {
        let [table, strings] = if self.section(".dynsym").is_some() {
            [".dynsym", ".dynstr"]
        } else {
            [".symtab", ".strtab"]
        };
        let (strings, mut found) = (self.contents(strings).unwrap_or_default(), [None; N]);
        if strings.split(|byte| *byte == 0).any(|name| name.ends_with(names[0].as_bytes())) {
            let table = self.contents(table).unwrap_or_default();
            for symbol in object::slice_from_all_bytes::<elf::Sym64<LE>>(&table)
                .unwrap_or_default()
                .iter()
                .filter(|symbol| symbol.st_shndx.get(LE) != elf::SHN_UNDEF)
            {
                let rest = strings.get(symbol.st_name.get(LE) as usize..).unwrap_or_default();
                let is_it = |name: &&str| {
                    rest.strip_prefix(name.as_bytes()).is_some_and(|after| after.starts_with(&[0]))
                };
                names
                    .iter()
                    .position(is_it)
                    .into_iter()
                    .for_each(|index| found[index] = Some(symbol.st_value.get(LE)));
            }
        }
        found
    }

    /// The bytes of its DWARF sections, once they are decompressed.
    pub fn dwarf_size(&self) -> u64 {
        let size = |Section { place, compressed, .. }: &Section| {
            let header = self.read(place.offset, 16).filter(|_| *compressed);
            header
                .and_then(|header| header.last_chunk().copied())
                .map_or(place.size, u64::from_le_bytes)
        };
        self.sections
            .iter()
            .filter(|section| section.name.starts_with(".debug_"))
            .map(size)
            .fold(0, u64::saturating_add)
    }

    /// A section's contents, decompressed.
    pub fn contents(&self, name: &str) -> Option<Vec<u8>> {
        let (section, mut plain) = (self.section(name)?, Vec::new());
        if !section.compressed {
            return self.read(section.place.offset, section.place.size);
        }
        self.unpack(section, &mut plain).map(|()| plain)
    }

    /// Fails unless a compressed section has the size that it states, and that is within bounds.
    pub fn unpack(&self, section: &Section, into: &mut impl io::Write) -> Option<()> {
        let bytes = self.read(section.place.offset, section.place.size)?;
        let (header, packed) = object::from_bytes::<elf::CompressionHeader64<LE>>(&bytes).ok()?;
        let decoder: Box<dyn Read> = match header.ch_type.get(LE) {
            elf::ELFCOMPRESS_ZLIB => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
            elf::ELFCOMPRESS_ZSTD => Box::new(zstd::Decoder::with_buffer(packed).ok()?),
            _ => return None,
        };
        let size = Some(header.ch_size.get(LE))
            .filter(|size| *size <= SECTION_LIMIT.min(self.size().saturating_mul(1000)))?;
        (io::copy(&mut decoder.take(size + 1), into).ok()? == size).then_some(())
    }

    /// The address and contents of `.eh_frame`, which is found without section headers too.
    pub fn eh_frame(&self) -> Option<(u64, Vec<u8>)> {
        let place = self.section(".eh_frame").map(|section| section.place).or_else(|| {
            let index = self.eh_frame_hdr?;
            let bytes = self.read(index.offset, index.size)?;
            let bases = gimli::BaseAddresses::default().set_eh_frame_hdr(index.address);
            let parsed =
                gimli::EhFrameHdr::new(&bytes, gimli::LittleEndian).parse(&bases, 8).ok()?;
            let address = parsed.eh_frame_ptr().direct().ok()?;
            let segment =
                self.segments.iter().find(|s| address.wrapping_sub(s.address) < s.size)?;
            let into = address.wrapping_sub(segment.address);
            Some(Segment {
                offset: segment.offset.checked_add(into)?,
                address,
                size: segment.size - into,
            })
        })?;
        Some((place.address, self.read(place.offset, place.size)?))
    }

    /// An id that is the same on every host. Without a build id it covers the file's size and up
    /// to 4 MiB of it, spread evenly.
    pub fn content_id(&self) -> u64 {
        const PIECES: u64 = 64;
        let hash =
            |seed, bytes: &[u8]| bytes.iter().fold(seed, |hash, byte| mix(hash, u64::from(*byte)));
        if !self.build_id.is_empty() {
            return hash(1, &self.build_id);
        }
        let stride = self.size().div_ceil(PIECES).max(1);
        (0..self.size()).step_by(stride as usize).fold(self.size(), |id, offset| {
            let piece = self.read(offset, stride.min(1 << 16).min(self.size() - offset));
            mix(id, u64::from(crc32fast::hash(&piece.unwrap_or_default())))
        })
    }

    /// The CRC-32 of the whole file, as a debug link states it.
    pub fn checksum(&self) -> Option<u32> {
        // A sparse file can be of any size.
        let mut hasher = (self.size() <= LARGEST_SUMMED).then(crc32fast::Hasher::new)?;
        for offset in (0..self.size()).step_by(1 << 20) {
            hasher.update(&self.read(offset, (self.size() - offset).min(1 << 20))?);
        }
        Some(hasher.finalize())
    }
}

/// A position of its own in a file that threads share.
struct Cursor<'a> {
    file: &'a File,
    position: u64,
    size: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(into, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Cursor<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::End(distance) => self.size.saturating_add_signed(distance),
            SeekFrom::Current(distance) => self.position.saturating_add_signed(distance),
        };
        Ok(self.position)
    }
}
