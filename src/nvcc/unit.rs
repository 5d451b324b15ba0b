//! A translation unit: a compile request, joined with the compilers that serve it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use super::command_line::{CommandLine, RESPONSE_FILE, shell_safe};
use super::compilers::{Compilers, mounted};
use super::options::NvccFlag;
use super::request::{Arguments, CompileRequest, CudaFlags, GENERATED, LanguageFlags};
use crate::capability::Images;
use crate::digest::Digest;
use crate::error::Result;
use crate::run::{Input, Reads, Step};
use crate::toolchain::Role;

const ASSEMBLER_DEPFILE: &str = ".cukiln.as.d";

/// One source, as one variant compiles it. See [`CompileRequest`] for the fields that it takes over.
#[derive(Clone)]
pub(crate) struct TranslationUnit {
    pub path: String,
    pub images: Images,
    pub release_images: Images,
    pub(super) module_id: String,
    pub arguments: Arc<Arguments>,
    pub compilers: Arc<Compilers>,
    pub(super) command_line: Arc<CommandLine>,
}

/// Whether a command names a file, or the folder that holds it.
fn names_file(command: &[String], path: &str) -> bool {
    let folder = path.rsplit_once('/').map(|(folder, _)| folder).filter(|folder| !folder.is_empty());
    let pieces = command.iter().flat_map(|word| word.split(['=', ',', '@']));
    let mut folders = pieces.map(|piece| piece.trim_start_matches("-B").trim_end_matches('/'));
    command.iter().any(|word| word.contains(path)) || folders.any(|named| Some(named) == folder)
}

impl TranslationUnit {
    /// One for each request, in their order.
    pub fn all(requests: Vec<CompileRequest>, compilers: &Arc<Compilers>) -> Result<Vec<Arc<Self>>> {
        let mut command_lines = HashMap::new();
        let mut units = Vec::new();
        for CompileRequest { path, images, release_images, module_id, arguments } in requests {
            let command_line = match command_lines.entry(Arc::as_ptr(&arguments)) {
                Entry::Occupied(known) => Arc::clone(known.get()),
                Entry::Vacant(new) => new.insert(Arc::new(CommandLine::new(&arguments, compilers)?)).clone(),
            };
            let compilers = compilers.clone();
            units.push(Arc::new(Self { path, images, release_images, module_id, arguments, compilers, command_line }));
        }
        Ok(units)
    }

    /// The same file, built for other images.
    pub fn with_images(&self, images: Images) -> Self {
        Self { release_images: images.clone(), images, ..self.clone() }
    }

    /// The sections that list it.
    pub fn sections(&self) -> &[String] {
        &self.arguments.sections
    }

    pub fn is_cuda(&self) -> bool {
        matches!(self.arguments.flags, LanguageFlags::Cuda(_))
    }

    /// Whether its device code needs a device link.
    pub fn is_relocatable(&self) -> bool {
        matches!(self.arguments.flags, LanguageFlags::Cuda(CudaFlags { relocatable: true, .. }))
    }

    pub fn uses_openmp(&self) -> bool {
        self.command_line.pieces().any(|piece| piece == "-fopenmp")
    }

    pub fn has_debug_information(&self) -> bool {
        self.command_line.pieces().any(|piece| piece.starts_with("-g") || ["-G", "--debug"].contains(&piece))
    }

    /// The flags that say how its fatbin is compressed.
    pub fn packing_flags(&self) -> Vec<String> {
        let flags = NvccFlag::parse(&self.command_line.flags);
        NvccFlag::command_line(flags.iter().filter(|flag| flag.steers_packing()))
    }

    /// The path as a command's argument, where it must not look like an option.
    pub(super) fn argument(&self) -> String {
        if self.path.starts_with(['-', '@']) { format!("./{}", self.path) } else { self.path.clone() }
    }

    /// Whether nvcc can put the path on a shell line.
    pub(super) fn has_plain_path(&self) -> bool {
        shell_safe(&self.path) && !self.path.contains([',', '='])
    }

    /// The folders of the framework's and Python's headers, which differ between variants.
    pub(super) fn framework_folders(&self) -> impl Iterator<Item = &str> {
        self.arguments.include_path.iter().filter(|folder| folder.is_system).map(|folder| &*folder.path)
    }

    /// Whether a path that a step read is that of a header of the framework, of Python or of the compilers.
    pub(super) fn is_of_toolchain(&self, path: &str) -> bool {
        let in_toolkit = path.starts_with(&mounted(&Role::Cuda, ""));
        in_toolkit || self.framework_folders().any(|folder| path.starts_with(folder))
    }

    /// A step on this file. `part` says which architecture or pass, and is empty for a step on all of it.
    pub(super) fn step(&self, kind: &'static str, part: &str, command: Vec<String>, outputs: &[&str]) -> Step {
        let mut place = format!("section `{}`, {}", self.sections().join("`, `"), self.compilers.variant);
        if part.starts_with(|c: char| c.is_ascii_digit()) {
            place += &format!(", architecture {part}");
        } else if !part.is_empty() {
            place += &format!(", {part}");
        }
        let mut step = self.compilers.step(kind, format!("{} {part}", self.path).trim_end(), command, outputs);
        step.description = format!("{} ({place})", self.path);
        self.seeing_named_files(step)
    }

    /// Lets a step see the project if its command names a file that the flags name, and puts those files in its key.
    pub fn seeing_named_files(&self, mut step: Step) -> Step {
        if self.command_line.reads.named_files.iter().any(|path| names_file(&step.action.command, path)) {
            step.action.reads = Some(self.reads_without_preprocessor());
        }
        step
    }

    /// For a step that sees the project but runs no preprocessor, and so lists no headers and takes no macro.
    pub(super) fn reads_without_preprocessor(&self) -> Arc<Reads> {
        Arc::new(Reads { depfile: None, lazy_define: None, ..(*self.command_line.reads).clone() })
    }

    /// Lets a step see the project and the generated headers, and records what it reads.
    pub(super) fn seeing_project(&self, mut step: Step) -> Step {
        step.action.reads = Some(self.command_line.reads.clone());
        for (name, text) in &self.arguments.generated_headers {
            step = step.with_input(&format!("{GENERATED}/{name}"), &**text);
        }
        step.with_input(RESPONSE_FILE, Input::Text(self.command_line.response_file.clone()))
    }

    /// Makes a step that sees the project also list what its assembler reads, as `.incbin` makes it do.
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
        let images = self.images.to_string();
        let own =
            [&*self.path, &self.module_id, &self.command_line.response_file, &images, &self.arguments.lazy_define.name];
        let headers = self.arguments.generated_headers.iter().flat_map(|(name, text)| [name, text]);
        let files = headers.chain(&self.command_line.reads.named_files);
        Digest::of_parts(own.into_iter().chain(files.map(String::as_str)))
    }
}
