//! Variants share optimised code where `cicc` makes the same IR of them, and nowhere else. The headers under test stand in
//! the include folders of made-up torch versions.

use serde_json::json;

use crate::support::made_up_torches::*;
use crate::support::*;

#[test]
fn ptx_that_came_from_a_server_is_given_to_no_variant_of_a_build_without_it() {
    let project = on_torches(2, "8.0");
    let cache = format!("--remote-cache file://{}", project.beside("shared").display());
    compile(&project, &format!("--variant torch211* {cache} --remote-cache-mode write"));
    project.remove("../cache");
    // Under `--verify` the object has another key, so its pass is fetched, and becomes a donor.
    assert_eq!(runs(&compile(&project, &format!("--variant torch211* {cache} --verify")), &["cicc"]), [0]);
    assert_eq!(runs(&compile(&project, "--variant torch212*"), &["cicc", "ir"]), [1, 0]);
}

#[test]
fn further_torch_versions_are_not_optimised_again() {
    let project = on_torches(3, "8.0 10.0");
    let more_members = HEADER.replace("};", "float unused() { return -by; }\n};\nenum Other { other };");
    project.write("../2.13/include/library.h", more_members);

    let built = comparing(&project, "").ok();
    has(&built.stderr, &["Reused optimised code for 4 device passes of main/a.cu"]);
    has(&built.stderr, &["Slowest files: main/a.cu", "Critical path, "]);
    assert_eq!(runs(&built.json(), &["cicc", "ir", "ptxas", "fatbinary"]), [2, 6, 2, 1]);
    assert_eq!(comparing(&project, "").ok().steps(), "");
    // Steps are keyed by content, so neither `ptxas` nor `fatbinary` runs if the long way gives the same PTX.
    assert_eq!(runs(&compile(&project, "--no-slice"), &["cicc", "ir", "ptxas", "fatbinary"]), [4, 0, 0, 0]);
}

#[test]
fn only_a_file_with_much_to_optimise_is_compared_and_never_for_one_variant() {
    let project = on_torches(2, "9.0");
    let build = |arguments: &str| project.cukiln(&format!("build --json --section main {arguments}")).ok().json();
    assert_eq!(runs(&build(""), &["cicc", "ir", "pad", "self-test"]), [2, 0, 0, 0]);

    let heavy = "template <int N> __global__ void heavy(Scale scale, float* x) {
        _Pragma(\"unroll\") for (int at = 0; at < 160; ++at) x[at] = sinf(scale.of(x[at + N])); }
        void launch() { heavy<1><<<1, 1>>>({}, 0); heavy<2><<<1, 1>>>({}, 0); heavy<3><<<1, 1>>>({}, 0); }";
    // The PTX ships alone, since only `cicc` is of interest.
    project.edit("build.toml", "\"9.0\"", "\"compute_90\"").append("main/a.cu", heavy);
    project.edit("build.toml", "\"-std=c++14\"", "\"-std=c++14\", \"-Xptxas=-O0\"");
    assert_eq!(runs(&build("--variant torch211*"), &["cicc", "ir", "pad", "self-test"]), [1, 0, 0, 0]);
    assert_eq!(runs(&build(""), &["cicc", "ir"]), [0, 2]);

    project.edit("main/a.cu", "*x = ", "*x += ");
    assert_eq!(runs(&build("--variant torch212*"), &["cicc", "ir", "pad", "self-test"]), [1, 0, 0, 0]);
}

#[test]
fn a_version_that_differs_is_compared_for_one_architecture_and_serves_the_next() {
    let project = on_torches(3, "8.0 9.0");
    let changed = HEADER.replace("x * by", "x + by");
    write_headers(&project, &[HEADER, &changed, &format!("{changed}int added();")]);
    compile(&project, "--variant torch211*");

    let summary = compile(&project, "--variant torch212*");
    assert_eq!(runs(&summary, &["cicc", "ir", "ptxas"]), [2, 2, 2]);
    assert_eq!(summary["reused"][0]["recompiled"], "its IR is not that of another variant");
    assert_eq!(runs(&compile(&project, ""), &["cicc", "ptxas"]), [0, 0]);
}

#[test]
fn an_error_in_a_later_torch_is_reported_as_by_nvcc() {
    let project = on_torches(2, "9.0");
    let failing = format!("#ifdef __CUDA_ARCH__\nstatic_assert(sizeof(int) == 3, \"odd sizes\");\n#endif\n{HEADER}");
    write_headers(&project, &[HEADER, &failing]);
    compile(&project, "--variant torch211*");
    comparing(&project, "").fails(1, &["cicc failed", "library.h(2): error", "odd sizes"]);
}

#[test]
fn line_numbers_are_reused_only_where_they_are_the_same() {
    let project = on_torches(2, "9.0");
    let reuse = |flags: &str| {
        compile(&project, &format!("--variant torch211* {flags}"));
        compile(&project, &format!("--variant torch212* --verify {flags}"))["reused"][0].clone()
    };
    assert_eq!(reuse("--lineinfo")["reused"], 1);
    assert_eq!(reuse("--cuda-flag=-rdc=true")["reused"], 1);
    // Debug information names a lambda's type after its line in the preprocessed text.
    assert_eq!(reuse("--debug")["recompiled"], "`cicc` failed the self-test with this file's flags");
    write_headers(&project, &[HEADER, &format!("int moved();\n{HEADER}")]);
    assert_eq!(reuse("--lineinfo")["reused"], 0);
}

/// Builds each case of `device-edits.txt` as a source of its own, before and after its edit.
fn every_edit_recompiles(cuda: &str, capability: &str) {
    let project = on_torches_with(2, capability, cuda, "");
    let cases = std::fs::read_to_string(repository().join("tests/data/device-edits.txt")).unwrap();
    let mut sources = Vec::new();
    for case in cases.split("\n\n").skip(1) {
        let (heading, code) = case.split_once('\n').unwrap();
        // Older toolkits lack these.
        if cuda < "13.0" && (code.contains("__block_size__") || code.contains("nv_abi")) {
            continue;
        }
        let heading: Vec<_> = heading.split('|').map(str::trim).collect();
        let name = heading[0].replace(|letter: char| !letter.is_alphabetic(), "_");
        let (header, source) = code.split_once("\n--\n").unwrap_or((code, ""));
        for (torch, edit) in TORCHES.iter().zip(&heading[1..]) {
            project.write(&format!("../{torch}/include/{name}.h"), header.replace('@', edit));
        }
        // The variable keeps the PTX of one case apart from that of the others.
        let source = format!("#include <{name}.h>\n{source}\n__device__ int case_{name};\n");
        project.write(&format!("main/{name}.cu"), source);
        sources.push(format!("main/{name}.cu"));
    }
    // The last source shows that this toolkit reuses anything.
    let all_sources = json!([&sources[..], &["main/a.cu".to_owned()]].concat());
    project.edit("build.toml", "[\"main/a.cu\"]", &all_sources.to_string());

    let summary = compile(&project, "");
    let tried = summary["reused"].as_array().unwrap();
    let reused: Vec<_> = tried.iter().filter(|file| file["reused"] != 0).map(|file| &file["source"]).collect();
    assert_eq!((reused, tried.len()), (vec![&json!("main/a.cu")], sources.len() + 1));
    // Each edit has changed the PTX.
    assert_eq!(runs(&summary, &["ptxas"]), [2 * sources.len() as u64 + 1]);
}

#[test]
fn every_edit_that_changes_the_ptx_is_compiled_again() {
    every_edit_recompiles("13.0", "9.0");
}

/// `CUKILN_TEST_CUDA` names the toolkits to try.
#[test]
#[ignore = "fetches each toolkit, and takes over a minute for each"]
fn every_edit_is_compiled_again_on_other_toolkits() {
    for cuda in std::env::var("CUKILN_TEST_CUDA").unwrap().split_whitespace() {
        every_edit_recompiles(cuda, "9.0");
    }
}

/// A project whose `cicc` is a script, in which `$REAL` is the real one.
fn with_cicc(script: &str) -> Project {
    let project = on_torches_with(2, "9.0", "13.0", "cuda-home = \"../cuda\"");
    let variants = project.read("cukiln.toml");
    wrap(&project, "../nvvm/bin/cicc", script);
    project.write("cukiln.toml", variants);
    let where_nvcc_looks = project.beside("cuda/targets/x86_64-linux/nvvm");
    std::fs::remove_file(&where_nvcc_looks).unwrap();
    std::os::unix::fs::symlink("../../nvvm", where_nvcc_looks).unwrap();
    project
}

#[test]
fn a_toolkit_that_fails_the_self_test_goes_the_long_way() {
    let without_option = "[[ $* != *-lto* ]] || exit 3; exec \"$REAL\" \"$@\"";
    let forgetful = "[[ $* != *-lto* ]] || sed -i 's/unroll [0-9]/unroll/' .cukiln.ii; exec \"$REAL\" \"$@\"";
    for script in [without_option, forgetful] {
        let summary = compile(&with_cicc(script), "");
        assert_eq!(runs(&summary, &["cicc", "ir"]), [2, 0]);
        assert_eq!(summary["reused"][0]["recompiled"], "`cicc` failed the self-test with this file's flags");
    }
}

#[test]
fn verify_finds_a_shortcut_that_gave_other_code() {
    let verified = comparing(&on_torches(2, "9.0"), "--verify").exits(0, &["Verified 1 shortcut"]).json();
    assert_eq!((runs(&verified, &["cicc", "ir"]), &verified["verified"]), (vec![2, 2], &json!(1)));

    // This optimiser heeds what is not in the IR.
    let project = with_cicc(
        "\"$REAL\" \"$@\" || exit; if grep -q added .cukiln.ii && [ -f .cukiln.ptx ]; then echo // >> .cukiln.ptx; fi",
    );
    compile(&project, "");
    comparing(&project, "--verify").fails(1, &["a shortcut gave other PTX for main/a.cu", "--no-slice"]);
}
