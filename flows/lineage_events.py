"""OpenLineage events, sent from a thread of their own so that no endpoint can slow or fail a build."""

import logging
import os
import queue
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from batchmill.cache.manifest import Manifest
from batchmill.errors import log
from batchmill.pipeline.build import Summary
from batchmill.pipeline.keys import library_version
from batchmill.pipeline.targets.bucket_cache import find_version
from batchmill.recipe.toml_file import cache_name
from batchmill.storage.remote import Remote, is_url

# Events are sent only if one of the client's variables starts like this. With none, the client would print them.
SWITCHES = ("OPENLINEAGE_URL", "OPENLINEAGE_CONFIG", "OPENLINEAGE__TRANSPORT")
LAST_WAIT_SECONDS = 3  # for the events that are still queued when a run ends
FAULT_CHARS = 300


@dataclass(frozen=True)
class _Event:
    state: str
    name: str
    run_id: str
    manifest: Manifest | None = None
    path: Path | Remote | None = None
    error: str | None = None
    time: datetime = field(default_factory=lambda: datetime.now(UTC))


class Emitter:
    """One for each run. After a first failure it sends no more, and closing it gives the one warning."""

    def __init__(self) -> None:
        self._events: queue.SimpleQueue[_Event | None] = queue.SimpleQueue()
        self._sender = threading.Thread(target=self._send_all, daemon=True)
        self._fault: str | None = None
        self._is_on = any(name.startswith(SWITCHES) and value for name, value in os.environ.items())
        if self._is_on:
            self._sender.start()

    def around(self, build: Callable[[], Summary], recipe: Path, run_id: str | None = None) -> Summary:
        """Call `build`, and send an event as it starts and as it ends."""
        if not self._is_on:
            return build()
        name = cache_name(recipe)
        run_id = run_id or str(uuid.uuid4())
        self._events.put(_Event("START", name, run_id))
        try:
            summary = build()
        except BaseException as error:
            state = "FAIL" if isinstance(error, Exception) else "ABORT"
            self._events.put(_Event(state, name, run_id, error=str(error) or repr(error)))
            raise
        self._complete(summary, name, run_id)
        return summary

    def after(self, summary: Summary) -> None:
        """Send both events of a build that is over."""
        if self._is_on:
            run_id = str(uuid.uuid4())
            started = datetime.now(UTC) - timedelta(seconds=summary.seconds)
            self._events.put(_Event("START", summary.name, run_id, time=started))
            self._complete(summary, summary.name, run_id)

    def _complete(self, summary: Summary, name: str, run_id: str) -> None:
        manifest = find_version(summary.path, summary.digest)
        self._events.put(_Event("COMPLETE", name, run_id, manifest, summary.path))

    def close(self) -> None:
        if self._is_on:
            self._events.put(None)  # tells the sender to end
            self._sender.join(LAST_WAIT_SECONDS)
            if self._sender.is_alive() or self._fault:
                log.warning("OpenLineage events were not sent: %s", self._fault or "the endpoint does not answer")

    def _send_all(self) -> None:
        for name in ("openlineage", "httpx2", "urllib3.connectionpool"):  # each would log every attempt
            logging.getLogger(name).setLevel(logging.CRITICAL)
        try:
            from openlineage.client import OpenLineageClient

            client = OpenLineageClient()
            while event := self._events.get():
                client.emit(_run_event(event))
            client.close()
        except ImportError:
            self._fault = "install batchmill with its extra `openlineage`"
        except Exception as error:  # whatever the configured transport raises
            self._fault = " ".join(str(error).split())[:FAULT_CHARS] or repr(error)


def _run_event(event: _Event) -> Any:
    from openlineage.client.event_v2 import InputDataset, Job, OutputDataset, Run, RunEvent, RunState
    from openlineage.client.facet_v2 import dataset_version_dataset, error_message_run, output_statistics_output_dataset

    def version(digest: str) -> dict[str, Any]:
        return {"version": dataset_version_dataset.DatasetVersionDatasetFacet(digest)}

    inputs, outputs = [], []
    if manifest := event.manifest:
        inputs = [
            InputDataset(*_namespace_and_name(file.path), facets=version(file.digest))
            for file in manifest.lineage.inputs
        ]
        statistics = output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet(
            rowCount=sum(split.samples for split in manifest.splits.values()),
            size=manifest.size,
        )
        written: dict[str, Any] = {"outputStatistics": statistics}
        outputs = [
            OutputDataset(*_namespace_and_name(str(event.path)), facets=version(manifest.digest), outputFacets=written)
        ]
    facets: dict[str, Any] = {}
    if event.error:
        facets["errorMessage"] = error_message_run.ErrorMessageRunFacet(event.error, "python")
    return RunEvent(
        eventType=RunState(event.state),
        eventTime=event.time.isoformat(),
        producer=f"urn:batchmill:{library_version('batchmill')}",
        run=Run(event.run_id, facets),
        job=Job(os.environ.get("OPENLINEAGE_NAMESPACE", "batchmill"), f"build.{event.name}"),
        inputs=inputs,
        outputs=outputs,
    )


def _namespace_and_name(path: str) -> tuple[str, str]:
    """OpenLineage takes an object's bucket or host as its namespace."""
    if not is_url(path):
        return "file", path
    scheme, _, rest = path.partition("://")
    bucket, _, name = rest.partition("/")
    return f"{scheme}://{bucket}", name or "/"
