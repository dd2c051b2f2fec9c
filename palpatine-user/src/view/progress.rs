//! One line on the terminal that shows a recording grow.

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::Path;

use nix::unistd::{getpgrp, tcgetpgrp};
use palpatine_profile::Accounts;
use palpatine_profile::units::{duration, grouped, size};

use super::text::{Screen, fit};

pub struct Progress {
    wanted: bool,
    shown: bool,
}

impl Progress {
    pub fn new(wanted: bool) -> Self {
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        Self { wanted: wanted && !is_dumb && io::stderr().is_terminal(), shown: false }
    }

    pub fn show(&mut self, accounts: &Accounts, path: &Path) {
        // A job in the background leaves the shell's prompt alone.
        if !self.wanted || tcgetpgrp(io::stderr()).is_ok_and(|foreground| foreground != getpgrp()) {
            return;
        }
        let line = format!(
            "recording: {}, {} samples, {} lost, {}",
            duration(accounts.end_ns as f64),
            grouped(accounts.reached),
            grouped(accounts.lost_samples()),
            size(fs::metadata(path).map_or(0, |file| file.len())),
        );
        // It stands at the right edge and puts the cursor back, out of the way of the command's output.
        let screen = Screen::of(io::stderr());
        let line = fit(&format!("{line:>52}"), screen.width - 1);
        self.shown = true;
        write(&format!(
            "\x1b7\x1b[{}G{}\x1b8",
            screen.width - line.chars().count(),
            screen.dim(&line)
        ));
    }

    pub fn clear(&mut self) {
        if std::mem::take(&mut self.shown) {
            write("\x1b[K");
        }
    }
}

fn write(text: &str) {
    // A terminal that has gone is no reason to stop recording.
    io::stderr().write_all(text.as_bytes()).ok();
}
