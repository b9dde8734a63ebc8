"""The vocab step: the final ids of words, characters, features and labels.

Either shards count the items and one merge numbers them, or a saved vocabulary is reused. Embeddings may follow.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation

import numpy as np
import orjson

from batchmill.cache.manifest import VOCAB_FILE
from batchmill.columns.arrays import Array, Columns, strings
from batchmill.errors import InputError
from batchmill.kinds.text.samples import NO_LABEL
from batchmill.kinds.text.saved_vocab import check_saved, read_saved
from batchmill.kinds.text.tables import EOS, LABELS, PAD, SPECIALS, START, Vocab
from batchmill.kinds.text.tokenized import Tokenized
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output
from batchmill.sources.inputs import InputFile
from batchmill.sources.streams import unpacked
from batchmill.tabular.spellings import NUMBER, plain_spelling
from batchmill.tokenizing import embeddings, vocabulary
from batchmill.tokenizing.words.tokens import Tokens

NOT_LISTED = -1  # from `label_ids`
VECTORS = "vectors"  # the embedding matrix lies in the blobs `vectors 0`, `vectors 1` and so on
VECTOR_PART_BYTES = 16 << 20
_FLOAT32_BYTES = 4
_OF_ALL_TARGETS = "labels of all targets"  # a blob of counts; `LABELS` has those of the first target alone


@dataclass(frozen=True)
class Numbering:
    """The recipe's say in which items get which ids."""

    names: Mapping[str, str]  # from the positional name that shards use to the vocabulary's own
    min_count: int
    max_vocab: int
    labels: Sequence[str] | None
    label_order: str
    crf_labels: bool  # tags are framed by <pad>, <start> and <eos>


@dataclass(frozen=True)
class VocabFacts:
    sizes: dict[str, int]  # of each vocabulary but the labels
    labels: list[str] | None
    respelled: dict[str, str] | None = None  # from a merge: the label that each other spelling of one stands for


@dataclass(frozen=True, kw_only=True)
class EmbeddingFacts(VocabFacts):
    found: int  # words that have a vector
    sought: int
    width: int
    parts: int


def _write_vocab(out: Output, vocab: Vocab) -> VocabFacts:
    out.file(VOCAB_FILE, orjson.dumps(vocab, option=orjson.OPT_INDENT_2))
    sizes = {name: len(items) for name, items in vocab.items() if name != LABELS}
    return VocabFacts(sizes, list(vocab[LABELS]) if LABELS in vocab else None)


# Counting.


@shard("batchmill.kinds.text.counting.count_shard")
def count_shard(out: Output, *, samples: Mapping[str, Blob], wanted: Sequence[str]) -> None:
    tokenized = Tokenized.read(samples)
    for name in wanted:
        if name == "char":
            out.part(name, vocabulary.count_rows(tokenized.cells("word").rewritten(list)))
        elif name != LABELS:
            out.part(name, vocabulary.count_rows(tokenized.cells(name)))
        elif LABELS in tokenized.spellings:
            of_first_target = Tokens(tokenized.columns["labels 0"], tokenized.spellings[LABELS])
            out.part(LABELS, vocabulary.count_rows(of_first_target))
            out.part(_OF_ALL_TARGETS, vocabulary.count_rows(tokenized.cells(LABELS)))


@shard("batchmill.kinds.text.counting.merge_shard")
def merge_shard(out: Output, *, counts: Sequence[Mapping[str, Blob]], numbering: Numbering) -> VocabFacts:
    vocab = {}
    respelled: dict[str, str] = {}
    for counted_as, name in numbering.names.items():
        if name != LABELS:
            frequent = vocabulary.most_frequent(_merged(counts, counted_as), numbering.max_vocab, numbering.min_count)
            vocab[name] = list(dict.fromkeys([*SPECIALS, *frequent]))
        elif numbering.labels:
            vocab[name] = _label_vocabulary(numbering.labels, numbering.crf_labels)
        else:
            labels, respelled = _counted_labels(counts, numbering.label_order)
            vocab[name] = _label_vocabulary(labels, numbering.crf_labels)
    return replace(_write_vocab(out, vocab), respelled=respelled)


def _merged(counts: Sequence[Mapping[str, Blob]], name: str) -> Columns:
    return vocabulary.merge_counts(blobs[name].view() for blobs in counts if name in blobs)


# Labels.


def _label_vocabulary(labels: Sequence[str], for_crf: bool) -> list[str]:
    if for_crf:
        labels = [SPECIALS[PAD], *labels, SPECIALS[START], SPECIALS[EOS]]
    return list(dict.fromkeys(labels))


def _counted_labels(counts: Sequence[Mapping[str, Blob]], order: str) -> tuple[list[str], dict[str, str]]:
    """The labels in order, and the label that each other spelling of one stands for."""
    of_first_target = _merged(counts, LABELS)
    of_all_targets = _merged(counts, _OF_ALL_TARGETS)
    label_of = _one_spelling_each(of_all_targets["item"].to_pylist())
    # By frequency, the first target orders its labels, and those that only later targets have follow.
    by_frequency: list[str] = []
    for counted in (of_first_target, of_all_targets):
        items = strings([label_of[item] for item in counted["item"].to_pylist()])
        by_frequency += vocabulary.most_frequent(vocabulary.merge_counts([{"item": items, "count": counted["count"]}]))
    labels = [label for label in dict.fromkeys(by_frequency) if label != NO_LABEL]
    if order == "sorted":
        labels = _sorted_labels(labels)
    respelled = {spelling: label for spelling, label in label_of.items() if spelling != label}
    return labels, respelled


def _one_spelling_each(spellings: Sequence[str]) -> dict[str, str]:
    """Each spelling's label: its plain spelling if that occurs, else the first that means the same."""
    by_meaning = {spelling: spelling for spelling in spellings if plain_spelling(spelling) == spelling}
    for spelling in spellings:
        by_meaning.setdefault(plain_spelling(spelling), spelling)
    return {spelling: by_meaning[plain_spelling(spelling)] for spelling in spellings}


def _sorted_labels(labels: Sequence[str]) -> list[str]:
    """By value if all are numbers, else by code point."""
    values = {label: value for label in labels if (value := numeric_value(label)) is not None}
    if len(values) < len(labels):
        return sorted(labels)
    return sorted(labels, key=lambda label: (values[label], label))


def numeric_value(label: str) -> Decimal | None:
    try:
        return Decimal(label) if NUMBER.fullmatch(label) else None
    except InvalidOperation:  # an exponent beyond any use
        return None


def label_ids(labels: Sequence[str], spellings: Sequence[str]) -> Array:
    """Each spelling's id. A label that is spelled exactly so wins over one that means the same."""
    exact = {label: number for number, label in enumerate(labels)} | {NO_LABEL: int(NO_LABEL)}
    by_meaning = {plain_spelling(label): exact[label] for label in reversed(labels)}
    ids = (exact.get(spelling, by_meaning.get(plain_spelling(spelling), NOT_LISTED)) for spelling in spellings)
    return np.fromiter(ids, np.int64)


# Reusing a saved vocabulary.


@shard("batchmill.kinds.text.saved_vocab.reuse_shard")
def reuse_shard(out: Output, *, file: InputFile, numbering: Numbering) -> VocabFacts:
    saved = read_saved(file)
    if numbering.labels:
        saved[LABELS] = _label_vocabulary(numbering.labels, numbering.crf_labels)
    for name in numbering.names.values():
        check_saved(saved, name, file.path, numbering.crf_labels)
    return _write_vocab(out, {name: saved[name] for name in numbering.names.values()})


# Pretrained word vectors.


@shard("batchmill.kinds.text.vectors.embeddings_shard")
def embeddings_shard(
    out: Output, *, vocab: Blob, file: InputFile, compression: str | None, all_words: bool
) -> EmbeddingFacts:
    """Writes the matrix, and the vocabularies again, as `all_words` adds to them."""
    vocabularies = vocab.json()
    words = vocabularies["word"]
    with file.open() as raw, unpacked(file.path, raw, compression) as stream:
        vectors = embeddings.read_vectors(file.path, stream, None if all_words else embeddings.with_lowercase(words))
    sought = words[len(SPECIALS) :]
    found = sum(1 for word in sought if word in vectors or word.lower() in vectors)
    if not found:
        raise InputError(
            f"`embeddings`: no vocabulary word has a vector in {file.path}. Check its language and letter case, "
            f"and `min_count`: the vocabulary has {len(sought):,} words."
        )
    if all_words:
        vocabularies["word"] = list(dict.fromkeys([*words, *vectors]))
    width = len(next(iter(vectors.values())))
    parts = _write_matrix(out, vocabularies["word"], vectors, width)
    written = _write_vocab(out, vocabularies)
    return EmbeddingFacts(written.sizes, written.labels, found=found, sought=len(sought), width=width, parts=parts)


def _write_matrix(out: Output, words: Sequence[str], vectors: Mapping[str, Array], width: int) -> int:
    """Gives the number of parts."""
    rows = max(VECTOR_PART_BYTES // (_FLOAT32_BYTES * width), 1)
    starts = range(0, len(words), rows)
    for part, start in enumerate(starts):
        matrix = embeddings.matrix_of(words[start : start + rows], vectors, width)
        if part == 0:
            matrix[PAD] = 0
        out.part(f"{VECTORS} {part}", {"vectors": matrix})
    return len(starts)
