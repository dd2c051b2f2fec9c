//! One line on the terminal that shows a recording grow.

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::Path;

use nix::unistd::{getpgrp, tcgetpgrp};
use palpatine_profile::Accounts;
use palpatine_profile::units::{duration, grouped, size};

use super::text::{Screen, fit};

const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";
const ERASE_TO_LINE_END: &str = "\x1b[K";
/// The line is padded to this many columns, so that it overwrites a longer one before it.
const PADDED_WIDTH: usize = 52;

/// The progress line of `record`. It shares the terminal with the command that is being recorded.
pub struct Progress {
    is_enabled: bool,
    /// Whether there is a line on the screen to erase.
    is_shown: bool,
}

impl Progress {
    /// A line that appears if it is `wanted` and standard error is a terminal with a movable cursor.
    pub fn new(wanted: bool) -> Self {
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        Self { is_enabled: wanted && !is_dumb && io::stderr().is_terminal(), is_shown: false }
    }

    /// Draws the figures of the recording at `path`. They stand at the right edge, and the cursor
    /// goes back to where it was, so that the command's own output carries on undisturbed.
    pub fn show(&mut self, accounts: &Accounts, path: &Path) {
        // A job in the background leaves the shell's prompt alone.
        if !self.is_enabled || is_in_background() {
            return;
        }
        let figures = format!(
            "recording: {}, {} samples, {} lost, {}",
            duration(accounts.end_ns as f64),
            grouped(accounts.reached),
            grouped(accounts.lost_samples()),
            size(fs::metadata(path).map_or(0, |file| file.len())),
        );
        let screen = Screen::of(io::stderr());
        let line = fit(&format!("{figures:>PADDED_WIDTH$}"), screen.width - 1);
        let move_cursor = format!("\x1b[{}G", screen.width - line.chars().count());
        write(&format!("{SAVE_CURSOR}{move_cursor}{}{RESTORE_CURSOR}", screen.dim(&line)));
        self.is_shown = true;
    }

    /// Erases the line, so that the summary can take its place.
    pub fn clear(&mut self) {
        if self.is_shown {
            write(ERASE_TO_LINE_END);
            self.is_shown = false;
        }
    }
}

/// Whether another process group has the terminal.
fn is_in_background() -> bool {
    tcgetpgrp(io::stderr()).is_ok_and(|foreground| foreground != getpgrp())
}

fn write(text: &str) {
    // A terminal that has gone is no reason to stop recording.
    io::stderr().write_all(text.as_bytes()).ok();
}
