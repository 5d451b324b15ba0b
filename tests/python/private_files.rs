//! Wheels and source archives hold what was meant to ship: no file that git ignores, and every other one.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::support::packages::without_kernel;
use crate::support::repositories::git;
use crate::support::*;

/// Builds a wheel. Returns what was said, and the wheel's files in the package and the licences, with spaces between.
fn in_wheel(project: &Project) -> (String, String) {
    let ran = project.cukiln("wheel --json").ok();
    let code = "import sys, zipfile; print(*zipfile.ZipFile(sys.argv[1]).namelist(), sep='\\n')";
    let names = project.python(code).arg(ran.json()["wheels"][0]["path"].as_str().unwrap()).ok().stdout;
    let own = names.lines().filter_map(|name| {
        name.strip_prefix("tiny_ops/").filter(|name| !name.starts_with("_C")).or(name.split("/licenses/").nth(1))
    });
    (ran.stderr, Vec::from_iter(own).join(" "))
}

/// Makes a source archive, and unpacks it beside the project. Returns what was said, and the archive's files.
fn in_archive(project: &Project) -> (String, String) {
    let ran = project.cukiln("sdist").ok();
    project.write("../unpacked/old", "").remove("../unpacked/old");
    let unpack = ["-C", "../unpacked", "--strip-components=1", "-xvf", ran.stdout.trim()];
    let names = project.command("tar").args(unpack).ok().stdout;
    let names = names.lines().map(|name| name.split_once('/').unwrap().1);
    (ran.stderr, Vec::from_iter(names).join(" "))
}

#[test]
fn ignored_files_stay_out_with_or_without_git_unless_they_are_included_or_generated() {
    let project = without_kernel(
        "include = ['tiny_ops/data/*.bin']\nexclude = ['**/*.log']\n\
         generate = [{ command = 'touch tiny_ops/made.bin', inputs = [], outputs = 'tiny_ops/made.bin' }]",
    );
    // PowerShell saves it like this.
    let patterns =
        "\u{feff}*.pem\r\n*.bin\r\n*.log\r\nlocal_settings.py\r\n/credentials.json\r\nNOTICE.draft\r\n!public.pem\r\n";
    project.write(".gitignore", Vec::from_iter(patterns.encode_utf16().flat_map(u16::to_le_bytes)));
    for path in ["service.pem", "public.pem", "local_settings.py", "data/table.bin", "a.log", "cache/a", "__init__.py~"]
    {
        project.write(&format!("tiny_ops/{path}"), "");
    }
    project.write("tiny_ops/.gitignore", "cache/").write("credentials.json", "").write("notes.txt", "");
    project.write("LICENSE", "").write("LICENSE.key", "").write("NOTICE.draft", "");
    let shipped = "__init__.py data/table.bin made.bin public.pem LICENSE";

    let (said, files) = in_wheel(&project);
    assert_eq!(files, shipped);
    has(
        &said,
        &["git ignores them: tiny_ops/cache, tiny_ops/local_settings.py, tiny_ops/service.pem;", "NOTICE.draft"],
    );
    let (said, files) = in_archive(&project);
    let expected = "LICENSE PKG-INFO csrc/module.cpp cukiln.lock notes.txt pyproject.toml tiny_ops/__init__.py \
        tiny_ops/data/table.bin tiny_ops/public.pem";
    assert_eq!(files, expected);
    has(&said, &["credentials.json"]);

    // What git tracks is not ignored, and the archive's wheel has it too.
    git(project.write(".gitignore", &patterns[3..]), "init --quiet");
    git(&project, "add --force .gitignore pyproject.toml tiny_ops/service.pem");
    project.write(".git/info/exclude", "public.pem\nscratch.py").write("tiny_ops/scratch.py", "");
    let shipped = shipped.replace("public.pem", "public.pem service.pem");
    assert_eq!(in_wheel(&project).1, shipped);
    in_archive(&project);
    assert_eq!(in_wheel(&Project::copy_of(&project.beside("unpacked"))).1, shipped);
}

#[test]
fn a_link_in_a_package_is_as_private_as_what_it_leads_to() {
    let project = without_kernel("");
    project.write(".gitignore", "/secrets\n{a,b}").write("secrets/deep/key", "").write("tiny_ops/a", "");
    project.link("tiny_ops/file", "../secrets/deep/key").link("tiny_ops/folder", "../secrets/deep");
    project.link("tiny_ops/b", "a");
    git(&project, "init --quiet");
    git(&project, "add .");
    let (said, files) = in_wheel(&project);
    assert_eq!(files, "__init__.py a b");
    has(&said, &["git ignores them: tiny_ops/file, tiny_ops/folder;"]);
    assert!(!in_archive(&project).1.contains("key"));
}

#[test]
fn an_archive_holds_an_ignored_file_that_the_build_reads_only_if_it_is_included() {
    let project = without_kernel("");
    project.write(".gitignore", "cukiln.*\nlocal*").write("cukiln.toml", "").write("csrc/local.cpp", "");
    project.write("csrc/local.h", "").append("csrc/module.cpp", "#define NAMED \"local.h\"\n#include NAMED");
    project.build("");
    project.cukiln("sdist").fails(2, &["the build reads them: csrc/local.cpp, csrc/local.h, cukiln.toml"]);
    project.remove("cukiln.toml").edit("pyproject.toml", "[tool.cukiln]\n", "[tool.cukiln]\ninclude = 'csrc'\n");
    let expected = "PKG-INFO csrc/local.cpp csrc/local.h csrc/module.cpp pyproject.toml tiny_ops/__init__.py";
    assert_eq!(in_archive(&project).1, expected);
}

#[test]
fn a_tracked_file_is_not_dropped_when_the_repository_cannot_be_opened() {
    let project = without_kernel("");
    project.write(".gitignore", "*.bin").write("tiny_ops/table.bin", "");
    git(&project, "init --quiet");
    git(&project, "add --force tiny_ops");
    git(&project, "update-index --split-index");
    project.cukiln("plan").fails(2, &["cannot read which files git tracks", "--no-split-index"]);
    git(&project, "update-index --no-split-index");
    project.write(".git/config", "[core]\nrepositoryformatversion = 1\n[extensions]\nunknown = true");
    assert_eq!(in_wheel(&project).1, "__init__.py table.bin");
}

#[test]
fn a_repository_that_only_surrounds_the_project_ignores_nothing_in_it() {
    let project = without_kernel("");
    project.write("tiny_ops/a.pem", "").write("../.gitignore", "*.pem");
    git(&project, "init --quiet ..");
    assert_eq!(in_wheel(&project).1, "__init__.py");
    project.write("../.gitignore", "*");
    assert_eq!(in_wheel(&project).1, "__init__.py a.pem");
}

#[test]
fn an_ignored_module_that_the_package_imports_is_an_error() {
    let for_hub = Project::on_cpu();
    let ordinary = without_kernel("");
    for (project, package) in [(&for_hub, "torch-ext/tiny"), (&ordinary, "tiny_ops")] {
        let init = format!("{package}/__init__.py");
        project.write(".gitignore", "_version.py").write(&format!("{package}/_version.py"), "");
        project
            .append(&init, "try:\n    from ._version import number\nexcept ImportError:\n    pass")
            .cukiln("sdist")
            .ok();
        project.append(&init, "from . import _version");
        for command in ["build", "sdist"] {
            project.cukiln(command).fails(2, &["_version.py`, which git ignores", "__init__.py:6:", "include = ["]);
        }
    }
    let include = "[tool.cukiln]\ninclude = ['torch-ext/tiny/_version.py', 'torch-ext/tiny/.hidden.py']";
    for_hub.write("pyproject.toml", include).write("torch-ext/tiny/.hidden.py", "").build("");
    assert!(for_hub.path("build/torch212-cxx11-cpu-x86_64-linux/.hidden.py").exists());
    assert!(for_hub.path("build/torch212-cxx11-cpu-x86_64-linux/_version.py").exists());
    for_hub.remove("torch-ext/tiny/_version.py").cukiln("plan").fails(2, &["includes no file"]);
}

#[test]
fn an_archive_follows_a_link_only_to_what_the_build_reads_or_it_holds_anyway() {
    let project = without_kernel("");
    project.write("../home/id_rsa", "").write("../library/used.h", "").write("../library/private.txt", "");
    project.link("home", "../home").link("vendor", "../library").link("key", "../home/id_rsa").link("manual", "docs");
    project.write("docs/page.md", "").write("docs/draft.md", "").write(".gitignore", "draft.md");
    // Where a macro names an included file, any header nearby might be meant.
    project.append("csrc/module.cpp", "#include \"../vendor/used.h\"\n#include NAMED");
    project.write("csrc/key.h", "// hunter2-key").append(".gitignore", "\nkey.h");
    project.cukiln("sdist").exits(0, &["name it in `include`: csrc/key.h"]);
    project.cukiln("nix --out ../nix").ok();
    project.command("grep").args(["-r", "hunter2-key", "../nix"]).exits(1, &[]);
    project.remove("cukiln.lock");
    let expected =
        "PKG-INFO csrc/module.cpp docs/page.md manual/page.md pyproject.toml tiny_ops/__init__.py vendor/used.h";
    assert_eq!(in_archive(&project).1, expected);
    git(&project, "init --quiet");
    git(&project, "add .");
    let (said, files) = in_archive(project.remove("dist"));
    assert_eq!(files, format!(".gitignore {expected}"));
    has(&said, &["only what the build reads or `include` names: home, key, vendor"]);
}

#[test]
fn litter_and_output_do_not_ship() {
    let project = Project::on_cpu();
    for path in [".ipynb_checkpoints/a-checkpoint.py", "._a.py", "a.py"] {
        project.write(&format!("torch-ext/tiny/{path}"), "");
    }
    project.link("torch-ext/tiny/.#__init__.py", "me@host.1234").build("");
    let manifest = project.manifest();
    let files = manifest["variants"][0]["files"].as_object().unwrap().keys();
    assert_eq!(Vec::from_iter(files.filter(|path| path.contains("a.py") || path.contains("checkpoint"))), ["a.py"]);

    project.link("alias", "torch-ext/tiny");
    for command in ["build", "wheel", "sdist", "nix", "wheel --from build --index --index-out alias/index --out dist #"]
    {
        project.cukiln(&format!("{command} --out alias/out")).fails(2, &["lies in `torch-ext/tiny`, whose files ship"]);
    }
    assert!(!project.path("alias/out").exists());
}

#[test]
fn what_cannot_ship_is_an_error_until_it_is_excluded() {
    type Make = fn(&Project, &str);
    let flaws: [(Make, &str); 5] = [
        (|project, folder| _ = project.link(folder, "../third_party/include"), "a link that leads nowhere"),
        (|project, folder| _ = project.link(folder, "."), "a link to a folder that holds it"),
        (
            |project, folder| {
                project.write(&format!("{folder}/.keep"), "");
                std::fs::write(project.path(folder).join(OsStr::from_bytes(b"caf\xe9.cpp")), "").unwrap();
            },
            "is not plain UTF-8",
        ),
        (
            |project, folder| {
                _ = project.write(&format!("{folder}/pyvenv.cfg"), "").write(&format!("{folder}/a.cpp"), "")
            },
            "has a `pyvenv.cfg`",
        ),
        (
            |project, folder| {
                std::fs::create_dir(project.path(folder)).unwrap();
                git(project, "init --quiet");
                git(project, &format!("update-index --add --cacheinfo 160000,{},{folder}", "1".repeat(40)));
            },
            "odd` is empty",
        ),
    ];
    for (make, cause) in flaws {
        for (folder, table) in [("tiny_ops/odd", "[tool.cukiln]\n"), ("csrc/odd", "._C\"]\n")] {
            let project = without_kernel("");
            make(&project, folder);
            project.cukiln("plan").fails(2, &[folder, cause]);
            project.write(".gitignore", "odd").cukiln("plan").ok();
            project.remove(".gitignore").edit("pyproject.toml", table, &format!("{table}exclude = '{folder}'\n"));
            project.cukiln("plan").ok();
        }
    }
    let project = without_kernel("include = 'tiny_ops/template'");
    project.write("tiny_ops/template/pyvenv.cfg", "");
    assert_eq!(in_wheel(&project).1, "__init__.py template/pyvenv.cfg");
    project.link("csrc/cutlass-3.5", "../absent").cukiln("plan").fails(2, &["`csrc/cutlass-3.5` is a link that leads"]);
    project.remove("csrc/cutlass-3.5").write(".gitignore", "template").link("tiny_ops/template/data", "absent");
    project.cukiln("plan").fails(2, &["`tiny_ops/template/data` is a link that leads nowhere"]);
}
