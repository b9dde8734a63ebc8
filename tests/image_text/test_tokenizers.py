"""Captions with any Hugging Face tokenizer."""

import string

import pytest
import torch
import transformers

import batchmill
from tests.image_text import data

TEXTS = ["a red square", "the square is red and the hexagon next to it is not red at all, but green or even blue"]
FILES = {"a.jpg": data.photo(), "t.jsonl": data.jsonl(*({"image": "a.jpg", "text": text} for text in TEXTS))}
SPLITS = {"train": {"annotations": "t.jsonl"}}


def clip_tokenizer():
    letters = [*string.ascii_lowercase, ","]
    pieces = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    return transformers.CLIPTokenizer(vocab={piece: number for number, piece in enumerate(pieces)}, merges=[])


@pytest.mark.parametrize("name", ["clip", "google-bert/bert-base-uncased", "google-t5/t5-small"])
def test_the_ids_are_the_tokenizers_own(tmp_path, name):
    clip_tokenizer().save_pretrained(tmp_path / "data" / "clip")
    cache = data.build(tmp_path, FILES, "captioning", SPLITS, tokenizer=name, max_length=14)
    expected = cache.tokenizer(TEXTS, padding="max_length", truncation=True, max_length=14)
    batch = data.tensors(cache, augment=True)
    assert batch["language_tokens"].tolist() == expected["input_ids"]
    assert (1 - batch["padding_mask"]).tolist() == expected["attention_mask"]
    assert cache.decode(batch["language_tokens"])[0] == TEXTS[0]
    assert ("masked_tokens" in batch) == ("bert" in name) == ("no mask token" not in data.notes(cache))
    retrieval = data.build(tmp_path, FILES, "retrieval", SPLITS, tokenizer=name, max_length=14)
    assert data.whole(retrieval)["language_tokens"] == expected["input_ids"]


def test_eos_pads_where_nothing_else_does_and_masking_needs_a_mask(tmp_path):
    keys = {"tokenizer": "openai-community/gpt2", "max_length": 7}
    cache = data.build(tmp_path, FILES, "captioning", SPLITS, **keys)
    batch = data.whole(cache)
    assert batch["language_tokens"][0] == [50256, *cache.tokenizer.encode(TEXTS[0]), 50256, 50256, 50256]
    assert (batch["padding_mask"][0], cache.decode(batch["language_tokens"])[0]) == ([0] * 5 + [1] * 2, TEXTS[0])
    with pytest.raises(batchmill.InputError, match="no mask token"):
        cache.loader("train", 2, augment={"mask_prob": 0.2})
    assert "no mask token" in data.refusal(tmp_path, FILES, "captioning", SPLITS, augment={"mask_prob": 0.2}, **keys)


@pytest.mark.parametrize("task", ["captioning", "nlvr2"])
def test_the_vocabulary_size_counts_added_tokens(tmp_path, task):
    tokenizer = clip_tokenizer()
    tokenizer.add_special_tokens({"pad_token": "<pad>", "mask_token": "<mask>"})
    tokenizer.save_pretrained(tmp_path / "data" / "clip")
    files, splits = FILES, SPLITS
    if task == "nlvr2":
        files = dict.fromkeys(["i/a-img0.png", "i/a-img1.png"], data.photo())
        files["t.jsonl"] = data.jsonl({"identifier": "a-0", "sentence": TEXTS[0], "label": "True"})
        splits = {"train": {"annotations": "t.jsonl", "images": "i"}}
    cache = data.build(tmp_path, files, task, splits, tokenizer="clip", max_length=14)
    assert (cache.info["mask_token_id"], cache.info["vocab_size"]) == (57, 58)
    scores = torch.nn.functional.one_hot(data.tensors(cache)["language_tokens"], len(tokenizer)).float()
    if task == "captioning":
        assert cache.decode(scores)[0] == TEXTS[0]
        loader = cache.loader("train", 2, augment={"mask_prob": 1.0})
        for epoch in range(100):
            loader.set_epoch(epoch)
            for batch in loader:
                assert 56 not in batch["masked_tokens"][batch["language_masked_pos"] == 1]
