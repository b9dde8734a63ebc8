"""The batch step: settle which dialogs stay, link them to the side tables, and put START and END around every text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from batchmill.cache.origins import TEXT_HASH
from batchmill.columns.arrays import Array, Columns
from batchmill.kinds.visual_dialog.features import FeatureFile
from batchmill.kinds.visual_dialog.indexing import image_label
from batchmill.kinds.visual_dialog.oddities import Oddities, PoolFacts, empty_texts, wrong_true_options
from batchmill.kinds.visual_dialog.tables import TEXTS, end_id, start_id
from batchmill.ops import either
from batchmill.pipeline.ledger import ORIGINS, Ledger, several_origins
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output


@dataclass(frozen=True)
class LinkFacts:
    kept: int


@shard("batchmill.kinds.visual_dialog.links.link_shard")
def link_shard(
    out: Output,
    *,
    images: Blob,
    used: Blob,
    features: FeatureFile | None,
    not_finite: Sequence[int],
    dense_rows: Blob | None,
    tokens: Sequence[Blob],
) -> LinkFacts:
    """One shard for the whole split. Its parts `keep <n>` tell `frame_dialogs` which dialogs of each piece stay."""
    dialogs = images.view()
    if features is None:
        return _link(out, dialogs, None, dense_rows, tokens)
    faults = {
        row: f"`{features.table}` row {row} in {features.name} is not finite, or too large for float32"
        for row in not_finite
    }
    return _link(out, dialogs, _FeatureRows(used.view()["row"], faults, first_number=0), dense_rows, tokens)


@shard("visual_dialog.link_photos")
def link_photos(
    out: Output, *, images: Blob, listing: Blob, faults: Sequence[str], dense_rows: Blob | None, tokens: Sequence[Blob]
) -> LinkFacts:
    """The same for a split with photos. `faults` has an item for each, which is empty for a sound one."""
    names = listing.view()["name"].to_pylist()
    causes = {row: f"the photo {names[row]} {fault}" for row, fault in enumerate(faults) if fault}
    stored = np.array([row for row, fault in enumerate(faults) if not fault], np.int64)
    return _link(out, images.view(), _FeatureRows(stored, causes, first_number=1), dense_rows, tokens)


@dataclass(frozen=True)
class _FeatureRows:
    """Of a feature file, or of a listing of photos."""

    stored: Array  # the sorted rows that the table `features` holds
    faults: Mapping[int, str]  # by row
    first_number: int  # what an origin calls row 0


def _link(
    out: Output, dialogs: Columns, features: _FeatureRows | None, dense_rows: Blob | None, tokens: Sequence[Blob]
) -> LinkFacts:
    keep = _reject_spoiled(out, dialogs, features.faults if features else {})
    piece_ends = np.cumsum([piece.rows for piece in tokens])
    for number, keep_of_piece in enumerate(np.split(keep, piece_ends[:-1])):
        out.part(f"keep {number}", {"keep": keep_of_piece})

    kept = np.flatnonzero(keep)
    links = {
        "image_id": dialogs["image_id"][kept],
        "options": kept,  # that table still has the dialogs that were left out for their images
        "longest": np.concatenate([_longest_texts(piece) for piece in tokens])[kept],
    }
    places = [dialogs["number"][kept]]
    if features:
        feature_rows = dialogs["row"][kept].astype(np.int64)
        links["features"] = features.stored.searchsorted(feature_rows)
        places.append(feature_rows + features.first_number)
    if dense_rows:
        links["dense"] = dense_rows.view()["row"][kept]
    out.part("links", links)
    out.part("names", {"name": list(compress(dialogs["name"].to_pylist(), keep))})
    origins = dict(_origins(np.column_stack(places)))
    if TEXT_HASH in tokens[0].view():  # preprocessed dialogs come as ids
        origins[TEXT_HASH] = np.concatenate([piece.view()[TEXT_HASH] for piece in tokens])[kept]
    out.part(ORIGINS, origins)
    return LinkFacts(len(kept))


def _reject_spoiled(out: Output, dialogs: Columns, faults: Mapping[int, str]) -> Array:
    """Write the rejects of those whose features have a fault, and say for each dialog whether it stays."""
    is_spoiled = dialogs["keep"] & np.isin(dialogs["row"], list(faults))
    ledger = Ledger()
    for index in np.flatnonzero(is_spoiled):
        ledger.reject(
            number=dialogs["number"][index],
            cause=faults[int(dialogs["row"][index])],
            row_id=image_label(dialogs["image_id"][index]),
        )
    ledger.write_rejects(out)
    keep: Array = dialogs["keep"] & ~is_spoiled
    return keep


def _longest_texts(tokens: Blob) -> Array:
    """The most tokens in each dialog's questions, answers and caption. The loader needs them on the host."""
    columns = tokens.view()
    longest = np.zeros((tokens.rows, len(TEXTS)), np.int64)
    for place, name in enumerate(TEXTS):
        if name in columns:
            lengths = columns[f"{name}_len"]
            longest[:, place] = lengths.max(1) if lengths.ndim > 1 else lengths
    return longest


def _origins(places: Array) -> Columns:
    """`places` has a row for each dialog, and a column for each file that it comes from."""
    dialog_count, file_count = places.shape
    sources = np.tile(np.arange(file_count), dialog_count)
    return several_origins(sources, places.ravel(), np.full(dialog_count, file_count))


# START and END


@shard("batchmill.kinds.visual_dialog.framing.frame_dialogs")
def frame_dialogs(out: Output, *, dialogs: Blob, tokens: Blob, keep: Blob, pool: Blob | None, words: int) -> Oddities:
    """One piece, as a part of the split's own table."""
    kept = np.flatnonzero(keep.view()["keep"])
    rows = {name: column[kept] for name, column in (dialogs.view() | tokens.view()).items()}
    columns = {"num_rounds": rows["num_rounds"], "ans_id": rows["ans_id"]}
    for name in TEXTS:
        if name in rows:
            columns |= _framed(name, rows, words, out.device)
    out.part("rows", columns)
    wrong = wrong_true_options(rows, pool.view()) if pool and "ans" in rows else None
    return Oddities(empty_texts(rows), wrong)


@shard("batchmill.kinds.visual_dialog.framing.frame_pool")
def frame_pool(out: Output, *, pool: Blob, words: int) -> PoolFacts:
    rows = pool.read()
    out.part("pool", _framed("opt", rows, words, out.device))
    empty = np.flatnonzero(rows["opt_len"] == 0)
    return PoolFacts(len(empty), empty[:1].tolist())


def _framed(name: str, rows: Columns, word_count: int, device: str) -> Columns:
    """As in visdial-rl, the new length counts START but not END, and an empty text gets no END."""
    texts = either.placed(
        {"tokens": rows[name].astype(np.int32), "lengths": rows[f"{name}_len"]}, either.device_named(device)
    )
    framed = either.padded(texts["tokens"], 1, 1)
    lengths = either.long(texts["lengths"]) + 1
    framed[..., 0] = start_id(word_count)
    is_after_text = either.count_up(framed.shape[-1], beside=framed) == lengths[..., None]
    framed[is_after_text] = end_id(word_count)
    framed[..., 1][lengths == 1] = 0
    return either.fetched({name: framed, f"{name}_len": lengths})
