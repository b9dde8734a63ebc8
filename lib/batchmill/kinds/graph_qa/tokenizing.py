"""The tokenize step: saving the tokenizer, with how it frames a question and a choice, and turning texts into ids."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from batchmill.columns.arrays import Array, Columns, Ragged
from batchmill.errors import InputError
from batchmill.pipeline.side_process import needs_no_torch
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output
from batchmill.tokenizing import hub_tokenizer
from batchmill.tokenizing.hub_encoding import token_ids

WORD_FLAGS, TOKENS = "word_flags", "tokens"  # the parts that the two shards write

# The bits of a stored token's flags.
SEGMENT_BITS = 0b11
REAL = 1 << 2  # not padding
TEXT = 1 << 3  # from one of the two texts, and not added around them
IN_WORD = 1 << 4
STARTS_WORD = 1 << 5

FAMILY_OF_CLASS = {
    "BertTokenizer": "bert",
    "RobertaTokenizer": "roberta",
    "AlbertTokenizer": "albert",
    "XLNetTokenizer": "xlnet",
    "OpenAIGPTTokenizer": "gpt",
}
GPT_TOKENS = ("_start_", "_delimiter_", "_classify_")
CONTEXT, CHOICE = "context", "choice"  # a row's two texts; the context is the question's preface and stem
LARGEST_MAX_LENGTH = 2**31  # a tokenizer without a limit gives a number too large to store


class Piece(NamedTuple):
    name: str  # one of the two texts, or a special token
    segment: int = 0


# By family: the pieces of a row, in order.
_BERT_FRAME = (Piece("cls"), Piece(CONTEXT), Piece("sep"), Piece(CHOICE, segment=1), Piece("sep", segment=1))
FRAMES = {
    "bert": _BERT_FRAME,
    "albert": _BERT_FRAME,
    "roberta": (Piece("cls"), Piece(CONTEXT), Piece("sep"), Piece("sep"), Piece(CHOICE), Piece("sep")),
    "xlnet": (Piece(CONTEXT), Piece("sep"), Piece(CHOICE, segment=1), Piece("sep", segment=1), Piece("cls", segment=2)),
    "gpt": (Piece("_start_"), Piece(CONTEXT), Piece("_delimiter_"), Piece(CHOICE), Piece("_classify_")),
}


@dataclass(frozen=True)
class Layout:
    """All that framing needs to know of a tokenizer."""

    family: str
    special_ids: dict[str, int]  # by the names in FRAMES, with "pad" and, except for GPT, "mask"
    pad_left: bool
    cut_left: bool

    @classmethod
    def of(cls, tokenizer: Any) -> "Layout":
        family = _family(tokenizer)
        if family == "gpt":
            ids = dict(zip(GPT_TOKENS, tokenizer.convert_tokens_to_ids(list(GPT_TOKENS)), strict=True))
            return cls(family, ids | {"pad": 0}, pad_left=False, cut_left=False)
        ids = {name: getattr(tokenizer, f"{name}_token_id") for name in ("cls", "sep", "pad", "mask")}
        if missing := [name for name, token_id in ids.items() if token_id is None]:
            raise InputError(f"`tokenizer` has no {missing[0]} token. Set `{missing[0]}_token`, and save it again.")
        return cls(family, ids, pad_left=tokenizer.padding_side == "left", cut_left=tokenizer.truncation_side == "left")

    @property
    def bos_id(self) -> int | None:
        """The token before the first text. XLNet has none."""
        return self.special_ids.get(FRAMES[self.family][0].name)

    @property
    def special_token_count(self) -> int:
        """How many tokens the frame adds to a row."""
        return len([piece for piece in FRAMES[self.family] if piece.name not in (CONTEXT, CHOICE)])


@dataclass(frozen=True)
class TokenizerFacts:
    layout: Layout
    vocab_size: int
    split_special_tokens: bool
    model_max_length: int


@shard("batchmill.kinds.graph_qa.tokens.save_tokenizer")
@needs_no_torch
def save_tokenizer(out: Output, *, files: hub_tokenizer.TokenizerSource) -> TokenizerFacts:
    with hub_tokenizer.loaded(files) as tokenizer:
        if _family(tokenizer) == "gpt":
            tokenizer.add_tokens(list(GPT_TOKENS))
        layout = Layout.of(tokenizer)
        hub_tokenizer.save(out, tokenizer)
    out.part(WORD_FLAGS, {"flags": _word_flags(tokenizer.get_vocab(), layout)})
    return TokenizerFacts(
        layout=layout,
        vocab_size=len(tokenizer),
        split_special_tokens=tokenizer.split_special_tokens,
        model_max_length=min(int(tokenizer.model_max_length), LARGEST_MAX_LENGTH),
    )


def _family(tokenizer: Any) -> str:
    for ancestor in type(tokenizer).__mro__:
        if family := FAMILY_OF_CLASS.get(ancestor.__name__):
            return family
    raise InputError(
        f"`tokenizer` is a {type(tokenizer).__name__}. "
        "graph_qa needs one of the BERT, RoBERTa, ALBERT, XLNet or OpenAI GPT family."
    )


def _word_flags(vocab: Mapping[str, int], layout: Layout) -> Array:
    """For each id: whether it can be part of a word, and whether it starts one wherever it stands."""
    if layout.family == "bert":
        starters = [token_id for token, token_id in vocab.items() if not token.startswith("##")]
    else:
        space = "Ġ" if layout.family == "roberta" else "▁"
        starters = [token_id for token, token_id in vocab.items() if token.startswith(space)]
    in_no_word = [token_id for name, token_id in layout.special_ids.items() if name != "mask"]
    flags = np.full(max(vocab.values()) + 1, IN_WORD, np.uint8)
    flags[starters] |= STARTS_WORD
    flags[in_no_word] = 0
    return flags


@shard("batchmill.kinds.graph_qa.tokens.tokenize_shard")
def tokenize_shard(
    out: Output, *, stems: Blob, choices: Blob, tokenizer: Blob, split_special_tokens: bool, family: str, pad_to: int
) -> None:
    backend = hub_tokenizer.backend(tokenizer.read_bytes, tokenizer.digest, split_special_tokens)
    out.part(TOKENS, tokenize(stems.read(), choices.read(), backend, family, pad_to))


def tokenize(stems: Columns, choices: Columns, backend: Any, family: str, pad_to: int) -> Columns:
    """A row for each question, uncut. One with fewer than `pad_to` choices gets more, with empty text."""
    choice_texts = _padded_choices(choices["text"], stems["choice_count"].tolist(), pad_to)
    if family == "gpt":
        contexts = stems["stem"]
    else:
        contexts = [preface + stem for preface, stem in zip(stems["preface"], stems["stem"], strict=True)]
        choice_texts = [" " + text for text in choice_texts]

    choice_ids = token_ids(backend, choice_texts)
    padded_counts = np.maximum(stems["choice_count"].astype(np.int64), pad_to)
    choice_lengths = Ragged.from_lengths(choice_ids.lengths, padded_counts)
    return {
        "context": token_ids(backend, contexts),
        "choices": Ragged(choice_ids.values, choice_ids.offsets[choice_lengths.offsets]),  # a question's, end to end
        "choice_lengths": choice_lengths,
    }


def _padded_choices(texts: list[str], counts: list[int], pad_to: int) -> list[str]:
    remaining = iter(texts)
    padded: list[str] = []
    for count in counts:
        padded += islice(remaining, count)
        padded += [""] * (pad_to - count)
    return padded
