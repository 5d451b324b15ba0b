//! Real Nix, in private stores.

use std::collections::BTreeSet;
use std::process::Command;

use crate::support::*;

const SETTINGS: &str = "sandbox = true\nsandbox-fallback = false\nsubstituters =\nbuild-users-group =\nmax-jobs = 2\nexperimental-features = nix-command flakes";

fn have_nix() -> bool {
    let works = |program: &str, arguments: &[&str]| {
        Command::new(program).args(arguments).output().is_ok_and(|output| output.status.success())
    };
    let found = works("nix-build", &["--version"]) && works("unshare", &["-Ur", "unshare", "-Urm", "true"]);
    if !found {
        skip("a test of Nix, which needs nix-build and nested user namespaces");
    }
    found
}

/// A project with Nix stores beside it.
struct Nix(Project);

impl Nix {
    fn set_up(&self, mut command: Command) -> Command {
        command
            .env("NIX_CONFIG", SETTINGS)
            .env("NIX_STATE_DIR", self.0.beside("nix-state"))
            .env("NIX_LOG_DIR", self.0.beside("nix-log"))
            .env_remove("NIX_REMOTE");
        command
    }

    /// A command line of Nix's, in which `@` stands for the folder that holds the stores.
    fn run(&self, line: &str) -> Command {
        let words = shlex::split(&line.replace('@', self.0.beside("").to_str().unwrap())).unwrap();
        let mut command = self.0.command(if words[0] == "cukiln" { env!("CARGO_BIN_EXE_cukiln") } else { &words[0] });
        command
            .args(&words[1..])
            .env("XDG_CACHE_HOME", self.0.beside("xdg"))
            .env("CUKILN_TOOLCHAIN_DIR", cukiln::internals::ToolchainStore::default_root().parent().unwrap());
        self.set_up(command)
    }
}

impl Drop for Nix {
    /// A store's folders are read-only, which would keep an ordinary user from removing them.
    fn drop(&mut self) {
        Command::new("chmod").arg("-R").arg("u+w").arg(self.0.beside("")).ran();
    }
}

fn built(log: &str) -> Vec<&str> {
    let mut names: Vec<_> = log
        .lines()
        .filter_map(|line| line.strip_prefix("building '/nix/store/")?.get(33..)?.split(".drv").next())
        .collect();
    names.sort_unstable();
    names.dedup();
    names
}

#[test]
fn the_first_example_is_the_same_from_nix() {
    if !have_nix() {
        return;
    }
    let nix = Nix(Project::copy_of(&TILE_OPS.root));
    let project = &nix.0;
    project.edit("cukiln.toml", "\"12.6\", ", "");
    let paths = nix.run("cukiln nix --out @nix --json").ok().json();
    for (attribute, computed) in paths["attributes"].as_object().unwrap() {
        assert_eq!(
            nix.run(&format!("nix-instantiate --store @store @nix -A {attribute}")).ok().stdout.trim(),
            computed["drv"]
        );
    }
    for source in paths["sources"].as_array().unwrap() {
        assert_eq!(
            nix.run(&format!("nix-hash --type sha256 @nix/{}", source["path"].as_str().unwrap())).ok().stdout.trim(),
            source["nar_hash"]
        );
    }
    assert_eq!(
        nix.run("nix eval --store @store --raw path:@nix#all.drvPath").ok().stdout,
        paths["attributes"]["all"]["drv"]
    );

    // The store is empty, so Nix downloads everything itself.
    let out = nix.run("nix-build --store @store --no-out-link @nix -A all").ok().stdout;
    assert_eq!(out.trim(), paths["attributes"]["all"]["out"]);
    let summary = nix.run("cukiln build --nix --json -- --store @store").ok().json();
    assert_eq!(summary["steps"]["derivation"]["run"], 0);
    for variant in ["cu128", "cu130"].map(|cuda| format!("build/torch-stable-abi210-{cuda}-x86_64-linux")) {
        assert_eq!(tree(&project.path(&variant)), tree(&TILE_OPS.path(&variant)));
    }
    nix.run("nix-build --store @store --no-out-link @nix -A torch-stable-abi210-cu130-x86_64-linux --check")
        .exits(0, &["checking outputs"]);
    let wheels = nix.run("nix-build --store @store --no-out-link @nix -A wheels").ok().stdout;
    project.cukiln("wheel --from build").ok();
    assert_eq!(tree(&project.beside(&format!("store{}", wheels.trim()))), tree(&project.path("dist")));

    project.edit("blackwell/row_absmax.cu", "0.0f", "-0.0f");
    nix.run("cukiln nix --out @nix").ok();
    let log =
        nix.run("nix-build --store @store --no-out-link @nix -A torch-stable-abi210-cu130-x86_64-linux").ok().stderr;
    assert_eq!(
        built(&log),
        [
            "tile-ops-row_absmax.cu-cu130",
            "tile-ops-torch-stable-abi210-cu130-x86_64-linux",
            "tile-ops-torch_binding.cpp-torch-stable-abi210-cu130-x86_64-linux"
        ]
    );

    // A binary cache fills a second store, where nothing is built.
    let variant =
        nix.run("nix-build --store @store --no-out-link @nix -A torch-stable-abi210-cu130-x86_64-linux").ok().stdout;
    nix.run(&format!("nix copy --from @store --to file://@binary-cache?compression=none {variant}")).ok();
    let filled = "nix-build --store @second --no-out-link @nix -A torch-stable-abi210-cu130-x86_64-linux --max-jobs 0 --option substituters file://@binary-cache --option require-sigs false";
    let log = nix.run(filled).ok();
    assert!(log.stdout == variant && built(&log.stderr).is_empty());
}

#[test]
fn remote_builders_do_all_the_work_and_odd_text_stays_text() {
    if !have_nix() {
        return;
    }
    let nix = Nix(Project::new(""));
    let project = &nix.0;
    let name = "c ${abort \"x\"}'ü.cpp";
    project
        .edit("build.toml", "[\"cuda\"]", "[\"cpu\"]")
        .variant("")
        .write(name, "static_assert(sizeof(TEXT) == 9);\n");
    project
        .append(
            "build.toml",
            &format!("[kernel.'${{odd}}']\nbackend = \"cpu\"\nsrc = [{name:?}]\ncxx-flags = ['-DTEXT=\"${{abort}}\"']"),
        )
        .build("--out ordinary");
    let log = nix.run("cukiln build --nix --explain --builders '@one x86_64-linux - 1 ; @two x86_64-linux - 1' -- --store @store --max-jobs 0").ok().stderr;
    has(
        &log,
        &[&format!("on {}", project.beside("one").display()), &format!("on {}", project.beside("two").display())],
    );
    assert_eq!(tree(&project.path("build")), tree(&project.path("ordinary")));

    project.append(name, "broken");
    nix.run("cukiln build --nix --builders '@one x86_64-linux' -- --store @store --max-jobs 0")
        .fails(1, &["does not name a type"]);
}

/// They share a store, so that each toolchain is unpacked once.
#[test]
fn each_kind_of_project_and_target_is_the_same_from_nix() {
    if !have_nix() {
        return;
    }
    let first = Nix(own_libraries::with_own_libraries());
    let store = first.0.beside("store");
    let compare = |nix: &Nix, flags: &str, mut with_nix: Command| {
        nix.0.build(&format!("{flags} --out ordinary"));
        with_nix.ok();
        assert_eq!(tree(&nix.0.path("build")), tree(&nix.0.path("ordinary")));
    };

    let project = &first.0;
    project.write("build.toml", project.read("build.toml").replace("\"cpu\"", "\"cuda\""));
    project.edit("cukiln.toml", "[link]", "cuda = \"13.0\"\n[link]");
    project.append("main/a.cpp", "\n#include <cufft.h>\nint version(int* to) { return cufftGetVersion(to); }");
    compare(&first, "", first.run("cukiln build --nix --store ../store"));
    has(&project.read("build/manifest.json"), &["_libs/libinner.so.1", "\"cufft\""]);

    let zipped = Nix(crate::support::repositories::committed());
    let project = &zipped.0;
    project.edit("build.toml", "[general]\n", "[general]\nedition = 6\nbuild-layout = \"zip\"\n");
    project.edit("build.toml", "backend = \"cpu\"", "language = \"cpp-cpu\"\ndepends = [\"cutlass_3_8\"]");
    project.append("main/a.cpp", "#include \"../torch-ext/registration.h\"");
    project.append("torch-ext/binding.cpp", "#include <cutlass/version.h>");
    let mut by_settings = zipped.run("cukiln build --nix");
    by_settings.env("NIX_CONFIG", format!("{SETTINGS}\nstore = {}", store.display()));
    compare(&zipped, "", by_settings);
    has(&project.read("build/manifest.json"), &[".zip"]);
    has(&project.read("build/torch212-cxx11-cpu-x86_64-linux/metadata.json"), &["\"dirty\": true"]);

    let ordinary = Nix(crate::support::packages::large());
    compare(&ordinary, "", ordinary.run(&format!("cukiln build --nix --store {}", store.display())));

    let arm = Nix(tvm_ffi::for_arm());
    compare(&arm, "--cross", arm.run(&format!("cukiln build --cross --nix -- --store {}", store.display())));
    has(&arm.0.read("build/manifest.json"), &["tvm-ffi01-cu130-aarch64-linux"]);
}

#[test]
fn a_sources_derivation_outlives_its_neighbours_and_is_shared_without_torch() {
    let project = Project::with("8.0");
    project.edit("cukiln.toml", "\"2.12\"", "[\"2.12\", \"2.13\"]").write("main/shared.h", "");
    let add = |path: &str| {
        project.write(path, "#include \"shared.h\"");
        project.edit("build.toml", "src = [\"main/", &format!("src = [{path:?}, \"main/"));
    };
    let compiles = || -> BTreeSet<String> {
        let paths = project.cukiln("nix --out ../nix --json").ok().json();
        let all = paths["derivations"].as_array().unwrap().iter().map(|derivation| derivation["drv"].as_str().unwrap());
        all.filter(|path| path.ends_with(".cu-cu130.drv")).map(String::from).collect()
    };
    (1..10).for_each(|index| add(&format!("main/{index}.cu")));
    let before = compiles();
    assert_eq!(before.len(), 10);
    add("main/0.cu");
    let after = compiles();
    assert!(after.is_superset(&before) && after.len() == 11);
    let copies = tree(&project.beside("nix/sources")).into_keys();
    assert_eq!(
        copies.filter(|path| path.ends_with("shared.h") && path.to_str().unwrap().contains("headers")).count(),
        1
    );
    project.write("main/shared.h", "// edited");
    assert_eq!(compiles().intersection(&after).count(), 1, "only a.cu does not include it");

    project
        .cukiln("nix --out ../nix")
        .env("CUKILN_CONDA_MIRROR", "https://me:SECRET@mirror.example/t/SECRET/forge")
        .ok();
    let plan = project.read("../nix/plan.json");
    assert!(plan.contains("https://mirror.example/forge/linux-64/") && !plan.contains("SECRET"));
    project.write("default.nix", "mine").cukiln("nix --out .").fails(2, &["did not write it"]);
}

#[test]
fn what_is_missing_or_wrong_says_what_to_do() {
    let nix = Nix(Project::new(""));
    let project = &nix.0;
    project.edit("build.toml", "[\"cuda\"]", "[\"cpu\"]").variant("");
    project.cukiln("build --nix").env("PATH", "/nonexistent").fails(1, &["not on PATH", "install Nix"]);
    if !have_nix() {
        return;
    }
    project.write("../inputs.json", "{\"gcc\": \"/nonexistent\"}");
    let forbidding = "echo 0 > /proc/sys/user/max_user_namespaces && exec \"$0\" nix-step";
    project
        .command("unshare")
        .args(["-Ur", "sh", "-c", forbidding, env!("CARGO_BIN_EXE_cukiln")])
        .env("inputsPath", project.beside("inputs.json"))
        .fails(1, &["nested user namespaces"]);
    nix.run("nix-instantiate --store @store --parse").arg(repository().join("nix/package.nix")).ok();

    nix.run("cukiln lock").ok();
    let lock = project.read("cukiln.lock");
    let hash = &lock.split("sha256 = \"").nth(1).unwrap()[..64];
    project.edit("cukiln.lock", hash, &"0".repeat(64));
    nix.run("cukiln build --nix -- --store @store").fails(1, &["wrong hash", "cukiln lock --update"]);
}
