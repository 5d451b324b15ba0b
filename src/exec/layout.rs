//! Lays fetched packages out as other build systems expect an installed toolkit and gcc, mostly by links.

use std::path::{Path, PathBuf};

use crate::abi::dependencies;
use crate::config::Platform;
use crate::error::{Diagnostic, Result};
use crate::toolchain::{Tree, toolkit_folders};
use crate::util::{if_present, link_if_free, map};

/// The programs of gcc's that find all else by their own real path, and so are copied. Each has a second name.
const DRIVERS: [(&str, &str); 2] = [("gcc", "cc"), ("g++", "c++")];

/// The first hides what a link takes from the C++ library's archive, so that it never stands in for the machine's own.
/// It also lets a program use a library that was built for a newer C++ library than the stand-in.
/// The second adds the files that are part of the C library from glibc 2.34 on, and that builds therefore forget.
const FURTHER_SPECS: &str = "*link:\n+ --exclude-libs=libstdc++.a --allow-shlib-undefined\n\n\
    *lib:\n+ %{!static:--push-state --as-needed -ldl -lpthread -lrt -lutil --pop-state}\n\n";

/// The paths in a folder, which need not exist.
fn entries(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let mut entries = Vec::new();
    for entry in if_present(fs_err::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        entries.push((entry.file_name().to_string_lossy().into_owned(), entry.path()));
    }
    Ok(entries)
}

/// Links each entry of one folder into another, unless that has its name already or it leads nowhere.
fn link_entries(from: &Path, to: &Path) -> Result<()> {
    fs_err::create_dir_all(to)?;
    for (name, path) in entries(from)?.into_iter().filter(|(_, path)| path.exists()) {
        link_if_free(&path, &to.join(name))?;
    }
    Ok(())
}

/// Makes one toolkit in `home` of the compiler's folder and of the headers and libraries of all `parts`.
pub(super) fn toolkit(compiler: &Path, parts: &[Tree], home: &Path) -> Result<()> {
    let first = |tree: &Path, name| toolkit_folders(tree, name, Platform::native()).into_iter().next();
    let include = first(compiler, "include").unwrap_or_default();
    let Some(target) = include.parent().and_then(|folder| folder.strip_prefix(compiler).ok()) else {
        return Err(Diagnostic::new(format!("`{}` has no headers", compiler.display())).failed());
    };
    let (include, lib) = (home.join(target).join("include"), home.join(target).join("lib"));
    let stubs = lib.join("stubs");
    fs_err::create_dir_all(&stubs)?;
    for part in parts {
        if let Some(folder) = first(&part.path, "include") {
            link_entries(&folder, &include)?;
        }
        if let Some(folder) = first(&part.path, "lib") {
            link_entries(&folder, &lib)?;
            link_entries(&folder.join("stubs"), &stubs)?;
        }
    }
    for (name, stub) in entries(&stubs)? {
        let stub = fs_err::canonicalize(stub)?;
        // A library that was not fetched whole is linked by its stub. The driver's libraries are sought only there.
        if !["libcuda.so", "libnvidia-ml.so"].contains(&&*name) {
            link_if_free(&stub, &lib.join(&name))?;
        }
        // The linker looks for what a shared library needs by the soname. The loader never looks here.
        if let Some(soname) = dependencies(&map(&stub)?).ok().and_then(|found| found.soname) {
            link_if_free(&stub, &stubs.join(soname))?;
        }
    }

    // nvcc looks for its toolkit beside the link by which it was started.
    link_entries(&compiler.join("bin"), &home.join("bin"))?;
    fs_err::create_dir_all(home.join(target).join("bin"))?;
    link_if_free(Path::new("../../../bin/nvcc"), &home.join(target).join("bin/nvcc"))?;
    link_entries(&compiler.join(target), &home.join(target))?;
    link_if_free(&compiler.join("nvvm"), &home.join("nvvm"))?;
    link_if_free(&target.join("include"), &home.join("include"))?;
    Ok(link_if_free(&target.join("lib"), &home.join("lib64"))?)
}

/// Puts the copy of the C++ runtime that a fetched compiler has into the toolkit in `home`.
///
/// conda-forge's NCCL needs a newer one than many machines have, and a program finds it there by its RPATH.
pub(super) fn add_cxx_runtime(compiler: &Path, home: &Path) -> Result<()> {
    for name in ["libstdc++.so.6", "libgcc_s.so.1"] {
        link_if_free(&compiler.join("lib").join(name), &home.join("lib64").join(name))?;
    }
    Ok(())
}

/// Makes a gcc in `prefix` that has the usual names, adds no RPATH, and links against the `runtime` files.
///
/// `toolkit` is the home in which its linker is to find the libraries that other libraries need.
pub(super) fn gcc(fetched: &Path, runtime: &[(String, Vec<u8>)], prefix: &Path, toolkit: &Path) -> Result<()> {
    let triple = Platform::native().gcc_triple();
    let bin = prefix.join("bin");
    fs_err::create_dir_all(&bin)?;
    for (name, second_name) in DRIVERS {
        fs_err::copy(fetched.join(format!("bin/{triple}-{name}")), bin.join(name))?;
        link_if_free(Path::new(name), &bin.join(second_name))?;
    }
    for (name, program) in entries(&fetched.join("bin"))? {
        if let Some(short_name) = name.strip_prefix(&format!("{triple}-")) {
            link_if_free(&program, &bin.join(short_name))?;
        }
    }

    let versions = Path::new("lib/gcc").join(&triple);
    for (version, original) in entries(&fetched.join(&versions))? {
        let own = prefix.join(&versions).join(version);
        fs_err::create_dir_all(&own)?;
        for (name, content) in runtime {
            fs_err::write(own.join(name), content)?;
        }
        let folders = [toolkit.join("lib64"), toolkit.join("lib64/stubs"), fetched.join("lib")];
        let mut script = fs_err::read_to_string(own.join("libstdc++.so"))?;
        script.extend(folders.iter().map(|folder| format!("SEARCH_DIR(\"{}\")\n", folder.display())));
        fs_err::write(own.join("libstdc++.so"), script)?;
        fs_err::write(own.join("specs"), fs_err::read_to_string(own.join("specs"))? + FURTHER_SPECS)?;
        link_entries(&original, &own)?;
    }

    // Debian's `pyconfig.h` includes the real one by this name. No other header of the machine is seen.
    let multiarch = format!("{}-linux-gnu", std::env::consts::ARCH);
    let include = prefix.join(&triple).join("include");
    fs_err::create_dir_all(&include)?;
    link_if_free(&Path::new("/usr/include").join(&multiarch), &include.join(multiarch))?;
    link_entries(&fetched.join(&triple), &prefix.join(&triple))?;
    link_entries(&fetched.join("lib"), &prefix.join("lib"))?;
    Ok(link_if_free(&fetched.join("libexec"), &prefix.join("libexec"))?)
}
