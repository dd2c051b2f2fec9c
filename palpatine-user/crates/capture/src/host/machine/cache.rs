//! Keeps a core's ceilings in the user's cache folder.
//!
//! Nodes of a cluster share that folder, so each kind of core has a file of its own.

use std::io::Write;
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};
use palpatine_common::hash_bytes;
use palpatine_objects::paths::open_regular;
use palpatine_objects::privileges::INVOKER;
use palpatine_profile::{CoreCeilings, Machine};
use prost::Message;

use crate::host::procfs;

/// A larger file isn't one of these.
const LARGEST_FILE: u64 = 4096;

fn path_for(machine: &Machine) -> Option<PathBuf> {
    let from_variable =
        |name| Some(PathBuf::from(env::var_os(name)?)).filter(|path| path.is_absolute());
    // Under `sudo`, the variables may name a folder that the user controls.
    let folder = match *INVOKER {
        Some(_) => PathBuf::from("/var/cache"),
        None => from_variable("XDG_CACHE_HOME")
            .or_else(|| Some(from_variable("HOME")?.join(".cache")))?,
    };
    let design = Machine { ceilings: None, ..machine.clone() };
    let model = procfs::first_cpu().remove("model name").unwrap_or_default();
    let key = hash_bytes(hash_bytes(0, &design.encode_to_vec()), model.as_bytes());
    Some(folder.join(format!("palpatine/core-{key:016x}")))
}

/// `None` if there is no file for this kind of core, or a damaged one.
pub fn load(machine: &Machine) -> Option<CoreCeilings> {
    let mut bytes = Vec::new();
    let file = open_regular(&path_for(machine)?).ok()?;
    std::io::Read::read_to_end(&mut std::io::Read::take(file, LARGEST_FILE), &mut bytes).ok()?;
    CoreCeilings::decode(&bytes[..]).ok().filter(CoreCeilings::is_plausible)
}

pub fn save(machine: &Machine) -> Result<()> {
    let path = path_for(machine).context("there is no home folder")?;
    let folder = path.parent().context("the cache has no folder")?;
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&machine.ceilings.clone().unwrap_or_default().encode_to_vec())?;
    file.persist(&path)?;
    Ok(())
}
