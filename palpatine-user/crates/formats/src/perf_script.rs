//! The text that `perf script` prints: a line for each sample, and below it its stack, if it has one.

use std::io::BufRead;

use anyhow::{Result, ensure};
use palpatine_profile::{Profile, Sample};

use super::builder::{Builder, Call, Owner};

/// `COMM PID[/TID] [CPU] [TIME:] [PERIOD] EVENT: [FRAME]`. A name may hold spaces.
struct Head<'a> {
    name: &'a str,
    pid: Option<u32>,
    tid: u32,
    time: Option<u64>,
    period: Option<u64>,
    event: &'a str,
    rest: &'a str,
}

fn head(line: &str) -> Option<Head<'_>> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let at = |word: &str| word.as_ptr() as usize - line.as_ptr() as usize;
    let id = |text: &str| text.parse::<i32>().ok().map(|id| id.max(0) as u32);
    // The last number before the first colon that fits is the id: a name may end in a number too.
    let first_colon = words.iter().skip(2).position(|word| word.ends_with(':'))? + 2;
    (1..first_colon).filter(|index| *index + 4 >= first_colon).find_map(|index| {
        let (pid, tid) =
            words[index].split_once('/').map_or((None, words[index]), |(pid, tid)| (id(pid), tid));
        let mut rest = &words[index + 1..];
        let mut take = |parse: &dyn Fn(&str) -> Option<u64>| {
            parse(rest.first()?).inspect(|_| rest = &rest[1..])
        };
        take(&|word| word.strip_prefix('[')?.strip_suffix(']')?.parse::<i32>().ok().map(|_| 0));
        let time = take(&|word| {
            let (seconds, fraction) = word.strip_suffix(':')?.split_once('.')?;
            seconds
                .parse::<u64>()
                .ok()?
                .checked_mul(1_000_000_000)?
                .checked_add(format!("{fraction:0<9}").get(..9)?.parse().ok()?)
        });
        let period = take(&|word| word.parse().ok());
        let (event, after) = match rest.first() {
            Some(word) => (
                word.strip_suffix(':').filter(|event| event.starts_with(char::is_alphabetic))?,
                &line[at(word) + word.len()..],
            ),
            None => (time.map(|_| "samples")?, ""),
        };
        Some(Head {
            name: line[..at(words[index])].trim(),
            pid,
            tid: id(tid)?,
            time,
            period,
            event,
            rest: after,
        })
    })
}

/// `ADDRESS SYMBOL[+0xOFFSET] (FILE)`.
fn frame(line: &str) -> Option<(u64, &str, &str)> {
    let (address, rest) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
    let (symbol, file) = rest
        .trim_end_matches(" (deleted))")
        .rsplit_once(" (")
        .map_or((rest, ""), |(symbol, file)| (symbol, file.trim_end_matches(')')));
    let symbol = symbol.rsplit_once("+0x").map_or(symbol, |(name, _)| name).trim();
    Some((
        u64::from_str_radix(address, 16).ok()?,
        if symbol.is_empty() { "[unknown]" } else { symbol },
        file,
    ))
}

pub fn is_script(lines: &[&str]) -> bool {
    let mut filled = lines.iter().filter(|line| !line.trim().is_empty() && !line.starts_with('#'));
    filled.next().and_then(|first| head(first)).is_some_and(|first| {
        first.time.is_some() || filled.next().is_some_and(|next| frame(next).is_some())
    })
}

pub fn read(input: impl BufRead) -> Result<Profile> {
    let mut builder = Builder::default();
    let (mut open, mut frames, mut skipped) = (None::<(Option<u64>, Sample)>, Vec::new(), None);
    // perf prints inlined calls as frames of their own, before the one that holds them.
    let mut inlined: Vec<String> = Vec::new();
    for (number, bytes) in (1..).zip(input.split(b'\n').chain([Ok(Vec::new())])) {
        let bytes = bytes?;
        let line = String::from_utf8_lossy(&bytes);
        let next = head(&line).filter(|_| !line.starts_with(['\t', '#']));
        if (next.is_some() || line.trim().is_empty())
            && let Some((time, sample)) = open.take()
        {
            let calls: Vec<Call> =
                inlined.iter().map(|symbol| Call { symbol, ..Call::default() }).collect();
            frames.extend(
                (!calls.is_empty()).then(|| builder.frame(palpatine_profile::NONE, 0, &calls)),
            );
            inlined.clear();
            let stack = builder.stack(true, frames.drain(..).rev());
            builder.sample(time, Sample { stack, ..sample });
        }
        let mut text = &*line;
        if let Some(Head { name, pid, tid, time, period, event, rest }) = next {
            let thread = builder.thread(Owner {
                pid: pid.unwrap_or(tid),
                tid,
                process: name.into(),
                thread: name.into(),
                ..Owner::default()
            });
            let event = builder.event(event);
            if period.is_none() {
                builder.profile().meta.events[event as usize].unit = "count".into();
            }
            open = Some((
                time,
                Sample {
                    interval: 0,
                    thread,
                    stack: 0,
                    event,
                    count: 1,
                    weight: period.unwrap_or(1),
                },
            ));
            text = if rest.trim_end().ends_with(')') { rest } else { "" };
        }
        match frame(text).filter(|_| open.is_some()) {
            Some((_, symbol, "inlined")) => inlined.push(symbol.into()),
            Some((address, symbol, file)) => {
                let calls: Vec<Call> = inlined
                    .iter()
                    .map(String::as_str)
                    .chain([symbol])
                    .map(|symbol| Call { symbol, ..Call::default() })
                    .collect();
                let binary =
                    builder.binary(if file.is_empty() && palpatine_common::in_kernel(address) {
                        super::builder::KERNEL
                    } else {
                        file
                    });
                frames.push(builder.frame(binary, address, &calls));
                inlined.clear();
            }
            // Source lines are indented, and follow their frames.
            None if line.trim().is_empty()
                || line.starts_with([' ', '\t', '#'])
                || open.is_some() && text.len() != line.len() => {}
            None => _ = skipped.get_or_insert(number),
        }
    }
    ensure!(
        !builder.profile().data.samples.is_empty(),
        "it is `perf script` output without samples"
    );
    builder.profile().warnings.extend(
        skipped.map(|number| {
            format!("line {number} is neither a sample nor a frame, and is left out")
        }),
    );
    Ok(builder.finish("perf script"))
}
