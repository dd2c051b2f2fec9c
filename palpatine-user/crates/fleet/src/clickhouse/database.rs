//! Running statements through ClickHouse's HTTP interface.

use std::io::Read;
use std::time::{Duration, Instant};
use std::{env, fmt};

use anyhow::{Context, Result, bail, ensure};
use palpatine_profile::units::hex;
use ureq::http::HeaderName;
use url::form_urlencoded;

use super::error::ServerError;
use super::row_binary::{Cells, Decode};
use super::schema::Table;
use super::waiting::Reader;
use crate::http::{self, Server};

/// Without this setting, a Distributed table answers an insert before the shards have the rows.
pub const WAIT_FOR_SHARDS: (&str, &str) = ("insert_distributed_sync", "1");
const MAX_ANSWER_BYTES: u64 = 1 << 30;
const ADDRESS_FORM: &str =
    "write clickhouse://[USER:PASSWORD@]HOST:HTTP_PORT/DATABASE, or clickhouses:// for TLS";

/// The HTTP scheme and the server's default port that a scheme of ours stands for.
fn transport(scheme: &str) -> Option<(&'static str, u16)> {
    match scheme {
        "clickhouse" => Some(("http", 8123)),
        "clickhouses" => Some(("https", 8443)),
        _ => None,
    }
}

/// Whether a source's name is meant as the address of a database.
pub fn is_url(text: &str) -> bool {
    text.split_once("://").is_some_and(|(scheme, _)| transport(scheme).is_some())
}

/// Whether a name can stand in a statement as it is, between backquotes or in a string.
pub fn is_plain_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    !name.is_empty() && name.bytes().all(is_plain)
}

/// An SQL expression for any text. In hexadecimal, nothing in the text can end it early.
pub fn string_literal(text: &str) -> String {
    format!("unhex('{}')", hex(text.as_bytes()))
}

/// The release of a server.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct ServerVersion {
    pub major: u32,
    pub minor: u32,
}

/// One database on one server. It displays as `HOST:PORT/NAME`, without the credentials.
#[derive(Clone)]
pub struct Database {
    pub(super) server: Server,
    /// It has passed [`is_plain_name`].
    pub(super) name: String,
    /// That of the reader whose statements these are, if any.
    pub(super) reader: Option<Reader>,
}

impl fmt::Display for Database {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}/{}", self.server, self.name)
    }
}

impl Database {
    /// Checks an address, without connecting. `timeout` is for each statement.
    ///
    /// If the address has no credentials, they come from `CLICKHOUSE_USER` and
    /// `CLICKHOUSE_PASSWORD`.
    pub fn new(address: &str, timeout: Duration) -> Result<Self> {
        let (scheme, location) = address.trim().split_once("://").context(ADDRESS_FORM)?;
        let (http_scheme, default_port) = transport(scheme).context(ADDRESS_FORM)?;
        ensure!(location.contains('/'), ADDRESS_FORM);
        let mut server = Server::at(http_scheme, location, Some(default_port), timeout)?;
        let name = server.path().trim_start_matches('/').to_owned();
        ensure!(
            is_plain_name(&name),
            "a database's name has only letters, digits, _ and -; {ADDRESS_FORM}"
        );
        let user = env::var("CLICKHOUSE_USER").ok();
        let password = env::var("CLICKHOUSE_PASSWORD").ok();
        if !server.has_credentials() && (user.is_some() || password.is_some()) {
            server.log_in(user.as_deref().unwrap_or("default"), &password.unwrap_or_default())?;
        }
        Ok(Self { server, name, reader: None })
    }

    /// This database, with another time limit for each statement.
    pub(super) fn with_timeout(&self, timeout: Duration) -> Self {
        let mut database = self.clone();
        database.server.timeout = timeout;
        database
    }

    /// A table's name for a statement.
    pub(super) fn table(&self, table: &Table) -> String {
        self.qualified(table.name)
    }

    /// Puts the database's name before that of a table.
    pub(super) fn qualified(&self, table: &str) -> String {
        format!("`{}`.{table}", self.name)
    }

    /// Sends one request and returns the whole answer. `parameters` go into the query string.
    pub(super) fn post(
        &self,
        parameters: &[(&str, &str)],
        headers: &[(HeaderName, &str)],
        body: &[u8],
    ) -> Result<Vec<u8>> {
        let query = form_urlencoded::Serializer::new(String::new())
            // Without this, a failure could come after the status and part of the answer.
            .append_pair("wait_end_of_query", "1")
            .extend_pairs(parameters)
            .finish();
        let mut response = self.server.post(&format!("/?{query}"), headers, body)?;
        if !response.status().is_success() {
            let line = http::error_line(&mut response);
            bail!(ServerError::parse(self, response.status().as_u16(), &line));
        }
        let mut answer = Vec::new();
        let mut reader = response.body_mut().as_reader().take(MAX_ANSWER_BYTES);
        reader
            .read_to_end(&mut answer)
            .with_context(|| format!("the answer of {self} broke off"))?;
        ensure!((answer.len() as u64) < MAX_ANSWER_BYTES, "the answer is over 1 GiB; select less");
        Ok(answer)
    }

    /// Runs a statement and returns its answer. With `--verbose`, it logs the statement's time.
    pub(super) fn execute(&self, statement: &str) -> Result<Vec<u8>> {
        logged(statement, || match &self.reader {
            Some(reader) => self.execute_for(reader, statement),
            None => self.post(&[], &[], statement.as_bytes()),
        })
    }

    /// Runs an `INSERT` that has its rows in its text or from a query, and waits until all shards have them.
    /// `settings` are further ones of the server's, for this statement alone.
    pub(super) fn write(&self, statement: &str, settings: &[(&str, &str)]) -> Result<()> {
        let settings = [&[WAIT_FOR_SHARDS], settings].concat();
        logged(statement, || self.post(&settings, &[], statement.as_bytes()))?;
        Ok(())
    }

    /// The rows of a query, whose columns must have the types that `T` reads.
    pub(super) fn select<T: Decode>(&self, query: &str) -> Result<Vec<T>> {
        self.select_with(query, T::decode)
    }

    /// The one row of a query that aggregates, or the default if the server sends none.
    pub(super) fn select_one<T: Decode + Default>(&self, query: &str) -> Result<T> {
        Ok(self.select(query)?.pop().unwrap_or_default())
    }

    /// The rows of a query. `decode` has to read all the cells of one row.
    pub(super) fn select_with<T>(
        &self,
        query: &str,
        mut decode: impl FnMut(&mut Cells) -> Option<T>,
    ) -> Result<Vec<T>> {
        let answer = self.execute(&format!("{query} FORMAT RowBinary"))?;
        let mut cells = Cells::new(&answer);
        let mut rows = Vec::new();
        while !cells.is_empty() {
            let Some(row) = decode(&mut cells) else {
                bail!("the answer of {self} isn't in the form of palpatine's tables");
            };
            rows.push(row);
        }
        Ok(rows)
    }

    pub(super) fn has_table(&self, database: &str, name: &str) -> Result<bool> {
        self.has_rows(&format!("system.tables WHERE database = '{database}' AND name = '{name}'"))
    }

    /// `from` is a table, which a `WHERE` clause may follow.
    pub(super) fn has_rows(&self, from: &str) -> Result<bool> {
        Ok(self.select_one::<u64>(&format!("SELECT count() FROM {from}"))? != 0)
    }

    pub(super) fn server_version(&self) -> Result<ServerVersion> {
        let text: String = self.select_one("SELECT version()")?;
        let mut numbers = text.split('.').map(str::parse);
        match (numbers.next(), numbers.next()) {
            (Some(Ok(major)), Some(Ok(minor))) => Ok(ServerVersion { major, minor }),
            _ => bail!("{self} doesn't answer as ClickHouse does"),
        }
    }
}

fn logged(statement: &str, run: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let start = Instant::now();
    let answer = run();
    log::debug!("{:.3} s: {statement:.400}", start.elapsed().as_secs_f64());
    answer
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gets_the_default_port_and_needs_a_plain_name() {
        let open = |address| Database::new(address, Duration::ZERO).map(|found| found.to_string());
        assert_eq!(open("clickhouse://me:pw@db/fleet/").unwrap(), "db:8123/fleet");
        assert_eq!(open("clickhouse://[::1]/fleet").unwrap(), "[::1]:8123/fleet");
        assert_eq!(open("clickhouse://db:80/fleet").unwrap(), "db:80/fleet");
        for wrong in ["clickhouse://db", "clickhouse://db/", "clickhouse://db/a`b", "http://db/a"] {
            assert!(open(wrong).is_err(), "{wrong}");
        }
    }
}
