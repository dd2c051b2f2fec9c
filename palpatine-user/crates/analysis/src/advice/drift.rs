//! Time steps that get slower.

use palpatine_profile::units::{duration, significant};

use super::finding::{Finding, Gain, Kind, UNBOUNDED};
use super::run::Run;
use crate::place::Place;

/// At most one finding, about the main loop.
pub(super) fn findings(run: &Run) -> Vec<Finding> {
    Vec::from_iter(finding(run))
}

fn finding(run: &Run) -> Option<Finding> {
    let steps = run.main_loop?;
    let growth = steps.growth.as_ref()?;
    let evidence = format!(
        "a step takes {} at the start and {} at the end, {} times as long; `{}` grows from {} to {} a \
         step between the first and the last fifth of the loop",
        duration(steps.first),
        duration(steps.last),
        significant(steps.last / steps.first),
        run.names.of(&growth.function),
        duration(growth.before),
        duration(growth.after),
    );
    Some(Finding {
        kind: Kind::Drift,
        title: "The time steps get slower",
        evidence,
        place: Some(Place::in_function(growth.function.clone())),
        remedy:
            "look there for work that piles up: a list or a file that grows, a solver that needs \
                 more iterations, data that loses its order, or denormal numbers"
                .into(),
        share: steps.share * (1.0 - steps.first / steps.mean).max(0.0),
        gain: Gain::AtMost(UNBOUNDED),
    })
}
