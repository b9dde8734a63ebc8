"""What finding rows has to say of the label, answer and feature files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from batchmill.errors import bullets, counted, quoted
from batchmill.kinds.region_text.needed_files import NOUNS, KeyedFile
from batchmill.kinds.region_text.selection import named
from batchmill.pipeline.store import Receipt


def missing_ids(files: Sequence[KeyedFile], found: Sequence[Receipt]) -> str:
    lines = [
        f"{missing:,} of {counted(receipt.blobs['places'].rows, NOUNS[file.role])} "
        f"{'is' if missing == 1 else 'are'} missing from {file.path}"
        + "".join(f", whose first id is {quoted(key)}" for key in receipt.facts["first_id"])
        for file, receipt in zip(files, found, strict=True)
        if (missing := receipt.facts["missing"])
    ]
    return f"\nIn all:{bullets(lines)}" if lines else ""


def file_notes(files: Sequence[KeyedFile], found: Sequence[Receipt]) -> Iterator[str]:
    """One note for each sort of finding, however many files have it."""
    lines = defaultdict(list)
    for file, facts in zip(files, (receipt.facts for receipt in found), strict=True):
        if facts.get("unreadable_map"):
            lines["id maps that are no JSON object of row numbers are ignored"].append(str(file.id_map))
        if facts.get("stale"):
            said = f"{file.id_map}, for {counted(facts['stale'], 'id')}"
            lines["rows are found by their first column, which an id map disagrees with"].append(said)
        if "aliases" in facts:
            count, line, key = facts["aliases"]
            said = f"{file.id_map}, for {counted(count, 'id')}, such as at line {line}, which starts {quoted(key)}"
            lines["ids that are in no first column are found by their id map, so check that it is current"].append(said)
        if "cut" in facts:
            count, line, key = facts["cut"]
            said = f"{file.path}, line {line}, {named(file.role, key)} ({counted(count, 'row')} in all)"
            lines["rows that are cut short are passed over for a whole one with the same id"].append(said)
    return (f"{finding}:{bullets(places)}" for finding, places in lines.items())
