//! Runs a project's own build once for each variant, and keeps what is needed to repeat any of its compiles.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::backend::{Backend, Hook, REAL_CXX, Target};
use super::build::{check_options, install_tools};
use super::workspace::Workspace;
use crate::config::{OwnBuild, Project};
use crate::engine::Options;
use crate::error::Result;
use crate::event::{Event, Events};
use crate::exec::{End, Object, Server, ServerSettings};
use crate::fatbin::Depth;
use crate::launcher::{Invocation, Launcher, is_probe};
use crate::plan::{Identity, Request};
use crate::process::Processes;
use crate::run::within_deadline;
use crate::toolchain::ToolchainStore;
use crate::util::{remove_folder, strings};

/// What one variant's build has compiled.
pub(crate) struct RehearsedVariant {
    pub identity: Identity,
    /// Each with the path of its source.
    pub nvcc_calls: Vec<(PathBuf, Invocation)>,
    /// The calls of the C++ compiler, links among them.
    pub cxx_calls: Vec<Invocation>,
}

/// The builds of all variants. Their folders are kept aside until this is dropped.
pub(crate) struct Rehearsal {
    pub variants: Vec<RehearsedVariant>,
    /// It is declared before the workspace, so that it goes while the workspace is still locked.
    shelf: Shelf,
    workspace: Workspace,
    /// Holding the store open keeps `cukiln cache clear` from removing the toolchains.
    _store: ToolchainStore,
}

/// The folder in which each variant's workspace lies while another's is in use.
struct Shelf(PathBuf);

impl Shelf {
    fn beside(workspace: &Workspace) -> Result<Self> {
        let shelf = Self(workspace.folder.with_added_extension("variants"));
        remove_folder(&shelf.0)?;
        fs_err::create_dir_all(shelf.calls())?;
        Ok(shelf)
    }

    fn place(&self, variant: &Identity) -> PathBuf {
        self.0.join(variant.name.as_str())
    }

    /// The folder that gets a file for each call of the C++ compiler.
    fn calls(&self) -> PathBuf {
        self.0.join("calls")
    }

    fn script(&self) -> PathBuf {
        // torch knows a compiler's kind by its name.
        self.0.join("g++")
    }

    /// A call as it would have been without the script, which a build may hand to nvcc as `-ccbin $CXX`.
    fn without_script(&self, call: &Invocation) -> Invocation {
        let (script, real) = (self.script(), call.environment.get(REAL_CXX).map_or("g++", String::as_str));
        let arguments = call.arguments.iter().map(|word| word.replace(&*script.to_string_lossy(), real)).collect();
        Invocation { arguments, ..call.clone() }
    }

    /// Writes a script that notes its folder, the real compiler and its arguments, and then starts that compiler.
    fn write_cxx_script(&self) -> Result<PathBuf> {
        let path = self.script();
        let real = format!("\"${REAL_CXX}\"");
        let note = format!(r#"printf '%s\0' "$(pwd -P)" {real} "$@" > "$(mktemp "${{0%/*}}/calls/XXXXXXXX")""#);
        fs_err::write(&path, format!("#!/bin/sh\n{note}\nexec {real} \"$@\"\n"))?;
        fs_err::set_permissions(&path, PermissionsExt::from_mode(0o755))?;
        Ok(path)
    }

    /// The calls that the script has noted since this was last asked.
    fn take_cxx_calls(&self, environment: &BTreeMap<String, String>) -> Result<Vec<Invocation>> {
        let mut calls = Vec::new();
        for entry in fs_err::read_dir(self.calls())? {
            let path = entry?.path();
            let noted = fs_err::read(&path)?;
            fs_err::remove_file(path)?;
            let words = strings(String::from_utf8_lossy(&noted).split_terminator('\0'));
            if let [folder, program, arguments @ ..] = &words[..] {
                let (program, arguments, environment) = (program.clone(), arguments.to_vec(), environment.clone());
                calls.push(Invocation { program, folder: folder.into(), arguments, environment });
            }
        }
        calls.retain(|call| !is_probe(call));
        calls.sort_by(|a, b| a.arguments.cmp(&b.arguments));
        Ok(calls)
    }
}

impl Drop for Shelf {
    fn drop(&mut self) {
        // The next rehearsal removes what is left.
        let _ = remove_folder(&self.0);
    }
}

/// Builds each variant, and puts its workspace on the shelf.
async fn build_each(
    project: &Project,
    options: &Options,
    backend: &Backend<'_>,
    server: &Server,
    shelf: &Shelf,
) -> Result<Vec<RehearsedVariant>> {
    let request = Request { host_only: true, ..options.request.clone() };
    let (plan, tools) = install_tools(project, &request, options, backend).await?;
    let mut variants = Vec::new();
    for variant in &plan.variants {
        let (Some(spec), Some(section)) = (&variant.spec, variant.sections.first()) else { continue };
        let identity = &variant.identity;
        let target = Target { identity, tools: &tools[&identity.name], images: Some(&section.images), recorder: None };
        backend.copy_project()?;
        let (python, _) = backend.install_packages(spec, target).await?;
        (backend.machine.events)(Event::Status(format!("Building {} with {}", identity.name, backend.build.backend)));
        backend.call(Hook::Wheel, &python, target)?;

        let (shipped, cxx_calls) = (server.take_shipped(), shelf.take_cxx_calls(&backend.build.wrap.env)?);
        // A backend may have removed the folders that it compiled in.
        let of_nvcc = shipped.objects().flat_map(|object| [Some(&*object.invocation.folder), object.path.parent()]);
        for folder in of_nvcc.flatten().chain(cxx_calls.iter().map(|call| &*call.folder)) {
            if folder.starts_with(&backend.workspace.folder) {
                fs_err::create_dir_all(folder)?;
            }
        }
        fs_err::rename(&backend.workspace.folder, shelf.place(identity))?;
        let of_object = |object: &Object| (object.source_path(), shelf.without_script(&object.invocation));
        let nvcc_calls = shipped.objects().map(of_object).collect();
        variants.push(RehearsedVariant { identity: identity.clone(), nvcc_calls, cxx_calls });
    }
    Ok(variants)
}

impl Rehearsal {
    /// Builds a wrapped project, whose own build is `own`. It writes nothing to the project but its lock.
    pub async fn run(
        project: &Project,
        own: &OwnBuild,
        options: &Options,
        processes: &Arc<Processes>,
        events: &Events,
    ) -> Result<Self> {
        check_options(project, options)?;
        let store = ToolchainStore::for_variants_of(project, options.access, processes, events)?;
        let settings = ServerSettings::new(options, Depth::Headers, false, events);
        let server = Server::start(Launcher::open(options, processes, events)?, settings, events)?;
        let mut backend = Backend::open(own, options, &store, server.machine())?;
        let shelf = Shelf::beside(&backend.workspace)?;
        backend.server = Some(server.socket());
        backend.cxx_script = Some(shelf.write_cxx_script()?);
        let variants = within_deadline(processes, build_each(project, options, &backend, &server, &shelf)).await;
        let workspace = backend.workspace;
        store.save_or_warn();
        server.stop(if variants.is_ok() { End::Success } else { End::Failure }).await?;
        Ok(Self { variants: variants?, shelf, workspace, _store: store })
    }

    /// Gives events whose steps name the files of the project's copy by their paths in the project.
    pub fn with_short_paths(own: &OwnBuild, events: &Events) -> Result<Events> {
        Workspace::with_short_paths(own, events)
    }

    /// The copy of the project, which is there during [`Self::visit`].
    pub fn copy(&self) -> PathBuf {
        self.workspace.project()
    }

    /// Does some work while the workspace is as a variant's build has left it, or as the last such work did.
    pub async fn visit<T>(&self, variant: &Identity, work: impl Future<Output = Result<T>>) -> Result<T> {
        let (aside, in_use): (_, &Path) = (self.shelf.place(variant), &self.workspace.folder);
        fs_err::rename(&aside, in_use)?;
        let result = work.await;
        fs_err::rename(in_use, aside)?;
        result
    }
}
