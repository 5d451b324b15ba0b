"""Imports an installed variant and reads its ops. `Import` in results.rs describes the report."""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import json
import os
import pathlib
import sys
from typing import Any

PACKAGE = os.environ["CUKILN_TEST_PACKAGE"]
PREFIX = os.environ.get("CUKILN_TEST_NAMESPACE", "") + "::"
TORCHS_NAMESPACES = ("aten::", "prim", "inductor", "_inductor", "c10d", "_c10d", "_dtensor::", "export::", "streams::")


def driver_finds_gpu() -> bool:
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


def without_implementation(schemas: list[Any]) -> list[str]:
    """The names of those ops that have a schema, and a kernel for no device."""
    import torch

    names = [f"{schema.name}.{schema.overload_name}".rstrip(".") for schema in schemas]
    # The text has one line `debug: registered at …` for the schema, and one like it for each kernel.
    return sorted(name for name in names if torch._C._dispatch_dump(name).count(": registered at") == 1)


def read_tvm_ffi(ops: Any, functions: list[str]) -> dict[str, object]:
    return {
        "no_gpu": None if driver_finds_gpu() else "the driver finds no GPU",
        "ops": sorted(name for name in functions if ops.implements_function(name)),
    }


def read_torch(ops: Any) -> dict[str, object]:
    import torch

    own = [schema for schema in torch._C._jit_get_all_schemas() if schema.name.startswith(PREFIX)]
    schemas = []
    for schema in own:
        # This is how callers reach the op.
        overloads = getattr(ops, schema.name.removeprefix(PREFIX))
        overload = getattr(overloads, schema.overload_name or "default")
        schemas.append(str(overload._schema).removeprefix(PREFIX))
    # Each of these texts starts with a line like `name: namespace::op`.
    dangling = [text.splitlines()[0].removeprefix("name: ") for text in torch._C._dispatch_find_dangling_impls()]
    return {
        "torch": str(torch.__version__),
        "no_gpu": None if torch.cuda.is_available() else "torch finds no GPU",
        "ops": sorted(schemas),
        "unimplemented": [name.removeprefix(PREFIX) for name in without_implementation(own)],
        "undefined": sorted(name.removeprefix(PREFIX) for name in dangling if name.startswith(PREFIX)),
    }


def read_python_project(extensions: list[str]) -> dict[str, object]:
    """Such a project names its own namespaces, so its ops are those that its import adds."""
    if importlib.util.find_spec("torch") is None:
        for name in PACKAGE.split():
            importlib.import_module(name)
        return read_tvm_ffi(None, [])
    import torch

    before = {str(schema) for schema in torch._C._jit_get_all_schemas()}
    dangling_before = set(torch._C._dispatch_find_dangling_impls())
    for name in [*PACKAGE.split(), *extensions]:
        importlib.import_module(name)
    imported = extensions + [name for name in os.environ["CUKILN_TEST_IF_IMPORTED"].split() if name in sys.modules]
    added = [schema for schema in torch._C._jit_get_all_schemas() if str(schema) not in before]
    # Importing more of torch registers ops of its own.
    own = [schema for schema in added if not schema.name.startswith(TORCHS_NAMESPACES)]
    ops = list({str(schema) for schema in own})
    ops += [f"{name}.{item}" for name in imported for item in dir(sys.modules[name]) if not item.startswith("_")]
    dangling = set(torch._C._dispatch_find_dangling_impls()) - dangling_before
    return {
        "torch": str(torch.__version__),
        "no_gpu": None if torch.cuda.is_available() else "torch finds no GPU",
        "ops": sorted(ops),
        "unimplemented": without_implementation(own),
        "undefined": sorted(text.splitlines()[0].removeprefix("name: ") for text in dangling),
    }


def probe() -> dict[str, object]:
    # The package comes first, since it must load without the help of an earlier import of its framework.
    try:
        if "CUKILN_TEST_EXTENSIONS" in os.environ:
            return read_python_project(os.environ["CUKILN_TEST_EXTENSIONS"].split())
        importlib.import_module(PACKAGE)
        ops = importlib.import_module(PACKAGE + "._ops").ops
    except ImportError as error:
        if type(error).__name__ != "UnsupportedGpuError":
            raise
        return {"refusal": str(error).splitlines()[0]}
    functions = os.environ.get("CUKILN_TEST_FUNCTIONS")
    return read_torch(ops) if functions is None else read_tvm_ffi(ops, functions.split())


pathlib.Path(os.environ["CUKILN_TEST_REPORT"]).write_text(json.dumps(probe()))
