//! What each route answers. All of it may take long, and none of it depends on an earlier request.

use anyhow::{Context, Result};
use palpatine_analysis::diff::{Diff, Sides, level_inlining};
use palpatine_analysis::table::{By, first_event_samples};
use palpatine_analysis::written::WrittenNames;
use palpatine_profile::query::{Grouping, Mismatch, Owners, Patience};
use palpatine_profile::{Interval, Profile};
use serde::Serialize;
use serde_json::Value;

use super::address::Address;
use super::views::{LabelValues, View, Views};
use crate::load::{Changes, Need};
use crate::view::changes;
use crate::view::page::{self, Ceilings, Choice, Members, Overview, Picker, Piece};

/// Where the pieces of a page go.
pub trait Pieces {
    fn send(&mut self, piece: Piece, data: &impl Serialize) -> Result<()>;
}

/// One request.
pub struct Visit<'a> {
    pub views: &'a Views,
    pub ceilings: Ceilings,
    /// The request's own query.
    pub parameters: Address,
    pub patience: Patience,
}

/// The data of a page whose selection can't be shown.
#[derive(Serialize)]
struct Failure<'a> {
    picker: Picker<'a>,
}

/// What went wrong, for a reader who has typed no command.
pub fn message(error: &anyhow::Error) -> String {
    error.downcast_ref().map_or_else(|| format!("{error:#}"), Mismatch::without_flags)
}

impl Visit<'_> {
    fn picker<'a>(&self, address: &'a Address, labels: &'a LabelValues) -> Picker<'a> {
        let is_live = self.views.source.is_live();
        Picker { view: address.as_value(), query: &address.0, labels, is_live, error: None }
    }

    fn source<'a>(&self, view: &'a View) -> page::Source<'a> {
        page::Source {
            profile: &view.profile,
            phases: view.phases.as_ref(),
            ceilings: self.ceilings,
        }
    }

    /// Ends a page with the reason why it has no data.
    pub fn send_failure(&self, error: &anyhow::Error, out: &mut impl Pieces) -> Result<()> {
        let labels = LabelValues::new();
        let picker =
            Picker { error: Some(message(error)), ..self.picker(&self.parameters, &labels) };
        out.send(Piece::Data, &Failure { picker })
    }

    /// Sends the page of the parameters. A fleet's overview goes first, since it is ready much sooner.
    pub fn page(&self, out: &mut impl Pieces) -> Result<()> {
        let Self { views, parameters, patience, .. } = self;
        let view = if views.source.aggregates() {
            let totals = self.totals_over_time()?;
            out.send(Piece::Overview, &Overview::new(&totals))?;
            views.load(&views.pinned(parameters, &totals), patience)?
        } else if views.source.is_live() {
            let view = views.load(parameters, patience)?;
            out.send(Piece::Overview, &Overview::new(&view.profile))?;
            view
        } else {
            views.get(parameters, patience)?
        };
        let labels = views.labels(&view.address, patience, &view.profile)?;
        let picker = views.source.can_reload().then(|| self.picker(&view.address, &labels));
        out.send(Piece::Data, &self.source(&view).served_page(picker))
    }

    fn totals_over_time(&self) -> Result<Profile> {
        let mut request = self.views.request(&self.parameters, &self.patience)?;
        request.query.most_stacks = Some(0);
        let grouping = Grouping {
            by_time: true,
            owners: Owners::ByLabel("service".into()),
            leaves_only: true,
        };
        Ok(request.load_quietly(&*self.views.source, Need::No, grouping)?.0)
    }

    /// The overview of the parameters by itself.
    pub fn overview(&self) -> Result<Value> {
        Ok(serde_json::to_value(Overview::new(&self.totals_over_time()?))?)
    }

    /// Sends the page that compares the selections `before` and `after`. The second is scaled to the
    /// first one's time, or with `scale=total` to its total.
    pub fn comparison(&self, out: &mut impl Pieces) -> Result<()> {
        let Self { views, parameters, patience, .. } = self;
        let mut pinned = parameters.clone();
        pinned.0.retain(|(key, _)| key == "scale");
        let mut labels = LabelValues::new();
        let mut load = |side: &str| {
            let address = Address::parse(parameters.get(side).unwrap_or_default());
            let profile = views.sums(&address, patience, Grouping::BY_STACK);
            let profile =
                profile.map_err(|error| anyhow::anyhow!("{side}: {}", message(&error)))?;
            pinned.0.push((side.into(), views.pinned(&address, &profile).query()));
            labels.append(&mut views.labels(&address, patience, &profile)?);
            anyhow::Ok(profile)
        };
        let mut before = load("before")?;
        let mut after = load("after")?;
        level_inlining(&mut before, &mut after);
        let mut notes = scale(&before, &mut after, parameters.get("scale") == Some("total"));
        notes.extend(before.warnings.iter().chain(&after.warnings).cloned());

        let mut names = WrittenNames::new(&before.code);
        names.add(&after.code);
        let diff = Diff::new(Sides { before: &before, after: &after }, None, &By::Function, None)?;
        let picker = Some(self.picker(&pinned, &labels));
        out.send(Piece::Data, &page::comparison([&before, &after], &diff, &names, notes, picker))
    }

    /// The address in the parameter `view`. Without one, it is the server's own selection.
    fn address(&self) -> Address {
        Address::parse(self.parameters.get("view").unwrap_or_default())
    }

    /// The parameters `from` and `to`, which are in seconds since the view's time 0.
    fn time(&self) -> Option<Interval> {
        let nanoseconds = |key: &str| {
            let seconds: f64 = self.parameters.get(key)?.parse().ok()?;
            Some((seconds * 1e9).round() as u64)
        };
        Some(Interval { start: nanoseconds("from")?, end: nanoseconds("to")? })
    }

    /// Calls `work` with the part of the view that the parameters `phase`, `lane`, `from` and `to` choose.
    fn of_choice<T: Serialize>(&self, work: impl FnOnce(page::Source) -> T) -> Result<Value> {
        let phase = self
            .parameters
            .get("phase")
            .map(str::parse)
            .transpose()
            .context("`phase` is a number")?;
        let choice = Choice {
            phase,
            lane: self.parameters.get("lane").map(String::from),
            time: self.time(),
        };
        let view = self.views.get(&self.address(), &self.patience)?;
        Ok(serde_json::to_value(self.source(&view).with_part(&choice, work)?)?)
    }

    pub fn figures(&self) -> Result<Value> {
        self.of_choice(|part| part.figures())
    }

    /// The annotated instructions of the function that the parameter `function` names.
    pub fn instructions(&self) -> Result<Value> {
        self.of_choice(|part| {
            part.instructions(self.parameters.get("function").unwrap_or_default())
        })
    }

    /// The view's [time](Self::time) at a finer resolution.
    pub fn detail(&self) -> Result<Value> {
        let view = self.views.get(&self.address(), &self.patience)?;
        let span = self
            .time()
            .map(|time| time.intersect(view.profile.span))
            .filter(|span| span.length() != 0);
        let span = span.ok_or(Mismatch::EmptyTime(
            "give `from` and `to` in seconds, inside the source's time".into(),
        ))?;
        Ok(serde_json::to_value(self.source(&view).detail(span))?)
    }

    pub fn members(&self) -> Result<Value> {
        let members = if self.views.source.aggregates() {
            let grouping = Grouping { by_time: false, owners: Owners::ByHost, leaves_only: true };
            Members::new(&self.views.sums(&self.address(), &self.patience, grouping)?)
        } else {
            Members::new(&self.views.get(&self.address(), &self.patience)?.profile)
        };
        Ok(serde_json::to_value(members)?)
    }

    /// The view's changes, as in the JSON of `palpatine changes`.
    pub fn changes(&self) -> Result<Value> {
        let Self { views, patience, .. } = self;
        let address = self.address();
        let view = views.get(&address, patience)?;
        let timed;
        let mut profile = &view.profile;
        if profile.meta.interval_ns == 0 && views.source.aggregates() {
            timed = views.sums(&address, patience, Grouping::BY_SERVICE)?;
            profile = &timed;
        }
        let found = Changes::find(&*views.source, &views.request(&address, patience)?, profile)?;
        Ok(serde_json::to_value(changes::View::new(profile, &found).json())?)
    }
}

/// Makes the weights of `after` comparable with those of `before`, and returns a note if that changes them.
fn scale(before: &Profile, after: &mut Profile, by_total: bool) -> Vec<String> {
    let size = |profile: &Profile| -> f64 {
        if by_total {
            first_event_samples(profile).map(|sample| sample.weight as f64).sum()
        } else {
            profile.duration() as f64
        }
    };
    let factor = size(before) / size(after);
    if !factor.is_normal() || factor == 1.0 {
        return Vec::new();
    }
    for sample in &mut after.data.samples {
        sample.weight = (sample.weight as f64 * factor).round() as u64;
    }
    let measure = if by_total { "total" } else { "length of time" };
    vec![format!(
        "the costs after are multiplied by {factor:.3}, so that both sides have the same {measure}"
    )]
}
