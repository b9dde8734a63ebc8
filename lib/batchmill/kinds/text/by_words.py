"""Samples to `Tokenized` with a word tokenizer, for the tokenize step and for `cache.encode`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow.compute as pc

from batchmill.columns.arrays import Ragged, Strings
from batchmill.errors import quoted
from batchmill.kinds.text.lexicon import Lexicon, Spans
from batchmill.kinds.text.outcome import Faults, Outcome, TokenizeFacts, add_passages, with_targets
from batchmill.kinds.text.samples import Roles, Sample
from batchmill.kinds.text.tokenized import Tokenized
from batchmill.tokenizing.hub_encoding import Text
from batchmill.tokenizing.words.tokens import Tokens

MAX_TOKEN_CHARS = 4096  # with `chars`, where the longest token of a batch widens all of it

_IDEOGRAPHS = "[\u3040-\u30ff\u3400-\u9fff]"  # Chinese and Japanese
_ABUGIDAS = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]"  # Thai, Lao, Burmese and Khmer
# More of these letters in a row than a word has. Fewer are enough in a text that has no space at all.
_NEEDS_PARTING = re.compile(f"{_IDEOGRAPHS}{{12}}|{_ABUGIDAS}{{30}}")
_NEEDS_PARTING_IF_NO_SPACE = re.compile(f"{_IDEOGRAPHS}{{4}}|{_ABUGIDAS}{{12}}")


def by_words(samples: Sequence[Sample], roles: Roles, lexicon: Lexicon) -> Outcome:
    tokenized = with_targets(samples, roles)
    faults = Faults()
    inputs = range(len(roles.inputs))
    texts = [sample.texts[index] for index in inputs for sample in samples]
    if roles.passage is not None:
        spans = lexicon.spans([text for text in texts if isinstance(text, str)])
        texts = _sliced(texts, spans)
        of_passages = [spans[str(sample.texts[roles.passage])] for sample in samples]
        faults = add_passages(tokenized, samples, roles, *_begins_and_ends(of_passages))
    tokenized.add("word", inputs, lexicon.tokens(texts))
    _add_features(tokenized, samples, roles)
    for index in roles.uncut_chars:
        faults |= _overlong_tokens(tokenized.columns[f"word {index}"], tokenized.spellings["word"], roles.inputs[index])
    unspaced = 0
    if lexicon.parts_at_spaces:
        unspaced = sum(1 for sample in samples if any(map(_lacks_spaces, sample.texts)))
    return Outcome(tokenized, faults, TokenizeFacts(unspaced=unspaced))


def _sliced(texts: Sequence[Text], spans: Mapping[str, Spans]) -> list[Text]:
    """Each text as the words that its spans cover, so that tokens and offsets agree."""
    words = {}
    for text, text_spans in spans.items():
        words[text] = [text[begin:end] for begin, end in text_spans]
    return [words[text] if isinstance(text, str) else text for text in texts]


def _begins_and_ends(rows: Sequence[Spans]) -> tuple[Ragged, Ragged]:
    begins, ends = [], []
    for spans in rows:
        begins.append([begin for begin, _ in spans])
        ends.append([end for _, end in spans])
    return Ragged.of_integers(begins), Ragged.of_integers(ends)


def _add_features(tokenized: Tokenized, samples: Sequence[Sample], roles: Roles) -> None:
    for feature in dict.fromkeys(column.feature for column in roles.features):
        places = [place for place, column in enumerate(roles.features) if column.feature == feature]
        inputs = [roles.features[place].input for place in places]
        cells = [sample.features[place] for place in places for sample in samples]
        tokenized.add(f"feature {feature}", inputs, Tokens.of(cells))


def _lacks_spaces(text: Text) -> bool:
    if isinstance(text, list) or text.isascii():
        return False
    pattern = _NEEDS_PARTING if " " in text else _NEEDS_PARTING_IF_NO_SPACE
    return bool(pattern.search(text))


def _overlong_tokens(ids: Ragged, spellings: Strings, column: str) -> Faults:
    widths = pc.utf8_length(spellings).to_numpy()
    faults = Faults()
    for place in np.flatnonzero((widths > MAX_TOKEN_CHARS)[ids.values]).tolist():
        token = int(ids.values[place])
        sample = int(ids.offsets.searchsorted(place, side="right")) - 1
        faults[sample] = (
            f"`{column}` has a token of {widths[token]:,} characters, {quoted(spellings[token].as_py(), 20)}, "
            f"past the limit of {MAX_TOKEN_CHARS:,} for `chars`; set `word_length` to cut it"
        )
    return faults
