//! Finds the functions that have samples in their own code, and disassembles them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use palpatine_loops::decode::Architecture;
use palpatine_loops::routine::{Pattern, Routine};
use palpatine_profile::{Body, EventId, FrameId, FunctionId, Profile, Segment};
use rustc_hash::FxHashMap;

use super::annotated::Annotated;
use super::instruction::{AccessNote, Instruction};
use super::loops::{self, Loop, MeasuredWeight};
use crate::table::{Cost, Costs, by_leaf, first_event_samples};

/// A function that has samples in its own machine code.
pub struct HotFunction {
    /// It is never an inlined one, since those have no code of their own.
    pub function: FunctionId,
    /// The samples in its code, which includes whatever is inlined into it.
    pub self_cost: Costs,
    /// The same samples by their frames.
    by_frame: FxHashMap<FrameId, Costs>,
    /// The first event's weight, by the index of a measurement and an offset in the function.
    by_measurement: BTreeMap<(usize, u32), f64>,
}

/// All functions that have samples in their own code, by falling cost in the first event.
pub fn hot_functions(profile: &Profile) -> Vec<HotFunction> {
    let code = &profile.code;
    let zeros = || Cost::zeros(profile.meta.events.len());
    let mut functions: FxHashMap<FunctionId, HotFunction> = FxHashMap::default();
    for ((leaf, event), cost) in by_leaf(code, &profile.data.samples) {
        let function = code.holder(leaf).function;
        let hot = functions.entry(function).or_insert_with(|| HotFunction {
            function,
            self_cost: zeros(),
            by_frame: FxHashMap::default(),
            by_measurement: BTreeMap::new(),
        });
        hot.self_cost[event] += cost;
        hot.by_frame.entry(leaf).or_insert_with(zeros)[event] += cost;
    }
    if !code.measurements.is_empty() {
        for sample in first_event_samples(profile) {
            if let Some(place) = profile.measured_place(sample)
                && let Some(hot) = functions.get_mut(&place.function)
            {
                *hot.by_measurement.entry((place.measurement, place.offset)).or_default() +=
                    sample.weight as f64;
            }
        }
    }
    let mut functions: Vec<HotFunction> = functions.into_values().collect();
    functions.sort_by_key(|hot| (Reverse(hot.self_cost[EventId::FIRST].weight), hot.function));
    functions
}

impl HotFunction {
    /// Its instructions with their lines and samples, unless the profile lacks its code or that
    /// can't be decoded.
    pub fn annotate(&self, profile: &Profile) -> Option<Annotated> {
        let code = &profile.code;
        let body = code.bodies.get(&self.function)?;
        let start_offset = code.functions[self.function].offset;
        let start = Segment::address_of(&code.binary_of(self.function)?.segments, start_offset)?;
        // A damaged recording can hold any addresses.
        start.checked_add(body.bytes.len() as u64)?;
        let routine = Routine::new(
            Architecture::named(profile.meta.labels.get("arch")?)?,
            start,
            &body.bytes,
        );
        let at_offset = |offset: u64| routine.instruction_at(start.saturating_add(offset));

        let mut instructions = listing(&routine, body, self.self_cost.len());
        for (frame, costs) in &self.by_frame {
            let sampled = &mut instructions
                [at_offset(code.frames[*frame].offset.wrapping_sub(start_offset))?];
            sampled.frame = Some(*frame);
            for (event, cost) in costs.enumerate() {
                sampled.self_cost[event] += *cost;
            }
        }

        let measurements = code.measurements.get(&self.function).map_or(&[][..], Vec::as_slice);
        let weigh = |(&(index, offset), &weight): (&(usize, u32), &f64)| {
            Some(MeasuredWeight {
                measurement: measurements.get(index)?,
                at: at_offset(offset.into())?,
                weight,
            })
        };
        let weights: Vec<MeasuredWeight> = self.by_measurement.iter().filter_map(weigh).collect();
        let loops = loops::with_samples(&routine, &instructions, &weights);
        for sampled in &loops {
            note_accesses(&routine, sampled, &mut instructions);
        }
        let mut producers = measurements.iter().map(|measurement| &measurement.producer);
        Some(Annotated {
            function: self.function,
            self_cost: self.self_cost.clone(),
            shared_stores: loops::shared_stores(&weights),
            producer: producers.find(|producer| !producer.is_empty()).cloned(),
            instructions,
            loops,
            routine,
        })
    }
}

/// The instructions with their text and their lines, and no samples yet of any of `events`.
fn listing(routine: &Routine, body: &Body, events: usize) -> Vec<Instruction> {
    let start = routine.instructions.first().map_or(0, |first| first.address);
    let texts = routine.architecture.disassemble(start, &body.bytes);
    let describe = |(at, text): (usize, String)| {
        let started = body.lines.partition_point(|line| line.offset <= routine.offset_of(at));
        let line = body.lines[..started].last();
        Instruction {
            address: routine.instructions[at].address,
            text,
            class: routine.instructions[at].class(),
            source: line.and_then(|line| line.source),
            line: line.map_or(0, |line| line.number),
            self_cost: Cost::zeros(events),
            access: None,
            frame: None,
        }
    };
    texts.into_iter().enumerate().map(describe).collect()
}

fn note_accesses(routine: &Routine, sampled: &Loop, instructions: &mut [Instruction]) {
    let measured = sampled.measured.as_ref().map_or(&[][..], |measured| &measured.accesses);
    for at in routine.graph.own_instructions(sampled.id) {
        let Some(pattern) = routine.pattern(at).filter(|pattern| *pattern != Pattern::Local) else {
            continue;
        };
        let own = measured.iter().find(|access| access.offset == routine.offset_of(at));
        let stride = own.and_then(|access| access.stride);
        instructions[at].access = Some(AccessNote {
            // A masked index that jumps about looks linear in the code.
            pattern: if pattern == Pattern::Constant && own.is_some() && stride.is_none() {
                Pattern::Indexed
            } else {
                pattern
            },
            stride,
            object: own.map(|access| access.object.clone()).filter(|name| !name.is_empty()),
        });
    }
}
