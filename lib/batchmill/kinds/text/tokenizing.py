"""The tokenize step: checked samples to `Tokenized`, by either sort of tokenizer."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from batchmill import hub_tokenizer
from batchmill.cache.columns import Ragged, strings
from batchmill.cache.origins import reject_columns
from batchmill.errors import BadRow
from batchmill.hub_encoding import Text, encodings_of, ids_and_words, token_ids
from batchmill.kinds.text import hub, lexicon
from batchmill.kinds.text.frames import HubFrame
from batchmill.kinds.text.samples import Roles, Sample, sample_of
from batchmill.kinds.text.tokenized import Tokenized
from batchmill.pipeline.stage import Facts
from batchmill.pipeline.store import Blob, Output
from batchmill.tabular.cells import Cell
from batchmill.tabular.index import read_chunk
from batchmill.words.tokens import Tokens

Faults = dict[int, str]  # by the sample's index
_LIKE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")


@dataclass(frozen=True)
class HubUse:
    split_special_tokens: bool
    needs_words: bool
    longest_question: int | None  # mrc cuts only the passage

    @classmethod
    def of(cls, task: str, traits: hub.Traits, frame: HubFrame) -> "HubUse":
        needs_words = task == "tagging" or frame.objective == "masked"
        return cls(traits.split_special_tokens, needs_words, frame.room - 1 if task == "mrc" else None)


def tokenize_shard(
    out: Output, *, chunk: Blob, wanted: Sequence[str], roles: Roles, tokenizer: Blob, hub_use: HubUse | None
) -> Facts:
    """Also writes `sizes`, by which the batch step's parts are cut, and `places`, the samples' lines and rows."""
    places, rows = read_chunk(chunk, wanted)
    faults = {index: fault for index, fault in enumerate(places["fault"]) if fault}
    samples, indices, counts = [], [], Counter[str]()
    for index, cells in enumerate(rows):
        try:
            if index not in faults:
                samples.append(sample_of(cells, roles))
                indices.append(index)
                if roles.task == "regression":
                    counts.update(_number_style(cells[column]) for column in roles.targets)
        except BadRow as error:
            faults[index] = str(error)

    if hub_use:
        backend = hub_tokenizer.backend(tokenizer.read_bytes, tokenizer.digest, hub_use.split_special_tokens)
        tokenized, late_faults = by_hub(samples, roles, backend, hub_use)
    else:
        tokenized, late_faults = by_words(samples, roles, lexicon.load(tokenizer.read_bytes()))
    faults |= {indices[sample]: fault for sample, fault in late_faults.items()}
    keep = np.ones(len(samples), bool)
    keep[list(late_faults)] = False
    if roles.task == "lm":
        keep &= (filled := tokenized.columns["piece 0"].lengths > 0)
        counts["empty"] = int((~filled).sum())
    kept = np.flatnonzero(keep)
    counts["blank"] = sum(not any(samples[index].texts) for index in kept.tolist())
    if roles.task == "mrc":
        counts["other_answer"] = sum(not answer.matches for index in kept for answer in samples[index].targets)

    (tokenized if keep.all() else tokenized.take(kept)).write(out)
    out.part("sizes", _sizes([samples[index] for index in kept.tolist()]))
    out.part("places", {name: places[name][np.array(indices, np.int64)[kept]] for name in ("line", "row")})
    out.part("rejects", reject_columns([(0, int(places["line"][i]), "", faults[i]) for i in sorted(faults)]))
    return dict(counts)


def _number_style(cell: Cell) -> str:
    text = str(cell).strip()
    return "like_thousands" if _LIKE_THOUSANDS.fullmatch(text) else "decimal" if "." in text else "whole"


def _sizes(samples: Sequence[Sample]) -> Mapping[str, Any]:
    texts = ["\t".join([t if isinstance(t, str) else " ".join(t) for t in sample.texts]).encode() for sample in samples]
    hashes = np.fromiter(map(xxh3_64_intdigest, texts), np.uint64)
    return {"bytes": np.fromiter(map(len, texts), np.int64), "hash": (hashes >> np.uint64(32)).astype(np.uint32)}


def by_words(samples: Sequence[Sample], roles: Roles, words: lexicon.Lexicon) -> tuple[Tokenized, Faults]:
    tokenized, faults = _with_targets(samples, roles), Faults()
    inputs = range(len(roles.inputs))
    texts = [sample.texts[index] for index in inputs for sample in samples]
    if roles.passage is not None:
        spans = words.spans([text for text in texts if isinstance(text, str)])
        sliced = {text: [text[begin:end] for begin, end in places] for text, places in spans.items()}
        texts = [sliced[text] if isinstance(text, str) else text for text in texts]
        passages = [str(sample.texts[roles.passage]) for sample in samples]
        faults = _add_passages(tokenized, samples, roles, [spans[passage] for passage in passages])
    tokenized.add("word", inputs, words.tokens(texts))
    for feature in dict.fromkeys(number for number, _, _ in roles.features):
        places = {index: place for place, (number, index, _) in enumerate(roles.features) if number == feature}
        cells = [sample.features[place] for place in places.values() for sample in samples]
        tokenized.add(f"feature {feature}", list(places), Tokens.of(cells))
    return tokenized, faults


def by_hub(samples: Sequence[Sample], roles: Roles, backend: Any, use: HubUse) -> tuple[Tokenized, Faults]:
    tokenized, faults = _with_targets(samples, roles), Faults()
    for index, column in enumerate(roles.inputs):
        texts: list[Text] = [sample.texts[index] for sample in samples]
        has_words = use.needs_words and index == 0
        if index == roles.passage:
            encodings = encodings_of(backend, texts, with_positions=True)
            pieces = Ragged.of_integers([encoding.ids for encoding in encodings])
            faults |= _add_passages(tokenized, samples, roles, [encoding.offsets for encoding in encodings])
        elif has_words:
            pieces, tokenized.columns["word_number"] = ids_and_words(backend, texts)
        else:
            pieces = token_ids(backend, texts)
        tokenized.columns[f"piece {index}"] = pieces
        if has_words and roles.task == "tagging":
            tokenized.columns["word_count"] = np.fromiter(map(len, texts), np.int64)
        if index != roles.passage and use.longest_question is not None:
            for sample in np.flatnonzero(pieces.lengths > use.longest_question).tolist():
                faults[sample] = f"`{column}` has {pieces.lengths[sample]} tokens, which leave the passage no room"
    return tokenized, faults


def _with_targets(samples: Sequence[Sample], roles: Roles) -> Tokenized:
    tokenized, targets = Tokenized(), range(len(roles.targets))
    if roles.task == "regression":
        for target in targets:
            tokenized.columns[f"number {target}"] = np.array([sample.targets[target] for sample in samples], np.float32)
    elif roles.task != "mrc" and targets:
        tokenized.add("labels", targets, Tokens.of([sample.targets[t] for t in targets for sample in samples]))
    return tokenized


def _add_passages(
    tokenized: Tokenized, samples: Sequence[Sample], roles: Roles, spans: Sequence[Sequence[tuple[int, int]]]
) -> Faults:
    begins, ends = (Ragged.of_integers([[span[side] for span in row] for row in spans]) for side in (0, 1))
    passages = strings([str(sample.texts[roles.passage or 0]) for sample in samples])
    tokenized.columns.update(passage=passages, begins=begins, ends=ends)
    if not roles.targets:
        return {}
    answers = [sample.targets[0] for sample in samples]
    # Spans are in order, so a token's position is the number of those before it.
    first = _count_in_rows(ends.values <= np.repeat([answer.start for answer in answers], ends.lengths), ends)
    last = _count_in_rows(begins.values < np.repeat([answer.end for answer in answers], ends.lengths), ends) - 1
    tokenized.columns.update(first=first, last=last)
    if len(roles.targets) > 2:
        tokenized.columns["answer"] = strings([answer.text for answer in answers])
    empty = (first > last) | np.array([answer.start >= answer.end for answer in answers], bool)
    return dict.fromkeys(np.flatnonzero(empty).tolist(), "the answer's offsets cover no token")


def _count_in_rows(flags: Any, rows: Ragged) -> Any:
    return np.diff(np.concatenate([[0], flags.cumsum()])[rows.offsets])
