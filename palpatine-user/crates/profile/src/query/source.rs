//! What a recording, a store and a database have in common.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use anyhow::{Result, bail, ensure};

use super::{Mismatch, Query};
use crate::dates::{self, Moment};
use crate::{Interval, Profile, Window};

/// Something that answers a [`Query`]. It displays as its name in messages, without any password.
pub trait DataSource: Display + Send + Sync {
    /// Loads at least what `query` selects.
    fn load(&self, query: &Query) -> Result<Answer>;

    /// Loads exactly what `query` selects.
    fn select(&self, query: &Query) -> Result<Profile> {
        let Answer { mut profile, labels, window } = self.load(query)?;
        profile.keep_labels(&labels)?;
        profile.keep_window(window)?;
        profile.keep_events(&query.events)?;
        Ok(profile)
    }

    /// Whether data keeps arriving, so that the same query may get another answer later.
    fn is_live(&self) -> bool {
        false
    }

    /// Whether it can answer more than once, which a pipe can't.
    fn can_reload(&self) -> bool {
        true
    }

    /// Whether it adds up what [`Query::grouping`] doesn't keep apart.
    fn aggregates(&self) -> bool {
        false
    }

    /// Some values of each label that it has in the time of `query`, to offer as choices. With
    /// `None`, a profile that it has loaded tells them.
    fn label_values(&self, _query: &Query) -> Result<Option<BTreeMap<String, BTreeSet<String>>>> {
        Ok(None)
    }
}

/// A loaded profile, with the parts of the query that have yet to be applied to it.
///
/// [`DataSource::select`] applies them. A caller does so itself when it has work to do in between,
/// such as finding phases.
pub struct Answer {
    /// It may hold more than was selected, and it holds all events.
    pub profile: Profile,
    /// The argument for [`Profile::keep_labels`].
    pub labels: Vec<(String, String)>,
    /// The argument for [`Profile::keep_window`].
    pub window: Window,
}

impl Answer {
    /// The answer of a source that has already applied the query's labels and times.
    pub fn narrowed(profile: Profile) -> Self {
        Self { profile, labels: Vec::new(), window: Window::default() }
    }

    /// The answer of a source that has applied none of `query`. `selected` is the query's time in
    /// nanoseconds since 1970.
    pub(super) fn unfiltered(
        source: &dyn DataSource,
        profile: Profile,
        query: &Query,
        selected: Window,
    ) -> Result<Self> {
        let zero = profile.meta.start_unix_ns;
        if query.bounds().any(|moment| matches!(moment, Moment::At(_))) {
            ensure!(
                zero != 0,
                "{source} doesn't say when it was made; count --from and --to from its start, as in 5s"
            );
            // Such a time would become 0 below, and the message would then blame the order of the
            // bounds.
            if selected.to.is_some_and(|to| to <= zero) {
                let whole = Interval { start: zero, end: zero.saturating_add(profile.span.end) };
                bail!(Mismatch::EmptyTime(format!("the source runs {}", dates::range(whole))));
            }
        }
        let window = Window {
            from: selected.from.map(|time| time.saturating_sub(zero)),
            to: selected.to.map(|time| time.saturating_sub(zero)),
        };
        Ok(Self { profile, labels: query.labels.clone(), window })
    }
}
