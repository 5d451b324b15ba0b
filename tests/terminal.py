"""Runs a command on an 80-column terminal, types Ctrl-C once a text shows, and prints the screen before and after.

Usage: terminal.py TEXT COMMAND...
"""

import json
import os
import pty
import sys
import termios

import pyte

screen = pyte.Screen(80, 24)
stream = pyte.ByteStream(screen)
child, terminal = pty.fork()
if child == 0:
    termios.tcsetwinsize(0, (24, 80))
    os.execve(sys.argv[2], sys.argv[2:], {**os.environ, "TERM": "xterm"})


def shown():
    return "\n".join(line.rstrip() for line in screen.display).strip()


during = None
try:
    while data := os.read(terminal, 1 << 16):
        stream.feed(data)
        if during is None and sys.argv[1] in shown():
            during = shown()
            os.write(terminal, b"\x03")
except OSError:
    pass  # The command has closed the terminal.
print(json.dumps({"during": during, "after": shown(), "status": os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])}))
