//! Other tools' formats.

mod builder;
mod counters;
pub mod firefox;
pub mod folded;
pub mod otlp;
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
use palpatine_profile::store;
use palpatine_profile::{Interval, Profile, Window};

/// Most bytes of a file that has to be in memory whole: a gzipped one, or pprof.
const LARGEST: u64 = 2 << 30;
/// Calls in one stack. Tables take time by the product of this and the number of stacks.
const DEEPEST: u32 = 1 << 16;
/// Bytes of text that its format is told from.
const HEAD: u64 = 1 << 20;

/// A profile's phases, for the formats that can carry them.
#[derive(Default)]
pub struct Marks {
    pub names: Vec<String>,
    /// For each sample, an index of `names`. Empty without phases.
    pub of_sample: Vec<u32>,
    pub stays: Vec<(Interval, u32)>,
}

/// Loads a file of any known format, recognised by its content.
pub fn read(mut input: impl Read + Seek, window: Window) -> Result<Profile> {
    let profile = if start(&mut input)?.starts_with(&[0x1f, 0x8b]) {
        read_gzipped(input, window)
    } else {
        read_plain(input, window)
    }?;
    let mut depths: Vec<u32> = Vec::with_capacity(profile.code.nodes.len());
    for node in &profile.code.nodes {
        let depth = depths
            .get(node.parent as usize)
            .map_or(0, |above| above + profile.code.lines[node.frame as usize].len() as u32);
        ensure!(depth <= DEEPEST, "it has a stack of over {DEEPEST} calls; cut its stacks shorter");
        depths.push(depth);
    }
    Ok(profile)
}

fn read_gzipped(input: impl Read, window: Window) -> Result<Profile> {
    let bytes = whole(MultiGzDecoder::new(input))
        .context("it is gzipped, but can't be unpacked; copy it again")?;
    read_plain(Cursor::new(bytes), window)
}

fn start(input: &mut (impl Read + Seek)) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    input.take(512).read_to_end(&mut start)?;
    ensure!(!start.is_empty(), "the file is empty; make it again");
    input.rewind()?;
    Ok(start)
}

fn whole(input: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(LARGEST + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= LARGEST, "it has more than 2 GiB");
    Ok(bytes)
}

fn read_plain(mut input: impl Read + Seek, window: Window) -> Result<Profile> {
    let start = start(&mut input)?;
    if store::is_recording(&start) {
        return store::read(input, window.interval());
    }
    if perf_data::is_perf_data(&start) {
        return perf_data::read(input, &start);
    }
    if start.iter().any(|byte| *byte < b'\t') && !start.starts_with(b"\x7fELF") {
        if let Some(profile) = pprof::decode(&whole(&mut input)?) {
            return pprof::convert(&profile);
        }
        input.rewind()?;
    }
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    read_text(BufReader::with_capacity(1 << 16, text))
}

fn read_text(mut input: impl BufRead) -> Result<Profile> {
    let mut head = Vec::new();
    input.by_ref().take(HEAD).read_to_end(&mut head)?;
    let text = String::from_utf8_lossy(&head).into_owned();
    let lines: Vec<&str> = text.split('\n').take(2000).collect();
    let input = Cursor::new(head).chain(input);
    let is_script = perf_script::is_script(&lines);
    if !is_script && !folded::is_folded(&lines) {
        return counters::read(input);
    }
    ensure!(
        !lines[0].trim_end().contains('\r'),
        "its lines end in carriage returns alone; convert it with `tr '\\r' '\\n'`"
    );
    if is_script { perf_script::read(input) } else { folded::read(input) }
}
