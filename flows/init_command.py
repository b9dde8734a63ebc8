"""`batchmill init`: a kind's example, or a recipe for the user's own data."""

import shlex
import shutil
from pathlib import Path

from batchmill.errors import InputError, printable, quoted, suggest
from batchmill.recipe.toml_file import DEFAULT_FILE
from batchmill.registry import find_kind, kind_names
from batchmill.storage.paths import local_path
from batchmill.storage.remote import Remote, is_url
from batchmill.storage.remote_path import named_url
from batchmill.storage.remote_view import start_view


def run_init(source: str, target: Path | None) -> None:
    """A kind's name wins over a file of that name."""
    if source in kind_names():
        _copy_example(source, local_path(target or source, "the folder"))
        return
    if is_url(source):
        _write_recipe_for_url(source, target)
        return
    data = local_path(source, "the data").expanduser()
    if not data.exists():
        raise InputError(f"{quoted(source)} is no file or folder, and an unknown kind; {suggest(source, kind_names())}")
    _write_recipe(data.parent.resolve() / data.name if data.is_file() else data.resolve(), target)


def _copy_example(kind: str, folder: Path) -> None:
    example = find_kind(kind).example
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already holds something. Name a new folder: batchmill init {kind} FOLDER")
    # File by file: an installed example may be read-only, and the copy should not be.
    for file in example.rglob("*"):
        if file.is_file():
            target = folder / file.relative_to(example)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
    print(f"Wrote {folder / DEFAULT_FILE} and its data. Next: batchmill build {shlex.quote(str(folder))}")


def _write_recipe_for_url(url: str, target: Path | None) -> None:
    start_view()
    data = named_url(url)
    if not data.exists():
        raise InputError(f"{data} does not exist.")
    _write_recipe(data, target)
    remote = Remote.of(url)
    if remote.user or remote.query:
        print("The recipe leaves out the URL's password and query. Add them there if the server needs them.")


def _write_recipe(data: Path, target: Path | None) -> None:
    from batchmill.api.drafting import draft_recipe

    stem = data.name.lstrip(".").partition(".")[0] or "data"
    recipe = local_path(target or f"{stem}.toml", "the recipe")
    if recipe.suffix != ".toml":
        recipe /= DEFAULT_FILE
    if recipe.exists():
        raise InputError(f"{recipe} exists already. Name another: batchmill init {shlex.quote(str(data))} NAME.toml")
    draft = draft_recipe(data, recipe.parent.resolve())
    recipe.parent.mkdir(parents=True, exist_ok=True)
    recipe.write_text(draft.text, encoding="utf-8")
    print(printable("\n".join(draft.findings)))
    print(printable(f"Wrote {recipe}. Next: batchmill build {shlex.quote(str(recipe))}"))
