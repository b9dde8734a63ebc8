"""The tokenize step: texts a and b as token ids, uncut and without special tokens."""

from dataclasses import dataclass

from batchmill.cache.origins import TEXT_HASH
from batchmill.errors import InputError
from batchmill.kind.fingerprints import text_hashes
from batchmill.pipeline.side_process import needs_no_torch
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output
from batchmill.tokenizing import hub_tokenizer
from batchmill.tokenizing.hub_encoding import token_ids

CLS, SEP, MASK = "[CLS]", "[SEP]", "[MASK]"


@dataclass(frozen=True)
class TokenizerFacts:
    cls_token_id: int
    sep_token_id: int
    mask_token_id: int
    vocab_size: int


@shard("batchmill.kinds.region_text.texts.save_tokenizer")
@needs_no_torch
def save_tokenizer(out: Output, *, files: hub_tokenizer.TokenizerSource) -> TokenizerFacts:
    with hub_tokenizer.loaded(files) as tokenizer:
        vocab = tokenizer.get_vocab()
        if missing := [token for token in (CLS, SEP, MASK) if token not in vocab]:
            raise InputError(f"`tokenizer` has no {' or '.join(missing)}. Oscar's batches need a BERT tokenizer.")
        hub_tokenizer.save(out, tokenizer)
    return TokenizerFacts(vocab[CLS], vocab[SEP], vocab[MASK], len(vocab))


@shard("batchmill.kinds.region_text.texts.tokenize_shard")
def tokenize_shard(out: Output, *, texts: Blob, tokenizer: Blob) -> None:
    backend = hub_tokenizer.backend(tokenizer.read_bytes, tokenizer.digest, split_special_tokens=False)
    given = texts.view()["text"].to_pylist()
    out.part("tokens", {"tokens": token_ids(backend, given)})
    out.part(TEXT_HASH, {TEXT_HASH: text_hashes(given)})
