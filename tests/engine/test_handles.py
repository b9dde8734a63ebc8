"""Declaring stages with handles, their typed facts, and the ledger of kept and bad rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

from batchmill.cache.manifest import Source
from batchmill.errors import InputError
from batchmill.pipeline import handles
from batchmill.pipeline.facts import facts_from_json, facts_to_json
from batchmill.pipeline.jobs import Job, run_job
from batchmill.pipeline.keys import key_and_reads
from batchmill.pipeline.ledger import ORIGINS, REJECTS, Ledger, SplitLedger
from batchmill.pipeline.store import Store


class Fault(NamedTuple):
    row: int
    cause: str


@dataclass(frozen=True)
class Counted:
    rows: int
    faults: list[Fault]
    first_odd: int | None = None


def count(out, *, values) -> Counted:
    ledger = Ledger()
    for line, value in enumerate(values, 1):
        if value < 0:
            ledger.reject(number=line, cause="is negative")
        else:
            ledger.keep(number=line)
    ledger.write(out)
    out.part("values", {"value": np.array(values)})
    return Counted(len(values), [])


def scale(out, *, values, factor, offset) -> None:
    out.part("scaled", {"value": values.read()["value"].astype(int) * factor + offset})


def results_of(folder, *stages):
    """Each stage sees only what it needs, as in a build."""
    results = {}
    for stage in stages:
        shards = stage.shards({name: results[name] for name in stage.needs})
        results[stage.name] = [run_job(Job(key_and_reads(stage, one)[0], one, Store(folder), "cpu")) for one in shards]
    return results


def counting(name, *runs):
    return handles.each(name, "index", count, values=handles.for_each(lambda _: runs))


def test_each_makes_a_shard_for_each_blob_and_needs_the_stages_of_its_arguments(tmp_path):
    index, single = counting("index", [1, 2], [3]), handles.each("single", "index", count, values=[0, 0, 0])
    factor = single.only_fact(lambda facts: facts.rows)
    scaled = handles.each("scaled", "batch", scale, values=index.each_blob("values"), factor=factor, offset=1)
    assert scaled.needs == ["index", "single"]
    results = results_of(tmp_path, index, single, scaled)
    assert [blob.read()["value"].tolist() for blob in scaled.blobs(results, "scaled")] == [[4, 7], [10]]
    assert index.all_facts(results) == [Counted(2, []), Counted(1, [])]


def test_a_stage_with_nothing_to_do_has_no_shard(tmp_path):
    assert results_of(tmp_path, counting("index")) == {"index": []}


@pytest.mark.parametrize(
    ("facts", "stored"),
    [
        (Counted(0, []), {"rows": 0, "faults": []}),
        (Counted(2, [Fault(1, "bad")], 0), {"rows": 2, "faults": [[1, "bad"]], "first_odd": 0}),
    ],
)
def test_facts_are_stored_as_plain_json_without_their_defaults(facts, stored):
    assert facts_to_json(facts) == stored
    assert facts_from_json(Counted, stored) == facts


def test_a_named_tuple_has_the_key_of_a_plain_one():
    def key(value):
        stage = handles.each("index", "index", count, values=[value])
        return key_and_reads(stage, *stage.shards({}))[0]

    assert key(Fault(1, "bad")) == key((1, "bad")) != key((2, "bad"))


def test_a_split_ledger_places_its_rows_in_their_files(tmp_path):
    index = counting("index", [1, -1], [-1], [2, 3])
    results = results_of(tmp_path, index)
    sources = [[Source(file="a.tsv", offset=offset)] for offset in (0, 2, 3)]
    ledger = SplitLedger("train", 3, index.located(results, REJECTS, sources))
    ledger.check(0.4)
    assert ledger.spec({}, index.located(results, ORIGINS, sources)).samples == 3
    with pytest.raises(InputError, match=r"(?s)2 bad rows among 5.*a.tsv, line 2: is negative.*line 3.*rows. A hint$"):
        ledger.check(0.3, hint=lambda: " A hint")


def test_an_empty_split_is_refused_with_its_cause():
    with pytest.raises(InputError, match=r"^split `dev` has no rows$"):
        SplitLedger("dev", 0, []).check(0, if_empty="has no rows")
