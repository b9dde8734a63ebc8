"""A recipe's `feature_model`: its files, and the pooled output that it gives for photos."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from PIL import Image

from batchmill.columns.arrays import Array
from batchmill.errors import InputError, one_line
from batchmill.sources.file_checks import refuse_lfs_pointer
from batchmill.sources.hub import model_folder
from batchmill.sources.inputs import InputFile, Inputs
from batchmill.storage.remote_path import kept_on_disk

LIBRARIES = ("transformers", "pillow")
BATCH_PHOTOS = 32
_CONFIG = "config.json"
_PROCESSORS = ("preprocessor_config.json", "processor_config.json")
_WEIGHTS = (  # the first of these forms that a model has is taken
    ("model.safetensors", "model-*.safetensors", "model.safetensors.index.json"),
    ("pytorch_model.bin", "pytorch_model-*.bin", "pytorch_model.bin.index.json"),
)


@dataclass(frozen=True)
class ModelFiles:
    files: Mapping[str, InputFile]  # by name


def model_files(name: str, inputs: Inputs) -> ModelFiles:
    """From a folder's absolute path, or a Hub name that may end in `@revision`."""
    for patterns in _WEIGHTS:
        folder = model_folder("feature_model", name, inputs, [_CONFIG, *_PROCESSORS, *patterns])
        if weights := _matches(folder, patterns):
            break
    config, processor = _matches(folder, [_CONFIG]), _matches(folder, _PROCESSORS)
    for found, what in ((config, _CONFIG), (processor, _PROCESSORS[0]), (weights, "weights")):
        if not found:
            raise InputError(
                f"`feature_model`: {name} has no {what}. Name a vision model, "
                "or save one and its image processor there with `save_pretrained`."
            )
    for path in weights:
        refuse_lfs_pointer(path)
    return ModelFiles({path.name: inputs.file(path) for path in (*config, *processor, *weights)})


def _matches(folder: Path, patterns: Sequence[str]) -> list[Path]:
    return sorted(path for pattern in patterns for path in folder.glob(pattern) if path.is_file())


class VisionModel:
    """In float32, whatever type its weights were saved in."""

    def __init__(self, source: ModelFiles, device: str) -> None:
        from batchmill.ops.devices import find_device

        self._folder = source.files[_CONFIG].path.parent
        self._device = find_device(device)
        with _linked(source) as folder:
            self._processor, network = self._load(folder)
        self._network = network.to(self._device).eval()

    def pooled(self, photos: Iterable[Image.Image]) -> Iterator[Array]:
        """[photos, D] for one batch after another. Memory holds only one photo at its full size."""
        prepared = (self._processor(images=photo, return_tensors="pt") for photo in photos)
        for _, of_one_shape in groupby(prepared, lambda inputs: [value.shape for value in inputs.values()]):
            while batch := list(islice(of_one_shape, BATCH_PHOTOS)):
                yield self._run(batch)

    def _run(self, batch: Sequence[Mapping[str, Any]]) -> Array:
        import torch

        inputs = {key: torch.cat([own[key] for own in batch]).to(self._device) for key in batch[0]}
        with torch.inference_mode(), torch.autocast(self._device.type, enabled=False):
            pooled = getattr(self._network(**inputs), "pooler_output", None)
        if pooled is None:
            raise self._unusable("gives no pooled output")
        values: Array = pooled.flatten(1).cpu().numpy()
        return values

    def _load(self, folder: Path) -> tuple[Any, Any]:
        import torch
        from transformers import AutoModel
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        try:
            with _quietly():
                processor = AutoImageProcessor.from_pretrained(folder, backend="pil", trust_remote_code=False)
                network, loading = AutoModel.from_pretrained(
                    folder, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
                )
        except Exception as error:  # a broken file raises almost anything
            cause = one_line(str(error).replace(str(folder), str(self._folder)))
            raise InputError(f"`feature_model`: Transformers cannot load {self._folder}: {cause}") from None
        missing = [key for key in loading["missing_keys"] if not key.endswith("num_batches_tracked")]
        if missing:  # such as the pooler of a ViT that was saved as a classifier
            raise self._unusable(f"has no weights for `{min(missing)}`, so its pooled output would be random")
        network = getattr(network, "vision_model", network)  # of a model that also reads text, such as CLIP
        if network.main_input_name != "pixel_values":
            raise self._unusable("does not take photos alone")
        return processor, network

    def _unusable(self, why: str) -> InputError:
        return InputError(f'`feature_model`: {self._folder} {why}. Name another, such as "microsoft/resnet-50".')


_last_loaded: dict[tuple[str, ...], VisionModel] = {}  # at most one, since a worker runs many shards in a row


def loaded(source: ModelFiles, device: str) -> VisionModel:
    key = (device, *(file.digest for file in source.files.values()))
    model = _last_loaded.get(key)
    if model is None:
        _last_loaded.clear()
        model = _last_loaded[key] = VisionModel(source, device)
    return model


@contextmanager
def _linked(source: ModelFiles) -> Iterator[Path]:
    """A folder with only these files, so that Transformers reads nothing unkeyed."""
    with tempfile.TemporaryDirectory() as folder:
        for name, file in source.files.items():
            Path(folder, name).symlink_to(kept_on_disk(file.path))
        yield Path(folder)
    for file in source.files.values():
        file.check_untouched()


@contextmanager
def _quietly() -> Iterator[None]:
    """Without a progress bar, and the report on a classifier's head that goes unused."""
    from transformers.utils import logging

    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()
