//! From the folders of several jobs to what is uploaded, and the workflow that goes that way.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;
use crate::wheels::{installed, member, wheels};

const WORKFLOW: &str = ".github/workflows/wheels.yml";

fn variant(cuda: &str) -> String {
    format!("torch-stable-abi210-cu{cuda}-x86_64-linux")
}

/// A copy of the tile-ops example, with the folder of each of these variants below `jobs`.
fn with_jobs(cudas: &[&str]) -> Project {
    let project = Project::copy_of(&TILE_OPS.root);
    fs::create_dir(project.path("jobs")).unwrap();
    let folders = cudas.iter().map(|cuda| TILE_OPS.path("build").join(variant(cuda)));
    project.command("cp").arg("-r").args(folders).arg("jobs").ok();
    project
}

fn merge_jobs(project: &Project, arguments: &str) -> Command {
    let mut command = project.cukiln(&format!("merge {arguments}"));
    command.args(fs::read_dir(project.path("jobs")).unwrap().map(|entry| entry.unwrap().path()));
    command
}

/// Changes the variant in a job's manifest.
fn edit_job(project: &Project, cuda: &str, edit: impl FnOnce(&mut Value)) {
    let path = format!("jobs/{}/manifest.json", variant(cuda));
    let mut manifest: Value = serde_json::from_str(&project.read(&path)).unwrap();
    edit(&mut manifest);
    project.write(&path, manifest.to_string());
}

fn shared_cache() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache")
}

#[test]
fn a_build_of_other_sources_is_not_packed() {
    let project = with_jobs(&["130"]);
    let from = format!("wheel --variant *cu130* --from jobs/{}", variant("130"));
    for source in ["generic/row_sum.cu", "torch-ext/launch.h", "torch-ext/tile_ops/__init__.py"] {
        let before = project.read(source);
        project.append(source, "");
        project.cukiln(&from).fails(1, &["different sources", &variant("130"), "build again"]);
        merge_jobs(&project, "--out merged --bundle").fails(1, &["different sources"]);
        project.write(source, before);
    }
    assert!(!project.path("merged").exists() && !project.path("dist").exists());
    project.cukiln("wheel --from").arg(SILU_CPU.path("build")).fails(2, &["a build of `silu`, not of `tile-ops`"]);

    // So a manifest reads where the compiles found a source that the search had missed.
    edit_job(&project, "130", |manifest| {
        manifest["variants"][0]["searched_sources_hash"] = manifest["sources_hash"].clone();
        manifest["sources_hash"] = "0".repeat(64).into();
    });
    project.cukiln(&from).ok();
}

#[test]
fn missing_variants_are_named() {
    let project = with_jobs(&["126", "130"]);
    let lacking = ["lacks 1 variant", &variant("128")];
    merge_jobs(&project, "--out build --bundle --strict").fails(2, &lacking);
    assert!(!project.path("build").exists());
    merge_jobs(&project, "--out build --bundle").exits(0, &lacking);
    project.cukiln("wheel --from build").exits(0, &lacking);
    project.cukiln("wheel --from build --strict --variant *cu12*").fails(2, &lacking);
    project.cukiln("wheel --from build --strict --variant *cu130*").ok();
    let packed = merge_jobs(&project, "--out build --bundle --strict --variant *cu130* --json").ok().json();
    assert_eq!(packed["wheels"][0]["variants"], json!([variant("130")]));

    let set = "[[variant]]\ntorch = '2.12'\ncuda = ['12.6', '13.0']\n";
    project.write("set.toml", set);
    merge_jobs(&project, "--out build --bundle --strict --variants set.toml").ok();
    // One machine's wheels are whole without another system's. A merge is where all systems meet.
    project.append("set.toml", "system = ['x86_64-linux', 'aarch64-linux']");
    project.cukiln("wheel --from build --strict --variants set.toml").exits(0, &["note: ", "cu130-aarch64-linux"]);
    merge_jobs(&project, "--out build --bundle --strict --variants set.toml").fails(2, &["cu130-aarch64-linux"]);

    // What the output folder already has is not missing.
    project.cukiln("merge --out build --bundle --strict").arg(TILE_OPS.path("build").join(variant("128"))).ok();
}

#[test]
fn every_reader_takes_a_folder_a_manifest_and_a_wheel() {
    let project = with_jobs(&["126", "128", "130"]);
    merge_jobs(&project, "--out build --bundle --index").ok();
    let bundle = wheels(&project.path("dist")).remove(0);
    let outputs = |build: &Path| {
        let readers = ["report --markdown", "check --json", "diff build"];
        let images = project.cukiln("inspect --json").arg(build).ok().json();
        let texts = readers.map(|reader| project.cukiln(reader).arg(build).ok().stdout);
        (texts, image_lines(images["images"].as_array().unwrap()))
    };
    let expected = outputs(Path::new("build"));
    for (index, build) in [Path::new("build/manifest.json"), &bundle].into_iter().enumerate() {
        assert_eq!(outputs(build), expected, "{build:?}");
        project.cukiln(&format!("merge --out merged{index}")).arg(build).ok();
        assert_eq!(tree(&project.path(&format!("merged{index}"))), tree(&project.path("build")));
        project.cukiln(&format!("wheel --bundle --out again{index} --from")).arg(build).ok();
        assert_eq!(tree(&project.path(&format!("again{index}"))), tree(&project.path("dist")));
    }
    project.cukiln("merge --out singles").args(wheels(&project.path("dist-index"))).ok();
    assert_eq!(tree(&project.path("singles")), tree(&project.path("build")));

    project.write("alone.json", project.read("build/manifest.json"));
    project.cukiln("merge alone.json --out none").fails(2, &["its files are not there"]);
    project.write("cut.whl", &fs::read(&bundle).unwrap()[..5000]);
    project.cukiln("report --markdown cut.whl").fails(2, &["cannot read `cut.whl`"]);
    project.python("import zipfile; zipfile.ZipFile('foreign.whl', 'w').writestr('a/manifest.json', '{}')").ok();
    project.cukiln("report --markdown foreign.whl").fails(2, &["holds no cukiln manifest"]);
}

#[test]
fn a_long_diff_opens_with_a_summary() {
    let project = with_jobs(&["126", "128", "130"]);
    merge_jobs(&project, "--out build").ok();
    let mut manifest = project.manifest();
    let variants = manifest["variants"].as_array_mut().unwrap();
    variants.remove(0);
    for variant in variants {
        let sections = variant["sections"].as_array_mut().unwrap();
        let generic = sections.iter_mut().find(|section| section["name"] == "generic").unwrap();
        for image in generic["sources"][0]["images"].as_array_mut().unwrap() {
            image["code"][0]["hash"] = "other".into();
        }
    }
    project.write("new.json", manifest.to_string());
    let text = project.cukiln("diff build new.json").fails(1, &[]).stdout;
    let (summary, list) = text.split_once("\n\n").unwrap();
    assert!(summary.starts_with("Summary: 13 differences\n"), "{text}");
    has(summary, &[&format!("{}\n    lost as a whole", variant("126")), "images: 6 changed", "kernels: 1 changed"]);
    assert_eq!(list.lines().count(), 25);
}

/// Gives a job a library below `_libs`, compiled from C++.
fn add_bundled(project: &Project, cuda: &str, source: &str) {
    let file = "_libs/libown.so.1";
    let path = format!("jobs/{}/{file}", variant(cuda));
    project.write("../own.cpp", source).write(&path, "");
    project.command(gnu("g++")).args(["-shared", "-fPIC", "../own.cpp", "-o", &path]).ok();
    let hash = cukiln::Digest::sha256_of_file(&project.path(&path)).unwrap();
    edit_job(project, cuda, |manifest| manifest["variants"][0]["files"][file] = hash.to_string().into());
}

#[test]
fn wheels_bring_and_require_what_their_variants_do() {
    let project = with_jobs(&["128", "130"]);
    for (cuda, requires) in [("128", ["both", "nccl-cu12>=2"]), ("130", ["both", "nccl-cu13"])] {
        add_bundled(&project, cuda, &format!("int version() {{ return {cuda}; }}"));
        edit_job(&project, cuda, |manifest| manifest["variants"][0]["requires"] = json!(requires));
    }
    merge_jobs(&project, "--out build --bundle --index").ok();
    let single = &wheels(&project.path("dist-index"))[0];
    has(&member(single, "/METADATA"), &["Requires-Dist: both\nRequires-Dist: nccl-cu12>=2\n"]);
    has(&member(single, "/RECORD"), &["tile_ops/_libs/libown.so.1,"]);

    let bundle = &wheels(&project.path("dist"))[0];
    let extras = ["Dist: both\n", "nccl-cu12>=2 ; extra == 'cu128'\n", "nccl-cu13 ; extra == 'cu130'\n"];
    has(&member(bundle, "/METADATA"), &extras);
    for cuda in ["128", "130"] {
        let folder = format!("tile_ops/_variants/{}", variant(cuda));
        has(
            &member(bundle, "/RECORD"),
            &[&format!("{folder}/_libs/libown.so.1,"), &format!("{folder}/_tile_ops_cuda_")],
        );
    }
    project.cukiln("merge --out unpacked").arg(bundle).ok();
    assert_eq!(tree(&project.path("unpacked")), tree(&project.path("build")));

    add_bundled(
        &project,
        "130",
        "#include <sstream>\nstd::string text() { std::ostringstream out; return out.str(); }",
    );
    merge_jobs(&project, "--out newer --bundle").fails(1, &["`_libs/libown.so.1`", "newer than manylinux_2_28"]);
}

#[test]
fn an_installed_bundle_finds_the_libraries_that_it_brings() {
    let project = own_libraries::with_own_libraries();
    project.cukiln("build").ok();
    project.cukiln("wheel --bundle --strict --from build").ok();
    fs::remove_dir_all(project.path("lib")).unwrap();
    let bundle = &wheels(&project.path("dist"))[0];
    let code = "
import ctypes, pathlib, tiny
[library] = pathlib.Path(tiny.__file__).parent.glob('_variants/*/*.abi3.so')
print(ctypes.CDLL(library).sum())";
    let mut python = installed(&project, "env", &["--no-index", bundle.to_str().unwrap()], code);
    assert_eq!(python.env("CUKILN_BACKEND", "cpu").ok().stdout, "111\n");
}

#[test]
fn a_bundle_lies_alone_and_an_index_alone_keeps_its_place() {
    let project = with_jobs(&["130"]);
    let names = |folder: &str| {
        let entries = fs::read_dir(project.path(folder)).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    };
    let single = "tile_ops-1+torchstable2.10.cu130-cp39-abi3-manylinux_2_28_x86_64.whl";
    let bundle = "tile_ops-1-cp39-abi3-manylinux_2_28_x86_64.whl";
    let packed = merge_jobs(&project, "--out build --bundle --index --json").ok().json();
    assert_eq!(names("dist"), [bundle]);
    assert_eq!(names("dist-index"), ["simple", single]);
    assert_eq!(packed["wheels"][0]["path"], format!("./dist-index/{single}"));

    project.cukiln("wheel --from build --index --out alone").ok();
    assert_eq!(tree(&project.path("alone")), tree(&project.path("dist-index")));
    project.cukiln("wheel --from build --index --bundle --out alone/").exits(0, &["still holds simple, tile_ops-1+"]);
    assert_eq!(names("alone-index"), ["simple", single]);
    project.cukiln("wheel --from build --index --bundle --out both --index-out ./both/").ok();
    assert_eq!(names("both"), ["simple", single, bundle]);
}

#[test]
fn a_read_only_project_gives_wheels() {
    let project = Project::copy_of(&SILU_CPU.root);
    if project.command("unshare").args(["-Urm", "true"]).ran().status != Some(0) {
        return skip("a test of a read-only project, which needs user namespaces");
    }
    let line = "mount --bind \"$1\" \"$1\" && mount -o remount,bind,ro \"$1\" && \"$0\" wheel \"$1\" --variant '*cpu*' --out \"$2\"";
    let mut packing = project.command("unshare");
    packing
        .args(["-Urm", "sh", "-c", line, env!("CARGO_BIN_EXE_cukiln")])
        .arg(&project.root)
        .arg(project.beside("out"));
    packing.env("CUKILN_CACHE_DIR", shared_cache()).ok();
    project.cukiln("wheel --from").arg(SILU_CPU.path("build")).ok();
    assert_eq!(tree(&project.beside("out")), tree(&project.path("dist")));
}

/// The folder of actionlint, and of shellcheck and jq, which GitHub's runners have.
fn workflow_tools() -> Option<PathBuf> {
    conda_programs("workflow-tools", &["actionlint", "shellcheck", "jq"])
}

/// Runs the step of the workflow whose name begins so, in the shell that GitHub uses.
fn workflow_step(project: &Project, tools: &Path, name: &str) -> Command {
    let code = "import json, sys, yaml; print(json.dumps(yaml.safe_load(open(sys.argv[1]))))";
    let workflow = project.python(code).arg(WORKFLOW).ok().json();
    let mut steps = workflow["jobs"].as_object().unwrap().values().flat_map(|job| job["steps"].as_array().unwrap());
    let step = steps.find(|step| step["name"].as_str().is_some_and(|found| found.starts_with(name))).unwrap();
    let cukiln = Path::new(env!("CARGO_BIN_EXE_cukiln")).parent().unwrap();
    let path = format!("{}:{}:{}:/usr/bin:/bin", cukiln.display(), tools.display(), venv().join("bin").display());
    let mut command = project.command("bash");
    command.args(["-eo", "pipefail", "-c", step["run"].as_str().unwrap()]);
    command.env("PATH", path);
    for (name, value) in workflow["env"].as_object().unwrap() {
        command.env(name, value.as_str().map_or(value.to_string(), String::from));
    }
    command
}

#[test]
fn the_workflow_passes_actionlint_and_picks_runners_by_system() {
    let Some(tools) = workflow_tools() else { return };
    let project = Project::empty_in("fresh");
    project.cukiln("init . --workflow").ok();
    project.command(tools.join("actionlint")).arg("-shellcheck").arg(tools.join("shellcheck")).arg(WORKFLOW).ok();

    project.variant("cuda = '13.0'\nsystem = ['x86_64-linux', 'aarch64-linux']");
    workflow_step(&project, &tools, "List").env("GITHUB_OUTPUT", "output").ok();
    let jobs: Value = serde_json::from_str(project.read("output").strip_prefix("jobs=").unwrap()).unwrap();
    let expected = json!([
        {"variant": "torch-stable-abi210-cu130-x86_64-linux", "runner": "ubuntu-24.04"},
        {"variant": "torch-stable-abi210-cu130-aarch64-linux", "runner": "ubuntu-24.04-arm"},
    ]);
    assert_eq!(jobs, expected);
}

#[test]
fn the_workflow_joins_a_project_and_packs_the_tags_version() {
    let Some(tools) = workflow_tools() else { return };
    let project = with_jobs(&["126", "128"]);
    let before = tree(&project.root);
    project.cukiln("init --workflow").ok();
    let mut after = tree(&project.root);
    after.remove(Path::new(WORKFLOW)).unwrap();
    assert_eq!(after, before);
    project.cukiln("init . --workflow").fails(2, &["wheels.yml` exists already"]);

    let mut build = workflow_step(&project, &tools, "Build");
    build.env("VARIANT", variant("130")).env("CUKILN_CACHE_DIR", shared_cache()).ok();
    fs::rename(project.path("build").join(variant("130")), project.path("jobs").join(variant("130"))).unwrap();
    fs::remove_dir_all(project.path("build")).unwrap();

    let mut pack = workflow_step(&project, &tools, "Pack");
    pack.env("GITHUB_STEP_SUMMARY", "summary").env("GITHUB_RUN_NUMBER", "7");
    pack.env("GITHUB_REF_TYPE", "tag").env("GITHUB_REF_NAME", "v1.2.0").ok();
    pack.env("GITHUB_REF_TYPE", "branch").env("GITHUB_REF_NAME", "main").ok();
    let [on_branch, on_tag] = &wheels(&project.path("dist"))[..] else { panic!("expected two bundles") };
    has(&member(on_branch, "/METADATA"), &["\nVersion: 0.dev7\n"]);
    has(&member(on_tag, "/METADATA"), &["\nVersion: 1.2.0\n"]);
    has(&project.read("summary"), &[&variant("126")]);
}

#[test]
fn the_workflow_keeps_more_of_an_unfinished_build_than_its_share_of_the_cache() {
    let Some(tools) = workflow_tools() else { return };
    let project = Project::on_cpu();
    project.cukiln("init --workflow").ok();
    let workflow = project.read(WORKFLOW);
    assert_eq!(workflow.matches("submodules: recursive").count(), workflow.matches("actions/checkout").count());
    project.cukiln("lock").ok();
    let mut build = workflow_step(&project, &tools, "Build");
    build.env("VARIANT", "*").env("DEADLINE", "1ns").fails(3, &["deadline"]);
    build.env("DEADLINE", "1h").ok();
    project.write(&format!("../cache/steps-v1/blobs/00/{}", "0".repeat(62)), vec![0; 3_000_000]);
    let size_after = |outcome: &str| {
        workflow_step(&project, &tools, "Fit").env("OUTCOME", outcome).env("VARIANTS", "2").env("CACHES_MB", "4").ok();
        project.cukiln("cache --json").ok().json()["cache"]["bytes"].as_u64().unwrap()
    };
    assert!(size_after("failure") > 3_000_000);
    assert!(size_after("success") <= 2_000_000);
}

#[test]
fn the_workflow_builds_and_packs_a_wrapped_project() {
    let Some(tools) = workflow_tools() else { return };
    let project = scripts::one_extension("");
    project.write("cukiln.toml", format!("{}capabilities = '8.0'", scripts::VARIANT)).cukiln("init --workflow").ok();
    project.command(tools.join("actionlint")).arg("-shellcheck").arg(tools.join("shellcheck")).arg(WORKFLOW).ok();
    project.cukiln("lock").ok();
    let name = format!("{CU130}-cp311");
    workflow_step(&project, &tools, "Build").env("VARIANT", &name).ok();
    fs::create_dir(project.path("jobs")).unwrap();
    fs::rename(project.path("build").join(&name), project.path("jobs").join(&name)).unwrap();
    project.remove("build");
    workflow_step(&project, &tools, "Pack").env("GITHUB_STEP_SUMMARY", "summary").ok();
    let [wheel] = &wheels(&project.path("dist-index"))[..] else { panic!("expected one wheel") };
    has(&member(wheel, "/METADATA"), &["\nVersion: 1.0+torch2.12.cu130\n"]);
}

#[test]
fn a_workflow_below_the_top_of_a_repository_draws_a_note() {
    let project = Project::empty_in("repository");
    project.command("git").args(["init", "-q"]).ok();
    project.cukiln("init kernels/mine --workflow").exits(0, &["set its PROJECT to `kernels/mine`"]);
}

/// An index with an empty torch, so that installers have to find it but need not fetch gigabytes. A stranger has put a
/// higher version of the project there.
const SMALL_INDEX: &str = "
import pathlib, zipfile
for package, version in [('torch', '2.12.1'), ('tile_ops', '99')]:
    folder = pathlib.Path('default-index', package.replace('_', '-'))
    folder.mkdir(parents=True)
    name, info = f'{package}-{version}-py3-none-any.whl', f'{package}-{version}.dist-info'
    with zipfile.ZipFile(folder / name, 'w') as wheel:
        wheel.writestr(f'{info}/METADATA', f'Metadata-Version: 2.1\\nName: {package}\\nVersion: {version}\\n')
        wheel.writestr(f'{info}/WHEEL', 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n')
        wheel.writestr(f'{info}/RECORD', '')
    (folder / 'index.html').write_text(f'<a href=\"{name}\">{name}</a>')";

#[test]
fn the_commands_of_the_docs_and_the_index_install_the_wheel_and_torch_and_never_a_strangers_package() {
    let docs = fs::read_to_string(repository().join("docs/reference/wheels.md")).unwrap();
    let blocks = docs.split("```sh\n").filter_map(|rest| rest.split("```").next());
    let mut blocks: Vec<_> =
        blocks.filter(|block| block.contains("https://example.org/wheels/simple/")).map(String::from).collect();
    let project = with_jobs(&["128", "130"]);
    merge_jobs(&project, "--out build --bundle --index").ok();
    project.python(SMALL_INDEX).ok();
    merge_jobs(&project, "--out build --bundle --index --version 2rc1").ok();
    let page = project.read("dist-index/simple/index.html");
    let section = page.split("<h2>").find(|section| section.contains(">torch 2.10 or newer, CUDA 13.0<")).unwrap();
    let address = "<span class=\"address\">ADDRESS_OF_THIS_PAGE/</span>";
    let on_page = section.split("<pre>").filter_map(|rest| Some(rest.split_once("</pre>")?.0));
    blocks.extend(on_page.map(|block| block.replace(address, "https://example.org/wheels/simple/")));
    assert_eq!(blocks.len(), 4, "each has one for pip, and one for uv");
    let url = |folder: &str| url::Url::from_file_path(project.path(folder)).unwrap().to_string();

    for (number, block) in blocks.into_iter().enumerate() {
        let environment = project.beside(&format!("bare{number}"));
        project.command(venv().join("bin/python")).args(["-m", "venv", "--without-pip"]).arg(&environment).ok();
        let installed = |index: &str| {
            let mut shell = project.command("bash");
            shell.args(["-ec", &block.replace("https://example.org/wheels", &url(index))]);
            shell.env("PATH", format!("{}:/usr/bin:/bin", venv().join("bin").display()));
            shell.env("PIP_PYTHON", &environment).env("PIP_CONFIG_FILE", "/dev/null").env_remove("PIP_EXTRA_INDEX_URL");
            shell.env("VIRTUAL_ENV", &environment).env("UV_NO_CONFIG", "1").env("UV_NO_CACHE", "1");
            shell.envs(["PIP_INDEX_URL", "UV_DEFAULT_INDEX"].map(|name| (name, url("default-index")))).ran();
            let packages = fs::read_dir(environment.join("lib/python3.11/site-packages")).unwrap();
            let names = packages.map(|entry| entry.unwrap().file_name().into_string().unwrap());
            std::collections::BTreeSet::from_iter(
                names.filter_map(|name| name.strip_suffix(".dist-info").map(String::from)),
            )
        };
        assert!(installed("default-index").is_empty(), "a wrong address installs nothing");
        assert_eq!(
            Vec::from_iter(installed("dist-index")),
            ["tile_ops-1+torchstable2.10.cu130", "torch-2.12.1"],
            "{block}"
        );
    }
}
