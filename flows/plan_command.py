"""`batchmill plan`: printing what a build would redo, and why."""

import sys
from dataclasses import asdict

from batchmill.api.discovery import find_recipes
from batchmill.api.forecast import Forecast, StageForecast, forecast
from batchmill.errors import BatchmillError, cause_of, printable
from batchmill.pipeline.destination import Destination
from batchmill.recipe.toml_file import cache_name
from flows.console import print_as_json, print_table


def run_plan(recipes: list[str], destination: Destination, as_json: bool) -> bool:
    """Gives whether every recipe could be planned."""
    paths = find_recipes(recipes)
    forecasts = []
    for path in paths:
        try:
            forecasts.append(forecast(path, destination))
        except (BatchmillError, OSError) as error:
            print(printable(f"error: {cache_name(path)}: {cause_of(error)}"), file=sys.stderr)
    if as_json:
        print_as_json({"datasets": list(map(asdict, forecasts))})
    else:
        for dataset in forecasts:
            _print_forecast(dataset)
    return len(forecasts) == len(paths)


def _print_forecast(dataset: Forecast) -> None:
    to_do = [stage for stage in dataset.stages if stage.action != "reuse"]
    total = len(dataset.stages)
    verdict = f"{total - len(to_do)} of {total} stages are reused whole" if to_do else "nothing to redo"
    since = f"last built {dataset.built_at}" if dataset.built_at else "not built yet"
    print(printable(f"{dataset.name}: {verdict}; {since}"))
    for change in dataset.changes:
        print(printable(f"  {change}"))
    if to_do:
        print()
        print_table(("stage", "shards", "why"), [(stage.name, _shards_text(stage), stage.reason) for stage in to_do])
        print()


def _shards_text(stage: StageForecast) -> str:
    if stage.to_build is None or stage.reused is None:
        return "will build all" if stage.action == "build" else "may build some"
    return f"will build {stage.to_build:,} of {stage.to_build + stage.reused:,}"
