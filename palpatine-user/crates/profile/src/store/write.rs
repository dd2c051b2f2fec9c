//! Writing a recording. Every call leaves the file readable.

use std::io::{self, Write};

use super::attributes::ThreadSplitter;
use super::chunk::{self, Encoder, kind};
use super::columns::{self, differences, stored, stored_optional};
use super::schema;
use crate::{
    Accounts, Batch, Body, Data, Definitions, FunctionId, Interval, Meta, Node, Profile, Symbols,
};

/// How many entries each of the file's tables has so far.
#[derive(Clone, Default)]
struct Lengths {
    binaries: u32,
    frames: u32,
    nodes: u32,
    processes: u32,
    functions: u32,
    sources: u32,
}

/// Counts `added` new entries, and returns the index of the first.
fn extend(length: &mut u32, added: usize) -> u32 {
    std::mem::replace(length, *length + added as u32)
}

/// Writes a recording piece by piece, as a session delivers it.
pub struct Writer<W> {
    output: W,
    encoder: Encoder,
    lengths: Lengths,
    threads: ThreadSplitter,
}

impl<W: Write> Writer<W> {
    /// Starts a recording in `output`.
    pub fn new(mut output: W, meta: &Meta) -> io::Result<Self> {
        let mut encoder = Encoder::new()?;
        let mut bytes = chunk::preamble();
        encoder.put(&mut bytes, kind::META, Interval::default(), meta)?;
        output.write_all(&bytes)?;
        Ok(Self {
            output,
            encoder,
            lengths: Lengths::default(),
            threads: ThreadSplitter::new(meta),
        })
    }

    /// What it writes to.
    pub fn output(&mut self) -> &mut W {
        &mut self.output
    }

    /// A writer of chunks that could follow the present end. This writer stays as it is.
    pub fn fork(&self) -> io::Result<Writer<Vec<u8>>> {
        Ok(Writer {
            output: Vec::new(),
            encoder: Encoder::new()?,
            lengths: self.lengths.clone(),
            threads: self.threads.clone(),
        })
    }

    /// Appends a batch, with one write. Its data may refer only to its own and earlier definitions.
    ///
    /// # Errors
    /// Besides those of the output: if the first attributes come after the first threads, in a
    /// recording that has neither the counter [`VISITS`](crate::VISITS) nor an event with a
    /// [flag](crate::Event::flag) of its own.
    pub fn batch(&mut self, batch: &Batch) -> io::Result<()> {
        let Batch { definitions: new, data, accounts } = batch;
        let frame_or_ending = |node: &Node| match *node {
            Node::Root(ending) => stored(ending),
            Node::Call { frame, .. } => stored(frame),
        };
        let first_thread = self.threads.entry_count();
        let threads = self.threads.new_entries(new, data)?;
        let lengths = &mut self.lengths;
        let definitions = schema::Definitions {
            first_binary: extend(&mut lengths.binaries, new.binaries.len()),
            binaries: new.binaries.clone(),
            first_frame: extend(&mut lengths.frames, new.frames.len()),
            frame_binaries: new.frames.iter().map(|frame| stored_optional(frame.binary)).collect(),
            frame_offsets: differences(new.frames.iter().map(|frame| frame.offset)),
            first_node: extend(&mut lengths.nodes, new.nodes.len()),
            node_parents: differences(new.nodes.iter().map(|node| stored_optional(node.parent()))),
            node_frames: differences(new.nodes.iter().map(frame_or_ending)),
            first_process: extend(&mut lengths.processes, new.processes.len()),
            processes: new.processes.clone(),
            first_thread,
            threads: threads.into_iter().map(Into::into).collect(),
            accounts: Some(accounts.clone()),
            steps: new.steps.clone(),
            residences: new.residences.clone(),
        };
        let mut bytes = Vec::new();
        self.encoder.put(&mut bytes, kind::DEFINITIONS, Interval::default(), &definitions)?;
        if let Some(span) = data.intervals.iter().reduce(Interval::hull) {
            self.encoder.put(
                &mut bytes,
                kind::DATA,
                span,
                &columns::encode(data, &self.threads),
            )?;
        }
        self.output.write_all(&bytes)
    }

    /// Appends symbols for frames of earlier batches.
    pub fn symbols(&mut self, new: &Symbols) -> io::Result<()> {
        let lines =
            || new.lines.iter().flat_map(|(frame, lines)| lines.iter().map(|line| (*frame, *line)));
        let symbols = schema::Symbols {
            line_frames: differences(lines().map(|(frame, _)| stored(frame))),
            line_functions: differences(lines().map(|(_, line)| stored(line.function))),
            line_sources: lines().map(|(_, line)| stored_optional(line.source)).collect(),
            line_numbers: lines().map(|(_, line)| line.number).collect(),
            first_function: extend(&mut self.lengths.functions, new.functions.len()),
            functions: new.functions.iter().cloned().map(Into::into).collect(),
            first_source: extend(&mut self.lengths.sources, new.sources.len()),
            sources: new.sources.clone(),
            bodies: new
                .bodies
                .iter()
                .map(|(function, body)| encode_body(*function, body))
                .collect(),
            measured_functions: new
                .measurements
                .iter()
                .map(|(function, _)| stored(*function))
                .collect(),
            measurements: new.measurements.iter().map(|(_, measured)| measured.clone()).collect(),
            machine: new.machine.clone(),
            warnings: new.warnings.clone(),
        };
        let mut bytes = Vec::new();
        self.encoder.put(&mut bytes, kind::SYMBOLS, Interval::default(), &symbols)?;
        self.output.write_all(&bytes)
    }
}

fn encode_body(function: FunctionId, body: &Body) -> schema::Body {
    schema::Body {
        function: stored(function),
        bytes: body.bytes.clone(),
        line_offsets: differences(body.lines.iter().map(|line| line.offset)),
        line_sources: body.lines.iter().map(|line| stored_optional(line.source)).collect(),
        line_numbers: differences(body.lines.iter().map(|line| line.number)),
    }
}

/// How many entries of a table go into one chunk. It keeps chunks far below their limit.
const ENTRIES_PER_CHUNK: usize = 1 << 18;
const STEP_WINDOWS_PER_CHUNK: usize = 1 << 12;

/// Writes a loaded profile as a recording.
pub fn write_whole(out: impl Write, profile: &Profile) -> io::Result<()> {
    let mut writer = Writer::new(out, &profile.meta)?;
    write_batches(&mut writer, profile)?;
    write_symbols(&mut writer, profile)
}

fn write_batches(writer: &mut Writer<impl Write>, profile: &Profile) -> io::Result<()> {
    let Profile { code, data, span, .. } = profile;
    let accounts = Accounts {
        start_ns: span.start,
        end_ns: span.end,
        finished: true,
        ..profile.accounts.clone()
    };
    let mut write =
        |definitions, data| writer.batch(&Batch { definitions, data, accounts: accounts.clone() });
    let small_tables = Definitions {
        binaries: code.binaries.to_vec(),
        processes: profile.processes.to_vec(),
        threads: profile.threads.to_vec(),
        attributes: profile.attributes.to_vec(),
        ..Definitions::default()
    };
    write(small_tables, Data::default())?;
    // A node may refer to any frame, so all frames go first.
    for frames in code.frames.chunks(ENTRIES_PER_CHUNK) {
        write(Definitions { frames: frames.to_vec(), ..Definitions::default() }, Data::default())?;
    }
    for nodes in code.nodes.chunks(ENTRIES_PER_CHUNK) {
        write(Definitions { nodes: nodes.to_vec(), ..Definitions::default() }, Data::default())?;
    }
    // Which steps belong to a choice of phases isn't known here.
    let steps = if profile.left_out == 0 { &profile.steps[..] } else { &[] };
    for steps in steps.chunks(STEP_WINDOWS_PER_CHUNK) {
        write(Definitions { steps: steps.to_vec(), ..Definitions::default() }, Data::default())?;
    }
    for residences in profile.residences.chunks(ENTRIES_PER_CHUNK) {
        let definitions = Definitions { residences: residences.to_vec(), ..Definitions::default() };
        write(definitions, Data::default())?;
    }
    for from in (0..data.samples.len().max(data.row_count())).step_by(ENTRIES_PER_CHUNK) {
        write(Definitions::default(), data.slice(from..from + ENTRIES_PER_CHUNK))?;
    }
    Ok(())
}

fn write_symbols(writer: &mut Writer<impl Write>, profile: &Profile) -> io::Result<()> {
    let code = &profile.code;
    writer.symbols(&Symbols { sources: code.sources.to_vec(), ..Symbols::default() })?;
    for functions in code.functions.chunks(ENTRIES_PER_CHUNK) {
        writer.symbols(&Symbols { functions: functions.to_vec(), ..Symbols::default() })?;
    }
    let lines: Vec<_> = code.lines.ids().zip(code.lines.iter().cloned()).collect();
    for lines in lines.chunks(ENTRIES_PER_CHUNK) {
        writer.symbols(&Symbols { lines: lines.to_vec(), ..Symbols::default() })?;
    }
    let bodies = code.bodies.clone().into_iter().collect();
    let measurements = (code.measurements.iter())
        .flat_map(|(function, all)| all.iter().map(|measured| (*function, measured.clone())))
        .collect();
    writer.symbols(&Symbols {
        bodies,
        measurements,
        machine: code.machine.clone(),
        ..Symbols::default()
    })
}
