"""A user's script and the files that it needs, as a shard's argument. Nothing here runs it."""

import ast
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from batchmill.errors import InputError
from batchmill.pipeline.stage import Aside
from batchmill.sources.copies import CopiedFile, copied
from batchmill.sources.inputs import Inputs
from batchmill.tabular.cleaning.keys import script_path
from batchmill.tabular.file_trees import names_below
from batchmill.tabular.options import Reading

MAX_FILES = 1000


@dataclass(frozen=True)
class Script:
    """All names start at the deepest folder that holds the recipe's folder and every file."""

    files: Mapping[str, CopiedFile]  # by name
    main: str
    function: str
    start: str  # the recipe's folder, in which the script runs
    spelled_options: str  # tells apart what JSON would not, such as a date and its text
    options: Aside[Mapping[str, object]]
    top: Aside[Path]


def script_of(reading: Reading, inputs: Inputs) -> Script:
    assert reading.transform
    main = script_path(reading.transform)
    paths = list(dict.fromkeys([main, *_listed_files(reading.transform_files or ())]))
    if len(paths) > MAX_FILES:
        raise InputError(f"`transform_files` has {len(paths):,} files, past the limit of {MAX_FILES:,}. Install them.")
    files = {path: copied(path, inputs) for path in paths}
    for path, file in files.items():
        if path.suffix == ".py":
            _check_imports(file, main.parent, paths)
    start = reading.folder or main.parent
    top = Path(os.path.commonpath([start, *(path.parent for path in paths)]))
    options = reading.transform_options or {}
    return Script(
        files={str(path.relative_to(top)): file for path, file in files.items()},
        main=str(main.relative_to(top)),
        function=reading.transform.rpartition(":")[2],
        start=str(start.relative_to(top)),
        spelled_options=repr(sorted(options.items())),
        options=Aside(options),
        top=Aside(top),
    )


def _listed_files(entries: Sequence[str]) -> Iterator[Path]:
    for path in map(Path, entries):
        if path.is_dir():
            yield from (path / name for name in names_below(path))
        else:
            yield path


def _check_imports(file: CopiedFile, folder: Path, listed: Sequence[Path]) -> None:
    """A module beside the script may be found on this machine, but an edit of it would go unseen."""
    try:
        tree = ast.parse(file.read(), str(file.path))
    except (SyntaxError, ValueError) as error:
        line = getattr(error, "lineno", None) or 1
        raise InputError(f"{file.path}, line {line}: {type(error).__name__}: {getattr(error, 'msg', error)}") from None
    for node in ast.walk(tree):
        for module in _imported_by(node):
            base = folder.joinpath(*module.split("."))
            for path in (base.with_name(f"{base.name}.py"), base / "__init__.py"):
                if path.is_file() and path not in listed:
                    raise InputError(f"{file.path} imports `{module}`, so add {path} to `transform_files`.")


def _imported_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and node.module and not node.level:
        return [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return []
