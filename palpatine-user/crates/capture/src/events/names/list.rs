//! Lists of events, `{GROUPS}[:MODIFIERS]` and presets, with commas between them.

use anyhow::{Context, Result};
use palpatine_profile::pmu::Preset;
use palpatine_profile::split_events;

use super::{parse, presets};
use crate::events::hybrid::CORE_PMUS;
use crate::events::sockets::SocketPreset;
use crate::events::spec::{self, EventSpec};

/// What a list stands for on this machine.
#[derive(Clone, Default)]
pub struct EventList {
    /// The events of the cores and of the kernel. Those of a preset are known to open.
    pub events: Vec<EventSpec>,
    /// What is to be counted for whole sockets.
    pub sockets: Vec<SocketPreset>,
    /// Whether some of the events come from a preset.
    pub has_presets: bool,
    /// What the presets lack on this machine.
    pub notes: Vec<String>,
}

impl EventList {
    /// Whether the events that are named one by one can be counted shows only when they are opened.
    pub fn parse(text: &str) -> Result<Self> {
        let mut list = Self::default();
        for item in split_events(text) {
            if let Some(preset) = Preset::named(item) {
                presets::add(preset, &mut list)?;
            } else if let Some(preset) = SocketPreset::named(item) {
                preset.check()?;
                list.sockets.push(preset);
            } else if let Some(rest) = item.strip_prefix('{') {
                let (members, modifiers) = rest
                    .split_once('}')
                    .with_context(|| format!("the group `{item}` lacks its closing brace"))?;
                list.events.extend(parse_group(members, modifiers.trim_start_matches(':'))?);
            } else {
                list.events.push(EventSpec::parse(item)?);
            }
        }
        Ok(list)
    }

    /// Adds the counters of whole sockets that this machine has and this user may read.
    pub fn add_usable_sockets(&mut self) {
        self.sockets.extend(SocketPreset::ALL.into_iter().filter(|preset| preset.check().is_ok()));
    }
}

/// The group's modifiers are appended to each member's own, and so become part of its name.
fn parse_group(members: &str, modifiers: &str) -> Result<Vec<EventSpec>> {
    let parse_member = |member: &str| EventSpec::parse(&parse::with_modifiers(member, modifiers));
    let mut members: Vec<EventSpec> =
        split_events(members).map(parse_member).collect::<Result<_>>()?;
    // One member that is limited to a kind of core limits them all, and their names must say so.
    if let Some(kind) = members.iter().find_map(|member| CORE_PMUS.kind_of(member)) {
        for member in &mut members {
            if member.pmu.is_generic() && member.core_pmu.is_none() {
                parse::limit_to(member, kind);
            }
        }
    }
    Ok(spec::grouped(members).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_passes_its_modifiers_on() {
        let list = EventList::parse("cs,{cycles,instructions}:u,{cycles,branches}").unwrap();
        let names: Vec<Vec<&str>> = spec::groups(&list.events)
            .map(|group| group.iter().map(|event| &*event.name).collect())
            .collect();
        assert_eq!(
            names,
            [vec!["cs"], vec!["cycles:u", "instructions:u"], vec!["cycles", "branches"]]
        );
    }

    #[test]
    fn commas_inside_terms_do_not_split_a_list() {
        let events = EventList::parse("page-faults/period=5,name=pf/, cycles:k").unwrap().events;
        assert_eq!((&*events[0].name, events[0].period), ("pf", Some(5)));
        assert!(events[1].exclude_user && !events[1].exclude_kernel);
    }
}
