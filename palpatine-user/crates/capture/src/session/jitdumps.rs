//! Asks Julia to list the functions that it compiles.

use std::ffi::OsString;
use std::path::PathBuf;
use std::{env, fs};

use palpatine_profile::random_id;

/// With this variable at 1, Julia writes a jitdump.
const SWITCH: &str = "ENABLE_JITPROFILING";
/// LLVM puts jitdumps below this folder, or else below the home folder. It makes the folder itself.
const FOLDER: &str = "JITDUMPDIR";

/// Where a command's jitdumps go. Dropping it deletes them, which spares those that are open.
pub struct JitdumpFolder(PathBuf);

impl JitdumpFolder {
    /// Adds the variables to a command's environment. What the user has set stays as it is.
    pub fn ask_for(environment: &mut Vec<(&'static str, OsString)>) -> Option<Self> {
        if env::var_os(SWITCH).is_some() {
            return None;
        }
        environment.push((SWITCH, "1".into()));
        if env::var_os(FOLDER).is_some() {
            return None;
        }
        let folder = env::temp_dir().join(format!("palpatine-jit-{:016x}", random_id()));
        environment.push((FOLDER, folder.clone().into()));
        Some(Self(folder))
    }
}

impl Drop for JitdumpFolder {
    fn drop(&mut self) {
        // Most commands never make it.
        fs::remove_dir_all(&self.0).ok();
    }
}
