//! Which hosts, ranks or threads are unlike the others.

use std::collections::BTreeMap;

use palpatine_profile::Profile;
use rustc_hash::FxHashMap;

use super::table::{By, Cost};

/// The least difference from the typical member: in a function's share, and in cost as a ratio.
const SHARE_GAP: f64 = 0.1;
const COST_RATIO: f64 = 1.25;
/// It must also be this many times the sampling error, and the spread among the peers.
const STANDARD_ERRORS: f64 = 5.0;
/// Labels whose values are expected to do different things.
const NO_PEERS: [&str; 9] =
    ["service", "unit", "cgroup", "user", "phase", "namespace", "container", "region", "pid"];

pub struct Outlier {
    pub name: String,
    /// The function whose self share differs, or `None` if it is the whole cost.
    pub function: Option<String>,
    /// That share or that cost, and the median of it over all members.
    pub value: f64,
    pub typical: f64,
}

/// The median, and the standard deviation that the median distance from it suggests.
fn centre(mut values: Vec<f64>) -> (f64, f64) {
    let mut median = |change: &dyn Fn(f64) -> f64| {
        values.iter_mut().for_each(|value| *value = change(*value));
        let middle = values.len() / 2;
        *values.select_nth_unstable_by(middle, f64::total_cmp).1
    };
    let centre = median(&|value| value);
    (centre, 1.4826 * median(&|value| (value - centre).abs()))
}

/// The most unlike first. It takes three members to say which is the odd one.
pub fn outliers(profile: &Profile, by: &By) -> Vec<Outlier> {
    let By::Label(label) = by else { return Vec::new() };
    let Profile { code, data, .. } = profile;
    let names: palpatine_profile::IdVec<palpatine_profile::ThreadId, _> =
        profile.threads.ids().map(|thread| profile.label(thread, label)).collect();
    let mut members: BTreeMap<&str, (Cost, FxHashMap<&str, Cost>)> = BTreeMap::new();
    for sample in
        data.samples.iter().filter(|sample| sample.event == palpatine_profile::EventId::FIRST)
    {
        if let Some((name, leaf)) =
            names[sample.thread].as_deref().zip(code.calls(sample.stack).next())
        {
            let (whole, functions) = members.entry(name).or_default();
            *whole += Cost::of(sample);
            *functions.entry(&code.names[leaf.function]).or_default() += Cost::of(sample);
        }
    }
    if members.len() < 3 || NO_PEERS.contains(&label.as_str()) {
        return Vec::new();
    }
    let share = |(whole, functions): &(Cost, FxHashMap<&str, Cost>), function: &str| {
        functions.get(function).map_or(0.0, |cost| cost.share_of(*whole))
    };
    // Only a function that is large somewhere can differ by much.
    let mut large = BTreeMap::new();
    for member in members.values() {
        for function in member.1.keys().filter(|function| share(member, function) >= SHARE_GAP) {
            large.entry(*function).or_insert_with(|| {
                centre(members.values().map(|other| share(other, function)).collect())
            });
        }
    }
    let (usual_cost, cost_spread) =
        centre(members.values().map(|member| member.0.weight as f64).collect());
    let mut found = Vec::new();
    for (name, member) in &members {
        let by_function = large.iter().filter_map(|(function, (typical, spread))| {
            let value = share(member, function);
            let mean = value.midpoint(*typical);
            let error = (mean * (1.0 - mean) / member.0.samples as f64).sqrt().hypot(*spread);
            // What it does more of explains more than what it does less of.
            let size = (value - typical).abs() * if value > *typical { 1.0 } else { 0.5 };
            ((value - typical).abs() >= SHARE_GAP.max(STANDARD_ERRORS * error)).then_some((
                size,
                Some(*function),
                value,
                *typical,
            ))
        });
        let cost = member.0.weight as f64;
        let ratio = (cost / usual_cost).max(usual_cost / cost);
        let is_apart = ratio >= COST_RATIO
            && (cost - usual_cost).abs()
                >= STANDARD_ERRORS * member.0.variance.sqrt().hypot(cost_spread);
        let by_cost = is_apart.then_some((1.0 - 1.0 / ratio, None, cost, usual_cost));
        if let Some((size, function, value, typical)) =
            by_function.max_by(|a, b| a.0.total_cmp(&b.0)).or(by_cost)
        {
            found.push((
                size,
                Outlier {
                    name: name.to_string(),
                    function: function.map(str::to_owned),
                    value,
                    typical,
                },
            ));
        }
    }
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    found.into_iter().map(|(_, outlier)| outlier).collect()
}
