"""Texts a and b, from the tokenizer to their tables."""

import numpy as np

from batchmill.columns.arrays import Columns, Ragged
from batchmill.errors import InputError
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Blob, Output
from batchmill.tokenizing import hub_tokenizer
from batchmill.tokenizing.hub_encoding import token_ids

SPECIALS = {"cls_token_id": "[CLS]", "sep_token_id": "[SEP]", "mask_token_id": "[MASK]"}


@shard("batchmill.kinds.region_text.texts.save_tokenizer")
def save_tokenizer(out: Output, *, files: hub_tokenizer.TokenizerSource) -> Facts:
    with hub_tokenizer.loaded(files) as tokenizer:
        vocab = tokenizer.get_vocab()
        if missing := [token for token in SPECIALS.values() if token not in vocab]:
            raise InputError(f"`tokenizer` has no {' or '.join(missing)}. Oscar's batches need a BERT tokenizer.")
        hub_tokenizer.save(out, tokenizer)
    return {name: vocab[token] for name, token in SPECIALS.items()} | {"vocab_size": len(vocab)}


@shard("batchmill.kinds.region_text.texts.tokenize_shard")
def tokenize_shard(out: Output, *, texts: Blob, tokenizer: Blob) -> Facts:
    backend = hub_tokenizer.backend(tokenizer.read_bytes, tokenizer.digest, split_special_tokens=False)
    out.part("tokens", {"tokens": token_ids(backend, texts.view()["text"].to_pylist())})
    return {}


@shard("batchmill.kinds.region_text.texts.batch_corpus")
def batch_corpus(out: Output, *, ids: Blob, tokens: Blob, keep: Blob, most_tokens: int, cls_id: int) -> Facts:
    kept = np.flatnonzero(keep.view()["keep"])
    texts = tokens.view()["tokens"].take(kept)
    out.part("rows", {"img_id": ids.view()["img_id"].take(kept), **_cut(texts, most_tokens, out.device)})
    return {"with_bos": int(texts.starts_with(cls_id).sum())}


@shard("batchmill.kinds.region_text.texts.batch_labels")
def batch_labels(out: Output, *, sizes: Blob, tokens: Blob, most_tokens: int) -> Facts:
    out.part("rows", {**sizes.view(), **_cut(tokens.read()["tokens"], most_tokens, out.device)})
    return {}


def _cut(tokens: Ragged, most: int, device: str) -> Columns:
    # Imported here, as planning a build must not load torch.
    from batchmill.ops.devices import find_device, to_device, to_host
    from batchmill.ops.ragged import offsets_of, runs

    rows = to_device({"tokens": tokens}, find_device(device))
    lengths = rows["tokens.lengths"].clamp(max=most)
    places = runs(offsets_of(rows["tokens.lengths"])[:-1], lengths, int(lengths.sum()))
    return to_host({"tokens": rows["tokens"][places], "tokens.lengths": lengths})
