"""A chat cache in a model's hands, and in a person's."""

import pytest
import torch

import batchmill
from batchmill.kind import EXAMPLES
from batchmill.report.samples import as_text, show_sample
from tests.chat.data import ANSWER, ASK, TWO_TURNS, build, expected_ids
from tests.support import plain


def test_a_packed_batchs_loss_equals_that_of_its_samples_alone_and_falls(tmp_path):
    from transformers import LlamaConfig, LlamaForCausalLM

    rows = [TWO_TURNS, [ASK, ANSWER], TWO_TURNS[2:]] * 2
    alone = build(tmp_path, rows).batch("train", range(6))
    (packed,) = build(tmp_path, rows, pack=True, max_length=128).loader("train", 6)
    assert 1 < len(packed["input_ids"]) < 6
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=340, use_cache=False, initializer_range=0.5, **sizes))
    first = model(**packed).loss.item()
    assert first == pytest.approx(model(**alone).loss.item(), rel=1e-5)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(3):
        optimizer.zero_grad()
        model(**packed).loss.backward()
        optimizer.step()
    assert model(**packed).loss.item() < first


def test_encode_and_decode(tmp_path):
    rows = [{"messages": TWO_TURNS}, {"messages": [ASK, ANSWER]}]
    cache = build(tmp_path, rows)
    assert plain(cache.encode(rows)) == plain(cache.batch("train", [0, 1]))

    batch = cache.encode([{"messages": TWO_TURNS[:3]}, {"prompt": ASK["content"]}])
    long, short = (expected_ids(cache, prompt, add_generation_prompt=True) for prompt in (TWO_TURNS[:3], [ASK]))
    assert batch["input_ids"].tolist() == [long, [cache.info["pad_token_id"]] * (len(long) - len(short)) + short]
    assert batch["attention_mask"].sum(1).tolist() == [len(long), len(short)]
    generated = torch.tensor([cache.tokenizer.encode("Here.<|end|>")] * 2)
    assert cache.decode(torch.cat([batch["input_ids"], generated], 1), batch) == ["Here."] * 2
    with pytest.raises(batchmill.InputError, match="apart"):
        cache.encode([rows[0], {"prompt": "Hi"}])


def test_a_sample_is_shown_with_its_targets_marked(tmp_path):
    contents = build(tmp_path, [[ASK, ANSWER]])._contents
    assert "assistant\\n {In a barn.<|end|> -> target}" in as_text(show_sample(contents, "train", 0, False)["text"])


def test_the_report_counts_targets(tmp_path):
    cache = batchmill.build(EXAMPLES / "chat", tmp_path)
    measures = cache._contents.kind.measure(cache._contents, "train", torch.arange(5).numpy())
    labels = cache.batch("train", range(5))["labels"]
    assert measures.sizes["targets in a sample"].values.tolist() == (labels != -100).sum(1).tolist()
