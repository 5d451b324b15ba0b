"""Times a matrix on a simulated farm: many copies of one source, whose remote steps take what the first copy's took.

All that cukiln does on this machine is real. Run it with a Python that has buildstream and zstandard, on a machine that
is doing nothing else.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import os
import re
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from measure import copy_project, install_toolchains
from simulated_farm import PROGRAMS, Farm


def with_copies(arguments: argparse.Namespace, to: Path, numbers: range) -> Path:
    """The project, with copies of the source as its only CUDA files."""
    project = copy_project(arguments.project, to)
    source = Path(arguments.source)
    copies = [str(source.with_stem(f"copy_{number:03}")) for number in numbers]
    for copy in copies:
        (project / copy).write_bytes((project / source).read_bytes())

    def replacement(listed: re.Match[str]) -> str:
        return "".join(f'"{copy}", ' for copy in copies) if listed[1] == arguments.source else ""

    build_toml = project / "build.toml"
    build_toml.write_text(re.sub(r'"([^"]+\.(?:cu|cpp))",?', replacement, build_toml.read_text()))
    return project


def has_ended(child: subprocess.Popen[bytes]) -> bool:
    """Leaves the child's entry in /proc."""
    return os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


async def build(arguments: argparse.Namespace, project: Path, url: str) -> None:
    """Compiles the copies, which cannot be linked together, and shows what that took."""
    summary_file, trace_file = Path(f"{project}.json"), Path(f"{project}.trace.json")
    command = [arguments.cukiln, "build", project, "--json", "--section", arguments.section, "--trace", trace_file]
    command += ["--quiet", "--remote-executor", url, "--remote-jobs", str(arguments.workers)]
    start, farms_start = time.perf_counter(), time.process_time()
    with summary_file.open("w") as out:
        child = subprocess.Popen(command, env={**os.environ, "CUKILN_CACHE_DIR": f"{project}.cache"}, stdout=out)
    peak_kilobytes = 0
    while not has_ended(child):
        resident = re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text())
        peak_kilobytes = max(peak_kilobytes, *map(int, resident), 0)
        await asyncio.sleep(0.1)
    wall = time.perf_counter() - start
    ticks = Path(f"/proc/{child.pid}/stat").read_text().split()[13:17]
    user, system, childrens_user, childrens_system = (int(tick) / os.sysconf("SC_CLK_TCK") for tick in ticks)
    if child.wait() != 0:
        raise SystemExit("the build failed")

    summary = json.loads(summary_file.read_text())
    if any(summary["steps"][kind]["run"] for kind in (*PROGRAMS, "host")):
        raise SystemExit("the farm failed, and steps ran here")
    print(f"  {wall:.0f} s wall; local compilers {childrens_user + childrens_system:.0f} s CPU")
    print(f"  cukiln itself {user + system:.0f} s CPU, {peak_kilobytes / 1024:.0f} MB")
    print(f"  the simulator {time.process_time() - farms_start:.0f} s CPU")
    print("  " + ", ".join(f"{size / 1e6:.0f} MB {way}" for way, size in summary["transferred"].items()))
    seconds: Counter[str] = Counter()
    for step in json.loads(trace_file.read_text())["traceEvents"]:
        seconds[step["cat"]] += step["dur"] / 1e6
    for kind, total in seconds.most_common(10):
        count = summary["steps"][kind]
        print(f"  {kind}: {count['run']} here, {count['remote']} remote, {total:.0f} s", flush=True)


async def simulate(arguments: argparse.Namespace, work: Path) -> None:
    seconds = {kind: float(value) for kind, value in (pair.split("=") for pair in arguments.seconds)}
    farm = Farm(arguments.workers, arguments.latency, seconds)
    first = with_copies(arguments, work / "first", range(1))
    install_toolchains(arguments.cukiln, first)
    async with farm.serving() as url:
        print("Recording one copy", flush=True)
        await build(arguments, first, url)
        for kind in sorted({kind for kind, _ in farm.recordings}):
            taken = [f"{each.result().cpu_seconds:.1f}" for form, each in farm.recordings.items() if form[0] == kind]
            print(f"  CPU seconds of {kind}: {' '.join(taken)}")
        recorded = set(farm.recordings)
        farm.compressed_blobs.clear()

        print(f"Simulating {arguments.copies} copies", flush=True)
        await build(arguments, with_copies(arguments, work / "copies", range(1, arguments.copies + 1)), url)
        print(f"  workers: {farm.worker_seconds:.0f} s in all, at most {farm.most_busy_workers} at once")
        # A pass is preprocessed on the farm only while the client is busy, so its first run there may come late.
        # There is still only one for each pass, which is fewer than the other steps of a copy.
        late = [kind for kind, _ in set(farm.recordings) - recorded]
        if set(late) - {"preprocess"} or len(late) > len(recorded):
            raise SystemExit("some steps had no recording, and so ran on this machine")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path)
    parser.add_argument("section")
    parser.add_argument("source", help="as build.toml lists it")
    parser.add_argument("--cukiln", default="cukiln")
    parser.add_argument("--copies", type=int, default=56)
    parser.add_argument("--workers", type=int, default=500)
    parser.add_argument("--latency", type=float, default=0.05)
    parser.add_argument("--seconds", nargs="+", default=[], metavar="STEP=SECONDS", help="times of another project")
    with tempfile.TemporaryDirectory() as work:
        asyncio.run(simulate(parser.parse_args(), Path(work)))


if __name__ == "__main__":
    main()
