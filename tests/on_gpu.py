"""Runs the examples on a GPU, and holds cukiln's verdicts against what the driver really loads.

Usage: python tests/on_gpu.py CUKILN [--built]. With --built, the examples' build folders are used as they are.
"""

import ctypes
import importlib.util
import json
import pathlib
import subprocess
import sys
import tempfile

import torch

CUKILN = sys.argv[1]
KERNELS = pathlib.Path(__file__).absolute().parent.parent / "kernels"
GPU = "{}.{}".format(*torch.cuda.get_device_capability())


def cukiln(*arguments, check=True):
    return subprocess.run([CUKILN, *map(str, arguments)], check=check, stdout=subprocess.PIPE, text=True).stdout


def load(example):
    if "--built" not in sys.argv:
        cukiln("build", KERNELS / example, "--local")
    folder = next((KERNELS / example / "build").glob(f"*-cu{torch.version.cuda.replace('.', '')}-*"))
    spec = importlib.util.spec_from_file_location(example.replace("-", "_"), folder / "__init__.py")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def has_context():
    driver, flags, active = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint(), ctypes.c_int()
    assert (
        driver.cuInit(0) == 0 and driver.cuDevicePrimaryCtxGetState(0, ctypes.byref(flags), ctypes.byref(active)) == 0
    )
    return bool(active.value)


def examples():
    tile_ops, silu, cutlass = load("tile-ops"), load("silu"), load("cutlass-gemm")
    assert not has_context(), "importing made a CUDA context"
    x = torch.randn(37, 1001, device="cuda")
    torch.testing.assert_close(tile_ops.row_sum(x), x.sum(1), atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(tile_ops.row_absmax(x), x.abs().amax(1))
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
        torch.testing.assert_close(silu.silu(x.to(dtype)), torch.nn.functional.silu(x.to(dtype)))
    for product, (m, n, k) in ((tile_ops.matmul, (130, 21, 75)), (cutlass.gemm, (200, 96, 72))):
        a, b = torch.randn(m, k, device="cuda").half(), torch.randn(n, k, device="cuda").half()
        torch.testing.assert_close(product(a, b), a.float() @ b.float().T, atol=1e-3, rtol=1e-3)
    print(
        "the examples agree with torch; sections here:",
        {s: tile_ops.runs_on(s) for s in ("generic", "hopper", "blackwell")},
    )


def verdicts():
    """Builds one image at a time, and asks both cukiln and the driver about it."""
    entries = (
        "7.5 8.0 8.6 8.9 9.0 9.0a 10.0 10.0a 10.0f 12.0 compute_80 compute_90 compute_90a compute_100 compute_120f"
    )
    project = pathlib.Path(tempfile.mkdtemp())
    (project / "binding.cpp").write_text('#include "registration.h"\nREGISTER_EXTENSION(TORCH_EXTENSION_NAME)\n')
    (project / "k.cu").write_text(
        "__global__ void k(int* x) { *x = 1; }\n"
        'extern "C" int loads() { cudaFuncAttributes a; return cudaFuncGetAttributes(&a, k) == cudaSuccess; }\n'
    )
    home = pathlib.Path(torch.__file__).parent
    (project / "cukiln.toml").write_text(
        f'[[variant]]\ntorch = "{".".join(torch.__version__.split(".")[:2])}"\ncuda = "{torch.version.cuda}"\n'
        f'torch-home = "{home}"\n' + "\n".join(argument[6:] for argument in sys.argv if argument.startswith("--set="))
    )
    for entry in entries.split():
        (project / "build.toml").write_text(
            '[general]\nname = "one"\nbackends = ["cuda"]\n[torch]\nsrc = ["binding.cpp"]\n'
            f'[kernel.k]\nbackend = "cuda"\nsrc = ["k.cu"]\ncuda-capabilities = ["{entry}"]\n'
        )
        cukiln("build", "-q", project, "--out", project / entry)
        verdict = json.loads(cukiln("check", project / entry, "--json", "--gpu", GPU, check=False))["results"][0][
            "verdict"
        ]
        library = next((project / entry).glob("*/*.so"))
        loads = bool(ctypes.CDLL(str(library)).loads())
        importer = "import importlib, sys; sys.path.insert(0, sys.argv[1]); importlib.import_module(sys.argv[2])"
        guard = subprocess.run(
            [sys.executable, "-c", importer, library.parent.parent, library.parent.name], capture_output=True
        )
        print(f"{entry:>13} on {GPU}: {verdict:<7} driver loads it: {loads}, import passes: {guard.returncode == 0}")
        assert verdict == "unguaranteed" or loads == (verdict != "none") == (guard.returncode == 0), guard.stderr
        assert loads or b"UnsupportedGpuError" in guard.stderr, guard.stderr


examples()
verdicts()
