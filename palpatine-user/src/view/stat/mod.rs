//! The output of `stat`.

mod data;
mod live;

use std::io::{self, Write};

use palpatine_analysis::repeats::Spread;
use palpatine_analysis::summary::Summary;
use palpatine_profile::Profile;
use palpatine_profile::text::clean;
use palpatine_profile::units::{duration, percent, plural};

use self::data::{StatJson, write_csv};
pub use self::live::LiveTable;
use super::text::Screen;
use super::{Format, totals};

/// The result of a finished `stat`.
pub struct View<'a> {
    profile: &'a Profile,
    summary: Summary,
    /// `None` for a single run. Otherwise the profile holds the mean of the runs.
    spread: Option<&'a Spread>,
}

impl<'a> View<'a> {
    pub fn new(profile: &'a Profile, spread: Option<&'a Spread>) -> Self {
        Self { profile, summary: Summary::new(profile), spread }
    }

    /// The whole output, so that it can be written at once: standard error has no buffer, and
    /// other processes may share it. `screen` matters only to text.
    pub fn render(&self, format: Format, screen: Screen) -> io::Result<Vec<u8>> {
        let mut out = Vec::new();
        match format {
            Format::Text => self.write_text(&mut out, screen)?,
            Format::Json => {
                super::json(&mut out, &StatJson::new(self.profile, &self.summary, self.spread))?;
            }
            Format::Csv => write_csv(&mut out, self.profile)?,
        }
        Ok(out)
    }

    fn write_text(&self, out: &mut dyn Write, screen: Screen) -> io::Result<()> {
        // The empty line sets the result off from the command's own output.
        writeln!(out, "\n{}", screen.bold(&self.title()))?;
        totals::notes(out, self.profile, screen)?;
        writeln!(out)?;
        let deviations = self.spread.map_or(&[][..], |spread| &spread.counters);
        totals::text(out, self.profile, &self.summary, deviations, screen)
    }

    /// The target and how long it ran.
    fn title(&self) -> String {
        let elapsed = self.profile.duration() as f64;
        let title = format!("{}: {}", clean(&self.profile.meta.target), duration(elapsed));
        let Some(spread) = self.spread else { return title };
        format!(
            "{title} ± {}, the mean of {} and their standard deviation",
            percent(spread.duration.unwrap_or(0.0) / elapsed),
            plural(spread.runs, "run")
        )
    }
}
