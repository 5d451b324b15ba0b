//! What PyPI would refuse in a bundle, by the rules of its upload form.
//!
//! These are warnings, since a bundle may be meant for another index.

use pep508_rs::VersionOrUrl;
use pyproject_toml::Project as Table;
use url::Url;

use super::warnings::Warnings;
use crate::error::Diagnostic;
use crate::util::bytes;

const LONGEST_SUMMARY: usize = 512;
/// The largest file of a project that has not asked for more.
const DEFAULT_FILE_LIMIT: u64 = 100 << 20;
/// A wheel that unpacks to more than this size, and to this many times its own, is taken for a zip bomb.
const ZIP_BOMB: (u64, u64) = (64 << 20, 50);
/// The last parts of the domains that cannot receive mail.
const SPECIAL_DOMAINS: [&str; 6] = ["arpa", "invalid", "local", "localhost", "onion", "test"];

fn is_web_address(text: &str) -> bool {
    Url::parse(text).is_ok_and(|url| ["http", "https"].contains(&url.scheme())) && !text.contains(' ')
}

/// The page of a git repository, which may be named as for `git clone`: `git@host:path`, or a URL of any scheme.
pub(super) fn web_address(repository: &str) -> String {
    if is_web_address(repository) {
        return repository.to_owned();
    }
    let as_url = if repository.contains("://") {
        repository.to_owned()
    } else {
        format!("ssh://{}", repository.replacen(':', "/", 1))
    };
    let Ok(url) = Url::parse(&as_url) else { return repository.to_owned() };
    format!("https://{}{}", url.host_str().unwrap_or_default(), url.path().trim_end_matches(".git"))
}

fn can_receive_mail(address: &str) -> bool {
    let domain = address.rsplit('@').next().unwrap_or_default().to_lowercase();
    domain.rsplit_once('.').is_some_and(|(_, last)| !SPECIAL_DOMAINS.contains(&last))
}

/// The objections to `[project]`. `keys` says where its keys stand.
pub(super) fn of_metadata(table: &Table, keys: &Warnings) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    let mut object = |key: &str, what: String, help: &str| {
        found.push(Diagnostic::new(format!("PyPI would refuse {what}")).at(keys.span(key), "").help(help));
    };
    if table.description.as_ref().is_some_and(|text| text.trim().chars().count() > LONGEST_SUMMARY) {
        let what = format!("a `description` of over {LONGEST_SUMMARY} characters");
        object("description", what, "keep it to one line, and move the rest to the readme");
    }
    for (label, url) in table.urls.iter().flatten() {
        if label.trim().is_empty() || !is_web_address(url) {
            object("urls", format!("the URL `{label}`"), "give it a label, and an address that starts with `https://`");
        }
    }
    for (role, people) in [("authors", &table.authors), ("maintainers", &table.maintainers)] {
        let first = people.iter().flatten().find_map(|person| person.email());
        if let Some(address) = first.filter(|address| address.contains('@') && !can_receive_mail(address)) {
            object(role, format!("the address `{address}`"), "give one in a public domain, or none");
        }
    }
    let required = table.dependencies.iter().flatten().map(|requirement| ("dependencies", requirement));
    let extras = table.optional_dependencies.iter().flatten().flat_map(|(_, requirements)| requirements);
    for (key, requirement) in required.chain(extras.map(|requirement| ("optional-dependencies", requirement))) {
        if matches!(requirement.version_or_url, Some(VersionOrUrl::Url(_))) {
            let what = format!("the dependency on `{}`, which is given by a URL", requirement.name);
            object(key, what, "require it by its name and version, or move it to `[dependency-groups]`");
        }
    }
    found
}

/// The objections to a wheel's size. A project that sets a limit of its own knows what its index takes.
pub(super) fn of_size(file: &str, size: u64, unpacked_size: u64, has_own_limit: bool) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    if size > DEFAULT_FILE_LIMIT && !has_own_limit {
        let message =
            format!("{file} takes {}, and PyPI's default limit is {}", bytes(size), bytes(DEFAULT_FILE_LIMIT));
        found.push(Diagnostic::new(message).help(
            "drop capabilities or toolkits, or set `policy.compression = \"size\"`. If your index takes more, as PyPI \
             does on request, give its limit as `policy.max-wheel-size`",
        ));
    }
    let (smallest, ratio) = ZIP_BOMB;
    if unpacked_size > smallest && unpacked_size / ratio > size {
        let message = format!("PyPI would refuse {file}, which unpacks to over {ratio} times its size");
        found.push(Diagnostic::new(message).help("set `policy.compression = \"size\"`, or compress the largest files"));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_becomes_its_page() {
        for (repository, page) in [
            ("git@example.org:owner/name.git", "https://example.org/owner/name"),
            ("ssh://git@example.org:2222/owner/name", "https://example.org/owner/name"),
            ("git://example.org/name.git", "https://example.org/name"),
            ("http://example.org/name.git", "http://example.org/name.git"),
        ] {
            assert_eq!(web_address(repository), page);
        }
    }

    #[test]
    fn sizes_are_held_against_the_limits() {
        let objections = |size: u64, unpacked: u64, has_own_limit| of_size("w", size, unpacked, has_own_limit);
        assert!(objections(100 << 20, 900 << 20, false).is_empty());
        assert!(objections((100 << 20) + 1, 900 << 20, false)[0].message.contains("default limit"));
        assert!(objections(500 << 20, 900 << 20, true).is_empty());
        assert!(objections(1 << 10, 64 << 20, false).is_empty());
        assert!(objections(1 << 20, 65 << 20, true)[0].message.contains("50 times"));
    }
}
