"""Masked and causal language modelling."""

import random
from collections import Counter

import pytest
import torch
import transformers

from batchmill.compiled import loops
from tests.support import TINY_MODEL, epoch
from tests.text.data import TINY_BERT, build, jsonl, notes, refusal, tensors, whole

WORDS = ["trout", "rivers", "eating", "woodpecker", "where", "would", "a", "hungry", "goat", "look", "for", "nuts"]
GPT2 = "openai-community/gpt2"
MASKED = {"task": "lm", "tokenizer": TINY_BERT}
CAUSAL = MASKED | {"objective": "causal"}


def documents(count, longest, seed=0):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.randint(1, longest))) for _ in range(count)]


def text_file(lines):
    return {"train.txt": "\n".join(lines)}


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    lines = documents(1500, 120)
    cache = build(tmp_path_factory.mktemp("masked"), text_file(lines), **MASKED)
    return cache, cache.tokenizer(lines, padding=True, return_special_tokens_mask=True, return_tensors="pt")


def test_masking_takes_its_share_and_replaces_80_10_10(masked):
    cache, plain = masked
    batch = tensors(cache, augment=True)
    chosen, text = batch["labels"] != -100, plain["special_tokens_mask"] == 0
    assert torch.equal(torch.where(chosen, batch["labels"], batch["input_ids"]), plain["input_ids"])
    assert not (chosen & ~text).any()
    assert chosen.any(1).all()
    assert chosen.sum() / text.sum() == pytest.approx(0.15, abs=0.005)
    given = batch["input_ids"][chosen]
    assert (given == cache.info["mask_token_id"]).float().mean() == pytest.approx(0.8, abs=0.01)
    assert (given == batch["labels"][chosen]).float().mean() == pytest.approx(0.1, abs=0.01)
    more = tensors(cache, augment={"mask_prob": 0.5})["labels"] != -100
    assert more.sum() / text.sum() == pytest.approx(0.5, abs=0.01)
    assert torch.equal(tensors(cache, augment={"mask_prob": 1})["labels"] != -100, text)


@pytest.mark.parametrize("whole_word", [False, True])
def test_whole_word_masks_all_pieces_or_none(masked, whole_word):
    cache, plain = masked
    chosen = tensors(cache, augment={"whole_word": whole_word})["labels"] != -100
    vocab = cache.tokenizer.get_vocab()
    continues = torch.isin(plain["input_ids"], torch.tensor([i for token, i in vocab.items() if token[:2] == "##"]))
    assert continues.sum() > 1000
    assert torch.equal(chosen[continues], chosen.roll(1, 1)[continues]) == whole_word


def test_without_augmentation_the_masks_never_change(masked):
    cache, _ = masked
    first = whole(cache)
    loader = cache.loader("train", 1500, seed=5)
    loader.set_epoch(9)
    assert next(iter(loader))["labels"].tolist() == first["labels"] != whole(cache, augment=True)["labels"]
    assert all(set(row) != {-100} for row in first["labels"])


def test_causal_labels_are_the_ids_and_a_line_is_a_document(tmp_path):
    lines = ["text", "", "a\tb <|endoftext|>", "  "]
    cache = build(tmp_path, text_file(lines), task="lm", tokenizer="openai-community/gpt2")
    short, long = cache.tokenizer([lines[0], lines[2]])["input_ids"]
    padding = len(long) - len(short)
    assert cache.info["objective"] == "causal"
    assert whole(cache, augment=True) == {
        "input_ids": [short + [50256] * padding, long],
        "attention_mask": [[1] * len(short) + [0] * padding, [1] * len(long)],
        "labels": [short + [-100] * padding, long],
    }
    assert cache.decode(tensors(cache)["labels"]) == ["text", "a\tb "]
    for keys, message in (({"objective": "masked"}, "no mask token"), ({"augment": {"mask_prob": 0.3}}, "[augment]")):
        assert message in refusal(tmp_path, text_file(lines), task="lm", tokenizer="openai-community/gpt2", **keys)


def test_a_table_works_too_and_empty_documents_are_counted(tmp_path):
    cache = build(
        tmp_path, [("id", "body"), (1, "a goat"), (2, ""), (3, "a " * 30)], inputs="body", max_length=8, **MASKED
    )
    assert cache.source_rows("train").tolist() == [0, 2]
    assert "passed over 1 document" in notes(cache)
    assert "1 sample cut to 8 tokens" in notes(cache)


def test_a_document_is_encoded_as_it_is_written(tmp_path):
    texts = ["    return x\n", "\ta  ", "[1, 2]"]
    files = {"train.jsonl": jsonl(*({"text": text} for text in [*texts, " \n"]))}
    cache = build(tmp_path, files, task="lm", tokenizer=GPT2)
    assert cache.decode(tensors(cache)["labels"]) == texts
    lines = build(tmp_path, text_file(texts[1:]), task="lm", tokenizer=GPT2)
    assert lines.decode(tensors(lines)["labels"]) == texts[1:]


def test_eos_ends_each_document_once_and_is_a_target(tmp_path):
    files, end = text_file(["a", "b c<|endoftext|>", "d e f g h"]), 50256
    keys = {"task": "lm", "tokenizer": GPT2, "max_length": 4}
    assert "no end token (EOS) after 2 documents" in notes(build(tmp_path, files, **keys))
    cache = build(tmp_path, files, **keys, eos=True)
    a, b, cut = cache.tokenizer(["a", "b c", "d e f g"])["input_ids"]
    assert cache.info["pad_token_id"] == end
    assert whole(cache)["labels"] == [[*a, end, -100, -100], [*b, end, -100], cut]
    assert whole(cache)["attention_mask"][0] == [1, 1, 0, 0]
    assert cache.encode([{"text": "a"}])["labels"].tolist() == [[*a, end]]
    assert "EOS" not in notes(cache)
    packed = build(tmp_path, files, **keys | {"max_length": 12}, eos=True, pack=True)
    assert (tensors(packed)["labels"] == end).sum() == 3


def test_eos_adds_nothing_where_the_tokenizer_ends_a_text_itself(tmp_path):
    keys = {"task": "lm", "tokenizer": "FacebookAI/roberta-base", "objective": "causal"}
    plain = build(tmp_path, text_file(["a"]), **keys)
    assert (build(tmp_path, text_file(["a"]), **keys, eos=True).digest, notes(plain)) == (plain.digest, "")
    assert "`eos` is for" in refusal(tmp_path, text_file(["a"]), **MASKED, eos=True)
    assert "`eos` needs an end token" in refusal(tmp_path, text_file(["a"]), **CAUSAL, eos=True)


def test_an_encoder_decoder_gets_a_note(tmp_path):
    transformers.AutoTokenizer.from_pretrained("google-t5/t5-small").save_pretrained(tmp_path / "without model")
    for name in ("google-t5/t5-small", tmp_path / "without model", "facebook/bart-large-cnn"):
        assert "teach it only to copy" in notes(build(tmp_path, text_file(["a"]), task="lm", tokenizer=name))


@pytest.mark.parametrize("whole_word", [False, True])
def test_a_special_token_in_the_text_is_never_chosen(tmp_path, whole_word):
    lines = ["[SEP] a [MASK] goat [CLS] [UNK] [PAD]", "[SEP]", *documents(40, 20)]
    cache = build(tmp_path, text_file(lines), **MASKED)
    everything = whole(cache, augment={"mask_prob": 1, "whole_word": whole_word})["labels"]
    chosen = [cache.tokenizer.decode([label for label in row if label != -100]) for row in everything[:2]]
    assert chosen == ["a goat [UNK]", ""]
    assert cache.encode([{"text": "[SEP] [SEP] goat"}])["labels"].tolist()[0][:3] == [-100] * 3
    without = build(tmp_path, text_file(["a", "a", *lines[2:]]), **MASKED)
    augment = {"whole_word": whole_word}
    assert whole(cache, augment=augment)["labels"][2:] == whole(without, augment=augment)["labels"][2:]


def documents_of(batch):
    """Each row's documents, as the ids with their places in the row. Padding has no label, so it is left out."""
    for row, (ids, positions, labels) in enumerate(zip(*(batch[key].tolist() for key in batch), strict=True)):
        starts = [at for at, position in enumerate(positions) if position == 0]
        for start, stop in zip(starts, [*starts[1:], len(ids)], strict=True):
            assert positions[start:stop] == list(range(stop - start))
            if ids[start] != 0:
                assert labels[start:stop] == [-100, *ids[start + 1 : stop]]
                yield row, slice(start, stop), ids[start:stop]
            else:
                assert (set(labels[start:]), set(ids[start:])) == ({-100}, {0})


def test_packing_keeps_every_token_and_splits_only_long_documents(tmp_path, torch_only):
    lines = [*documents(300, 12), *documents(5, 90)]
    cache = build(tmp_path, text_file(lines), **CAUSAL, pack=True, max_length=32)
    batch = tensors(cache)
    assert list(batch) == ["input_ids", "position_ids", "labels"]
    ids = cache.tokenizer(lines)["input_ids"]
    expected = Counter(tuple(row[at : at + 32]) for row in ids for at in range(0, len(row), 32))
    assert Counter(tuple(found) for _, _, found in documents_of(batch)) == expected

    fill = sum(map(len, ids)) / batch["input_ids"].numel()
    assert fill > 0.97
    assert f"of 32 tokens, {fill:.1%} full" in notes(cache)
    first_row = [found for row, _, found in documents_of(batch) if row == 0]
    assert [ids[origin["line"] - 1] for origin in cache.trace("train", 0)] == first_row
    assert torch.equal(cache.encode([{"text": line} for line in lines])["labels"], batch["labels"])
    expected_epoch = epoch(cache)
    torch_only()
    assert epoch(build(tmp_path / "again", text_file(lines), **CAUSAL, pack=True, max_length=32)) == expected_epoch


HONOUR_POSITIONS = ["llama", "mistral", "qwen2", "qwen3", "gemma", "phi3", "olmo2", "gpt2", "gpt_neox", "opt"]
IGNORE_POSITIONS = ["bloom", "mpt", "mamba"]


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    return build(tmp_path_factory.mktemp("packed"), text_file(documents(12, 8)), **CAUSAL, pack=True, max_length=32)


def largest_leak(cache, family, attention):
    """How far a packed document's logits are from those that it gets alone, in a tiny model."""
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    sizes |= {"num_key_value_heads": 2, "ffn_dim": 32, "word_embed_proj_dim": 16}
    config = transformers.AutoConfig.for_model(family, vocab_size=cache.info["vocab_size"], pad_token_id=0, **sizes)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()
    batch = tensors(cache)
    # With a key-value cache, Transformers does not look for documents in `position_ids`.
    together, found = model(**batch, use_cache=False), list(documents_of(batch))
    assert len(found) == 12 > len(batch["input_ids"])
    assert torch.isfinite(together.loss)
    gaps = [together.logits[row, place] - model(torch.tensor([ids])).logits[0] for row, place, ids in found]
    return torch.cat(gaps).abs().max().item()


@pytest.mark.parametrize("family", HONOUR_POSITIONS)
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_packed_row_gives_the_logits_of_its_documents_alone(packed, family, attention):
    assert largest_leak(packed, family, attention) < 1e-5


@pytest.mark.parametrize("family", IGNORE_POSITIONS)
def test_the_models_that_the_manual_warns_of_attend_across_documents(packed, family):
    assert largest_leak(packed, family, "eager") > 1e-4


def test_a_masked_batch_goes_straight_into_a_model(masked):
    cache, _ = masked
    model = transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=cache.info["vocab_size"], **TINY_MODEL))
    assert all(torch.isfinite(model(**cache.batch("train", [at])).loss) for at in range(20))


@pytest.mark.parametrize("mark", ["[SEP]", "</s>"])
@pytest.mark.parametrize("tokenizer", ["google-bert/bert-base-uncased", "FacebookAI/roberta-base"])
@pytest.mark.slow
@pytest.mark.skipif(not loops.are_loaded(), reason=loops.status())
def test_the_compiled_loop_masks_as_torch_does(tmp_path, monkeypatch, torch_only, tokenizer, mark):
    """RoBERTa pads with 1, and has no token types. Each mark is a special token of one of the two."""
    lines = "".join(f"{'word ' * (number % 23)}{mark} end{number}\n" for number in range(300)) + mark
    cache = build(tmp_path, {"train.txt": lines}, task="lm", tokenizer=tokenizer, max_length=21)
    augments = [False, True, {"whole_word": True}, *({"mask_prob": share} for share in (0.001, 1.0))]

    def epochs():
        return [epoch(cache, batch_size=size, shuffle=True, augment=one) for one in augments for size in (1, 7, 300)]

    with monkeypatch.context() as patch:
        patch.setattr("batchmill.kinds.text.collation.collate", lambda _: pytest.fail("not compiled"))
        compiled = epochs()
    torch_only()
    assert epochs() == compiled
