//! Holds how each extension is declared to be loaded against the project's files, before anything is compiled.
//!
//! These checks only refuse a project. What is built follows `load` and the linked library alone.

use std::collections::BTreeSet;

use memchr::memmem;

use super::python_checks::module_parts;
use super::python_source::{Import, PythonSource};
use crate::config::{Bindings, Extension, Language, Load, Project};
use crate::error::{Diagnostic, Error, ErrorKind, Result};
use crate::framework::Conventions;
use crate::run::c_directives;
use crate::util::if_present;

/// The macros of binding libraries that define a module. Each takes its name, and needs Python's full API.
const MODULE_MACROS: [&str; 4] = ["PYBIND11_MODULE", "PYBIND11_PLUGIN", "NB_MODULE", "BOOST_PYTHON_MODULE"];
/// The functions that load a library by its path.
const LOADERS: [&str; 4] = ["load_library", "CDLL", "LoadLibrary", "load_module"];
const INIT_PREFIX: &str = "PyInit_";

/// Whether one of the Python files that ship has one of some words, and passes a test. That gets the file and its package.
fn any_python_file(project: &Project, words: &[&str], test: impl Fn(&PythonSource, &[String]) -> bool) -> Result<bool> {
    for (in_wheel, path) in project.contents.files.iter().filter(|(in_wheel, _)| in_wheel.ends_with(".py")) {
        // A generated file may not be there yet.
        let text = if_present(fs_err::read(project.root.join(path)))?.unwrap_or_default();
        let mut package = module_parts(project, in_wheel).unwrap_or_default();
        package.pop();
        if words.iter().any(|word| memmem::find(&text, word.as_bytes()).is_some())
            && PythonSource::parse(text).is_some_and(|file| test(&file, &package))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether one of the names that `imports` gives for a Python file of the project leads through a module.
fn is_among(project: &Project, module: &str, imports: fn(&PythonSource, &[String]) -> Vec<Import>) -> Result<bool> {
    let parts: Vec<_> = module.split('.').map(String::from).collect();
    let has_it = |file: &PythonSource, package: &[String]| {
        imports(file, package).iter().any(|(name, _)| name.starts_with(&parts))
    };
    any_python_file(project, &[&parts[parts.len() - 1]], has_it)
}

/// Whether an import statement of the project's own Python files names a module.
pub(crate) fn is_imported(project: &Project, module: &str) -> Result<bool> {
    is_among(project, module, PythonSource::imports)
}

/// Whether the project's own Python files call a function of one of these names.
fn calls(project: &Project, functions: &[&str]) -> Result<bool> {
    any_python_file(project, functions, |file, _| functions.iter().any(|function| file.calls(function)))
}

/// Whether the project's own Python files load some library by its path.
pub(crate) fn calls_loader(project: &Project) -> Result<bool> {
    calls(project, &LOADERS)
}

/// Whether an extension's library must define its Python module.
pub(crate) fn needs_module(project: &Project, extension: &Extension) -> Result<bool> {
    Ok(match (extension.load, extension.bindings) {
        (Some(Load::Import), _) | (None, Bindings::Pybind11) => true,
        (Some(Load::Path), Bindings::TvmFfi) => false,
        (None, _) if !calls_loader(project)? => true,
        _ => is_among(project, &extension.module, PythonSource::required_imports)?,
    })
}

/// The error for an extension that defines only the modules `others`. `place` follows its name.
pub(crate) fn lacks_module(extension: &Extension, place: &str, others: &[String]) -> Diagnostic {
    let (module, name) = (&extension.module, extension.short_name());
    let mut message = format!("`{module}`{place} has no {INIT_PREFIX}{name}, so Python cannot import it");
    if !others.is_empty() {
        message += &format!("; it defines the module `{}`", others.join("`, `"));
    }
    Diagnostic::new(message).help(
        "name the extension after its module, or define one, as with `PYBIND11_MODULE(TORCH_EXTENSION_NAME, m)`. \
         If it is loaded by `torch.ops.load_library` or ctypes, write `load = \"path\"`",
    )
}

/// A place in a source that may define a module.
struct Definition {
    /// The word that stands for the module's name. It is empty where the name is pasted on.
    name: String,
    needs_full_api: bool,
}

fn definitions(text: &[u8]) -> Vec<Definition> {
    let mut found = Vec::new();
    for sign in MODULE_MACROS.into_iter().chain([INIT_PREFIX]) {
        let needs_full_api = sign != INIT_PREFIX;
        for start in memmem::find_iter(text, sign) {
            let rest = text[start + sign.len()..].iter();
            let rest = rest.skip_while(|byte| needs_full_api && (**byte == b'(' || byte.is_ascii_whitespace()));
            let name =
                rest.take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').map(|byte| char::from(*byte));
            found.push(Definition { name: name.collect(), needs_full_api });
        }
    }
    found
}

/// Why an extension that must define its module cannot. `files` are all that the project's sources can read.
fn module_fault(project: &Project, extension: &Extension, files: &BTreeSet<String>) -> Result<Option<Diagnostic>> {
    let names: Vec<_> = extension.section_names().collect();
    let (own, others): (Vec<_>, Vec<_>) = project.sections.iter().partition(|section| names.contains(&&*section.name));
    let own_sources: BTreeSet<_> = own.iter().flat_map(|section| &section.src).collect();
    let others: BTreeSet<_> =
        others.iter().flat_map(|section| &section.src).filter(|path| !own_sources.contains(path)).collect();
    let name_macro = Conventions::of(project).name_macro;
    let is_limited = extension.bindings == Bindings::Torch && extension.load != Some(Load::Path);
    let is_named = |definition: &Definition| ["", extension.short_name(), name_macro].contains(&&*definition.name);

    let (mut found, mut directive_texts) = (Vec::new(), Vec::new());
    let headers = files.iter().filter(|path| !own_sources.contains(path) && !others.contains(path));
    for path in own_sources.iter().copied().chain(headers) {
        let text = if_present(fs_err::read(project.root.join(path)))?.unwrap_or_default();
        found.extend(definitions(&text));
        if found.iter().any(|definition| is_named(definition) && !(is_limited && definition.needs_full_api)) {
            return Ok(None);
        }
        directive_texts.extend(c_directives(&text).map(|directive| directive.text));
    }
    // A name may be a macro, or the parameter of one. A source of another extension may be included.
    let flags = own.iter().flat_map(|section| section.cxx_flags.iter().chain(&section.cuda_flags));
    let texts: Vec<_> = directive_texts.iter().chain(flags.map(|flag| &flag.text)).collect();
    let is_mentioned = |word: &str| texts.iter().any(|text| text.contains(word));
    let is_included =
        |path: &&String| Language::of(path).is_some() && is_mentioned(path.rsplit('/').next().unwrap_or(path));
    if others.iter().any(is_included)
        || found.iter().any(|definition| !is_named(definition) && is_mentioned(&definition.name))
    {
        return Ok(None);
    }
    if found.iter().any(is_named) {
        let message =
            format!("`{}` defines its module by pybind11, which `bindings = \"torch\"` cannot use", extension.module);
        return Ok(Some(Diagnostic::new(message).help("write `bindings = \"pybind11\"`")));
    }
    Ok(Some(lacks_module(extension, "", &Vec::from_iter(found.into_iter().map(|definition| definition.name)))))
}

/// Refuses an extension that could not be loaded in the way that the project says, or leaves open.
pub(crate) fn check(project: &Project, files: &BTreeSet<String>) -> Result<()> {
    let mut mistakes = Vec::new();
    for (extension, section) in Extension::with_own_sections(project.extensions(), &project.sections) {
        let module = &extension.module;
        let mistake = if needs_module(project, extension)? {
            module_fault(project, extension, files)?
        } else if extension.load.is_none()
            && calls(project, &["load_library"])?
            && calls(project, &["find_spec"])?
            && module_fault(project, extension, files)?.is_none()
        {
            // `find_spec` would give the package that guards the import, and not the library.
            let message = format!(
                "the package looks for a library with `find_spec`, and `{module}` does not say how it is loaded"
            );
            Some(
                Diagnostic::new(message)
                    .help("write `load = \"path\"` if it is that library, and else `load = \"import\"`"),
            )
        } else {
            None
        };
        mistakes.extend(mistake.map(|mistake| mistake.at(&section.span, "")));
    }
    Error::unless_empty(ErrorKind::Input, mistakes)
}
