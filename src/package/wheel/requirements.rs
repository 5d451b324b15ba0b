//! What a wheel requires: its framework, what its variants need, and the project's dependencies and extras.

use std::collections::{BTreeMap, BTreeSet};

use pep440_rs::{Version, VersionSpecifier};
use pep508_rs::{ExtraName, MarkerTree, MarkerWarningKind, PackageName, Requirement, VersionOrUrl};
use pyproject_toml::Project as Table;
use version_ranges::Ranges;

use super::header::Header;
use super::warnings::Warnings;
use crate::config::Project;
use crate::error::{Diagnostic, Result, Span};
use crate::framework::{Conventions, torch, tvm_ffi};
use crate::manifest::Variant;
use crate::util::join;

/// The names on pip's index of those `python-depends` that differ.
const ON_THE_INDEX: [(&str, &str); 2] = [("tvm-ffi", "apache-tvm-ffi"), ("onednn", "onednn-devel")];
/// What is true wherever a library of cukiln's runs.
const ON_LINUX: &str = "sys_platform == 'linux' and platform_system == 'Linux' and os_name == 'posix'";

/// The parser of markers recurses once for each bracket and each `and` or `or`.
const LONGEST_REQUIREMENT: usize = 4096;
const MOST_BRACKETS: usize = 64;

type Extras = BTreeMap<ExtraName, BTreeSet<Requirement>>;

/// Reads a requirement of PEP 508.
pub(crate) fn parse(text: &str) -> Result<Requirement, Diagnostic> {
    if text.len() > LONGEST_REQUIREMENT || text.matches('(').count() > MOST_BRACKETS {
        let limits = format!("{LONGEST_REQUIREMENT} characters or {MOST_BRACKETS} pairs of brackets");
        let mistake = Diagnostic::new(format!("a requirement is over the limit of {limits}"));
        return Err(mistake.help("split it into several requirements with simpler markers"));
    }
    let wrong = |why: String| {
        Diagnostic::new(format!("`{text}` is not a requirement: {why}")).help("write one like `numpy>=2`")
    };
    // The parser panics on a package or an extra whose name ends in punctuation.
    let names = text.split(['<', '>', '=', '!', '~', '(', ';', '@']).next().unwrap_or_default();
    let mut names = names.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c));
    if let Some(name) = names.find(|name| name.ends_with(['-', '_', '.'])) {
        return Err(wrong(format!("`{name}` must end in a letter or a digit")));
    }
    // Ranges of versions overflow at the number after it.
    if text.contains(&u64::MAX.to_string()) {
        return Err(wrong("a number in it is too large".to_owned()));
    }
    // The parser leaves out a marker that it cannot evaluate, which would make the requirement hold everywhere.
    let mut dropped = None;
    let mut report = |kind, why: String| {
        if !matches!(kind, MarkerWarningKind::DeprecatedMarkerName | MarkerWarningKind::LexicographicComparison) {
            dropped = Some(why);
        }
    };
    let parsed = Requirement::parse_reporter(text, "/", &mut report);
    let requirement = parsed.map_err(|error| wrong(error.message.to_string()))?;
    match dropped {
        Some(why) => Err(wrong("its marker cannot be evaluated".to_owned()).detail(why)),
        None => Ok(requirement),
    }
}

/// Whether a requirement asks for a package by its name, and not by a URL.
pub(in crate::package) fn is_from_index(text: &str, package: &str) -> bool {
    parse(text).is_ok_and(|found| {
        found.name.as_ref() == package && !matches!(found.version_or_url, Some(VersionOrUrl::Url(_)))
    })
}

/// As a line of `METADATA` has it.
fn text_of(requirement: &Requirement) -> String {
    let text = requirement.to_string();
    match &requirement.version_or_url {
        // The parser fills in `${NAME}` from the environment, whose secrets must not ship.
        Some(VersionOrUrl::Url(url)) => text.replacen(&url.to_string(), url.given().unwrap_or_default(), 1),
        _ => text,
    }
}

fn specifiers(requirement: &Requirement) -> &[VersionSpecifier] {
    match &requirement.version_or_url {
        Some(VersionOrUrl::VersionSpecifier(specifiers)) => specifiers,
        _ => &[],
    }
}

/// The versions that all of some requirements allow.
fn allowed<'a>(requirements: impl IntoIterator<Item = &'a Requirement>) -> Ranges<Version> {
    let all = requirements.into_iter().flat_map(specifiers);
    all.fold(Ranges::full(), |range, specifier| range.intersection(&specifier.clone().into()))
}

fn always_holds_on_linux(requirement: &Requirement) -> bool {
    ON_LINUX.parse::<MarkerTree>().is_ok_and(|linux| linux.is_disjoint(&requirement.marker.negate()))
}

/// The releases of the framework that at least one of some variants fits.
pub(super) fn fitting(variants: &[&Variant]) -> String {
    if let Some(oldest) = variants.iter().filter_map(|variant| variant.identity.tvm_ffi).min() {
        return tvm_ffi::requirement(oldest);
    }
    let torches: Vec<_> = variants.iter().map(|variant| variant.identity.as_torch()).collect();
    torch::requirement(&torches)
}

fn range_of(requirement: &str) -> Result<Ranges<Version>> {
    Ok(allowed([&parse(requirement).map_err(Diagnostic::input)?]))
}

/// Whether a requirement holds for every installation, and allows none of the releases that `wanted` names.
pub(crate) fn excludes(requirement: &Requirement, wanted: &str) -> Result<bool> {
    let wanted = parse(wanted).map_err(Diagnostic::input)?;
    let is_binding = requirement.name == wanted.name && always_holds_on_linux(requirement);
    Ok(is_binding && allowed([&wanted]).is_disjoint(&allowed([requirement])))
}

/// What one variant needs beside its framework.
fn needs(project: &Project, variant: &Variant) -> Result<BTreeSet<Requirement>> {
    let depends = project.general.depends(&variant.identity.backend).python;
    let mut needs = BTreeSet::new();
    for text in depends.iter().chain(&variant.requires) {
        let on_index = ON_THE_INDEX.iter().find(|(short, _)| short == text).map_or(text.as_str(), |(_, full)| full);
        needs.insert(parse(on_index).map_err(Diagnostic::input)?);
    }
    Ok(needs)
}

/// What every one of some variants needs.
fn shared_needs<'a>(
    project: &Project,
    variants: impl IntoIterator<Item = &'a Variant>,
) -> Result<BTreeSet<Requirement>> {
    let each = variants.into_iter().map(|variant| needs(project, variant)).collect::<Result<Vec<_>>>()?;
    Ok(each.into_iter().reduce(|shared, next| &shared & &next).unwrap_or_default())
}

/// What only some variants of a bundle need: in an extra named after their backend, such as `cuda`. Where that is
/// not all that a variant needs, all of it is in an extra named after its toolkit, such as `cu130`.
pub(super) fn backend_extras(project: &Project, variants: &[&Variant]) -> Result<Extras> {
    let of_all = shared_needs(project, variants.iter().copied())?;
    let mut extras = Extras::new();
    for variant in variants {
        let backend = &variant.identity.backend;
        let alike = variants.iter().copied().filter(|other| other.identity.backend == *backend);
        let of_backend = &shared_needs(project, alike)? - &of_all;
        let own = &needs(project, variant)? - &of_all;
        let mut wanted = Vec::new();
        if own != of_backend {
            wanted.push((variant.identity.backend_tag(), own));
        }
        if !of_backend.is_empty() {
            wanted.push((backend.clone(), of_backend));
        }
        for (name, requirements) in wanted {
            let name = name.parse().map_err(|_| Diagnostic::new(format!("`{name}` is not a backend")).input())?;
            extras.entry(name).or_default().extend(requirements);
        }
    }
    Ok(extras)
}

/// The `dependencies` and `optional-dependencies` of `[project]`.
pub(super) struct Requirements {
    /// Those that ask for a range of the framework's versions.
    framework: Vec<Requirement>,
    others: Vec<Requirement>,
    extras: Extras,
    /// Where `dependencies` stands.
    span: Option<Span>,
}

impl Requirements {
    pub fn read(project: &Project, table: &Table, warnings: &mut Warnings) -> Self {
        let framework_name = Conventions::of(project).distribution.parse::<PackageName>().ok();
        let asks_for_framework = |requirement: &Requirement| {
            let is_url = matches!(requirement.version_or_url, Some(VersionOrUrl::Url(_)));
            Some(&requirement.name) == framework_name.as_ref() && !is_url
        };
        let (framework, others) = table.dependencies.iter().flatten().cloned().partition(asks_for_framework);

        let mut extras = Extras::new();
        for (name, requirements) in table.optional_dependencies.iter().flatten() {
            match name.parse::<ExtraName>() {
                Ok(extra) if !name.is_empty() => extras.entry(extra).or_default().extend(requirements.clone()),
                _ => {
                    let message = format!("{name:?} cannot be an extra's name, so it is left out");
                    warnings.add("optional-dependencies", message, "use letters, digits and dashes");
                }
            }
        }
        Self { framework, others, extras, span: warnings.span("dependencies").cloned() }
    }

    /// The requirements of the framework that every installation must meet.
    fn binding(&self) -> impl Iterator<Item = &Requirement> {
        self.framework.iter().filter(|requirement| always_holds_on_linux(requirement))
    }

    /// A warning, if the project allows no release of the framework that a variant fits.
    pub fn conflict(&self, variant: &Variant) -> Result<Option<Diagnostic>> {
        let fits = fitting(&[variant]);
        if !range_of(&fits)?.is_disjoint(&allowed(self.binding())) {
            return Ok(None);
        }
        let own = join(self.binding().map(|requirement| format!("`{requirement}`")), " and ");
        let message = format!("{} needs `{fits}`, which the project's {own} excludes", variant.identity.name);
        let help = "leave that variant out, or widen the range; until then its own wheel ignores the project's range";
        Ok(Some(Diagnostic::new(message).at(&self.span, "").help(help)))
    }

    /// What the variants fit, narrowed by the project's own range. Then what cannot be said in that one line.
    fn of_framework(&self, variants: &[&Variant]) -> Result<Vec<String>> {
        let mut line = fitting(variants);
        let mut range = range_of(&line)?;
        let excluded = range.is_disjoint(&allowed(self.binding()));
        let mut apart = Vec::new();
        for requirement in &self.framework {
            if excluded && always_holds_on_linux(requirement) {
                continue;
            }
            if !requirement.marker.is_true() || !requirement.extras.is_empty() {
                apart.push(text_of(requirement));
                continue;
            }
            for specifier in specifiers(requirement) {
                let narrower = range.intersection(&specifier.clone().into());
                if narrower != range {
                    let comma = if range == Ranges::full() { "" } else { "," };
                    line += &format!("{comma}{specifier}");
                    range = narrower;
                }
            }
        }
        Ok([vec![line], apart].concat())
    }

    /// The `Requires-Dist` and `Provides-Extra` of the wheel that holds these variants.
    pub fn headers(&self, project: &Project, variants: &[&Variant]) -> Result<Vec<Header>> {
        let mut required = self.of_framework(variants)?;
        let shared = shared_needs(project, variants.iter().copied())?;
        required.extend(shared.iter().filter(|need| !self.others.contains(need)).map(text_of));
        required.extend(self.others.iter().map(text_of));
        let mut headers: Vec<_> = required.into_iter().map(|text| ("Requires-Dist", text)).collect();

        let mut extras = backend_extras(project, variants)?;
        for (name, requirements) in &self.extras {
            extras.entry(name.clone()).or_default().extend(requirements.clone());
        }
        for (name, requirements) in extras {
            headers.push(("Provides-Extra", name.to_string()));
            let texts = requirements.into_iter().map(|requirement| text_of(&requirement.with_extra_marker(&name)));
            headers.extend(texts.map(|text| ("Requires-Dist", text)));
        }
        Ok(headers)
    }
}
