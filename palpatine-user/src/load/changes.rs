//! Finds a source's changes, and asks the source for what it takes to explain them.

use anyhow::Result;
use palpatine_analysis::changes::{self, Change, Kind, Members};
use palpatine_analysis::diff::Sides;
use palpatine_profile::query::{DataSource, Grouping, Mismatch, Owners};
use palpatine_profile::units::{DAY, SECOND};
use palpatine_profile::{Interval, Profile};

use super::{Need, Request};

/// A fleet is asked for the hosts of this many changes, since each takes two queries.
const MOST_ATTRIBUTED: usize = 20;
/// Those queries are for up to this much time, or else one interval, next to the change.
const LONGEST_WINDOW: u64 = 600 * SECOND;

/// What [`changes::find`] has found, with labels and hosts. Each list has the costliest first.
pub struct Changes {
    pub lasting: Vec<Change>,
    /// Rhythms and brief episodes.
    pub passing: Vec<Change>,
}

impl Changes {
    /// `profile` is what `request` has loaded of `source`, by time and by service.
    pub fn find(source: &dyn DataSource, request: &Request, profile: &Profile) -> Result<Self> {
        let inquiry = Inquiry { source, request, profile };
        let mut all = changes::find(profile)?;
        if source.is_live() && profile.span.length() < DAY && !all.is_empty() {
            inquiry.compare_with_yesterday(&mut all)?;
        }
        let (lasting, passing): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|change| change.passing.is_none());

        let mut sizes: Vec<f64> = lasting.iter().map(|change| change.rise().abs()).collect();
        sizes.sort_by(|a, b| b.total_cmp(a));
        let least_size = sizes.get(MOST_ATTRIBUTED - 1).filter(|_| source.aggregates());
        let mut attributed = Vec::new();
        for change in lasting {
            if least_size.is_some_and(|least| change.rise().abs() < *least) {
                attributed.push(change);
            } else {
                let Sides { before, after } = inquiry.members(&change)?;
                attributed.extend(change.attribute(Sides { before: &before, after: &after }));
            }
        }
        Ok(Self { lasting: changes::rank(attributed), passing: changes::rank(passing) })
    }
}

struct Inquiry<'a> {
    source: &'a dyn DataSource,
    request: &'a Request,
    profile: &'a Profile,
}

impl Inquiry<'_> {
    /// The request for some time of the profile, moved back by `earlier` nanoseconds.
    fn request_for(&self, span: Interval, earlier: u64) -> Request {
        let absolute = |time: u64| (self.profile.meta.start_unix_ns + time).saturating_sub(earlier);
        self.request.during(Interval { start: absolute(span.start), end: absolute(span.end) })
    }

    /// `None` if the source has nothing for the request.
    fn load(&self, request: &Request, grouping: Grouping) -> Result<Option<Profile>> {
        match request.load_quietly(self.source, Need::No, grouping) {
            Ok((profile, _)) => Ok(Some(profile)),
            Err(error) if error.is::<Mismatch>() => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn compare_with_yesterday(&self, today: &mut [Change]) -> Result<()> {
        let request = self.request_for(self.profile.span, DAY);
        let Some(profile) = self.load(&request, Grouping::BY_SERVICE)? else { return Ok(()) };
        let yesterday = changes::find(&profile)?;
        let lead = self.profile.meta.start_unix_ns.saturating_sub(profile.meta.start_unix_ns);
        for change in today {
            change.compare_with_yesterday(&yesterday, lead);
        }
        Ok(())
    }

    fn members(&self, change: &Change) -> Result<Sides<Members>> {
        let Sides { before, after } = change.windows;
        if !self.source.aggregates() {
            let members = |window| Members::new(self.profile, window, change);
            return Ok(Sides { before: members(before), after: members(after) });
        }
        let longest = LONGEST_WINDOW.max(self.profile.meta.interval_ns);
        let before =
            Interval { start: before.start.max(before.end.saturating_sub(longest)), ..before };
        let after = Interval { end: after.end.min(after.start + longest), ..after };
        Ok(Sides {
            before: self.members_in_fleet(change, before)?,
            after: self.members_in_fleet(change, after)?,
        })
    }

    /// A change of work needs its service's stacks. Any other needs only totals, but those of all
    /// services, which tell whose agent was running.
    fn members_in_fleet(&self, change: &Change, window: Interval) -> Result<Members> {
        let mut request = self.request_for(window, 0);
        let is_work = change.kind == Kind::Work;
        if is_work {
            request.query.labels.retain(|(name, _)| name != "service");
            request.query.labels.push(("service".into(), change.service.clone()));
        } else {
            request.query.most_stacks = Some(0);
        }
        let grouping = Grouping { by_time: false, owners: Owners::ByHost, leaves_only: !is_work };
        let profile = self.load(&request, grouping)?;
        Ok(profile.map(|profile| Members::new(&profile, profile.span, change)).unwrap_or_default())
    }
}
