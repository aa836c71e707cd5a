"""Finds the `mcp-valet` program."""

import errno
import os
import shutil
from functools import cache
from importlib import metadata

NAME = "mcp-valet"


def find_binary() -> str:
    found = os.environ.get("MCP_VALET_BIN") or _from_wheel() or shutil.which(NAME)
    if not found:
        fix = "not installed beside this package nor on PATH; set MCP_VALET_BIN"
        raise FileNotFoundError(errno.ENOENT, fix, NAME)
    return found


@cache
def _from_wheel() -> str | None:
    """The copy that came with this package, which is not on PATH unless its venv is active."""
    try:
        files = metadata.files(NAME) or []
    except metadata.PackageNotFoundError:
        return None
    paths = (os.path.abspath(file.locate()) for file in files if file.name == NAME)
    return next(filter(os.path.isfile, paths), None)
