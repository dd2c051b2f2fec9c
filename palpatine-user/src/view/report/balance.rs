//! How evenly ranks or threads share the work.

use std::io::{self, Write};

use palpatine_analysis::balance::{Activity, Balance, Late, Member, Spread};
use palpatine_analysis::phases::Phases;
use palpatine_analysis::table::{By, CostKind};
use palpatine_analysis::written::WrittenNames;
use palpatine_profile::units::{percent, plural};
use palpatine_profile::{Event, Profile};
use serde::Serialize;

use crate::view::grid::{Grid, Kind, RowLimit};
use crate::view::quantities::amount;
use crate::view::text::{Screen, wrap};

/// The most rows that each table has in text, unless all are asked for.
const MAX_ROWS: usize = 10;

/// A [`Balance`], with the spreads that a report shows.
pub(super) struct BalanceSection {
    balance: Balance,
    /// What its members are.
    by: By,
    late: Option<Late>,
    /// In the order of [`Activity::ALL`].
    activities: [Spread; 3],
    /// Empty if the source has no times.
    phases: Vec<Spread>,
    functions: Vec<Spread>,
}

/// The ranks or threads side by side. Costs are in the first event's unit.
#[derive(Serialize)]
pub(super) struct BalanceJson<'a> {
    /// Those that ran for 5% of the busiest one's time or more.
    members: Vec<MemberJson<'a>>,
    /// Null unless some wait in a runtime, and the work is uneven.
    waited_for: Option<LateJson<'a>>,
    /// `computing`, `mpi` and `openmp`.
    activities: Vec<SpreadJson<'a>>,
    /// The computing in each phase.
    phases: Vec<SpreadJson<'a>>,
    /// By falling `max`. It is their self cost, or their total cost with `--inclusive`.
    functions: Vec<SpreadJson<'a>>,
}

/// The member that the others wait for.
#[derive(Serialize)]
struct LateJson<'a> {
    name: &'a str,
    /// The function in which it is furthest above the mean, with the libraries that this calls.
    function: &'a str,
    /// By how much it is.
    excess: f64,
}

/// A rank or a thread.
#[derive(Serialize)]
struct MemberJson<'a> {
    name: &'a str,
    /// Its cost outside MPI and the OpenMP runtime.
    computing: f64,
    /// Its cost inside MPI. With `--off-cpu`, that includes the time in which it was blocked there.
    mpi: f64,
    /// Its cost inside the OpenMP runtime, with blocked time as in `mpi`.
    openmp: f64,
}

/// How one cost is spread over the members.
#[derive(Serialize)]
struct SpreadJson<'a> {
    name: &'a str,
    /// The least that any member has.
    min: f64,
    /// What each member would have after an even split.
    mean: f64,
    /// The most that any member has.
    max: f64,
    /// `1 - mean / max`: the share of the slowest member's time that an even split would save.
    imbalance: f64,
    /// The name of the member that has `max`.
    most: &'a str,
}

impl BalanceSection {
    /// `None` unless `by` is ranks or threads, and at least two of them work.
    pub fn new(
        profile: &Profile,
        by: &By,
        phases: Option<&Phases>,
        kind: CostKind,
    ) -> Option<Self> {
        let balance = Balance::new(profile, by)?;
        Some(Self {
            activities: Activity::ALL.map(|activity| balance.activity(activity)),
            phases: phases.map(|phases| balance.phases(profile, phases)).unwrap_or_default(),
            functions: balance.functions(profile, kind),
            by: by.clone(),
            late: balance.late(profile),
            balance,
        })
    }

    /// Writes a table each of activities, phases and functions. `event` is the first one.
    pub fn text(
        &self,
        out: &mut dyn Write,
        event: &Event,
        names: &WrittenNames,
        limit: RowLimit,
        screen: Screen,
    ) -> io::Result<()> {
        let limit = match limit {
            RowLimit::All => RowLimit::All,
            RowLimit::First(rows) => RowLimit::First(rows.min(MAX_ROWS)),
        };
        let title = format!("Balance over {}", plural(self.balance.members.len(), self.by.name()));
        writeln!(out, "\n{}", screen.bold(&title))?;
        if let Some(Late { member, function, excess }) = &self.late {
            let verdict = format!(
                "The others wait for {} {}, which is late in {}: it spends {} more there than the mean.",
                self.by.name(),
                self.balance.members[*member].name,
                names.of(function),
                amount(event, *excess)
            );
            writeln!(out, "  {}\n", wrap(&verdict, 2, screen.width))?;
        }

        let activities = Activity::ALL.map(activity_label).into_iter().zip(&self.activities);
        self.grid("activity", activities, event, limit).write(out, screen)?;
        for (title, spreads) in
            [("computing in phase", &self.phases), ("function", &self.functions)]
        {
            if !spreads.is_empty() {
                let rows = spreads.iter().map(|spread| (names.of(&spread.name), spread));
                writeln!(out)?;
                self.grid(title, rows, event, limit).write(out, screen)?;
            }
        }
        Ok(())
    }

    /// A table of labelled spreads, without those that have no cost.
    fn grid<'a>(
        &self,
        title: &str,
        rows: impl Iterator<Item = (&'a str, &'a Spread)>,
        event: &Event,
        limit: RowLimit,
    ) -> Grid {
        let mut grid = Grid::default();
        grid.column(Kind::Figure, "min")
            .column(Kind::Figure, "mean")
            .column(Kind::Figure, "max")
            .column(Kind::Figure, "imbalance")
            .column(Kind::Extra, "most in")
            .column(Kind::Name, title);
        for (label, spread) in rows.filter(|(_, spread)| spread.max != 0.0).take(limit.rows()) {
            grid.row([
                amount(event, spread.min),
                amount(event, spread.mean),
                amount(event, spread.max),
                percent(spread.imbalance()),
                self.balance.members[spread.most].name.clone(),
                label.to_owned(),
            ]);
        }
        grid
    }

    pub fn json(&self) -> BalanceJson<'_> {
        let members = self.balance.members.iter().map(|Member { name, times }| MemberJson {
            name,
            computing: times.computing,
            mpi: times.mpi,
            openmp: times.openmp,
        });
        BalanceJson {
            members: members.collect(),
            waited_for: self.late.as_ref().map(|late| LateJson {
                name: &self.balance.members[late.member].name,
                function: &late.function,
                excess: late.excess,
            }),
            activities: self.spreads_json(&self.activities),
            phases: self.spreads_json(&self.phases),
            functions: self.spreads_json(&self.functions),
        }
    }

    fn spreads_json<'a>(&'a self, spreads: &'a [Spread]) -> Vec<SpreadJson<'a>> {
        let entries = spreads.iter().map(|spread| SpreadJson {
            name: &spread.name,
            min: spread.min,
            mean: spread.mean,
            max: spread.max,
            imbalance: spread.imbalance(),
            most: &self.balance.members[spread.most].name,
        });
        entries.collect()
    }
}

fn activity_label(activity: Activity) -> &'static str {
    match activity {
        Activity::Computing => "computing",
        Activity::Mpi => "in MPI",
        Activity::OpenMp => "in the OpenMP runtime",
    }
}
