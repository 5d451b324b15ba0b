//! `inspect`, `check` and `diff` on what nvcc itself makes.

use std::fs;

use serde_json::Value;

use crate::support::*;

fn inspect(project: &Project, path: impl AsRef<std::ffi::OsStr>) -> Vec<Value> {
    project.cukiln("inspect --json --kernels").arg(path).ok().json()["images"].as_array().unwrap().clone()
}

const SHARING: &str = "namespace { __global__ void mix(float* x) { __shared__ float s[64]; s[threadIdx.x] = x[0]; __syncthreads(); x[1] = s[63 - threadIdx.x]; } }\nvoid go(float* x) { mix<<<1, 64>>>(x); }\n";

#[test]
fn inspect_agrees_with_cuobjdump_on_every_toolkit_and_mode() {
    let project = Project::new("");
    project.write("k.cu", SHARING);
    for version in ["12.6", "12.8", "12.9", "13.0"] {
        let family = if version >= "12.9" { " -gencode=arch=compute_100f,code=[sm_100f,compute_100f]" } else { "" };
        let codes =
            format!("-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90a,code=[sm_90a,compute_90a]{family}");
        nvcc(&project, version, &format!("--keep -c k.cu -o plain.o {codes}")).ok();
        let expected = inspect(&project, "plain.o");
        let usage = project.command(toolkit(version).join("bin/cuobjdump")).args(["-res-usage", "plain.o"]).ok().stdout;
        assert_eq!(image_lines(&expected), cuobjdump(version, &project.path("plain.o")));
        assert!(expected.len() >= 3);
        for image in expected.iter().filter(|image| image["kind"] == "sass") {
            let (kernel, arch) = (&image["code"][0], image["arch"].as_str().unwrap().replace('.', ""));
            assert_eq!(
                (kernel["name"].as_str().unwrap(), image["cuda"].as_str()),
                ("(anonymous namespace)::mix(float*)", Some(version))
            );
            let block = usage.split("Fatbin elf").find(|block| block.contains(&format!("sm_{arch}\n"))).unwrap();
            has(block, &[&format!("REG:{} ", kernel["registers"]), &format!("SHARED:{} ", kernel["shared_bytes"])]);
        }
        // The same images, packed in each way that this toolkit has.
        let file = |image: &Value| {
            let (arch, ptx) = (image["arch"].as_str().unwrap().replace('.', ""), image["kind"] == "ptx");
            let names = [
                format!("k.compute_{arch}.ptx"),
                format!("k.compute_{arch}.sm_{arch}.cubin"),
                format!("k.compute_{arch}.cubin"),
            ];
            let name = names.into_iter().skip(usize::from(!ptx)).find(|name| project.path(name).exists()).unwrap();
            assert_eq!(inspect(&project, &name)[0]["code"], image["code"], "{version} {name}");
            format!("--image3=kind={},sm={arch},file={name}", if ptx { "ptx" } else { "elf" })
        };
        let files: Vec<_> = expected.iter().map(file).collect();
        let modes = ["size", "speed", "balance", "none"].map(|mode| format!("--compress-mode={mode}"));
        for mode in ["--compress-all", "--compress=false"]
            .into_iter()
            .chain(modes.iter().map(String::as_str).filter(|_| version != "12.6"))
        {
            let all = (mode.contains("mode") && !mode.contains("none")).then_some("--compress-all");
            project
                .command(toolkit(version).join("bin/fatbinary"))
                .args(["--create=k.fatbin", "-64", mode])
                .args(all)
                .args(&files)
                .ok();
            let images = inspect(&project, "k.fatbin");
            assert_eq!(image_lines(&images), cuobjdump(version, &project.path("k.fatbin")), "{version} {mode}");
            assert!(
                images.iter().all(|image| expected.iter().any(|own| own["code"] == image["code"])),
                "{version} {mode}"
            );
            assert_eq!(
                images.iter().any(|image| image["compression"] != "none"),
                !mode.contains("false") && !mode.contains("none"),
                "{version} {mode}"
            );
        }
        nvcc(&project, version, "-rdc=true -c k.cu -o rdc.o -arch=sm_90").ok();
        for file in ["plain.o", "rdc.o"] {
            assert_eq!(
                image_lines(&inspect(&project, file)),
                cuobjdump(version, &project.path(file)),
                "{version} {file}"
            );
        }
    }
}

#[test]
fn relocatable_code_may_reserve_more_memory_than_its_file_has() {
    let project = Project::new("cuda-capabilities = \"8.0 10.0\"\ncuda-flags = [\"-rdc=true\"]");
    let source = "__device__ float large[90000];
        __global__ void k(float* x) { __shared__ float s[8192]; s[threadIdx.x] = *x; __syncthreads(); *x = s[3] + large[1]; }";
    project.write("main/a.cu", source).build("");
    let image = &project.shipped("main")["sources"][0]["images"][0];
    assert_eq!((&image["code"][0]["shared_bytes"], &image["others"]), (&32768.into(), &Value::Null));
}

#[test]
fn inspect_agrees_with_cuobjdump_on_torch() {
    let library = torch_home("2.12").join("lib/libtorch_cuda.so");
    let modules = cukiln::fatbin::read_path(&library, cukiln::fatbin::Depth::Headers).unwrap();
    let images: Vec<_> =
        modules.iter().flat_map(|module| &module.images).map(|image| serde_json::to_value(image).unwrap()).collect();
    assert!(images.len() > 2000);
    assert_eq!(image_lines(&images), cuobjdump("13.0", &library));
}

#[test]
fn archives_executables_and_foreign_verdicts() {
    let project = Project::new("");
    project.write("k.cu", format!("{SHARING}int main() {{}}"));
    nvcc(&project, "13.0", "-c main/a.cu -o a.o -gencode=arch=compute_80,code=[sm_80,compute_80]").ok();
    nvcc(&project, "13.0", "-c k.cu -o k.o -gencode=arch=compute_90a,code=sm_90a").ok();
    nvcc(&project, "13.0", "a.o k.o -o program --no-device-link -cudart=shared").ok();
    project.command(gnu("ar")).args(["rc", "both.a", "a.o", "k.o"]).ok();
    for file in ["program", "both.a"] {
        assert_eq!(image_lines(&inspect(&project, file)), ["ptx 8.0", "sass 8.0", "sass 9.0a"]);
    }
    assert_eq!(project.cukiln("check program --json --gpu H100").ok().json()["results"][0]["verdict"], "jit");
    has(&project.cukiln("check program --gpu A100").fails(1, &[]).stdout, &["none", "1 of 2 modules"]);
    has(&project.cukiln("check k.o --gpu H100 --driver 570.86.15").fails(1, &[]).stdout, &["needs driver 580"]);
    project.cukiln("inspect build.toml").fails(2, &["it is no library"]);
}

#[test]
fn damaged_files_get_an_error_and_no_huge_allocation() {
    let project = Project::new("");
    nvcc(
        &project,
        "13.0",
        "-fatbin main/a.cu -o good.fatbin -Xfatbin=-compress-all -gencode=arch=compute_80,code=sm_80",
    )
    .ok();
    let good = fs::read(project.path("good.fatbin")).unwrap();
    let lying = |offset: usize, value: u64| [&good[..offset], &value.to_le_bytes(), &good[offset + 8..]].concat();
    let library = fs::read(TILE_OPS.library("cu130")).unwrap();
    for bytes in [
        good[..good.len() - 9].to_vec(),
        lying(8, u64::MAX),
        lying(16 + 8, 1 << 60),
        lying(16 + 56, 1 << 50),
        lying(16 + 56, 1 << 29),
        library[..5000].to_vec(),
    ] {
        let mut capped = project.write("bad", bytes).command("sh");
        capped
            .args(["-c", "ulimit -d 200000; exec \"$0\" inspect --kernels bad", env!("CARGO_BIN_EXE_cukiln")])
            .env("TOKIO_WORKER_THREADS", "1")
            .fails(2, &["cannot read `bad`"]);
    }
}

#[test]
fn check_judges_each_section_and_minds_its_own_require() {
    insta::assert_snapshot!("check", TILE_OPS.cukiln("check build --gpu B300 --driver 570").fails(1, &[]).stdout);
    let cu130 = "build/torch-stable-abi210-cu130-x86_64-linux";
    insta::assert_snapshot!("coverage", TILE_OPS.cukiln(&format!("check {cu130}")).ok().stdout);
    let results = TILE_OPS.cukiln(&format!("check {cu130} --json --gpu B300 h100")).ok().json();
    let verdicts: Vec<_> =
        results["results"].as_array().unwrap().iter().map(|result| result["verdict"].as_str().unwrap()).collect();
    assert_eq!(verdicts, ["native", "none", "native", "native", "none", "native"]);
    TILE_OPS.cukiln("check build --gpu V100 --section generic").fails(1, &[]);
    TILE_OPS.cukiln("check build --gpu V100 --section generik").fails(2, &["did you mean `generic`"]);
}

#[test]
fn diff_sees_instructions_and_not_module_ids() {
    let project = Project::new("");
    project
        .write("k.cu", SHARING)
        .write("elsewhere/k.cu", SHARING)
        .write("other/k.cu", SHARING.replace("63 -", "62 -"));
    for (source, object, arch) in
        [("k.cu", "a.o", "90"), ("elsewhere/k.cu", "b.o", "90"), ("other/k.cu", "c.o", "90"), ("k.cu", "d.o", "90a")]
    {
        nvcc(
            &project,
            "13.0",
            &format!("-c {source} -o {object} -gencode=arch=compute_{arch},code=[sm_{arch},compute_{arch}]"),
        )
        .ok();
    }
    assert_ne!(fs::read(project.path("a.o")).unwrap(), fs::read(project.path("b.o")).unwrap());
    project.cukiln("diff a.o b.o").ok();
    has(&project.cukiln("diff a.o c.o").fails(1, &[]).stdout, &["changed SASS 9.0", "changed PTX 9.0", "mix(float*)"]);
    has(
        &project.cukiln("diff a.o d.o").fails(1, &[]).stdout,
        &["lost    SASS 9.0:", "gained  SASS 9.0a", "against 9.0: no instruction differs"],
    );
    has(&project.cukiln("diff c.o d.o").fails(1, &[]).stdout, &["against 9.0: 1 kernel differing"]);
    TILE_OPS
        .cukiln("diff build/torch-stable-abi210-cu130-x86_64-linux/manifest.json")
        .arg(TILE_OPS.library("cu130"))
        .ok();
}

#[test]
fn diff_sees_constants_and_functions_outside_kernels() {
    let project = Project::new("");
    for (name, constant, factor) in [("a", 1, 2), ("b", 3, 2), ("c", 1, 5)] {
        project.write(
            "k.cu",
            format!(
                "__constant__ int table[2] = {{7, {constant}}};\n__device__ int far(int x) {{ return x * {factor}; }}\n"
            ),
        );
        nvcc(&project, "13.0", &format!("-rdc=true -c k.cu -o {name}.o -arch=sm_90")).ok();
    }
    for (other, name) in [("b.o", "changed table"), ("c.o", "changed far(int)")] {
        let text = project.cukiln("diff a.o").arg(other).fails(1, &[]).stdout;
        assert_eq!((text.matches(name).count(), text.lines().count()), (2, 4), "{text}");
    }
}
