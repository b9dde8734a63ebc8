"""What a corpus adds to the stages of `kind/token_plan.py`."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from batchmill.cache.windows import LENGTH, STREAM_COLUMN, TOKENS, VOCAB_SIZE
from batchmill.kind.token_plan import Description, Tally, TokenKind, plan_tokens, tokenizer_stage
from batchmill.kinds.corpus.recipe import IDS, CorpusRecipe
from batchmill.kinds.corpus.tokenizing import SPELLS_END, Frame, tokenize_shard
from batchmill.pipeline.handles import Handle
from batchmill.pipeline.stage import Plan, Results, Shard
from batchmill.sources.inputs import Inputs
from batchmill.tabular.reader import Needs
from batchmill.tabular.steps import Chunk
from batchmill.tabular.tables import Tables
from batchmill.tokenizing.hub_tokenizer import BACKEND_FILE
from batchmill.tokenizing.traits import Traits

BATCH_KEYS = {"input_ids": "int64 [B, L]", "labels": "int64 [B, L]"}


def plan(recipe: CorpusRecipe, inputs: Inputs) -> Plan:
    tokenizer = tokenizer_stage(recipe.tokenizer, inputs)
    needs = Needs([recipe.inputs], optional=(), identity=[recipe.inputs], txt_lines=True)
    tables = Tables(recipe.splits, recipe, needs, inputs)
    kind = TokenKind(tokenizer, tables, partial(_shards, recipe, tokenizer), partial(_describe, recipe, tokenizer))
    return plan_tokens(recipe, kind)


def _shards(
    recipe: CorpusRecipe, tokenizer: Handle[Traits], results: Results, split: str, chunks: Sequence[Chunk]
) -> Iterator[Shard]:
    traits = tokenizer.facts(results)
    for _ in chunks:
        yield partial(
            tokenize_shard,
            column=recipe.inputs,
            tokenizer=tokenizer.only(results).blobs[BACKEND_FILE],
            split_special_tokens=traits.split_special_tokens,
            frame=Frame.of(traits),
        )


def _describe(
    recipe: CorpusRecipe, tokenizer: Handle[Traits], results: Results, tallies: Mapping[str, Tally]
) -> Description:
    traits = tokenizer.facts(results)
    info = {
        STREAM_COLUMN: IDS,
        TOKENS: {split: tally.totals[IDS] for split, tally in tallies.items()},
        VOCAB_SIZE: traits.vocab_size,
        "eos_id": Frame.of(traits).end_id,
    }
    notes = [note for split, tally in tallies.items() for note in _notes(split, tally, recipe.length)]
    return Description(info, dict.fromkeys(tallies, BATCH_KEYS), notes, loose_info={LENGTH: recipe.length})


def _notes(split: str, tally: Tally, length: int) -> Iterator[str]:
    tokens = tally.totals[IDS]
    if tokens < length:
        yield f"split `{split}` has {tokens:,} tokens, too few for a `length` of {length:,}; load it with a shorter one"
    if spelled := tally.findings.get(SPELLS_END):
        yield (
            f"split `{split}` has the end token inside the text of {spelled.rows:,} of its documents, "
            f"first at {spelled.first}. It is encoded as that token, and starts no new document."
        )
