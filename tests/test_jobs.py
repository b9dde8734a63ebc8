"""Every job of docs/jobs.md trains, with the page's own recipes, scripts and sample data."""

import math
import re
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import torch
import transformers
from PIL import Image
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tests.processes import ROOT

SECTIONS = re.split(r"^## (.*)\n", (ROOT / "docs/jobs.md").read_text(), flags=re.MULTILINE)
JOBS = dict(zip(SECTIONS[1::2], SECTIONS[2::2], strict=True))
# The files that a job's blocks of data stand for, in their order on the page.
DATA_FILES = {
    "Tag CoNLL": ["train.conll"],
    "Answer SQuAD": ["squad.json"],
    "Fine-tune on chats": ["chats.jsonl"],
    "Train embeddings": ["pairs.csv"],
    "Caption photos": ["captions.csv"],
    "Build graphs for new questions": ["facts.csv", "relations.txt", "questions.jsonl"],
}
TINY = {
    **dict.fromkeys(["hidden_size", "intermediate_size", "hidden_dim", "embedding_size"], 16),
    **dict.fromkeys(["num_attention_heads", "num_key_value_heads"], 2),
    "num_hidden_layers": 1,
    "head_dim": 8,
    "hidden_sizes": [16] * 4,
}


def blocks(job, *languages):
    found = re.findall(r"```(\w+)\n(.*?)```", JOBS[job], re.DOTALL)
    return [code for language, code in found if language in languages]


def write_spreadsheet(job):
    header, _, *rows = [line.strip("| ").split(" | ") for line in JOBS[job].splitlines() if line.startswith("|")]
    workbook = openpyxl.Workbook()
    workbook.active.append(header)
    for number in range(1, 25):
        _, message, team = rows[number % len(rows)]
        workbook.active.append([number, f"{message} That was on day {number}.", team])
    workbook.save("tickets.xlsx")


def write_photos():
    noise = np.random.default_rng(0)
    for name in blocks("Classify photos", "text")[0].split():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise.integers(256, size=(240, 320, 3), dtype=np.uint8)).save(name)


def write_documents():
    Path("web").mkdir()
    Path("web/0.jsonl").write_text(blocks("Pre-train on a mix", "json")[0] * 20)
    Path("code/sums").mkdir(parents=True)
    Path("code/sums/adding.py").write_text("".join(f"def add_{n}(x):\n    return x + {n}\n" for n in range(12)))


def write_files(job):
    """Writes the job's recipes and data into the current folder."""
    for recipe in blocks(job, "toml"):
        Path(recipe.splitlines()[0].removeprefix("# ")).write_text(recipe)
    if job in DATA_FILES:
        for name, content in zip(DATA_FILES[job], blocks(job, "text", "csv", "json"), strict=True):
            Path(name).write_text(content)
    if job == "Classify a spreadsheet":
        write_spreadsheet(job)
    if job in ("Classify photos", "Caption photos"):
        write_photos()
    if job in ("Pre-train on a mix", "Stream from a bucket"):
        write_documents()


@pytest.fixture
def tiny_models(monkeypatch):
    """A named model keeps its architecture and vocabulary, but is tiny and random, so no weights are downloaded."""
    real_config = transformers.AutoConfig.from_pretrained

    def tiny_config(*arguments, **options):
        found = real_config(*arguments, **options)
        config = found[0] if isinstance(found, tuple) else found
        config.update({name: size for name, size in TINY.items() if hasattr(config, name)})
        return found

    def random_model(cls, name, *, config, **options):
        return cls(config).eval()

    monkeypatch.setattr(transformers.AutoConfig, "from_pretrained", tiny_config)
    monkeypatch.setattr(transformers.PreTrainedModel, "from_pretrained", classmethod(random_model))


def assert_trains(job):
    """Runs the job's script. Each of its steps must have a gradient, and the weights must move."""
    norms, before = [], []

    def record(optimizer, *_):
        weights = [weight for weight in optimizer.param_groups[0]["params"] if weight.grad is not None]
        norms.append(float(torch.nn.utils.get_total_norm([weight.grad for weight in weights])))
        before[:] = [(weight, weight.detach().clone()) for weight in weights]

    names = {}
    torch.manual_seed(0)
    (script,) = blocks(job, "python")
    with register_optimizer_step_pre_hook(record):
        exec(script, names)
    assert norms
    assert all(0 < norm < math.inf for norm in norms)
    assert 0 < names["loss"].item() < math.inf
    assert any(not torch.equal(weight, old) for weight, old in before)
    return names


@pytest.mark.slow
@pytest.mark.parametrize("job", [job for job in JOBS if job != "Stream from a bucket"])
def test_a_job_trains(job, tiny_models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(job)
    assert_trains(job)


@pytest.mark.slow
def test_streaming_from_a_bucket_trains(tiny_models, bucket, cli, monkeypatch):
    job = "Stream from a bucket"
    monkeypatch.setitem(JOBS, job, JOBS[job].replace("s3://my-bucket", bucket.url))
    write_files(job)
    bucket.put_folder("web", Path("web"))
    cli(blocks(job, "sh")[0].removeprefix("batchmill "))
    assert_trains(job)
    assert list(Path("scratch").rglob("parts/*"))
