//! The analyses of a report that need the stacks as they were recorded.

use palpatine_analysis::advice::{Advice, Finding, HotLoop, Run};
use palpatine_analysis::balance::RANK;
use palpatine_analysis::instructions::{Annotated, hot_functions, vectorization};
use palpatine_analysis::peers::{Outlier, outliers};
use palpatine_analysis::phases::Phases;
use palpatine_analysis::summary::Summary;
use palpatine_analysis::table::{By, CostKind, MPI_CALL};
use palpatine_profile::{Event, EventId, Profile, WALL_CLOCK};

use super::balance::BalanceSection;
use super::resources::Resources;
use crate::view::insights::Insights;

/// Only this many of the hottest functions are disassembled in search of findings.
const EXAMINED_FUNCTIONS: usize = 30;

/// A profile's totals, findings and other analyses. They borrow nothing, so that the profile can then
/// be changed for the table, as `--own` does.
pub struct Analyses {
    pub(super) summary: Summary,
    pub insights: Insights,
    pub(super) loops: Vec<HotLoop>,
    pub(super) findings: Vec<Finding>,
    pub(super) resources: Resources,
    /// How many findings are left out, since a limit could have falsified them.
    pub(super) held_back: usize,
    /// The share of floating-point operations that are packed, estimated from the hot instructions.
    pub(super) vectorization: Option<f64>,
    /// Empty until [`Analyses::compare`] finds some.
    pub(super) outliers: Vec<Outlier>,
    /// `None` until [`Analyses::compare`] finds ranks or threads.
    pub(super) balance: Option<BalanceSection>,
}

impl Analyses {
    /// `phases` must be of `profile`, and is `None` if the source has no times.
    pub fn new(profile: &Profile, phases: Option<&Phases>) -> Self {
        let summary = Summary::new(profile);
        let insights = Insights::new(profile, phases);
        let hottest = hot_functions(profile).into_iter().take(EXAMINED_FUNCTIONS);
        let hot: Vec<Annotated> = hottest.filter_map(|hot| hot.annotate(profile)).collect();
        let main_loop = insights.iterations.first();
        let Advice { loops, findings, held_back } = Advice::new(&Run {
            profile,
            summary: &summary,
            hot: &hot,
            main_loop,
            names: &insights.names,
        });
        let vectorization = vectorization(&hot);
        Self {
            summary,
            insights,
            loops,
            findings,
            resources: Resources::new(profile),
            held_back,
            vectorization,
            outliers: Vec::new(),
            balance: None,
        }
    }

    /// Makes the totals those of the `profile` as it is now, after it has lost some events.
    pub fn sum_up_again(&mut self, profile: &Profile) {
        self.summary = Summary::new(profile);
    }

    /// Compares the values of a table's first key with each other, if they are peers such as ranks,
    /// threads or hosts. `kind` is the cost by which each function's balance is measured.
    pub fn compare(&mut self, profile: &Profile, phases: Option<&Phases>, by: &By, kind: CostKind) {
        let members = if by.is_label(MPI_CALL) { &By::Label(RANK.into()) } else { by };
        // Balance divides work, which waits, bytes and the like are not.
        let is_work =
            profile.meta.events.first().is_none_or(|event| Event::flag(&event.name).is_none());
        let is_wall_clock = profile.meta.event(WALL_CLOCK) == Some(EventId::FIRST);
        if is_work || is_wall_clock {
            self.balance = BalanceSection::new(profile, members, phases, kind);
        }
        self.outliers = outliers(profile, by);
    }
}
