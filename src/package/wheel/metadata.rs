//! A wheel's name, version and `METADATA`: from `[project]` in `pyproject.toml`, and else from `build.toml`.

use std::collections::{BTreeMap, BTreeSet};

use pep440_rs::Version;
use pep508_rs::PackageName;
use pyproject_toml::Project as Table;

use super::header::Header;
use super::people::People;
use super::readme::Readme;
use super::requirements::Requirements;
use super::warnings::Warnings;
use super::{entry_points, license, pypi, pyproject, version};
use crate::config::{Contents, Project};
use crate::error::{Diagnostic, Result};
use crate::manifest::Variant;
use crate::package::Content;
use crate::util::join;

/// The oldest Python that the wheels' tag allows.
const DEFAULT_PYTHON: &str = ">=3.9";
/// What an index accepts of a URL's label.
const LONGEST_LABEL: usize = 32;

/// What all wheels of a project share.
pub(crate) struct Distribution {
    /// As in a file name: lower case, with `_` between its words.
    pub name: String,
    pub version: Version,
    /// By their paths in the project.
    pub license_files: Vec<String>,
    /// The text of `entry_points.txt`; empty if there is none.
    pub entry_points: String,
    /// What `pyproject.toml` says that the wheels cannot keep as it is.
    pub warnings: Vec<Diagnostic>,
    /// What PyPI would refuse in it, which matters only to a bundle.
    pypi_objections: Vec<Diagnostic>,
    /// The licence files that were left out since git ignores them.
    pub ignored: BTreeSet<String>,
    /// Whether the metadata leaves out what the variants require, since an installer's lock has chosen that.
    pub is_for_any_variant: bool,
    pub(super) requirements: Requirements,
    /// Every file of the project that went into this.
    read_from: Vec<String>,
    display_name: String,
    headers: Vec<Header>,
    description: String,
}

fn urls(project: &Project, table: &Table, warnings: &mut Warnings) -> Vec<String> {
    let own: BTreeMap<_, _> = table.urls.iter().flatten().collect();
    if own.is_empty() {
        let from_build = [("Upstream", &project.general.upstream), ("Source", &project.general.source)];
        return from_build
            .iter()
            .filter_map(|(label, url)| Some(format!("{label}, {}", pypi::web_address(url.as_ref()?))))
            .collect();
    }
    let mut urls = Vec::new();
    for (label, url) in own {
        if label.contains(',') || label.chars().count() > LONGEST_LABEL {
            let message = format!("an index cannot read the label `{label}` in `urls`");
            warnings.add("urls", message, format!("use no comma, and at most {LONGEST_LABEL} characters"));
        }
        urls.push(format!("{label}, {url}"));
    }
    urls
}

fn keywords(table: &Table, warnings: &mut Warnings) -> String {
    for keyword in table.keywords.iter().flatten().filter(|keyword| keyword.contains(',')) {
        let message = format!("the keyword `{keyword}` is read as several, since commas divide a wheel's keywords");
        warnings.add("keywords", message, "give each keyword as an item of its own");
    }
    join(table.keywords.iter().flatten(), ",")
}

/// One with an empty value is left out later.
fn headers(project: &Project, table: &Table, warnings: &mut Warnings) -> Vec<Header> {
    let requires_python = table.requires_python.as_ref().map_or(DEFAULT_PYTHON.to_owned(), ToString::to_string);
    let authors = People::of("authors", table.authors.as_deref(), warnings);
    let maintainers = People::of("maintainers", table.maintainers.as_deref(), warnings);
    let mut headers = vec![
        ("Requires-Python", requires_python),
        ("Summary", table.description.clone().unwrap_or_default()),
        license::header(project, table, warnings),
        ("Author", authors.names),
        ("Author-email", authors.addresses),
        ("Maintainer", maintainers.names),
        ("Maintainer-email", maintainers.addresses),
        ("Keywords", keywords(table, warnings)),
    ];
    headers.extend(table.classifiers.iter().flatten().map(|classifier| ("Classifier", classifier.clone())));
    headers.extend(urls(project, table, warnings).into_iter().map(|url| ("Project-URL", url)));
    headers
}

fn version(project: &Project, table: &Table, given: Option<&str>, warnings: &Warnings) -> Result<Version> {
    let is_dynamic = table.dynamic.iter().flatten().any(|key| key == "version");
    if table.version.is_some() && project.version_source.is_some() {
        let error =
            Diagnostic::new("both `[project]` and `[tool.cukiln]` give the version").at(warnings.span("version"), "");
        return Err(error.help("remove one of them").input());
    }
    let text = match (given, &table.version) {
        (Some(given), _) => given.to_owned(),
        (None, Some(own)) => own.to_string(),
        (None, None) if let Some(source) = &project.version_source => version::read(&project.root, source)?,
        (None, None) if is_dynamic || project.kind.is_package() => {
            return Err(Diagnostic::new(
                "the version is dynamic, and nothing says where it comes from",
            )
            .at(warnings.span("dynamic"), "")
            .help("give it with `--version`, as `version` in `[project]`, or as `version.file` or `version.git` in `[tool.cukiln]`")
            .input());
        }
        (None, None) => project.general.version.unwrap_or(1).to_string(),
    };
    public_version(&text)
}

/// Reads a version that has no local part.
pub(super) fn public_version(text: &str) -> Result<Version> {
    text.parse::<Version>().ok().filter(|version| !version.is_local()).ok_or_else(|| {
        Diagnostic::new(format!("`{text}` is not a version for a wheel"))
            .help("write one like `1.2.0` or `1.2.0rc1`; cukiln adds the `+` part itself")
            .input()
    })
}

/// The keys that may be dynamic, since `--version`, `build.toml` or the project's files give them.
fn filled_keys(project: &Project, readme: &Readme, license_files: &[String]) -> Vec<&'static str> {
    let general = &project.general;
    let keys = [
        ("version", true),
        ("requires-python", true),
        ("readme", readme.text.is_some()),
        ("license", general.license.is_some()),
        ("license-files", !license_files.is_empty()),
        ("urls", general.upstream.is_some() || general.source.is_some()),
    ];
    keys.into_iter().filter(|(_, is_filled)| *is_filled).map(|(key, _)| key).collect()
}

/// One field. A line break in its value would start another, so it becomes a space, or is indented in a licence.
fn line(field: &str, value: &str) -> String {
    let is_break = |c: char| c.is_control() || ['\u{2028}', '\u{2029}'].contains(&c);
    if field == "License" {
        let lines = value.trim().lines().map(|line| line.replace(is_break, " "));
        return format!("{field}: {}\n", join(lines, "\n        "));
    }
    let pieces = value.split(is_break).map(str::trim).filter(|piece| !piece.is_empty());
    format!("{field}: {}\n", join(pieces, " "))
}

impl Distribution {
    /// `given_version` replaces the project's own.
    pub fn read(project: &Project, given_version: Option<&str>) -> Result<Self> {
        let mut warnings = Warnings::default();
        let table = pyproject::read(project, given_version.is_some(), &mut warnings)?;
        let name: PackageName = table.name.parse().ok().filter(|_| !table.name.is_empty()).ok_or_else(|| {
            let message = format!("`{}` in pyproject.toml is not a package name", table.name);
            Diagnostic::new(message).help("use letters, digits and dashes").input()
        })?;
        let version = version(project, &table, given_version, &warnings)?;
        let listing = project.listing();
        let readme = Readme::read(&project.root, &listing, &table, &mut warnings)?;
        let mut contents = Contents::default();
        let license_files = license::files(&project.root, &listing, &table, &mut contents, &mut warnings)?;
        let entry_points = entry_points::text(&table, &mut warnings);
        let requirements = Requirements::read(project, &table, &mut warnings);
        pyproject::check_dynamic(&table, &filled_keys(project, &readme, &license_files), &mut warnings);

        let mut headers = headers(project, &table, &mut warnings);
        headers.push(("Description-Content-Type", readme.content_type));
        headers.extend(license_files.iter().map(|path| ("License-File", path.clone())));
        let pypi_objections = pypi::of_metadata(&table, &warnings);
        let fallback = || format!("The {} kernels for PyTorch.\n", project.general.name);
        let description = readme.text.or(table.description).unwrap_or_else(fallback);

        let mut read_from = license_files.clone();
        read_from.extend(readme.file);
        if project.root.join(pyproject::FILE).is_file() {
            read_from.push(pyproject::FILE.to_owned());
        }
        Ok(Self {
            name: name.as_dist_info_name().into_owned(),
            version,
            license_files,
            entry_points,
            warnings: warnings.found,
            pypi_objections,
            ignored: contents.ignored,
            is_for_any_variant: false,
            requirements,
            read_from,
            display_name: table.name,
            headers,
            description,
        })
    }

    /// The warnings for a set of wheels, which may have bundles among them.
    pub fn warnings_for(&self, has_bundles: bool) -> Vec<Diagnostic> {
        self.warnings.iter().chain(self.pypi_objections.iter().filter(|_| has_bundles)).cloned().collect()
    }

    /// Every file of the project that goes into its wheels' metadata. The version need not be known yet.
    pub fn files(project: &Project) -> Result<Vec<String>> {
        Ok(Self::read(project, Some("0"))?.read_from)
    }

    pub fn info_folder(&self, version: &str) -> String {
        format!("{}-{version}.dist-info", self.name)
    }

    /// The files of that folder which need no build, by their paths in the wheel.
    pub fn info_files(
        &self,
        project: &Project,
        version: &str,
        variants: &[&Variant],
    ) -> Result<Vec<(String, Content)>> {
        let info = self.info_folder(version);
        let mut files = Vec::new();
        for path in &self.license_files {
            files.push((format!("{info}/licenses/{path}"), Content::File(project.root.join(path))));
        }
        if !self.entry_points.is_empty() {
            files.push((format!("{info}/entry_points.txt"), self.entry_points.as_str().into()));
        }
        files.push((format!("{info}/METADATA"), self.metadata(project, version, variants)?.into()));
        Ok(files)
    }

    /// The `METADATA` file of the wheel that holds these variants.
    pub fn metadata(&self, project: &Project, version: &str, variants: &[&Variant]) -> Result<String> {
        let mut headers = vec![
            ("Metadata-Version", "2.4".to_owned()),
            ("Name", self.display_name.clone()),
            ("Version", version.to_owned()),
        ];
        headers.extend(self.requirements.headers(project, if self.is_for_any_variant { &[] } else { variants })?);
        headers.extend(self.headers.clone());
        headers.retain(|(_, value)| !value.trim().is_empty());
        let lines: String = headers.iter().map(|(field, value)| line(field, value)).collect();
        Ok(format!("{lines}\n{}", self.description))
    }
}
