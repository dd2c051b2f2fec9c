//! Writing a recording. Every call leaves the file readable.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::chunk::{self, Encoder, kind};
use super::columns::{self, differences, stored};
use super::schema;
use crate::profile::{Batch, Interval, Meta, Symbols};

/// An output file that is known to be writable. Until [`Output::keep`], dropping it puts back
/// what was there before, so a command that fails to start costs no earlier recording.
pub struct Output {
    file: File,
    path: PathBuf,
    /// Where the file is until it is kept.
    staged: Option<PathBuf>,
}

impl Output {
    pub fn create(path: &Path) -> Result<Self> {
        let advice = || format!("can't write {}; choose another file with -o", path.display());
        let existing = fs::metadata(path).ok();
        ensure!(!existing.as_ref().is_some_and(|old| old.is_dir()), "{}: it is a folder", advice());
        let mut options = OpenOptions::new();
        // Stacks and kernel symbols are not for everyone on the machine.
        options.write(true).mode(0o600);
        if existing.is_some_and(|old| !old.is_file()) {
            let file = options.open(path).with_context(advice)?;
            return Ok(Self { file, path: path.to_owned(), staged: None });
        }
        ensure!(
            !path.as_os_str().as_encoded_bytes().ends_with(b"/"),
            "{}: it names a folder",
            advice()
        );
        let mut attempt = 0;
        loop {
            let staged = with_suffix(path, &format!(".{}-{attempt}", std::process::id()));
            match options.create_new(true).open(&staged) {
                Ok(file) => return Ok(Self { file, path: path.to_owned(), staged: Some(staged) }),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists && attempt < 100 => {
                    attempt += 1
                }
                Err(error) => return Err(error).with_context(advice),
            }
        }
    }

    /// Gives the file its name, and moves an earlier one to `.old`.
    pub fn keep(&mut self) -> Result<()> {
        let Some(staged) = self.staged.take() else { return Ok(()) };
        let old = with_suffix(&self.path, ".old");
        let moved = match fs::rename(&self.path, &old) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => fs::rename(&staged, &self.path),
        };
        if let Err(error) = moved {
            let wanted = std::mem::replace(&mut self.path, staged);
            let (wanted, used) = (wanted.display(), self.path.display());
            return Err(error)
                .context(format!("can't replace {wanted}, so the recording goes to {used}"));
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if let Some(staged) = &self.staged {
            // Nothing more can be done about a file that won't go.
            let _ = fs::remove_file(staged);
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// How many entries each table has so far.
#[derive(Default)]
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

    pub fn batch(&mut self, batch: Batch) -> io::Result<()> {
        let Batch { definitions: new, data, accounts } = batch;
        let lengths = &mut self.lengths;
        let definitions = schema::Definitions {
            first_binary: extend(&mut lengths.binaries, new.binaries.len()),
            binaries: new.binaries,
            first_frame: extend(&mut lengths.frames, new.frames.len()),
            frame_binaries: new.frames.iter().map(|frame| stored(frame.binary)).collect(),
            frame_offsets: differences(new.frames.iter().map(|frame| frame.offset)),
            first_node: extend(&mut lengths.nodes, new.nodes.len()),
            node_parents: differences(new.nodes.iter().map(|node| stored(node.parent))),
            node_frames: differences(new.nodes.iter().map(|node| node.frame)),
            first_process: extend(&mut lengths.processes, new.processes.len()),
            processes: new.processes,
            first_thread: extend(&mut lengths.threads, new.threads.len()),
            threads: new.threads,
            accounts: Some(accounts),
        };
        let mut bytes = Vec::new();
        self.encoder.put(&mut bytes, kind::DEFINITIONS, Interval::default(), &definitions)?;
        let hull = |a: Interval, b: Interval| Interval {
            start: a.start.min(b.start),
            end: a.end.max(b.end),
        };
        if let Some(span) = data.intervals.iter().reduce(hull) {
            self.encoder.put(&mut bytes, kind::DATA, span, &columns::encode(&data))?;
        }
        self.output.write_all(&bytes)
    }

    pub fn symbols(&mut self, new: Symbols) -> io::Result<()> {
        let lines =
            || new.lines.iter().flat_map(|(frame, lines)| lines.iter().map(|line| (*frame, *line)));
        let symbols = schema::Symbols {
            line_frames: differences(lines().map(|(frame, _)| frame)),
            line_functions: differences(lines().map(|(_, line)| line.function)),
            line_sources: lines().map(|(_, line)| stored(line.source)).collect(),
            line_numbers: lines().map(|(_, line)| line.number).collect(),
            first_function: extend(&mut self.lengths.functions, new.functions.len()),
            functions: new.functions,
            first_source: extend(&mut self.lengths.sources, new.sources.len()),
            sources: new.sources,
            bodies: new
                .bodies
                .into_iter()
                .map(|(function, bytes)| schema::Body { function, bytes })
                .collect(),
        };
        let mut bytes = Vec::new();
        self.encoder.put(&mut bytes, kind::SYMBOLS, Interval::default(), &symbols)?;
        self.output.write_all(&bytes)
    }
}
