"""ConceptNet's two files, and the relations and pruning that QA-GNN's models were trained with."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

from batchmill.errors import BadRow
from batchmill.sources.lines import BLOCK_BYTES, decoded
from batchmill.sources.streams import compression_of, unpacked

Layout = Literal["assertions", "english"]  # ConceptNet's own file, and the conceptnet.en.csv that QA-GNN makes of it

# The relations in the order of their ids, each with the others that are merged into it.
RELATIONS = {
    "antonym": ["distinctfrom"],
    "atlocation": ["locatednear"],
    "capableof": [],
    "causes": ["causesdesire", "motivatedbygoal"],
    "createdby": [],
    "isa": ["definedas", "instanceof"],
    "desires": [],
    "hassubevent": ["entails", "hasfirstsubevent", "haslastsubevent", "hasprerequisite", "mannerof"],
    "partof": ["hasa"],
    "hascontext": [],
    "hasproperty": [],
    "madeof": [],
    "notcapableof": [],
    "notdesires": [],
    "receivesaction": [],
    "relatedto": ["similarto", "synonym"],
    "usedfor": [],
}
REVERSED = ("hasa", "motivatedbygoal")  # these point the other way than the relation that they are merged into
PRUNED_RELATION = "hascontext"
PRUNED_CONCEPTS = ("make", "object", "people", "person", "take", "uk", "us")

_MERGED_INTO = {name: merged for merged, others in RELATIONS.items() for name in (merged, *others)}
_ENGLISH = "/c/en/"
_ASSERTION = re.compile(rb"/a/\[[^\t]*\t/r/")
_ENGLISH_LINE = re.compile(rb"([^\t]+\t){3}[-+.\deE]+\s*")


class Triple(NamedTuple):
    head: str
    relation: str
    tail: str


def layout_of(path: Path) -> Layout | None:
    """Neither file has a header, so the first line tells them from each other, and from a table."""
    with path.open("rb") as file, unpacked(path, file, compression_of(path)) as content:
        start = content.read(BLOCK_BYTES).removeprefix(b"\xef\xbb\xbf").lstrip()
    first_line = next(iter(start.splitlines()), b"")
    if _ASSERTION.match(first_line):
        return "assertions"
    return "english" if _ENGLISH_LINE.fullmatch(first_line) else None


def parse_english(line: bytes) -> Triple:
    cells = decoded(line).strip().split("\t")
    if len(cells) != 4:
        raise BadRow(f"has {len(cells)} cells between tabs, and not a relation, a head, a tail and a weight")
    relation, head, tail, _ = cells
    return Triple(head.strip(), relation.strip(), tail.strip())


def parse_assertion(line: bytes) -> Triple | None:
    """None for an assertion that the graph does not use."""
    cells = line.split(b"\t", 4)
    if len(cells) != 5:
        raise BadRow(f"has {len(cells)} cells between tabs, and an assertion has 5")
    if not (cells[2].startswith(b"/c/en/") and cells[3].startswith(b"/c/en/")):  # most lines end here, undecoded
        return None
    _, relation_uri, head_uri, tail_uri, _ = decoded(line).split("\t", 4)
    relation = relation_uri.rpartition("/")[2].lower()
    head, tail = _name(head_uri), _name(tail_uri)
    if relation not in _MERGED_INTO or not (_is_plain(head) and _is_plain(tail)):
        return None
    if relation in REVERSED:
        head, tail = tail, head
    return Triple(head, _MERGED_INTO[relation], tail)


def _name(uri: str) -> str:
    """Without the part of speech and the sense that may follow it."""
    return uri.removeprefix(_ENGLISH).partition("/")[0].lower()


def _is_plain(name: str) -> bool:
    return name.replace("_", "").replace("-", "").isalpha()
