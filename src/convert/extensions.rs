//! Makes extensions of the compiles and links that were recorded in one run of a script.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use memchr::memmem;

use super::compile_commands::mentions_pybind11;
use super::conversion::{Conversion, Extension};
use super::recording::{RecordedCommand, RecordedExtension, Recording};
use super::run::{Build, Compile};
use crate::capability::Images;
use crate::config::{Language, Load, VariantSpec, can_find_library};
use crate::error::{Diagnostic, Result};
use crate::nvcc::{NvccFlag, NvccOption};
use crate::plan::Identity;
use crate::util::files_below;
use crate::wrap::{Backend, Tools};

/// The libraries that every extension is linked against.
const ALWAYS_LINKED: [&str; 7] = ["c10", "c10_cuda", "torch", "torch_cpu", "torch_cuda", "torch_python", "cudart"];
/// How the flags of a link begin that make it a link, or that only lead to folders of this machine.
const OF_ANY_LINK: [&str; 8] = [
    "-shared",
    "-pthread",
    "-Wl,-rpath",
    "-Wl,--enable-new-dtags",
    "-Wl,-R",
    "-Wl,--allow-shlib-undefined",
    "-B",
    "-DNDEBUG",
];
/// The words of a source that may define a module, which is therefore preprocessed first.
const MODULE_SIGNS: [&str; 3] = ["PyInit", "_MODULE", "TORCH_EXTENSION_NAME"];

/// Takes Python's own flags out of a command line of gcc's, but for `-DNDEBUG`, which cukiln gives too.
fn without_python_flags(mut words: Vec<String>, python_flags: &[String]) -> Vec<String> {
    // They stand before the script's own, so each is the first of its spelling.
    for flag in python_flags.iter().filter(|flag| *flag != "-DNDEBUG") {
        let first = words.iter().take_while(|word| !word.starts_with("-I")).position(|word| word == flag);
        if let Some(at) = first {
            words.remove(at);
        }
    }
    words
}

impl RecordedCommand {
    /// The word that names its source.
    fn source(&self) -> Option<&String> {
        let after_compile = self.arguments.windows(2).filter(|pair| pair[0] == "-c").map(|pair| &pair[1]);
        after_compile
            .chain(&self.arguments)
            .find(|word| !word.starts_with('-') && (Language::of(word).is_some() || word.ends_with(".cuh")))
    }

    /// Its arguments without the source, the output and the dependency file.
    fn flags(&self, is_cuda: bool) -> Vec<NvccFlag> {
        use NvccOption::*;
        let words: Vec<_> = self.arguments[1..].iter().filter(|word| Some(*word) != self.source()).cloned().collect();
        let mut flags = super::flags::parse(&words, is_cuda);
        flags.retain(|flag| {
            !matches!(flag.option(), Some(Makes(_) | Output | Dependencies | DependencyFile))
                && flag.spelling() != "-MMD"
        });
        flags
    }
}

/// One run's recording, as it is read.
struct Reading<'a> {
    conversion: &'a mut Conversion,
    backend: &'a Backend<'a>,
    recording: &'a Recording,
    /// The flag by which torch gives its C++ standard to sources that have none.
    standard: String,
    wanted: Option<&'a Images>,
    compiles: Vec<Compile>,
}

impl Reading<'_> {
    /// Whether the project had a path before its script ran.
    fn is_projects(&self, own: &str) -> bool {
        let above = self.conversion.root.strip_prefix(self.backend.workspace.project()).unwrap_or(Path::new(""));
        let path = above.join(own);
        let tree = &self.backend.tree;
        path.ancestors().any(|above| tree.files.contains(above)) || tree.folders.contains(&path) || own == "."
    }

    /// A command's source and its language, unless the tables cannot name it.
    fn source_of(&mut self, command: &RecordedCommand) -> Result<Option<(String, Language)>> {
        let path = command.source().map_or("", String::as_str);
        let Some(own) = self.conversion.own_path(&command.directory, path) else {
            let real = crate::util::real_path(&command.directory.join(path))?;
            let shown = real.strip_prefix(self.backend.workspace.project()).unwrap_or(&real).display();
            let help = "name a folder that holds all sources, as in `cukiln init . --from bindings/setup.py`";
            return Err(Diagnostic::new(format!("the source `{shown}` lies outside the project's folder"))
                .help(help)
                .input());
        };
        let fault = match Language::of(&own) {
            None => "is not C, C++ or CUDA by its name",
            Some(_) if !self.is_projects(&own) => {
                "is no file of the project; if the script makes it, `[[tool.cukiln.generate]]` can"
            }
            Some(language) => return Ok(Some((own, language))),
        };
        self.conversion.differences.harmful(format!("the source `{own}` is left out, since it {fault}"));
        Ok(None)
    }

    fn add_compile(
        &mut self,
        extension: &mut Extension,
        recorded: &RecordedExtension,
        command: &RecordedCommand,
    ) -> Result<()> {
        let Some((source, language)) = self.source_of(command)? else { return Ok(()) };
        let is_cuda = language == Language::Cuda;
        let mut flags = command.flags(is_cuda);
        let names_compiler =
            recorded.own_flags.iter().any(|flag| flag.contains("ccbin") || flag.contains("compiler-bindir"));
        flags.retain(|flag| names_compiler || !flag.is(NvccOption::HostCompiler));
        let mut words = NvccFlag::command_line(&flags);
        if !is_cuda {
            words = without_python_flags(words, &self.recording.python_flags);
        }
        if language == Language::C && command.arguments[0].ends_with("++") {
            self.conversion.differences.harmful(format!("`{source}` is compiled as C, and by the script as C++"));
        }
        // Where torch chose the images by the list that it was given, each variant is to choose its own.
        let follows_list =
            recorded.keeps_arch_list && !NvccFlag::parse(&recorded.own_flags).iter().any(NvccFlag::chooses_images);
        let (module, folder) = (extension.module.clone(), command.directory.clone());
        self.compiles.push(Compile {
            module,
            source: source.clone(),
            is_cuda,
            folder,
            words: words.clone(),
            follows_list,
        });

        // The standard that torch adds changes with its version, as cukiln's own does.
        words.retain(|word| *word != self.standard || recorded.own_flags.contains(word));
        if let Some(at) = words.iter().position(|word| word == "-DNDEBUG").filter(|_| !is_cuda) {
            words.remove(at);
        }
        let mut group = self.conversion.group(source, language, &command.directory, &words);
        if is_cuda && follows_list {
            group.images = self.wanted.cloned().unwrap_or_default();
        }
        for folder in group.include.extract_if(.., |folder| !self.is_projects(folder)).collect::<Vec<_>>() {
            // A script may name a folder that does not exist, or by mistake that of its objects.
            let files = files_below(&self.conversion.root.join(&folder)).unwrap_or_default();
            if files.iter().any(|file| !file.ends_with(".o")) {
                let lost = format!(
                    "the include folder `{folder}` is left out, since only the script makes it; if it is in a submodule, check that out"
                );
                self.conversion.differences.harmful(lost);
            }
        }
        extension.add(group);
        Ok(())
    }

    /// Takes in the libraries and flags of a link, whose paths start at `base`.
    fn add_link(&mut self, extension: &mut Extension, recorded: &RecordedExtension, base: &Path) {
        let outputs =
            recorded.commands.iter().flat_map(|command| command.arguments.windows(2)).filter(|pair| pair[0] == "-o");
        // The link may spell the path of an object in another way than its compile did.
        let real = |path: &str| crate::util::real_path(&base.join(path)).ok();
        let objects: BTreeSet<_> = outputs.filter_map(|pair| real(&pair[1])).collect();
        let mut words = without_python_flags(recorded.link.clone(), &self.recording.python_flags).into_iter();
        let mut libraries = Vec::new();
        while let Some(word) = words.next() {
            let file = word.rsplit('/').next().unwrap_or(&word);
            let plain = file.strip_prefix("lib").and_then(|name| name.strip_suffix(".a").or(name.strip_suffix(".so")));
            let library = plain.map(String::from).or_else(|| file.contains(".so.").then(|| format!(":{file}")));
            if word == "-o" {
                words.next();
            } else if let Some(name) = word.strip_prefix("-l") {
                libraries.push(name.to_owned());
            } else if let Some(folder) = word.strip_prefix("-L") {
                // One outside the project matters only for a library that is then not found, and named.
                extension
                    .library_folders
                    .extend(self.conversion.own_path(base, folder).filter(|own| self.is_projects(own)));
            } else if word.starts_with('-') {
                let is_own = !OF_ANY_LINK.iter().any(|start| word.starts_with(start)) || word.contains("$ORIGIN");
                extension
                    .link_flags
                    .extend(is_own.then(|| word.replace(&format!("{}/", self.conversion.root.display()), "")));
            } else if let Some((name, own)) = library.zip(self.conversion.own_path(base, &word)) {
                libraries.push(name);
                extension.library_folders.push(own.rsplit_once('/').map_or(".", |(folder, _)| folder).to_owned());
            } else if !real(&word).is_some_and(|path| objects.contains(&path)) && file != "dlink.o" {
                self.conversion.differences.harmful(format!("`{}` is not linked with `{file}`", extension.module));
            }
        }
        extension.is_for_cuda = libraries.iter().any(|name| name == "cudart");
        for name in libraries.into_iter().filter(|name| !ALWAYS_LINKED.contains(&name.as_str())) {
            if !can_find_library(&name, &extension.library_folders, &self.conversion.root) {
                let module = &extension.module;
                self.conversion.differences.harmful(format!(
                    "`{module}` is not linked with `-l{name}`, which is neither NVIDIA's nor in the project"
                ));
            } else if !extension.libraries.contains(&name) {
                extension.libraries.push(name);
            }
        }
    }
}

/// Reads a recording, while the copy that it was made in still stands. `wanted` are the capabilities that the user named.
pub(super) fn read(
    conversion: &mut Conversion,
    backend: &Backend,
    spec: VariantSpec,
    tools: &Tools,
    recording: &Recording,
    wanted: Option<&Images>,
) -> Result<Build> {
    let standard = format!("-std={}", Identity::of_own_build(&spec).framework().standard());
    let base: PathBuf = backend.build.folder_in(&backend.workspace.project());
    let mut reading = Reading { conversion, backend, recording, standard, wanted, compiles: Vec::new() };
    let mut extensions = Vec::new();
    for recorded in &recording.extensions {
        let has_plain_suffix = recorded.file == format!("{}.so", recorded.module.replace('.', "/"));
        let mut extension = Extension { module: recorded.module.clone(), has_plain_suffix, ..Extension::default() };
        let mut commands: Vec<_> = recorded.commands.iter().collect();
        commands.sort_by_key(|command| command.source());
        for command in commands {
            reading.add_compile(&mut extension, recorded, command)?;
        }
        reading.add_link(&mut extension, recorded, &base);
        extensions.push(extension);
    }
    extensions.sort_by(|a, b| a.module.cmp(&b.module));
    Ok(Build { spec, toolset: tools.toolset.clone(), extensions, compiles: reading.compiles })
}

/// What the preprocessor shows of an extension's sources.
#[derive(Default)]
struct PythonUse {
    defines_module: bool,
    includes_python: bool,
    /// Why a source could not be preprocessed, if one could not.
    failure: Option<String>,
}

/// Preprocesses those of an extension's sources that could define its module, until one does.
fn python_use(backend: &Backend, tools: &Tools, recorded: &RecordedExtension) -> Result<PythonUse> {
    let has_sign = |command: &RecordedCommand| {
        let text =
            command.source().and_then(|path| fs_err::read(command.directory.join(path)).ok()).unwrap_or_default();
        MODULE_SIGNS.iter().any(|sign| memmem::find(&text, sign.as_bytes()).is_some())
    };
    let is_cuda =
        |command: &RecordedCommand| command.source().and_then(|path| Language::of(path)) == Some(Language::Cuda);
    let (likely, others): (Vec<_>, Vec<_>) = recorded.commands.iter().partition(|command| has_sign(command));
    let init = format!("PyInit_{}", recorded.module.rsplit('.').next().unwrap_or_default());
    let output = backend.workspace.folder.join("preprocessed");
    let mut found = PythonUse::default();
    // A header may define it for a C++ source. CUDA sources are many, and slow to preprocess.
    for recorded in likely.into_iter().chain(others.into_iter().filter(|command| !is_cuda(command))) {
        let mut flags = recorded.flags(is_cuda(recorded));
        flags.retain(|flag| !flag.chooses_images() && !flag.is(NvccOption::DeviceCompile));
        let mut command = Command::new(if is_cuda(recorded) {
            tools.toolkit.home.join("bin/nvcc")
        } else {
            recorded.arguments[0].clone().into()
        });
        command.args(NvccFlag::command_line(&flags)).arg("-E").args(recorded.source()).arg("-o").arg(&output);
        let finished = backend.machine.processes.run("preprocess", command.current_dir(&recorded.directory))?;
        if !finished.status.success() {
            let why = finished.stderr.lines().find(|line| line.contains("error")).unwrap_or_default();
            found.failure.get_or_insert(why.replace(&format!("{}/", backend.workspace.project().display()), ""));
            continue;
        }
        let text = crate::util::map(&output)?;
        let is_whole_word =
            |at: usize| text.get(at + init.len()).is_none_or(|next| !next.is_ascii_alphanumeric() && *next != b'_');
        found.includes_python |= memmem::find(&text, b"/Python.h\"").is_some();
        found.defines_module = memmem::find_iter(&text, &init).any(is_whole_word);
        if found.defines_module {
            break;
        }
    }
    Ok(found)
}

/// Finds out of each extension whether it uses Python's full API, and whether it can be imported.
pub(super) fn read_modules(
    conversion: &mut Conversion,
    backend: &Backend,
    tools: &Tools,
    recording: &Recording,
    extensions: &mut [Extension],
) -> Result<()> {
    for recorded in &recording.extensions {
        let Some(extension) = extensions.iter_mut().find(|extension| extension.module == recorded.module) else {
            continue;
        };
        let mut found = python_use(backend, tools, recorded)?;
        if let Some(why) = found.failure.filter(|_| !found.defines_module) {
            let module = &extension.module;
            conversion.differences.harmful(format!(
                "a source of `{module}` does not compile as it is, so check `bindings` and `load`: {why}"
            ));
            found.defines_module = mentions_pybind11(&conversion.root, extension);
            found.includes_python |= found.defines_module;
        }
        let is_limited = extension.flags().any(|flag| flag.starts_with("-DPy_LIMITED_API"));
        extension.is_pybind11 = found.includes_python && !is_limited;
        extension.load = Some(if found.defines_module { Load::Import } else { Load::Path });
    }
    Ok(())
}
