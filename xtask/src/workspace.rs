//! The workspace's packages, as `cargo metadata` gives them.

use std::path::PathBuf;

use anyhow::Result;
use palpatine_tests::Json;
use serde_json::Value;

use crate::shell::{Run, cargo};

/// The package that other projects may depend on.
pub const PUBLIC_LIBRARY: &str = "palpatine-profile";
/// The packages that are no part of the product.
pub const DEVELOPMENT: [&str; 2] = ["xtask", "palpatine-tests"];

pub struct Package {
    pub name: String,
    pub folder: PathBuf,
    /// Of every kind, by the names that the manifest gives them.
    pub dependencies: Vec<String>,
    pub examples: Vec<String>,
}

pub fn packages() -> Result<Vec<Package>> {
    let text = cargo("metadata --no-deps --locked --format-version 1").read()?;
    let metadata: Value = serde_json::from_str(&text)?;
    Ok(metadata["packages"].list().iter().map(Package::from_metadata).collect())
}

impl Package {
    fn from_metadata(package: &Value) -> Self {
        let mut folder = PathBuf::from(package["manifest_path"].text());
        folder.pop();
        let mut dependencies = Vec::new();
        for dependency in package["dependencies"].list() {
            let name = dependency["rename"].as_str().unwrap_or(dependency["name"].text());
            dependencies.push(name.to_owned());
        }
        let mut examples = Vec::new();
        for target in package["targets"].list() {
            if target["kind"][0] == "example" {
                examples.push(target["name"].text().to_owned());
            }
        }
        Self { name: package["name"].text().to_owned(), folder, dependencies, examples }
    }
}
