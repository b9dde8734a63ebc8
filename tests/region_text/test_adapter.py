"""What Oscar's script asks of its data."""

import json
import shutil
import sys
from argparse import Namespace

import pytest
import torch

import batchmill
from batchmill.kinds.region_text import upstream
from batchmill.kinds.region_text.kind import KIND

FLAGS = {
    **{"max_seq_length": 16, "max_img_seq_length": 5, "img_feature_dim": 10, "use_b": 1, "use_gtlabels": 1},
    **{"texta_false_prob": 0.0, "textb_sample_mode": 0, "extra_textb_sample_mode": 1, "mask_loss_for_unmatched": 1},
    **{"train_batch_size": 8, "gradient_accumulation_steps": 2, "max_iters": 6, "seed": 3, "num_workers": 0},
    **{"extra_dataset_file": None, "chunk_start_id": -1, "chunk_end_id": -1},
}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return batchmill.build(KIND.example, tmp_path_factory.mktemp("oscar"), device="cpu")


def served(batches):
    return [(indices, [torch.cat(target[:4]).tolist() for target in targets]) for _, targets, indices in batches]


def from_flags(cache, iteration=0, **flags):
    args = Namespace(data_dir=cache.path.parent, dataset_file=cache.path.name, **FLAGS | flags)
    return upstream.make_data_loader(args, is_distributed=False, arguments={"iteration": iteration})


@pytest.mark.parametrize("options", [{}, {"drop_last": True}, {"rank": 1, "world_size": 2}])
def test_a_resumed_run_gives_the_rest_of_the_whole_one(cache, options):
    whole = served(upstream.Batches(cache, "train", 4, 11, **options))
    for start in range(13):
        resumed = upstream.Batches(cache, "train", 4, 11, start_iter=start, **options)
        assert (len(resumed), served(resumed)) == (11, whole[start:])


def test_a_second_pass_takes_new_epochs_until_one_is_set(cache):
    batches = upstream.Batches(cache, "train", 4, 7)
    first, second = served(batches), served(batches)
    assert not [batch for batch in second if batch in first]
    batches.set_epoch(0)
    assert served(batches) == served(batches) == first


def test_the_scripts_flags_shape_the_loader(cache):
    (loader,) = from_flags(cache, iteration=5)
    expected = upstream.Batches(cache, "train", 4, 12, augment={"texta_false_prob": 0, "textb_sample_mode": 0}, seed=3)
    assert (len(loader), served(loader)) == (12, served(expected)[5:])
    assert len(from_flags(cache, extra_dataset_file=cache.path.name)) == 2
    with pytest.raises(batchmill.InputError, match="--max_seq_length is 35, and the cache has 16"):
        from_flags(cache, max_seq_length=35)
    with pytest.raises(batchmill.InputError, match="should be a multiple of 2"):
        from_flags(cache, train_batch_size=7)


def test_a_range_of_chunks_must_be_the_recipes(cache, tmp_path):
    with pytest.raises(batchmill.InputError, match="--chunk_end_id is 2, and the cache has -1"):
        from_flags(cache, chunk_start_id=0, chunk_end_id=2)
    recipe = shutil.copytree(KIND.example, tmp_path / "data") / "recipe.toml"
    recipe.write_text(recipe.read_text().replace("[splits.train]", "[splits.train]\nchunks = [0, 2]"))
    chunked = batchmill.build(recipe, tmp_path / "out")
    assert served(*from_flags(chunked, chunk_start_id=0, chunk_end_id=2)) == served(*from_flags(chunked))
    with pytest.raises(batchmill.InputError, match="--chunk_start_id is 1, and the cache has 0"):
        from_flags(chunked, chunk_start_id=1, chunk_end_id=2)


def test_a_checkpoint_gets_vocab_txt_without_transformers(cache, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    upstream.Batches(cache, "train", 4, 1).dataset.tokenizer.save_pretrained(tmp_path)
    assert (tmp_path / "vocab.txt").read_text() == (KIND.example / "tokenizer/vocab.txt").read_text()
    assert (tmp_path / "tokenizer_config.json").exists()


def test_a_checkpoint_keeps_added_tokens(cache, tmp_path):
    tokenizer = upstream.Batches(cache, "train", 4, 1).dataset.tokenizer
    tokenizer.add_tokens(["zebu"])
    tokenizer.save_pretrained(tmp_path)
    assert json.loads((tmp_path / "added_tokens.json").read_text()) == {"zebu": len(tokenizer) - 1}
    assert len(tokenizer) - 1 in tokenizer("zebu")["input_ids"]
