//! Other tools' formats: readers that load a file into a [`Profile`], and writers that export one.
//!
//! [`read`] tells formats apart by their content, never by a file's name. A new input format is a
//! module and an entry of `BINARY_FORMATS` or `TEXT_FORMATS`. A new output format is a public
//! module with a `write` function, which `palpatine export` lists.

mod builder;
mod counters;
pub mod firefox;
pub mod folded;
mod input;
mod marks;
pub mod otlp;
mod passed_over;
mod perf_data;
mod perf_script;
pub mod pprof;
pub mod svg;
#[cfg(test)]
mod tests;

use std::io::{BufRead, BufReader, Cursor, Read, Seek};

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use palpatine_profile::{Code, IdVec, Node, Profile, StackId, Window, store};

use self::input::{BUFFER_BYTES, Input, read_whole};
pub use self::marks::{MarkId, Marks, Stay};

/// Loads a file of one binary format. If the file has another, it returns `None` and leaves the
/// input at its start.
type BinaryFormat = fn(&mut Input) -> Result<Option<Profile>>;

/// A format that has a line for each stack or frame.
struct TextFormat {
    /// Whether a file with these first lines has the format. The last line may be cut off.
    recognises: fn(&[&str]) -> bool,
    /// Loads the whole file, which is UTF-8 and may have invalid bytes.
    read: fn(&mut dyn BufRead) -> Result<Profile>,
}

/// The binary formats, in the order in which they are tried. pprof has no magic number, so it is
/// last.
const BINARY_FORMATS: &[BinaryFormat] = &[read_recording, perf_data::read, pprof::read];

/// The text formats with stacks, in the order in which they are tried. Any other text is taken for
/// a counter trace.
const TEXT_FORMATS: &[TextFormat] = &[
    TextFormat { recognises: perf_script::recognises, read: perf_script::read },
    TextFormat { recognises: folded::recognises, read: folded::read },
];

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// The most calls in one stack. Tables take time by the product of this and the number of stacks.
const DEEPEST_STACK: u32 = 1 << 16;
/// The bytes of text that its format is told from.
const HEAD_BYTES: u64 = 1 << 20;
/// How many lines of [`HEAD_BYTES`] are looked at.
const HEAD_LINES: usize = 2000;

/// Loads a file of any known format, plain or gzipped.
///
/// Only a recording has a time index, so only there does `window` spare the reading of other times.
/// The caller has to narrow the profile in any case.
pub fn read(mut file: impl Read + Seek, window: Window) -> Result<Profile> {
    let input = Input::new(&mut file, window)?;
    let profile = if input.start.starts_with(&GZIP_MAGIC) {
        read_gzipped(input)?
    } else {
        read_plain(input)?
    };
    check_depth(&profile.code)?;
    Ok(profile)
}

/// Unpacks the file into memory first, since readers seek.
fn read_gzipped(input: Input) -> Result<Profile> {
    let bytes = read_whole(MultiGzDecoder::new(input.file))
        .context("it is gzipped, but can't be unpacked; copy it again")?;
    read_plain(Input::new(&mut Cursor::new(bytes), input.window)?)
}

/// Loads a file that isn't gzipped. One that no binary format claims is taken for text.
fn read_plain(mut input: Input) -> Result<Profile> {
    for read in BINARY_FORMATS {
        if let Some(profile) = read(&mut input)? {
            return Ok(profile);
        }
    }
    // A byte order mark selects UTF-16, as Windows tools write it. All else passes as UTF-8.
    let text =
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input.file);
    read_text(BufReader::with_capacity(BUFFER_BYTES, text))
}

/// Loads palpatine's own format.
fn read_recording(input: &mut Input) -> Result<Option<Profile>> {
    if !store::is_recording(&input.start) {
        return Ok(None);
    }
    store::read(&mut input.file, input.window.interval()).map(Some)
}

/// Tells the format from the first lines, and gives its reader those again with the rest.
fn read_text(mut text: impl BufRead) -> Result<Profile> {
    let mut head = Vec::new();
    text.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    let head_text = String::from_utf8_lossy(&head).into_owned();
    let lines: Vec<&str> = head_text.split('\n').take(HEAD_LINES).collect();
    let mut text = Cursor::new(head).chain(text);
    let Some(format) = TEXT_FORMATS.iter().find(|format| (format.recognises)(&lines)) else {
        return counters::read(text);
    };
    ensure!(
        !lines[0].trim_end().contains('\r'),
        "its lines end in carriage returns alone; convert it with `tr '\\r' '\\n'`"
    );
    (format.read)(&mut text)
}

/// Fails if a stack has more than [`DEEPEST_STACK`] calls, inlined ones included.
fn check_depth(code: &Code) -> Result<()> {
    let mut depths: IdVec<StackId, u32> = Vec::with_capacity(code.nodes.len()).into();
    for node in &code.nodes {
        let depth = match *node {
            Node::Root(_) => 0,
            Node::Call { parent, frame } => depths[parent] + code.lines[frame].len() as u32,
        };
        ensure!(
            depth <= DEEPEST_STACK,
            "it has a stack of over {DEEPEST_STACK} calls; cut its stacks shorter"
        );
        depths.push(depth);
    }
    Ok(())
}
