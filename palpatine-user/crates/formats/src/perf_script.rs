//! The text that `perf script` prints: a line for each sample, and below it its stack, if it has
//! one.
//!
//! ```text
//! Web Content 7/8 [001] 12.000001: 250 cycles:u:
//!         1a inner (inlined)
//!         1a outer+0x4 (/usr/lib/libxul.so)
//!         2b main+0x10 (/usr/bin/firefox)
//! ```

use std::io::BufRead;

use anyhow::{Result, ensure};
use palpatine_common::in_kernel;
use palpatine_profile::{BinaryId, EventId, FrameId, Profile, ThreadId};

use crate::builder::{Builder, Call, Completeness, KERNEL, LOST_BY_PERF, RawSample, Task};
use crate::passed_over::PassedOver;

/// What perf prints in place of the file for a call that was inlined.
const INLINED: &str = "inlined";
/// How the fields of `-F +insn,+insnlen` start, after a sample's frame or in a line below its stack.
const INSTRUCTION_FIELDS: [&str; 2] = [" ilen:", " insn:"];

/// The line that starts a sample: `COMM [PID/]TID [CPU] [MISC] [DATE CLOCK] [TIME:] [PERIOD] EVENT: [FRAME]`. The user
/// chooses the fields with `-F`.
struct Header<'a> {
    /// The thread's name, which may hold spaces and numbers.
    name: &'a str,
    pid: Option<u32>,
    tid: u32,
    /// Nanoseconds.
    time: Option<u64>,
    period: Option<u64>,
    event: &'a str,
    /// What follows the event: the sampled frame if there is no stack, or a tracepoint's fields.
    rest: &'a str,
}

impl<'a> Header<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        /// The first two words are at least the name and the id, even if one ends in a colon.
        const NAME_AND_ID: usize = 2;
        /// How many words before the first colon the id is looked for.
        const ID_REACH: usize = 7;
        let words: Vec<&str> = line.split_whitespace().collect();
        let first_colon =
            NAME_AND_ID + words.iter().skip(NAME_AND_ID).position(|word| word.ends_with(':'))?;
        // A name may end in a number, so the id is the first word after which all fields fit.
        let mut candidates = first_colon.saturating_sub(ID_REACH).max(1)..first_colon;
        candidates.find_map(|id| Self::parse_from_id(line, words[id], &words[id + 1..]))
    }

    /// Parses `line` on the assumption that its word `id` is the thread's id, with `fields` after
    /// it.
    fn parse_from_id(line: &'a str, id: &'a str, mut fields: &[&'a str]) -> Option<Self> {
        let (pid, tid) = match id.split_once('/') {
            Some((pid, tid)) => (parse_id(pid), parse_id(tid)?),
            None => (None, parse_id(id)?),
        };
        take_field(&mut fields, parse_cpu);
        // The letters for the CPU's mode, and the date with the time of day.
        skip_field(&mut fields, |word| {
            word.len() <= 2 && word.chars().all(|c| "KUHGg".contains(c))
        });
        if skip_field(&mut fields, |word| word.len() == 10 && word.split('-').count() == 3) {
            fields = fields.get(1..)?;
        }
        let time = take_field(&mut fields, parse_time);
        let period = take_field(&mut fields, |word| word.parse().ok());
        let (event, rest) = match fields.first() {
            Some(word) => {
                let event = word.strip_suffix(':')?;
                if !event.starts_with(char::is_alphabetic) {
                    return None;
                }
                (event, &line[offset_in(line, word) + word.len()..])
            }
            None if time.is_some() => ("samples", ""),
            None => return None,
        };
        let name = line[..offset_in(line, id)].trim();
        Some(Self { name, pid, tid, time, period, event, rest })
    }

    /// The sampled frame, which the header has if no stack follows.
    fn frame(&self) -> Option<FrameLine<'a>> {
        let rest = INSTRUCTION_FIELDS.iter().fold(self.rest, |rest, field| {
            rest.split_once(field).map_or(rest, |(before, _)| before)
        });
        // `-F +addr` puts an address of data before the instruction's. A name may look like one too.
        let words: Vec<&str> = rest.split_whitespace().collect();
        let before_name =
            words.len().checked_sub(1 + usize::from(rest.trim_end().ends_with(')')))?;
        let is_address = |word: &&&str| u64::from_str_radix(word, 16).is_ok();
        let address =
            words[..before_name.max(1).min(words.len())].iter().take_while(is_address).last()?;
        FrameLine::parse(&rest[offset_in(rest, address)..])
    }
}

/// Where `word`, which must be a slice of `line`, starts in it.
fn offset_in(line: &str, word: &str) -> usize {
    word.as_ptr().addr() - line.as_ptr().addr()
}

/// Parses an optional field, and takes it off the front of `fields` if it is there.
fn take_field<T>(fields: &mut &[&str], parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    let value = parse(fields.first()?)?;
    *fields = &fields[1..];
    Some(value)
}

/// Takes an optional field off the front of `fields`, and returns whether it was there.
fn skip_field(fields: &mut &[&str], is_field: impl Fn(&str) -> bool) -> bool {
    take_field(fields, |word| is_field(word).then_some(())).is_some()
}

/// A pid or a tid. perf prints -1 for an unknown one, which becomes 0.
fn parse_id(word: &str) -> Option<u32> {
    Some(word.parse::<i32>().ok()?.max(0) as u32)
}

/// The number in `[001]`.
fn parse_cpu(word: &str) -> Option<i32> {
    word.strip_prefix('[')?.strip_suffix(']')?.parse().ok()
}

/// The nanoseconds of `12.000001:`, with any number of decimals. A float would lose the last ones.
fn parse_time(word: &str) -> Option<u64> {
    let (seconds, fraction) = word.strip_suffix(':')?.split_once('.')?;
    let seconds: u64 = seconds.parse().ok()?;
    let nanoseconds: u64 = format!("{fraction:0<9}").get(..9)?.parse().ok()?;
    seconds.checked_mul(1_000_000_000)?.checked_add(nanoseconds)
}

/// A line of a stack: `ADDRESS SYMBOL[+0xOFFSET] (FILE)`.
struct FrameLine<'a> {
    address: u64,
    symbol: &'a str,
    /// A path, [`INLINED`], or empty if the field is missing.
    file: &'a str,
}

impl<'a> FrameLine<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let line = line.trim();
        let (address, rest) = line.split_once(' ').unwrap_or((line, ""));
        // A C++ name has parentheses of its own, so the file is in the last pair.
        let (symbol, file) = match rest.trim_end_matches(" (deleted))").rsplit_once(" (") {
            Some((symbol, file)) => (symbol, file.trim_end_matches(')')),
            None => (rest, ""),
        };
        let symbol = symbol.rsplit_once("+0x").map_or(symbol, |(name, _)| name).trim();
        Some(Self {
            address: u64::from_str_radix(address, 16).ok()?,
            symbol: if symbol.is_empty() { "[unknown]" } else { symbol },
            file,
        })
    }
}

/// The side record that `--show-task-events` and its like print in this line, from the name of its
/// kind on, as in `LOST lost 12`.
fn side_record(line: &str) -> Option<&str> {
    let (before, record) = line.split_once("PERF_RECORD_")?;
    let is_field = before.is_empty() || before.ends_with(' ');
    (is_field && !line.starts_with(['\t', '#'])).then_some(record)
}

/// Whether the first line is a side record or a sample's header with a time, or any line is a
/// header with a frame. Warnings come first if perf's errors went to the same file.
pub fn recognises(lines: &[&str]) -> bool {
    let filled: Vec<&str> = (lines.iter().copied())
        .filter(|line| !line.trim().is_empty() && !line.starts_with('#'))
        .collect();
    let is_timed = |line: &str| Header::parse(line).is_some_and(|header| header.time.is_some());
    let starts_stack = |(index, line): (usize, &&str)| {
        let Some(header) = Header::parse(line) else { return false };
        let below = filled.get(index + 1).filter(|next| index == 0 || next.starts_with('\t'));
        (header.frame().is_some() && line.trim_end().ends_with(')'))
            || below.is_some_and(|next| FrameLine::parse(next).is_some())
    };
    filled.first().is_some_and(|first| is_timed(first) || side_record(first).is_some())
        || filled.iter().enumerate().any(starts_stack)
}

/// Loads the text.
pub fn read(input: &mut dyn BufRead) -> Result<Profile> {
    let mut reader = Reader::default();
    let mut side_records = PassedOver::default();
    let mut unknown = PassedOver::default();
    for (number, bytes) in (1..).zip(input.split(b'\n')) {
        let bytes = bytes?;
        let line = String::from_utf8_lossy(&bytes);
        match reader.read_line(&line) {
            LineKind::OfSample => {}
            LineKind::SideRecord => side_records.add(number, &line),
            LineKind::Unknown => unknown.add(number, &line),
        }
    }
    reader.end_sample();

    if reader.builder.drop_unordered_times() {
        let warning = "its times keep going back, as with `--deltatime`, and are left out";
        reader.builder.profile().warnings.push(warning.into());
    }

    let profile = reader.builder.profile();
    ensure!(!profile.data.samples.is_empty(), "it is `perf script` output without samples");
    if reader.lost != 0 {
        profile.accounts.lost.insert(LOST_BY_PERF.into(), reader.lost);
    }
    profile.warnings.extend(side_records.warning("record", "of other things than samples"));
    profile.warnings.extend(unknown.warning("line", "with neither a sample nor a frame"));
    Ok(reader.builder.finish("perf script"))
}

/// What a line turned out to be.
enum LineKind {
    /// A header, a frame, or what goes with one: a source line, a comment or an empty line.
    OfSample,
    SideRecord,
    Unknown,
}

/// A sample whose header has been read, and whose frames may still go on.
struct OpenSample {
    time: Option<u64>,
    thread: ThreadId,
    event: EventId,
    weight: u64,
}

/// Puts samples together line by line.
#[derive(Default)]
struct Reader {
    builder: Builder,
    open: Option<OpenSample>,
    /// The frames of the open sample so far, innermost first.
    frames: Vec<FrameId>,
    /// The inlined calls that wait for their frame: perf prints them before the function that
    /// holds them.
    inlined: Vec<String>,
    /// Some side records go on in indented lines.
    is_in_side_record: bool,
    /// The samples that side records report as lost.
    lost: u64,
}

impl Reader {
    fn read_line(&mut self, line: &str) -> LineKind {
        if line.trim().is_empty() {
            self.end_sample();
            return LineKind::OfSample;
        }
        if let Some(record) = side_record(line) {
            self.end_sample();
            self.is_in_side_record = true;
            let lost =
                record.strip_prefix("LOST lost ").and_then(|count| count.trim().parse().ok());
            self.lost = self.lost.saturating_add(lost.unwrap_or(0));
            return LineKind::SideRecord;
        }
        if INSTRUCTION_FIELDS.iter().any(|field| line.trim_start().starts_with(field.trim_start()))
        {
            return LineKind::OfSample;
        }
        // A header may start with spaces, since perf aligns names to the right, but not with a tab.
        if !line.starts_with(['\t', '#'])
            && let Some(header) = Header::parse(line)
        {
            self.end_sample();
            self.is_in_side_record = false;
            // `-F +metric` prints a group's ratios below its samples.
            if header.event == "metric" {
                return LineKind::SideRecord;
            }
            self.start_sample(&header);
            return LineKind::OfSample;
        }
        if self.open.is_some()
            && let Some(frame) = FrameLine::parse(line)
        {
            self.add_frame(&frame);
            return LineKind::OfSample;
        }
        // `-F +srcline` indents a place below its frame, and `-F +srccode` puts text after a bar.
        let is_place = line.starts_with(' ') && line.split_whitespace().count() <= 2;
        let is_source = self.open.is_some() && (is_place || line.starts_with('|'));
        let goes_on = self.is_in_side_record && line.starts_with([' ', '\t']);
        if is_source || goes_on || line.starts_with('#') {
            LineKind::OfSample
        } else {
            LineKind::Unknown
        }
    }

    /// Opens a sample. The text has no name for the process, so that gets its thread's.
    fn start_sample(&mut self, header: &Header) {
        let thread = self.builder.thread(Task {
            pid: header.pid.unwrap_or(header.tid),
            tid: header.tid,
            process_name: header.name.into(),
            thread_name: header.name.into(),
            ..Task::default()
        });
        let event = self.builder.event(header.event);
        if header.period.is_none() {
            // Each sample weighs 1, which isn't a nanosecond even if the event is a clock.
            self.builder.profile().meta.events[event.index()].unit = "count".into();
        }
        let weight = header.period.unwrap_or(1);
        self.open = Some(OpenSample { time: header.time, thread, event, weight });
        if let Some(frame) = header.frame() {
            self.add_frame(&frame);
        }
    }

    /// Adds the next line of the open sample's stack, which goes from the innermost call outwards.
    fn add_frame(&mut self, frame: &FrameLine) {
        if frame.file == INLINED {
            self.inlined.push(frame.symbol.into());
            return;
        }
        let is_kernel = frame.file.is_empty() && in_kernel(frame.address);
        let binary = self.builder.binary(if is_kernel { KERNEL } else { frame.file });
        self.push_frame(binary, frame.address, Some(frame.symbol));
    }

    /// Makes one frame of the waiting inlined calls and the function that holds them.
    fn push_frame(&mut self, binary: Option<BinaryId>, address: u64, function: Option<&str>) {
        let symbols = self.inlined.iter().map(String::as_str).chain(function);
        let calls: Vec<Call> = symbols.map(Call::named).collect();
        self.frames.push(self.builder.frame(binary, address, &calls));
        self.inlined.clear();
    }

    /// Adds the open sample to the profile, if there is one.
    fn end_sample(&mut self) {
        let Some(OpenSample { time, thread, event, weight }) = self.open.take() else { return };
        if !self.inlined.is_empty() {
            self.push_frame(None, 0, None);
        }
        let stack = self.builder.stack(Completeness::Complete, self.frames.drain(..).rev());
        let sample = RawSample { time, thread, attributes: None, stack, event, count: 1, weight };
        self.builder.sample(sample);
    }
}
