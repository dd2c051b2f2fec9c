//! The sampled events, as both ways of sampling need them.

use palpatine_profile::units::SECOND;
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
    /// Whether its rate never changes: it has a period of events from the user.
    pub fn is_exact(&self) -> bool {
        self.spec.period.is_some() && !self.spec.is_clock()
    }

    /// The rate to sample at.
    pub fn actual_rate(&self, slowdown: u32, dither: f64) -> Rate {
        if self.is_exact() { self.rate } else { self.rate.slowed(slowdown).dithered(dither) }
    }
}

/// The fewest samples a second that any of the events whose rates vary takes on a busy CPU.
pub fn lowest_frequency(events: &[Sampled]) -> u64 {
    let frequencies =
        events.iter().filter(|event| !event.is_exact()).map(|event| match event.rate {
            Rate::Period(period) => SECOND / period,
            Rate::Frequency(frequency) => frequency,
        });
    frequencies.min().unwrap_or(1).max(1)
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
