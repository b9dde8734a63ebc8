"""Texts to ids, by a sentencepiece file or a Hugging Face tokenizer."""

from functools import lru_cache, partial
from pathlib import Path

from batchmill.errors import InputError
from batchmill.pipeline.stage import Facts, Results, Shard, Stage, shard
from batchmill.pipeline.store import Blob, Output
from batchmill.sources.inputs import InputFile, Inputs
from batchmill.tokenizing import hub_tokenizer, piece_tokenizer
from batchmill.tokenizing.hub_encoding import token_ids
from batchmill.tokenizing.piece_tokenizer import PieceTokenizer

TOKENIZER = "tokenizer"
IDS = ("bos_token_id", "eos_token_id", "pad_token_id", "mask_token_id", "vocab_size")
MAX_MODEL_BYTES = 256 << 20


def _is_file(name: str) -> bool:
    return Path(name).is_absolute() and not Path(name).is_dir()


def libraries_of(name: str) -> tuple[str, ...]:
    return ("sentencepiece",) if _is_file(name) else hub_tokenizer.LIBRARIES


def tokenizer_stage(name: str, needs_mask: bool, inputs: Inputs) -> Stage:
    def shards(_: Results) -> list[Shard]:
        if _is_file(name):
            return [partial(save_model, file=inputs.file(Path(name)))]
        return [partial(save_hub, files=hub_tokenizer.source_files(name, inputs), needs_mask=needs_mask)]

    return Stage(TOKENIZER, "tokenize", shards, libraries=libraries_of(name))


@shard("batchmill.kinds.image_text.tokenizing.save_model")
def save_model(out: Output, *, file: InputFile) -> Facts:
    try:
        if not 0 < file.size <= MAX_MODEL_BYTES:
            raise ValueError(f"is not a sentencepiece model: it has {file.size:,} bytes")
        out.file(piece_tokenizer.MODEL_FILE, file.read())
        tokenizer = _loaded(out.blobs[piece_tokenizer.MODEL_FILE])
    except ValueError as error:
        raise InputError(f"`tokenizer`: {file.path} {error}") from None
    return {name: getattr(tokenizer, name) for name in IDS}


@shard("batchmill.kinds.image_text.tokenizing.save_hub")
def save_hub(out: Output, *, files: hub_tokenizer.TokenizerSource, needs_mask: bool) -> Facts:
    with hub_tokenizer.loaded(files) as tokenizer:
        ids = {name: getattr(tokenizer, name) for name in IDS}
        if missing := [name[:-3] for name in IDS[: 3 + needs_mask] if ids[name] is None]:
            raise InputError(f"`tokenizer` has no {' or '.join(missing)}. Use one that has, such as XLM-R's.")
        hub_tokenizer.save(out, tokenizer)
        return ids | {"splits_special_tokens": tokenizer.split_special_tokens}


@lru_cache(1)
def _loaded(model: Blob) -> PieceTokenizer:
    return PieceTokenizer(model.read_bytes())


def tokenize_shard(results: Results, texts: Blob) -> Shard:
    (saved,) = results[TOKENIZER]
    if model := saved.blobs.get(piece_tokenizer.MODEL_FILE):
        return partial(by_model, texts=texts, model=model)
    backend = saved.blobs[hub_tokenizer.BACKEND_FILE]
    return partial(by_hub, texts=texts, backend=backend, splits_special_tokens=saved.facts["splits_special_tokens"])


@shard("batchmill.kinds.image_text.tokenizing.by_model")
def by_model(out: Output, *, texts: Blob, model: Blob) -> Facts:
    out.part("tokens", {"tokens": _loaded(model).token_ids(texts.view()["text"].to_pylist())})
    return {}


@shard("batchmill.kinds.image_text.tokenizing.by_hub")
def by_hub(out: Output, *, texts: Blob, backend: Blob, splits_special_tokens: bool) -> Facts:
    tokenizer = hub_tokenizer.backend(backend.read_bytes, backend.digest, splits_special_tokens)
    out.part("tokens", {"tokens": token_ids(tokenizer, texts.view()["text"].to_pylist())})
    return {}
