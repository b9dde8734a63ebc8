"""Counts and distributions of the random rules, with fixed seeds, and DRAGON's tuple."""

from collections import Counter

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

import batchmill
from batchmill.kinds.graph_qa import upstream
from tests.graph_qa import data
from tests.graph_qa.data import cache_of, question, whole
from tests.text.data import notes

SLOTS = 30


def chain(links, nodes=SLOTS - 1):
    """A graph whose every edge differs from the others."""
    return data.graph(range(nodes), links=[(n % 17, n // 17, (n // 17 + 1) % nodes) for n in range(links)])


@pytest.fixture(scope="module")
def linked(tmp_path_factory):
    graphs = [chain(400), chain(20, 9), data.empty_graph(), chain(3, 4)]
    return cache_of(tmp_path_factory.mktemp("linked"), data.questions(2), graphs, max_node_num=SLOTS)


def edges_by_graph(batch):
    triples = torch.stack([batch["edge_index"][0], batch["edge_type"], batch["edge_index"][1]])
    return by_graph(triples, batch["edge_offsets"])


def by_graph(triples, offsets):
    return [list(map(tuple, part.T.tolist())) for part in triples.split(offsets.diff().tolist(), 1)]


@pytest.mark.parametrize(
    ("augment", "predicted", "removed"),
    [
        ({}, [100, 6, 0, 0], [90, 5, 0, 0]),
        ({"link_drop_probability": 1, "link_drop_max_count": 999}, [800, 40, 0, 6], [720, 36, 0, 5]),
        ({"link_drop_probability": 0.5, "link_drop_probability_in_which_keep": 0}, [100, 20, 0, 3], [100, 20, 0, 3]),
        ({"link_drop_probability_in_which_keep": 0.9}, [100, 6, 0, 0], [9, 0, 0, 0]),  # 100 * (1 - 0.9) is under 10
        ({"link_drop_max_count": 0}, [0] * 4, [0] * 4),
    ],
)
def test_link_counts_order_and_membership(linked, augment, predicted, removed):
    batch = whole(linked, augment=augment or True)
    positives = by_graph(batch["pos_triples"], batch["triple_offsets"])
    graphs = list(zip(edges_by_graph(whole(linked)), edges_by_graph(batch), positives, strict=True))
    assert [len(chosen) for _, _, chosen in graphs] == predicted
    assert [len(before) - len(after) for before, after, _ in graphs] == removed
    for before, after, chosen in graphs:
        assert chosen == [edge for edge in before if edge in chosen]
        assert after == [edge for edge in before if edge in after]
        assert set(before) - set(after) <= set(chosen)
        assert all(head % SLOTS and tail % SLOTS for head, _, tail in chosen)


def test_links_and_negatives_are_uniform(linked):
    chosen, removed, negatives = Counter(), Counter(), Counter()
    before = edges_by_graph(whole(linked))[1]
    for epoch in range(400):
        batch = linked.batch("dev", [0], augment={"link_drop_probability_in_which_keep": 0.5}, epoch=epoch)
        chosen.update(by_graph(batch["pos_triples"], batch["triple_offsets"])[1])
        removed.update(set(before) - set(edges_by_graph(batch)[1]))
        negatives.update(batch["neg_nodes"][100:].flatten().tolist())
    assert len(chosen) == len(removed) == 40
    assert sorted(negatives) == [SLOTS + slot for slot in range(4)]  # slot 3 is the highest with an edge
    assert all(chisquare(list(counts.values())).pvalue > 0.001 for counts in (chosen, removed, negatives))


def test_equal_graphs_draw_apart(tmp_path):
    batch = whole(cache_of(tmp_path, data.questions(2), [chain(400)] * 4, max_node_num=SLOTS), augment=True)
    assert len({tuple(row) for row in (batch["neg_nodes"] % SLOTS).tolist()}) == 400
    assert len({tuple(row) for row in batch["pos_triples"][1].view(4, 100).tolist()}) == 4


@pytest.mark.parametrize("span_mask", [False, True])
@pytest.mark.parametrize("name", [data.BERT, data.ROBERTA, data.ALBERT])
def test_masks_cover_whole_words_and_no_special_token(tmp_path, name, span_mask):
    row = question(stem="Unbelievably the axolotl regrows limbs, doesn't it?", choices=("xylophonist sings", "no"))
    cache = cache_of(tmp_path, [row] * 200, tokenizer=name, max_length=32)
    batch = whole(cache, augment={"mask_prob": 0.3, "span_mask": span_mask})
    ids, special, chosen = batch["input_ids"][:, 0], batch["output_mask"][0, 0], batch["lm_labels"][:, 0] != -100
    assert torch.equal(ids, whole(cache)["input_ids"][:, 0])
    assert torch.equal(batch["lm_labels"][:, 0][chosen], ids[chosen])
    assert torch.equal(batch["lm_input_ids"][:, 0][~chosen], ids[~chosen])
    assert torch.equal(chosen.any(0), ~special)
    tokens = cache.tokenizer.convert_ids_to_tokens(ids[0])
    for place in (~special[1:] & ~special[:-1]).nonzero()[:, 0].add(1).tolist():
        continues = tokens[place].startswith("##") if name == data.BERT else tokens[place][0] not in "Ġ▁"
        assert torch.equal(chosen[:, place], chosen[:, place - 1]) == continues


@pytest.mark.parametrize("span_mask", [False, True])
@pytest.mark.parametrize(
    ("name", "stem"),
    [(data.BERT, "where[MASK]s do [SEP] [UNK] [PAD] go"), (data.ROBERTA, "where<mask>s do </s> <unk> <pad> go")],
)
def test_a_special_token_in_a_text_is_never_chosen_but_the_unknown_one_is(tmp_path, name, stem, span_mask):
    cache = cache_of(tmp_path, [question(stem=stem)] * 200, tokenizer=name, max_length=24)
    batch = whole(cache, augment={"mask_prob": 0.4, "span_mask": span_mask})
    ids, chosen = batch["input_ids"][:, 0], batch["lm_labels"][:, 0] != -100
    never = set(cache.tokenizer.all_special_ids) - {cache.tokenizer.unk_token_id}
    assert chosen.any(0).tolist() == [token not in never for token in ids[0].tolist()]
    assert torch.equal(batch["lm_input_ids"][:, 0][~chosen], ids[~chosen])
    assert not torch.equal(chosen[:, 1], chosen[:, 3])  # the mask token parts `where` from `s`


@pytest.mark.parametrize(("name", "bos"), [(data.TINY_TOKENIZER, "[CLS]"), (data.ROBERTA, "<s>")])
def test_a_text_that_starts_with_bos_is_noted(tmp_path, name, bos):
    rows = [question(stem=f"{bos} where"), question(stem=f"where {bos}"), question(stem="")]
    for _ in range(2):
        cache = cache_of(tmp_path, rows, tokenizer=name)
        assert "split `dev`: the start token (BOS) comes twice in 1 sample," in notes(cache)
    assert whole(cache)["input_ids"][0, 0, :2].tolist() == [cache.tokenizer.cls_token_id] * 2


def test_mask_prob_zero_picks_nothing(linked):
    for span_mask in (False, True):
        batch = whole(linked, augment={"mask_prob": 0, "span_mask": span_mask})
        assert (batch["lm_labels"] == -100).all()
        assert torch.equal(batch["lm_input_ids"], batch["input_ids"])


@pytest.mark.parametrize("augment", [False, True])
def test_the_tuple_rebuilds_the_flat_batch(linked, augment):
    batch = whole(linked, augment=augment)
    qids, labels, lm_ids, lm_labels, *dense, edges, types, triples, negatives = upstream.to_tuple(batch, ["cpu"] * 2)
    keys = "input_ids input_mask segment_ids output_mask concept_ids node_type_ids node_scores adj_lengths"
    assert (qids, labels.tolist()) == (["q1", "q2"], [0, 0])
    assert all(map(torch.equal, dense, [batch[key] for key in [*keys.split(), "special_nodes_mask"]]))
    assert len(dense) == 9
    assert torch.equal(lm_ids, batch["lm_input_ids" if augment else "input_ids"])

    def flat(nested, shift, dim=-1, pick=lambda item: item):
        assert [len(row) for row in nested] == [2, 2]
        return torch.cat([pick(item) + g * shift for g, item in enumerate(i for row in nested for i in row)], dim)

    assert torch.equal(flat(edges, SLOTS), batch["edge_index"])
    assert torch.equal(flat(types, 0), batch["edge_type"])
    rebuilt = [flat(triples, shift, pick=lambda item, n=n: item[n]) for n, shift in enumerate((SLOTS, 0, SLOTS))]
    if augment:
        assert torch.equal(torch.stack(rebuilt), batch["pos_triples"])
        assert torch.equal(flat(negatives, SLOTS, 0), batch["neg_nodes"])
    else:
        assert (lm_labels == -100).all()
        assert not len(rebuilt[0])


def test_concept_ids_go_to_the_first_device(linked):
    items = upstream.to_tuple(whole(linked), ["meta", "cpu"])
    assert [n for n, item in enumerate(items) if isinstance(item, torch.Tensor) and item.is_meta] == [8]


def test_end_task_mode_leaves_inputs_whole_and_keeps_targets(linked):
    batches = upstream.Batches(linked, "dev", 2, ["cpu", "cpu"], augment={"mask_prob": np.float64(0.9)})
    (drawn,) = batches
    batches.set_eval_end_task_mode(True)
    (whole_inputs,) = batches
    assert len(batches) == 1
    assert not torch.equal(drawn[2], drawn[4])
    assert torch.equal(whole_inputs[2], drawn[4])
    assert torch.equal(whole_inputs[3], drawn[3])
    assert len(whole_inputs[14][0][0]) == len(drawn[14][0][0]) + 90


def test_the_tuple_has_no_gpt_form(tmp_path):
    with pytest.raises(batchmill.InputError, match="no GPT batches"):
        upstream.to_tuple(whole(cache_of(tmp_path, tokenizer=data.GPT)))
