"""A key that could not take effect is an error, and a changed key redoes only what it shapes."""

import pytest

import batchmill
from tests.support import build as summary_of
from tests.support import built_by_step
from tests.text.data import FILMS, TINY_BERT, build, refusal, tsv, write

HUB = {"tokenizer": TINY_BERT}
FILE = "train.tsv"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"inputs": 3}, "line 2: `inputs` should be a name in quotes, or a list of them, not 3"),
        ({"inputs": ["text", "text"]}, 'has "text" twice'),
        ({"inputs": "label"}, "both an input and a target"),
        ({"max_length": "9"}, "`max_length` should be a number from 1 to"),
        ({"max_length": {"txt": 9}}, "`max_length` names `txt`, which is no input; did you mean `text`?"),
        ({"chars": ["txt"]}, "`chars` names `txt`"),
        ({"features": {"length": {"text": "x"}}}, "cannot be named `length`"),
        ({"target": "text.word"}, "the name of another batch key"),
        ({"vocab_splits": ["dev"]}, "`dev`, which is no split"),
        ({"labels": ["a", "a"]}, 'has "a" twice'),
        ({"labels": ["a"], "task": "regression"}, "`labels` does not apply"),
        ({"tokenizer": "NLTK"}, "did you mean `nltk`?"),
        ({"encoding": "hex"}, "should name a text encoding"),
        ({"delimiter": "\\t"}, "should be one mark"),
        ({"header": False}, "needs `columns`"),
        ({"bpe": FILE, "chars": True}, "does not go with `bpe`"),
        ({"bpe": FILE, "task": "tagging"}, "does not go with `bpe`"),
        ({"bpe": FILE}, "line 2: a merge is two pieces"),
        ({"all_embedding_words": True}, "needs `embeddings`"),
        ({"embeddings": "gone.txt"}, "gone.txt, which does not exist"),
        ({"augment": {"mask_prob": 0.15}}, "`augment` takes no keys"),
        ({"pack": True}, "`pack` does not apply"),
        ({"task": "mrc"}, "needs an input named `passage`"),
        ({"task": "mrc", "inputs": {"passage": "text"}}, "two or three columns"),
        ({"task": "lm"}, "needs a Hugging Face `tokenizer`"),
        ({"splits": {"predict": FILE}}, "Set `vocab`"),
        (HUB | {"task": "lm", "pack": True, "max_length": 8}, '`pack` is for `objective = "causal"`'),
        (HUB | {"task": "lm", "pack": True, "objective": "causal"}, "`pack` needs `max_length`"),
        (HUB | {"task": "lm", "augment": {"mask_prob": 0}}, "`augment.mask_prob` should be greater than 0"),
        (HUB | {"task": "lm", "augment": {"whole_words": True}}, "did you mean `whole_word`?"),
        (HUB | {"inputs": ["a", "b", "c"]}, "one input or a pair"),
        (HUB | {"max_length": {"text": 9}}, "is one number"),
        (HUB | {"max_length": 2}, "at least 3"),
        *((HUB | {key: FILE}, f"`{key}` does not apply") for key in ("vocab", "bpe", "stopwords", "embeddings")),
        *((HUB | {key: 2}, f"`{key}` does not apply") for key in ("min_count", "max_vocab", "min_length")),
        (HUB | {"chars": True}, "`chars` does not apply"),
    ],
)
def test_a_wrong_recipe(tmp_path, keys, message):
    assert message in refusal(tmp_path, FILMS, **keys)


def test_a_loader_takes_no_augment_keys_where_nothing_is_drawn(tmp_path):
    with pytest.raises(batchmill.InputError, match="unknown key `mask_prob`"):
        build(tmp_path, FILMS).loader("train", augment={"mask_prob": 0.2})


@pytest.mark.parametrize(
    ("keys", "steps"),
    [
        ({"max_length": 1}, {"batch"}),
        ({"min_count": 2}, {"vocab", "batch"}),
        ({"chars": True, "word_length": 3}, {"vocab", "batch"}),
        ({"chars": True}, {"tokenize", "vocab", "batch"}),  # an overlong token now makes a bad row
        ({"embeddings": "vectors"}, {"vocab"}),
        ({"tokenizer": "space", "lowercase": True}, {"tokenize", "vocab", "batch"}),
    ],
)
def test_a_changed_key_redoes_only_what_it_shapes(tmp_path, keys, steps):
    files = {FILE: tsv(*FILMS, ("Good, film", "pos")), "vectors": "film 1 2"}
    first = summary_of(write(tmp_path / "data", files), tmp_path / "out")
    again = summary_of(write(tmp_path / "data", files, **keys), tmp_path / "out")
    assert set(built_by_step(again)) == steps
    assert again.digest != first.digest


def test_the_digest_covers_the_spelling_of_words(tmp_path):
    assert build(tmp_path, [FILMS[0], ("a", "x")]).digest != build(tmp_path, [FILMS[0], ("b", "x")]).digest
