"""What a kind counts in a block of samples, for the report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from batchmill.cache.contents import Contents
from batchmill.columns.arrays import Array, Ragged

LabelUse = Literal["one", "several", "tags"]  # a sample has one label, any number, or one for each of its words


@dataclass(frozen=True)
class Sizes:
    """Whole numbers, such as the lengths of texts. What was larger than the limit was cut to it."""

    values: Array
    limit: int | None = None


@dataclass(frozen=True)
class Measures:
    inputs: Sequence[Array | Ragged]  # samples that agree in all of these are identical to a model
    sizes: Mapping[str, Sizes] = field(default_factory=dict)  # by a title, such as "nodes in a graph"
    labels: Array | None = None  # ids into `label_names`; negative for none
    label_names: Sequence[str] = ()
    tokens: Array | None = None  # without padding
    unknown_id: int | None = None
    label_use: LabelUse = "one"
    reserved_labels: Sequence[str] = ()  # names that only the model uses, such as a CRF's start tag
    labels_by_target: Mapping[str, Array] = field(default_factory=dict)  # the same ids, if there are several targets
    numbers: Mapping[str, Array] = field(default_factory=dict)  # the values of each target that is a number
    documents: Array | None = None  # how many each packed row holds; `inputs` then have a row for each document


def unknown_id(tokenizer: Any) -> int | None:
    """The id of the unknown token, or None where that token also starts or ends every text.

    It does so in CLIP and GPT-2, which tokenize bytes and so leave nothing unknown.
    """
    unknown: int | None = tokenizer.unk_token_id
    return None if unknown in (tokenizer.bos_token_id, tokenizer.eos_token_id) else unknown


def measure_any(contents: Contents, split: str, positions: Array) -> Measures:
    """For a kind that measures nothing itself. Every column but the label and the strings counts as an input."""
    table = contents.table(split)
    rows = {name: column for name, column in table.take(positions).items() if name not in table.carried}
    sizes = {f"values in {name}": Sizes(column.lengths) for name, column in rows.items() if isinstance(column, Ragged)}
    names = contents.manifest.info.get("labels") or ()
    labels = rows.pop("label") if names and "label" in rows else None
    inputs = [column for column in rows.values() if not isinstance(column, list)]
    return Measures(inputs, sizes, labels, names)
