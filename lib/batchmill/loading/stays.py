"""For how long an order needs each part."""

from dataclasses import dataclass

from batchmill.loading.lanes import Visits


@dataclass
class Stay:
    """A part is needed from the first place up to the stop."""

    part: int
    first: int
    stop: int


def stays_of(visits: Visits, count: int, gap: int) -> list[Stay]:
    """In the order of need. Visits to one part that are at most `gap` places apart become one stay."""
    stays = []
    latest: dict[int, Stay] = {}
    by_need = visits.firsts.argsort(kind="stable")
    for part, first, stop in zip(*(field[by_need].tolist() for field in visits), strict=True):
        if part not in latest or first > latest[part].stop + gap:
            latest[part] = Stay(part, first, stop)
            stays.append(latest[part])
        latest[part].stop = min(max(latest[part].stop, stop), count)
    return stays
