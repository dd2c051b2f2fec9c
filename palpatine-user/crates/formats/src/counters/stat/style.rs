//! Tells in which of its styles `perf stat` wrote a file.

use std::cmp::Reverse;

use super::line::{Line, is_common_event};
use super::{json, separated, text};

/// How many lines with content each candidate style is tried on.
const TRIED_LINES: usize = 60;
/// The bytes of the longest separator that is tried.
const LONGEST_SEPARATOR: usize = 8;

/// A way in which `perf stat` prints counts.
#[derive(Debug)]
pub enum Style {
    /// Aligned columns for people, which is the default.
    Text,
    /// With `-x` and this separator.
    Separated(String),
    /// With `-j`.
    Json,
}

impl Style {
    /// The style of a file with these first lines, or `None` if it isn't `perf stat` output.
    pub fn detect(lines: &[&str]) -> Option<Self> {
        let any_starts_with = |start| lines.iter().any(|line| line.trim_start().starts_with(start));
        if any_starts_with("{") && lines.iter().any(|line| Self::Json.parse(line).is_some()) {
            return Some(Self::Json);
        }
        // With `-I`, the text has column titles in place of the heading.
        let is_titles = |line: &&str| {
            line.starts_with('#') && line.contains(" counts ") && line.contains("events")
        };
        if any_starts_with("Performance counter stats") || lines.iter().any(is_titles) {
            return Some(Self::Text);
        }
        let is_filled = |line: &&str| !line.trim().is_empty() && !line.starts_with('#');
        let tried: Vec<&str> = lines.iter().copied().filter(is_filled).take(TRIED_LINES).collect();
        Self::best_for(&tried)
    }

    /// The style with the highest score, unless that is less than half of the lines would give.
    fn best_for(lines: &[&str]) -> Option<Self> {
        let separated = separators(lines).into_iter().map(|found| Self::Separated(found.into()));
        // Of equal scores, `min_by_key` takes the first.
        let (score, style) = (separated.chain([Self::Text]))
            .map(|style| (style.score(lines), style))
            .min_by_key(|(score, _)| Reverse(*score))?;
        (score != 0 && score >= lines.len()).then_some(style)
    }

    /// How well it fits: 2 for each line that is a count, and 3 if that has a running time too.
    fn score(&self, lines: &[&str]) -> usize {
        let counts: Vec<Line> = lines.iter().filter_map(|line| self.parse(line)).collect();
        // A table's row can look like a count, but has a header above it and nothing that is
        // perf's.
        let has_header = lines.first().is_some_and(|first| self.parse(first).is_none());
        let is_of_perf = |line: &Line| line.share.is_some() || is_common_event(&line.event);
        if has_header && !counts.iter().any(is_of_perf) {
            return 0;
        }
        counts.iter().map(|line| if line.running.is_some() { 3 } else { 2 }).sum()
    }

    /// Whether a line without a count is one that perf prints, and so loses nothing.
    pub(super) fn is_decoration(&self, line: &str) -> bool {
        match self {
            _ if line.is_empty() || line.starts_with('#') => true,
            Self::Json => line.contains("\"metric-") && !line.contains("counter-value"),
            Self::Text => !text::is_like_count(line),
            Self::Separated(separator) => separated::has_only_metric(line, separator),
        }
    }

    /// `None` if the line holds no count.
    pub(super) fn parse(&self, line: &str) -> Option<Line> {
        let line = line.trim_matches([' ', '\r']);
        match self {
            Self::Json => json::parse(line),
            _ if line.starts_with('#') => None,
            Self::Text => text::parse(line),
            Self::Separated(separator) => separated::parse(line, separator),
        }
    }
}

/// The runs of punctuation in `lines`, any of which may be the separator, the likeliest first.
fn separators<'a>(lines: &[&'a str]) -> Vec<&'a str> {
    // The brackets are those of `<not counted>`.
    let is_in_field = |c: char| c.is_alphanumeric() || c == '<' || c == '>';
    let mut separators: Vec<&str> = (lines.iter())
        .flat_map(|line| line.trim().split(is_in_field))
        .filter(|run| (1..=LONGEST_SEPARATOR).contains(&run.len()) && *run != ".")
        .collect();
    // A comma may be a decimal mark, so it goes last and loses ties.
    separators.sort_by_key(|separator| (*separator == ",", separator.len(), *separator));
    separators.dedup();
    separators
}
