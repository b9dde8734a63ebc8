import json
import shutil
from string import ascii_letters

import pytest
import sentencepiece
import torch
import transformers
from transformers import AutoTokenizer, DataCollatorForSeq2Seq

import batchmill
from batchmill.kind import EXAMPLES
from batchmill.tokenizing import hub_tokenizer
from tests import support
from tests.text.data import jsonl, toml

TINY = str(EXAMPLES / "text_pairs/tokenizer")
T5, BART, BERT = "google-t5/t5-small", "facebook/bart-large-cnn", "google-bert/bert-base-uncased"
ROWS = [
    {"source": "The goat sleeps by the river, and the frog waits under the old tree.", "target": "Die Ziege."},
    {"source": "  Hi  there ", "target": "Der Frosch wartet unter dem alten Baum, und die Ziege singt am Fluss."},
    {"source": "A line\nand </s> in it", "target": " schläft 日本 "},
]


def write(folder, rows=ROWS, test=None, **keys):
    folder.mkdir(exist_ok=True)
    lines = [f"{key} = {toml(value)}" for key, value in ({"kind": "text_pairs", "tokenizer": TINY} | keys).items()]
    for split, own in {"train": rows, "test": test}.items():
        if own:
            (folder / f"{split}.jsonl").write_text(jsonl(*own))
            lines += [f"[splits.{split}]", f'files = "{split}.jsonl"']
    (folder / "recipe.toml").write_text("\n".join(lines))
    return folder / "recipe.toml"


build, refusal = support.builders(write)


def collated(tokenizer, prefix="", max_length=None, max_target_length=None, model=None):
    features = []
    for row in ROWS:
        source = tokenizer(prefix + row["source"], truncation=True, max_length=max_length)
        target = tokenizer(text_target=row["target"], truncation=True, max_length=max_target_length or max_length)
        features.append({**source, "labels": target["input_ids"]})
    return dict(DataCollatorForSeq2Seq(tokenizer, model)(features))


def assert_serves(cache, expected, rows=ROWS):
    assert support.plain(cache.batch("train", range(len(rows)))) == support.plain(expected)
    assert support.plain(cache.encode(rows)) == support.plain(expected)


@pytest.mark.parametrize(
    ("name", "keys"),
    [(T5, {"prefix": "summarize: "}), (BART, {"max_length": 9, "max_target_length": 5}), (TINY, {"max_length": 6})],
)
def test_seq2seq_equals_transformers(tmp_path, name, keys):
    assert_serves(build(tmp_path, tokenizer=name, **keys), collated(AutoTokenizer.from_pretrained(name), **keys))


def test_a_worker_that_did_not_save_the_tokenizer_reads_it(tmp_path):
    build(tmp_path)
    hub_tokenizer._last_backend.clear()
    assert_serves(build(tmp_path, max_length=6), collated(AutoTokenizer.from_pretrained(TINY), max_length=6))


def test_padding_and_cutting_on_the_left(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(TINY, padding_side="left", truncation_side="left")
    tokenizer.save_pretrained(tmp_path / "left")
    assert_serves(build(tmp_path, tokenizer=str(tmp_path / "left"), max_length=9), collated(tokenizer, max_length=9))


def with_languages(folder, name):
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *f"▁.,{ascii_letters}"]
    if name == "NllbTokenizer":
        tokenizer = transformers.NllbTokenizer({piece: number for number, piece in enumerate(pieces)}, [])
    else:
        tokenizer = getattr(transformers, name)(vocab=[(piece, -1.0) for piece in pieces])
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(
    ("name", "source", "target"),
    [
        ("NllbTokenizer", "fra_Latn", "deu_Latn"),
        ("MBartTokenizer", "fr_XX", "de_DE"),
        ("MBart50Tokenizer", "fr_XX", "de_DE"),
    ],
)
def test_language_codes(tmp_path, name, source, target):
    folder = with_languages(tmp_path / "tokenizer", name)
    cache = build(tmp_path, tokenizer=folder, source_language=source, target_language=target, max_length=20)
    tokenizer = AutoTokenizer.from_pretrained(folder, src_lang=source, tgt_lang=target)
    assert_serves(cache, collated(tokenizer, max_length=20))
    assert cache.info["target_language_id"] in cache.batch("train", [0])["labels"]
    assert cache.tokenizer("a", text_target="b") == tokenizer("a", text_target="b")
    assert "Set `target_language`" in refusal(tmp_path, tokenizer=folder, source_language=source)
    assert target in refusal(tmp_path, tokenizer=folder, source_language=source, target_language="de")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["MarianTokenizer", "M2M100Tokenizer"])
def test_a_tokenizer_without_a_json_form_is_refused_by_name(tmp_path, name):
    model = EXAMPLES / "image_text/tokenizer.spm"
    pieces = sentencepiece.SentencePieceProcessor(str(model))
    vocab = dict.fromkeys(["<pad>", *map(pieces.id_to_piece, range(len(pieces)))])
    (tmp_path / "vocab.json").write_text(json.dumps({piece: number for number, piece in enumerate(vocab)}))
    for file in ("source.spm", "target.spm", "sentencepiece.bpe.model"):
        shutil.copy(model, tmp_path / file)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": name}))
    assert f"is a {name}, which has no tokenizer.json form" in refusal(tmp_path, tokenizer=str(tmp_path))


def test_a_model_gives_the_same_loss_and_its_output_decodes(tmp_path):
    cache = build(tmp_path)
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=cache.info["vocab_size"], decoder_start_token_id=0, **sizes)
    model = transformers.T5ForConditionalGeneration(config).eval()
    batch = cache.batch("train", range(3))
    output = model(**batch)
    assert output.loss == model(**collated(cache.tokenizer, model=model)).loss
    assert cache.decode(batch["labels"])[:2] == [row["target"] for row in ROWS[:2]]
    assert cache.decode(output.logits) == cache.decode(output.logits.argmax(2))


def test_embedding_equals_each_column_alone(tmp_path):
    rows = [row | {"more": ["no", "x"], "score": score} for row, score in zip(ROWS, [0.5, "1e-1", True], strict=True)]
    inputs = {"query": "source", "positive": "target", "negative": "more.0"}
    keys = {"task": "embedding", "inputs": inputs, "prefix": {"query": "query: "}, "max_length": {"positive": 6}}
    cache = build(tmp_path, rows, tokenizer=BERT, target="score", **keys)
    tokenizer = AutoTokenizer.from_pretrained(BERT)
    texts = {
        "query": ["query: " + row["source"] for row in rows],
        "positive": [row["target"] for row in rows],
        "negative": ["no"] * 3,
    }
    expected = {"labels": torch.tensor([0.5, 0.1, 1])}
    for name, own in texts.items():
        encoded = tokenizer(own, padding=True, truncation=True, max_length=keys["max_length"].get(name))
        expected |= {f"{name}.{key}": torch.tensor(encoded[key]) for key in ("input_ids", "attention_mask")}
    assert_serves(cache, expected, rows)
    assert cache.decode(expected["negative.input_ids"]) == ["no"] * 3
    with pytest.raises(batchmill.InputError, match="embeddings cannot"):
        cache.decode(torch.rand(3, 4, 8))


EMBEDDING = {"task": "embedding", "inputs": ["source", "target"]}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"pack": True}, "`pack`"),
        ({"inputs": ["a", "b"]}, "seq2seq reads one column"),
        ({"task": "embedding"}, "two or more `inputs`"),
        (EMBEDDING | {"max_target_length": 5}, "only for seq2seq"),
        (EMBEDDING | {"prefix": {"sorce": "a "}}, "did you mean `source`"),
        (EMBEDDING | {"target": "score"}, "has no column `score`"),
        ({"target": "source"}, "both an input and the `target`"),
        ({"target": "german"}, "has no column `german`"),
        ({"max_target_length": 1}, "`max_target_length` is 1, which leaves no room"),
        ({"source_language": "en"}, "has no language codes"),
        ({"rows": [*ROWS, {"source": "a", "target": " "}]}, "line 4: `target` is empty"),
        ({"rows": [{"source": ["a", "b"], "target": "c"}]}, "`source.0` names its first item"),
        (EMBEDDING | {"target": "s", "rows": [ROWS[0] | {"s": "0,5"}]}, "with a decimal point"),
    ],
)
def test_refusals(tmp_path, keys, message):
    assert message in refusal(tmp_path, **keys)


def test_notes_and_a_split_without_targets(tmp_path, cli):
    write(tmp_path / "data", test=[{"source": "The frog"}], max_target_length=8, prefix="say:")
    said = " ".join(cli("build data --in-process", err=True).split())
    for note in (
        "line 2, the target is cut short",
        "line 3, the target has the unknown",
        "without a space",
        "no `labels`",
    ):
        assert note in said
    cache = batchmill.open(tmp_path / "caches/data")
    assert support.plain(cache.batch("test", [0])) == support.plain(cache.encode([{"source": "The frog"}]))
    assert list(cache.batch("test", [0])) == ["input_ids", "attention_mask"]
    with pytest.raises(batchmill.InputError, match=r"rows\[1\]: `target` is empty"):
        cache.encode([ROWS[0], {"source": "a"}])
    assert "Die Ziege.</s>" in cli("show caches/data --sample 0")


def test_bucketing_saves_padding(tmp_path):
    cache = build(tmp_path, [{"source": "goat " * (1 + row % 20), "target": "hier"} for row in range(80)])
    assert all(batch["attention_mask"].all() for batch in cache.loader("train", 4, shuffle=True, bucket=True))


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"source": "a b #", "target": "c d #"}, 'target = "target"'),
        ({"translation": {"en": "a b #", "de": "c d #"}}, 'target = "translation.de"'),
        ({"article": "a b c #", "highlights": "c d #"}, 'target = "highlights"'),
        ({"anchor": "a b #", "positive": "c d #", "negative_1": "e #"}, '["anchor", "positive", "negative_1"]'),
        ({"query": "a b #", "passage": "c d #"}, 'task = "embedding"'),
        ({"query": "a b #", "document": "c d #", "label": "yes"}, 'inputs = ["query", "document"]  # what the model'),
        ({"source": "a b #", "target": "very good"}, 'kind = "text"\n'),
    ],
)
def test_init_guesses_a_recipe(tmp_path, cli, row, expected):
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row).replace("#", str(n)) + "\n" for n in range(6)))
    cli("init rows.jsonl")
    (recipe,) = tmp_path.rglob("*.toml")
    assert expected in recipe.read_text()
    assert len(batchmill.build(recipe, tmp_path / "out").dataset("train")) == 6
