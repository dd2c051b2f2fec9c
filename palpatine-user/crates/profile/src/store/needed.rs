//! Narrows a recording's definitions to those that a part of its time needs, so that reading that
//! part takes memory in proportion to it.
//!
//! A first look at the file finds the stacks, frames and functions. Each chunk is then rewritten as
//! if the file had only those, and loaded like any other.

use std::collections::BTreeSet;
use std::io::{Read, Seek};
use std::mem;

use super::chunk::{Bookmark, Decoder, kind};
use super::columns::{differences, sums};
use super::schema;
use crate::{Interval, StepWindow, wait};

/// The indexes that are kept of one of the file's tables, in order. An entry's place here is its
/// new index.
struct Kept(Vec<u64>);

impl Kept {
    fn new(indexes: BTreeSet<u64>) -> Self {
        Self(indexes.into_iter().collect())
    }

    /// The new index. One that isn't kept, which only damage can refer to, gets one that no table has.
    fn renumber(&self, index: u64) -> u64 {
        self.0.binary_search(&index).map_or(u64::from(u32::MAX) - 1, |new| new as u64)
    }

    fn has(&self, index: u64) -> bool {
        self.0.binary_search(&index).is_ok()
    }

    /// The kept ones among a chunk's `entries`. `first` is the index of the first, before and after.
    fn filter<T>(&self, first: &mut u32, entries: impl IntoIterator<Item = T>) -> Vec<T> {
        let old_first = u64::from(*first);
        let new_first = self.0.partition_point(|index| *index < old_first);
        *first = new_first as u32;
        let mut wanted = self.0[new_first..].iter().peekable();
        let is_wanted = |(index, _): &(u64, T)| wanted.next_if_eq(&index).is_some();
        (old_first..).zip(entries).filter(is_wanted).map(|(_, entry)| entry).collect()
    }
}

pub struct Needed {
    /// The start of the file as it was then. One that is still growing has needs that this lacks.
    pub start: Bookmark,
    stacks: Kept,
    frames: Kept,
    functions: Kept,
}

impl Needed {
    /// What the data in `wanted` refers to. `None` if that is all of the data.
    pub fn find(input: impl Read + Seek, wanted: Interval) -> anyhow::Result<Option<Self>> {
        let mut chunks = Decoder::new(input)?;
        let start = chunks.bookmark();
        let mut all = Vec::new();
        while let Some(header) = chunks.next()? {
            all.push((chunks.bookmark(), header));
        }
        if all.iter().all(|(_, header)| header.kind != kind::DATA || header.reaches(wanted)) {
            return Ok(None);
        }

        // A chunk refers only to those before it, so one pass backwards finds all stacks and frames.
        let mut stacks = BTreeSet::new();
        let mut frames = BTreeSet::new();
        for (bookmark, header) in all.iter().rev() {
            if header.kind == kind::DATA && header.reaches(wanted) {
                let chunk: schema::Data = chunks.body_at(*bookmark, header)?;
                stacks.extend(sums(&chunk.sample_stacks));
            } else if header.kind == kind::DEFINITIONS {
                add_callers(&chunks.body_at(*bookmark, header)?, &mut stacks, &mut frames);
            }
        }
        let frames = Kept::new(frames);
        let symbols = all.iter().filter(|(_, header)| header.kind == kind::SYMBOLS);
        let mut functions = BTreeSet::new();
        for (bookmark, header) in symbols {
            let chunk: schema::Symbols = chunks.body_at(*bookmark, header)?;
            let lines = sums(&chunk.line_frames).zip(sums(&chunk.line_functions));
            functions.extend(
                lines.filter(|(frame, _)| frames.has(*frame)).map(|(_, function)| function),
            );
        }
        Ok(Some(Self { start, stacks: Kept::new(stacks), frames, functions: Kept::new(functions) }))
    }

    pub fn narrow_data(&self, chunk: &mut schema::Data) {
        chunk.sample_stacks =
            differences(sums(&chunk.sample_stacks).map(|stack| self.stacks.renumber(stack)));
    }

    pub fn narrow_definitions(&self, chunk: &mut schema::Definitions) {
        let frames = chunk.frame_binaries.iter().copied().zip(sums(&chunk.frame_offsets));
        let frames = self.frames.filter(&mut chunk.first_frame, frames);
        chunk.frame_binaries = frames.iter().map(|(binary, _)| *binary).collect();
        chunk.frame_offsets = differences(frames.iter().map(|(_, offset)| *offset));

        let nodes = sums(&chunk.node_parents).zip(sums(&chunk.node_frames));
        let mut nodes = self.stacks.filter(&mut chunk.first_node, nodes);
        // A root has no parent, and its ending in place of a frame.
        for (parent, frame) in nodes.iter_mut().filter(|(parent, _)| *parent != 0) {
            *parent = self.stacks.renumber(*parent - 1) + 1;
            *frame = self.frames.renumber(*frame);
        }
        chunk.node_parents = differences(nodes.iter().map(|(parent, _)| *parent));
        chunk.node_frames = differences(nodes.iter().map(|(_, frame)| *frame));

        for thread in &mut chunk.threads {
            if let Some(stack) = wait::waker_stack(&thread.labels) {
                let number = self.stacks.renumber(stack.index() as u64);
                thread.labels.insert(wait::WAKER_STACK.into(), number.to_string());
            }
        }
        for frame in chunk.steps.iter_mut().flat_map(frames_of) {
            *frame = self.frames.renumber((*frame).into()) as u32;
        }
    }

    pub fn narrow_symbols(&self, chunk: &mut schema::Symbols) {
        chunk.functions =
            self.functions.filter(&mut chunk.first_function, mem::take(&mut chunk.functions));

        let places = chunk.line_sources.iter().copied().zip(chunk.line_numbers.iter().copied());
        let lines = sums(&chunk.line_frames).zip(sums(&chunk.line_functions)).zip(places);
        let (owners, places): (Vec<_>, Vec<_>) =
            lines.filter(|((frame, _), _)| self.frames.has(*frame)).unzip();
        chunk.line_frames =
            differences(owners.iter().map(|(frame, _)| self.frames.renumber(*frame)));
        chunk.line_functions =
            differences(owners.iter().map(|(_, function)| self.functions.renumber(*function)));
        (chunk.line_sources, chunk.line_numbers) = places.into_iter().unzip();

        // The loader drops the code and the measurements of functions that it doesn't have.
        let of_bodies = chunk.bodies.iter_mut().map(|body| &mut body.function);
        for function in of_bodies.chain(&mut chunk.measured_functions) {
            *function = self.functions.renumber((*function).into()) as u32;
        }
    }
}

/// Adds the callers and the frames of those `stacks` that this chunk defines, the stacks of its
/// wakers, and the frames of its time steps.
fn add_callers(
    chunk: &schema::Definitions,
    stacks: &mut BTreeSet<u64>,
    frames: &mut BTreeSet<u64>,
) {
    let wakers = chunk.threads.iter().filter_map(|thread| wait::waker_stack(&thread.labels));
    stacks.extend(wakers.map(|stack| stack.index() as u64));
    let nodes: Vec<_> = sums(&chunk.node_parents).zip(sums(&chunk.node_frames)).collect();
    let first = u64::from(chunk.first_node);
    let mut end = first + nodes.len() as u64;
    while let Some(&stack) = stacks.range(first..end).next_back() {
        let (parent, frame) = nodes[(stack - first) as usize];
        if parent != 0 {
            stacks.insert(parent - 1);
            frames.insert(frame);
        }
        end = stack;
    }
    for mut window in chunk.steps.iter().cloned() {
        frames.extend(frames_of(&mut window).map(|frame| u64::from(*frame)));
    }
}

fn frames_of(window: &mut StepWindow) -> impl Iterator<Item = &mut u32> {
    [&mut window.head].into_iter().chain(&mut window.exits).chain(&mut window.outer_heads)
}
