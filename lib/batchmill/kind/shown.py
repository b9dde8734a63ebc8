"""One sample as a model sees it, decoded for people."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from batchmill.columns.arrays import Array

SHOWN_VALUES = 12


@dataclass(frozen=True)
class Piece:
    """A stretch of a text."""

    text: str
    target: str | None = None  # what the model should predict here


@dataclass(frozen=True)
class Verbatim(Piece):
    """A piece that has its own spaces and line breaks. With a `target`, the model should predict the piece itself."""


@dataclass(frozen=True)
class Picture:
    pixels: Array  # [height, width, 3] uint8


Shown = Mapping[str, str | Sequence[Piece] | Picture]  # by a title


def show_any(batch: Mapping[str, Any]) -> Shown:
    """For a kind that shows nothing itself."""
    return {key: values[0] if isinstance(values, list) else numbers(values[0]) for key, values in batch.items()}


def numbers(values: Any) -> str:
    """The first few values of a tensor, and its shape if it has more."""
    first = values.flatten()[:SHOWN_VALUES].tolist()
    text = " ".join(f"{value:.4g}" if isinstance(value, float) else str(value) for value in first)
    if values.numel() <= SHOWN_VALUES:
        return text
    shape = " x ".join(map(str, values.shape))
    return f"{text} ... ({shape})"


def masked_text(
    decode: Callable[[list[int]], str], ids: Sequence[int], targets: Sequence[int] | None = None
) -> list[Piece]:
    """A piece for each predicted token, and one for each run of other tokens, whose targets are negative."""
    tokens_and_targets = zip(ids, targets or [-1] * len(ids), strict=True)
    pieces = []
    for is_predicted, run in groupby(tokens_and_targets, lambda pair: pair[1] >= 0):
        if is_predicted:
            pieces += [Piece(_visible(decode([token])), _visible(decode([target]))) for token, target in run]
        else:
            pieces.append(Piece(decode([token for token, _ in run]).strip()))
    return pieces


def _visible(token: str) -> str:
    """A token of white space alone is quoted, or its place would look empty."""
    return token.strip() or repr(token)
