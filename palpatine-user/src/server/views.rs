//! Loads what an address selects. The last few are kept, but only to save time: any can be loaded again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use palpatine_analysis::phases::Phases;
use palpatine_profile::query::{DataSource, Grouping, Patience};
use palpatine_profile::units::SECOND;
use palpatine_profile::{Profile, Sample, dates};

use super::address::Address;
use crate::load::{Need, Request};

/// How many selections stay in memory.
const CACHED_VIEWS: usize = 4;
/// About the most bytes of those together. The newest stays in any case.
const CACHED_BYTES: usize = 64 << 20;
/// Late data may arrive for any time, so a growing source's selection is kept only for so long.
const LIVE_VIEW_LIFE: Duration = Duration::from_secs(300);
/// For a longer time, a fleet's stacks are not divided by time. The overview still is.
const LONGEST_TIMED: u64 = 2 * 3600 * SECOND;

/// The values to offer for each label.
pub type LabelValues = BTreeMap<String, BTreeSet<String>>;

/// One loaded selection.
pub struct View {
    /// For a growing source, it has [dates](Address::pinned).
    pub address: Address,
    pub profile: Profile,
    pub phases: Option<Phases>,
    loaded: Instant,
}

impl View {
    /// About the memory that it takes. A frame stands for its lines and its share of the names.
    fn bytes(&self) -> usize {
        const FRAME_BYTES: usize = 200;
        let Profile { code, data, .. } = &self.profile;
        size_of_val(&*code.nodes)
            + code.frames.len() * FRAME_BYTES
            + data.len() * size_of::<Sample>()
    }
}

/// The selections of one source.
pub struct Views {
    pub source: Box<dyn DataSource>,
    /// What the command line chose. An address's parameters are added to it.
    fixed: Request,
    /// The newest is last.
    cache: Mutex<VecDeque<Arc<View>>>,
}

impl Views {
    pub fn new(source: Box<dyn DataSource>, fixed: Request) -> Self {
        Self { source, fixed, cache: Mutex::default() }
    }

    pub fn request(&self, address: &Address, patience: &Patience) -> Result<Request> {
        let mut request = self.fixed.clone();
        request.query.patience = patience.clone();
        for (key, value) in &address.0 {
            // Values of one label add up, so another one would show more than was to be served.
            ensure!(
                !self.fixed.query.filters_by(key),
                "`{key}` was chosen when this server started"
            );
            request.add(key, value)?;
        }
        Ok(request)
    }

    /// An address's profile in no more detail than `grouping` has. It isn't kept.
    pub fn sums(
        &self,
        address: &Address,
        patience: &Patience,
        grouping: Grouping,
    ) -> Result<Profile> {
        Ok(self.request(address, patience)?.load_quietly(&*self.source, Need::No, grouping)?.0)
    }

    /// The address with dates, if the source grows.
    pub fn pinned(&self, address: &Address, profile: &Profile) -> Address {
        if self.source.is_live() {
            address.pinned(profile, self.source.aggregates())
        } else {
            address.clone()
        }
    }

    /// An address's view, from memory if it is there.
    pub fn get(&self, address: &Address, patience: &Patience) -> Result<Arc<View>> {
        let will_do = |view: &&Arc<View>| {
            (view.address == *address || !self.source.can_reload())
                && (!self.source.is_live() || view.loaded.elapsed() < LIVE_VIEW_LIFE)
        };
        let cached = self
            .cache
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .rfind(will_do)
            .cloned();
        cached.map_or_else(|| self.load(address, patience), Ok)
    }

    /// An address's view as the source has it now.
    pub fn load(&self, address: &Address, patience: &Patience) -> Result<Arc<View>> {
        let request = self.request(address, patience)?;
        let now = dates::now();
        let start = request.query.from.map_or(now, |from| from.resolve(0, now));
        let end = request.query.to.map_or(now, |to| to.resolve(0, now));
        let grouping = Grouping {
            by_time: end.saturating_sub(start) <= LONGEST_TIMED,
            ..Grouping::BY_SERVICE
        };
        let (profile, phases) = request.load_quietly(&*self.source, Need::IfTimed, grouping)?;
        let address = self.pinned(address, &profile);
        let view = Arc::new(View { address, profile, phases, loaded: Instant::now() });

        let mut cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        cache.retain(|old| old.address != view.address);
        cache.push_back(view.clone());
        let bytes =
            |cache: &VecDeque<Arc<View>>| cache.iter().map(|view| view.bytes()).sum::<usize>();
        while cache.len() > CACHED_VIEWS || cache.len() > 1 && bytes(&cache) > CACHED_BYTES {
            cache.pop_front();
        }
        Ok(view)
    }

    /// The labels that a visitor may filter by. `profile` is what was loaded for `address`.
    pub fn labels(
        &self,
        address: &Address,
        patience: &Patience,
        profile: &Profile,
    ) -> Result<LabelValues> {
        let of_source = self.source.label_values(&self.request(address, patience)?.query)?;
        let mut labels = of_source.unwrap_or_else(|| profile.label_values());
        labels.retain(|name, _| !self.fixed.query.filters_by(name));
        Ok(labels)
    }
}
