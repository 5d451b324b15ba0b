//! Will it run there? A verdict for each variant, section and GPU.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use super::{Manifest, Source, Variant, is_wheel};
use crate::capability::{CudaVersion, Device, Gpu, Judgement, Kind, Verdict, judge};
use crate::error::{Diagnostic, Result, suggest};
use crate::fatbin::{Depth, Image, Module, UnknownImage, read_path};
use crate::plan::SectionOf;
use crate::util::count;

/// Something to check or compare: a build that has a manifest, or any binary.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Subject {
    /// A build, as its manifest describes it.
    Build(Manifest),
    /// A file or a folder, as read from its bytes.
    Binary {
        /// The last part of its path.
        name: String,
        /// Its device code.
        modules: Vec<Module>,
    },
}

/// Files that are judged together: a section, or one foreign binary.
pub(super) struct Part<'a> {
    pub variant: Option<&'a str>,
    pub section: Option<&'a str>,
    pub cuda: Option<CudaVersion>,
    require: Option<&'a [Gpu]>,
    pub sources: Vec<SourceImages<'a>>,
    /// In a foreign or prebuilt binary, the relocatable modules that its device links have merged.
    pub link_inputs: Vec<SourceImages<'a>>,
}

/// The images of one source file, or of one module of a foreign binary.
pub(super) struct SourceImages<'a> {
    /// `None` in a foreign binary, which names no sources.
    pub path: Option<&'a str>,
    pub images: &'a [Image],
    pub unknown_images: &'a [UnknownImage],
    /// See [`Module::device_link`].
    pub device_link: bool,
}

impl<'a> From<&'a Source> for SourceImages<'a> {
    fn from(source: &'a Source) -> Self {
        Self {
            path: Some(&source.path),
            images: &source.images,
            unknown_images: &source.unknown_images,
            device_link: source.device_link,
        }
    }
}

impl<'a> From<&'a Module> for SourceImages<'a> {
    fn from(module: &'a Module) -> Self {
        Self {
            path: None,
            images: &module.images,
            unknown_images: &module.unknown_images,
            device_link: module.device_link,
        }
    }
}

impl SourceImages<'_> {
    /// How its code runs on a device. The driver loads each container by itself, so the worst of them counts.
    pub fn judge(&self, cuda: Option<CudaVersion>, device: Device, driver: Option<u32>) -> Judgement {
        let mut containers = BTreeMap::<_, Vec<_>>::new();
        for image in self.images {
            containers.entry(image.container).or_default().push(image.loadable(cuda));
        }
        let judgements = containers.values().map(|images| judge(images, device, driver));
        let mut worst = judgements.min_by_key(|found| found.verdict).unwrap_or_else(|| judge(&[], device, driver));
        if let Some(unknown) = self.unknown_images.first().filter(|_| worst.verdict == Verdict::None) {
            worst.verdict = Verdict::Unknown;
            worst.reason =
                format!("an image of the unknown kind {:#x} may load, and no other does", unknown.entry_kind);
        }
        worst
    }
}

impl Subject {
    /// A folder's manifest is believed only if the files beside it are the ones that it describes.
    pub fn read(path: &Path) -> Result<Self> {
        if Manifest::is_at(path) {
            return Ok(Self::Build(Manifest::read_checked(path)?));
        }
        // A foreign wheel, or one whose library was changed after packing, is read for itself.
        if is_wheel(path)
            && let Ok(manifest) = Manifest::read(path)
        {
            return Ok(Self::Build(manifest));
        }
        let modules = read_path(path, Depth::Kernels)?;
        let name = path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned();
        Ok(Self::Binary { name, modules })
    }

    pub(super) fn parts(&self) -> Vec<Part<'_>> {
        match self {
            Self::Build(manifest) => parts_of_build(manifest),
            Self::Binary { name, modules } => parts_of_binary(name, modules),
        }
    }
}

/// A part for each section that has device code.
fn parts_of_build(manifest: &Manifest) -> Vec<Part<'_>> {
    let mut parts = Vec::new();
    for variant in &manifest.variants {
        let with_code = variant.all_sections().filter(|section| !section.sources.is_empty());
        parts.extend(with_code.map(|section| Part::of_section(variant, section)));
    }
    parts
}

/// A part for each file that has device code.
fn parts_of_binary<'a>(name: &'a str, modules: &'a [Module]) -> Vec<Part<'a>> {
    let mut files = BTreeMap::<&str, Vec<_>>::new();
    // The device link of PTX alone is an empty container.
    let has_code =
        |module: &&Module| module.device_link || !module.images.is_empty() || !module.unknown_images.is_empty();
    for module in modules.iter().filter(has_code) {
        files.entry(if module.file.is_empty() { name } else { &module.file }).or_default().push(module);
    }
    let mut parts = Vec::new();
    for (file, modules) in files {
        let is_linked = modules.iter().any(|module| !module.relocatable);
        let (inputs, loaded): (Vec<_>, Vec<_>) =
            modules.into_iter().partition(|module| is_linked && module.relocatable);
        let [link_inputs, sources] =
            [inputs, loaded].map(|modules| modules.into_iter().map(SourceImages::from).collect());
        parts.push(Part { variant: Some(file), section: None, cuda: None, require: None, sources, link_inputs });
    }
    parts
}

/// One verdict.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// For a foreign binary, its file name.
    pub variant: Option<String>,
    /// `None` for a foreign binary.
    pub section: Option<String>,
    /// The GPU that was asked about.
    pub gpu: Gpu,
    /// That GPU's compute capability.
    pub capability: Device,
    /// The worst verdict of any source or module.
    pub verdict: Verdict,
    /// Which image runs, or why none does.
    pub reason: String,
    /// False where the section's own `require` leaves this GPU out.
    pub required: bool,
    /// How many sources or modules have each verdict.
    pub modules: BTreeMap<Verdict, usize>,
}

impl<'a> Part<'a> {
    pub fn of_section(variant: &'a Variant, section: &'a SectionOf<Source>) -> Self {
        let (inputs, loaded): (Vec<_>, Vec<_>) = section.sources.iter().partition(|source| source.link_input);
        let [link_inputs, sources] =
            [inputs, loaded].map(|sources| sources.into_iter().map(SourceImages::from).collect());
        // Prebuilt code may come from any toolkit, which each of its images names.
        let is_own = variant.sections.iter().any(|own| std::ptr::eq(own, section));
        Self {
            variant: Some(variant.identity.name.as_str()),
            section: Some(&section.name),
            cuda: variant.identity.cuda.filter(|_| is_own),
            require: section.require.as_deref(),
            sources,
            link_inputs,
        }
    }

    /// An input with nothing for a device, which a link for that device leaves out without a word.
    ///
    /// Where there are several links, it is not known which inputs belong to which.
    pub fn unlinked_input(&self, device: Device) -> Option<(&SourceImages<'a>, Judgement)> {
        let has_one_link = self.sources.iter().filter(|source| source.device_link).count() == 1;
        let compiled = |input: &&SourceImages| !input.images.iter().any(|image| image.kind == Kind::LtoIr);
        let mut judged =
            self.link_inputs.iter().filter(compiled).map(|input| (input, input.judge(self.cuda, device, None)));
        judged.find(|(_, found)| has_one_link && found.verdict == Verdict::None)
    }

    /// How one of its sources runs on a device.
    ///
    /// Where the SASS of a device link does not load, the driver links again, if every input has a cubin or PTX for it.
    pub fn judge(&self, source: &SourceImages, device: Device, driver: Option<u32>) -> Judgement {
        let own = source.judge(self.cuda, device, driver);
        if !source.device_link {
            return own;
        }
        if own.verdict > Verdict::Unknown {
            let Some((input, lacking)) = self.unlinked_input(device) else { return own };
            let reason = format!("the device link lacks {}: {}", input.path.unwrap_or("an input"), lacking.reason);
            return Judgement { reason, ..lacking };
        }
        let inputs = self.link_inputs.iter().map(|input| input.judge(self.cuda, device, driver));
        let Some(mut worst) = inputs.min_by_key(|found| found.verdict) else { return own };
        worst.verdict = worst.verdict.min(Verdict::Jit);
        if worst.verdict == Verdict::Jit {
            worst.reason += ", and links again";
        }
        if worst.verdict >= own.verdict { worst } else { own }
    }

    /// Each source is judged alone and the worst counts, since a union would hide gaps.
    fn check(&self, gpu: &Gpu, driver: Option<u32>) -> Option<Check> {
        let judged = |source: &SourceImages| self.judge(source, gpu.device, driver);
        let all: Vec<_> = self.sources.iter().map(|source| (source.path, judged(source))).collect();
        let mut modules = BTreeMap::new();
        for (_, found) in &all {
            *modules.entry(found.verdict).or_default() += 1;
        }
        let (path, worst) = all.iter().min_by_key(|(_, found)| found.verdict)?;
        let reason = match path {
            None => format!("{} of {}: {}", modules[&worst.verdict], count(all.len(), "module"), worst.reason),
            Some(path) if modules.len() > 1 => format!("{path}: {}", worst.reason),
            Some(_) => worst.reason.clone(),
        };
        let required = self
            .require
            .is_none_or(|list| list.iter().any(|listed| listed.device.canonical() == gpu.device.canonical()));
        let variant = self.variant.map(String::from);
        let section = self.section.map(String::from);
        Some(Check {
            variant,
            section,
            gpu: gpu.clone(),
            capability: gpu.device,
            verdict: worst.verdict,
            reason,
            required,
            modules,
        })
    }
}

/// Judges every section that has device code, or only the named `sections`.
pub fn check(subject: &Subject, gpus: &[Gpu], driver: Option<u32>, sections: &[String]) -> Result<Vec<Check>> {
    let parts = subject.parts();
    let mut known: Vec<_> = parts.iter().filter_map(|part| part.section).collect();
    known.sort_unstable();
    known.dedup();
    if let Some(unknown) = sections.iter().find(|name| !known.contains(&name.as_str())) {
        return Err(Diagnostic::new(format!("no variant has device code for a section `{unknown}`"))
            .help(suggest(unknown, &known))
            .input());
    }
    let chosen =
        parts.iter().filter(|part| sections.is_empty() || sections.iter().any(|name| Some(&**name) == part.section));
    Ok(chosen.flat_map(|part| gpus.iter().filter_map(|gpu| part.check(gpu, driver))).collect())
}
