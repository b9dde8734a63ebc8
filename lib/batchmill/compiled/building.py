"""Compiling `loops.c`. The wheel's build runs this file by itself, so it imports only the standard library."""

import hashlib
import os
import platform
import shlex
import subprocess
import sys
from pathlib import Path

SOURCE = Path(__file__).with_name("loops.c")
FLAGS = ["-std=c11", "-O3", "-fwrapv", "-shared", "-fPIC"]  # integers wrap, as in torch


def library_name() -> str:
    """It names the source and the platform, so a library of other source is never loaded."""
    digest = hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:12]
    return f"loops-{digest}-{sys.platform}-{platform.machine()}.so"


def compile_into(folder: Path) -> Path:
    """With the compiler in `CC` and the flags in `CFLAGS`. Raises OSError or CalledProcessError."""
    library = folder / library_name()
    compiler = shlex.split(os.environ.get("CC") or "cc")
    more_flags = shlex.split(os.environ.get("CFLAGS", ""))
    subprocess.run([*compiler, *FLAGS, *more_flags, str(SOURCE), "-o", str(library)], check=True)
    return library


if __name__ == "__main__":
    print(compile_into(SOURCE.parent))
