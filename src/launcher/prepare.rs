//! Makes a translation unit of another build system's call, or says why only the real nvcc can serve it.

use std::path::Path;
use std::sync::Arc;

use memchr::memmem;

use super::module_id;
use crate::error::Result;
use crate::nvcc::{
    self, Additions, Call, Compilers, Invocation, Naming, NvccFlag, RESPONSE_FILE, TranslationUnit, UnitMaker, Way,
};
use crate::run::{OWN_FOLDER, Runner};
use crate::util::{map, real_path};

/// The folders in which CMake and meson try a compiler out.
const PROBE_FOLDERS: [&str; 5] = ["CompilerIdCUDA", "CMakeScratch", "CMakeTmp", "_CMakeLTOTest-CUDA", "meson-private"];

/// Whether an invocation only tells a build system what its compiler can do. Nothing that it makes is shipped.
pub(crate) fn is_probe(invocation: &Invocation) -> bool {
    invocation.folder.iter().any(|name| PROBE_FOLDERS.iter().any(|known| name == *known))
}

/// Why a call's files cannot simply be put in place, as when one is a device or its folder is missing.
fn unwritable_file(call: &Call, folder: &Path) -> Option<String> {
    let is_plain = |path: &&String| {
        let file = folder.join(path);
        let can_be_replaced = file.symlink_metadata().ok().is_none_or(|found| found.is_file());
        let is_source = real_path(&file).ok() == real_path(&folder.join(&call.source)).ok();
        *path != "-" && can_be_replaced && !is_source && file.parent().is_some_and(Path::is_dir)
    };
    let mut paths = [&call.output].into_iter().chain(call.dependency_file.as_ref().map(|file| &file.path));
    paths.find(|path| !is_plain(path)).map(|path| format!("`{path}` is no plain file that could be replaced"))
}

/// A call's flags, cut at each comma, space and quote. So each option in a list for gcc stands by itself.
fn pieces(call: &Call) -> impl Iterator<Item = &str> {
    let words = call.flags.iter().flat_map(|flag| flag.words().chain(flag.value()));
    words.flat_map(|word| word.split([',', ' ', '\'', '"']))
}

/// Reads an invocation. The error says why it must be passed through.
pub(super) fn read_call(invocation: &Invocation) -> Result<Call, String> {
    if is_probe(invocation) {
        return Err("it is a build system's test of the compiler".to_owned());
    }
    if !invocation.is_text() {
        return Err("its folder, an argument or a variable is not UTF-8 text".to_owned());
    }
    let mut call = Call::read(invocation)?;
    if let Way::PassThrough(why) = call.way {
        return Err(why);
    }
    if let Some(why) = unwritable_file(&call, &invocation.folder) {
        return Err(why);
    }
    // It gives the time of the file's last change, which is in no key.
    let source = invocation.folder.join(&call.source);
    if source.is_file() && map(&source).is_ok_and(|text| memmem::find(&text, b"__TIMESTAMP__").is_some()) {
        return Err("its source uses `__TIMESTAMP__`".to_owned());
    }
    // The host code of a split compile takes no part in link-time optimisation.
    if pieces(&call).any(|piece| piece.starts_with("-flto")) {
        call.way = Way::Whole;
    }
    Ok(call)
}

/// gcc's option that makes debug information name the caller's folder, as the caller's own maps would spell it.
fn debug_folder_option(call: &Call, folder: &Path) -> Option<String> {
    let asks_for_debugging =
        |piece: &str| piece.starts_with("-g") || ["-G", "--debug", "--device-debug"].contains(&piece);
    let folder = folder.to_str().filter(|name| !name.contains('=') && pieces(call).any(asks_for_debugging))?;
    let mapped = pieces(call).filter_map(|piece| {
        let map = piece.strip_prefix("-fdebug-prefix-map=").or(piece.strip_prefix("-ffile-prefix-map="))?;
        let (old, new) = map.rsplit_once('=')?;
        Some(format!("{new}{}", folder.strip_prefix(old)?))
    });
    Some(format!("-fdebug-prefix-map={OWN_FOLDER}={}", mapped.last().as_deref().unwrap_or(folder)))
}

/// Discovers a call's compilers, and joins it with them.
pub(super) async fn unit(runner: &Arc<Runner>, invocation: &Invocation, mut call: Call) -> Result<TranslationUnit> {
    let mut programs = nvcc::find_programs_and_set_ccbin(runner, invocation, &mut call.flags).await?;
    let folder = &programs.mounts.folder;
    let module_id = module_id::of_call(&call, folder, invocation);
    let naming = Naming { label: call.source.clone(), owner: format!("`{}`", call.output), module_id };
    let mut additions = Additions::default();
    if let Some(option) = debug_folder_option(&call, folder) {
        additions.quoted_flags.push(option);
        call.flags.extend(NvccFlag::parse([format!("-Xcompiler=@{RESPONSE_FILE}")]));
    }
    programs.mounts.lasting_name = Some(naming.module_id.clone());
    let compilers = Compilers::discover(runner, programs).await?;
    UnitMaker::new(&compilers).for_nvcc(&call, &Arc::new(additions), naming)
}
