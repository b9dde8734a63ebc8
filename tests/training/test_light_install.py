"""Reading a cache where packages are missing or older. `make wheel` tries the light install itself."""

import json
import sys
import tomllib

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import batchmill
from batchmill.registry import find_kind
from batchmill.tokenizing import hub_tokenizer
from tests.processes import ROOT


def test_the_light_requirements_are_among_the_full_ones():
    lines = (ROOT / "requirements-light.txt").read_text().splitlines()
    full = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert {line for line in lines if not line.startswith("#")} < set(full)


def test_a_missing_package_is_named(tmp_path, monkeypatch):
    cache = batchmill.build(find_kind("graph_qa").example, tmp_path, device="cpu")
    for package, member in (("transformers", "tokenizer"), ("pandas", "rejects"), ("pandas", "dropped")):
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, package, None)
            with pytest.raises(batchmill.BatchmillError, match=f"{member}.* needs .*`pip install {package}`"):
                getattr(cache, member)


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """A folder with what Transformers 4 cannot load by itself. The installed version takes that one's route."""
    backend = Tokenizer(models.WordLevel({"<unk>": 0, "Ġa": 1, "a": 2, "<x>": 3}, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    backend.add_special_tokens(["<unk>", "<x>"])
    backend.save(str(tmp_path / "tokenizer.json"))
    config = {"tokenizer_class": "TokenizersBackend", "unk_token": "<unk>", "extra_special_tokens": ["<x>"]}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config | {"pad_token": None, "padding_side": "left"}))
    (tmp_path / "chat_template.jinja").write_text("{{ messages }}")
    monkeypatch.setattr("transformers.__version__", "4.46.3")
    return tmp_path


def test_transformers_4_gets_the_saved_ids_and_settings(saved):
    tokenizer = hub_tokenizer.load_saved_folder(saved)
    assert dict(tokenizer("a a<x>")) == {"input_ids": [1, 1, 3], "attention_mask": [1, 1, 1]}
    assert (sorted(tokenizer.all_special_ids), len(tokenizer)) == ([0, 3], 4)
    assert (tokenizer.padding_side, tokenizer.chat_template) == ("left", "{{ messages }}")


def test_a_file_that_is_too_new_for_tokenizers_is_explained(saved):
    file = saved / "tokenizer.json"
    file.write_text(file.read_text().replace("ByteLevel", "NotYetInvented"))
    with pytest.raises(batchmill.BatchmillError, match="Upgrade to Transformers"):
        hub_tokenizer.load_saved_folder(saved)
