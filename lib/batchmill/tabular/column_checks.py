"""Whether each file of a split has the columns that are asked of it. A file without any columns is passed over."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from batchmill.errors import InputError
from batchmill.tabular.cells import listed
from batchmill.tabular.reader import Needs
from batchmill.tabular.steps import FileFacts


class _Columns(NamedTuple):
    names: list[str]  # all of a file's
    present: set[str]  # the wanted ones that it has


def first_lack(of_files: Iterable[FileFacts], columns: Sequence[str], is_transformed: bool) -> str | None:
    """A sentence on the first file that lacks one of these columns."""
    when = " after `transform`" if is_transformed else ""
    for file, (names, present) in _by_file(of_files).items():
        missing = [column for column in columns if column not in present]
        if names and missing:
            return f"{file} has no column `{missing[0]}`{when}; it has {listed(names)}"
    return None


def check_forms(of_files: Sequence[FileFacts], needs: Needs) -> None:
    if any(facts.bad_rows and not facts.sound_rows for _, facts in of_files):
        return  # the causes of those rows say more
    for file, (names, present) in _by_file(of_files).items():
        if names and not any(map(present.issuperset, needs.forms)):
            forms = "; or ".join(" and ".join(f"`{column}`" for column in form) for form in needs.forms)
            raise InputError(f"{file} needs the columns {forms}. It has {listed(names)}. {needs.layout}")


def _by_file(of_files: Iterable[FileFacts]) -> dict[str, _Columns]:
    by_file: dict[str, _Columns] = {}
    for file, facts in of_files:
        names, present = by_file.get(file, _Columns([], set()))
        by_file[file] = _Columns(names or facts.names, present.union(facts.present))
    return by_file
