"""`cache.encode` and `cache.decode`."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from batchmill.columns.arrays import Ragged
from batchmill.columns.padding import Padded
from batchmill.errors import InputError
from batchmill.kind import KindContents
from batchmill.kind.prediction import bad_row, blaming, decoded_texts, padded_rows
from batchmill.kinds.chat.collation import collate
from batchmill.kinds.chat.conversations import ASSISTANT, Cells, conversation_of
from batchmill.kinds.chat.needs import table_needs
from batchmill.kinds.chat.recipe import ChatRecipe
from batchmill.kinds.chat.tokenizer import SETUP_FILE, Setup
from batchmill.kinds.chat.tokenizing import Encoder, Rules, columns_of
from batchmill.loading.served import Batch
from batchmill.ops.token_rows import before, padded_left
from batchmill.tabular.asked import Asked
from batchmill.tokenizing.hub_encoding import token_ids


def encode(contents: KindContents, rows: Sequence[Mapping[str, Any]], device: torch.device) -> Batch:
    recipe, info = contents.recipe, contents.manifest.info
    assert isinstance(recipe, ChatRecipe)
    backend = contents.tokenizer_backend()
    encoder = Encoder(backend, Setup(**json.loads(contents.read(SETUP_FILE))), Rules.of(recipe, info["max_length"]))
    needs = table_needs(recipe)
    asked = Asked(needs.extras, nested=needs.nested)
    cells, prompts = [], []
    for number, row in enumerate(rows):
        with blaming(number):
            cells.append(asked.cells_of(row))
            prompts.append(_prompt(encoder, encoder.usual_cells(cells[-1])))
    texts = [prompt for prompt in prompts if prompt is not None]
    if not texts:
        batch = _with_labels(encoder, cells, info)
    elif len(texts) == len(rows):
        batch = _for_generating(token_ids(backend, texts), info["pad_token_id"])
    else:
        raise InputError("some of `rows` end in an answer and some do not; encode the two sorts apart")
    return {key: value.to(device) for key, value in batch.items()}


def _prompt(encoder: Encoder, cells: Cells) -> str | None:
    """None for a row that has its answer."""
    if cells.get("chosen") or cells.get("rejected"):
        return None
    conversation = conversation_of(cells, needs_answer=False)
    return None if conversation.messages[-1]["role"] == ASSISTANT else encoder.marker(conversation).prompt(conversation)


def _with_labels(encoder: Encoder, cells: Sequence[Cells], info: Mapping[str, Any]) -> Batch:
    samples = []
    for number, outcome in enumerate(encoder.encode(cells)):
        if cause := outcome.fault or outcome.dropped:
            raise bad_row(number, cause)
        samples += outcome.samples
    return collate(padded_rows(columns_of(samples, info["task"]), torch.device("cpu")), info)


def _for_generating(ids: Ragged, pad_id: int) -> Batch:
    """Padded on the left, so that every prompt ends where generation starts."""
    values, lengths = torch.from_numpy(Padded.of(ids).values).long(), torch.from_numpy(ids.lengths)
    width = values.shape[1]
    real = before(lengths, width)
    batch = {"input_ids": torch.where(real, values, pad_id), "attention_mask": real.long()}
    return {key: padded_left(value, width - lengths) for key, value in batch.items()}


def decode(contents: KindContents, output: Any, batch: Batch | None) -> list[str]:
    ids = getattr(output, "sequences", output)
    if not isinstance(ids, torch.Tensor) or ids.ndim != 2 or ids.is_floating_point():
        raise InputError("`output` should be token ids [B, L], as `model.generate` gives them")
    ids = ids.cpu()
    if batch is not None and "input_ids" in batch:
        prompts = batch["input_ids"].cpu()
        width = prompts.shape[1]
        repeats = max(len(ids) // len(prompts), 1)  # of `num_return_sequences`
        if torch.equal(ids[:, :width], prompts.repeat_interleave(repeats, 0)):
            ids = ids[:, width:]
    return decoded_texts(contents.tokenizer, ids)
