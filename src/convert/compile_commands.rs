//! Learns a CMake project's libraries from its `compile_commands.json`.

use std::collections::BTreeMap;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{Conversion, Extension, Group};
use crate::config::Language;
use crate::error::{Diagnostic, Result};
use crate::nvcc::{NvccFlag, expand_options_files, read_options_file};

/// What `CUDAExtension` defines for nvcc, and a CMake project only if it says so.
const HALF_MACROS: [&str; 4] = [
    "__CUDA_NO_HALF_OPERATORS__",
    "__CUDA_NO_HALF_CONVERSIONS__",
    "__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "__CUDA_NO_HALF2_OPERATORS__",
];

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

pub(super) fn read(conversion: &mut Conversion, path: &Path) -> Result<()> {
    if fs_err::metadata(path)?.len() > LARGEST_FILE {
        let message = format!("`{}` is over the limit of 256 MiB for compile commands", path.display());
        return Err(Diagnostic::new(message).help("configure only the targets of the extensions").input());
    }
    let entries: Vec<Entry> = serde_json::from_reader(BufReader::new(fs_err::File::open(path)?)).map_err(|error| {
        let help = "configure with `cmake -DCMAKE_EXPORT_COMPILE_COMMANDS=ON`, and name the file that it writes";
        Diagnostic::new(format!("`{}` is not a list of compile commands: {error}", path.display())).help(help).input()
    })?;
    let mut targets = BTreeMap::<String, Vec<Group>>::new();
    for entry in entries {
        let Some((source, language)) = conversion.source(&entry.directory, &entry.file) else { continue };
        let mut words = entry.words(language)?;
        let groups = targets.entry(target(&words).unwrap_or("_C".to_owned())).or_default();
        let mut group = Group { is_cuda: language == Language::Cuda, ..Group::default() };
        if group.is_cuda {
            let undefined = HALF_MACROS.into_iter().filter(|name| !words.contains(&format!("-D{name}")));
            let flags: Vec<_> = undefined.map(|name| format!("-U{name}")).collect();
            words.extend(flags);
        }
        conversion.add_flags(&mut group, &entry.directory, &words);
        match groups.iter_mut().find(|known| Group { sources: Vec::new(), ..(**known).clone() } == group) {
            Some(known) => known.sources.push(source),
            None => groups.push(Group { sources: vec![source], ..group }),
        }
    }
    if targets.is_empty() {
        let message = format!("`{}` compiles no source in `{}`", path.display(), conversion.root.display());
        return Err(Diagnostic::new(message)
            .help("name the project's folder, as in `cukiln init DIR --from FILE`")
            .input());
    }
    for (module, groups) in targets {
        let is_pybind11 = conversion.uses_pybind11(&groups);
        conversion.extensions.push(Extension { module, groups, is_pybind11, ..Extension::default() });
    }
    let lacking = "what compile commands do not hold: the package that each module lies in, its libraries, which targets are \
        parts of others, and whatever CMake would choose otherwise for another toolkit";
    conversion.leave_out(lacking.to_owned());
    Ok(())
}
