//! Resolution and loading rules: the worked cases, their properties, and the table against real nvcc.

use std::collections::BTreeMap;

use cukiln::capability::{Capability, Gpu, Images, Toolkit, Verdict, judge};
use cukiln::plan::{Request, SectionOf, SourcePlan};
use proptest::prelude::*;

use crate::support::*;

#[test]
fn every_resolution_case() {
    for case in cases("resolve.json") {
        let line = |key: &str, field: &str| {
            if case[field].is_null() { String::new() } else { format!("{key} = {}\n", case[field]) }
        };
        let project = Project::new(&(line("cuda-capabilities", "declared") + &line("cuda-minver", "minver")));
        project.variant(&format!("{}[policy]\n{}", line("cuda", "cuda"), line("min-capability", "floor")));
        let mut command = project.cukiln("plan --json");
        command
            .args(["arch", "gpu"].iter().filter_map(|flag| Some(format!("--{flag}={}", case[flag].as_str()?))))
            .args(case["strict"].as_bool().map(|_| "--strict"));
        if let Some(error) = case["error"].as_str() {
            command.fails(2, &[error]);
            continue;
        }
        let section = &command.ok().json()["variants"][0]["sections"][0];
        assert_eq!(section["built"], case["built"].as_bool().unwrap_or(true), "{case}");
        for kind in ["sass", "ptx"] {
            assert_eq!(words(&section[kind]), case.get(kind).map(words).unwrap_or_default(), "{case}");
        }
        for (capability, action) in case["notes"].as_object().into_iter().flatten() {
            assert!(
                section["notes"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .any(|note| note["capability"] == **capability && note["action"] == *action),
                "{case}: {section}"
            );
        }
    }
}

#[test]
fn every_loading_case() {
    for case in cases("loadable.json") {
        let images: Images = serde_json::from_value(case.clone()).unwrap();
        let (cuda, device) =
            (case["cuda"].as_str().unwrap().parse().unwrap(), case["gpu"].as_str().unwrap().parse().unwrap());
        assert_eq!(
            judge(&images.built_by(cuda), device, case["driver"].as_u64().map(|driver| driver as u32))
                .verdict
                .to_string(),
            case["verdict"],
            "{case}"
        );
    }
}

fn resolve(list: &[String], cuda: &str, gpus: Vec<Gpu>) -> cukiln::Result<SectionOf<SourcePlan>> {
    let project = Project::with(&list.join(" "));
    project.variant(&format!("cuda = \"{cuda}\""));
    let project = cukiln::config::Project::load(&project.root, None).unwrap();
    let mut request = Request::default();
    request.gpus = gpus;
    Ok(cukiln::plan::plan(&project, &request, &BTreeMap::new())?.variants[0].sections[0].clone())
}

/// What a toolkit can compile of a list, by the table alone.
fn compilable(list: &[String], cuda: &str) -> Images {
    let toolkit = Toolkit::from_table(cuda.parse().unwrap());
    let declared: Images = list.join(" ").parse().unwrap();
    let spelled = declared.iter().map(|(kind, capability)| (kind, capability.spelled_for(toolkit.version)));
    spelled.filter(|(_, capability)| toolkit.capabilities.contains(capability)).collect()
}

fn verdict(images: &Images, cuda: &str, gpu: &Gpu) -> Verdict {
    judge(&images.built_by(cuda.parse().unwrap()), gpu.device, None).verdict
}

/// Resolves a list, and checks that it is refused exactly if nothing of it compiles, or nothing serves the GPU.
fn resolve_or_refuse(list: &[String], cuda: &str, gpu: Option<&Gpu>) -> Option<SectionOf<SourcePlan>> {
    let images = compilable(list, cuda);
    let toolkit = Toolkit::from_table(cuda.parse().unwrap());
    let is_served = |gpu: &Gpu| {
        let is_too_new =
            toolkit.capabilities.iter().all(|known| known.device != gpu.device.spelled_for(toolkit.version));
        verdict(&images, cuda, gpu) >= if is_too_new { Verdict::Native } else { Verdict::Unguaranteed }
    };
    let resolved = resolve(list, cuda, gpu.into_iter().cloned().collect());
    assert_eq!(resolved.is_ok(), !images.is_empty() && gpu.is_none_or(is_served), "{resolved:?}");
    resolved.ok()
}

fn lists() -> impl Strategy<Value = (Vec<String>, &'static str)> {
    let all =
        ["12.9", "13.5"].map(|cuda| Toolkit::from_table(cuda.parse().unwrap()).capabilities).into_iter().flatten();
    let entries: Vec<_> = all
        .flat_map(|capability| [capability.to_string(), format!("{capability}+PTX")])
        .chain(["11.8".to_owned()])
        .collect();
    (
        prop::collection::vec(prop::sample::select(entries), 1..8),
        prop::sample::select(vec!["12.6", "12.8", "12.9", "13.0", "13.4"]),
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn order_and_duplicates_never_matter((list, cuda) in lists(), turn in 0..8usize) {
        let mut other = [list.clone(), list.iter().rev().cloned().collect()].concat();
        other.rotate_left(turn % list.len());
        prop_assert_eq!(resolve_or_refuse(&list, cuda, None), resolve_or_refuse(&other, cuda, None));
    }

    #[test]
    fn every_entry_ships_or_has_a_note((list, cuda) in lists(), gpu in prop::option::of(prop::sample::select(Gpu::known()))) {
        if let Some(section) = resolve_or_refuse(&list, cuda, gpu.as_ref()) {
            for (kind, capability) in list.join(" ").parse::<Images>().unwrap().iter() {
                prop_assert!(section.images.contains(kind, capability) || section.notes.iter().any(|note| note.capability == capability), "{kind} {capability}");
            }
        }
    }

    #[test]
    fn a_gpu_gets_a_subset_of_the_release_that_runs_as_well((list, cuda) in lists(), gpu in prop::sample::select(Gpu::known())) {
        if let Some(local) = resolve_or_refuse(&list, cuda, Some(&gpu)) {
            let release = resolve(&list, cuda, vec![]).unwrap();
            prop_assert!(local.images.without(&release.images).is_empty());
            prop_assert_eq!(verdict(&local.images, cuda, &gpu), verdict(&release.images, cuda, &gpu));
        }
    }
}

#[test]
fn the_table_agrees_with_each_real_nvcc_which_accepts_what_is_resolved() {
    let project = Project::new("");
    for version in ["12.6", "12.8", "12.9", "13.0"] {
        let table = Toolkit::from_table(version.parse().unwrap());
        assert_eq!(Toolkit::from_help(table.version, &nvcc(&project, version, "--help").ok().stdout), table);
        let listed = nvcc(&project, version, "--list-gpu-code").ok().stdout;
        let plain = |capability: &Capability| capability.with(cukiln::capability::Suffix::Plain);
        let listed: std::collections::BTreeSet<Capability> =
            listed.lines().map(|name| plain(&name[3..].parse().unwrap())).collect();
        assert_eq!(listed, table.capabilities.iter().map(plain).collect());

        let everything: Vec<_> = Toolkit::from_table("12.9".parse().unwrap())
            .capabilities
            .iter()
            .map(|capability| format!("{capability}+PTX"))
            .collect();
        let images = resolve(&everything, version, vec![]).unwrap().images;
        let option = |code: &str, capability: &Capability| {
            format!("-gencode=arch=compute_{0},code={code}_{0}", capability.compact())
        };
        let options = images
            .sass
            .iter()
            .map(|capability| option("sm", capability))
            .chain(images.ptx.iter().map(|capability| option("compute", capability)));
        nvcc(&project, version, "--dryrun -c main/a.cu").args(options).ok();
    }
    // The check can fail: nvcc does refuse what merging prevents.
    nvcc(
        &project,
        "13.0",
        "--dryrun -c main/a.cu -gencode=arch=compute_100,code=sm_100 -gencode=arch=compute_100f,code=sm_100f",
    )
    .fails(1, &[]);
}

#[test]
fn names_and_spellings() {
    let project = Project::new("");
    project.variant("cuda = \"12.9\"");
    for (list, sass, ptx) in [
        ("ampere;ADA", "8.0 8.6 8.9", "8.6 8.9"),
        ("Blackwell+Tegra Maxwell", "5.0 5.2 10.1", "5.2"),
        ("compute_90,90a 80-virtual 8.6+ptx SM_100F", "8.6 9.0a 10.0f", "8.0 8.6 9.0"),
    ] {
        let plan = project.cukiln("plan --json --arch").arg(list).ok().json();
        let section = &plan["variants"][0]["sections"][0];
        assert_eq!((words(&section["sass"]), words(&section["ptx"])), (sass.to_owned(), ptx.to_owned()));
    }
    // It would print as `compute_13`, which reads as a major without its minor.
    assert!("1.3-virtual".parse::<Images>().is_err());
    project.cukiln("plan --arch Blackwel").fails(2, &["did you mean `Blackwell`"]);
    project.variant("cuda = \"13.0\"\ncapabilities = \"Volta\"").cukiln("plan").fails(2, &["CUDA 12.9 or older"]);
}

#[test]
fn the_environment_cannot_change_a_release() {
    let project = Project::quick("8.0 9.0");
    project.cukiln("build").env("TORCH_CUDA_ARCH_LIST", "8.0").ok();
    assert_eq!(project.manifest()["variants"][0]["release"], true);
    assert_eq!(cuobjdump("13.0", &project.library("cu130")), ["sass 8.0", "sass 9.0"]);
}

#[test]
fn require_is_checked_where_the_toolkit_can_target_the_gpu() {
    let project = Project::with("10.0a");
    project.variant("cuda = \"12.8\"\n[policy]\nrequire = [\"H100\"]\n[kernel.main]\nrequire = [\"b200\", \"B300\"]");
    has(&project.cukiln("plan").ok().stdout, &["B300 is required, but needs CUDA 12.9"]);
    project.edit("cukiln.toml", "12.8", "13.0").cukiln("plan").fails(1, &["does not serve the required B300"]);
    project.edit("build.toml", "10.0a", "10.0a 10.3a").cukiln("plan").ok();

    project.variant("cuda = \"13.0\"\n[policy]\nrequire = [\"T4\", \"B200\", \"H100\"]");
    let texts = ["the required T4 (7.5), H100 (9.0)", "add 7.5, 9.0 to", "`[kernel.main]` with `require = ["];
    assert_eq!(project.cukiln("plan").fails(1, &texts).stderr.matches("error:").count(), 1);
}

#[test]
fn the_plan_of_the_first_example() {
    let project = Project::copy_of(&repository().join("kernels/tile-ops"));
    insta::assert_snapshot!("plan", project.cukiln("plan").ok().stdout);
    insta::assert_snapshot!("plan_dot", project.cukiln("plan --dot --variant *cu128* --gpu H100").ok().stdout);
}

#[test]
fn gpus_are_known_by_the_names_that_nvidia_smi_prints() {
    for (name, number) in [
        ("NVIDIA H100 80GB HBM3", "9.0"),
        ("NVIDIA GH200 144G HBM3e", "9.0"),
        ("NVIDIA H20-3e", "9.0"),
        ("NVIDIA A100-SXM4-40GB", "8.0"),
        ("NVIDIA A100 80GB PCIe MIG 1g.10gb", "8.0"),
        ("GRID A100D-1-10C", "8.0"),
        ("A100 80 GB", "8.0"),
        ("NVIDIA A10-24Q", "8.6"),
        ("NVIDIA RTX A5000", "8.6"),
        ("NVIDIA RTX A1000 6GB Laptop GPU", "8.6"),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", "8.9"),
        ("NVIDIA GeForce RTX 2070 Super with Max-Q Design", "7.5"),
        ("NVIDIA GeForce RTX 3050 Laptop GPU", "8.6"),
        ("NVIDIA GeForce RTX 3050 A Laptop GPU", "8.9"),
        ("Tesla T4", "7.5"),
        ("Tesla V100S-PCIE-32GB", "7.0"),
        ("Quadro RTX 6000", "7.5"),
        ("NVIDIA RTX A6000", "8.6"),
        ("NVIDIA RTX 6000 Ada Generation", "8.9"),
        ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "12.0"),
        ("NVIDIA RTX PRO 5000 72GB Blackwell", "12.0"),
        ("NVIDIA B300 SXM6 AC", "10.3"),
        ("Quadro M2000", "5.2"),
        ("Quadro M2000M", "5.0"),
        ("GeForce GTX TITAN X", "5.2"),
        ("NVIDIA TITAN X (Pascal)", "6.1"),
        ("Jetson Nano", "5.3"),
        ("Jetson Orin Nano Super 8GB", "8.7"),
        ("Orin (nvgpu)", "8.7"),
        ("Jetson T4000", "11.0"),
        ("NVIDIA T400 4GB", "7.5"),
    ] {
        let gpu: Gpu = name.parse().unwrap();
        assert_eq!(gpu.device.to_string(), number, "{name}");
        // A manifest holds the printed name.
        assert_eq!(gpu.to_string().parse(), Ok(gpu));
    }
    for doubtful in ["RTX 6000", "TITAN X", "Quadro RTX 6000 Ada", "GTX 860M", "Tesla K80", "H100 A100", "H100 90", ""]
    {
        assert!(doubtful.parse::<Gpu>().is_err(), "{doubtful}");
    }
    assert_eq!("nvidia geforce rtx-2080ti".parse::<Gpu>().unwrap().name, "RTX 2080 Ti");

    let project = Project::with("8.0 9.0");
    let plan = project.cukiln("plan --json --gpu 'NVIDIA H100 80GB HBM3'").ok().json();
    assert_eq!(words(&plan["variants"][0]["sections"][0]["sass"]), "9.0");
    let candidates = ["`Quadro RTX 6000` (7.5)", "`RTX 6000 Ada` (8.9)", "`RTX PRO 6000` (12.0)"];
    project.cukiln("plan --gpu 'RTX 6000'").fails(2, &candidates);
}

#[test]
fn no_product_hides_another() {
    let facts: toml::Table = include_str!("../../src/capability/facts.toml").parse().unwrap();
    for row in facts["gpus"].as_array().unwrap() {
        for product in row["products"].as_array().unwrap() {
            let gpu: Gpu = product.as_str().unwrap().parse().unwrap();
            assert_eq!(product.as_str(), Some(&*gpu.name));
            assert_eq!(row["device"].as_str(), Some(&*gpu.device.to_string()), "{product}");
        }
    }
}

#[test]
fn a_required_gpu_without_a_guarantee_draws_a_warning() {
    let project = Project::with("8.6");
    project.variant("cuda = [\"12.8\", \"13.0\"]\n[policy]\nrequire = [\"Orin\", \"L4\"]");
    let warning = "section `main` serves the required Orin (8.7) with no guarantee";
    let ran = project.cukiln("plan").exits(0, &[warning, "SASS 8.6 may load", "add 8.7"]);
    assert_eq!(ran.stderr.matches("warning").count(), 1, "{}", ran.stderr);
    project.cukiln("plan --strict").fails(2, &[warning]);
    project.edit("build.toml", "8.6", "8.6+PTX").cukiln("plan --strict").ok();
}

#[test]
fn ptx_of_an_a_capability_draws_a_warning() {
    let project = Project::with("9.0a+PTX 12.0a+PTX");
    let warnings = ["the PTX of 9.0a serves 9.0 alone", "the PTX of 12.0a serves 12.0 alone", "build.toml:11"];
    project.cukiln("plan").exits(0, &warnings);
    project.cukiln("plan --strict").fails(2, &warnings);
    Project::new("").cukiln("plan --arch 10.0a+PTX").exits(0, &["the PTX of 10.0a serves 10.0 alone"]);
    Project::with("9.0a 9.0+PTX 10.0f+PTX").cukiln("plan --strict").ok();
}
