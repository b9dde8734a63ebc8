"""Writing a commented recipe for data that has none yet."""

import json
import math
import os
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from batchmill.errors import InputError, counted, printable
from batchmill.guessing.guess import Guess, Look, Setting
from batchmill.guessing.look import look_at
from batchmill.recipe.file_keys import not_utf8
from batchmill.registry import find_kind, kind_names
from batchmill.storage.remote_path import RemotePath
from batchmill.tabular.cells import listed

COMMENT_WIDTH = 110
_HOLD_OUT = ["# To take a tenth of `train` for validation:", "# [splits.val]", '# from = "train"', "# fraction = 0.1"]


@dataclass(frozen=True)
class DraftRecipe:
    text: str
    findings: list[str]  # what was found and what was guessed, for the console


def draft_recipe(data: Path, folder: Path) -> DraftRecipe:
    """`folder` is where the recipe will lie. Both paths are absolute."""
    if fault := not_utf8(data):
        raise InputError(f"the data is {fault}")
    look = look_at(data)
    kind, guess = _best_guess(data, look)
    settings = [Setting("kind", kind), *guess.settings, *look.reading, *_allowance(look, guess)]
    found = [f"The columns are {listed([column.name for column in look.columns])}."] if look.columns else []

    comments = [line for sentence in found for line in textwrap.wrap(printable(sentence), COMMENT_WIDTH)]
    lines = ["# Written by `batchmill init`. A comment marks each guess; check those."]
    lines += [f"# {comment}" for comment in comments]
    lines += _lines(settings, folder)
    for split, own in guess.splits.items():
        lines += ["", f"[splits.{split}]", *_lines(own, folder)]
    if list(guess.splits) == ["train"]:
        lines += ["", *_HOLD_OUT]

    guessed = [setting for group in (settings, *guess.splits.values()) for setting in group if setting.why]
    findings = [*found, f"The splits are {listed(list(guess.splits))}."]
    if look.left_out:
        findings.append(f"The recipe leaves out {listed(list(map(str, look.left_out)))}.")
    findings.append("Guessed:")
    findings += [f"  {line}" for line in _lines(guessed, folder)]
    return DraftRecipe("\n".join(lines) + "\n", findings)


def _best_guess(data: Path, look: Look) -> tuple[str, Guess]:
    guesses = {name: guess for name in kind_names() if (guess := find_kind(name).guess(look))}
    if not guesses:
        raise InputError(
            f"{data} has no column of texts or photos; it has {listed([column.name for column in look.columns])}. "
            "Start from an example instead: batchmill init KIND"
        )
    best = min(guesses, key=lambda name: guesses[name].is_last_resort)
    return best, guesses[best]


def _allowance(look: Look, guess: Guess) -> list[Setting]:
    """Twice the share of bad rows among those that were looked at, which may be only some."""
    rows = list(zip(*(column.values for column in guess.needed), strict=True))
    bad = look.unreadable + len([row for row in rows if any(value is None or value == "" for value in row)])
    if not bad:
        return []
    total = len(rows) + look.unreadable
    share = min(math.ceil(200 * bad / total) / 100, 1.0)
    return [Setting("max_bad_rows", share, f"{counted(bad, 'row')} of {total:,} cannot be used; the build lists them")]


def _lines(settings: Sequence[Setting], folder: Path) -> Iterator[str]:
    for key, value, why in settings:
        comment = f"  # {printable(why)}" if why else ""
        yield f"{key} = {_toml(value, folder)}{comment}"


def _toml(value: object, folder: Path) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item, folder)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(_toml(item, folder) for item in value) + "]"
    if isinstance(value, Path):
        value = _from_folder(value, folder)
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _from_folder(path: Path, folder: Path) -> str:
    """Relative, so that the two can move together, unless they lie far apart."""
    if isinstance(path, RemotePath):
        return str(path)
    relative = Path(os.path.relpath(path, folder))
    if relative.parts.count("..") > 2:
        return str(path)
    return f"./{relative}" if str(relative).startswith("~") else str(relative)
