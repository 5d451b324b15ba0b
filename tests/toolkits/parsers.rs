//! Damaged input never makes a parser panic. The step lines have the same test beside their code.

#[path = "../data/mutate.rs"]
mod mutate;

use cukiln::capability::{Gpu, Images, Targets};
use cukiln::fatbin::{Depth, demangle, read_bytes};
use mutate::mutate;

use crate::support::*;

#[test]
fn mutated_binaries_never_panic() {
    let project = Project::new("");
    nvcc(&project, "13.0", "--keep -c main/a.cu -o a.o -arch=sm_90 -Xfatbin=-compress-all").ok();
    nvcc(&project, "12.6", "-fatbin main/a.cu -o old.fatbin -arch=sm_60").ok();
    project.command(gnu("ar")).args(["r", "a.a", "a.o"]).ok();
    project.python("import zipfile; zipfile.main(['-c', 'a.whl', 'a.fatbin', 'a.ptx'])").ok();
    let seeds = ["a.o", "a.fatbin", "a.sm_90.cubin", "a.ptx", "old.fatbin", "a.a", "a.whl"]
        .map(|name| std::fs::read(project.path(name)).unwrap());
    let accepted = mutate("binaries", &seeds, 10_000, |bytes| {
        let Ok(modules) = read_bytes(bytes, Depth::Kernels) else { return false };
        modules
            .iter()
            .flat_map(|module| &module.images)
            .flat_map(|image| &image.code)
            .any(|kernel| demangle(&kernel.name).contains("fill"))
    });
    assert!(accepted > 500, "too few mutations reach the kernels: {accepted}");
}

#[test]
fn mutated_capability_lists_never_panic_and_read_back_the_same() {
    let seeds =
        ["8.0 9.0a+PTX;sm_100f,compute_120", "86-real 90-virtual", "Blackwell+Tegra All", "RTX 5090"].map(Vec::from);
    let accepted = mutate("capabilities", &seeds, 10_000, |bytes| {
        let text = String::from_utf8_lossy(bytes);
        if let Some(images) = text.parse::<Images>().ok().filter(|images| !images.is_empty()) {
            assert_eq!(images.to_string().parse(), Ok(images), "{text}");
        }
        text.parse::<Targets>().is_ok() | text.parse::<Gpu>().is_ok()
    });
    assert!(accepted > 100);
}
