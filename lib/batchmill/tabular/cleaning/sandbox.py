"""Loading a user's script from copies of its files, so that it gives the same result in any process.

It is no protection: the script can do all that its user can.
"""

import contextlib
import importlib
import importlib.util
import inspect
import random
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from batchmill.errors import InputError, suggest
from batchmill.ops.forks import thread_lock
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
            _importing_from((folder / script.main).parent),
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
def _importing_from(folder: Path) -> Iterator[None]:
    """A notebook may have imported an older form of a module that the script uses, so those are hidden meanwhile."""
    own_names = {MODULE}
    for entry in folder.iterdir():
        if entry.suffix == ".py" or any(entry.glob("*.py")):
            own_names.add(entry.stem)
    own_names -= sys.stdlib_module_names

    def take_own_modules() -> dict[str, Any]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in own_names}

    hidden = take_own_modules()
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        for searched in [name for name in sys.path_importer_cache if name.startswith(str(folder))]:
            del sys.path_importer_cache[searched]
        take_own_modules()
        sys.modules.update(hidden)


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
