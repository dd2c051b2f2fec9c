//! Writing a recording. Every call leaves the file readable.

use std::io::{self, Write};

use super::chunk::{self, Encoder, kind};
use super::columns::{self, differences, stored};
use super::schema;
use crate::profile::{Accounts, Batch, Data, Definitions, Interval, Meta, Profile, Symbols};

/// How many entries each table has so far.
#[derive(Clone, Default)]
struct Lengths {
    binaries: u32,
    frames: u32,
    nodes: u32,
    processes: u32,
    threads: u32,
    functions: u32,
    sources: u32,
}

/// Returns the index of the first of `added` new entries.
fn extend(length: &mut u32, added: usize) -> u32 {
    std::mem::replace(length, *length + added as u32)
}

pub struct Writer<W> {
    output: W,
    encoder: Encoder,
    lengths: Lengths,
}

impl<W: Write> Writer<W> {
    pub fn new(mut output: W, meta: &Meta) -> io::Result<Self> {
        let mut encoder = Encoder::new()?;
        let mut bytes = chunk::preamble();
        encoder.put(&mut bytes, kind::META, Interval::default(), meta)?;
        output.write_all(&bytes)?;
        Ok(Self { output, encoder, lengths: Lengths::default() })
    }

    pub fn output(&mut self) -> &mut W {
        &mut self.output
    }

    /// A writer of what could follow the present end.
    pub fn fork(&self) -> io::Result<Writer<Vec<u8>>> {
        Ok(Writer { output: Vec::new(), encoder: Encoder::new()?, lengths: self.lengths.clone() })
    }

    pub fn batch(&mut self, batch: &Batch) -> io::Result<()> {
        let Batch { definitions: new, data, accounts } = batch;
        let lengths = &mut self.lengths;
        let definitions = schema::Definitions {
            first_binary: extend(&mut lengths.binaries, new.binaries.len()),
            binaries: new.binaries.clone(),
            first_frame: extend(&mut lengths.frames, new.frames.len()),
            frame_binaries: new.frames.iter().map(|frame| stored(frame.binary)).collect(),
            frame_offsets: differences(new.frames.iter().map(|frame| frame.offset)),
            first_node: extend(&mut lengths.nodes, new.nodes.len()),
            node_parents: differences(new.nodes.iter().map(|node| stored(node.parent))),
            node_frames: differences(new.nodes.iter().map(|node| node.frame)),
            first_process: extend(&mut lengths.processes, new.processes.len()),
            processes: new.processes.clone(),
            first_thread: extend(&mut lengths.threads, new.threads.len()),
            threads: new.threads.clone(),
            accounts: Some(accounts.clone()),
        };
        let mut bytes = Vec::new();
        self.encoder.put(&mut bytes, kind::DEFINITIONS, Interval::default(), &definitions)?;
        if let Some(span) = data.intervals.iter().reduce(Interval::hull) {
            self.encoder.put(&mut bytes, kind::DATA, span, &columns::encode(data))?;
        }
        self.output.write_all(&bytes)
    }

    pub fn symbols(&mut self, new: &Symbols) -> io::Result<()> {
        let lines =
            || new.lines.iter().flat_map(|(frame, lines)| lines.iter().map(|line| (*frame, *line)));
        let symbols = schema::Symbols {
            line_frames: differences(lines().map(|(frame, _)| frame)),
            line_functions: differences(lines().map(|(_, line)| line.function)),
            line_sources: lines().map(|(_, line)| stored(line.source)).collect(),
            line_numbers: lines().map(|(_, line)| line.number).collect(),
            first_function: extend(&mut self.lengths.functions, new.functions.len()),
            functions: new.functions.clone(),
            first_source: extend(&mut self.lengths.sources, new.sources.len()),
            sources: new.sources.clone(),
            bodies: new
                .bodies
                .iter()
                .map(|(function, body)| schema::Body {
                    function: *function,
                    bytes: body.bytes.clone(),
                    line_offsets: differences(body.lines.iter().map(|line| line.0)),
                    line_sources: body.lines.iter().map(|line| stored(line.1)).collect(),
                    line_numbers: differences(body.lines.iter().map(|line| line.2)),
                })
                .collect(),
        };
        let mut bytes = Vec::new();
        self.encoder.put(&mut bytes, kind::SYMBOLS, Interval::default(), &symbols)?;
        self.output.write_all(&bytes)
    }
}

/// Writes a loaded profile as a recording.
pub fn write_whole(out: impl Write, profile: &Profile) -> io::Result<()> {
    /// Entries of a table in one chunk, which keeps chunks far below their limit.
    const PART: usize = 1 << 18;
    fn part<T: Clone>(table: &[T], turn: usize) -> Vec<T> {
        table.chunks(PART).nth(turn).unwrap_or_default().to_vec()
    }
    let Profile { meta, code, data, span, .. } = profile;
    let accounts = Accounts {
        start_ns: span.start,
        end_ns: span.end,
        finished: true,
        ..profile.accounts.clone()
    };
    let mut writer = Writer::new(out, meta)?;
    let mut batch =
        |definitions, data| writer.batch(&Batch { definitions, data, accounts: accounts.clone() });
    let (binaries, processes, threads) =
        (code.binaries.clone(), profile.processes.clone(), profile.threads.clone());
    batch(Definitions { binaries, processes, threads, ..Definitions::default() }, Data::default())?;
    // Nodes refer to any frame, so all frames go first.
    (0..code.frames.len().div_ceil(PART)).try_for_each(|turn| {
        batch(
            Definitions { frames: part(&code.frames, turn), ..Definitions::default() },
            Data::default(),
        )
    })?;
    (0..code.nodes.len().div_ceil(PART)).try_for_each(|turn| {
        batch(
            Definitions { nodes: part(&code.nodes, turn), ..Definitions::default() },
            Data::default(),
        )
    })?;
    for from in (0..data.samples.len().max(data.row_count())).step_by(PART) {
        batch(Definitions::default(), data.slice(from..from + PART))?;
    }
    let lines: Vec<_> = (0..).zip(code.lines.iter().cloned()).collect();
    writer.symbols(&Symbols { sources: code.sources.clone(), ..Symbols::default() })?;
    (0..code.functions.len().div_ceil(PART)).try_for_each(|turn| {
        writer.symbols(&Symbols { functions: part(&code.functions, turn), ..Symbols::default() })
    })?;
    (0..lines.len().div_ceil(PART)).try_for_each(|turn| {
        writer.symbols(&Symbols { lines: part(&lines, turn), ..Symbols::default() })
    })?;
    writer.symbols(&Symbols {
        bodies: code.bodies.clone().into_iter().collect(),
        ..Symbols::default()
    })
}
