"""Fails if files of `src` import each other in a circle, or a stage imports one below it in docs/architecture.md."""

from __future__ import annotations

import graphlib
import pathlib
import re
import sys
from collections.abc import Iterator

Path = tuple[str, ...]

ROOT = pathlib.Path(__file__).absolute().parent.parent
USE = re.compile(r"^\s*(pub(?:\([\w :]+\))? )?use ([^;]+);", re.MULTILINE)


def read_modules() -> dict[Path, str]:
    """The code of each module, without its comments and its tests."""
    modules = {}
    for file in (ROOT / "src").rglob("*.rs"):
        parts = tuple(part for part in file.relative_to(ROOT / "src").with_suffix("").parts if part != "mod")
        if "tests" not in parts and parts not in (("lib",), ("main",)):
            modules[parts] = re.sub(r"//.*", "", file.read_text().split("#[cfg(test)]\nmod tests {")[0])
    return modules


MODULES = read_modules()


def leaves(tree: str) -> list[str]:
    """The paths in the tree of a `use`, such as `a::b` and `a::c` for `a::{b, c}`."""
    innermost = re.compile(r"([\w:]*)\{([^{}]*)\}")
    while "{" in tree:
        tree = innermost.sub(lambda m: ",".join(m[1] + item.strip() for item in m[2].split(",") if item.strip()), tree)
    return [path.split()[0] for path in tree.split(",")]


def absolute(module: Path, text: str) -> Path | None:
    """A path that is written in a module, from the crate's top. It is None for another crate's."""
    parts = [part for part in text.split("::") if part != "self"]
    if parts[0] == "crate":
        return tuple(parts[1:])
    levels = parts.count("super")
    if levels or (*module, parts[0]) in MODULES:
        return (*module[: len(module) - levels], *parts[levels:])
    return None


def used(module: Path, with_exports: bool) -> Iterator[Path]:
    """The paths that a module names. A `pub use` only passes a name on."""
    code = MODULES[module]
    texts = [leaf for public, tree in USE.findall(code) if with_exports or not public for leaf in leaves(tree)]
    if not with_exports:
        texts += re.findall(r"(?<!in )\b(?:crate|super)(?:::\w+)+", USE.sub("", code))
    return filter(None, (absolute(module, text) for text in texts))


def home(path: Path) -> Path:
    """The module that defines what a path names."""
    length = next((length for length in range(len(path), 0, -1) if path[:length] in MODULES), 0)
    if length in (0, len(path)):
        return path[:length]
    passed_on = (other for other in used(path[:length], True) if other[-1] == path[length] and other != path)
    return next(map(home, passed_on), path[:length])


def main() -> None:
    imports = {module: {home(path) for path in used(module, False)} - {module, ()} for module in MODULES}
    table = (ROOT / "docs/architecture.md").read_text().split("| stage |")[1].split("\n\n")[0]
    stages = [name for cell in re.findall(r"^\| (`.*?) \|", table, re.MULTILINE) for name in re.findall(r"\w+", cell)]
    faults = [f"the table of stages lacks `{name}`" for name in {module[0] for module in MODULES} - set(stages)]
    if not faults:
        pairs = ((module, other) for module, others in imports.items() for other in others)
        later = [(module, other) for module, other in pairs if stages.index(other[0]) > stages.index(module[0])]
        faults = [f"{'/'.join(module)} imports {'/'.join(other)}, of a later stage" for module, other in later]
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        faults.append("these import each other in a circle: " + ", ".join(map("/".join, error.args[1])))
    if faults:
        sys.exit("\n".join(faults))


main()
