"""The tokenize step, and how each family of tokenizers frames a question with a choice."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any

import numpy as np

from batchmill.columns.arrays import Array, Columns, Ragged
from batchmill.errors import InputError
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Blob, Output
from batchmill.tokenizing import hub_tokenizer
from batchmill.tokenizing.hub_encoding import token_ids

FAMILY_OF_CLASS = {
    "BertTokenizer": "bert",
    "RobertaTokenizer": "roberta",
    "AlbertTokenizer": "albert",
    "XLNetTokenizer": "xlnet",
    "OpenAIGPTTokenizer": "gpt",
}
GPT_TOKENS = ("_start_", "_delimiter_", "_classify_")
CONTEXT, CHOICE = "context", "choice"
_BERT_FRAME = (("cls", 0), (CONTEXT, 0), ("sep", 0), (CHOICE, 1), ("sep", 1))
# The pieces of a row, each with its segment.
FRAMES = {
    "bert": _BERT_FRAME,
    "albert": _BERT_FRAME,
    "roberta": (("cls", 0), (CONTEXT, 0), ("sep", 0), ("sep", 0), (CHOICE, 0), ("sep", 0)),
    "xlnet": ((CONTEXT, 0), ("sep", 0), (CHOICE, 1), ("sep", 1), ("cls", 2)),
    "gpt": ((GPT_TOKENS[0], 0), (CONTEXT, 0), (GPT_TOKENS[1], 0), (CHOICE, 0), (GPT_TOKENS[2], 0)),
}

# The bits of a stored token's flags.
SEGMENT_BITS, REAL, TEXT, IN_WORD, STARTS_WORD = 3, 4, 8, 16, 32


@dataclass(frozen=True)
class Layout:
    """All that framing needs to know of a tokenizer."""

    family: str
    special_ids: dict[str, int]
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
        return cls(family, ids, tokenizer.padding_side == "left", tokenizer.truncation_side == "left")

    @property
    def bos_id(self) -> int | None:
        """The token before the first text. XLNet has none."""
        first_piece, _ = FRAMES[self.family][0]
        return self.special_ids.get(first_piece)

    def room(self, max_length: int) -> int:
        """Tokens left for the two texts."""
        return max_length - (len(FRAMES[self.family]) - 2)


def _family(tokenizer: Any) -> str:
    for ancestor in type(tokenizer).__mro__:
        if family := FAMILY_OF_CLASS.get(ancestor.__name__):
            return family
    raise InputError(
        f"`tokenizer` is a {type(tokenizer).__name__}. "
        "graph_qa needs one of the BERT, RoBERTa, ALBERT, XLNet or OpenAI GPT family."
    )


@shard("batchmill.kinds.graph_qa.tokens.save_tokenizer")
def save_tokenizer(out: Output, *, files: hub_tokenizer.TokenizerSource) -> Facts:
    with hub_tokenizer.loaded(files) as tokenizer:
        if _family(tokenizer) == "gpt":
            tokenizer.add_tokens(list(GPT_TOKENS))
        layout = Layout.of(tokenizer)
        hub_tokenizer.save(out, tokenizer)
    out.part("word_flags", {"flags": _word_flags(tokenizer.get_vocab(), layout)})
    return {
        "layout": asdict(layout),
        "vocab_size": len(tokenizer),
        "split_special_tokens": tokenizer.split_special_tokens,
        "model_max_length": min(int(tokenizer.model_max_length), 2**31),
    }


def _word_flags(vocab: Mapping[str, int], layout: Layout) -> Array:
    """For each id: whether it can be part of a word, and whether it starts one wherever it stands."""
    if layout.family == "bert":
        starters = [token_id for token, token_id in vocab.items() if not token.startswith("##")]
    else:
        mark = "Ġ" if layout.family == "roberta" else "▁"
        starters = [token_id for token, token_id in vocab.items() if token.startswith(mark)]
    flags = np.full(max(vocab.values()) + 1, IN_WORD, np.uint8)
    flags[starters] |= STARTS_WORD
    flags[[token_id for name, token_id in layout.special_ids.items() if name != "mask"]] = 0
    return flags


@shard("batchmill.kinds.graph_qa.tokens.tokenize_shard")
def tokenize_shard(
    out: Output, *, stems: Blob, choices: Blob, tokenizer: Blob, split_special_tokens: bool, family: str, pad_to: int
) -> Facts:
    backend = hub_tokenizer.backend(tokenizer.read_bytes, tokenizer.digest, split_special_tokens)
    out.part("tokens", tokenize(stems.read(), choices.read(), backend, family, pad_to))
    return {}


def tokenize(stems: Columns, choices: Columns, backend: Any, family: str, pad_to: int) -> Columns:
    """A row for each question, uncut. Choices up to `pad_to` are added, with empty text."""
    plain = family == "gpt"
    contexts = stems["stem"] if plain else list(map(str.__add__, stems["preface"], stems["stem"]))
    given, texts = iter(choices["text"]), []
    for count in stems["choice_count"].tolist():
        texts += [*islice(given, count), *[""] * (pad_to - count)]
    answers = token_ids(backend, texts if plain else [" " + text for text in texts])
    lengths = Ragged.from_lengths(answers.lengths, np.maximum(stems["choice_count"].astype(np.int64), pad_to))
    return {
        "context": token_ids(backend, contexts),
        "choices": Ragged(answers.values, answers.offsets[lengths.offsets]),
        "choice_lengths": lengths,
    }
