"""What a build says about a corpus and the files that it points at."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from batchmill.errors import bullets, counted, quoted
from batchmill.kinds.region_text.corpus import ODDITIES, OddRows, SpanFacts
from batchmill.kinds.region_text.indexing import FileFacts
from batchmill.kinds.region_text.needed_files import KeyedFile, Role
from batchmill.pipeline.handles import Finished
from batchmill.sources.inputs import Span

ID_NOUNS = {"labels": "picture", "answers": "question", "features": "picture"}
MAX_UNQUOTED_DIGITS = 59


def describe_id(role: Role, row_id: str) -> str:
    """Such as `picture 42`."""
    is_number = row_id.isascii() and row_id.isdigit() and len(row_id) <= MAX_UNQUOTED_DIGITS
    return f"{ID_NOUNS[role]} {row_id if is_number else quoted(row_id)}"


def missing_ids_hint(files: Sequence[KeyedFile], searches: Sequence[Finished[FileFacts]]) -> str:
    """To follow a list of bad rows."""
    lines = []
    for file, search in zip(files, searches, strict=True):
        if missing := search.facts.missing:
            wanted = counted(search.blobs["places"].rows, ID_NOUNS[file.role])
            line = f"{missing:,} of {wanted} {'is' if missing == 1 else 'are'} missing from {file.path}"
            if search.facts.first_id:
                line += f", whose first id is {quoted(search.facts.first_id[0])}"
            lines.append(line)
    return f"\nIn all:{bullets(lines)}" if lines else ""


def file_notes(files: Sequence[KeyedFile], file_facts: Sequence[FileFacts]) -> list[str]:
    """One note for each sort of finding, however many files have it."""
    places = defaultdict(list)
    for file, facts in zip(files, file_facts, strict=True):
        for finding, place in _findings(file, facts):
            places[finding].append(place)
    return [f"{finding}:{bullets(places[finding])}" for finding in places]


def _findings(file: KeyedFile, facts: FileFacts) -> Iterator[tuple[str, str]]:
    """Each finding, and where it was made."""
    if facts.unreadable_map:
        yield "id maps that are no JSON object of row numbers are ignored", str(file.id_map)
    if facts.stale:
        yield (
            "rows are found by their first column, which an id map disagrees with",
            f"{file.id_map}, for {counted(facts.stale, 'id')}",
        )
    if aliases := facts.aliases:
        example = f"line {aliases.line}, which starts {quoted(aliases.id)}"
        yield (
            "ids that are in no first column are found by their id map, so check that it is current",
            f"{file.id_map}, for {counted(aliases.total, 'id')}, such as at {example}",
        )
    if cut := facts.cut:
        yield (
            "rows that are cut short are passed over for a whole one with the same id",
            f"{file.path}, line {cut.line}, {describe_id(file.role, cut.id)} ({counted(cut.total, 'row')} in all)",
        )


MOST_DATASETS_NAMED = 10  # in a note


def describe_left_out(span_facts: Sequence[SpanFacts], has_chunk_range: bool) -> str | None:
    """The end of a sentence whose subject is the split."""
    total = sum(facts.left_out for facts in span_facts)
    if not total:
        return None
    by_dataset = Counter[str]()
    for facts in span_facts:
        by_dataset.update(facts.left_out_of)
    counts = [f"{count:,} of {quoted(dataset)}" for dataset, count in by_dataset.most_common(MOST_DATASETS_NAMED)]
    settings = "`corpus` or `chunks`" if has_chunk_range else "`corpus`"
    return f"passes over {counted(total, 'row')} outside {settings}: {', '.join(counts)}"


def oddity_notes(tsv: Path, spans: Sequence[Span], span_facts: Sequence[SpanFacts]) -> Iterator[str]:
    for oddity, remark in ODDITIES.items():
        total = 0
        first_lines = []
        for span, facts in zip(spans, span_facts, strict=True):
            odd_rows: OddRows | None = getattr(facts, oddity)
            if odd_rows:
                total += odd_rows.rows
                first_lines.append(span.lines_before + odd_rows.first)
        if total:
            yield f"{tsv}, line {first_lines[0]}: {remark}, in {counted(total, 'row')}"
