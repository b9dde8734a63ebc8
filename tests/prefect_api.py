"""Starting runs on a Prefect server, and reading what it knows of them."""

import json
import urllib.error
import urllib.request
from contextlib import suppress
from html.parser import HTMLParser
from http import HTTPStatus

from tests.processes import eventually


def ask(prefect_url, path, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(prefect_url + path, data, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.loads(response.read() or "null")


def answers(prefect_url):
    with suppress(OSError):
        return ask(prefect_url, "/health")


def start_run(prefect_url, deployment, **parameters):
    """As the UI's form does."""
    found = ask(prefect_url, f"/deployments/name/batchmill-{deployment}")
    return ask(prefect_url, f"/deployments/{found['id']}/create_flow_run", {"parameters": parameters})["id"]


def start_pool_run(prefect_url, deployment, **parameters):
    """Prefect's own server refuses a request that meets another write, and Prefect's client then asks again."""

    def attempt():
        try:
            return start_run(prefect_url, deployment, **parameters)
        except urllib.error.HTTPError as error:
            if error.code != HTTPStatus.SERVICE_UNAVAILABLE:
                raise

    return eventually(attempt)


def state_of(prefect_url, flow_run):
    return ask(prefect_url, f"/flow_runs/{flow_run}")["state"]


def task_runs(prefect_url, flow_run):
    runs = ask(prefect_url, "/task_runs/filter", {"flow_runs": {"id": {"any_": [flow_run]}}})
    return {run["name"]: run for run in runs}


def subflows(prefect_url, parent):
    runs = ask(prefect_url, "/flow_runs/filter", {"flow_runs": {"parent_flow_run_id": {"any_": [parent]}}})
    return {run["name"]: run for run in runs}


def final_state(prefect_url, flow_run):
    def state():
        found = state_of(prefect_url, flow_run)
        return found["type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") and found

    return eventually(state)


def artifacts(prefect_url, flow_run):
    return ask(prefect_url, "/artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [flow_run]}}})


def log_of(prefect_url, flow_run):
    """The messages of a run and its tasks. Prefect sends them in the background, so more may follow."""
    logs = ask(prefect_url, "/logs/filter", {"logs": {"flow_run_id": {"any_": [flow_run]}}, "sort": "TIMESTAMP_ASC"})
    return [log["message"] for log in logs]


def log_ending_in(prefect_url, flow_run, last):
    return eventually(lambda: (messages := log_of(prefect_url, flow_run))[-1:] == [last] and messages, 60)


class _TableReader(HTMLParser):
    def __init__(self):
        super().__init__()
        self.rows = []

    def handle_starttag(self, tag, _):
        assert tag in ("table", "thead", "tbody", "tr", "th", "td", "strong", "br")
        if tag == "tr":
            self.rows.append([])
        elif tag in ("th", "td"):
            self.rows[-1].append("")

    def handle_data(self, text):
        if text != "\n":
            self.rows[-1][-1] += text


def table_rows(artifact_data):
    """The text of each cell under the head, without its line breaks."""
    assert "\n\n" not in artifact_data  # what followed would be read as Markdown
    reader = _TableReader()
    reader.feed(artifact_data)
    return reader.rows[1:]
