//! Cuts a variant into batches of sources. Each becomes a small project of its own that holds only the files which it
//! can include, so that an edit elsewhere leaves its derivation alone.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::super::sources::files_of;
use crate::capability::Images;
use crate::config::{Language, Project, Section, project_path};
use crate::error::{Diagnostic, Result};
use crate::package::Content;
use crate::package::nix::Files;
use crate::plan::VariantPlan;

const SOURCES_IN_A_BATCH: usize = 8;
/// The top folders of torch's headers.
const TORCH_FOLDERS: [&str; 8] = ["torch/", "ATen/", "c10/", "caffe2/", "THC/", "pybind11/", "fmt/", "sleef"];

/// Some sources that have the same sections and images.
pub(super) struct Batch {
    pub name: String,
    pub sources: Vec<String>,
    /// Of its CUDA sources.
    pub images: BTreeMap<String, Images>,
    pub libraries: BTreeSet<&'static str>,
    /// Its project, with a `build.toml` of its own.
    pub files: Files,
    pub uses_torch: bool,
    pub uses_ops_name: bool,
}

/// The project's files that sections' flags name.
pub(super) fn named_by_flags<'a>(project: &Project, sections: impl Iterator<Item = &'a Section>) -> Vec<String> {
    let flags = sections.flat_map(|section| section.cuda_flags.iter().chain(&section.cxx_flags));
    let words = flags.flat_map(|flag| flag.text.split(['=', ',', '@', ' '])).filter_map(|word| project_path(word).ok());
    words.filter(|path| project.root.join(path).is_file()).collect()
}

impl Batch {
    /// Follows `#include` lines, whatever `#if` they stand in.
    fn gather(&mut self, project: &Project, sections: &[&Section]) -> Result<()> {
        let flags = sections.iter().flat_map(|section| section.cuda_flags.iter().chain(&section.cxx_flags));
        let from_flags = flags
            .filter_map(|flag| project_path(flag.text.strip_prefix("-I").unwrap_or(&flag.text)).ok())
            .filter(|path| project.root.join(path).is_dir());
        let search: Vec<_> = sections
            .iter()
            .flat_map(|section| section.include.clone())
            .chain(["csrc".to_owned()])
            .chain(from_flags)
            .collect();
        self.files.extend(
            search.iter().filter(|folder| project.root.join(folder).is_dir()).map(|folder| (folder.clone(), None)),
        );
        let mut pending = [self.sources.clone(), named_by_flags(project, sections.iter().copied())].concat();
        while let Some(path) = pending.pop() {
            if self.files.insert(path.clone(), Some(Content::File(project.root.join(&path)))).is_some() {
                continue;
            }
            let text = String::from_utf8_lossy(&fs_err::read(project.root.join(&path))?).into_owned();
            self.uses_ops_name |= text.contains("TORCH_EXTENSION_NAME");
            let directives = text.lines().filter_map(|line| {
                line.trim_start_matches(['\u{feff}', ' ', '\t']).strip_prefix('#')?.trim_start().strip_prefix("include")
            });
            for rest in directives.chain(text.split("__has_include").skip(1)) {
                let Some(name) = rest.lines().next().and_then(|line| line.split(['<', '>', '"']).nth(1)) else {
                    // A macro names the file, so it could be any.
                    self.uses_torch = true;
                    pending.extend(files_of(project, sections.iter().copied()));
                    continue;
                };
                self.uses_torch |= TORCH_FOLDERS.iter().any(|folder| name.starts_with(folder));
                let folders = [path.rsplit_once('/').map_or(".", |(folder, _)| folder)]
                    .into_iter()
                    .chain(search.iter().map(String::as_str));
                pending.extend(
                    folders
                        .filter_map(|folder| project_path(&format!("{folder}/{name}")).ok())
                        .filter(|found| project.root.join(found).is_file()),
                );
            }
        }
        Ok(())
    }

    /// Writes a `build.toml` whose one section compiles these sources as the whole project would.
    fn describe(
        &mut self,
        project: &Project,
        plan: &VariantPlan,
        sections: &[&Section],
        release: &Images,
    ) -> Result<()> {
        let backend = &plan.identity.backend;
        let texts = |flags: fn(&Section) -> &Vec<crate::config::Flag>| {
            sections.iter().flat_map(|section| flags(section)).map(|flag| &flag.text).collect::<Vec<_>>()
        };
        let mut section = json!({
            "backend": backend,
            "src": self.sources,
            "depends": sections.iter().flat_map(|section| &section.libraries).collect::<Vec<_>>(),
            "include": sections.iter().flat_map(|section| &section.include).collect::<Vec<_>>(),
            "cxx-flags": texts(|section| &section.cxx_flags),
        });
        if !release.is_empty() {
            section["cuda-flags"] = json!(texts(|section| &section.cuda_flags));
            section["cuda-capabilities"] = json!(crate::util::strings(release.entries()));
        }
        let mut build = json!({"general": {"name": project.general.name, "backends": [backend]}, "torch": {"src": []}, "kernel": {&sections[0].name: section}});
        plan.identity.stable_abi.iter().for_each(|abi| build["torch"]["stable-abi"] = json!(abi));
        let settings = project
            .settings
            .policy
            .compression
            .as_ref()
            .map_or(json!({}), |mode| json!({"policy": {"compression": mode}}));
        for (name, value) in [("build.toml", build), ("cukiln.toml", settings)] {
            let text = toml::to_string(&value)
                .map_err(|error| Diagnostic::new(format!("cannot write {name}: {error}")).failed())?;
            self.files.insert(name.to_owned(), Some(text.into()));
        }
        Ok(())
    }
}

pub(super) fn batches(project: &Project, plan: &VariantPlan) -> Result<Vec<Batch>> {
    let planned: BTreeMap<_, _> =
        plan.sections.iter().flat_map(|section| &section.sources).map(|source| (&*source.path, source)).collect();
    let mut groups = BTreeMap::<_, (Vec<&Section>, Images, Vec<String>)>::new();
    for (path, sections) in plan.spec.iter().flat_map(|spec| project.sources_for(spec)) {
        let release = planned.get(path).map(|source| source.release.clone()).unwrap_or_default();
        if Language::of(path) != Some(Language::Cuda) || !release.is_empty() {
            let key = (sections.iter().map(|section| &section.name).collect::<Vec<_>>(), release.to_string());
            groups.entry(key).or_insert((sections, release, Vec::new())).2.push(path.to_owned());
        }
    }
    let mut batches = Vec::new();
    for (sections, release, sources) in groups.values() {
        for (index, sources) in sources.chunks(SOURCES_IN_A_BATCH).enumerate() {
            let section = sections[0].backend.map_or("binding", |_| &sections[0].name);
            let mut batch = Batch {
                name: if index == 0 { section.to_owned() } else { format!("{section}-{}", index + 1) },
                sources: sources.to_vec(),
                images: sources
                    .iter()
                    .filter_map(|path| Some((path.clone(), planned.get(&**path)?.images.clone())))
                    .collect(),
                libraries: sections.iter().flat_map(|section| section.libraries.iter().copied()).collect(),
                files: Files::new(),
                uses_torch: false,
                uses_ops_name: false,
            };
            batch.gather(project, sections)?;
            batch.describe(project, plan, sections, release)?;
            batches.push(batch);
        }
    }
    Ok(batches)
}
