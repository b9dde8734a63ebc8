"""Conversations for fine-tuning, against TRL's `SFTTrainer`: its preparation, its loader and its disk.

Both sides learn from the assistant's turns only. TRL needs a template with generation marks for that, so both get one.
"""

import json
import random
import shutil
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import batchmill
from benchmarks.disk import size_of
from benchmarks.processes import cpu_seconds, measure_apart
from benchmarks.real_text import paragraphs
from benchmarks.results import MB, Figure, Result, Target, figure_of, ratio, require_same
from benchmarks.settings import Settings
from benchmarks.turns import Batch, Epochs, race_loaders, take_turns

CONVERSATIONS = 20_000
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_LENGTH = 2048
BATCH_SIZE = 8
BUDGET_SECONDS = 240
TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' }}{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content + '<|im_end|>' }}{% endgeneration %}"
    "{% else %}{{ m.content + '<|im_end|>' }}{% endif %}{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
RECIPE = f"""
kind = "chat"
name = "chat"
tokenizer = "{TOKENIZER}"
chat_template = "template.jinja"
max_length = {MAX_LENGTH}
[splits.train]
files = "chats.jsonl"
"""


def write_data(folder: Path, count: int) -> None:
    """One to three exchanges, each of a paragraph and an answer of one to five."""
    rng, texts = random.Random(0), paragraphs(least_words=20)
    with (folder / "chats.jsonl").open("w") as file:
        for _ in range(count):
            messages = []
            for _ in range(rng.randint(1, 3)):
                answer = "\n\n".join(rng.sample(texts, rng.randint(1, 5)))
                messages += [{"role": "user", "content": rng.choice(texts)}, {"role": "assistant", "content": answer}]
            file.write(json.dumps({"messages": messages}) + "\n")
    (folder / "template.jinja").write_text(TEMPLATE)
    (folder / "recipe.toml").write_text(RECIPE)


def finish_imports() -> None:
    """Imports are not timed, and Transformers makes most of them when it first loads a tokenizer."""
    from transformers import AutoTokenizer

    AutoTokenizer.from_pretrained(TOKENIZER)


def time_ours(folder: Path, anew: bool) -> float:
    import batchmill.kinds.chat.plan

    finish_imports()
    if anew:
        shutil.rmtree(folder / "out", ignore_errors=True)
    else:
        messages = [{"role": "user", "content": "One more?"}, {"role": "assistant", "content": "One more."}]
        with (folder / "chats.jsonl").open("a") as file:
            file.write(json.dumps({"messages": messages}) + "\n")
    start = cpu_seconds()
    batchmill.build(folder, folder / "out", device="cpu")
    return cpu_seconds() - start


def trainer_of(folder: Path, dataset: Any, is_prepared: bool) -> Any:
    """With a model too small to count."""
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM
    from trl import SFTConfig, SFTTrainer

    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    tokenizer.chat_template = TEMPLATE
    sizes = {"hidden_size": 2, "intermediate_size": 2, "num_hidden_layers": 1, "num_attention_heads": 1}
    arguments = SFTConfig(
        str(folder / "trainer"),
        max_length=MAX_LENGTH,
        assistant_only_loss=not is_prepared,
        dataset_kwargs={"skip_prepare_dataset": is_prepared},
        per_device_train_batch_size=BATCH_SIZE,
        dataloader_pin_memory=False,
        use_cpu=True,
        bf16=False,
        report_to="none",
    )
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes))
    return SFTTrainer(model, arguments, train_dataset=dataset, processing_class=tokenizer)


def time_trl(folder: Path) -> float:
    from datasets import Dataset
    from transformers import LlamaForCausalLM  # noqa: F401
    from trl import SFTTrainer  # noqa: F401

    finish_imports()
    shutil.rmtree(folder / "datasets", ignore_errors=True)
    start = cpu_seconds()
    dataset = Dataset.from_json(str(folder / "chats.jsonl"), cache_dir=str(folder / "datasets"))
    trainer = trainer_of(folder, dataset, is_prepared=False)
    seconds = cpu_seconds() - start
    trainer.train_dataset.select_columns(["input_ids", "labels"]).save_to_disk(folder / "prepared")
    return seconds


def open_ours(folder: Path) -> Epochs:
    cache = batchmill.open(folder / "out" / "chat")
    return lambda epoch: cache.loader("train", BATCH_SIZE, shuffle=True, seed=epoch, threads=0)


def open_trl(folder: Path) -> Epochs:
    """Its quickest: only the two columns that it needs, held in memory."""
    from datasets import Dataset

    dataset = Dataset.load_from_disk(folder / "prepared", keep_in_memory=True)
    loader = trainer_of(folder, dataset, is_prepared=True).get_train_dataloader()
    return lambda _: loader


def summarise(batches: Iterable[Batch]) -> int:
    """A hash of every sample's ids and labels, in any order."""
    hashes = []
    for batch in batches:
        for ids, labels, real in zip(batch["input_ids"], batch["labels"], batch["attention_mask"].bool(), strict=True):
            hashes.append(hash((*ids[real].tolist(), *labels[real].tolist())))
    return hash(tuple(sorted(hashes)))


def disk(side: str, folder: Path) -> Figure:
    return figure_of(side, "MB", [size_of(folder) / MB])


def run(settings: Settings) -> list[Result]:
    folder, count = settings.folder, settings.sized(CONVERSATIONS, 100)
    write_data(folder, count)
    sides = {
        "batchmill": partial(measure_apart, time_ours, folder, True),
        "TRL": partial(measure_apart, time_trl, folder),
    }
    ours, theirs = take_turns(sides, "CPU s", settings.turns, settings.budget(BUDGET_SECONDS))

    cache, with_store = disk("batchmill's cache", folder / "out" / "chat"), disk("with its store", folder / "out")
    written, final = disk("all that TRL writes", folder / "datasets"), disk("its final columns", folder / "prepared")
    disk_ratios = [
        ratio("chat: disk against TRL's", cache, written, Target("at most", 0.1)),
        ratio("chat: the same with the store", with_store, written),
        ratio("chat: disk against TRL's final columns", cache, final),
    ]

    openers = {"batchmill": partial(open_ours, folder), "TRL": partial(open_trl, folder)}
    race = race_loaders(openers, summarise, count, "samples/s", settings)
    require_same("ids and labels", race.summaries)
    epoch = ratio("chat: an epoch against TRL's loader", race.figures[0], race.figures[1], Target("at least", 12))

    again = Figure("batchmill, after one more", "CPU s", [measure_apart(time_ours, folder, False)])
    speeds = [
        ratio("chat: preparing against TRL", theirs, ours, Target("at least", 2)),
        ratio("chat: after one more conversation", theirs, again, Target("at least", 20)),
    ]
    return [
        Result(
            f"Preparing {count:,} conversations. After a change, TRL does it all again.", [ours, theirs, again], speeds
        ),
        Result(f"A shuffled epoch of them, in batches of {BATCH_SIZE}.", race.figures, [epoch]),
        Result("Their size on disk.", [cache, with_store, written, final], disk_ratios),
    ]
