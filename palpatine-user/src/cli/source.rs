//! The arguments that name a source and narrow it.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::formats;
use crate::profile::{Profile, Window};
use crate::units::parse_duration;

pub const DEFAULT: &str = "palpatine.plp";

#[derive(clap::Args)]
pub struct SourceArgs {
    /// A recording, or - for standard input
    #[arg(default_value = DEFAULT)]
    source: PathBuf,
    #[command(flatten)]
    selection: Selection,
}

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Selection")]
pub struct Selection {
    /// Only these sampled events; the first one sorts
    #[arg(short, long = "event", value_name = "EVENT")]
    events: Vec<String>,
    /// Only from this time on, counted from the start
    #[arg(long, value_name = "T", value_parser = parse_duration)]
    from: Option<u64>,
    /// Only up to this time
    #[arg(long, value_name = "T", value_parser = parse_duration)]
    to: Option<u64>,
    /// Only threads with this label, such as process=lmp or tid=42
    #[arg(long = "where", value_name = "LABEL=VALUE", value_parser = parse_filter)]
    filters: Vec<(String, String)>,
}

fn parse_filter(text: &str) -> Result<(String, String), String> {
    let (label, value) = text.split_once('=').ok_or("write LABEL=VALUE, as in process=lmp")?;
    Ok((label.to_owned(), value.to_owned()))
}

impl SourceArgs {
    pub fn open(&self) -> Result<Profile> {
        self.selection.open(&self.source)
    }
}

impl Selection {
    pub fn open(&self, source: &Path) -> Result<Profile> {
        let window = Window { from: self.from, to: self.to };
        let mut profile = load(source, window)?;
        profile.keep_window(window)?;
        profile.keep_labels(&self.filters)?;
        let names = self.events.iter().flat_map(|list| crate::profile::split_events(list));
        profile.keep_events(&names.map(str::to_owned).collect::<Vec<_>>())?;
        profile.warnings.iter().for_each(|warning| log::warn!("{}: {warning}", source.display()));
        Ok(profile)
    }
}

/// Loads any source. What lies outside `window` may be left out.
pub fn load(source: &Path, window: Window) -> Result<Profile> {
    let load = || {
        let mut file = match File::open(if source == Path::new("-") {
            Path::new("/dev/stdin")
        } else {
            source
        }) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                bail!(
                    "there is no such file; name another, or make one with `palpatine record -- PROGRAM`"
                )
            }
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                bail!(
                    "permission denied; a recording belongs to the user who made it, so use sudo or chown"
                )
            }
            other => other?,
        };
        if file.metadata()?.is_dir() {
            bail!("it is a folder; name a recording in it");
        }
        if file.stream_position().is_ok() {
            return formats::read(file, window);
        }
        let mut piped = Vec::new();
        file.read_to_end(&mut piped)?;
        formats::read(Cursor::new(piped), window)
    };
    load().with_context(|| format!("can't read {}", source.display()))
}
