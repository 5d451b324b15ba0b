//! Config files as people write them, and as they get them wrong.

use crate::support::*;

#[test]
fn a_section_with_nothing_left_points_at_its_list() {
    let project = Project::new("cuda-capabilities = [\"10.0a\", \"10.3a\"]");
    insta::assert_snapshot!("nothing_left", project.variant("cuda = \"12.6\"").cukiln("plan").fails(2, &[]).stderr);
}

#[test]
fn all_mistakes_come_together_and_before_any_download() {
    let project = Project::new(
        "cuda-capabilites = [\"8.0\"]\ncuda-minver = true\ndepends = [\"cutlas_3_8\"]\ncuda-flags = [\"-arch\", \"sm_80\"]",
    );
    project.edit("build.toml", "main/a.cu", "main/b.cu").variant("cuda = \"13\"\n[policy]\nrequire = [\"H1000\"]");
    let ran = project.cukiln("build").env("CUKILN_TOOLCHAIN_DIR", project.beside("toolchains")).fails(2, &[]);
    insta::assert_snapshot!("mistakes", ran.stderr);
    assert!(!project.beside("toolchains").exists());
}

#[test]
fn files_as_people_save_them_give_the_same_plan() {
    let project = Project::new("cuda-capabilities = [\"8.0\", \"9.0a\"]\ncuda-minver = \"12.8\"");
    project.write(
        "cukiln.toml",
        "[[variant]]\ntorch = \"2.10\"\ncuda = [\"12.8\"]\n[policy]\nrequire = [\"H100\", \"RTX 4090\"]\n",
    );
    let expected = project.cukiln("plan --json").ok().stdout;
    has(&expected, &["torch210-cxx11-cu128"]);
    let retyped: [fn(&str) -> Vec<u8>; 7] = [
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
        |text| text.replace("\"12.8\"", "12.8").replace("\"2.10\"", "2.10").replace("\"8.0\"", "8.0").into(),
        |text| {
            text.replace("[\"8.0\", \"9.0a\"]", "\"8.0; 9.0A;\"")
                .replace("[\"H100\", \"RTX 4090\"]", "\"h100, rtx 4090,\"")
                .into()
        },
        |text| text.replace("[\"main/a.cu\"]", "'.\\main\\a.cu'").replace("[\"cuda\"]", "\"CUDA\"").into(),
        |text| text.replace("main/a.cu", "./main//a.cu").into(),
    ];
    for retype in retyped {
        let copy = Project::copy_of(&project.root);
        ["build.toml", "cukiln.toml"].iter().for_each(|file| _ = copy.write(file, retype(&project.read(file))));
        assert_eq!(copy.cukiln("plan --json").ok().stdout, expected);
    }
}

#[test]
fn flags_that_would_falsify_the_plan_or_reach_a_shell_are_refused() {
    for flags in [
        "\"-gencode\", \"arch=compute_80,code=sm_80\"",
        "\"--gpu-architecture=sm_80\"",
        "\"-optf=more.txt\"",
        "\"-Xptxas=-v;touch x\"",
    ] {
        let project = Project::new(&format!("cuda-flags = [{flags}]"));
        project.write("more.txt", "-O2 -arch=native").cukiln("plan").fails(2, &["is not allowed", "build.toml:11"]);
    }
    Project::new("").cukiln("build --cuda-flag=-arch=sm_80").fails(2, &["cuda-capabilities"]);
    Project::new("cuda-flags = [\"-optf=a.txt\"]")
        .write("a.txt", "-optf a.txt")
        .cukiln("plan")
        .fails(2, &["in a circle"]);
}

#[test]
fn limits_are_refused_quickly_under_a_memory_cap() {
    let project = Project::new("");
    let capped = || {
        let mut command = project.command("sh");
        command
            .args(["-c", "ulimit -d 300000; exec \"$0\" plan", env!("CARGO_BIN_EXE_cukiln")])
            .env("TOKIO_WORKER_THREADS", "1");
        command
    };
    let many = |major: u32| (0..9000).map(|minor| format!("{major}.{minor}")).collect::<Vec<_>>().join(" ");
    project.write("cukiln.toml", format!("[[variant]]\ntorch = \"{}\"\ncuda = \"{}\"\n", many(2), many(13)));
    capped().fails(2, &["limit of 1000 variants"]);
    project.write("cukiln.toml", format!("a = {}", "[".repeat(100_000)));
    capped().fails(2, &["invalid TOML"]);
    std::fs::File::create(project.path("cukiln.toml")).unwrap().set_len(8 << 30).unwrap();
    capped().fails(2, &["limit of 4 MiB"]);
}

#[test]
fn paths_cannot_leave_the_project() {
    let project = Project::new("include = [\"main/../../elsewhere\"]");
    project
        .edit("build.toml", "\"tiny\"", "\"../tiny\"")
        .cukiln("plan")
        .fails(2, &["outside the project", "not a kernel name"]);
}

#[test]
fn a_closed_stdout_is_no_panic() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    for arguments in ["plan --json", "completions bash", "--help"] {
        assert_eq!(Project::new("").cukiln(arguments).stdout(writer.try_clone().unwrap()).ok().stderr, "");
    }
}

#[test]
fn variants_are_chosen_by_set_and_by_name() {
    let project = Project::new("");
    let count = |arguments: &str| project.cukiln(arguments).ok().json()["variants"].as_array().unwrap().len();
    assert_eq!(
        [
            count("plan --json --variants hub"),
            count("plan --json --variants pypi"),
            count("plan --json --variants hub --variant *cu126-x86*")
        ],
        [20, 10, 2]
    );
    project.cukiln("plan --variants hob").fails(2, &["did you mean `hub`"]);
    project.cukiln("build --variants hub --variant torch214-cxx11-cu130-aarch64-linux").fails(2, &["another system"]);
    project.variant("cuda = \"13.0\"\nsystem = \"aarch64-linux\"");
    has(&project.cukiln("build").ok().stdout, &["it is built on aarch64-linux"]);
}

#[test]
fn a_quoted_line_shows_no_credentials() {
    let ran = Project::new("")
        .variant("torch-idnex = \"https://me:SECRET@index.example/simple\"")
        .cukiln("plan")
        .fails(2, &["did you mean `torch-index`"]);
    assert!(!ran.stderr.contains("SECRET"), "{}", ran.stderr);
}

#[test]
fn several_flags_in_one_item_are_pointed_at_with_their_split() {
    let plan = |key: &str, item: &str, arguments: &str| {
        let project = Project::new(&format!("{key} = [\"-DFIRST\", '{item}']"));
        project.write("main/b.cpp", "").edit("build.toml", "\"main/a.cu\"", "\"main/a.cu\", \"main/b.cpp\"");
        project.cukiln(&format!("plan {arguments}")).ran()
    };
    let refused = plan("cuda-flags", "-O3 --use_fast_math", "");
    has(&refused.stderr, &["build.toml:11:26", "split it: \"-O3\", \"--use_fast_math\""]);

    let compiler_files = Project::new("");
    compiler_files.write("a.cu", "").write("a.cpp", "");
    let compiles = |key: &str, item: &str| {
        let mut command = nvcc(&compiler_files, "13.0", "-forward-unknown-to-host-compiler -E a.cu");
        if key == "cxx-flags" {
            command = compiler_files.command(gnu("g++"));
            command.args(["-E", "a.cpp"]);
        }
        command.arg(item).ran().status == Some(0)
    };
    for (key, item) in [
        ("cuda-flags", "-O3 --use_fast_math"),
        ("cuda-flags", "-std=c++17 -O3"),
        ("cuda-flags", "--ftz=true --fmad=false"),
        ("cuda-flags", "-maxrregcount 64"),
        ("cuda-flags", "-Werror all-warnings"),
        ("cuda-flags", "-g -G"),
        ("cxx-flags", "-O3 -fopenmp"),
        ("cxx-flags", "-Wall -Wextra"),
    ] {
        let ran = plan(key, item, "");
        assert_eq!(ran.status, Some(2), "{item}");
        has(&ran.stderr, &["the compiler would refuse it"]);
        assert!(!compiles(key, item), "{item}");
    }
    for (key, item) in [
        ("cuda-flags", "-lineinfo -O3"),
        ("cuda-flags", "-DA=1 -DB=2"),
        ("cuda-flags", "--threads 4 --use_fast_math"),
        ("cxx-flags", "-Ia -Ib"),
        ("cxx-flags", "-Wno-a -Wall"),
    ] {
        let ran = plan(key, item, "");
        assert_eq!(ran.status, Some(0), "{item}");
        has(&ran.stderr, &["only the first flag in it counts"]);
        assert_eq!(plan(key, item, "--strict").status, Some(2), "{item}");
    }
    for (key, item) in [
        ("cuda-flags", "-Xptxas -v"),
        ("cuda-flags", "-Xptxas -v -O3"),
        ("cuda-flags", "-Xcompiler=-fopenmp -O3"),
        ("cuda-flags", "-std c++17"),
        ("cuda-flags", "-Wall -Wextra"),
        ("cuda-flags", "-Werror -Wall"),
        ("cuda-flags", "-fmax-errors=5 -Wall"),
        ("cuda-flags", "-DNAME=a b"),
        ("cuda-flags", "-DNAME=a -b"),
        ("cuda-flags", "-DFLAGS=-O3 --use_fast_math"),
        ("cxx-flags", "-DTEXT=\"a -Db\""),
        ("cxx-flags", "-Imy folder"),
    ] {
        let ran = plan(key, item, "--strict");
        assert_eq!(ran.status, Some(0), "{item}: {}", ran.stderr);
    }
    // Flags that reach no source never stopped a build.
    Project::new("cxx-flags = [\"-O3 -fopenmp\"]").cukiln("plan --strict").ok();
}
