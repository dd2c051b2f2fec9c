//! The framing of a recording: a preamble, then checksummed, compressed chunks.
//!
//! Each chunk is a header and a protobuf message that zstd has compressed. Numbers are
//! little-endian.
//!
//! | Bytes | Field of the header |
//! |---|---|
//! | 4 | [`SYNC_MARKER`] |
//! | 1 | the [`kind`] |
//! | 4, 4 | the body's size, compressed and uncompressed |
//! | 8, 8 | the start and the end of the time that it covers |
//! | 4 | CRC-32 of the compressed body |
//! | 4 | CRC-32 of the header up to here |

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BufMut};
use prost::Message;

use crate::Interval;

/// Built like PNG's signature, so that a transfer in text mode changes it.
const MAGIC: &[u8; 8] = b"\x89PLP\r\n\x1a\n";
const FORMAT_VERSION: u32 = 1;
const PREAMBLE_SIZE: usize = MAGIC.len() + size_of::<u32>();
/// Starts every chunk, so that a reader can find the next one after damage.
const SYNC_MARKER: &[u8; 4] = b"\xffplc";
const HEADER_SIZE: usize = 37;
/// Most bytes in a chunk's body, compressed or not. Writers stay far below it.
const MAX_BODY_SIZE: u32 = 256 << 20;
/// How many times its own size a file may unpack to, which stops a decompression bomb. A small file
/// may still unpack to [`MAX_BODY_SIZE`].
const MAX_EXPANSION: u64 = 1000;
const ZSTD_LEVEL: i32 = 3;

/// What a chunk holds. These are numbers and no enum, since readers skip kinds that they don't
/// know.
pub mod kind {
    /// Facts of the whole recording. It is the first chunk.
    pub const META: u8 = 1;
    /// New binaries, frames, stacks, processes, threads, step windows and residences, and the
    /// collector's accounts.
    pub const DEFINITIONS: u8 = 2;
    /// Samples and counter readings.
    pub const DATA: u8 = 3;
    /// Functions, source lines, machine code and loop measurements for earlier frames.
    pub const SYMBOLS: u8 = 4;
}

/// Whether a file that starts with these bytes is a recording.
pub fn is_recording(start: &[u8]) -> bool {
    start.starts_with(MAGIC)
}

/// The bytes before a recording's first chunk.
pub fn preamble() -> Vec<u8> {
    [&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat()
}

/// What can be known of a chunk without unpacking it.
pub struct Header {
    /// One of [`kind`], or a kind of a later version.
    pub kind: u8,
    /// The time that the chunk's data covers. Hopping from header to header gives a time index.
    pub span: Interval,
    compressed_size: u32,
    uncompressed_size: u32,
    body_checksum: u32,
}

impl Header {
    /// Whether a chunk of data may have any in this time.
    pub fn reaches(&self, time: Interval) -> bool {
        self.span.start <= time.end && time.start <= self.span.end
    }

    fn write(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.put_slice(SYNC_MARKER);
        out.put_u8(self.kind);
        out.put_u32_le(self.compressed_size);
        out.put_u32_le(self.uncompressed_size);
        out.put_u64_le(self.span.start);
        out.put_u64_le(self.span.end);
        out.put_u32_le(self.body_checksum);
        out.put_u32_le(crc32fast::hash(&out[start..]));
    }

    /// `None` unless the bytes are an intact header with sizes that are safe to allocate.
    fn parse(bytes: &[u8; HEADER_SIZE]) -> Option<Self> {
        let (covered, checksum) = bytes.split_last_chunk()?;
        let mut fields = covered.strip_prefix(SYNC_MARKER)?;
        let header = Self {
            kind: fields.get_u8(),
            compressed_size: fields.get_u32_le(),
            uncompressed_size: fields.get_u32_le(),
            span: Interval { start: fields.get_u64_le(), end: fields.get_u64_le() },
            body_checksum: fields.get_u32_le(),
        };
        let is_intact = crc32fast::hash(covered) == u32::from_le_bytes(*checksum);
        let fits = header.compressed_size.max(header.uncompressed_size) <= MAX_BODY_SIZE;
        (is_intact && fits).then_some(header)
    }
}

/// Makes chunks. It keeps zstd's working memory from one to the next.
pub struct Encoder {
    zstd: zstd::bulk::Compressor<'static>,
}

impl Encoder {
    pub fn new() -> io::Result<Self> {
        Ok(Self { zstd: zstd::bulk::Compressor::new(ZSTD_LEVEL)? })
    }

    /// Appends a chunk to `out`.
    pub fn put(
        &mut self,
        out: &mut Vec<u8>,
        kind: u8,
        span: Interval,
        message: &impl Message,
    ) -> io::Result<()> {
        self.put_bytes(out, kind, span, &message.encode_to_vec())
    }

    fn put_bytes(
        &mut self,
        out: &mut Vec<u8>,
        kind: u8,
        span: Interval,
        body: &[u8],
    ) -> io::Result<()> {
        let compressed = self.zstd.compress(body)?;
        if body.len().max(compressed.len()) > MAX_BODY_SIZE as usize {
            return Err(io::Error::other("a chunk is over the format's limit of 256 MiB"));
        }
        let header = Header {
            kind,
            span,
            compressed_size: compressed.len() as u32,
            uncompressed_size: body.len() as u32,
            body_checksum: crc32fast::hash(&compressed),
        };
        header.write(out);
        out.put_slice(&compressed);
        Ok(())
    }
}

/// A place in a file that a [`Decoder`] can go back to.
#[derive(Clone, Copy)]
pub struct Bookmark {
    remaining: u64,
}

/// Reads chunks in order, stepping over damage.
pub struct Decoder<R> {
    input: BufReader<R>,
    zstd: zstd::bulk::Decompressor<'static>,
    /// Bytes from the input's position to the end that the file had when it was opened. What a
    /// running recorder appends after that is not read.
    remaining: u64,
    /// The size of the current chunk's body, until that has been read.
    unread_body: u32,
    /// How many more bytes may be unpacked; see [`MAX_EXPANSION`].
    expansion_budget: u64,
    /// In how many places chunks were damaged.
    pub damaged: u64,
    /// Whether the file ends in the middle of a chunk.
    pub cut: bool,
}

impl<R: Read + Seek> Decoder<R> {
    /// Checks the preamble, and stops before the first chunk.
    pub fn new(mut input: R) -> Result<Self> {
        let size = input.seek(SeekFrom::End(0))?;
        input.rewind()?;
        let mut input = BufReader::with_capacity(1 << 16, input);
        let mut preamble = [0; PREAMBLE_SIZE];
        input.read_exact(&mut preamble).context("the recording is cut off in its first bytes")?;
        ensure!(is_recording(&preamble), "this is not a palpatine recording");
        let version = (&preamble[MAGIC.len()..]).get_u32_le();
        ensure!(
            version <= FORMAT_VERSION,
            "the recording has format version {version} and this palpatine reads up to {FORMAT_VERSION}; upgrade palpatine"
        );
        Ok(Self {
            input,
            zstd: zstd::bulk::Decompressor::new()?,
            remaining: size.saturating_sub(PREAMBLE_SIZE as u64),
            unread_body: 0,
            expansion_budget: size.saturating_mul(MAX_EXPANSION).max(MAX_BODY_SIZE.into()),
            damaged: 0,
            cut: false,
        })
    }

    /// Moves to the next whole chunk, past the body of the current one if that wasn't read.
    pub fn next(&mut self) -> io::Result<Option<Header>> {
        self.advance(i64::from(self.unread_body))?;
        self.unread_body = 0;
        let mut is_in_damage = false;
        while self.remaining >= HEADER_SIZE as u64 {
            let mut bytes = [0; HEADER_SIZE];
            self.read_exact(&mut bytes)?;
            let Some(header) = Header::parse(&bytes) else {
                if !is_in_damage {
                    self.damaged += 1;
                    is_in_damage = true;
                }
                self.resynchronize()?;
                continue;
            };
            if u64::from(header.compressed_size) > self.remaining {
                self.cut = true;
                return Ok(None);
            }
            self.unread_body = header.compressed_size;
            return Ok(Some(header));
        }
        self.cut = self.remaining != 0 && !is_in_damage;
        Ok(None)
    }

    /// After reading a bad header, moves to the next byte that could start a good one. That byte
    /// may lie inside the bad header.
    fn resynchronize(&mut self) -> io::Result<()> {
        self.advance(1 - HEADER_SIZE as i64)?;
        let ahead = self.input.fill_buf()?;
        let skip = ahead.iter().position(|byte| *byte == SYNC_MARKER[0]).unwrap_or(ahead.len());
        self.advance(self.remaining.min(skip as u64) as i64)
    }

    fn advance(&mut self, bytes: i64) -> io::Result<()> {
        self.remaining = self.remaining.saturating_add_signed(-bytes);
        self.input.seek_relative(bytes)
    }

    /// The caller has checked that so many bytes remain.
    fn read_exact(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        self.input.read_exact(bytes)?;
        self.remaining -= bytes.len() as u64;
        Ok(())
    }

    /// The current chunk's message. If it is damaged, that is counted and the result is `None`.
    pub fn body<M: Message + Default>(&mut self, header: &Header) -> io::Result<Option<M>> {
        let message = self.unpack(header)?.and_then(|body| M::decode(body.as_slice()).ok());
        if message.is_none() {
            self.damaged += 1;
        }
        Ok(message)
    }

    /// Keeps it from reading what was appended after `start` was taken. That must be the first place
    /// of another decoder of the same file, and this one must be at its own first.
    pub fn end_as_for(&mut self, start: Bookmark) {
        self.remaining = self.remaining.min(start.remaining);
    }

    /// Where the current chunk's body is, for [`Self::body_at`].
    pub fn bookmark(&self) -> Bookmark {
        Bookmark { remaining: self.remaining }
    }

    /// The message of a chunk that [`Self::next`] has passed, or an empty one if that is damaged.
    pub fn body_at<M: Message + Default>(
        &mut self,
        bookmark: Bookmark,
        header: &Header,
    ) -> io::Result<M> {
        self.advance(self.remaining as i64 - bookmark.remaining as i64)?;
        Ok(self.body(header)?.unwrap_or_default())
    }

    /// The current chunk's uncompressed body, or `None` if it is damaged.
    fn unpack(&mut self, header: &Header) -> io::Result<Option<Vec<u8>>> {
        let Some(budget) = self.expansion_budget.checked_sub(header.uncompressed_size.into())
        else {
            return Err(io::Error::other(format!(
                "it unpacks to over {MAX_EXPANSION} times its size, which no real recording does"
            )));
        };
        self.expansion_budget = budget;
        let mut compressed = vec![0; header.compressed_size as usize];
        self.read_exact(&mut compressed)?;
        self.unread_body = 0;
        if crc32fast::hash(&compressed) != header.body_checksum {
            return Ok(None);
        }
        Ok(self.zstd.decompress(&compressed, header.uncompressed_size as usize).ok())
    }
}

/// Turns a fuzzer's input into a recording with mutated messages and valid framing. Mutations of
/// the file itself would never get past the checksums and the compression.
///
/// The bytes after the input's last `!` are edits of four bytes each: a chunk, a big-endian
/// position in its body, and the new value. An input without any intact chunk stays as it is.
#[cfg(feature = "fuzz")]
pub fn reframe(input: &[u8]) -> Vec<u8> {
    const MAX_EDIT_BYTES: usize = 200;
    let mut chunks = Vec::new();
    if let Ok(mut decoder) = Decoder::new(io::Cursor::new(input)) {
        while let Ok(Some(header)) = decoder.next() {
            if let Ok(Some(body)) = decoder.unpack(&header) {
                chunks.push((header, body));
            }
        }
    }
    if chunks.is_empty() {
        return input.to_vec();
    }

    let edit_bytes = input.iter().rev().take(MAX_EDIT_BYTES).position(|byte| *byte == b'!');
    let (edits, _) = input[input.len() - edit_bytes.unwrap_or(0)..].as_chunks();
    for &[chunk, high, low, value] in edits {
        let chunk = usize::from(chunk) % chunks.len();
        let (_, body) = &mut chunks[chunk];
        if let Some(at) = usize::from(u16::from_be_bytes([high, low])).checked_rem(body.len()) {
            body[at] = value;
        }
    }

    let mut encoder = Encoder::new().expect("there is memory");
    let mut recording = preamble();
    for (header, body) in &chunks {
        // A chunk that has grown past the limit is left out.
        encoder.put_bytes(&mut recording, header.kind, header.span, body).ok();
    }
    recording
}
