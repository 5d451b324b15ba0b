//! Where pip gets cukiln from, in the files that cukiln writes.
//!
//! No index has a package `cukiln`, and whoever registered that name would run code in users' builds. So no file asks
//! for the bare name. It names the wheel or the URL that the user gave, or else brings the backend's hooks along.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use toml_edit::{Array, Item, value};
use url::Url;

/// The folder, in a project, of its copy of the backend's hooks.
const HOOKS_FOLDER: &str = "cukiln-backend";
/// The path of that copy in the project, and its text.
pub(crate) const HOOKS: (&str, &str) = ("cukiln-backend/cukiln.py", include_str!("../../python/cukiln/__init__.py"));

/// The address of a wheel of cukiln, or of its git repository.
#[derive(Clone, Debug)]
pub(crate) struct Builder(Url);

impl FromStr for Builder {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let forms = "give a wheel of cukiln, the https:// address of one, or a URL like git+https://host/cukiln@COMMIT";
        if !text.contains("://") {
            let wheel = fs_err::canonicalize(text).ok().filter(|path| path.is_file() && text.ends_with(".whl"));
            return wheel
                .and_then(|path| Url::from_file_path(path).ok())
                .map(Self)
                .ok_or(format!("is no wheel; {forms}"));
        }
        let url = Url::parse(text).map_err(|error| format!("is not a URL ({error}); {forms}"))?;
        let scheme = url.scheme().trim_start_matches("git+");
        if !["https", "ssh", "file"].contains(&scheme) || url.as_str().contains(['{', '}', ' ', ';']) {
            return Err(format!("is not an address that pip can safely install from; {forms}"));
        }
        if url.password().is_some() || url.query().is_some() || scheme != "ssh" && !url.username().is_empty() {
            return Err(
                "has a user, a password or a query, which would be published; leave those to pip's settings".to_owned()
            );
        }
        Ok(Self(url))
    }
}

impl Builder {
    /// As a requirement of PEP 508.
    pub fn requirement(&self) -> String {
        format!("cukiln @ {}", self.0)
    }

    /// The path of a wheel on this machine.
    pub fn file(&self) -> Option<PathBuf> {
        self.0.to_file_path().ok().filter(|_| self.0.scheme() == "file")
    }
}

/// Fills `[build-system]`. Without a builder the project needs [`HOOKS`], which run the cukiln that is installed.
pub(crate) fn fill_build_system(table: &mut Item, builder: Option<&Builder>) {
    table["requires"] = value(Array::from_iter(builder.map(Builder::requirement)));
    table["build-backend"] = value("cukiln");
    if builder.is_none() {
        table["backend-path"] = value(Array::from_iter([HOOKS_FOLDER]));
    } else if let Some(table) = table.as_table_mut() {
        table.remove("backend-path");
    }
}

/// Whether the project's copy of the hooks is absent, or the one that this cukiln would write.
pub(crate) fn may_write_hooks(root: &Path) -> bool {
    let path = root.join(HOOKS.0);
    !crate::util::is_taken(&path)
        || crate::text_file::read_text(&path).is_ok_and(|file| file.text.lines().eq(HOOKS.1.lines()))
}
