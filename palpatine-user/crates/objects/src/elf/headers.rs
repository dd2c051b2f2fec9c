//! Reads an ELF file's headers.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, ReadCache, ReadRef};
use palpatine_profile::Segment;

use super::{Compression, Elf, Section, Stamp};

/// A file with more segments or sections than these is refused, since both are searched linearly.
const MOST_SEGMENTS: usize = 512;
const MOST_SECTIONS: usize = 8192;
/// A segment of notes of this size or more isn't searched for a build id.
const LARGEST_NOTES: u64 = 64 << 10;
/// The bytes that are kept of a build id. Linkers write 20 by default.
const LONGEST_BUILD_ID: usize = 64;
/// The bytes that are kept of a section's name.
const LONGEST_SECTION_NAME: usize = 256;

impl Elf {
    /// `None` unless it is a little-endian ELF file. Damaged section headers cost only the
    /// sections, as a program runs without them too.
    pub fn parse(file: File) -> Option<Self> {
        let mut start = [0; 5];
        file.read_exact_at(&mut start, 0).ok()?;
        match start {
            [.., elf::ELFCLASS32] => Self::parse_as::<FileHeader32<LE>>(file),
            _ => Self::parse_as::<FileHeader64<LE>>(file),
        }
    }

    fn parse_as<Header: FileHeader<Endian = LE>>(file: File) -> Option<Self> {
        let stamp = Stamp::of(&file)?;
        let data = &ReadCache::new(Cursor { file: &file, position: 0, size: stamp.size });
        let header = Header::parse(data).ok()?;
        if !header.is_little_endian()
            || header.phnum(LE, data).ok()? > MOST_SEGMENTS
            || header.shnum(LE, data).unwrap_or(0) > MOST_SECTIONS
        {
            return None;
        }

        let mut segments = Vec::new();
        let mut code = Vec::new();
        let mut memory_end = 0;
        let mut build_id = Vec::new();
        let mut eh_frame_hdr = None;
        for program in header.program_headers(LE, data).ok()? {
            let (offset, size) = program.file_range(LE);
            let segment = Segment { offset, address: program.p_vaddr(LE).into(), size };
            match program.p_type(LE) {
                elf::PT_LOAD => {
                    segments.push(segment);
                    memory_end =
                        segment.address.saturating_add(program.p_memsz(LE).into()).max(memory_end);
                    if program.p_flags(LE) & elf::PF_X != 0 {
                        code.push(segment);
                    }
                }
                elf::PT_GNU_EH_FRAME => eh_frame_hdr = Some(segment),
                elf::PT_NOTE if size < LARGEST_NOTES => {
                    if let Some(id) = build_id_in(program, data) {
                        build_id = id.iter().copied().take(LONGEST_BUILD_ID).collect();
                    }
                }
                _ => {}
            }
        }
        if segments.is_empty() {
            build_id = build_id_in_sections(header, data).unwrap_or_default();
        }
        Some(Self {
            stamp,
            owner: file.metadata().ok()?.uid(),
            is_arm64: header.e_machine(LE) == elf::EM_AARCH64,
            entry_address: header.e_entry(LE).into(),
            is_32_bit: !header.is_class_64(),
            build_id,
            segments,
            code,
            memory_end,
            sections: sections(header, data),
            eh_frame_hdr,
            file,
        })
    }
}

/// The last GNU build id in a segment of notes.
fn build_id_in<'a>(
    segment: &'a impl ProgramHeader<Endian = LE>,
    data: impl ReadRef<'a>,
) -> Option<&'a [u8]> {
    let notes = segment.notes(LE, data).ok()??.map_while(Result::ok);
    let build_ids = notes
        .filter(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID);
    Some(build_ids.last()?.desc())
}

/// The GNU build id of a file without segments, such as the one that `dwz` makes.
fn build_id_in_sections<'a>(
    header: &impl FileHeader<Endian = LE>,
    data: impl ReadRef<'a>,
) -> Option<Vec<u8>> {
    let table = header.sections(LE, data).ok()?;
    let (_, section) = table.section_by_name(LE, b".note.gnu.build-id")?;
    let mut notes =
        (section.sh_size(LE).into() < LARGEST_NOTES).then(|| section.notes(LE, data))?.ok()??;
    Some(notes.next().ok()??.desc().iter().copied().take(LONGEST_BUILD_ID).collect())
}

/// The sections that have contents in the file. In a separate debug file, the code has none.
fn sections<'a>(header: &impl FileHeader<Endian = LE>, data: impl ReadRef<'a>) -> Vec<Section> {
    let Ok(table) = header.sections(LE, data) else { return Vec::new() };
    let names_index = header.shstrndx(LE, data).unwrap_or(0);
    // A symbol table links to the section that holds its names.
    let linked: Vec<u32> = table.iter().map(|section| section.sh_link(LE)).collect();
    let mut sections = Vec::new();
    for (index, section) in (0..).zip(table.iter()) {
        let Some((offset, size)) = section.file_range(LE) else { continue };
        let name = table.section_name(LE, section).unwrap_or_default();
        let name = String::from_utf8_lossy(&name[..name.len().min(LONGEST_SECTION_NAME)]);
        let has_flag = section.sh_flags(LE).into() & u64::from(elf::SHF_COMPRESSED) != 0;
        let (name, compression) = match name.strip_prefix(".zdebug_") {
            Some(rest) if !has_flag => (format!(".debug_{rest}"), Some(Compression::Gnu)),
            _ => (name.into(), has_flag.then_some(Compression::Standard)),
        };
        sections.push(Section {
            name,
            extent: Segment { offset, address: section.sh_addr(LE).into(), size },
            compression,
            may_be_table: section.sh_type(LE) != elf::SHT_PROGBITS
                || index == names_index
                || linked.contains(&index),
        });
    }
    sections
}

/// Reads a file from a position of its own. The descriptor's position is shared with its
/// duplicates, which other threads may use.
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
