//! The step out of HotSpot's frames.
//!
//! All generated code is in *blobs* in the heaps of the code cache. A blob's header gives the size
//! of its frames, since compiled code keeps no frame pointer. The interpreter's frames do.

mod edges;

use bytemuck::{Pod, Zeroable};

use self::edges::Built;
use super::Reader;
use super::generated::{Outcome, Sighting};
use crate::unwind::{ARM64, Cursor, register, stripped};
use crate::{in_user, low_bits, mix};

/// The values of [`Sighting::detail`].
pub mod frame {
    /// The subject is a `Method`, the check is [`super::check_method`], and the position is the
    /// index of a bytecode.
    pub const INTERPRETED: u64 = 1;
    /// The subject is an `nmethod`, and the check is the number of its compilation.
    pub const COMPILED: u64 = 2;
    /// The subject is the name of a blob, and the check is that name's first 8 bytes.
    pub const STUB: u64 = 3;
    /// The interpreter is building the frame, so its method isn't known.
    pub const ENTERING: u64 = 4;
}

/// A heap of the code cache.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Heap {
    pub start: u64,
    /// The bytes that are reserved for it.
    pub size: u64,
    /// A byte for each segment, which says how many segments back its block may start.
    pub segment_map: u64,
}

/// Where one JVM keeps things, from its own tables. Offsets are in bytes. All zeros stand for a JVM
/// that is still starting.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    pub heaps: [Heap; 4],
    /// All heaps lie within these bytes.
    pub cache_start: u64,
    pub cache_size: u64,
    pub interpreter_start: u64,
    pub interpreter_size: u64,
    /// The bits of a `Symbol`'s first word that aren't its reference count.
    pub symbol_mask: u64,
    /// The logarithm of a segment's size.
    pub segment_bits: u16,
    /// The size of the `HeapBlock` before each blob.
    pub block_header: u16,
    /// How much of a blob holds all the fields below.
    pub blob_bytes: u16,
    pub blob_name: u16,
    /// Where its instructions start: an offset from the blob, or with `code_is_pointer` an address.
    pub blob_code: u16,
    pub code_is_pointer: u16,
    /// How far into the instructions the frame is complete, and the bits of that signed number.
    pub blob_frame_complete: u16,
    pub frame_complete_bits: u16,
    /// The words of its frames.
    pub blob_frame_size: u16,
    pub nmethod_compile_id: u16,
    /// The offset of the handlers behind an `nmethod`'s own instructions.
    pub nmethod_stubs: u16,
    /// Where a frame that is to be deoptimized keeps its true instruction.
    pub nmethod_original_pc: u16,
    /// The `ConstMethod` of a `Method`, the size of that, and its pool of constants.
    pub method_constant: u16,
    pub constant_size: u16,
    pub constant_pool: u16,
    /// The bytes of its bytecode, and the index of its name. The latter comes later.
    pub constant_code_size: u16,
    pub constant_name: u16,
    /// The class of a pool, and the name of that.
    pub pool_holder: u16,
    pub class_name: u16,
    /// How far an interpreted frame's pointer to its bytecode is below its frame pointer.
    pub bytecode_slot: u16,
}

/// How far these are below the frame pointer of an interpreted frame.
const CALLER_STACK_SLOT: u64 = 8;
const METHOD_SLOT: u64 = 24;
/// The segment map's mark of a free segment.
const FREE: u64 = 0xff;
/// How often the search for a block's start steps back. One step passes up to 254 segments.
const MOST_HOPS: u32 = 24;
/// How many words may have been pushed onto a complete frame, as around a call into the JVM.
const MOST_PUSHED: u64 = 4;

/// The first 8 bytes of blobs' names.
const fn name(bytes: &[u8; 8]) -> u64 {
    u64::from_le_bytes(*bytes)
}

/// Moves to the caller of a frame in the code cache.
#[inline(always)]
pub fn step(
    layout: &Layout,
    cursor: &mut Cursor,
    reader: &mut impl Reader,
    sighting: &mut Sighting,
) -> Outcome {
    if layout.cache_size == 0 {
        return Outcome::TooEarly;
    }
    if !layout.is_in_cache(cursor.address) {
        return Outcome::Foreign;
    }
    if cursor.address.wrapping_sub(layout.interpreter_start) >= layout.interpreter_size {
        let blob = find_blob(layout, cursor.address, reader);
        if blob == 0 || !reader.fetch(blob, layout.blob_bytes) {
            return Outcome::Foreign;
        }
        sight_blob(layout, blob, cursor, reader, sighting);
        // The layout may be from a time at which the interpreter was only partly generated.
        if sighting.check != name(b"Interpre") {
            return leave_blob(layout, blob, cursor, reader, sighting);
        }
    }
    leave_interpreter(layout, cursor, reader, sighting)
}

impl Layout {
    #[inline(always)]
    fn is_in_cache(&self, address: u64) -> bool {
        address.wrapping_sub(self.cache_start) < self.cache_size
    }

    /// The first instruction of the blob that has been fetched from `blob`.
    #[inline(always)]
    pub fn code_start(&self, blob: u64, reader: &mut impl Reader) -> u64 {
        let field = reader.field(self.blob_code);
        if self.code_is_pointer == 0 { blob.wrapping_add(low_bits(field, 32)) } else { field }
    }

    /// The first address at which the frame of that blob is complete.
    #[inline(always)]
    pub fn body_start(&self, blob: u64, reader: &mut impl Reader) -> u64 {
        let unused_bits = 64 - u32::from(self.frame_complete_bits);
        let offset = reader.field(self.blob_frame_complete).wrapping_shl(unused_bits) as i64;
        self.code_start(blob, reader).wrapping_add_signed(offset.wrapping_shr(unused_bits))
    }
}

/// Fetches the `ConstMethod` at `constant`, and returns a hash that tells its method from any other
/// that comes to the same address, or 0 if it can't be read. A `Symbol` starts with a random number.
#[inline(never)]
pub fn check_method(layout: &Layout, constant: u64, reader: &mut impl Reader) -> u64 {
    if !reader.fetch(constant, layout.constant_name + 2) {
        return 0;
    }
    let pool = reader.field(layout.constant_pool);
    let mut class_hash = reader.recall(pool);
    if class_hash == 0 {
        let class = reader.word(pool.wrapping_add(layout.pool_holder.into()));
        let name = reader.word(class.wrapping_add(layout.class_name.into()));
        let symbol = reader.word(name) & layout.symbol_mask;
        if symbol == 0 {
            return 0;
        }
        class_hash = mix(name, symbol) | 1;
        reader.remember(pool, class_hash);
    }
    mix(mix(constant, class_hash), low_bits(reader.field(layout.constant_name), 16)) | 1
}

#[inline(never)]
fn leave_interpreter(
    layout: &Layout,
    cursor: &mut Cursor,
    reader: &mut impl Reader,
    sighting: &mut Sighting,
) -> Outcome {
    *sighting = Sighting { detail: frame::ENTERING, ..Sighting::zeroed() };
    let top = cursor.stack_pointer();
    let frame = cursor.frame_pointer(&mut |address| Some(reader.stack(address))).unwrap_or(0);
    if frame < top || frame & 7 != 0 {
        return Outcome::Stuck;
    }
    if frame - top >= layout.bytecode_slot.into() {
        sight_method(layout, cursor, frame, reader, sighting);
    }
    // A compiled caller's frame has been extended for the arguments, and ended here before that.
    let own_end = frame.wrapping_add(16);
    let saved = reader.stack(frame.wrapping_sub(CALLER_STACK_SLOT));
    let caller_top = if frame > top { saved } else { own_end };
    let caller_frame = reader.stack(frame);
    let return_address = stripped(reader.stack(frame.wrapping_add(8)));
    if !layout.is_in_cache(return_address) {
        return Outcome::Stuck;
    }
    cursor.return_to(return_address, caller_top, caller_frame);
    Outcome::Sighted
}

/// Fills in the method of the interpreted frame at `frame`, if it has one.
#[inline(always)]
fn sight_method(
    layout: &Layout,
    cursor: &Cursor,
    frame: u64,
    reader: &mut impl Reader,
    sighting: &mut Sighting,
) {
    sighting.position = reader.stack(frame - u64::from(layout.bytecode_slot));
    sighting.subject = reader.stack(frame.wrapping_sub(METHOD_SLOT));
    let constant = reader.word(sighting.subject.wrapping_add(layout.method_constant.into()));
    sighting.check = check_method(layout, constant, reader);
    let start = constant.wrapping_add(layout.constant_size.into());
    let length = low_bits(reader.field(layout.constant_code_size), 16);
    // The interpreter stores its pointer in the frame only before a call.
    let running = cursor.registers[usize::from(register::HOTSPOT_BYTECODE)].wrapping_sub(start);
    let stored = sighting.position.wrapping_sub(start);
    let index = if cursor.is_innermost() && running < length { running } else { stored };
    // A native method has no bytecode.
    if sighting.check != 0 && (index < length || length == 0) {
        sighting.detail = frame::INTERPRETED;
        sighting.position = index.min(length);
    } else {
        *sighting = Sighting { detail: frame::ENTERING, ..Sighting::zeroed() };
    }
}

/// The blob that holds an address, or 0.
#[inline(never)]
pub fn find_blob(layout: &Layout, address: u64, reader: &mut impl Reader) -> u64 {
    let mut start = 0;
    let mut map = 0;
    for heap in &layout.heaps {
        // All ones for the heap that holds it. A branch would multiply the verifier's paths.
        let offset = address.wrapping_sub(heap.start);
        let is_inside = ((offset.wrapping_sub(heap.size) & !offset) as i64 >> 63) as u64;
        start |= heap.start & is_inside;
        map |= heap.segment_map & is_inside;
    }
    let bits = u32::from(layout.segment_bits);
    let mut segment = address.wrapping_sub(start).wrapping_shr(bits);
    for _ in 0..MOST_HOPS {
        if !reader.fetch(map.wrapping_add(segment), 1) {
            break;
        }
        match reader.field(0) & 0xff {
            0 => {
                let block = start.wrapping_add(segment.wrapping_shl(bits));
                return block.wrapping_add(layout.block_header.into());
            }
            FREE => break,
            back => segment = segment.wrapping_sub(back),
        }
    }
    0
}

/// Describes the frame of the blob that has been fetched from `blob`.
#[inline(never)]
fn sight_blob(
    layout: &Layout,
    blob: u64,
    cursor: &Cursor,
    reader: &mut impl Reader,
    sighting: &mut Sighting,
) {
    *sighting = Sighting::zeroed();
    sighting.subject = reader.field(layout.blob_name);
    sighting.check = reader.word(sighting.subject);
    sighting.detail = frame::STUB;
    if sighting.check != name(b"nmethod\0") && sighting.check != name(b"native n") {
        return;
    }
    sighting.subject = blob;
    sighting.check = low_bits(reader.field(layout.nmethod_compile_id), 32);
    sighting.detail = frame::COMPILED;
    sighting.address = cursor.address;
    // To deoptimize a caller, the JVM makes it return to a handler behind its own instructions.
    let handlers = blob.wrapping_add(low_bits(reader.field(layout.nmethod_stubs), 32));
    if !cursor.is_innermost() && cursor.address.wrapping_add(1) > handlers {
        let slot = low_bits(reader.field(layout.nmethod_original_pc), 32);
        let original = reader.stack(cursor.stack_pointer().wrapping_add(slot));
        sighting.address = stripped(original).wrapping_sub(1);
    }
}

/// Leaves the frame of the blob that has been fetched from `blob`.
#[inline(never)]
fn leave_blob(
    layout: &Layout,
    blob: u64,
    cursor: &mut Cursor,
    reader: &mut impl Reader,
    sighting: &Sighting,
) -> Outcome {
    let size = (reader.field(layout.blob_frame_size) as i32).max(0) as u64 * 8;
    let is_stub = sighting.detail == frame::STUB;
    let mut built = Built::Whole;
    if cursor.is_innermost() {
        let is_early = cursor.address < layout.body_start(blob, reader);
        let has_none = if is_stub { only_jumps(sighting.check) } else { size == 0 };
        built =
            if has_none { Built::Nothing } else { edges::built(cursor.address, is_early, reader) };
    }
    let has_left = match built {
        Built::Nothing => return_from(layout, cursor, 0, false, reader),
        Built::FramePointer => return_from(layout, cursor, 16, true, reader),
        Built::Room => return_from(layout, cursor, size, false, reader),
        Built::Whole => false,
    };
    if has_left {
        return Outcome::Sighted;
    }
    if size != 0 {
        for pushed in 0..=MOST_PUSHED {
            if return_from(layout, cursor, size + 8 * pushed, true, reader) {
                return Outcome::Sighted;
            }
        }
    }
    if is_stub && leave_by_frame_pointer(cursor, reader) {
        return Outcome::Sighted;
    }
    if cursor.is_innermost() && return_from(layout, cursor, 0, false, reader) {
        return Outcome::Sighted;
    }
    Outcome::Stuck
}

/// Whether a stub whose name starts with these bytes only passes a call on.
#[inline(always)]
fn only_jumps(start: u64) -> bool {
    [b"vtable c", b"I2C/C2I ", b"MethodHa", b"InlineCa"].map(name).contains(&start)
}

/// Leaves a frame of `size` bytes, if that leads into the code cache. With size 0, the return
/// address is where the call has put it. `has_record` says whether it holds the caller's frame
/// pointer, and on arm64 the return address.
#[inline(never)]
fn return_from(
    layout: &Layout,
    cursor: &mut Cursor,
    size: u64,
    has_record: bool,
    reader: &mut impl Reader,
) -> bool {
    let caller_top = cursor.stack_pointer().wrapping_add(if ARM64 { size } else { size.max(8) });
    let caller_frame = if has_record {
        reader.stack(caller_top.wrapping_sub(16))
    } else {
        cursor.frame_pointer(&mut |address| Some(reader.stack(address))).unwrap_or(0)
    };
    let return_address = stripped(if ARM64 && !has_record {
        cursor.registers[usize::from(register::LINK)]
    } else {
        reader.stack(caller_top.wrapping_sub(8))
    });
    let is_plausible = layout.is_in_cache(return_address);
    if is_plausible {
        cursor.return_to(return_address, caller_top, caller_frame);
    }
    is_plausible
}

/// Leaves a stub that keeps a frame pointer. Its caller may be native code.
#[inline(never)]
fn leave_by_frame_pointer(cursor: &mut Cursor, reader: &mut impl Reader) -> bool {
    let frame = cursor.frame_pointer(&mut |address| Some(reader.stack(address))).unwrap_or(0);
    let caller_frame = reader.stack(frame);
    let return_address = stripped(reader.stack(frame.wrapping_add(8)));
    let is_plausible = frame >= cursor.stack_pointer() && in_user(return_address.wrapping_sub(1));
    if is_plausible {
        cursor.return_to(return_address, frame.wrapping_add(16), caller_frame);
    }
    is_plausible
}
