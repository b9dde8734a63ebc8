"""The stages of a build, which `kind.token_plan` declares, and the notes that it prints."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from batchmill.errors import InputError, counted, quoted
from batchmill.kind.token_plan import Description, Tally, TokenKind, plan_tokens
from batchmill.kinds.text_pairs.recipe import TextPairsRecipe
from batchmill.kinds.text_pairs.tables import TARGET, batch_keys, info_of
from batchmill.kinds.text_pairs.tokenizer import save_tokenizer
from batchmill.kinds.text_pairs.tokenizing import CUT_TARGET, UNKNOWN_IN_TARGET, Layout, tokenize_shard
from batchmill.pipeline import handles
from batchmill.pipeline.stage import Plan, Results, Shard
from batchmill.recipe.settings import TRAIN
from batchmill.sources.inputs import Inputs
from batchmill.tabular.reader import Needs
from batchmill.tabular.steps import Chunk
from batchmill.tabular.tables import Tables
from batchmill.tokenizing import hub_tokenizer

_TOPICS = {
    CUT_TARGET: "is cut short, so the model learns to stop early. Raise `max_target_length`",
    UNKNOWN_IN_TARGET: "has the unknown token, so the model learns to write it. Check `tokenizer`",
}


def plan(recipe: TextPairsRecipe, inputs: Inputs) -> Plan:
    planner = _Planner(recipe, inputs)
    return plan_tokens(recipe, TokenKind(planner.tokenizer, planner.tables, planner.shards, planner.describe))


class _Planner:
    def __init__(self, recipe: TextPairsRecipe, inputs: Inputs) -> None:
        self._recipe = recipe
        columns = list(dict.fromkeys(recipe.inputs.values()))
        needs = Needs(columns, optional=[recipe.target_column] if recipe.target_column else [], identity=columns)
        self.tables = Tables(recipe.splits, recipe, needs, inputs)
        self.tokenizer = handles.each(
            "tokenizer",
            "tokenize",
            save_tokenizer,
            files=handles.later(lambda _: hub_tokenizer.source_files(recipe.tokenizer, inputs)),
            translates=recipe.task == "seq2seq",
            source_language=recipe.source_language,
            target_language=recipe.target_language,
            libraries=hub_tokenizer.LIBRARIES,
            check=self._check_tokenizer,
        )

    def _layout(self, results: Results, has_target: bool) -> Layout:
        facts = self.tokenizer.only(results).facts
        return Layout.of(self._recipe, info_of(self._recipe, facts), facts.frames, has_target)

    def _check_tokenizer(self, results: Results) -> None:
        traits = self.tokenizer.only(results).facts.traits
        if traits.padding_id is None:
            raise InputError("`tokenizer` has neither a pad token nor an end token to pad with. Give it a pad token.")
        for side in self._layout(results, has_target=True).sides:
            if side.limit is not None and side.limit <= side.frame.size:
                key = "max_target_length" if side.stored == TARGET else "max_length"
                special = counted(side.frame.size, "special token")
                raise InputError(f"`{key}` is {side.limit}, which leaves no room for text beside {special}. Raise it.")

    def _has_target(self, results: Results, split: str) -> bool:
        return bool(self._recipe.target_column) and self.tables.indexes[split].has_optional(results)

    def _check_target(self, results: Results) -> None:
        """Some splits may lack it, but neither `train` nor all of them."""
        column = self._recipe.target_column
        lacking = [split for split in self._recipe.splits if not self._has_target(results, split)]
        if column and (TRAIN in lacking or len(lacking) == len(self._recipe.splits)):
            index = self.tables.indexes[TRAIN if TRAIN in lacking else lacking[0]]
            raise InputError(f"{index.lack(results, [column])}. Name your column in `target`.")

    def shards(self, results: Results, split: str, chunks: Sequence[Chunk]) -> list[Shard]:
        self._check_target(results)
        saved = self.tokenizer.only(results)
        for_any_chunk = partial(
            tokenize_shard,
            tokenizer=saved.blobs[hub_tokenizer.BACKEND_FILE],
            split_special_tokens=saved.facts.traits.split_special_tokens,
            unknown_id=saved.facts.unknown_id,
            layout=self._layout(results, self._has_target(results, split)),
        )
        return [for_any_chunk] * len(chunks)

    def describe(self, results: Results, tallies: Mapping[str, Tally]) -> Description:
        info = info_of(self._recipe, self.tokenizer.only(results).facts)
        keys = {split: batch_keys(info, self._has_target(results, split)) for split in tallies}
        return Description(info, keys, list(self._notes(results, tallies)))

    def _notes(self, results: Results, tallies: Mapping[str, Tally]) -> Iterator[str]:
        recipe = self._recipe
        facts = self.tokenizer.only(results).facts
        if recipe.task == "seq2seq" and not facts.frames.target.closing:
            yield "`tokenizer` puts no end token after a target, so the model cannot learn to stop"
        for prefix in dict.fromkeys(map(recipe.prefix_of, recipe.inputs)):
            if prefix.isascii() and (prefix[-1:].isalnum() or prefix.endswith(":")):
                yield f"the `prefix` {quoted(prefix)} ends without a space, so it runs into each text's first word"
        for split, tally in tallies.items():
            if recipe.target_column and not self._has_target(results, split):
                yield f"split `{split}` has no column `{recipe.target_column}`, so its batches have no `labels`"
            for topic, sentence in _TOPICS.items():
                if noted := tally.findings.get(topic):
                    rows = counted(noted.rows, "row")
                    yield f"split `{split}`: in {rows}, first at {noted.first}, the target {sentence}"
