//! The query of a page's address, which alone decides what is loaded.

use palpatine_profile::dates::{self, Moment};
use palpatine_profile::units::SECOND;
use palpatine_profile::{Interval, Profile};
use url::form_urlencoded;

const MINUTE: u64 = 60 * SECOND;
/// A fleet reads a time of this length much faster if it starts and ends at whole minutes.
const LONG: u64 = 30 * MINUTE;

/// Keys and values in their order, as a source's name takes them after its `?`. A label may come twice.
#[derive(Clone, Default, PartialEq)]
pub struct Address(pub Vec<(String, String)>);

impl Address {
    pub fn parse(query: &str) -> Self {
        Self(form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }

    /// The first value of a key.
    pub fn get(&self, wanted: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == wanted).map(|(_, value)| value.as_str())
    }

    pub fn query(&self) -> String {
        form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish()
    }

    /// Its query, written as one value of another.
    pub fn as_value(&self) -> String {
        form_urlencoded::byte_serialize(self.query().as_bytes()).collect()
    }

    /// This address with dates for its times, so that it means the same tomorrow. `profile` is what a
    /// growing source has loaded for it.
    pub fn pinned(&self, profile: &Profile, is_fleet: bool) -> Self {
        let zero = profile.meta.start_unix_ns;
        let span = Interval { start: zero + profile.span.start, end: zero + profile.span.end };
        let grain = if is_fleet && span.length() >= LONG { MINUTE } else { 1 };
        let bound = |key: &str, time: u64| {
            let date =
                self.get(key).filter(|text| matches!(Moment::parse(text), Ok(Moment::At(_))));
            (key.to_owned(), date.map_or_else(|| dates::utc(time - time % grain), String::from))
        };
        let filters = self.0.iter().filter(|(key, _)| key != "from" && key != "to").cloned();
        Self(
            [bound("from", span.start), bound("to", span.end)].into_iter().chain(filters).collect(),
        )
    }
}
