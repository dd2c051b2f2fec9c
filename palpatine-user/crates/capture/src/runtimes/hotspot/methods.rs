//! The names and lines of Java's methods.

use std::collections::hash_map::Entry;

use palpatine_common::runtimes::hotspot::check_method;
use rustc_hash::FxHashMap;

use super::offsets::{Offsets, SourceFile};
use super::stream::Stream;
use crate::runtimes::memory::LONGEST_NAME;
use crate::runtimes::named::{Function, Instructions};
use crate::runtimes::{Fetcher, Memory};

/// With this many methods known, all are forgotten.
const MOST_METHODS: usize = 4096;
/// The flag of a `ConstMethod` whose bytecode is followed by a line table.
const HAS_LINES: u16 = 1;
/// What stands for the source of a class that has none, such as a lambda's.
const NO_SOURCE: &str = "[generated class]";
/// What the names of generated classes end with, before a serial number.
const NUMBERED: [&str; 5] = [
    "$$Lambda$",
    "$Proxy",
    "GeneratedMethodAccessor",
    "GeneratedConstructorAccessor",
    "GeneratedSerializationConstructorAccessor",
];

/// The methods that have been read, by their checks.
#[derive(Default)]
pub struct Methods(FxHashMap<u64, Instructions>);

impl Methods {
    /// The `Method` at an address, and its check.
    pub fn get(
        &mut self,
        method: u64,
        offsets: &Offsets,
        memory: &dyn Memory,
    ) -> Option<(u64, &Instructions)> {
        let constant = memory.word_at(method, offsets.layout.method_constant.into())?;
        let check_now =
            || check_method(&offsets.layout, constant, &mut Fetcher::without_stack(memory));
        let check = Some(check_now()).filter(|check| *check != 0)?;
        if self.0.len() >= MOST_METHODS {
            self.0.clear();
        }
        let method = match self.0.entry(check) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                unknown.insert(read(constant, offsets, memory).filter(|_| check_now() == check)?)
            }
        };
        Some((check, method))
    }
}

/// The text of a class file's string, in which each unit of UTF-16 is encoded as UTF-8 encodes a character.
fn modified_utf8(bytes: &[u8]) -> String {
    let units = bytes.chunk_by(|_, next| next & 0xc0 == 0x80).map(|sequence| {
        let first = u16::from(sequence[0]) & [0x7f, 0x1f, 0x0f][sequence.len().min(3) - 1];
        sequence[1..].iter().fold(first, |unit, byte| unit << 6 | u16::from(byte & 0x3f))
    });
    String::from_utf16_lossy(&units.collect::<Vec<_>>())
}

/// Reads the `ConstMethod` at an address.
fn read(constant: u64, offsets: &Offsets, memory: &dyn Memory) -> Option<Instructions> {
    let layout = &offsets.layout;
    let symbol = |address: u64| {
        let length = memory.u16_at(address, offsets.symbol_length.into())?;
        let length = usize::from(length).min(LONGEST_NAME);
        Some(modified_utf8(
            &memory.bytes(address.wrapping_add(offsets.symbol_bytes.into()), length)?,
        ))
    };
    let pool = memory.word_at(constant, layout.constant_pool.into())?;
    let in_pool = |index: u16| {
        symbol(memory.word_at(pool, u64::from(offsets.pool_size) + 8 * u64::from(index))? & !1)
    };
    let holder = memory.word_at(pool, layout.pool_holder.into())?;
    let class = symbol(memory.word_at(holder, layout.class_name.into())?)?;
    let method = in_pool(memory.u16_at(constant, layout.constant_name.into())?)?;
    let source = match offsets.source_file {
        SourceFile::InPool(offset) => memory.u16_at(pool, offset.into())?,
        SourceFile::InClass(offset) => memory.u16_at(holder, offset.into())?,
    };
    let package = class.rfind('/').map_or("", |slash| &class[..=slash]);
    let file = match source {
        0 => NO_SOURCE.into(),
        index => format!("{package}{}", in_pool(index)?),
    };

    let mut lines = Vec::new();
    if memory.u16_at(constant, offsets.constant_flags.into())? & HAS_LINES != 0 {
        let code_size = memory.u16_at(constant, layout.constant_code_size.into())?;
        let start = u64::from(layout.constant_size) + u64::from(code_size);
        let end = 8 * u64::from(memory.u32_at(constant, offsets.constant_words.into())?);
        let bytes = memory.bytes(constant.wrapping_add(start), end.checked_sub(start)? as usize)?;
        lines = Stream { bytes: &bytes, excess: offsets.stream_excess }.lines()?;
    }
    let name = format!("{}.{method}", stable(&class));
    Some(Instructions { function: Function { name, file: Some(file) }, lines })
}

/// A class's name as programs write it, without what differs between processes.
fn stable(class: &str) -> String {
    // A hidden class has its address at the end.
    let class =
        class.split("+0x").next().unwrap_or_default().split("/0x").next().unwrap_or_default();
    let unnumbered = class.trim_end_matches(|c: char| c.is_ascii_digit());
    if !NUMBERED.iter().any(|end| unnumbered.ends_with(end)) {
        return class.replace('/', ".");
    }
    // Proxies are in a numbered package too.
    let name = if class.starts_with("jdk/proxy") { "jdk/proxy/$Proxy" } else { unnumbered };
    name.trim_end_matches('$').replace('/', ".")
}

#[cfg(test)]
mod tests {
    #[test]
    fn generated_classes_lose_their_numbers() {
        for (class, name) in [
            ("java/util/HashMap$Node", "java.util.HashMap$Node"),
            ("app/Main$1", "app.Main$1"),
            ("app/Sha256", "app.Sha256"),
            ("app/Main$$Lambda$12", "app.Main$$Lambda"),
            ("app/Main$$Lambda$14+0x0000000800c03000", "app.Main$$Lambda"),
            ("app/Main$$Lambda+0x00007f1a2c000a00", "app.Main$$Lambda"),
            ("java/lang/invoke/LambdaForm$MH+0x0000000801001000", "java.lang.invoke.LambdaForm$MH"),
            ("jdk/proxy2/$Proxy31", "jdk.proxy.$Proxy"),
            ("sun/reflect/GeneratedMethodAccessor7", "sun.reflect.GeneratedMethodAccessor"),
        ] {
            assert_eq!(super::stable(class), name);
        }
    }

    #[test]
    fn a_name_may_have_any_character() {
        assert_eq!(super::modified_utf8(b"a\xc3\xb6\xe6\x97\xa5\xed\xa0\xb5\xed\xb2\x9c"), "aö日𝒜");
    }
}
