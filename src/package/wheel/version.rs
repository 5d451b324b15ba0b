//! A dynamic version: from a file of the project, or from its git tags.

use std::path::Path;

use git2::{DescribeFormatOptions, DescribeOptions, Repository};
use pep440_rs::Version;

use crate::config::VersionSource;
use crate::error::{Diagnostic, Result};
use crate::listing::{Git, PKG_INFO};
use crate::package::python_source::PythonSource;
use crate::text_file::read_text;

fn from_file(root: &Path, path: &str) -> Result<String> {
    if !path.ends_with(".py") {
        return Ok(read_text(&root.join(path))?.text.trim().to_owned());
    }
    PythonSource::read(&root.join(path))?.and_then(|source| source.version()).ok_or_else(|| {
        let help = "add a line like `__version__ = \"1.2.0\"`; cukiln does not run the file";
        Diagnostic::new(format!("`{path}` assigns no plain string to `__version__`")).help(help).input()
    })
}

/// The version in a tag, by setuptools-scm's rule: it may follow words with dashes, and a `+` ends it.
fn version_in(tag: &str) -> Option<Version> {
    let public = tag.split('+').next()?;
    let words = public.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)).next()?;
    let starts = words.rmatch_indices('-').map(|(dash, _)| dash + 1).chain([0]);
    let is_version = |rest: &&str| rest.trim_start_matches(['v', 'V']).starts_with(|c: char| c.is_ascii_digit());
    starts.map(|start| &public[start..]).find(is_version)?.parse().ok()
}

/// The release that follows a tagged version. Only `.dev0` says which release a development version leads to.
fn next_release(tagged: Version) -> Option<Version> {
    if let Some(dev) = tagged.dev() {
        return (dev == 0).then(|| tagged.with_dev(None));
    }
    if let Some(post) = tagged.post() {
        return Some(tagged.with_post(Some(post.checked_add(1)?)));
    }
    if let Some(mut pre) = tagged.pre() {
        pre.number = pre.number.checked_add(1)?;
        return Some(tagged.with_pre(Some(pre)));
    }
    let mut release = tagged.release().to_vec();
    let last = release.last_mut()?;
    *last = last.checked_add(1)?;
    Some(Version::new(release).with_epoch(tagged.epoch()))
}

/// Where a working tree stands, as `git describe` tells it.
struct Description {
    tag: String,
    commits_since: u64,
    has_uncommitted_changes: bool,
}

/// Describes a working tree by the nearest tag that matches a glob.
fn describe(repository: &Repository, tags: &str) -> Result<Description, git2::Error> {
    let found = repository.describe(DescribeOptions::new().describe_tags().pattern(tags)?)?;
    let text = found.format(Some(DescribeFormatOptions::new().always_use_long_format(true).dirty_suffix("+")?))?;
    // The text is such as `v1.2.0-3-gabc1234+`.
    let mut parts = text.rsplitn(3, '-').skip(1);
    Ok(Description {
        commits_since: parts.next().and_then(|number| number.parse().ok()).unwrap_or_default(),
        tag: parts.next().unwrap_or_default().to_owned(),
        has_uncommitted_changes: text.ends_with('+'),
    })
}

/// The nearest tag with a digit counts, as for setuptools-scm. If that is no version, the nearest like `1.2` does.
fn describe_by_version(root: &Path) -> Result<Description, git2::Error> {
    let repository = Repository::discover(root)?;
    let nearest = describe(&repository, "*[0-9]*")?;
    if version_in(&nearest.tag).is_some() {
        return Ok(nearest);
    }
    Ok(describe(&repository, "*[0-9].[0-9]*").unwrap_or(nearest))
}

/// The version that setuptools-scm gives, without its local part.
fn from_git(root: &Path) -> Result<String> {
    // A source archive has no tags, and may be unpacked inside another repository.
    let archived = || {
        let metadata = read_text(&root.join(PKG_INFO)).ok()?;
        metadata.text.lines().find_map(|line| line.strip_prefix("Version: ")).map(String::from)
    };
    if let Some(version) = archived().filter(|_| Git::of(root).is_source_archive()) {
        return Ok(version);
    }
    let help = "tag a commit like `v1.2.0`, fetch the tags with `git fetch --tags --unshallow`, or pass `--version`";
    let no_version = |why: &str| Diagnostic::new(format!("git gives no version: {why}")).help(help).input();
    let Description { tag, commits_since, has_uncommitted_changes } = match describe_by_version(root) {
        Ok(description) => description,
        // Distributions put an unpacked archive into a repository of their own, to apply their patches.
        Err(error) => return archived().ok_or_else(|| no_version(error.message())),
    };
    let tagged = version_in(&tag).ok_or_else(|| no_version(&format!("the newest tag, `{tag}`, is not a version")))?;
    if commits_since == 0 && !has_uncommitted_changes {
        return Ok(tagged.to_string());
    }
    let next = next_release(tagged).ok_or_else(|| {
        no_version(&format!("no release follows the tag `{tag}`; a development tag must end in `.dev0`"))
    })?;
    Ok(next.with_dev(Some(commits_since)).to_string())
}

pub(crate) fn read(root: &Path, source: &VersionSource) -> Result<String> {
    match source {
        VersionSource::File(path) => from_file(root, path),
        VersionSource::GitTags => from_git(root),
    }
}
