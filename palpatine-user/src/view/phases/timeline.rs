//! A group's segments as one bar across the terminal.

use std::collections::BTreeMap;
use std::io::{self, Write};

use palpatine_analysis::phases::{PhaseId, Segment};
use palpatine_profile::Interval;
use palpatine_profile::units::duration;

use crate::view::bins::Bins;
use crate::view::text::Screen;

/// Okabe and Ito's colour-blind-safe palette, as the nearest of a terminal's 256 colours.
const COLOURS: [u8; 7] = [74, 214, 36, 227, 175, 202, 32];
/// The most columns that the bar takes with its margins, however wide the screen is.
const MOST_COLUMNS: usize = 100;
/// The columns that stay free on both sides together.
const MARGINS: usize = 4;

/// Writes the bar for `span`, with its first and last time below it. Each column shows the phase
/// that fills most of it.
pub fn write(
    out: &mut dyn Write,
    segments: &[Segment],
    span: Interval,
    screen: Screen,
) -> io::Result<()> {
    let width = screen.width.min(MOST_COLUMNS) - MARGINS;
    let columns = Bins::new(span, width);
    let phases: Vec<_> = columns.iter().map(|column| longest_phase(segments, column)).collect();
    let stays = phases.chunk_by(|a, b| a == b);
    let bar: String = stays.map(|stay| draw_stay(stay[0], stay.len(), screen)).collect();
    writeln!(out, "  {bar}")?;

    let start = if span.start == 0 { "0".into() } else { duration(span.start as f64) };
    let end = duration(span.end as f64);
    let room = width - start.chars().count();
    writeln!(out, "  {}", screen.dim(&format!("{start}{end:>room$}")))
}

/// The phase that has most of the time in `span`, if any has some.
fn longest_phase(segments: &[Segment], span: Interval) -> Option<PhaseId> {
    let first = segments.partition_point(|segment| segment.span.end <= span.start);
    let mut times: BTreeMap<PhaseId, u64> = BTreeMap::new();
    for segment in segments[first..].iter().take_while(|segment| segment.span.start < span.end) {
        *times.entry(segment.phase).or_default() += segment.span.intersect(span).length();
    }
    times.into_iter().max_by_key(|(_, time)| *time).map(|(phase, _)| phase)
}

/// `width` columns that start with the phase's id. A colour fills the rest, or else a rule.
fn draw_stay(phase: Option<PhaseId>, width: usize, screen: Screen) -> String {
    let Some(phase) = phase else { return " ".repeat(width) };
    let mut text = phase.to_string();
    if text.len() > width {
        text = "|".into();
    }
    let filler = if screen.colour { " " } else { "-" };
    text += &filler.repeat(width - text.len());
    let black_on_colour = format!("30;48;5;{}", COLOURS[phase.index() % COLOURS.len()]);
    screen.styled(&black_on_colour, &text)
}
