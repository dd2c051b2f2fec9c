//! PHP 7.4 to 8.5, built without thread safety.

use palpatine_common::runtimes::names::NamesNote;
use palpatine_common::runtimes::php::Layout;
use palpatine_common::runtimes::{RuntimeKind, RuntimeLayout};
use palpatine_profile::Language;

use super::named::{Function, SelfDescribing, text_of};
use super::{
    Build, Candidate, Code, Instance, Landmarks, Memory, Obstacle, Recognised, Runtime, warnings,
};

/// The header that PHP adds to its responses. No symbol of older versions has the version.
const HEADER: &[u8] = b"X-Powered-By: PHP/";

/// Where one version keeps things, from `offsetof` on its headers.
struct Version {
    name: &'static str,
    /// `current_execute_data` and `flags` in `executor_globals`.
    current_frame: u64,
    flags: u64,
    /// `opcodes` and `filename` in a `zend_op_array`, and `last`.
    start: u16,
    file: u16,
    length: u16,
}

const VERSIONS: [Version; 5] = [
    Version { name: "7.4", current_frame: 488, flags: 993, start: 64, file: 136, length: 60 },
    Version { name: "8.0", current_frame: 488, flags: 993, start: 72, file: 144, length: 68 },
    Version { name: "8.1", current_frame: 488, flags: 993, start: 72, file: 144, length: 68 },
    Version { name: "8.2", current_frame: 488, flags: 993, start: 88, file: 152, length: 80 },
    Version { name: "8.5", current_frame: 512, flags: 1089, start: 104, file: 168, length: 96 },
];

pub struct Php;

impl Runtime for Php {
    fn kind(&self) -> RuntimeKind {
        RuntimeKind::Php
    }

    fn language(&self) -> Language {
        Language::Php
    }

    fn recognise(&self, file: &Candidate) -> Option<Recognised> {
        let run_loop = file.exports.extent_of("execute_ex")?;
        let header = file.elf.constant_starting_with(HEADER, HEADER.len() as u64 + 16)?;
        let number = header[HEADER.len()..].split(|byte| *byte == 0).next()?;
        let title = format!("PHP {}", String::from_utf8_lossy(number));
        let is_it = |version: &&Version| title.starts_with(&format!("PHP {}.", version.name));
        let Some(version) = VERSIONS.iter().find(is_it) else {
            let known = VERSIONS.map(|version| version.name).join(", ");
            return Some(Err(warnings::unknown_version(&title, self.language(), &known)));
        };
        let Some(globals) = file.exports.address_of("executor_globals") else {
            return Some(Err(format!(
                "the thread-safe build of {title} shows its native frames only"
            )));
        };
        let kept = ["zend_gc_collect_cycles", "compile_file"];
        let kept = kept.iter().filter_map(|name| file.exports.extent_of(name)).collect();
        let name = file.path.file_name().unwrap_or_default().to_string_lossy();
        Some(Ok(Box::new(Engine {
            title,
            version,
            globals,
            is_server: name.starts_with("lib") || name.starts_with("php-"),
            landmarks: Landmarks::folding_all_but(Some(run_loop), kept),
        })))
    }

    fn parse_note(&self, note: &[u8]) -> Option<Box<dyn Code>> {
        let note: NamesNote = bytemuck::try_pod_read_unaligned(note).ok()?;
        let file = Some(text_of(&note.file)).filter(|file| !file.is_empty());
        Some(Box::new(Function {
            name: qualified(&text_of(&note.scope), &text_of(&note.function)),
            file,
        }))
    }
}

/// The name of a function, as PHP's own traces have it.
fn qualified(class: &str, function: &str) -> String {
    // An anonymous class goes on after a zero byte, with its file and a serial number.
    let class = class.split('\0').next().unwrap_or_default();
    // From 8.4 on, a closure's name holds its file or function, and its line.
    let function = if function.contains("{closure") { "{closure}" } else { function };
    match (class, function) {
        (_, "") => "{main}".into(),
        ("", _) => function.into(),
        _ => format!("{class}::{function}"),
    }
}

/// The PHP in one file.
struct Engine {
    title: String,
    version: &'static Version,
    /// The file's own address of `executor_globals`.
    globals: u64,
    /// Whether a process of it goes on after a request.
    is_server: bool,
    landmarks: Landmarks,
}

impl Build for Engine {
    fn attach(&self, load_bias: u64, _: &dyn Memory) -> Result<Box<dyn Instance>, Obstacle> {
        let Version { current_frame, flags, start, file, length, .. } = *self.version;
        let globals = self.globals.wrapping_add(load_bias);
        let layout = Layout {
            current_frame: globals.wrapping_add(current_frame),
            flags: if self.is_server { 0 } else { globals.wrapping_add(flags) },
            function_length: length,
            function_start: start,
            function_file: file,
            reserved: 0,
        };
        let layout = RuntimeLayout::new(RuntimeKind::Php, &layout);
        Ok(Box::new(SelfDescribing { title: self.title.clone(), layout }))
    }

    fn shortfall(&self) -> String {
        warnings::needs_bpf(&self.title)
    }

    fn landmarks(&self) -> Option<&Landmarks> {
        Some(&self.landmarks)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_are_the_same_in_each_version_and_process() {
        for (class, function, name) in [
            ("App\\Cart", "total", "App\\Cart::total"),
            ("class@anonymous\0/srv/a.php:3$0", "run", "class@anonymous::run"),
            ("", "App\\{closure}", "{closure}"),
            ("Cart", "{closure:Cart::total():12}", "Cart::{closure}"),
            ("Cart", "", "{main}"),
        ] {
            assert_eq!(super::qualified(class, function), name);
        }
    }
}
