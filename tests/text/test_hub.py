"""With a Hugging Face tokenizer, the reference is the tokenizer itself."""

import functools
import random

import pytest
import torch
from tokenizers import Tokenizer, normalizers, pre_tokenizers
from transformers import AutoTokenizer, BertConfig, BertForTokenClassification, PreTrainedTokenizerFast

from tests.support import TINY_MODEL
from tests.text.data import TINY_BERT, build, jsonl, listed, notes, refusal, tensors, whole

BERT, ROBERTA, GPT2, T5 = (
    "google-bert/bert-base-uncased",
    "FacebookAI/roberta-base",
    "openai-community/gpt2",
    "google-t5/t5-small",
)
WORDS = [
    "The",
    "woodpecker's",
    "naïve",
    "2,000",
    "中文",
    "🙂",
    "[SEP]",
    "</s>",
    "a",
    "unbelievably,",
    " ",
    "\n",
    "e-mail.",
]


@functools.cache
def reference(name):
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def random_texts(seed, count=60):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.randrange(9))).strip() for _ in range(count)]


def table(**columns):
    return {
        "train.jsonl": jsonl(*(dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)))
    }


@pytest.fixture(scope="module")
def leftward(tmp_path_factory):
    """A tokenizer that pads and cuts on the left."""
    folder = tmp_path_factory.mktemp("leftward")
    AutoTokenizer.from_pretrained(BERT, padding_side="left", truncation_side="left").save_pretrained(folder)
    return str(folder)


@pytest.fixture(params=[BERT, ROBERTA, GPT2, T5, "leftward"])
def name(request):
    return request.getfixturevalue("leftward") if request.param == "leftward" else request.param


def test_batches_equal_the_tokenizers_own(tmp_path, name):
    a, b = random_texts(1), random_texts(2)
    files = table(a=a, b=b, label=[0, 1] * 30)
    for inputs, keys in (
        (["a"], {}),
        (["a"], {"fixed_length": 40}),
        (["a", "b"], {"max_length": 15}),
        (["b", "a"], {"max_length": 16}),
    ):
        cache = build(tmp_path, files, tokenizer=name, inputs=inputs, **keys)
        options = {"max_length": keys.get("max_length", keys.get("fixed_length")), "truncation": True}
        options["padding"] = "max_length" if "fixed_length" in keys else True
        for first, batch in zip(range(0, 60, 7), cache.loader("train", 7), strict=True):
            texts = [{"a": a, "b": b}[column][first : first + 7] for column in inputs]
            expected = dict(reference(name)(*texts, **options))
            assert listed(batch) == expected | {"labels": ([0, 1] * 30)[first : first + 7]}
    assert ("no pad token" in notes(cache)) == (name == GPT2)


def test_a_words_tag_is_on_its_first_piece(tmp_path, name):
    rng = random.Random(0)
    words = [rng.choices(WORDS[:10], k=rng.randint(1, 6)) for _ in range(30)]
    tags = [rng.choices("ABC", k=len(row)) for row in words]
    cache = build(tmp_path, table(text=words, label=tags), tokenizer=name, task="tagging", max_length=64)
    given = [[" " + word for word in row] for row in words] if name in (ROBERTA, GPT2) else words
    batch, expected = tensors(cache), reference(name)(given, is_split_into_words=True, padding=True)
    assert cache.info["labels"] == ["A", "B", "C"]
    assert batch["input_ids"].tolist() == expected["input_ids"]
    for row, labels in enumerate(batch["labels"].tolist()):
        of_piece = expected.word_ids(row)
        firsts = [word is not None and of_piece.index(word) == at for at, word in enumerate(of_piece)]
        assert labels == [
            "ABC".index(tags[row][w]) if first else -100 for w, first in zip(of_piece, firsts, strict=True)
        ]
    assert cache.decode(batch["labels"], batch) == tags
    assert cache.decode(batch["labels"], cache.encode([{"text": row} for row in words])) == tags


@pytest.fixture(scope="module", params=[ROBERTA, GPT2, T5, "first", "never", "prepend", "replace"])
def spacing(request, tmp_path_factory):
    """Tokenizers that keep spaces, with SentencePiece set up as Llama 2 and Gemma have had it."""
    if "/" in request.param:
        return request.param
    backend = Tokenizer.from_str(reference(T5).backend_tokenizer.to_str())
    backend.normalizer = backend.pre_tokenizer = None
    if request.param in ("first", "never"):
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=request.param, split=False)
    else:
        prepend = [normalizers.Prepend("▁")] if request.param == "prepend" else []
        backend.normalizer = normalizers.Sequence([*prepend, normalizers.Replace(" ", "▁")])
    folder = tmp_path_factory.mktemp("spacing")
    PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>", pad_token="<pad>").save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("task", ["classification", "regression", "tagging", "lm", "mrc"])
@pytest.mark.slow
def test_a_list_of_words_keeps_its_spaces(tmp_path, spacing, task):
    words = ["the", "river", "floods", "Oslo", ",", "2,000"]
    row = {"text": words, "label": [1] * 6 if task == "tagging" else 1, "passage": "yes", "start": 0, "end": 3}
    keys = {"lm": {"objective": "causal"}, "mrc": {"inputs": ["text", "passage"], "target": ["start", "end"]}}
    cache = build(tmp_path, {"train.jsonl": jsonl(row)}, tokenizer=spacing, task=task, **keys.get(task, {}))
    (ids,) = whole(cache)["input_ids"]
    decoded = cache.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    assert decoded.removeprefix(" ").removesuffix("yes").removesuffix(" ") == " ".join(words)
    assert cache.encode([row])["input_ids"].tolist() == [ids]


def test_tagged_words_equal_robertas_own_with_a_prefix_space(tmp_path):
    rows = [("text", "label"), ("the river floods Oslo", "O O O LOC")]
    batch = whole(build(tmp_path, rows, tokenizer=ROBERTA, task="tagging"))
    tokenizer = AutoTokenizer.from_pretrained(ROBERTA, add_prefix_space=True)
    assert batch["input_ids"] == [tokenizer(rows[1][0].split(), is_split_into_words=True)["input_ids"]]
    assert batch["labels"] == [[-100, 1, 1, 1, 0, -100]]


def test_a_word_without_a_piece_keeps_its_place(tmp_path, name):
    words, tags = ["\u200b", "a", "", "goat", "\x00"], list("ABCDE")
    cache = build(tmp_path, table(text=[words], label=[tags]), tokenizer=name, task="tagging")
    batch = tensors(cache)
    assert cache.decode(batch["labels"], batch) == [tags]
    assert cache.decode(batch["labels"], cache.encode([{"text": words}])) == [tags]
    assert ("the unknown token stands in for 3 words" in notes(cache)) == (name not in (ROBERTA, GPT2, T5))


def test_a_batch_with_unlabelled_words_goes_straight_into_a_model(tmp_path):
    files = {"train.tsv": "text\tlabel\na goat\tO X\n", "dev.tsv": "text\tlabel\na goat\t-100 X\n"}
    cache = build(tmp_path, files, tokenizer=TINY_BERT, task="tagging")
    batch = tensors(cache, "dev")
    assert batch["labels"][batch["word_starts"]].tolist() == [-100, 1]
    model = BertForTokenClassification(BertConfig(vocab_size=cache.info["vocab_size"], num_labels=2, **TINY_MODEL))
    assert model(**batch).loss.isfinite()


def test_a_special_token_that_framing_adds_again_gets_a_note(tmp_path):
    files = table(text=["<s>a", "<s>b</s>", "c <s>"], label=[0, 1, 0])
    said = notes(build(tmp_path, files, tokenizer=ROBERTA))
    assert "BOS token that the tokenizer adds too, so there are two, in 2 samples" in said
    assert "end token that the tokenizer adds too, so there are two, in 1 sample;" in said


def test_a_text_too_long_to_tokenize_is_a_bad_row(tmp_path):
    files = table(text=["a" * 1_000_001, ["b" * 1_000_001], "a goat"], label=[0, 1, 0])
    cache = build(tmp_path, files, tokenizer=TINY_BERT, max_bad_rows=0.7)
    assert cache.rejects["cause"].str.contains("1,000,001 characters .* past the limit").tolist() == [True, True]


def test_mrc_cuts_only_the_passage_and_positions_index_the_ids(tmp_path, name):
    passages = ["A red fox ran past the woodpecker's old tree by the wide river at noon today", "The fox ran"]
    answers = ["red fox", "today", "fox ran"]
    passages, questions = [passages[0], *passages], ["Who ran, and where did it go?", "When?", "What?"]
    starts = [passage.index(answer) for passage, answer in zip(passages, answers, strict=True)]
    ends = [start + len(answer) for start, answer in zip(starts, answers, strict=True)]
    files = table(question=questions, passage=passages, s=starts, e=ends)
    keys = {"tokenizer": name, "task": "mrc", "inputs": ["question", "passage"], "target": ["s", "e"]}
    batch = whole(build(tmp_path, files, **keys, max_length=17))

    options = {"truncation": "only_second", "max_length": 17, "padding": True, "return_offsets_mapping": True}
    expected = reference(name)(questions, passages, **options)
    assert batch["input_ids"] == expected["input_ids"]
    for row, offsets in enumerate(expected["offset_mapping"]):
        in_passage = [sequence == 1 for sequence in expected.sequence_ids(row)]
        assert batch["passage.offsets"][row] == [
            list(s) if ok else [0, 0] for s, ok in zip(offsets, in_passage, strict=True)
        ]
        span = [expected.char_to_token(row, at, 1) for at in (starts[row], ends[row] - 1)]
        assert [batch["start_positions"][row], batch["end_positions"][row]] == ([-100] * 2 if None in span else span)
    assert batch["start_positions"].count(-100) == 1
    assert "line 1: `question` has" in refusal(tmp_path, files, **keys, max_length=9)


def test_a_batch_goes_straight_into_a_model(tmp_path):
    from transformers import BertConfig, BertForSequenceClassification

    rows = [("text", "x", "y"), ("a goat", 0.5, 1), ("a hungry trout", 2, 3)]
    cache = build(tmp_path, rows, tokenizer=TINY_BERT, task="regression", target="x")
    config = BertConfig(vocab_size=cache.info["vocab_size"], num_labels=cache.info["num_labels"], **TINY_MODEL)
    assert torch.isfinite(BertForSequenceClassification(config)(**tensors(cache)).loss)
    assert cache.vocab is cache.embeddings is None
    assert list(whole(build(tmp_path, rows, tokenizer=TINY_BERT, task="regression", target=["x", "y"])))[-2:] == [
        "x",
        "y",
    ]


def test_cutting_at_the_models_length_is_reported(tmp_path):
    cache = build(tmp_path, [("text", "label"), ("a " * 600, "x")], tokenizer=BERT)
    assert tensors(cache)["input_ids"].shape == (1, 512)
    assert "1 sample cut to 512 tokens" in notes(cache)
