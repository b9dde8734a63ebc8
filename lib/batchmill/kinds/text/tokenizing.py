"""The tokenize step: a chunk of a table's rows to `Tokenized`, through `by_words` or `by_hub`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from operator import attrgetter

import numpy as np
from xxhash import xxh3_64_intdigest

from batchmill.cache.origins import TEXT_HASH
from batchmill.columns.arrays import Columns
from batchmill.errors import BadRow
from batchmill.kind.fingerprints import text_hashes
from batchmill.kind.token_shards import PLACES, SIZES
from batchmill.kinds.text.answers import NO_ANSWER
from batchmill.kinds.text.by_hub import HubUse, by_hub
from batchmill.kinds.text.by_words import by_words
from batchmill.kinds.text.lexicon import load_lexicon
from batchmill.kinds.text.outcome import Faults, TokenizeFacts
from batchmill.kinds.text.samples import NO_LABEL, Roles, Sample, ordinary_samples, sample_of
from batchmill.kinds.text.windows import layout_of
from batchmill.pipeline.ledger import bad_lines
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output
from batchmill.tabular.carry import carried_columns
from batchmill.tabular.cells import Cell
from batchmill.tabular.index import ChunkColumns, read_columns
from batchmill.tokenizing import hub_tokenizer

_TOKEN_BYTES = 4  # of text, roughly
_LIKE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")


@dataclass(frozen=True)
class _ReadRows:
    samples: list[Sample] = field(default_factory=list)
    row_of_sample: list[int] = field(default_factory=list)
    faults: Faults = field(default_factory=dict)  # by row
    number_styles: Counter[str] = field(default_factory=Counter)


@shard("batchmill.kinds.text.tokenizing.tokenize_shard")
def tokenize_shard(
    out: Output,
    *,
    chunk: Blob,
    wanted: Sequence[str],
    carried: Sequence[str],
    roles: Roles,
    tokenizer: Blob,
    hub_use: HubUse | None,
) -> TokenizeFacts:
    stored = read_columns(chunk, wanted)
    places = stored.places
    read = _read_rows(stored, roles)
    if hub_use:
        backend = hub_tokenizer.backend(tokenizer.read_bytes, tokenizer.digest, hub_use.split_special_tokens)
        outcome = by_hub(read.samples, roles, backend, hub_use)
    else:
        outcome = by_words(read.samples, roles, load_lexicon(tokenizer.read_bytes()))

    is_sound = np.ones(len(read.samples), bool)
    is_sound[list(outcome.faults)] = False
    is_kept = is_sound
    if roles.task == "lm":
        is_kept = is_sound & (outcome.tokenized.columns["piece 0"].lengths > 0)
    kept = np.flatnonzero(is_kept)
    kept_samples = [read.samples[sample] for sample in kept.tolist()]
    kept_rows = np.array(read.row_of_sample, np.int64)[kept]

    tokenized = outcome.tokenized if is_kept.all() else outcome.tokenized.take(kept)
    tokenized.write(out)
    texts = _joined_inputs(kept_samples)
    sizes = _sizes(texts)
    if hub_use and hub_use.windowing:  # overlaps make a row weigh more than its text
        later_windows = layout_of(tokenized, hub_use.windowing).counts - 1
        sizes = {**sizes, "bytes": sizes["bytes"] + later_windows * hub_use.windowing.room * _TOKEN_BYTES}
    out.part(SIZES, sizes)
    kept_places = {name: places[name][kept_rows] for name in ("line", "row")}
    kept_places[TEXT_HASH] = text_hashes(texts)
    if carried:
        rows = list(stored.rows())
        kept_places |= carried_columns([rows[row] for row in kept_rows.tolist()], carried)
    out.part(PLACES, kept_places)
    faults = read.faults | {read.row_of_sample[sample]: fault for sample, fault in outcome.faults.items()}
    bad_lines(faults, places["line"]).write_rejects(out)

    counts = replace(outcome.counts, empty=int(is_sound.sum()) - len(kept), **read.number_styles)
    return _with_sample_counts(counts, kept_samples, roles)


def _read_rows(stored: ChunkColumns, roles: Roles) -> _ReadRows:
    faults_of_indexing = stored.places["fault"]
    if not any(faults_of_indexing) and (samples := ordinary_samples(stored.cells, roles)):
        return _ReadRows(samples, list(range(len(samples))))
    read = _ReadRows()
    for row, cells in enumerate(stored.rows()):
        if faults_of_indexing[row]:
            read.faults[row] = faults_of_indexing[row]
            continue
        try:
            read.samples.append(sample_of(cells, roles))
        except BadRow as error:
            read.faults[row] = str(error)
            continue
        read.row_of_sample.append(row)
        if roles.task == "regression":
            read.number_styles.update(_number_style(cells[column]) for column in roles.targets)
    return read


def _number_style(cell: Cell) -> str:
    """The field of `TokenizeFacts` that counts this regression target."""
    text = "".join(cell or "").strip(" []")
    if _LIKE_THOUSANDS.fullmatch(text):
        return "like_thousands"
    return "decimal" if "." in text else "whole"


def _joined_inputs(samples: Sequence[Sample]) -> list[str]:
    inputs = []
    for column in zip(*(sample.texts for sample in samples), strict=True):
        inputs.append([text if isinstance(text, str) else " ".join(text) for text in column])
    return ["\t".join(row) for row in zip(*inputs, strict=True)]


def _sizes(joined_inputs: Sequence[str]) -> Columns:
    texts = [text.encode() for text in joined_inputs]
    hashes = np.fromiter(map(xxh3_64_intdigest, texts), np.uint64)
    return {"bytes": np.fromiter(map(len, texts), np.int64), "hash": (hashes >> np.uint64(32)).astype(np.uint32)}


def _with_sample_counts(counts: TokenizeFacts, samples: Sequence[Sample], roles: Roles) -> TokenizeFacts:
    def count(holds: Callable[[Sample], object]) -> int:
        return len(list(filter(holds, samples)))

    has_text = list(map(any, map(attrgetter("texts"), samples)))
    counts = replace(counts, blank=has_text.count(False))
    all_labels = chain.from_iterable(chain.from_iterable(map(attrgetter("targets"), samples)))
    if roles.labels and NO_LABEL in all_labels:
        counts = replace(counts, unlabelled=count(lambda sample: NO_LABEL in chain(*sample.targets)))
    if roles.label_set and roles.targets:
        counts = replace(counts, empty_sets=count(lambda sample: not sample.targets[0]))
    if roles.task == "tagging":
        counts = replace(counts, one_word=count(lambda sample: len(sample.texts[0]) == 1))
    if roles.task == "mrc" and roles.targets:
        counts = replace(counts, other_answer=count(lambda sample: not sample.targets[0].matches))
        counts = replace(counts, unanswered=count(lambda sample: sample.targets[0] == NO_ANSWER))
    return counts
