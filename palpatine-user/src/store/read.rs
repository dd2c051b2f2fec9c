//! Loading a recording, whole or as far as it is intact.

use std::io::{Read, Seek};

use anyhow::{Context, Result};

use super::chunk::{Decoder, kind};
use super::columns::{self, optional, sums};
use super::schema;
use crate::profile::{
    Binary, BinaryKind, Body, Data, Frame, Function, Interval, Line, Meta, NONE, Node, Process,
    Profile, Thread,
};

const LOST: &str = "[damaged]";
/// Most table entries that are made up to stand in for those of lost chunks.
const MOST_STAND_INS: usize = 1 << 22;

/// Loads the definitions, and the data of the chunks that overlap `wanted`.
pub fn read(input: impl Read + Seek, wanted: Interval) -> Result<Profile> {
    let mut profile = read_unnamed(input, wanted)?;
    profile.code.complete();
    Ok(profile)
}

/// The same without [`Code::complete`](crate::profile::Code::complete), which demangles.
pub fn read_unnamed(input: impl Read + Seek, wanted: Interval) -> Result<Profile> {
    let mut chunks = Decoder::new(input)?;
    let first = chunks.next()?.filter(|header| header.kind == kind::META);
    let meta: Option<Meta> = first.map(|header| chunks.body(&header)).transpose()?.flatten();
    let mut meta =
        meta.context("the recording's first chunk, which names its events, is damaged")?;
    let lost_ending = meta.endings.len().max(1);
    meta.endings.resize(lost_ending + 1, "damaged recording".to_owned());
    let profile = Profile { data: Data::new(meta.counters.len()), meta, ..Profile::default() };
    let mut loader = Loader { profile, lost_ending: lost_ending as u32, stand_ins: MOST_STAND_INS };

    let mut orphans = Vec::new();
    let mut end = 0;
    while let Some(header) = chunks.next()? {
        let accepted = match header.kind {
            kind::DEFINITIONS => chunks.body(&header)?.map(|chunk| loader.definitions(chunk)),
            kind::SYMBOLS => chunks.body(&header)?.map(|chunk| loader.symbols(chunk)),
            kind::DATA if header.span.start <= wanted.end && wanted.start <= header.span.end => {
                if let Some(chunk) = chunks.body(&header)?
                    && columns::decode(&chunk, &mut loader.profile).is_none()
                {
                    orphans.push(chunk);
                }
                end = end.max(header.span.start);
                None
            }
            _ => None,
        };
        chunks.damaged += u64::from(accepted == Some(None));
    }
    // Their definitions were lost, but later chunks have shown how many there were.
    let mut profile = loader.profile;
    for chunk in orphans {
        chunks.damaged += u64::from(columns::decode(&chunk, &mut profile).is_none());
    }

    if chunks.damaged != 0 {
        let count = chunks.damaged;
        profile
            .warnings
            .push(format!("the recording is damaged in {count} places; showing the rest"));
    } else if chunks.cut || !profile.accounts.finished {
        profile.warnings.push(
            "the recording is unfinished (still growing, or cut short); showing what it has".into(),
        );
    }
    profile.span =
        Interval { start: profile.accounts.start_ns, end: profile.accounts.end_ns.max(end) };
    profile.data.normalize();
    profile.code.fill_lines();
    Ok(profile)
}

struct Loader {
    profile: Profile,
    lost_ending: u32,
    /// How many more stand-ins may be made.
    stand_ins: usize,
}

/// Makes `table` end just before `first`, filling a gap with copies of `stand_in`.
fn align<T: Clone>(table: &mut Vec<T>, first: u32, stand_in: T, budget: &mut usize) -> Option<()> {
    *budget = budget.checked_sub((first as usize).checked_sub(table.len())?)?;
    table.resize(first as usize, stand_in);
    Some(())
}

impl Loader {
    fn definitions(&mut self, chunk: schema::Definitions) -> Option<()> {
        let Profile { code, processes, threads, accounts, .. } = &mut self.profile;
        let budget = &mut self.stand_ins;
        let binary =
            Binary { path: LOST.into(), kind: BinaryKind::Anonymous.into(), ..Binary::default() };
        align(&mut code.binaries, chunk.first_binary, binary, budget)?;
        code.binaries.extend(chunk.binaries);

        align(&mut code.frames, chunk.first_frame, Frame { binary: NONE, offset: 0 }, budget)?;
        for (binary, offset) in chunk.frame_binaries.iter().zip(sums(&chunk.frame_offsets)) {
            code.frames.push(Frame { binary: optional(*binary, code.binaries.len()), offset });
        }

        let lost_stack = Node { parent: NONE, frame: self.lost_ending };
        align(&mut code.nodes, chunk.first_node, lost_stack, budget)?;
        for (parent, frame) in sums(&chunk.node_parents).zip(sums(&chunk.node_frames)) {
            let node =
                Node { parent: optional(parent as u32, code.nodes.len()), frame: frame as u32 };
            let frames = if parent == 0 { self.lost_ending as usize } else { code.frames.len() };
            let valid = (parent == 0 || node.parent != NONE) && frame < frames as u64;
            code.nodes.push(if valid { node } else { lost_stack });
        }

        align(
            processes,
            chunk.first_process,
            Process { name: LOST.into(), ..Process::default() },
            budget,
        )?;
        processes.extend(chunk.processes);
        let thread = Thread { process: NONE, name: LOST.into(), ..Thread::default() };
        align(threads, chunk.first_thread, thread, budget)?;
        threads.extend(chunk.threads);
        if let Some(newer) = chunk.accounts {
            *accounts = newer;
        }
        Some(())
    }

    fn symbols(&mut self, chunk: schema::Symbols) -> Option<()> {
        let (code, budget) = (&mut self.profile.code, &mut self.stand_ins);
        let function = Function { symbol: LOST.into(), binary: NONE, offset: 0, size: 0 };
        align(&mut code.functions, chunk.first_function, function, budget)?;
        code.functions.extend(chunk.functions);
        align(&mut code.sources, chunk.first_source, String::new(), budget)?;
        code.sources.extend(chunk.sources);

        code.lines.resize(code.frames.len(), Vec::new());
        let places = chunk.line_sources.iter().zip(&chunk.line_numbers);
        let entries = sums(&chunk.line_frames).zip(sums(&chunk.line_functions)).zip(places);
        for ((frame, function), (source, number)) in entries {
            if let Some(lines) = code.lines.get_mut(frame as usize)
                && function < code.functions.len() as u64
            {
                let source = optional(*source, code.sources.len());
                lines.push(Line { function: function as u32, source, number: *number });
            }
        }
        let known = |body: &schema::Body| (body.function as usize) < code.functions.len();
        code.bodies.extend(chunk.bodies.into_iter().filter(known).map(|body| {
            let places =
                sums(&body.line_offsets).zip(&body.line_sources).zip(sums(&body.line_numbers));
            let lines = places
                .map(|((offset, source), number)| {
                    (offset as u32, optional(*source, code.sources.len()), number as u32)
                })
                .collect();
            (body.function, Body { bytes: body.bytes, lines })
        }));
        Some(())
    }
}
