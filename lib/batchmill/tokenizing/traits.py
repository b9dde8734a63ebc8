"""What a build needs to know of a Hugging Face tokenizer, and the stage that saves it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from batchmill.errors import InputError
from batchmill.pipeline.side_process import needs_no_torch
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.tokenizing import hub_tokenizer

_T5_SENTINEL = "<extra_id_0>"  # tells T5 where the tokenizer was saved without its model
UNLIMITED = 2**31  # tokens


@shard("batchmill.kinds.text.hub.save_tokenizer")
@needs_no_torch
def save_tokenizer(out: Output, *, files: hub_tokenizer.TokenizerSource) -> Traits:
    with hub_tokenizer.loaded(files) as tokenizer:
        model = json.loads(files.files["config.json"].read()) if "config.json" in files.files else {}
        traits = Traits.of(tokenizer, has_encoder=bool(model.get("is_encoder_decoder")))
        hub_tokenizer.save(out, tokenizer)
    return traits


class Slot(NamedTuple):
    """A place in a row, for either an input or a special token. BERT's template for one input is [CLS], 0, [SEP]."""

    input: int | None
    token_id: int | None
    type_id: int


@dataclass(frozen=True)
class Traits:
    """What a build needs to know of the tokenizer. It is learned once, when the tokenizer is saved."""

    templates: Sequence[Sequence[Slot]]  # for one input, and for a pair
    gives_types: bool
    pad_id: int | None
    pad_type_id: int
    eos_id: int | None
    mask_id: int | None
    pad_left: bool
    cut_left: bool
    vocab_size: int
    model_max_length: int | None
    split_special_tokens: bool
    unknown_token: str | None
    has_encoder: bool  # its model reads one text and writes another

    @classmethod
    def of(cls, tokenizer: Any, has_encoder: bool = False) -> Traits:
        longest = int(tokenizer.model_max_length)
        return cls(
            templates=[_template(tokenizer, ["a"]), _template(tokenizer, ["a", "b"])],
            gives_types="token_type_ids" in tokenizer("a"),
            pad_id=tokenizer.pad_token_id,
            pad_type_id=tokenizer.pad_token_type_id,
            eos_id=tokenizer.eos_token_id,
            mask_id=tokenizer.mask_token_id,
            pad_left=tokenizer.padding_side == "left",
            cut_left=tokenizer.truncation_side == "left",
            vocab_size=len(tokenizer),
            model_max_length=longest if 0 < longest < UNLIMITED else None,
            split_special_tokens=tokenizer.split_special_tokens,
            unknown_token=tokenizer.unk_token,
            has_encoder=has_encoder or _T5_SENTINEL in tokenizer.all_special_tokens,
        )

    @property
    def padding_id(self) -> int | None:
        """The end token pads where there is no pad token."""
        return self.eos_id if self.pad_id is None else self.pad_id


def _template(tokenizer: Any, texts: Sequence[str]) -> list[Slot]:
    encoded = tokenizer(*texts, return_token_type_ids=True)
    template: list[Slot] = []
    tokens = zip(encoded.sequence_ids(), encoded["input_ids"], encoded["token_type_ids"], strict=True)
    for number, token_id, type_id in tokens:
        if number is None:
            template.append(Slot(None, token_id, type_id))
        elif not template or template[-1].input != number:
            template.append(Slot(number, None, type_id))
    if [slot.input for slot in template if slot.input is not None] != list(range(len(texts))):
        raise InputError("`tokenizer` does not put its texts once each and in order, so batchmill cannot frame them")
    return template
