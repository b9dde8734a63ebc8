"""What the stages that read dialogs give to later ones, in either format."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from batchmill.cache.manifest import Source
from batchmill.kinds.visual_dialog.indexing import PieceFacts, TextFacts
from batchmill.kinds.visual_dialog.recipe import Split
from batchmill.kinds.visual_dialog.vocab import VocabFacts, given_words
from batchmill.pipeline import handles
from batchmill.pipeline.handles import Handle
from batchmill.pipeline.ledger import REJECTS, SplitLedger
from batchmill.pipeline.stage import Results, Shard, Stage
from batchmill.sources.inputs import Inputs


@dataclass(frozen=True)
class DialogStages:
    """Where later stages find one split's dialogs, whichever format they came in."""

    index: Handle[PieceFacts]  # a shard for each piece, as `indexing` describes it
    tokens: Handle[TextFacts]  # a shard for each piece too; its part `tokens` has word ids and lengths, not yet framed
    pool: Handle[None]  # one shard; its part `pool` has `opt` and `opt_len`, and counts only if there are options
    image_shard: Callable[[Results], Shard]  # the shard that finds the images, still without `dialogs` and `features`
    image_needs: Sequence[Stage] = ()  # the stages that `image_shard` looks at


@dataclass(frozen=True)
class Reading:
    """The stages that depend on the format of the dialogs."""

    stages: Sequence[Stage]
    vocab: Handle[VocabFacts]
    by_split: Mapping[str, DialogStages]


def given_vocab(params: Path, inputs: Inputs, needs_unknown: bool) -> Handle[VocabFacts]:
    file = handles.later(lambda _: inputs.file(params))
    return handles.each("vocab", "vocab", given_words, params=file, needs_unknown=needs_unknown)


def piece_ledger(name: str, split: Split, index: Handle[PieceFacts], results: Results) -> SplitLedger:
    """What reading the dialogs kept, and what it left out."""
    kept = sum(piece.rows for piece in index.blobs(results, "dialogs"))
    starts = piece_bounds(split, index, results)[:-1]
    sources = [[dialog_source(split, start)] for start in starts]
    return SplitLedger(name, kept, index.located(results, REJECTS, sources))


def piece_bounds(split: Split, index: Handle[PieceFacts], results: Results) -> list[int]:
    """The position in the file at which each piece starts, and then the one at which the last piece ends."""
    counts = [piece.count for piece in index.all_facts(results)]
    return list(accumulate(counts, initial=split.rows[0] if split.rows else 0))


def dialog_source(split: Split, offset: int = 0) -> Source:
    return Source(file=str(split.dialogs), unit="dialog", offset=offset)
