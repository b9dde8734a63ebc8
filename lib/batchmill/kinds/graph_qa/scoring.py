"""Scoring nodes by how well a masked language model takes each concept after the question and the choice."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from batchmill.columns.arrays import Array, Columns, Ragged, Strings, run_indices
from batchmill.errors import InputError, one_line
from batchmill.kinds.graph_qa.subgraphs import mentioned_counts, row_of
from batchmill.tokenizing import hub_tokenizer

TEXTS_AT_ONCE = 16_384  # are tokenized, and sorted into batches
BATCH_LOGITS = {"cpu": 1 << 25, "cuda": 1 << 29}  # by type of device; the logits are a batch's largest tensor
BATCH_TOKENS = 16_384  # the bound that holds if the vocabulary is small
CHARS_PER_TOKEN = 16  # generous, for cutting a huge question before it is repeated for each node
RESERVED_POSITIONS = 2  # RoBERTa has so many that no token can take


@dataclass(frozen=True)
class Scorer:
    model: Any
    backend: Any  # of its tokenizer, set to cut a text at its start
    most_tokens: int

    def scores(self, texts: Sequence[str]) -> Array:
        """Minus each text's summed token loss. A batch holds texts of one length, so nothing is padded."""
        rows = [encoding.ids for encoding in self.backend.encode_batch_fast(texts)]
        lengths = np.array(list(map(len, rows)))
        room = min(BATCH_TOKENS, BATCH_LOGITS[self.model.device.type] // self.model.config.vocab_size)
        scores = np.zeros(len(rows), np.float32)
        for length in np.unique(lengths).tolist():
            alike = np.flatnonzero(lengths == length)
            size = max(room // length, 1)
            for start in range(0, len(alike), size):
                batch = alike[start : start + size]
                scores[batch] = self._batch_scores([rows[row] for row in batch.tolist()])
        return scores

    def _batch_scores(self, rows: Sequence[Sequence[int]]) -> Array:
        with torch.inference_mode():
            ids = torch.tensor(rows, device=self.model.device)
            logits = self.model(input_ids=ids, attention_mask=torch.ones_like(ids)).logits
            losses = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids.flatten(), reduction="none")
            return -losses.view_as(ids).sum(dim=1).cpu().numpy()


@functools.lru_cache(maxsize=1)
def load_scorer(folder: Path, digest: str, device: torch.device) -> Scorer:
    """The last one is kept for the next shards. `digest` tells apart the contents that one folder has had."""
    from transformers import AutoModelForMaskedLM

    try:
        tokenizer = hub_tokenizer.load_folder(folder)
        backend = tokenizer.backend_tokenizer
        model, report = AutoModelForMaskedLM.from_pretrained(
            folder, dtype=torch.float32, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    except Exception as error:  # a broken file raises almost anything
        cause = one_line(str(error))
        raise InputError(f"`score_model`: {folder} does not load as a masked language model: {cause}") from None
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"`score_model`: {folder} lacks the weights `{missing[0]}`, so its scores would be random. "
            "Name a masked language model with its head, such as FacebookAI/roberta-large."
        )
    if not len(tokenizer.all_special_tokens) + 1 < len(tokenizer) <= model.config.vocab_size:
        raise InputError(f"`score_model`: {folder} lacks the model's tokenizer. Save it there with `save_pretrained`.")

    most_tokens = tokenizer.model_max_length
    if most_tokens > model.config.max_position_embeddings:
        most_tokens = model.config.max_position_embeddings - RESERVED_POSITIONS
    backend.no_padding()
    backend.enable_truncation(most_tokens, direction="left")  # the concept comes last, and must stay
    return Scorer(model.to(device).eval(), backend, most_tokens)


def ranked(nodes: Columns, names: Strings, scorer: Scorer) -> Columns:
    """A table of nodes with its scores. The nodes that no text mentions go from the highest score to the lowest."""
    concepts = nodes["concepts"]
    texts = _texts(nodes, names, CHARS_PER_TOKEN * scorer.most_tokens)
    pieces = []
    while some := list(islice(texts, TEXTS_AT_ONCE)):
        pieces.append(scorer.scores(some))
    all_scores = np.concatenate(pieces)
    context_places = concepts.offsets[:-1] + np.arange(len(concepts))
    scores = np.delete(all_scores, context_places)

    graphs = np.arange(len(concepts)).repeat(concepts.lengths)
    ranks = -scores
    ranks[run_indices(concepts.offsets[:-1], mentioned_counts(nodes))] = -np.inf
    order = np.lexsort([ranks, graphs])  # it is stable, so the mentioned stay in order, and a tie goes by id
    return {
        **nodes,
        "concepts": Ragged(concepts.values[order], concepts.offsets),
        "scores": Ragged(scores[order], concepts.offsets),
        "context_score": all_scores[context_places],
    }


def _texts(nodes: Columns, names: Strings, most_chars: int) -> Iterator[str]:
    """For each graph, the text of its context node and then that of each concept."""
    for row, (stem, choice) in enumerate(zip(nodes["stem"], nodes["choice"], strict=True)):
        context = f"{stem} {choice}.".lower()[-most_chars:]
        yield context
        for name in names.take(row_of(nodes["concepts"], row)).to_pylist():
            yield f"{context} {name.replace('_', ' ')}."
