//! A fleet's database. `docs/fleet.md` describes the tables.

mod binary;
mod code;
mod insert;
mod plan;
mod query;
mod schema;

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use self::binary::Cells;
pub use self::insert::Inserter;
pub use self::plan::{Grain, Owners, Question};
pub use self::schema::Layout;
use crate::http::{self, Server};

/// Most bytes of one answer.
const LARGEST_ANSWER: u64 = 1 << 30;

pub fn is_url(text: &str) -> bool {
    text.split_once("://")
        .is_some_and(|(scheme, _)| ["clickhouse", "clickhouses"].contains(&scheme))
}

/// The server has refused a statement.
#[derive(Debug)]
struct Refusal {
    code: u32,
    text: String,
}

impl Refusal {
    /// Whether the error is that the database, a table or a column doesn't exist.
    fn is_missing(error: &anyhow::Error) -> bool {
        error.downcast_ref::<Self>().is_some_and(|refusal| [16, 60, 81].contains(&refusal.code))
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let remedy = match self.code {
            16 | 60 | 81 => "; check the database's name, and run `palpatine migrate` on it",
            192..=195 | 516 => "; check the user and the password",
            164 | 392 | 497 => "; this user lacks the right to do that",
            0 => "; check that the port is ClickHouse's HTTP port",
            _ => "",
        };
        write!(out, "{}{remedy}", self.text)
    }
}

impl std::error::Error for Refusal {}

#[derive(Clone)]
pub struct Database {
    server: Server,
    name: String,
}

impl std::fmt::Display for Database {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}/{}", self.server, self.name)
    }
}

/// Whether it can stand in a statement, between backquotes or in a string.
fn is_plain_name(name: &str) -> bool {
    !name.is_empty()
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

/// Any text, as an expression that can't end early.
fn literal(text: &str) -> String {
    format!("unhex('{}')", palpatine_profile::units::hex(text.as_bytes()))
}

impl Database {
    /// It makes no connection yet. `patience` is for each statement.
    pub fn new(url: &str, patience: Duration) -> Result<Self> {
        const FORM: &str =
            "write clickhouse://[USER:PASSWORD@]HOST:HTTP_PORT/DATABASE, or clickhouses:// for TLS";
        let (scheme, rest) =
            url.trim().split_once("://").filter(|_| is_url(url.trim())).context(FORM)?;
        let (scheme, port) = if scheme == "clickhouse" { ("http", 8123) } else { ("https", 8443) };
        let (authority, name) = rest.split_once('/').context(FORM)?;
        let has_port = authority.rsplit(['@', ']']).next().is_some_and(|host| host.contains(':'));
        let port = if has_port { String::new() } else { format!(":{port}") };
        let mut server = Server::new(&format!("{scheme}://{authority}{port}/{name}"), patience)?;
        let name = server.path.trim_start_matches('/').to_owned();
        ensure!(
            is_plain_name(&name),
            "a database's name has only letters, digits, _ and -; {FORM}"
        );
        let [user, password] =
            ["USER", "PASSWORD"].map(|part| std::env::var(format!("CLICKHOUSE_{part}")).ok());
        if !server.has_account() && (user.is_some() || password.is_some()) {
            server.log_in(user.as_deref().unwrap_or("default"), &password.unwrap_or_default())?;
        }
        Ok(Self { server, name })
    }

    /// A table's full name.
    fn table(&self, name: &str) -> String {
        format!("`{}`.{name}", self.name)
    }

    fn post(&self, query: &str, headers: &[(&str, &str)], body: &[u8]) -> Result<Vec<u8>> {
        // Without this, a failure could come after the status and part of the answer.
        let mut response =
            self.server.post(&format!("/?wait_end_of_query=1{query}"), headers, body)?;
        if !response.status().is_success() {
            let said = http::complaint(&mut response);
            let digits = said.strip_prefix("Code: ").and_then(|rest| rest.split([',', '.']).next());
            let cause = said.split_once("DB::Exception: ").map_or(&*said, |(_, cause)| cause);
            let text = format!(
                "{self} answers {}: {}",
                response.status().as_u16(),
                cause.split(", e.what()").next().unwrap_or_default()
            );
            return Err(Refusal {
                code: digits.and_then(|code| code.parse().ok()).unwrap_or(0),
                text,
            }
            .into());
        }
        let mut answer = Vec::new();
        let read = response.body_mut().as_reader().take(LARGEST_ANSWER).read_to_end(&mut answer);
        ensure!(
            read.with_context(|| format!("the answer of {self} broke off"))?
                < LARGEST_ANSWER as usize,
            "the answer is over 1 GiB; select less"
        );
        Ok(answer)
    }

    fn execute(&self, statement: &str) -> Result<Vec<u8>> {
        let start = std::time::Instant::now();
        let answer = self.post("", &[], statement.as_bytes());
        log::debug!("{:.3} s: {statement:.400}", start.elapsed().as_secs_f64());
        answer
    }

    /// `row` reads one row's cells, in their order.
    fn select<T>(
        &self,
        query: &str,
        mut row: impl FnMut(&mut Cells) -> Option<T>,
    ) -> Result<Vec<T>> {
        let answer = self.execute(&format!("{query} FORMAT RowBinary"))?;
        let (mut cells, mut rows) = (Cells(&answer), Vec::new());
        while !cells.0.is_empty() {
            rows.push(row(&mut cells).with_context(|| {
                format!("the answer of {self} isn't in the form of palpatine's tables")
            })?);
        }
        Ok(rows)
    }

    /// The server's major and minor version.
    fn version(&self) -> Result<(u32, u32)> {
        let text: String =
            self.select("SELECT version()", |cells| cells.get())?.pop().unwrap_or_default();
        let mut numbers = text.split('.').map_while(|number| number.parse().ok());
        numbers
            .next()
            .zip(numbers.next())
            .with_context(|| format!("{self} doesn't answer as ClickHouse does"))
    }
}

#[cfg(feature = "fuzz")]
pub fn fuzz(answer: &[u8]) {
    let mut cells = Cells(answer);
    while cells.get::<Vec<String>>().zip(cells.get::<Vec<u64>>()).is_some() {}
}
