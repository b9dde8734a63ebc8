"""The vocab step: shards count, and one merge numbers the items."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

import orjson

from batchmill import vocabulary
from batchmill.cache.manifest import VOCAB_FILE
from batchmill.errors import quoted
from batchmill.kinds.text import tokenized
from batchmill.kinds.text.samples import NUMBER
from batchmill.pipeline.stage import Facts
from batchmill.pipeline.store import Blob, Output
from batchmill.tabular.cells import name_key
from batchmill.words.tokens import Tokens

SPECIALS = ("<pad>", "<start>", "<eos>", "<unk>")
PAD, START, EOS, UNK = range(4)
LABELS = "labels"
OUTSIDE_TAG = "O"

Vocab = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Numbering:
    names: Mapping[str, str]  # from the positional name that shards use to the vocabulary's own
    min_count: int
    max_vocab: int
    labels: Sequence[str] | None
    label_order: str
    crf_labels: bool  # tags are framed by <pad>, <start> and <eos>


def count_shard(out: Output, *, samples: Mapping[str, Blob], wanted: Sequence[str]) -> Facts:
    found = tokenized.read(samples)
    for name in wanted:
        if name == "char":
            out.part(name, vocabulary.count_rows(found.cells("word").rewritten(list)))
        elif name != LABELS:
            out.part(name, vocabulary.count_rows(found.cells(name)))
        elif LABELS in found.spellings:  # several targets share the first one's labels
            out.part(name, vocabulary.count_rows(Tokens(found.columns["labels 0"], found.spellings[LABELS])))
    return {}


def merge_shard(out: Output, *, counts: Sequence[Mapping[str, Blob]], numbering: Numbering) -> Facts:
    vocab = {}
    for counted_as, name in numbering.names.items():
        merged = vocabulary.merge_counts(shard[counted_as].view() for shard in counts if counted_as in shard)
        if name != LABELS:
            frequent = vocabulary.most_frequent(merged, numbering.max_vocab, numbering.min_count)
            vocab[name] = list(dict.fromkeys([*SPECIALS, *frequent]))
        elif numbering.labels:
            vocab[name] = framed_labels(numbering.labels, numbering.crf_labels)
        else:
            labels = vocabulary.most_frequent(merged)
            vocab[name] = framed_labels(
                _sorted(labels) if numbering.label_order == "sorted" else labels, numbering.crf_labels
            )
    return write_vocab(out, vocab)


def framed_labels(labels: Sequence[str], for_crf: bool) -> list[str]:
    return list(dict.fromkeys([SPECIALS[PAD], *labels, SPECIALS[START], SPECIALS[EOS]] if for_crf else labels))


def write_vocab(out: Output, vocab: Vocab) -> Facts:
    out.file(VOCAB_FILE, orjson.dumps(vocab, option=orjson.OPT_INDENT_2))
    return {"sizes": {name: len(items) for name, items in vocab.items() if name != LABELS}, LABELS: vocab.get(LABELS)}


def _value(label: str) -> Decimal | None:
    try:
        return Decimal(label) if NUMBER.fullmatch(label) else None
    except InvalidOperation:  # an exponent beyond any use
        return None


def _sorted(labels: Sequence[str]) -> list[str]:
    values = {label: _value(label) for label in labels}
    all_numbers = all(value is not None for value in values.values())
    return sorted(labels, key=lambda label: (values[label] or 0 if all_numbers else 0, label))


def alike_labels(labels: Sequence[str]) -> Iterator[str]:
    """Labels that differ only in letter case, spacing or the spelling of a number."""
    groups = defaultdict(list)
    for label in labels:
        groups[name_key(label) if (value := _value(label)) is None else value].append(label)
    return (" and ".join(map(quoted, group[:3])) for group in groups.values() if len(group) > 1)
