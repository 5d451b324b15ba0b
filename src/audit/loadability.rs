//! Says what a library's evidence means: whether Python can import it, and whether it will load on a user's machine.

use super::evidence::Evidence;
use crate::config::{Extension, Load, Project, ProjectKind};
use crate::error::{Diagnostic, Error, ErrorKind, Result};
use crate::fatbin::demangle;
use crate::framework::Conventions;
use crate::package::load_checks::{lacks_module, needs_module};
use crate::plan::{VariantName, VariantPlan};
use crate::util::{MOST_LISTED, count, listed};

/// `f`, for `void space::f<int>(int)`.
fn unqualified(demangled: &str) -> String {
    let name = demangled.replace("(anonymous namespace)", "");
    let qualified = name.split(['(', '<', '[']).next().unwrap_or_default();
    qualified.rsplit([':', ' ']).next().unwrap_or_default().to_owned()
}

/// A symbol, with the skipped section whose sources name it.
fn with_likely_home(symbol: &str, project: &Project, plan: &VariantPlan) -> String {
    let name = demangle(symbol);
    let Some(spec) = &plan.spec else { return name };
    let word = unqualified(&name);
    let names_it = |path: &String| {
        let Ok(text) = fs_err::read_to_string(project.root.join(path)) else { return false };
        text.split(|c: char| !c.is_alphanumeric() && c != '_').any(|found| found == word)
    };
    let why_skipped = project.skipped_by(spec);
    let skipped = project.sections.iter().filter_map(|section| Some((section, why_skipped(section)?)));
    let home = skipped
        .filter(|(section, _)| section.src.iter().any(names_it))
        .max_by_key(|(section, _)| section.backend == Some(&plan.identity.backend));
    let Some((section, reason)) = home else { return name };
    format!("{name}\n    probably in section `{}`, which is skipped: {reason}", section.name)
}

impl Evidence {
    /// Whether the library is to be imported as an extension's module. It fails if it must be, and cannot.
    pub(super) fn check_extension(
        &self,
        project: &Project,
        extension: &Extension,
        variant: &VariantName,
    ) -> Result<bool> {
        let has_module = self.modules.iter().any(|module| module == extension.short_name());
        if !has_module && needs_module(project, extension)? {
            return Err(lacks_module(extension, &format!(" of {variant}"), &self.modules).failed());
        }
        Ok(has_module && extension.load != Some(Load::Path))
    }

    /// Fails if the framework imports the library as the module `id`, and Python cannot.
    pub(super) fn check_module(&self, id: &str, variant: &VariantName, conventions: &Conventions) -> Result<()> {
        let Conventions { registration: Some(registration), name_macro, .. } = conventions else { return Ok(()) };
        if self.modules.iter().any(|module| module == id) {
            return Ok(());
        }
        let mut message = format!("the library of {variant} has no PyInit_{id}, so Python cannot import it");
        if !self.modules.is_empty() {
            message += &format!("; it defines the module `{}`", self.modules.join("`, `"));
        }
        let help = format!("end the binding with `REGISTER_EXTENSION({name_macro})`, from \"{}\"", registration.name);
        Err(Diagnostic::new(message).help(help).failed())
    }

    /// Fails for what would break the import. What only limits where the library loads comes back as warnings.
    pub(super) fn judge(&self, project: &Project, plan: &VariantPlan, release: bool) -> Result<Vec<Diagnostic>> {
        let name = &plan.identity.name;
        // `{}` in `what` stands for the number of symbols.
        let finding = |lines: Vec<String>, what: &str, help: &str| {
            if lines.is_empty() {
                return None;
            }
            let what = what.replace("{}", &count(lines.len(), "symbol"));
            Some(Diagnostic::new(format!("the library of {name} {what}")).detail(listed(lines)).help(help))
        };
        let mut undefined = self.imports.undefined.clone();
        // Finding a home reads sources, so only the symbols that are shown get one.
        for symbol in undefined.iter_mut().take(MOST_LISTED) {
            *symbol = with_likely_home(symbol, project, plan);
        }
        let failures = [
            finding(
                undefined,
                "needs {} that nothing defines",
                "add the source that defines it to a section's `src`, name its library in `[link]` of cukiln.toml, or guard its use, as with `#if CUDART_VERSION >= 12080`",
            ),
            finding(
                self.imports.beyond_limited_api.clone(),
                "uses {} outside Python's limited API",
                match project.kind {
                    ProjectKind::Package(_) | ProjectKind::Wrapped(_) => {
                        "write `bindings = \"pybind11\"` for its extension"
                    }
                    ProjectKind::Hub => "register ops with torch's library macros, not with pybind11",
                },
            ),
            finding(
                self.imports.beyond_stable_abi.iter().map(|symbol| demangle(symbol)).collect(),
                "uses {} outside torch's stable ABI",
                "use only torch/csrc/stable and torch/headeronly, or remove `stable-abi`",
            ),
            finding(
                self.imports.unprovided.clone(),
                "brings along a library that needs others, which nothing provides",
                "name those in `[link] libraries` too, and put them into a folder of `search`",
            ),
            finding(
                self.rpaths.clone(),
                "has an RPATH into this machine",
                "remove `-rpath` from `[link] flags`, or use a gcc that adds none, such as the one that cukiln fetches",
            ),
        ];
        Error::unless_empty(ErrorKind::Failed, failures.into_iter().flatten().collect())?;
        let unchecked = finding(
            self.imports.unchecked.clone(),
            "uses {} from a library of NVIDIA's that it was not linked against, so nothing vouches for the import",
            "name that library in `[link] libraries` of cukiln.toml, or install it into `cuda-home`",
        );
        let too_new = finding(
            self.imports.beyond_manylinux.clone(),
            "needs {} newer than manylinux_2_28",
            "neither the Hub nor a wheel takes it; use the gcc that cukiln fetches",
        );
        let mut warnings = Vec::from_iter(unchecked);
        if release {
            warnings.extend(too_new);
        }
        Ok(warnings)
    }
}
