//! What is installed or built once and shared: toolchains, Python environments and the example projects.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};

use cukiln::build::Access;
use cukiln::internals::{Need, ToolchainStore};

use super::{Project, Run, repository, skip};

/// A folder in `target` that is filled once, also across test processes and runs.
pub fn once(name: &str, recipe: &str, fill: impl FnOnce(&Path)) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let (lock, done) =
        (fs::File::create(folder.with_added_extension("lock")).unwrap(), folder.with_added_extension("done"));
    lock.lock().unwrap();
    if fs::read_to_string(&done).ok().as_deref() != Some(recipe) {
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).unwrap();
        fill(&folder);
        fs::write(done, recipe).unwrap();
    }
    folder
}

/// The folder of some programs from conda-forge. `None` if the test must be skipped.
pub fn conda_programs(name: &str, packages: &[&str]) -> Option<PathBuf> {
    let Ok(micromamba) = which::which("micromamba") else {
        skip(&format!("a test that needs micromamba for {}", packages[0]));
        return None;
    };
    let install = |folder: &Path| {
        let mut create = Command::new(micromamba);
        create.args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"]);
        create.arg(folder.join("env")).args(packages).ok();
    };
    Some(once(name, &packages.join(" "), install).join("env/bin"))
}

/// Installs a toolchain where cukiln keeps them.
pub fn toolchain(need: Need) -> PathBuf {
    let store =
        ToolchainStore::open(Path::new("/nonexistent"), Access::default(), Arc::default(), Arc::new(|_| ())).unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(store.install(&need)).unwrap().path
}

pub fn toolkit(version: &str) -> PathBuf {
    toolchain(Need::Cuda(version.parse().unwrap()))
}

pub fn torch_home(version: &str) -> PathBuf {
    toolchain(Need::Torch { version: version.parse().unwrap(), index: None })
}

/// A program of the fetched gcc, such as `g++` or `readelf`.
pub fn gnu(program: &str) -> PathBuf {
    toolchain(Need::Gcc(13)).join(format!("bin/x86_64-conda-linux-gnu-{program}"))
}

/// Makes a virtual environment with what pip's arguments name.
pub fn make_environment(folder: &Path, requirements: &[&str]) {
    Command::new(toolchain(Need::Python).join("bin/python3")).args(["-m", "venv"]).arg(folder).ok();
    Command::new(folder.join("bin/python"))
        .args(["-m", "pip", "install", "--quiet", "--no-compile"])
        .args(requirements)
        .ok();
}

/// A virtual environment with real torch, the Hub's loader, twine and auditwheel.
pub fn venv() -> PathBuf {
    let requirements = repository().join("tests/requirements.txt");
    once("venv", &fs::read_to_string(&requirements).unwrap(), |folder| {
        make_environment(folder, &["-r", requirements.to_str().unwrap()]);
        // Tests write no bytecode, so it is written once here.
        Command::new(folder.join("bin/python"))
            .args(["-c", "import torch, kernels"])
            .env_remove("PYTHONDONTWRITEBYTECODE")
            .ok();
    })
}

/// The Python of an environment with the newest tvm-ffi 0.1, the Hub's loader and `build`, and no torch.
pub fn python_with_tvm_ffi() -> PathBuf {
    let requirements = ["apache-tvm-ffi==0.1.*", "kernels==0.19.*", "numpy", "build"];
    once("tvm-ffi-venv", &requirements.join(" "), |folder| make_environment(folder, &requirements)).join("bin/python")
}

/// A new environment that sees the shared one's torch and nothing of the project.
pub fn clean_environment(project: &Project, name: &str) -> PathBuf {
    let folder = project.beside(name);
    Command::new(venv().join("bin/python")).args(["-m", "venv", "--without-pip"]).arg(&folder).ok();
    fs::write(
        folder.join("lib/python3.11/site-packages/shared.pth"),
        venv().join("lib/python3.11/site-packages").to_str().unwrap(),
    )
    .unwrap();
    folder.join("bin/python")
}

/// NVIDIA's own wheels of the compiler and of some `further` parts of a toolkit, in the `versions` that pip is asked for.
fn install_wheels(name: &str, versions: &str, further: &[&str]) -> PathBuf {
    let compiler = ["nvidia-cuda-nvcc", "nvidia-nvvm", "nvidia-cuda-crt", "nvidia-cuda-runtime"];
    let mut packages: Vec<_> = compiler.iter().chain(further).map(|name| format!("{name}{versions}")).collect();
    // Its version is that of CCCL, and not the toolkit's.
    packages.push("nvidia-cuda-cccl>=13.3,<13.5".to_owned());
    let install = |folder: &Path| {
        _ = Command::new(venv().join("bin/python"))
            .args(["-m", "pip", "install", "--quiet", "--no-deps", "--target"])
            .arg(folder)
            .args(&packages)
            .ok()
    };
    once(name, &packages.join(" "), install).join("nvidia/cu13")
}

/// CUDA 13.5, which is the first with `--concat`, with its compiler for tiles and its `cuobjdump`.
pub fn newest_toolkit() -> PathBuf {
    install_wheels("nvidia-13.5", "==13.5.*", &["nvidia-cuda-tileiras", "nvidia-nvjitlink", "nvidia-cuda-cuobjdump"])
}

pub fn script(path: &Path, body: &str) {
    let _ = fs::remove_file(path);
    // Written by a child, since a file that this process has open cannot be run by one that another test forks meanwhile.
    Command::new("sh").args(["-c", "printf '#!/bin/bash\\n%s\\n' \"$1\" > \"$0\""]).arg(path).arg(body).ok();
    fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
}

/// Makes the project use CUDA 13.0 with one program replaced by a script, in which `$REAL` is the real one.
pub fn wrap(project: &Project, program: &str, body: &str) {
    let (real, home) = (toolkit("13.0"), project.beside("cuda"));
    if !home.exists() {
        Command::new("cp").arg("-rs").arg(&real).arg(&home).ok();
    }
    script(&home.join("bin").join(program), &format!("REAL='{}/bin/{program}'\n{body}", real.display()));
    project.variant(&format!("cuda = \"13.0\"\ncuda-home = {home:?}"));
}

/// Runs a toolkit's nvcc in the project, as a user would by hand.
pub fn nvcc(project: &Project, version: &str, arguments: &str) -> Command {
    let mut command = project.command(toolkit(version).join("bin/nvcc"));
    command.arg("-ccbin").arg(gnu("g++")).arg("-Wno-deprecated-gpu-targets").args(arguments.split(' '));
    command
}

/// The images that `cuobjdump` finds, as sorted lines such as `ptx 9.0a`.
pub fn cuobjdump(version: &str, file: &Path) -> Vec<String> {
    let listing = Command::new(toolkit(version).join("bin/cuobjdump")).arg(file).ok().stdout;
    let image = |block: &str| {
        let arch: cukiln::capability::Capability = block.split_once("arch = sm_")?.1.lines().next()?.parse().ok()?;
        Some(format!("{} {arch}", if block.starts_with("ptx") { "ptx" } else { "sass" }))
    };
    let mut images: Vec<_> = listing.split("Fatbin ").filter_map(image).collect();
    images.sort();
    images
}

/// The same lines for a JSON list of images.
pub fn image_lines<'a>(images: impl IntoIterator<Item = &'a serde_json::Value>) -> Vec<String> {
    let mut lines: Vec<_> = images
        .into_iter()
        .map(|image| format!("{} {}", image["kind"].as_str().unwrap(), image["arch"].as_str().unwrap()))
        .collect();
    lines.sort();
    lines
}

/// A folder with a stand-in for `libcuda.so.1` or `libnvidia-ml.so.1`. The other of the two is there too, and fails.
/// With `both`, both work.
pub fn stub_driver(library: &str) -> PathBuf {
    let source = repository().join("tests/data/driver.c");
    once(library, &fs::read_to_string(&source).unwrap(), |folder| {
        for name in ["libcuda.so.1", "libnvidia-ml.so.1"] {
            let works = format!("-DWORKS={}", u8::from(name == library || library == "both"));
            Command::new(gnu("gcc")).args(["-shared", "-fPIC", &works, "-o"]).arg(folder.join(name)).arg(&source).ok();
        }
    })
}

/// A copy of an example, built with a cache that is kept between runs. Tests only read it.
fn example(name: &str, arguments: &str) -> Project {
    let mut project = Project::copy_of(&repository().join("kernels").join(name));
    let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("example-{name}"));
    let _ = fs::remove_dir_all(&kept);
    Command::new("cp").arg("-r").arg(&project.root).arg(&kept).ok();
    fs::remove_dir_all(project.beside("")).unwrap();
    project.root = kept;
    project
        .cukiln(&format!("build {arguments}"))
        .env("CUKILN_CACHE_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache"))
        .ok();
    project
}

pub static TILE_OPS: LazyLock<Project> = LazyLock::new(|| example("tile-ops", ""));
pub static SILU_CPU: LazyLock<Project> = LazyLock::new(|| example("silu", "--variant *cpu*"));
