"""Prefect flows, and the command line that starts them."""

import importlib.util
import os
import sys
from pathlib import Path

# Prefect reads these as it is imported, so they stand before any module that imports it.
for _name, _value in {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}.items():
    os.environ.setdefault(_name, _value)

# `python -m` and Prefect put the current folder first on the path, and many projects have a `tasks` of their own.
if _tasks := importlib.util.spec_from_file_location("tasks", Path(__file__).parents[1] / "tasks" / "__init__.py"):
    sys.modules.setdefault("tasks", importlib.util.module_from_spec(_tasks))
