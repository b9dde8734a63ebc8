"""The stages that kinds of tokens share, with a kind whose tokens are the numbers in a cell."""

from functools import partial

import pytest

import batchmill
from batchmill.columns.arrays import Ragged
from batchmill.kind import EXAMPLES, Kind
from batchmill.kind.fingerprints import text_hashes
from batchmill.kind.token_plan import Description, TokenKind, plan_tokens, tokenizer_stage
from batchmill.kind.token_shards import ChunkWork
from batchmill.tabular.reader import Needs
from batchmill.tabular.row_kind import TableRecipe
from batchmill.tabular.tables import Tables


class NumbersRecipe(TableRecipe):
    pack_to: int | None = None


def read_numbers(out, *, chunk):
    work = ChunkWork(chunk)
    samples, rows = [], []
    for row, cells in work.rows():
        if cells["text"] == "bad":
            work.reject(row, "is bad")
        elif cells["text"] == "skip":
            work.drop(row, "is skipped")
        else:
            samples.append(list(map(int, cells["text"].split())))
            rows.append(row)
    return work.write(out, {"ids": Ragged.of_integers(samples)}, rows, text_hashes(map(str, samples)))


def plan(recipe, inputs):
    kind = TokenKind(
        tokenizer_stage(str(EXAMPLES / "region_text/tokenizer"), inputs),
        Tables(recipe.splits, recipe, Needs(["text"], optional=(), identity=["text"]), inputs),
        lambda _results, _split, chunks: [partial(read_numbers)] * len(chunks),
        lambda _, tallies: Description({}, {split: {"ids": "int64 [B, L]"} for split in tallies}),
        pack_to=lambda _: recipe.pack_to,
    )
    return plan_tokens(recipe, kind)


KIND = Kind(NumbersRecipe, plan, lambda request: {"ids": request.rows["ids"].long()}, padded=True)


@pytest.mark.parametrize("keys", ['carry = ["line"]', "pack_to = 5"])
def test_every_row_is_served_once_or_listed(tmp_path, monkeypatch, keys):
    monkeypatch.setitem(batchmill.kinds.BUNDLED, "numbers", f"{__name__}:KIND")
    texts = {2: "bad", 3: "skip"} | {line: f"{line} {line}" for line in range(4, 44)}
    (tmp_path / "rows.csv").write_text("text,line\n" + "".join(f"{text},{line}\n" for line, text in texts.items()))
    splits = '[splits.train]\nfiles = "rows.csv"\n[splits.val]\nfrom = "train"\nfraction = 0.3\n'
    (tmp_path / "recipe.toml").write_text(f'kind = "numbers"\nmax_bad_rows = 0.5\n{keys}\n{splits}')
    cache = batchmill.build(tmp_path / "recipe.toml", tmp_path / "out")
    assert (list(cache.rejects.line), list(cache.dropped.line)) == ([2], [3])
    served = []
    for split in cache.splits:
        for position, batch in enumerate(cache.loader(split, 1)):
            lines = batch["ids"][0, ::2].tolist()
            assert [origin["line"] for origin in cache.trace(split, position)] == lines
            assert "carry" not in keys or batch["line"].tolist() == lines
            served += lines
    assert sorted(served) == list(range(4, 44))
