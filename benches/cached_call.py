"""Times one cached call of nvcc, under `cukiln exec` and by the launcher alone, also with many entries in the cache."""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

from measure import run

CALLS = 21


def time_calls(command: list[str]) -> None:
    """Prints the median. The first call fills the cache, and does not count."""
    seconds = [run(*command).wall for _ in range(CALLS + 1)]
    print(f"{statistics.median(seconds[1:]) * 1000:.0f} ms", end="")


def add_entries(cache: Path, number: int) -> None:
    """Adds records of the usual size that no step asks for."""
    for _ in range(number):
        name = os.urandom(32).hex()
        path = cache / "steps-v1" / "steps" / name[:2] / name[2:]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(500))
    # Otherwise the disk is still writing them while the calls are timed.
    os.sync()


def main() -> None:
    if sys.argv[1:2] == ["--time"]:
        return time_calls(sys.argv[2:])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("torch", type=Path, help="the folder that holds torch's `include`")
    parser.add_argument("--cukiln", default="cukiln")
    parser.add_argument("--entries", type=int, default=100_000)
    arguments = parser.parse_args()
    timer = [sys.executable, __file__, "--time"]
    with tempfile.TemporaryDirectory() as folder:
        cache = Path(folder, "cache")
        env = {"CUKILN_CACHE_DIR": str(cache)}
        call = ["nvcc", "-std=c++20", f"-I{arguments.torch}/include", "-MD", "-o", f"{folder}/k.o", "-c"]
        for entries in (0, arguments.entries):
            add_entries(cache, entries)
            for header in ("cuda_runtime.h", "ATen/cuda/CUDAContext.h"):
                source = Path(folder, Path(header).name).with_suffix(".cu")
                source.write_text(f"#include <{header}>\n__global__ void k(int* x) {{ *x = 1; }}\n")
                served = run(arguments.cukiln, "exec", "--", *timer, *call, source, env=env).stdout
                alone = run(*timer, arguments.cukiln, *call, source, env=env).stdout
                print(f"{header}, {entries} further entries: {served} under exec, {alone} alone", flush=True)


if __name__ == "__main__":
    main()
