"""`cache.loader` given straight to Lightning and other trainers."""

import json
import sys
from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import batchmill
from tests.processes import ROOT, run
from tests.support import plain

pytestmark = pytest.mark.filterwarnings("ignore")

EPOCHS, STEPS = 3, 5
QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.trained, self.validated = [], []

    def training_step(self, batch):
        self.trained.append(plain(batch))
        return self.weight.sum()

    def validation_step(self, batch):
        self.validated.append(plain(batch))

    def predict_step(self, batch):
        return plain(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def random_loader(cache, **options):
    return cache.loader("train", 45, shuffle=True, augment=True, **options)


def by_hand(loader):
    batches = []
    for epoch in range(EPOCHS):
        loader.set_epoch(epoch)
        batches += map(plain, loader)
    return batches


def fit(*loaders, checkpoint=None, **options):
    options = {"enable_checkpointing": "callbacks" in options, "num_sanity_val_steps": 0} | options
    model = Recorder()
    lightning.Trainer(max_epochs=EPOCHS, **QUIET, **options).fit(model, *loaders, ckpt_path=checkpoint)
    return model


@pytest.mark.parametrize("threads", [0, 2])
def test_each_epoch_has_its_own_order_and_draws(cache, caplog, threads):
    model = fit(random_loader(cache, threads=threads), cache.loader("train", 150), num_sanity_val_steps=2)
    assert model.trained == by_hand(random_loader(cache))
    assert model.trained[:STEPS] != model.trained[STEPS : 2 * STEPS]
    assert model.validated == list(map(plain, cache.loader("train", 150))) * (EPOCHS + 1)
    assert "set_epoch" not in caplog.text


def test_a_validation_loader_that_augments_follows_the_epoch(cache):
    assert fit(cache.loader("train", 150), random_loader(cache)).validated == by_hand(random_loader(cache))


def test_validating_and_predicting_alone(cache):
    trainer, model = lightning.Trainer(**QUIET, enable_checkpointing=False), Recorder()
    trainer.validate(model, cache.loader("train", 45), verbose=False)
    predicted = trainer.predict(model, cache.loader("train", 45))
    assert predicted == model.validated == list(map(plain, cache.loader("train", 45)))


@pytest.mark.parametrize("options", [{}, {"threads": 2, "drop_last": True}], ids=["plain", "threads and drop_last"])
@pytest.mark.parametrize("validating", [False, True], ids=["alone", "validating"])
@pytest.mark.parametrize(
    "when",
    [{"every_n_train_steps": 1}, {"save_on_train_epoch_end": True}, {"save_on_train_epoch_end": False}],
    ids=["step", "epoch", "validation"],
)
@pytest.mark.slow
def test_every_checkpoint_resumes_with_the_next_batch(cache, tmp_path, caplog, when, validating, options):
    def loaders():
        return random_loader(cache, **options), cache.loader("train", 203) if validating else None

    saving = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, auto_insert_metric_name=False, **when)
    whole = fit(*loaders(), callbacks=[saving]).trained
    assert whole == by_hand(random_loader(cache, **options))
    checkpoints = list(tmp_path.glob("*.ckpt"))
    assert len(checkpoints) >= EPOCHS or not validating
    for checkpoint in checkpoints:
        assert fit(*loaders(), checkpoint=checkpoint).trained == whole[int(checkpoint.stem) :], checkpoint
    assert "set_epoch" not in caplog.text


class RankRecorder(Recorder):
    """Each rank notes its positions in a file."""

    def __init__(self, cache, folder, early):
        super().__init__()
        self.cache, self.folder, self.positions = cache, folder, []
        self.loader = random_loader(cache) if early else None

    def train_dataloader(self):
        self.loader = self.loader or random_loader(self.cache, threads=1)
        return self.loader

    def on_train_batch_end(self, *_):
        self.positions.append(self.loader.positions)
        (self.folder / str(self.global_rank)).write_text(json.dumps(self.positions))


def fit_on_two_ranks(path, folder):
    for name in ("late", "early"):
        print(f"made {name}", file=sys.stderr, flush=True)
        Path(folder, name).mkdir()
        trainer = lightning.Trainer(max_epochs=2, devices=2, strategy="ddp_fork", enable_checkpointing=False, **QUIET)
        trainer.fit(RankRecorder(batchmill.open(path), Path(folder, name), name == "early"))


@pytest.mark.slow
def test_two_ranks_share_each_epoch_and_a_loader_made_too_early_says_so(cache, tmp_path):
    code = f"import sys, {__name__} as tests; tests.fit_on_two_ranks(*sys.argv[1:])"
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    result = run([sys.executable, "-c", code, cache.path, tmp_path], cwd=ROOT, GLOO_SOCKET_IFNAME=loopback)
    assert result.returncode == 0, result.stderr
    for rank in range(2):
        loader, expected = random_loader(cache, rank=rank, world_size=2), []
        for epoch in range(2):
            loader.set_epoch(epoch)
            expected += [loader.positions for _ in loader]
        assert json.loads((tmp_path / "late" / str(rank)).read_text()) == expected
    late, early = result.stderr.split("made early")
    assert [said.count("before the process group") for said in (late, early)] == [0, 2]


def test_accelerate_and_the_transformers_trainer_take_the_loader_as_it_is(cache, tmp_path):
    from transformers import Trainer, TrainingArguments

    loader, seen = random_loader(cache), []

    class OwnLoader(Trainer):
        def get_train_dataloader(self):
            return self.accelerator.prepare(loader)

        def compute_loss(self, model, inputs, **_):
            seen.append(plain(inputs))
            return model.weight.sum()

    arguments = TrainingArguments(tmp_path, num_train_epochs=EPOCHS, use_cpu=True, report_to="none", save_strategy="no")
    OwnLoader(torch.nn.Linear(1, 1), arguments).train()
    assert seen == by_hand(random_loader(cache))
