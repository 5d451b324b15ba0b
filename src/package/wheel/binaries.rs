//! Holds every library and program of a variant against the promise of its wheel's tag, whoever built that file.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use crate::abi::{self, Obstacle};
use crate::config::{Component, System};
use crate::digest::Digest;
use crate::error::{Diagnostic, Result};
use crate::fatbin::{Depth, may_hold_device_code, read_bytes};
use crate::package::Content;
use crate::package::variant_folder::VariantFolder;
use crate::util::{join, listed, map};

/// How the sonames of the frameworks' own libraries begin.
const OF_FRAMEWORKS: [&str; 4] = ["libtorch", "libc10", "libshm.so", "libtvm_ffi"];
const MACHINES: [&str; 2] = ["x86_64", "aarch64"];

/// What the files of some variants would meet on a user's machine.
#[derive(Default)]
pub(super) struct Objections {
    pub refusals: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
    pub notes: Vec<String>,
    /// A file that several variants of a system have is read once.
    seen: HashSet<(Option<System>, Digest)>,
}

/// `subject` names the file. `is_own` says whether the project's build linked it.
fn refusal(obstacle: Obstacle, subject: &str, is_own: bool) -> Diagnostic {
    let finding = |what: &str, own_help: &str, other_help: &str| {
        Diagnostic::new(format!("{subject} {what}")).help(if is_own { own_help } else { other_help }.to_owned())
    };
    match obstacle {
        Obstacle::TooNew(names) => finding(
            "needs symbols newer than manylinux_2_28",
            "build it with the gcc that cukiln fetches, and without `-z pack-relative-relocs`",
            "use a copy of it that was built on manylinux_2_28",
        )
        .detail(listed(names)),
        Obstacle::ExecutableStack => finding(
            "asks for an executable stack, so glibc 2.41 and later refuse to load it",
            "link it with `-Wl,-z,noexecstack`, and without `-z execstack`",
            "link it again with `-Wl,-z,noexecstack`, or run `patchelf --clear-execstack` on it",
        ),
        Obstacle::Processor(level) => {
            let help = "build it without flags such as `-march=native`, or pass `--allow-non-release` for a wheel \
                        that only such processors will get";
            finding(&format!("needs a processor of the level {level}, and its wheel is for every x86_64"), help, help)
        }
        Obstacle::SmallPages => {
            let help = "link it with `-Wl,-z,max-page-size=65536`";
            finding("does not load on Arm systems with pages of 64 KiB, such as Grace", help, help)
        }
        Obstacle::StaticThreadLocals(size) => {
            let help = "build it without `-ftls-model=initial-exec` and the attribute `tls_model`";
            finding(
                &format!("needs {size} bytes in the static TLS block, which is more than glibc keeps free"),
                help,
                help,
            )
        }
        Obstacle::RefusesDlopen => {
            let help = "link it without `-z nodlopen`";
            finding("cannot be loaded into a running Python", help, help)
        }
    }
}

/// The warning for a file that needs libraries which nothing is known to provide. `file_names` are those of the wheel.
fn unprovided(bytes: &[u8], subject: &str, file_names: &BTreeSet<&str>) -> Result<Option<Diagnostic>, String> {
    let mut needed = abi::dependencies(bytes)?.needed;
    needed.retain(|soname| {
        let is_frameworks = OF_FRAMEWORKS.iter().any(|start| soname.starts_with(start));
        let is_elsewhere = is_frameworks || abi::is_at_hand(soname) || Component::with_soname(soname).is_some();
        !is_elsewhere && !file_names.contains(soname.as_str())
    });
    let warning = Diagnostic::new(format!("{subject} needs {}, which a user's machine may lack", join(&needed, ", ")));
    Ok((!needed.is_empty()).then(|| warning.help("put that beside it in the package, or leave the file out")))
}

impl Objections {
    /// Adds those to one variant's files.
    pub fn add(&mut self, folder: &VariantFolder, allow_non_release: bool) -> Result<()> {
        let variant = folder.variant();
        let (name, own) = (&variant.identity.name, variant.libraries());
        let file_names = folder.files.keys().filter_map(|file| Path::new(file).file_name()?.to_str()).collect();
        for (file, content) in &folder.files {
            let is_new = variant.files.get(file).is_some_and(|hash| self.seen.insert((variant.identity.system, *hash)));
            let (Content::File(path), true) = (content, is_new) else { continue };
            let (bytes, subject) = (map(path)?, format!("`{file}` of {name}"));
            // The manifest cannot list what is in such a file.
            if may_hold_device_code("", &bytes)
                && let Err(why) = read_bytes(&bytes, Depth::Headers)
            {
                let warning = Diagnostic::new(format!("cannot read the device code in {subject}: {why}"));
                self.warnings.push(warning.help("check that it is a whole copy of that file"));
            }
            let Some(system) = variant.identity.system else {
                if MACHINES.iter().any(|machine| abi::is_for_machine(&bytes, machine)) {
                    let message = format!("{subject} is for one system, and its wheel says that it is for all");
                    self.warnings.push(Diagnostic::new(message).help("leave the file out, or build it in a section"));
                }
                continue;
            };
            // A package may hold files for several systems, and choose among them.
            if !abi::is_for_machine(&bytes, system.machine()) {
                continue;
            }
            let unreadable = |why| Diagnostic::new(format!("cannot read `{}`: {why}", path.display())).failed();
            for obstacle in abi::obstacles(&bytes).map_err(unreadable)? {
                if !(allow_non_release && matches!(obstacle, Obstacle::Processor(_))) {
                    self.refusals.push(refusal(obstacle, &subject, own.contains(file)));
                }
            }
            // The build has found a provider for all that its own libraries need, and that those of a wrapped wheel do.
            if !own.contains(file) && variant.wrapped.is_none() {
                self.warnings.extend(unprovided(&bytes, &subject, &file_names).map_err(unreadable)?);
                if let Some(folder) = abi::absolute_rpaths(&bytes).map_err(unreadable)?.first() {
                    self.notes.push(format!("{subject} also looks for libraries outside its wheel, in `{folder}`"));
                }
            }
        }
        Ok(())
    }
}
