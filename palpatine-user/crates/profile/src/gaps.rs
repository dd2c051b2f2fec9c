//! Time in which nothing recorded. It is neither idle nor part of an average.

use prost::Message;

use crate::{Interval, Profile};

/// A stretch in which no collector ran, counted from time 0. Its tags are part of the recording format.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Unrecorded {
    /// When the data before it ends.
    #[prost(uint64, tag = "1")]
    pub start_ns: u64,
    /// When the data after it begins.
    #[prost(uint64, tag = "2")]
    pub end_ns: u64,
}

impl Unrecorded {
    /// The stretches of `shortest` nanoseconds or more that lie between the `recorded` ones.
    pub fn between(mut recorded: Vec<Interval>, shortest: u64) -> Vec<Self> {
        recorded.sort();
        let mut gaps = Vec::new();
        let mut reached = recorded.first().map_or(0, |first| first.end);
        for part in recorded {
            if part.start.saturating_sub(reached) >= shortest.max(1) {
                gaps.push(Self { start_ns: reached, end_ns: part.start });
            }
            reached = reached.max(part.end);
        }
        gaps
    }
}

/// The gaps in a profile's time. They are sorted, and don't touch.
#[derive(Clone, Default)]
pub struct Gaps {
    /// Each gap, with the nanoseconds of all those before it.
    list: Vec<(Interval, u64)>,
}

impl Profile {
    /// The parts of its span in which nothing recorded, as when an agent was stopped.
    pub fn gaps(&self) -> Gaps {
        let mut list = Vec::new();
        let mut earlier = 0;
        // A damaged file may list them in any order.
        let mut rest = self.span;
        for gap in &self.accounts.gaps {
            let inside = Interval { start: gap.start_ns, end: gap.end_ns }.intersect(rest);
            if inside.length() != 0 {
                list.push((inside, earlier));
                earlier += inside.length();
                rest.start = inside.end;
            }
        }
        Gaps { list }
    }
}

impl Gaps {
    /// The gaps in the order of time.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Interval> {
        self.list.iter().map(|(gap, _)| *gap)
    }

    /// The nanoseconds of `span` that are in no gap.
    pub fn recorded_time(&self, span: Interval) -> u64 {
        self.close(span).length()
    }

    /// The parts of `span` that are in no gap.
    pub fn recorded_parts(&self, span: Interval) -> Vec<Interval> {
        let first = self.list.partition_point(|(gap, _)| gap.end <= span.start);
        let inside = self.list[first..].iter().take_while(|(gap, _)| gap.start < span.end);
        let mut parts = Vec::new();
        let mut start = span.start;
        for (gap, _) in inside {
            parts.push(Interval { start, end: gap.start });
            start = gap.end;
        }
        parts.push(Interval { start, end: span.end });
        parts.retain(|part| part.length() != 0);
        parts
    }

    /// Moves `span` to a clock that stands still in the gaps.
    #[inline]
    pub fn close(&self, span: Interval) -> Interval {
        let closed = |time: u64| {
            let begun = self.list.partition_point(|(gap, _)| gap.start < time);
            let Some((gap, earlier)) = self.list[..begun].last() else { return time };
            time - earlier - (time.min(gap.end) - gap.start)
        };
        Interval { start: closed(span.start), end: closed(span.end) }
    }

    /// Undoes [`Self::close`]. The result neither starts nor ends in a gap.
    pub fn reopen(&self, span: Interval) -> Interval {
        let time_of = |passed: usize| {
            self.list[..passed].last().map_or(0, |(gap, earlier)| earlier + gap.length())
        };
        let at_start =
            self.list.partition_point(|(gap, earlier)| gap.start - earlier <= span.start);
        let at_end = self.list.partition_point(|(gap, earlier)| gap.start - earlier < span.end);
        Interval { start: span.start + time_of(at_start), end: span.end + time_of(at_end) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(start: u64, end: u64) -> Interval {
        Interval { start, end }
    }

    #[test]
    fn gaps_lie_between_all_parts_and_count_for_no_time() {
        let mut profile = Profile { span: span(0, 100), ..Profile::default() };
        let parts = vec![span(70, 100), span(0, 20), span(5, 10), span(30, 50), span(51, 60)];
        profile.accounts.gaps = Unrecorded::between(parts, 2);
        let gaps = profile.gaps();
        assert_eq!(gaps.iter().collect::<Vec<_>>(), [span(20, 30), span(60, 70)]);
        assert_eq!(profile.duration(), 80);
        assert_eq!(gaps.recorded_parts(span(25, 80)), [span(30, 60), span(70, 80)]);
        assert_eq!(gaps.close(span(25, 80)), span(20, 60));
        assert_eq!(gaps.reopen(span(20, 50)), span(30, 60));
        assert_eq!(gaps.reopen(span(10, 51)), span(10, 71));
    }
}
