//! ClickHouse as a sink. Its tables count a row that comes twice only once, so any failure is
//! retried.

use std::time::Duration;

use anyhow::Result;

use super::sink::{Failure, Sink, Window};
use crate::clickhouse::{Database, InsertMode, RowEncoder, Rows, is_missing_schema};

/// Windows join an insert until it has this many bytes.
const INSERT_BYTES: usize = 4 << 20;

pub struct Inserter {
    database: Database,
    insert_every: Duration,
    encoder: RowEncoder,
    /// `None` until the server has told its version.
    mode: Option<InsertMode>,
}

impl Inserter {
    pub fn new(database: Database, store_id: u64, insert_every: Duration) -> Self {
        Self { database, insert_every, encoder: RowEncoder::new(store_id), mode: None }
    }

    fn insert(&mut self, rows: &Rows) -> Result<()> {
        let mode = match self.mode {
            Some(known) => known,
            None => *self.mode.insert(self.database.insert_mode()?),
        };
        self.database.insert(rows, mode)
    }

    /// Makes the tables of a single server, so that a first agent needs no `palpatine migrate`.
    fn create_tables(&self) -> Failure {
        match self.database.migrate_unattended() {
            Ok(_) => Failure::RetryNow {
                fix: format!("made the tables of {}", self.database),
                if_repeated: "some of its tables are still missing; run `palpatine migrate`",
            },
            Err(error) => {
                let advice = "the tables are missing and can't be made; run `palpatine migrate`";
                Failure::RetryLater(error.context(advice).into())
            }
        }
    }
}

impl Sink for Inserter {
    fn name(&self) -> &'static str {
        "clickhouse"
    }

    fn address(&self) -> String {
        self.database.to_string()
    }

    fn period(&self) -> Option<Duration> {
        Some(self.insert_every)
    }

    fn holds_back_thinning(&self) -> bool {
        true
    }

    fn send(&mut self, windows: &mut dyn Iterator<Item = Window>) -> Result<(), Failure> {
        while self.encoder.pending_bytes() < INSERT_BYTES
            && let Some(window) = windows.next()
        {
            self.encoder.add_window(window.number, &window.profile);
        }
        let rows = self.encoder.take_rows();
        let Err(error) = self.insert(&rows) else { return Ok(()) };
        // The rows may not have arrived, and the server may be another one when it is back.
        self.encoder.forget_sent();
        self.mode = None;
        if is_missing_schema(&error) {
            return Err(self.create_tables());
        }
        Err(Failure::RetryLater(error.into()))
    }
}
