"""Which files may share a chunk, and how their facts are summed up.

Some readings are decided for each file, and later stages take one reading for a whole chunk. So only files that are
read alike share one.
"""

from collections.abc import Hashable, Iterable
from dataclasses import replace

from batchmill.tabular.index_facts import IndexFacts, Share


def reading_of(facts: IndexFacts) -> Hashable:
    """It is equal for files whose cells are read alike."""
    printed = [column for column, profile in facts.profiles.items() if profile.holds_printed_lists]
    named = [(column, *profile.class_names) for column, profile in facts.profiles.items() if profile.class_names]
    return frozenset(printed), frozenset(named)


def summed(of_files: Iterable[Share]) -> list[Share]:
    """Of one chunk's files. Those that a check on columns would tell apart stay apart, so that it can name them."""
    by_columns: dict[Hashable, Share] = {}
    for share in of_files:
        facts = share.facts
        has_only_bad_rows = facts.bad_rows > 0 and facts.sound_rows == 0
        columns = bool(facts.names), tuple(facts.present), has_only_bad_rows
        first = by_columns.get(columns)
        by_columns[columns] = Share(first.file, _sum(first.facts, facts)) if first else share
    return list(by_columns.values())


def _sum(first: IndexFacts, second: IndexFacts) -> IndexFacts:
    both = {column: first.profiles[column] + own for column, own in second.profiles.items() if column in first.profiles}
    return replace(
        first,
        profiles=first.profiles | second.profiles | both,
        spreads={column: spread + second.spreads[column] for column, spread in first.spreads.items()},
        sound_rows=first.sound_rows + second.sound_rows,
        bad_rows=first.bad_rows + second.bad_rows,
    )
