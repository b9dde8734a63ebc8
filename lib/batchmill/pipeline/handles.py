"""Declaring stages. A stage's handle is how later stages reach its files and its typed facts.

index = handles.each("index", "index", index_lines, span=handles.for_each(lambda _: inputs.spans(path, SIZE)))
tokens = handles.each("tokenize", "tokenize", tokenize_shard, texts=index.each_blob("texts"), lowercase=True)
rows = sum(facts.rows for facts in index.all_facts(results))
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar, get_type_hints

from batchmill.cache.manifest import Source
from batchmill.pipeline.facts import NoFacts, facts_from_json
from batchmill.pipeline.stage import CacheSpec, LocatedBlob, Plan, Results, Shard, Stage, Step
from batchmill.pipeline.store import Blob

F = TypeVar("F")
F_co = TypeVar("F_co", covariant=True)
Check = Callable[[Results], None]


@dataclass(frozen=True)
class Later:
    """An argument of `each` that is worked out when the stage lists its shards, once `needs` are done."""

    value: Callable[[Results], Any]
    needs: Sequence[Stage]
    is_per_shard: bool  # the value is a list, and each shard gets one of its items


def later(value: Callable[[Results], object], *needs: Stage) -> Later:
    """The same value for all shards. Hashing an input file belongs here too, so that planning stays quick."""
    return Later(value, needs, is_per_shard=False)


def for_each(values: Callable[[Results], Iterable[object]], *needs: Stage) -> Later:
    """One shard for each value."""
    return Later(values, needs, is_per_shard=True)


@dataclass(frozen=True)
class Finished(Generic[F_co]):
    """What one shard left behind."""

    blobs: Mapping[str, Blob]
    facts: F_co

    def numbered(self, name: str) -> list[Blob]:
        """The blobs `name 0`, `name 1` and so on."""
        found: list[Blob] = []
        while f"{name} {len(found)}" in self.blobs:
            found.append(self.blobs[f"{name} {len(found)}"])
        return found


@dataclass(frozen=True, kw_only=True)
class Handle(Stage, Generic[F_co]):
    """A stage that knows the type of its facts. They are parsed at each call, so ask for them outside a loop."""

    facts_type: type[F_co]

    def finished(self, results: Results) -> list[Finished[F_co]]:
        """Every shard, in order."""
        return [Finished(one.blobs, facts_from_json(self.facts_type, one.facts)) for one in results[self.name]]

    def all_facts(self, results: Results) -> list[F_co]:
        return [one.facts for one in self.finished(results)]

    def blobs(self, results: Results, name: str) -> list[Blob]:
        """From each shard that wrote one of this name."""
        return [one.blobs[name] for one in results[self.name] if name in one.blobs]

    def located(self, results: Results, name: str, sources: Iterable[Sequence[Source]]) -> list[LocatedBlob]:
        """Origins or rejects, from each shard that wrote them. `sources` has a list for every shard."""
        pairs = zip(results[self.name], sources, strict=True)
        return [LocatedBlob(one.blobs[name], own) for one, own in pairs if name in one.blobs]

    # For a stage that has exactly one shard:

    def only(self, results: Results) -> Finished[F_co]:
        (one,) = self.finished(results)
        return one

    def facts(self, results: Results) -> F_co:
        return self.only(results).facts

    def blob(self, results: Results, name: str) -> Blob:
        (one,) = results[self.name]
        return one.blobs[name]

    # As arguments of `each`, which then needs this stage:

    def each_blob(self, name: str) -> Later:
        """One shard for each blob of this name."""
        return for_each(lambda results: self.blobs(results, name), self)

    def all_blobs(self, name: str) -> Later:
        return later(lambda results: self.blobs(results, name), self)

    def only_blob(self, name: str) -> Later:
        return later(lambda results: self.blob(results, name), self)

    def only_fact(self, pick: Callable[[F_co], object]) -> Later:
        return later(lambda results: pick(self.facts(results)), self)


def each(
    name: str,
    step: Step,
    function: Callable[..., F],
    /,
    *,
    after: Sequence[Stage] = (),
    version: int = 1,
    libraries: Sequence[str] = (),
    check: Check | None = None,
    expected_bytes: Callable[[Shard], int] | None = None,
    on_gpu: bool = False,
    **arguments: object,
) -> Handle[F]:
    """A stage that calls one function with these keyword arguments. Without an argument per shard, it has one shard.

    It needs the stages that its arguments come from, and those in `after`. `Stage` explains the other options.
    """
    pending = [argument for argument in arguments.values() if isinstance(argument, Later)]
    needs = [stage for argument in pending for stage in argument.needs]
    return listed(
        name,
        step,
        partial(_shards, function, arguments),
        facts=_facts_type(function),
        needs=[*needs, *after],
        version=version,
        libraries=libraries,
        check=check,
        expected_bytes=expected_bytes,
        on_gpu=on_gpu,
    )


def listed(
    name: str,
    step: Step,
    shards: Callable[[Results], Iterable[Shard]],
    /,
    *,
    facts: type[F],
    needs: Sequence[Stage] = (),
    version: int = 1,
    libraries: Sequence[str] = (),
    check: Check | None = None,
    expected_bytes: Callable[[Shard], int] | None = None,
    on_gpu: bool = False,
) -> Handle[F]:
    """A stage that lists its shards itself, for what `each` cannot say."""
    names = list(dict.fromkeys(stage.name for stage in needs))
    return Handle(name, step, shards, names, version, libraries, check, expected_bytes, on_gpu, facts_type=facts)


def plan_of(stages: Iterable[Stage], draft: Callable[[Results], CacheSpec]) -> Plan:
    """The stages in this order. One that several splits share may be given several times."""
    return Plan(list({stage.name: stage for stage in stages}.values()), draft)


def _facts_type(function: Callable[..., Any]) -> Any:
    returned = get_type_hints(function)["return"]
    return NoFacts if returned is type(None) else returned


def _shards(function: Callable[..., Any], arguments: Mapping[str, object], results: Results) -> Iterator[Shard]:
    common, per_shard = {}, {}
    for name, argument in arguments.items():
        if not isinstance(argument, Later):
            common[name] = argument
        elif argument.is_per_shard:
            per_shard[name] = argument.value(results)
        else:
            common[name] = argument.value(results)
    if not per_shard:
        yield partial(function, **common)
    for values in zip(*per_shard.values(), strict=True):
        own = dict(zip(per_shard, values, strict=True))
        yield partial(function, **common, **own)
