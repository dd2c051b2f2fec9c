//! Finds the instructions at which a program's regions begin and end.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use iced_x86::{Decoder, FlowControl};
use object::LittleEndian;
use object::elf::FileHeader64;
use object::read::elf::NoteIterator;
use palpatine_common::regions::Edge;
use palpatine_objects::elf::Elf;
use palpatine_profile::Segment;

use super::attach::Site;
use super::files;
use super::find::{self, Probe};
use crate::host::target::Target;

/// The provider of the USDT probes that mark regions.
const PROVIDER: &str = "palpatine";
/// x86-64's registers, in the order of `pt_regs`.
const REGISTERS: [&str; 20] = [
    "r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10", "r9", "r8", "rax", "rcx", "rdx", "rsi",
    "rdi", "", "", "", "", "rsp",
];
/// The place of arm64's `sp` in `pt_regs`, after `x0` to `x30`.
const ARM64_SP: usize = 31;
/// `ret`, `retaa` and `retab`.
const ARM64_RETURNS: [u32; 3] = [0xd65f_03c0, 0xd65f_0bff, 0xd65f_0fff];

/// The probes of all regions.
#[derive(Default)]
pub struct Edges {
    /// Each cookie is an [`Edge`].
    pub sites: Vec<Site>,
    /// The functions that are regions. Their edges number them from 1.
    pub functions: Vec<String>,
}

/// `wanted` has patterns of functions, and `@FILE` for a file with USDT probes. Those of the
/// program are found without that.
pub fn find(wanted: &[String], target: &Target) -> Result<Edges> {
    let mut edges = Edges::default();
    let patterns: Vec<String> =
        wanted.iter().filter(|text| !text.starts_with('@')).cloned().collect();
    for entry in find::functions(&patterns, target, "--region")? {
        edges.add_function(entry);
    }

    let mut seen = Vec::new();
    for file in wanted.iter().filter_map(|text| text.strip_prefix('@')).map(Path::new) {
        let sites = usdt_sites(file, target)
            .with_context(|| format!("can't use the probes of {}", file.display()))?;
        ensure!(
            !sites.is_empty(),
            "{} has no probe `{PROVIDER}:region_begin`; `readelf -n` lists its probes",
            file.display()
        );
        edges.add_once(file, sites, &mut seen);
    }
    for file in files::programs(target) {
        match usdt_sites(&file, target) {
            Ok(sites) => edges.add_once(&file, sites, &mut seen),
            Err(error) => log::warn!("the regions of {} are left out: {error}", file.display()),
        }
    }
    Ok(edges)
}

impl Edges {
    fn add_function(&mut self, entry: Probe) {
        self.functions.push(entry.name.clone());
        for offset in returns(&entry).unwrap_or_default() {
            self.sites
                .push(Site { probe: Probe { offset, ..entry.clone() }, cookie: Edge::RETURN.0 });
        }
        self.sites.push(Site { probe: entry, cookie: Edge::entry(self.functions.len() as u32).0 });
    }

    /// Adds a file's probes, unless that file is among those `seen` under any name.
    fn add_once(&mut self, file: &Path, sites: Vec<Site>, seen: &mut Vec<Option<PathBuf>>) {
        let real_path = file.canonicalize().ok();
        if !sites.is_empty() && !seen.contains(&real_path) {
            seen.push(real_path);
            self.sites.extend(sites);
        }
    }
}

/// The offsets of a function's returns. A return probe would break every stack beneath it, and
/// exceptions too. `None` if some bytes aren't instructions, since a probe there would do harm.
fn returns(function: &Probe) -> Option<Vec<u64>> {
    let code = function.elf.read(function.offset, function.size)?;
    if cfg!(target_arch = "aarch64") {
        let words = (function.offset..).step_by(4).zip(code.as_chunks().0);
        let returns = words.filter(|(_, word)| ARM64_RETURNS.contains(&u32::from_le_bytes(**word)));
        return Some(returns.map(|(offset, _)| offset).collect());
    }
    let mut offsets = Vec::new();
    for instruction in Decoder::with_ip(64, &code, function.offset, 0) {
        if instruction.is_invalid() {
            return None;
        }
        if instruction.flow_control() == FlowControl::Return {
            offsets.push(instruction.ip());
        }
    }
    Some(offsets)
}

/// The probes that mark regions in a file. One that isn't ELF has none.
fn usdt_sites(file: &Path, target: &Target) -> Result<Vec<Site>> {
    let Some(elf) = files::open(file) else { return Ok(Vec::new()) };
    let edges = usdt_edges(&elf)?;
    let is_shared = !edges.is_empty() && files::is_shared(file, target);
    let probe =
        Probe { name: "a region".into(), file: file.into(), elf, offset: 0, size: 0, is_shared };
    let site = |(offset, edge): (u64, Edge)| Site {
        probe: Probe { offset, ..probe.clone() },
        cookie: edge.0,
    };
    Ok(edges.into_iter().map(site).collect())
}

/// The file offset and the meaning of each USDT probe that marks a region.
pub fn usdt_edges(elf: &Elf) -> Result<Vec<(u64, Edge)>> {
    let section = elf.contents(".note.stapsdt").unwrap_or_default();
    let notes = NoteIterator::<FileHeader64<LittleEndian>>::new(LittleEndian, 4, &section);
    let mut edges = Vec::new();
    for note in notes.into_iter().flatten().map_while(Result::ok) {
        // Three addresses, the probe's first, and then its provider, its name and its arguments.
        let Some((addresses, strings)) = note.desc().split_first_chunk::<24>() else { continue };
        let strings = String::from_utf8_lossy(strings);
        let edge = match strings.split('\0').collect::<Vec<_>>()[..] {
            [PROVIDER, "region_end", ..] => Edge::END,
            [PROVIDER, "region_begin", arguments, ..] => {
                argument(arguments).with_context(|| {
                    format!(
                        "the name of a region is in `{arguments}`; pass it in a register, as \
                     palpatine.h does"
                    )
                })?
            }
            _ => continue,
        };
        let address = u64::from_le_bytes(addresses.as_chunks().0[0]);
        if let Some(offset) = Segment::offset_of(&elf.code, address) {
            edges.push((offset, edge));
        }
    }
    Ok(edges)
}

/// The edge of a probe whose argument is written as in `8@%rax`, `8@-16(%rbp)`, `8@x1` or `8@[sp, 24]`.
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
        None if register == "sp" => ARM64_SP,
        None => register.strip_prefix('x')?.parse().ok().filter(|number| *number < ARM64_SP)?,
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
