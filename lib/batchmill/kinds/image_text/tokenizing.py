"""The tokenize step: texts to ids, by a sentencepiece model or a Hugging Face tokenizer.

One shard saves the tokenizer, and the others load it from the store. The batch step adds BOS and EOS.
"""

from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

from batchmill.cache.origins import TEXT_HASH
from batchmill.errors import InputError
from batchmill.kind.fingerprints import text_hashes
from batchmill.pipeline.handles import Finished
from batchmill.pipeline.side_process import needs_no_torch
from batchmill.pipeline.stage import Shard, shard
from batchmill.pipeline.store import Blob, Output
from batchmill.sources.inputs import InputFile
from batchmill.storage.remote_path import path_of
from batchmill.tokenizing import hub_tokenizer
from batchmill.tokenizing.hub_encoding import token_ids
from batchmill.tokenizing.piece_tokenizer import MODEL_FILE, PieceTokenizer

TOKENS = "tokens"  # the blob of a tokenize shard
MAX_MODEL_BYTES = 256 << 20


@dataclass(frozen=True)
class TokenizerFacts:
    bos_token_id: int | None  # what starts and ends each text, such as BERT's [CLS] and [SEP]; T5 has only an end
    eos_token_id: int | None
    pad_token_id: int
    mask_token_id: int | None  # only captioning needs it
    vocab_size: int
    splits_special_tokens: bool | None = None  # None for a sentencepiece model
    added_tokens: int = 0  # the last ids of `vocab_size`, which masking never draws as a random token


def is_model_file(tokenizer: str) -> bool:
    """Whether a recipe's `tokenizer` is a sentencepiece model, and neither a folder nor a name on the Hub."""
    return path_of(tokenizer).is_absolute() and not path_of(tokenizer).is_dir()


def shard_for(texts: Blob, saved: Finished[TokenizerFacts]) -> Shard:
    """The saved files decide how to tokenize, as they do for a cache's own tokenizer."""
    if model := saved.blobs.get(MODEL_FILE):
        return partial(tokenize_by_model, texts=texts, model=model)
    backend = saved.blobs[hub_tokenizer.BACKEND_FILE]
    splits = bool(saved.facts.splits_special_tokens)
    return partial(tokenize_by_hub, texts=texts, backend=backend, splits_special_tokens=splits)


@shard("batchmill.kinds.image_text.tokenizing.save_model")
def save_model(out: Output, *, file: InputFile) -> TokenizerFacts:
    try:
        if not 0 < file.size <= MAX_MODEL_BYTES:
            raise ValueError(f"is not a sentencepiece model: it has {file.size:,} bytes")
        out.file(MODEL_FILE, file.read())
        tokenizer = _load_model(out.blobs[MODEL_FILE])
    except ValueError as error:
        raise InputError(f"`tokenizer`: {file.path} {error}") from None
    return _facts_of(tokenizer)


@shard("batchmill.kinds.image_text.tokenizing.by_model")
def tokenize_by_model(out: Output, *, texts: Blob, model: Blob) -> None:
    given = texts.view()["text"].to_pylist()
    out.part(TOKENS, {"tokens": _load_model(model).token_ids(given), TEXT_HASH: text_hashes(given)})


@shard("batchmill.kinds.image_text.tokenizing.save_hub")
@needs_no_torch
def save_hub(out: Output, *, files: hub_tokenizer.TokenizerSource, needs_mask: bool) -> TokenizerFacts:
    needed = ["bos_token", "eos_token", "pad_token"]
    if needs_mask:
        needed.append("mask_token")
    with hub_tokenizer.loaded(files) as tokenizer:
        if missing := [token for token in needed if getattr(tokenizer, f"{token}_id") is None]:
            raise InputError(f"`tokenizer` has no {' or '.join(missing)}. Use one that has, such as XLM-R's.")
        hub_tokenizer.save(out, tokenizer)
        return _facts_of(tokenizer, tokenizer.split_special_tokens)


@shard("image_text.save_any_tokenizer")
@needs_no_torch
def save_any(out: Output, *, files: hub_tokenizer.TokenizerSource, is_models: bool) -> TokenizerFacts:
    """For a user's own photos. Where a tokenizer has no BOS or EOS, what it puts around a text stands in.

    The tokenizer of a recipe's `model` always frames a text in its own way, since the model was trained on that.
    """
    with hub_tokenizer.loaded(files) as tokenizer:
        facts = _facts_of(tokenizer, tokenizer.split_special_tokens)
        before, after = _tokens_around(tokenizer)
        bos = _only(before) if is_models or facts.bos_token_id is None else facts.bos_token_id
        eos = _only(after) if is_models or facts.eos_token_id is None else facts.eos_token_id
        paddings = (facts.pad_token_id, facts.eos_token_id, eos, 0)  # GPT-2 has no token of its own for that
        pad = next(token for token in paddings if token is not None)
        hub_tokenizer.save(out, tokenizer)
        return replace(facts, bos_token_id=bos, eos_token_id=eos, pad_token_id=pad)


def _tokens_around(tokenizer: Any) -> tuple[list[int], list[int]]:
    """Those that the tokenizer adds before a text, and after it."""
    encoding = tokenizer("a", return_special_tokens_mask=True)
    ids, is_added = encoding["input_ids"], encoding["special_tokens_mask"]
    if all(is_added):
        raise InputError('`tokenizer` gives no token for the text "a". Check that its vocabulary is whole.')
    of_text = [place for place, flag in enumerate(is_added) if not flag]
    return ids[: of_text[0]], ids[of_text[-1] + 1 :]


def _only(added: list[int]) -> int | None:
    if len(added) > 1:
        raise InputError(
            f"`tokenizer` adds {len(added)} tokens at one end of a text, and image_text has room for one. "
            "In `tokenizer`, name one that has a `bos_token` and an `eos_token`."
        )
    return added[0] if added else None


@shard("batchmill.kinds.image_text.tokenizing.by_hub")
def tokenize_by_hub(out: Output, *, texts: Blob, backend: Blob, splits_special_tokens: bool) -> None:
    tokenizer = hub_tokenizer.backend(backend.read_bytes, backend.digest, splits_special_tokens)
    given = texts.view()["text"].to_pylist()
    out.part(TOKENS, {"tokens": token_ids(tokenizer, given), TEXT_HASH: text_hashes(given)})


@lru_cache(1)
def _load_model(model: Blob) -> PieceTokenizer:
    return PieceTokenizer(model.read_bytes())


def _facts_of(tokenizer: Any, splits_special_tokens: bool | None = None) -> TokenizerFacts:
    return TokenizerFacts(
        tokenizer.bos_token_id,
        tokenizer.eos_token_id,
        tokenizer.pad_token_id,
        tokenizer.mask_token_id,
        len(tokenizer),
        splits_special_tokens,
        len(tokenizer) - tokenizer.vocab_size,
    )
