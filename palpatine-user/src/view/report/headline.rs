//! The first lines of a report: what was measured, and how completely.

use std::io::{self, Write};

use palpatine_analysis::advice::Kind;
use palpatine_analysis::limits::Reached;
use palpatine_profile::units::{duration, grouped, percent, plural};
use palpatine_profile::{Interval, Profile};

use super::model::Report;
use crate::view::text::{Screen, wrap};

impl Report<'_> {
    /// Writes the title, and then a line for each kind of loss and for each warning.
    pub(super) fn headline(&self, out: &mut dyn Write, screen: Screen) -> io::Result<()> {
        let Profile { meta, accounts, .. } = self.profile;
        if let Some(kill) = self.found.findings.iter().find(|found| found.kind == Kind::OutOfMemory)
        {
            let text = format!("Out of memory: {}.", kill.evidence);
            writeln!(out, "{}", screen.heading(&text))?;
        }
        writeln!(out, "{}", screen.heading(&self.title()))?;

        let truncated = self.found.summary.truncated.iter().map(|t| (&t.cause, &t.samples));
        for (title, causes) in [
            ("Lost samples: ", list_causes(&accounts.lost)),
            ("Truncated stacks: ", list_causes(truncated)),
            ("Missed: ", list_causes(&accounts.missed)),
        ] {
            if !causes.is_empty() {
                write_titled(out, title, &causes, screen)?;
            }
        }
        let gaps = self.profile.gaps();
        if gaps.iter().len() != 0 {
            let time: u64 = gaps.iter().map(Interval::length).sum();
            let text = format!(
                "{} of {} in all, in which nothing recorded",
                plural(gaps.iter().len(), "gap"),
                duration(time as f64)
            );
            write_titled(out, "Left out: ", &text, screen)?;
        }
        if self.found.held_back != 0 {
            let text = format!(
                "{} that such a limit could falsify",
                plural(self.found.held_back, "finding")
            );
            write_titled(out, "Held back: ", &text, screen)?;
        }
        for warning in &accounts.warnings {
            write_titled(out, "Warning: ", warning, screen)?;
        }
        if self.found.summary.samples == 0 && !meta.events.is_empty() {
            writeln!(
                out,
                "No samples: the target was idle, or ran for less than a sampling period."
            )?;
        }
        Ok(())
    }

    /// The target, with those of its duration, samples and complete stacks that the source has, and
    /// then the limits that were reached.
    fn title(&self) -> String {
        let Profile { meta, accounts, .. } = self.profile;
        let mut facts = Vec::new();
        if self.profile.duration() != 0 {
            facts.push(duration(self.profile.duration() as f64));
        }
        if !meta.events.is_empty() {
            facts.push(format!("{} samples", grouped(self.found.summary.samples)));
            facts.push(format!("{} lost", grouped(accounts.lost_samples())));
        }
        if let Some(share) = self.found.summary.complete_stacks {
            facts.push(format!("{} complete stacks", percent(share)));
        }
        let mut title = meta.target.clone();
        if !facts.is_empty() {
            title += &format!(": {}", facts.join(", "));
        }
        for Reached { count, effect, remedy, .. } in &self.found.summary.limits {
            title += &format!("; {} {effect} ({remedy})", grouped(*count));
        }
        title
    }
}

/// Lists counts by cause, as in `one cause (1,024), another (3)`.
fn list_causes<'a>(counts: impl IntoIterator<Item = (&'a String, &'a u64)>) -> String {
    let entries = counts.into_iter().map(|(cause, count)| format!("{cause} ({})", grouped(*count)));
    entries.collect::<Vec<_>>().join(", ")
}

/// Writes text after a title, with its further lines indented to clear the title.
fn write_titled(out: &mut dyn Write, title: &str, text: &str, screen: Screen) -> io::Result<()> {
    writeln!(out, "{title}{}", wrap(text, title.len(), screen.width))
}
