"""Times cukiln's own work: `plan` and an unchanged rebuild of a generated project, or `inspect` on torch's library."""

from __future__ import annotations

import argparse
import json
import tempfile
from pathlib import Path

from measure import median, run, show

SOURCES_IN_A_SECTION = 50


def generate(folder: Path, sources: int, cuda_sources: int, variants: int, torch: Path) -> None:
    """Writes a project of tiny kernels. Its torch versions are one torch under many names, to save downloads."""
    folder.mkdir()
    (folder / "binding.cpp").write_text('#include "registration.h"\nREGISTER_EXTENSION(TORCH_EXTENSION_NAME)\n')
    build = '[general]\nname = "many"\nbackends = ["cuda"]\n[torch]\nsrc = ["binding.cpp"]\n'
    for first in range(0, sources, SOURCES_IN_A_SECTION):
        (folder / f"s{first}").mkdir()
        numbers = range(first, min(first + SOURCES_IN_A_SECTION, sources))
        paths = {f"s{first}/k{n}.{'cu' if n < cuda_sources else 'cpp'}": n for n in numbers}
        for path, n in paths.items():
            kernel = "__global__ " if n < cuda_sources else ""
            (folder / path).write_text(f"{kernel}void k{n}(int* x) {{ *x = {n}; }}\n")
        build += f'[kernel.s{first}]\nbackend = "cuda"\ncuda-capabilities = ["9.0"]\nsrc = {json.dumps(list(paths))}\n'
        build += 'cuda-flags = ["-std=c++14", "-O0"]\n'
    (folder / "build.toml").write_text(build)
    settings = ""
    for minor in range(12, 12 + variants):
        home = folder.parent / f"torch{minor}"
        home.mkdir()
        (home / "version.py").write_text(f"__version__ = '2.{minor}.0'\ncuda = '13.0'\n")
        for name in ("include", "lib"):
            (home / name).symlink_to(torch / name)
        settings += f'[[variant]]\ntorch = "2.{minor}"\ncuda = "13.0"\ntorch-home = "{home}"\n'
    (folder / "cukiln.toml").write_text(settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cukiln", default="cukiln")
    parser.add_argument("--sources", type=int, default=400)
    parser.add_argument("--cuda-sources", type=int, default=400, help="the others are C++, which builds sooner")
    parser.add_argument("--variants", type=int, default=6)
    parser.add_argument("--work", type=Path, help="keeps the generated project and its cache here, for the next run")
    parser.add_argument("--inspect", action="store_true", help="time `inspect` and cuobjdump instead")
    arguments = parser.parse_args()
    cukiln = arguments.cukiln
    installed = Path(json.loads(run(cukiln, "cache", "--json").stdout)["toolchains"]["path"], "installed")
    torch, toolkit = (next(installed.glob(f"{name}-*"), None) for name in ("torch-2.12", "cuda-13.0"))
    if torch is None or toolkit is None:
        raise SystemExit("run `cukiln build kernels/tile-ops` first, which installs the toolchains")

    if arguments.inspect:
        library = torch / "lib/libtorch_cuda.so"
        show("cukiln inspect libtorch_cuda.so", median(cukiln, "inspect", library))
        show("cuobjdump --list-elf", run(toolkit / "bin/cuobjdump", "--list-elf", library))
        return
    with tempfile.TemporaryDirectory() as temporary:
        work = arguments.work or Path(temporary)
        project, env = work / "many", {"CUKILN_CACHE_DIR": str(work / "cache")}
        if not project.exists():
            work.mkdir(exist_ok=True)
            generate(project, arguments.sources, arguments.cuda_sources, arguments.variants, torch)
        show(f"plan, {arguments.sources} sources", median(cukiln, "plan", project))
        run(cukiln, "build", project, env=env)
        unchanged = median(cukiln, "build", project, "--json", env=env)
        ran = sum(count["run"] for count in json.loads(unchanged.stdout)["steps"].values())
        show(f"unchanged, {arguments.sources} sources x {arguments.variants} variants", unchanged, f"{ran} steps")


if __name__ == "__main__":
    main()
