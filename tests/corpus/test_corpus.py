"""Windows are compared with plain slices of what Transformers' tokenizer gives."""

import json
import pickle
import shutil
import struct
import tracemalloc
from itertools import chain

import numpy as np
import pytest
import torch
from safetensors.torch import load
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

import batchmill
from batchmill import InputError
from batchmill.api.export import write_export
from batchmill.api.opening import open_version
from batchmill.cache.manifest import find_manifest
from batchmill.columns.parts import map_file
from batchmill.kind import EXAMPLES
from batchmill.kinds.corpus.tokenizing import encode_cells
from batchmill.pipeline import part_cuts
from batchmill.report.page import render
from tests.support import build, built_by_step, epoch, plain
from tests.text.data import TINY_BERT, jsonl

TINY = EXAMPLES / "corpus" / "tokenizer"
GPT2 = "openai-community/gpt2"
NOTES = [json.loads(line)["text"] for line in (EXAMPLES / "corpus" / "notes.jsonl").read_text().splitlines()]
TEXTS = ["  spaces stay \n", "é\r\n漢字\t🙂", "x", *NOTES]


def write(folder, texts=TEXTS, tokenizer=TINY, keys="length = 16", more=""):
    (folder / "data").mkdir(exist_ok=True)
    (folder / "data" / "a.jsonl").write_text(jsonl(*({"text": text} for text in texts)))
    recipe = folder / "data" / "recipe.toml"
    recipe.write_text(f'kind = "corpus"\ntokenizer = "{tokenizer}"\n{keys}\n[splits.train]\nfiles = "a.jsonl"\n{more}')
    return recipe


def built(folder, *arguments, **keys):
    return batchmill.build(write(folder, *arguments, **keys), folder / "out")


def stream_of(cache):
    return cache.batch("train", [0], length=cache.info["tokens"]["train"])["input_ids"][0].tolist()


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """It has many small parts."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(part_cuts, "MOST_BYTES", 60)
        cache = built(tmp_path_factory.mktemp("corpus"))
    assert len(find_manifest(cache.path).tables["train"]) > 10
    return cache


@pytest.fixture(scope="module")
def documents():
    tokenizer = AutoTokenizer.from_pretrained(TINY)
    return [[*ids, tokenizer.eos_token_id] for ids in tokenizer(TEXTS)["input_ids"]]


@pytest.mark.parametrize("budget", [0, 1 << 30])
@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize("length", [1, 7, None, 700])
def test_windows_are_slices_of_the_stream(cache, documents, length, separate, budget):
    stream = list(chain(*documents))
    lines = [line for line, ids in enumerate(documents, 1) for _ in ids]
    width = length or 16
    options = {"length": length, "separate_documents": separate}
    loader = cache.loader("train", 50, shuffle=True, device_budget=budget, **options)
    dataset = cache.dataset("train", **options)
    seen = []
    for batch in loader:
        seen += loader.positions
        assert plain(batch) == plain(cache.batch("train", loader.positions, **options))
        assert plain(batch) == plain(dataset.collate([dataset[position] for position in loader.positions]))
        for row, position in enumerate(loader.positions):
            window = slice(position * width, (position + 1) * width)
            ids, own = stream[window], lines[window]
            expected = {"input_ids": ids, "labels": ids}
            if separate:
                steps = [at - own.index(line) for at, line in enumerate(own)]
                labels = [token if step else -100 for token, step in zip(ids, steps, strict=True)]
                expected |= {"labels": labels, "position_ids": steps}
            assert {key: value[row].tolist() for key, value in batch.items()} == expected
        assert [origin["line"] for origin in cache.trace("train", position, length=length)] == sorted(set(own))
    assert sorted(seen) == list(range(len(stream) // width)) == list(range(len(dataset)))
    assert cache.info["tokens"] == {"train": len(stream)}


@pytest.mark.parametrize("budget", [0, 1 << 30])
def test_the_code_for_a_gpu_separates_alike(cache, torch_only, budget):
    expected = epoch(cache, separate_documents=True)
    torch_only()
    assert epoch(cache, separate_documents=True, device_budget=budget) == expected


@pytest.mark.parametrize(
    ("name", "adds_end", "token_bytes"), [(GPT2, True, 2), (TINY_BERT, False, 1), ("google-t5/t5-small", False, 2)]
)
def test_a_document_is_framed_by_its_tokenizer_and_ends_once(tmp_path, name, adds_end, token_bytes):
    texts = [*TEXTS[:5], "\n".join(NOTES) * 25]  # the last is encoded in pieces
    cache = built(tmp_path, texts, name)
    tokenizer = AutoTokenizer.from_pretrained(name)
    end = [tokenizer.eos_token_id] if adds_end else []
    assert stream_of(cache) == [token for ids in tokenizer(texts)["input_ids"] for token in ids + end]
    assert open_version(cache.path, None).table("train").numeric()["ids.values"].itemsize == token_bytes


def test_a_long_document_takes_few_bytes_for_each_token(tmp_path):
    backend = AutoTokenizer.from_pretrained(TINY).backend_tokenizer
    text = " ".join(NOTES) * 150
    tracemalloc.start()
    encoded = encode_cells(backend, {0: text}, "text")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(text) + 8 * len(encoded.ids[0]) + 1_000_000


def test_odd_documents_are_dropped_noted_or_rejected(tmp_path):
    cache = built(tmp_path, ["a<|end|>", "", None, "b<|end|>c", ["d"]], keys="max_bad_rows = 0.5")
    assert cache.tokenizer.decode(stream_of(cache)) == "a<|end|>b<|end|>c<|end|>"
    assert (cache.dropped["line"].tolist(), cache.rejects["line"].tolist()) == ([2, 3], [5])
    notes = " ".join(find_manifest(cache.path).notes)
    assert "a.jsonl, line 4" in notes and "too few for a `length` of 1,024" in notes
    assert "tokens in a document" in render(open_version(cache.path, None))


def test_a_tokenizer_without_an_end_is_refused(tmp_path):
    folder = shutil.copytree(TINY, tmp_path / "endless")
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    with pytest.raises(InputError, match="eos_token"):
        built(tmp_path, tokenizer=folder)


def test_another_length_rebuilds_only_frozen_epochs(tmp_path):
    first = built(tmp_path)
    pickled = pickle.dumps(first.loader("train", 64))
    again = build(write(tmp_path, keys="length = 9"), tmp_path / "out")
    assert (built_by_step(again), again.digest) == ({}, first.digest)
    assert epoch(batchmill.open(again.path)) == epoch(first, length=9)
    assert list(map(plain, pickle.loads(pickled))) == epoch(first)
    for length in (9, 11):
        cache = built(tmp_path, keys=f"length = {length}", more="[freeze]\nbatch_size = 4")
        frozen = load(map_file(cache.path / find_manifest(cache.path).frozen[0][0].path).tobytes())
        assert torch.equal(frozen["0/input_ids"], next(iter(cache.loader("train", 4, shuffle=True)))["input_ids"])


def test_a_state_resumes_only_at_its_length(cache):
    options = {"shuffle": True, "length": 5, "separate_documents": True}
    loader = cache.loader("train", 64, **options)
    next(iter(loader))
    state = json.loads(json.dumps(loader.state_dict()))
    resumed = pickle.loads(pickle.dumps(cache.loader("train", 64, **options)))
    resumed.load_state_dict(state)
    assert resumed.state_dict() == state
    assert list(map(plain, resumed)) == epoch(cache, **options)[1:]
    with pytest.raises(InputError, match="`length` 5, and this loader's is 16"):
        cache.loader("train").load_state_dict(state)


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"bucket": True}, "`bucket`"),
        ({"length": 0}, "`length` should be"),
        ({"length": 10**6}, "too few"),
        ({"separate_documents": "yes"}, "True or False"),
    ],
)
def test_wrong_options_are_refused(cache, options, fault):
    with pytest.raises(InputError, match=fault):
        cache.loader("train", **options)


@pytest.mark.parametrize(
    ("keys", "more", "fault"),
    [("pack = true", "", "pack"), ('carry = ["a"]', "", "carry"), ("", 'carry = ["a"]', "carry")],
)
def test_keys_that_a_stream_cannot_honour_are_refused(tmp_path, keys, more, fault):
    with pytest.raises(InputError, match=f"`{fault}`"):
        built(tmp_path, keys=keys, more=more)


def test_rows_and_windows_are_not_confused(cache, tmp_path):
    with pytest.raises(InputError, match=r"cache\.trace"):
        cache.source_rows("train")
    with pytest.raises(InputError, match="there is no sample 1"):
        cache.trace("train", 1, length=cache.info["tokens"]["train"])
    other = batchmill.build(EXAMPLES / "text", tmp_path)
    assert "length" not in other.loader("train").state_dict()
    for options in ({"length": 8}, {"separate_documents": True}):
        with pytest.raises(InputError, match="of kind `text`"):
            other.loader("train", **options)


def test_encode_gives_whole_documents_and_decode_their_text(cache, documents):
    batch = cache.encode([{"text": text} for text in TEXTS[:4]])
    for row, ids in enumerate(documents[:4]):
        assert batch["input_ids"][row][batch["attention_mask"][row] == 1].tolist() == ids
    assert cache.decode(batch["labels"]) == cache.decode(batch["input_ids"]) == TEXTS[:4]
    for row, fault in [({"text": ""}, "has no token"), ({"body": "a"}, "has no column"), ({"text": ["a"]}, "a list")]:
        with pytest.raises(InputError, match=rf"rows\[1\]: .*{fault}"):
            cache.encode([{"text": "a"}, row])


def test_a_model_keeps_separated_documents_apart(cache):
    config = LlamaConfig(
        vocab_size=400, hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2
    )
    model = LlamaForCausalLM(config).eval()
    batch = cache.batch("train", [1], length=200, separate_documents=True)
    start = int((batch["position_ids"][0] == 0).nonzero()[-1])
    together = model(**batch, use_cache=False).logits[:, start:]
    assert start
    torch.testing.assert_close(together, model(batch["input_ids"][:, start:]).logits)


def test_the_export_is_megatrons_indexed_dataset(cache, documents, tmp_path):
    write_export(cache.path, tmp_path, None, overwrite=False)
    lengths = list(map(len, documents))
    count = len(lengths)
    assert np.fromfile(tmp_path / "train.bin", "<u2").tolist() == list(chain(*documents))
    offsets = [2 * sum(lengths[:number]) for number in range(count)]
    fields = struct.unpack(f"<9sQBQQ{count}i{count}q{count + 1}q", (tmp_path / "train.idx").read_bytes())
    assert fields == (b"MMIDIDX\0\0", 1, 8, count, count + 1, *lengths, *offsets, *range(count + 1))


def test_show_counts_and_prints_windows(cache, documents, cli):
    length = len(documents[0]) + len(documents[1])
    shown = json.loads(cli(f"show {cache.path} --sample 0 --length {length} --separate-documents --json"))
    assert shown["fields"] == {"document 1": f"{TEXTS[0]}<|end|>", "document 2": f"{TEXTS[1]}<|end|>"}
    assert [origin["line"] for origin in shown["origins"]] == [1, 2]
    assert json.loads(cli(f"show {cache.path} --json"))["splits"]["train"]["samples"] == len(cache.dataset("train"))


def test_the_report_finds_a_document_that_is_in_two_splits(tmp_path):
    recipe = write(tmp_path, more='[splits.val]\nfiles = "b.jsonl"')
    (recipe.parent / "b.jsonl").write_text(json.dumps({"text": TEXTS[1]}) + "\n")
    page = render(open_version(batchmill.build(recipe, tmp_path / "out").path, None))
    warning = page.partition("1 of 1 document")[2].partition("</table>")[0]
    assert "a.jsonl, line 2" in warning and "b.jsonl, line 1" in warning
