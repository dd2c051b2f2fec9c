//! How long the steps were that no breakpoint saw.

use palpatine_profile::{Pauses, StepWindow};

/// The steps before the first breakpoint are compared with at least this many after them.
const LEAST_COMPARED: usize = 3;

/// The length that the unwatched steps of one window are taken to have had. It lies between those of
/// the nearest timed steps and of the next window's.
pub(super) fn pace(windows: &[StepWindow], index: usize) -> Option<f64> {
    let window = &windows[index];
    let mut by_distance = windows[index..].iter().chain(windows[..index].iter().rev());
    let nearest = by_distance.find(|window| window.timed_ns != 0)?;
    if index == 0 && window.unwatched_ns <= nearest.steps.first()?.after_ns {
        return pace_at_start(nearest, window.unwatched_ns);
    }
    // A pause in watching mostly ends its window, so the next window's steps are as near to it.
    let next = windows.get(index + 1).unwrap_or(nearest);
    let nearness = nearness_to_next(window, next).unwrap_or(0.0);
    let mixed = |figure: fn(&StepWindow) -> u64| {
        (1.0 - nearness) * figure(nearest) as f64 + nearness * figure(next) as f64
    };
    positive(mixed(|window| window.timed_ns) / mixed(|window| window.timed))
}

/// The mean length of a window's first steps, over as long a time as was `unwatched` before them.
fn pace_at_start(window: &StepWindow, unwatched: u64) -> Option<f64> {
    let end = window.steps.first()?.after_ns.saturating_add(unwatched);
    let as_long = window.steps.partition_point(|step| step.after_ns < end);
    let compared = &window.steps[..as_long.max(LEAST_COMPARED).min(window.steps.len())];
    positive(compared.iter().map(|step| step.length_ns as f64).sum::<f64>() / compared.len() as f64)
}

/// Where the middle of a window's unwatched time is, from 0 among its own timed steps to 1 among
/// those of the `next`.
fn nearness_to_next(window: &StepWindow, next: &StepWindow) -> Option<f64> {
    let own_middle = middle_of_timed(window)?;
    let next_middle = next.start_ns.saturating_sub(window.start_ns) as f64 + middle_of_timed(next)?;
    let beyond_own = Pauses::of(window).middle()? - own_middle;
    Some((beyond_own / positive(next_middle - own_middle)?).clamp(0.0, 1.0))
}

/// The mean time from a window's start to the middle of a timed step.
fn middle_of_timed(window: &StepWindow) -> Option<f64> {
    let middles =
        window.steps.iter().map(|step| step.after_ns as f64 + step.length_ns as f64 / 2.0);
    positive(middles.sum::<f64>() / window.steps.len() as f64)
}

fn positive(figure: f64) -> Option<f64> {
    (figure > 0.0 && figure.is_finite()).then_some(figure)
}
