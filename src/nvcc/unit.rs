//! A translation unit: one source and its command line, joined with the compilers that serve it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use super::call::{Call, Way};
use super::command_line::{Additions, CommandLine, RESPONSE_FILE};
use super::compilers::Compilers;
use super::dependency_file::ListedHeaders;
use super::options::{Dialect, NvccFlag, Product, gencodes, images_of, lto_gencodes, names_lto_ir};
use crate::capability::Images;
use crate::digest::Digest;
use crate::error::Result;
use crate::run::{Input, Reads, Step};

/// The folder in which a compile finds its [generated headers](Additions::generated_headers).
pub(crate) const GENERATED: &str = ".cukiln/include";
const ASSEMBLER_DEPFILE: &str = ".cukiln.as.d";

/// What a source is called.
#[derive(Clone)]
pub(crate) struct Naming {
    /// Its path, for people.
    pub label: String,
    /// What it belongs to, such as "section `main`". A message about a step of its compile says so.
    pub owner: String,
    /// It goes into the names of internal symbols. See [`module_id`].
    pub module_id: String,
}

/// Stands in for the id that nvcc makes up of the absolute path and at times the clock.
///
/// It survives edits, and variants share it, so their PTX stays equal. `scope` and `path` must together tell the
/// source from all others of its library.
pub(crate) fn module_id(scope: &str, path: &str) -> String {
    let hash = Digest::of_parts([scope, path]).short();
    let file = path.rsplit('/').next().unwrap_or(path);
    let name: String = file.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    format!("_{}_{}_{name}_{}", &hash[..8], name.len(), &hash[8..])
}

/// Which program compiles a unit, and how.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    /// nvcc's steps run one by one.
    Split,
    /// nvcc runs once.
    Whole(Product),
    /// gcc runs once, and is expected to take these seconds until that has been measured.
    Gcc(f32),
}

/// One source, as one set of compilers compiles it.
pub(crate) struct TranslationUnit {
    pub compilers: Arc<Compilers>,
    /// The source's path, as the command line spells it.
    pub source: String,
    pub(super) naming: Naming,
    pub(super) method: Method,
    pub(super) command_line: Arc<CommandLine>,
    /// The flags that choose its images. They also decide `__CUDA_ARCH_LIST__`.
    pub(super) architectures: Vec<NvccFlag>,
    /// The images to make, if only some of those that the flags name are wanted, as under `--gpu`.
    pub(super) narrowed_to: Option<Images>,
    /// What its call wants in a dependency file, if it wants one.
    pub(super) listed_headers: Option<ListedHeaders>,
}

/// Makes the units of one set of compilers. Those with equal flags and additions share their command line.
pub(crate) struct UnitMaker {
    compilers: Arc<Compilers>,
    /// The number is the address of the additions, which the command line keeps alive.
    command_lines: HashMap<(Dialect, Vec<String>, usize), Arc<CommandLine>>,
}

impl UnitMaker {
    pub fn new(compilers: &Arc<Compilers>) -> Self {
        Self { compilers: compilers.clone(), command_lines: HashMap::new() }
    }

    fn command_line(
        &mut self,
        dialect: Dialect,
        flags: Vec<String>,
        additions: &Arc<Additions>,
    ) -> Result<Arc<CommandLine>> {
        Ok(match self.command_lines.entry((dialect, flags, Arc::as_ptr(additions).addr())) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                let command_line = CommandLine::new(dialect, new.key().1.clone(), additions.clone(), &self.compilers)?;
                new.insert(Arc::new(command_line)).clone()
            }
        })
    }

    /// Makes the translation unit for a call. Further outputs, such as a dependency file, are left to the caller.
    pub fn for_nvcc(&mut self, call: &Call, additions: &Arc<Additions>, naming: Naming) -> Result<TranslationUnit> {
        Ok(TranslationUnit {
            compilers: self.compilers.clone(),
            source: call.source.clone(),
            naming,
            method: if call.way == Way::Whole { Method::Whole(call.product) } else { Method::Split },
            command_line: self.command_line(Dialect::Nvcc, NvccFlag::command_line(&call.flags), additions)?,
            architectures: call.architectures.clone(),
            narrowed_to: None,
            listed_headers: call.dependency_file.as_ref().map(|file| file.listed),
        })
    }

    /// The unit of a C or C++ source that gcc compiles by itself.
    pub fn for_gcc(
        &mut self,
        source: String,
        flags: Vec<String>,
        expected_seconds: f32,
        additions: &Arc<Additions>,
        naming: Naming,
    ) -> Result<TranslationUnit> {
        Ok(TranslationUnit {
            compilers: self.compilers.clone(),
            source,
            naming,
            method: Method::Gcc(expected_seconds),
            command_line: self.command_line(Dialect::Gcc, flags, additions)?,
            architectures: Vec::new(),
            narrowed_to: None,
            listed_headers: None,
        })
    }
}

/// Whether a command names a file, or the folder that holds it.
fn names_file(command: &[String], path: &str) -> bool {
    let folder = path.rsplit_once('/').map(|(folder, _)| folder).filter(|folder| !folder.is_empty());
    let pieces = command.iter().flat_map(|word| word.split(['=', ',', '@']));
    let mut folders = pieces.map(|piece| piece.trim_start_matches("-B").trim_end_matches('/'));
    command.iter().any(|word| word.contains(path)) || folders.any(|named| Some(named) == folder)
}

impl TranslationUnit {
    /// Makes it give only some of the images that its flags name.
    pub fn narrowed_to(self, images: Images) -> Self {
        Self { narrowed_to: Some(images), ..self }
    }

    /// Whether it is another build system's, which must get just what nvcc would give it.
    pub(super) fn is_callers(&self) -> bool {
        self.compilers.mounts.is_callers
    }

    /// Whether its compile starts with a dry run of nvcc's.
    pub fn needs_recipe(&self) -> bool {
        self.method == Method::Split
    }

    /// Its flags, which name no source, no output and no architecture.
    pub fn flags(&self) -> &[String] {
        &self.command_line.flags
    }

    /// The folders in which its compile looks for headers, as far as they are known before it runs.
    pub fn include_path(&self) -> &[String] {
        &self.command_line.reads.search
    }

    /// The images that it is to give, as far as its flags tell.
    pub(super) fn images_to_make(&self) -> Images {
        self.narrowed_to.clone().or_else(|| images_of(&self.architectures)).unwrap_or_default()
    }

    /// The images that its flags name, and that are not to be made.
    pub(super) fn left_out(&self) -> Images {
        let both = images_of(&self.architectures).zip(self.narrowed_to.as_ref());
        both.map(|(named, wanted)| named.without(wanted)).unwrap_or_default()
    }

    /// nvcc with its flags, for all images that they name.
    pub(super) fn nvcc_command(&self) -> Vec<String> {
        self.nvcc_command_with(NvccFlag::command_line(&self.architectures))
    }

    /// nvcc with its flags, for the images that are to be made.
    pub(super) fn narrowed_nvcc_command(&self) -> Vec<String> {
        let options = if self.makes_lto_ir() { lto_gencodes } else { gencodes };
        self.narrowed_to.as_ref().map_or_else(|| self.nvcc_command(), |images| self.nvcc_command_with(options(images)))
    }

    /// Whether it leaves the making of its SASS to the device link.
    pub fn makes_lto_ir(&self) -> bool {
        self.architectures.iter().any(names_lto_ir)
    }

    fn nvcc_command_with(&self, architectures: Vec<String>) -> Vec<String> {
        let program = self.compilers.cuda.iter().map(|cuda| cuda.program("nvcc"));
        program.chain(self.flags().iter().cloned()).chain(architectures).collect()
    }

    /// The folders of the headers that are no part of the project, such as torch's. They differ between variants.
    pub(super) fn system_folders(&self) -> impl Iterator<Item = &str> {
        self.command_line.additions.include_path.iter().filter(|folder| folder.is_system).map(|folder| &*folder.path)
    }

    /// A step on this file. `part` says which architecture or pass, and is empty for a step on all of it.
    pub(super) fn step(&self, kind: &'static str, part: &str, command: Vec<String>, outputs: &[&str]) -> Step {
        let mut place = format!("{}, {}", self.naming.owner, self.compilers.name);
        if part.starts_with(|c: char| c.is_ascii_digit()) {
            place += &format!(", architecture {part}");
        } else if !part.is_empty() {
            place += &format!(", {part}");
        }
        let mut step = self.compilers.step(kind, format!("{} {part}", self.naming.label).trim_end(), command, outputs);
        step.description = format!("{} ({place})", self.naming.label);
        self.seeing_named_files(step)
    }

    /// Lets a step see the working folder if its command names a file that the flags name, and puts those files in its key.
    pub fn seeing_named_files(&self, mut step: Step) -> Step {
        if self.command_line.reads.named_files.iter().any(|path| names_file(&step.action.command, path)) {
            step.action.reads = Some(self.reads_without_preprocessor());
        }
        step
    }

    /// For a step that sees the working folder but runs no preprocessor, and so lists no headers and takes no macro.
    pub(super) fn reads_without_preprocessor(&self) -> Arc<Reads> {
        Arc::new(Reads { depfile: None, lazy_define: None, ..(*self.command_line.reads).clone() })
    }

    /// Lets a step see the working folder and the generated headers, and records what it reads.
    pub(super) fn seeing_folder(&self, mut step: Step) -> Step {
        step.action.reads = Some(self.command_line.reads.clone());
        for (name, text) in &self.command_line.additions.generated_headers {
            step = step.with_input(&format!("{GENERATED}/{name}"), &**text);
        }
        step.with_input(RESPONSE_FILE, Input::Text(self.command_line.response_file.clone()))
    }

    /// Makes a step that sees the working folder also list what its assembler reads, as `.incbin` makes it do.
    ///
    /// `prefix` goes before an option for gcc.
    pub(super) fn with_assembler_depfile(&self, mut step: Step, prefix: &str) -> Step {
        let options = ["-Xassembler", "--MD", "-Xassembler", ASSEMBLER_DEPFILE];
        step.action.command.extend(options.map(|word| format!("{prefix}{word}")));
        let reads = step.action.reads.as_deref().unwrap_or(&self.command_line.reads).clone();
        step.action.reads = Some(Arc::new(Reads { assembler_depfile: Some(ASSEMBLER_DEPFILE), ..reads }));
        step
    }

    /// A hash of all that a split compile depends on, beside its recipe and the files that it reads.
    pub(super) fn fingerprint(&self) -> Digest {
        let CommandLine { additions, response_file, reads, .. } = &*self.command_line;
        let left_out = self.left_out().to_string();
        let define = additions.lazy_define.as_ref().map_or("", |define| &define.name);
        // A caller's line information names its folder.
        let for_caller =
            format!("{:?}", self.is_callers().then_some((self.listed_headers, &self.compilers.mounts.folder)));
        let own = [&*self.source, &self.naming.module_id, response_file, &left_out, define, &for_caller];
        let headers = additions.generated_headers.iter().flat_map(|(name, text)| [name, text]);
        Digest::of_parts(own.into_iter().chain(headers.chain(&reads.named_files).map(String::as_str)))
    }
}
