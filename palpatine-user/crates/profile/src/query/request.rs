//! What a reader wants of a source: a selection and a grouping.

use std::str::FromStr;

use anyhow::{Context, Error, Result};

use super::Patience;
use crate::dates::Moment;
use crate::{Window, split_events};

/// A selection of a source's data, and the detail in which it is needed. The default selects all.
///
/// A query can be parsed from the text that follows the `?` in a source's name on the command line:
///
/// ```
/// use palpatine_profile::Query;
/// use palpatine_profile::dates::Moment;
///
/// let query: Query = "from=1s&event=cycles&process=lmp".parse()?;
/// assert_eq!(query.from, Some(Moment::After(1_000_000_000)));
/// assert_eq!(query.events, ["cycles"]);
/// assert!(query.filters_by("process"));
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query {
    /// Where the selected time starts. `None` is the start of a file or a store, and an hour before
    /// the end in a fleet's database.
    pub from: Option<Moment>,
    /// Where the selected time ends. `None` is the source's end.
    pub to: Option<Moment>,
    /// Names of labels, each with a wanted value. Data has to match every name, in any one of the
    /// values that are given for that name.
    pub labels: Vec<(String, String)>,
    /// The sampled events to keep, in this order. An empty list keeps all.
    pub events: Vec<String>,
    /// The least detail that the answer must have.
    pub grouping: Grouping,
    /// Whether a file's [`Answer`](super::Answer) has to hold the time outside the selection too.
    /// Phases are found on a whole run, so that their ids are the same in any part of it.
    pub whole_run: WholeRun,
    /// How many of each event's heaviest stacks a database gives whole. `None` leaves that to it.
    pub most_stacks: Option<usize>,
    /// When a database is to give up.
    pub patience: Patience,
}

/// Whether a [`Query`] wants the time outside its selection too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WholeRun {
    /// The selected time is enough.
    #[default]
    Unneeded,
    /// All of the time, unless a recording has so many stacks that loading them would be slow.
    Preferred,
    /// All of the time, however slow that is.
    Needed,
}

impl Query {
    /// Applies one parameter. The keys `from`, `to` and `event` set those fields, and any other key
    /// is the name of a label.
    ///
    /// # Errors
    /// If the value of `from` or `to` is not a [`Moment`].
    pub fn add(&mut self, key: &str, value: &str) -> Result<()> {
        match key {
            "from" => self.from = Some(Moment::parse(value).map_err(Error::msg)?),
            "to" => self.to = Some(Moment::parse(value).map_err(Error::msg)?),
            "event" => self.events.extend(split_events(value).map(str::to_owned)),
            _ => self.labels.push((key.into(), value.into())),
        }
        Ok(())
    }

    /// Whether it restricts the values of this label.
    pub fn filters_by(&self, label: &str) -> bool {
        self.labels.iter().any(|(name, _)| name == label)
    }

    /// Those of `from` and `to` that are given.
    pub fn bounds(&self) -> impl Iterator<Item = Moment> + use<> {
        self.from.into_iter().chain(self.to)
    }

    /// The selected time on the clock of `zero` and `end`, as [`Moment::resolve`] takes them.
    pub(super) fn window(&self, zero: u64, end: u64) -> Window {
        Window {
            from: self.from.map(|moment| moment.resolve(zero, end)),
            to: self.to.map(|moment| moment.resolve(zero, end)),
        }
    }
}

impl FromStr for Query {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut query = Self::default();
        for parameter in parameters(text) {
            let (key, value) = parameter?;
            query.add(key, value)?;
        }
        Ok(query)
    }
}

/// The keys and values of a text such as `from=1s&pid=7`.
///
/// The text is typed in a shell and is not URL-encoded. So `+` and `%` stand for themselves, as
/// they must in `from=2026-03-01T14:30+02:00` and `process=g++`.
pub fn parameters(text: &str) -> impl Iterator<Item = Result<(&str, &str)>> {
    text.split('&').map(|pair| {
        pair.split_once('=').with_context(|| {
            format!("can't read `{pair}` after the ?; write KEY=VALUE, as in from=1s")
        })
    })
}

/// What an answer has to keep apart. A database adds up the rest on its server, which is what makes
/// a query over a fleet affordable. Files and stores always give their full detail.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grouping {
    /// Whether intervals are kept apart. Otherwise one interval may cover all of the time.
    pub by_time: bool,
    /// Which threads are kept apart.
    pub owners: Owners,
    /// Whether each stack may be cut down to its innermost function, and the functions that have
    /// little of their owner's cost may share a stack.
    pub leaves_only: bool,
}

impl Grouping {
    /// The most detail: whole stacks, over time, for each kind of process.
    pub const FINEST: Self = Self { by_time: true, owners: Owners::ByProcess, leaves_only: false };
    /// [`Self::FINEST`] without the [`INSTANCE_LABELS`], which is far cheaper in a large fleet.
    pub const BY_SERVICE: Self = Self { owners: Owners::ByService, ..Self::FINEST };
    /// One total for each distinct stack.
    pub const BY_STACK: Self = Self { by_time: false, owners: Owners::Merged, leaves_only: false };
}

impl Default for Grouping {
    fn default() -> Self {
        Self::FINEST
    }
}

/// How a [`Grouping`] tells the owners of samples and counter readings apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owners {
    /// All belong to one thread without labels.
    Merged,
    /// There is a thread for each value of this label.
    ByLabel(String),
    /// There is a thread for each distinct set of labels, leaving aside those of the host.
    ByProcess,
    /// Like [`Self::ByProcess`], but leaving aside the [`INSTANCE_LABELS`] too.
    ByService,
    /// There is a thread for each distinct set of labels, with those of the host.
    ByHost,
}

/// The labels that tell one copy of a service from another.
pub const INSTANCE_LABELS: [&str; 7] =
    ["host", "pod", "container_id", "cgroup", "job", "task", "rank"];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_taken_as_typed() {
        let query: Query = "process=g++&note=5%20=x&event=cpu/a=1,b=2/,cycles".parse().unwrap();
        let labels = [("process", "g++"), ("note", "5%20=x")];
        assert_eq!(query.labels, labels.map(|(name, value)| (name.into(), value.into())));
        assert_eq!(query.events, ["cpu/a=1,b=2/", "cycles"]);
    }

    #[test]
    fn a_malformed_parameter_is_named() {
        for (text, named) in [("from=1s&pid", "`pid`"), ("to=soon", "`soon`")] {
            assert!(text.parse::<Query>().unwrap_err().to_string().contains(named));
        }
    }
}
