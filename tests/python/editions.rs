//! The editions of `build.toml`, and what the Hub's loader asks of a project.

use crate::support::*;

const LOAD: &str = "import kernels, pathlib\ntiny = kernels.get_local_kernel(pathlib.Path('.'), backend='cuda')";

/// [`Project::with`] in edition 6, with further lines in `[general]`.
fn sixth(general: &str) -> Project {
    let project = Project::with("8.0");
    project.edit("build.toml", "[general]\n", &format!("[general]\nedition = 6\n{general}\n"));
    project.edit("build.toml", "backend = \"cuda\"", "language = \"cpp-cuda\"");
    project
}

#[test]
fn edition_6_plans_as_the_older_ones_do() {
    let older = Project::with("8.0").cukiln("plan --json").ok().stdout;
    let project = sixth("");
    assert_eq!(project.cukiln("plan --json").ok().stdout, older);

    project.edit("build.toml", "edition = 6", "edition = 7");
    project.cukiln("plan").fails(2, &["edition 7 is newer than this cukiln", "update cukiln"]);
    project.edit("build.toml", "edition = 7", "edition = 5").cukiln("plan").fails(2, &["write `edition = 6`"]);
    project.edit("build.toml", "edition = 5", "edition = 6");
    project.edit("build.toml", "language = \"cpp-cuda\"", "backend = \"cuda\"");
    project.cukiln("plan").fails(2, &["write `language = \"cpp-cuda\"`"]);
    sixth("signing = true").cukiln("plan").fails(2, &["unknown key `general.signing`", "newer than this cukiln"]);
}

#[test]
fn rust_and_mlx_are_listed_as_skipped() {
    let project = sixth("");
    let tiles =
        "language = \"rust-cutile\"\ncargo-manifest = \"Cargo.toml\"\nsrc = [\"lib.rs\"]\ntileiras-minver = \"13.2\"";
    project.write("lib.rs", "").append("build.toml", &format!("[kernel.tiles]\n{tiles}"));
    has(&project.cukiln("plan").ok().stdout, &["tiles  skipped: it is written in Rust"]);

    project.write("build.toml", "[general]\nname = \"tiny\"\nedition = 6\nbackends = [\"metal\"]\n[mlx-noarch]\n");
    has(&project.cukiln("plan").ok().stdout, &["nothing to build", "mlx: cukiln builds for torch and tvm-ffi only"]);
}

#[test]
fn a_kernel_section_may_hold_the_binding() {
    let project = sixth("");
    project.edit("build.toml", "src = [\"torch-ext/binding.cpp\"]\n", "");
    project.cukiln("build").fails(1, &["PyInit_"]);
    project.edit("build.toml", "\"main/a.cu\"", "\"main/a.cu\", \"torch-ext/binding.cpp\"").build("");
    project.python(LOAD).ok();

    project.write("build.toml", "[general]\nname = \"tiny\"\nbackends = [\"cuda\"]\n[torch]\n");
    project.cukiln("build").fails(2, &["no source", "[torch-noarch]"]);
}

#[test]
fn what_the_real_loader_refuses_is_caught_before_compiling() {
    let cases = [
        ("python-depends", "[\"numpy\"]", false),
        ("python-depends", "[\"onednn\"]", false),
        ("python-depends", "[\"einops\", \"helion\", \"tvm-ffi\", \"nvidia-cutlass-dsl\"]", true),
        ("upstream", "\"not a url\"", false),
        ("upstream", "\"git@example.org:a/b.git\"", true),
        ("source", "\"ftp://example.org/a\"", false),
        ("source", "\"example.org:a/b\"", false),
        ("source", "\"git+https://example.org/a\"", true),
    ];
    // A package that is not installed is the user's to mend, and no refusal.
    let judge = "
import kernels, pathlib, importlib.util
find = importlib.util.find_spec
importlib.util.find_spec = lambda name, *rest: name in ('einops', 'helion', 'tvm_ffi', 'cutlass') or find(name, *rest)
kernels.get_local_kernel(pathlib.Path('.'), backend='cuda')";
    let older = Project::empty_in("noarch");
    older.write("torch-ext/pure/__init__.py", "");
    for (key, value, loads) in cases {
        let line = format!("{key} = {value}");
        older.write("build.toml", format!("[general]\nname = \"pure\"\nbackends = [\"cuda\"]\n{line}\n"));
        let built = older.cukiln("build").ok();
        assert_eq!(built.stderr.contains("the Hub's loader refuses"), !loads, "{line}");
        if loads {
            older.python(judge).ok();
            sixth(&line).cukiln("plan").ok();
        } else {
            older.python(judge).fails(1, &["ValueError"]);
            older.cukiln("build --strict").fails(2, &["the Hub's loader refuses"]);
            sixth(&line).cukiln("plan").fails(2, &["the Hub's loader refuses", "build.toml:3"]);
        }
    }
}

#[test]
fn a_zipped_package_loads_from_the_hub_and_from_wheels() {
    let project = sixth("build-layout = \"zip\"");
    project.edit("build.toml", "[torch]\n", "[torch]\npyext = [\"json\"]\n");
    project.write("torch-ext/tiny/plain/deep.py", "from .._ops import ops\n").write("torch-ext/tiny/table.json", "17");
    project.append("torch-ext/tiny/__init__.py", "from .plain import deep\ndef own():\n    return 'zipped'");
    project.build("--check");
    let variant = &project.manifest()["variants"][0];
    let files = variant["files"].as_object().unwrap();
    assert!(files.contains_key(&format!("{}.zip", variant["id"].as_str().unwrap())), "{files:?}");
    assert!(files.keys().all(|path| !path.contains('/') && path != "table.json"), "{files:?}");

    let uses = "
import importlib.resources, inspect
assert tiny.deep.ops is tiny.ops and 'zipped' in inspect.getsource(tiny.own)
assert (importlib.resources.files(tiny) / 'table.json').read_text() == '17'";
    project.python(&format!("{LOAD}{uses}\nassert '.zip/' in tiny.__file__")).ok();
    for (form, folder) in [("", "single"), ("--bundle", "bundled")] {
        let packed = project.cukiln(&format!("wheel --json {form}")).ok().json();
        let unpack =
            format!("import sys, zipfile\nzipfile.ZipFile({}).extractall('{folder}')", packed["wheels"][0]["path"]);
        project.python(&format!("{unpack}\nsys.path.insert(0, '{folder}')\nimport tiny{uses}")).ok();
    }
}

#[test]
fn a_flakes_overrides_are_noted_and_the_manual_shows_their_settings() {
    let project = Project::on_cpu();
    project.write("flake.nix", "{\n  # No torchVersions here.\n  path = ./.;\n}\n");
    assert!(!project.cukiln("build").ok().stderr.contains("flake.nix"));
    project.write("flake.nix", "{ torchVersions = all: all; }\n");
    project.cukiln("build --strict").exits(0, &["flake.nix is not read", "`torchVersions`"]);

    let page = std::fs::read_to_string(repository().join("docs/reference/kernel-builder.md")).unwrap();
    let settings = page.split("```toml").nth(1).unwrap().split("```").next().unwrap();
    let plan = Project::with("8.0").write("cukiln.toml", settings).cukiln("plan").ok().stdout;
    has(&plan, &["torch212-cxx11-cu126-x86_64-linux", "torch213-cxx11-cu130-aarch64-linux"]);
}

#[test]
fn the_stable_abi_shim_comes_from_a_folder_that_the_project_names() {
    let project = sixth("");
    project.append("build.toml", "depends = [\"torch\", \"torch-stable-abi-shim\"]");
    project.append("torch-ext/binding.cpp", "#include <shim.h>");
    project.cukiln("build").fails(2, &["torch-stable-abi-shim = { path"]);
    project.write("../shim/include/shim.h", "");
    project.append("cukiln.toml", "[dependencies]\ntorch-stable-abi-shim = { path = \"../shim\" }").build("");
}
