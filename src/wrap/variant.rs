//! From a variant's plan to its folder: the project's own build, the checks and the manifest.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::backend::{Answer, Backend, BuildPython, Hook, Target};
use super::device_code::{DeviceCode, steering};
use super::libraries::Surroundings;
use super::repair::{Repair, Repaired};
use super::tools::Tools;
use super::variables::passed_note;
use crate::abi::header_words;
use crate::capability::PythonVersion;
use crate::config::Project;
use crate::digest::Digest;
use crate::error::{Diagnostic, Error, ErrorKind, Result, suggest};
use crate::event::Event;
use crate::exec::{Server, Shipped, TraceKeeper};
use crate::manifest::{self, Variant, Wrapped};
use crate::package::{OwnWheel, VariantFolder};
use crate::plan::{Request, VariantPlan};
use crate::toolchain::unpack_wheel;
use crate::written::TraceFolder;

/// What the builds of all variants share.
pub(super) struct Matrix<'a> {
    pub project: &'a Project,
    pub request: &'a Request,
    pub backend: Backend<'a>,
    pub server: &'a Server,
    pub sources_hash: Digest,
    pub patchelf: PathBuf,
}

/// A variant whose own build has ended.
struct Finished<'a> {
    plan: &'a VariantPlan,
    tools: &'a Tools,
    python: BuildPython,
    answer: Answer,
    /// The objects that it compiled.
    shipped: Shipped,
    versions: BTreeMap<String, String>,
}

impl Matrix<'_> {
    fn note(&self, note: String) {
        (self.backend.machine.events)(Event::Note(note));
    }

    /// Shows warnings, or fails with them where warnings fail.
    fn warn(&self, warnings: Vec<Diagnostic>) -> Result<()> {
        self.project.fail_if_strict(self.request.strict, &warnings)?;
        warnings.into_iter().for_each(|warning| (self.backend.machine.events)(Event::Warning(warning)));
        Ok(())
    }

    /// Builds a variant, whose wheel is unpacked into `folder`.
    pub async fn build(&self, plan: &VariantPlan, tools: &Tools, folder: &Path) -> Result<VariantFolder> {
        let (backend, name) = (&self.backend, &plan.identity.name);
        let (Some(spec), Some(section)) = (&plan.spec, plan.sections.first()) else {
            return Err(Diagnostic::new(format!("{name} has nothing to build")).failed());
        };
        let target = Target { identity: &plan.identity, tools, images: Some(&section.images), recorder: None };
        backend.copy_project()?;
        // What an earlier variant compiled before it failed does not count for this one.
        self.server.take_shipped();
        let (workspace, traces) = (&backend.workspace, TraceFolder::new(&backend.build.root, name.as_str()));
        self.server.keep_time_traces(TraceKeeper::new(workspace.folder.clone(), workspace.project(), traces));
        let (python, packages) = backend.install_packages(spec, target).await?;
        self.warn(packages.warnings)?;
        (backend.machine.events)(Event::Status(format!("Building {name} with {}", backend.build.backend)));
        let answer = backend.call(Hook::Wheel, &python, target)?;
        let mut versions = tools.versions.clone();
        versions.insert("torch".to_owned(), packages.torch);
        let finished = Finished { plan, tools, python, answer, shipped: self.server.take_shipped(), versions };
        tokio::task::block_in_place(|| self.check_and_lay_out(finished, folder))
    }

    /// The words of Python.h under the limited API that a wheel's tag names, if it names one.
    fn limited_api(&self, wheel: &OwnWheel, finished: &Finished) -> Result<Option<HashSet<String>>> {
        let minor =
            |(python, abi): (String, String)| python.strip_prefix("cp3").filter(|_| abi == "abi3")?.parse::<u32>().ok();
        let Some(minor) = wheel.interpreters().into_iter().filter_map(minor).min() else { return Ok(None) };
        let tools = finished.tools;
        let include =
            tools.python.join(format!("include/python{}", finished.plan.identity.python.unwrap_or(PythonVersion::OWN)));
        let fetched = tools.toolkit.gcc_programs.as_ref().map(|programs| programs.join("gcc"));
        let mut command = Command::new(fetched.or(tools.installed_compiler.clone()).unwrap_or_default());
        command.args(["-E", "-P", "-x", "c", "-include", "Python.h", "-include", "structmember.h", "/dev/null"]);
        command.arg(format!("-DPy_LIMITED_API=0x03{minor:02x}0000")).arg("-I").arg(include);
        let ran = self.backend.machine.processes.run("query", &mut command)?;
        if !ran.status.success() {
            return Err(Diagnostic::new("cannot read Python's limited API").detail(ran.stderr).failed());
        }
        Ok(Some(header_words(&ran.stdout).map(String::from).collect()))
    }

    fn repair(&self, folder: &Path, finished: &Finished) -> Result<Repaired> {
        let (wheel, tools, backend) = (OwnWheel::read(folder)?, finished.tools, &self.backend);
        let named = ["LD_LIBRARY_PATH", "LIBRARY_PATH"].into_iter().filter_map(|name| backend.build.wrap.env.get(name));
        let mut folders: Vec<_> = named.flat_map(std::env::split_paths).collect();
        folders.extend(["lib64", "lib64/stubs"].map(|name| tools.toolkit.home.join(name)));
        folders.extend(tools.toolkit.gcc_programs.as_ref().map(|programs| programs.with_file_name("lib")));
        let repair = Repair {
            surroundings: &Surroundings::new(folder, &finished.python.packages, &backend.workspace.folder, folders)?,
            variant: &finished.plan.identity,
            bundled_folder: format!("{}.libs", wheel.name()?),
            limited_api: self.limited_api(&wheel, finished)?,
            patchelf: self.patchelf.clone(),
            processes: &backend.machine.processes,
        };
        let repaired = repair.run()?;
        for (file, from) in &repaired.bundled {
            let from = from.strip_prefix(backend.workspace.project()).unwrap_or(from);
            self.note(format!("the wheel brings along `{}`, as `{file}`", from.display()));
        }
        Ok(repaired)
    }

    /// Warns of each `[kernel.NAME]` table that names no library.
    fn unknown_sections(&self, code: &DeviceCode) -> Vec<Diagnostic> {
        let names: Vec<_> = code.sections.iter().map(|section| section.name.as_str()).collect();
        let unknown = self.project.settings.kernel.keys().filter(|name| !names.contains(&name.as_str()));
        let warning = |name: &String| {
            Diagnostic::new(format!("the wheel has no library `{name}` with device code")).help(suggest(name, &names))
        };
        unknown.map(warning).collect()
    }

    fn check_and_lay_out(&self, finished: Finished, folder: &Path) -> Result<VariantFolder> {
        let Finished { plan, answer, shipped, .. } = &finished;
        let (identity, section, settings) = (&plan.identity, &plan.sections[0], &self.project.settings);
        if let Some(note) = passed_note(&steering(&answer.variables), &self.backend.build.wrap) {
            self.note(note);
        }
        unpack_wheel(&answer.wheel, folder)?;
        let repaired = self.repair(folder, &finished)?;
        let code = DeviceCode::read(folder, shipped, &self.backend.workspace.project(), settings, &section.notes)?;
        Error::unless_empty(ErrorKind::Failed, Vec::from_iter(code.emptiness(identity, &answer.variables)))?;

        let mut warnings = Vec::from_iter(code.foreign_warning(identity, &answer.variables));
        warnings.extend(self.unknown_sections(&code));
        // A toolkit's default list is only an offer to the project.
        let is_declared =
            self.request.changes_images() || plan.spec.as_ref().is_some_and(|spec| spec.capabilities.is_some());
        match code.gap(identity, &section.images, &answer.variables) {
            Some(gap) if is_declared => return Err(Error::new(ErrorKind::Failed, [vec![gap], warnings].concat())),
            gap => warnings.extend(gap),
        }
        code.own_choices(&section.images).into_iter().for_each(|note| self.note(note));

        let DeviceCode { files, sections, prebuilt, not_compiled_here, .. } = code;
        let backend = self.backend.build.backend.clone();
        let mut variant = Variant {
            release: !self.request.changes_images(),
            toolchain: finished.versions.clone(),
            min_capability: settings.policy.min_capability,
            extensions: files,
            requires: repaired.requires.into_iter().collect(),
            wrapped: Some(Wrapped { backend, asked: section.images.clone(), not_compiled_here }),
            sections,
            prebuilt,
            ..Variant::unbuilt(identity.clone())
        };
        variant.find_drivers();
        if variant.release {
            Error::unless_empty(ErrorKind::Failed, manifest::unserved(&variant, settings))?;
        }
        warnings.extend(manifest::hollow_kernels(&variant));

        let wheel = OwnWheel::read(folder)?;
        let version = wheel.version()?;
        if version.is_local() {
            self.note(format!("the variant's local version replaces that of the project's {version}"));
        }
        let (folder, of_requirements) = wheel.into_variant(variant, self.sources_hash)?;
        self.warn([warnings, of_requirements].concat())?;
        Ok(folder)
    }
}
