//! Learns a CMake project's libraries from its `compile_commands.json`.

use std::collections::BTreeMap;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::conversion::{Conversion, Extension};
use crate::config::Language;
use crate::error::{Diagnostic, Result};
use crate::nvcc::{NvccFlag, expand_options_files, read_options_file};

/// How a source shows that it uses Python's full API.
const PYBIND11_SIGNS: [&str; 4] = ["PYBIND11_MODULE", "pybind11/", "torch/extension.h", "torch/python.h"];
const LARGEST_FILE: u64 = 256 << 20;

/// One entry, as Clang's format has it.
#[derive(Deserialize)]
struct Entry {
    directory: PathBuf,
    file: String,
    command: Option<String>,
    #[serde(default)]
    arguments: Vec<String>,
}

impl Entry {
    /// Its words after the compiler, without the source, and with the options files of CMake's Makefiles read in.
    fn words(&self, language: Language) -> Result<Vec<String>> {
        let refuse = |why: String| Diagnostic::new(format!("the command for `{}`: {why}", self.file)).input();
        let all = match &self.command {
            Some(command) if self.arguments.is_empty() => {
                shlex::split(command).ok_or_else(|| refuse("it has an unclosed quote".to_owned()))?
            }
            _ => self.arguments.clone(),
        };
        let source = self.directory.join(&self.file);
        // A launcher such as ccache may stand before the compiler.
        let rest = all
            .into_iter()
            .skip_while(|word| !word.starts_with(['-', '@']))
            .filter(|word| self.directory.join(word) != source);
        // gcc's `@FILE` is nvcc's `--options-file=FILE`.
        let words =
            rest.map(|word| word.strip_prefix('@').map_or(word.clone(), |file| format!("--options-file={file}")));
        let flags = if language == Language::Cuda {
            NvccFlag::parse(words)
        } else {
            // No other option of nvcc's may take the next word here.
            words.flat_map(|word| NvccFlag::parse([word])).collect()
        };
        let flags = expand_options_files(flags, |path| read_options_file(&self.directory.join(path)));
        Ok(NvccFlag::command_line(&flags.map_err(|error| refuse(error.to_string()))?))
    }
}

/// The CMake target of a command, by its object's folder; or else the module that it names.
fn target(words: &[String]) -> Option<String> {
    let by_folder = words.iter().find_map(|word| Some(word.split_once("CMakeFiles/")?.1.split_once(".dir/")?.0));
    let by_macro = words.iter().find_map(|word| word.strip_prefix("-DTORCH_EXTENSION_NAME="));
    by_macro.or(by_folder).map(|name| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}

/// Whether one of an extension's sources has the words by which pybind11 is used.
pub(super) fn mentions_pybind11(root: &Path, extension: &Extension) -> bool {
    let sources = extension.groups.iter().flat_map(|group| &group.sources);
    let mut texts = sources.filter_map(|path| fs_err::read(root.join(path)).ok());
    texts.any(|text| PYBIND11_SIGNS.iter().any(|sign| memchr::memmem::find(&text, sign.as_bytes()).is_some()))
}

pub(super) fn read(conversion: &mut Conversion, path: &Path) -> Result<()> {
    if fs_err::metadata(path)?.len() > LARGEST_FILE {
        let message = format!("`{}` is over the limit of 256 MiB for compile commands", path.display());
        return Err(Diagnostic::new(message).help("configure only the targets of the extensions").input());
    }
    let entries: Vec<Entry> = serde_json::from_reader(BufReader::new(fs_err::File::open(path)?)).map_err(|error| {
        let help = "configure with `cmake -DCMAKE_EXPORT_COMPILE_COMMANDS=ON`, and name the file that it writes";
        Diagnostic::new(format!("`{}` is not a list of compile commands: {error}", path.display())).help(help).input()
    })?;
    let mut targets = BTreeMap::<String, Extension>::new();
    for entry in entries {
        let Some((source, language)) =
            conversion.own_path(&entry.directory, &entry.file).zip(Language::of(&entry.file))
        else {
            let file = &entry.file;
            conversion
                .differences
                .harmful(format!("the source `{file}` lies outside the project, or is not C, C++ or CUDA"));
            continue;
        };
        let words = entry.words(language)?;
        let extension = targets.entry(target(&words).unwrap_or("_C".to_owned())).or_default();
        extension.add(conversion.group(source, language, &entry.directory, &words));
    }
    if targets.is_empty() {
        let message = format!("`{}` compiles no source in `{}`", path.display(), conversion.root.display());
        return Err(Diagnostic::new(message)
            .help("name the project's folder, as in `cukiln init DIR --from FILE`")
            .input());
    }
    for (module, extension) in targets {
        let is_pybind11 = mentions_pybind11(&conversion.root, &extension);
        conversion.extensions.push(Extension { module, is_pybind11, ..extension });
    }
    let lacking = "compile commands do not hold the version, the package that each module lies in, its libraries, which targets are \
        parts of others, and whatever CMake would choose otherwise for another toolkit";
    conversion.differences.harmful(lacking.to_owned());
    Ok(())
}
