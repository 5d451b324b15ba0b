"""Prints the licences of the code that is linked into cukiln for a Rust target, which a release must carry.

The texts come from the crates' own files, so they include those of bundled C libraries such as libgit2.
"""

from __future__ import annotations

import importlib.metadata
import json
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Crate = dict[str, Any]

LICENCE_FILE = re.compile(r"(licen[cs]e|copying|copyright|notice|unlicense$)(?!.*\.(rs|c|h|py)$)", re.IGNORECASE)
INTRODUCTION = """\
cukiln's program holds code from the projects below, each under its own licence.
The source of each crate, with any C library that it bundles, is in Rust's package registry
under the name and version given here.
"""


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], encoding="utf-8")


def linked_crates(target: str) -> list[Crate]:
    """Lists the dependencies, without those that only tests, build scripts and macros use."""
    tree = cargo("tree", "--target", target, "--edges", "normal,no-proc-macro", "--prefix", "none")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    crates = json.loads(cargo("metadata", "--format-version", "1", "--filter-platform", target))["packages"]
    return [crate for crate in crates if crate["source"] and (crate["name"], f"v{crate['version']}") in linked]


def folder_of(crate: Crate) -> Path:
    return Path(crate["manifest_path"]).parent


def licence_files(crates: list[Crate]) -> Iterator[tuple[str, Path]]:
    """Yields each licence file, with a line that says whose it is."""
    # Some crates name their licence and ship no text. The crate `spdx`, which cukiln uses, has every standard text.
    standard = next(folder_of(crate) for crate in crates if crate["name"] == "spdx") / "src/text/licenses"
    for crate in crates:
        folder, title = folder_of(crate), f"{crate['name']} {crate['version']} ({crate['license']})"
        files = sorted(path for path in folder.rglob("*") if LICENCE_FILE.match(path.name) and path.is_file())
        for path in files:
            yield f"{title}: {path.relative_to(folder)}", path
        if not files:
            authors = ", ".join(crate["authors"]) or "its authors"
            for name in re.split(r" OR | AND |/", re.sub(r"[()]", "", crate["license"])):
                yield f"{title}, copyright {authors}: the standard text", standard / name.strip()
    yield "Rust's standard library (MIT OR Apache-2.0), copyright the Rust Project Contributors", standard / "MIT"
    zig = Path(str(importlib.metadata.distribution("ziglang").locate_file("ziglang")))
    yield "Zig's compiler runtime", zig / "LICENSE"
    yield "LLVM's libunwind", zig / "lib/libunwind/LICENSE.TXT"


def main() -> None:
    owners_of_text = defaultdict(list)
    for owner, path in licence_files(linked_crates(sys.argv[1])):
        owners_of_text[path.read_text(encoding="utf-8", errors="replace").strip("\n")].append(owner)
    sections = ["\n".join(["=" * 80, *owners, "-" * 80, text, ""]) for text, owners in owners_of_text.items()]
    sys.stdout.buffer.write("\n".join([INTRODUCTION, *sections]).encode())


if __name__ == "__main__":
    main()
