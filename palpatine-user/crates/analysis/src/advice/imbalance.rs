//! Ranks or OpenMP threads that wait for a slower one.

use palpatine_profile::Profile;
use palpatine_profile::units::{percent, significant};

use super::{Finding, Place};
use crate::balance::Balance;
use crate::table::By;

pub fn finding(profile: &Profile) -> Option<Finding> {
    let has_openmp = || profile.code.binaries.iter().any(|binary| binary.name().contains("omp"));
    let (by, balance) = [By::Label(crate::balance::RANK.into()), By::Thread]
        .into_iter()
        .filter(|by| *by != By::Thread || has_openmp())
        .find_map(|by| Balance::new(profile, &by).map(|balance| (by, balance)))?;
    let [computing, mpi, openmp] = crate::balance::Activity::ALL.map(|a| balance.activity(a));
    // Without any waiting, they may have nothing to do with each other.
    if mpi.max + openmp.max == 0.0 {
        return None;
    }
    let (slowest, kind) = (&balance.members[computing.most], by.name());
    let longest = balance.members.iter().map(|member| member.times.total()).fold(0.0, f64::max);
    let functions = balance
        .functions(profile, crate::table::CostKind::SelfCost)
        .into_iter()
        .filter(|function| function.most == computing.most);
    let cause = functions.max_by(|a, b| (a.max - a.mean).total_cmp(&(b.max - b.mean)));
    Some(Finding {
        kind: "imbalance",
        title: if by == By::Thread {
            "The threads' work is uneven"
        } else {
            "The ranks' work is uneven"
        },
        evidence: format!(
            "{kind} {} computes {} times as much as the mean of {}, an imbalance of {}; `--by {kind}` has each function's",
            slowest.name,
            significant(computing.max / computing.mean),
            balance.members.len(),
            percent(computing.imbalance())
        ),
        place: cause.map(|function| Place { function: function.name, ..Place::default() }),
        remedy: if by == By::Thread {
            "split the loop by cost, or use schedule(dynamic) or tasks"
        } else {
            "split the domain by cost and not by size, or rebalance as it changes; if the work is even, check that rank's node and binding"
        },
        share: (computing.max - computing.mean) / longest,
        factor: f64::INFINITY,
    })
}
