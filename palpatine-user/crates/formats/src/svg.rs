//! A flame graph as an SVG file that zooms and searches. inferno draws it from folded stacks.

use std::io::{self, Write};

use inferno::flamegraph::{self, Options};
use palpatine_profile::Profile;
use palpatine_profile::text::clean;

use crate::folded;

const NO_BREAK_SPACE: char = '\u{a0}';

/// Draws the first event, which the profile must have.
pub fn write(out: &mut dyn Write, profile: &Profile) -> io::Result<()> {
    let mut stacks = Vec::new();
    folded::write(&mut stacks, profile)?;
    let lines: Vec<String> = String::from_utf8_lossy(&stacks).lines().filter_map(escape).collect();

    let event = &profile.meta.events[0];
    let mut options = Options::default();
    options.title = clean(&format!("{}: {}", profile.meta.target, event.name)).into();
    options.count_name = if event.is_time() { "ns".into() } else { clean(&event.name).into() };
    // Colours follow from names and not from chance, so one profile always gives the same file.
    options.deterministic = true;
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)
}

/// Changes what inferno or an XML parser would misread in a folded line.
fn escape(line: &str) -> Option<String> {
    let (stack, weight) = line.rsplit_once(' ')?;
    // A last word that is a number would read as the first of a differential graph's two weights.
    let stack = match stack.rsplit_once(' ') {
        Some((before, last)) if last.parse::<f64>().is_ok() => {
            format!("{before}{NO_BREAK_SPACE}{last}")
        }
        _ => stack.to_owned(),
    };
    // `# ` would start a comment.
    let stack = stack.replace("# ", &format!("#{NO_BREAK_SPACE}"));
    // XML forbids these two code points.
    let stack = stack.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    Some(format!("{stack} {weight}"))
}
