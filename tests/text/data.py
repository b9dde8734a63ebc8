"""Small tables and recipes, and readable views of their batches."""

import json
from pathlib import Path

import pytest

import batchmill
from batchmill.cache.manifest import find_manifest
from batchmill.registry import find_kind
from tests.support import write_files

TINY_BERT = find_kind("graph_qa").example / "tokenizer"
FILMS = [("text", "label"), ("good film", "pos"), ("bad film", "neg"), ("fine film", "pos")]
SIGNS = {"<pad>": "_", "<start>": "^", "<eos>": "$"}


def tsv(*rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(str(value) if isinstance(value, Path) else value, ensure_ascii=False)


def write(folder, files, **keys):
    """Without `splits` or `config`, each table is the split of its stem. A split given as a string is its `files`."""
    write_files(folder, files)
    if "splits" not in keys and "config" not in keys:
        keys["splits"] = {name.split(".")[0]: name for name in files if name.startswith(("train.", "dev.", "predict."))}
    if "splits" in keys:
        keys["splits"] = {name: s if isinstance(s, dict) else {"files": s} for name, s in keys["splits"].items()}
    folder.mkdir(parents=True, exist_ok=True)
    lines = ['kind = "text"', *(f"{key} = {toml(value)}" for key, value in keys.items())]
    (folder / "recipe.toml").write_text("\n".join(lines) + "\n")
    return folder / "recipe.toml"


def build(root, files, **keys):
    """`files` may be the rows of train.tsv. Builds in one root share a store."""
    files = files if isinstance(files, dict) else {"train.tsv": tsv(*files)}
    return batchmill.build(write(root / "data", files, **keys), root / "out", device="cpu")


def refusal(root, files, **keys):
    with pytest.raises(batchmill.InputError) as error:
        build(root, files, **keys)
    return str(error.value)


def tensors(cache, split="train", **options):
    return next(iter(cache.loader(split, 1_000_000, **options)))


def listed(batch):
    return {key: value if isinstance(value, list) else value.tolist() for key, value in batch.items()}


def whole(cache, split="train", **options):
    return listed(tensors(cache, split, **options))


def spelled(cache, key="text.word", split="train"):
    vocab = cache.vocab[key.rpartition(".")[2]]
    return [" ".join(SIGNS.get(vocab[i], vocab[i]) for i in row) for row in whole(cache, split)[key]]


def notes(cache):
    return "\n".join(find_manifest(cache.path, cache.digest).notes)


def bad_lines(cache):
    return cache.rejects["line"].tolist()


def nltk_data(folder):
    """A made-up Punkt model and stop list, in NLTK's layout."""
    files = {
        "tokenizers/punkt_tab/english/abbrev_types.txt": "dr\netc\nph.d\nu.s\nfig",
        "tokenizers/punkt_tab/english/collocations.tab": "##number##\tmay\nj\tbach\nsan\tjose",
        "tokenizers/punkt_tab/english/sent_starters.txt": "however\nhe",
        "tokenizers/punkt_tab/english/ortho_context.tab": "the\t34\ncat\t32\nbach\t4\ndog\t54\nhe\t126",
        "corpora/stopwords/english": "the\na\nis\n",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder
