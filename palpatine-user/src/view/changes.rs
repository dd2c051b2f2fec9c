//! The output of `changes`.

use std::io::{self, Write};

use palpatine_analysis::changes::{Change, Kind, Passing, Pattern, is_long_enough};
use palpatine_analysis::diff::Sides;
use palpatine_analysis::written::WrittenNames;
use palpatine_profile::units::{count, duration, percent, plural, significant};
use palpatine_profile::{Labels, Profile, dates};
use serde::Serialize;
use serde_json::Value;

use super::grid::RowLimit;
use super::quantities::{amount, seconds};
use super::schema::SpanJson;
use super::text::{Screen, wrap};
use crate::load::Changes;

/// How many of a change's hosts its text names.
const NAMED_HOSTS: usize = 4;

pub struct View<'a> {
    profile: &'a Profile,
    changes: &'a Changes,
    names: WrittenNames,
}

/// The JSON of `changes`.
#[derive(Serialize)]
pub struct ChangesJson<'a> {
    /// The costliest first.
    changes: Vec<ChangeJson<'a>>,
    /// The steps that are no changes, for the reason in their `passing`.
    passing: Vec<ChangeJson<'a>>,
    /// The event whose cost this is about.
    event: &'a str,
    /// The wall-clock time of time 0, in seconds since 1970, or 0.
    start_unix_s: f64,
    /// The stretches in which nothing recorded.
    gaps: Vec<SpanJson>,
}

/// A moment at which a cost moved. Costs are in CPUs, or for an event that is no time, in its unit a second.
#[derive(Serialize)]
struct ChangeJson<'a> {
    /// When it began, counted from the source's start.
    time_s: f64,
    /// The same as a date in UTC, or null if the source doesn't say when it was made.
    time: Option<String>,
    /// When it was complete. That is `time_s` unless it was gradual.
    end_s: f64,
    service: &'a str,
    /// The function that explains it, or null if all have moved alike.
    function: Option<&'a str>,
    /// That function's cost with all that it calls, or else the service's.
    before: f64,
    after: f64,
    /// The labels that the changed processes have and the others lack.
    labels: &'a Labels,
    /// The hosts that changed, unless all did.
    hosts: &'a [String],
    /// `work`, `load`, `load_or_work`, `started` or `stopped`.
    kind: &'static str,
    /// `at_once`, `gradual`, `rolling`, `one_host` or `some_hosts`.
    pattern: &'static str,
    /// `daily`, `recurring` or `brief`.
    #[serde(skip_serializing_if = "Option::is_none")]
    passing: Option<&'static str>,
    service_before: f64,
    service_after: f64,
    /// The time that `before` was measured in.
    window_before: SpanJson,
    window_after: SpanJson,
    /// All this in a few words, whose code is in backquotes.
    description: String,
}

impl<'a> View<'a> {
    /// `changes` must have been found in `profile`.
    pub fn new(profile: &'a Profile, changes: &'a Changes) -> Self {
        Self { profile, changes, names: WrittenNames::new(&profile.code) }
    }

    pub fn json(&self) -> ChangesJson<'a> {
        let all =
            |changes: &'a [Change]| changes.iter().map(|change| self.change_json(change)).collect();
        ChangesJson {
            changes: all(&self.changes.lasting),
            passing: all(&self.changes.passing),
            event: &self.profile.meta.events[0].name,
            start_unix_s: seconds(self.profile.meta.start_unix_ns),
            gaps: self.profile.gaps().iter().map(SpanJson::from).collect(),
        }
    }

    fn change_json(&self, change: &'a Change) -> ChangeJson<'a> {
        let factor = if self.profile.meta.events[0].is_time() { 1.0 } else { 1e9 };
        ChangeJson {
            time_s: seconds(change.time.start),
            time: self.date(change).map(dates::utc),
            end_s: seconds(change.time.end),
            service: &change.service,
            function: change.function.as_deref(),
            before: factor * change.cost.before,
            after: factor * change.cost.after,
            labels: &change.labels,
            hosts: &change.hosts,
            kind: match change.kind {
                Kind::Work => "work",
                Kind::Load => "load",
                Kind::LoadOrWork => "load_or_work",
                Kind::Started => "started",
                Kind::Stopped => "stopped",
            },
            pattern: match change.pattern {
                Pattern::AtOnce => "at_once",
                Pattern::Gradual => "gradual",
                Pattern::Rolling => "rolling",
                Pattern::OneHost => "one_host",
                Pattern::SomeHosts => "some_hosts",
            },
            passing: change.passing.map(passing_name),
            service_before: factor * change.service_cost.before,
            service_after: factor * change.service_cost.after,
            window_before: change.windows.before.into(),
            window_after: change.windows.after.into(),
            description: self.describe(change),
        }
    }

    /// A row for each lasting change. Labels and hosts have spaces between them.
    pub fn csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let header = "time_s,time,end_s,service,function,before,after,kind,pattern,labels,hosts";
        let rows = self.json().changes.into_iter().map(|change| -> Vec<Value> {
            vec![
                change.time_s.into(),
                change.time.into(),
                change.end_s.into(),
                change.service.into(),
                change.function.into(),
                change.before.into(),
                change.after.into(),
                change.kind.into(),
                change.pattern.into(),
                pairs(change.labels).join(" ").into(),
                change.hosts.join(" ").into(),
            ]
        });
        super::csv(out, header.split(',').map(String::from), rows)
    }

    /// With `lists_passing`, the rhythms and the brief episodes follow.
    pub fn text(
        &self,
        out: &mut dyn Write,
        lists_passing: bool,
        limit: RowLimit,
        screen: Screen,
    ) -> io::Result<()> {
        let Changes { lasting, passing } = self.changes;
        let found =
            if lasting.is_empty() { "no change".into() } else { plural(lasting.len(), "change") };
        let title = format!(
            "{}: {found} in {}",
            self.profile.meta.target,
            duration(self.profile.duration() as f64)
        );
        writeln!(out, "{}", screen.heading(&title))?;
        for change in
            lasting.iter().chain(passing.iter().filter(|_| lists_passing)).take(limit.rows())
        {
            let when = match self.date(change) {
                Some(date) => format!("{} {}, ", dates::local(date), dates::zone(date)),
                None => String::new(),
            };
            let heading =
                format!("{}  {when}after {}", change.service, duration(change.time.start as f64));
            writeln!(out, "\n{}", screen.heading(&heading))?;
            writeln!(out, "  {}.", wrap(&self.describe(change), 2, screen.width))?;
        }

        let mut notes = Vec::new();
        if lasting.len() > limit.rows() {
            notes.push(format!("{} more; -n 0 lists them", lasting.len() - limit.rows()));
        }
        if !lists_passing && !passing.is_empty() {
            notes.push(format!(
                "left out as daily, recurring or brief: {}; --all lists them",
                plural(passing.len(), "step")
            ));
        }
        if !is_long_enough(self.profile) {
            notes.push(
                "it takes ten intervals to see a change; select more time. In a recording, whose steady \
                 intervals are merged unless it had -I, `palpatine phases` shows what changed"
                    .into(),
            );
        }
        if self.profile.gaps().iter().len() != 0 {
            notes.push(format!(
                "nothing recorded in {}",
                plural(self.profile.gaps().iter().len(), "gap")
            ));
        }
        notes.extend(self.profile.meta.notes.iter().cloned());
        if !notes.is_empty() {
            writeln!(out)?;
        }
        for note in notes {
            writeln!(out, "{}", screen.dim(&format!("Note: {}.", wrap(&note, 6, screen.width))))?;
        }
        Ok(())
    }

    /// Its nanoseconds since 1970.
    fn date(&self, change: &Change) -> Option<u64> {
        let zero = self.profile.meta.start_unix_ns;
        (zero != 0).then(|| zero.saturating_add(change.time.start))
    }

    fn costs(&self, Sides { before, after }: Sides<f64>) -> String {
        let event = &self.profile.meta.events[0];
        if event.is_time() {
            let unit = if event.stands_for_time() { "CPUs" } else { "seconds a second" };
            format!("from {} to {} {unit}", significant(before), significant(after))
        } else {
            format!(
                "from {} to {} a second",
                amount(event, before * 1e9),
                amount(event, after * 1e9)
            )
        }
    }

    /// What has happened, without a full stop.
    fn describe(&self, change: &Change) -> String {
        let function = self.names.of(change.function.as_deref().unwrap_or_default());
        let costs = self.costs(change.cost);
        let is_rise = change.rise() > 0.0;
        let direction = if is_rise { "More" } else { "Less" };
        let mut text = match change.kind {
            Kind::Work => format!(
                "{} work: `{function}` went {costs}, by {} of the service",
                if is_rise { "Dearer" } else { "Cheaper" },
                percent(change.rise().abs() / change.service_cost.before)
            ),
            Kind::Load => {
                format!("{direction} load: nearly all its functions moved together, {costs}")
            }
            Kind::LoadOrWork => format!(
                "{direction} load, or else other work, most of all in `{function}`: the service went {costs}"
            ),
            Kind::Started => format!("It started, and went {costs}"),
            Kind::Stopped => format!("It stopped, and went {costs}"),
        };
        let lasted = duration(change.time.length() as f64);
        let hosts = &change.hosts;
        match change.pattern {
            Pattern::AtOnce => {}
            Pattern::Gradual => text += &format!(". That took {lasted}"),
            Pattern::Rolling => {
                text +=
                    &format!(". It spread from host to host over {lasted}, as a deployment does")
            }
            Pattern::OneHost => text += &format!(". Only the host {} changed", hosts.join("")),
            Pattern::SomeHosts => {
                let named = hosts[..hosts.len().min(NAMED_HOSTS)].join(", ");
                let rest = if hosts.len() > NAMED_HOSTS { " and others" } else { "" };
                text +=
                    &format!(". Only {} hosts changed: {named}{rest}", count(hosts.len() as f64));
            }
        }
        let mut labels = change.labels.clone();
        labels.remove("host");
        if !labels.is_empty() {
            text += &format!(". It goes with {}", pairs(&labels).join(", "));
        }
        if let Some(passing) = change.passing {
            text += &format!(". This is {}, and so no change", passing_name(passing));
        }
        text
    }
}

fn passing_name(passing: Passing) -> &'static str {
    match passing {
        Passing::Daily => "daily",
        Passing::Recurring => "recurring",
        Passing::Brief => "brief",
    }
}

fn pairs(labels: &Labels) -> Vec<String> {
    labels.iter().map(|(name, value)| format!("{name}={value}")).collect()
}
