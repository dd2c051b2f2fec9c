//! Says what changed at a moment, from the stacks before and after it.
//!
//! One function's change moves its callers' and its callees' shares too, and in the other direction all
//! the rest. So the function whose share moved most surely is taken first, the stacks that hold it are put
//! aside, and what is left is examined again.

use std::ops::Range;

use palpatine_profile::Labels;

use super::history::{History, Name, Subject};
use super::jumps::SIGNIFICANT;
use super::moments::Moment;
use super::scene::{Scene, Verdict, rise};
use super::sign::Sign;
use super::{Change, Kind, Pattern};
use crate::diff::Sides;

/// A window grows until it has this many samples, if the neighbouring moments leave it room.
const WANTED_SAMPLES: f64 = 3000.0;
/// A change of load is at least this part of the service's cost.
const LEAST_LOAD: f64 = 0.04;
/// If more of a service than this stands still while the rest moves, that may be work as well as load.
const MOST_BACKGROUND: f64 = 0.2;
const MOST_FUNCTIONS: usize = 5;
/// A service that had less than this part of its later cost has started.
const NEXT_TO_NOTHING: f64 = 0.03;

/// The changes at one of a service's moments.
pub fn explain(history: &History, service: &str, moments: &[Moment], index: usize) -> Vec<Change> {
    let moment = &moments[index];
    let windows = windows(history, moments, index);
    let Some(mut scene) = Scene::new(history, &windows) else { return Vec::new() };
    let whole = scene.whole;
    let time = history.bins.time(moment.bins.clone());
    let change = |kind, function: Option<Name>, cost, sign: &Sign| Change {
        time,
        service: service.into(),
        kind,
        function: function
            .map(|name| history.profile.code.names[history.functions.by_name[name]].clone()),
        cost,
        service_cost: whole,
        windows: Sides {
            before: history.bins.time(windows.before.clone()),
            after: history.bins.time(windows.after.clone()),
        },
        passing: sign.passing(history),
        pattern: if time.length() == 0 { Pattern::AtOnce } else { Pattern::Gradual },
        labels: Labels::new(),
        hosts: Vec::new(),
    };
    let load = moment.signs.iter().find(|sign| sign.subject == Subject::Whole);
    if let Some(sign) = load {
        if whole.before < NEXT_TO_NOTHING * whole.after {
            return vec![change(Kind::Started, None, whole, sign)];
        } else if whole.after < NEXT_TO_NOTHING * whole.before {
            return vec![change(Kind::Stopped, None, whole, sign)];
        }
    }

    let mut changes = Vec::new();
    let mut unexplained = load.map_or(0.0, |sign| sign.jump.size);
    // What the load has gone through, and the earlier cost of what has stood still.
    let mut carrier = None;
    let mut still = 0.0;
    for _ in 0..MOST_FUNCTIONS {
        let Some((sign, suspect)) = scene.suspect(&moment.signs) else { break };
        let name = scene.best_name(suspect);
        let cost = scene.cost_of(name);
        match scene.verdict(name, load.is_some()) {
            Verdict::Work(excess) => {
                unexplained -= excess;
                changes.push(change(Kind::Work, Some(name), cost, sign));
            }
            Verdict::Load => {
                carrier = Some(name).filter(|_| !scene.is_nearly_all(cost));
                still += scene.rest().before - cost.before;
                break;
            }
            Verdict::Bystander
                if (rise(cost) / cost.before).abs() < (rise(whole) / whole.before).abs() / 2.0 =>
            {
                still += cost.before;
            }
            Verdict::Bystander => {}
        }
        scene.explain_by([name, suspect]);
    }
    if let Some(sign) = load
        && unexplained * sign.jump.size.signum() >= (SIGNIFICANT - 1.0) * sign.jump.noise()
        && rise(scene.rest()) * unexplained.signum() >= LEAST_LOAD * whole.before.min(whole.after)
    {
        let is_partial = still >= MOST_BACKGROUND * whole.before;
        let leading = carrier.or_else(|| scene.leading_leaf()).filter(|_| is_partial);
        let only = scene.only_leaf().or(leading);
        changes.push(change(
            if only.is_some() { Kind::LoadOrWork } else { Kind::Load },
            only,
            whole,
            sign,
        ));
    }
    changes
}

/// The bins before and after a moment that its costs are measured in. They are short where samples
/// abound, since a rhythm moves the cost too.
fn windows(history: &History, moments: &[Moment], index: usize) -> Sides<Range<usize>> {
    let Moment { bins, signs } = &moments[index];
    let earliest = moments[..index].last().map_or(0, |earlier| earlier.bins.end + 1);
    let latest = moments
        .get(index + 1)
        .map_or(history.bins.count(), |later| later.bins.start.saturating_sub(1));
    let least = (signs[0].jump.window.len() - signs[0].jump.hole.len()) / 2;
    let length = |outwards: &mut dyn Iterator<Item = usize>| {
        let mut samples = 0.0;
        let mut recorded = 0;
        let is_wanted = |bin: &usize| {
            let is_wanted = recorded < least || samples < WANTED_SAMPLES && recorded < 16 * least;
            samples += history.counts[*bin];
            recorded += usize::from(history.recorded[*bin] != 0);
            is_wanted
        };
        outwards.take_while(is_wanted).count()
    };
    // The bins at the moment itself may have some of both sides.
    let end = bins.start.saturating_sub(1);
    let start = bins.end + 1;
    Sides {
        before: end - length(&mut (earliest..end).rev())..end,
        after: start..start + length(&mut (start..latest)),
    }
}
