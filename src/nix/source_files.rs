//! What the derivation of one source is given: only the files which it can read, so that an edit elsewhere, or a new
//! source beside it, leaves the derivation alone.

use super::expression::{Expression, Files};
use crate::config::{Project, Section};
use crate::error::Result;
use crate::package::Content;
use crate::sources::Reach;
use crate::toolchain::Role;

/// Stands for the ops' name in a source that never mentions it, whose derivation then outlives a change of that name.
pub(super) const UNMENTIONED: &str = "_cukiln_unmentioned_name";

/// The files of one source, by their keys in the expression.
#[derive(Clone)]
pub(super) struct SourceFiles {
    /// The source alone.
    pub source: String,
    /// All else that it can read. Sources that read the same share this copy.
    pub headers: String,
    pub uses_framework: bool,
    pub uses_name_macro: bool,
}

impl SourceFiles {
    /// Adds the files of the source at `path`, which all of `sections` list.
    pub fn add(expression: &mut Expression, project: &Project, sections: &[&Section], path: &str) -> Result<Self> {
        let reach = Reach::of(project, sections, vec![path.to_owned()])?;
        let file = |path: &str| (path.to_owned(), Some(Content::File(project.root.join(path))));
        let mut headers: Files = reach.folders.into_iter().map(|folder| (folder, None)).collect();
        headers.extend(reach.files.iter().filter(|other| *other != path).map(|other| file(other)));
        Ok(Self {
            source: expression.source(file_name(path), Files::from([file(path)]))?,
            headers: expression.source("headers", headers)?,
            uses_framework: reach.uses_framework,
            uses_name_macro: reach.uses_name_macro,
        })
    }

    /// Whether its derivation takes one of the variant's toolchains.
    pub fn needs(&self, role: &Role) -> bool {
        self.uses_framework || !matches!(role, Role::Framework(_))
    }
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
