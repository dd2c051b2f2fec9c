//! Code size, beside the part of it that any sample ran through.

use std::collections::{BTreeMap, BTreeSet};

use palpatine_profile::{
    BinaryContents as Contents, BinaryId, Code, FunctionExtent, Profile, StackId,
};

use super::names;

#[derive(Default)]
pub struct Size {
    pub name: String,
    pub bytes: u64,
    pub functions: u64,
    /// Of the functions that are in any stack.
    pub sampled_bytes: u64,
}

/// Both lists are by falling size.
pub struct Bloat {
    pub libraries: Vec<Size>,
    pub templates: Vec<Size>,
}

/// The offsets in each binary that samples ran through.
pub fn touched(profile: &Profile) -> BTreeMap<BinaryId, BTreeSet<u64>> {
    let stacks: BTreeSet<StackId> =
        profile.data.samples.iter().map(|sample| sample.stack).collect();
    let mut offsets = BTreeMap::<BinaryId, BTreeSet<u64>>::new();
    for frame in stacks
        .into_iter()
        .flat_map(|stack| profile.code.stack(stack))
        .map(|frame| profile.code.frames[frame])
    {
        if let Some(binary) = frame.binary {
            offsets.entry(binary).or_default().insert(frame.offset);
        }
    }
    offsets
}

impl Bloat {
    pub fn new(
        code: &Code,
        binaries: impl Iterator<Item = (BinaryId, BTreeSet<u64>, Contents)>,
    ) -> Self {
        let (mut libraries, mut templates) = (Vec::new(), BTreeMap::<String, Size>::new());
        for (binary, touched, contents) in binaries {
            let mut library = Size {
                name: code.binaries[binary].name().into(),
                bytes: contents.code_bytes,
                ..Size::default()
            };
            for FunctionExtent { offset, size, name } in &contents.functions {
                let sampled =
                    if touched.range(*offset..offset.saturating_add(*size)).next().is_some() {
                        *size
                    } else {
                        0
                    };
                library.functions += 1;
                library.sampled_bytes += sampled;
                let generic = names::template(names::stable(name));
                // A class template's methods count together.
                if let Some(end) = generic.find("<>") {
                    let total = templates
                        .entry(generic[..end + 2].to_owned())
                        .or_insert_with_key(|name| Size { name: name.clone(), ..Size::default() });
                    (total.bytes, total.functions, total.sampled_bytes) =
                        (total.bytes + size, total.functions + 1, total.sampled_bytes + sampled);
                }
            }
            libraries.push(library);
        }
        let [libraries, templates] =
            [libraries, templates.into_values().collect()].map(|mut sizes: Vec<Size>| {
                sizes.sort_by_key(|size| std::cmp::Reverse(size.bytes));
                sizes
            });
        Self { libraries, templates }
    }
}
