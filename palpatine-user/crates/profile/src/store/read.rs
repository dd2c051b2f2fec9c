//! Loading a recording, whole or as far as it is intact.

use std::io::{Read, Seek};

use anyhow::{Context, Result};

use super::chunk::{Decoder, kind};
use super::columns::{self, optional, sums};
use super::needed::Needed;
use super::{attributes, schema};
use crate::recent::TABLES_FORGOTTEN;
use crate::{
    Binary, BinaryKind, Body, BodyLine, Data, EndingId, Frame, FrameId, Function, FunctionId, Id,
    IdVec, Interval, Line, Meta, Node, Process, Profile, Residence, StepWindow, Thread, merge,
};

/// The name of the table entries that stand in for those of damaged chunks.
const LOST: &str = "[damaged]";
/// The most stand-ins in one file. It keeps a damaged index from using up all memory.
const MOST_STAND_INS: usize = 1 << 22;

/// Loads a recording: the data of the chunks that overlap `wanted`, and the code that it refers to.
///
/// Damaged chunks and an unfinished end are skipped, and [`Profile::warnings`] says so.
pub fn read(input: impl Read + Seek, wanted: Interval) -> Result<Profile> {
    let mut profile = read_unnamed(input, wanted)?;
    profile.code.complete();
    Ok(profile)
}

/// Like [`read`], but without demangling, for a profile that is only to be merged.
pub fn read_unnamed(mut input: impl Read + Seek, wanted: Interval) -> Result<Profile> {
    let needed = if wanted == Interval::ALL { None } else { Needed::find(&mut input, wanted)? };
    let mut chunks = Decoder::new(input)?;
    if let Some(needed) = &needed {
        chunks.end_as_for(needed.start);
    }
    let first = chunks.next()?.filter(|header| header.kind == kind::META);
    let meta: Option<Meta> = first.map(|header| chunks.body(&header)).transpose()?.flatten();
    let meta = meta.context("the recording's first chunk, which names its events, is damaged")?;
    let mut loader = Loader::new(meta);

    // Data chunks that refer to definitions which were lost.
    let mut orphans = Vec::new();
    let mut last_start = 0;
    while let Some(header) = chunks.next()? {
        let is_misnumbered = match header.kind {
            kind::DEFINITIONS => chunks.body(&header)?.is_some_and(|mut chunk| {
                if let Some(needed) = &needed {
                    needed.narrow_definitions(&mut chunk);
                }
                loader.add_definitions(chunk).is_none()
            }),
            kind::SYMBOLS => chunks.body(&header)?.is_some_and(|mut chunk| {
                if let Some(needed) = &needed {
                    needed.narrow_symbols(&mut chunk);
                }
                loader.add_symbols(chunk).is_none()
            }),
            kind::DATA if header.reaches(wanted) => {
                if let Some(mut chunk) = chunks.body(&header)? {
                    if let Some(needed) = &needed {
                        needed.narrow_data(&mut chunk);
                    }
                    if columns::decode(&chunk, &mut loader.profile).is_none() {
                        orphans.push(chunk);
                    }
                }
                last_start = last_start.max(header.span.start);
                false
            }
            _ => false,
        };
        chunks.damaged += u64::from(is_misnumbered);
    }
    // Later chunks have shown how many definitions were lost, and stand-ins now take their place.
    let mut profile = loader.profile;
    profile.accounts.warnings.extend(loader.symbol_warnings);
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
    let end = profile.accounts.end_ns.max(last_start);
    profile.span = Interval { start: profile.accounts.start_ns, end };
    drop_dangling_ids(&mut profile);
    profile.data.normalize();
    attributes::join_threads(&mut profile);
    profile.code.fill_lines();
    if profile.accounts.work.contains_key(TABLES_FORGOTTEN) {
        profile = merge::rebuild(profile, None).profile;
    }
    Ok(profile)
}

/// Clears references to entries that no chunk defined, so that every id of the profile is valid.
fn drop_dangling_ids(profile: &mut Profile) {
    let Profile { code, processes, threads, .. } = profile;
    for function in &mut code.functions {
        function.binary.take_if(|binary| code.binaries.get(*binary).is_none());
    }
    for thread in threads {
        thread.process.take_if(|process| processes.get(*process).is_none());
    }
}

/// Adds chunks of definitions and symbols to a profile's tables.
struct Loader {
    profile: Profile,
    /// The ending of the stacks that stand in for lost ones.
    lost_ending: EndingId,
    stand_ins: StandIns,
    /// They are kept apart, since each chunk of definitions replaces the accounts.
    symbol_warnings: Vec<String>,
}

/// How many more entries may be made up for those of damaged chunks.
struct StandIns(usize);

impl StandIns {
    /// Fills `table` with copies of `stand_in` up to `first`, where a chunk's entries start.
    /// `None` if the table is already longer, or too many are missing.
    fn fill<I: Id, T: Clone>(
        &mut self,
        table: &mut IdVec<I, T>,
        first: u32,
        stand_in: T,
    ) -> Option<()> {
        let missing = (first as usize).checked_sub(table.len())?;
        self.0 = self.0.checked_sub(missing)?;
        table.resize(first as usize, stand_in);
        Some(())
    }
}

impl Loader {
    fn new(mut meta: Meta) -> Self {
        let lost_ending = EndingId::new(meta.endings.len().max(1));
        meta.endings.resize(lost_ending.index() + 1, "damaged recording".to_owned());
        let profile = Profile { data: Data::new(meta.counters.len()), meta, ..Profile::default() };
        Self {
            profile,
            lost_ending,
            stand_ins: StandIns(MOST_STAND_INS),
            symbol_warnings: Vec::new(),
        }
    }

    /// `None` if the chunk's numbering doesn't fit the tables.
    fn add_definitions(&mut self, chunk: schema::Definitions) -> Option<()> {
        let Profile { code, processes, threads, accounts, steps, residences, .. } =
            &mut self.profile;
        let stand_ins = &mut self.stand_ins;

        let lost_binary =
            Binary { path: LOST.into(), kind: BinaryKind::Anonymous.into(), ..Binary::default() };
        stand_ins.fill(&mut code.binaries, chunk.first_binary, lost_binary)?;
        code.binaries.extend(chunk.binaries);

        stand_ins.fill(&mut code.frames, chunk.first_frame, Frame { binary: None, offset: 0 })?;
        for (binary, offset) in chunk.frame_binaries.iter().zip(sums(&chunk.frame_offsets)) {
            code.frames.push(Frame { binary: optional(*binary, code.binaries.len()), offset });
        }

        let lost_stack = Node::Root(self.lost_ending);
        stand_ins.fill(&mut code.nodes, chunk.first_node, lost_stack)?;
        for (parent, frame) in sums(&chunk.node_parents).zip(sums(&chunk.node_frames)) {
            let node = if parent == 0 {
                EndingId::below(frame, self.lost_ending.index()).map(Node::Root)
            } else {
                let parent = optional(parent as u32, code.nodes.len());
                let frame = FrameId::below(frame, code.frames.len());
                parent.zip(frame).map(|(parent, frame)| Node::Call { parent, frame })
            };
            code.nodes.push(node.unwrap_or(lost_stack));
        }

        let lost_process = Process { name: LOST.into(), ..Process::default() };
        stand_ins.fill(processes, chunk.first_process, lost_process)?;
        processes.extend(chunk.processes);

        let lost_thread = Thread { name: LOST.into(), ..Thread::default() };
        stand_ins.fill(threads, chunk.first_thread, lost_thread)?;
        threads.extend(chunk.threads.into_iter().map(Thread::from));

        let fits = |window: &StepWindow| window.fits(processes.len(), code.frames.len());
        steps.extend(chunk.steps.into_iter().filter(fits));

        let is_sound =
            |new: &Residence| (new.process as usize) < processes.len() && new.start_ns < new.end_ns;
        residences.extend(chunk.residences.into_iter().filter(is_sound));

        if let Some(newer) = chunk.accounts {
            *accounts = newer;
        }
        Some(())
    }

    /// `None` if the chunk's numbering doesn't fit the tables.
    fn add_symbols(&mut self, chunk: schema::Symbols) -> Option<()> {
        let code = &mut self.profile.code;
        let lost_function = Function { symbol: LOST.into(), ..Function::default() };
        self.stand_ins.fill(&mut code.functions, chunk.first_function, lost_function)?;
        code.functions.extend(chunk.functions.into_iter().map(Function::from));
        self.stand_ins.fill(&mut code.sources, chunk.first_source, String::new())?;
        code.sources.extend(chunk.sources);
        self.symbol_warnings.extend(chunk.warnings);

        code.lines.resize(code.frames.len(), Vec::new());
        let places = chunk.line_sources.iter().zip(&chunk.line_numbers);
        let entries = sums(&chunk.line_frames).zip(sums(&chunk.line_functions)).zip(places);
        for ((frame, function), (source, number)) in entries {
            if let Some(frame) = FrameId::below(frame, code.frames.len())
                && let Some(function) = FunctionId::below(function, code.functions.len())
            {
                let source = optional(*source, code.sources.len());
                code.lines[frame].push(Line { function, source, number: *number });
            }
        }
        for body in chunk.bodies {
            if let Some(function) = FunctionId::below(body.function.into(), code.functions.len()) {
                code.bodies.insert(function, decode_body(body, code.sources.len()));
            }
        }
        for (function, measurement) in chunk.measured_functions.into_iter().zip(chunk.measurements)
        {
            if let Some(function) = FunctionId::below(function.into(), code.functions.len()) {
                code.add_measurement(function, measurement);
            }
        }
        if let Some(mut machine) = chunk.machine {
            machine.ceilings.take_if(|ceilings| !ceilings.is_plausible());
            code.machine = Some(machine);
        }
        Some(())
    }
}

fn decode_body(body: schema::Body, source_count: usize) -> Body {
    let columns = sums(&body.line_offsets).zip(&body.line_sources).zip(sums(&body.line_numbers));
    let lines = columns.map(|((offset, source), number)| BodyLine {
        offset: offset as u32,
        source: optional(*source, source_count),
        number: number as u32,
    });
    Body { lines: lines.collect(), bytes: body.bytes }
}
