//! What builds must import: NVIDIA's libraries, `[link]`, and what has no effect.

use crate::support::own_libraries::*;
use crate::support::*;

/// Imports the build's one variant as the package `tiny`, and gives its library to ctypes as `library`.
const IMPORT: &str = "
import ctypes, glob, importlib.util, sys
spec = importlib.util.spec_from_file_location('tiny', glob.glob('build/torch*/__init__.py')[0])
tiny = sys.modules['tiny'] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(tiny)
library = ctypes.CDLL(glob.glob('build/torch*/*.abi3.so')[0])
";

/// Has no device code, so only gcc runs.
fn with_host_code(code: &str) -> Project {
    let project = Project::new("");
    project.edit("build.toml", "main/a.cu", "main/a.cpp").write("main/a.cpp", code);
    project
}

fn evaluate(project: &Project, expression: &str) -> String {
    project.python(&format!("{IMPORT}print({expression})")).ok().stdout.trim().to_owned()
}

#[test]
fn a_library_of_the_toolkit_is_linked_if_it_is_used_and_loads_from_its_wheel() {
    let code = "#include <cusolverDn.h>
extern \"C\" int major() { int value = 0; cusolverGetProperty(MAJOR_VERSION, &value); return value; }
extern \"C\" int create() { cusolverDnHandle_t handle; return cusolverDnCreate(&handle); }";
    let project = with_host_code(code);
    project.build("");
    assert_eq!(evaluate(&project, "library.major()"), "12");
    let needed = project.command(gnu("readelf")).arg("-d").arg(project.library("cu130")).ok().stdout;
    assert!(needed.contains("libcusolver.so.12") && !needed.contains("libcublas"), "{needed}");

    let invented =
        "extern \"C\" int cublasInvented(), cuInvented(); int both() { return cublasInvented() + cuInvented(); }";
    project
        .write("main/a.cpp", invented)
        .cukiln("build")
        .fails(1, &["nothing defines", "cublasInvented", "cuInvented"]);
}

#[test]
fn the_rest_of_a_toolkit_is_fetched_when_a_source_includes_it() {
    let project = with_host_code("#if 0\n#include <nvtx3/nvToolsExt.h>\n#endif\n");
    let mentioning = project.read("main/a.cpp");
    project.write("main/a.cpp", "").build("");
    // A lock without it still serves, as long as the header is not needed.
    project.write("main/a.cpp", mentioning).cukiln("build --locked").exits(0, &["nvtx for CUDA 13.0", "not pinned"]);
    let code = "#include <nvtx3/nvToolsExt.h>\n#include <cufft.h>\n#include <cuda_profiler_api.h>
extern \"C\" int major() { nvtxMarkA(\"here\"); int version = 0; cufftGetVersion(&version); return version / 1000; }";
    project.write("main/a.cpp", code).cukiln("build --locked").fails(1, &["nvToolsExt.h", "`cukiln lock`"]);
    project.cukiln("lock").ok();
    project.build("--locked");
    has(&project.read("cukiln.lock"), &["nvtx-for-cuda-13.0", "libcufft-dev"]);
    assert_eq!(evaluate(&project, "library.major()"), "12");
    assert!(project.manifest()["variants"][0].get("requires").is_none());
}

#[test]
fn a_library_that_torch_does_not_install_is_declared() {
    let code =
        "#include <nvjpeg.h>\nextern \"C\" int create() { nvjpegHandle_t handle; return nvjpegCreateSimple(&handle); }";
    let project = with_host_code(code);
    project.build("");
    assert_eq!(words(&project.manifest()["variants"][0]["requires"]), "nvidia-nvjpeg>=13,<14");
    project
        .python(IMPORT)
        .fails(1, &["ImportError: tiny needs libnvjpeg.so.13", "pip install 'nvidia-nvjpeg>=13,<14'"]);
}

#[test]
fn nccl_is_one_line_away() {
    let declared = "extern \"C\" int ncclGetVersion(int*);";
    let code = "extern \"C\" int major() { int version = 0; ncclGetVersion(&version); return version / 10000; }";
    let project = with_host_code(&format!("{declared}\n{code}"));
    project.cukiln("build").exits(0, &["nothing vouches", "ncclGetVersion"]);
    project.cukiln("build --strict").fails(2, &["nothing vouches"]);
    project.edit("main/a.cpp", declared, "#include <nccl.h>").cukiln("build").fails(1, &["`libraries = [\"nccl\"]`"]);
    project.append("cukiln.toml", "[link]\nlibraries = [\"nccl\"]").build("--strict");
    assert_eq!(evaluate(&project, "library.major()"), "2");
}

#[test]
fn the_projects_own_libraries_are_linked_keyed_and_brought_along() {
    let project = with_own_libraries();
    project.write("exports.map", "{ global: sum; PyInit_*; local: *; };");
    project.append("cukiln.toml", "flags = [\"-Wl,-z,now\", \"-Wl,--version-script=exports.map\"]");
    let stderr = project.cukiln("build --strict").ok().stderr;
    assert!(!stderr.contains("not linked"), "{stderr}");
    has(&project.command(gnu("readelf")).arg("-d").arg(project.library("cpu")).ok().stdout, &["NOW", "$ORIGIN/_libs"]);
    std::fs::rename(project.path("lib"), project.beside("away")).unwrap();
    assert_eq!(evaluate(&project, "library.sum()"), "111");
    std::fs::rename(project.beside("away"), project.path("lib")).unwrap();

    let id = project.manifest()["variants"][0]["id"].clone();
    project.write("../inner.c", "int inner() { return 2; }");
    gcc(&project, "-shared ../inner.c -Wl,-soname,libinner.so.1 -o lib/libinner.so.1.2").ok();
    project.build("");
    assert_eq!(evaluate(&project, "library.sum()"), "112");
    assert_ne!(project.manifest()["variants"][0]["id"], id);
    project.edit("exports.map", "sum;", "").build("");
    assert_eq!(evaluate(&project, "hasattr(library, 'sum')"), "False");

    project.edit("cukiln.toml", "\"inner\", ", "").cukiln("build").fails(1, &["libinner.so.1, for libouter.so"]);
    let unused = ["`outer` in `[link] libraries` is not linked", "`archived` in `[link] libraries` is not linked"];
    project.write("main/a.cpp", "").cukiln("build").exits(0, &unused);
    assert!(!project.read("build/manifest.json").contains("_libs"));
}

#[test]
fn mistakes_in_link_are_pointed_at() {
    let project = for_the_cpu("");
    project.write("lib/libscript.so", "INPUT(libother.so)");
    for (lines, texts) in [
        ("libraries = [\"z\"]", &["cannot find the library `z`", "cukiln.toml:4:", "name that in `search`"][..]),
        ("libraries = [\"ncl\"]", &["did you mean `nccl`"]),
        ("search = \"lib\"\nlibraries = \"libscript.so\"", &["write its name alone: `script`"]),
        ("search = \"lib\"\nlibraries = \"script\"", &["cannot link `lib/libscript.so`", "not a 64-bit ELF"]),
        ("search = [\"../lib\"]", &["outside the project"]),
        ("flags = [\"-Wl,-lz\"]", &["use `libraries` and `search`"]),
    ] {
        project.variant(&format!("[link]\n{lines}")).cukiln("build").fails(2, texts);
    }
}

#[test]
fn what_would_be_ignored_is_reported() {
    let flags =
        "cuda-flags = [\"-lineinfo\", \"-Xlinker\", \"-z,now\", \"-lfoo\", \"-I../x\"]\ncxx-flags = [\"-Llib\"]";
    let project = Project::new(&format!("cuda-capabilities = \"8.0\"\n{flags}"));
    project.write("main/libfoo.a", "").edit("build.toml", "\"main/a.cu\"", "\"main/a.cu\", \"main/libfoo.a\"");
    project.append("cukiln.toml", "[link]\nsearch = [\"empty\"]");
    let texts = [
        "`-Xlinker -z,now` has no effect",
        "`flags = [\"-Wl,-z,now\"]`",
        "`libraries = [\"foo\"]`",
        "`search = [\"lib\"]`",
        "`main/libfoo.a` in section `main` is neither compiled nor linked",
        "`ln -s ../x x`",
        "no library is taken from `empty`",
        "the `cxx-flags` of section `main` have no effect",
    ];
    let stderr = project.cukiln("build --source torch-ext/binding.cpp").exits(0, &texts).stderr;
    assert!(!stderr.contains("`-lineinfo`"), "{stderr}");
    project.cukiln("build --strict").fails(2, &texts[..7]);
}

#[test]
fn a_linked_folder_from_outside_is_keyed_like_the_projects_own() {
    let project = for_the_cpu("#include <value.h>\nextern \"C\" int value() { return VALUE; }");
    std::os::unix::fs::symlink("../x", project.path("x")).unwrap();
    project.append("build.toml", "cxx-flags = [\"-Ix\"]");
    let mut ids = Vec::new();
    for value in ["1", "2"] {
        project.write("../x/value.h", format!("#define VALUE {value}")).build("--strict");
        assert_eq!(project.call(project.library("cpu"), "print(library.value())").trim(), value);
        ids.push(project.manifest()["variants"][0]["id"].clone());
    }
    assert_ne!(ids[0], ids[1]);
}
