"""Telling a cache's files what an iteration will need, so that parts are read and checked in time, and then let go."""

from operator import attrgetter

from batchmill.cache.contents import Contents
from batchmill.cache.read_ahead import ReadAhead
from batchmill.errors import CacheError
from batchmill.loading.disk_fit import require_fit, side_tables
from batchmill.loading.lanes import blocks_in_window
from batchmill.loading.order import Order
from batchmill.loading.request import Collator
from batchmill.loading.state import DEFAULT_WINDOW
from batchmill.loading.stays import Stay, stays_of

LEAD_SHARE = 4  # parts are read ahead by the window divided by this
LEAST_FETCH_LEAD = 64 << 20  # remote parts are fetched a window ahead, and at least this far
NODE_RANKS = 8  # so many are taken to share a disk, where a job has more
FEW_BLOCKS = 8  # a window that holds fewer mixes sorted data poorly


class Supply:
    """For one pass over an order, from `cursor` on. Make it before the pass's first `Order.at`, and close it after."""

    def __init__(
        self,
        collator: Collator,
        order: Order,
        cursor: int,
        rank: int,
        world_size: int,
        *,
        in_turn: bool = True,
        window: int = DEFAULT_WINDOW,
    ) -> None:
        """`in_turn` says that the rank takes only the place `cursor + rank` and every `world_size`th one after it.

        `window` is for an order that has none of its own.
        """
        self._sweep: _Sweep | None = None
        self._schedule: _Schedule | None = None
        self._sides: ReadAhead | None = None
        window = order.state.shuffle_window or window
        contents, tables = collator.contents, collator.large_tables
        stored = [part for table in tables for part in contents.manifest.tables[table]]
        all_sound = all(map(contents.files.is_sound, stored))

        remote = contents.remote_files
        room = remote.tight_room if remote else None
        peak = 0 if room is None else require_fit(collator, order.state, room)

        if order.state.shuffle is True and remote:
            if sum(part.size for part in stored) > window and not contents.is_at_hand(tables[-1]):
                collator.say_once(
                    f"with `shuffle=True`, the first batches wait for most of split `{collator.split}` to be fetched. "
                    '`shuffle="blocks"` starts at once.'
                )
        elif order.state.shuffle is True:
            fit_memory = contents.fit_memory(tables)
            if not fit_memory:
                collator.say_once(
                    f"split `{collator.split}` is larger than memory, so `shuffle=True` waits for the disk at every "
                    'sample. `shuffle="blocks"` reads whole parts ahead.'
                )
            if not (all_sound and fit_memory):
                collator.read_at_random()
                self._sweep = _Sweep(contents, tables, rank, world_size)
            return

        collator.read_checked()
        if all_sound and room is None and sum(part.size for part in stored) <= window:
            return
        blocks = collator.blocks
        if order.lanes and (held := blocks_in_window(blocks, window)) < FEW_BLOCKS:
            collator.say_once(
                f"`shuffle_window` holds only {held} of the {len(blocks)} parts of split `{collator.split}` at a time, "
                f"which mixes sorted data poorly. {FEW_BLOCKS * int(blocks.sizes.max())} bytes hold {FEW_BLOCKS}."
            )
        visits = order.visits(blocks, cursor + rank, world_size) if in_turn else order.visits(blocks, cursor, 1)
        total = int(blocks.sizes.sum())
        lead = window // LEAD_SHARE
        kept_between = lead if room is None else min(lead, room // LEAD_SHARE)
        stays = stays_of(visits, order.count, gap=order.count * kept_between // total + world_size)
        if remote:
            lead = max(window, LEAST_FETCH_LEAD)
            sides = [part for table in side_tables(collator) for part in contents.manifest.tables[table]]
            self._sides = remote.expect(sides, lead=0)
            self._sides.reach(len(sides))
        if room is not None:  # at the peak, half of what is needed has just been fetched ahead
            lead = min(lead, (room - peak // 2) // (2 * min(world_size, NODE_RANKS)))
        self._schedule = _Schedule(contents, blocks.table, stays, lead, releases=total > window or room is not None)
        self._schedule.advance(cursor + rank)

    def advance(self, cursor: int) -> None:
        """The places before the cursor are served. Call it before handing out each batch, as it may raise damage."""
        if self._schedule:
            self._schedule.advance(cursor)
        elif self._sweep and self._sweep.ahead.error:
            raise self._sweep.ahead.error

    def finish(self) -> None:
        """Call it before handing out the pass's last batch. It waits for the checks that are still due."""
        if self._sweep:
            self._sweep.finish()

    def explain(self, error: Exception) -> None:
        """Call it when making a batch has failed. Damage that was not found yet may be the cause."""
        if self._sweep and not isinstance(error, CacheError):
            self._sweep.explain(error)

    def close(self) -> None:
        """Stop reading ahead."""
        if work := self._schedule or self._sweep:
            work.ahead.close()
        if self._sides:
            self._sides.close()


class _Sweep:
    """Hashes whole tables in the background. Where they are larger than memory, each rank takes its share."""

    def __init__(self, contents: Contents, tables: list[str], rank: int, world_size: int) -> None:
        self._contents = contents
        self._fit_memory = contents.fit_memory(tables)
        parts = [part for table in tables for part in contents.manifest.tables[table]]
        first = rank * len(parts) // world_size
        stop = (rank + 1) * len(parts) // world_size
        due = parts[first:] + parts[:first] if self._fit_memory else parts[first:stop]
        self._due = [part for part in due if not contents.files.is_sound(part)]
        self.ahead = contents.files.expect(self._due, lead=0)
        self.ahead.reach(len(self._due))

    def finish(self) -> None:
        for part in reversed(self._due):  # towards the threads
            self._contents.files.check(part)

    def explain(self, error: Exception) -> None:
        if self._fit_memory:
            self.finish()
        elif self.ahead.error:
            raise self.ahead.error
        else:
            error.add_note(f"A damaged part can cause this. `batchmill verify {self._contents.folder}` would find it.")


class _Schedule:
    """Reads parts ahead, and releases those that are done with.

    It raises nothing itself: a part that fails its check fails it again when a batch opens it.
    """

    def __init__(self, contents: Contents, table: str, stays: list[Stay], lead: int, releases: bool) -> None:
        self._contents = contents
        self._table = table
        stored = contents.manifest.tables[table]
        # Both end with the stay that is next.
        self._to_begin = stays[::-1]
        self._to_end = sorted(stays, key=attrgetter("stop"), reverse=True) if releases else []
        self._begun = 0
        for part in {stay.part for stay in self._to_end}:
            if contents.files.is_sound(stored[part]):  # its pages may be long gone, so it is read ahead like the rest
                contents.release(table, part)
        self.ahead = contents.files.expect([stored[stay.part] for stay in stays], lead)
        self.ahead.reach(0)

    def advance(self, cursor: int) -> None:
        while self._to_end and self._to_end[-1].stop <= cursor:
            part = self._to_end.pop().part
            self._contents.release(self._table, part)
            self.ahead.leave(self._contents.manifest.tables[self._table][part])
        if self._to_begin and self._to_begin[-1].first <= cursor:
            while self._to_begin and self._to_begin[-1].first <= cursor:
                self._to_begin.pop()
                self._begun += 1
            self.ahead.reach(self._begun)
