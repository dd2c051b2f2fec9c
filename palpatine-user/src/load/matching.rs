//! Finds the phases of one source that are those chosen in another.

use anyhow::{Context, Result, ensure};
use palpatine_analysis::phases::{Phase, Phases};
use palpatine_profile::query::{DataSource, Grouping};

use super::request::{Need, Request};

/// A source, and what is asked of it.
type Side<'a> = (&'a dyn DataSource, &'a Request);

/// The numbers in `after` of the phases that `before` chooses by its own.
///
/// They pair up as in `diff --by phase`. A phase that changed too much for that is matched by its
/// name, or by its place if both sources have equally many.
pub fn matching_phases(before: Side, after: Side) -> Result<Vec<u32>> {
    let (old, new) = (all_phases(before)?, all_phases(after)?);
    let mut numbers = Vec::new();
    for number in &before.1.phases {
        let phase = old.phases.iter().find(|phase| phase.id.number() == *number);
        let phase = phase.with_context(|| {
            format!("there is no phase {number} in {}; `palpatine phases` lists them", before.0)
        })?;
        let matches = matches_of(phase, &old, &new);
        ensure!(
            !matches.is_empty(),
            "no phase of {0} is like phase {1}; choose one, as in '{0}?phase=1'",
            after.0,
            phase.title()
        );
        for found in matches {
            log::info!(
                "comparing phase {} with phase {} of {}",
                phase.title(),
                found.title(),
                after.0
            );
            numbers.push(found.id.number());
        }
    }
    Ok(numbers)
}

fn all_phases((source, request): Side) -> Result<Phases> {
    let request = Request { phases: Vec::new(), ..request.clone() };
    let (_, phases) = request.load(source, Need::Yes, Grouping::FINEST)?;
    phases.context("no phases were found")
}

fn matches_of<'a>(phase: &Phase, old: &Phases, new: &'a Phases) -> Vec<&'a Phase> {
    let counterpart =
        |candidate: &Phase| new.counterpart(candidate, old).map(|found| found.phase.id);
    let alike = |candidate: &&Phase| counterpart(candidate) == Some(phase.id);
    let alike: Vec<&Phase> = new.phases.iter().filter(alike).collect();
    if !alike.is_empty() {
        return alike;
    }
    let mut unmatched = new.phases.iter().filter(|candidate| counterpart(candidate).is_none());
    let by_name = unmatched.clone().find(|candidate| candidate.name == phase.name);
    let has_same_places = old.phases.len() == new.phases.len();
    let by_place = || unmatched.find(|candidate| has_same_places && candidate.id == phase.id);
    Vec::from_iter(by_name.or_else(by_place))
}
