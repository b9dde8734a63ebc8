"""What a recipe's `model` says about its inputs: the files of its image processor, and the view that matches it.

Processors share their settings' names but not their code. So the settings only suggest a view, and the processor itself
is run on a few made-up images to confirm it.
"""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from PIL import Image

from batchmill.errors import InputError, one_line
from batchmill.kind.images import WHITE
from batchmill.kinds.image_text.pixels import View, evaluation_view
from batchmill.kinds.image_text.recipe import MAX_SIDE
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.sources.hub import model_folder
from batchmill.sources.inputs import InputFile, Inputs
from batchmill.storage.remote_path import path_of
from batchmill.tokenizing import hub_tokenizer

LIBRARIES = ("transformers", "pillow")
MODEL_CONFIG = "config.json"
FILES = (MODEL_CONFIG, "preprocessor_config.json", "processor_config.json")  # and never the weights
TOLERANCE = 2  # levels out of 255
TRIAL_SIZES = ((97, 61), (301, 458), (640, 427), (500, 375), (333, 500), (256, 256))
CONVNEXT_SQUEEZES_FROM = 384  # from this size on, its processor ignores `crop_pct`


@dataclass(frozen=True)
class ProcessorFacts:
    view: View
    mean: list[float]
    std: list[float]
    positions: int | None  # the most tokens that the model's text side takes


def source_files(model: str, inputs: Inputs) -> dict[str, InputFile]:
    """From a folder's absolute path, or a Hub name that may end in `@revision`."""
    folder = model_folder("model", model, inputs, FILES)
    files = {name: inputs.file(folder / name) for name in FILES if (folder / name).is_file()}
    if not files.keys() - {MODEL_CONFIG}:
        raise InputError(
            f"`model`: {model} has no image processor, which is a preprocessor_config.json. "
            "Save one there, or drop `model` and set `input_size`, `mean` and `std`."
        )
    return files


def tokenizer_files(model: str, inputs: Inputs) -> hub_tokenizer.TokenizerSource:
    if path_of(model).is_absolute() and not any(path_of(model).glob("tokenizer*.json")):
        raise _no_tokenizer(model)
    source = hub_tokenizer.source_files(model, inputs)
    if not source.files.keys() - {MODEL_CONFIG}:
        raise _no_tokenizer(model)
    return source


def _no_tokenizer(model: str) -> InputError:
    return InputError(f"`model`: {model} has no tokenizer. Name one in `tokenizer`.")


@shard("image_text.read_processor")
def read_processor(out: Output, *, files: Mapping[str, InputFile], hub_name: str | None) -> ProcessorFacts:
    origin = hub_name or min(file.path.parent for file in files.values())
    contents = {name: file.read() for name, file in files.items()}
    try:
        processor = _loaded(contents)
        positions = _text_positions(contents.get(MODEL_CONFIG, b"{}"))
    except Exception as error:  # a broken file raises almost anything
        raise InputError(
            f"`model`: Transformers cannot load the image processor of {origin}: {one_line(str(error))}"
        ) from None
    try:
        facts = ProcessorFacts(_suggested_view(processor), *_normalisation(processor), positions)
        _confirm(facts, processor)
    except Exception as error:  # so does a processor with unusual settings
        name = type(processor).__name__.removesuffix("Pil")
        raise InputError(
            f"`model`: the {name} of {origin} cannot be matched: {one_line(str(error))}. "
            "Drop `model`, and set `input_size`, `mean` and `std`."
        ) from None
    return facts


def _loaded(contents: Mapping[str, bytes]) -> Any:
    """From copies of the files, so that it reads nothing unkeyed. Pillow's backend needs no torchvision."""
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    with tempfile.TemporaryDirectory() as folder:
        for name, content in contents.items():
            Path(folder, name).write_bytes(content)
        return AutoImageProcessor.from_pretrained(folder, backend="pil", trust_remote_code=False)


def _text_positions(config: bytes) -> int | None:
    text_config = orjson.loads(config).get("text_config") or {}
    positions = text_config.get("max_position_embeddings")
    return positions if isinstance(positions, int) else None


def _suggested_view(processor: Any) -> View:
    size = processor.size
    if not processor.do_resize:
        raise ValueError("it does not resize")
    keeps_ratio = bool(size.get("shortest_edge"))
    resized = side = size.get("shortest_edge") or _square_side(size)
    crop_pct = getattr(processor, "crop_pct", None)
    if keeps_ratio and crop_pct:  # as in ConvNeXt and ResNet
        keeps_ratio = side < CONVNEXT_SQUEEZES_FROM
        resized = int(side / crop_pct) if keeps_ratio else side
    elif processor.do_center_crop:
        side = _square_side(processor.crop_size)
    elif keeps_ratio:
        raise ValueError("its images differ in size")
    if not 1 <= side <= resized <= MAX_SIDE:
        raise ValueError(
            f"it crops {side:,} pixels out of {resized:,}, which should be no fewer and at most {MAX_SIDE:,}"
        )
    resample = Image.Resampling.BILINEAR if processor.resample is None else Image.Resampling(processor.resample)
    return View(side, resized, keeps_ratio, int(resample), rounds_down=True)


def _square_side(size: Any) -> int:
    if not size.get("height") or size.get("height") != size.get("width"):
        raise ValueError("its images are not square")
    return int(size.get("height"))


def _normalisation(processor: Any) -> tuple[list[float], list[float]]:
    """The mean and the deviation on a scale of 0 to 1, whatever the processor's own scale is."""
    white = WHITE * processor.rescale_factor if processor.do_rescale else WHITE
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    return (np.broadcast_to(mean, 3) / white).tolist(), (np.broadcast_to(std, 3) / white).tolist()


def _confirm(facts: ProcessorFacts, processor: Any) -> None:
    """The images are noise, in which another filter or a shift by one pixel shows."""
    random = np.random.default_rng(0)
    mean = np.reshape(facts.mean, (3, 1, 1))
    std = np.reshape(facts.std, (3, 1, 1))
    for width, height in TRIAL_SIZES:
        image = Image.fromarray(random.integers(0, WHITE + 1, (height, width, 3), np.uint8))
        given = processor(image, return_tensors="np")
        if others := given.keys() - {"pixel_values"}:
            raise ValueError(f"it also gives `{min(others)}`")
        theirs = np.asarray(given["pixel_values"][0])
        ours = evaluation_view(image, facts.view)
        if theirs.shape != ours.shape or not np.abs((theirs * std + mean) * WHITE - ours).max() <= TOLERANCE:
            raise ValueError("it does more than resize, crop the centre and normalise")
