//! Points in time, as users type them and read them.

use std::time::SystemTime;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::Interval;
use crate::units::parse_duration;

/// Nanoseconds since 1970.
pub fn now() -> u64 {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

/// A value of `--from` or `--to`, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    /// After the source's time 0.
    After(u64),
    /// Before now in a store or a fleet, and before the end in a file.
    Ago(u64),
    /// Since 1970.
    At(u64),
}

impl Moment {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text == "now" {
            return Ok(Self::Ago(0));
        }
        if let Some(ago) = text.strip_prefix('-') {
            return parse_duration(ago).map(Self::Ago);
        }
        if !text.contains(['-', ':', '/']) {
            return parse_duration(text).map(Self::After);
        }
        let local = || {
            Some(
                text.parse::<DateTime>()
                    .ok()?
                    .to_zoned_datetime(TimeZone::system())
                    .ok()?
                    .timestamp(),
            )
        };
        let time = text.parse::<Timestamp>().ok().or_else(local);
        time.and_then(|time| time.as_nanosecond().try_into().ok()).map(Self::At).ok_or_else(|| {
            format!("`{text}` is not a time; write 90s (from the start), -2h, 2026-03-01, 2026-03-01T14:30 (local) or 2026-03-01T14:30Z")
        })
    }

    /// Since 1970, given the source's time 0 and what `Ago` counts from.
    pub fn resolve(self, zero: u64, end: u64) -> u64 {
        match self {
            Self::After(time) => zero.saturating_add(time),
            Self::Ago(time) => end.saturating_sub(time),
            Self::At(time) => time,
        }
    }
}

/// In the local time zone, to the second.
pub fn local(time: u64) -> String {
    let time = Timestamp::from_nanosecond(time.into()).unwrap_or_default();
    time.to_zoned_datetime(TimeZone::system()).strftime("%F %T").to_string()
}

pub fn range(span: Interval) -> String {
    format!("from {} to {}", local(span.start), local(span.end))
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
