//! Runs a reader's statements only for as long as the reader waits for them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use palpatine_profile::query::Patience;
use palpatine_profile::random_id;

use super::database::Database;
use super::error::is_forbidden;

/// How often a waiting reader looks whether it has been cancelled.
const POLL: Duration = Duration::from_millis(50);
/// How long a server gets to take the request to end a statement. The server's own limit is longer
/// than the reader's by as much, so that the reader's message is the one that is shown.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Reader {
    patience: Patience,
    /// Whether the account has refused a setting, as one with `readonly = 1` does.
    has_fixed_settings: Arc<AtomicBool>,
}

impl Database {
    /// This database for a reader. Its statements end on the server too when `patience` does.
    pub(super) fn for_reader(&self, patience: &Patience) -> Self {
        let reader = Reader { patience: patience.clone(), has_fixed_settings: Arc::default() };
        Self { reader: Some(reader), ..self.clone() }
    }

    /// The request goes from another thread, since it can't be interrupted.
    pub(super) fn execute_for(&self, reader: &Reader, statement: &str) -> Result<Vec<u8>> {
        reader.patience.check()?;
        let id = format!("palpatine-{:016x}", random_id());
        let (sender, answer) = mpsc::channel();
        thread::spawn({
            let database = self.clone();
            let reader = reader.clone();
            let id = id.clone();
            let statement = statement.to_owned();
            move || sender.send(database.post_limited(&reader, &id, &statement)).ok()
        });
        loop {
            if let Ok(answer) = answer.recv_timeout(POLL) {
                return answer;
            }
            if let Err(reason) = reader.patience.check() {
                let kill = format!("KILL QUERY WHERE query_id = '{id}' ASYNC");
                self.with_timeout(GRACE).post(&[], &[], kill.as_bytes()).ok();
                return Err(reason);
            }
        }
    }

    /// Gives the server the time limit too, for a reader that is killed before it can say so.
    fn post_limited(&self, reader: &Reader, id: &str, statement: &str) -> Result<Vec<u8>> {
        let limit = reader.patience.time_left().map_or(self.server.timeout, |left| left + GRACE);
        let database = self.with_timeout(limit);
        let seconds = limit.as_secs().to_string();
        if !reader.has_fixed_settings.load(Ordering::Relaxed) {
            let parameters = [("query_id", id), ("max_execution_time", &seconds)];
            match database.post(&parameters, &[], statement.as_bytes()) {
                Err(error) if is_forbidden(&error) => {
                    reader.has_fixed_settings.store(true, Ordering::Relaxed)
                }
                answer => return answer,
            }
        }
        database.post(&[("query_id", id)], &[], statement.as_bytes())
    }
}
