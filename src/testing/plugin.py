"""The pytest plugin of `cukiln test`.

It makes the tests import the installed package, skips those that need a GPU where there is none, and writes the
report that `TestCounts` in results.rs describes.
"""

from __future__ import annotations

import collections
import importlib.machinery
import importlib.util
import json
import os
import pathlib
import re
import sys
import sysconfig
from collections.abc import Generator
from typing import Any

import pytest

PACKAGE = os.environ["CUKILN_TEST_PACKAGE"]
# An ordinary Python project names its own.
NAMESPACE = os.environ.get("CUKILN_TEST_NAMESPACE", r"(?!aten::)\w+")
HAS_GPU = os.environ["CUKILN_TEST_GPU"] == "1"
SITE_PACKAGES = sysconfig.get_path("platlib")
NEEDS_GPU = "needs a GPU"
# What torch, CUDA and Triton say when they are asked for a GPU and have none.
NO_GPU_ERRORS = re.compile(
    "Found no NVIDIA driver|No CUDA GPUs are available|Torch not compiled with CUDA|no CUDA-capable device"
    "|NVIDIA driver on your system is too old|CUDA driver version is insufficient|0 active drivers"
)
# When one test has several reports, the last of these counts.
OUTCOMES = ["passed", "skipped", "need_gpu", "failed"]

outcomes: dict[str, str] = {}
# Whether the running test has tried to initialise CUDA.
asked_for_gpu = False


class InstalledFirst:
    """Finds the package in the environment, whatever pytest or a `conftest.py` puts on `sys.path`."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        if name not in PACKAGE.split():
            return None
        return importlib.machinery.PathFinder.find_spec(name, [SITE_PACKAGES])


def redirect_hub_loader() -> None:
    """Otherwise `kernels.get_kernel` would fetch the published build, and the tests would pass for that."""
    repo_id = os.environ.get("CUKILN_TEST_REPO_ID")
    if repo_id is not None:
        entries = [os.environ.get("LOCAL_KERNELS"), f"{repo_id}={SITE_PACKAGES}/{PACKAGE}"]
        os.environ["LOCAL_KERNELS"] = ":".join(filter(None, entries))


sys.meta_path.insert(0, InstalledFirst)
redirect_hub_loader()


def is_gpu_only_op(message: str) -> bool:
    """Whether a test fell back to the CPU, and then called one of this variant's ops that is for the GPU alone."""
    refused = re.search(f"Could not run '({NAMESPACE}::[^']+)' with arguments from the 'CPU' backend", message)
    if refused is None:
        return False
    has_kernel = sys.modules["torch"]._C._dispatch_has_kernel_for_dispatch_key
    return bool(has_kernel(refused[1], "CUDA"))


def lacks_gpu(error: BaseException | None) -> bool:
    """Whether an error, or one that it names as its cause, comes from the lack of a GPU."""
    if HAS_GPU:
        return False
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if NO_GPU_ERRORS.search(str(error)) or is_gpu_only_op(str(error)):
            return True
        error = error.__cause__
    return False


def mark_as_needing_gpu(report: Any) -> None:
    report.outcome = "skipped"
    report.longrepr = (report.fspath, 0, f"Skipped: {NEEDS_GPU}")
    vars(report).pop("wasxfail", None)


def record(report: Any) -> None:
    outcome = report.outcome
    if report.skipped and not HAS_GPU and isinstance(report.longrepr, tuple):
        if re.search("gpu|cuda", report.longrepr[2], re.IGNORECASE):
            outcome = "need_gpu"
    if outcome in OUTCOMES:
        outcomes[report.nodeid] = max(outcome, outcomes.get(report.nodeid, outcome), key=OUTCOMES.index)


def write_report() -> None:
    counts = collections.Counter(outcomes.values())
    pathlib.Path(os.environ["CUKILN_TEST_REPORT"]).write_text(json.dumps(counts))


def watch_cuda_initialisation() -> None:
    """A test that expects an error, as with `pytest.raises`, would pass by the wrong one where there is no GPU."""
    import torch

    initialise = torch.cuda._lazy_init

    def watched() -> None:
        global asked_for_gpu
        asked_for_gpu = True
        initialise()

    torch.cuda._lazy_init = watched


def load_initial_conftests() -> Generator[None, object, object]:
    try:
        return (yield)
    except Exception as error:
        if not lacks_gpu(error):
            raise
    # The suite's own `conftest.py` needs a GPU, so nothing can be collected.
    outcomes["conftest.py"] = "need_gpu"
    write_report()
    raise SystemExit(0)


def make_collect_report() -> Generator[None, Any, object]:
    report = yield
    raised = getattr(getattr(report, "call", None), "excinfo", None)
    if report.failed and raised is not None and lacks_gpu(raised.value):
        mark_as_needing_gpu(report)
    return report


def make_test_report(call: Any) -> Generator[None, Any, object]:
    global asked_for_gpu
    report = yield
    raised = None if call.excinfo is None else call.excinfo.value
    passed_without_gpu = asked_for_gpu and call.when == "call" and report.passed
    # A fixture that only tidies the GPU up afterwards says nothing of the test.
    if call.when == "teardown" and lacks_gpu(raised):
        report.outcome = "passed"
    elif passed_without_gpu or lacks_gpu(raised):
        mark_as_needing_gpu(report)
    asked_for_gpu = False
    return report


# These wrap pytest's own hooks. As decorators, they would hide the functions' types where pytest is not installed.
wrapper = pytest.hookimpl(wrapper=True, tryfirst=True)
pytest_load_initial_conftests = wrapper(load_initial_conftests)
pytest_make_collect_report = wrapper(make_collect_report)
pytest_runtest_makereport = wrapper(make_test_report)


def pytest_configure(config: Any) -> None:
    # Unless told otherwise, pytest would also collect the tests of vendored libraries.
    if config.args_source == config.ArgsSource.INVOCATION_DIR:
        config.args = [folder for folder in ("tests", "test") if os.path.isdir(folder)] or config.args


def pytest_collection_finish(session: Any) -> None:
    if session.items and not HAS_GPU and importlib.util.find_spec("torch") is not None:
        watch_cuda_initialisation()


def pytest_collectreport(report: Any) -> None:
    if not report.passed:
        record(report)


def pytest_runtest_logreport(report: Any) -> None:
    if report.when == "call" or not report.passed:
        record(report)


def pytest_sessionfinish(session: Any) -> None:
    # Under pytest-xdist, the controller has the reports of all workers.
    if not hasattr(session.config, "workerinput"):
        write_report()
