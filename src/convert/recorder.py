"""Lets the real setuptools and torch build a wheel, and writes down each compile and link in place of running it.

Only the GPUs are made up. `Recording` in recording.rs describes the result.
"""

from __future__ import annotations

import configparser
import email
import email.utils
import hashlib
import importlib
import json
import os
import platform
import shlex
import subprocess
import sys
import sysconfig
import threading
import traceback
import types
import urllib.error
import urllib.request
import zipfile
from collections.abc import Callable
from typing import Any

# These would compile for real, and what they do is in no extension.
OTHER_BUILD_TOOLS = {"cargo", "cmake", "make", "meson", "ninja"}
QUERIES = {"--version", "-version", "--help", "-E", "-t"}


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replaces a function by `wrapper`, which gets the original before the arguments."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *arguments, **options: wrapper(original, *arguments, **options))


def make_empty(path: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb"):
        pass


def refuse_wheels(urlopen: Callable[..., Any], request: Any, *arguments: Any, **options: Any) -> Any:
    """A script that finds no finished wheel to download builds one."""
    url = getattr(request, "full_url", request)
    if url.endswith(".whl"):
        raise urllib.error.HTTPError(
            url, 404, "cukiln records a build from source", email.message_from_string(""), None
        )
    return urlopen(request, *arguments, **options)


def is_torchs_check() -> bool:
    """Whether nvcc is being asked for its version by torch, which does that in every build."""
    return any(frame.f_code.co_name == "_check_cuda_version" for frame, _ in traceback.walk_stack(None))


def people(message: Any, role: str) -> list[dict[str, str]]:
    """The authors or the maintainers of a wheel, as `[project]` has them."""
    addresses = [pair for pair in email.utils.getaddresses(message.get_all(f"{role}-email", [])) if pair[1]]
    name = message.get(role, "")
    if name and len(addresses) == 1 and not addresses[0][0]:
        return [{"name": name, "email": addresses[0][1]}]
    listed = [{"name": own, "email": address} if own else {"email": address} for own, address in addresses]
    return [{"name": name}, *listed] if name else listed


def read_wheel(path: str) -> dict[str, object]:
    with zipfile.ZipFile(path) as wheel:
        names = [name for name in wheel.namelist() if not name.endswith("/") and "/__pycache__/" not in name]
        contents = {name: wheel.read(name) for name in names}
    info = next(name for name in contents if name.endswith(".dist-info/METADATA")).removesuffix("METADATA")
    message = email.message_from_string(contents[info + "METADATA"].decode())
    entry_points = configparser.ConfigParser(delimiters=("=",), interpolation=None)
    entry_points.optionxform = str  # type: ignore[assignment, method-assign]
    entry_points.read_string(contents.get(info + "entry_points.txt", b"").decode())
    return {
        "files": {
            name: hashlib.sha256(data).hexdigest() for name, data in contents.items() if not name.startswith(info)
        },
        "fields": {name.lower(): message.get_all(name) for name in message},
        "description": message.get_payload(),
        "authors": people(message, "Author"),
        "maintainers": people(message, "Maintainer"),
        "entry_points": {group: dict(entry_points[group]) for group in entry_points.sections()},
    }


class Recorder:
    """`cuda` is the toolkit's version, and `gpus` are the capabilities of the GPUs that the script is shown."""

    def __init__(self, is_asked_by_project: Callable[[], bool], cuda: str, gpus: list[tuple[int, int]]) -> None:
        self.is_asked_by_project = is_asked_by_project
        # What the script has asked about its machine.
        self.asked: set[str] = set()
        self.extensions: dict[str, dict[str, Any]] = {}
        # The extension that each thread is building.
        self.building: dict[int, dict[str, Any]] = {}
        self.python_flags = shlex.split(" ".join(sysconfig.get_config_vars("CFLAGS", "CCSHARED")))
        self.given_arch_list = os.environ.get("TORCH_CUDA_ARCH_LIST")

        torch = importlib.import_module("torch")
        # The torch that is built for this toolkit says so.
        torch.version.cuda = cuda
        self.show_gpus(torch, gpus)
        self.watch(torch.version, "cuda", "toolkit")
        self.watch(torch, "__version__", "torch")
        self.watch(platform, "machine", "processor")
        importlib.import_module("setuptools")
        build_ext = importlib.import_module("distutils.command.build_ext").build_ext
        wrap(build_ext, "run", self.note_extensions)
        wrap(build_ext, "build_extension", self.build_extension)
        wrap(subprocess.Popen, "__init__", self.start)
        wrap(urllib.request, "urlopen", refuse_wheels)

    def watch(self, module: types.ModuleType, name: str, subject: str) -> None:
        """Notes it when the script reads an attribute of a module."""

        def get(_: object) -> object:
            if self.is_asked_by_project():
                self.asked.add(subject)
            return vars(module)[name]

        attribute = property(get, lambda _, value: vars(module).update({name: value}))
        module.__class__ = type("Watched", (type(module),), {name: attribute})

    def show_gpus(self, torch: Any, gpus: list[tuple[int, int]]) -> None:
        def capability(device: Any = None) -> tuple[int, int]:
            major, minor = gpus[device if isinstance(device, int) else 0]
            return major, minor

        def properties(device: Any = None) -> object:
            major, minor = capability(device)
            return types.SimpleNamespace(name=f"GPU {major}.{minor}", major=major, minor=minor, total_memory=16 << 30)

        vars(torch.cuda).update(is_available=lambda: True, device_count=lambda: len(gpus), current_device=lambda: 0)
        vars(torch.cuda).update(get_device_capability=capability, get_device_properties=properties)
        vars(torch.cuda).update(get_device_name=lambda device=None: "GPU {}.{}".format(*capability(device)))
        for name in ("get_device_capability", "get_device_properties"):
            self.watch(torch.cuda, name, "gpu")

    def described(self, extension: Any) -> dict[str, Any]:
        flags = extension.extra_compile_args or []
        lists = flags.values() if isinstance(flags, dict) else [flags]
        own = [str(flag) for flags in lists for flag in flags]
        return self.extensions.setdefault(extension.name, {"own_flags": own, "commands": [], "link": []})

    def note_extensions(self, run: Callable[..., Any], command: Any) -> Any:
        """torch is about to add its own flags to the script's."""
        for extension in command.extensions or []:
            self.described(extension)
        return run(command)

    def build_extension(self, build: Callable[..., Any], command: Any, extension: Any) -> Any:
        described = self.building[threading.get_ident()] = self.described(extension)
        described["module"] = module = command.get_ext_fullname(extension.name).replace("/", ".")
        described["file"] = command.get_ext_filename(module)
        described["keeps_arch_list"] = os.environ.get("TORCH_CUDA_ARCH_LIST") == self.given_arch_list
        # It may take an object of another extension to be up to date.
        command.force = command.compiler.force = True
        try:
            return build(command, extension)
        finally:
            del self.building[threading.get_ident()]

    def record(self, words: list[str], folder: str, extension: dict[str, Any]) -> bool:
        """Writes down a command if it is one that builds the extension, and makes its outputs as empty files."""
        if os.path.basename(words[0]) == "ninja" and QUERIES.isdisjoint(words):
            for entry in json.loads(subprocess.check_output([words[0], "-t", "compdb"], cwd=folder)):
                if entry["command"]:
                    self.record(shlex.split(entry["command"]), folder, extension)
            return True
        if "-o" not in words[:-1]:
            return False
        if "-shared" in words:
            extension["link"] = words[1:]
        elif "-dlink" not in words:
            extension["commands"].append({"directory": folder, "arguments": words})
        make_empty(os.path.join(folder, words[words.index("-o") + 1]))
        return True

    def start(self, start: Callable[..., None], process: object, args: Any, *arguments: Any, **options: Any) -> None:
        """Stands before the start of every child process."""
        words = (
            os.fsdecode(args).split() if isinstance(args, (str, bytes, os.PathLike)) else list(map(os.fsdecode, args))
        )
        program = os.path.basename(words[0]) if words else ""
        if program == "nvcc" and not {"-V", "--version"}.isdisjoint(words) and not is_torchs_check():
            self.asked.add("toolkit")
        # A compile may be started by a thread that the building one has made.
        extension = self.building.get(threading.get_ident()) or next(iter(self.building.values()), None)
        if (
            words
            and extension is not None
            and self.record(words, os.path.abspath(options.get("cwd") or "."), extension)
        ):
            args = ["true"]
        elif program in OTHER_BUILD_TOOLS and QUERIES.isdisjoint(words):
            sys.exit(f"error: cukiln cannot record what the script builds with {program}")
        start(process, args, *arguments, **options)

    def recording(self, wheel: str) -> dict[str, object]:
        return {
            "extensions": [extension for extension in self.extensions.values() if "module" in extension],
            "python_flags": self.python_flags,
            "asked": sorted(self.asked),
            "wheel": read_wheel(wheel),
        }
