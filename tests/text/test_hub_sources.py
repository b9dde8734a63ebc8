"""A tokenizer reaches the cache whole, and as Transformers would load it by its name."""

import json
import shutil

import pytest
from huggingface_hub import model_info
from transformers import AutoTokenizer

from batchmill.cache.manifest import find_manifest
from tests.text.data import FILMS, TINY_BERT, build, refusal, whole

CHAT = [{"role": "user", "content": "a goat"}]
TEMPLATES = {"default": "<{{ messages[0].content }}>", "tool_use": "tools: {{ messages[0].content }}"}


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts a folder where the Hub's client keeps its downloads, and takes the client offline."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def put(folder, name, revision="main", commit="a" * 40):
        repository = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
        shutil.copytree(folder, repository / "snapshots" / commit)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / revision).write_text(commit)

    return put


def saved(folder, **changes):
    tokenizer = AutoTokenizer.from_pretrained(TINY_BERT, **changes)
    tokenizer.save_pretrained(folder)
    (folder / "config.json").write_text('{"model_type": "bert"}')
    return folder


@pytest.mark.parametrize("templates", [TEMPLATES["default"], TEMPLATES])
@pytest.mark.parametrize("source", ["folder", "hub", "config"])
def test_chat_templates_survive(tmp_path, publish, templates, source):
    folder = saved(tmp_path / "saved", **({} if source == "config" else {"chat_template": templates}))
    if source == "config":  # as Transformers 4 saved them
        listed = templates if isinstance(templates, str) else [{"name": n, "template": t} for n, t in templates.items()]
        config = folder / "tokenizer_config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | {"chat_template": listed}))
    publish(folder, "maker/chatty")
    cache = build(tmp_path, FILMS, tokenizer="maker/chatty" if source == "hub" else folder)
    assert cache.tokenizer.chat_template == templates
    assert cache.tokenizer.apply_chat_template(CHAT, tokenize=False) == "<a goat>"
    shutil.rmtree(cache.path)
    assert cache._contents.load_tokenizer().chat_template == templates


def test_a_repair_that_goes_by_the_name_is_applied(tmp_path, publish):
    """The class rebuilds its normalizer from the config, and Transformers knows to trust this name's tokenizer.json."""
    folder = saved(tmp_path / "saved", do_lower_case=False)
    config = folder / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"do_lower_case": True}))
    found = {}
    for name in ("deepseek-ai/deepseek-coder-tiny", "maker/plain"):
        publish(folder, name)
        cache = build(tmp_path, [("text", "label"), ("A GOAT", 0)], tokenizer=name)
        found[name] = AutoTokenizer.from_pretrained(name, cache_dir=tmp_path / "hub")(["A GOAT"])["input_ids"]
        assert whole(cache)["input_ids"] == cache.tokenizer(["A GOAT"])["input_ids"] == found[name]
        assert cache.encode([{"text": "A GOAT"}])["input_ids"].tolist() == found[name]
    assert found["maker/plain"] != found["deepseek-ai/deepseek-coder-tiny"]


def test_a_revision_pins_the_tokenizer_and_the_commit_is_recorded(tmp_path, publish, cli):
    publish(saved(tmp_path / "old", do_lower_case=False), "maker/tiny", "v1.0", "b" * 40)
    publish(saved(tmp_path / "new"), "maker/tiny")
    for revision, commit, is_known in (("", "a", True), ("@v1.0", "b", False), ("@" + "b" * 40, "b", False)):
        cache = build(tmp_path, [("text", "label"), ("GOAT", 0)], tokenizer="maker/tiny" + revision)
        assert (cache.tokenizer.unk_token_id not in whole(cache)["input_ids"][0]) == is_known
        assert find_manifest(cache.path).lineage.hub_commits == {"maker/tiny" + revision: commit * 40}
    assert "b" * 40 in cli("show out/data")
    assert '"maker/tiny@v2" is no folder' in refusal(tmp_path, FILMS, tokenizer="maker/tiny@v2")


def test_the_hubs_own_commit_is_recorded_and_can_be_pinned(tmp_path):
    name = "google-bert/bert-base-uncased"
    cache = build(tmp_path, FILMS, tokenizer=name)
    assert find_manifest(cache.path).lineage.hub_commits == {name: model_info(name).sha}
    assert build(tmp_path, FILMS, tokenizer=f"{name}@{model_info(name).sha}").digest == cache.digest
