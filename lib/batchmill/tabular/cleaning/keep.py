"""The step `keep`: only rows with the given values stay."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from batchmill.errors import BadRow, quoted
from batchmill.pipeline.ledger import Ledger
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output
from batchmill.tabular.asked import Asked
from batchmill.tabular.cells import Cell, cell_of
from batchmill.tabular.index import DROPPED, read_rows
from batchmill.tabular.index_facts import IndexFacts
from batchmill.tabular.rewriting import rewrite_chunk
from batchmill.tabular.rows import Row
from batchmill.tabular.spellings import NUMBER

_NUMBER = re.compile(rf"{NUMBER.pattern}|[-+]?inf")
_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]{1,30}")


@dataclass(frozen=True)
class Rule:
    """A cell passes if it has one of the values, or else lies between the bounds. All are kept as text, for the key."""

    column: str
    texts: Sequence[str] = ()
    numbers: Sequence[str] = ()  # match in any spelling
    flags: Sequence[str] = ()  # true and false, which match in any letter case
    bounds: Sequence[str] = ()


def rules_of(keep: Mapping[str, Any], class_names: Mapping[str, Sequence[str]]) -> list[Rule]:
    return [_rule(column, given, class_names.get(column, ())) for column, given in keep.items()]


def _rule(column: str, given: Any, class_names: Sequence[str]) -> Rule:
    if isinstance(given, dict):
        return Rule(column, bounds=[str(given.get("min", -math.inf)), str(given.get("max", math.inf))])
    values = given if isinstance(given, list) else [given]
    texts = [value.strip() for value in values if isinstance(value, str)]
    ids = [number for number, name in enumerate(class_names) if name in texts]
    return Rule(
        column,
        texts=[text for text in texts if text not in class_names],
        numbers=[str(value) for value in [*values, *ids] if type(value) in (int, float)],
        flags=[str(cell_of(value, column)) for value in values if isinstance(value, bool)],
    )


@shard("tabular.keep")
def keep_rows(out: Output, *, chunk: Blob, rules: Sequence[Rule], asked: Asked) -> IndexFacts:
    tests = [(asked.columns.index(rule.column), _Test(rule)) for rule in rules]
    dropped = Ledger()
    kept = []
    for number, row in read_rows(chunk, asked):
        try:
            causes = () if row.fault else (test.cause(row.cells[position]) for position, test in tests)
            cause = next(filter(None, causes), None)
        except BadRow as error:
            kept.append((number, Row(row.line, fault=str(error))))
            continue
        if cause:
            dropped.reject(number=row.line, cause=cause)
        else:
            kept.append((number, row))
    dropped.write_rejects(out, DROPPED)
    return replace(rewrite_chunk(out, chunk, kept, asked), dropped_rows=dropped.rejected)


class _Test:
    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self._texts = set(rule.texts)
        self._numbers = set(map(_number, rule.numbers)) - {None}
        self._bounds = [_number(bound) or 0 for bound in rule.bounds]

    def cause(self, cell: Cell) -> str | None:
        """Why the row is dropped, or None if it stays. A list passes if any of its items does."""
        items = cell if isinstance(cell, list) else [cell or ""]
        passes = self._is_within if self._bounds else self._is_listed
        if any(passes(item.strip()) for item in items):
            return None
        return f"dropped by `keep`, as `{self._rule.column}` is {quoted(cell) if cell else 'empty'}"

    def _is_listed(self, text: str) -> bool:
        if text in self._texts or text.lower() in self._rule.flags:
            return True
        return bool(self._numbers) and _number(text) in self._numbers

    def _is_within(self, text: str) -> bool:
        if text.lower() in ("", "nan"):
            return False
        number = _number(text)
        if number is None:
            raise BadRow(f"`{self._rule.column}` is {quoted(text)}, and `keep` needs a number with no mark but a point")
        return self._bounds[0] <= number <= self._bounds[1]


def _number(text: str) -> float | None:
    """A long whole number keeps all its digits."""
    if _WHOLE_NUMBER.fullmatch(text):
        return int(text)
    return float(text) if _NUMBER.fullmatch(text) else None
