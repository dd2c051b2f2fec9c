//! Gives a command its flags from a TOML file and the environment too. `max_age = "2d"` in the file
//! and `PALPATINE_MAX_AGE=2d` both mean `--max-age 2d`.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use clap::{Arg, ArgAction, Command, FromArgMatches};
use toml::Value;

const PREFIX: &str = "PALPATINE_";

fn key_of(flag: &Arg) -> String {
    flag.get_long().unwrap_or_default().replace('-', "_")
}

/// The flags that can be set this way.
fn settable(command: &Command) -> impl Iterator<Item = &Arg> {
    command
        .get_arguments()
        .filter(|flag| flag.get_long().is_some_and(|long| !["config", "help"].contains(&long)))
}

/// The flag for a key, which may also be its field's name, or a plural.
fn find<'a>(command: &'a Command, key: &str) -> Option<&'a Arg> {
    let key = key.replace('-', "_");
    settable(command).find(|flag| key_of(flag) == key || flag.get_id() == key.as_str())
}

fn nearest(command: &Command, key: &str) -> Option<String> {
    let names = settable(command).flat_map(|flag| [key_of(flag), flag.get_id().to_string()]);
    let distance = |name: &String| strsim::damerau_levenshtein(name, key);
    names.filter(|name| distance(name) <= 2 || key.starts_with(name)).min_by_key(distance)
}

/// The words that give `flag` these values. Each is checked here, where its origin is known.
fn words(command: &Command, flag: &Arg, values: Vec<String>) -> Result<Vec<String>> {
    let long = flag.get_long().unwrap_or_default();
    if values.len() != 1 && !matches!(flag.get_action(), ArgAction::Append) {
        bail!("it takes one value");
    }
    let words: Vec<String> = values.iter().map(|value| format!("--{long}={value}")).collect();
    command.clone().try_get_matches_from(&words).map_err(|error| {
        anyhow!(
            "{}",
            std::error::Error::source(&error)
                .map_or("that is not a valid value".into(), ToString::to_string)
        )
    })?;
    Ok(words)
}

/// For a flag that is on when it stands alone, and that a later `=false` turns off.
pub fn parse_switch(text: &str) -> Result<bool, &'static str> {
    match text {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err("write true or false"),
    }
}

/// A list gives a value for each element, and a table `KEY=VALUE` for each entry.
fn values(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Integer(number) => vec![number.to_string()],
        Value::Float(number) => vec![format!("{number:?}")],
        Value::Boolean(truth) => vec![truth.to_string()],
        Value::Datetime(time) => vec![time.to_string()],
        Value::Array(elements) => elements.iter().flat_map(values).collect(),
        Value::Table(entries) => entries
            .iter()
            .flat_map(|(key, value)| {
                values(value).into_iter().map(move |value| format!("{key}={value}"))
            })
            .collect(),
    }
}

fn from_file(command: &Command, path: &Path) -> Result<Vec<String>> {
    let mut text = String::new();
    std::io::Read::read_to_string(
        &mut encoding_rs_io::DecodeReaderBytes::new(std::fs::File::open(path)?),
        &mut text,
    )?;
    // The parser's own message would quote the line, which may hold a password.
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let line = error
            .span()
            .map_or(0, |span| text.bytes().take(span.start).filter(|byte| *byte == b'\n').count());
        anyhow!("line {}: {}; write KEY = \"VALUE\"", line + 1, error.message())
    })?;
    let setting = |(key, value): (&String, &Value)| {
        let flag = find(command, key).with_context(|| match nearest(command, key) {
            Some(meant) => format!("there is no setting `{key}`; did you mean `{meant}`?"),
            None => format!(
                "there is no setting `{key}`; there are {}",
                settable(command).map(key_of).collect::<Vec<_>>().join(", ")
            ),
        })?;
        // All that follows a table's heading belongs to it, and a password mustn't become a label.
        let inner = value.as_table().into_iter().flat_map(|table| table.keys());
        if let Some(stray) = inner.into_iter().find(|name| find(command, name).is_some()) {
            bail!(
                "the setting `{stray}` stands below [{key}]; move it above that line, or if it belongs there, write {key} = [\"{stray}=VALUE\"]"
            );
        }
        words(command, flag, values(value)).with_context(|| format!("`{key}` is wrong"))
    };
    Ok(table.iter().map(setting).collect::<Result<Vec<_>>>()?.concat())
}

fn from_environment(command: &Command) -> Result<Vec<String>> {
    let mut all = Vec::new();
    for (name, value) in std::env::vars_os() {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        let Some(key) =
            name.strip_prefix(PREFIX).filter(|_| !value.is_empty()).map(str::to_ascii_lowercase)
        else {
            continue;
        };
        match find(command, &key) {
            Some(flag) => {
                let is_list = matches!(flag.get_action(), ArgAction::Append);
                let values = value.split(|c| is_list && c == ',').map(str::to_owned).collect();
                all.extend(
                    words(command, flag, values).with_context(|| format!("{name} is wrong"))?,
                );
            }
            // Kubernetes sets variables with this prefix too, for a Service of our name.
            None if key.split('_').any(|part| ["service", "port"].contains(&part)) => {}
            None => nearest(command, &key).map_or(Ok(()), |meant| {
                Err(anyhow!(
                    "there is no setting {name}; did you mean {PREFIX}{}?",
                    meant.to_ascii_uppercase()
                ))
            })?,
        }
    }
    Ok(all)
}

/// The arguments of the subcommand `name`. Flags count over the environment, and that over the
/// file. Those that may be repeated add up.
pub fn gather<A: clap::Args + FromArgMatches>(name: &str, file: Option<&Path>) -> Result<A> {
    let command =
        A::augment_args(Command::new("palpatine").no_binary_name(true).args_override_self(true));
    let file = file.map(Path::to_owned).or_else(|| {
        std::env::var_os(format!("{PREFIX}CONFIG")).filter(|path| !path.is_empty()).map(Into::into)
    });
    let stored = file
        .map(|path| {
            from_file(&command, &path).with_context(|| format!("can't use {}", path.display()))
        })
        .transpose()?;
    let given = std::env::args_os().skip(1).skip_while(|word| word != name).skip(1);
    let all = stored
        .into_iter()
        .flatten()
        .chain(from_environment(&command)?)
        .map(OsString::from)
        .chain(given);
    let verbose = Arg::new("verbose").short('v').long("verbose").action(ArgAction::SetTrue);
    Ok(A::from_arg_matches(&command.arg(verbose).try_get_matches_from(all)?)?)
}
