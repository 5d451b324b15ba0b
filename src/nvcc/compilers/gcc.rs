//! The host compiler: conda-forge's gcc, whose layout is known, or an installed one, which is asked for its own.

use std::path::Path;

use super::inquiry::Inquiry;
use super::programs::Gcc;
use crate::error::Result;
use crate::run::take_search_path;
use crate::util::strings;

/// Keeps gcc from resolving the links that it is reached by, which would put this machine's paths into its output.
pub(crate) const RELATIVE_PATHS: [&str; 2] = ["-no-canonical-prefixes", "-fno-canonical-system-headers"];

/// What gcc may put into a link, or run for one.
const LINK_FILES: &str = "collect2 lto1 crti.o crtn.o crtbeginS.o crtendS.o libgcc.a libgcc_s.so.1 libstdc++.so libgomp.so \
    libc.so.6 libc_nonshared.a libm.so.6";

/// A gcc.
pub(crate) struct HostCompiler {
    /// Its driver, as steps see it.
    pub program: String,
    /// Such as `13.4.0`.
    pub version: String,
    /// The system that it compiles for, such as `x86_64-linux-gnu`.
    pub triple: String,
    /// Every file that decides what a compile does.
    pub files: Vec<String>,
    /// What an installed gcc puts into a link. The fetched one's pin stands for these.
    pub link_files: Vec<String>,
    /// The folders that an installed gcc searches by itself. The fetched one's pin stands for these.
    pub include_path: Vec<String>,
    /// Whether it compiles for this machine's processor unasked, as a wrapper that adds `-march=native` does.
    pub is_native: bool,
    /// Where a fetched gcc keeps things. It is `None` for an installed one.
    pub fetched: Option<FetchedLayout>,
}

/// Where the fetched gcc keeps things.
pub(crate) struct FetchedLayout {
    /// Its own libraries.
    pub libraries: String,
    /// The folder of the compilers that its driver starts, such as `cc1plus`.
    pub programs: String,
    /// The assembler, where its driver looks for it.
    pub assembler: String,
    /// The folder of `libgcc_s.so.1`.
    pub libgcc_folder: String,
    /// glibc 2.28.
    pub sysroot: String,
    /// The headers of the C++ library.
    pub standard_includes: [String; 2],
}

impl FetchedLayout {
    /// The specs that its driver reads unasked, if they exist.
    pub fn specs_files(&self) -> [String; 2] {
        ["specs", "conda.specs"].map(|name| format!("{}/{name}", self.libraries))
    }

    /// The path of one of its shared libraries.
    pub fn shared_library(&self, soname: &str) -> String {
        format!("{}/{soname}", if soname.starts_with("libgcc_s") { &self.libgcc_folder } else { &self.libraries })
    }
}

/// Asks an installed gcc for the paths of some files, and leaves out those that it lacks.
async fn find_files(inquiry: &Inquiry<'_>, program: &str, names: &str) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for name in names.split(' ') {
        let answer = inquiry.ask(program, &format!("-print-file-name={name}")).await?;
        if answer.starts_with('/') {
            paths.push(answer.trim().to_owned());
        }
    }
    Ok(paths)
}

impl HostCompiler {
    /// The shared libraries of C and C++ that it links against, as steps see them.
    pub fn runtime_libraries(&self) -> Vec<String> {
        let Some(layout) = &self.fetched else {
            return self.link_files.iter().filter(|path| path.contains(".so")).cloned().collect();
        };
        let of_c = ["libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"];
        let of_gcc = ["libgcc_s.so.1", "libgomp.so", "libstdc++.so.6"].map(|soname| layout.shared_library(soname));
        of_c.iter().map(|soname| format!("{}/lib64/{soname}", layout.sysroot)).chain(of_gcc).collect()
    }

    pub(super) async fn discover(inquiry: &Inquiry<'_>, gcc: Gcc) -> Result<Self> {
        match gcc {
            Gcc::Conda { folder, triple, .. } => Self::fetched(inquiry, &folder, triple).await,
            Gcc::Installed(program) => Self::installed(inquiry, program).await,
        }
    }

    async fn fetched(inquiry: &Inquiry<'_>, folder: &str, triple: String) -> Result<Self> {
        let inside = |path: String| format!("{folder}/{path}");
        let program = inside(format!("bin/{triple}-g++"));
        let version = inquiry.ask(&program, "-dumpfullversion").await?.trim().to_owned();
        let programs = inside(format!("libexec/gcc/{triple}/{version}"));
        let files = vec![
            program.clone(),
            format!("{programs}/cc1plus"),
            inside(format!("bin/{triple}-as")),
            inside(format!("bin/{triple}-ld")),
        ];
        let libraries = inside(format!("lib/gcc/{triple}/{version}"));
        // conda-forge's gcc 12 has it only among the target's libraries.
        let is_with_libraries = inquiry.basis.mounts.real(&format!("{libraries}/libgcc_s.so.1")).exists();
        let layout = FetchedLayout {
            libgcc_folder: if is_with_libraries { libraries.clone() } else { inside(format!("{triple}/lib")) },
            standard_includes: [format!("{libraries}/include/c++"), format!("{libraries}/include/c++/{triple}")],
            libraries,
            programs,
            assembler: inside(format!("{triple}/bin/as")),
            sysroot: inside(format!("{triple}/sysroot")),
        };
        Ok(Self {
            program,
            version,
            triple,
            files,
            link_files: Vec::new(),
            include_path: Vec::new(),
            is_native: false,
            fetched: Some(layout),
        })
    }

    async fn installed(inquiry: &Inquiry<'_>, program: String) -> Result<Self> {
        let triple = inquiry.ask(&program, "-dumpmachine").await?.trim().to_owned();
        let version = inquiry.ask(&program, "-dumpfullversion").await?.trim().to_owned();
        let mut files = vec![program.clone()];
        for name in ["cc1plus", "as", "ld"] {
            let answer = inquiry.ask(&program, &format!("-print-prog-name={name}")).await?;
            files.push(Path::new("/usr/bin").join(answer.trim()).display().to_string());
        }
        let command = [strings([&*program, "-E", "-v", "-xc++", "/dev/null"]), strings(RELATIVE_PATHS)].concat();
        let mut printed = inquiry.run("g++'s include path", command, &files).await?;
        let is_native = printed.contains("=native");
        let include_path = Vec::from_iter(take_search_path(&mut printed));
        files.extend(find_files(inquiry, &program, "cc1 specs").await?);
        // Another build system links by itself.
        let is_callers = inquiry.basis.mounts.is_callers;
        let link_files = if is_callers { Vec::new() } else { find_files(inquiry, &program, LINK_FILES).await? };
        Ok(Self { program, version, triple, files, link_files, include_path, is_native, fetched: None })
    }

    pub fn major(&self) -> Option<u32> {
        self.version.split('.').next()?.parse().ok()
    }
}
