//! Parses events and lists of them.
//!
//! An event is `NAME[:MODIFIERS]`, `NAME/TERMS/[MODIFIERS]` or `PMU/TERMS/[MODIFIERS]`. A list has
//! events, presets and `{GROUPS}[:MODIFIERS]`, with commas between them.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use palpatine_profile::pmu::{Encoding, Preset};
use palpatine_profile::{canonical_event, split_events};

use super::{generic, terms, vendor};
use crate::events::perf;
use crate::events::spec::{EventSpec, GroupId, PmuType};
use crate::events::sysfs::{DEVICES, Pmu};

/// User, kernel and hypervisor mode, and precision. perf's guest and host have no effect.
const MODIFIERS: &str = "ukhpGH";
/// The largest `precise_ip`.
const MOST_PRECISION: usize = 3;
/// How many edits away a known name may be to be suggested for an unknown one.
const MOST_TYPOS: usize = 3;

impl EventSpec {
    /// Parses one event. Whether this machine can count it shows only when it is opened.
    pub fn parse(text: &str) -> Result<Self> {
        parse_event(text, Path::new(DEVICES))
    }

    /// Parses a list of events, `{groups}` and presets.
    pub fn parse_list(list: &str) -> Result<Vec<Self>> {
        let mut events = Vec::new();
        for item in split_events(list) {
            if let Some(preset) = Preset::named(item) {
                events.extend(Self::parse_list(&preset_list(preset, item)?)?);
            } else if let Some(rest) = item.strip_prefix('{') {
                let (members, modifiers) = rest
                    .split_once('}')
                    .with_context(|| format!("the group `{item}` lacks its closing brace"))?;
                events.extend(parse_group(members, modifiers.trim_start_matches(':'))?);
            } else {
                events.push(Self::parse(item)?);
            }
        }
        Ok(events)
    }
}

/// The list that a preset stands for on this machine. `name` is the user's spelling of it.
fn preset_list(preset: Preset, name: &str) -> Result<String> {
    ensure!(
        perf::has_pmu(),
        "`{name}` needs a hardware PMU, and this machine has none, like most virtual machines; \
         `palpatine record` gives advice without one"
    );
    preset.events(*vendor::CORE).with_context(|| {
        format!(
            "palpatine has no `{name}` events for this CPU; \
             name them with -e and --event-file, and define metrics with --metric"
        )
    })
}

/// The group's modifiers are appended to each member's own, and so become part of its name.
fn parse_group(members: &str, modifiers: &str) -> Result<Vec<EventSpec>> {
    let group = Some(GroupId::unique());
    let parse_member = |member: &str| {
        let needs_colon = !modifiers.is_empty() && !member.contains([':', '/']);
        let colon = if needs_colon { ":" } else { "" };
        Ok(EventSpec { group, ..EventSpec::parse(&format!("{member}{colon}{modifiers}"))? })
    };
    split_events(members).map(parse_member).collect()
}

/// An event's text in its three parts.
struct Parts<'a> {
    /// The name of an event or, before terms, of a PMU.
    base: &'a str,
    /// What is between the slashes, if there are any.
    terms: Option<&'a str>,
    modifiers: &'a str,
}

impl<'a> Parts<'a> {
    fn split(text: &'a str) -> Result<Self> {
        match text.split('/').collect::<Vec<_>>()[..] {
            [base, terms, modifiers] => {
                Ok(Self { base, terms: Some(terms), modifiers: modifiers.trim_start_matches(':') })
            }
            // A tracepoint's name has a colon too, so only known letters make modifiers.
            [_] => Ok(match text.rsplit_once(':') {
                Some((base, modifiers)) if modifiers.chars().all(is_modifier) => {
                    Self { base, terms: None, modifiers }
                }
                _ => Self { base: text, terms: None, modifiers: "" },
            }),
            _ => bail!(
                "can't read the event `{text}`; a PMU's event is written `pmu/term=value,.../`"
            ),
        }
    }
}

fn is_modifier(letter: char) -> bool {
    MODIFIERS.contains(letter)
}

/// `devices` is the folder of the PMUs in sysfs.
fn parse_event(text: &str, devices: &Path) -> Result<EventSpec> {
    let Parts { base, terms, modifiers } = Parts::split(text)?;
    let pmu = Pmu { folder: devices.join(base.to_ascii_lowercase()) };
    let names_pmu = terms.is_some() && !base.is_empty() && pmu.folder.exists();
    let mut event = if names_pmu { blank_event(&pmu)? } else { look_up(base, devices)? };
    event.name = text.to_owned();
    terms::apply(&mut event, &pmu, terms.unwrap_or_default())
        .with_context(|| format!("in the event `{text}`"))?;

    if let Some(letter) = modifiers.chars().find(|letter| !is_modifier(*letter)) {
        bail!("the event `{text}` has the unknown modifier `{letter}`; use u, k or p");
    }
    // Naming any mode leaves out those that aren't named.
    let names_modes = modifiers.contains(['u', 'k', 'h']);
    event.exclude_kernel = names_modes && !modifiers.contains('k');
    event.exclude_user = names_modes && !modifiers.contains('u');
    event.precision = modifiers.matches('p').count().min(MOST_PRECISION) as u8;
    Ok(event)
}

/// An event of this PMU, for terms to fill in.
fn blank_event(pmu: &Pmu) -> Result<EventSpec> {
    let pmu_type = pmu.pmu_type()?;
    ensure!(
        !pmu.is_uncore(),
        "the PMU `{}` counts for a whole socket, which can't be split between threads; \
         use `perf stat -a` for it",
        pmu.name().display(),
    );
    Ok(EventSpec::new(pmu_type, 0))
}

/// The event with this name, from the first source that knows it.
fn look_up(name: &str, devices: &Path) -> Result<EventSpec> {
    let canonical = canonical_event(name);
    if let Some(event) = generic::events().into_iter().find(|event| event.name == canonical) {
        return Ok(event);
    }
    if let Some(config) = raw_config(&canonical) {
        return Ok(EventSpec::new(PmuType::RAW, config));
    }
    if let Some(Encoding { config, config1 }) = vendor::find(name) {
        let config = [config, config1, 0];
        return Ok(EventSpec { pmu: PmuType::RAW, config, ..EventSpec::default() });
    }
    if let Some((system, tracepoint)) = name.split_once(':') {
        let id = tracepoint_id(system, tracepoint).with_context(|| {
            format!(
                "unknown event `{name}`; \
                 a tracepoint needs a readable tracefs on /sys/kernel/tracing"
            )
        })?;
        return Ok(EventSpec::new(PmuType::TRACEPOINT, id));
    }
    if let Some(pmu) = Pmu::all(devices).find(|pmu| pmu.has_alias(&canonical)) {
        let mut event = blank_event(&pmu)?;
        terms::apply(&mut event, &pmu, &canonical)?;
        return Ok(event);
    }
    Err(unknown_event(name, &canonical))
}

/// The `config` in a name such as `r01c2`.
fn raw_config(name: &str) -> Option<u64> {
    let digits = name.strip_prefix('r')?.trim_start_matches("0x");
    u64::from_str_radix(digits, 16).ok()
}

fn tracepoint_id(system: &str, tracepoint: &str) -> Option<u64> {
    ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"].iter().find_map(|tracefs| {
        let id = fs::read_to_string(format!("{tracefs}/events/{system}/{tracepoint}/id")).ok()?;
        id.trim().parse().ok()
    })
}

/// The error for a name that nothing knows. It suggests a generic event if one is close.
fn unknown_event(name: &str, canonical: &str) -> anyhow::Error {
    let closest = generic::events()
        .into_iter()
        .map(|event| (strsim::levenshtein(&event.name, canonical), event.name))
        .min();
    match closest {
        Some((distance, known)) if distance <= MOST_TYPOS && !name.is_empty() => {
            anyhow!("unknown event `{name}`; did you mean `{known}`?")
        }
        _ => anyhow!(
            "unknown event `{name}`; \
             `palpatine stat --list` shows this machine's, and --event-file adds a vendor's"
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::spec::groups;

    fn parse(name: &str) -> Result<(u32, u64)> {
        let devices = tempfile::tempdir()?;
        for (file, text) in [
            ("type", "8\n"),
            ("format/event", "config:0-7,32-35\n"),
            ("format/umask", "config:8-15\n"),
            ("format/inv", "config:23\n"),
            ("events/mem-loads", "event=0xcd,umask=0x1\n"),
        ] {
            let path = devices.path().join("cpu").join(file);
            fs::create_dir_all(path.parent().unwrap())?;
            fs::write(path, text)?;
        }
        parse_event(name, devices.path()).map(|event| (event.pmu.0, event.config[0]))
    }

    #[test]
    fn names_encode_as_in_perf_event_open() {
        for (name, expected) in [
            ("CPU-Cycles:upp", (0, 0)),
            ("cs", (1, 3)),
            ("LLC-store-misses", (3, 0x10102)),
            ("r01c2", (4, 0x1c2)),
            ("cpu/event=0x1a0,umask=2,inv/u", (8, 0x1_0080_02a0)),
            ("cpu/mem-loads/", (8, 0x1cd)),
            ("mem-loads", (8, 0x1cd)),
            ("page-faults/period=1/", (1, 2)),
        ] {
            assert_eq!(parse(name).unwrap(), expected, "{name}");
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (name, expected) in [
            ("cylces", "did you mean `cycles`"),
            ("cpu/umask=0x100/", "doesn't fit in `umask`"),
            ("cpu/evnt=1/", "unknown term or event `evnt`"),
            ("cpu/event=1", "pmu/term=value"),
            ("", "unknown event"),
        ] {
            let message = format!("{:#}", parse(name).unwrap_err());
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn a_group_passes_its_modifiers_on() {
        let events = EventSpec::parse_list("cs,{cycles,instructions}:u,{cycles,branches}").unwrap();
        let names: Vec<Vec<&str>> =
            groups(&events).map(|group| group.iter().map(|event| &*event.name).collect()).collect();
        assert_eq!(
            names,
            [vec!["cs"], vec!["cycles:u", "instructions:u"], vec!["cycles", "branches"]]
        );
    }

    #[test]
    fn commas_inside_terms_do_not_split_a_list() {
        let events = EventSpec::parse_list("page-faults/period=5,name=pf/, cycles:k").unwrap();
        assert_eq!((&*events[0].name, events[0].period), ("pf", Some(5)));
        assert!(events[1].exclude_user && !events[1].exclude_kernel);
    }
}
