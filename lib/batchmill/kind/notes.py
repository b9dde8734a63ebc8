"""Notes that several kinds give, so that they say the same thing in the same words."""

from collections.abc import Iterator, Sequence

from batchmill.errors import counted, quoted
from batchmill.tabular.cells import listed

# Labels look like ids when there are nearly as many classes as samples. A few classes never do, since a tiny trial set
# has only one or two samples of each.
SUSPECT_SHARE = 2 / 3
FEWEST_TO_JUDGE = 5

NAMED_CLASSES = 5


def label_set_notes(present: Sequence[str], lacking: Sequence[str], samples: int | None) -> Iterator[str]:
    """Notes on the classes that `train` has and lacks. `samples` is None where a sample has many labels."""
    if len(present) == 1:
        yield f"split `train` has only one class, {quoted(present[0])}; check that the labels are the right ones"
    if samples and len(present) >= max(FEWEST_TO_JUDGE, SUSPECT_SHARE * samples):
        yield (
            f"split `train` has {len(present):,} classes in {samples:,} samples, nearly one class each; "
            "check that the labels are not ids, free text or numbers to regress"
        )
    if lacking:
        which = "the class" if len(lacking) == 1 else f"{len(lacking):,} classes:"
        yield f"split `train` has no sample of {which} {listed(lacking, NAMED_CLASSES)}"


def double_bos_note(split: str, count: int) -> str:
    return (
        f"split `{split}`: the start token (BOS) comes twice in {counted(count, 'sample')}, "
        "whose text already begins with it. Take it out of the texts"
    )
