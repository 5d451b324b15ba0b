"""cukiln as a build backend, by PEP 517 and PEP 660. Each hook runs the program.

A project may hold a copy of this file, so that building it asks no package index for cukiln.
"""

from __future__ import annotations

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from typing import Optional, Union

Settings = Optional[Mapping[str, Union[str, list[str]]]]

# In the paths of the environments that pip, build and uv make for one build.
_BUILD_ENVIRONMENT = re.compile(r"/(pip-)?build-env-|/builds-v\d+/")


def _program() -> str:
    """The one that was installed with cukiln's package, or else beside this Python, or else the one on PATH."""
    try:
        files = importlib.metadata.files("cukiln") or []
    except importlib.metadata.PackageNotFoundError:
        files = []
    installed = [str(file.locate()) for file in files if file.name == "cukiln"]
    installed.append(os.path.join(os.path.dirname(sys.executable), "cukiln"))
    program = next((path for path in installed if os.path.isfile(path)), shutil.which("cukiln"))
    if program is None:
        raise SystemExit(
            "error: this project is built with cukiln, which is not on PATH; "
            "install it from its git repository or from a wheel of it, since no package index has it"
        )
    return program


def _is_made_for_this_build() -> bool:
    """Whether this interpreter's packages are the build's own, and not those of the environment to install into."""
    if _BUILD_ENVIRONMENT.search(sys.prefix):
        return True
    # Other tools name such environments otherwise, and give them a torch only where the project asks for one.
    with open("pyproject.toml", encoding="utf-8-sig", errors="replace") as file:
        asks_for_torch = re.search(r"""(?m)^\s*requires\s*=\s*\[[^]]*["']torch(?![\w-])""", file.read()) is not None
    return asks_for_torch and sys.prefix.startswith(tempfile.gettempdir() + os.sep)


def _run(hook: str, folder: str, settings: Settings) -> str:
    command = [_program(), "backend", hook, os.path.abspath(folder), "--python", sys.executable]
    if _is_made_for_this_build():
        command.append("--isolated")
    for key, values in (settings or {}).items():
        command += [f"--setting={key}={value}" for value in ([values] if isinstance(values, str) else values)]
    environment = dict(os.environ)
    # pip runs the target's own interpreter, and hides its packages by these variables.
    if _BUILD_ENVIRONMENT.search(environment.get("PYTHONPATH", "")):
        del environment["PYTHONPATH"]
        environment.pop("PYTHONNOUSERSITE", None)
    finished = subprocess.run(command, env=environment, stdout=subprocess.PIPE, encoding="utf-8")
    if finished.returncode != 0:
        raise SystemExit(finished.returncode)
    return finished.stdout.strip()


def build_wheel(wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None) -> str:
    return _run("wheel", wheel_directory, config_settings)


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    return _run("editable", wheel_directory, config_settings)


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    return _run("sdist", sdist_directory, config_settings)


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: Settings = None) -> str:
    return _run("metadata", metadata_directory, config_settings)


prepare_metadata_for_build_editable = prepare_metadata_for_build_wheel
