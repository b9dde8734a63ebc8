import os
from collections import Counter

import pytest
import torch

import batchmill
from batchmill.api.in_process import build_in_process
from batchmill.columns.parts import serialize
from batchmill.pipeline import part_cuts
from batchmill.pipeline.destination import Destination

TINY_MODEL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def build(recipe, out, device="cpu", store=None):
    """Like `batchmill.build`, but gives the summary."""
    return build_in_process(recipe, Destination.of(out, store), device)


def build_in_small_parts(recipe, out, part_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(part_cuts, "LEAST_BYTES", part_bytes)
        patch.setattr(part_cuts, "MEAN_BYTES_BEYOND", part_bytes // 5)
        return batchmill.build(recipe, out, device="cpu")


def builders(write):
    """A kind's `build` and `refusal`, from the function that writes its files. Builds in one root share a store."""

    def build_written(root, *arguments, **keys):
        return batchmill.build(write(root / "data", *arguments, **keys), root / "out", device="cpu")

    def refusal(root, *arguments, **keys):
        before = snapshot(root / "out" / "data")
        with pytest.raises(batchmill.InputError) as error:
            build_written(root, *arguments, **keys)
        assert snapshot(root / "out" / "data") == before
        return str(error.value).replace(f"{root}/data/", "")

    return build_written, refusal


def built_by_step(summary):
    return +sum((Counter({stage.step: stage.built}) for stage in summary.stages), Counter())


def plain(batch):
    """A batch as values that `==` compares exactly."""
    return {
        key: value if isinstance(value, list) else (value.dtype, value.shape, value.cpu().numpy().tobytes())
        for key, value in batch.items()
    }


def epoch(cache, split=None, **options):
    return [plain(batch) for batch in cache.loader(split or cache.splits[0], **{"batch_size": 64} | options)]


def write_files(folder, files):
    """Each content is text or bytes, and each name may have folders in it."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def write_part(path, columns):
    pieces, rows = serialize(columns)
    path.write_bytes(b"".join(pieces))
    return path, rows


def change_lines(path, change):
    lines = path.read_text().splitlines(keepends=True)
    change(lines)
    path.write_text("".join(lines))
    return path


def flip_bit(path):
    """In place, as a failing disk would, so that hard links see it too."""
    with path.open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        last = file.read(1)[0]
        file.seek(-1, os.SEEK_END)
        file.write(bytes([last ^ 1]))


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.rglob("*") if path.is_file()}


def prefect_settings(**values):
    """Prefect reads the environment as it is imported, so no test may import it before the fixtures have run."""
    from prefect import settings

    return settings.temporary_settings({getattr(settings, f"PREFECT_{name}"): value for name, value in values.items()})
