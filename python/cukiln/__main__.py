"""`python -m cukiln` runs the program, also where pip has put it into a folder that is not on PATH."""

import os
import signal
import sys

from . import _program

if __name__ == "__main__":
    # Python ignores these signals, and the program and its compilers would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    program = _program()
    os.execv(program, [program, *sys.argv[1:]])
