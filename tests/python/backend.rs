//! cukiln as the build backend of real pip and build, and its source archives.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::packages::{run_in, small, without_kernel};
use crate::support::repositories::git;
use crate::support::*;

/// A folder with a wheel of this cukiln, laid out as maturin does.
fn index_with_cukiln(project: &Project) -> PathBuf {
    let folder = project.beside("index");
    let code = "import os, sys, zipfile
os.mkdir(sys.argv[1])
with zipfile.ZipFile(sys.argv[1] + '/cukiln-0-py3-none-any.whl', 'w') as wheel:
 wheel.write(sys.argv[2], 'cukiln/__init__.py')
 wheel.write(sys.argv[3], 'cukiln-0.data/scripts/cukiln')
 wheel.writestr('cukiln-0.dist-info/METADATA', 'Metadata-Version: 2.1\\nName: cukiln\\nVersion: 0\\n')
 wheel.writestr('cukiln-0.dist-info/WHEEL', 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n')
 wheel.writestr('cukiln-0.dist-info/RECORD', ''.join(name + ',,\\n' for name in wheel.namelist()))";
    let backend = repository().join("python/cukiln/__init__.py");
    project.python(code).arg(&folder).arg(backend).arg(env!("CARGO_BIN_EXE_cukiln")).ok();
    folder
}

/// A folder with an empty wheel of NPP, and with two torches: 2.12, which leads to the real one's files, and an empty 2.13.
fn stand_ins(project: &Project) -> PathBuf {
    let code = "import os, site, sys, zipfile
links, shown = sys.argv[1:]
os.mkdir(links), os.mkdir(shown)
real = site.getsitepackages()[0]
for name in os.listdir(real):
    if not name.endswith(('.dist-info', '.pth')):
        os.symlink(f'{real}/{name}', f'{shown}/{name}')
for name, version in [('torch', '2.12.1'), ('torch', '2.13.0'), ('nvidia_npp', '13.0')]:
    info = f'{name}-{version}.dist-info'
    with zipfile.ZipFile(f'{links}/{name}-{version}-py3-none-any.whl', 'w') as wheel:
        if version == '2.12.1':
            wheel.writestr('torch.pth', shown)
        wheel.writestr(f'{info}/METADATA', f'Metadata-Version: 2.1\\nName: {name}\\nVersion: {version}\\n')
        wheel.writestr(f'{info}/WHEEL', 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n')
        wheel.writestr(f'{info}/RECORD', ''.join(name + ',,\\n' for name in [*wheel.namelist(), f'{info}/RECORD']))";
    project.python(code).arg(project.beside("links")).arg(project.beside("shown")).ok();
    project.beside("links")
}

/// Gives a project its own copy of the hooks, and pins its toolchains, since the installers below get no index.
fn with_hooks(project: Project) -> Project {
    project.edit("pyproject.toml", "[\"cukiln\"]", "[]\nbackend-path = [\"cukiln-backend\"]");
    project.write("cukiln-backend/cukiln.py", std::fs::read(repository().join("python/cukiln/__init__.py")).unwrap());
    project.cukiln("lock").ok();
    project
}

/// uv, which finds only the [`stand_ins`].
fn uv(project: &Project, arguments: &str) -> Command {
    let mut uv = project.command(venv().join("bin/uv"));
    let (command, rest) = arguments.split_once(' ').unwrap_or((arguments, ""));
    uv.args([command, "--no-index", "--find-links"]).arg(project.beside("links")).args(shlex::split(rest).unwrap());
    uv.env("UV_CACHE_DIR", project.beside("uv")).env("UV_PYTHON", venv().join("bin/python")).env_remove("VIRTUAL_ENV");
    with_cukiln_on_path(&mut uv);
    uv
}

/// The pip of the tests' environment, for a new and empty one. It finds only the [`stand_ins`].
fn pip_of_new_environment(project: &Project, name: &str) -> impl Fn(&str) -> Command {
    let (python, folder) = (venv().join("bin/python"), project.beside(name));
    project.command(&python).args(["-m", "venv", "--without-pip"]).arg(&folder).ok();
    move |arguments| {
        let mut pip = front_end(project, &python, &project.beside("links"), &format!("pip {arguments}"));
        pip.env("PIP_PYTHON", &folder).env("PIP_CACHE_DIR", project.beside("pip")).env_remove("PIP_NO_CACHE_DIR");
        with_cukiln_on_path(&mut pip).env("PIP_CONFIG_FILE", "/dev/null");
        pip
    }
}

/// A module of a Python, which finds cukiln's wheel in `index`.
fn front_end(project: &Project, python: &Path, index: &Path, arguments: &str) -> Command {
    let mut command = project.command(python);
    command.arg("-m").args(arguments.split(' ')).env("PIP_FIND_LINKS", index).env("PIP_NO_INDEX", "1");
    command
}

fn with_cukiln_on_path(command: &mut Command) -> &mut Command {
    let folder = Path::new(env!("CARGO_BIN_EXE_cukiln")).parent().unwrap();
    command.env("PATH", format!("{}:/usr/bin:/bin", folder.display()))
}

#[test]
fn a_converted_project_asks_no_index_for_cukiln_and_uv_builds_it_again_after_an_edit() {
    let project = without_kernel("");
    let setup = "from setuptools import setup\nfrom torch.utils.cpp_extension import BuildExtension, CppExtension\n\
        setup(name='tiny-ops', version='1', cmdclass={'build_ext': BuildExtension},
        packages=['tiny_ops'], ext_modules=[CppExtension('tiny_ops._C', ['csrc/module.cpp'])])";
    project
        .write("pyproject.toml", "[project]\nname = 'tiny-ops'\nversion = '1'")
        .write("setup.py", setup)
        .write("csrc/answer.h", "#define ANSWER 42");
    project.edit("csrc/module.cpp", "\n", "\n#include \"answer.h\"\n").cukiln("init --from setup.py --backend").ok();
    let example = repository().join("kernels/fast-ops/cukiln-backend/cukiln.py");
    assert_eq!(project.read("cukiln-backend/cukiln.py"), std::fs::read_to_string(example).unwrap());
    project.write("cukiln.toml", "variant.torch = 2.12").cukiln("lock").ok();

    let python = clean_environment(&project, "user");
    let mut pip = front_end(&project, &python, Path::new("/nonexistent"), "pip install --no-deps .");
    pip.env("PATH", "/usr/bin:/bin").fails(1, &["cukiln, which is not on PATH"]);
    with_cukiln_on_path(&mut pip).ok();

    stand_ins(&project);
    let answer = || uv(&project, "run python -I -c 'import tiny_ops; print(tiny_ops.answer)'").ok().stdout;
    uv(&project, "sync -C torch=2.12").fails(1, &["a torch 2.12 that uv will not install", "`torch==2.12.*`"]);
    uv(&project, "add torch==2.12.*").ok();
    assert_eq!(answer(), "42\n");
    project.write("csrc/answer.h", "#define ANSWER 43");
    assert_eq!(answer(), "43\n");
    uv(&project, "remove torch").fails(1, &["uv will install no torch"]);
}

/// What an installed `tiny_ops` requires.
fn installed_requirement(project: &Project, environment: &Path) -> String {
    let code = "import importlib.metadata; print(*importlib.metadata.requires('tiny-ops'))";
    run_in(project, &environment.join("bin/python"), code).ok().stdout.trim().to_owned()
}

fn for_two_torches() -> Project {
    let project = without_kernel("");
    project.edit("pyproject.toml", "\"2.12\"", "[\"2.12\", \"2.13\"]");
    stand_ins(&project);
    with_hooks(project)
}

#[test]
fn uv_builds_for_the_torch_of_its_lock_and_stays_free_to_change_it() {
    let project = for_two_torches();
    project.write("VERSION", "1.0").edit("pyproject.toml", "version = \"1.0\"", "dynamic = [\"version\"]");
    project.edit("pyproject.toml", "[tool.cukiln]", "[tool.cukiln]\nversion.file = \"VERSION\"");
    project.append("pyproject.toml", "[tool.uv]\ncache-keys = [{ file = \"pyproject.toml\" }, { file = \"uv.lock\" }]");
    let code = "import sys; print(*{open(path + '/environment').read() for path in sys.path if '.cukiln' in path})";
    let built_for = || run_in(&project, &project.path(".venv/bin/python"), code).ok().stdout;
    uv(&project, "sync -C torch=2.12").exits(0, &["+ torch==2.12.1"]);
    assert_eq!(uv(&project, "run python -I -c 'import tiny_ops; print(tiny_ops.answer)'").ok().stdout, "1\n");
    uv(&project, "sync --upgrade-package torch").exits(0, &["+ torch==2.13.0"]);
    assert_eq!(built_for(), "torch2.13-cpu-py3.11\n");

    // Without isolation the build sees the torch that uv has installed.
    project.append("pyproject.toml", "no-build-isolation-package = [\"tiny-ops\"]");
    uv(&project, "sync --upgrade-package torch==2.12.1").ok();
    assert_eq!(built_for(), "torch2.12-cpu-py3.11\n");
    uv(&project, "sync --locked --reinstall-package tiny-ops").ok();
}

#[test]
fn pips_cache_serves_no_build_for_another_torch() {
    let project = for_two_torches();
    project.cukiln("sdist --out ../links").ok();
    for (torch, settings, expected) in
        [("2.13.0", " -C torch=2.13", "torch>=2.13,<2.14"), ("2.12.1", "", "torch>=2.12,<2.13")]
    {
        let pip = pip_of_new_environment(&project, torch);
        pip(&format!("install torch=={torch}")).ok();
        pip(&format!("install tiny-ops{settings}")).ok();
        has(&pip("freeze").ok().stdout, &[&format!("torch=={torch}")]);
        assert_eq!(installed_requirement(&project, &project.beside(torch)), expected);
        pip("check").ok();
    }
    assert!(!crate::wheels::wheels(&project.beside("pip")).is_empty(), "pip's cache is in use");
    // A wheel that is asked for as a file has a name that pip accepts.
    let pip = pip_of_new_environment(&project, "other");
    pip("wheel --no-deps --wheel-dir ../wheels tiny-ops -C torch=2.12").ok();
    pip("install --no-deps").args(crate::wheels::wheels(&project.beside("wheels"))).ok();
}

#[test]
fn installers_get_nvidias_wheels_that_the_library_needs() {
    let project = small("");
    project.write("csrc/a.cu", KERNEL).edit("pyproject.toml", "[\"8.0\", \"9.0\"]", "[\"8.0\"]");
    project.append("csrc/module.cpp", "#include <nppcore.h>\nconst void* npp() { return nppGetLibVersion(); }");
    project.edit("pyproject.toml", "version = \"1.0\"", "version = \"1.0\"\ndependencies = [\"torch==2.12.*\"]");
    let project = with_hooks(project);
    stand_ins(&project);
    for (name, arguments) in [("plain", "install ."), ("editable", "install --editable .")] {
        let pip = pip_of_new_environment(&project, name);
        pip("install torch==2.12.1").ok();
        pip(arguments).ok();
        has(&pip("freeze").ok().stdout, &["npp==13.0"]);
        pip("check").ok();
    }
    uv(&project, "sync").fails(1, &["needs `nvidia-npp>=13,<14`, which uv will not install", "`dependencies`"]);
    uv(&project, "add nvidia-npp>=13,<14").ok();
}

#[test]
fn a_builder_is_written_as_a_url_and_never_with_a_password() {
    let project = Project::empty_in("project");
    let url = "git+https://example.org/cukiln@0123abc";
    project.write("out.json", r#"[{"directory": ".", "file": "a.cpp", "command": "c++ -c a.cpp"}]"#).write("a.cpp", "");
    for (builder, why) in [
        ("cukiln", "is no wheel"),
        ("http://example.org/a.whl", "safely"),
        ("https://me:hunter2@example.org/a.whl", "password"),
    ] {
        let ran = project.cukiln(&format!("init . --from out.json --builder {builder}")).fails(2, &[why]);
        assert!(!ran.stderr.contains("hunter2") && !project.path("pyproject.toml").exists());
    }
    project.cukiln(&format!("init . --from out.json --builder {url}")).ok();
    project.cukiln(&format!("init --workflow --builder {url}")).ok();
    has(&project.read("pyproject.toml"), &[&format!("requires = [\"cukiln @ {url}\"]")]);
    has(&project.read(".github/workflows/wheels.yml"), &[&format!("BUILDER: \"cukiln @ {url}\"")]);
    assert!(!project.path("cukiln-backend").exists());
    small("").cukiln("sdist").exits(0, &["has pip ask an index for `cukiln`"]);
}

#[test]
fn pip_builds_for_the_torch_and_the_gpus_of_the_target() {
    let project = small("");
    let index = index_with_cukiln(&project);
    let python = clean_environment(&project, "user");
    let pip = |arguments: &str| front_end(&project, &python, &index, &format!("pip install --no-deps {arguments}"));
    let site = project.beside("user/lib/python3.11/site-packages");
    let shipped = || project.cukiln("inspect --json").arg(site.join("tiny_ops")).ok().json()["images"].clone();

    let dry = pip("--dry-run --quiet --report=- .").ok().json();
    assert_eq!(words(&dry["install"][0]["metadata"]["requires_dist"]), "torch>=2.12,<2.13");

    let shared = url::Url::from_file_path(project.beside("shared")).unwrap();
    let remote = [("CUKILN_REMOTE_CACHE", shared.as_str()), ("CUKILN_REMOTE_CACHE_MODE", "write")];
    pip(".").env("TORCH_CUDA_ARCH_LIST", "9.0").env("MAX_JOBS", "1").envs(remote).ok();
    assert!(project.beside("shared/ac").is_dir());
    assert_eq!(image_lines(shipped().as_array().unwrap()), ["sass 9.0"]);
    assert_eq!(run_in(&project, &python, "import tiny_ops; print(tiny_ops.answer)").ok().stdout, "1\n");
    pip("--force-reinstall .").env("LD_LIBRARY_PATH", stub_driver("both")).env("STUB_GPUS", "8.6").ok();
    assert_eq!(image_lines(shipped().as_array().unwrap()), ["sass 8.0"]);
    pip(".").env("MAX_JOBS", "many").fails(1, &["MAX_JOBS: `many` is not a number"]);

    pip(". -C verify=maybe").fails(1, &["the setting `verify`"]);
    project.edit("pyproject.toml", "\"2.12\"", "[\"2.12\", \"2.13\"]").cukiln("lock").ok();
    pip("--editable . -C gpu=H100 -C torch=2.12 -C verify=true -C no-slice=true").ok();
    // An install for another torch leaves this one alone.
    let other = clean_environment(&project, "other");
    front_end(&project, &other, &index, "pip install --no-deps --editable . -C gpu=H100 -C torch=2.13").ok();
    project.append("tiny_ops/__init__.py", "answer += 1");
    assert_eq!(run_in(&project, &python, "import tiny_ops; print(tiny_ops.answer)").ok().stdout, "2\n");

    let for_hub = Project::on_cpu();
    let archive = for_hub.cukiln("sdist --builder").arg(index.join("cukiln-0-py3-none-any.whl")).ok().stdout;
    let install = format!("pip install --no-deps --no-cache-dir {}", archive.trim());
    front_end(&for_hub, &python, Path::new("/nonexistent"), &install).ok();
    for_hub.cukiln("sdist").ok();
    with_cukiln_on_path(&mut front_end(&for_hub, &python, Path::new("/nonexistent"), &install)).ok();
    has(&run_in(&project, &python, "import tiny; print(tiny.ops.name)").ok().stdout, &["_tiny_cpu_"]);
}

#[test]
fn build_makes_a_wheel_from_a_reproducible_archive_for_a_named_torch() {
    let project = small("version.git = true");
    project.edit("pyproject.toml", "version = \"1.0\"", "dynamic = [\"version\"]").write("untracked.txt", "");
    project.edit("pyproject.toml", "cxx-flags = [\"-DANSWER=1\"]", "include = [\"vendor\"]").edit(
        "csrc/module.cpp",
        "\n",
        "\n#include <answer.h>\n",
    );
    project.write("../library/answer.h", "#define ANSWER 7").write("../library/LICENSE", "");
    for arguments in ["-C ../library init -q", "-C ../library add .", "-C ../library commit -qm first", "init -q"] {
        git(&project, arguments);
    }
    git(&project, "-c protocol.file.allow=always submodule add -q ../library vendor");
    git(&project, "add csrc tiny_ops pyproject.toml");
    git(&project, "commit -qm first");
    project.cukiln("sdist").fails(2, &["git gives no version", "v1.2.0"]);
    git(&project, "tag v2.1");
    git(&project, "commit -qm second --allow-empty");

    // pip's index is turned off below, and a pinned torch is on this machine already.
    project.cukiln("lock").ok();
    project.cukiln("sdist --out ../first").ok();
    project.write("csrc/a.cu", KERNEL).cukiln("sdist --out ../second").ok();
    assert_eq!(tree(&project.beside("first")), tree(&project.beside("second")));
    let archive = project.beside("first/tiny_ops-2.2.dev1.tar.gz");
    let listed = project.command("tar").arg("-tf").arg(&archive).ok().stdout;
    assert!(listed.contains("/vendor/LICENSE") && !listed.contains("untracked"), "{listed}");
    project.command(venv().join("bin/twine")).arg("check").arg(&archive).ok();

    let index = index_with_cukiln(&project);
    let build = |arguments: &str| front_end(&project, &python_with_tvm_ffi(), &index, arguments);
    let refused = build("build --wheel").ran();
    assert_ne!(refused.status, Some(0));
    has(&(refused.stdout + &refused.stderr), &["out of sight", "-C torch=2.12"]);
    build("build -Ctorch=2.12").ok();
    let wheel = project.path("dist/tiny_ops-2.2.dev1-cp39-abi3-linux_x86_64.whl");
    let images = project.cukiln("inspect --json").arg(&wheel).ok().json();
    assert_eq!(image_lines(images["images"].as_array().unwrap()), ["sass 8.0", "sass 9.0"]);
    let python = crate::ordinary::installed(&project, "user", &[wheel.to_str().unwrap()]);
    assert_eq!(run_in(&project, &python, "import tiny_ops; print(tiny_ops.answer)").ok().stdout, "7\n");
}
