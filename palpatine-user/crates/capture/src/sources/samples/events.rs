//! The sampled events, as both ways of sampling need them.

use palpatine_profile::{Event, EventId};

use crate::events::perf::Rate;
use crate::events::registry::Sampling;
use crate::events::spec::EventSpec;
use crate::sources::plan::Plan;

/// An event to sample.
pub struct Sampled {
    pub id: EventId,
    pub spec: EventSpec,
    /// Its rate as it was asked for.
    pub rate: Rate,
}

impl Sampled {
    /// The rate to sample at. A period that the user has given is kept exactly.
    pub fn actual_rate(&self, slowdown: u32, dither: f64) -> Rate {
        if self.spec.period.is_some() {
            self.rate
        } else {
            self.rate.slowed(slowdown).dithered(dither)
        }
    }
}

/// Registers the events that the settings name.
pub fn register(plan: &mut Plan) -> Vec<Sampled> {
    let settings = plan.settings;
    let register = |spec: &EventSpec| {
        let rate = Rate::of(spec, settings.frequency);
        let event = Event { period: rate.fixed(), ..spec.describe() };
        Sampled {
            id: plan.registry.add_sampled(event, Sampling::Overflow),
            spec: spec.clone(),
            rate,
        }
    };
    settings.events.iter().map(register).collect()
}
