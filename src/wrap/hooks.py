"""Calls one hook of a project's build backend, as PEP 517 has a frontend do it.

`Call` and `Answer` in backend.rs describe the file that it reads and the one that it writes.
"""

from __future__ import annotations

import functools
import importlib
import importlib.metadata
import json
import os
import sys
import sysconfig
from typing import Any

with open(sys.argv[1], encoding="utf-8") as _file:
    CALL: dict[str, Any] = json.load(_file)
STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def is_asked_by_project() -> bool:
    """Whether the caller's caller is the project's code, be it through the standard library."""
    frame: Any = sys._getframe(2)
    while frame is not None:
        path = os.path.abspath(frame.f_globals.get("__file__") or os.sep)
        if not path.startswith(STANDARD_LIBRARY) or "site-packages" in path:
            return path.startswith(CALL["project"] + os.sep)
        frame = frame.f_back
    return False


def watch_environment() -> list[str]:
    """Gives a list that gains each variable which the project's own code reads."""
    names: list[str] = []
    environment: Any = type(os.environ)
    get = environment.__getitem__

    def noting(self: object, name: str) -> Any:
        if self is os.environ and name not in names and is_asked_by_project() and not is_copying():
            names.append(name)
        return get(self, name)

    environment.__getitem__ = noting
    return names


def is_copying() -> bool:
    """Whether a variable is read only because all are, as for a child process."""
    reader = sys._getframe(2)
    is_library = reader.f_globals.get("__name__") in ("os", "collections.abc", "subprocess")
    return is_library and reader.f_code.co_name not in ("get", "getenv", "__contains__")


def is_missing(text: str) -> bool:
    """Whether a requirement asks for something that this environment lacks."""
    requirement = importlib.import_module("packaging.requirements").Requirement(text)
    if requirement.marker is not None and not requirement.marker.evaluate():
        return False
    try:
        version = importlib.metadata.version(requirement.name)
    except importlib.metadata.PackageNotFoundError:
        return True
    return bool(requirement.extras or requirement.url or not requirement.specifier.contains(version, prereleases=True))


def load_backend() -> Any:
    sys.path[:0] = [os.path.abspath(folder) for folder in CALL["backend_path"]]
    module, _, attributes = CALL["backend"].partition(":")
    return functools.reduce(getattr, filter(None, attributes.split(".")), importlib.import_module(module))


def main() -> None:
    answer: dict[str, object] = {"variables": watch_environment()}
    # A setting with one value is a text, as pip gives it.
    settings = {key: values[0] if len(values) == 1 else values for key, values in CALL["config_settings"].items()}
    recorder = None
    if CALL["recorder"] is not None:
        recorder = importlib.import_module("cukiln_recorder").Recorder(
            is_asked_by_project, **CALL["recorder"]["settings"]
        )
    backend = load_backend()
    if CALL["hook"] == "requirements":
        hook: Any = getattr(backend, "get_requires_for_build_wheel", lambda _: [])
        answer["missing"] = list(filter(is_missing, hook(settings or None)))
    else:
        answer["wheel"] = wheel = os.path.join(CALL["out"], backend.build_wheel(CALL["out"], settings or None))
        answer["recording"] = recorder and recorder.recording(wheel)
    with open(CALL["answer"], "w", encoding="utf-8") as file:
        json.dump(answer, file)


if __name__ == "__main__":
    main()
