"""Loading a user's script from copies of its files, so that it gives the same result in any process.

It is no protection: the script can do all that its user can.
"""

import contextlib
import importlib
import importlib.util
import inspect
import os
import random
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from batchmill.errors import InputError, suggest
from batchmill.storage.forks import thread_lock
from batchmill.tabular.cleaning.scripts import Script

MODULE = "batchmill_transform"  # the script's `__name__`
TRACEBACK_CHARS = 4000
SCRIPT_ERRORS = (Exception, SystemExit)


@dataclass(frozen=True)
class Loaded:
    script: Script
    folder: Path  # holds the copies
    call: Callable[[dict[str, Any]], object]
    line: int  # on which the function is defined

    @property
    def place(self) -> str:
        return f"{self.script.top.value / self.script.main}, line {self.line}"


@contextlib.contextmanager
def loaded(script: Script, seed: int) -> Iterator[Loaded]:
    """Anew for each shard, so that nothing that the script remembers reaches another."""
    with thread_lock("transform"), tempfile.TemporaryDirectory() as temporary:  # the lock guards the process's state
        folder = Path(temporary).resolve()
        for name, file in script.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(file.read())
        (folder / script.start).mkdir(parents=True, exist_ok=True)
        with (
            contextlib.chdir(folder / script.start),
            contextlib.redirect_stdout(sys.stderr),  # standard output is for `--json`
            _importing_from(script, folder),
            _seeded(seed),
        ):
            yield _load(script, folder)


def described(error: BaseException, script: Script, folder: Path) -> str:
    """The user's own traceback, with the paths of their files in place of the copies'."""
    summary = traceback.TracebackException.from_exception(error)
    own = [position for position, frame in enumerate(summary.stack) if frame.filename.startswith(str(folder))]
    del summary.stack[: min(own, default=len(summary.stack))]
    text = "".join(summary.format()).replace(str(folder), str(script.top.value)).rstrip()
    text = text.removeprefix("Traceback (most recent call last):\n")  # which would look like a crash of batchmill
    if isinstance(error, FileNotFoundError):
        text += "\nThe script sees only the files that `transform_files` lists."
    return text[-TRACEBACK_CHARS:]


def _load(script: Script, folder: Path) -> Loaded:
    path = script.top.value / script.main
    spec = importlib.util.spec_from_file_location(MODULE, folder / script.main)
    assert spec and spec.loader
    module = sys.modules[MODULE] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except SCRIPT_ERRORS as error:
        raise InputError(f"{path} cannot be loaded:\n{described(error, script, folder)}") from None
    function = getattr(module, script.function, None)
    if not callable(function):
        functions = [name for name, value in vars(module).items() if inspect.isfunction(value)]
        raise InputError(f"{path} has no function `{script.function}`; {suggest(script.function, functions)}")
    options = deepcopy(script.options.value)
    line = getattr(getattr(inspect.unwrap(function), "__code__", None), "co_firstlineno", 1)
    ready = Loaded(script, folder, partial(function, **options), line)
    try:
        inspect.signature(function).bind({}, **options)
    except TypeError as error:
        raise InputError(
            f"{ready.place}: `{script.function}` should take a row and `transform_options`: {error}"
        ) from None
    return ready


@contextlib.contextmanager
def _importing_from(script: Script, folder: Path) -> Iterator[None]:
    """A notebook may have imported an older form of a module that the script uses, so those are hidden meanwhile.

    Afterwards nothing that came from the copies is left, even if the script has added their folders to `sys.path`.
    """
    beside_script = (folder / script.main).parent
    own_names = {MODULE}
    for entry in beside_script.iterdir():
        if entry.suffix == ".py" or any(entry.rglob("*.py")):
            own_names.add(entry.stem)
    originals = {str(script.top.value / name) for name in script.files}
    hidden = _take_modules(own_names | _packages_with(originals.__contains__))
    earlier_path = list(sys.path)
    sys.path.insert(0, str(beside_script))
    try:
        yield
    finally:
        _take_modules(own_names | _packages_with(lambda file: file.startswith(str(folder))))
        sys.modules.update(hidden)
        sys.path[:] = [entry for entry in sys.path if entry in earlier_path or not _lies_in(entry, folder)]
        for searched in [entry for entry in sys.path_importer_cache if _lies_in(entry, folder)]:
            del sys.path_importer_cache[searched]


def _packages_with(is_own: Callable[[str], bool]) -> set[str]:
    """The top names of the modules whose files pass. Asking a lazy module for an attribute could import much."""
    modules = [(name, module) for name, module in list(sys.modules.items()) if type(module) is ModuleType]
    return {name.partition(".")[0] for name, module in modules if is_own(vars(module).get("__file__") or "")}


def _take_modules(packages: set[str]) -> dict[str, ModuleType]:
    packages = packages - sys.stdlib_module_names - {"__main__", "__mp_main__"}
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in packages}


def _lies_in(entry: str, folder: Path) -> bool:
    """A relative entry starts at the script's current folder."""
    return os.path.abspath(entry).startswith(str(folder))  # noqa: PTH100 (folds `..`)


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
