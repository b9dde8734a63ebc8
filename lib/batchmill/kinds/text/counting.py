"""The vocab step: shards count, and one merge numbers the items."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import orjson

from batchmill.cache.manifest import VOCAB_FILE
from batchmill.columns.arrays import Columns, strings
from batchmill.kinds.text import tokenized
from batchmill.kinds.text.labels import NO_LABEL, one_spelling_each, sorted_labels
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Blob, Output
from batchmill.tokenizing import vocabulary
from batchmill.tokenizing.words.tokens import Tokens

SPECIALS = ("<pad>", "<start>", "<eos>", "<unk>")
PAD, START, EOS, UNK = range(4)
LABELS = "labels"
OF_ALL_TARGETS = "labels of all targets"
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


@shard("batchmill.kinds.text.counting.count_shard")
def count_shard(out: Output, *, samples: Mapping[str, Blob], wanted: Sequence[str]) -> Facts:
    found = tokenized.read(samples)
    for name in wanted:
        if name == "char":
            out.part(name, vocabulary.count_rows(found.cells("word").rewritten(list)))
        elif name != LABELS:
            out.part(name, vocabulary.count_rows(found.cells(name)))
        elif LABELS in found.spellings:
            out.part(name, vocabulary.count_rows(Tokens(found.columns["labels 0"], found.spellings[LABELS])))
            out.part(OF_ALL_TARGETS, vocabulary.count_rows(found.cells(LABELS)))
    return {}


@shard("batchmill.kinds.text.counting.merge_shard")
def merge_shard(out: Output, *, counts: Sequence[Mapping[str, Blob]], numbering: Numbering) -> Facts:
    vocab, respelled = {}, dict[str, str]()
    for counted_as, name in numbering.names.items():
        if name != LABELS:
            frequent = vocabulary.most_frequent(_merged(counts, counted_as), numbering.max_vocab, numbering.min_count)
            vocab[name] = list(dict.fromkeys([*SPECIALS, *frequent]))
        elif numbering.labels:
            vocab[name] = framed_labels(numbering.labels, numbering.crf_labels)
        else:
            labels, respelled = _counted_labels(counts, numbering.label_order)
            vocab[name] = framed_labels(labels, numbering.crf_labels)
    return write_vocab(out, vocab) | {"respelled": respelled}


def _merged(counts: Sequence[Mapping[str, Blob]], name: str) -> Columns:
    return vocabulary.merge_counts(shard[name].view() for shard in counts if name in shard)


def _counted_labels(counts: Sequence[Mapping[str, Blob]], order: str) -> tuple[list[str], dict[str, str]]:
    """The labels in order, and the label that each other spelling of one stands for."""
    of_first, of_all = _merged(counts, LABELS), _merged(counts, OF_ALL_TARGETS)
    label_of = one_spelling_each(of_all["item"].to_pylist())
    # By frequency, the first target orders its labels, and those that only later targets have follow.
    by_frequency: list[str] = []
    for counted in (of_first, of_all):
        items = strings([label_of[item] for item in counted["item"].to_pylist()])
        by_frequency += vocabulary.most_frequent(vocabulary.merge_counts([{"item": items, "count": counted["count"]}]))
    labels = [label for label in dict.fromkeys(by_frequency) if label != NO_LABEL]
    respelled = {spelling: label for spelling, label in label_of.items() if spelling != label}
    return sorted_labels(labels) if order == "sorted" else labels, respelled


def framed_labels(labels: Sequence[str], for_crf: bool) -> list[str]:
    return list(dict.fromkeys([SPECIALS[PAD], *labels, SPECIALS[START], SPECIALS[EOS]] if for_crf else labels))


def write_vocab(out: Output, vocab: Vocab) -> Facts:
    out.file(VOCAB_FILE, orjson.dumps(vocab, option=orjson.OPT_INDENT_2))
    return {"sizes": {name: len(items) for name, items in vocab.items() if name != LABELS}, LABELS: vocab.get(LABELS)}
