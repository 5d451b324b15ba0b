//! Holds the compile lines that the tables give against those that the script would run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::conversion::Conversion;
use super::flags::{include_folder, is_plumbing, parse};
use super::run::{Build, Compile, compiled_by};
use super::toolkits::target_version;
use crate::capability::{CudaVersion, Images};
use crate::engine::PlannedBuild;
use crate::frontend::arguments;
use crate::listing::some_of;
use crate::nvcc::{NvccFlag, NvccOption, RELATIVE_PATHS, Tool, images_of};
use crate::util::join;

/// How the flags begin that cukiln gives to every compile, and that change nothing of what a program does.
const CUKILNS_OWN: [&str; 5] = ["-Wno-deprecated-gpu-targets", "-Xcompiler=-fPIC,", "-fno-gnu-unique", "-fwrapv", "-x"];
/// It only holds a source to the `stable-abi` that the tables declare.
const TARGET_MACRO: &str = "TORCH_TARGET_VERSION";

/// What a command line comes to.
#[derive(Default)]
struct Effect {
    /// The values of the macros that are defined in the end, by their names.
    macros: BTreeMap<String, String>,
    /// The project's include folders, in their order.
    include: Vec<String>,
    standard: Option<String>,
    level: Option<String>,
    images: Images,
    others: BTreeSet<String>,
}

impl Effect {
    fn of(conversion: &Conversion, words: &[String], is_cuda: bool, folder: &Path) -> Self {
        use NvccOption::*;
        let flags = parse(words, is_cuda);
        let mut effect = Self { images: images_of(&flags).filter(|_| is_cuda).unwrap_or_default(), ..Self::default() };
        for flag in flags.iter().filter(|flag| !is_plumbing(flag) && !flag.chooses_images() && !flag.is_input()) {
            let line = conversion.own_words(flag).join(" ");
            let value = flag.value().unwrap_or_default().replace(&format!("{}/", conversion.root.display()), "");
            if let Some(path) = include_folder(flag) {
                let own = conversion.own_path(folder, path).filter(|own| !effect.include.contains(own));
                // One that the project lacks is of no use, or has been named as one that the script makes.
                let own = own.filter(|own| conversion.root.join(own).is_dir());
                effect.include.extend(own);
                continue;
            }
            match flag.option() {
                Some(Define) => {
                    let (name, text) = value.split_once('=').unwrap_or((&value, "1"));
                    let version = target_version(text).filter(|_| name == TARGET_MACRO);
                    effect
                        .macros
                        .insert(name.to_owned(), version.map_or(text.to_owned(), |version| version.to_string()));
                }
                Some(Undefine) => _ = effect.macros.remove(&value),
                Some(Standard) => effect.standard = Some(value),
                Some(Optimize) => effect.level = Some(value),
                _ if let Some(standard) = line.strip_prefix("-std=") => effect.standard = Some(standard.to_owned()),
                _ if let Some(level) = line.strip_prefix("-O") => effect.level = Some(level.to_owned()),
                Some(
                    DeviceCompile | RelocatableDeviceCode | HostCompiler | Library | LibraryPath | PassOn(Tool::Linker),
                ) => {}
                _ if CUKILNS_OWN.iter().chain(&RELATIVE_PATHS).any(|start| line.starts_with(start)) => {}
                _ => _ = effect.others.insert(line),
            }
        }
        effect.others.extend(NvccFlag::are_relocatable(&flags).then(|| "-rdc=true".to_owned()));
        effect
    }
}

/// The differences of one compile, each with whether it is harmful.
fn differences(script: &Effect, planned: &Effect, compile: &Compile) -> Vec<(bool, String)> {
    let mut found = Vec::new();
    for name in script.macros.keys().chain(planned.macros.keys()).collect::<BTreeSet<_>>() {
        match (script.macros.get(name), planned.macros.get(name)) {
            (Some(theirs), Some(ours)) if theirs == ours => {}
            (Some(theirs), Some(ours)) => {
                found.push((name != TARGET_MACRO, format!("the macro {name} is {ours} and not {theirs}")))
            }
            (Some(_), None) => found.push((true, format!("the macro {name} is not defined"))),
            (None, _) => found.push((name != TARGET_MACRO, format!("the macro {name} is defined"))),
        }
    }
    found.extend(script.others.difference(&planned.others).map(|flag| (true, format!("`{flag}` is lost"))));
    // torch gives this to every CUDA source, and it only allows more.
    found.extend(
        planned
            .others
            .difference(&script.others)
            .map(|flag| (flag != "--expt-relaxed-constexpr", format!("`{flag}` is added"))),
    );
    if !planned.include.starts_with(&script.include) {
        found.push((
            true,
            format!("the include path is `{}` and not `{}`", planned.include.join(":"), script.include.join(":")),
        ));
    }
    if let Some((theirs, ours)) =
        script.standard.as_ref().zip(planned.standard.as_ref()).filter(|(theirs, ours)| theirs != ours)
    {
        found.push((true, format!("the standard is {ours} and not {theirs}")));
    }
    if script.level != planned.level {
        let level = planned.level.as_deref().unwrap_or_default();
        found.push((script.level.is_some(), format!("host code is optimised with -O{level}")));
    }
    if compile.is_cuda && !compile.follows_list {
        let (lost, added) = (script.images.without(&planned.images), planned.images.without(&script.images));
        found.extend((!lost.is_empty()).then(|| (true, format!("{lost} is not built"))));
        found.extend((!added.is_empty()).then(|| (false, format!("{added} is built too"))));
    }
    found
}

/// Names the capabilities that the user has asked for and that the script builds for no source.
pub(super) fn name_ignored_capabilities(conversion: &mut Conversion, builds: &[Build], wanted: &Images) {
    let mut toolkits_by_gap = BTreeMap::<String, BTreeSet<_>>::new();
    for build in builds {
        let groups = build.extensions.iter().flat_map(|extension| &extension.groups);
        let images: Vec<_> = groups.filter(|group| group.is_cuda).map(|group| &group.images).collect();
        // A section that names no capabilities gets each variant's.
        let Some(cuda) = build.spec.cuda.filter(|_| !images.iter().any(|own| own.is_empty())) else { continue };
        let built = compiled_by(&images.iter().fold(Images::default(), |all, own| all.union(own)), cuda);
        if let Some(gap) = built.gap(&compiled_by(wanted, cuda)) {
            toolkits_by_gap.entry(gap).or_default().insert(cuda);
        }
    }
    for (gap, toolkits) in toolkits_by_gap {
        conversion.differences.harmful(format!(
            "the script builds no {gap}{}, although asked to; if it has a variable of its own for capabilities, set that",
            with_some(&toolkits, builds)
        ));
    }
}

/// Words that name the toolkits for which something holds, unless it holds for all builds.
fn with_some(toolkits: &BTreeSet<CudaVersion>, builds: &[Build]) -> String {
    if toolkits.len() < builds.len() { format!(" with CUDA {}", join(toolkits, ", ")) } else { String::new() }
}

/// Names each difference between the script's builds and the variants of `planned`, which has one for each of them.
pub(super) fn compare(conversion: &mut Conversion, builds: &[Build], planned: &PlannedBuild) {
    // Each difference is named once, with the sources and the toolkits that have it.
    let mut all = BTreeMap::<(bool, String), (BTreeSet<String>, BTreeSet<_>)>::new();
    for build in builds {
        let variant = planned.plan.variants.iter().find(|variant| variant.identity.cuda == build.spec.cuda);
        let specs = variant.map(|variant| planned.source_specs(variant)).unwrap_or_default();
        let mut unmatched: BTreeMap<_, _> = specs
            .iter()
            .map(|spec| ((spec.settings.extension.clone().unwrap_or_default(), spec.path.clone()), spec))
            .collect();
        let mut found = Vec::new();
        for compile in &build.compiles {
            let Some(spec) = unmatched.remove(&(compile.module.clone(), compile.source.clone())) else {
                found.push((&compile.source, (true, format!("`{}` is not given the object", compile.module))));
                continue;
            };
            let mut script = Effect::of(conversion, &compile.words, compile.is_cuda, &compile.folder);
            // What the toolkit cannot compile, the script could not have built either.
            script.images = build.spec.cuda.map(|cuda| compiled_by(&script.images, cuda)).unwrap_or_default();
            let ours = Effect::of(conversion, &arguments(spec, &build.toolset), compile.is_cuda, &conversion.root);
            found.extend(
                differences(&script, &ours, compile).into_iter().map(|difference| (&compile.source, difference)),
            );
        }
        found.extend(
            unmatched.iter().map(|((module, path), _)| (path, (true, format!("`{module}` is also given the object")))),
        );
        for (source, difference) in found {
            let (sources, toolkits) = all.entry(difference).or_default();
            sources.insert(source.clone());
            toolkits.extend(build.spec.cuda);
        }
    }
    for ((is_harmful, what), (sources, toolkits)) in all {
        let when = with_some(&toolkits, builds);
        if is_harmful {
            conversion.differences.harmful(format!("{what}{when}, for {}", some_of(sources)));
        } else {
            conversion
                .differences
                .harmless(format!("{what}{when}, for {}", crate::util::count(sources.len(), "source")));
        }
    }
}
