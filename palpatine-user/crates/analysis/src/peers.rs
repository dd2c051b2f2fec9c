//! Which of the hosts, ranks or other values of a label are unlike the rest.

use std::borrow::Cow;
use std::collections::BTreeMap;

use palpatine_profile::statistics::median;
use palpatine_profile::{
    DATA, Interner, OTHER_FUNCTIONS, Profile, REGION, Sample, THREAD_ROLE, io, wait,
};
use rustc_hash::FxHashMap;

use crate::noise::robust_deviation;
use crate::owners::OwnerCache;
use crate::table::{By, Cost, MPI_CALL, MPI_SITE, PHASE, SPENT_IN, TIME, first_event_samples};

/// It takes three peers to say which is the odd one.
const MIN_PEERS: usize = 3;
/// An outlier's share of a function differs from the median share by at least this.
const MIN_SHARE_GAP: f64 = 0.1;
/// An outlier's whole cost is at least this many times the median, or the median that many times it.
const MIN_COST_RATIO: f64 = 1.25;
/// A difference must also be this many times its noise, which is made up of the sampling error and
/// the spread among the peers.
const MIN_STANDARD_ERRORS: f64 = 5.0;
/// Labels whose values are expected to do different things, and so are no peers.
const UNLIKE_BY_DESIGN: [&str; 20] = [
    DATA,
    io::PATH,
    io::CALL,
    wait::KIND,
    wait::LOCK,
    wait::WAKER,
    THREAD_ROLE,
    TIME,
    MPI_CALL,
    MPI_SITE,
    SPENT_IN,
    "service",
    "unit",
    "cgroup",
    "user",
    PHASE,
    "namespace",
    "container",
    REGION,
    "pid",
];

/// A peer that is unlike the others, and the way in which it is most so.
pub struct Outlier {
    /// The value of the label.
    pub name: String,
    /// The function whose share of the self cost differs, or `None` if the whole cost does.
    pub function: Option<String>,
    /// That share, or that cost.
    pub value: f64,
    /// The median of the same figure over all peers.
    pub median: f64,
    /// How unlike the others it is, from 0 to 1.
    oddness: f64,
}

/// The outliers in the first event among the values of a label, the most unlike first.
pub fn outliers(profile: &Profile, by: &By) -> Vec<Outlier> {
    match by {
        By::Label(label) if !UNLIKE_BY_DESIGN.contains(&label.as_str()) => {
            outliers_among(profile, first_event_samples(profile), label)
        }
        _ => Vec::new(),
    }
}

/// The outliers in some of a profile's samples, such as those of one service, the most unlike first.
/// Unlike [`outliers`], it compares the values of any label.
pub fn outliers_among<'a>(
    profile: &'a Profile,
    samples: impl Iterator<Item = &'a Sample>,
    label: &str,
) -> Vec<Outlier> {
    let peers = peers(profile, samples, label);
    if peers.len() < MIN_PEERS {
        return Vec::new();
    }

    let usual_cost = Norm::of(peers.iter().map(|peer| peer.whole.weight as f64));
    // Only a function that is large in some peer can differ by much.
    let mut usual_shares: BTreeMap<&str, Norm> = BTreeMap::new();
    for peer in &peers {
        for &function in peer.functions.keys() {
            if peer.share(function) >= MIN_SHARE_GAP && function != OTHER_FUNCTIONS {
                let shares = peers.iter().map(|other| other.share(function));
                usual_shares.entry(function).or_insert_with(|| Norm::of(shares));
            }
        }
    }

    // A function says more than the whole cost does, so it is preferred.
    let outlier = |peer: &Peer| {
        let by_function = usual_shares.iter().filter_map(|(f, usual)| peer.odd_share(f, *usual));
        let oddest = by_function.max_by(|a, b| a.oddness.total_cmp(&b.oddness));
        oddest.or_else(|| peer.odd_cost(usual_cost))
    };
    let mut outliers: Vec<Outlier> = peers.iter().filter_map(outlier).collect();
    outliers.sort_by(|a, b| b.oddness.total_cmp(&a.oddness));
    outliers
}

/// What is usual among the peers, measured so that the outliers themselves hardly move it.
#[derive(Clone, Copy)]
struct Norm {
    median: f64,
    /// The standard deviation that the median absolute deviation suggests.
    deviation: f64,
}

impl Norm {
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<f64> = values.collect();
        let centre = median(&mut values).expect("there are peers");
        for value in &mut values {
            *value = (*value - centre).abs();
        }
        Self { median: centre, deviation: robust_deviation(&mut values) }
    }
}

/// The samples of one value of the label.
#[derive(Default)]
struct Peer<'a> {
    name: String,
    whole: Cost,
    /// Self cost by name.
    functions: FxHashMap<&'a str, Cost>,
}

/// The values of `label` that have samples, sorted by name.
fn peers<'a>(
    profile: &'a Profile,
    samples: impl Iterator<Item = &'a Sample>,
    label: &str,
) -> Vec<Peer<'a>> {
    let code = &profile.code;
    let mut peers: Vec<Peer> = Vec::new();
    let mut indexes: Interner<Cow<str>, usize> = Interner::default();
    let mut index_of = OwnerCache::new(profile);
    for sample in samples {
        let Some(leaf) = code.calls(sample.stack).next() else { continue };
        let index = index_of.get_or_insert_with(sample.owner(), || {
            let name = profile.label(sample.owner(), label)?;
            let add =
                |name: &Cow<str>| peers.push(Peer { name: name.to_string(), ..Peer::default() });
            Some(indexes.intern(name, add))
        });
        if let Some(index) = index {
            let peer = &mut peers[index];
            peer.whole += Cost::of(sample);
            *peer.functions.entry(&code.names[leaf.function]).or_default() += Cost::of(sample);
        }
    }
    peers.sort_by(|a, b| a.name.cmp(&b.name));
    peers
}

impl Peer<'_> {
    fn share(&self, function: &str) -> f64 {
        self.functions.get(function).map_or(0.0, |cost| cost.share_of(self.whole))
    }

    /// This peer as an outlier, if its share of `function` is far from the usual one.
    fn odd_share(&self, function: &str, usual: Norm) -> Option<Outlier> {
        let share = self.share(function);
        let gap = (share - usual.median).abs();
        // The binomial error is taken halfway between the two, since it vanishes at a share of 0.
        let halfway = share.midpoint(usual.median);
        let sampling_error = (halfway * (1.0 - halfway) / self.whole.samples as f64).sqrt();
        let noise = sampling_error.hypot(usual.deviation);
        let is_odd = gap >= MIN_SHARE_GAP.max(MIN_STANDARD_ERRORS * noise);
        is_odd.then(|| Outlier {
            name: self.name.clone(),
            function: Some(function.to_owned()),
            value: share,
            median: usual.median,
            // What a peer does more of explains more than what it does less of.
            oddness: if share > usual.median { gap } else { gap / 2.0 },
        })
    }

    /// This peer as an outlier, if its whole cost is far from the usual one.
    fn odd_cost(&self, usual: Norm) -> Option<Outlier> {
        let cost = self.whole.weight as f64;
        let ratio = (cost / usual.median).max(usual.median / cost);
        let noise = self.whole.variance.sqrt().hypot(usual.deviation);
        let is_odd =
            ratio >= MIN_COST_RATIO && (cost - usual.median).abs() >= MIN_STANDARD_ERRORS * noise;
        is_odd.then(|| Outlier {
            name: self.name.clone(),
            function: None,
            value: cost,
            median: usual.median,
            oddness: 1.0 - 1.0 / ratio,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::labelled;

    #[test]
    fn the_odd_one_out_is_named_with_what_it_does_more_of() {
        let entries =
            [("a", "serve", 1000), ("b", "serve", 1000), ("c", "serve", 500), ("c", "retry", 500)];
        let found = outliers(&labelled("host", &entries), &By::Label("host".into()));
        let [odd] = &found[..] else { panic!("there are {} outliers", found.len()) };
        assert_eq!(odd.name, "c");
        assert_eq!(odd.function.as_deref(), Some("retry"));

        for unlike in ["service", "path", "lock", "waker", "thread-role"] {
            let found = outliers(&labelled(unlike, &entries), &By::Label(unlike.into()));
            assert!(found.is_empty(), "{unlike}");
        }
    }
}
