//! Ordinary Python projects, which `[tool.cukiln]` describes.

use std::collections::BTreeSet;

use crate::support::packages::*;
use crate::support::*;

/// A new environment that has what real pip installs for some arguments.
pub fn installed(project: &Project, name: &str, arguments: &[&str]) -> std::path::PathBuf {
    let python = clean_environment(project, name);
    project.command(&python).args(["-m", "pip", "install", "--quiet", "--no-index", "--no-deps"]).args(arguments).ok();
    python
}

#[test]
fn the_example_gives_a_wheel_for_each_python_from_one_compile_of_its_kernel() {
    let project = Project::copy_of(&repository().join("kernels/fast-ops"));
    let steps = project.build("--locked --strict");
    has(&steps, &["cicc 2, cudafe++ 1, cxx 2", "ptxas 2"]);
    project.cukiln("wheel --index --strict").ok();
    let wheel = |python| format!("dist/fast_ops-1.2.0+torch2.12.cu130-{python}-{python}-manylinux_2_28_x86_64.whl");
    has(&project.read("dist/simple/torch2.12-cu130/fast-ops/index.html"), &["cp311-cp311", "cp312-cp312"]);
    project.cukiln(&format!("check {} --gpu H100", wheel("cp312"))).ok();
    project.cukiln(&format!("check {} --gpu T4", wheel("cp312"))).fails(1, &[]);
    let report = project.cukiln("report build --markdown").ok().stdout;
    has(&report, &["x86_64-linux-cp311", "x86_64-linux-cp312"]);
    assert_eq!(project.cukiln("report dist --markdown").ok().stdout, report);
    project.cukiln(&format!("merge {} {} --out merged", wheel("cp311"), wheel("cp312"))).ok();
    assert_eq!(tree(&project.path("merged")), tree(&project.path("build")));
    project.cukiln("merge dist --out from-folder").ok();
    assert_eq!(tree(&project.path("from-folder")), tree(&project.path("build")));
    project.cukiln("wheel --from build --version 2 --out two-versions").ok();
    project.cukiln("wheel --from build --version 3 --out two-versions").ok();
    project.cukiln("test --from two-versions").fails(2, &["both hold", "remove the older one"]);
    project.cukiln("report two-versions --markdown").fails(2, &["both hold", "remove the older one"]);

    let python = installed(&project, "user", &["--find-links=dist", "fast_ops"]);
    let code = "import fast_ops, torch; print(fast_ops.scale(torch.ones(1), 3).item(), fast_ops._C.__file__)";
    has(&run_in(&project, &python, code).ok().stdout, &["3.0 ", "/fast_ops/_C.cpython-311-x86_64-linux-gnu.so"]);
    let mut on_old_gpu = run_in(&project, &python, "import fast_ops");
    on_old_gpu
        .env("LD_LIBRARY_PATH", stub_driver("both"))
        .env("STUB_GPUS", "7.5")
        .fails(1, &["UnsupportedGpuError", "7.5"]);
    run_in(&project, &python, "import torch; torch.__version__ = '2.13.0'; import fast_ops")
        .fails(1, &["built for torch 2.12"]);

    let tested = project.cukiln("test --from build --variant *cp311 --json").ok().json();
    let result = &tested["variants"][0];
    assert_eq!(words(&result["ops"]), "fast_ops._C.scale");
    assert_eq!((&result["tests"]["passed"], &result["tests"]["need_gpu"]), (&1.into(), &1.into()));
}

#[test]
fn several_extensions_with_generated_sources_ship_in_a_wheel_a_bundle_and_an_editable_install() {
    let project = large();
    project.cukiln("plan --strict").ok();
    assert!(!project.path("made").exists(), "planning runs no command");
    has(&project.build("--strict"), &["generate 1", "link 3"]);
    assert_eq!(project.build(""), "");
    let code = "import tiny_top, tiny_ops.deep._other as other, tiny_ops; print(tiny_ops.answer, other.answer, tiny_top.answer())";
    for (form, arguments) in [("own", ""), ("bundle", "--bundle")] {
        project.cukiln(&format!("wheel --from build --out {form} {arguments}")).ok();
        let python = installed(&project, form, &["--find-links", form, "tiny-ops"]);
        assert_eq!(run_in(&project, &python, code).ok().stdout, "1 3 42\n");
    }
    let shipped = tree(&project.beside("own/lib/python3.11/site-packages/tiny_ops")).into_keys();
    let shipped: Vec<_> =
        shipped.map(|path| path.display().to_string()).filter(|path| !path.ends_with(".pyc")).collect();
    let expected = "_C/__init__.py _C.abi3.so __init__.py data/table.csv deep/__init__.py deep/_other/__init__.py \
        deep/_other.abi3.so include/x.h py.typed run.sh";
    assert_eq!(shipped.join(" "), expected);
    project.command(project.beside("own/lib/python3.11/site-packages/tiny_ops/run.sh")).ok();
    let archive = project.cukiln("sdist --out ../archive").ok().stdout;
    let unpacked = project.command("tar").args(["-C", "../archive", "-xvf", archive.trim()]).ok().stdout;
    assert!(
        unpacked.contains("tools/make.py") && !unpacked.contains("test_a.py") && !unpacked.contains("made/"),
        "{unpacked}"
    );
    project.cukiln("plan ../archive/tiny_ops-1.0").ok();
    let bundle = "bundle/tiny_ops-1.0-cp311-cp311-manylinux_2_28_x86_64.whl";
    project.cukiln(&format!("merge {bundle} --out merged")).ok();
    assert_eq!(tree(&project.path("merged")), tree(&project.path("build")));

    project.write("tools/number", "50");
    let python = clean_environment(&project, "editable");
    project.cukiln("build --editable --gpu H100 --python").arg(&python).ok();
    project.append("tiny_ops/__init__.py", "answer = 'live'");
    assert_eq!(run_in(&project, &python, code).ok().stdout, "live 3 52\n");

    project
        .write("tools/make.py", "open('csrc/a.cu')")
        .cukiln("build")
        .fails(1, &["No such file", "sees only its `inputs`"]);
    project
        .write("tools/make.py", "")
        .cukiln("build")
        .fails(1, &["made/answer.cpp", "must write each of its `outputs`"]);
}

#[test]
fn a_shared_section_sees_each_extensions_headers_and_c_files_get_their_flags() {
    let project = small("");
    let extension = |name: &str| {
        format!(
            "[tool.cukiln.extension.{name}]\nsrc = \"csrc/module.cpp\"\ninclude = \"{name}\"\ncxx-flags = \"-include answer.h -DANSWER=value()\""
        )
    };
    let kernel =
        "[tool.cukiln.kernel.shared]\nbackend = \"cpu\"\nsrc = \"value.c\"\ncxx-flags = \"-std=c++17 -DBASE=10\"";
    let tables =
        [HEAD, "[tool.cukiln]\npackages = []\nvariant.torch = 2.12", kernel, &extension("one"), &extension("two")];
    project
        .write("pyproject.toml", tables.join("\n"))
        .write("value.c", "#include <own.h>\nint value(void) { return BASE + OWN; }");
    for (name, number) in [("one", 1), ("two", 2)] {
        project
            .write(&format!("{name}/own.h"), format!("#define OWN {number}"))
            .write(&format!("{name}/answer.h"), "extern \"C\" int value();");
    }
    project.build("--strict");
    let mut python = run_in(&project, &venv().join("bin/python"), "import one, two; print(one.answer, two.answer)");
    assert_eq!(python.env("PYTHONPATH", project.path("build/torch212-cxx11-cpu-x86_64-linux")).ok().stdout, "11 12\n");
}

#[test]
fn sources_get_the_macros_that_torchs_cudaextension_really_passes() {
    let project = small("");
    let setup = "from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
extension = CUDAExtension('tiny_ops._C', ['csrc/module.cpp', 'csrc/a.cu'])
setup(name='other', packages=[], ext_modules=[extension], cmdclass={'build_ext': BuildExtension})";
    let theirs = Project::empty_in("theirs");
    theirs.write("setup.py", setup).write("csrc/module.cpp", "").write("csrc/a.cu", "").write("bin/keep", "");
    script(&theirs.path("bin/ninja"), &format!("[[ $1 == --version ]] || cp build.ninja '{}'", theirs.root.display()));
    let mut build = theirs.command(venv().join("bin/python"));
    build.args(["setup.py", "build_ext"]).env("CUDA_HOME", toolkit("13.0")).env("TORCH_CUDA_ARCH_LIST", "9.0");
    build
        .env("PATH", format!("{}:/usr/bin:/bin", theirs.path("bin").display()))
        .env("CXX", gnu("g++"))
        .env("CC", gnu("gcc"))
        .ran();
    let ninja = theirs.read("build.ninja");
    // Python's own flags also harden C's library, which is no part of torch's.
    let is_compared = |word: &&str| {
        (word.starts_with("-D") || word.starts_with("-std=c++"))
            && !word.contains("FORTIFY")
            && !word.contains("ANSWER")
    };
    let passed = |variables: [&str; 2]| -> BTreeSet<&str> {
        let lines = ninja.lines().filter(|line| variables.iter().any(|name| line.starts_with(&format!("{name} ="))));
        lines.flat_map(str::split_whitespace).filter(is_compared).collect()
    };

    project.edit("pyproject.toml", "cxx-flags", "bindings = \"pybind11\"\ncxx-flags").edit(
        "pyproject.toml",
        "\"13.0\"",
        "\"13.0\"\npython = 3.11",
    );
    project.build("--source csrc/module.cpp");
    let commands: serde_json::Value = serde_json::from_str(&project.read("compile_commands.json")).unwrap();
    for (index, variables) in [["cuda_cflags", "cuda_post_cflags"], ["cflags", "post_cflags"]].into_iter().enumerate() {
        let ours = words(&commands[index]["arguments"]);
        assert!(passed(variables).contains("-DTORCH_EXTENSION_NAME=_C"), "{ninja}");
        assert_eq!(ours.split(' ').filter(is_compared).collect::<BTreeSet<_>>(), passed(variables));
    }
}

#[test]
fn sections_and_pythons_follow_the_variant() {
    let project = small("");
    project.edit("pyproject.toml", "\"13.0\"", "[\"12.8\", \"13.0\"]\npython = [\"3.10\", \"3.13\"]");
    project.append("pyproject.toml", "only = { cuda = \">=12.9\", system = \"x86_64-linux\" }");
    let names = || {
        let plan = project.cukiln("plan --json").ok().json();
        let names = plan["variants"]
            .as_array()
            .unwrap()
            .iter()
            .map(|variant| variant["name"].as_str().unwrap()[15..].to_owned());
        names.collect::<Vec<_>>().join(" ")
    };
    assert_eq!(names(), "cu128-x86_64-linux cu130-x86_64-linux");
    has(&project.cukiln("plan --variant *128*").ok().stdout, &["only for CUDA >=12.9 and x86_64-linux"]);
    project.edit("pyproject.toml", "cxx-flags", "bindings = \"PyBind11\"\nonly.cuda = \"13.0\"\ncxx-flags");
    assert_eq!(names(), "cu130-x86_64-linux-cp310 cu130-x86_64-linux-cp313");

    let saved_on_windows =
        format!("\u{feff}{}", project.read("pyproject.toml").replace('\n', "\r\n").replace("csrc/", "csrc\\\\"));
    project.write("pyproject.toml", saved_on_windows);
    assert_eq!(names(), "cu130-x86_64-linux-cp310 cu130-x86_64-linux-cp313");
}

#[test]
fn mistakes_point_at_their_lines() {
    for (old, new, texts) in [
        ("**/*.cu\"", "**/*.cuda\"", ["`csrc/**/*.cuda` matches no file", "pyproject.toml:21:"]),
        ("**/*.cu\"", "*.cu\", \"!csrc/b*\"", ["`csrc/b*` excludes no file", "pyproject.toml:21:"]),
        ("module.cpp", "modul.cpp", ["no source file", "did you mean `module.cpp`"]),
        ("cxx-flags", "kernels = [\"mian\"]\ncxx-flags", ["no kernel section `mian`", "in no extension"]),
        ("cxx-flags", "cxx-flag", ["unknown key", "did you mean `cxx-flags`"]),
        ("\"tiny_ops._C\"", "tiny_ops._C", ["unknown key `tool.cukiln.extension.tiny_ops._C`", "pyproject.toml:16:"]),
        ("\"tiny_ops._C\"", "\"tiny-ops._C\"", ["not a module's name", "pyproject.toml:16:"]),
        ("cxx-flags", "only.cuda = \">=12.8.1\"\ncxx-flags", ["not a range of major and minor", "pyproject.toml:18:"]),
        ("\"tiny_ops._C\"", "\"outer.tiny_ops._C\"", ["package `outer`, of which no file ships", "pyproject.toml:16:"]),
        (
            "[tool.cukiln]\n",
            "[tool.cukiln]\ngenerate = [{ command = 'a', inputs = 'csrc/a.cu', outputs = 'b' }, { command = 'a', inputs = [], outputs = 'csrc/a.cu' }]",
            ["an output of its own command, or of a later one", "pyproject.toml:10:"],
        ),
        ("Tiny.Ops", "other", ["no package `other` or `src/other`", "`packages`"]),
        ("\"13.0\"", "\"13.0\"\npython = \"3.8\"", ["Python 3.8 is not supported", "pyproject.toml:15:"]),
    ] {
        small("").edit("pyproject.toml", old, new).cukiln("plan").fails(2, &texts);
    }
    let project = small("policy.strict = true");
    project.write("cukiln.toml", "policy.require = \"H100\"").cukiln("plan").ok();
    project.write("cukiln.toml", "policy.require = \"T4\"").cukiln("plan").fails(1, &["does not serve the required"]);
    project
        .write("cukiln.toml", "variants = \"hub\"\npolicy.strict = false")
        .cukiln("plan")
        .fails(2, &["`variant` is set both", "`policy.strict` is set both"]);
    project
        .write("cukiln.toml", "")
        .write("csrc/module.cpp", "")
        .cukiln("build --gpu H100")
        .fails(2, &["has no PyInit__C"]);

    let for_hub = Project::with("8.0");
    for_hub
        .write("pyproject.toml", "[tool.cukiln.kernel.main]\nrequire = \"T4\"")
        .cukiln("plan")
        .fails(1, &["does not serve"]);
    for_hub
        .write("pyproject.toml", "[tool.cukiln.extension.a]")
        .cukiln("plan")
        .fails(2, &["both a build.toml and an extension"]);
}
