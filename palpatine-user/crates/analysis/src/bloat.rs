//! Code size, beside the part of it that any sample ran through.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use palpatine_profile::{Binary, BinaryContents, BinaryId, Profile, StackId};

use crate::names;

/// The machine code of one library, or of all instantiations of one template.
#[derive(Default)]
pub struct Size {
    /// The library's file name, or the template's name up to its first `<>`.
    pub name: String,
    /// The bytes of its code.
    pub bytes: u64,
    /// How many functions it has.
    pub functions: u64,
    /// The bytes of those functions that are in any sample's stack.
    pub sampled_bytes: u64,
}

impl Size {
    /// The share of its code that is in sampled functions, from 0 to 1.
    pub fn sampled_share(&self) -> f64 {
        self.sampled_bytes as f64 / self.bytes.max(1) as f64
    }
}

/// Where a program's code size comes from. Both lists are by falling size.
pub struct Bloat {
    /// The binaries that samples ran through.
    pub libraries: Vec<Size>,
    /// The templates in all of those binaries together.
    pub templates: Vec<Size>,
}

impl Bloat {
    /// Measures the binaries that samples ran through.
    ///
    /// A profile knows only the functions that were sampled, so `contents_of` has to list the rest.
    /// It is asked once for each binary, and one for which it has no answer is left out.
    pub fn new(
        profile: &Profile,
        mut contents_of: impl FnMut(&Binary) -> Option<BinaryContents>,
    ) -> Self {
        let mut libraries = Vec::new();
        let mut templates: BTreeMap<String, Size> = BTreeMap::new();
        for (id, sampled_offsets) in sampled_offsets(profile) {
            let binary = &profile.code.binaries[id];
            let Some(contents) = contents_of(binary) else { continue };
            let mut library =
                Size { name: binary.name().into(), bytes: contents.code_bytes, ..Size::default() };
            for function in &contents.functions {
                let extent = function.offset..function.offset.saturating_add(function.size);
                let is_sampled = sampled_offsets.range(extent).next().is_some();
                let sampled_bytes = if is_sampled { function.size } else { 0 };
                library.functions += 1;
                library.sampled_bytes += sampled_bytes;

                if let Some(name) = outermost_template(&function.name) {
                    let template = templates
                        .entry(name)
                        .or_insert_with_key(|name| Size { name: name.clone(), ..Size::default() });
                    template.bytes += function.size;
                    template.functions += 1;
                    template.sampled_bytes += sampled_bytes;
                }
            }
            libraries.push(library);
        }

        let mut templates: Vec<Size> = templates.into_values().collect();
        libraries.sort_by_key(|size| Reverse(size.bytes));
        templates.sort_by_key(|size| Reverse(size.bytes));
        Self { libraries, templates }
    }
}

/// The offsets in each binary that are in some sample's stack.
fn sampled_offsets(profile: &Profile) -> BTreeMap<BinaryId, BTreeSet<u64>> {
    let code = &profile.code;
    let stacks: BTreeSet<StackId> =
        profile.data.samples.iter().map(|sample| sample.stack).collect();
    let mut offsets: BTreeMap<BinaryId, BTreeSet<u64>> = BTreeMap::new();
    for id in stacks.into_iter().flat_map(|stack| code.stack(stack)) {
        let frame = code.frames[id];
        if let Some(binary) = frame.binary {
            offsets.entry(binary).or_default().insert(frame.offset);
        }
    }
    offsets
}

/// A function's name up to its first template arguments, as in `std::vector<>`, so that all methods
/// of a class template count together.
fn outermost_template(function: &str) -> Option<String> {
    let generic = names::template(names::stable(function));
    let (template, _) = generic.split_once("<>")?;
    Some(format!("{template}<>"))
}
