"""`batchmill plan`."""

import sys
from dataclasses import asdict

from batchmill.api.discovery import find_recipes
from batchmill.api.forecast import Forecast, StageForecast, forecast
from batchmill.errors import BatchmillError, cause_of, printable
from batchmill.pipeline.destination import Destination
from batchmill.recipe.toml_file import cache_name
from flows.console import print_as_json, print_table


def run_plan(recipes: list[str], destination: Destination, as_json: bool) -> bool:
    """Whether every recipe could be planned."""
    paths, forecasts = find_recipes(recipes), []
    for path in paths:
        try:
            forecasts.append(forecast(path, destination))
        except (BatchmillError, OSError) as error:
            print(printable(f"error: {cache_name(path)}: {cause_of(error)}"), file=sys.stderr)
    if as_json:
        print_as_json({"datasets": list(map(asdict, forecasts))})
    else:
        for one in forecasts:
            _print(one)
    return len(forecasts) == len(paths)


def _print(one: Forecast) -> None:
    to_do = [stage for stage in one.stages if stage.action != "reuse"]
    verdict = (
        f"{len(one.stages) - len(to_do)} of {len(one.stages)} stages are reused whole" if to_do else "nothing to redo"
    )
    since = f"; last built {one.built_at}" if one.built_at else "; not built yet"
    print(printable("\n  ".join([f"{one.name}: {verdict}{since}", *one.changes])))
    if to_do:
        print()
        print_table(("stage", "shards", "why"), [(stage.name, _shards(stage), stage.reason) for stage in to_do])
        print()


def _shards(stage: StageForecast) -> str:
    if stage.to_build is None:
        return "will build all" if stage.action == "build" else "may build some"
    return f"will build {stage.to_build:,} of {stage.to_build + (stage.reused or 0):,}"
