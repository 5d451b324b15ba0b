//! A bundle stores device code once, and hands the CUDA runtime the bytes that were linked.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use cukiln::internals::Need;

use crate::support::own_libraries::gcc;
use crate::support::packages::{run_in, small};
use crate::support::*;
use crate::wheels::{installed, member, wheels};

/// Stands before the CUDA runtime, and prints a hash of each fatbin that one of the project's libraries registers.
const RECORDER: &str = r#"#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
struct Wrapper { int magic, version; const unsigned char *fatbin, **inputs; };
static void print(const char* role, const unsigned char* fatbin) {
  unsigned long size = *(unsigned short*)(fatbin + 6) + *(unsigned long*)(fatbin + 8), hash = 14695981039346656037ul;
  for (unsigned long at = 0; at < size; ++at) hash = (hash ^ fatbin[at]) * 1099511628211ul;
  dprintf(1, "%s %lu %lx\n", role, size, hash);
}
void** __cudaRegisterFatBinary(struct Wrapper* wrapper) {
  Dl_info holder;
  if (dladdr(wrapper, &holder) && strstr(holder.dli_fname, "/_C.")) {
    print("fatbin", wrapper->fatbin);
    for (int at = 0; wrapper->version == 2 && wrapper->inputs[at]; ++at) print("input", wrapper->inputs[at]);
  }
  void** (*real)(void*) = dlsym(dlopen("libcudart.so.13", RTLD_LAZY | RTLD_NOLOAD), "__cudaRegisterFatBinary");
  return real(wrapper);
}"#;

const TORCHES: [&str; 4] = ["2.11", "2.13", "2.14", "2.15"];

/// A package with whole and relocatable device code and a bundled library, for the real torch and some made-up ones.
fn package(seed: u32, torches: &[&str]) -> Project {
    let project = small("link = { search = [\"lib\"], libraries = [\"own\"] }");
    let relocatable = "[tool.cukiln.kernel.linked]\nsrc = [\"linked/b.cu\"]\ncuda-capabilities = \"9.0+PTX\"";
    project.append("pyproject.toml", relocatable).append("pyproject.toml", "cuda-flags = [\"-rdc=true\"]");
    project.write("csrc/a.cu", large_kernel("whole", seed)).write("linked/b.cu", large_kernel("linked", seed + 1));
    project.append(
        "csrc/module.cpp",
        "extern \"C\" int own();\nextern \"C\" int caught() { try { throw own(); } catch (int x) { return x; } }",
    );
    project.write("lib/own.c", "int own(void) { return 7; }");
    gcc(&project, "-shared lib/own.c -o lib/libown.so").ok();
    for torch in torches {
        project.made_up_torch(torch, torch, "13.0");
        let variant =
            format!("[[tool.cukiln.variant]]\ntorch = \"{torch}\"\ncuda = \"13.0\"\ntorch-home = \"../{torch}\"");
        project.append("pyproject.toml", &variant);
    }
    project.cukiln("wheel --bundle --index --strict").ok();
    project
}

static FIVE_TORCHES: LazyLock<Project> = LazyLock::new(|| package(1, &TORCHES));

fn bundle_of(project: &Project) -> PathBuf {
    wheels(&project.path("dist")).remove(0)
}

fn single_of(project: &Project) -> PathBuf {
    wheels(&project.path("dist-index")).into_iter().find(|path| path.to_str().unwrap().contains("torch2.12")).unwrap()
}

/// Unpacks a wheel beside the project, and gives the path of each file whose name has some text.
fn unpack(project: &Project, wheel: &Path, folder: &str, text: &str) -> Vec<PathBuf> {
    let folder = project.beside(folder);
    zip::ZipArchive::new(std::fs::File::open(wheel).unwrap()).unwrap().extract(&folder).unwrap();
    let has_text = |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().contains(text);
    tree(&folder).into_keys().filter(has_text).map(|path| folder.join(path)).collect()
}

/// The variable that makes a Python print what is registered.
fn recorder(project: &Project) -> (&'static str, PathBuf) {
    gcc(project.write("../recorder.c", RECORDER), "-shared ../recorder.c -o ../recorder.so -ldl").ok();
    ("LD_PRELOAD", project.beside("recorder.so"))
}

#[test]
fn five_torches_share_their_device_code_and_register_the_same_bytes() {
    let (project, built) = (Project::empty_in("project"), &*FIVE_TORCHES);
    let (bundle, single) = (bundle_of(built), single_of(built));
    let size = |path: &Path| path.metadata().unwrap().len() as f64;
    assert!(size(&bundle) <= 1.2 * size(&single), "{} and {}", size(&bundle), size(&single));
    assert_eq!(member(&bundle, "/RECORD").matches("libown.so").count(), 1);

    let code = "import ctypes, tiny_ops; print(tiny_ops.answer, ctypes.CDLL(tiny_ops._C.__file__).caught())";
    let (name, value) = recorder(&project);
    let [of_bundle, of_single] = [("bundle", &bundle), ("single", &single)].map(|(folder, wheel)| {
        installed(&project, folder, &["--no-index", wheel.to_str().unwrap()], code).env(name, &value).ok().stdout
    });
    assert_eq!(of_bundle, of_single);
    assert_eq!((of_bundle.matches("fatbin ").count(), of_bundle.matches("input ").count()), (2, 1), "{of_bundle}");
    assert!(of_bundle.ends_with("1 7\n"), "{of_bundle}");
}

#[test]
fn every_tool_reads_a_bundle_that_shares() {
    let (project, built) = (Project::empty_in("project"), &*FIVE_TORCHES);
    let (bundle, linked) = (bundle_of(built), built.path(&format!("build/{CU130}/tiny_ops/_C.abi3.so")));
    let data_libraries = unpack(&project, &bundle, "site", "libcukiln_device_code_");
    assert_eq!(data_libraries.len(), 1);
    assert_eq!(cuobjdump("13.0", &data_libraries[0]), cuobjdump("13.0", &linked));
    let thinned = project.beside(&format!("site/_cukiln_tiny_ops/_variants/{CU130}/tiny_ops/_C.abi3.so"));
    assert!(thinned.metadata().unwrap().len() * 5 < linked.metadata().unwrap().len());
    for library in [&thinned, &data_libraries[0]] {
        assert_eq!(project.command(gnu("readelf")).arg("-aW").arg(library).ok().stderr, "");
        project.cukiln("diff").args([library, &linked]).ok();
        // Only the relocatable PTX serves this GPU, and the whole kernel has none.
        has(&project.cukiln("check").arg(library).arg("--gpu=B200").fails(1, &[]).stdout, &["1 of 2 modules"]);
    }
    project.cukiln("diff").arg(&bundle).arg(built.path("build")).ok();
    has(&project.cukiln("check").arg(&bundle).arg("--gpu=H100").ok().stdout, &["torch215", "linked"]);
    has(&project.cukiln("inspect").arg(&bundle).ok().stdout, &["_device_code/", "3 modules"]);
    project.cukiln("merge --out unpacked").arg(&bundle).ok();
    assert_eq!(tree(&project.path("unpacked")), tree(&built.path("build")));

    let mut repair = project.command(venv().join("bin/auditwheel"));
    repair.args([
        "repair",
        "--plat=manylinux_2_28_x86_64",
        "--exclude=libtorch*",
        "--exclude=libc10*",
        "--exclude=libcudart*",
    ]);
    let path = format!("{}:{}", toolchain(Need::Patchelf).join("bin").display(), std::env::var("PATH").unwrap());
    repair.env("PATH", path).arg(&bundle).ok();
    assert!(!member(&wheels(&project.path("wheelhouse"))[0], "/RECORD").contains(".libs/"));

    // A distribution may strip what it installs.
    let (name, value) = recorder(&project);
    let load = || {
        let mut python = project.python("import tiny_ops");
        python.env("PYTHONPATH", project.beside("site")).env(name, &value).ok().stdout
    };
    let before = load();
    assert_eq!(project.command(gnu("strip")).args([&thinned, &data_libraries[0]]).ok().stderr, "");
    assert_eq!((load(), before.lines().count()), (before.clone(), 3));

    std::fs::remove_file(&data_libraries[0]).unwrap();
    project.cukiln("inspect").arg(&thinned).fails(2, &["_device_code/libcukiln_device_code_", "which is missing"]);
}

#[test]
fn a_changed_data_library_is_not_believed() {
    let project = Project::empty_in("project");
    let data_library = unpack(&project, &bundle_of(&FIVE_TORCHES), "site", "libcukiln_device_code_").remove(0);
    let mut bytes = std::fs::read(&data_library).unwrap();
    let middle = bytes.len() / 4;
    bytes[middle] ^= 1;
    std::fs::write(&data_library, bytes).unwrap();
    project.python("import shutil; shutil.move(shutil.make_archive('x', 'zip', '../site'), 'changed.whl')").ok();
    project.cukiln("report --markdown changed.whl").fails(1, &["was changed after it was packed"]);
}

#[test]
fn two_bundles_in_one_process_keep_their_own_code() {
    let other = package(3, &TORCHES[..1]);
    let libraries = [(&*FIVE_TORCHES, "one"), (&other, "other")].map(|(built, folder)| {
        let all = unpack(&other, &bundle_of(built), folder, "_C.abi3.so");
        let thinned = all.into_iter().find(|path| path.to_str().unwrap().contains(CU130)).unwrap();
        (thinned, built.path(&format!("build/{CU130}/tiny_ops/_C.abi3.so")))
    });
    let code = "import ctypes, sys, torch\nfor path in sys.argv[1:]: ctypes.CDLL(path, ctypes.RTLD_GLOBAL)";
    let (name, value) = recorder(&other);
    let load = |paths: [&PathBuf; 2]| {
        run_in(&other, &venv().join("bin/python"), code).args(paths).env(name, &value).ok().stdout
    };
    let registered = load([&libraries[0].0, &libraries[1].0]);
    assert_eq!(registered, load([&libraries[0].1, &libraries[1].1]));
    assert_eq!(std::collections::BTreeSet::from_iter(registered.lines()).len(), 6, "{registered}");
}

#[test]
fn a_hub_projects_bundle_shares_too() {
    let project = Project::with("9.0");
    project.write("main/a.cu", large_kernel("whole", 1)).write("lib/own.c", "int own(void) { return 7; }");
    project.append("main/a.cu", "extern \"C\" int own();\nextern \"C\" int call() { return own() + OF_TORCH; }");
    project.edit(
        "main/a.cu",
        "__device__",
        "#include <torch/version.h>\n#define OF_TORCH TORCH_VERSION_MINOR\n__device__",
    );
    gcc(&project, "-shared lib/own.c -o lib/libown.so").ok();
    project
        .made_up_torch("2.11", "2.11", "13.0")
        .write("../2.11/include/torch/version.h", "#define TORCH_VERSION_MINOR 11");
    project.append("cukiln.toml", "[[variant]]\ntorch = \"2.11\"\ncuda = \"13.0\"\ntorch-home = \"../2.11\"");
    project
        .append("cukiln.toml", "[link]\nsearch = \"lib\"\nlibraries = \"own\"")
        .cukiln("wheel --bundle --strict")
        .ok();
    let bundle = bundle_of(&project);
    let record = member(&bundle, "/RECORD");
    assert_eq!(["libown.so", "libcukiln_device_code_", ".abi3.so"].map(|name| record.matches(name).count()), [1, 1, 2]);
    let code = "import ctypes, glob, tiny; print(ctypes.CDLL(glob.glob(tiny.__path__[-1] + '/*.so')[0]).call())";
    assert_eq!(installed(&project, "env", &["--no-index", bundle.to_str().unwrap()], code).ok().stdout, "19\n");
    project.cukiln("merge --out unpacked").arg(&bundle).ok();
    assert_eq!(tree(&project.path("unpacked")), tree(&project.path("build")));
}

#[test]
fn one_bundle_serves_all_pythons() {
    let project = small("");
    project.edit("pyproject.toml", "cuda = \"13.0\"", "cuda = \"13.0\"\npython = [\"3.11\", \"3.12\"]");
    project.edit(
        "pyproject.toml",
        "cxx-flags = [\"-DANSWER=1\"]",
        "bindings = \"pybind11\"\ncxx-flags = [\"-DANSWER=PY_MINOR_VERSION\"]",
    );
    project.write("csrc/a.cu", large_kernel("whole", 1)).cukiln("wheel --bundle --all-pythons --strict").ok();
    let bundle = project.path("dist/tiny_ops-1.0-cp311.cp312-cp311.cp312-manylinux_2_28_x86_64.whl");
    assert_eq!(wheels(&project.path("dist")), std::slice::from_ref(&bundle));
    has(&member(&bundle, "/WHEEL"), &["Tag: cp311-cp311-manylinux_2_28_x86_64\n", "Tag: cp312-cp312-"]);
    assert_eq!(member(&bundle, "/RECORD").matches("libcukiln_device_code_").count(), 1);
    project.command(venv().join("bin/twine")).arg("check").arg(&bundle).ok();
    let code = "import tiny_ops; print(tiny_ops.answer)";
    assert_eq!(installed(&project, "env", &["--no-index", bundle.to_str().unwrap()], code).ok().stdout, "11\n");
    let for_python = |version: &str| {
        let mut pip = project.command(venv().join("bin/python"));
        pip.args([
            "-m",
            "pip",
            "install",
            "--dry-run",
            "--no-deps",
            "--no-index",
            "--target=none",
            "--python-version",
            version,
        ]);
        pip.arg(&bundle);
        pip
    };
    for_python("3.12").ok();
    for_python("3.13").fails(1, &["not a supported wheel"]);
}

#[test]
fn test_installs_the_very_bundle_for_each_variant_that_it_picks() {
    let project = Project::quick("9.0").stable();
    let tests = "import importlib.metadata, os
def test_which_wheel_is_installed():
    is_bundle = importlib.metadata.version('tiny') == '7'
    assert is_bundle == (os.environ['CUKILN_TEST_VARIANT'] in os.environ['PICKED'])";
    project.variant("cuda = [\"13.0\", \"13.4\"]").write("tests/test_wheel.py", tests);
    let test = |picked: &str, arguments: &str| {
        project.cukiln("wheel --bundle --version 7").ok();
        let ran = project.cukiln(&format!("test --from dist {arguments}")).env("PICKED", picked).ok();
        has(&ran.stdout, &["1 passed"]);
        ran.stderr
    };
    // Beside a torch for CUDA 13.0, the bundle never picks the newer toolkit.
    let picked = "torch-stable-abi210-cu130-x86_64-linux";
    has(&test(picked, ""), &[&format!("the bundle picks {picked} in the environment for torch-stable-abi210-cu134")]);

    project.append("build.toml", "[general.hub]\nrepo-id = \"owner/tiny\"");
    has(&test("", "--variant *cu130*"), &["the bundle imports, but `kernels.get_kernel` cannot read one"]);

    project.variant("cuda = \"13.4\"").cukiln("wheel --bundle --version 7").ok();
    project.cukiln("test --from dist").fails(1, &["no variant in this package fits torch 2.12"]);
}
