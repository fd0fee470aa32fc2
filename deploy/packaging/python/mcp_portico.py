"""The `mcp-portico` command, which `uvx mcp-portico` looks for. `portico` is the binary itself."""

import os
import signal
import subprocess
import sys
from importlib.metadata import files


def main():
    binary = next(file for file in files("mcp-portico") if file.name in ("portico", "portico.exe"))
    command = [os.fspath(binary.locate()), *sys.argv[1:]]
    if os.name != "nt":
        os.execv(command[0], command)
    # Windows cannot replace a process. Its console sends Ctrl-C to the gateway too.
    signal.signal(signal.SIGINT, lambda *_: None)
    sys.exit(subprocess.call(command))
