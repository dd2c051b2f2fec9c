//! Finds the probes at the edges of a program's regions, and names the regions that they report.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use iced_x86::{Decoder, FlowControl};
use palpatine_common::regions::{Edge, RegionNote};
use palpatine_objects::elf::Elf;
use palpatine_profile::Segment;
use rustc_hash::FxHashMap;

use crate::Target;
use crate::sources::calls::{self, Probe};

const PROVIDER: &str = "palpatine";
/// Regions that get a name of their own.
const MOST_NAMES: usize = 4096;
/// x86-64's registers, in the order of `pt_regs`.
const REGISTERS: [&str; 20] = [
    "r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10", "r9", "r8", "rax", "rcx", "rdx", "rsi",
    "rdi", "", "", "", "", "rsp",
];

#[derive(Default)]
pub struct Edges {
    pub probes: Vec<(Probe, Edge)>,
    pub names: Names,
    /// Whether no flag asked for them, so that a recording can do without.
    pub are_optional: bool,
}

#[derive(Default)]
pub struct Names {
    functions: Vec<String>,
    notes: FxHashMap<u32, (u32, String)>,
}

impl Names {
    pub fn add(&mut self, RegionNote { id, outer, function, name, .. }: RegionNote) {
        let text = || {
            String::from_utf8_lossy(
                bytemuck::bytes_of(&name).split(|byte| *byte == 0).next().unwrap_or_default(),
            )
            .into_owned()
        };
        if self.notes.len() < MOST_NAMES {
            let name =
                self.functions.get(function.wrapping_sub(1) as usize).cloned().unwrap_or_else(text);
            self.notes.insert(
                id,
                (
                    outer,
                    if name.is_empty() { "[unreadable]".into() } else { name.replace('/', "∕") },
                ),
            );
        }
    }

    pub fn knows(&self, id: u32) -> bool {
        id != 0 && self.notes.contains_key(&id)
    }

    /// The names from the outermost region in, with slashes between them.
    pub fn path(&self, id: u32) -> Option<String> {
        let mut names: Vec<&str> =
            std::iter::successors(self.notes.get(&id), |(outer, _)| self.notes.get(outer))
                .take(16)
                .map(|(_, name)| name.as_str())
                .collect();
        names.reverse();
        (!names.is_empty()).then(|| names.join("/"))
    }
}

/// `wanted` has patterns of functions, and `@FILE` for a file with USDT probes. Those of the
/// program are found without that.
pub fn find(wanted: &[String], target: &Target) -> Result<Edges> {
    let (files, patterns): (Vec<String>, Vec<String>) =
        wanted.iter().cloned().partition(|text| text.starts_with('@'));
    let mut edges = Edges { are_optional: wanted.is_empty(), ..Edges::default() };
    for probe in calls::find(&patterns, target, "--region")? {
        let returns = returns(&probe).unwrap_or_default();
        edges.names.functions.push(probe.name.clone());
        edges.probes.extend(
            returns.into_iter().map(|offset| (Probe { offset, ..probe.clone() }, Edge::RETURN)),
        );
        edges.probes.push((probe, Edge::entry(edges.names.functions.len() as u32)));
    }
    let named = files.iter().map(|text| (PathBuf::from(&text[1..]), true));
    let mut seen = Vec::new();
    for (file, is_named) in
        named.chain(calls::programs(target).into_iter().map(|file| (file, false)))
    {
        let elf = calls::open(&file);
        let found = match elf.as_deref().map(usdt_edges).transpose() {
            Err(error) if !is_named => {
                log::warn!("the regions of {} are left out: {error}", file.display());
                continue;
            }
            other => other
                .with_context(|| format!("can't use the probes of {}", file.display()))?
                .unwrap_or_default(),
        };
        ensure!(
            !is_named || !found.is_empty(),
            "{} has no probe `{PROVIDER}:region_begin`; `readelf -n` lists its probes",
            file.display()
        );
        if let Some(elf) = elf.filter(|_| !found.is_empty())
            && !seen.contains(&file.canonicalize().ok())
        {
            seen.push(file.canonicalize().ok());
            let (name, is_shared) = ("a region".into(), calls::is_shared(&file, target));
            let probe = Probe { name, file, elf, offset: 0, size: 0, is_shared };
            let at = |(offset, edge)| (Probe { offset, ..probe.clone() }, edge);
            edges.probes.extend(found.into_iter().map(at));
        }
    }
    Ok(edges)
}

/// The offsets of a function's returns. A return probe would break every stack beneath it, and
/// exceptions too. `None` if some bytes aren't instructions, since a probe there would do harm.
fn returns(function: &Probe) -> Option<Vec<u64>> {
    const ARM64_RETURNS: [u32; 3] = [0xd65f_03c0, 0xd65f_0bff, 0xd65f_0fff];
    let code = function.elf.read(function.offset, function.size)?;
    if cfg!(target_arch = "aarch64") {
        let words = (function.offset..).step_by(4).zip(code.as_chunks().0);
        return Some(
            words
                .filter(|(_, word)| ARM64_RETURNS.contains(&u32::from_le_bytes(**word)))
                .map(|(offset, _)| offset)
                .collect(),
        );
    }
    let all: Vec<_> = Decoder::with_ip(64, &code, function.offset, 0).into_iter().collect();
    let returns =
        all.iter().filter(|own| own.flow_control() == FlowControl::Return).map(|own| own.ip());
    all.iter().all(|own| !own.is_invalid()).then(|| returns.collect())
}

/// Each probe's file offset and meaning.
pub fn usdt_edges(elf: &Elf) -> Result<Vec<(u64, Edge)>> {
    let (bytes, mut edges) = (elf.contents(".note.stapsdt").unwrap_or_default(), Vec::new());
    let notes =
        object::read::elf::NoteIterator::<object::elf::FileHeader64<object::LittleEndian>>::new(
            object::LittleEndian,
            4,
            &bytes,
        );
    for note in notes.into_iter().flatten().map_while(Result::ok) {
        // Three addresses, the probe's first, and then three strings.
        let Some((addresses, strings)) = note.desc().split_first_chunk::<24>() else { continue };
        let strings = String::from_utf8_lossy(strings);
        let edge = match strings.split('\0').collect::<Vec<_>>()[..] {
            [PROVIDER, "region_end", ..] => Edge::END,
            [PROVIDER, "region_begin", arguments, ..] => {
                argument(arguments).with_context(|| format!("the name of a region is in `{arguments}`; pass it in a register, as palpatine.h does"))?
            }
            _ => continue,
        };
        let address = u64::from_le_bytes(addresses.as_chunks().0[0]);
        edges.extend(Segment::offset_of(&elf.code, address).map(|offset| (offset, edge)));
    }
    Ok(edges)
}

/// From `8@%rax`, `8@-16(%rbp)`, `8@x1` or `8@[sp, 24]`.
fn argument(text: &str) -> Option<Edge> {
    let place = text.split_once('@')?.1.trim();
    let number = |text: &str| if text.is_empty() { Some(0) } else { text.trim().parse().ok() };
    let (register, displacement) = if let Some((displacement, rest)) = place.split_once('(') {
        (rest.strip_suffix(')')?, Some(number(displacement)?))
    } else if let Some(inside) = place.strip_prefix('[') {
        let (register, displacement) =
            inside.strip_suffix(']').map(|both| both.split_once(',').unwrap_or((both, "")))?;
        (register, Some(number(displacement)?))
    } else {
        (place, None)
    };
    let index = match register.strip_prefix('%') {
        Some(name) => REGISTERS.iter().position(|known| *known == name && !name.is_empty())?,
        None if register == "sp" => 31,
        None => register.strip_prefix('x')?.parse().ok().filter(|number| *number < 31)?,
    };
    Some(Edge::begin(8 * index as u16, displacement))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_in_registers_or_memory() {
        assert_eq!(
            ["8@%rax", "8@-16(%rbp)", "8@(%rsp)", "8@x1", "8@[sp, 24]", "8@$.LC0", "8@name(%rip)"]
                .map(argument),
            [
                Some(Edge::begin(80, None)),
                Some(Edge::begin(32, Some(-16))),
                Some(Edge::begin(152, Some(0))),
                Some(Edge::begin(8, None)),
                Some(Edge::begin(248, Some(24))),
                None,
                None
            ]
        );
    }
}
