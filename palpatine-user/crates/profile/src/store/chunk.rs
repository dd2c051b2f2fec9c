//! The framing of a recording: a preamble, then checksummed, compressed chunks.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BufMut};
use prost::Message;

use crate::Interval;

const MAGIC: &[u8; 8] = b"\x89PLP\r\n\x1a\n";
const VERSION: u32 = 1;
/// Starts every chunk, so that a reader can find the next one after damage.
const MARK: &[u8; 4] = b"\xffplc";
const HEADER: usize = 37;
/// Most bytes in a chunk, compressed or not. Writers stay far below it.
const LIMIT: u32 = 256 << 20;
/// Past one such chunk, how many times its size a file may unpack to.
const MOST_EXPANSION: u64 = 1000;
const LEVEL: i32 = 3;

/// What a chunk holds. Readers skip kinds that they don't know.
pub mod kind {
    pub const META: u8 = 1;
    pub const DEFINITIONS: u8 = 2;
    pub const DATA: u8 = 3;
    pub const SYMBOLS: u8 = 4;
}

/// Whether a file that starts with these bytes is a recording.
pub fn is_recording(start: &[u8]) -> bool {
    start.starts_with(MAGIC)
}

pub fn preamble() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

pub struct Encoder(zstd::bulk::Compressor<'static>);

impl Encoder {
    pub fn new() -> io::Result<Self> {
        zstd::bulk::Compressor::new(LEVEL).map(Self)
    }

    /// Appends a chunk to `out`.
    pub fn put(
        &mut self,
        out: &mut Vec<u8>,
        kind: u8,
        span: Interval,
        message: &impl Message,
    ) -> io::Result<()> {
        self.put_plain(out, kind, span, &message.encode_to_vec())
    }

    fn put_plain(
        &mut self,
        out: &mut Vec<u8>,
        kind: u8,
        span: Interval,
        plain: &[u8],
    ) -> io::Result<()> {
        let packed = self.0.compress(plain)?;
        if plain.len().max(packed.len()) > LIMIT as usize {
            return Err(io::Error::other("a chunk is over the format's limit of 256 MiB"));
        }
        let start = out.len();
        out.put_slice(MARK);
        out.put_u8(kind);
        out.put_u32_le(packed.len() as u32);
        out.put_u32_le(plain.len() as u32);
        out.put_u64_le(span.start);
        out.put_u64_le(span.end);
        out.put_u32_le(crc32fast::hash(&packed));
        out.put_u32_le(crc32fast::hash(&out[start..]));
        out.put_slice(&packed);
        Ok(())
    }
}

pub struct Header {
    pub kind: u8,
    /// The time that the chunk's data covers. Hopping from header to header gives a time index.
    pub span: Interval,
    packed: u32,
    plain: u32,
    checksum: u32,
}

impl Header {
    fn parse(bytes: &[u8; HEADER]) -> Option<Self> {
        let (covered, mut own_checksum) = bytes.split_at(HEADER - 4);
        let mut fields = covered.strip_prefix(MARK)?;
        let header = Self {
            kind: fields.get_u8(),
            packed: fields.get_u32_le(),
            plain: fields.get_u32_le(),
            span: Interval { start: fields.get_u64_le(), end: fields.get_u64_le() },
            checksum: fields.get_u32_le(),
        };
        let intact = crc32fast::hash(covered) == own_checksum.get_u32_le();
        (intact && header.packed.max(header.plain) <= LIMIT).then_some(header)
    }
}

/// Reads chunks in order, stepping over damage.
pub struct Decoder<R> {
    input: BufReader<R>,
    zstd: zstd::bulk::Decompressor<'static>,
    /// Bytes between the input's position and the end that the file had when it was opened.
    left: u64,
    /// Bytes of the current chunk's body that were not read.
    unread: u32,
    /// How many more bytes may be unpacked.
    allowance: u64,
    /// Places where chunks were damaged.
    pub damaged: u64,
    /// Whether the file ends in the middle of a chunk.
    pub cut: bool,
}

impl<R: Read + Seek> Decoder<R> {
    pub fn new(mut input: R) -> Result<Self> {
        let size = input.seek(SeekFrom::End(0))?;
        input.rewind()?;
        let mut input = BufReader::with_capacity(1 << 16, input);
        let mut start = [0; 12];
        input.read_exact(&mut start).context("the recording is cut off in its first bytes")?;
        ensure!(is_recording(&start), "this is not a palpatine recording");
        let version = (&start[8..]).get_u32_le();
        ensure!(
            version <= VERSION,
            "the recording has format version {version} and this palpatine reads up to {VERSION}; upgrade palpatine"
        );
        let zstd = zstd::bulk::Decompressor::new()?;
        let left = size.saturating_sub(start.len() as u64);
        Ok(Self {
            input,
            zstd,
            left,
            unread: 0,
            allowance: size.saturating_mul(MOST_EXPANSION).max(LIMIT.into()),
            damaged: 0,
            cut: false,
        })
    }

    /// Moves to the next whole chunk.
    pub fn next(&mut self) -> io::Result<Option<Header>> {
        self.advance(i64::from(self.unread))?;
        self.unread = 0;
        let mut searching = false;
        while self.left >= HEADER as u64 {
            let mut bytes = [0; HEADER];
            self.input.read_exact(&mut bytes)?;
            self.left -= HEADER as u64;
            match Header::parse(&bytes) {
                Some(header) if u64::from(header.packed) > self.left => {
                    self.cut = true;
                    return Ok(None);
                }
                Some(header) => {
                    self.unread = header.packed;
                    return Ok(Some(header));
                }
                None => {
                    self.damaged += u64::from(!searching);
                    searching = true;
                    self.advance(1 - HEADER as i64)?;
                    let ahead = self.input.fill_buf()?;
                    let skip =
                        ahead.iter().position(|byte| *byte == MARK[0]).unwrap_or(ahead.len());
                    self.advance(self.left.min(skip as u64) as i64)?;
                }
            }
        }
        self.cut = self.left != 0 && !searching;
        Ok(None)
    }

    fn advance(&mut self, bytes: i64) -> io::Result<()> {
        self.left = self.left.saturating_add_signed(-bytes);
        self.input.seek_relative(bytes)
    }

    /// The current chunk's message, or `None` if it is damaged.
    pub fn body<M: Message + Default>(&mut self, header: &Header) -> io::Result<Option<M>> {
        let message = self.plain(header)?.and_then(|plain| M::decode(plain.as_slice()).ok());
        self.damaged += u64::from(message.is_none());
        Ok(message)
    }

    fn plain(&mut self, header: &Header) -> io::Result<Option<Vec<u8>>> {
        self.allowance = self.allowance.checked_sub(header.plain.into()).ok_or_else(|| {
            io::Error::other(format!(
                "it unpacks to over {MOST_EXPANSION} times its size, which no real recording does"
            ))
        })?;
        let mut packed = vec![0; header.packed as usize];
        self.input.read_exact(&mut packed)?;
        (self.left, self.unread) = (self.left - u64::from(header.packed), 0);
        Ok((crc32fast::hash(&packed) == header.checksum)
            .then(|| self.zstd.decompress(&packed, header.plain as usize).ok())
            .flatten())
    }
}

/// A recording whose chunks' bodies are those of `bytes`, mutated by its last bytes. A fuzzer
/// wouldn't get past the checksums and the compression otherwise.
#[cfg(feature = "fuzz")]
pub fn reframe(bytes: &[u8]) -> Vec<u8> {
    let mut chunks = Vec::new();
    if let Ok(mut decoder) = Decoder::new(io::Cursor::new(bytes)) {
        while let Ok(Some(header)) = decoder.next() {
            chunks.extend(decoder.plain(&header).ok().flatten().map(|plain| (header, plain)));
        }
    }
    let tail =
        bytes.len() - bytes.iter().rev().take(200).position(|byte| *byte == b'!').unwrap_or(0);
    for [chunk, high, low, value] in
        bytes[tail..].as_chunks().0.iter().map(|edit| edit.map(usize::from))
    {
        let count = chunks.len().max(1);
        if let Some((_, plain)) =
            chunks.get_mut(chunk % count).filter(|(_, plain)| !plain.is_empty())
        {
            let at = (high << 8 | low) % plain.len();
            plain[at] = value as u8;
        }
    }
    let (mut encoder, mut out) = (Encoder::new().expect("there is memory"), preamble());
    chunks.iter().for_each(|(header, plain)| {
        _ = encoder.put_plain(&mut out, header.kind, header.span, plain)
    });
    if chunks.is_empty() { bytes.to_vec() } else { out }
}
