"""Prints the variant that an installed bundle picks here, if any. The argument is its package of variants."""

import contextlib
import os
import runpy
import sys
import sysconfig

folder = os.path.join(sysconfig.get_path("platlib"), sys.argv[1])
chooser = runpy.run_path(os.path.join(folder, "_choose.py"))
with contextlib.suppress(ImportError):
    print(chooser["pick"](os.path.join(folder, "_variants"))["name"])
