//! An edit reruns the steps that it reaches, all of them and no others.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::support::*;

const COLD: &str = "as 1, cicc 2, cudafe++ 1, cxx 1, fatbinary 1, host 1, link 1, preprocess 3, ptxas 2";
/// gcc's input stays the same where only a kernel's body changes.
const KERNEL_EDIT: &str = "as 1, cicc 2, cudafe++ 1, cxx 1, fatbinary 1, link 1, preprocess 3, ptxas 2";

fn built(lines: &str) -> Project {
    let project = Project::new(&format!("cuda-capabilities = \"8.0 9.0\"\n{lines}"));
    project.write("inc/value.h", "#define VALUE 1.0f\n").write("main/ninety.h", "#define EXTRA 0\n");
    let head = "#include <value.h>\n#if __CUDA_ARCH__ == 900\n#include \"ninety.h\"\n#else\n#define EXTRA 0\n#endif\n";
    project.write("main/a.cu", format!("{head}{}", KERNEL.replace("1.0f", "VALUE + EXTRA")));
    project.edit("build.toml", "[kernel.main]\n", "[kernel.main]\ninclude = [\"early\", \"inc\"]\n");
    project
}

#[test]
fn edits_reach_only_their_steps() {
    let project = built("");
    assert_eq!(project.build(""), COLD);
    let unchanged = project.write("README.md", "words").cukiln("build --json").ok().json();
    assert!(unchanged["steps"].as_object().unwrap().values().all(|count| count["run"] == 0), "{unchanged}");
    assert_eq!(unchanged["steps"]["cicc"]["cached"], 2);

    // The binding alone uses the id, which follows the sources.
    assert_eq!(project.append("torch-ext/tiny/__init__.py", "# more").build(""), "cxx 1, link 1");
    assert_eq!(project.append("main/a.cu", "// a comment").build(""), "cxx 1, link 1, preprocess 3");

    let before = project.code();
    assert_eq!(
        project.write("main/ninety.h", "#define EXTRA 1\n").build(""),
        "as 1, cicc 1, cxx 1, fatbinary 1, link 1, preprocess 1, ptxas 1"
    );
    assert!(project.code()[0] == before[0] && project.code()[1] != before[1]);

    project.append("main/a.cu", "#ifndef __CUDA_ARCH__\nint host_only() { return 1; }\n#endif").build("");
    assert_eq!(
        project.edit("main/a.cu", "return 1", "return 2").build(""),
        "as 1, cudafe++ 1, cxx 1, host 1, link 1, preprocess 3"
    );
}

#[test]
fn a_new_header_that_shadows_an_old_one_is_a_change() {
    for (arguments, steps) in [("", KERNEL_EDIT), ("--plain", "cxx 1, link 1, nvcc 1")] {
        let project = built("");
        project.append("main/a.cu", "#if __has_include(\"optional.txt\")\n#error it appeared\n#endif").build(arguments);
        let before = project.code();
        assert_eq!(project.write("early/value.h", "#define VALUE 3.0f\n").build(arguments), steps);
        assert_ne!(project.code(), before);
        fs::remove_file(project.path("early/value.h")).unwrap();
        assert_eq!((project.build(arguments), project.code()), (String::new(), before.clone()));
        project.write("main/ninety.h", "#define EXTRA 1\n").build(arguments);
        assert_ne!(project.code(), before);
        project.write("inc/optional.txt", "").cukiln(&format!("build {arguments}")).fails(1, &["it appeared"]);
    }
}

#[test]
fn a_plain_call_that_would_list_no_header_is_refused() {
    let project = built("cuda-flags = [\"-Xcompiler=-Wp,-P\"]");
    project.cukiln("build --plain").fails(2, &["`-Xcompiler=-Wp,-P` hides the headers of main/a.cu", "remove it"]);
}

#[test]
fn a_new_header_beside_a_dependencys_own_is_a_change() {
    let project = built("depends = [\"cutlass_4_0\"]");
    project.write("../library/include/deep/outer.h", "#include \"value.h\"\n").edit(
        "main/a.cu",
        "value.h",
        "deep/outer.h",
    );
    project.write("other/value.h", "#define VALUE 2.0f\n");
    project.append("cukiln.toml", "[dependencies]\ncutlass_4_0 = { path = \"../library\" }").build("");
    let before = project.code();
    // This name is found through the project's include path, until the dependency has a file for it too.
    project.write("../library/include/deep/value.h", "#include \"../other/value.h\"\n").build("");
    let found_in_project = project.code();
    project.write("../library/include/other/value.h", "#define VALUE 3.0f\n").build("");
    assert!(found_in_project != before && project.code() != found_in_project);
}

#[test]
fn an_edit_that_keeps_size_and_time_is_seen() {
    let project = built("");
    project.build("");
    let (before, path) = (project.code(), project.path("inc/value.h"));
    let time = fs::metadata(&path).unwrap().modified().unwrap();
    project.edit("inc/value.h", "1.0f", "2.0f");
    fs::File::open(&path).unwrap().set_modified(time).unwrap();
    assert_eq!(project.build(""), KERNEL_EDIT);
    assert_ne!(project.code(), before);
}

#[test]
fn keys_cover_options_files_and_the_environment() {
    let project = built("cuda-flags = [\"--options-file\", \"flags.txt\", \"-Xcompiler=@gcc.txt\"]");
    project
        .write("flags.txt", "-DONE=1")
        .write("gcc.txt", "-DTWO=1")
        .write("inc/value.h", "#ifndef THREE\n#define THREE 0\n#endif\n#define VALUE ONE + TWO + THREE\n")
        .build("");
    assert_eq!(project.write("flags.txt", "-DONE=2").build(""), KERNEL_EDIT);
    let without_binding = KERNEL_EDIT.replace("cxx 1, ", "");
    assert_eq!(project.write("gcc.txt", "-DTWO=4").build(""), COLD);
    for (variable, value) in [("NVCC_PREPEND_FLAGS", "-DTHREE=8"), ("NVCC_APPEND_FLAGS", "-DTHREE=16")] {
        assert_eq!(project.cukiln("build --json").env(variable, value).exits(0, &[variable]).steps(), without_binding);
        assert_eq!(project.manifest()["release"], false);
    }
}

#[test]
fn an_unchanged_build_writes_nothing_whatever_the_host_flags() {
    let project = built("cuda-flags = [\"-include\", \"inc/value.h\", \"-Xcompiler=-flto,-ffat-lto-objects\"]");
    project.build("");
    let entries = || {
        let files = tree(&project.beside("cache")).into_keys();
        files.map(|path| fs::metadata(project.beside("cache").join(path)).unwrap().ino()).collect::<Vec<_>>()
    };
    let before = entries();
    // Nor does a commit matter.
    project.write(".git/HEAD", "0123456789abcdef0123456789abcdef01234567\n");
    assert_eq!((project.build(""), entries()), (String::new(), before));
}

#[test]
fn keys_cover_ptxas_and_the_host_compiler() {
    let project = built("");
    wrap(&project, "ptxas", "exec \"$REAL\" \"$@\"");
    project.build("");
    wrap(&project, "ptxas", "exec \"$REAL\" -O0 \"$@\"");
    assert_eq!(project.build(""), "as 1, fatbinary 1, link 1, ptxas 2");

    let gcc = project.beside("g++");
    script(&gcc, &format!("exec '{}' \"$@\"", gnu("g++").display()));
    project.append("cukiln.toml", &format!("gcc = {gcc:?}")).build("");
    script(&gcc, &format!("exec '{}' -fno-inline \"$@\"", gnu("g++").display()));
    has(&project.build(""), &["cxx 1", "host 1, link 1, preprocess 3"]);
}

#[test]
fn a_step_that_is_not_understood_means_one_plain_call() {
    let project = Project::with("8.0 9.0");
    wrap(
        &project,
        "nvcc",
        "\"$REAL\" \"$@\" || exit; [[ $* != *--dryrun* ]] || echo '#$ nvdisasm --something-new' >&2",
    );
    assert_eq!(
        project.cukiln("build --json").exits(0, &["one plain nvcc call", "nvdisasm"]).steps(),
        "cxx 1, link 1, nvcc 1"
    );
    assert_eq!(words(&project.shipped("main")["sass"]), "8.0 9.0");
}

#[test]
fn a_fatbin_wrapper_that_is_not_understood_is_never_guessed_at() {
    let project = Project::with("8.0");
    let edited = |edit: &str| format!("\"$REAL\" \"$@\" || exit; [[ ! -e .cukiln.fatbin.c ]] || {{ {edit}; }}");
    wrap(&project, "fatbinary", &edited("[[ $* != *--image* ]] || echo '// more' >> .cukiln.fatbin.c"));
    project.cukiln("build").fails(1, &["fatbinary wraps the images of main/a.cu", "--plain"]);
    wrap(&project, "fatbinary", &edited("sed -i s/fatbinData/otherData/ .cukiln.fatbin.c"));
    let ran = project.cukiln("build --json").exits(0, &["one plain nvcc call", "the C that fatbinary writes"]);
    has(&ran.steps(), &["nvcc 1"]);
}

#[test]
fn the_architecture_list_reaches_every_pass_and_survives_narrowing() {
    let project = Project::with("8.0");
    project.append("main/a.cu", "template <int...> __global__ void listed(int* x) { *x = 1; }\nvoid use() { listed<__CUDA_ARCH_LIST__><<<1, 1>>>(0); }").build("");
    has(&project.edit("build.toml", "8.0", "8.0 9.0").build(""), &["cicc 2, cudafe++ 1"]);
    assert_eq!(project.build("--gpu A100 --out narrow"), "as 1, fatbinary 1, link 1");
    has(&project.cukiln("inspect narrow --kernels").ok().stdout, &["listed<800, 900>"]);
    project.cukiln("diff --subset narrow build").ok();
}

#[test]
fn damage_to_the_cache_or_the_output_is_a_miss() {
    let project = Project::with("8.0");
    let cold = project.build("");
    let (expected, cache) = (tree(&project.path("build")), project.beside("cache"));
    let harms: [fn(&std::path::Path, Vec<u8>); 3] = [
        |path, bytes| fs::write(path, &bytes[..bytes.len() / 2]).unwrap(),
        |path, mut bytes| {
            bytes.iter_mut().last().into_iter().for_each(|byte| *byte ^= 1);
            fs::write(path, bytes).unwrap();
        },
        |path, _| fs::remove_file(path).unwrap(),
    ];
    for harm in harms {
        // Whole entries then point at broken blobs, and the reverse.
        for folder in ["steps-v1/blobs", "steps-v1/steps"].map(|folder| cache.join(folder)) {
            for path in tree(&folder).keys().map(|path| folder.join(path)).chain([project.library("cu130")]) {
                harm(&path, fs::read(&path).unwrap());
            }
            assert_eq!(project.build(""), cold);
            assert_eq!(tree(&project.path("build")), expected);
        }
    }
    fs::write(project.library("cu130"), "edited").unwrap();
    project.cukiln("check build --gpu A100").fails(1, &["not the file that the manifest describes"]);
    assert_eq!((project.build(""), tree(&project.path("build"))), (String::new(), expected));
}

#[test]
fn the_least_recently_used_steps_are_evicted() {
    let project = Project::with("8.0");
    let size = || project.cukiln("cache --json").ok().json()["cache"]["bytes"].as_u64().unwrap();
    project.build("");
    project.edit("main/a.cu", "1.0f", "2.0f").build("");
    let limit = size();
    project.edit("main/a.cu", "2.0f", "3.0f").cukiln("build").env("CUKILN_CACHE_SIZE", limit.to_string()).ok();
    assert!(size() <= limit);
    assert_eq!(project.build(""), "");
    assert_ne!(project.edit("main/a.cu", "3.0f", "1.0f").build(""), "");
    project.cukiln("cache prune --max-size 10K").ok();
    assert!((1..=10 << 10).contains(&size()));
    project.cukiln("cache clear").ok();
    assert_eq!(size(), 0);
}

#[test]
fn a_cache_too_small_for_a_build_serves_it_and_is_within_its_limit_after_a_failure() {
    let project = Project::with("8.0");
    project.section("second", "cuda-capabilities = \"8.0\"").section("third", "cuda-capabilities = \"8.0\"");
    let size = || project.cukiln("cache --json").ok().json()["cache"]["bytes"].as_u64().unwrap();
    let build = || {
        let mut command = project.cukiln("build --json --jobs 1");
        command.env("CUKILN_CACHE_SIZE", "100K");
        command
    };
    // No step has had to run twice.
    has(&build().ok().steps(), &["cicc 3, cudafe++ 3", "link 1, preprocess 6, ptxas 3"]);
    assert!(size() <= 100 << 10);
    project.append("main/a.cu", "not C++");
    build().fails(1, &["main/a.cu"]);
    assert!(size() <= 100 << 10);
}

#[test]
fn a_small_cache_gives_up_intermediate_files_before_any_object() {
    let project = Project::quick("8.0");
    project.section("second", "cuda-capabilities = \"8.0\"\ncuda-flags = [\"-std=c++14\"]");
    let size = || project.cukiln("cache --json").ok().json()["cache"]["bytes"].as_u64().unwrap();
    project.build("--section main");
    // The second file's intermediate files are all newer than the first one's object, and pass this limit.
    let limit = size() * 2 / 3;
    project.cukiln("build --section second").env("CUKILN_CACHE_SIZE", limit.to_string()).ok();
    assert!(size() <= limit);
    assert_eq!(project.build("--section main --section second"), "");
}

#[test]
fn random_edits_give_what_a_cold_build_gives() {
    let (project, mut seed) = (built(""), 0x9e37_79b9_7f4a_7c15_u64);
    let mut random = |below: u64| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) % below
    };
    project.build("");
    for _ in 0..5 {
        for _ in 0..2 {
            let number = random(3);
            match random(6) {
                0 => _ = project.write("inc/value.h", format!("#define VALUE {number}.0f\n")),
                1 => _ = project.write("early/value.h", format!("#define VALUE {number}.5f\n")),
                2 => _ = fs::remove_file(project.path("early/value.h")),
                3 => _ = project.write("main/ninety.h", format!("#define EXTRA {number}\n")),
                4 => _ = project.append("main/a.cu", &format!("int host{}() {{ return {number}; }}", random(1 << 30))),
                _ => {
                    _ = project.append("torch-ext/binding.cpp", &format!("int binding{} = {number};", random(1 << 30)))
                }
            }
        }
        project.build("");
        let cold = Project::copy_of(&project.root);
        cold.build("");
        assert_eq!(tree(&project.path("build")), tree(&cold.path("build")));
    }
}
