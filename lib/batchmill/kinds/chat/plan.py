"""The stages of a chat build, and what its cache says of itself."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from batchmill.errors import counted
from batchmill.kind.token_plan import Description, Tally, TokenKind, plan_tokens
from batchmill.kind.token_shards import CUT
from batchmill.kinds.chat import turns
from batchmill.kinds.chat.needs import table_needs
from batchmill.kinds.chat.recipe import PREFIXES, TODAY, ChatRecipe
from batchmill.kinds.chat.template import FIXED_DATE
from batchmill.kinds.chat.tokenizer import SETUP_FILE, save_tokenizer
from batchmill.kinds.chat.tokenizing import LOST_TURNS, SPELLS_TOKEN, Rules, template_title, tokenize
from batchmill.pipeline import handles
from batchmill.pipeline.stage import Plan, Results, Shard
from batchmill.sources.inputs import Inputs
from batchmill.tabular.steps import Chunk
from batchmill.tabular.tables import Tables
from batchmill.tokenizing import hub_tokenizer

_NOTES = {
    turns.BY_TURN: "{template} rewrites earlier turns, so each assistant turn is a sample of its own in {rows}",
    turns.OTHER_PROMPT: (
        "the generation prompt of {template} differs from the start of a finished turn in {rows}. The targets start "
        "where the two part. Check `template_options`, and whether the model expects reasoning"
    ),
    turns.UNCLOSED: "{template} writes no end-of-turn token, so a last turn does not teach stopping in {rows}",
    turns.LOST_REASONING: "{template} leaves out the reasoning of a target turn in {rows}",
    turns.LOST_REMARK: "{template} leaves out the text beside a tool call in {rows}",
    turns.EMPTY_ANSWER: "an assistant turn is empty in {rows}",
    turns.SPEAKS_FIRST: "the assistant speaks first in {rows}. That turn has no prompt, so it is no target",
    SPELLS_TOKEN: "a message spells a special token in {rows}. The model reads it as that token",
    CUT: "`max_length` cuts {rows}",
    LOST_TURNS: "the samples of later turns are dropped for `max_length` in {rows}",
}


def plan(recipe: ChatRecipe, inputs: Inputs) -> Plan:
    return _Planner(recipe, inputs).plan()


class _Planner:
    def __init__(self, recipe: ChatRecipe, inputs: Inputs) -> None:
        self._recipe = recipe
        self._tables = Tables(recipe.splits, recipe, table_needs(recipe), inputs)
        template = recipe.chat_template
        self._tokenizer = handles.each(
            "tokenizer",
            "tokenize",
            save_tokenizer,
            files=handles.later(lambda _: hub_tokenizer.source_files(recipe.tokenizer, inputs)),
            template=handles.later(lambda _: inputs.file(template) if isinstance(template, Path) else template),
            libraries=hub_tokenizer.LIBRARIES,
        )

    def plan(self) -> Plan:
        row_length = self._recipe.max_length if self._recipe.pack else None
        kind = TokenKind(
            self._tokenizer,
            self._tables,
            self._shards,
            self._describe,
            libraries=("tokenizers", "jinja2"),
            pack_to=lambda _: row_length,
        )
        return plan_tokens(self._recipe, kind)

    def _max_length(self, results: Results) -> int | None:
        return self._recipe.max_length or self._tokenizer.facts(results).traits.model_max_length

    def _shards(self, results: Results, split: str, chunks: Sequence[Chunk]) -> list[Shard]:
        blobs = self._tokenizer.only(results).blobs
        rules = Rules.of(self._recipe, self._max_length(results))
        shard = partial(tokenize, tokenizer=blobs[hub_tokenizer.BACKEND_FILE], setup=blobs[SETUP_FILE], rules=rules)
        return [shard] * len(chunks)

    def _describe(self, results: Results, tallies: Mapping[str, Tally]) -> Description:
        recipe = self._recipe
        facts = self._tokenizer.facts(results)
        traits = facts.traits
        info = {
            "task": recipe.task,
            "vocab_size": traits.vocab_size,
            "pad_token_id": traits.padding_id or 0,
            "max_length": self._max_length(results),
            "pack": recipe.pack,
        }
        keys: dict[str, str] = {}
        for prefix, width in zip(PREFIXES[recipe.task], "LM", strict=False):
            names = ("input_ids", "position_ids" if recipe.pack else "attention_mask", "labels")
            keys |= {prefix + name: f"int64 [B, {width}]" for name in names}
        notes = [note for split, tally in tallies.items() for note in self._notes(split, tally)]
        if facts.prints_date and TODAY not in recipe.template_options:
            notes.append(
                f"{template_title(recipe)} may print the date, which is fixed at {FIXED_DATE}. "
                f"Set another as `{TODAY}` in `template_options`"
            )
        return Description(info, dict.fromkeys(tallies, keys), notes)

    def _notes(self, split: str, tally: Tally) -> Iterator[str]:
        for topic, sentence in _NOTES.items():
            if found := tally.findings.get(topic):
                rows = f"{counted(found.rows, 'row')} (first at {found.first})"
                yield f"split `{split}`: " + sentence.format(template=template_title(self._recipe), rows=rows)
