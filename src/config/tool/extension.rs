//! `[tool.cukiln.extension.MODULE]` and `[tool.cukiln.kernel.NAME]`.

use std::collections::HashSet;

use super::globs::Globs;
use crate::capability::TorchVersion;
use crate::config::build_toml::{bound, read_kernel_keys, section_with};
use crate::config::edition::BACKENDS;
use crate::config::reader::{Table, Value};
use crate::config::values::flags;
use crate::config::{Condition, Flag, LinkSettings, Section, link};
use crate::error::Diagnostic;

/// How Python reaches an extension's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub(crate) enum Bindings {
    /// By torch's library macros, so that one library serves every Python.
    Torch,
    /// By Python's full API, so that each Python needs its own library.
    Pybind11,
    TvmFfi,
}

/// How Python gets at an extension's library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub(crate) enum Load {
    /// As a module, which the library must define.
    Import,
    /// By the path of its file, as with `torch.ops.load_library`, ctypes or tvm-ffi.
    Path,
}

/// One library of an ordinary Python project.
#[derive(Clone, Debug)]
pub(crate) struct Extension {
    /// Such as `fast_ops._C`. Its own sources are the section of this name.
    pub module: String,
    pub bindings: Bindings,
    /// Where the project does not say, a library that defines its module is imported.
    pub load: Option<Load>,
    /// Whether its file ends in `.so` alone, with no tag for Python before that.
    pub has_plain_suffix: bool,
    /// The names of its kernel sections.
    pub kernels: Vec<String>,
    /// Its include folders, which its kernel sections see too.
    pub include: Vec<String>,
    pub stable_abi: Option<TorchVersion>,
    /// The project's `link` table, with its own libraries and flags.
    pub link: LinkSettings,
}

impl Extension {
    /// The last part of its module's name.
    pub fn short_name(&self) -> &str {
        self.module.rsplit('.').next().unwrap_or(&self.module)
    }

    /// Where it lies in a wheel, but for the ending.
    pub fn path_stem(&self) -> String {
        self.module.replace('.', "/")
    }

    /// Pairs each extension with its own section. Those come last among a project's sections, in the same order.
    pub fn with_own_sections<'a>(
        all: &'a [Self],
        sections: &'a [Section],
    ) -> impl Iterator<Item = (&'a Self, &'a Section)> {
        all.iter().zip(&sections[sections.len() - all.len()..])
    }

    /// Its own section and its kernel sections.
    pub fn section_names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.module).chain(&self.kernels).map(String::as_str)
    }
}

/// Adds the flags of one `when` table.
fn add_conditional_flags(section: &mut Section, table: &Table) {
    let condition = Condition::read(table);
    let conditional = |flag| Flag { condition: Some(condition.clone()), ..flag };
    section.cxx_flags.extend(flags(table.get("cxx-flags")).into_iter().map(conditional));
    let was_relocatable = section.relocatable();
    section.cuda_flags.extend(flags(table.get("cuda-flags")).into_iter().map(conditional));
    if section.relocatable() != was_relocatable {
        let mistake = Diagnostic::new("`-rdc` cannot depend on the variant").at(&table.span(), "");
        table.report(mistake.help("give those variants a section of their own, with `only`"));
    }
}

/// The keys that extensions and kernel sections share.
fn section(table: &Table, name: &str, backend: Option<&'static str>, globs: &mut Globs) -> Section {
    let src = globs.expand(&table.items("src"), &table.items("exclude"));
    let mut section = section_with(table, name, backend, src.into_iter());
    read_kernel_keys(&mut section, table, backend.or(Some("cuda")));
    for item in table.items("when") {
        add_conditional_flags(&mut section, &item.table());
    }
    section.only = table.get("only").map(|value| Condition::read(&value.table()));
    section
}

pub(super) fn kernel(table: &Table, name: &str, globs: &mut Globs) -> Section {
    let of_language = |value: Value| value.choice("language", &["cpp-cuda", "cpp-cpu"])?.strip_prefix("cpp-");
    let language = table.get("language").and_then(of_language);
    let backend = table.get("backend").and_then(|value| value.choice("backend", BACKENDS));
    table.require("src", "[\"csrc/*.cu\"]");
    section(table, name, backend.or(language).or(Some("cuda")), globs)
}

fn is_module_name(name: &str) -> bool {
    let is_identifier = |part: &str| {
        part.starts_with(|c: char| !c.is_ascii_digit()) && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    name.split('.').all(is_identifier)
}

/// `kernel_names` are sorted.
fn extension(
    table: &Table,
    module: &str,
    kernel_names: &[&str],
    project_link: &LinkSettings,
    globs: &Globs,
) -> Extension {
    let named = table.get("bindings").and_then(|value| value.choice("bindings", &["torch", "pybind11", "tvm-ffi"]));
    let bindings = match named {
        Some("pybind11") => Bindings::Pybind11,
        Some("tvm-ffi") => Bindings::TvmFfi,
        _ => Bindings::Torch,
    };
    let load = table.get("load").and_then(|value| match value.choice("way to load", &["import", "path"])? {
        "path" => Some(Load::Path),
        _ if bindings == Bindings::TvmFfi => {
            value.reject(Diagnostic::new("tvm-ffi loads a library by its path").help("remove `load`"))
        }
        _ => Some(Load::Import),
    });
    let known = |item: &Value| {
        let name = item.text()?;
        if kernel_names.binary_search(&&*name).is_ok() {
            return Some(name);
        }
        let mistake = Diagnostic::new(format!("there is no kernel section `{name}`"));
        item.reject(mistake.help(crate::error::suggest(&name, kernel_names)))
    };
    let kernels = match table.get("kernels") {
        Some(list) => list.items().iter().filter_map(known).collect(),
        None => crate::util::strings(kernel_names),
    };
    if let Some(value) = table.get("stable-abi").filter(|_| bindings != Bindings::Torch) {
        value.report(Diagnostic::new("only `bindings = \"torch\"` has a stable ABI").help("remove it"));
    }
    let mut link = project_link.clone();
    link::add(&mut link, table, flags(table.get("libraries")), flags(table.get("link-flags")), globs.root);
    Extension {
        module: module.to_owned(),
        bindings,
        load: load.or((bindings == Bindings::TvmFfi).then_some(Load::Path)),
        has_plain_suffix: table.get("suffix").and_then(|value| value.choice("suffix", &[".so"])).is_some(),
        kernels,
        include: Vec::new(),
        stable_abi: bound(table.get("stable-abi")),
        link,
    }
}

/// Why two extensions cannot be in one variant.
fn conflict(first: &Extension, other: &Extension) -> Option<&'static str> {
    if (first.bindings == Bindings::TvmFfi) != (other.bindings == Bindings::TvmFfi) {
        return Some("a project is for torch or for tvm-ffi");
    }
    (first.stable_abi != other.stable_abi).then_some("all extensions need the same `stable-abi`, or none")
}

/// Reads the extensions, and adds a section for each to the kernel `sections`.
pub(super) fn read_all(
    tool: &Table,
    sections: &mut Vec<Section>,
    link: &LinkSettings,
    globs: &mut Globs,
) -> Vec<Extension> {
    let names: Vec<_> = sections.iter().map(|section| section.name.clone()).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let mut extensions = Vec::<Extension>::new();
    for (module, span, value) in tool.table("extension").all() {
        let table = value.table();
        let report = |message: String, help: &str| table.report(Diagnostic::new(message).at(&span, "").help(help));
        if !is_module_name(module) {
            report(format!("`{module}` is not a module's name"), "write it as for `import`, like `\"my_package._C\"`");
        } else if names.binary_search(&module).is_ok() {
            report(format!("`{module}` is also the name of a kernel section"), "rename that section");
        }
        let extension = extension(&table, module, &names, link, globs);
        if let Some(first) = extensions.first()
            && let Some(help) = conflict(first, &extension)
        {
            report(format!("`{module}` cannot be built with `{}`", first.module), help);
        }
        let own = section(&table, module, None, globs);
        if own.src.is_empty() && extension.kernels.is_empty() && table.get("src").is_none() {
            report(format!("`{module}` has no source"), "list its files in `src`; a name with dots needs quotes");
        }
        if let Some(oldest) = own.cuda_minver {
            report(
                "an extension has no `cuda-minver`".to_owned(),
                &format!("write `only = {{ cuda = \">={oldest}\" }}`"),
            );
        }
        extensions.push(Extension { include: own.include.clone(), ..extension });
        sections.push(own);
    }
    let used: HashSet<_> = extensions.iter().flat_map(Extension::section_names).collect();
    if extensions.is_empty() {
        let help = "add a table like `[tool.cukiln.extension.\"my_package._C\"]`, or run `cukiln init --from setup.py`";
        tool.report(Diagnostic::new("the project has no extension").at(&tool.span(), "").help(help));
    } else if let Some(unused) = sections.iter().find(|section| !used.contains(section.name.as_str())) {
        let mistake = Diagnostic::new(format!("section `{}` is in no extension", unused.name)).at(&unused.span, "");
        tool.report(mistake.help("name it in an extension's `kernels`, or remove it"));
    }
    extensions
}
