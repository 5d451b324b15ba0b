"""Times cukiln, `cukiln --plain` and kernel-builder on one project, with the same toolchain, architectures and cores.

Run it with a Python that has torch, cmake and ninja, on a machine that is doing nothing else.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Callable, Iterator
from unittest.mock import patch

import torch
from measure import Measured, build, copy_project, install_toolchains, run, show, toolchain

OWN_TORCH = ".".join(torch.__version__.split(".")[:2])
CORES = len(os.sched_getaffinity(0))


class Bench:
    def __init__(self, arguments: argparse.Namespace, work: Path) -> None:
        self.arguments, self.work = arguments, work
        self.first_library: Path | None = None

    def project(self, name: str, torches: list[str]) -> Path:
        folder = copy_project(self.arguments.project, self.work / name)
        settings = folder / "cukiln.toml"
        kept = settings.read_text().split("[[variant]]")[0] if settings.exists() else ""
        settings.write_text(f'{kept}[[variant]]\ntorch = {json.dumps(torches)}\ncuda = "{torch.version.cuda}"\n')
        install_toolchains(self.arguments.cukiln, folder)
        return folder

    def cukiln(self, name: str, folder: Path, *flags: object, repeat: bool = False) -> None:
        build(self.arguments.cukiln, name, folder, *flags, repeat=repeat)

    def same_code(self, name: str, library: Path) -> None:
        self.first_library = self.first_library or library
        if library != self.first_library:
            run(self.arguments.cukiln, "diff", self.first_library, library)
            print(f"  {name} has the same machine code", flush=True)

    def configure(self, folder: Path, *options: str) -> tuple[list[object], dict[str, str]]:
        """Sets kernel-builder's CMake project up, untimed, and returns the command that builds it."""
        toolkit, gxx = self.work / "toolkit", next(toolchain(self.arguments.cukiln, folder, "gcc-").glob("bin/*-g++"))
        if not toolkit.exists():
            # Torch's CMake files insist on the math libraries, which cukiln does without. Torch's own stand in.
            run("cp", "-a", toolchain(self.arguments.cukiln, folder, "cuda-"), toolkit)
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

    def kernel_builder(
        self, name: str, *options: str, then: Callable[[], object] | None = None
    ) -> Callable[[], Measured]:
        """Times a cold build, and returns what builds everything again."""
        folder = self.project(name, [self.arguments.torch])
        command, env = self.configure(folder, *options)
        show(f"cold: {name}", run(*command, env=env, then=then))
        self.same_code(name, next(folder.glob("cmake-out/*.so")))

        def again() -> Measured:
            run(*command, "clean", env=env)
            return run(*command, env=env, then=then)

        return again

    def cold(self) -> None:
        folder = self.project("cukiln", [self.arguments.torch])
        self.cukiln("cold: cukiln", folder)
        self.same_code("cukiln", next(folder.glob("build/*/*.so")))
        self.cukiln("nothing changed: cukiln", folder, repeat=True)

    def no_slice(self) -> None:
        folder = self.project("no-slice", [self.arguments.torch])
        self.cukiln("cold: cukiln --no-slice", folder, "--no-slice")
        self.same_code("--no-slice", next(folder.glob("build/*/*.so")))

    def advise(self) -> None:
        """Applies the patch of `cukiln advise` to a copy, which all later cases then build."""
        folder, patch_file = self.project("advised", [self.arguments.torch]), self.work / "lighter.patch"
        # What `cold` has compiled need not be compiled again.
        cache = {"CUKILN_CACHE_DIR": f"{self.work / 'cukiln'}.cache"}
        show("cukiln advise", run(self.arguments.cukiln, "advise", folder, "--patch", patch_file, env=cache))
        run("patch", "-d", folder, "-p1", "-i", patch_file)
        self.arguments.project, self.work = folder, self.work / "patched"

    def plain(self) -> None:
        folder = self.project("plain", [self.arguments.torch])
        self.cukiln("cold: cukiln --plain", folder, "--plain")
        self.same_code("--plain", next(folder.glob("build/*/*.so")))

    def peer(self) -> None:
        self.kernel_builder("kernel-builder")

    def sccache(self, name: str = "kernel-builder+sccache") -> None:
        launchers = (f"-DCMAKE_{language}_COMPILER_LAUNCHER={self.arguments.sccache}" for language in ("CXX", "CUDA"))
        stop = [self.arguments.sccache, "--stop-server"]
        again = self.kernel_builder(name, *launchers, then=lambda: subprocess.run(stop, capture_output=True))
        show(f"warm: {name}", again())

    def bucket(self) -> None:
        """Fills a bucket from cold, and then builds on runners that have nothing but the toolchains."""
        cache = ("--remote-cache", f"s3://{self.arguments.bucket}/{self.work.name}")
        writer = self.project("writer", [self.arguments.torch])
        cold = build(self.arguments.cukiln, "cold: cukiln, writing", writer, *cache, "--remote-cache-mode", "write")
        print(f"  {json.loads(cold.stdout)['transferred']['sent']} bytes sent")
        toolchains = json.loads(run(self.arguments.cukiln, "cache", "--json").stdout)["toolchains"]["path"]
        library = next(writer.glob("build/*/*.so"))
        for number in range(5):
            runner = self.project(f"runner{number}", [self.arguments.torch])
            shutil.rmtree(Path(toolchains, "hashes"))
            warm = build(self.arguments.cukiln, "empty runner: cukiln", runner, *cache)
            print(f"  {json.loads(warm.stdout)['transferred']['fetched']} bytes fetched")
            if next(runner.glob("build/*/*.so")).read_bytes() != library.read_bytes():
                raise SystemExit("the runner's library is not the writer's")
        self.same_code("cukiln", library)

    def bucket_peer(self) -> None:
        store = {
            "SCCACHE_BUCKET": self.arguments.bucket,
            "SCCACHE_S3_KEY_PREFIX": f"{self.work.name}-sccache",
            "SCCACHE_ENDPOINT": os.environ["AWS_ENDPOINT_URL"],
            "SCCACHE_REGION": os.environ.get("AWS_REGION", "us-east-1"),
        }
        with patch.dict(os.environ, store):
            self.sccache("kernel-builder+sccache+S3")

    def further(self) -> None:
        """Builds for each of the other torches in turn, and last for the first, with one cache."""
        versions = [*self.arguments.other_torch, self.arguments.torch]
        folder = self.project("further", versions)
        for version in versions:
            variant = f"torch{version.replace('.', '')}-*"
            self.cukiln(f"torch {version}: cukiln", folder, "--variant", variant)
            self.same_code(f"torch {version}", next(folder.glob(f"build/{variant}/*.so")))

    def edits(self, folder: Path) -> Iterator[str]:
        """Makes two edits to the first kernel file that build.toml lists, and names each when it is made."""
        source = folder / re.findall(r'"([^"]+\.cu)"', (folder / "build.toml").read_text())[0]
        source.write_text(re.sub(r"(__global__[^{]*\{)", r"\1 __nanosleep(1);", source.read_text(), count=1))
        yield "an edit in a kernel"
        source.write_text(source.read_text() + "__global__ void added(int* x) { *x = 1; }\n")
        yield "a new kernel"

    def local(self) -> None:
        ours, flags = self.project("local", [self.arguments.torch]), ("--python", sys.executable, "--gpu", "9.0")
        self.cukiln("first build: cukiln --local", ours, *flags)
        for edit in self.edits(ours):
            self.cukiln(f"after {edit}: cukiln --local", ours, *flags)

    def local_peer(self) -> None:
        theirs = self.project("one-architecture", [self.arguments.torch])
        text = re.sub(r"cuda-capabilities = \[.*?\]", "", (theirs / "build.toml").read_text(), flags=re.S)
        (theirs / "build.toml").write_text(
            text.replace('backend = "cuda"', 'backend = "cuda"\ncuda-capabilities = ["9.0"]')
        )
        command, env = self.configure(theirs)
        run(*command, env=env)
        # It compiles the whole file after any edit, so one is enough.
        show(f"after {next(self.edits(theirs))}: kernel-builder", run(*command, env=env))


def main() -> None:
    cases = ["cold", "peer", "plain", "sccache", "further", "local", "local_peer"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path)
    parser.add_argument(
        "--cases", nargs="+", choices=[*cases, "no_slice", "advise", "bucket", "bucket_peer"], default=cases
    )
    parser.add_argument("--bucket", default="team", help="at AWS_ENDPOINT_URL, with the AWS_… credentials")
    parser.add_argument("--cukiln", default="cukiln")
    parser.add_argument("--kernel-builder", default="kernel-builder")
    parser.add_argument("--sccache", default="sccache")
    parser.add_argument("--torch", default=OWN_TORCH, help="another than this Python's serves only cukiln's cases")
    parser.add_argument("--other-torch", nargs="+", default=["2.13", "2.14"], help="with the C++ standard of --torch")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(arguments, Path(work))
        for case in arguments.cases:
            getattr(bench, case)()


if __name__ == "__main__":
    main()
