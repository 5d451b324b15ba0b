//! The `readme` of `[project]`, which becomes a wheel's long description.

use std::path::Path;

use pyproject_toml::{Project as Table, ReadMe};

use super::pyproject::own_path;
use super::warnings::Warnings;
use crate::error::Result;
use crate::listing::Listing;
use crate::text_file::read_text;

const USUAL_FILE: &str = "README.md";
const PLAIN: &str = "text/plain";
/// The types that an index can show, each after its files' extension.
const CONTENT_TYPES: [(&str, &str); 3] = [("md", "text/markdown"), ("rst", "text/x-rst"), ("txt", PLAIN)];

/// The long description.
pub(super) struct Readme {
    /// Where it was read from.
    pub file: Option<String>,
    pub text: Option<String>,
    pub content_type: String,
}

fn content_type_of(file: &str) -> Option<&'static str> {
    let (_, extension) = file.rsplit_once('.')?;
    CONTENT_TYPES.iter().find(|(known, _)| known.eq_ignore_ascii_case(extension)).map(|(_, name)| *name)
}

/// It may have parameters, as in `text/markdown; variant=GFM`.
fn is_known(content_type: &str) -> bool {
    let name = content_type.split(';').next().unwrap_or_default().trim();
    CONTENT_TYPES.iter().any(|(_, known)| known.eq_ignore_ascii_case(name))
}

impl Readme {
    pub fn read(root: &Path, listing: &Listing, table: &Table, warnings: &mut Warnings) -> Result<Self> {
        let (file, mut text, given_type) = match table.readme.clone() {
            Some(ReadMe::RelativePath(file)) => (Some(file), None, None),
            Some(ReadMe::Table { file, text, content_type }) => (file, text, content_type),
            None if root.join(USUAL_FILE).is_file() && !listing.is_ignored(USUAL_FILE)? => {
                (Some(USUAL_FILE.to_owned()), None, None)
            }
            None => (None, None, None),
        };
        let declared = table.readme.is_some();
        if declared && file.is_some() == text.is_some() {
            warnings.add("readme", "`readme` needs either a `file` or a `text`", "give exactly one of them");
        }
        let file = file.as_deref().map(own_path).transpose()?;
        if let Some(file) = &file {
            text = Some(read_text(&root.join(file))?.text.clone());
        }

        let by_extension = || file.as_deref().and_then(content_type_of).map(String::from);
        let content_type = given_type.or_else(by_extension).filter(|name| is_known(name));
        if declared && content_type.is_none() {
            let help = "set its `content-type` to `text/markdown`, `text/x-rst` or `text/plain`";
            warnings.add("readme", "`readme` has no type that an index knows, so it ships as plain text", help);
        }
        Ok(Self { file, text, content_type: content_type.unwrap_or(PLAIN.to_owned()) })
    }
}
