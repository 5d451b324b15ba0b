//! Wheels keep what `pyproject.toml` declares, as pip, twine and Python's own readers see it.

use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use crate::support::*;
use crate::wheels::{installed, member, wheels};

const EVERY_KEY: &str = r#"[project]
name = "silu"
dynamic = ["version"]
description = "SiLU"
readme = { text = "*Fast*", content-type = "text/markdown; variant=GFM" }
requires-python = ">=3.10"
license = "mit or (Apache-2.0 with llvm-exception and LicenseRef-Own)"
license-files = ["legal/**/*.txt"]
authors = [{ name = "Doe, J.", email = "j@example.org" }, { name = 'Zoë "Z" R', email = "z@example.org" }, { name = "Roe, R." }, { name = "Poe" }]
maintainers = [{ email = "team@example.org" }, { name = "Ann" }]
keywords = ["gpu", "fused ops"]
classifiers = ["Environment :: GPU"]
urls = { "Bug tracker" = "https://example.org/bugs" }
dependencies = ["torch>=2.1,!=2.12.0", "torch<2; sys_platform == 'darwin'", "numpy>=2"]
scripts = { silu-where = "silu:__file__.upper" }
gui-scripts = { silu-gui = "silu:silu" }
entry-points = { "torch.plugins" = { "my silu" = "silu" } }

[project.optional-dependencies]
Dev_Tools = ["twine", "absent; os_name == 'nt' or python_version < '3.9'"]
other = ["absent"]
empty = []
"#;

/// A copy of the SiLU example, whose `[project]` has these lines.
fn silu_with(lines: &str) -> Project {
    let project = Project::copy_of(&SILU_CPU.root);
    project.write("pyproject.toml", format!("[project]\n{lines}\n"));
    project
}

fn pack(project: &Project, arguments: &str) -> Command {
    let mut command = project.cukiln(&format!("wheel --variant *cpu* {arguments} --from"));
    command.arg(SILU_CPU.path("build"));
    command
}

fn only_wheel(project: &Project) -> PathBuf {
    let [wheel] = &wheels(&project.path("dist"))[..] else { panic!("expected one wheel") };
    wheel.clone()
}

fn requirements(wheel: &std::path::Path) -> Vec<String> {
    member(wheel, "/METADATA")
        .lines()
        .filter_map(|line| line.strip_prefix("Requires-Dist: "))
        .map(String::from)
        .collect()
}

#[test]
fn every_key_reaches_an_installed_wheel() {
    let project = silu_with("");
    project.write("pyproject.toml", EVERY_KEY).write("legal/deep/terms.txt", "terms");
    pack(&project, "").fails(2, &["the version is dynamic", "pyproject.toml:3:1", "--version"]);
    assert_eq!(pack(&project, "--strict --version 1.2").ok().stderr, "");
    let wheel = only_wheel(&project);
    insta::assert_snapshot!("every_key", member(&wheel, "/METADATA"));
    assert_eq!(member(&wheel, "licenses/legal/deep/terms.txt"), "terms");
    project.command(venv().join("bin/twine")).args(["check", "--strict"]).arg(&wheel).ok();

    // pip would look for `absent` if a marker had lost its meaning.
    let with_extra = format!("{}[dev-tools]", wheel.display());
    let code = "
import email.utils, importlib.metadata, json, packaging.metadata
found = importlib.metadata.distribution('silu')
checked = packaging.metadata.Metadata.from_email(found.read_text('METADATA'), validate=True)
points = sorted([point.group, point.name, point.value] for point in found.entry_points)
print(json.dumps([email.utils.getaddresses([checked.author_email]), checked.provides_extra, points]))";
    let read = installed(&project, "env", &["--no-index", &with_extra], code).ok().json();
    assert_eq!(read[0], json!([["Doe, J.", "j@example.org"], ["Zoë \"Z\" R", "z@example.org"]]));
    assert_eq!(read[1], json!(["dev-tools", "empty", "other"]));
    let points = json!([
        ["console_scripts", "silu-where", "silu:__file__.upper"],
        ["gui_scripts", "silu-gui", "silu:silu"],
        ["torch.plugins", "my silu", "silu"]
    ]);
    assert_eq!(read[2], points);
    // A script exits with what its function returns.
    project.command(project.beside("env/bin/silu-where")).fails(1, &["SITE-PACKAGES/SILU/__INIT__.PY"]);
}

#[test]
fn what_a_wheel_cannot_keep_is_a_warning_and_fails_under_strict() {
    let cases = [
        ("license = 'apache 2'", "did you mean `Apache-2.0`?"),
        ("license = 'MIT/Apache-2.0'", "did you mean `MIT OR Apache-2.0`?"),
        ("license = 'LicenseRef-'", "needs a name"),
        ("license = 'é'", "not ASCII"),
        ("license = 'MIT AND'", "not an SPDX expression"),
        ("license = ''", "not an SPDX expression"),
        ("license = 'DocumentRef-a:LicenseRef-b'", "may not use `DocumentRef-`"),
        ("license = { text = 'Mine' }\nlicense-files = []", "may not be a table"),
        ("dependancies = ['numpy']", "did you mean `dependencies`?"),
        ("dynamic = ['dependencies']", "`dependencies` is dynamic"),
        ("version = '1'\ndynamic = ['version']", "also gives it"),
        ("authors = [{ name = 'A', url = 'x' }]", "`url` in `authors` has no effect"),
        ("maintainers = [{ name = 'A', email = 'a@b.org, c' }]", "not an email address"),
        ("readme = { text = 'x', content-type = 'text/html' }", "ships as plain text"),
        ("readme = { content-type = 'text/plain' }", "either a `file` or a `text`"),
        ("keywords = ['a, b']", "read as several"),
        ("urls = { 'a, b' = 'https://example.org' }", "cannot read the label"),
        ("scripts = { run = 'silu' }", "names no Python object"),
        ("scripts = { run = \"silu:a\\n[more]\" }", "names no Python object"),
        ("scripts = { '../run' = 'silu:silu' }", "cannot be an entry point's name"),
        ("entry-points = { console_scripts = { run = 'silu:silu' } }", "`[project.scripts]`"),
        ("entry-points = { 'a]' = { run = 'silu:silu' } }", "cannot be a group's name"),
        ("optional-dependencies = { 'a b' = [] }", "cannot be an extra's name"),
        ("dependencies = ['torch>=2.13']", "which the project's `torch>=2.13` excludes"),
        ("dependencies = ['Torch<2.12; sys_platform == \"linux\"']", "needs `torch>=2.12,<2.13`"),
    ];
    let project = silu_with("");
    for (index, (lines, message)) in cases.into_iter().enumerate() {
        project.write("pyproject.toml", format!("[project]\n{lines}\n"));
        pack(&project, "--strict --out none").fails(2, &["error: ", message, "pyproject.toml:"]);
        pack(&project, &format!("--out dist/{index}")).exits(0, &["warning: ", message]);
        let wheel = &wheels(&project.path(&format!("dist/{index}")))[0];
        assert_eq!(requirements(wheel), ["torch>=2.12,<2.13"], "{lines}");
        assert!(!member(wheel, "/RECORD").contains("entry_points.txt"), "{lines}");
    }
    assert!(!project.path("none").exists());
    has(&member(&wheels(&project.path("dist/0"))[0], "/METADATA"), &["\nLicense: apache 2\n"]);
    project.command(venv().join("bin/twine")).args(["check", "--strict"]).args(wheels(&project.path("dist"))).ok();
}

#[test]
fn a_wrong_requirement_is_pointed_at() {
    let names = ["numpy_ >= 2", "numpy[a-]", "numpy é", "é", "numpy[é]", ""];
    let conditions = ["numpy; é", "numpy; python_version ~= \"3\"", "torch==18446744073709551615.*"];
    for wrong in names.into_iter().chain(conditions) {
        let project = silu_with(&format!("[project.optional-dependencies]\nmore = [\n'einops',\n'{wrong}']"));
        pack(&project, "").fails(2, &["is not a requirement", "pyproject.toml:5:1"]);
    }
}

#[test]
fn texts_stay_as_they_were_written() {
    let lines =
        "license = { text = \"Mine\\n\\nName: other\" }\ndependencies = ['own @ https://${TOKEN}@example.org/own.whl']";
    let project = silu_with(lines);
    pack(&project, "--strict").env("TOKEN", "secret").ok();
    let wheel = only_wheel(&project);
    assert_eq!(requirements(&wheel)[1], "own @ https://${TOKEN}@example.org/own.whl");
    has(&member(&wheel, "/METADATA"), &["License: Mine\n        \n        Name: other\n"]);
    project.command(venv().join("bin/twine")).args(["check", "--strict"]).arg(&wheel).ok();
}

#[test]
fn a_bundle_leaves_a_backends_dependencies_to_its_extra() {
    let project = Project::empty_in("project");
    let build = "[general]\nname = \"pure\"\nbackends = [\"cpu\", \"cuda\"]\npython-depends = [\"einops\"]\n\
                 [general.cuda]\npython-depends = [\"nvidia-cutlass-dsl\"]\n";
    project.write("build.toml", build).write("torch-ext/pure/__init__.py", "");
    project.write(
        "pyproject.toml",
        "[project]\ndependencies = ['torch>=2.4']\noptional-dependencies = { cuda = ['triton'] }",
    );
    project.cukiln("wheel --bundle --index --strict").exits(0, &["`pure[cuda]` installs that"]);
    let bundle = only_wheel(&project);
    let expected = ["torch>=2.4", "einops", "nvidia-cutlass-dsl ; extra == 'cuda'", "triton ; extra == 'cuda'"];
    assert_eq!(requirements(&bundle), expected);
    let [cpu, cuda] = &wheels(&project.path("dist-index"))[..] else { panic!("expected two wheels") };
    assert_eq!(requirements(cpu), ["torch>=2.4", "einops", "triton ; extra == 'cuda'"]);
    assert_eq!(requirements(cuda), ["torch>=2.4", "einops", "nvidia-cutlass-dsl", "triton ; extra == 'cuda'"]);
    let code =
        "import einops, importlib.metadata as m, pure\nassert not any(m.distributions(name='nvidia-cutlass-dsl'))";
    installed(&project, "env", &[bundle.to_str().unwrap()], code).ok();
}
