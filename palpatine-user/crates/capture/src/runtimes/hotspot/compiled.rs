//! The methods that are inlined at an instruction of an `nmethod`.
//!
//! Its `PcDesc`s give a *scope* to the end of each call and to each safepoint. A scope is a method,
//! the index of a bytecode in it, and the scope that it is inlined into.

use palpatine_common::runtimes::Reader;
use palpatine_common::runtimes::generated::Sighting;
use palpatine_common::runtimes::hotspot::find_blob;
use palpatine_objects::symbols::Call;

use super::methods::Methods;
use super::offsets::{Offsets, Section};
use super::stream::Stream;
use crate::runtimes::jumps::jumps;
use crate::runtimes::{Fetcher, Memory};

/// The bytes that hold a scope's first three numbers.
const SCOPE_BYTES: usize = 15;
/// The most methods that are inlined into each other.
const MOST_SCOPES: usize = 128;
/// How far a loop's jump is looked for after the last place, and the most bytes that are decoded for that.
const LOOP_END_BYTES: u64 = 32;
const MOST_DECODED: u64 = 1024;

/// The calls at a sighting's instruction, from the innermost out. `None` if its code has been freed.
pub fn calls(
    sighting: &Sighting,
    offsets: &Offsets,
    methods: &mut Methods,
    memory: &dyn Memory,
) -> Option<Vec<Call>> {
    let blob = sighting.subject;
    let layout = &offsets.layout;
    // A blob keeps its bytes when its class is unloaded, and its methods' memory may then be reused.
    let is_same = || {
        find_blob(layout, sighting.address, &mut Fetcher::without_stack(memory)) == blob
            && memory.u32_at(blob, layout.nmethod_compile_id.into()) == Some(sighting.check as u32)
            && memory.word_at(blob, offsets.nmethod_method.into()).is_some_and(|method| method != 0)
    };
    let mut header = Fetcher::without_stack(memory);
    if !header.fetch(blob, layout.blob_bytes) || !is_same() {
        return None;
    }
    let section = |section: &Section| {
        let base = section.base.map_or(Some(blob), |field| memory.word_at(blob, field.into()))?;
        section.offsets.iter().try_fold(base, |sum, (field, is_short)| {
            let offset = memory.u32_at(blob, (*field).into())?;
            Some(sum.wrapping_add(if *is_short { offset & 0xffff } else { offset }.into()))
        })
    };

    let mut scope = 0;
    if sighting.address >= layout.body_start(blob, &mut header) {
        let start = section(&offsets.places)?;
        let table =
            memory.bytes(start, section(&offsets.places_end)?.checked_sub(start)? as usize)?;
        let code = layout.code_start(blob, &mut header);
        scope =
            scope_at(&places(&table, offsets), code, sighting.address.wrapping_sub(code), memory)
                .unwrap_or(0);
    }
    let mut calls = Vec::new();
    if scope == 0 {
        // It is in the prologue, or is the wrapper of a native method, or has no scope at all.
        let method = memory.word_at(blob, offsets.nmethod_method.into())?;
        calls.push(methods.get(method, offsets, memory)?.1.call_at(0));
    }
    let scopes = section(&offsets.scopes)?;
    let metadata = section(&offsets.metadata)?;
    while scope != 0 {
        let bytes = memory.bytes(scopes.wrapping_add(scope.into()), SCOPE_BYTES)?;
        let mut stream = Stream { bytes: &bytes, excess: offsets.stream_excess };
        scope = stream.unsigned().filter(|outer| *outer < scope && calls.len() < MOST_SCOPES)?;
        // Both count from 1. Index 0 of a bytecode stands for the method's entry.
        let method = memory.word_at(metadata, 8 * u64::from(stream.unsigned()?.checked_sub(1)?))?;
        let index = stream.unsigned()?.saturating_sub(1);
        calls.push(methods.get(method, offsets, memory)?.1.call_at(index.into()));
    }
    is_same().then_some(calls)
}

/// A `PcDesc`.
struct Place {
    offset: u64,
    scope: u32,
}

/// The entries of a table of `PcDesc`s that have a scope, in the order of their offsets.
fn places(table: &[u8], offsets: &Offsets) -> Vec<Place> {
    let number = |place: &[u8], field: u16| {
        u32::try_from(i32::from_le_bytes(*place.get(usize::from(field)..)?.first_chunk()?)).ok()
    };
    let all = table.chunks_exact(usize::from(offsets.place_size).max(1)).filter_map(|place| {
        Some(Place {
            offset: number(place, offsets.place_offset)?.into(),
            scope: number(place, offsets.place_scope)?,
        })
    });
    all.filter(|place| place.scope != 0).collect()
}

/// The scope that the instruction at `offset` leads to. In the last instructions there is none.
///
/// That is the next one in the code, unless a loop goes round before it. The instructions after a loop's
/// safepoint would otherwise count for whatever follows the loop.
fn scope_at(places: &[Place], code: u64, offset: u64, memory: &dyn Memory) -> Option<u32> {
    let after = |offset: u64| places.iter().find(|place| place.offset > offset);
    let way_round = || {
        // A place is at the start of an instruction, which `offset` isn't in a caller.
        let start = places.iter().rfind(|place| place.offset <= offset)?.offset;
        let end = after(offset).map_or(offset.saturating_add(LOOP_END_BYTES), |next| next.offset);
        let length = Some(end - start).filter(|length| *length <= MOST_DECODED)?;
        let bytes = memory.bytes(code.wrapping_add(start), length as usize)?;
        let mut later = jumps(&bytes, start).into_iter().filter(|jump| jump.end > offset);
        later
            .find(|jump| !jump.is_conditional || jump.target <= start)
            .filter(|jump| jump.target <= start)
    };
    after(way_round().map_or(offset, |jump| jump.target.saturating_sub(1))).map(|place| place.scope)
}
