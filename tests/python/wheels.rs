//! Wheels that install with pip and import with real torch.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

pub fn wheels(folder: &Path) -> Vec<PathBuf> {
    tree(folder)
        .into_keys()
        .filter(|path| path.extension().is_some_and(|extension| extension == "whl"))
        .map(|path| folder.join(path))
        .collect()
}

pub fn member(wheel: &Path, suffix: &str) -> String {
    let mut archive = zip::ZipArchive::new(std::fs::File::open(wheel).unwrap()).unwrap();
    let index = (0..archive.len())
        .find(|index| archive.by_index(*index).unwrap().name_raw().ends_with(suffix.as_bytes()))
        .unwrap();
    std::io::read_to_string(archive.by_index(index).unwrap()).unwrap()
}

/// Installs into a new environment, and returns a command that runs code there, away from any checkout.
pub fn installed(project: &Project, name: &str, pip: &[&str], code: &str) -> Command {
    let python = clean_environment(project, name);
    project.command(&python).args(["-m", "pip", "install", "--quiet"]).args(pip).ok();
    let mut command = project.command(python);
    command.args(["-c", code]).current_dir("/");
    command
}

#[test]
fn wheels_install_from_a_file_and_from_the_index_and_run() {
    let project = Project::copy_of(&SILU_CPU.root);
    let pyproject = "[project]\nname = \"Silu.Kernels\"\nversion = \"1.2.0\"\ndescription = \"Two\\nlines\"\nreadme = \"ABOUT.md\"\nlicense = \"MIT\"\nurls = { Home = \"https://example.org\" }\n";
    project.write("pyproject.toml", pyproject).write("ABOUT.md", "# About\n").write("LICENSE", "terms");
    project.cukiln("wheel --index --bundle --from").arg(SILU_CPU.path("build")).ok();
    let single = &wheels(&project.path("dist-index"))[0];
    let bundle = &wheels(&project.path("dist"))[0];
    assert!(
        single.ends_with("silu_kernels-1.2.0+torch2.12.cpu-cp39-abi3-manylinux_2_28_x86_64.whl")
            && bundle.ends_with("silu_kernels-1.2.0-cp39-abi3-manylinux_2_28_x86_64.whl")
    );
    insta::assert_snapshot!("wheel_metadata", member(single, "/METADATA"));
    assert_eq!(member(single, "licenses/LICENSE"), "terms");
    project.command(venv().join("bin/twine")).args(["check", "--strict"]).args([single, bundle]).ok();
    // auditwheel counts what it finds of a wheel's libraries. libgomp comes with torch, so it is shown that copy alone.
    project.write(
        "../gomp/libgomp.so.1",
        std::fs::read(venv().join("lib/python3.11/site-packages/torch/lib/libgomp.so.1")).unwrap(),
    );
    for wheel in [single, bundle] {
        let audit = project
            .command(venv().join("bin/auditwheel"))
            .args(["show", "--ldpaths", "../gomp"])
            .arg(wheel)
            .ok()
            .stdout
            .replace('\n', " ");
        let constraint = audit
            .split("constrains the platform tag to \"manylinux_2_")
            .nth(1)
            .or(audit.split("platform tag: \"manylinux_2_").nth(1))
            .expect(&audit);
        assert!(constraint.split('_').next().unwrap().parse::<u32>().unwrap() <= 28, "{audit}");
    }

    let code = "import silu, torch; x = torch.randn(99); torch.testing.assert_close(silu.silu(x), torch.nn.functional.silu(x)); print(silu.__file__)";
    has(&installed(&project, "file", &["--no-index", single.to_str().unwrap()], code).ok().stdout, &["file/lib"]);
    let index = url::Url::from_file_path(project.path("dist-index/simple/torch2.12-cpu")).unwrap();
    has(
        &installed(&project, "index", &["--index-url", index.as_str(), "silu-kernels"], code).ok().stdout,
        &["index/lib"],
    );
    has(
        &project.read("dist-index/simple/torch2.12-cpu/silu-kernels/index.html"),
        &[&cukiln::Digest::sha256_of_file(single).unwrap().to_string()],
    );
    let mut bundled = installed(&project, "bundle", &["--no-index", bundle.to_str().unwrap()], code);
    bundled.fails(1, &["no variant in this package fits torch 2.12", "is for the cpu backend", "CUKILN_BACKEND=cpu"]);
    bundled.env("CUKILN_BACKEND", "cpu").ok();
}

#[test]
fn a_project_table_needs_no_name_and_its_mistakes_are_pointed_at() {
    let project = Project::copy_of(&SILU_CPU.root);
    let pack = |arguments: &str| {
        let mut command = project.cukiln(&format!("wheel {arguments} --from"));
        command.arg(SILU_CPU.path("build"));
        command
    };
    let table =
        "[project]\nversion = \"next\"\nauthors = [{ name = \"A\", url = \"x\" }]\ndependencies = [\"numpy >= 2\"]\n";
    project.write("pyproject.toml", table);
    pack("").fails(2, &["pyproject.toml:2:11"]);
    pack("--version 3").ok();
    has(&member(&wheels(&project.path("dist"))[0], "/METADATA"), &["Name: silu\n", "Author: A\n", "Dist: numpy>=2\n"]);
    project.edit("pyproject.toml", ">= 2", "=> 2");
    pack("--version 3").fails(2, &["pyproject.toml:4:"]);
}

#[test]
fn jobs_merge_into_one_bundle_that_picks_its_variant() {
    let project = Project::copy_of(&TILE_OPS.root);
    let jobs =
        ["126", "128", "130"].map(|cuda| TILE_OPS.path(&format!("build/torch-stable-abi210-cu{cuda}-x86_64-linux")));
    project.cukiln("merge --out build --bundle --index --version 2.0").args(&jobs).ok();
    assert_eq!(tree(&project.path("build")), tree(&TILE_OPS.path("build")));
    let all = wheels(&project.path("dist-index"));
    let bundle = &wheels(&project.path("dist"))[0];
    has(&member(bundle, "/METADATA"), &["Version: 2.0\n", "Requires-Dist: torch>=2.10\n"]);
    assert_eq!(member(bundle, "/RECORD").matches("_cukiln.py").count(), 1);
    let code = "
import tile_ops, json, pathlib
from tile_ops import _choose, _ops
print(_ops.variant, tile_ops.ops.row_sum.default._schema)
variants = json.loads((pathlib.Path(_ops.__file__).parent / '_variants/variants.json').read_text())
print([_choose.choose(variants, '2.10.0', 'cuda', cuda)['cuda'] for cuda in ('12.6', '12.9', '13.2')])
_choose.choose(variants, '2.9.1', 'cuda', '12.8')";
    let ran = installed(&project, "env", &["--no-index", bundle.to_str().unwrap()], code)
        .fails(1, &["needs torch 2.10 or newer"]);
    has(&ran.stdout, &["abi210-cu130", "::row_sum(", "['12.6', '12.8', '13.0']"]);
    project.cukiln("diff build").arg(bundle).ok();
    project.cukiln("check").arg(&all[2]).args(["--gpu", "B300"]).ok();
    has(&project.cukiln("inspect").arg(bundle).ok().stdout, &["10.3a"]);

    project.cukiln("merge --out mixed").arg(&jobs[0]).arg(SILU_CPU.path("build")).fails(1, &["different sources"]);
}

#[test]
fn wheels_are_reproducible_and_the_tag_is_earned() {
    let project = Project::with("8.0");
    project.edit("build.toml", "[general]\n", "[general]\npython-depends = [\"einops\"]\n").cukiln("wheel").ok();
    let copy = Project::copy_of(&project.root);
    copy.cukiln("wheel").ok();
    assert_eq!(tree(&copy.path("dist")), tree(&project.path("dist")));
    has(
        &member(&wheels(&project.path("dist"))[0], "/METADATA"),
        &["Version: 1+torch2.12.cu130", "torch>=2.12,<2.13\n", "Requires-Dist: einops"],
    );
    project.cukiln("wheel --out dated").env("SOURCE_DATE_EPOCH", "1700000000").ok();
    let mut archive = zip::ZipArchive::new(std::fs::File::open(&wheels(&project.path("dated"))[0]).unwrap()).unwrap();
    assert_eq!(archive.by_index(0).unwrap().last_modified().unwrap().to_string(), "2023-11-14 22:13:20");

    project.cukiln("wheel --out none --version 1.x").fails(2, &["not a version"]);
    project
        .variant("cuda = \"13.0\"\n[policy]\nmax-wheel-size = \"1KB\"")
        .cukiln("wheel --out none")
        .fails(1, &["max-wheel-size", "bytes  main SASS 8.0"]);
    project
        .variant("cuda = \"13.0\"\n[policy]\nrequire = [\"H100\"]")
        .cukiln("wheel --out none --from build")
        .fails(1, &["required H100"]);
    project.variant("cuda = \"13.0\"").build("--gpu A100");
    project.cukiln("wheel --out none --from build").fails(1, &["not a release", "--allow-non-release"]);
    project.cukiln("merge build --out none").fails(1, &["not a release"]);
    project.cukiln("wheel --from build --variant *cu99*").fails(2, &["no built variant matches `*cu99*`"]);
    project.cukiln("wheel --from build --variant [").fails(2, &["--variant: "]);
    project.cukiln("wheel --out allowed --from build --allow-non-release").ok();

    // The fetched gcc, named by its path, links as any installed one does: against its own, newer libstdc++.
    project.append(
        "torch-ext/binding.cpp",
        "#include <sstream>\nstd::string text() { std::ostringstream out; out << 1; return out.str(); }",
    );
    project
        .append("cukiln.toml", &format!("gcc = {:?}", gnu("g++")))
        .cukiln("wheel --out none")
        .fails(1, &["newer than manylinux_2_28", "  std::__cxx11::", "(GLIBCXX_3.4."]);
    assert!(wheels(&project.path("none")).is_empty());
}

#[test]
fn the_minimum_driver_follows_the_compression() {
    let project = Project::with("8.0").stable();
    for (mode, stored, driver) in [("size", "zstd", 550), ("speed", "lz4", 525), ("none", "none", 525)] {
        project.variant(&format!("cuda = \"12.8\"\n[policy]\ncompression = \"{mode}\"")).build("");
        assert_eq!(
            (
                &project.shipped("main")["sources"][0]["images"][0]["compression"],
                &project.manifest()["variants"][0]["min_driver"]
            ),
            (&stored.into(), &driver.into())
        );
    }
}
