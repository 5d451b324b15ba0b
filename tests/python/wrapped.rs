//! Projects that are built by their own backend.

use crate::ordinary::installed;
use crate::support::packages::run_in;
use crate::support::repositories::git;
use crate::support::scripts::*;
use crate::support::*;

fn wheel(python: &str) -> String {
    format!("demo-1.0+torch2.12.cu130-{python}-{python}-manylinux_2_28_x86_64.whl")
}

fn for_capabilities<'a>(project: &'a Project, list: &str, wrap: &str) -> &'a Project {
    project.write("cukiln.toml", format!("{VARIANT}capabilities = \"{list}\"\n[wrap]\n{wrap}\n"))
}

#[test]
fn a_project_that_is_left_as_it_was_gives_a_locked_wheel_for_each_python_from_one_compile() {
    let project = one_extension("");
    project.append("setup.py", "open('demo/stamp.py', 'w')").write("tests/test_a.py", "def test_a():\n import demo");
    // The script also writes through a link that leaves the project.
    project
        .write("../outside/a.txt", "")
        .link("linked", "../outside")
        .append("setup.py", "open('linked/a.txt', 'w').write('lost')");
    git(&project, "init --quiet");
    let variants = VARIANT.replace("\"3.11\"", "[\"3.11\", \"3.12\"]");
    project.write("../farm/cukiln.toml", format!("{variants}capabilities = \"8.0\""));
    let before = tree(&project.root);
    let cukiln = |arguments: &str| project.cukiln(&format!("{arguments} --config ../farm/cukiln.toml"));

    has(&cukiln("plan").ok().stdout, &["cp311", "cp312", "8.0"]);
    cukiln("lock").ok();
    has(&project.read("../farm/cukiln.lock"), &["setuptools", "patchelf"]);
    let built =
        cukiln("build --locked --strict --json --out ../build").exits(0, &["code", "Slowest files: native/fill.cu"]);
    has(&built.steps(), &["cicc 1,", "ptxas 1"]);
    cukiln("wheel --from ../build --index --out ../dist").ok();
    has(&project.read("../dist/simple/torch2.12-cu130/demo/index.html"), &["cp311-cp311", "cp312-cp312"]);
    let [first, second] = ["cp311", "cp312"].map(|python| format!("../dist/{}", wheel(python)));
    has(&metadata_of(&project, &first), &["Requires-Dist: torch", "2.13"]);
    project.cukiln(&format!("check {first} --gpu A100")).ok();
    project.cukiln(&format!("check {first} --gpu H100")).fails(1, &[]);
    project.cukiln(&format!("merge {first} {second} --out ../merged")).ok();
    project.cukiln("diff ../build ../merged").ok();
    has(&project.cukiln("report ../merged --markdown").ok().stdout, &["| A100 (8.0) | native |", "x86_64-linux-cp312"]);

    let python = installed(&project, "user", &[&first]);
    assert_eq!(run_in(&project, &python, "import demo; print(demo.answer)").ok().stdout, "42\n");
    let tested = cukiln("test --from ../build --variant *cp311 --json").ok().json();
    assert_eq!(tested["variants"][0]["tests"]["passed"], 1);
    assert_eq!(tree(&project.root), before);
    assert_eq!(project.read("../outside/a.txt"), "");
    project.write("../outside/a.txt", "edited");
    cukiln("wheel --from ../build --out ../stale").fails(1, &["built from different sources"]);
}

#[test]
fn a_script_of_every_kind_is_wrapped_and_converted_to_the_same_files_and_machine_code() {
    let project = of_every_kind();
    for_capabilities(&project, "9.0", "").cukiln("wheel --out ../wrapped").exits(0, &["replaces that of"]);
    project.remove("cukiln.toml").cukiln("init --from setup.py --arch 9.0").ok();
    project.write("cukiln.toml", VARIANT).cukiln("wheel --out ../converted").ok();

    let [wrapped, converted] = ["wrapped", "converted"].map(|way| format!("../{way}/{}", wheel("cp311")));
    let own_files = |wheel: &str| -> Vec<_> {
        let is_own = |name: &String| !name.contains(".dist-info/") && !name.contains(".so") && !name.contains("cukiln");
        files_of(&project, wheel).into_iter().filter(is_own).collect()
    };
    let expected = "demo/.hiddenrc demo/__init__.py demo/sub/__init__.py demo/sub/deep.py demo/tables/a.json \
        demo/where.py helper.py";
    assert_eq!(own_files(&wrapped).join(" "), expected);
    let guards = ["demo/_C/__init__.py", "demo/_hopper/__init__.py"];
    let mut without_guards = own_files(&converted);
    without_guards.retain(|name| !guards.contains(&name.as_str()));
    assert_eq!(without_guards.join(" "), expected);
    project.cukiln(&format!("diff {wrapped} {converted}")).ok();
    for (name, wheel) in [("one", &wrapped), ("other", &converted)] {
        has(&metadata_of(&project, wheel), &["Requires-Dist: numpy>=1.20\n"]);
        let (code, printed) = USE_OF_EVERY_KIND;
        assert_eq!(run_in(&project, &installed(&project, name, &[wheel]), code).ok().stdout, printed);
    }
}

#[test]
fn a_wheel_that_lacks_what_was_declared_fails_and_what_the_script_chose_is_told() {
    let lines = "has_gpu = torch.cuda.is_available() or os.getenv('DEMO_CUDA')
flags = {'cxx': [], 'nvcc': ['-gencode=arch=compute_80,code=[sm_80,compute_80]']}
extension = CUDAExtension('demo._C', SOURCES, extra_compile_args=flags) if has_gpu else CppExtension('demo._C', SOURCES[:1])";
    let project = scripted(lines, "version='1.0', ext_modules=[extension]");
    for_capabilities(&project, "8.0", "").cukiln("wheel").fails(1, &["has no device code", "FORCE_CUDA", "DEMO_CUDA"]);
    let forced = "env.DEMO_CUDA = \"1\"";
    for_capabilities(&project, "8.0 9.0", forced).cukiln("wheel").fails(1, &["no library of", "9.0"]);
    assert!(!project.path("dist").exists());
    let mut from_shell = for_capabilities(&project, "8.0", "").cukiln("wheel");
    from_shell.env("DEMO_CUDA", "1").exits(0, &["the project's build added", "read DEMO_CUDA from your shell"]);
}

/// A backend in the project itself, which compiles with the tools that it is given and writes its own wheel.
const BACKEND: &str = r#"import glob, os, shutil, subprocess, zipfile

def get_requires_for_build_wheel(config_settings=None):
    return ["six"]

def build_wheel(folder, config_settings=None, metadata_directory=None):
    import six
    run = lambda line: subprocess.run(line, shell=True, check=True)
    run("mkdir -p elsewhere && $CC -shared -fPIC own.c -o elsewhere/libown.so")
    run("nvcc -c -Xcompiler -fPIC -gencode arch=compute_$(echo $CUDAARCHS | tr -dc 0-9),code=sm_80 fill.cu")
    run("$CXX -shared -fPIC use.cpp fill.o -o libuse.so -Lelsewhere -lown -L$CUDA_HOME/lib64 -lcudart " + config_settings["more"])
    with zipfile.ZipFile(folder + "/demo-1.0-py3-none-linux_x86_64.whl", "w") as wheel:
        wheel.write("libuse.so", "demo/libuse.so")
        for data in glob.glob("*.json"):
            wheel.write(data, "demo/" + data)
        if os.path.exists("finished.so"):
            wheel.write("finished.so", "demo/finished.so")
        wheel.writestr("demo/__init__.py", "import ctypes\nuse = ctypes.CDLL(__path__[0] + '/libuse.so').use")
        wheel.writestr("demo-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n")
        wheel.writestr("demo-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-linux_x86_64\n")
        wheel.writestr("demo-1.0.dist-info/RECORD", "")
    return "demo-1.0-py3-none-linux_x86_64.whl"
"#;

#[test]
fn any_backend_is_served_and_its_libraries_are_bundled_and_checked() {
    let project = Project::empty_in("project");
    let system = "[build-system]\nrequires = []\nbuild-backend = \"backend\"\nbackend-path = [\".\"]";
    project.write("pyproject.toml", system).write("backend.py", BACKEND).write("fill.cu", KERNEL);
    project.write("own.c", "int own(void) { return 3; }");
    project.write("module.cpp", "extern \"C\" void* PyInit_libuse() { return nullptr; }");
    project.write("use.cpp", "extern \"C\" int own();\nextern \"C\" int use() { return own(); }");
    project.write("lacking.cpp", "int nowhere();\nint ask() { return nowhere(); }");
    nvcc(&project, "13.0", "-shared -Xcompiler -fPIC -cudart none -arch=sm_90 fill.cu -o finished.so").ok();

    for_capabilities(&project, "8.0", "config-settings.more = \"lacking.cpp\"")
        .cukiln("wheel")
        .fails(1, &["nowhere()"]);
    let settings = "config-settings.more = \"-O1\"";
    for_capabilities(&project, "8.0", settings).cukiln("wheel").exits(
        0,
        &["brings along `elsewhere/libown.so`", "no compile here made the device code of `demo/finished.so`"],
    );
    let python = installed(&project, "user", &["--find-links=dist", "demo"]);
    assert_eq!(run_in(&project, &python, "import torch, demo; print(demo.use())").ok().stdout, "3\n");
    assert!(project.path("dist/demo-1.0+torch2.12.cu130-py3-none-manylinux_2_28_x86_64.whl").is_file());

    // A Python module ties the wheel to its Python, whatever the backend says.
    let settings = "config-settings.more = \"module.cpp\"\nenv.NVCC_APPEND_FLAGS = \"--fdevice-time-trace=-\"";
    project.write("fill.json", "{}");
    for_capabilities(&project, "8.0", settings).cukiln("wheel --out ../tied").exits(0, &["time traces are in"]);
    let mut packed = files_of(&project, project.beside("tied").join(wheel("cp311")));

    // The backend packs every JSON file that it finds, but nvcc's trace has been moved to the project by then.
    packed.retain(|name| name.starts_with("demo/") && name.ends_with(".json"));
    assert_eq!(packed, ["demo/fill.json"]);
    has(&project.read(".cukiln/time-traces/torch212-cxx11-cu130-x86_64-linux-cp311/fill.cu.json"), &["traceEvents"]);
}

#[test]
fn what_a_wrapped_project_cannot_do_is_refused_with_the_reason() {
    let project = one_extension("");
    for_capabilities(&project, "8.0", "");
    for (command, what) in [("wheel --bundle", "bundle"), ("wheel --cross", "--cross"), ("build --local", "local")] {
        project.cukiln(command).fails(2, &[what, "is not for a wrapped project, since"]);
    }
    for_capabilities(&project, "8.0", "env.CUDA_HOME = \"/a\"").cukiln("plan").fails(2, &["cukiln sets CUDA_HOME"]);
    for_capabilities(&project, "8.0", "subdirectory = \"demo\"").cukiln("plan").fails(2, &["no setup.py"]);
    for_capabilities(&project, "8.0", "").write("setup.py", "raise OSError('no submodule')");
    project.cukiln("wheel").fails(1, &["no submodule"]);
    project.write("setup.py", "raise SystemExit('g++: fatal error: Killed signal terminated program cc1plus')");
    project.cukiln("wheel").fails(1, &["most likely for memory, so lower `--jobs`"]);
    project.link("up", "..").cukiln("wheel").fails(2, &["`up` leads to a folder that holds it", "subdirectory"]);
}
