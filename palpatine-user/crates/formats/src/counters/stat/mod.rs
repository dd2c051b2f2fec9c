//! The output of `perf stat`, for a whole run or with `-I` for each interval.
//!
//! `style` tells the file's style, for which `text`, `separated` or `json` parses each [`Line`].
//! This file groups the lines into intervals, and `trace` makes rows of those.

mod json;
mod line;
mod readings;
mod separated;
mod style;
mod text;
mod trace;

use std::io::BufRead;

use anyhow::{Context, Result, bail, ensure};
use palpatine_profile::Profile;

use self::line::Line;
pub use self::line::is_common_event;
pub use self::style::Style;
use self::trace::{DURATION_EVENT, Trace};
use super::numbers::perf_number;
use super::profile::{nanoseconds, usual_interval};
use crate::passed_over::PassedOver;

const HEADING: &str = "Performance counter stats for ";

/// Loads one run. Other lines, such as the command's own output, are passed over.
pub fn read(input: impl BufRead, style: &Style) -> Result<Profile> {
    let mut reader = Reader::new(style);
    for (number, bytes) in (1..).zip(input.split(b'\n')) {
        for text in String::from_utf8_lossy(&bytes?).split('\r') {
            reader.read_line(number, text.trim_matches(' '))?;
        }
    }
    reader.finish()
}

/// Follows a file line by line.
struct Reader<'a> {
    style: &'a Style,
    trace: Trace,
    /// The lines of the interval that is being read, or of the whole run.
    open: Vec<Line>,
    /// The end of that interval in seconds. It is `None` until a line has had a time.
    time: Option<f64>,
    /// Whether a count without a time is believed. The command's own output can look like one, so
    /// in text only those between the heading and the closing lines are.
    is_among_counts: bool,
    has_heading: bool,
    /// The command or the process that the heading names.
    target: Option<String>,
    /// The length of the run, from the closing lines.
    elapsed_ns: Option<u64>,
    passed_over: PassedOver,
    /// The counts without a time since the last one with a time. They are a whole run's or a
    /// summary, unless an interval follows.
    untimed: PassedOver,
}

impl<'a> Reader<'a> {
    fn new(style: &'a Style) -> Self {
        Self {
            style,
            trace: Trace::default(),
            open: Vec::new(),
            time: None,
            is_among_counts: !matches!(style, Style::Text),
            has_heading: false,
            target: None,
            elapsed_ns: None,
            passed_over: PassedOver::default(),
            untimed: PassedOver::default(),
        }
    }

    /// Reads one line without its outer spaces. `number` counts from 1, and is for messages.
    fn read_line(&mut self, number: u64, text: &str) -> Result<()> {
        self.read_start_of_run(number, text)?;
        if text.starts_with(HEADING) {
            return Ok(());
        }
        if text.contains("seconds time elapsed") {
            self.elapsed_ns = parse_elapsed(text).map(nanoseconds);
            self.is_among_counts = false;
        }
        // A second metric of an event takes a line of its own, and the event's share goes with it.
        if text.starts_with("# ")
            && let Some(last) = self.open.last_mut()
        {
            last.share = last.share.or(text::trailing_share(text));
        }
        match self.style.parse(text) {
            Some(line) if line.time.is_some() => {
                self.passed_over.append(std::mem::take(&mut self.untimed));
                self.add(number, line)?;
            }
            Some(line) if self.is_among_counts => {
                self.untimed.add(number, text);
                self.add(number, line)?;
            }
            None if self.style.is_decoration(text) => {}
            None if self.is_among_counts || starts_with_time(text) => {
                self.passed_over.add(number, text);
            }
            _ => {}
        }
        Ok(())
    }

    /// Reads a line that starts a run, if it is one, and fails at the start of a second run.
    fn read_start_of_run(&mut self, number: u64, text: &str) -> Result<()> {
        let second_run =
            || format!("line {number} starts a second run; put each run in a file of its own");
        // perf writes this comment each time that it opens the file of `-o`.
        ensure!(!text.starts_with("# started on") || self.open.is_empty(), second_run());
        // After intervals, the heading is that of `--summary`.
        if let Some(heading) = text.strip_prefix(HEADING)
            && self.time.is_none()
        {
            ensure!(!self.has_heading && self.open.is_empty(), second_run());
            self.has_heading = true;
            self.is_among_counts = true;
            self.target = heading.split('\'').nth(1).map(str::to_owned);
            self.trace.is_system_wide = heading.contains("system wide");
        }
        Ok(())
    }

    /// Adds a count, and ends the open interval if the count is of a later one.
    fn add(&mut self, number: u64, line: Line) -> Result<()> {
        match (self.time, line.time) {
            // `--summary` repeats the totals.
            (Some(_), None) => return Ok(()),
            (Some(before), Some(now)) if now < before => bail!(
                "the time goes back from {before} to {now} in line {number}; put each run in a file of its own"
            ),
            (Some(before), Some(now)) if now > before => {
                (self.trace.add_interval(nanoseconds(before), &self.open))
                    .with_context(|| format!("before line {number}"))?;
                self.open.clear();
            }
            // The file has intervals, so what came without a time only looked like counts.
            (None, Some(_)) => self.open.clear(),
            _ => {}
        }
        self.time = line.time;
        self.open.push(line);
        Ok(())
    }

    /// Ends the last interval. A whole run is one interval, whose length is 0 if no line states it.
    fn finish(mut self) -> Result<Profile> {
        let duration = self.open.iter().find(|line| line.event == DURATION_EVENT);
        let duration_ns = duration.and_then(|line| line.count.value()).map(|value| value as u64);
        let end_ns = self.time.map(nanoseconds).or(self.elapsed_ns).or(duration_ns).unwrap_or(0);
        self.trace.add_interval(end_ns, &self.open)?;

        let mut profile = self.trace.into_profile(self.target.unwrap_or("perf stat".into()))?;
        if self.time.is_some() {
            profile.meta.interval_ns = usual_interval(&profile.data);
        }
        profile.warnings.extend(self.passed_over.warning("line", "without a readable count"));
        Ok(profile)
    }
}

/// The seconds in `2.000000000 seconds time elapsed`. Unlike a count they can have three decimals,
/// so a single comma is always the decimal mark.
fn parse_elapsed(text: &str) -> Option<f64> {
    let seconds = text.split(' ').next()?.replace(',', ".");
    seconds.parse().ok().or_else(|| perf_number(&seconds))
}

/// Whether a line of the text style starts with an interval's time. A closing line has such a
/// number too.
fn starts_with_time(text: &str) -> bool {
    const DECIMALS: usize = 9;
    let first_word = text.split(' ').next().unwrap_or_default();
    let Some((seconds, decimals)) = first_word.split_once('.') else { return false };
    let is_time = seconds.parse::<u64>().is_ok() && decimals.len() == DECIMALS;
    is_time && !text.contains(" seconds ")
}
