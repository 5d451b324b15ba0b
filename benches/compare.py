"""Times cukiln, `cukiln --plain` and kernel-builder on one project, with the same toolchain, architectures and cores.

Run it with a Python that has torch, cmake and ninja, on a machine that is doing nothing else.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from measure import Measured, copy_project, median, run, show

TORCH = ".".join(torch.__version__.split(".")[:2])
CORES = len(os.sched_getaffinity(0))


class Bench:
    def __init__(self, arguments: argparse.Namespace, work: Path) -> None:
        self.arguments, self.work = arguments, work
        self.first_library: Path | None = None

    def project(self, name: str, torches: list[str]) -> Path:
        folder = copy_project(self.arguments.project, self.work / name)
        (folder / "cukiln.toml").write_text(
            f'[[variant]]\ntorch = {json.dumps(torches)}\ncuda = "{torch.version.cuda}"\n'
        )
        # Installs the toolchains, so that no download is timed.
        warm = [self.arguments.cukiln, "probe", folder, "--section", "none"]
        run(*warm, env={"CUKILN_CACHE_DIR": str(self.work / "warm")})
        return folder

    def cukiln(self, name: str, folder: Path, *flags: object, repeat: bool = False) -> dict[str, Any]:
        timer = median if repeat else run
        measured = timer(
            self.arguments.cukiln, "build", folder, "--json", *flags, env={"CUKILN_CACHE_DIR": f"{folder}.cache"}
        )
        steps: dict[str, Any] = json.loads(measured.stdout)["steps"]
        ran = {kind: count["run"] for kind, count in steps.items() if count["run"]}
        show(name, measured, f"{sum(ran.values())} steps, {ran.get('cicc', 0)} cicc, {ran.get('ptxas', 0)} ptxas")
        return steps

    def same_code(self, name: str, library: Path) -> None:
        self.first_library = self.first_library or library
        if library != self.first_library:
            run(self.arguments.cukiln, "diff", self.first_library, library)
            print(f"  {name} has the same machine code", flush=True)

    def toolchain(self, folder: Path, prefix: str) -> Path:
        pins = json.loads(run(self.arguments.cukiln, "lock", folder, "--json").stdout)["toolchains"]
        name = next(pin["name"] for pin in pins if pin["name"].startswith(prefix))
        root = json.loads(run(self.arguments.cukiln, "cache", "--json").stdout)["toolchains"]["path"]
        return max(Path(root, "installed").glob(f"{name}-*"), key=os.path.getmtime)

    def configure(self, folder: Path, *options: str) -> tuple[list[object], dict[str, str]]:
        """Sets kernel-builder's CMake project up, untimed, and returns the command that builds it."""
        toolkit, gxx = self.work / "toolkit", next(self.toolchain(folder, "gcc-").glob("bin/*-g++"))
        if not toolkit.exists():
            # Torch's CMake files insist on the math libraries, which cukiln does without. Torch's own stand in.
            run("cp", "-a", self.toolchain(folder, "cuda-"), toolkit)
            for library in Path(torch.__file__).parent.parent.glob("nvidia/*/lib/lib*.so.*"):
                link = next(toolkit.glob("targets/*/lib")) / (library.name.split(".so")[0] + ".so")
                if not link.exists():
                    link.unlink(missing_ok=True)
                    link.symlink_to(library)
        target = next(toolkit.glob("targets/*"))
        env = {
            "PATH": f"{Path(sys.executable).parent}:{toolkit}/bin:{os.environ['PATH']}",
            "SCCACHE_DIR": f"{folder}.sccache",
        }
        # kernel-builder 0.16 reads edition 4, which has no such key.
        (folder / "build.toml").write_text(re.sub(r"(?m)^edition = .*", "", (folder / "build.toml").read_text()))
        run(self.arguments.kernel_builder, "create-pyproject", "--force", "--unique-id", "bench", folder)
        settings = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_CXX_COMPILER": gxx,
            "CMAKE_CUDA_HOST_COMPILER": gxx,
            "CMAKE_CUDA_COMPILER": toolkit / "bin/nvcc",
            "CUDA_TOOLKIT_ROOT_DIR": target,
            "Python3_EXECUTABLE": sys.executable,
            "BUILD_ALL_SUPPORTED_ARCHS": "ON",
            "NVCC_THREADS": CORES,
        }
        defines = [f"-D{name}={value}" for name, value in settings.items()]
        run("cmake", "-G", "Ninja", "-S", folder, "-B", folder / "cmake-out", *defines, *options, env=env)
        return ["ninja", "-C", folder / "cmake-out", f"-j{CORES}"], env

    def kernel_builder(self, name: str, *options: str) -> Measured:
        folder = self.project(name, [TORCH])
        command, env = self.configure(folder, *options)
        stop = (
            (lambda: subprocess.run([self.arguments.sccache, "--stop-server"], capture_output=True))
            if options
            else None
        )
        measured = show(f"cold: {name}", run(*command, env=env, then=stop))
        self.same_code(name, next(folder.glob("cmake-out/*.so")))
        return measured

    def cold(self) -> None:
        folder = self.project("cukiln", [TORCH])
        self.cukiln("cold: cukiln", folder, "--timings", self.arguments.trace or self.work / "trace.json")
        self.same_code("cukiln", next(folder.glob("build/*/*.so")))
        self.cukiln("nothing changed: cukiln", folder, repeat=True)

    def plain(self) -> None:
        folder = self.project("plain", [TORCH])
        self.cukiln("cold: cukiln --plain", folder, "--plain")
        self.same_code("--plain", next(folder.glob("build/*/*.so")))

    def peer(self) -> None:
        self.kernel_builder("kernel-builder")

    def sccache(self) -> None:
        launchers = (f"-DCMAKE_{language}_COMPILER_LAUNCHER={self.arguments.sccache}" for language in ("CXX", "CUDA"))
        self.kernel_builder("kernel-builder+sccache", *launchers)

    def two(self) -> None:
        self.cukiln("cold, two torch versions: cukiln", self.project("two", [TORCH, self.arguments.second_torch]))

    def edit(self, folder: Path) -> None:
        """Changes both the host and the device text of the first kernel file that build.toml lists."""
        with (folder / re.findall(r'"([^"]+\.cu)"', (folder / "build.toml").read_text())[0]).open("a") as source:
            source.write("__global__ void edited(int* x) { *x = 1; }\n")

    def local(self) -> None:
        ours, flags = self.project("local", [TORCH]), ("--python", sys.executable, "--gpu", "9.0")
        self.cukiln("first build: cukiln --local", ours, *flags)
        self.edit(ours)
        self.cukiln("after an edit: cukiln --local", ours, *flags)

    def local_peer(self) -> None:
        theirs = self.project("one-architecture", [TORCH])
        text = re.sub(r"cuda-capabilities = \[.*?\]", "", (theirs / "build.toml").read_text(), flags=re.S)
        (theirs / "build.toml").write_text(
            text.replace('backend = "cuda"', 'backend = "cuda"\ncuda-capabilities = ["9.0"]')
        )
        command, env = self.configure(theirs)
        run(*command, env=env)
        self.edit(theirs)
        show("after an edit: kernel-builder, 9.0 only", run(*command, env=env))


def main() -> None:
    cases = ["cold", "peer", "plain", "sccache", "two", "local", "local_peer"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--cukiln", default="cukiln")
    parser.add_argument("--kernel-builder", default="kernel-builder")
    parser.add_argument("--sccache", default="sccache")
    parser.add_argument("--second-torch", default="2.13")
    parser.add_argument("--trace", type=Path, help="where to keep the trace of cukiln's cold build")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(arguments, Path(work))
        for case in arguments.cases:
            getattr(bench, case)()


if __name__ == "__main__":
    main()
