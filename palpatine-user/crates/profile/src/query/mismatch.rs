//! The error for a selection that a source can't satisfy.

use std::fmt;

/// A sound source has nothing for a [`Query`](super::Query), or the query makes no sense.
#[derive(Debug)]
pub enum Mismatch {
    /// The selected time ends before it starts.
    ReversedTime,
    /// The source has no times to select from.
    NoTimes,
    /// Nothing was recorded in the selected time. This says when something was, or is empty.
    EmptyTime(String),
    /// Nothing has the selected values. This is the name of one of the labels.
    NoMatch(String),
    /// An agent has yet to deliver its first data. This is the advice.
    NoDataYet(&'static str),
}

impl Mismatch {
    /// The message without the command line's flags, for a reader who has typed none.
    pub fn without_flags(&self) -> String {
        match self {
            Self::ReversedTime => "the time must start before it ends".into(),
            Self::NoTimes => "this source has no times".into(),
            Self::EmptyTime(_) => self.to_string(),
            Self::NoMatch(_) => "nothing in that time matches these filters".into(),
            Self::NoDataYet(_) => "no agent has delivered any data yet".into(),
        }
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::ReversedTime => write!(out, "--from must be earlier than --to"),
            Self::NoTimes => write!(out, "this source has no times; leave out --from and --to"),
            Self::EmptyTime(when) if when.is_empty() => {
                write!(out, "nothing was recorded in that time")
            }
            Self::EmptyTime(when) => write!(out, "nothing was recorded in that time: {when}"),
            Self::NoMatch(label) => {
                write!(
                    out,
                    "nothing matches --where; `palpatine report --by {label}` lists the values"
                )
            }
            Self::NoDataYet(advice) => out.write_str(advice),
        }
    }
}

impl std::error::Error for Mismatch {}
