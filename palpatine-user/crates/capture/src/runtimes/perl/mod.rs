//! Perl 5, built with threads, as distributions build it.

use palpatine_common::runtimes::names::{Name, NamesNote};
use palpatine_common::runtimes::perl::{Layout, role};
use palpatine_common::runtimes::{RuntimeKind, RuntimeLayout};
use palpatine_profile::Language;

use super::named::{Function, SelfDescribing, text_of};
use super::{
    Build, Candidate, Code, Instance, Landmarks, Memory, Obstacle, Recognised, Runtime, warnings,
};

/// Each minor version, with the offset of `Icurcop` in its interpreter, from its headers.
const VERSIONS: [(u8, u32); 3] = [(32, 224), (36, 208), (44, 208)];
/// From this minor version on, a hash's name is in its body.
const FIRST_WITH_NAME_IN_BODY: u8 = 36;

pub struct Perl;

impl Runtime for Perl {
    fn kind(&self) -> RuntimeKind {
        RuntimeKind::Perl
    }

    fn language(&self) -> Language {
        Language::Perl
    }

    fn recognise(&self, file: &Candidate) -> Option<Recognised> {
        let Candidate { elf, exports, .. } = file;
        let run_loop = exports.extent_of("Perl_runops_standard")?;
        let [minor] = elf.bytes_at(exports.address_of("PL_version")?)?;
        let [patch] = elf.bytes_at(exports.address_of("PL_subversion")?)?;
        let title = format!("Perl 5.{minor}.{patch}");
        let Some(&(_, statement)) = VERSIONS.iter().find(|(known, _)| *known == minor) else {
            let known = VERSIONS.map(|(minor, _)| format!("5.{minor}")).join(", ");
            return Some(Err(warnings::unknown_version(&title, self.language(), &known)));
        };
        if exports.address_of("PL_thr_key").is_none() {
            return Some(Err(format!(
                "{title} shows its native frames only, since it was built without threads"
            )));
        }
        let layout = Layout {
            first_interpreter: exports.address_of("PL_curinterp")?,
            statement,
            has_name_behind_buckets: (minor < FIRST_WITH_NAME_IN_BODY).into(),
        };
        let kept = ["Perl_regexec_flags", "Perl_yyparse"];
        let kept = kept.iter().filter_map(|name| exports.extent_of(name)).collect();
        let landmarks = Landmarks::folding_all_but(Some(run_loop), kept);
        Some(Ok(Box::new(Interpreter { title, layout, landmarks })))
    }

    fn parse_note(&self, note: &[u8]) -> Option<Box<dyn Code>> {
        let note: NamesNote = bytemuck::try_pod_read_unaligned(note).ok()?;
        let file = text_of(&note.file);
        // Each string that is evaluated gets the next number, which differs between processes.
        let is_string = file.starts_with("(eval ");
        let name = match note.role {
            role::MAIN => "<main>".into(),
            role::EVALUATED if is_string => "<eval>".into(),
            role::EVALUATED => "<require>".into(),
            _ => format!("{}::{}", identifier(&note.scope), identifier(&note.function)),
        };
        Some(Box::new(Function {
            name,
            file: Some(if is_string { "(eval)".into() } else { file }),
        }))
    }
}

/// Perl keeps the name of a package or a function in Latin-1 if that has all its letters.
fn identifier(name: &Name) -> String {
    let latin_1 = |_| name.used().iter().copied().map(char::from).collect();
    str::from_utf8(name.used()).map_or_else(latin_1, String::from)
}

/// The Perl in one file.
struct Interpreter {
    title: String,
    /// Its address is one of the file's own.
    layout: Layout,
    landmarks: Landmarks,
}

impl Build for Interpreter {
    fn attach(&self, load_bias: u64, _: &dyn Memory) -> Result<Box<dyn Instance>, Obstacle> {
        let first_interpreter = self.layout.first_interpreter.wrapping_add(load_bias);
        let layout =
            RuntimeLayout::new(RuntimeKind::Perl, &Layout { first_interpreter, ..self.layout });
        Ok(Box::new(SelfDescribing { title: self.title.clone(), layout }))
    }

    fn shortfall(&self) -> String {
        warnings::needs_bpf(&self.title)
    }

    fn landmarks(&self) -> Option<&Landmarks> {
        Some(&self.landmarks)
    }
}
