"""Wrong texts and masks. Every text is one word that names its row, so a batch shows its donors."""

from collections import Counter
from typing import NamedTuple

import pytest
import torch
from safetensors.torch import load_file
from scipy.stats import chisquare

import batchmill
from batchmill.cache.manifest import find_manifest
from tests.region_text import data

PICTURE_OF = [0] * 6 + [1, 1, 2, 3, 3, 4]  # by row; the odd rows are questions, and picture 2 has no tags
REPEATS = 700


class Sample(NamedTuple):
    row: int
    a: str
    b: str
    is_next: int
    is_mismatch: int


def own_b(row):
    return f"q{row}" if row % 2 else "" if PICTURE_OF[row] == 2 else f"b{PICTURE_OF[row]}"


@pytest.fixture(scope="module")
def corpus():
    files = data.coco([("a", f"b{picture}" * (picture != 2)) for picture in range(5)])
    files["corpus.tsv"] = [
        (f"coco_{picture}", f"coco_qa_{picture}_{row}" if row % 2 else f"coco_{picture}", f"a{row}")
        for row, picture in enumerate(PICTURE_OF)
    ]
    return files | {data.ANSWERS: [data.answer_row(row, f"q{row}") for row in range(12)]}


@pytest.fixture(scope="module")
def cache(tmp_path_factory, corpus):
    return data.build(tmp_path_factory.mktemp("donors"), corpus)


def drawn(cache, **augment):
    samples = []
    for epoch in range(REPEATS):
        batch = data.listed(cache.batch("train", range(12), augment={"mask_prob": 0} | augment, epoch=epoch))
        assert [boxes[0][0] for boxes in batch["img_feat"]] == PICTURE_OF
        for row, text in enumerate(data.spelled(batch["input_ids"])):
            _, a, _, b, *_ = [*text.split(), ""]
            samples.append(Sample(row, a, b, batch["is_next"][row], batch["is_img_match"][row]))
    return samples


def assert_drawn_like(found, weights):
    counts, weights = Counter(found), +Counter(weights)
    assert counts.keys() == weights.keys()
    expected = [weights[value] / weights.total() * counts.total() for value in counts]
    assert chisquare(list(counts.values()), expected).pvalue > 1e-4


def others(row):
    return [other for other, picture in enumerate(PICTURE_OF) if picture != PICTURE_OF[row]]


@pytest.mark.parametrize(("share", "classes"), [(0.25, [2, 1, 1]), (0.1, [5, 4, 1]), (0, [1, 1]), (0.5, [1, 1])])
@pytest.mark.slow
def test_the_shares_of_the_outcomes(tmp_path, corpus, share, classes):
    cache = data.build(tmp_path, corpus, augment={"texta_false_prob": share})
    assert cache.info["num_contrast_classes"] == len(classes)
    samples = drawn(cache)
    assert_drawn_like([s.is_next for s in samples if own_b(s.row)], dict(enumerate(classes)))
    assert_drawn_like([s.is_next for s in samples if not own_b(s.row)], [0, len(classes) - 1])
    for s in samples:
        changed = s.a != f"a{s.row}", s.b != own_b(s.row)
        assert sum(changed) == s.is_mismatch == bool(s.is_next)
        assert not s.is_next or changed[0] == (share == 0.5 or s.is_next == 2 or not own_b(s.row))


@pytest.mark.parametrize("mode", [0, 1, 2])
@pytest.mark.slow
def test_donors_are_uniform_over_the_rows_that_may_give(cache, mode):
    samples = drawn(cache, textb_sample_mode=mode)
    for row in (0, 1, 7, 11):
        own = [s for s in samples if s.row == row]
        texts_a, texts_b = [f"a{other}" for other in others(row)], list(map(own_b, others(row)))
        answers = [f"q{other}" for other in range(1, 12, 2) if other != row]
        assert_drawn_like([s.a for s in own if s.is_next == 2], texts_a)
        assert_drawn_like([s.b for s in own if s.is_next == 1], [texts_a + texts_b, texts_b, answers][mode])
    for s in samples:
        is_own_answer = s.is_next == 1 and mode == 2 and PICTURE_OF[int(s.b[1:])] == PICTURE_OF[s.row]
        assert s.is_mismatch == (s.is_next > 0 and not is_own_answer)


def test_without_b_a_wrong_pair_always_has_a_wrong_a(tmp_path, corpus):
    cache = data.build(tmp_path, corpus, use_b=False, augment={"texta_false_prob": 0, "textb_sample_mode": 2})
    assert cache.info["num_contrast_classes"] == 3
    samples = drawn(cache)
    assert_drawn_like([s.is_next for s in samples if s.row % 2], [0, 2])
    assert all(int(s.a[1:]) in (others(s.row) if s.is_next else [s.row]) and not s.b for s in samples)


def test_the_new_pair_is_cut_and_not_the_old_one(tmp_path):
    cache = data.build(tmp_path, data.coco([("a0 " * 30, "b0 " * 30), ("a1", "b1")]), max_length=12)
    batches = [data.whole(cache, augment={"mask_prob": 0}, seed=seed) for seed in range(40)]
    assert {batch["is_next"][0]: data.spelled(batch["input_ids"])[0] for batch in batches} == {
        0: f"[CLS] {'a0 ' * 5}[SEP] {'b0 ' * 4}[SEP]",
        1: f"[CLS] {'a0 ' * 8}[SEP] b1 [SEP]",
        2: f"[CLS] a1 [SEP] {'b0 ' * 8}[SEP]",
    }


@pytest.fixture(scope="module")
def wordy(tmp_path_factory):
    texts = [(f"a{n % 50} " * (5 + n % 9), f"b{n % 50} " * (1 + n % 7)) for n in range(4000)]
    return data.build(tmp_path_factory.mktemp("masks"), data.coco(texts), max_length=24)


@pytest.mark.parametrize("masks_unmatched", [True, False])
def test_masks(wordy, masks_unmatched):
    clear = data.tensors(wordy, augment={"mask_prob": 0})
    masked = data.tensors(wordy, augment={"mask_loss_for_unmatched": masks_unmatched})
    assert all(torch.equal(masked[key], clear[key]) for key in ("input_mask", "segment_ids", "is_next", "img_feat"))
    assert (clear["lm_label_ids"] == -1).all() and (masked["lm_label_ids"][:, 24:] == -1).all()

    true, shown, labels = clear["input_ids"], masked["input_ids"], masked["lm_label_ids"][:, :24]
    chosen, foreign_b = labels != -1, (clear["segment_ids"] == 1) & (clear["is_next"] == 1)[:, None]
    allowed = (true > data.VOCAB.index("[MASK]")) & (masks_unmatched | ~foreign_b)
    assert not (chosen & ~allowed).any()
    assert torch.equal(labels[chosen], true[chosen]) and torch.equal(shown[~chosen], true[~chosen])
    assert_drawn_like(chosen[allowed].tolist(), {True: 15, False: 85})
    assert chosen[foreign_b].any() == masks_unmatched
    assert not chosen.any(1).all()

    hidden, kept, vocab = shown[chosen] == 4, shown[chosen] == true[chosen], len(data.VOCAB)
    assert_drawn_like((hidden + 2 * kept).tolist(), {1: 8 * vocab + 1, 2: vocab + 1, 0: vocab - 2})
    assert {0, 2, 3, vocab - 1} <= set(shown[chosen].tolist())


def test_one_picture_has_no_wrong_texts(tmp_path, files):
    files["corpus.tsv"] = files["corpus.tsv"][:4:3]
    cache = data.build(tmp_path, files)
    assert data.whole(cache)["img_id"] == ["coco_1"] * 2
    with pytest.raises(batchmill.InputError, match="at least 2 pictures; the split `train` has 1"):
        cache.loader("train", augment=True)


@pytest.mark.parametrize("questions", [0, 1])
def test_mode_2_needs_two_questions(tmp_path, files, questions):
    del files["corpus.tsv"][3 + questions :]
    cache = data.build(tmp_path, files, augment={"textb_sample_mode": 2})
    assert len(data.texts(cache)) == len(data.texts(cache, augment={"texta_false_prob": 0.5})) == 3 + questions
    with pytest.raises(batchmill.InputError, match=f"= 2` needs at least 2 QA rows; the split `train` has {questions}"):
        cache.loader("train", augment=True)


def test_a_special_token_in_a_text_is_never_chosen_but_the_unknown_one_is(tmp_path):
    cache = data.build(
        tmp_path, data.coco([("[CLS] one [SEP] zebra [PAD]", "[MASK] dog"), ("two [MASK]", "[SEP] bus")])
    )
    batch = cache.batch("train", [0, 1], augment={"mask_prob": 1})
    targets = {data.VOCAB[token] for token in batch["lm_label_ids"].flatten().tolist() if token >= 0}
    assert "[UNK]" in targets and targets <= {"one", "[UNK]", "dog", "two", "bus"}
    assert "split `train`: the start token (BOS) comes twice in 1 sample," in data.notes(cache)


def frozen_part(cache):
    return cache.path / find_manifest(cache.path, None).frozen[0][0].path


def test_frozen_epochs_follow_the_tokenizers_special_tokens(tmp_path):
    files, keys = data.coco([("one two", "dog"), ("one", "bus")]), {"augment": {"mask_prob": 1}}
    keys["freeze"] = {"epochs": 1, "batch_size": 2}
    config = {"tokenizer_class": "BertTokenizer", "additional_special_tokens": ["one"]}
    plain = data.build(tmp_path, files, **keys)
    first = frozen_part(plain)
    marked = data.build(tmp_path, files | {"tokenizer/tokenizer_config.json": config}, **keys)
    assert plain.digest == marked.digest
    targets = [load_file(part)["0/lm_label_ids"] for part in (first, frozen_part(marked))]
    assert [data.VOCAB.index("one") in own for own in targets] == [True, False]
