//! Points in time, as users type them and read them.

use std::time::SystemTime;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::Interval;
use crate::units::parse_duration;

/// The wall-clock time in nanoseconds since 1970.
pub fn now() -> u64 {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

/// One end of a selected time, such as the value of `--from` or `--to`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    /// Nanoseconds after the source's time 0, as in `90s`.
    After(u64),
    /// Nanoseconds before now in a store or a fleet, and before the end in a file, as in `-2h`.
    Ago(u64),
    /// Nanoseconds since 1970, as in `2026-03-01T14:30Z`.
    At(u64),
}

impl Moment {
    /// Reads `90s`, `-2h`, `now` or an ISO 8601 date. A date without an offset is in local time.
    ///
    /// # Errors
    /// A message for the user, which shows the forms that are accepted.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text == "now" {
            return Ok(Self::Ago(0));
        }
        if let Some(age) = text.strip_prefix('-') {
            return parse_duration(age).map(Self::Ago);
        }
        // A date in another style, such as 01/02/2026, should get the message about dates.
        let looks_like_date = text.contains(['-', ':', '/']);
        if !looks_like_date {
            return parse_duration(text).map(Self::After);
        }
        parse_date(text).map(Self::At).ok_or_else(|| {
            format!("`{text}` is not a time; write 90s (from the start), -2h, 2026-03-01, 2026-03-01T14:30 (local) or 2026-03-01T14:30Z")
        })
    }

    /// Its nanoseconds since 1970, given the times that [`After`](Self::After) counts from (`zero`)
    /// and that [`Ago`](Self::Ago) counts back from (`end`).
    pub fn resolve(self, zero: u64, end: u64) -> u64 {
        match self {
            Self::After(offset) => zero.saturating_add(offset),
            Self::Ago(age) => end.saturating_sub(age),
            Self::At(time) => time,
        }
    }
}

/// Nanoseconds since 1970. `None` if the text is no date, or an earlier one.
fn parse_date(text: &str) -> Option<u64> {
    let time = match text.parse::<Timestamp>() {
        Ok(with_offset) => with_offset,
        Err(_) => {
            let local: DateTime = text.parse().ok()?;
            local.to_zoned_datetime(TimeZone::system()).ok()?.timestamp()
        }
    };
    time.as_nanosecond().try_into().ok()
}

/// Writes nanoseconds since 1970 in the local time zone, as in `2026-03-01 14:30:12`.
pub fn local(time: u64) -> String {
    let time = Timestamp::from_nanosecond(time.into()).unwrap_or_default();
    time.to_zoned_datetime(TimeZone::system()).strftime("%F %T").to_string()
}

/// The abbreviation of the local time zone at some nanoseconds since 1970, as in `CET`.
pub fn zone(time: u64) -> String {
    let time = Timestamp::from_nanosecond(time.into()).unwrap_or_default();
    time.to_zoned_datetime(TimeZone::system()).strftime("%Z").to_string()
}

/// Writes nanoseconds since 1970 for a program to read, as in `2026-03-01T14:30:12Z`.
pub fn utc(time: u64) -> String {
    Timestamp::from_nanosecond(time.into()).unwrap_or_default().to_string()
}

/// Writes a span of nanoseconds since 1970 as `from START to END ZONE`, in the local time zone.
pub fn range(span: Interval) -> String {
    format!("from {} to {} {}", local(span.start), local(span.end), zone(span.end))
}

#[cfg(test)]
mod tests {
    use super::Moment;

    #[test]
    fn times_are_offsets_ages_or_dates() {
        assert_eq!(
            ["1.5s", "-2h", "now", "2001-09-09T01:46:40Z", "2001-09-09 03:46:40+02:00"]
                .map(|text| Moment::parse(text).unwrap()),
            [
                Moment::After(1_500_000_000),
                Moment::Ago(7_200_000_000_000),
                Moment::Ago(0),
                Moment::At(10u64.pow(18)),
                Moment::At(10u64.pow(18))
            ]
        );
        assert!(matches!(Moment::parse("2026-03-01"), Ok(Moment::At(_))));
        for wrong in ["01/02/2026", "2026-13-01", "1960-01-01", "14:30", "-", "yesterday"] {
            assert!(Moment::parse(wrong).is_err(), "{wrong}");
        }
    }
}
