"""Compiles the CPU's hot loops into a wheel. Without a compiler, the wheel is pure Python, and torch serves."""

import runpy
import subprocess
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = Path("batchmill/compiled")


class CompileLoops(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        source_folder = Path(self.root, "lib", PACKAGE)
        compile_into = runpy.run_path(str(source_folder / "building.py"))["compile_into"]
        self._temporary = TemporaryDirectory()
        try:
            library = compile_into(source_folder if version == "editable" else Path(self._temporary.name))
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"The loops were not compiled, so torch will make the batches: {error}")
            return
        if version != "editable":
            build_data["force_include"][str(library)] = str(PACKAGE / library.name)
            build_data["pure_python"] = False
            # The library does not use Python's C interface, so it serves every version.
            build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")
