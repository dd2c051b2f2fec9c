//! Gives a command its flags from a TOML file and the environment too. `max_age = "2d"` in the file
//! and `PALPATINE_MAX_AGE=2d` both mean `--max-age 2d`.
//!
//! Each layer is turned into flags, and clap parses them all in one go: the file's first, then the
//! environment's, then those that were typed. So clap does the layering, in which the last value of
//! a flag wins and lists add up, and a setting is declared, parsed and documented in one place.
//!
//! An address may hold a password, so no message here quotes a line of the file.

use std::error::Error;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Arg, ArgAction, Command, FromArgMatches};
use encoding_rs_io::DecodeReaderBytes;
use toml::Value;

const VARIABLE_PREFIX: &str = "PALPATINE_";
/// An unknown key that is within so many edits of a known one is taken for a typo.
const MAX_TYPO_DISTANCE: usize = 2;

/// The arguments of `subcommand`, from all three layers. Without a `file`, `PALPATINE_CONFIG` names
/// one.
pub fn gather<A: clap::Args + FromArgMatches>(subcommand: &str, file: Option<&Path>) -> Result<A> {
    let settings = Settings::of::<A>();
    let mut flags = Vec::new();
    if let Some(path) = file.map(Path::to_owned).or_else(file_from_environment) {
        let from_file = read_text(&path).and_then(|text| settings.flags_from_toml(&text));
        flags = from_file.with_context(|| format!("can't use {}", path.display()))?;
    }
    for (name, value) in env::vars_os() {
        flags.extend(
            settings.flags_from_variable(&name.to_string_lossy(), &value.to_string_lossy())?,
        );
    }
    let typed = env::args_os().skip(1).skip_while(|word| word != subcommand).skip(1);
    settings.parse(flags.into_iter().map(OsString::from).chain(typed))
}

/// Reads the value of a flag that is on when it stands alone, and that a later `=false` turns off.
pub fn parse_switch(text: &str) -> Result<bool, &'static str> {
    match text {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err("write true or false"),
    }
}

fn file_from_environment() -> Option<PathBuf> {
    let path = env::var_os(format!("{VARIABLE_PREFIX}CONFIG"))?;
    (!path.is_empty()).then(|| path.into())
}

/// Reads UTF-8, or the UTF-16 that a byte order mark announces.
fn read_text(path: &Path) -> Result<String> {
    Ok(io::read_to_string(DecodeReaderBytes::new(File::open(path)?))?)
}

/// The flags of one command, seen as settings.
struct Settings {
    command: Command,
}

impl Settings {
    fn of<A: clap::Args>() -> Self {
        let command = Command::new("palpatine").no_binary_name(true).args_override_self(true);
        Self { command: A::augment_args(command) }
    }

    fn parse<A: FromArgMatches>(self, words: impl Iterator<Item = OsString>) -> Result<A> {
        // This flag belongs to the top-level command, but may be typed after the subcommand too.
        let verbose = Arg::new("verbose").short('v').long("verbose").action(ArgAction::SetTrue);
        let matches = self.command.arg(verbose).try_get_matches_from(words)?;
        Ok(A::from_arg_matches(&matches)?)
    }

    fn flags_from_toml(&self, text: &str) -> Result<Vec<String>> {
        let mut flags = Vec::new();
        for (key, value) in &parse_toml(text)? {
            let flag = self.find(key).ok_or_else(|| self.unknown_key(key))?;
            // All that follows a table's heading belongs to it, and a password mustn't become a
            // label.
            if let Value::Table(table) = value
                && let Some(stray) = table.keys().find(|name| self.find(name).is_some())
            {
                bail!(
                    "the setting `{stray}` stands below [{key}]; move it above that line, or if it belongs there, write {key} = [\"{stray}=VALUE\"]"
                );
            }
            let values = flatten(value);
            flags.extend(self.spell(flag, &values).with_context(|| format!("`{key}` is wrong"))?);
        }
        Ok(flags)
    }

    /// The flags that one variable of the environment stands for. Commas separate a list's values.
    fn flags_from_variable(&self, name: &str, value: &str) -> Result<Vec<String>> {
        let key = match name.strip_prefix(VARIABLE_PREFIX) {
            Some(key) if !value.is_empty() => key.to_ascii_lowercase(),
            _ => return Ok(Vec::new()),
        };
        if let Some(flag) = self.find(&key) {
            let values: Vec<String> = if is_list(flag) {
                value.split(',').map(String::from).collect()
            } else {
                vec![value.into()]
            };
            return self.spell(flag, &values).with_context(|| format!("{name} is wrong"));
        }
        // Other commands have variables with this prefix, and so has Kubernetes for a Service of
        // our name. So only what looks like a typo is an error.
        let is_kubernetes = key.split('_').any(|part| ["service", "port"].contains(&part));
        if !is_kubernetes && let Some(meant) = self.nearest(&key) {
            bail!(
                "there is no setting {name}; did you mean {VARIABLE_PREFIX}{}?",
                meant.to_ascii_uppercase()
            );
        }
        Ok(Vec::new())
    }

    /// The words that give `flag` these values. They are checked here, where their origin is known.
    fn spell(&self, flag: &Arg, values: &[String]) -> Result<Vec<String>> {
        ensure!(values.len() == 1 || is_list(flag), "it takes one value");
        let long = flag.get_long().unwrap_or_default();
        let words: Vec<String> = values.iter().map(|value| format!("--{long}={value}")).collect();
        if let Err(error) = self.command.clone().try_get_matches_from(&words) {
            // Clap's own message is about a flag, which the user didn't type.
            match error.source() {
                Some(cause) => bail!("{cause}"),
                None => bail!("that is not a valid value"),
            }
        }
        Ok(words)
    }

    /// The flags that a file or a variable can set.
    fn settable(&self) -> impl Iterator<Item = &Arg> {
        let flags = self.command.get_arguments();
        flags.filter(|flag| !matches!(flag.get_long(), None | Some("config" | "help")))
    }

    /// The flag for a key. The key may also be the name of the flag's field, as `labels` is for
    /// `--label`.
    fn find(&self, key: &str) -> Option<&Arg> {
        let key = key.replace('-', "_");
        self.settable().find(|flag| key_of(flag) == key || flag.get_id() == key.as_str())
    }

    /// The known key that an unknown one was most likely meant to be.
    fn nearest(&self, key: &str) -> Option<String> {
        let distance = |known: &String| strsim::damerau_levenshtein(known, key);
        self.settable()
            .flat_map(|flag| [key_of(flag), flag.get_id().to_string()])
            .filter(|known| distance(known) <= MAX_TYPO_DISTANCE || key.starts_with(known))
            .min_by_key(distance)
    }

    fn unknown_key(&self, key: &str) -> anyhow::Error {
        if let Some(meant) = self.nearest(key) {
            return anyhow!("there is no setting `{key}`; did you mean `{meant}`?");
        }
        let known: Vec<String> = self.settable().map(key_of).collect();
        anyhow!("there is no setting `{key}`; there are {}", known.join(", "))
    }
}

fn key_of(flag: &Arg) -> String {
    flag.get_long().unwrap_or_default().replace('-', "_")
}

fn is_list(flag: &Arg) -> bool {
    matches!(flag.get_action(), ArgAction::Append)
}

fn parse_toml(text: &str) -> Result<toml::Table> {
    // The parser's own message would quote the line, which may hold a password.
    text.parse().map_err(|error: toml::de::Error| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        anyhow!("line {line}: {}; write KEY = \"VALUE\"", error.message())
    })
}

/// A TOML value as values of a flag: one for each element of a list, and `KEY=VALUE` for each entry
/// of a table.
fn flatten(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Integer(number) => vec![number.to_string()],
        // This keeps the `.0` of a label such as `version = 2.0`.
        Value::Float(number) => vec![format!("{number:?}")],
        Value::Boolean(truth) => vec![truth.to_string()],
        Value::Datetime(time) => vec![time.to_string()],
        Value::Array(elements) => elements.iter().flat_map(flatten).collect(),
        Value::Table(entries) => {
            let mut pairs = Vec::new();
            for (key, value) in entries {
                pairs.extend(flatten(value).iter().map(|value| format!("{key}={value}")));
            }
            pairs
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(clap::Args)]
    struct Example {
        #[arg(long, default_value_t = 1)]
        max_age: u32,
        #[arg(long)]
        server: Option<String>,
        #[arg(long = "label")]
        labels: Vec<String>,
    }

    #[test]
    fn later_layers_win_and_lists_add_up() {
        let settings = Settings::of::<Example>();
        let file = "max-age = 2\nserver = 'file'\n[labels]\nversion = 2.0";
        let mut words = settings.flags_from_toml(file).unwrap();
        for (name, value) in [
            ("PALPATINE_MAX_AGE", "3"),
            ("PALPATINE_SERVER", "a,b"),
            ("PALPATINE_LABEL", "x=1,y=2"),
            ("PALPATINE_SERVICE_HOST", "10.0.0.1"),
        ] {
            words.extend(settings.flags_from_variable(name, value).unwrap());
        }
        words.push("--max-age=4".into());
        let example: Example = settings.parse(words.into_iter().map(Into::into)).unwrap();
        assert_eq!(example.max_age, 4);
        assert_eq!(example.server.as_deref(), Some("a,b"));
        assert_eq!(example.labels, ["version=2.0", "x=1", "y=2"]);
    }

    #[test]
    fn a_mistake_is_named_without_the_password_beside_it() {
        for (file, expected) in [
            ("sever = 'hunter'", "did you mean `server`?"),
            ("\nserver = hunter", "line 2"),
            ("server = ['hunter', 'b']", "it takes one value"),
            ("[labels]\nserver = 'hunter'", "stands below [labels]"),
        ] {
            let error =
                format!("{:#}", Settings::of::<Example>().flags_from_toml(file).unwrap_err());
            assert!(error.contains(expected) && !error.contains("hunter"), "{error}");
        }
    }
}
