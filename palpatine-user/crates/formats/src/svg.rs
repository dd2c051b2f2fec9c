//! A flame graph as an SVG file that zooms and searches.

use std::io::{self, Write};

use inferno::flamegraph::{self, Options};
use palpatine_profile::Profile;
use palpatine_profile::text::clean;

/// Draws the first event.
pub fn write(out: &mut dyn Write, profile: &Profile) -> io::Result<()> {
    let mut folded = Vec::new();
    super::folded::write(&mut folded, profile)?;
    let (mut options, event) = (Options::default(), &profile.meta.events[0]);
    options.title = clean(&format!("{}: {}", profile.meta.target, event.name)).into();
    options.count_name = if event.is_time() { "ns".into() } else { clean(&event.name).into() };
    options.deterministic = true;
    // A last word that is a number would read as a second weight, and `# ` as a comment's start.
    let guarded = |line: &str| {
        let (stack, weight) = line.rsplit_once(' ')?;
        let stack = match stack.rsplit_once(' ') {
            Some((before, last)) if last.parse::<f64>().is_ok() => format!("{before}\u{a0}{last}"),
            _ => stack.to_owned(),
        };
        Some(format!(
            "{} {weight}",
            stack.replace("# ", "#\u{a0}").replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
        ))
    };
    let lines: Vec<String> = String::from_utf8_lossy(&folded).lines().filter_map(guarded).collect();
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)
}
