"""Audio clips with labels: a table with the columns `file` and `label`, and WAV files."""

import io
import wave
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from batchmill.errors import BadRow, quoted
from batchmill.pipeline.stage import Plan
from batchmill.recipe import Settings
from batchmill.registry import Kind
from batchmill.sources.inputs import Inputs
from batchmill.tabular.row_kind import Rows, TableRecipe, plan_rows

if TYPE_CHECKING:
    from batchmill.loading.request import Batch, Request  # imports torch, which a cached build never needs


class Augment(Settings):
    max_gain: float = Field(0.3, ge=0, le=1, description="How much louder or softer a clip may become.")


class AudioRecipe(TableRecipe):
    labels: list[str] = Field(min_length=1, description="The labels, in the order of their ids.")
    sample_rate: int = Field(16_000, ge=1, description="Every clip must have it.")
    max_seconds: float = Field(30, gt=0, le=3600, description="Longer clips are cut.")
    augment: Augment = Augment()


def read_clip(row: dict[str, Any], *, labels: list[str], sample_rate: int, max_seconds: float) -> dict[str, Any]:
    """One row to the values that are stored. These arguments and the file's bytes key the result."""
    if (label := str(row["label"]).strip()) not in labels:
        raise BadRow(f"the label {quoted(label)} is not among `labels`")
    try:
        with wave.open(io.BytesIO(row["file"])) as clip:
            if clip.getparams()[:3] != (1, 2, sample_rate):
                raise BadRow(f"the clip should be mono, 16-bit and {sample_rate} Hz")
            frames = clip.readframes(wanted := min(clip.getnframes(), round(max_seconds * sample_rate)))
    except (wave.Error, EOFError) as error:
        raise BadRow(f"the clip is no WAV file ({error})") from None
    if not frames or len(frames) != 2 * wanted:
        raise BadRow("the clip is empty or cut short")
    return {"wave": np.frombuffer(frames, np.int16), "label": labels.index(label)}


def plan(recipe: AudioRecipe, inputs: Inputs) -> Plan:
    settings = recipe.model_dump(include={"labels", "sample_rate", "max_seconds"})
    keys = {"wave": "float32 [B, T]", "length": "int64 [B]", "label": "int64 [B]"}
    rows = Rows(partial(read_clip, **settings), ["file", "label"], keys, info=settings, file="file")
    return plan_rows(recipe, inputs, rows)


def collate(request: "Request") -> "Batch":
    """The rows come padded, narrow and on the loader's device."""
    rows = request.rows
    clips = rows["wave"].float() / 32768
    if request.augment:
        change = 2 * request.draws().of("gain").uniform(1) - 1
        clips *= (1 + request.augment.max_gain * change).float()
    return {"wave": clips, "length": rows["wave.lengths"], "label": rows["label"].long()}


KIND = Kind(AudioRecipe, plan, collate, example=Path(__file__).parent / "audio", padded=True)
