//! Sorts another tool's flags into include folders, capabilities and what stays a flag.

use std::path::Path;

use super::{Conversion, Group};
use crate::nvcc::{NvccFlag, NvccOption, Product, Tool, images_of};
use crate::util::join;

/// How the flags begin that cukiln gives by itself, or that only steer the other tool's output.
const SUPPLIED: [&str; 8] = [
    "-DTORCH_EXTENSION_NAME",
    "-DTORCH_API_INCLUDE_EXTENSION_H",
    "-DPy_LIMITED_API",
    "-D_GLIBCXX_USE_CXX11_ABI=1",
    "-fPIC",
    "-Xcompiler=-fPIC",
    "-forward-unknown-to-host-compiler",
    "-fdiagnostics-color",
];

/// Whether an include folder outside the project is one that cukiln supplies.
fn is_supplied_folder(path: &str) -> bool {
    let folder = Path::new(path);
    let markers = ["Python.h", "cuda_runtime.h", "ATen", "torch/all.h", "cuda/std"];
    path.contains(super::setup_py::SCRATCH_PREFIX) || markers.iter().any(|marker| folder.join(marker).exists())
}

impl Conversion {
    pub(super) fn add_include(&mut self, group: &mut Group, base: &Path, folder: &str) {
        let own = self.own_path(base, folder);
        // An environment may lie inside the project.
        if (own.is_none() || folder.contains("site-packages")) && is_supplied_folder(folder) {
            return;
        }
        match own {
            Some(own) if group.include.contains(&own) => {}
            Some(own) => group.include.push(own),
            None => {
                self.leave_out(format!("the include folder `{folder}` lies outside the project; link to it from there"))
            }
        }
    }

    /// Adds the words of a command line, whose relative paths start at `base`. The caller has taken the source out.
    pub(super) fn add_flags(&mut self, group: &mut Group, base: &Path, words: &[String]) {
        let flags = if group.is_cuda { NvccFlag::parse(words) } else { NvccFlag::parse_for_gcc(words) };
        let (architectures, others): (Vec<_>, Vec<_>) = flags.into_iter().partition(NvccFlag::chooses_images);
        self.add_images(group, architectures);
        for flag in others {
            self.add_flag(group, base, &flag);
        }
    }

    fn add_images(&mut self, group: &mut Group, flags: Vec<NvccFlag>) {
        let (known, unknown): (Vec<_>, Vec<_>) =
            flags.into_iter().partition(|flag| images_of(std::slice::from_ref(flag)).is_some());
        group.images = group.images.union(&images_of(&known).unwrap_or_default());
        for flag in unknown {
            let line = join(flag.words(), " ");
            self.leave_out(format!("`{line}` names no capability; list them in `cuda-capabilities`"));
        }
    }

    fn add_flag(&mut self, group: &mut Group, base: &Path, flag: &NvccFlag) {
        use NvccOption::*;
        let root = format!("{}/", self.root.display());
        let words: Vec<_> = flag.words().map(|word| word.replace(&root, "")).collect();
        let line = words.join(" ");
        match flag.option() {
            Some(IncludePath | SystemInclude) => self.add_include(group, base, flag.value().unwrap_or_default()),
            Some(DeviceCompile) => group.flags.push(vec!["-rdc=true".to_owned()]),
            Some(HostCompiler) => {
                self.leave_out("the choice of a host compiler; a variant's `gcc` makes it".to_owned())
            }
            Some(LibraryPath | PassOn(Tool::Linker)) if group.is_cuda => {
                self.leave_out(format!("`{line}` among the compiler's flags; write it in `libraries` or `link-flags`"));
            }
            // nvcc forwards gcc's spelling, which has no space.
            None if let Some(folder) = flag.spelling().strip_prefix("-isystem") => {
                self.add_include(group, base, folder)
            }
            // These only say how the other tool names its files and runs its jobs.
            Some(Makes(Product::Object) | Output | Language | Threads) => {}
            Some(Dependencies | DependencyFile | DependencyTarget) => {}
            _ if SUPPLIED.iter().any(|start| line.starts_with(start)) => {}
            _ => group.flags.push(words),
        }
    }
}
