//! Loading a source and narrowing it, in the order that keeps phases comparable.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use palpatine_analysis::balance::join_workers;
use palpatine_analysis::phases::{self, Phases, Segmentation};
use palpatine_analysis::resources::name_waits;
use palpatine_analysis::written::WrittenNames;
use palpatine_objects::symbols;
use palpatine_profile::dates::Moment;
use palpatine_profile::query::{Answer, DataSource, Grouping, Owners, WholeRun};
use palpatine_profile::{Interval, Meta, Profile, Query, dates};
use regex_lite::Regex;

/// Whether a command needs a source's phases.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    No,
    /// It shows them if the source has times, and does without them otherwise.
    IfTimed,
    Yes,
}

/// A change to a loaded profile's metadata, which may find that the profile doesn't allow it.
type MetaEdit = Arc<dyn Fn(&mut Meta) -> Result<()> + Send + Sync>;

/// Everything that the user has chosen of a source.
#[derive(Clone)]
pub struct Request {
    /// The part that the source itself can answer. The command sets its grouping, in
    /// [`Self::load`].
    pub query: Query,
    /// The phases to keep, by the ids that `palpatine phases` shows. An empty list keeps all.
    pub phases: Vec<u32>,
    /// How phases are found.
    pub detection: phases::Settings,
    /// A stack is kept only if one of its functions matches one of these, unless there are none.
    pub focus: Vec<Regex>,
    /// A stack is dropped if one of its functions matches one of these.
    pub ignore: Vec<Regex>,
    /// Folders with debug files for the frames that have no names.
    pub debug_dirs: Vec<PathBuf>,
    /// Whether OpenMP's workers are put below the callers of their regions.
    pub joins_workers: bool,
    /// Adds the user's own metrics.
    pub add_metrics: MetaEdit,
}

impl Request {
    /// Applies one parameter of a source's name or of a page's address, such as `from=1s`.
    pub fn add(&mut self, key: &str, value: &str) -> Result<()> {
        // Any other value of `phase` is a name, which is a label in a store or a fleet.
        if key == "phase"
            && let Ok(id) = value.parse()
        {
            self.phases.push(id);
            return Ok(());
        }
        self.query.add(key, value)
    }

    /// Loads the chosen part of a source, and logs the source's warnings. A fleet gives no more
    /// detail than `grouping` asks for.
    pub fn load(
        &self,
        source: &dyn DataSource,
        need: Need,
        grouping: Grouping,
    ) -> Result<(Profile, Option<Phases>)> {
        let (profile, phases) = self.load_quietly(source, need, grouping)?;
        for warning in &profile.warnings {
            log::warn!("{source}: {warning}");
        }
        Ok((profile, phases))
    }

    /// The same request for another time, given in nanoseconds since 1970.
    pub fn during(&self, time: Interval) -> Self {
        let mut request = self.clone();
        request.query.from = Some(Moment::At(time.start));
        request.query.to = Some(Moment::At(time.end));
        request
    }

    /// Like [`Self::load`], but it leaves the warnings to the caller.
    ///
    /// Phases are found after the labels are applied and before the rest. So a phase has the same
    /// id whatever time, events and stacks are chosen.
    pub fn load_quietly(
        &self,
        source: &dyn DataSource,
        need: Need,
        grouping: Grouping,
    ) -> Result<(Profile, Option<Phases>)> {
        let need = if self.phases.is_empty() { need } else { Need::Yes };
        let query = self.query_for(source, need, grouping)?;
        let Answer { mut profile, labels, window } = source.load(&query)?;
        self.name_frames(source, &mut profile)?;
        name_waits(&mut profile);
        (self.add_metrics)(&mut profile.meta)?;
        // A choice of threads may leave out the one that shows the regions' callers.
        if self.joins_workers {
            join_workers(&mut profile);
        }
        profile.keep_labels(&labels)?;

        let mut segmentation = self.segment(&profile, need)?;
        profile.keep_window(window)?;
        if source.is_live() {
            note_dates(&mut profile);
        }
        if let Some(segmentation) = &mut segmentation {
            segmentation.clip(profile.span);
            if !self.phases.is_empty() {
                segmentation.keep(&mut profile, &self.phases)?;
            }
        }
        profile.average_amounts();
        profile.keep_events(&query.events)?;
        let phases = segmentation.map(|segmentation| Phases::new(&profile, segmentation));
        self.keep_stacks(&mut profile)?;
        Ok((profile, phases))
    }

    /// The query, with the detail that the command and the later steps need between them.
    fn query_for(
        &self,
        source: &dyn DataSource,
        need: Need,
        mut grouping: Grouping,
    ) -> Result<Query> {
        if self.chooses_stacks() {
            grouping.leaves_only = false;
        }
        if need == Need::Yes {
            // Finding phases takes a grouping by time, which adds up all hosts and loses their
            // labels.
            ensure!(
                !(source.aggregates() && matches!(grouping.owners, Owners::ByLabel(_))),
                "in a fleet, --phase doesn't go with --by LABEL; choose the phase by name, with --where phase=NAME"
            );
            if !(grouping.by_time && grouping.owners == Owners::ByProcess) {
                grouping = Grouping::BY_SERVICE;
            }
        }
        let whole_run = match need {
            Need::No => WholeRun::Unneeded,
            Need::IfTimed => WholeRun::Preferred,
            Need::Yes => WholeRun::Needed,
        };
        Ok(Query { grouping, whole_run, ..self.query.clone() })
    }

    /// Looks for the symbols that were missing at recording time. For a store or a fleet it does so
    /// without being asked.
    fn name_frames(&self, source: &dyn DataSource, profile: &mut Profile) -> Result<()> {
        for folder in &self.debug_dirs {
            ensure!(folder.is_dir(), "--debug-dir {} is not a folder", folder.display());
        }
        if source.is_live() || !self.debug_dirs.is_empty() {
            symbols::name_late(profile, &self.debug_dirs);
        }
        Ok(())
    }

    fn segment(&self, profile: &Profile, need: Need) -> Result<Option<Segmentation>> {
        match need {
            Need::No => Ok(None),
            Need::IfTimed if profile.meta.interval_ns == 0 => Ok(None),
            Need::IfTimed | Need::Yes => Segmentation::new(profile, &self.detection).map(Some),
        }
    }

    fn chooses_stacks(&self) -> bool {
        !self.focus.is_empty() || !self.ignore.is_empty()
    }

    fn keep_stacks(&self, profile: &mut Profile) -> Result<()> {
        if !self.chooses_stacks() {
            return Ok(());
        }
        let names = WrittenNames::new(&profile.code);
        let matches_any = |patterns, name: &str| {
            matches_any(patterns, name) || matches_any(patterns, names.of(name))
        };
        if !self.focus.is_empty() {
            profile.keep_stacks(|name| matches_any(&self.focus, name), true);
        }
        if !self.ignore.is_empty() {
            profile.keep_stacks(|name| matches_any(&self.ignore, name), false);
        }
        ensure!(
            !profile.data.samples.is_empty(),
            "--focus and --ignore leave no samples; `palpatine report -n 0` lists the functions"
        );
        let note = "--focus and --ignore choose samples; counters and phases are of all code";
        profile.meta.notes.push(note.into());
        Ok(())
    }
}

/// A pattern also matches its own text, so that a name such as `f(int*)` can be pasted as it is.
fn matches_any(patterns: &[Regex], name: &str) -> bool {
    patterns.iter().any(|pattern| pattern.is_match(name) || pattern.as_str() == name)
}

/// Makes the wall-clock time that a profile covers its first note.
fn note_dates(profile: &mut Profile) {
    let zero = profile.meta.start_unix_ns;
    let span = Interval { start: zero + profile.span.start, end: zero + profile.span.end };
    profile.meta.notes.insert(0, dates::range(span));
}
