"""Whether an order fits the `disk_budget` of a remote cache. It is judged for all ranks together."""

import numpy as np

from batchmill.errors import InputError
from batchmill.loading.blocks import largest_link
from batchmill.loading.lanes import MOST_LANES
from batchmill.loading.request import Collator
from batchmill.loading.state import BLOCKS, State
from batchmill.loading.stays import stays_of


def side_tables(collator: Collator) -> list[str]:
    """Those that block order does not follow, and so needs whole."""
    link = largest_link(collator.contents, collator.split)
    return list(dict.fromkeys([collator.split, link.holder])) if link else []


def peak_bytes(collator: Collator, state: State) -> int:
    """The most that is needed at once. It is that of a fixed epoch, so that no later one is refused."""
    order = collator.order(state.model_copy(update={"seed": 0, "epoch": 0}))
    contents, blocks = collator.contents, collator.blocks
    overlap = max(collator.most_ahead or 0, MOST_LANES)  # of the places that are gathered together
    stays = stays_of(order.visits(blocks, 0, 1), order.count, gap=overlap)
    stored = contents.manifest.tables[blocks.table]
    sizes = np.array([stored[stay.part].size for stay in stays])
    places = np.array([*(stay.stop + overlap for stay in stays), *(stay.first for stay in stays)])
    in_use = np.append(-sizes, sizes)[places.argsort(kind="stable")].cumsum()
    return int(in_use.max()) + sum(map(contents.bytes_of, side_tables(collator)))


def require_fit(collator: Collator, state: State, room: int) -> int:
    """Gives the `peak_bytes`."""
    peak = peak_bytes(collator, state)
    if peak <= room:
        return peak
    cure = _raise_budget(collator, peak - room)
    if window := _fitting_window(collator, state, room):
        cure += f', or use `shuffle="blocks"` with `shuffle_window={window}` (in a mix, so much for each source)'
    elif state.bucket:
        cure += ", or leave out `bucket`"
    raise InputError(
        f"this order of split `{collator.split}` needs {peak:,} bytes of {collator.contents.place} at a time, "
        f"which `disk_budget` does not hold. {cure}."
    )


def require_whole(collator: Collator, room: int) -> None:
    """For a dataset, which is not told its order."""
    tables = {*collator.large_tables, *side_tables(collator)}
    size = sum(map(collator.contents.bytes_of, tables))
    if size > room:
        raise InputError(
            f"a dataset may be read in any order, so it needs all {size:,} bytes of split `{collator.split}` of "
            f"{collator.contents.place}, which `disk_budget` does not hold. {_raise_budget(collator, size - room)}, "
            'or use a loader with `shuffle="blocks"`.'
        )


def _raise_budget(collator: Collator, lacking: int) -> str:
    files = collator.contents.remote_files
    assert files and files.copy.budget
    return f"Open it with `disk_budget={files.copy.budget + lacking}` or more"


def _fitting_window(collator: Collator, state: State, room: int) -> int | None:
    """With a third of the room left to fetch ahead, if that can be had."""
    windows = [room >> halvings for halvings in range(1, 8) if room >> halvings]
    in_blocks = [state.model_copy(update={"shuffle": BLOCKS, "shuffle_window": window}) for window in windows]
    peaks = [peak_bytes(collator, changed) for changed in in_blocks]
    for limit in (room * 2 // 3, room):
        for window, peak in zip(windows, peaks, strict=True):
            if peak <= limit:
                return window
    return None
