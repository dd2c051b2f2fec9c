//! Picks what is needed from a JVM's tables. Which fields it has tells how it keeps things.

use bytemuck::Zeroable;
use palpatine_common::runtimes::OBJECT_BYTES;
use palpatine_common::runtimes::hotspot::{Heap, Layout};

use super::tables::{Lack, Tables};
use crate::runtimes::Memory;

/// From this release on, the numbers in compressed streams avoid zero bytes.
const FIRST_WITHOUT_ZEROS: u32 = 20;

/// How to find one of an `nmethod`'s tables: `base` and each of `offsets` added up.
#[derive(Clone)]
pub struct Section {
    /// The field that points to the memory which the table is in, unless that is the `nmethod` itself.
    pub base: Option<u16>,
    /// The fields that hold offsets, each with whether it has only 16 bits.
    pub offsets: Vec<(u16, bool)>,
}

/// Where a class has the index of its source file's name.
#[derive(Clone, Copy)]
pub enum SourceFile {
    InPool(u16),
    InClass(u16),
}

/// Where one JVM keeps things.
pub struct Offsets {
    /// What the step needs.
    pub layout: Layout,
    pub nmethod_method: u16,
    /// The table of `PcDesc`s, where it ends, the stream of scopes, and the array of methods.
    pub places: Section,
    pub places_end: Section,
    pub scopes: Section,
    pub metadata: Section,
    pub place_size: u16,
    pub place_offset: u16,
    pub place_scope: u16,
    /// In a `ConstMethod`: its flags, and its size in words with its bytecode and tables.
    pub constant_flags: u16,
    pub constant_words: u16,
    /// The size of a `ConstantPool`, which its entries follow.
    pub pool_size: u16,
    pub source_file: SourceFile,
    pub symbol_length: u16,
    pub symbol_bytes: u16,
    /// What is added to each byte of a number in a compressed stream.
    pub stream_excess: u8,
    /// The address of the number of garbage collections so far.
    pub collections: Option<u64>,
}

impl Offsets {
    pub fn read(tables: &Tables, memory: &dyn Memory) -> Result<Self, Lack> {
        let [places, places_end, scopes, metadata] = sections(tables)?;
        let source_file = match tables.offset("ConstantPool::_source_file_name_index") {
            Ok(offset) => SourceFile::InPool(offset),
            Err(_) => SourceFile::InClass(tables.offset("InstanceKlass::_source_file_name_index")?),
        };
        // Up to 8 that number was HotSpot's own, and there was no security version.
        let release = tables
            .address("Abstract_VM_Version::_vm_security_version")
            .and_then(|_| tables.address("Abstract_VM_Version::_vm_major_version"));
        let release = release.ok().and_then(|variable| memory.u32_at(variable, 0));
        Ok(Self {
            layout: with_code_cache(layout(tables)?, tables, memory)?,
            nmethod_method: tables.either("nmethod::_method", "CompiledMethod::_method")?,
            places,
            places_end,
            scopes,
            metadata,
            place_size: tables.size("PcDesc")?,
            place_offset: tables.offset("PcDesc::_pc_offset")?,
            place_scope: tables.offset("PcDesc::_scope_decode_offset")?,
            constant_flags: tables.either("ConstMethod::_flags._flags", "ConstMethod::_flags")?,
            constant_words: tables.offset("ConstMethod::_constMethod_size")?,
            pool_size: tables.size("ConstantPool")?,
            source_file,
            symbol_length: tables.offset("Symbol::_length")?,
            symbol_bytes: tables.offset("Symbol::_body")?,
            collections: collections(tables, memory),
            stream_excess: (release >= Some(FIRST_WITHOUT_ZEROS)).into(),
        })
    }
}

fn collections(tables: &Tables, memory: &dyn Memory) -> Option<u64> {
    let heap = memory.word(tables.address("Universe::_collectedHeap").ok()?)?;
    Some(heap.wrapping_add(tables.offset("CollectedHeap::_total_collections").ok()?.into()))
}

/// The sections of [`Offsets`], in their order there.
fn sections(tables: &Tables) -> Result<[Section; 4], Lack> {
    let section = |base: Option<&str>, offsets: &[&str]| -> Result<Section, Lack> {
        let field = |name: &&str| Ok((tables.offset(name)?, tables.is_short(name)));
        Ok(Section {
            base: base.map(|name| tables.offset(name)).transpose()?,
            offsets: offsets.iter().map(field).collect::<Result<_, Lack>>()?,
        })
    };
    const PLACES: &str = "nmethod::_scopes_pcs_offset";
    const SCOPES: &str = "nmethod::_scopes_data_offset";
    const METADATA: &str = "nmethod::_metadata_offset";
    const IMMUTABLE: &str = "nmethod::_immutable_data";
    if tables.offset(IMMUTABLE).is_err() {
        return Ok([
            section(None, &[PLACES])?,
            section(None, &["nmethod::_dependencies_offset"])?,
            section(Some("CompiledMethod::_scopes_data_begin"), &[])
                .or(section(None, &[SCOPES]))?,
            section(None, &[METADATA])?,
        ]);
    }
    Ok([
        section(Some(IMMUTABLE), &[PLACES])?,
        section(Some(IMMUTABLE), &[SCOPES])?,
        section(Some(IMMUTABLE), &[SCOPES])?,
        section(Some("CodeBlob::_mutable_data"), &["CodeBlob::_relocation_size"])
            .or(section(None, &["CodeBlob::_data_offset", METADATA]))?,
    ])
}

/// The layout without its addresses.
fn layout(tables: &Tables) -> Result<Layout, Lack> {
    const FRAME_COMPLETE: &str = "CodeBlob::_frame_complete_offset";
    // The class's mirror got a slot in interpreted frames when the code cache got several heaps.
    let has_mirror_slot = tables.address("CodeCache::_heaps").is_ok();
    let bytecode_slot = match (has_mirror_slot, cfg!(target_arch = "aarch64")) {
        (false, _) => 56,
        (true, false) => 64,
        (true, true) => 72,
    };
    let reference_count = tables.offset("Symbol::_refcount").unwrap_or(0) % 8;
    let mut layout = Layout {
        symbol_mask: !(0xffff << (8 * reference_count)),
        block_header: tables.size("HeapBlock")?,
        blob_name: tables.offset("CodeBlob::_name")?,
        blob_code: tables.either("CodeBlob::_code_begin", "CodeBlob::_code_offset")?,
        code_is_pointer: tables.offset("CodeBlob::_code_begin").is_ok().into(),
        blob_frame_complete: tables.offset(FRAME_COMPLETE)?,
        frame_complete_bits: if tables.is_short(FRAME_COMPLETE) { 16 } else { 32 },
        blob_frame_size: tables.offset("CodeBlob::_frame_size")?,
        nmethod_compile_id: tables.offset("nmethod::_compile_id")?,
        nmethod_stubs: tables.offset("nmethod::_stub_offset")?,
        nmethod_original_pc: tables.offset("nmethod::_orig_pc_offset")?,
        method_constant: tables.offset("Method::_constMethod")?,
        constant_size: tables.size("ConstMethod")?,
        constant_pool: tables.offset("ConstMethod::_constants")?,
        constant_code_size: tables.offset("ConstMethod::_code_size")?,
        constant_name: tables.offset("ConstMethod::_name_index")?,
        pool_holder: tables.offset("ConstantPool::_pool_holder")?,
        class_name: tables.offset("Klass::_name")?,
        bytecode_slot,
        ..Layout::zeroed()
    };
    let last_fields = [layout.nmethod_compile_id, layout.nmethod_stubs, layout.nmethod_original_pc];
    layout.blob_bytes = last_fields.into_iter().fold(layout.blob_name, u16::max) + 8;
    if usize::from(layout.blob_bytes) >= OBJECT_BYTES {
        return Err("an nmethod of the usual size".into());
    }
    Ok(layout)
}

/// Adds where the heaps and the interpreter are.
fn with_code_cache(
    mut layout: Layout,
    tables: &Tables,
    memory: &dyn Memory,
) -> Result<Layout, Lack> {
    let field = |object: u64, name: &str| -> Result<u64, Lack> {
        memory.word_at(object, tables.offset(name)?.into()).ok_or_else(|| name.into())
    };
    let variable = |name: &str| memory.word(tables.address(name)?).ok_or_else(|| Lack::from(name));

    let heaps = match variable("CodeCache::_heaps") {
        Ok(array) => {
            let length = field(array, "GrowableArrayBase::_len")
                .or_else(|_| field(array, "GenericGrowableArray::_len"))?;
            let first = field(array, "GrowableArray<int>::_data")?;
            let count = u64::from(length as u32).min(layout.heaps.len() as u64);
            (0..count).filter_map(|index| memory.word_at(first, 8 * index)).collect()
        }
        Err(_) => vec![variable("CodeCache::_heap")?],
    };
    for (entry, heap) in layout.heaps.iter_mut().zip(heaps) {
        let space = heap.wrapping_add(tables.offset("CodeHeap::_memory")?.into());
        let map = heap.wrapping_add(tables.offset("CodeHeap::_segmap")?.into());
        let start = field(space, "VirtualSpace::_low_boundary")?;
        let size = field(space, "VirtualSpace::_high_boundary")?.saturating_sub(start);
        *entry = Heap { start, size, segment_map: field(map, "VirtualSpace::_low_boundary")? };
        layout.segment_bits = field(heap, "CodeHeap::_log2_segment_size")? as u16;
    }
    let used = || layout.heaps.iter().filter(|heap| heap.size != 0);
    layout.cache_start = used().map(|heap| heap.start).min().ok_or("a code heap")?;
    let end = used().map(|heap| heap.start + heap.size).max().unwrap_or(0);
    layout.cache_size = end - layout.cache_start;

    let interpreter = variable("AbstractInterpreter::_code")?;
    layout.interpreter_start = field(interpreter, "StubQueue::_stub_buffer")?;
    layout.interpreter_size = (field(interpreter, "StubQueue::_queue_end")? as u32).into();
    Ok(layout)
}
