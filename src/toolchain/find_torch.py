"""Prints where this interpreter keeps its packages and its torch, without importing torch."""

import sys

# The working folder is not part of the environment, and may hold a `torch` or a `json` of its own.
sys.path = [entry for entry in sys.path if entry]

import importlib.util  # noqa: E402
import json  # noqa: E402
import os  # noqa: E402
import sysconfig  # noqa: E402

spec = importlib.util.find_spec("torch")
torch = os.path.dirname(spec.origin) if spec and spec.origin else None
about = {
    "executable": sys.executable,
    "site_packages": sysconfig.get_path("purelib"),
    "version": "{}.{}".format(*sys.version_info) + ("t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""),
    "torch": torch,
}
print(json.dumps(about))
