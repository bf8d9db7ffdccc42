"""On a node's PYTHONPATH, this signals a process when the node is about to do a chosen file operation.

The test arms it with a symbolic link whose target is `EVENT|TEXT IN ITS ARGUMENTS|SIGNAL|PID`.
A PID of 0 is the node itself.
"""

import os
import sys

_EVENTS = {"open", "os.mkdir", "os.link", "os.rename", "os.remove", "os.rmdir", "ctypes.dlsym"}
_WIRE = os.environ["TRIPWIRE"]


def _watch(event, arguments):
    if event in _EVENTS:
        try:
            wanted, text, signal, pid = os.readlink(_WIRE).split("|")
            if event == wanted and text in repr(arguments):
                os.symlink(str(os.getpid()), f"{_WIRE}-tripped")  # Only one node can.
                os.kill(int(pid) or os.getpid(), int(signal))
        except (FileNotFoundError, FileExistsError):
            pass


if "cutline.node" in sys.orig_argv:
    sys.addaudithook(_watch)
