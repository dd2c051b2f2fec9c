//! An agent's store as a source.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::request::Query;
use super::source::{Answer, DataSource};
use crate::store::folder;
use crate::{Window, dates};

/// The folder that an agent writes. It can be read while the agent runs.
pub struct StoreFolder {
    path: PathBuf,
}

impl StoreFolder {
    /// The store at `path`. Nothing is read until a query comes.
    pub fn new(path: PathBuf) -> Self {
        Self { path }
    }
}

impl fmt::Display for StoreFolder {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.path.display().fmt(out)
    }
}

impl DataSource for StoreFolder {
    fn load(&self, query: &Query) -> Result<Answer> {
        // Offsets count from the start of the whole store, which the loaded part may not reach.
        let mut selected = Window::default();
        let profile = folder::read(&self.path, |whole| {
            selected = query.window(whole.start, dates::now());
            selected.interval()
        });
        let profile = profile.with_context(|| format!("can't read {self}"))?;
        Answer::unfiltered(self, profile, query, selected)
    }

    fn is_live(&self) -> bool {
        true
    }
}
