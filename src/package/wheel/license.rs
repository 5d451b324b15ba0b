//! The `license` and `license-files` of `[project]`, as PEP 639 has them.

use std::collections::BTreeSet;
use std::path::Path;

use pyproject_toml::{License, Project as Table};
use spdx::{Expression, ParseMode};

use super::header::Header;
use super::pyproject::own_path;
use super::warnings::Warnings;
use crate::config::{Contents, Project, project_path};
use crate::error::{Diagnostic, Error, ErrorKind, Result, nearest};
use crate::listing::{Entry, Listing, Pattern};
use crate::util::{join, strings};

const USUAL_LICENSE_FILES: [&str; 3] = ["LICEN[CS]E*", "COPYING*", "NOTICE*"];
/// The usual patterns also match a product's licence key and a backup, which are no licence texts.
const OTHER_ENDINGS: [&str; 8] = ["bak", "dat", "key", "lic", "orig", "pem", "rej", "secret"];
const LARGEST_LICENSE: u64 = 16 << 20;

/// Whether the usual patterns match a file that is no licence text.
pub(crate) fn is_key_or_backup(path: &str) -> bool {
    let is_usual = |text: &&str| Pattern::new(text).is_ok_and(|pattern| pattern.matches(path));
    let ending = Path::new(path).extension().unwrap_or_default();
    OTHER_ENDINGS.iter().any(|other| ending.eq_ignore_ascii_case(other))
        && !path.contains('/')
        && USUAL_LICENSE_FILES.iter().any(is_usual)
}

/// The project's files that a pattern of `license-files` matches. One without a wildcard names its file outright.
fn matching(root: &Path, listing: &Listing, text: &str) -> Result<Vec<Entry>, String> {
    if let Some(path) = project_path(text).ok().filter(|path| root.join(path).is_file()) {
        return Ok(vec![Entry::named(path)]);
    }
    let pattern = Pattern::new(&project_path(text)?).map_err(|error| error.to_string())?;
    listing.matching(&pattern).map_err(|error| error.to_string())
}

/// The licence files that ship, by their paths in the project. Those that git ignores are noted in `contents`.
pub(super) fn files(
    root: &Path,
    listing: &Listing,
    table: &Table,
    contents: &mut Contents,
    warnings: &mut Warnings,
) -> Result<Vec<String>> {
    let mut found = BTreeSet::new();
    for pattern in table.license_files.clone().unwrap_or(strings(USUAL_LICENSE_FILES)) {
        let bad = |why: &str| Diagnostic::new(format!("`license-files` in pyproject.toml: `{pattern}` {why}")).input();
        let mut entries = matching(root, listing, &pattern).map_err(|why| bad(&why))?;
        if table.license_files.is_none() {
            entries.retain(|entry| entry.ignored_as.is_some() || !is_key_or_backup(&entry.path));
        }
        let has_matches = !entries.is_empty();
        let (files, mistakes) = contents.settle(entries);
        Error::unless_empty(ErrorKind::Input, mistakes)?;
        if files.is_empty() && table.license_files.is_some() {
            return Err(bad(if has_matches { "matches only files that git ignores" } else { "matches no file" }));
        }
        found.extend(files);
    }
    if let Some(License::File { file }) = &table.license {
        let path = own_path(&file.to_string_lossy())?;
        if !root.join(&path).is_file() {
            let missing =
                Diagnostic::new(format!("there is no licence file `{path}`")).at(warnings.span("license"), "");
            return Err(missing.help("give its path from the project's folder").input());
        }
        found.insert(path);
    }
    for path in &found {
        if fs_err::metadata(root.join(path))?.len() > LARGEST_LICENSE {
            let message = format!("`{path}` is over the limit of 16 MiB for a licence file");
            return Err(Diagnostic::new(message).help("name the licence's own text in `license-files`").input());
        }
        if String::from_utf8(fs_err::read(root.join(path))?).is_err() {
            warnings.add("license-files", format!("the licence file `{path}` is not UTF-8"), "convert it to UTF-8");
        }
    }
    Ok(found.into_iter().collect())
}

/// A word of an expression in the letter case of SPDX's lists, which the standard does not ask of users.
fn in_usual_case(word: &str) -> &str {
    let licenses = spdx::identifiers::LICENSES.iter().map(|license| license.name);
    let exceptions = spdx::identifiers::EXCEPTIONS.iter().map(|exception| exception.name);
    let mut known = ["AND", "OR", "WITH"].into_iter().chain(licenses).chain(exceptions);
    known.find(|name| name.eq_ignore_ascii_case(word)).unwrap_or(word)
}

/// An SPDX expression in its usual spelling, or why the text is none.
fn expression(text: &str) -> Result<String, String> {
    let spaced = text.replace('(', " ( ").replace(')', " ) ").replace('+', " +");
    let words = join(spaced.split_whitespace().map(in_usual_case), " ");
    let expression = words.replace("( ", "(").replace(" )", ")").replace(" +", "+");
    // Python's packaging knows neither of these.
    if let Some(word) = ["DocumentRef-", "AdditionRef-", "NOASSERTION"].iter().find(|word| expression.contains(**word))
    {
        return Err(format!("a wheel may not use `{word}`"));
    }
    if words.split(' ').any(|word| word == "LicenseRef-") {
        return Err("`LicenseRef-` needs a name after it".to_owned());
    }
    if !expression.is_ascii() {
        return Err("it is not ASCII".to_owned());
    }
    let mode = ParseMode { allow_deprecated: true, allow_postfix_plus_on_gpl: true, ..ParseMode::STRICT };
    Expression::parse_mode(&expression, mode).map_err(|error| error.reason.to_string())?;
    Ok(expression)
}

/// An expression that free text such as `apache 2` may stand for.
fn likely_expression(text: &str) -> Option<String> {
    if let Ok(Some(mended)) = Expression::canonicalize(text) {
        return expression(&mended).ok();
    }
    let imprecise = spdx::imprecise_license_id(text).map(|(license, _)| license.name);
    let names = spdx::identifiers::LICENSES.iter().map(|license| license.name);
    imprecise.or_else(|| nearest(text, names)).map(String::from)
}

/// The field that names the licence. Only a valid expression is given as one; all else is free text.
pub(super) fn header(project: &Project, table: &Table, warnings: &mut Warnings) -> Header {
    let is_table = matches!(table.license, Some(License::Text { .. } | License::File { .. }));
    if is_table && table.license_files.is_some() {
        let help = "give it as an SPDX expression, like `license = \"Apache-2.0\"`";
        warnings.add("license", "`license` may not be a table beside `license-files`", help);
    }
    match &table.license {
        None => ("License", project.general.license.clone().unwrap_or_default()),
        Some(License::File { .. }) => ("License", String::new()),
        Some(License::Text { text }) => ("License", text.clone()),
        Some(License::Spdx(text)) => match expression(text) {
            Ok(expression) => ("License-Expression", expression),
            Err(why) => {
                let message = format!("`{text}` is not an SPDX expression ({why}), so it ships as free text");
                let help = match likely_expression(text) {
                    Some(likely) => format!("did you mean `{likely}`?"),
                    None => "write one like `MIT OR Apache-2.0`, or `LicenseRef-Name` for your own terms".to_owned(),
                };
                warnings.add("license", message, help);
                ("License", text.clone())
            }
        },
    }
}
