//! Sending rows to the server.

use anyhow::{Context, Result};
use ureq::http::header;

use super::database::{Database, ServerVersion, WAIT_FOR_SHARDS};
use super::rows::Rows;
use super::schema::column_list;
use crate::http::gzip;

/// The first release whose asynchronous inserts are used.
const ASYNC_INSERTS: ServerVersion = ServerVersion { major: 23, minor: 8 };

/// How the server writes an insert. Either way, it answers only when the rows are stored.
#[derive(Clone, Copy, PartialEq)]
pub enum InsertMode {
    /// Each insert becomes a part of its own.
    Direct,
    /// The server gathers the inserts of many agents into one part.
    Gathered,
}

impl Database {
    /// The best mode that the server's release has.
    pub(crate) fn insert_mode(&self) -> Result<InsertMode> {
        let can_gather = self.server_version()? >= ASYNC_INSERTS;
        Ok(if can_gather { InsertMode::Gathered } else { InsertMode::Direct })
    }

    /// Inserts table by table. After a failure some tables have their rows, and it is safe to send
    /// all of them again.
    pub(crate) fn insert(&self, rows: &Rows, mode: InsertMode) -> Result<()> {
        for (table, bytes) in rows.by_table() {
            let statement = format!(
                "INSERT INTO {} ({}) FORMAT RowBinary",
                self.table(table),
                column_list(table.columns())
            );
            let mut parameters = vec![WAIT_FOR_SHARDS];
            if mode == InsertMode::Gathered {
                parameters.extend([("async_insert", "1"), ("wait_for_async_insert", "1")]);
            }
            parameters.push(("query", &statement));
            self.post(&parameters, &[(header::CONTENT_ENCODING, "gzip")], &gzip(bytes))
                .with_context(|| format!("can't insert {}", table.name))?;
        }
        Ok(())
    }
}
