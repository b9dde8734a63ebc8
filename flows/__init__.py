"""Prefect flows, and the command line that starts them.

It may use `batchmill`, and the `tasks` folder through `flows.tasks`.
"""

import os

# Prefect reads these as it is imported, so they are set before any module here imports it.
_WITHOUT_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}
for _name, _value in _WITHOUT_TELEMETRY.items():
    os.environ.setdefault(_name, _value)
