"""Batches and vocabularies in the form that NeuronBlocks' model takes, and a stand-in for its `Problem`."""

from __future__ import annotations

import importlib
import pickle
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from batchmill.errors import InputError
from batchmill.kinds.text.upstream_rows import Inputs, as_rows, check_conf, check_words, passage_keys
from batchmill.loading.epochs import Epochs

if TYPE_CHECKING:
    from batchmill.api.reader import Cache

__all__ = ["Batches", "Problem", "to_inputs", "vocab_info"]

ROWS_AT_ONCE = 1024


def to_inputs(batch: Mapping[str, Any]) -> Inputs:
    """`data`, `lengths` and `target`, which is None for a split without one."""
    names = [key.removesuffix(".length") for key in batch if key.endswith(".length")]
    if not names:
        raise InputError("NeuronBlocks' model takes words. Use the batch's own keys, or a word tokenizer.")
    data: dict[str, Any] = {name: {} for name in names}
    target = {}
    for key, value in batch.items():
        name, _, input_type = key.rpartition(".")
        if name not in data:
            target[key] = value
        elif input_type not in ("length", "text", "offsets"):
            data[name][input_type] = value
    lengths: dict[str, Any] = {name: batch[f"{name}.length"] for name in names}
    if "passage.text" in batch:
        data["passage"] |= _passage_extras(batch)
    if not target:
        return data, lengths, None
    lengths["target"] = _target_lengths(target, lengths[names[0]])
    return data, lengths, target


def _passage_extras(batch: Mapping[str, Any]) -> dict[str, Any]:
    rows = zip(batch["passage.offsets"].tolist(), batch["passage.length"].tolist(), strict=True)
    return {
        "extra_passage_text": batch["passage.text"],
        "extra_passage_token_offsets": [list(map(tuple, spans[:length])) for spans, length in rows],
    }


def _target_lengths(target: Mapping[str, Any], of_first_input: Any) -> dict[str, Any]:
    """Tags are as long as the first input, and any other target has the length 1."""
    ones = of_first_input.new_ones(len(of_first_input))
    return {key: of_first_input if getattr(value, "ndim", 1) == 2 else ones for key, value in target.items()}


def vocab_info(cache: Cache, input_types: Mapping[str, Mapping[str, Any]] | None = None) -> dict[str, dict[str, Any]]:
    """What sizes and fills the model's first layer: each input type's `vocab_size` and `init_weights`.

    Characters also need the settings of their layer, which a conf has in `input_types`.
    """
    check_words(cache._contents)
    matrix = None if cache.embeddings is None else cache.embeddings.numpy().copy()
    info = {
        name: {"vocab_size": size, "init_weights": matrix if name == "word" else None}
        for name, size in cache.info["vocab_sizes"].items()
    }
    if input_types and "char" in info:
        info["char"] |= {key: value for key, value in input_types["char"].items() if key != "cols"}
    return info


class Batches:
    """Gives `data`, `lengths` and `target` for each batch. Options are `cache.loader`'s.

    Each pass is the next epoch, unless `set_epoch` was called.
    """

    def __init__(self, cache: Cache, split: str, batch_size: int, **options: Any) -> None:
        self._loader = cache.loader(split, batch_size, **options)
        self._epochs = Epochs(self._loader)

    def set_epoch(self, epoch: int) -> None:
        self._epochs.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Inputs]:
        return self._epochs.one_pass(self._batches())

    def _batches(self) -> Iterator[Inputs]:
        for batch in self._loader:
            yield to_inputs(batch)


class Problem:
    """Stands in for NeuronBlocks' `Problem`, in its own scripts. `conf` is their `ModelConf`.

    Attributes and methods have NeuronBlocks' names. Their arguments about reading are ignored: the build has done that.
    """

    def __init__(self, cache: Cache, conf: Any) -> None:
        check_words(cache._contents)
        check_conf(conf, cache._contents)
        self._cache = cache
        self._conf = conf
        conf.use_cache = False  # the script's own cache would go stale when this one is rebuilt
        info = cache.info
        self.problem_type = conf.problem_type
        self.tagging_scheme = conf.tagging_scheme
        self.with_bos_eos = info["add_start_end"]
        self.target_with_pad = info["task"] == "tagging"
        self.file_column_num = len(conf.file_columns) if conf.file_columns else None
        self.input_dicts = {name: _cell_dict(cache._contents.vocab[name]) for name in info["vocab_sizes"]}
        self.output_dict = _cell_dict(info["labels"]) if info["labels"] else None

    def build(self, *_: Any, **__: Any) -> Any:
        """The pretrained vectors, or None."""
        return None if self._cache.embeddings is None else self._cache.embeddings.numpy().copy()

    def get_vocab_sizes(self) -> dict[str, int]:
        return dict(self._cache.info["vocab_sizes"])

    def output_target_num(self) -> int | None:
        return self.output_dict.cell_num() if self.output_dict else None

    def encode(self, data_path: str, *_: Any, **__: Any) -> Inputs:
        """The whole split that the conf has this path for."""
        for split in ("test", "valid", "train"):
            if getattr(self._conf, f"{split}_data_path", None) == data_path:
                return self._rows(split, range(self._cache._contents.split(split).samples))
        raise InputError(f"{data_path} is not among the conf's `data_paths` for training, validation and testing")

    def get_encode_generator(self, conf: Any, **_: Any) -> Iterator[Inputs]:
        """`train` in parts, each of which the script shuffles anew in every epoch."""
        positions = range(self._cache._contents.split("train").samples)
        for start in positions[:: conf.chunk_size]:
            yield self._rows("train", positions[start : start + conf.chunk_size])

    def decode(self, model_output: Any, lengths: Any = None, batch_data: Any = None) -> Any:
        """Labels, lists of tags, or answers, for a batch."""
        task = self._cache._contents.manifest.info["task"]
        if task == "mrc":
            scores = list(model_output.values())[:2]
            starts, ends = (side.detach().reshape(len(lengths), -1) for side in scores)
            return self._cache.decode((starts, ends), passage_keys(batch_data, starts.shape[1]))
        if self.output_dict is None:
            return model_output
        if isinstance(model_output, Mapping):
            model_output = next(iter(model_output.values()))
        ids = model_output.tolist()
        if task != "tagging":
            return self.output_dict.decode(ids)
        if lengths is not None:
            ids = [row[:length] for row, length in zip(ids, lengths, strict=True)]
        return [self.output_dict.decode(row[1:-1] if self.with_bos_eos else row) for row in ids]

    def export_problem(self, save_path: str) -> None:
        """The ids, as NeuronBlocks' own `Problem` and a recipe's `vocab` read them."""
        labels = self.output_dict.export_cell_dict() if self.output_dict else None
        saved = {"input_dicts": self.input_dicts, "output_dict": labels, "with_bos_eos": self.with_bos_eos}
        Path(save_path).parent.mkdir(parents=True, exist_ok=True)
        Path(save_path).write_bytes(pickle.dumps(saved | {"file_column_num": self.file_column_num}))

    def load_problem(self, problem_path: str) -> None:
        """A cache's ids cannot change, so this only checks that a checkpoint has the same."""
        saved = pickle.loads(Path(problem_path).read_bytes())
        theirs = {name: items.cell_id_map for name, items in saved["input_dicts"].items()}
        ours = {name: items.cell_id_map for name, items in self.input_dicts.items()}
        same_labels = (
            not self.output_dict or (saved["output_dict"] or {}).get("cell_id_map") == self.output_dict.cell_id_map
        )
        if theirs != ours or not same_labels:
            raise InputError(
                f"{problem_path} has other ids than the cache. Name it in the recipe's `vocab`, and build again."
            )

    def _rows(self, split: str, positions: range) -> Inputs:
        steps = range(0, len(positions), ROWS_AT_ONCE)
        batches = (self._cache.batch(split, positions[start : start + ROWS_AT_ONCE]) for start in steps)
        return as_rows(map(to_inputs, batches), self._conf, self._cache.info["word_length"])


def _cell_dict(items: Sequence[str]) -> Any:
    """NeuronBlocks' own class, so that a checkpoint works without batchmill."""
    cells = importlib.import_module("core.CellDict").CellDict(with_pad=False, with_unk=False)
    cells.add_cells(items)
    cells.with_unk = "<unk>" in items
    return cells
