"""Saving the tokenizer with its languages set, and learning which special tokens it puts around each side."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from batchmill.errors import InputError, quoted, suggest
from batchmill.kind.measures import unknown_id
from batchmill.pipeline.side_process import needs_no_torch
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.tabular.cells import listed
from batchmill.tokenizing import hub_tokenizer
from batchmill.tokenizing.traits import Traits

FRAMES_FILE = "frames.json"  # for `cache.encode`, since a tokenizer loses its languages under Transformers 4


@dataclass(frozen=True)
class Frame:
    """The special tokens around a text."""

    opening: Sequence[int]
    closing: Sequence[int]

    @property
    def size(self) -> int:
        return len(self.opening) + len(self.closing)


@dataclass(frozen=True)
class Frames:
    source: Frame
    target: Frame
    cut_left: bool

    @classmethod
    def read(cls, data: bytes) -> "Frames":
        saved = json.loads(data)
        return cls(Frame(**saved["source"]), Frame(**saved["target"]), saved["cut_left"])


@dataclass(frozen=True)
class TokenizerFacts:
    traits: Traits
    frames: Frames
    unknown_id: int | None
    target_language_id: int | None


@shard("text_pairs.save_tokenizer")
@needs_no_torch
def save_tokenizer(
    out: Output,
    *,
    files: hub_tokenizer.TokenizerSource,
    translates: bool,
    source_language: str | None,
    target_language: str | None,
) -> TokenizerFacts:
    with hub_tokenizer.loaded(files) as tokenizer:
        if translates:
            _set_languages(tokenizer, source_language, target_language)
        traits = Traits.of(tokenizer)
        frames = Frames(_frame(tokenizer("a")), _frame(tokenizer(text_target="a")), traits.cut_left)
        out.file(FRAMES_FILE, json.dumps(asdict(frames)).encode())
        hub_tokenizer.save(out, tokenizer)
        language_id = tokenizer.convert_tokens_to_ids(target_language) if target_language else None
        return TokenizerFacts(traits, frames, unknown_id(tokenizer), language_id)


def _set_languages(tokenizer: Any, source: str | None, target: str | None) -> None:
    """Transformers would take English for a missing code, and the unknown token for a wrong one."""
    has_codes = hasattr(tokenizer, "src_lang")
    name = type(tokenizer).__name__
    for key, code in (("source_language", source), ("target_language", target)):
        if not has_codes:
            if code is not None:
                raise InputError(
                    f"`{key}` has no effect: a {name} has no language codes. Name the task in `prefix` instead."
                )
            continue
        codes = _language_codes(tokenizer)
        if code is None:
            raise InputError(
                f"a {name} marks each text with its language. Set `{key}`, to a code like {listed(codes, 3)}."
            )
        if code not in codes:
            alike = [known for known in codes if known.lower().startswith(code.lower()[:2])]
            advice = suggest(code, alike) if alike else f"its codes are {listed(codes)}"
            raise InputError(f"`{key}` is {quoted(code)}, which the tokenizer does not know; {advice}")
    if has_codes:
        tokenizer.src_lang, tokenizer.tgt_lang = source, target


def _language_codes(tokenizer: Any) -> list[str]:
    others = tokenizer.special_tokens_map.values()
    known = [*getattr(tokenizer, "lang_code_to_id", ()), *tokenizer.get_added_vocab()]
    return sorted({token for token in known if token not in others})


def _frame(encoded: Any) -> Frame:
    ids = encoded["input_ids"]
    in_text = [place for place, number in enumerate(encoded.sequence_ids()) if number is not None]
    return Frame(ids[: in_text[0]], ids[in_text[-1] + 1 :])
