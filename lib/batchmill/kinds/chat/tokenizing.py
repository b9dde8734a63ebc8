"""The tokenize step: turning rows into ids and runs.

A sample's `runs` are the lengths of its stretches of context and of targets, by turns. There is an even number of them
and they add up to the sample's length, so those of a packed row are simply joined.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from batchmill.columns.arrays import Array, Columns, Ragged
from batchmill.errors import BadRow
from batchmill.kind.fingerprints import fingerprints, text_hashes
from batchmill.kind.token_shards import CUT, ChunkFacts, ChunkWork, TableChunk
from batchmill.kinds.chat.conversations import Cells, Conversation, conversation_of, pair_of, text_of
from batchmill.kinds.chat.pieces import located_pieces
from batchmill.kinds.chat.recipe import PREFIXES, ChatRecipe, Task, TooLong, TrainOn
from batchmill.kinds.chat.template import Template
from batchmill.kinds.chat.tokenizer import Setup
from batchmill.kinds.chat.turns import Marker, Printed, Span
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output
from batchmill.tokenizing import hub_tokenizer
from batchmill.tokenizing.hub_encoding import SPANS, Backend, check_length

SPELLS_TOKEN, LOST_TURNS = "spells a token", "lost turns"  # the topics of notes
_NO_PARAMETERS = {"type": "object", "properties": {}, "required": []}
_TRIAL_TOOLS = [
    {"type": "function", "function": {"name": "wait", "description": "Waits.", "parameters": _NO_PARAMETERS}}
]


@dataclass(frozen=True)
class Rules:
    """What the recipe says of a row."""

    task: Task
    columns: Mapping[str, str]
    title: str  # of the template, for messages
    options: str  # as JSON, whose order a template may print
    train_on: TrainOn
    max_length: int | None
    too_long: TooLong

    @classmethod
    def of(cls, recipe: ChatRecipe, max_length: int | None) -> "Rules":
        options = json.dumps(recipe.template_options)
        return cls(
            recipe.task,
            recipe.column_names(),
            template_title(recipe),
            options,
            recipe.train_on,
            max_length,
            recipe.too_long,
        )


def template_title(recipe: ChatRecipe) -> str:
    """Without folders, so that moving the files rebuilds nothing."""
    if recipe.chat_template:
        return f"the chat template `{str(recipe.chat_template).rpartition('/')[2]}`"
    return f"the chat template of `{recipe.tokenizer.rpartition('/')[2]}`"


class Sample(NamedTuple):
    ids: Array
    runs: list[int]
    text: str  # as printed, and never cut


@dataclass
class Outcome:
    """What became of one row. For `preference` its samples are the chosen and the rejected one."""

    samples: list[Sample]
    topics: set[str]
    fault: str = ""
    dropped: str = ""  # the cause


class Encoder:
    def __init__(self, backend: Backend, setup: Setup, rules: Rules) -> None:
        self._backend = backend
        self._setup = setup
        self._rules = rules
        self._markers: dict[str, Marker] = {}
        self._added = list(backend.get_added_tokens_decoder().values())
        special = [re.escape(token.content) for token in self._added if token.special]
        self._special = re.compile("|".join(special) or "(?!)")

    def marker(self, conversation: Conversation) -> Marker:
        source = self._setup.tool_template if conversation.tools else self._setup.template
        if source not in self._markers:
            variables = {**self._setup.special_tokens, **json.loads(self._rules.options)}
            template = Template(self._rules.title, source, variables)
            added = [token.content for token in self._added]
            tools = None if source == self._setup.template else _TRIAL_TOOLS
            self._markers[source] = Marker(template, added, variables.get("eos_token"), tools)
        return self._markers[source]

    def usual_cells(self, cells: Cells) -> Cells:
        return {name: cells.get(column) for name, column in self._rules.columns.items()}

    def encode(self, rows: Sequence[Cells]) -> list[Outcome]:
        outcomes = [Outcome([], set()) for _ in rows]
        printed: list[tuple[Outcome, Printed]] = []
        for outcome, cells in zip(outcomes, rows, strict=True):
            try:
                printed += [(outcome, sample) for sample in self._printed(self.usual_cells(cells), outcome)]
            except BadRow as error:
                outcome.fault = str(error)
        pieces = located_pieces(self._backend, [sample.text for _, sample in printed])
        for (outcome, sample), (first, stop) in zip(printed, pairwise(pieces.ids.offsets.tolist()), strict=True):
            ids = pieces.ids.values[first:stop]
            outcome.samples.append(Sample(ids, _runs(sample.targets, pieces.details[first:stop]), sample.text))
        for outcome in outcomes:
            if outcome.samples:
                self._fit(outcome)
        return outcomes

    def _printed(self, cells: Cells, outcome: Outcome) -> list[Printed]:
        is_pair = self._rules.task == "preference"
        conversations = pair_of(cells) if is_pair else [conversation_of(cells)]
        if is_pair and conversations[0] == conversations[1]:
            outcome.dropped = "dropped, as `chosen` and `rejected` are the same"
            return []
        samples = []
        for conversation in conversations:
            marked = self.marker(conversation).mark(conversation, self._rules.train_on)
            if not any(sample.targets for sample in marked.samples):
                outcome.dropped = "dropped, as it has no assistant turn to learn from"
                return []
            if is_pair and len(marked.samples) > 1:
                raise BadRow(f"an answer has several turns, and {self._rules.title} rewrites the earlier ones")
            outcome.topics |= marked.topics
            if any(self._special.search(text) for text in _texts(conversation)):
                outcome.topics.add(SPELLS_TOKEN)
            samples += marked.samples
        for sample in samples:
            check_length(self._backend, sample.text, SPANS)
        return samples

    def _fit(self, outcome: Outcome) -> None:
        """Apply `too_long`, and leave out samples without a target."""
        given, longest = outcome.samples, max(len(sample.ids) for sample in outcome.samples)
        limit = self._rules.max_length or longest
        cause = "dropped, as it has no target"
        fitting = given
        if longest > limit:
            excess = f"has {longest:,} tokens, and `max_length` is {limit:,}"
            if self._rules.too_long == "error":
                outcome.fault = excess
            elif self._rules.too_long == "drop":
                fitting = [sample for sample in given if len(sample.ids) <= limit]
                cause = f"dropped, as it {excess}"
            else:
                fitting = [_cut(sample, limit) for sample in given]
                outcome.topics.add(CUT)
                cause = f"dropped, as no target is left in its first {limit:,} tokens"
        kept = outcome.samples = [sample for sample in fitting if any(sample.runs[1::2])]
        is_pair = self._rules.task == "preference"
        if not kept or (is_pair and len(kept) < len(given)):
            outcome.dropped = cause
        elif is_pair and np.array_equal(kept[0].ids, kept[1].ids):
            outcome.dropped = "dropped, as `chosen` and `rejected` have the same tokens"
        elif len(kept) < len(given):
            outcome.topics.add(LOST_TURNS)


def _texts(conversation: Conversation) -> Iterator[str]:
    for message in conversation.messages:
        yield text_of(message)
        yield from (str(message[name]) for name in ("reasoning_content", "tool_calls") if name in message)


def _runs(targets: Sequence[Span], extents: Array) -> list[int]:
    """A token is a target if any of its characters is. Nothing predicts the first token, so that never is one."""
    starts, stops = np.ascontiguousarray(extents.T)
    bounds = [0]
    for span in targets:
        first = max(int(stops.searchsorted(span.start, "right")), bounds[-1], 1)
        bounds += [first, max(first, int(starts.searchsorted(span.stop)))]
    return _runs_within(bounds, len(extents))


def _cut(sample: Sample, limit: int) -> Sample:
    runs = _runs_within([0, *np.cumsum(sample.runs).tolist()], min(limit, len(sample.ids)))
    return Sample(sample.ids[:limit], runs, sample.text)


def _runs_within(bounds: Sequence[int], length: int) -> list[int]:
    inside = [bound for bound in bounds if bound < length]
    runs = [stop - start for start, stop in pairwise([*inside, length])]
    return [*runs, 0] if len(runs) % 2 else runs


def columns_of(samples: Sequence[Sample], task: Task) -> Columns:
    columns = {}
    for side, prefix in enumerate(PREFIXES[task]):
        own = samples[side :: len(PREFIXES[task])]
        columns[f"{prefix}ids"] = Ragged.from_rows([sample.ids for sample in own], np.int32)
        columns[f"{prefix}runs"] = Ragged.of_integers([sample.runs for sample in own])
    return columns


@shard("chat.tokenize")
def tokenize(out: Output, *, chunk: TableChunk, tokenizer: Blob, setup: Blob, rules: Rules) -> ChunkFacts:
    saved = Setup(**setup.json())
    backend = hub_tokenizer.backend(tokenizer.read_bytes, tokenizer.digest, saved.split_special_tokens)
    work = ChunkWork(chunk)
    rows = dict(work.rows())
    samples: list[Sample] = []
    row_of_sample: list[int] = []
    for row, outcome in zip(rows, Encoder(backend, saved, rules).encode(list(rows.values())), strict=True):
        if outcome.fault:
            work.reject(row, outcome.fault)
        elif outcome.dropped:
            work.drop(row, outcome.dropped)
        else:
            samples += outcome.samples
            row_of_sample += [row] * (len(outcome.samples) // len(PREFIXES[rules.task]))
            for topic in sorted(outcome.topics):
                work.note(row, topic)
    sides = len(PREFIXES[rules.task])
    hashes = text_hashes(sample.text for sample in samples).reshape(-1, sides)
    return work.write(out, columns_of(samples, rules.task), row_of_sample, fingerprints([hashes], len(hashes)))
