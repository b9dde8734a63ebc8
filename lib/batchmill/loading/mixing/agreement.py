"""Refusing caches whose ids or batches mean different things."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import orjson

from batchmill.cache.contents import Contents
from batchmill.cache.manifest import TOKENIZER_CONFIG_FILE, TOKENIZER_FILE, VOCAB_FILE
from batchmill.errors import InputError, bullets, quoted
from batchmill.loading.mixing.rules import Mixing

Source = TypeVar("Source")

TOKENIZER_FOLDER = "tokenizer/"
CALL_SETTINGS = ("truncation", "padding")  # a tokenizer's file remembers them from its last call


def require_agreement(
    sources: Mapping[str, Source], differences: Callable[[Source, Source], Iterator[str]], advice: str
) -> None:
    """Each source is compared with the first."""
    (first_name, first), *others = sources.items()
    for name, other in others:
        if found := list(differences(first, other)):
            raise InputError(f"`{first_name}` and `{name}` cannot be mixed, as they differ:{bullets(found)}\n{advice}")


def kind_differences(one: Contents, other: Contents) -> Iterator[str]:
    if one.manifest.kind != other.manifest.kind:
        yield f"the kind is `{one.manifest.kind}` in one, and `{other.manifest.kind}` in the other"


def cache_differences(mixing: Mixing, one: Contents, other: Contents) -> Iterator[str]:
    yield from _tokenizer_differences(one, other)
    vocabularies = list(_vocabulary_differences(one, other))
    yield from vocabularies
    passed_over = {*mixing.may_differ, *(["vocab_digest"] if vocabularies else [])}
    infos = [{key: own.manifest.info[key] for key in own.manifest.info.keys() - passed_over} for own in (one, other)]
    yield from value_differences('`info["{}"]`', *infos)


def split_differences(split: str, one: Contents, other: Contents) -> Iterator[str]:
    keys = list(value_differences("the batch key `{}`", one.split(split).batch_keys, other.split(split).batch_keys))
    yield from keys or value_differences("the stored column `{}`", _columns(one, split), _columns(other, split))


def value_differences(title: str, one: Mapping[str, Any], other: Mapping[str, Any]) -> Iterator[str]:
    """`title` has a `{}` for the key."""
    for key in sorted(one.keys() | other.keys()):
        if key not in one or key not in other:
            yield f"{title.format(key)} is only in the {'first' if key in one else 'second'}"
        elif one[key] != other[key]:
            yield f"{title.format(key)} {_difference(one[key], other[key])}"


def _difference(one: Any, other: Any) -> str:
    if isinstance(one, list) and isinstance(other, list):
        return _list_difference(one, other)
    return f"is {quoted(one)} in one, and {quoted(other)} in the other"


def _list_difference(one: Sequence[Any], other: Sequence[Any]) -> str:
    for index, (own, others) in enumerate(zip(one, other, strict=False)):
        if own != others:
            return f"has {quoted(own)} as item {index} in one, and {quoted(others)} in the other"
    extra = max(one, other, key=len)[min(len(one), len(other))]
    return f"has {len(one):,} items in one, and {len(other):,} in the other; only one has {quoted(extra)}"


def _columns(contents: Contents, split: str) -> dict[str, str]:
    table = contents.table(split)
    return dict.fromkeys(table.dense, "dense") | dict.fromkeys(table.ragged, "ragged")


def _vocabulary_differences(one: Contents, other: Contents) -> Iterator[str]:
    if _digest(one, VOCAB_FILE) != _digest(other, VOCAB_FILE):
        yield from value_differences("the vocabulary `{}`", one.vocab, other.vocab)


def _tokenizer_differences(one: Contents, other: Contents) -> Iterator[str]:
    names = {name for own in (one, other) for name in own.manifest.files if name.startswith(TOKENIZER_FOLDER)}
    for name in sorted(names):
        digests = _digest(one, name), _digest(other, name)
        if digests[0] == digests[1]:
            continue
        if None in digests:
            yield f"only one has the tokenizer's file {name}"
        elif name == TOKENIZER_CONFIG_FILE:
            yield from value_differences("the tokenizer's `{}`", _special_tokens(one), _special_tokens(other))
        elif name != TOKENIZER_FILE or _rules(one) != _rules(other):
            yield f"the tokenizer is another, by its file {name}"


def _digest(contents: Contents, name: str) -> str | None:
    file = contents.manifest.files.get(name)
    return file.digest if file else None


def _special_tokens(contents: Contents) -> dict[str, Any]:
    """The rest of that file changes with the version of Transformers that saved it."""
    config = orjson.loads(contents.read(TOKENIZER_CONFIG_FILE))
    return {key: value for key, value in config.items() if key.endswith("_token")}


def _rules(contents: Contents) -> dict[str, Any]:
    saved = orjson.loads(contents.read(TOKENIZER_FILE))
    return {key: value for key, value in saved.items() if key not in CALL_SETTINGS}
