//! What a project declares for its tests.

use std::path::{Path, PathBuf};

use crate::config::Project;
use crate::error::{Diagnostic, Result};
use crate::text_file::read_text;

/// What an extra or a dependency group for tests is called.
const NAMES: [&str; 2] = ["test", "tests"];

/// The requirements of a project's tests, wherever they stand.
pub(super) struct Suite {
    /// The extras of the wheel that are for tests.
    pub extras: Vec<&'static str>,
    /// The dependency groups of `pyproject.toml` that are for tests.
    pub groups: Vec<&'static str>,
    /// `tests/requirements.txt`, if it exists.
    pub requirements_file: Option<PathBuf>,
}

/// A file's top table, which is empty if there is no such file.
fn read_toml(path: &Path) -> Result<toml::Value> {
    if !path.is_file() {
        return Ok(toml::Table::new().into());
    }
    let table: toml::Table = read_text(path)?.text.parse().map_err(|error: toml::de::Error| {
        Diagnostic::new(format!("`{}` is not valid TOML", path.display())).detail(error.to_string()).input()
    })?;
    Ok(table.into())
}

fn lookup<'a>(top: &'a toml::Value, keys: &[&str]) -> Option<&'a toml::Value> {
    keys.iter().try_fold(top, |value, key| value.get(key))
}

impl Suite {
    pub fn read(project: &Project) -> Result<Self> {
        let pyproject = read_toml(&project.python_root().join("pyproject.toml"))?;
        let names_in = |keys: &[&str]| {
            let table = lookup(&pyproject, keys);
            NAMES.into_iter().filter(|name| table.is_some_and(|table| table.get(name).is_some())).collect()
        };
        Ok(Self {
            extras: names_in(&["project", "optional-dependencies"]),
            groups: names_in(&["dependency-groups"]),
            requirements_file: Some(project.python_root().join("tests/requirements.txt")).filter(|path| path.is_file()),
        })
    }
}
