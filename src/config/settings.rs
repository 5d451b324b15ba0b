//! `cukiln.toml`: everything that kernel-builder's `build.toml` has no key for.

use std::collections::BTreeMap;
use std::path::Path;

use schemars::JsonSchema;

use super::build_toml::Section;
use super::library::{Origin, library_names};
use super::link::{self, LibraryKind, LinkLibrary, LinkSettings};
use super::reader::{Table, Value};
use super::values::{Declared, project_path};
use super::variant::{VariantSpec, read_tables};
use super::wrap::{self, Wrap};
use crate::capability::{Capability, Device, Gpu, split_list};
use crate::error::{Diagnostic, Error, ErrorKind, Result, Span, suggest};
use crate::util::parse_size;

/// The settings in `cukiln.toml`.
#[derive(Clone, Debug, Default, JsonSchema)]
#[schemars(title = "cukiln.toml", deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// A built-in set (`default`, `hub` or `pypi`) or a file of `[[variant]]` tables.
    #[schemars(with = "Option<String>")]
    pub(crate) variants: Option<(String, Span)>,
    #[schemars(default)]
    pub(crate) variant: Vec<VariantSpec>,
    /// Rules for every variant.
    #[schemars(default)]
    pub policy: Policy,
    /// Settings for the sections of `build.toml`, by name.
    #[schemars(default)]
    pub kernel: BTreeMap<String, SectionSettings>,
    /// Replacements for the libraries in `depends`.
    #[schemars(default)]
    pub dependencies: BTreeMap<String, Origin>,
    /// Further libraries, and flags for the linker.
    #[schemars(default)]
    pub link: LinkSettings,
    /// How the project's own build is run, for a wrapped project and by `init --from setup.py`.
    pub(crate) wrap: Option<Wrap>,
}

/// Rules for every variant.
#[derive(Clone, Debug, Default, JsonSchema)]
#[schemars(rename_all = "kebab-case", deny_unknown_fields)]
#[non_exhaustive]
pub struct Policy {
    /// The floor: nothing below it is built.
    pub min_capability: Option<Device>,
    /// GPUs that every section must serve.
    #[schemars(default)]
    pub require: Vec<Gpu>,
    /// Whether warnings fail.
    #[schemars(default)]
    pub strict: bool,
    /// The largest wheel allowed, such as `100MB`.
    #[schemars(with = "Option<String>")]
    pub max_wheel_size: Option<u64>,
    /// nvcc's `--compress-mode`: `default`, `size`, `speed`, `balance` or `none`.
    pub compression: Option<String>,
}

/// Rules for one section.
#[derive(Clone, Debug, Default, JsonSchema)]
#[schemars(rename_all = "kebab-case", deny_unknown_fields)]
#[non_exhaustive]
pub struct SectionSettings {
    /// Replaces `policy.require` for this section.
    pub require: Option<Vec<Gpu>>,
    /// Instructions that the section's SASS must hold, by capability.
    #[schemars(default)]
    pub expect_sass: BTreeMap<Capability, Vec<String>>,
    /// Settings for single files, by path.
    #[schemars(default)]
    pub source: BTreeMap<String, SourceSettings>,
}

/// Rules for one source file.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(rename_all = "kebab-case", deny_unknown_fields)]
#[non_exhaustive]
pub struct SourceSettings {
    /// Extra images for this file alone.
    #[schemars(with = "Vec<String>")]
    pub add_capabilities: Declared,
}

/// Product names hold spaces, so those separate only where the whole is no name.
fn gpus(value: Value) -> Vec<Gpu> {
    let part = |text: &str| match text.trim().parse() {
        Ok(gpu) => Ok(vec![gpu]),
        Err(error) => split_list(text).map(str::parse).collect::<Result<Vec<Gpu>, _>>().map_err(|_| error),
    };
    let list = |item: &Value| item.convert(|text| text.split([',', ';']).map(part).collect::<Result<Vec<_>, _>>());
    value.items().iter().filter_map(list).flatten().flatten().collect()
}

fn policy(table: &Table) -> Policy {
    let modes = ["default", "size", "speed", "balance", "none"];
    Policy {
        min_capability: table.parse::<Gpu>("min-capability").map(|gpu| gpu.device),
        require: table.get("require").map(gpus).unwrap_or_default(),
        strict: table.get("strict").and_then(|value| value.boolean()).unwrap_or(false),
        max_wheel_size: table.get("max-wheel-size").and_then(|value| value.convert(parse_size)),
        compression: table.get("compression").and_then(|value| value.choice("compression", &modes)).map(String::from),
    }
}

pub(super) fn section_settings(table: &Table, section: Option<&Section>) -> SectionSettings {
    let mut settings = SectionSettings { require: table.get("require").map(gpus), ..SectionSettings::default() };
    for (key, span, value) in table.table("expect-sass").all() {
        match key.parse::<crate::capability::Entry>() {
            Ok(entry) => {
                let instructions = value.items().iter().filter_map(Value::text).collect();
                settings.expect_sass.insert(entry.capability, instructions);
            }
            Err(message) => table
                .report(Diagnostic::new(message).at(&span, "").help("quote the key, as in `\"9.0a\" = [\"HGMMA\"]`")),
        }
    }
    for (key, span, value) in table.table("source").all() {
        let path = project_path(key).unwrap_or_else(|_| key.to_owned());
        if let Some(section) = section
            && !section.cuda_sources().any(|source| source == path)
        {
            let message = format!("section `{}` has no CUDA source `{key}`", section.name);
            let sources: Vec<_> = section.cuda_sources().collect();
            table.report(Diagnostic::new(message).at(&span, "").help(suggest(&path, &sources)));
        }
        let declared =
            value.table().require("add-capabilities", "[\"12.1a\"]").and_then(|value| Declared::read(&value));
        if let Some(add_capabilities) = declared {
            settings.source.insert(path, SourceSettings { add_capabilities });
        }
    }
    settings
}

/// All but the `kernel` tables.
pub(super) fn read_without_sections(top: &Table, root: &Path) -> Settings {
    let mut settings = Settings {
        variants: top.get("variants").and_then(|value| Some((value.text()?, value.span()))),
        variant: read_tables(top, root),
        link: link::read(&top.table("link"), root),
        policy: policy(&top.table("policy")),
        wrap: top.get("wrap").map(|value| wrap::read(&value.table(), root)),
        ..Settings::default()
    };
    if let Some((_, span)) = &settings.variants
        && !settings.variant.is_empty()
    {
        top.report(
            Diagnostic::new("`variants` and `[[variant]]` tables are both given")
                .at(span, "")
                .help("keep one of the two"),
        );
    }
    let table = top.table("dependencies");
    let origin = |name: &'static str| Some((name.to_owned(), Origin::read(&table.get(name)?, root)?));
    settings.dependencies = library_names().into_iter().filter_map(origin).collect();
    settings
}

/// `sections` is `None` where the project's are not known, so names go unchecked.
pub(super) fn read(top: &Table, root: &Path, sections: Option<&[Section]>) -> Settings {
    let mut settings = read_without_sections(top, root);
    let by_name: BTreeMap<_, _> = sections.into_iter().flatten().map(|section| (&*section.name, section)).collect();
    for (name, span, value) in top.table("kernel").all() {
        let section = by_name.get(name).copied();
        if section.is_none()
            && let Some(sections) = sections
        {
            let names: Vec<_> = sections.iter().map(|section| &*section.name).collect();
            top.report(
                Diagnostic::new(format!("the project has no section `{name}`"))
                    .at(&span, "")
                    .help(suggest(name, &names)),
            );
        }
        settings.kernel.insert(name.to_owned(), section_settings(&value.table(), section));
    }
    settings
}

impl Settings {
    /// Takes in another file's, which shares no key with this one.
    pub(super) fn join(&mut self, other: Self) {
        self.variants = self.variants.take().or(other.variants);
        self.variant.extend(other.variant);
        self.wrap = self.wrap.take().or(other.wrap);
        self.dependencies.extend(other.dependencies);
        self.link.libraries.extend(other.link.libraries);
        self.link.search.extend(other.link.search);
        self.link.flags.extend(other.link.flags);
        let policy = &mut self.policy;
        policy.min_capability = policy.min_capability.or(other.policy.min_capability);
        policy.require.extend(other.policy.require);
        policy.strict |= other.policy.strict;
        policy.max_wheel_size = policy.max_wheel_size.or(other.policy.max_wheel_size);
        policy.compression = policy.compression.take().or(other.policy.compression);
        for (name, section) in other.kernel {
            let own = self.kernel.entry(name).or_default();
            own.require = own.require.take().or(section.require);
            own.expect_sass.extend(section.expect_sass);
            own.source.extend(section.source);
        }
    }
}

/// Refuses the settings that only a build by cukiln itself could follow.
pub(super) fn check_for_wrapped(settings: &Settings, variants: &[VariantSpec]) -> Result<()> {
    let link = &settings.link;
    let is_not_nvidias = |library: &LinkLibrary| !matches!(library.kind, LibraryKind::Component(_));
    let sections = || settings.kernel.values();
    let given = [
        ("policy.compression", settings.policy.compression.is_some()),
        ("dependencies", !settings.dependencies.is_empty()),
        ("link.flags", !link.flags.is_empty()),
        ("link.search", !link.search.is_empty()),
        ("a library in link.libraries that is not NVIDIA's", link.libraries.iter().any(is_not_nvidias)),
        ("expect-sass", sections().any(|section| !section.expect_sass.is_empty())),
        ("add-capabilities", sections().any(|section| !section.source.is_empty())),
        ("ptxas", variants.iter().any(|spec| spec.ptxas.is_some())),
        ("torch-home", variants.iter().any(|spec| spec.torch_home.is_some())),
    ];
    let refusal = |(what, _): (&str, bool)| {
        let help = "remove it; `env` in `[wrap]` can set NVCC_APPEND_FLAGS, CXXFLAGS and LDFLAGS";
        Diagnostic::new(format!("{what} can have no effect, since the project's own build compiles and links"))
            .help(help)
    };
    Error::unless_empty(ErrorKind::Input, given.into_iter().filter(|(_, is_given)| *is_given).map(refusal).collect())
}
