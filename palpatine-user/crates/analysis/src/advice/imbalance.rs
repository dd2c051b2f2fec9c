//! Ranks or OpenMP threads that wait for a slower one.

use palpatine_profile::Profile;
use palpatine_profile::units::{percent, significant};

use super::finding::{Finding, Gain, Kind, UNBOUNDED};
use super::run::Run;
use crate::balance::{Activity, Balance, RANK};
use crate::place::Place;
use crate::table::By;

/// At most one finding: of the ranks if there are several, or else of OpenMP's threads.
pub(super) fn findings(run: &Run) -> Vec<Finding> {
    let profile = run.profile;
    let mut keys = vec![By::Label(RANK.into())];
    if profile.code.binaries.iter().any(|binary| binary.name().contains("omp")) {
        keys.push(By::Thread);
    }
    for by in &keys {
        if let Some(balance) = Balance::new(profile, by) {
            return Vec::from_iter(uneven_work(profile, by, &balance));
        }
    }
    Vec::new()
}

/// The time that would be saved if every member computed as much as the mean.
fn uneven_work(profile: &Profile, by: &By, balance: &Balance) -> Option<Finding> {
    // Members that never wait in a runtime may have nothing to do with each other.
    let late = balance.late(profile)?;
    let computing = balance.activity(Activity::Computing);
    let evidence = format!(
        "{key} {} computes {} times as much as the mean of {}, an imbalance of {}; `--by {key}` \
         has each function's",
        balance.members[computing.most].name,
        significant(computing.max / computing.mean),
        balance.members.len(),
        percent(computing.imbalance()),
        key = by.name(),
    );
    // The members run side by side, so the run takes as long as the longest of them.
    let longest = balance.members.iter().map(|member| member.times.total()).fold(0.0, f64::max);
    let of_threads = *by == By::Thread;
    Some(Finding {
        kind: Kind::Imbalance,
        title: if of_threads { "The threads' work is uneven" } else { "The ranks' work is uneven" },
        evidence,
        place: Some(Place::in_function(late.function)),
        remedy: if of_threads {
            "split the loop by cost, or use schedule(dynamic) or tasks"
        } else {
            "split the domain by cost and not by size, or rebalance as it changes; if the work is \
             even, check that rank's node and binding"
        }
        .into(),
        share: (computing.max - computing.mean) / longest,
        gain: Gain::AtMost(UNBOUNDED),
    })
}
