//! Small projects in temporary folders, and the tools that tests share.

#![allow(dead_code, reason = "each test binary uses a part of it")]

pub mod children;
pub mod foreign_builds;
pub mod made_up_torches;
pub mod own_libraries;
pub mod packages;
pub mod repositories;
pub mod scripts;
pub mod servers;
mod tools;
pub mod tvm_ffi;

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
pub use tools::*;

pub const CU130: &str = "torch212-cxx11-cu130-x86_64-linux";
pub const BINDING: &str = "#include \"registration.h\"\nREGISTER_EXTENSION(TORCH_EXTENSION_NAME)\n";
pub const KERNEL: &str =
    "__global__ void fill(float* x) { x[threadIdx.x] = 1.0f; }\nvoid launch(float* x) { fill<<<1, 32>>>(x); }\n";

/// A kernel whose table of random numbers outweighs its host code, also once it is compressed.
pub fn large_kernel(name: &str, seed: u32) -> String {
    let mut random = fastrand::Rng::with_seed(seed.into());
    let numbers: String = (0..60_000).map(|_| format!("{},", random.u32(..))).collect();
    format!(
        "__device__ unsigned {name}_table[] = {{{numbers}}};
__global__ void {name}(unsigned* x) {{ *x = {name}_table[*x]; }}
void launch_{name}(unsigned* x) {{ {name}<<<1, 1>>>(x); }}\n"
    )
}

/// A finished command.
#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub trait Run {
    fn ran(&mut self) -> Ran;

    #[track_caller]
    fn ok(&mut self) -> Ran {
        self.exits(0, &[])
    }

    /// Expects a failure with this status, and each of some texts on stderr.
    #[track_caller]
    fn fails(&mut self, status: i32, texts: &[&str]) -> Ran {
        assert_ne!(status, 0, "success is expected with `exits`");
        self.exits(status, texts)
    }

    /// Expects an exit status, and each of some texts on stderr.
    #[track_caller]
    fn exits(&mut self, status: i32, texts: &[&str]) -> Ran {
        let ran = self.ran();
        assert_eq!(ran.status, Some(status), "{}\n{}", ran.stdout, ran.stderr);
        has(&ran.stderr, texts);
        ran
    }
}

impl Run for Command {
    fn ran(&mut self) -> Ran {
        let output = self.output().unwrap_or_else(|error| panic!("{self:?}: {error}"));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ran { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Ran {
    /// One of the counts of `build --json`, over all kinds of step.
    pub fn total(&self, count: &str) -> u64 {
        self.json()["steps"].as_object().unwrap().values().map(|kind| kind[count].as_u64().unwrap()).sum()
    }

    /// Expects one warning, with each of some texts, or none if there is no text. No credential may be shown.
    #[track_caller]
    pub fn warns_once(&self, texts: &[&str]) -> &Self {
        has(&self.stderr, texts);
        assert_eq!(self.stderr.matches("warning: cannot").count(), texts.len().min(1), "{}", self.stderr);
        assert!(!self.stdout.contains(servers::SECRET) && !self.stderr.contains(servers::SECRET), "{self:?}");
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// The kinds of step that ran and how often, as in `cicc 2, link 1`, leaving out the small ones that serve others.
    pub fn steps(&self) -> String {
        let small = ["watchdog", "query", "read", "stand-in", "dryrun", "python", "pip", "trim"];
        let json = self.json();
        let ran = json["steps"]
            .as_object()
            .unwrap()
            .iter()
            .filter(|(kind, count)| count["run"] != 0 && !small.contains(&kind.as_str()));
        ran.map(|(kind, count)| format!("{kind} {}", count["run"])).collect::<Vec<_>>().join(", ")
    }
}

#[track_caller]
pub fn has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

/// Says that a test was skipped, past the test runner's capture, unless `CUKILN_TEST_NO_SKIP` forbids skipping.
pub fn skip(what: &str) {
    assert!(std::env::var_os("CUKILN_TEST_NO_SKIP").is_none(), "{what} cannot run here");
    std::io::stderr().write_all(format!("SKIPPED: {what}\n").as_bytes()).unwrap();
}

/// The strings of a JSON list, with spaces between.
pub fn words(list: &Value) -> String {
    list.as_array().unwrap().iter().map(|item| item.as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

/// The item of a JSON list that has this name.
pub fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array()
        .unwrap()
        .iter()
        .find(|item| item["name"].as_str().unwrap().contains(name))
        .unwrap_or_else(|| panic!("no {name} in {list}"))
}

/// Every file below a folder, by its hash.
pub fn tree(folder: &Path) -> BTreeMap<PathBuf, cukiln::Digest> {
    let files =
        walkdir::WalkDir::new(folder).into_iter().map(Result::unwrap).filter(|entry| entry.file_type().is_file());
    files
        .map(|entry| {
            (entry.path().strip_prefix(folder).unwrap().to_owned(), cukiln::Digest::of_file(entry.path()).unwrap())
        })
        .collect()
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn cases(name: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(repository().join("tests/data").join(name)).unwrap();
    serde_json::from_str::<Value>(&text).unwrap()["cases"].as_array().unwrap().clone()
}

/// A project with a cache of its own.
pub struct Project {
    temporary: tempfile::TempDir,
    pub root: PathBuf,
}

impl Project {
    pub fn empty_in(folder: &str) -> Self {
        let temporary = tempfile::Builder::new().prefix("cukiln-test").tempdir().unwrap();
        let root = temporary.path().join(folder);
        fs::create_dir_all(&root).unwrap();
        Self { temporary, root }
    }

    /// One section, `main`, with `main/a.cu` and these further lines, for torch 2.12 and CUDA 13.0.
    pub fn new(lines: &str) -> Self {
        Self::empty_in("project").fill(lines)
    }

    pub fn fill(self, lines: &str) -> Self {
        let head =
            "[general]\nname = \"tiny\"\nbackends = [\"cuda\"]\n\n[torch]\nsrc = [\"torch-ext/binding.cpp\"]\n\n";
        self.write("build.toml", format!("{head}[kernel.main]\nbackend = \"cuda\"\nsrc = [\"main/a.cu\"]\n{lines}\n"));
        self.write("torch-ext/binding.cpp", BINDING)
            .write("torch-ext/tiny/__init__.py", "from ._ops import ops, runs_on\n");
        self.write("main/a.cu", KERNEL).variant("cuda = \"13.0\"");
        self
    }

    /// [`Self::new`] with a capability list.
    pub fn with(capabilities: &str) -> Self {
        Self::new(&format!("cuda-capabilities = \"{capabilities}\""))
    }

    /// [`Self::with`] in C++14, whose standard headers compile soonest.
    pub fn quick(capabilities: &str) -> Self {
        let project = Self::with(capabilities);
        project.append("build.toml", "cuda-flags = [\"-std=c++14\"]");
        project
    }

    /// [`Self::with`] for CUDA 13.5, on a made-up torch. `flags` is the list of its `cuda-flags`.
    pub fn on_newest_toolkit(capabilities: &str, flags: &str) -> Self {
        let project = Self::with(capabilities);
        project.append("build.toml", &format!("cuda-flags = {flags}")).made_up_torch("torch", "2.12", "13.5");
        project.variant(&format!("cuda = \"13.5\"\ncuda-home = {:?}\ntorch-home = \"../torch\"", newest_toolkit()));
        project
    }

    /// Like [`Self::new`], for the CPU and with an empty `main/a.cpp`.
    pub fn on_cpu() -> Self {
        let project = Self::new("");
        let build = project.read("build.toml").replace("\"cuda\"", "\"cpu\"").replace("a.cu", "a.cpp");
        project.write("build.toml", build).write("main/a.cpp", "").variant("");
        project
    }

    /// A copy of one of `kernels/`, or of another project, without its output.
    pub fn copy_of(folder: &Path) -> Self {
        let copy = Self::empty_in("a/deeper place");
        for path in
            tree(folder).keys().filter(|path| !["build", "dist", ".cukiln"].iter().any(|own| path.starts_with(own)))
        {
            copy.write(path.to_str().unwrap(), fs::read(folder.join(path)).unwrap());
        }
        copy
    }

    /// The project as a new checkout has it, with an empty cache, and with its toolchains under another path.
    pub fn on_another_machine(&self) -> Self {
        let copy = Self::copy_of(&self.root);
        let toolchains = cukiln::internals::ToolchainStore::default_root();
        std::os::unix::fs::symlink(toolchains.parent().unwrap(), copy.beside("toolchains")).unwrap();
        copy
    }

    /// Puts it on the stable ABI, where one torch serves every toolkit.
    pub fn stable(self) -> Self {
        self.edit("build.toml", "[torch]\n", "[torch]\nstable-abi = \"2.10\"\n");
        self
    }

    /// A place beside the project.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.temporary.path().join(name)
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
        self
    }

    /// Makes a symbolic link, whose target need not exist.
    pub fn link(&self, path: &str, target: &str) -> &Self {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, self.path(path)).unwrap();
        self
    }

    pub fn remove(&self, path: &str) -> &Self {
        fs::remove_file(self.path(path)).or_else(|_| fs::remove_dir_all(self.path(path))).unwrap();
        self
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    #[track_caller]
    pub fn edit(&self, path: &str, old: &str, new: &str) -> &Self {
        has(&self.read(path), &[old]);
        self.write(path, self.read(path).replacen(old, new, 1))
    }

    pub fn append(&self, path: &str, text: &str) -> &Self {
        self.write(path, self.read(path) + text + "\n")
    }

    /// Writes `cukiln.toml`: one table for torch 2.12, with these further lines.
    pub fn variant(&self, lines: &str) -> &Self {
        self.write("cukiln.toml", format!("[[variant]]\ntorch = \"2.12\"\n{lines}\n"))
    }

    /// Makes a torch beside the project that has the real one's libraries, and no headers yet.
    pub fn made_up_torch(&self, folder: &str, version: &str, cuda: &str) -> &Self {
        let real = torch_home("2.12");
        let versions = fs::read_to_string(real.join("version.py")).unwrap();
        let versions = versions.replace("'2.12", &format!("'{version}")).replace("'13.0'", &format!("'{cuda}'"));
        self.write(&format!("../{folder}/__init__.py"), "").write(&format!("../{folder}/version.py"), versions);
        std::os::unix::fs::symlink(real.join("lib"), self.beside(folder).join("lib")).unwrap();
        self
    }

    /// Adds a section with one source, whose kernel is named after it.
    pub fn section(&self, name: &str, lines: &str) -> &Self {
        self.write(
            &format!("{name}/k.cu"),
            KERNEL.replace("fill", &format!("{name}_fill")).replace("launch", &format!("{name}_launch")),
        );
        self.append("build.toml", &format!("[kernel.{name}]\nbackend = \"cuda\"\nsrc = [\"{name}/k.cu\"]\n{lines}"))
    }

    /// A program that runs in the project, with none of the caller's settings that would change a build.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.root)
            .env("CUKILN_CACHE_DIR", self.beside("cache"))
            .env("NO_COLOR", "1")
            .env("PYTHONDONTWRITEBYTECODE", "1");
        let changing = [
            "NVCC_PREPEND_FLAGS",
            "NVCC_APPEND_FLAGS",
            "TORCH_CUDA_ARCH_LIST",
            "CUDA_VISIBLE_DEVICES",
            "CUDA_HOME",
            "CUDA_PATH",
            "SOURCE_DATE_EPOCH",
            "RUST_LOG",
            "CUKILN_COMPARE",
            "CUKILN_EXEC_SOCKET",
            "CC",
            "CXX",
        ];
        changing.iter().for_each(|name| _ = command.env_remove(name));
        for (name, _) in std::env::vars_os() {
            if ["CUKILN_REMOTE_", "AWS_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        if self.beside("toolchains").is_symlink() {
            command.env("CUKILN_TOOLCHAIN_DIR", self.beside("toolchains")).env("HOME", self.beside("home"));
        }
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        command
    }

    /// cukiln, with arguments split as a shell would.
    pub fn cukiln(&self, arguments: &str) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_cukiln"));
        command.args(shlex::split(arguments).unwrap());
        command
    }

    /// Builds, and returns [`Ran::steps`].
    #[track_caller]
    pub fn build(&self, arguments: &str) -> String {
        self.cukiln(&format!("build --json {arguments}")).ok().steps()
    }

    /// Runs code in the Python that has torch.
    pub fn python(&self, code: &str) -> Command {
        let mut command = self.command(venv().join("bin/python"));
        command.args(["-c", code]);
        command
    }

    /// Loads a library beside torch's and the CUDA runtime, runs Python code on it, and returns what was printed.
    pub fn call(&self, library: impl AsRef<Path>, code: &str) -> String {
        let load = "import ctypes, site, sys
for needed in ('nvidia/cu13/lib/libcudart.so.13', 'torch/lib/libtorch.so'):
    ctypes.CDLL(site.getsitepackages()[0] + '/' + needed)
library = ctypes.CDLL(sys.argv[1])";
        self.python(&format!("{load}\n{code}")).arg(self.root.join(library)).ok().stdout
    }

    pub fn manifest(&self) -> Value {
        serde_json::from_str(&self.read("build/manifest.json")).unwrap()
    }

    /// A section of the first variant in the manifest.
    pub fn shipped(&self, section: &str) -> Value {
        named(&self.manifest()["variants"][0]["sections"], section).clone()
    }

    /// The library of the variant whose name holds `variant`.
    pub fn library(&self, variant: &str) -> PathBuf {
        let manifest = self.manifest();
        let variant = named(&manifest["variants"], variant);
        self.path(&format!("build/{}/{}.abi3.so", variant["name"].as_str().unwrap(), variant["id"].as_str().unwrap()))
    }

    /// The hash of the first kernel of `main` in each image.
    pub fn code(&self) -> Vec<Value> {
        self.shipped("main")["sources"][0]["images"]
            .as_array()
            .unwrap()
            .iter()
            .map(|image| image["code"][0]["hash"].clone())
            .collect()
    }
}
