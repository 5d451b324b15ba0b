//! The import guard, against stand-ins for the driver.

use std::process::Command;

use crate::support::*;

/// Imports the build's `_ops` as far as torch, which a stand-in driver could not serve.
const UP_TO_TORCH: &str = "
import pathlib, sys, types
package = sys.modules['kernel'] = types.ModuleType('kernel')
package.__path__ = [str(next(pathlib.Path('build').glob('torch*')))]
scope = {'__package__': 'kernel'}
exec(pathlib.Path(package.__path__[0], '_ops.py').read_text().split('import torch')[0], scope)
runs_on = scope['runs_on']
";

fn on(project: &Project, library: &str, gpus: &str, code: &str) -> Command {
    let mut command = project.python(code);
    command.env("LD_LIBRARY_PATH", stub_driver(library)).env("STUB_GPUS", gpus);
    command
}

#[test]
fn both_edges_of_a_floor_and_of_a_and_f() {
    let project = Project::with("7.5 8.6 9.0a 10.3f");
    project
        .section("family", "cuda-capabilities = \"12.0f\"")
        .section("later", "cuda-minver = \"13.2\"")
        .append("cukiln.toml", "[policy]\nmin-capability = \"8.6\"")
        .build("");
    for library in ["libcuda.so.1", "libnvidia-ml.so.1"] {
        let import = |gpus: &str| on(&project, library, gpus, UP_TO_TORCH);
        for served in ["8.6", "8.9", "9.0", "10.3", "10.7", "12.0", "12.1", "8.0,9.0", ""] {
            assert_eq!(import(served).ok().stderr, "");
        }
        import("8.0").fails(
            1,
            &[
                "UnsupportedGpuError",
                "Stub 80 (compute capability 8.0)",
                "needs compute capability 8.6 or higher",
                "CUKILN_GPU_CHECK=0",
            ],
        );
        for unserved in ["9.1", "10.0", "11.0", "13.0"] {
            import(unserved).fails(1, &["None of its images loads", "8.6 9.0a 10.3f for section `main`"]);
        }
        import("8.0,9.0")
            .env("CUDA_VISIBLE_DEVICES", "0")
            .env("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
            .fails(1, &["Stub 80"]);
        import("9.0").env("STUB_CUDA", "12090").fails(1, &["driver 580 or newer", "supports only CUDA 12.9"]);
        import("8.0").env("CUKILN_GPU_CHECK", "0").ok();
        let asked = format!(
            "{UP_TO_TORCH}print([runs_on(name, index) for name in ('main', 'family', 'later') for index in (0, 1)])"
        );
        let ran = on(&project, library, "9.0,12.1", &asked).env("CUDA_DEVICE_ORDER", "PCI_BUS_ID").ok();
        assert_eq!(ran.stdout, "[True, False, False, True, False, False]\n");
    }
    let load = "import kernels, pathlib; kernels.get_local_kernel(pathlib.Path('.'), backend='cuda')";
    on(&project, "libnvidia-ml.so.1", "8.0", load).fails(1, &["cannot run on Stub 80"]);
}

#[test]
fn ptx_of_an_isa_that_the_facts_lack_is_not_taken_for_old() {
    let project = Project::on_newest_toolkit("8.0+PTX", "[]");
    project.build("");
    let import = |gpu: &str, cuda: &str| {
        let mut command = on(&project, "libcuda.so.1", gpu, UP_TO_TORCH);
        command.env("STUB_CUDA", cuda);
        command
    };
    import("8.0", "13000").ok();
    import("9.0", "13050").ok();
    import("9.0", "13040").fails(1, &["driver that supports CUDA 13.5", "supports only CUDA 13.4"]);

    let check =
        |driver: &str| project.cukiln(&format!("check build --gpu H100 --driver {driver}")).fails(1, &[]).stdout;
    has(&check("580"), &["none", "PTX 8.0 needs driver 615 or newer"]);
    has(&check("615"), &["unknown  the driver may load PTX 8.0"]);
    has(&project.cukiln("check build --gpu H100").ok().stdout, &["jit"]);
}

#[test]
fn cuda_is_never_initialised_and_no_machine_is_refused_wrongly() {
    // It prints what runs on the first two devices, or that the import was refused, and then whether `cuInit` was called.
    let guarded = "
import ctypes, json, os, sys
sys.path.insert(0, 'build/torch-stable-abi210-cu130-x86_64-linux')
from _cukiln import Guard
driver = ctypes.CDLL('libcuda.so.1')
exec(os.environ.get('BEFORE', ''))
facts = {'name': 'k', 'variant': 'v', 'floor': None, 'shipped': '9.0a', 'thor': '11.0', 'families': [], 'drivers': []}
guard = Guard(json.dumps({**facts, 'sections': {'s': [[['sass', '9.0a', None]]]}}))
try:
    guard.check()
    print(guard.runs_on('s', 0), guard.runs_on('s', 1), end='')
except ImportError:
    print('refused', end='')
print('', ctypes.c_int.in_dll(driver, 'stub_initialised').value, end='')";
    let no_child = ("BEFORE", "sys.frozen = True");
    let reversed = ("STUB_REVERSED", "1");
    let mig = ("STUB_MIG", "1");
    let visible = |list| ("CUDA_VISIBLE_DEVICES", list);
    for (library, gpus, settings, expected) in [
        ("both", "8.0,9.0", &[reversed][..], "True False 0"),
        ("both", "8.0,9.0", &[reversed, visible("0")], "True False 0"),
        ("both", "8.0,9.0", &[reversed, visible("1")], "refused 0"),
        ("both", "8.0,9.0", &[mig, visible("MIG-1")], "True False 0"),
        ("both", "8.0,9.0", &[mig, visible("MIG-0")], "refused 0"),
        ("libcuda.so.1", "9.0,8.0", &[], "True False 0"),
        ("libcuda.so.1", "8.0", &[], "refused 0"),
        // Without a child process, NVML decides what it can, and the rest is let through.
        ("both", "8.0,9.0", &[no_child, visible("GPU-0")], "refused 0"),
        ("both", "8.0,9.0", &[no_child, visible("1"), ("CUDA_DEVICE_ORDER", "PCI_BUS_ID")], "True False 0"),
        ("both", "8.0,9.0", &[no_child, reversed, visible("0")], "False False 0"),
        ("both", "9.0", &[no_child, mig, visible("MIG-0")], "True False 0"),
        ("libcuda.so.1", "8.0", &[no_child], "False False 0"),
        // Once the program has initialised CUDA itself, libcuda is asked.
        ("both", "8.0,9.0", &[reversed, ("BEFORE", "sys.frozen = True; driver.cuInit(0)")], "True False 1"),
    ] {
        let ran = on(&TILE_OPS, library, gpus, guarded).envs(settings.iter().copied()).ok();
        assert_eq!(ran.stdout, expected, "{library} {gpus} {settings:?}");
    }
}

#[test]
fn the_guards_rules_agree_with_every_loading_case() {
    let code = "
import json, sys
sys.path.insert(0, 'build/torch-stable-abi210-cu130-x86_64-linux')
from _cukiln import Guard
for case in json.loads(sys.argv[1]):
    thor = '10.1' if case['cuda'] < '13' else '11.0'
    facts = {'sections': {'s': [case['images']]}, 'thor': thor, 'families': [['10.0', '10.3', '10.7'], ['12.0', '12.1']]}
    needed = Guard(json.dumps(facts)).driver_needed('s', tuple(map(int, case['gpu'].split('.'))))
    runs = needed is not None and needed <= case.get('driver', needed)
    assert runs == (case['verdict'] != 'none'), case
    print('checked')";
    let mut cases = cases("loadable.json");
    for case in &mut cases {
        let images: cukiln::capability::Images = serde_json::from_value(case.clone()).unwrap();
        let built = images.built_by(case["cuda"].as_str().unwrap().parse().unwrap());
        case["images"] =
            built.iter().map(|image| serde_json::json!([image.kind, image.capability, image.driver])).collect();
    }
    let ran = TILE_OPS.python(code).arg(serde_json::to_string(&cases).unwrap()).ok();
    assert_eq!(ran.stdout.lines().count(), cases.len());
}
